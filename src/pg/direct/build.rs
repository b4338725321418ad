//! Building the indexes of a table that was empty.
//!
//! Sorting text by a collation takes most of such a load. Many keys, such as codes and numbers, come in the same order by their
//! bytes, so the table's scan gives them in that order. PostgreSQL sorts them all the same, and needs one comparison each to find
//! them sorted. A wrong guess costs only time.

use std::cell::Cell;
use std::ffi::c_void;
use std::ptr;
use std::sync::LazyLock;

use pgrx::pg_sys::{self, BlockNumber, IndexInfo, Oid, Relation, TableAmRoutine, ffi::pg_guard_ffi_boundary};
use pgrx::{PgRelation, pg_guard};

use super::MOST_KEYS;
use super::entries::{Entries, Scanned};
use crate::pg::error::raise;
use crate::pg::memory::Memory;
use crate::pg::{Block, Val, check_for_interrupts, memory_budget, offload, versions, with_settings};

/// So many pages say whether the guess is good. A table with no more is quickly sorted anyway.
const SAMPLE: BlockNumber = 32;

thread_local! {
    /// For the entries of the build that is going on. Past it, they are given in several runs.
    static ROOM: Cell<usize> = const { Cell::new(0) };
}

/// # Safety
/// `table` is a heap that this transaction has locked exclusively.
pub(super) unsafe fn build_indexes(table: Oid) {
    let lock = pg_sys::AccessExclusiveLock as i32;
    // SAFETY: the caller's promise. The table stays open, and an index is closed before it is built.
    unsafe {
        let table = PgRelation::with_lock(table, lock);
        let Some(list) = pg_sys::RelationGetIndexList(table.as_ptr()).as_ref() else { return };
        for index in (0..list.length as usize).map(|at| (*list.elements.add(at)).oid_value) {
            let build = || versions::reindex(index, (*table.rd_rel).relpersistence);
            let needed = Memory::new().run(|| memory_to_sort(&table, &PgRelation::with_lock(index, lock)));
            match needed.filter(|&bytes| bytes < memory_budget() / 4 * 3) {
                None => build(),
                Some(bytes) => {
                    let left = ((memory_budget() - bytes) >> 10).min(pg_sys::maintenance_work_mem as usize);
                    ROOM.set(memory_budget() - (left << 10));
                    let _sorting = Sorting::begin(table.as_ptr());
                    with_settings(
                        &[(c"max_parallel_maintenance_workers", "0"), (c"maintenance_work_mem", &left.to_string())],
                        build,
                    )
                }
            }
            pg_sys::CommandCounterIncrement();
        }
    }
}

/// `None` unless the entries of the first pages are out of order, and sorting their bytes puts them in order.
///
/// # Safety
/// `table` is a heap, and `index` is one of its indexes.
unsafe fn memory_to_sort(table: &PgRelation, index: &PgRelation) -> Option<usize> {
    let (table, index) = (table.as_ptr(), index.as_ptr());
    // SAFETY: the caller's promise.
    unsafe {
        let pages = pg_sys::RelationGetNumberOfBlocksInFork(table, pg_sys::ForkNumber::MAIN_FORKNUM);
        let mut sample = Entries::new(index).filter(|_| pages > SAMPLE)?;
        scan(table, index, pg_sys::BuildIndexInfo(index), SAMPLE, &mut |entry| sample.push(entry));
        let bytes = sample.memory() / SAMPLE as usize * pages as usize / 8 * 9;
        (!is_in_order(index, &sample) && is_in_order(index, &sorted(sample))).then_some(bytes)
    }
}

/// # Safety
/// `entries` are those of `index`, which is open.
unsafe fn is_in_order(index: Relation, entries: &Entries) -> bool {
    let compare = |at: usize, [left, right]: [Val; 2]| match (left.is_null(), right.is_null()) {
        // SAFETY: the caller's promise. The first function of a B-tree's column compares two of its values.
        (false, false) => unsafe {
            let (function, collation) = (pg_sys::index_getprocinfo(index, at as i16 + 1, 1), (*index).rd_indcollation);
            (pg_sys::FunctionCall2Coll(function, *collation.add(at), left.datum(), right.datum()).value() as i32)
                .cmp(&0)
        },
        (left, right) => left.cmp(&right),
    };
    let (mut last, mut in_order) = (Block::default(), true);
    entries.each(|row, _, _| {
        let mut orders = last.vals().iter().zip(row).enumerate().map(|(at, (&last, &val))| compare(at, [last, val]));
        in_order = in_order && orders.find(|order| order.is_ne()).is_none_or(|order| order.is_lt());
        last.reset(row.len());
        row.iter().enumerate().for_each(|(at, &val)| last.set(at, val));
    });
    in_order
}

