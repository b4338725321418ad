//! Filling an empty table page by page, and building its indexes afterwards.

use std::ptr;

use pgrx::pg_sys::{self, Oid, ffi::pg_guard_ffi_boundary};

use super::memory::Memory;
use super::spool::read_slot;
use super::types::attributes;
use super::{Val, check_for_interrupts};

const SLOTS: usize = 1000;
const BYTES: usize = 1 << 20;

unsafe extern "C-unwind" {
    fn ExecComputeStoredGenerated(
        table: *mut pg_sys::ResultRelInfo,
        state: *mut pg_sys::EState,
        slot: *mut pg_sys::TupleTableSlot,
        command: pg_sys::CmdType::Type,
    );
}

/// Applies defaults, generated columns and constraints as INSERT does. It knows nothing of rights, triggers, rules,
/// row security or partitions.
pub struct BulkLoad {
    relation: pg_sys::Relation,
    state: *mut pg_sys::EState,
    result: *mut pg_sys::ResultRelInfo,
    ring: pg_sys::BulkInsertState,
    /// For each value of a row, its place in the table.
    places: Vec<usize>,
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    slots: Vec<*mut pg_sys::TupleTableSlot>,
    filled: usize,
    bytes: usize,
    whole_row: Vec<Val<'static>>,
    scratch: Memory,
    memory: Memory,
}

impl BulkLoad {
    /// `table` is a plain heap that this transaction has locked exclusively. `numbers` are those of its columns that
    /// each row has values for.
    pub fn new(table: Oid, numbers: &[i16]) -> Self {
        let memory = Memory::new();
        let places: Vec<usize> = numbers.iter().map(|&number| number as usize - 1).collect();
        let lock = pg_sys::RowExclusiveLock as i32;
        // SAFETY: sets up an executor state for one result relation, as COPY does.
        let (relation, state, result, ring, defaults) = memory.run(|| unsafe {
            let relation = pg_sys::table_open(table, lock);
            let parse = pg_sys::make_parsestate(ptr::null_mut());
            pg_sys::addRangeTableEntryForRelation(parse, relation, lock, ptr::null_mut(), false, false);
            let state = pg_sys::CreateExecutorState();
            pg_sys::ExecInitRangeTable(state, (*parse).p_rtable);
            let result = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast::<pg_sys::ResultRelInfo>();
            pg_sys::ExecInitResultRelation(state, result, 1);
            let columns = attributes((*relation).rd_att);
            let defaults = (0..columns.len())
                .filter(|at| !places.contains(at) && !columns[*at].attisdropped && columns[*at].attgenerated == 0)
                .map(|at| (at, pg_sys::build_column_default(relation, at as i32 + 1)))
                .filter(|(_, default)| !default.is_null())
                .map(|(at, default)| (at, pg_sys::ExecPrepareExpr(default.cast(), state)))
                .collect();
            (relation, state, result, pg_sys::GetBulkInsertState(), defaults)
        });
        let (slots, whole_row, scratch) = (Vec::new(), Vec::new(), Memory::new());
        Self { relation, state, result, ring, places, defaults, slots, filled: 0, bytes: 0, whole_row, scratch, memory }
    }

