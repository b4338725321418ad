//! JSON: an array of objects, JSON Lines, or the array at a path. All of them stream.

mod inside;
mod records;
mod scan;

use serde::{Deserialize, Serialize};

pub(crate) use inside::raw_at;
pub use inside::{array_literal, pick};

use super::text::Text;
use super::{Decoder, Decoding, Emit, Kind, Source, excerpt, packing};
use crate::names::match_key;
use crate::value::{DateOrder, Spelling};
use crate::{Error, Fault, Result};
use records::Records;
use scan::{Scan, Scanner, Stop, Token};

/// A path is followed by recursion.
const PATH_STEPS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Json {
    /// Names and array positions, joined by dots. Empty for the top of the file.
    pub records: Option<String>,
    /// These two are for strings that go into columns of dates or numbers.
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<char>,
}

impl Decoder for Json {
    fn validate(&self) -> Result<()> {
        match self.records.as_deref() {
            Some(path) if path.split('.').count() > PATH_STEPS || path.starts_with('.') || path.ends_with('.') => {
                Err(Fault::BadArgument
                    .error(format!("\"{}\" is not a path to records", excerpt(path)))
                    .hint(format!("Join up to {PATH_STEPS} names with dots, as in records => 'data.items'.")))
            }
            _ => Ok(()),
        }
    }

    fn grows_by_lines(&self) -> bool {
        true
    }

    fn spelling(&self) -> Spelling {
        Spelling { date_order: self.date_order, decimal_mark: self.decimal_mark, ..Spelling::default() }
    }

    fn decode(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()> {
        let is_lines = matches!(packing::extension(source.name).as_str(), "jsonl" | "ndjson");
        let text = Text::new(source.stream(), encoding_rs::UTF_8, how);
        let mut reader = Reader { text, how, records: Records::new(how, emit), members: Vec::new() };
        match (self.records.as_deref().unwrap_or(""), reader.next_byte()?) {
            (_, None) => {}
            ("", Some(first)) if first != b'[' && reader.is_lines(is_lines, self.records.is_none())? => {
                reader.lines()?
            }
            (path, _) => {
                while reader.next_byte()?.is_some() {
                    if !reader.descend(path)? {
                        return Err(Fault::BadFile
                            .error(format!("file \"{}\" has nothing at \"{path}\"", how.name))
                            .hint("Give the names that lead to the array, as in etl.json(records => 'data.items')."));
                    }
                }
            }
        }
        reader.records.out.finish()
    }
}

struct Reader<'a> {
    text: Text<'a>,
    how: &'a Decoding<'a>,
    records: Records<'a>,
    members: Vec<(Token, Token)>,
}

/// How far a scan of the window got.
struct Outcome<T> {
    result: Scan<T>,
    bytes: usize,
    lines: u64,
}

/// Scans from the start of the window, again with more text for as long as it is cut short.
#[inline]
fn attempt<T>(text: &mut Text, how: &Decoding, mut scan: impl FnMut(&mut Scanner) -> Scan<T>) -> Result<Outcome<T>> {
    loop {
        let mut scanner = Scanner::new(text.window(), how.limits.json_depth);
        let result = scan(&mut scanner);
        let (bytes, lines) = (scanner.at, scanner.lines);
        match result {
            _ if bytes > how.limits.row() => return Err(how.row_too_large(text.line)),
            Err(Stop::Cut) if !text.ended => text.grow()?,
            Err(Stop::TooDeep) => return Err(how.too_deep().detail(format!("{} does.", how.at(text.line + lines)))),
            result => return Ok(Outcome { result, bytes, lines }),
        }
    }
}

