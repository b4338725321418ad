//! The extension's own tables, one module each.

pub mod backfills;
pub mod checks;
pub mod dashboards;
pub mod kept;
pub mod ledger;
pub mod partitions;
pub mod pipelines;
pub mod runs;
pub mod schedules;
pub mod staging;
pub mod targets;
pub mod tombstones;
pub mod versions;
pub mod watermarks;

use crate::pg::{Sql, sql};

/// A statement that runs with the extension's rights. It must evaluate nothing that a user defined: no expression, and
/// no type. Nor may the sink that takes its rows.
fn catalog<'a>(text: impl Into<String>) -> Sql<'a> {
    sql(text).privileged()
}

fn new_ids(count: usize) -> Vec<i64> {
    catalog("SELECT nextval('etl._ids') FROM generate_series(1, $1::int8)").arg(count).values()
}

/// Otherwise a transaction goes on seeing the backends as they were when it first looked.
fn see_present_activity() {
    catalog("SELECT pg_stat_clear_snapshot()").run();
}
