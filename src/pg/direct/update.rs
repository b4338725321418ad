//! Updating rows by their place.

use std::ptr;

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::Open;
use super::indexes::Indexes;
use crate::pg::Val;
use crate::pg::spool::read_slot;
use crate::pg::versions::{NewEntries, attributes, insert_index_tuples};

pub struct DirectUpdate {
    images: [Vec<Val<'static>>; 2],
    indexes: Indexes,
    open: Open,
}

impl DirectUpdate {
    /// `numbers` are those of the columns that a row has values for. So many `tables` share the memory.
    pub fn new(table: Oid, numbers: &[i16], tables: usize) -> Self {
        let open = Open::heap(table, numbers);
        // SAFETY: the relation is open.
        unsafe { pg_sys::CheckCmdReplicaIdentity(open.relation, pg_sys::CmdType::CMD_UPDATE) };
        Self { images: Default::default(), indexes: Indexes::new(&open, tables), open }
    }

    /// Without this the indexes lack the rows: whoever does not call it must roll back.
    pub fn finish(self) {
        self.indexes.finish(&self.open);
    }

    /// `tid` is the place of a row that a statement of this run saw. It is updated if `approve` likes what is stored,
    /// if it stays in its partition, and if nobody else has changed it; then `written` is shown it before and after, with a NULL for each dropped column.
    pub fn update<T>(
        &mut self,
        tid: Val,
        row: &[Val],
        approve: impl FnOnce(&[Val]) -> bool,
        written: impl FnOnce(&[Val], &[Val]) -> T,
    ) -> Option<T> {
        let (old, new, open, [before, after]) = (self.open.slot(0), self.open.slot(1), &self.open, &mut self.images);
        assert_eq!(tid.bytes().len(), size_of::<pg_sys::ItemPointerData>());
        // SAFETY: the calling statement's snapshot keeps the stored row from being vacuumed, and its page stays pinned
        // until the slots are cleared. The new slot gets a value of the right type or NULL in each place.
        open.scratch.scratch(|| unsafe {
            let (relation, methods, any) =
                (open.relation, &*(*open.relation).rd_tableam, &raw mut pg_sys::SnapshotAnyData);
            let mut place = tid.bytes().as_ptr().cast::<pg_sys::ItemPointerData>().read_unaligned();
            let (fetch, update) =
                (methods.tuple_fetch_row_version.expect("a heap"), methods.tuple_update.expect("a heap"));
            let write = || {
                pg_guard_ffi_boundary(|| fetch(relation, &mut place, any, old)).then_some(())?;
                let before = read_slot(old, before);
                approve(before).then_some(())?;
                // A value that stays the same keeps its place out of line.
                let (values, nulls) = ((*new).tts_values, (*new).tts_isnull);
                values.copy_from_nonoverlapping((*old).tts_values, before.len());
                before
                    .iter()
                    .zip(attributes((*relation).rd_att))
                    .enumerate()
                    .for_each(|(at, (val, a))| *nulls.add(at) = val.is_null() || a.attisdropped);
                for (&at, val) in open.places.iter().zip(row).filter(|(at, val)| !val.is_same(before[**at])) {
                    (*values.add(at), *nulls.add(at)) = (val.datum(), val.is_null());
                }
                open.complete(new);
                let is_partition = (*(*relation).rd_rel).relispartition;
                (!is_partition || pg_sys::ExecPartitionCheck(open.result, new, open.state, false)).then_some(())?;
                let (command, mut failure, mut lock, mut entries) =
                    (pg_sys::GetCurrentCommandId(true), Default::default(), 0, NewEntries::default());
                let none = ptr::null_mut();
                let outcome = pg_guard_ffi_boundary(|| {
                    update(relation, &mut place, new, command, any, none, true, &mut failure, &mut lock, &mut entries)
                });
                (outcome == pg_sys::TM_Result::TM_Ok).then_some(())?;
                let after = read_slot(new, after);
                match u64::from(entries) {
                    0 => {}
                    1 => self.indexes.add(open, new, Some([before, after])),
                    _ => insert_index_tuples(open.result, new, open.state, true, true),
                }
                Some(written(before, after))
            };
            let result = write();
            open.clear(2);
            result
        })
    }
}
