//! Where the table is in a grid that a person made: below a title, among empty rows and beside empty columns.

use std::collections::HashSet;
use std::sync::Arc;

use super::batch::Span;
use super::{Cell, Decoding, Kind, excerpt};
use crate::names::match_key;
use crate::value::{Profile, Spelling, Type};
use crate::{Fault, Result};

/// How many rows are looked at, and how many of them may be titles.
pub(super) const SAMPLE_ROWS: usize = 100;
const TITLE_ROWS: usize = 30;
/// The width of a spreadsheet, all of which some exports fill with empty fields.
pub(super) const SHEET_COLUMNS: usize = 16_384;

/// One of the first rows of a grid that are not empty.
#[derive(Debug)]
pub(super) struct Row {
    pub line: u64,
    /// An empty row comes before it.
    pub after_gap: bool,
    pub cells: Vec<(Kind, String)>,
}

impl Row {
    fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        self.cells.iter().map(|(_, text)| text.trim()).enumerate().filter(|(_, text)| !text.is_empty())
    }

    fn has(&self, field: usize) -> bool {
        self.cells.get(field).is_some_and(|(_, text)| !text.trim().is_empty())
    }

    fn show(&self) -> String {
        excerpt(&self.filled().map(|(_, text)| text).collect::<Vec<_>>().join(", "))
    }
}

/// The type of one field of these rows, unless it is text or empty.
fn type_of(rows: &[Row], field: usize) -> Option<Type> {
    let mut profile = Profile::new(&Spelling::default());
    for (kind, text) in rows.iter().filter_map(|row| row.cells.get(field)) {
        profile.observe(Cell { kind: *kind, text });
    }
    profile.narrowest().filter(|found| *found != Type::Text)
}

fn is_year(text: &str) -> bool {
    text.parse().is_ok_and(|year: u32| (1900..2100).contains(&year))
}

/// Which row is the header, and how well the evidence bears that out.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Heading {
    pub row: usize,
    /// How many of the expected columns it names.
    pub matches: usize,
    /// The rows above it may as well be the start of a table of one column.
    pub unsure: bool,
}

impl Heading {
    /// `header` and `skip_rows` are the user's options. Titles are looked for only if those leave it open.
    pub fn find(rows: &[Row], header: Option<bool>, skip_rows: Option<u32>, expected: &[String]) -> Heading {
        if header == Some(false) {
            return Heading::default();
        }
        let expected: HashSet<String> = expected.iter().map(|name| match_key(name)).collect();
        let matches = |row: &Row| match expected.is_empty() {
            true => 0,
            false => {
                row.filled().map(|(_, name)| match_key(name)).collect::<HashSet<_>>().intersection(&expected).count()
            }
        };
        let candidates = &rows[..rows.len().min(if skip_rows.is_none() { TITLE_ROWS + 1 } else { 1 })];
        let first = Heading { matches: rows.first().map_or(0, matches), ..Heading::default() };
        // A value can be the name of a column too, so a later row needs more than that to count as the header.
        if first.matches > 1 {
            return first;
        }
        let mut best = first;
        let mut widest = 0;
        for (at, row) in candidates.iter().enumerate() {
            let (width, matches) = (row.filled().count(), matches(row));
            let signs = [matches > 1, row.after_gap, best.matches == 0].into_iter().filter(|sign| *sign).count();
            if matches > best.matches && (width > widest || signs > 1) {
                best = Heading { row: at, matches, unsure: false };
            }
            widest = widest.max(width);
        }
        if best.matches > 0 {
            return best;
        }
        (1..candidates.len()).find_map(|at| Self::under_title(rows, at)).unwrap_or(first)
    }

