//! Finding rows by a unique B-tree.

use pgrx::pg_sys::{self, Oid};

use super::Open;
use crate::pg::spool::read_slot;
use crate::pg::{Val, versions};

pub struct LookUp {
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    scan: pg_sys::IndexScanDesc,
    keys: Vec<pg_sys::ScanKeyData>,
    found: Vec<Val<'static>>,
    open: Open,
}

impl LookUp {
    /// `index` is a valid B-tree on columns of `table`. It shows what a statement would that starts now.
    pub fn new(table: Oid, index: Oid) -> Self {
        let open = Open::new(table, &[]);
        // SAFETY: the index is open, and its arrays have an entry for each key column.
        let (index, snapshot, scan, keys) = open.memory.run(|| unsafe {
            let index = pg_sys::index_open(index, pg_sys::AccessShareLock as i32);
            let key = |at: usize| {
                let (mut key, equal, of) = (pg_sys::ScanKeyData::default(), pg_sys::BTEqualStrategyNumber, &*index);
                let (of_type, collation) = (*of.rd_opcintype.add(at), *of.rd_indcollation.add(at));
                let operator = pg_sys::get_opfamily_member(*of.rd_opfamily.add(at), of_type, of_type, equal as i16);
                let (function, number) = (pg_sys::get_opcode(operator), at as i16 + 1);
                pg_sys::ScanKeyEntryInitialize(
                    &mut key,
                    0,
                    number,
                    equal as u16,
                    Oid::INVALID,
                    collation,
                    function,
                    0.into(),
                );
                key
            };
            let keys: Vec<_> = (0..(*(*index).rd_index).indnkeyatts as usize).map(key).collect();
            pg_sys::CommandCounterIncrement();
            let snapshot = pg_sys::RegisterSnapshot(pg_sys::GetTransactionSnapshot());
            (index, snapshot, versions::begin_index_scan(open.relation, index, snapshot, keys.len() as i32), keys)
        });
        Self { index, snapshot, scan, keys, found: Vec::new(), open }
    }

    /// `key` has a value of the right type, and not NULL, for each column of the index. `take` is shown the place of the row, if
    /// there is one, and its values, with a NULL for each dropped column.
    pub fn find<'a>(&mut self, key: impl Iterator<Item = Val<'a>>, take: impl FnOnce(Option<(Val, &[Val])>)) {
        self.keys.iter_mut().zip(key).for_each(|(key, val)| key.sk_argument = val.datum());
        let (slot, open) = (self.open.slot(0), &self.open);
        // SAFETY: the scan is open, and the slot keeps its page pinned until the next row.
        unsafe {
            let is_found = open.memory.run(|| {
                pg_sys::index_rescan(
                    self.scan,
                    self.keys.as_mut_ptr(),
                    self.keys.len() as i32,
                    std::ptr::null_mut(),
                    0,
                );
                pg_sys::index_getnext_slot(self.scan, pg_sys::ScanDirection::ForwardScanDirection, slot)
            });
            let place =
                std::slice::from_raw_parts((&raw const (*slot).tts_tid).cast(), size_of::<pg_sys::ItemPointerData>());
            open.scratch.scratch(|| take(is_found.then(|| (Val::fixed(place), read_slot(slot, &mut self.found)))));
        }
    }
}

impl Drop for LookUp {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: releases what `new` took, once.
            unsafe {
                pg_sys::index_endscan(self.scan);
                pg_sys::UnregisterSnapshot(self.snapshot);
                pg_sys::index_close(self.index, pg_sys::NoLock as i32);
            }
        }
    }
}
