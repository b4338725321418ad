//! Parquet, a row group at a time.

mod delta;
mod leaf;
mod nested;
mod pages;
mod thrift;

use std::io::{Read, Seek, SeekFrom};
use std::sync::Arc;

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData};
use serde::{Deserialize, Serialize};

use super::batch::{BATCH_BYTES, Batcher, Span};
use super::{Decoder, Decoding, Emit, Input, Source, excerpt};
use crate::{Fault, Result};
use leaf::{Leaf, Trouble};
use nested::{Node, Writer};
use pages::{Budget, Pages};

const PARQUET: &str = "Parquet";
/// The most records that are read from each column at a time.
const STEP: usize = 512;
/// The library and the writer recurse through the schema, so its depth has a bound whatever the setting.
const SCHEMA_DEPTH: usize = 256;
/// About how much more a footer takes in memory than in the file, and what each step of a column's path takes.
const FOOTER_GROWTH: u64 = 16;
const PATH_STEP_BYTES: u64 = 128;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parquet {}

impl Decoder for Parquet {
    fn decode(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()> {
        let mut input = source.seekable(how)?;
        let length = input.seek(SeekFrom::End(0)).map_err(|error| how.unreadable(error))?;
        let mut file = File { input, length, how };
        let metadata = file.footer()?;
        let columns = Node::columns(metadata.file_metadata().schema());
        if columns.len() > how.limits.columns {
            return Err(how.too_many_columns());
        }
        if columns.is_empty() {
            return Ok(());
        }
        columns.iter().try_for_each(|column| how.may_name(&column.name))?;
        let mut rows = Rows { out: Batcher::new(emit), columns, count: 0, how };
        rows.out.set_columns(rows.columns.iter().map(|column| column.name.replace('\0', "")).collect())?;
        for group in metadata.row_groups().iter().filter(|group| group.num_rows() != 0) {
            let budget = Budget::new(how.limits.inflated_bytes);
            let read = file.leaves(group, &budget).and_then(|leaves| rows.add_group(group, leaves));
            read.map_err(|error| if budget.is_exceeded() { how.inflates_too_far() } else { error })?;
        }
        if i64::try_from(rows.count) != Ok(metadata.file_metadata().num_rows()) {
            return Err(how.damaged(PARQUET, "another number of rows than it declares"));
        }
        rows.out.finish()
    }
}

struct File<'a> {
    input: Box<dyn Input + 'a>,
    length: u64,
    how: &'a Decoding<'a>,
}

impl File<'_> {
    fn read(&mut self, start: u64, length: u64) -> Result<Vec<u8>> {
        if start.saturating_add(length) > self.length {
            return Err(self.how.damaged(PARQUET, "a part that lies outside the file"));
        }
        self.how.may_inflate(length)?;
        let mut bytes = vec![0; length as usize];
        let read = self.input.seek(SeekFrom::Start(start)).and_then(|_| self.input.read_exact(&mut bytes));
        read.map(|()| bytes).map_err(|error| self.how.unreadable(error))
    }

    fn footer(&mut self) -> Result<ParquetMetaData> {
        let how = self.how;
        let end = self.length.saturating_sub(8);
        let length = match self.read(end, self.length - end)?[..] {
            [a, b, c, d, b'P', b'A', b'R', b'1'] => u64::from(u32::from_le_bytes([a, b, c, d])),
            [.., b'P', b'A', b'R', b'E'] => {
                return Err(how.damaged(PARQUET, "encryption").hint("Save it unencrypted."));
            }
            _ => return Err(how.damaged(PARQUET, "no footer at its end")),
        };
        let footer = self.read(end.checked_sub(length).unwrap_or(u64::MAX), length)?;
        let (depth, steps) = thrift::schema_depth(&footer).ok_or_else(|| how.damaged(PARQUET, "a broken footer"))?;
        if depth > (how.limits.json_depth + 1).min(SCHEMA_DEPTH) {
            return Err(how.too_deep());
        }
        how.may_inflate(length * FOOTER_GROWTH + steps * PATH_STEP_BYTES)?;
        how.parse(PARQUET, || ParquetMetaDataReader::decode_metadata(&footer))
    }

    fn leaves(&mut self, group: &RowGroupMetaData, budget: &Arc<Budget>) -> Result<Vec<Leaf>> {
        let how = self.how;
        if group.num_columns() != group.schema_descr().num_columns() || group.num_columns() == 0 {
            return Err(how.damaged(PARQUET, "a row group that does not fit the schema"));
        }
        let leaf = |column: &parquet::file::metadata::ColumnChunkMetaData| {
            let (start, length) = how.parse(PARQUET, || Ok::<_, &str>(column.byte_range()))?;
            how.parse(PARQUET, || budget.allow(length.min(self.length)))?;
            let bytes = self.read(start, length)?;
            how.parse(PARQUET, || {
                let pages =
                    Pages::new(budget.charge(bytes.into(), length)?, column, group.num_rows() as usize, budget)?;
                Ok::<_, parquet::errors::ParquetError>(Leaf::new(column.column_descr_ptr(), pages))
            })
        };
        group.columns().iter().map(leaf).collect()
    }
}

struct Rows<'a> {
    out: Batcher<'a>,
    columns: Vec<Node>,
    count: u64,
    how: &'a Decoding<'a>,
}

impl Rows<'_> {
    fn add_group(&mut self, group: &RowGroupMetaData, mut leaves: Vec<Leaf>) -> Result<()> {
        let mut left = group.num_rows() as usize;
        let row_bytes = (group.total_byte_size() as usize / left).max(8 * leaves.len());
        let step = (4 * BATCH_BYTES / row_bytes).clamp(1, STEP);
        while left > 0 {
            let records = left.min(step);
            for leaf in &mut leaves {
                if self.how.parse(PARQUET, || leaf.load(records))? != records {
                    return Err(self.how.damaged(PARQUET, "a column with too few values"));
                }
            }
            (0..records).try_for_each(|_| self.add_row(&mut leaves))?;
            left -= records;
        }
        Ok(())
    }

    #[inline]
    fn add_row(&mut self, leaves: &mut [Leaf]) -> Result<()> {
        self.count += 1;
        let batch = &mut self.out.batch;
        let (base, first) = (batch.text.len(), batch.cells.len());
        let mut writer = Writer { leaves, out: &mut batch.text, most: base + self.how.limits.row(), spoiled: false };
        for column in &self.columns {
            let start = writer.out.len();
            match writer.cell(column) {
                Ok(kind) => batch.cells.push(Span::new(start, writer.out.len(), kind)),
                Err(Trouble::TooLarge) => return Err(self.how.row_too_large(self.count)),
                Err(_) => return Err(self.how.damaged(PARQUET, "values that do not fit the schema")),
            }
        }
        if !writer.spoiled && memchr::memchr(0, &batch.text.as_bytes()[base..]).is_none() {
            return self.out.end_row(self.count);
        }
        let cells: Vec<_> = batch.cells.drain(first..).map(|span| span.of(&batch.text)).collect();
        let raw = cells.join(", ").replace('\0', "\\0");
        batch.text.truncate(base);
        let error = Fault::BadRow
            .error(format!(
                "row {} of file \"{}\" has a string with a zero byte or invalid UTF-8",
                self.count, self.how.name
            ))
            .detail(format!("The row is: {}", excerpt(&raw)))
            .hint("Text cannot hold that. Mend the value, or write its column as binary.");
        self.out.reject(self.count, error, &raw)
    }
}