    /// Whether, by its shape alone, this row is a header and all above it are titles.
    fn under_title(rows: &[Row], at: usize) -> Option<Heading> {
        let (titles, header, body) = (&rows[..at], &rows[at], &rows[at + 1..]);
        let width = header.filled().count();
        let left = header.filled().next()?.0;
        let is_title = |row: &Row| {
            let filled = row.filled().count();
            let slight = filled < width && (filled <= 2 || filled * 2 <= width);
            slight && (header.after_gap || row.filled().next().is_some_and(|(field, _)| field <= left))
        };
        let is_name = |(field, text)| type_of(&rows[at..=at], field).is_none() || is_year(text);
        let agreeing = body.iter().filter(|row| row.cells.len() == header.cells.len()).count();
        if !titles.iter().all(is_title) || agreeing * 3 < body.len() * 2 || !header.filled().all(is_name) {
            return None;
        }
        // A preamble of labels and values is itself a title, if a wider header follows.
        if body.iter().take(TITLE_ROWS).any(|row| row.after_gap && row.filled().count() > width) {
            return None;
        }
        let typed = header.filled().any(|(field, _)| type_of(body, field).is_some());
        let lone = titles.iter().all(|row| row.filled().count() == 1);
        let padded = lone && titles.iter().all(|row| row.cells.len() == header.cells.len());
        if typed || (header.after_gap && (lone || width > 3)) || (padded && width > 2 && !body.is_empty()) {
            return Some(Heading { row: at, matches: 0, unsure: false });
        }
        (lone && !body.is_empty() && agreeing == body.len()).then_some(Heading { row: at, matches: 0, unsure: true })
    }
}

/// The columns of a table, and the fields of a record that hold them.
#[derive(Debug)]
pub(super) struct Layout {
    pub columns: Arc<[String]>,
    /// The field of each column, rising.
    fields: Vec<usize>,
    /// The most fields that a record may have.
    most: usize,
    /// The fewest.
    pub least: usize,
    /// The line on which the header starts.
    pub header_line: Option<u64>,
    /// Every field is a column.
    dense: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fit {
    Row,
    /// An empty row, or the header once more.
    Nothing,
    TooFew,
    TooMany,
    /// A value in this field, which has no name.
    Stray(usize),
}

impl Layout {
    /// `function` is the SQL function that takes the format's options.
    pub fn new(rows: &[Row], heading: Heading, header: Option<bool>, function: &str, how: &Decoding) -> Result<Layout> {
        let rows = &rows[heading.row..];
        let first = &rows[0];
        let headed = header != Some(false);
        if header.is_none() && heading.matches == 0 && looks_like_data(rows) {
            return Err(Fault::Ambiguous
                .error(format!("cannot tell whether file \"{}\" has a header", how.name))
                .detail(format!("{} looks like the rows below it: {}", how.at(first.line), first.show()))
                .hint(format!("Set format => {function}(header => false), or header => true.")));
        }
        let body = &rows[usize::from(headed)..];
        if header.is_none() && looks_like_units(body) {
            return Err(Fault::Ambiguous
                .error(format!(
                    "cannot tell whether the first row of file \"{}\" is data or more of the header",
                    how.name
                ))
                .detail(format!("{} has no value like those below it: {}", how.at(body[0].line), body[0].show()))
                .hint(format!(
                    "Delete a row of units, or set format => {function}(header => true) to load it as data."
                )));
        }
        let mut most = first.cells.len();
        let used = |field: &usize| !headed || first.has(*field) || body.iter().any(|row| row.has(*field));
        let fields: Vec<usize> = (0..most).filter(used).collect();
        if fields.len() > how.limits.columns {
            return Err(how.too_many_columns());
        }
        if headed {
            first.filled().try_for_each(|(_, name)| how.may_name(name))?;
        }
        // Some programs end each row with a delimiter, but not the header.
        if !body.is_empty() && body.iter().all(|row| row.cells.len() == most + 1 && !row.has(most)) {
            most += 1;
        }
        let name = |&field: &usize| match headed {
            true if first.has(field) => first.cells[field].1.trim().to_owned(),
            false if how.expected.len() == fields.len() => how.expected[field].clone(),
            _ => format!("column_{}", field + 1),
        };
        let least = fields.last().map_or(0, |last| last + 1);
        let columns = fields.iter().map(name).collect();
        let dense = least == fields.len();
        Ok(Layout { columns, fields, most, least, header_line: headed.then_some(first.line), dense })
    }

