//! What differs between the major versions of PostgreSQL, 15 to 18.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{self, EState, File, FormData_pg_attribute, Oid, PG_WAIT_EXTENSION, ResultRelInfo, TupleTableSlot};

/// `by_version! { "pg15" "pg16" => old, _ => new }`
macro_rules! by_version {
    (_ => $last:expr $(,)?) => { $last };
    ($($version:literal)+ => $code:expr, $($rest:tt)+) => {{
        #[cfg(any($(feature = $version),+))]
        let result = $code;
        #[cfg(not(any($(feature = $version),+)))]
        let result = by_version!($($rest)+);
        result
    }};
}

/// What an update says about the entries that its new row needs: none (0), in every index (1), or since 16 only in
/// those that summarize pages (2).
#[cfg(feature = "pg15")]
pub type NewEntries = bool;
#[cfg(not(feature = "pg15"))]
pub type NewEntries = pg_sys::TU_UpdateIndexes::Type;

/// # Safety
/// `slot` holds a row that was just written to `table`, whose indexes are open.
#[cfg_attr(feature = "pg15", expect(unused_variables))]
pub unsafe fn insert_index_tuples(
    table: *mut ResultRelInfo,
    slot: *mut TupleTableSlot,
    state: *mut EState,
    is_update: bool,
    only_summaries: bool,
) {
    let (conflict, arbiters) = (ptr::null_mut(), ptr::null_mut());
    // SAFETY: the caller's promise.
    unsafe {
        by_version! {
            "pg15" => pg_sys::ExecInsertIndexTuples(table, slot, state, is_update, false, conflict, arbiters),
            _ => pg_sys::ExecInsertIndexTuples(table, slot, state, is_update, false, conflict, arbiters, only_summaries),
        }
    };
}

/// # Safety
/// `parse` has one relation, which is locked, and `state` is new.
pub unsafe fn init_range_table(state: *mut EState, parse: &pg_sys::ParseState) {
    // SAFETY: the caller's promise.
    unsafe {
        by_version! {
            "pg15" => pg_sys::ExecInitRangeTable(state, parse.p_rtable),
            "pg16" "pg17" => pg_sys::ExecInitRangeTable(state, parse.p_rtable, parse.p_rteperminfos),
            _ => pg_sys::ExecInitRangeTable(state, parse.p_rtable, parse.p_rteperminfos, pg_sys::bms_make_singleton(1)),
        }
    }
}

/// # Safety
/// This transaction has locked the table of `index` exclusively, and `persistence` is that table's.
pub unsafe fn reindex(index: Oid, persistence: std::ffi::c_char) {
    let (is_unchecked, mut options) = (false, pg_sys::ReindexParams::default());
    // SAFETY: the caller's promise.
    unsafe {
        by_version! {
            "pg15" "pg16" => pg_sys::reindex_index(index, is_unchecked, persistence, &raw mut options),
            _ => pg_sys::reindex_index(ptr::null(), index, is_unchecked, persistence, &raw mut options),
        }
    }
}

/// # Safety
/// Both relations are open, and the snapshot is registered.
pub unsafe fn begin_index_scan(
    table: pg_sys::Relation,
    index: pg_sys::Relation,
    snapshot: pg_sys::Snapshot,
    keys: i32,
) -> pg_sys::IndexScanDesc {
    // SAFETY: the caller's promise.
    unsafe {
        by_version! {
            "pg15" "pg16" "pg17" => pg_sys::index_beginscan(table, index, snapshot, keys, 0),
            _ => pg_sys::index_beginscan(table, index, snapshot, ptr::null_mut(), keys, 0),
        }
    }
}

pub fn find_setting(name: &CStr) -> Option<&'static pg_sys::config_generic> {
    // SAFETY: the list is as long as it says, and a built-in setting is never freed.
    unsafe {
        by_version! {
            "pg15" => std::slice::from_raw_parts(pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions() as usize)
                .iter()
                .map(|&setting| &*setting)
                .find(|setting| CStr::from_ptr(setting.name) == name),
            _ => pg_sys::find_option(name.as_ptr(), false, true, pg_sys::PGERROR as i32).as_ref(),
        }
    }
}

/// The type and its modifier, or PostgreSQL's error.
pub fn parse_type(name: &CStr) -> (Oid, i32) {
    let (mut oid, mut typmod, softly) = (Oid::INVALID, -1, by_version! { "pg15" => false, _ => ptr::null_mut() });
    // SAFETY: the pointers are valid for the call.
    unsafe { pg_sys::parseTypeString(name.as_ptr(), &mut oid, &mut typmod, softly) };
    (oid, typmod)
}

/// # Safety
/// `desc` is a valid descriptor.
#[inline]
pub unsafe fn attributes<'a>(desc: pg_sys::TupleDesc) -> &'a [FormData_pg_attribute] {
    // SAFETY: the caller's promise. Since 18 they follow their compact forms.
    unsafe {
        let count = (*desc).natts as usize;
        let start = by_version! {
            "pg15" "pg16" "pg17" => (*desc).attrs.as_ptr(),
            _ => (*desc).compact_attrs.as_ptr().add(count).cast(),
        };
        std::slice::from_raw_parts(start, count)
    }
}

/// Gives whether all was written.
///
/// # Safety
/// `file` is open.
pub unsafe fn write_file(file: File, bytes: &[u8], offset: i64) -> bool {
    let (iov_base, iov_len) = (bytes.as_ptr().cast_mut().cast(), bytes.len());
    // SAFETY: the caller's promise. The bytes are only read.
    let written = unsafe {
        by_version! {
            "pg15" => pg_sys::FileWrite(file, iov_base, iov_len as i32, offset, PG_WAIT_EXTENSION),
            "pg16" => pg_sys::FileWrite(file, iov_base as *mut std::ffi::c_void, iov_len, offset, PG_WAIT_EXTENSION),
            _ => pg_sys::FileWriteV(file, &pg_sys::iovec { iov_base, iov_len }, 1, offset, PG_WAIT_EXTENSION),
        }
    };
    usize::try_from(written) == Ok(iov_len)
}

/// Gives whether `into` was filled.
///
/// # Safety
/// `file` is open.
pub unsafe fn read_file(file: File, into: &mut [u8], offset: i64) -> bool {
    let (iov_base, iov_len) = (into.as_mut_ptr().cast(), into.len());
    // SAFETY: the caller's promise. No more is read than there is room for.
    let read = unsafe {
        by_version! {
            "pg15" => pg_sys::FileRead(file, iov_base, iov_len as i32, offset, PG_WAIT_EXTENSION),
            "pg16" => pg_sys::FileRead(file, iov_base, iov_len, offset, PG_WAIT_EXTENSION),
            _ => pg_sys::FileReadV(file, &pg_sys::iovec { iov_base, iov_len }, 1, offset, PG_WAIT_EXTENSION),
        }
    };
    usize::try_from(read) == Ok(iov_len)
}
