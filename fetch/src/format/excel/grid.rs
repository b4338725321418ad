//! Finds the table among the cells of a sheet, and makes batches of it.

use std::collections::VecDeque;

use super::{Excel, FUNCTION, WORKBOOK};
use crate::format::batch::{BATCH_BYTES, Batcher, Span};
use crate::format::layout::{Fit, Heading, Layout, Row, SAMPLE_ROWS, SHEET_COLUMNS};
use crate::format::{Decoding, Emit, Kind, excerpt};
use crate::{Fault, Result};

/// The cells of a row that are not empty.
#[derive(Default)]
struct Cells {
    /// From 0.
    row: u32,
    text: String,
    /// With their columns, rising.
    spans: Vec<(usize, Span)>,
}

pub(super) struct Grid<'a> {
    options: &'a Excel,
    how: &'a Decoding<'a>,
    out: Batcher<'a>,
    current: Cells,
    /// Rows that may yet turn out to be the footer, or that wait for the layout.
    held: VecDeque<Cells>,
    held_bytes: usize,
    layout: Option<Layout>,
    /// A short first sheet that does not look like the table.
    notes: Option<VecDeque<Cells>>,
    /// Some sheet does.
    has_table: bool,
}

/// As a spreadsheet names it: A1.
pub(super) fn cell_name(row: u32, column: usize) -> String {
    let mut letters = Vec::new();
    let mut rest = column + 1;
    while rest > 0 {
        letters.push(char::from(b'A' + ((rest - 1) % 26) as u8));
        rest = (rest - 1) / 26;
    }
    format!("{}{}", letters.iter().rev().collect::<String>(), u64::from(row) + 1)
}

impl<'a> Grid<'a> {
    pub fn new(options: &'a Excel, how: &'a Decoding, emit: Emit<'a>) -> Self {
        Grid {
            options,
            how,
            out: Batcher::new(emit),
            current: Cells::default(),
            held: VecDeque::new(),
            held_bytes: 0,
            layout: None,
            notes: None,
            has_table: false,
        }
    }

    /// Whether the sheets so far were empty, or looked like notes.
    pub fn takes_another_sheet(&mut self) -> Result<bool> {
        self.end_sheet()?;
        Ok(!self.has_table)
    }

    pub fn end_sheet(&mut self) -> Result<()> {
        self.end_row()?;
        if self.layout.is_some() || (!self.held.is_empty() && self.looks_like_table()) {
            self.has_table = true;
        } else if !self.held.is_empty() {
            self.notes.get_or_insert(std::mem::take(&mut self.held));
        }
        Ok(())
    }

    fn looks_like_table(&self) -> bool {
        let (rows, heading) = self.sample();
        let is_wide = rows.first().is_none_or(|row| row.cells.len() > 1);
        if self.how.expected.is_empty() || self.options.header == Some(false) { is_wide } else { heading.matches > 0 }
    }

    /// Whether a sheet was passed over on its looks alone.
    pub fn is_in_doubt(&self) -> bool {
        self.has_table && self.notes.is_some() && (self.how.expected.is_empty() || self.options.header == Some(false))
    }

    /// Cells come row by row, from the left.
    pub fn add(&mut self, row: u32, column: u32, kind: Kind, text: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }

