//! What a statement needs to run under Citus, which runs its parts as statements of their own, and does not tell them of its spools.

use std::cell::Cell;
use std::ptr;
use std::sync::OnceLock;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, QueryDesc, QueryEnvironment, ffi::pg_guard_ffi_boundary};

use super::value::from_c_string;
use super::{versions, with_settings};

thread_local! {
    /// The spools of the running statement.
    static OFFERED: Cell<*mut QueryEnvironment> = const { Cell::new(ptr::null_mut()) };
    static OTHER_HOOK: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
}

/// Whether the server has Citus, which it can load only when it starts. If so, the first call installs the hook.
fn is_needed() -> bool {
    static IS_NEEDED: OnceLock<bool> = OnceLock::new();
    // SAFETY: this happens once, and the hook calls the one before it.
    let install = |_: &_| unsafe {
        OTHER_HOOK.set(pg_sys::ExecutorStart_hook);
        pg_sys::ExecutorStart_hook = Some(start);
    };
    *IS_NEEDED.get_or_init(|| versions::find_setting(c"citus.version").inspect(install).is_some())
}

/// A statement reads a spool only if it was parsed with one, so no other gains anything by this.
#[pg_guard]
unsafe extern "C-unwind" fn start(query: *mut QueryDesc, flags: i32) {
    // SAFETY: the executor gives a valid query, and what is on offer lasts as long as `offering`.
    unsafe {
        if (*query).queryEnv.is_null() {
            (*query).queryEnv = OFFERED.get();
        }
        match OTHER_HOOK.get() {
            Some(other) => pg_guard_ffi_boundary(|| other(query, flags)),
            None => pg_sys::standard_ExecutorStart(query, flags),
        }
    }
}

/// # Safety
/// `spools` is null, or outlasts `work`.
pub(super) unsafe fn offering<T>(spools: *mut QueryEnvironment, work: impl FnOnce() -> T) -> T {
    struct Restore(*mut QueryEnvironment);
    impl Drop for Restore {
        fn drop(&mut self) {
            OFFERED.set(self.0);
        }
    }
    if !is_needed() {
        return work();
    }
    let _outer = Restore(OFFERED.replace(spools));
    // SAFETY: each reads a variable, and an encoding's name is a static C string.
    let other_encoding = unsafe {
        (pg_sys::pg_get_client_encoding() != pg_sys::GetDatabaseEncoding())
            .then(|| from_c_string(pg_sys::GetDatabaseEncodingName()))
    };
    // Citus would send text in the client's encoding, and the workers read it as being in the database's.
    match other_encoding.flatten() {
        Some(encoding) => with_settings(&[(c"client_encoding", &encoding)], work),
        None => work(),
    }
}
