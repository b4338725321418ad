//! The entries of a B-tree as strings of bytes, whose order is a guess at the index's own.
//!
//! Each value is a byte that says whether it is NULL, and then its content. Last come the row's place, and whether it is alive.
//! No entry is the start of another, so two can be compared without their lengths.

use etl_fetch::{Cancel, Result};
use pgrx::pg_sys::{self, BlockIdData, ItemPointerData};

use crate::pg::types::columns_of;
use crate::pg::versions::attributes;
use crate::pg::{Block, Val, oid};

#[derive(Clone, Copy, PartialEq)]
enum Form {
    /// Of so many bytes in a row.
    Word(i16),
    Uuid,
    /// It ends with a NUL.
    Text,
}

#[derive(Default)]
pub(super) struct Entries {
    forms: Vec<Form>,
    bytes: Vec<u8>,
    /// Eight bytes of an entry to sort it by, and where it starts.
    starts: Vec<(u64, usize)>,
    longest: usize,
}

/// An entry as a table's scan gives it.
pub(super) struct Scanned {
    pub values: *const pg_sys::Datum,
    pub nulls: *const bool,
    pub tid: ItemPointerData,
    pub alive: bool,
}

const SIGN: u64 = 1 << 63;

impl Entries {
    /// `None` unless `index` is a B-tree with text in it, in ascending order. PostgreSQL sorts numbers as fast itself.
    ///
    /// # Safety
    /// `index` is open.
    pub unsafe fn new(index: pg_sys::Relation) -> Option<Self> {
        // SAFETY: the caller's promise. There is an option for each key column.
        let (columns, attributes, options) = unsafe {
            let index = Some(&*index).filter(|index| (*index.rd_rel).relam == pg_sys::BTREE_AM_OID)?;
            let options = std::slice::from_raw_parts(index.rd_indoption, (*index.rd_index).indnkeyatts as usize);
            (columns_of(index.rd_att), attributes(index.rd_att), options)
        };
        let forms = columns.iter().zip(attributes).map(|(column, attribute)| match column.base().oid {
            oid::TEXT | oid::VARCHAR | oid::BPCHAR => Some(Form::Text),
            oid::UUID => Some(Form::Uuid),
            _ => attribute.attbyval.then_some(Form::Word(attribute.attlen)),
        });
        let forms = forms.collect::<Option<Vec<_>>>()?;
        let is_plain = options.len() == forms.len() && options.iter().all(|&option| option == 0);
        (is_plain && forms.contains(&Form::Text)).then(|| Self { forms, ..Self::default() })
    }

    /// Leaves none.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self { forms: self.forms.clone(), ..Self::default() })
    }

    pub fn memory(&self) -> usize {
        self.bytes.len() + size_of_val(&self.starts[..])
    }

    /// # Safety
    /// The arrays have a value or NULL for each column of the index.
    #[inline]
    pub unsafe fn push(&mut self, Scanned { values, nulls, tid, alive }: Scanned) {
        let start = self.bytes.len();
        for (at, &form) in self.forms.iter().enumerate() {
            // SAFETY: the caller's promise.
            let val = |len, by_value| unsafe { Val::from_datum(*values.add(at), len, by_value) };
            // SAFETY: the caller's promise.
            let is_null = unsafe { *nulls.add(at) };
            self.bytes.push(is_null.into());
            match form {
                _ if is_null => {}
                Form::Word(len) => self.bytes.extend((val(len, true).int() as u64 ^ SIGN).to_be_bytes()),
                Form::Uuid => self.bytes.extend_from_slice(val(16, false).bytes()),
                Form::Text => {
                    self.bytes.extend_from_slice(val(-1, false).bytes());
                    self.bytes.push(0);
                }
            }
        }
        self.bytes.extend([tid.ip_blkid.bi_hi, tid.ip_blkid.bi_lo, tid.ip_posid].map(u16::to_be_bytes).as_flattened());
        self.bytes.push(alive.into());
        self.longest = self.longest.max(self.bytes.len() - start);
        self.starts.push((0, start));
    }

    /// By eight bytes at a time, which stand beside each start, so that no comparison has to look an entry up.
    pub fn sorted(mut self, cancel: &Cancel) -> Result<Self> {
        self.bytes.resize(self.bytes.len() + self.longest + 8, 0);
        let mut ties = vec![(0..self.starts.len(), 0)];
        while let Some((tie, depth)) = ties.pop() {
            cancel.check()?;
            let (mut first, starts) = (tie.start, &mut self.starts[tie]);
            for (next, start) in starts.iter_mut() {
                *next = u64::from_be_bytes(*self.bytes[*start + depth..].first_chunk().expect("padded"));
            }
            starts.sort_unstable_by_key(|&(next, _)| next);
            for same in starts.chunk_by(|a, b| a.0 == b.0) {
                if same.len() > 1 && depth + 8 < self.longest {
                    ties.push((first..first + same.len(), depth + 8));
                }
                first += same.len();
            }
        }
        Ok(self)
    }

    /// Gives the values of each, its row's place, and whether that is alive.
    pub fn each(&self, mut take: impl FnMut(&[Val], ItemPointerData, bool)) {
        let mut row = Block::default();
        for starts in self.starts.chunks(64) {
            // Together, their cache misses overlap.
            std::hint::black_box(starts.iter().fold(0, |sum, &(_, start)| sum ^ self.bytes[start]));
            for &(_, start) in starts {
                let (tid, alive) = self.read(&self.bytes[start..], &mut row).expect("as it was pushed");
                take(row.vals(), tid, alive);
            }
        }
    }

    #[inline]
    fn read(&self, mut rest: &[u8], row: &mut Block) -> Option<(ItemPointerData, bool)> {
        row.reset(self.forms.len());
        for (at, form) in self.forms.iter().enumerate() {
            match form {
                _ if *rest.split_off_first()? == 1 => {}
                Form::Word(_) => {
                    let word = u64::from_be_bytes(*rest.split_off(..8)?.as_array()?);
                    row.set(at, Val::word((word ^ SIGN) as i64))
                }
                Form::Uuid => row.set_fixed(at, rest.split_off(..16)?),
                Form::Text => {
                    let text = std::ffi::CStr::from_bytes_until_nul(rest).ok()?.to_bytes();
                    row.set_varlena(at, text);
                    rest = &rest[text.len() + 1..];
                }
            }
        }
        let [bi_hi, bi_lo, ip_posid] = rest.as_chunks().0.first_chunk()?.map(u16::from_be_bytes);
        Some((ItemPointerData { ip_blkid: BlockIdData { bi_hi, bi_lo }, ip_posid }, rest[6] == 1))
    }
}
