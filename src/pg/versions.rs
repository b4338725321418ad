//! What differs between the major versions of PostgreSQL.

use std::ffi::CStr;
use std::ptr;

use pgrx::pg_sys::{self, EState, Oid, ResultRelInfo, TupleTableSlot};

/// # Safety
/// `slot` holds a row that was just written to `table`, whose indexes are open.
pub unsafe fn insert_index_tuples(
    table: *mut ResultRelInfo,
    slot: *mut TupleTableSlot,
    state: *mut EState,
    is_update: bool,
) {
    // SAFETY: the caller's promise.
    unsafe { pg_sys::ExecInsertIndexTuples(table, slot, state, is_update, false, ptr::null_mut(), ptr::null_mut()) };
}

/// # Safety
/// This transaction has locked `table` exclusively.
pub unsafe fn reindex(table: Oid) {
    let (flags, mut options) = (pg_sys::REINDEX_REL_CHECK_CONSTRAINTS as i32, pg_sys::ReindexParams::default());
    // SAFETY: the caller's promise.
    unsafe { pg_sys::reindex_relation(table, flags, &mut options) };
}

pub fn find_setting(name: &CStr) -> Option<&'static pg_sys::config_generic> {
    // SAFETY: the list is as long as it says, and a built-in setting is never freed.
    unsafe {
        let all = std::slice::from_raw_parts(pg_sys::get_guc_variables(), pg_sys::GetNumConfigOptions() as usize);
        all.iter().map(|&setting| &*setting).find(|setting| CStr::from_ptr(setting.name) == name)
    }
}
