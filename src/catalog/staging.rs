//! `etl._loaders`, `etl._transfers`, `etl._questions` and `etl._staging`.

use chrono::{DateTime, Utc};
use etl_fetch::bridge::Call;
use etl_fetch::{Fault, Result};
use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use super::{catalog, new_ids, see_present_activity};
use crate::pg;
use crate::spec::Source;

#[derive(Deserialize)]
pub struct Loader {
    pub pid: i32,
    role: u32,
    /// Whether it works for this backend alone.
    pub is_own: bool,
    pub allowed: Vec<String>,
}

/// A superuser is a member of every role, so a loader that serves others must be of the very role that owns the pipeline.
pub fn loaders_for(owner: Oid) -> Vec<Loader> {
    see_present_activity();
    let loaders = catalog(
        "SELECT pid, role::int8, serves IS NOT NULL AS is_own, allowed FROM etl._live_loaders
         WHERE serves IS NULL AND role = $1::oid OR serves = pg_backend_pid() AND etl._is_member(role, $1::oid)
         ORDER BY is_own DESC, heard_at DESC",
    );
    loaders.arg(owner.to_u32()).rows()
}

pub fn is_alive(loader: i32) -> bool {
    see_present_activity();
    catalog("SELECT FROM etl._live_loaders WHERE pid = $1::int").arg(loader).run() > 0
}

/// Notes that this backend is a loader's.
pub fn attend(allowed: &[String], serves: Option<i32>) {
    let attend = catalog(
        "INSERT INTO etl._loaders
         SELECT pid, backend_start, $1::oid, $2::int, $3::jsonb, clock_timestamp() FROM pg_stat_get_activity(pg_backend_pid())
         ON CONFLICT (pid) DO UPDATE SET (backend_start, role, serves, allowed, heard_at)
             = (excluded.backend_start, excluded.role, excluded.serves, excluded.allowed, excluded.heard_at)",
    );
    attend.arg(pg::current_role().to_u32()).arg(serves).arg(allowed).run();
    catalog("SELECT etl._sweep_staging()").run();
}

#[derive(Deserialize)]
pub struct Bridged {
    pub id: i64,
    pub source: Source,
}

/// The current role's own pipelines that have a `via_loader` source.
pub fn bridged() -> Vec<Bridged> {
    let own = catalog("SELECT id, source FROM etl._pipelines WHERE owner = $1::oid AND etl._is_via_loader(source)");
    own.arg(pg::current_role().to_u32()).rows()
}

/// It writes each row only now and then, and never waits for one.
pub fn watch(pipeline_ids: &[i64]) {
    let watch = catalog(
        "INSERT INTO etl._watched SELECT id, pg_backend_pid(), clock_timestamp()
         FROM (SELECT json_array_elements_text($1::json)::int8) given(id)
         WHERE NOT EXISTS (SELECT FROM etl._watched WHERE pipeline_id = id) OR id IN (
             SELECT pipeline_id FROM etl._watched
             WHERE heard_at < clock_timestamp() - interval '30 seconds' OR pid NOT IN (SELECT pid FROM etl._live_loaders)
             FOR UPDATE SKIP LOCKED)
         ORDER BY id
         ON CONFLICT (pipeline_id) DO UPDATE SET pid = excluded.pid, heard_at = excluded.heard_at",
    );
    watch.arg(pipeline_ids).run();
}

/// The transfers that this backend's loader is to serve. A run asks about one source at a time.
pub fn calls() -> Vec<(i64, Call)> {
    let calls = catalog(
        "SELECT DISTINCT ON (asker) json_build_array(id, call::json) FROM etl._transfers
         WHERE loader = pg_backend_pid() AND role = $1::oid AND pg_xact_status(asker) = 'in progress' ORDER BY asker, id DESC",
    );
    calls.arg(pg::current_role().to_u32()).values()
}

/// `$1` is the current role.
const OPEN: &str =
    "reply IS NULL AND EXISTS (SELECT FROM etl._transfers t WHERE t.id = transfer_id AND t.role = $1::oid)";

pub fn open_questions(transfer_id: i64) -> String {
    let questions = catalog(format!(
        "SELECT coalesce(json_agg(json_build_array(id, question::json) ORDER BY id), '[]')::text
         FROM etl._questions WHERE {OPEN} AND transfer_id = $2::int8"
    ));
    questions.arg(pg::current_role().to_u32()).arg(transfer_id).value()
}

pub fn add_bytes(question_id: i64, bytes: &[u8]) -> Result<()> {
    let add = catalog(format!(
        "INSERT INTO etl._staging SELECT id, nextval('etl._ids'), $3 FROM etl._questions WHERE {OPEN} AND id = $2::int8"
    ));
    match add.arg(pg::current_role().to_u32()).arg(question_id).bytes(bytes).run() {
        0 => Err(Fault::Unknown.error("no run is waiting for these bytes")),
        _ => Ok(()),
    }
}