fn sorted(entries: Entries) -> Entries {
    offload(move |cancel| entries.sorted(cancel)).unwrap_or_else(|error| raise(&error))
}

type Take<'a> = &'a mut dyn FnMut(Scanned);

/// The heap's own scan for an index, of so many pages. Gives the number of live rows.
///
/// # Safety
/// Both relations are open, and `table` has the heap's methods. `info` is that of `index`.
unsafe fn scan(table: Relation, index: Relation, info: *mut IndexInfo, pages: BlockNumber, take: Take) -> f64 {
    #[pg_guard]
    unsafe extern "C-unwind" fn give(
        _index: Relation,
        tid: pg_sys::ItemPointer,
        values: *mut pg_sys::Datum,
        nulls: *mut bool,
        alive: bool,
        take: *mut c_void,
    ) {
        // SAFETY: the scan gives a row's entry, and the pointer that it was given.
        unsafe { (*take.cast::<Take>())(Scanned { values, nulls, tid: *tid, alive }) }
    }
    // A compressed value is unpacked there.
    let scratch = Memory::new();
    let mut take: Take = &mut |entry| scratch.scratch(|| take(entry));
    // SAFETY: the caller's promise.
    unsafe {
        let (scan, take) = ((*(*table).rd_tableam).index_build_range_scan.expect("a heap"), &raw mut take);
        pg_guard_ffi_boundary(|| {
            scan(table, index, info, false, false, false, 0, pages, Some(give), take.cast(), ptr::null_mut())
        })
    }
}

/// Until this ends, or the next scan for an index begins, this process sees the table as having `scan_in_order` for such scans.
/// Only a table's methods can give an index its entries.
struct Sorting(Relation, *const TableAmRoutine);

impl Sorting {
    /// # Safety
    /// `table` is a heap, and stays open. The next index that is built on it has `Entries`, and no workers help to build it.
    unsafe fn begin(table: Relation) -> Self {
        static METHODS: LazyLock<TableAmRoutine> = LazyLock::new(|| TableAmRoutine {
            index_build_range_scan: Some(scan_in_order),
            // SAFETY: they are static.
            ..unsafe { *pg_sys::GetHeapamTableAmRoutine() }
        });
        // SAFETY: the caller's promise.
        Self(table, unsafe { std::mem::replace(&mut (*table).rd_tableam, &*METHODS) })
    }
}

impl Drop for Sorting {
    fn drop(&mut self) {
        // SAFETY: the table is still open, also after an error.
        unsafe { (*self.0).rd_tableam = self.1 }
    }
}

#[pg_guard]
#[expect(clippy::too_many_arguments, reason = "PostgreSQL's signature")]
unsafe extern "C-unwind" fn scan_in_order(
    table: Relation,
    index: Relation,
    info: *mut IndexInfo,
    _may_sync: bool,
    _any_visible: bool,
    _reports_progress: bool,
    _first_page: BlockNumber,
    pages: BlockNumber,
    take: pg_sys::IndexBuildCallback,
    state: *mut c_void,
    _shared_scan: pg_sys::TableScanDesc,
) -> f64 {
    let (mut values, mut nulls) = ([pg_sys::Datum::null(); MOST_KEYS], [false; MOST_KEYS]);
    // SAFETY: the promise made to `Sorting::begin`. The index copies each entry that it takes.
    unsafe {
        (*table).rd_tableam = pg_sys::GetHeapamTableAmRoutine();
        let (mut entries, take) = (Entries::new(index).expect("it was sampled"), take.expect("an index's"));
        let (outer, room) = (pg_sys::CurrentMemoryContext, ROOM.get());
        let mut give = |entries| {
            // The sort may keep what it allocates in the caller's memory.
            pg_sys::CurrentMemoryContext = outer;
            sorted(entries).each(|row, mut tid, alive| {
                check_for_interrupts();
                row.iter().enumerate().for_each(|(at, val)| (values[at], nulls[at]) = (val.datum(), val.is_null()));
                pg_guard_ffi_boundary(|| take(index, &mut tid, values.as_mut_ptr(), nulls.as_mut_ptr(), alive, state));
            })
        };
        let rows = scan(table, index, info, pages, &mut |entry| {
            entries.push(entry);
            if entries.memory() > room {
                give(entries.take());
            }
        });
        give(entries);
        rows
    }
}
