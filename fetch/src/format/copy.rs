//! What `COPY ... TO` writes in its text format.

use std::sync::Arc;

use super::batch::Span;
use super::{Batch, Kind};
use crate::{Fault, Result};

/// Turns whole lines into batches.
pub struct CopyText {
    names: Arc<[String]>,
    kinds: Vec<Kind>,
    rows: u64,
}

impl CopyText {
    /// Each column has a name, and the kind of all its values.
    pub fn new(columns: impl IntoIterator<Item = (String, Kind)>) -> Self {
        let (names, kinds): (Vec<_>, _) = columns.into_iter().unzip();
        Self { names: names.into(), kinds, rows: 0 }
    }

    pub fn batch(&mut self, lines: Vec<u8>) -> Result<Batch> {
        let garbled = || Fault::SourceRefused.error("the server sent rows that are not those of the query");
        let mut text = String::from_utf8(lines).map_err(|_| garbled())?;
        let bytes = text.as_bytes();
        let width = self.kinds.len();
        if memchr::memchr(0, bytes).is_some() || !text.ends_with('\n') {
            return Err(garbled());
        }
        // Values that are not spelled as they were sent go after the lines.
        let mut respelled = String::from("truefalse");
        let after = |start, end, kind| Span::new(bytes.len() + start, bytes.len() + end, kind);
        let mut cells = Vec::with_capacity(bytes.len() / 8);
        let mut start = 0;
        let mut column = 0;
        let mut is_escaped = false;
        for at in memchr::memchr3_iter(b'\t', b'\n', b'\\', bytes) {
            if bytes[at] == b'\\' {
                is_escaped = true;
                continue;
            }
            let ends_row = bytes[at] == b'\n';
            if column >= width || ends_row != (column + 1 == width) {
                return Err(garbled());
            }
            cells.push(match (self.kinds[column], &bytes[start..at]) {
                (_, br"\N") => Span::NULL,
                (Kind::Bool, b"t") => after(0, 4, Kind::Bool),
                (Kind::Bool, b"f") => after(4, 9, Kind::Bool),
                (kind, _) if is_escaped => {
                    let from = respelled.len();
                    unescape(&text[start..at], &mut respelled);
                    after(from, respelled.len(), kind)
                }
                (kind, _) => Span::new(start, at, kind),
            });
            (start, column, is_escaped) = (at + 1, if ends_row { 0 } else { column + 1 }, false);
        }
        text.push_str(&respelled);
        let first = self.rows + 1;
        self.rows += (cells.len() / width) as u64;
        Ok(Batch { columns: self.names.clone(), lines: (first..=self.rows).collect(), bad: Vec::new(), text, cells })
    }
}

fn unescape(mut field: &str, into: &mut String) {
    while let Some((plain, rest)) = field.split_once('\\') {
        let mut rest = rest.chars();
        into.push_str(plain);
        into.extend(rest.next().map(|escaped| match escaped {
            'b' => '\x08',
            'f' => '\x0c',
            'n' => '\n',
            'r' => '\r',
            't' => '\t',
            'v' => '\x0b',
            itself => itself,
        }));
        field = rest.as_str();
    }
    into.push_str(field);
}