        let last = self.current.spans.last().map(|(column, _)| (self.current.row, *column as u32));
        if last >= Some((row, column)) || column as usize >= SHEET_COLUMNS {
            return Err(self.how.damaged(WORKBOOK, format!("cell {} out of place", cell_name(row, column as usize))));
        }
        if row != self.current.row {
            self.end_row()?;
            self.current.row = row;
        }
        // A zero byte, which no text can hold, makes the cell a bad value.
        let (kind, text) = if text.contains('\0') { (Kind::Error, "#NUL!") } else { (kind, text) };
        let start = self.current.text.len();
        if start + text.len() > self.how.limits.row() {
            return Err(self.how.row_too_large(u64::from(row) + 1));
        }
        self.current.text.push_str(text);
        self.current.spans.push((column as usize, Span::new(start, start + text.len(), kind)));
        Ok(())
    }

    fn end_row(&mut self) -> Result<()> {
        let cells = std::mem::take(&mut self.current);
        if cells.text.trim().is_empty() || cells.row < self.options.skip_rows.unwrap_or(0) {
            return Ok(());
        }
        self.held_bytes += cells.size();
        self.how.may_inflate(self.held_bytes as u64)?;
        self.held.push_back(cells);
        let body = self.body();
        if self.layout.is_some() || body >= SAMPLE_ROWS || (body > 2 && self.held_bytes > 64 * BATCH_BYTES) {
            self.release()?;
        }
        Ok(())
    }

    /// How many of the held rows are above the footer.
    fn body(&self) -> usize {
        self.held.len().saturating_sub(self.options.skip_footer.unwrap_or(0) as usize)
    }

    fn release(&mut self) -> Result<()> {
        if self.layout.is_none() && self.body() > 0 {
            self.lay_out()?;
        }
        while self.body() > 0
            && let Some(cells) = self.held.pop_front()
        {
            self.held_bytes -= cells.size();
            self.emit(&cells)?;
        }
        Ok(())
    }

    fn sample(&self) -> (Vec<Row>, Heading) {
        let sample = || self.held.iter().take(self.body());
        let width = sample().filter_map(|cells| cells.spans.last()).map(|(column, _)| column + 1).max().unwrap_or(0);
        let mut rows: Vec<Row> = Vec::new();
        for held in sample() {
            let mut cells = vec![(Kind::Null, String::new()); width];
            for (column, span) in &held.spans {
                cells[*column] = (span.kind, span.of(&held.text).to_owned());
            }
            let line = u64::from(held.row) + 1;
            rows.push(Row { line, after_gap: rows.last().is_some_and(|above| above.line + 1 < line), cells });
        }
        let heading = Heading::find(&rows, self.options.header, self.options.skip_rows, self.how.expected);
        (rows, heading)
    }

    fn lay_out(&mut self) -> Result<()> {
        let (rows, heading) = self.sample();
        let layout = Layout::new(&rows, heading, self.options.header, FUNCTION, self.how)?;
        let above = self.held.drain(..heading.row + usize::from(layout.header_line.is_some()));
        self.held_bytes -= above.map(|cells| cells.size()).sum::<usize>();
        self.out.set_columns(layout.columns.clone())?;
        self.layout = Some(layout);
        Ok(())
    }

    fn emit(&mut self, cells: &Cells) -> Result<()> {
        let Some(layout) = &self.layout else { return Ok(()) };
        let batch = &mut self.out.batch;
        let line = u64::from(cells.row) + 1;
        let (base, first) = (batch.text.len(), batch.cells.len());
        batch.text.push_str(&cells.text);
        batch.cells.resize(first + layout.least, Span::NULL);
        let mut beyond = None;
        for (column, span) in &cells.spans {
            match batch.cells.get_mut(first + column) {
                Some(cell) => *cell = Span::new(base + span.start as usize, base + span.end as usize, span.kind),
                None if span.of(&cells.text).trim().is_empty() => {}
                None => beyond = beyond.or(Some(Fit::Stray(*column))),
            }
        }
        let fit = beyond.unwrap_or_else(|| layout.fit(&mut batch.cells, first, &batch.text, true));
        if fit == Fit::Row {
            return self.out.end_row(line);
        }
        batch.text.truncate(base);
        batch.cells.truncate(first);
        let Fit::Stray(column) = fit else { return Ok(()) };
        let raw = cells.spans.iter().map(|(_, span)| span.of(&cells.text)).collect::<Vec<_>>().join(", ");
        let error = Fault::BadRow
            .error(format!(
                "cell {} of file \"{}\" is in a column with no name",
                cell_name(cells.row, column),
                self.how.name
            ))
            .detail(format!("{} has: {}", self.how.at(line), excerpt(&raw)))
            .hint("Name that column in the header, or clear the cell.");
        self.out.reject(line, error, &raw)
    }

    pub fn finish(mut self) -> Result<()> {
        if let Some(only_sheet) = self.notes.take().filter(|_| !self.has_table) {
            self.held = only_sheet;
        }
        self.release()?;
        self.out.finish()
    }
}

impl Cells {
    fn size(&self) -> usize {
        self.text.len() + size_of_val(&self.spans[..])
    }
}
