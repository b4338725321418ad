//! `etl._schedules`, `etl._watches` and `etl._wakes`.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use pgrx::pg_sys::Oid;
use serde::Deserialize;

use super::{catalog, see_present_activity};
use crate::pg::Sql;
use crate::schedule::{Line, Missed};
use crate::spec::{TableName, Trigger};

/// Those who add or remove schedules take turns, so that two cannot each make half of a cycle. Runs do not wait.
pub fn lock() {
    catalog("LOCK etl._watches IN SHARE UPDATE EXCLUSIVE MODE").run();
}

fn add(pipeline_id: i64) {
    catalog("INSERT INTO etl._schedules (pipeline_id) VALUES ($1::int8) ON CONFLICT DO NOTHING").arg(pipeline_id).run();
}

fn update<'a>(pipeline_id: i64, set: &str) -> Sql<'a> {
    catalog(format!("UPDATE etl._schedules SET {set} WHERE pipeline_id = $1::int8")).arg(pipeline_id)
}

/// Setting the same line again keeps a time that is due.
pub fn set_line(pipeline_id: i64, cron: &str, line: &Line, missed: Missed, next: Option<DateTime<Utc>>) {
    add(pipeline_id);
    let set = "next_at = CASE WHEN (cron, timezone) = ($2, $3) THEN next_at ELSE $5::timestamptz END, cron = $2, timezone = $3, missed = $4";
    update(pipeline_id, set).arg(cron).arg(line.zone.name()).arg(missed).arg(next).run();
}

pub fn set_paused(pipeline_id: i64, paused: bool) {
    add(pipeline_id);
    let set = "resumed_at = CASE WHEN paused THEN clock_timestamp() ELSE resumed_at END, paused = $2::bool";
    update(pipeline_id, set).arg(paused).run();
}

/// `false` if it had no schedule.
pub fn remove(pipeline_id: i64) -> bool {
    let had = catalog("SELECT FROM etl._scheduled WHERE pipeline_id = $1::int8").arg(pipeline_id).run() > 0;
    catalog("SELECT etl._unschedule($1::int8)").arg(pipeline_id).run();
    had
}

pub fn count_of(owner: Oid) -> u64 {
    catalog("SELECT count(*) FROM etl._scheduled WHERE owner = $1::oid").arg(owner.to_u32()).value()
}

#[derive(Deserialize)]
pub struct Watched {
    /// `None` if there is no such relation.
    pub is_table: Option<bool>,
    pub may_read: bool,
    /// Whether a pipeline of the role's will create it.
    pub is_planned: bool,
    target_id: Option<i64>,
}

pub fn describe(table: &TableName, role: Oid) -> Watched {
    let describe = catalog(
        "SELECT c.relkind IN ('r', 'p') AS is_table, has_any_column_privilege($3::oid, c.oid, 'SELECT') IS TRUE AS may_read,
                t.id AS target_id, EXISTS (SELECT FROM etl._pipelines WHERE (target_schema, target_name) = ($1, $2)
                                              AND etl._is_member($3::oid, owner::oid)) AS is_planned
         FROM to_regclass(format('%I.%I', $1, $2)) r LEFT JOIN pg_class c ON c.oid = r LEFT JOIN etl._targets t ON t.relation = r",
    );
    describe.arg(&table.schema).arg(&table.name).arg(role.to_u32()).row().expect("one row")
}

pub fn watch(pipeline_id: i64, table: &TableName, watched: &Watched) {
    add(pipeline_id);
    let watch = catalog(
        "INSERT INTO etl._watches SELECT $1::int8, $2::int8, $3, $4 WHERE format('%I.%I', $3, $4) NOT IN (
             SELECT etl._table_name(target_id, target_schema, target_name) FROM etl._watches WHERE pipeline_id = $1::int8)",
    );
    watch.arg(pipeline_id).arg(watched.target_id).arg(&table.schema).arg(&table.name).run();
}

pub fn has_watches(pipeline_id: i64) -> bool {
    catalog("SELECT FROM etl._watches WHERE pipeline_id = $1::int8").arg(pipeline_id).run() > 0
}

/// A table that the pipeline watches, and its target, if a new version of that leads back to the first.
pub fn cycle(pipeline_id: i64) -> Option<[String; 2]> {
    catalog("SELECT etl._cycle($1::int8)").arg(pipeline_id).value()
}

/// Makes due the pipelines that watch the table to which the run added a version.
pub fn wake_watchers(run_id: i64) {
    catalog("SELECT etl._wake_watchers($1::int8) WHERE EXISTS (SELECT FROM etl._watches)").arg(run_id).run();
}

#[derive(Deserialize)]
pub struct Due {
    pub pipeline_id: i64,
    pub owner: u32,
    pub owner_may_log_in: bool,
}

