//! Turns the records below the header into batches.

use super::split::{Dialect, Splitter, Stop};
use super::{Csv, FUNCTION, ShortRows};
use crate::format::batch::{BATCH_BAD, BATCH_BYTES, BATCH_CELLS, Span};
use crate::format::layout::{Fit, Layout};
use crate::format::text::{Text, count_lines};
use crate::format::{BadRecord, Batch, Decoding, Emit, excerpt};
use crate::{Error, Fault, Result};

pub(super) struct Rows<'a> {
    pub csv: &'a Csv,
    pub dialect: &'a Dialect,
    pub layout: &'a Layout,
    pub how: &'a Decoding<'a>,
}

impl Rows<'_> {
    pub fn decode(&self, text: &mut Text, emit: Emit) -> Result<()> {
        let mut emitted = false;
        let mut rows = 0;
        loop {
            text.fill(BATCH_BYTES)?;
            let lines = self.csv.usable_lines(text.window(), text.ended);
            let mut splitter = Splitter::new(lines, self.dialect);
            let (batch, stop) = self.batch(&mut splitter, lines, text.line, rows + rows / 8)?;
            let is_last = stop == Some(Stop::End) && text.ended;
            rows = batch.rows();
            if rows > 0 || !batch.bad.is_empty() || (is_last && !emitted) {
                emitted = true;
                emit(batch)?;
            }
            match stop {
                _ if is_last => return Ok(()),
                Some(Stop::End | Stop::Unclosed(_)) if !text.ended && splitter.used == 0 => text.grow()?,
                Some(stop) if text.ended || matches!(stop, Stop::Overrun(_) | Stop::TooWide) => {
                    return Err(refusal(stop, lines, text.line, self.how));
                }
                _ => text.consume(splitter.used, splitter.lines),
            }
        }
    }

    /// Splits records until the batch is full, or there is a reason to stop.
    fn batch(
        &self,
        splitter: &mut Splitter,
        text: &str,
        first_line: u64,
        rows: usize,
    ) -> Result<(Batch, Option<Stop>)> {
        let columns = self.layout.columns.clone();
        let mut cells: Vec<Span> = Vec::with_capacity(rows * columns.len());
        let mut batch = Batch { columns, lines: Vec::with_capacity(rows), ..Batch::default() };
        let pad = self.csv.short_rows == Some(ShortRows::Pad);
        let row_bytes = self.how.limits.row();
        let mut escaped = Vec::new();
        let mut stop = None;
        while splitter.used < BATCH_BYTES && cells.len() < BATCH_CELLS && batch.bad.len() < BATCH_BAD {
            let first_byte = splitter.used;
            let first_cell = cells.len();
            let line = first_line + splitter.lines;
            if let Err(reason) = splitter.record(&mut cells) {
                cells.truncate(first_cell);
                stop = Some(reason);
                break;
            }
            if splitter.used - first_byte > row_bytes {
                return Err(self.how.row_too_large(line));
            }
            let fields = cells.len() - first_cell;
            match self.layout.fit(&mut cells, first_cell, text, pad) {
                Fit::Row => batch.lines.push(line),
                Fit::Nothing => {}
                fit => batch.bad.push(self.bad_record(fit, fields, line, &text[first_byte..splitter.used])),
            }
            if splitter.doubled {
                escaped.extend((first_cell..cells.len()).filter(|&at| self.dialect.is_escaped(cells[at], text)));
            }
        }
        if self.dialect.spaced {
            self.drop_spaces(&mut cells, text);
        }
        batch.text.reserve_exact(splitter.used + escaped.iter().map(|&at| cells[at].of(text).len()).sum::<usize>());
        batch.text.push_str(&text[..splitter.used]);
        for at in escaped {
            let start = batch.text.len();
            self.dialect.unescape(cells[at].of(text), &mut batch.text);
            cells[at] = Span::new(start, batch.text.len(), cells[at].kind);
        }
        self.tidy(&mut cells, &batch.text);
        batch.cells = cells;
        Ok((batch, stop))
    }

    fn drop_spaces(&self, cells: &mut [Span], text: &str) {
        for span in cells {
            if span.of(text).starts_with(' ') && text[..span.start as usize].ends_with(&self.dialect.delimiter) {
                *span = if span.start + 1 == span.end { Span::NULL } else { Span { start: span.start + 1, ..*span } };
            }
        }
    }

    /// Applies `trim` and `null_values`.
    fn tidy(&self, cells: &mut [Span], text: &str) {
        if self.csv.trim == Some(true) {
            for span in cells.iter_mut().filter(|span| span.start < span.end) {
                let rest = span.of(text).trim_start();
                let start = span.end as usize - rest.len();
                *span = if rest.is_empty() {
                    Span::NULL
                } else {
                    Span::new(start, start + rest.trim_end().len(), span.kind)
                };
            }
        }
        if let Some(nulls) = &self.csv.null_values {
            for span in cells.iter_mut().filter(|span| nulls.iter().any(|null| null == span.of(text))) {
                *span = Span::NULL;
            }
        }
    }

    #[cold]
    fn bad_record(&self, fit: Fit, fields: usize, line: u64, raw: &str) -> BadRecord {
        let raw = raw.trim_end_matches(['\n', '\r']);
        let name = self.how.name;
        let wanted = self.layout.least;
        let model = if self.layout.header_line.is_some() { "the header" } else { "the first row" };
        let counted = format!(
            "line {line} of file \"{name}\" has {fields} field{}, but {model} has {wanted}",
            if fields == 1 { "" } else { "s" }
        );
        let (message, hint) = match fit {
            Fit::Stray(field) => (
                format!("line {line} of file \"{name}\" has a value in field {}, which has no name", field + 1),
                "Name that column in the header, or put quotes around a field that holds the delimiter.".to_owned(),
            ),
            Fit::TooFew => (
                counted,
                format!(
                    "Mend the line. If missing fields mean NULL, set format => {FUNCTION}(short_rows => 'pad'); for notes \
                     below the table, set skip_footer."
                ),
            ),
            _ => (
                counted,
                format!(
                    "Put quotes around a field that holds \"{}\". If the delimiter or the header was mistaken, set \
                     delimiter or skip_rows in format => {FUNCTION}(...).",
                    self.dialect.delimiter.escape_debug()
                ),
            ),
        };
        let detail = format!("{} is: {}", self.how.at(line), excerpt(raw));
        BadRecord { line, error: Fault::BadRow.error(message).detail(detail).hint(hint), raw: raw.to_owned() }
    }
}

/// Past broken quoting there is no telling where rows start, so it is the fault of the whole file.
pub(super) fn refusal(stop: Stop, text: &str, first_line: u64, how: &Decoding) -> Error {
    let (open, what) = match stop {
        Stop::Unclosed(open) => (open, "is never closed"),
        Stop::Overrun(open) => (open, "goes on after its closing quote"),
        Stop::End | Stop::TooWide => return how.too_many_columns(),
    };
    let line = first_line + count_lines(&text[..open]);
    Fault::BadFile
        .error(format!("a quoted field on line {line} of file \"{}\" {what}", how.name))
        .detail(format!("{} has: {}", how.at(line), excerpt(&text[open..])))
        .hint(format!(
            "Close the quote, and double each quote inside the field. If quotes are plain text in this file, set format \
             => {FUNCTION}(quote => '')."
        ))
}
