//! Who the backend acts as, under which settings, and the state of its transaction.

use std::ffi::CStr;

use pgrx::pg_sys::{self, Oid};

use super::value::c_string;

/// The bootstrap superuser, who can be neither dropped nor demoted.
const SUPERUSER: Oid = Oid::from_u32(10);

#[inline]
pub fn check_for_interrupts() {
    pgrx::check_for_interrupts!();
}

pub fn current_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetUserId() }
}

/// The role that is current outside all functions, and so the one that a deferred trigger would fire as.
pub fn outer_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetOuterUserId() }
}

/// The role that logged in.
pub fn login_role() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::GetAuthenticatedUserId() }
}

pub fn database() -> Oid {
    // SAFETY: reads a variable.
    unsafe { pg_sys::MyDatabaseId }
}

pub fn max_worker_processes() -> usize {
    // SAFETY: reads a variable.
    unsafe { pg_sys::max_worker_processes as usize }
}

/// Settings made by `work`, or by what it calls, end with it.
pub fn with_settings<T>(settings: &[(&CStr, &str)], work: impl FnOnce() -> T) -> T {
    // SAFETY: as for a function with SET clauses. An abort unwinds the level if this does not.
    unsafe {
        let level = pg_sys::NewGUCNestLevel();
        for (name, value) in settings {
            let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
            let (value, action) = (c_string(value), pg_sys::GucAction::GUC_ACTION_SAVE);
            pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, true, 0, false);
        }
        let result = work();
        pg_sys::AtEOXact_GUC(false, level);
        result
    }
}

/// Whether the server takes that value for a setting, and nobody has chosen one.
pub fn is_free_to_set(name: &CStr, value: &CStr) -> bool {
    let (context, source) = (pg_sys::GucContext::PGC_USERSET, pg_sys::GucSource::PGC_S_SESSION);
    let (action, quietly) = (pg_sys::GucAction::GUC_ACTION_SAVE, pg_sys::DEBUG5 as i32);
    // SAFETY: looks a setting up, and tries a value without changing it.
    unsafe {
        super::versions::find_setting(name).is_some_and(|found| found.source == pg_sys::GucSource::PGC_S_DEFAULT)
            && pg_sys::set_config_option(name.as_ptr(), value.as_ptr(), context, source, action, false, quietly, false)
                != 0
    }
}

/// `work` cannot change its role. If `restricted`, it cannot leave anything in the session either.
pub fn as_role<T>(role: Oid, restricted: bool, work: impl FnOnce() -> T) -> T {
    let (mut before, mut context) = (Oid::INVALID, 0);
    let flags =
        pg_sys::SECURITY_LOCAL_USERID_CHANGE | if restricted { pg_sys::SECURITY_RESTRICTED_OPERATION } else { 0 };
    // SAFETY: as for a SECURITY DEFINER function. An abort restores the role if this does not.
    unsafe {
        pg_sys::GetUserIdAndSecContext(&mut before, &mut context);
        pg_sys::SetUserIdAndSecContext(role, context | flags as i32);
        let result = work();
        pg_sys::SetUserIdAndSecContext(before, context);
        result
    }
}

pub(super) fn as_extension<T>(work: impl FnOnce() -> T) -> T {
    as_role(SUPERUSER, false, || with_catalog_path(work))
}

/// In `work`, a name with no schema means what PostgreSQL itself has by that name.
pub fn with_catalog_path<T>(work: impl FnOnce() -> T) -> T {
    with_settings(&[(c"search_path", "pg_catalog, pg_temp"), (c"jit", "off")], work)
}

/// What a run's own tables may take: `maintenance_work_mem`, and most of the 150 MB that a run may add to it.
pub fn memory_budget() -> usize {
    // SAFETY: reads a variable.
    (unsafe { pg_sys::maintenance_work_mem } as usize + (64 << 10)) << 10
}

pub fn in_transaction_block() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::IsTransactionBlock() }
}

/// Whether each statement sees all that has committed before it.
pub fn is_read_committed() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::XactIsoLevel < pg_sys::XACT_REPEATABLE_READ as i32 }
}

/// On a standby, every transaction is.
pub fn is_read_only() -> bool {
    // SAFETY: reads a variable.
    unsafe { pg_sys::XactReadOnly }
}

/// Takes ROW EXCLUSIVE until the end of the transaction.
pub fn lock_to_write(table: Oid) {
    // SAFETY: takes a lock.
    unsafe { pg_sys::LockRelationOid(table, pg_sys::RowExclusiveLock as i32) }
}

/// Takes EXCLUSIVE until the end of the transaction. Unlike LOCK, it works on a materialized view.
pub fn lock_against_writers(relation: Oid) {
    // SAFETY: takes a lock.
    unsafe { pg_sys::LockRelationOid(relation, pg_sys::ExclusiveLock as i32) }
}

/// Holds a lock of that number during `work` alone. No SQL can take it.
pub fn in_turn_for_mapping(number: u32, work: impl FnOnce()) {
    let (class, part, mode) = (pg_sys::UserMappingRelationId, 1, pg_sys::ExclusiveLock as i32);
    // SAFETY: takes a lock. An abort releases it if this does not.
    unsafe {
        pg_sys::LockDatabaseObject(class, number.into(), part, mode);
        work();
        pg_sys::UnlockDatabaseObject(class, number.into(), part, mode);
    }
}

/// A statement with `same_snapshot` in `work` sees all that has committed, at any isolation level.
pub fn with_latest_snapshot<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: an abort pops the snapshot if this does not.
    unsafe {
        pg_sys::PushActiveSnapshot(pg_sys::GetLatestSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        result
    }
}

/// Takes ACCESS EXCLUSIVE until the end of the transaction, but only if nobody has to be waited for.
pub fn try_lock_exclusively(table: Oid) -> bool {
    // SAFETY: takes a lock.
    unsafe { pg_sys::ConditionalLockRelationOid(table, pg_sys::AccessExclusiveLock as i32) }
}

/// The planner's estimate, which follows a table's size even if it was never analyzed. The table is locked.
pub fn estimated_rows(table: Oid) -> u64 {
    let (mut pages, mut rows, mut all_visible) = (0, 0.0, 0.0);
    // SAFETY: the relation is open while it is read.
    unsafe {
        let relation = pg_sys::relation_open(table, pg_sys::AccessShareLock as i32);
        pg_sys::estimate_rel_size(relation, std::ptr::null_mut(), &mut pages, &mut rows, &mut all_visible);
        pg_sys::relation_close(relation, pg_sys::NoLock as i32);
    }
    rows.max(0.0) as u64
}

/// Shows the numbers to other connections, in the slots of `pg_stat_get_progress_info('COPY')` that are paired with them.
pub fn report_progress(slots: &[(i32, i64)]) {
    // SAFETY: writes this backend's status entry. The end of the (sub)transaction clears it.
    unsafe {
        pg_sys::pgstat_progress_start_command(pg_sys::ProgressCommandType::PROGRESS_COMMAND_COPY, Oid::INVALID);
        slots.iter().for_each(|&(slot, value)| pg_sys::pgstat_progress_update_param(slot, value));
    }
}

pub fn end_progress() {
    // SAFETY: writes this backend's status entry.
    unsafe { pg_sys::pgstat_progress_end_command() }
}
