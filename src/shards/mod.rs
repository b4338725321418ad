//! A target that Citus distributes.
//!
//! Rows are taken to the workers, and meet the stored ones there: `sift` drops those that are stored already, and the write
//! step's statements run through `on_workers`. Rules that need the coordinator's sequences and settings are applied to a
//! copy of just the stored rows that are concerned.

mod parcels;
mod sift;
mod stage;

use etl_fetch::Result;

use crate::compare::Merge;
use crate::pg::{self, Column, RowSink, Spool, Sql, oid, sql};
use crate::statements::{self, FindBy, list, quoted};
use crate::target::{Layout, Table};
pub use parcels::unpack;
pub use sift::sift;
use stage::Stage;

/// From so many rows on, a table on the workers pays for its making, and more connections do for theirs.
pub const MANY_ROWS: u64 = 50_000;

/// Runs a statement that joins the target to `rows`. Only from a stage does Citus let it find rows by their place.
pub fn on_workers(merge: Merge, rows: &Spool, by: FindBy, statement: Sql, sink: RowSink) -> Result<u64> {
    match by {
        FindBy::Place => Stage::with(merge, rows, |stage| stage.read_by(statement).each(sink)),
        FindBy::Key if rows.len() < MANY_ROWS => frugally(|| parcels::run(merge, rows, &statement, sink)),
        FindBy::Key => parcels::run(merge, rows, &statement, sink),
    }
}

/// With one connection to each worker. Another takes longer to start than a small job takes.
pub fn frugally<T>(work: impl FnOnce() -> T) -> T {
    pg::with_settings(&[(c"citus.max_adaptive_executor_pool_size", "1")], work)
}

/// Whether `rows` are many, and a distributed table has no pages yet. To find it empty by a query would tie all shards of a worker
/// to one connection, and so to one core. Citus gives no sizes to a transaction that has written on the workers.
pub fn is_unwritten(table: &Table, rows: u64) -> Result<bool> {
    if table.distribution.is_none() || rows < MANY_ROWS || !table.is_open() {
        return Ok(false);
    }
    let all = "SELECT bool_and(citus_relation_size(t::oid) = 0) FROM json_array_elements_text($1::json) t";
    let has_no_pages = pg::attempt(|| Ok(sql(all).fixed().arg(&table.leaves).value()));
    has_no_pages.or_else(|error| if error.fault.sqlstate() == *b"25001" { Ok(false) } else { Err(error) })
}

/// A spool for the key, or else the distribution column, and then `more`. Gives the places of those fields too.
fn key_spool(layout: &Layout, more: &[Column]) -> (Spool, Vec<usize>) {
    let key = if layout.key.is_empty() { layout.distribution.as_slice() } else { &layout.key };
    let (spooled, key) = (layout.spooled(), key.to_vec());
    (Spool::new(&key.iter().map(|&at| &spooled[at]).chain(more).cloned().collect::<Vec<_>>()), key)
}

/// The stored rows as a statement on the coordinator reads them: the table itself, or a copy of rows from the workers.
pub struct StoredRows {
    /// With the columns `ctid` and `tableoid`.
    pub sql: String,
    copy: Option<Spool>,
}

impl StoredRows {
    /// At least `columns` of at least the rows that have the key of one of `wanted`, or of all.
    pub fn of(merge: Merge, columns: &[Column], wanted: Option<&Spool>) -> Result<Self> {
        let Merge { table, layout, .. } = merge;
        if layout.distribution.is_none() {
            return Ok(Self { sql: table.sql.clone(), copy: None });
        }
        let values = list(columns.iter().map(|column| format!("t.{}", quoted(&column.name))), ", ");
        let all = format!("SELECT {values}, t.ctid, {} FROM {} t", statements::table_of("t", layout), table.sql);
        let columns = [columns, &[Column::new("ctid", oid::TID), Column::new("tableoid", oid::OID)]].concat();
        let Some(wanted) = wanted else {
            return Ok(Self { sql: "copied".into(), copy: Some(sql(all).spool(&columns)) });
        };
        let ((mut keys, key), mut copy) = (key_spool(layout, &[]), Spool::new(&columns));
        wanted.for_each(|row| keys.push(&key.iter().map(|&at| row[at]).collect::<Vec<_>>()));
        let (keys_sent, same_key) =
            (statements::unpacked(layout, keys.columns()), statements::has_same_key("t", layout));
        let select = sql(format!("{all} WHERE EXISTS (SELECT 1 FROM {keys_sent} i WHERE {same_key})")).giving(&columns);
        on_workers(merge, &keys, FindBy::Key, select, &mut pg::infallible(|row| copy.push(row)))?;
        Ok(Self { sql: "copied".into(), copy: Some(copy) })
    }

    pub fn query(&self, text: String) -> Sql<'_> {
        self.copy.iter().fold(sql(text), |query, copy| query.with("copied", copy))
    }
}

/// A transaction commits on the coordinator first. Until the workers have followed, they show rows that it has replaced, and
/// an incoming row could be taken for unchanged.
pub fn await_commits() {
    let mut waiting: Vec<String> = sql("SELECT gid FROM pg_dist_transaction").fixed().values();
    while !waiting.is_empty() {
        let prepared = "SELECT gid FROM run_command_on_workers('SELECT array_agg(gid) || ''{}'' FROM pg_catalog.pg_prepared_xacts'),
                            unnest(CASE WHEN success THEN result::text[] END) gid
                        WHERE $1::jsonb ? gid";
        waiting = sql(prepared).fixed().arg(&waiting).values();
        if !waiting.is_empty() {
            sql("SELECT pg_sleep(0.02)").fixed().run();
        }
    }
}
