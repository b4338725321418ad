//! Index entries for rows that were written directly.
//!
//! Those for plain B-trees are sorted and added at the end, which visits each page once. No one misses them meanwhile:
//! the rows are not committed, and a key that an update keeps is still guarded by the entry of the old row.

use std::ptr;

use pgrx::pg_sys::{self, IndexUniqueCheck, TupleTableSlot};

use super::{MOST_KEYS, Open};
use crate::pg::{Val, check_for_interrupts, memory_budget, versions, wal};

pub(super) struct Indexes {
    sorted: Vec<Sorted>,
    /// Whether any index takes its entries as the rows come.
    has_others: bool,
}

struct Sorted {
    index: pg_sys::Relation,
    info: *mut pg_sys::IndexInfo,
    sort: *mut pg_sys::Tuplesortstate,
    /// How many more entries repeat that of the row's old version than do not.
    repeats: i64,
    /// If all are repeats, a unique index has nothing to check.
    has_new_values: bool,
}

impl Indexes {
    /// So many `tables` share the memory.
    pub fn new(open: &Open, tables: usize) -> Self {
        // SAFETY: the relation is open. Closing the result relation closes its indexes, and the sorts are in its memory.
        open.memory.run(|| unsafe {
            pg_sys::ExecOpenIndices(open.result, false);
            let (result, mut sorted) = (&*open.result, Vec::new());
            let count = result.ri_NumIndices as usize;
            for at in 0..count {
                let (index, info) = (*result.ri_IndexRelationDescs.add(at), *result.ri_IndexRelationInfo.add(at));
                let is_plain = (*info).ii_Expressions.is_null() && (*info).ii_Predicate.is_null();
                if is_plain
                    && (*info).ii_Am == pg_sys::BTREE_AM_OID
                    && (*info).ii_ExclusionOps.is_null()
                    && (*info).ii_ReadyForInserts
                {
                    let (kilobytes, alone) =
                        (((memory_budget() / 2 / count / tables) >> 10).max(64) as i32, ptr::null_mut());
                    let sort =
                        pg_sys::tuplesort_begin_index_btree(open.relation, index, false, false, kilobytes, alone, 0);
                    sorted.push(Sorted { index, info, sort, repeats: 0, has_new_values: false });
                }
            }
            Self { has_others: sorted.len() < count, sorted }
        })
    }

    /// # Safety
    /// `slot` holds a row that was just written. For an update, `images` are that row before and after.
    #[inline]
    pub unsafe fn add(&mut self, open: &Open, slot: *mut TupleTableSlot, images: Option<[&[Val]; 2]>) {
        let mut needs_executor = self.has_others;
        // SAFETY: the caller's promise. The arrays have room for the columns of any index.
        unsafe {
            for Sorted { index, info, sort, repeats, has_new_values } in &mut self.sorted {
                let info = &mut **info;
                let columns = &info.ii_IndexAttrNumbers[..info.ii_NumIndexKeyAttrs as usize];
                let is_repeat = images.is_some_and(|[before, after]| {
                    columns.iter().all(|&number| before[number as usize - 1].is_same(after[number as usize - 1]))
                });
                *has_new_values |= !is_repeat;
                // An update that changes a unique value is checked at once, as in SQL. The executor goes by this flag.
                info.ii_ReadyForInserts = info.ii_Unique && images.is_some() && !is_repeat;
                needs_executor |= info.ii_ReadyForInserts;
                if !info.ii_ReadyForInserts {
                    let (mut values, mut nulls) = ([pg_sys::Datum::null(); MOST_KEYS], [false; MOST_KEYS]);
                    let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
                    pg_sys::FormIndexDatum(info, slot, open.state, values, nulls);
                    pg_sys::tuplesort_putindextuplevalues(*sort, *index, &raw mut (*slot).tts_tid, values, nulls);
                    *repeats += if is_repeat { 1 } else { -1 };
                }
            }
            if needs_executor {
                versions::insert_index_tuples(open.result, slot, open.state, images.is_some(), false);
            }
        }
    }

    pub fn finish(self, open: &Open) {
        let (mut values, mut nulls) = ([pg_sys::Datum::null(); MOST_KEYS], [false; MOST_KEYS]);
        let (values, nulls) = (values.as_mut_ptr(), nulls.as_mut_ptr());
        for Sorted { index, info, sort, repeats, has_new_values } in self.sorted {
            // SAFETY: each sort holds entries of its index, and one that it gives lasts until the next.
            unsafe {
                let check = match (*info).ii_Unique && has_new_values {
                    true => IndexUniqueCheck::UNIQUE_CHECK_YES,
                    false => IndexUniqueCheck::UNIQUE_CHECK_NO,
                };
                // A search for dead versions pays where few rows change. After more, autovacuum comes anyway.
                let hint = (1..(*(*open.relation).rd_rel).reltuples as i64 / 5).contains(&repeats);
                pg_sys::tuplesort_performsort(sort);
                while let Some(entry) = pg_sys::tuplesort_getindextuple(sort, true).as_mut() {
                    check_for_interrupts();
                    wal::hand_over();
                    pg_sys::index_deform_tuple(entry, (*index).rd_att, values, nulls);
                    open.scratch.scratch(|| {
                        pg_sys::index_insert(index, values, nulls, &mut entry.t_tid, open.relation, check, hint, info)
                    });
                }
                pg_sys::tuplesort_end(sort);
            }
        }
    }
}
