//! Searching and writing a plain heap table without the planner and executor.
//!
//! Defaults, generated columns, constraints and indexes apply as they do in SQL. Nothing here knows of rights, triggers,
//! rules or row security: the caller has ruled those out.

mod build;
mod entries;
mod indexes;
mod insert;
mod look_up;
mod route;
mod update;

use std::ptr;

use etl_fetch::Fault;
use pgrx::pg_sys::{self, Oid, TupleTableSlot, ffi::pg_guard_ffi_boundary};

use super::memory::Memory;
use super::versions::{self, attributes};
pub use insert::DirectInsert;
pub use look_up::LookUp;
pub use route::Router;
pub use update::DirectUpdate;

const MOST_KEYS: usize = pg_sys::INDEX_MAX_KEYS as usize;

unsafe extern "C-unwind" {
    fn ExecComputeStoredGenerated(
        table: *mut pg_sys::ResultRelInfo,
        state: *mut pg_sys::EState,
        slot: *mut TupleTableSlot,
        command: pg_sys::CmdType::Type,
    );
}

/// An executor state for one result relation, as COPY sets it up.
struct Open {
    relation: pg_sys::Relation,
    state: *mut pg_sys::EState,
    result: *mut pg_sys::ResultRelInfo,
    /// For each value of a row, its place in the table.
    places: Vec<usize>,
    slots: Vec<*mut TupleTableSlot>,
    scratch: Memory,
    memory: Memory,
}

impl Open {
    fn new(table: Oid, numbers: &[i16]) -> Self {
        let (memory, lock) = (Memory::new(), pg_sys::RowExclusiveLock as i32);
        // SAFETY: each part is made from the ones before it, in our memory.
        let (relation, state, result) = memory.run(|| unsafe {
            let relation = pg_sys::table_open(table, lock);
            let parse = pg_sys::make_parsestate(ptr::null_mut());
            pg_sys::addRangeTableEntryForRelation(parse, relation, lock, ptr::null_mut(), false, false);
            let state = pg_sys::CreateExecutorState();
            versions::init_range_table(state, &*parse);
            pg_sys::MakePerTupleExprContext(state);
            let result = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast::<pg_sys::ResultRelInfo>();
            pg_sys::ExecInitResultRelation(state, result, 1);
            (relation, state, result)
        });
        let places = numbers.iter().map(|&number| number as usize - 1).collect();
        Self { relation, state, result, places, slots: Vec::new(), scratch: Memory::new(), memory }
    }

    /// For writing. The lock on a parent does not keep its partitions as they were.
    fn heap(table: Oid, numbers: &[i16]) -> Self {
        let open = Self::new(table, numbers);
        // SAFETY: the relation is open.
        let (relam, has_triggers) = unsafe { ((*(*open.relation).rd_rel).relam, !(*open.relation).trigdesc.is_null()) };
        if relam != pg_sys::HEAP_TABLE_AM_OID || has_triggers {
            let changed = Fault::Postgres(*b"40001")
                .error("could not write to a partition of the target: it was changed meanwhile");
            super::error::raise(&changed.hint("Run again."));
        }
        open
    }

    #[inline]
    fn slot(&mut self, at: usize) -> *mut TupleTableSlot {
        if at == self.slots.len() {
            // SAFETY: the relation is open.
            self.slots.push(self.memory.run(|| unsafe { pg_sys::table_slot_create(self.relation, ptr::null_mut()) }));
        }
        self.slots[at]
    }

    /// What `ExecStoreVirtualTuple` does, without the cost of a guarded call for each row.
    ///
    /// # Safety
    /// As for `complete`.
    #[inline]
    unsafe fn mark_filled(&self, slot: *mut TupleTableSlot) {
        // SAFETY: the caller's promise.
        unsafe {
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = (*(*self.relation).rd_att).natts as i16;
        }
    }

    /// Computes the generated columns, and checks the constraints.
    ///
    /// # Safety
    /// `slot` is an empty one of ours, whose arrays have a value of the right type or NULL in each place.
    #[inline]
    unsafe fn complete(&self, slot: *mut TupleTableSlot) {
        // SAFETY: the caller's promise.
        unsafe {
            let (desc, result, state) = ((*self.relation).rd_att, self.result, self.state);
            self.mark_filled(slot);
            let Some(constraints) = (*desc).constr.as_ref() else { return };
            if constraints.has_generated_stored {
                // As for an insert, all of them are computed.
                pg_guard_ffi_boundary(|| ExecComputeStoredGenerated(result, state, slot, pg_sys::CmdType::CMD_INSERT));
            }
            let is_forbidden_null =
                |(at, a): (usize, &pg_sys::FormData_pg_attribute)| *(*slot).tts_isnull.add(at) && a.attnotnull;
            if constraints.num_check > 0 || attributes(desc).iter().enumerate().any(is_forbidden_null) {
                pg_sys::ExecConstraints(result, slot, state);
            }
        }
    }

    /// Empties the first `count` slots, and frees what their rows needed.
    fn clear(&self, count: usize) {
        super::wal::hand_over();
        // SAFETY: clearing a slot frees its row or unpins its page, and raises no error.
        unsafe {
            self.slots[..count]
                .iter()
                .for_each(|&slot| (*(*slot).tts_ops).clear.expect("every kind of slot has it")(slot));
            let for_row = (*(*self.state).es_per_tuple_exprcontext).ecxt_per_tuple_memory;
            if !(*for_row).isReset {
                pg_sys::MemoryContextReset(for_row);
            }
        }
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // SAFETY: releases what `new` and `slot` took, once.
        unsafe {
            self.slots.iter().for_each(|&slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            pg_sys::ExecResetTupleTable((*self.state).es_tupleTable, false);
            pg_sys::ExecCloseResultRelations(self.state);
            pg_sys::ExecCloseRangeTableRelations(self.state);
            pg_sys::FreeExecutorState(self.state);
            pg_sys::table_close(self.relation, pg_sys::NoLock as i32);
            pg_sys::CommandCounterIncrement();
        }
    }
}
