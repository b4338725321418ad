//! A digest is the sum of the hashes of a table's rows, so their order does not count.

use xxhash_rust::xxh3::xxh3_64;

use crate::compare::RowHasher;
use crate::pg::{Codec, Column, Val};

pub struct Digester {
    hasher: RowHasher,
    /// A restore changes OIDs, so a value that holds any counts as its text. Empty if no column does.
    codecs: Vec<Option<Codec>>,
}

impl Digester {
    pub fn new(columns: &[Column]) -> Self {
        let codecs = columns.iter().map(|column| column.holds_oids().then(|| Codec::new(column)));
        let codecs = if columns.iter().any(Column::holds_oids) { codecs.collect() } else { Vec::new() };
        Self { hasher: RowHasher::new(columns.len(), 0), codecs }
    }

    #[inline]
    pub fn hash<'a>(&self, row: impl Iterator<Item = Val<'a>>) -> u64 {
        if self.codecs.is_empty() {
            return self.hasher.hash(row);
        }
        self.hasher.hash(row.zip(&self.codecs).map(|(val, codec)| {
            let text = codec.as_ref().and_then(|codec| codec.output(val));
            text.map_or(val, |text| Val::word(xxh3_64(text.as_bytes()) as i64))
        }))
    }
}
