//! Rows put aside for later, in memory and then on disk. SQL reads a spool as it would a table.

use std::ptr;

use etl_fetch::Result;
use pgrx::pg_sys;

use super::memory::Memory;
use super::value::c_string;
use super::versions::attributes;
use super::{Column, RowSink, Val, check_for_interrupts, memory_budget};

pub struct Spool {
    columns: Vec<Column>,
    rows: u64,
    pub(super) store: *mut pg_sys::Tuplestorestate,
    pub(super) desc: pg_sys::TupleDesc,
    datums: Datums,
    memory: Memory,
}

impl Spool {
    pub fn new(columns: &[Column]) -> Self {
        Self::with_memory(columns, (memory_budget() / 8).min(128 << 20))
    }

    pub fn with_memory(columns: &[Column], bytes: usize) -> Self {
        let memory = Memory::new();
        // SAFETY: every attribute of the new descriptor is filled in.
        let (desc, store) = memory.run(|| unsafe {
            let desc = pg_sys::CreateTemplateTupleDesc(columns.len() as i32);
            for (column, number) in columns.iter().zip(1..) {
                pg_sys::TupleDescInitEntry(desc, number, c_string(&column.name).as_ptr(), column.oid, column.typmod, 0);
                pg_sys::TupleDescInitEntryCollation(desc, number, column.collation);
            }
            (desc, pg_sys::tuplestore_begin_heap(false, false, (bytes >> 10).max(64) as i32))
        });
        Self { columns: columns.to_vec(), rows: 0, store, desc, datums: Datums::default(), memory }
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    pub fn len(&self) -> u64 {
        self.rows
    }

    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The values are of the columns' types. Those that the row lacks at its end are NULL.
    pub fn push(&mut self, row: &[Val]) {
        self.push_both(row, &[]);
    }

    /// One row, in two parts.
    pub fn push_both(&mut self, start: &[Val], end: &[Val]) {
        // SAFETY: store and descriptor last as long as `self`.
        unsafe { self.datums.put(start.iter().chain(end), self.desc, self.store) };
        self.rows += 1;
    }

    /// Gives the rows in the order in which they were pushed.
    pub fn each(&self, sink: RowSink) -> Result<()> {
        let scratch = Memory::new();
        let mut row = Vec::new();
        // SAFETY: the slot and the row that it holds are in our memory. This reader has a position of its own, which
        // it selects each time, as `sink` may read the spool too.
        unsafe {
            let slot =
                self.memory.run(|| pg_sys::MakeSingleTupleTableSlot(self.desc, &raw const pg_sys::TTSOpsMinimalTuple));
            let reader = pg_sys::tuplestore_alloc_read_pointer(self.store, pg_sys::EXEC_FLAG_REWIND as i32);
            pg_sys::tuplestore_select_read_pointer(self.store, reader);
            pg_sys::tuplestore_rescan(self.store);
            for _ in 0..self.rows {
                check_for_interrupts();
                pg_sys::tuplestore_select_read_pointer(self.store, reader);
                let found = self.memory.run(|| pg_sys::tuplestore_gettupleslot(self.store, true, false, slot));
                assert!(found, "a spool holds as many rows as it counted");
                scratch.scratch(|| sink(read_slot(slot, &mut row)))?;
            }
            pg_sys::ExecDropSingleTupleTableSlot(slot);
        }
        Ok(())
    }

    pub fn for_each(&self, take: impl FnMut(&[Val])) {
        self.each(&mut super::infallible(take)).expect("the sink never fails");
    }

    /// A new spool of the rows that `keep` is true of.
    pub fn filter(&self, mut keep: impl FnMut(&[Val]) -> Result<bool>) -> Result<Spool> {
        let mut kept = Spool::new(&self.columns);
        self.each(&mut |row| {
            keep(row).map(|keep| {
                if keep {
                    kept.push(row)
                }
            })
        })?;
        Ok(kept)
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the store is not used again.
            unsafe { pg_sys::tuplestore_end(std::mem::replace(&mut self.store, ptr::null_mut())) }
        }
    }
}

/// A set of the numbers that spooled rows have, as a bit for each.
#[derive(Default)]
pub struct Numbers(Vec<u64>);

impl Numbers {
    pub fn insert(&mut self, number: u64) {
        self.0.resize(self.0.len().max(number as usize / 64 + 1), 0);
        self.0[number as usize / 64] |= 1 << (number % 64);
    }

    pub fn contains(&self, number: u64) -> bool {
        self.0.get(number as usize / 64).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }
}

/// A row as the two arrays that PostgreSQL takes.
#[derive(Default)]
pub(super) struct Datums {
    values: Vec<pg_sys::Datum>,
    nulls: Vec<bool>,
}

impl Datums {
    /// # Safety
    /// `store` holds rows of `desc`, and both are valid.
    pub unsafe fn put<'a>(
        &mut self,
        row: impl IntoIterator<Item = &'a Val<'a>>,
        desc: pg_sys::TupleDesc,
        store: *mut pg_sys::Tuplestorestate,
    ) {
        // SAFETY: the caller's promise. No word is taken for a pointer, and the arrays are as long as the descriptor.
        unsafe {
            let (attributes, mut row) = (attributes(desc), row.into_iter());
            self.values.resize(attributes.len(), 0.into());
            self.nulls.resize(attributes.len(), true);
            for ((attribute, value), is_null) in attributes.iter().zip(&mut self.values).zip(&mut self.nulls) {
                let val = row.next().unwrap_or(&Val::NULL);
                assert!(val.is_null() || val.is_word() == attribute.attbyval);
                (*value, *is_null) = (val.datum(), val.is_null());
            }
            pg_sys::tuplestore_putvalues(store, desc, self.values.as_mut_ptr(), self.nulls.as_mut_ptr());
        }
    }
}

/// # Safety
/// `slot` holds a row, which lasts as long as the result is used, as does the current memory context.
#[inline]
pub(super) unsafe fn read_slot<'a>(slot: *mut pg_sys::TupleTableSlot, row: &'a mut Vec<Val<'static>>) -> &'a [Val<'a>] {
    // SAFETY: the caller's promise; the slot's arrays are as long as its descriptor.
    unsafe {
        let attributes = attributes((*slot).tts_tupleDescriptor);
        if ((*slot).tts_nvalid as usize) < attributes.len() {
            pg_sys::slot_getsomeattrs_int(slot, attributes.len() as i32);
        }
        let (values, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
        row.resize(attributes.len(), Val::NULL);
        for (i, (val, a)) in row.iter_mut().zip(attributes).enumerate() {
            *val = if *nulls.add(i) { Val::NULL } else { Val::from_datum(*values.add(i), a.attlen, a.attbyval) };
        }
    }
    row
}
