//! Memory contexts.

use pgrx::pg_sys;

/// A context that ends with this value, or with the current (sub)transaction if that aborts.
pub(super) struct Memory(pub pg_sys::MemoryContext);

impl Memory {
    pub fn new() -> Self {
        // SAFETY: there is a transaction whenever the extension runs, and the name is static.
        Self(unsafe {
            pg_sys::AllocSetContextCreateInternal(
                pg_sys::CurTransactionContext,
                c"pg_etl".as_ptr(),
                0,
                8 << 10,
                8 << 20,
            )
        })
    }

    #[inline]
    pub fn run<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the context is alive. After a panic, whoever catches it picks the current context.
        let before = unsafe { pg_sys::MemoryContextSwitchTo(self.0) };
        let result = work();
        // SAFETY: `before` was current a moment ago.
        unsafe { pg_sys::MemoryContextSwitchTo(before) };
        result
    }

    /// As `run`, and then frees all that is in the context. `T` must not point into it.
    #[inline]
    pub fn scratch<T>(&self, work: impl FnOnce() -> T) -> T {
        let result = self.run(work);
        // SAFETY: the context is alive, and no longer current.
        unsafe {
            if !(*self.0).isReset {
                pg_sys::MemoryContextReset(self.0);
            }
        }
        result
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: the context is alive, and `run` has made it current for the last time.
            unsafe { pg_sys::MemoryContextDelete(self.0) }
        }
    }
}
