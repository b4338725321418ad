//! A target that Citus distributes.
//!
//! Rows are taken to the workers, and meet the stored ones there: `sift` drops those that are stored already, and the write
//! step's statements run through `on_workers`. Rules that need the coordinator's sequences and settings are applied to a
//! copy of just the stored rows that are concerned.

mod sift;
mod stage;

use std::collections::BTreeMap;

use etl_fetch::Result;

use crate::compare::Merge;
use crate::pg::{self, Column, RowSink, Spool, Sql, oid, sql};
use crate::statements::{self, Shards, list, quoted};
use crate::target::Layout;
pub use sift::sift;
use stage::Stage;

/// From so many rows on, a table on the workers pays for its making.
pub const LEAST_STAGED: u64 = 50_000;
/// Each shard of a statement reads all of its rows, so more rows go with fewer shards.
const READS: u64 = 60_000;

/// Runs a statement that joins the target to `rows`, as `incoming`. Only from a stage does Citus let it find rows by their
/// place, so one is made unless `by_key`.
pub fn on_workers(
    merge: Merge,
    rows: &Spool,
    by_key: bool,
    statement: impl Fn(Shards) -> Sql<'static>,
    sink: RowSink,
) -> Result<u64> {
    let Merge { table, layout, .. } = merge;
    if rows.len() >= LEAST_STAGED || !by_key {
        let statement = statement(by_key.then_some(&|_| "true".into()));
        return Stage::with(merge, rows, |stage| stage.read_by(statement).each(sink));
    }
    let at = layout.distribution.expect("checked by the layout");
    let (column, value, mut groups) = (layout.fields[at].column.base(), statements::incoming(at), BTreeMap::new());
    let together = (READS / rows.len().max(1)).max(2);
    let grouped =
        format!("SELECT i.*, get_shard_id_for_distribution_column($1::oid, {value}) / $2::int FROM incoming i");
    sql(grouped).arg(table.oid.to_u32()).arg(together).with("incoming", rows).for_each(|row| {
        let group = row[rows.columns().len()].int();
        groups.entry(group).or_insert_with(|| Spool::new(rows.columns())).push(row)
    });
    // The workers are to look each row up. So they are made to expect few, and kept from searching the index for all values.
    let seldom = if layout.null_keys { String::new() } else { format!(" AND num_nulls({value}) = 0") };
    let mut run = |rows: &Spool| {
        // Citus chooses shards by constants only.
        let constants =
            format!("SELECT quote_literal(array_agg({value})), quote_literal(min({value}::text)) FROM incoming i");
        let (mut all, mut one): (String, String) = Default::default();
        sql(constants).with("incoming", rows).for_each(|row| {
            (all, one) =
                (row[0].text().unwrap_or_default().into_owned(), row[1].text().unwrap_or_default().into_owned())
        });
        let of_type = Column { typmod: -1, ..column.clone() }.type_name();
        let among = |name: &str| {
            let is =
                |values: &str| statements::compared(&format!("{name}.{}", quoted(&column.name)), "=", values, &column);
            format!("({} OR {}){seldom}", is(&format!("ANY ({all}::{of_type}[])")), is(&format!("{one}::{of_type}")))
        };
        statement(Some(&among)).with("incoming", rows).shipped(true).each(sink)
    };
    frugally(|| groups.values().map(&mut run).sum())
}

/// With one connection to each worker. Another takes longer to start than a small job takes.
pub fn frugally<T>(work: impl FnOnce() -> T) -> T {
    pg::with_settings(&[(c"citus.max_adaptive_executor_pool_size", "1")], work)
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
        let select = |shards: Shards| {
            let (same_key, among) = (statements::has_same_key("t", layout), shards.expect("by key")("t"));
            sql(format!("{all} WHERE EXISTS (SELECT 1 FROM incoming i WHERE {same_key} AND {among})")).giving(&columns)
        };
        on_workers(merge, &keys, true, select, &mut pg::infallible(|row| copy.push(row)))?;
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
