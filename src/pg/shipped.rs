//! Spools for a statement that Citus plans. It runs the parts of a statement where they cannot be read by name, so the
//! function `etl._spool` gives their rows.

use std::cell::RefCell;

use etl_fetch::{Fault, Result};
use pgrx::pg_sys::{self, Oid};

use super::{Column, RowSink, Spool, current_role};

thread_local! {
    /// Those of the running statement, each with the role that runs it.
    static OFFERED: RefCell<Vec<(*const Spool, Oid)>> = RefCell::default();
}

/// The query for the rows of a statement's spool. Citus keeps a query on the coordinator only if it reads a local table.
/// Types come without their domains, since a spooled row may leave any field NULL.
pub(super) fn query(number: usize, spool: &Spool) -> String {
    let define = |column: &Column| format!("{} {}", super::quote_if_needed(&column.name), column.base().type_name());
    let columns: Vec<_> = spool.columns().iter().map(define).collect();
    format!(
        "SELECT * FROM etl._spool({number}) s({}) WHERE EXISTS (SELECT 1 FROM pg_catalog.pg_am)",
        columns.join(", ")
    )
}

pub(super) fn offering<'a, T>(spools: impl Iterator<Item = &'a Spool>, work: impl FnOnce() -> T) -> T {
    struct Restore(Vec<(*const Spool, Oid)>);
    impl Drop for Restore {
        fn drop(&mut self) {
            OFFERED.set(std::mem::take(&mut self.0));
        }
    }
    let _outer = Restore(OFFERED.replace(spools.map(|spool| (&raw const *spool, current_role())).collect()));
    work()
}

/// Gives the rows, if the sink takes just their `types`.
pub(super) fn read(number: usize, types: &[pg_sys::Oid], sink: RowSink) -> Result<()> {
    let offered = OFFERED.with_borrow(|spools| spools.get(number).filter(|(_, role)| *role == current_role()).copied());
    // SAFETY: a spool is on offer only while `offering` borrows it.
    let spool = offered.map(|(spool, _)| unsafe { &*spool });
    match spool.filter(|spool| spool.columns().iter().map(|column| column.base().oid).eq(types.iter().copied())) {
        Some(spool) => spool.each(sink),
        None => Err(Fault::Denied.error("etl._spool is for pg_etl's own statements")),
    }
}
