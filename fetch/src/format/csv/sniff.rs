//! Finds the delimiter and the header from the first lines of a file.

use std::ops::Range;

use super::split::{Dialect, Splitter, Stop};
use super::{Csv, FUNCTION};
use crate::format::layout::{self, Heading, Row, SAMPLE_ROWS, SHEET_COLUMNS};
use crate::format::{Cell, Decoding, Kind, excerpt};
use crate::value::{Spelling, Type, read_strict};
use crate::{Fault, Result};

const DELIMITERS: [&str; 4] = [",", ";", "\t", "|"];

/// The first lines, as one delimiter splits them.
pub(super) struct Sample {
    pub dialect: Dialect,
    pub rows: Vec<Row>,
    /// Of each row.
    pub places: Vec<Place>,
    pub heading: Heading,
    pub stop: Option<Stop>,
}

pub(super) struct Place {
    pub bytes: Range<usize>,
    pub next_line: u64,
}

impl Sample {
    fn take(csv: &Csv, delimiter: &str, text: &str, first_line: u64, how: &Decoding) -> Sample {
        let max_fields = how.limits.columns.max(SHEET_COLUMNS);
        let quote = csv.quote_byte();
        let dialect = Dialect { delimiter: delimiter.into(), quote, max_fields, kind: Kind::Typed, spaced: false };
        let mut splitter = Splitter::new(text, &dialect);
        let mut rows = Vec::new();
        let mut places = Vec::new();
        let mut spans = Vec::new();
        let mut stop = None;
        let mut after_gap = false;
        while rows.len() < SAMPLE_ROWS {
            let (start, line) = (splitter.used, first_line + splitter.lines);
            spans.clear();
            if let Err(reason) = splitter.record(&mut spans) {
                stop = Some(reason);
                break;
            }
            let is_gap = layout::is_empty(&spans, text);
            if !is_gap {
                let cells = spans.iter().map(|&span| {
                    let mut field = String::new();
                    match dialect.is_escaped(span, text) {
                        true => dialect.unescape(span.of(text), &mut field),
                        false => field.push_str(span.of(text)),
                    }
                    (span.kind, field)
                });
                rows.push(Row { line, after_gap, cells: cells.collect() });
                places.push(Place { bytes: start..splitter.used, next_line: first_line + splitter.lines });
            }
            after_gap = is_gap;
        }
        let heading = Heading::find(&rows, csv.header, csv.skip_rows, how.expected);
        Sample { dialect, rows, places, heading, stop }
    }

    fn width(&self) -> usize {
        match self.rows.get(self.heading.row) {
            Some(header) => header.cells.len(),
            None if self.stop == Some(Stop::TooWide) => usize::MAX,
            None => 0,
        }
    }

    /// Greater is likelier: known names, then the share of rows as wide as the header, then its width.
    fn score(&self) -> (usize, usize, bool, usize) {
        let body = self.rows.get(self.heading.row + 1..).unwrap_or_default();
        let broken = usize::from(matches!(self.stop, Some(Stop::Overrun(_))));
        let fits = |row: &&Row| {
            let extra = row.cells.get(self.width()..);
            extra.is_some_and(|extra| extra.iter().all(|(_, text)| text.is_empty()))
        };
        let tenths = (body.iter().filter(fits).count() * 10).checked_div(body.len() + broken).unwrap_or(10);
        (self.heading.matches, tenths, self.dialect.delimiter == "\t", self.width())
    }

    /// Splits `text` by the delimiter that is given, or else by the one that makes a table of it.
    pub fn best(csv: &Csv, delimiter: Option<&str>, text: &str, first_line: u64, how: &Decoding) -> Result<Sample> {
        let take = |delimiter| Sample::take(csv, delimiter, text, first_line, how);
        let mut best = match delimiter {
            Some(delimiter) => take(delimiter),
            None => {
                let usable =
                    DELIMITERS.into_iter().filter(|delimiter| Some(delimiter.as_bytes()[0]) != csv.quote_byte());
                let mut samples = Vec::new();
                for sample in usable.map(take) {
                    // No other delimiter can do better than to give nothing but known names.
                    let is_certain = sample.width() > 1 && sample.heading.matches == sample.width();
                    samples.push(sample);
                    if is_certain {
                        break;
                    }
                }
                Sample::choose(samples, how)?
            }
        };
        if best.heading.unsure {
            let (title, header) = (&best.rows[0], &best.rows[best.heading.row]);
            let other = if best.dialect.delimiter == "|" { ";" } else { "|" };
            return Err(Fault::Ambiguous
                .error(format!("cannot tell whether file \"{}\" starts with a title or has one column", how.name))
                .detail(format!(
                    "{} has only \"{}\", and the lines from {} on have {} fields.",
                    how.at(title.line),
                    excerpt(&title.cells[0].1),
                    header.line,
                    header.cells.len()
                ))
                .hint(format!(
                    "For a title, set format => {FUNCTION}(skip_rows => {}). For one column, name a delimiter that the \
                     file lacks, as in delimiter => '{other}'.",
                    header.line - 1
                )));
        }
        best.note_habits(text, csv.header != Some(false));
        Ok(best)
    }

    /// Notes what the first rows show of how the whole file is written.
    fn note_habits(&mut self, text: &str, headed: bool) {
        let shows = |mark, other| {
            let is_number = |text, mark| {
                let spelling = Spelling { decimal_mark: Some(mark), ..Spelling::default() };
                read_strict(Cell { kind: Kind::Typed, text }, Type::Numeric, &spelling).is_ok()
            };
            let mut cells = self.rows.iter().skip(self.heading.row).flat_map(|row| &row.cells);
            cells.any(|(_, text)| text.contains(mark) && is_number(text, mark) && !is_number(text, other))
        };
        if (self.dialect.delimiter == ";" || shows(',', '.')) && !shows('.', ',') {
            self.dialect.kind = Kind::Regional;
        }
        if let Some(header) = self.places.get(self.heading.row).filter(|_| headed && self.width() > 1) {
            self.dialect.spaced =
                text[header.bytes.clone()].split(&self.dialect.delimiter).skip(1).all(|rest| rest.starts_with(' '));
        }
    }

    fn choose(mut samples: Vec<Sample>, how: &Decoding) -> Result<Sample> {
        let most_matches = samples.iter().map(|sample| sample.heading.matches).max().unwrap_or(0);
        let splits = |sample: &Sample| sample.width() > 1 && sample.heading.matches == most_matches;
        if !samples.iter().any(splits) {
            // One column, in which a bare comma is a fault.
            return Ok(samples.swap_remove(0));
        }
        samples.retain(splits);
        samples.sort_by_cached_key(|sample| std::cmp::Reverse(sample.score()));
        if let [best, next, ..] = &samples[..]
            && best.score() == next.score()
            && let Some(header) = best.rows.get(best.heading.row)
        {
            let (one, other) = (&best.dialect.delimiter, &next.dialect.delimiter);
            return Err(Fault::Ambiguous
                .error(format!("cannot tell the delimiter of file \"{}\"", how.name))
                .detail(format!(
                    "{} and those below it split as well at \"{one}\" as at \"{other}\".",
                    how.at(header.line)
                ))
                .hint(format!("Set format => {FUNCTION}(delimiter => '{one}') or '{other}'.")));
        }
        Ok(samples.swap_remove(0))
    }
}
