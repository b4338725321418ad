//! Delimited text: its options, and the steps from bytes to batches.

mod rows;
mod sniff;
mod split;

use encoding_rs::Encoding;
use serde::{Deserialize, Serialize};

use super::layout::Layout;
use super::text::Text;
use super::{Decoder, Decoding, Emit, Source, excerpt, totals};
use crate::value::{DateOrder, Spelling};
use crate::{Fault, Result};
use rows::Rows;
use sniff::Sample;
use split::Stop;

const FUNCTION: &str = "etl.csv";
/// How much text the delimiter and header are found from, unless its rows are very long.
const SAMPLE_BYTES: usize = 64 << 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Csv {
    pub delimiter: Option<String>,
    /// Empty if quotes are plain text.
    pub quote: Option<String>,
    pub header: Option<bool>,
    /// Lines to pass over at the start.
    pub skip_rows: Option<u32>,
    /// Lines to pass over at the end, besides empty ones.
    pub skip_footer: Option<u32>,
    pub encoding: Option<String>,
    pub null_values: Option<Vec<String>>,
    pub trim: Option<bool>,
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<char>,
    pub short_rows: Option<ShortRows>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ShortRows {
    Fail,
    /// The fields that a row lacks are NULL.
    Pad,
}

impl Decoder for Csv {
    fn validate(&self) -> Result<()> {
        if let Some(quote) = &self.quote
            && !matches!(quote.as_bytes(), [] | [b'!'..=b'~'])
        {
            return Err(Fault::BadArgument
                .error(format!("\"{quote}\" cannot be a quote"))
                .hint("Give one ASCII character, or quote => '' if the file quotes nothing."));
        }
        if let Some(delimiter) = self.delimiter().filter(|delimiter| !self.can_delimit(delimiter)) {
            return Err(Fault::BadArgument
                .error(format!("\"{}\" cannot be a delimiter", delimiter.escape_debug()))
                .hint("Give one to eight bytes, with no quote or line end among them."));
        }
        self.encoding().map(|_| ())
    }

    fn decode(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()> {
        let mut text = Text::new(source.stream(), self.encoding()?, how);
        let declared = self.skip_preamble(&mut text)?;
        if self.delimiter.is_none() {
            refuse_markup(&mut text, how)?;
        }
        let Some(sample) = self.sample(&mut text, self.delimiter().or(declared.as_deref()), how)? else {
            return Ok(());
        };
        let layout = Layout::new(&sample.rows, sample.heading, self.header, FUNCTION, how)?;
        let first = &sample.places[sample.heading.row];
        match layout.header_line {
            Some(_) => text.consume(first.bytes.end, first.next_line - text.line),
            None => text.consume(first.bytes.start, sample.rows[0].line - text.line),
        }
        let rows = Rows { csv: self, dialect: &sample.dialect, layout: &layout, how };
        totals::refuse(self.skip_footer, FUNCTION, how, emit, |emit| rows.decode(&mut text, emit))
    }

    fn spelling(&self) -> Spelling {
        Spelling { date_order: self.date_order, decimal_mark: self.decimal_mark, ..Spelling::default() }
    }

    fn grows_by_lines(&self) -> bool {
        self.skip_footer.unwrap_or(0) == 0
    }
}

impl Csv {
    fn quote_byte(&self) -> Option<u8> {
        self.quote.as_ref().map_or(Some(b'"'), |quote| quote.bytes().next())
    }

    /// A tab is hard to type in SQL, so `\t` stands for one.
    fn delimiter(&self) -> Option<&str> {
        self.delimiter.as_deref().map(|delimiter| if delimiter == "\\t" { "\t" } else { delimiter })
    }

    fn can_delimit(&self, delimiter: &str) -> bool {
        let is_taken = |byte| matches!(byte, 0 | b'\n' | b'\r') || Some(byte) == self.quote_byte();
        (1..=8).contains(&delimiter.len()) && !delimiter.bytes().any(is_taken)
    }

    /// Takes the names of the web's standard, and PostgreSQL's for the same encodings.
    fn encoding(&self) -> Result<&'static Encoding> {
        let Some(name) = &self.encoding else { return Ok(encoding_rs::UTF_8) };
        let label = name.to_lowercase();
        let spellings =
            [label.replace("win", "windows-"), label.replace('_', "-"), label.replace("latin", "l").replace('-', "")];
        let labels = [label.clone(), label.replace("utf16", "utf-16")].into_iter().chain(spellings);
        labels.into_iter().find_map(|label| Encoding::for_label_no_replacement(label.as_bytes())).ok_or_else(|| {
            Fault::BadArgument
                .error(format!("encoding \"{name}\" is not known"))
                .hint("Use a name such as 'utf-8', 'utf-16le', 'windows-1252', 'latin2', 'shift_jis' or 'gbk'.")
        })
    }

    /// Passes over `skip_rows` lines, and the `sep=;` line that spreadsheets honour, whose delimiter it gives.
    fn skip_preamble(&self, text: &mut Text) -> Result<Option<String>> {
        let mut declared = None;
        loop {
            let Some(length) = text.first_line()? else { return Ok(declared) };
            let line = text.window()[..length].trim_end_matches(['\n', '\r']).trim_matches('"');
            let mut named = line.get(..4).filter(|start| start.eq_ignore_ascii_case("sep=")).map(|_| line[4..].chars());
            let delimiter = named.as_mut().and_then(|chars| chars.next().filter(|first| chars.all(|c| c == *first)));
            match delimiter.map(String::from).filter(|delimiter| declared.is_none() && self.can_delimit(delimiter)) {
                Some(delimiter) => declared = Some(delimiter),
                None if text.line <= u64::from(self.skip_rows.unwrap_or(0)) || line.is_empty() => {}
                None => return Ok(declared),
            }
            text.consume(length, 1);
        }
    }

    /// `None` if the file has no rows at all.
    fn sample(&self, text: &mut Text, delimiter: Option<&str>, how: &Decoding) -> Result<Option<Sample>> {
        let mut size = SAMPLE_BYTES;
        loop {
            // The sample must not depend on how the reads happened to fall.
            text.fill(size + 2)?;
            let is_all = text.window().len() <= size;
            let window = &text.window()[..text.window().floor_char_boundary(size)];
            let lines = self.usable_lines(window, is_all);
            let sample = Sample::best(self, delimiter, lines, text.line, how)?;
            let is_cut = matches!(sample.stop, Some(Stop::End | Stop::Unclosed(_))) && !is_all;
            let at_limit = size > how.limits.row();
            match sample.stop {
                _ if is_cut && sample.rows.len() < 3 && !at_limit => size = (size * 4).min(how.limits.row() + 1),
                _ if !sample.rows.is_empty() => return Ok(Some(sample)),
                _ if is_cut => return Err(how.row_too_large(text.line)),
                Some(Stop::End) | None => return Ok(None),
                Some(stop) => return Err(rows::refusal(stop, lines, text.line, how)),
            }
        }
    }

    /// The whole lines that `window` starts with, less those that may turn out to be the footer.
    fn usable_lines<'a>(&self, window: &'a str, is_all: bool) -> &'a str {
        let up_to_line_end = |text: &str| memchr::memrchr2(b'\n', b'\r', text.as_bytes()).map_or(0, |at| at + 1);
        // A CR at the very end may be half of a line end.
        let whole = if is_all { window } else { window.strip_suffix('\r').unwrap_or(window) };
        let mut lines = &window[..up_to_line_end(whole)];
        for _ in 0..self.skip_footer.unwrap_or(0) {
            let filled = lines.trim_end_matches(|c: char| c.is_whitespace() || ",;|\u{1a}".contains(c));
            lines = &lines[..up_to_line_end(filled)];
            if lines.is_empty() {
                break;
            }
        }
        lines
    }
}

/// A page that asks for a login, or JSON under an odd name, would otherwise pass for a table.
fn refuse_markup(text: &mut Text, how: &Decoding) -> Result<()> {
    const LOOK: usize = 256;
    text.fill(LOOK)?;
    let start = &text.window()[..text.window().floor_char_boundary(LOOK)];
    let packed: String = start.split_whitespace().flat_map(str::chars).take(9).collect::<String>().to_lowercase();
    let (what, hint) = if ["{\"", "[{"].iter().any(|mark| packed.starts_with(mark)) {
        ("JSON", "Set format => etl.json().")
    } else if ["<!doctype", "<html", "<?xml"].iter().any(|mark| packed.starts_with(mark)) {
        ("HTML or XML", "Use a link that downloads the file itself, with no login.")
    } else {
        return Ok(());
    };
    Err(Fault::BadFile
        .error(format!("file \"{}\" is {what}, not CSV", how.name))
        .detail(format!("{} has: {}", how.at(text.line), excerpt(start)))
        .hint(hint))
}