    /// `stored` is shown the row as it will be stored, with a NULL for each dropped column.
    #[inline]
    pub fn insert(&mut self, row: &[Val], stored: impl FnOnce(&[Val])) {
        // SAFETY: the slot has the table's descriptor, and gets a value of the right type or NULL in each place. It
        // copies them before the row and the scratch memory go.
        unsafe {
            let desc = (*self.relation).rd_att;
            if self.filled == self.slots.len() {
                self.slots.push(self.memory.run(|| pg_sys::table_slot_create(self.relation, ptr::null_mut())));
            }
            let (slot, columns) = (self.slots[self.filled], attributes(desc));
            let (values, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            nulls.write_bytes(1, columns.len());
            for (&place, val) in self.places.iter().zip(row) {
                (*values.add(place), *nulls.add(place)) = (val.datum(), val.is_null());
                self.bytes += val.bytes().len();
            }
            let mut whole_row = std::mem::take(&mut self.whole_row);
            self.scratch.scratch(|| {
                for &(place, default) in &self.defaults {
                    let (evaluate, context) = ((*default).evalfunc.expect("a prepared expression"), self.row_context());
                    *values.add(place) = pg_guard_ffi_boundary(|| evaluate(default, context, nulls.add(place)));
                }
                // What `ExecStoreVirtualTuple` does, without the cost of a guarded call for each row.
                (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
                (*slot).tts_nvalid = columns.len() as i16;
                if let Some(constraints) = (*desc).constr.as_ref() {
                    if constraints.has_generated_stored {
                        let (result, state) = (self.result, self.state);
                        pg_guard_ffi_boundary(|| {
                            ExecComputeStoredGenerated(result, state, slot, pg_sys::CmdType::CMD_INSERT)
                        });
                    }
                    if constraints.num_check > 0
                        || columns.iter().enumerate().any(|(at, a)| a.attnotnull && *nulls.add(at))
                    {
                        pg_sys::ExecConstraints(self.result, slot, self.state);
                    }
                }
                stored(read_slot(slot, &mut whole_row));
                let materialize = (*(*slot).tts_ops).materialize.expect("every kind of slot has it");
                pg_guard_ffi_boundary(|| materialize(slot));
            });
            self.whole_row = whole_row;
        }
        self.filled += 1;
        if self.filled == SLOTS || self.bytes >= BYTES {
            self.flush();
        }
    }

    fn row_context(&self) -> *mut pg_sys::ExprContext {
        // SAFETY: the state is alive.
        unsafe {
            let context = (*self.state).es_per_tuple_exprcontext;
            if context.is_null() { pg_sys::MakePerTupleExprContext(self.state) } else { context }
        }
    }

    fn flush(&mut self) {
        check_for_interrupts();
        // SAFETY: the first `filled` slots hold rows of the table. Clearing one frees its row, and raises no error.
        self.scratch.scratch(|| unsafe {
            let (command, options) = (pg_sys::GetCurrentCommandId(true), pg_sys::TABLE_INSERT_SKIP_FSM as i32);
            let slots = self.slots.as_ptr().cast_mut();
            pg_sys::heap_multi_insert(self.relation, slots, self.filled as i32, command, options, self.ring);
            for &slot in &self.slots[..self.filled] {
                (*(*slot).tts_ops).clear.expect("every kind of slot has it")(slot);
            }
            pg_sys::MemoryContextReset((*self.row_context()).ecxt_per_tuple_memory);
        });
        (self.filled, self.bytes) = (0, 0);
    }

    /// Without this the indexes lack the rows: whoever does not call it must roll back.
    pub fn finish(mut self) {
        self.flush();
        // SAFETY: the table is locked, and its rows are visible to the next command.
        unsafe {
            let table = (*self.relation).rd_id;
            drop(self);
            pg_sys::CommandCounterIncrement();
            pg_sys::reindex_relation(
                table,
                pg_sys::REINDEX_REL_CHECK_CONSTRAINTS as i32,
                &mut pg_sys::ReindexParams::default(),
            );
        }
    }
}

impl Drop for BulkLoad {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        // SAFETY: releases what `new` and `insert` took, once.
        unsafe {
            self.slots.iter().for_each(|&slot| pg_sys::ExecDropSingleTupleTableSlot(slot));
            pg_sys::FreeBulkInsertState(self.ring);
            pg_sys::ExecCloseResultRelations(self.state);
            pg_sys::ExecCloseRangeTableRelations(self.state);
            pg_sys::FreeExecutorState(self.state);
            pg_sys::table_close(self.relation, pg_sys::NoLock as i32);
        }
    }
}