pub fn set_reply(transfer_id: i64, question_id: Option<i64>, reply: &str) {
    let set = catalog(format!(
        "UPDATE etl._questions SET reply = $4 WHERE {OPEN} AND transfer_id = $2::int8 AND ($3 IS NULL OR id = $3::int8)"
    ));
    set.arg(pg::current_role().to_u32()).arg(transfer_id).arg(question_id).arg(reply).run();
}

#[derive(Serialize)]
pub struct Transfer {
    id: i64,
    pipeline_id: i64,
    asker: String,
    loader: i32,
    role: u32,
    call: String,
}

impl Transfer {
    /// Nothing is stored before the first question.
    pub fn new(pipeline_id: i64, loader: &Loader, call: &Call) -> Self {
        let asker = catalog("SELECT pg_current_xact_id()::text").value();
        let call = serde_json::to_string(call).expect("plain data");
        Self { id: new_ids(1)[0], pipeline_id, asker, loader: loader.pid, role: loader.role, call }
    }

    /// Gives the ids of the questions.
    pub fn ask(&self, questions: &[&String]) -> Result<Vec<i64>> {
        let ids = new_ids(questions.len());
        let asked = serde_json::json!({"transfer": self, "questions": ids.iter().zip(questions).collect::<Vec<_>>()});
        match ids.is_empty() || pg::run_detached("SELECT etl._ask_loader($1::json)", &asked.to_string()) {
            true => Ok(ids),
            false => Err(Fault::Postgres(*b"53000")
                .error("could not put a question to the loader")
                .hint("It takes a background worker: see max_worker_processes, and the server's log.")),
        }
    }

    /// Takes over answers that were staged before.
    pub fn adopt(&self, question_ids: &[i64]) {
        let adopt = catalog(
            "UPDATE etl._questions SET transfer_id = $1::int8
             WHERE id = ANY (ARRAY(SELECT json_array_elements_text($2::json)::int8))",
        );
        adopt.arg(self.id).arg(question_ids).run();
    }
}

#[derive(Deserialize)]
pub struct Staged {
    pub staged_at: DateTime<Utc>,
    pub call: Call,
    /// The id of each question, by its text.
    pub questions: std::collections::HashMap<String, i64>,
}

pub fn staged(pipeline_id: i64) -> Option<Staged> {
    let staged = catalog(
        "SELECT staged_at, call::json,
                (SELECT coalesce(json_object_agg(question, id), '{}') FROM etl._questions WHERE transfer_id = t.id) AS questions
         FROM etl._transfers t WHERE pipeline_id = $1::int8 AND staged_at IS NOT NULL",
    );
    staged.arg(pipeline_id).row()
}

/// `None` while the loader is at it.
pub fn reply(question_id: i64) -> Option<String> {
    let mut reply = None;
    let read = catalog("SELECT reply FROM etl._questions WHERE id = $1::int8").arg(question_id);
    read.for_each(|row| reply = row[0].text().map(String::from));
    reply
}

/// Hands over the pieces after `last`, in order, and moves that on.
pub fn each_piece(question_id: i64, last: &mut i64, take: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<u64> {
    let pieces =
        "SELECT piece, bytes FROM etl._staging WHERE question_id = $1::int8 AND piece > $2::int8 ORDER BY piece";
    catalog(pieces).arg(question_id).arg(*last).each(&mut |row| {
        *last = row[0].int();
        take(row[1].bytes())
    })
}

/// Keeps this transaction's last transfer for the next run, in place of any other.
pub fn keep(pipeline_id: i64, at: DateTime<Utc>) {
    let keep = catalog(
        "WITH last AS (SELECT max(id) AS id FROM etl._transfers WHERE pipeline_id = $1::int8 AND asker = pg_current_xact_id()),
         kept AS (UPDATE etl._transfers SET staged_at = $2::timestamptz WHERE id = (TABLE last))
         DELETE FROM etl._transfers WHERE pipeline_id = $1::int8 AND staged_at IS NOT NULL AND id IS DISTINCT FROM (TABLE last)",
    );
    keep.arg(pipeline_id).arg(at).run();
    unwatch(pipeline_id);
}

/// Empties the pipeline's staging. In an older snapshot, what others have swept since must not be touched.
pub fn clear(pipeline_id: i64) {
    let clear = catalog(
        "DELETE FROM etl._transfers WHERE pipeline_id = $1::int8
           AND (staged_at IS NOT NULL OR asker = pg_current_xact_id() OR $2::bool AND pg_xact_status(asker) <> 'in progress')",
    );
    clear.arg(pipeline_id).arg(pg::is_read_committed()).run();
}

/// No watcher is expected any more, until one turns up.
pub fn unwatch(pipeline_id: i64) {
    let unwatch =
        "DELETE FROM etl._watched WHERE pipeline_id = $1::int8 AND pid NOT IN (SELECT pid FROM etl._live_loaders)";
    catalog(unwatch).arg(pipeline_id).run();
}

/// For a pipeline that is dropped, or given another source.
pub fn forget(pipeline_id: i64) {
    clear(pipeline_id);
    catalog("DELETE FROM etl._watched WHERE pipeline_id = $1::int8").arg(pipeline_id).run();
}
