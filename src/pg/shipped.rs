//! Citus runs the parts of a statement as statements of their own, and does not tell them of its spools. This does.

use std::cell::Cell;
use std::ptr;

use pgrx::pg_guard;
use pgrx::pg_sys::{self, QueryDesc, QueryEnvironment, ffi::pg_guard_ffi_boundary};

thread_local! {
    /// The spools of the running statement.
    static OFFERED: Cell<*mut QueryEnvironment> = const { Cell::new(ptr::null_mut()) };
    static OTHER_HOOK: Cell<pg_sys::ExecutorStart_hook_type> = const { Cell::new(None) };
}

pub(super) fn install() {
    // SAFETY: the library is loaded once, and the hook calls the one before it.
    unsafe {
        OTHER_HOOK.set(pg_sys::ExecutorStart_hook);
        pg_sys::ExecutorStart_hook = Some(start);
    }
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
    let _outer = Restore(OFFERED.replace(spools));
    work()
}
