//! The compare step: from incoming rows to those that must be inserted, updated or deleted.
//!
//! `intake` takes the rows, and gets rid of as many as it can by a shortcut. `verdicts` judges the rest in plain SQL.

mod changed;
mod guards;
mod hashing;
mod intake;
mod overflow;
mod partitions;
mod prints;
mod probe;
mod scope;
mod sieve;
mod straight;
mod twins;
mod verdicts;
mod waves;

pub use guards::guard_deletes;
pub use hashing::{KeyHasher, RowHasher, Seen};
pub use intake::{Sifted, take};
pub use scope::Scope;
pub use twins::find_older;
pub use verdicts::{Meets, Plan, has_repeats, hidden_by_policy, judge};

use crate::pg::{Spool, Sql, Val};
use crate::run::Run;
use crate::target::{Layout, Table};

/// What every part of a merge needs.
#[derive(Clone, Copy)]
pub struct Merge<'a> {
    pub run: &'a Run<'a>,
    pub table: &'a Table,
    pub layout: &'a Layout,
    /// The table's row in the catalog.
    pub target_id: Option<i64>,
}

impl Merge<'_> {
    /// Spooled rows that say only where stored rows are, from a query of `ctid` and `tableoid`.
    pub fn places(&self, query: &Sql) -> Spool {
        let mut places = self.layout.spool();
        query.for_each(|place| self.push_place(&mut places, place));
        places
    }

    /// Adds a row that says only where a stored row is: `place` is its `ctid` and `tableoid`, and in a distributed table
    /// the value that says which shard.
    pub fn push_place(&self, spool: &mut Spool, place: &[Val]) {
        let mut row = vec![Val::NULL; self.layout.follows_same() + 1];
        row.extend_from_slice(&place[..2]);
        self.layout.distribution.into_iter().for_each(|at| row[at] = place[2]);
        spool.push(&row);
    }
}
