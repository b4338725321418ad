//! `etl._versions` and `etl._history`.

use etl_fetch::Result;
use serde::Deserialize;

use super::catalog;
use crate::history::{Change, Description};
use crate::pg::{self, Sql};
use crate::run::Run;
use crate::spec::{Trigger, spelled};

#[derive(Deserialize)]
pub struct Version {
    pub target_id: i64,
    pub relation: u32,
    pub version: i64,
    pub run_id: i64,
    pub pipeline_id: Option<i64>,
    /// The role with whose rights it was made.
    pub maker: u32,
    pub history: Option<Description>,
    pub has_rows: bool,
    pub is_undo: bool,
    pub undone: bool,
    /// Whether the caller is a member of the role that made it.
    pub is_mine: bool,
}

fn select<'a>(condition: &str) -> Sql<'a> {
    let columns =
        "v.*, t.relation::oid::int8, v.owner::oid::int8 AS maker, etl._is_member($1::oid, v.owner::oid) AS is_mine";
    let versions = "etl._versions v JOIN etl._targets t ON t.id = v.target_id";
    catalog(format!("SELECT {columns} FROM {versions} WHERE {condition} ORDER BY v.version"))
        .arg(pg::current_role().to_u32())
}

pub fn of_run(run_id: i64) -> Option<Version> {
    select("v.run_id = $2::int8").arg(run_id).row()
}

/// That version of a table, and all later ones.
pub fn from(table: u32, version: i64, same_snapshot: bool) -> Vec<Version> {
    select("t.relation = $2::oid AND v.version >= $3::int8").arg(table).arg(version).same_snapshot(same_snapshot).rows()
}

/// Gives the new version's number, and drops the history that is no longer to be kept.
pub fn add(run: &Run, target_id: i64, history: Option<Description>) -> i64 {
    let (counts, spec) = (run.counts.get(), run.spec);
    let has_rows = counts.inserted + counts.updated > 0;
    let add = catalog(
        "SELECT etl._add_version($1::int8, $2::int8, $3::int8, $4::oid, $5::jsonb, $6::bool, $7::jsonb, $8::bool, $9::int)",
    );
    let add = add
        .arg(target_id)
        .arg(run.id)
        .arg(spec.pipeline_id())
        .arg(spec.owner.to_u32())
        .arg(counts)
        .arg(has_rows)
        .arg(history);
    add.arg(run.request.trigger == Trigger::Undo).arg(spec.options.keep_versions).value()
}

/// Whether the pipeline has changed its target, and that was not undone.
pub fn has_any(pipeline_id: i64) -> bool {
    let any = "SELECT FROM etl._pipelines p JOIN etl._versions v USING (target_id)
               WHERE p.id = $1::int8 AND v.pipeline_id = p.id AND NOT v.is_undo AND NOT v.undone LIMIT 1";
    catalog(any).arg(pipeline_id).run() > 0
}

/// Whether the last version of the pipeline's target left rows in it, of which the pipeline knows the source.
pub fn has_left_rows(pipeline_id: i64) -> bool {
    let last = "SELECT coalesce((
                    SELECT v.has_rows AND v.pipeline_id = p.id FROM etl._pipelines p JOIN etl._versions v ON v.target_id = p.target_id
                    WHERE p.id = $1::int8 AND etl._remembers_source(p.id) ORDER BY v.version DESC LIMIT 1), false)";
    catalog(last).arg(pipeline_id).value()
}

/// Marks the versions as undone, and takes the pipeline's memory back to before the first of them.
pub fn rewind(pipeline_id: Option<i64>, target_id: i64, run_ids: &[i64]) {
    let run_ids = format!("{{{}}}", crate::statements::list(run_ids.iter().map(i64::to_string), ","));
    catalog("SELECT etl._rewind($1::int8, $2::int8, $3::int8[])").arg(pipeline_id).arg(target_id).arg(run_ids).run();
}

pub fn add_piece(run_id: i64, piece: i64, change: Change, rows: &[u8]) {
    catalog("INSERT INTO etl._history VALUES ($1::int8, $2::int8, $3, $4)")
        .arg(run_id)
        .arg(piece)
        .arg(change)
        .bytes(rows)
        .run();
}

/// One piece at a time, since `take` may evaluate a user's types.
pub fn each_piece(run_id: i64, same_snapshot: bool, mut take: impl FnMut(Change, &[u8]) -> Result<()>) -> Result<()> {
    let pieces = catalog("SELECT piece FROM etl._history WHERE run_id = $1::int8 ORDER BY piece").arg(run_id);
    for piece in pieces.same_snapshot(same_snapshot).values::<i64>() {
        let mut found = None;
        let one = catalog("SELECT change, rows FROM etl._history WHERE run_id = $1::int8 AND piece = $2::int8")
            .arg(run_id)
            .arg(piece);
        one.same_snapshot(same_snapshot).each(&mut |row| {
            let change = Change::ALL.into_iter().find(|change| spelled(change).as_bytes() == row[0].bytes());
            found = change.map(|change| (change, row[1].bytes().to_vec()));
            Ok(())
        })?;
        let (change, rows) = found.ok_or_else(|| {
            etl_fetch::Fault::NoHistory.error(format!("the history of run {run_id} was pruned just now"))
        })?;
        take(change, &rows)?;
    }
    Ok(())
}