    /// Leaves one cell for each column in place of the record at `cells[start..]`, or nothing if it is no row.
    #[inline]
    pub fn fit(&self, cells: &mut Vec<Span>, start: usize, text: &str, pad: bool) -> Fit {
        let record = &cells[start..];
        if self.dense && record.len() == self.least {
            let lead = record[0].of(text).as_bytes();
            if lead.first().is_some_and(u8::is_ascii_graphic) && lead != self.columns[0].as_bytes() {
                return Fit::Row;
            }
        }
        let fit = self.judge(record, text, pad);
        if fit == Fit::Row {
            cells.resize(start + self.least, Span::NULL);
            for (column, field) in self.fields.iter().enumerate() {
                cells[start + column] = cells[start + field];
            }
        }
        cells.truncate(start + if fit == Fit::Row { self.fields.len() } else { 0 });
        fit
    }

    fn judge(&self, record: &[Span], text: &str, pad: bool) -> Fit {
        // In a table of one column, "" is a value.
        let is_empty_text =
            self.most == 1 && record.len() == 1 && record[0].kind != Kind::Null && record[0].of(text).is_empty();
        if is_empty(record, text) && !is_empty_text {
            return Fit::Nothing;
        }
        if record.len() > self.most {
            return Fit::TooMany;
        }
        if record.len() < self.least && !pad {
            return Fit::TooFew;
        }
        let is_stray =
            |field: &usize| self.fields.binary_search(field).is_err() && !is_empty(&record[*field..=*field], text);
        if let Some(field) = (if self.dense { self.least } else { 0 }..record.len()).find(is_stray) {
            return Fit::Stray(field);
        }
        let repeats = |(field, name): (&usize, &String)| {
            record.get(*field).is_some_and(|span| span.of(text).trim_start_matches('\u{feff}').trim() == name)
        };
        let is_header =
            self.header_line.is_some() && self.fields.len() > 1 && self.fields.iter().zip(&*self.columns).all(repeats);
        if is_header { Fit::Nothing } else { Fit::Row }
    }
}

/// Old programs end a file with Ctrl-Z.
pub(super) fn is_empty(record: &[Span], text: &str) -> bool {
    record.iter().all(|span| span.of(text).chars().all(|c| c.is_whitespace() || c == '\u{1a}'))
}

/// Whether the first row has a number or date wherever the rows below it do. Years make good names, though.
fn looks_like_data(rows: &[Row]) -> bool {
    let (first, body) = rows.split_at(1);
    let mut telling = false;
    for (field, text) in first[0].filled() {
        match (type_of(first, field), type_of(body, field)) {
            (Some(own), Some(below)) if own.widen(below) != Type::Text => telling |= !is_year(text),
            (Some(_), None) if body.is_empty() => telling |= !is_year(text),
            (_, Some(_)) => return false,
            (_, None) => {}
        }
    }
    telling
}

/// Whether the first row has only marks such as "$" or "(kg)", some of them above numbers, and no number or date.
fn looks_like_units(rows: &[Row]) -> bool {
    let Some((first, body)) = rows.split_at_checked(1).filter(|(_, body)| body.len() > 1) else { return false };
    let is_above_values = |field| type_of(body, field).is_some();
    let is_bracketed = |text: &str| text.starts_with(['(', '[']) && text.ends_with([')', ']']);
    let is_unit = |(field, text)| type_of(first, field).is_none() && (is_above_values(field) || is_bracketed(text));
    let is_telling = |(field, text): (usize, &str)| {
        is_above_values(field) && (is_bracketed(text) || text.contains(['$', '€', '£', '%', '°']) || !first[0].has(0))
    };
    first[0].cells.len() > 1 && first[0].filled().all(is_unit) && first[0].filled().any(is_telling)
}
