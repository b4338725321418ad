//! `etl._runs` and `etl._rejects`.

use etl_fetch::{Fault, Result};
use serde::Deserialize;

use super::catalog;
use crate::pg::{self, Spool};
use crate::record::Report;
use crate::spec::Trigger;

const ADD: &str = "SELECT etl._record_run($1::json), etl._prune_runs($1::json)";

pub fn next_id() -> i64 {
    catalog("SELECT nextval('etl._run_ids')").value()
}

pub fn add(report: &Report) {
    catalog(ADD).arg(report).run();
}

pub fn add_detached(report: &Report) -> bool {
    pg::run_detached(ADD, &serde_json::to_string(report).expect("plain data"))
}

pub fn add_if_terminated(report: &Report) -> pg::Will {
    pg::Will::new("SELECT etl._record_terminated($1::json)", serde_json::to_string(report).expect("plain data"))
}

pub fn add_rejects(run_id: i64, rejects: &Spool) {
    if !rejects.is_empty() {
        catalog("INSERT INTO etl._rejects SELECT $1::int8, * FROM rejects").arg(run_id).with("rejects", rejects).run();
    }
}

#[derive(Deserialize)]
pub struct Logged {
    pub pipeline_id: Option<i64>,
    pub trigger: Trigger,
    pub since: Option<String>,
    pub until: Option<String>,
}

/// A run of a role that the caller is a member of.
pub fn find(run_id: i64) -> Result<Logged> {
    let find = catalog(
        "SELECT pipeline_id, trigger, since, until FROM etl._runs WHERE run_id = $1::int8 AND etl._is_member($2::oid, owner::oid)",
    );
    let found = find.arg(run_id).arg(pg::current_role().to_u32()).row();
    found.ok_or_else(|| {
        Fault::Unknown.error(format!("run {run_id} does not exist")).hint("etl.runs lists those that you may see.")
    })
}
