//! The pages of a column, within a budget of memory. The library believes the sizes that a file declares.

use std::io::Read;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use bytes::{Buf, Bytes};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::{ChunkReader, Length, SerializedPageReader};
use parquet::schema::types::ColumnDescPtr;

use super::{delta, thrift};

/// What a decoded value and its levels take, at most.
const VALUE_BYTES: u64 = 40;

/// The memory that the pages of a row group may still take.
pub(super) struct Budget {
    left: AtomicU64,
    exceeded: AtomicBool,
}

impl Budget {
    pub fn new(bytes: u64) -> Arc<Budget> {
        Arc::new(Budget { left: AtomicU64::new(bytes), exceeded: AtomicBool::new(false) })
    }

    pub fn is_exceeded(&self) -> bool {
        self.exceeded.load(Relaxed)
    }

    pub fn allow(&self, bytes: u64) -> Result<()> {
        if bytes <= self.left.load(Relaxed) {
            return Ok(());
        }
        self.exceeded.store(true, Relaxed);
        Err(ParquetError::General("too large".to_owned()))
    }

    /// Takes `cost` from the budget for as long as any part of `bytes` is in use.
    pub fn charge(self: &Arc<Self>, bytes: Bytes, cost: u64) -> Result<Bytes> {
        self.allow(cost)?;
        self.left.fetch_sub(cost, Relaxed);
        Ok(Bytes::from_owner(Charged { bytes, cost, budget: self.clone() }))
    }
}

struct Charged {
    bytes: Bytes,
    cost: u64,
    budget: Arc<Budget>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for Charged {
    fn drop(&mut self) {
        self.budget.left.fetch_add(self.cost, Relaxed);
    }
}

/// One column of one row group, as it is in the file.
struct Chunk {
    start: u64,
    bytes: Bytes,
    budget: Arc<Budget>,
}

impl Chunk {
    fn from(&self, start: u64) -> Result<Bytes> {
        let at = start.checked_sub(self.start).filter(|at| *at <= self.bytes.len() as u64).ok_or_else(outside)?;
        Ok(self.bytes.slice(at as usize..))
    }
}

fn outside() -> ParquetError {
    ParquetError::General("a page that does not fit its column".to_owned())
}

impl Length for Chunk {
    fn len(&self) -> u64 {
        self.start + self.bytes.len() as u64
    }
}

impl ChunkReader for Chunk {
    type T = bytes::buf::Reader<Bytes>;

    /// The library asks for this to read the header of a page.
    fn get_read(&self, start: u64) -> Result<Self::T> {
        let rest = self.from(start)?;
        self.budget.allow(thrift::page_size(&rest).ok_or_else(outside)?)?;
        Ok(rest.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Some(self.from(start)?).filter(|rest| length <= rest.len()).map(|rest| rest.slice(..length)).ok_or_else(outside)
    }
}

pub(super) struct Pages {
    inner: SerializedPageReader<Chunk>,
    budget: Arc<Budget>,
    /// A codec that is undone here, since the library would let it run past the declared size.
    codec: Option<Compression>,
    column: ColumnDescPtr,
}

impl Pages {
    pub fn new(bytes: Bytes, column: &ColumnChunkMetaData, rows: usize, budget: &Arc<Budget>) -> Result<Pages> {
        let codec =
            Some(column.compression()).filter(|codec| matches!(codec, Compression::GZIP(_) | Compression::BROTLI(_)));
        let left_to_library = if codec.is_some() { Compression::UNCOMPRESSED } else { column.compression() };
        let column = column.clone().into_builder().set_compression(left_to_library).build()?;
        let chunk = Chunk { start: column.byte_range().0, bytes, budget: budget.clone() };
        let inner = SerializedPageReader::new(Arc::new(chunk), &column, rows, None)?;
        Ok(Pages { inner, budget: budget.clone(), codec, column: column.column_descr_ptr() })
    }

    /// The first `plain` bytes of the page are not packed.
    fn inflate(&self, page: &Bytes, plain: usize) -> Result<Bytes> {
        let (levels, packed) = page.split_at_checked(plain).ok_or_else(outside)?;
        let stream: Box<dyn Read> = match self.codec {
            Some(Compression::GZIP(_)) if !packed.is_empty() => Box::new(flate2::bufread::MultiGzDecoder::new(packed)),
            Some(_) if !packed.is_empty() => Box::new(brotli::Decompressor::new(packed, 1 << 16)),
            _ => return Ok(page.clone()),
        };
        let mut bytes = levels.to_vec();
        stream.take(self.budget.left.load(Relaxed).saturating_add(1)).read_to_end(&mut bytes)?;
        Ok(bytes.into())
    }
}

impl Iterator for Pages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.inner.get_next_page()? else { return Ok(None) };
        let plain = match page {
            Page::DataPageV2 { is_compressed: true, def_levels_byte_len, rep_levels_byte_len, .. } => {
                def_levels_byte_len as usize + rep_levels_byte_len as usize
            }
            Page::DataPageV2 { ref buf, .. } => buf.len(),
            _ => 0,
        };
        *buffer(&mut page) = self.inflate(page.buffer(), plain)?;
        let mut cost = page.buffer().len() as u64;
        // A dictionary and the lengths of delta strings are decoded whole, and one record of a repeated column may be.
        if page.is_dictionary_page() || delta::is_used(&page) || self.column.max_rep_level() > 0 {
            cost += u64::from(page.num_values()) * VALUE_BYTES;
        }
        if delta::is_used(&page) {
            self.budget.allow(cost)?;
            cost = cost.saturating_add(delta::repeated_bytes(&page, &self.column).ok_or_else(outside)?);
        }
        *buffer(&mut page) = self.budget.charge(page.buffer().clone(), cost)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.inner.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.inner.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.inner.at_record_boundary()
    }
}

fn buffer(page: &mut Page) -> &mut Bytes {
    let (Page::DataPage { buf, .. } | Page::DataPageV2 { buf, .. } | Page::DictionaryPage { buf, .. }) = page;
    buf
}