impl Reader<'_> {
    /// Passes over blanks. `None` at the end of the file.
    #[inline]
    fn next_byte(&mut self) -> Result<Option<u8>> {
        loop {
            let mut scanner = Scanner::new(self.text.window(), 0);
            let next = scanner.peek().ok();
            let (bytes, lines) = (scanner.at, scanner.lines);
            self.text.consume(bytes, lines);
            if next.is_some() || self.text.ended {
                return Ok(next);
            }
            self.text.grow()?;
        }
    }

    /// Takes what `scan` takes. A fault in it is the whole file's.
    #[inline]
    fn take<T>(&mut self, scan: impl FnMut(&mut Scanner) -> Scan<T>) -> Result<T> {
        self.next_byte()?;
        let Outcome { result, bytes, lines } = attempt(&mut self.text, self.how, scan)?;
        let found = result.map_err(|stop| self.broken(stop, bytes, lines))?;
        self.text.consume(bytes, lines);
        Ok(found)
    }

    #[cold]
    fn broken(&self, stop: Stop, at: usize, lines: u64) -> Error {
        let error = Fault::BadFile.error(format!("file \"{}\" is not valid JSON", self.how.name));
        let Stop::Expected(wanted) = stop else {
            return error.detail("It ends in the middle of a value.").hint("Fetch or save the file again.");
        };
        let rest = excerpt(&self.text.window()[self.text.window().floor_char_boundary(at)..]);
        let found = if rest.is_empty() { "ends".to_owned() } else { format!("has {rest}") };
        error
            .detail(format!("{} {found} where {wanted} should be.", self.how.at(self.text.line + lines)))
            .hint("Mend the file there. JSON has no comments, trailing commas, single quotes or NaN.")
    }

    /// Scans the value that starts the window, and says whether it is an object.
    #[inline]
    fn scan_record(&mut self, one_line: bool) -> Result<Outcome<bool>> {
        let members = &mut self.members;
        let most = self.how.limits.columns;
        attempt(&mut self.text, self.how, |scanner| {
            scanner.one_line = one_line;
            members.clear();
            match scanner.peek()? {
                // One member more than the limit is enough to refuse the record.
                b'{' => scanner.members(|key, value| {
                    if members.len() <= most {
                        members.push((key, value))
                    }
                })?,
                _ => return scanner.value().map(|_| false),
            }
            Ok(true)
        })
    }

    #[inline]
    fn add_record(&mut self, is_object: bool, bytes: usize, lines: u64) -> Result<()> {
        let record = &self.text.window()[..bytes];
        match is_object {
            true => self.records.add(record, &self.members, self.text.line)?,
            false => self.records.reject(record, self.text.line, "is not an object")?,
        }
        self.text.consume(bytes, lines);
        Ok(())
    }

    fn record(&mut self) -> Result<()> {
        self.next_byte()?;
        let Outcome { result, bytes, lines } = self.scan_record(false)?;
        let is_object = result.map_err(|stop| self.broken(stop, bytes, lines))?;
        self.add_record(is_object, bytes, lines)
    }

    /// Whether the file has a record on each line, so that a broken one spoils no other.
    fn is_lines(&mut self, is_so_named: bool, may_wrap: bool) -> Result<bool> {
        let Outcome { result, bytes, lines } = self.scan_record(false).map_err(|error| match error.fault {
            Fault::TooLarge if may_wrap && !is_so_named && error.message.starts_with("a row") => {
                error.hint("If the rows are inside that value, say where, as in format => etl.json(records => 'data').")
            }
            _ => error,
        })?;
        if result.is_err() || is_so_named {
            return Ok(is_so_named && (result.is_err() || lines == 0));
        }
        if may_wrap {
            self.text.fill(bytes + 1024)?;
            let (record, rest) = self.text.window().split_at(bytes);
            if self.text.ended && rest.trim().is_empty() {
                refuse_wrapper(record, self.how)?;
            }
        }
        Ok(lines == 0)
    }

    fn lines(&mut self) -> Result<()> {
        while self.next_byte()?.is_some() {
            match self.scan_record(true)? {
                Outcome { result: Ok(is_object), bytes, lines } => self.add_record(is_object, bytes, lines)?,
                Outcome { result: Err(stop), bytes, .. } => {
                    let length = self.text.first_line()?.unwrap_or(0);
                    let line = self.text.line;
                    let raw = self.text.window()[..length].trim_end();
                    let message = format!("line {line} of file \"{}\" is not valid JSON", self.how.name);
                    let error = Error { fault: Fault::BadRow, message, ..self.broken(stop, bytes, 0) };
                    self.records.out.reject(line, error, raw)?;
                    self.text.consume(length, 1);
                }
            }
        }
        Ok(())
    }

    /// Takes one value, and the records at `path` in it. False if it has no such path.
    fn descend(&mut self, path: &str) -> Result<bool> {
        let close = match (self.next_byte()?, path) {
            (Some(b'['), _) => b']',
            (Some(b'n'), _) => return self.take(|scanner| scanner.value()).map(|_| true),
            (_, "") => return self.record().map(|()| true),
            (Some(b'{'), _) => b'}',
            _ => return self.take(|scanner| scanner.value()).map(|_| false),
        };
        self.text.consume(1, 0);
        let mut found = path.is_empty();
        let mut number = 0u64;
        while self.take(|scanner| scanner.next_item(close, number == 0))? {
            number += 1;
            if path.is_empty() {
                self.record()?;
                continue;
            }
            let name = if close == b'}' { self.name()? } else { (number - 1).to_string() };
            match inside::below(path, &name).filter(|_| !name.is_empty()) {
                Some(rest) => found |= self.descend(rest)?,
                None => _ = self.take(|scanner| scanner.value())?,
            }
        }
        Ok(found)
    }

    fn name(&mut self) -> Result<String> {
        self.next_byte()?;
        let Outcome { result, bytes, lines } = attempt(&mut self.text, self.how, |scanner| scanner.key())?;
        let key = result.map_err(|stop| self.broken(stop, bytes, lines))?;
        let name = key.string(self.text.window()).unwrap_or_default().into_owned();
        self.text.consume(bytes, lines);
        Ok(name)
    }
}

/// A file of one object that holds an array of objects may be one row, or a wrapper around the rows.
fn refuse_wrapper(object: &str, how: &Decoding) -> Result<()> {
    fn find_array(object: &str, depth: usize) -> Option<String> {
        inside::items(object).filter(|(_, token)| token.span.kind == Kind::Json).find_map(|(name, token)| {
            let value = token.span.of(object);
            match value.strip_prefix('[') {
                Some(elements) => elements.trim_start().starts_with('{').then(|| name.into_owned()),
                None => Some(format!("{name}.{}", find_array(value, depth.checked_sub(1)?)?)),
            }
        })
    }
    let Some(path) = find_array(object, 3) else { return Ok(()) };
    let top = match_key(path.split('.').next().unwrap_or_default());
    if how.expected.iter().any(|name| match_key(name) == top) {
        return Ok(());
    }
    let path = excerpt(&path);
    Err(Fault::Ambiguous
        .error(format!("cannot tell where the rows of file \"{}\" are", how.name))
        .detail(format!("It is one object, with an array of objects at \"{path}\"."))
        .hint(format!(
            "Set format => etl.json(records => '{}'), or records => '' to load the object as one row.",
            path.replace('\'', "''")
        )))
}
