//! Finding the partition that a new row belongs to.

use std::ffi::c_void;

use pgrx::pg_sys::{self, EState, ModifyTableState, Oid, ResultRelInfo, ffi::pg_guard_ffi_boundary};

use super::Open;
use crate::pg::Val;

unsafe extern "C-unwind" {
    fn ExecSetupPartitionTupleRouting(state: *mut EState, table: pg_sys::Relation) -> *mut c_void;
    fn ExecFindPartition(
        statement: *mut ModifyTableState,
        root: *mut ResultRelInfo,
        routing: *mut c_void,
        slot: *mut pg_sys::TupleTableSlot,
        state: *mut EState,
    ) -> *mut ResultRelInfo;
    fn ExecCleanupTupleRouting(statement: *mut ModifyTableState, routing: *mut c_void);
}

pub struct Router {
    statement: *mut ModifyTableState,
    routing: *mut c_void,
    open: Open,
}

impl Router {
    /// `table` is partitioned. `numbers` are those of the columns that a row has values for.
    pub fn new(table: Oid, numbers: &[i16]) -> Self {
        let open = Open::new(table, numbers);
        // SAFETY: as COPY sets it up.
        let (statement, routing) = open.memory.run(|| unsafe {
            let statement = &mut *pg_sys::palloc0(size_of::<ModifyTableState>()).cast::<ModifyTableState>();
            (statement.ps.type_, statement.ps.state) = (pg_sys::NodeTag::T_ModifyTableState, open.state);
            (statement.operation, statement.mt_nrels) = (pg_sys::CmdType::CMD_INSERT, 1);
            (statement.resultRelInfo, statement.rootResultRelInfo) = (open.result, open.result);
            (&raw mut *statement, pg_guard_ffi_boundary(|| ExecSetupPartitionTupleRouting(open.state, open.relation)))
        });
        Self { statement, routing, open }
    }

    /// Raises INSERT's error if there is none.
    #[inline]
    pub fn partition_for(&mut self, row: &[Val]) -> Oid {
        let (slot, open) = (self.open.slot(0), &self.open);
        // SAFETY: the slot is a virtual one, and gets a value of the right type or NULL in each place.
        unsafe {
            let (values, nulls, count) = ((*slot).tts_values, (*slot).tts_isnull, (*(*slot).tts_tupleDescriptor).natts);
            nulls.write_bytes(1, count as usize);
            for (&place, val) in open.places.iter().zip(row) {
                (*values.add(place), *nulls.add(place)) = (val.datum(), val.is_null());
            }
            open.mark_filled(slot);
            let find = || ExecFindPartition(self.statement, open.result, self.routing, slot, open.state);
            let leaf = (*(*pg_guard_ffi_boundary(find)).ri_RelationDesc).rd_id;
            open.clear(1);
            leaf
        }
    }
}

impl Drop for Router {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: closes the partitions that were opened, once.
            unsafe { pg_guard_ffi_boundary(|| ExecCleanupTupleRouting(self.statement, self.routing)) }
        }
    }
}
