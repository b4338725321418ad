//! Keeping a table's columns as they are. A lock keeps other sessions from altering it, but not a transform or a
//! trigger of this one.

use pgrx::pg_sys::{self, Oid};

use super::versions::attributes;

/// While this lives, PostgreSQL refuses to alter, truncate or drop the table.
pub struct Held(pg_sys::Relation);

impl Held {
    /// `None` if the table, which is locked, does not have just these column numbers and types.
    pub fn new(table: Oid, columns: impl Iterator<Item = (i16, Oid)>) -> Option<Self> {
        // SAFETY: the relation is open while its descriptor is read.
        unsafe {
            let held = Self(pg_sys::relation_open(table, pg_sys::AccessShareLock as i32));
            let live = attributes((*held.0).rd_att).iter().filter(|a| !a.attisdropped);
            live.map(|a| (a.attnum, a.atttypid)).eq(columns).then_some(held)
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            // SAFETY: it was opened in `new`.
            unsafe { pg_sys::relation_close(self.0, pg_sys::NoLock as i32) }
        }
    }
}
