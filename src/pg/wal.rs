//! The write-ahead log.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use pgrx::pg_sys;

const BYTES_PER_FLUSH: u64 = 2 << 20;

/// Has the WAL writer write and flush what is logged so far, on another core. It would wake only five times a second, and
/// leave that work to this process whenever the buffers are full, and at the commit.
#[inline]
pub(super) fn hand_over() {
    static HANDED_OVER: AtomicU64 = AtomicU64::new(0);
    // SAFETY: as after an asynchronous commit.
    unsafe {
        if pg_sys::XactLastRecEnd > HANDED_OVER.load(Relaxed) + BYTES_PER_FLUSH {
            HANDED_OVER.store(pg_sys::XactLastRecEnd, Relaxed);
            pg_sys::XLogSetAsyncXactLSN(pg_sys::XactLastRecEnd);
        }
    }
}
