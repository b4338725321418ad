//! Writing to a plain heap table without the planner and executor.
//!
//! Defaults, generated columns, constraints and indexes apply as they do in SQL. Nothing here knows of rights, triggers,
//! rules, row security or partitions: the caller has ruled those out.

use std::ptr;

use pgrx::pg_sys::{self, Oid, TupleTableSlot, ffi::pg_guard_ffi_boundary};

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
            pg_sys::ExecInitRangeTable(state, (*parse).p_rtable);
            pg_sys::MakePerTupleExprContext(state);
            let result = pg_sys::palloc0(size_of::<pg_sys::ResultRelInfo>()).cast::<pg_sys::ResultRelInfo>();
            pg_sys::ExecInitResultRelation(state, result, 1);
            (relation, state, result)
        });
        let places = numbers.iter().map(|&number| number as usize - 1).collect();
        Self { relation, state, result, places, slots: Vec::new(), scratch: Memory::new(), memory }
    }

    #[inline]
    fn slot(&mut self, at: usize) -> *mut TupleTableSlot {
        if at == self.slots.len() {
            // SAFETY: the relation is open.
            self.slots.push(self.memory.run(|| unsafe { pg_sys::table_slot_create(self.relation, ptr::null_mut()) }));
        }
        self.slots[at]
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
            // What `ExecStoreVirtualTuple` does, without the cost of a guarded call for each row.
            (*slot).tts_flags &= !(pg_sys::TTS_FLAG_EMPTY as u16);
            (*slot).tts_nvalid = (*desc).natts as i16;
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
            pg_sys::ExecCloseResultRelations(self.state);
            pg_sys::ExecCloseRangeTableRelations(self.state);
            pg_sys::FreeExecutorState(self.state);
            pg_sys::table_close(self.relation, pg_sys::NoLock as i32);
            pg_sys::CommandCounterIncrement();
        }
    }
}

/// Fills an empty table page by page, and builds its indexes afterwards.
pub struct BulkLoad {
    ring: Ring,
    defaults: Vec<(usize, *mut pg_sys::ExprState)>,
    filled: usize,
    bytes: usize,
    whole_row: Vec<Val<'static>>,
    open: Open,
}

/// The few buffers that a bulk write goes round in.
struct Ring(pg_sys::BulkInsertState);

impl Drop for Ring {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: its memory is still there, as `BulkLoad` drops that last.
            unsafe { pg_sys::FreeBulkInsertState(self.0) }
        }
    }
}

impl BulkLoad {
    /// This transaction has locked `table` exclusively. `numbers` are those of the columns that a row has values for.
    pub fn new(table: Oid, numbers: &[i16]) -> Self {
        let open = Open::new(table, numbers);
        // SAFETY: the relation is open, and the expressions live in its executor state.
        let (ring, defaults) = open.memory.run(|| unsafe {
            let columns = attributes((*open.relation).rd_att);
            let defaults = (0..columns.len())
                .filter(|at| !open.places.contains(at) && !columns[*at].attisdropped && columns[*at].attgenerated == 0)
                .map(|at| (at, pg_sys::build_column_default(open.relation, at as i32 + 1)))
                .filter(|(_, default)| !default.is_null())
                .map(|(at, default)| (at, pg_sys::ExecPrepareExpr(default.cast(), open.state)));
            (Ring(pg_sys::GetBulkInsertState()), defaults.collect())
        });
        Self { ring, defaults, filled: 0, bytes: 0, whole_row: Vec::new(), open }
    }

    /// `stored` is shown the row as it will be stored, with a NULL for each dropped column.
    #[inline]
    pub fn insert(&mut self, row: &[Val], stored: impl FnOnce(&[Val])) {
        let (slot, open) = (self.open.slot(self.filled), &self.open);
        // SAFETY: the slot gets a value of the right type or NULL in each place, and copies them before the row and the
        // scratch memory go.
        open.scratch.scratch(|| unsafe {
            let (values, nulls) = ((*slot).tts_values, (*slot).tts_isnull);
            nulls.write_bytes(1, (*(*slot).tts_tupleDescriptor).natts as usize);
            for (&place, val) in open.places.iter().zip(row) {
                (*values.add(place), *nulls.add(place)) = (val.datum(), val.is_null());
                self.bytes += val.bytes().len();
            }
            for &(place, default) in &self.defaults {
                let (evaluate, context) =
                    ((*default).evalfunc.expect("prepared"), (*open.state).es_per_tuple_exprcontext);
                *values.add(place) = pg_guard_ffi_boundary(|| evaluate(default, context, nulls.add(place)));
            }
            open.complete(slot);
            stored(read_slot(slot, &mut self.whole_row));
            let materialize = (*(*slot).tts_ops).materialize.expect("every kind of slot has it");
            pg_guard_ffi_boundary(|| materialize(slot));
        });
        self.filled += 1;
        if self.filled == SLOTS || self.bytes >= BYTES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        check_for_interrupts();
        // SAFETY: the first `filled` slots hold rows of the table.
        self.open.scratch.scratch(|| unsafe {
            let (command, options) = (pg_sys::GetCurrentCommandId(true), pg_sys::TABLE_INSERT_SKIP_FSM as i32);
            let slots = self.open.slots.as_ptr().cast_mut();
            pg_sys::heap_multi_insert(self.open.relation, slots, self.filled as i32, command, options, self.ring.0);
            self.open.clear(self.filled);
        });
        (self.filled, self.bytes) = (0, 0);
    }

    /// Without this the indexes lack the rows: whoever does not call it must roll back.
    pub fn finish(mut self) {
        self.flush();
        // SAFETY: the table is locked, and once it is closed its rows are visible.
        unsafe {
            let table = (*self.open.relation).rd_id;
            drop(self);
            pg_sys::reindex_relation(
                table,
                pg_sys::REINDEX_REL_CHECK_CONSTRAINTS as i32,
                &mut pg_sys::ReindexParams::default(),
            );
        }
    }
}

/// Updates rows by their place.
pub struct DirectUpdate {
    images: [Vec<Val<'static>>; 2],
    open: Open,
}

impl DirectUpdate {
    /// `numbers` are those of the columns that a row has values for.
    pub fn new(table: Oid, numbers: &[i16]) -> Self {
        let open = Open::new(table, numbers);
        // SAFETY: the relation is open. Closing the result relation closes its indexes.
        open.memory.run(|| unsafe {
            pg_sys::CheckCmdReplicaIdentity(open.relation, pg_sys::CmdType::CMD_UPDATE);
            pg_sys::ExecOpenIndices(open.result, false);
        });
        Self { images: Default::default(), open }
    }

    /// `tid` is the place of a row that a statement of this run saw. It is updated if `approve` likes what is stored,
    /// and if nobody else has changed it; then `written` is shown it before and after, with a NULL for each dropped column.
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
                let (command, mut failure, mut lock, mut has_moved) =
                    (pg_sys::GetCurrentCommandId(true), Default::default(), 0, false);
                let none = ptr::null_mut();
                let outcome = pg_guard_ffi_boundary(|| {
                    update(relation, &mut place, new, command, any, none, true, &mut failure, &mut lock, &mut has_moved)
                });
                (outcome == pg_sys::TM_Result::TM_Ok).then_some(())?;
                if has_moved && (*open.result).ri_NumIndices > 0 {
                    pg_sys::ExecInsertIndexTuples(
                        open.result,
                        new,
                        open.state,
                        true,
                        false,
                        ptr::null_mut(),
                        ptr::null_mut(),
                    );
                }
                Some(written(before, read_slot(new, after)))
            };
            let result = write();
            open.clear(2);
            result
        })
    }
}
