//! What every format decodes into: rows of cells, each a piece of text and what the format knows about it.

use std::sync::Arc;

/// What a format knows about a cell. Every kind but the spelled ones has its text in one fixed spelling, the one that
/// PostgreSQL reads and writes with `DateStyle = ISO`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Null,
    /// Text as a person or program typed it, which may spell any type: a CSV field.
    Typed,
    /// As `Typed`, from a file whose writer may well mark decimals by commas, so that 1.234 may be a thousand: a workbook,
    /// or CSV with semicolons or with decimal commas in other columns.
    Regional,
    /// Known to be a string. It is never taken for a number or boolean when types are inferred, but ISO dates and
    /// times are, since JSON has no other way to write them.
    Text,
    Bool,
    /// An exact number.
    Number,
    /// A binary floating-point number, in its shortest spelling.
    Float,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    /// `\x` and hexadecimal digits.
    Bytes,
    /// A nested value, as JSON.
    Json,
    /// A workbook's error cell, such as `#DIV/0!`: a bad value for every type.
    Error,
}

impl Kind {
    /// Whether the text is in whatever spelling its writer liked.
    #[inline]
    pub fn is_spelled(self) -> bool {
        matches!(self, Kind::Typed | Kind::Regional | Kind::Text)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cell<'a> {
    pub kind: Kind,
    pub text: &'a str,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub start: u32,
    pub end: u32,
    pub kind: Kind,
}

impl Span {
    pub const NULL: Span = Span { start: 0, end: 0, kind: Kind::Null };

    #[inline]
    pub fn new(start: usize, end: usize, kind: Kind) -> Span {
        Span { start: start as u32, end: end as u32, kind }
    }

    #[inline]
    pub fn of(self, text: &str) -> &str {
        &text[self.start as usize..self.end as usize]
    }
}

/// A batch ends once it has this much text, or this many cells or bad records.
pub(crate) const BATCH_BYTES: usize = 256 << 10;
pub(super) const BATCH_CELLS: usize = 64 << 10;
pub(super) const BATCH_BAD: usize = 1000;

/// A record that is no row, such as one with too many fields. The rest of the file is still good.
#[derive(Clone, Debug)]
pub struct BadRecord {
    pub line: u64,
    pub error: crate::Error,
    pub raw: String,
}

/// Up to about a quarter of a megabyte of rows from one file. No text holds a NUL.
#[derive(Debug, Default)]
pub struct Batch {
    /// The names as the file spells them. A later batch of a file may have more columns, after these.
    pub columns: Arc<[String]>,
    /// The line on which each row starts, from 1; where a format has no lines, the row's number. Never decreasing.
    pub lines: Vec<u64>,
    pub bad: Vec<BadRecord>,
    pub(super) text: String,
    /// `columns.len()` for each row.
    pub(super) cells: Vec<Span>,
}

impl Batch {
    /// About how much of the file it stands for.
    pub fn bytes(&self) -> usize {
        self.text.len()
    }

    /// Reads through its memory in order. What another core wrote comes over several times faster that way than cell
    /// by cell.
    pub fn fetch_from_other_core(&self) {
        let text = self.text.as_bytes().iter().step_by(64).map(|&byte| u32::from(byte));
        std::hint::black_box(
            text.chain(self.cells.iter().step_by(5).map(|span| span.end)).fold(0, |sum, seen| sum ^ seen),
        );
    }

    /// For strings that stand for the fields of a CSV file.
    pub fn untyped(mut self) -> Self {
        self.cells.iter_mut().filter(|cell| cell.kind == Kind::Text).for_each(|cell| cell.kind = Kind::Typed);
        self
    }

    pub fn rows(&self) -> usize {
        self.lines.len()
    }

    #[inline]
    pub fn cell(&self, row: usize, column: usize) -> Cell<'_> {
        let span = self.cells[row * self.columns.len() + column];
        Cell { kind: span.kind, text: span.of(&self.text) }
    }
}

/// Gathers rows into batches, and hands each on when it is full.
pub(super) struct Batcher<'a> {
    /// A row is added by adding its text and cells here, and then calling `end_row`.
    pub batch: Batch,
    emit: super::Emit<'a>,
    emitted: bool,
    bad_bytes: usize,
}

impl<'a> Batcher<'a> {
    pub fn new(emit: super::Emit<'a>) -> Self {
        Batcher { batch: Batch::default(), emit, emitted: false, bad_bytes: 0 }
    }

    /// The rows so far go out with the columns that they had.
    pub fn set_columns(&mut self, columns: Arc<[String]>) -> crate::Result<()> {
        if self.batch.rows() > 0 {
            self.flush()?;
        }
        self.batch.columns = columns;
        Ok(())
    }

    #[inline]
    pub fn end_row(&mut self, line: u64) -> crate::Result<()> {
        self.batch.lines.push(line);
        if self.batch.text.len() >= BATCH_BYTES || self.batch.cells.len() >= BATCH_CELLS {
            self.flush()
        } else {
            Ok(())
        }
    }

    pub fn reject(&mut self, line: u64, error: crate::Error, raw: &str) -> crate::Result<()> {
        self.bad_bytes += raw.len();
        self.batch.bad.push(BadRecord { line, error, raw: raw.replace('\0', "\\0") });
        if self.batch.bad.len() >= BATCH_BAD || self.bad_bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> crate::Result<()> {
        let next = Batch {
            columns: self.batch.columns.clone(),
            lines: Vec::with_capacity(self.batch.lines.len() * 9 / 8),
            bad: Vec::new(),
            text: String::with_capacity(self.batch.text.len().min(BATCH_BYTES) * 9 / 8),
            cells: Vec::with_capacity(self.batch.cells.len() * 9 / 8),
        };
        (self.emitted, self.bad_bytes) = (true, 0);
        (self.emit)(std::mem::replace(&mut self.batch, next))
    }

    pub fn finish(self) -> crate::Result<()> {
        let Batch { columns, lines, bad, .. } = &self.batch;
        let has_news = !lines.is_empty() || !bad.is_empty() || !(self.emitted || columns.is_empty());
        if has_news { (self.emit)(self.batch) } else { Ok(()) }
    }
}
