//! `etl._row_hash`, by which the workers of Citus hash their rows. It is called for each row, so it has an entry point of its own.

use std::cell::RefCell;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Datum};

use super::Val;
use super::versions::attributes;
use crate::compare::RowHasher;

const MOST_COLUMNS: usize = pg_sys::MaxTupleAttributeNumber as usize;

/// What serves all rows of a statement.
struct Kept {
    /// The number of columns, and the seed.
    made_for: (usize, u64),
    hasher: RowHasher,
    values: Vec<Datum>,
    nulls: Vec<bool>,
}

thread_local! {
    static KEPT: RefCell<Kept> = RefCell::new(Kept {
        made_for: (0, 0),
        hasher: RowHasher::new(0, 0),
        values: vec![Datum::null(); MOST_COLUMNS],
        nulls: vec![false; MOST_COLUMNS],
    });
}

#[pg_guard]
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn etl_row_hash(info: pg_sys::FunctionCallInfo) -> Datum {
    // SAFETY: the function is strict, and takes a bigint and a record. The arrays have room for any row.
    KEPT.with_borrow_mut(|Kept { made_for, hasher, values, nulls }| unsafe {
        let [seed, row] = (*info).args.as_slice(2) else { unreachable!("two arguments") };
        let header = pg_sys::pg_detoast_datum(row.value.cast_mut_ptr()).cast::<pg_sys::HeapTupleHeaderData>();
        let of_datum = (*header).t_choice.t_datum;
        let desc = pg_sys::lookup_rowtype_tupdesc(of_datum.datum_typeid, of_datum.datum_typmod);
        let (columns, t_len) = (attributes(desc), pgrx::varlena::varsize_4b(header.cast()) as u32);
        let mut tuple = pg_sys::HeapTupleData { t_len, t_data: header, ..Default::default() };
        pg_sys::heap_deform_tuple(&mut tuple, desc, values.as_mut_ptr(), nulls.as_mut_ptr());
        if *made_for != (columns.len(), seed.value.value() as u64) {
            *made_for = (columns.len(), seed.value.value() as u64);
            *hasher = RowHasher::new(made_for.0, made_for.1);
        }
        let hash = hasher.hash(columns.iter().enumerate().map(|(at, column)| match nulls[at] {
            true => Val::NULL,
            false => Val::from_datum(values[at], column.attlen, column.attbyval),
        }));
        if (*desc).tdrefcount >= 0 {
            pg_sys::DecrTupleDescRefCount(desc);
        }
        hash.into()
    })
}

#[unsafe(no_mangle)]
extern "C" fn pg_finfo_etl_row_hash() -> &'static pg_sys::Pg_finfo_record {
    &pg_sys::Pg_finfo_record { api_version: 1 }
}