/// What has waited longest comes first, but what has been failing comes last.
pub fn due(role: Oid) -> Vec<Due> {
    let due = catalog(
        "SELECT a.pipeline_id, p.owner::oid::int8,
                (r.rolcanlogin AND has_database_privilege(r.oid, current_database(), 'CONNECT')) IS TRUE AS owner_may_log_in
         FROM etl._agenda a JOIN etl._pipelines p ON p.id = a.pipeline_id LEFT JOIN pg_roles r ON r.oid = p.owner
         WHERE a.due_at <= clock_timestamp() AND a.claimed_by IS NULL AND etl._is_member($1::oid, p.owner::oid)
           AND NOT etl._awaits_loader(p.id, p.source)
         ORDER BY a.retry_at IS NOT NULL, a.due_at, a.pipeline_id",
    );
    due.arg(role.to_u32()).rows()
}

/// The settings of this session that bear on a run.
pub fn settings() -> BTreeMap<String, String> {
    let set = "SELECT coalesce(json_object_agg(name, setting), '{}') FROM pg_settings
               WHERE source IN ('session', 'client') AND context = 'user'
                 AND (name LIKE 'etl.%' OR name IN ('work_mem', 'maintenance_work_mem', 'lock_timeout'))";
    catalog(set).value()
}

#[derive(Deserialize)]
pub struct Agenda {
    pub cron: Option<String>,
    pub timezone: Option<String>,
    pub missed: Option<Missed>,
    pub next_at: Option<DateTime<Utc>>,
    pub woken_at: Option<DateTime<Utc>>,
    pub retry_at: Option<DateTime<Utc>>,
    /// When the server started, or the last pause ended.
    pub awake_since: DateTime<Utc>,
    pub now: DateTime<Utc>,
}

/// Of all who ask at once, one gets it.
pub fn lock_if_due(pipeline_id: i64) -> Option<Agenda> {
    let lock = catalog("SELECT FROM etl._schedules WHERE pipeline_id = $1::int8 FOR UPDATE SKIP LOCKED");
    let read = catalog(
        "SELECT a.*, greatest(resumed_at, pg_postmaster_start_time()) AS awake_since, now FROM etl._agenda a, clock_timestamp() now
         WHERE pipeline_id = $1::int8 AND due_at <= now AND claimed_by IS NULL",
    );
    (lock.arg(pipeline_id).run() == 1).then(|| read.arg(pipeline_id).row()).flatten()
}

pub fn advance(pipeline_id: i64, next: Option<DateTime<Utc>>) {
    update(pipeline_id, "next_at = $2::timestamptz").arg(next).run();
}

/// The run that follows sees every version whose wake this removes.
pub fn claim(pipeline_id: i64, trigger: Trigger, is_retry: bool) {
    let set = "claimed_by = pg_backend_pid(), claimed_at = clock_timestamp(), claimed_for = $2, retry_at = NULL,
               retries = CASE WHEN $3::bool THEN retries + 1 ELSE 0 END";
    update(pipeline_id, set).arg(trigger).arg(is_retry).run();
    catalog("DELETE FROM etl._wakes WHERE pipeline_id = $1::int8").arg(pipeline_id).run();
}

/// How many retries there have been in a row. `None` if the pipeline was unscheduled while it ran.
pub fn retries(pipeline_id: i64) -> Option<u32> {
    update(pipeline_id, "retries = retries").run();
    let retries =
        "SELECT retries FROM etl._schedules JOIN etl._scheduled USING (pipeline_id) WHERE pipeline_id = $1::int8";
    catalog(retries).arg(pipeline_id).values().pop()
}

pub fn release(pipeline_id: i64, retry_in_ms: Option<i64>) {
    let set = "claimed_by = NULL, claimed_at = NULL, claimed_for = NULL, retry_at = clock_timestamp() + $2::int8 * interval '1 ms',
               failed_run = (SELECT max(run_id) FROM etl._runs WHERE pipeline_id = $1::int8)";
    update(pipeline_id, set).arg(retry_in_ms).run();
}

#[derive(Deserialize)]
pub struct Lost {
    pub pipeline_id: i64,
    pub claimed_at: DateTime<Utc>,
    pub claimed_for: Trigger,
}

/// Locks the claims whose worker is gone.
pub fn lost(role: Oid) -> Vec<Lost> {
    let lost = catalog(
        "SELECT s.* FROM etl._schedules s JOIN etl._pipelines p ON p.id = s.pipeline_id
         WHERE claimed_by IS NOT NULL AND etl._is_lost(pipeline_id, claimed_by, claimed_at) AND etl._is_member($1::oid, p.owner::oid)
         FOR UPDATE OF s SKIP LOCKED",
    );
    lost.arg(role.to_u32()).rows()
}

/// The rows of `etl._running`.
pub fn running<'a>(role: Oid) -> Sql<'a> {
    see_present_activity();
    catalog(include_str!("running.sql")).arg(role.to_u32())
}
