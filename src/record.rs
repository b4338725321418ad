//! The record step: version, ledger and run log, in the transaction of the rows.

use chrono::{DateTime, Utc};
use etl_fetch::{Error, Fault, Result};
use serde::{Deserialize, Serialize};

use crate::catalog::{pipelines, runs, schedules, staging, versions};
use crate::compare::Merge;
use crate::history::History;
use crate::pg::{self, sql};
use crate::rejects::reason;
use crate::run::{Counts, Run, Start};
use crate::source::Fetch;
use crate::spec::{Request, Spec, Trigger, choices};
use crate::statements::qualified;
use crate::{dashboard, settings};

choices! {
    Status { Failed, Skipped, Loaded }
}

/// A row of `etl._runs`.
#[derive(Default, Serialize)]
pub struct Report {
    run_id: Option<i64>,
    pipeline_id: Option<i64>,
    pipeline: Option<String>,
    owner: u32,
    target: String,
    trigger: Trigger,
    pub status: Status,
    started_at: DateTime<Utc>,
    duration: String,
    since: Option<String>,
    until: Option<String>,
    #[serde(flatten)]
    pub counts: Counts,
    version: Option<i64>,
    warnings: Option<Vec<String>>,
    sqlstate: Option<String>,
    error: Option<String>,
    detail: Option<String>,
    hint: Option<String>,
    /// No column: it goes along to whichever process writes the row, and then prunes.
    keep_runs: u32,
}

impl Report {
    fn new(spec: &Spec, request: &Request, id: i64, started_at: DateTime<Utc>) -> Self {
        Self {
            run_id: Some(id),
            pipeline_id: spec.pipeline_id(),
            pipeline: spec.pipeline.as_ref().map(|pipeline| pipeline.name.clone()),
            owner: spec.owner.to_u32(),
            target: format!("{}.{}", pg::quote_if_needed(&spec.target.schema), pg::quote_if_needed(&spec.target.name)),
            trigger: request.trigger,
            started_at,
            since: request.since.clone(),
            until: request.until.clone(),
            keep_runs: settings::keep_runs(),
            ..Self::default()
        }
    }

    fn failed(self, error: &Error) -> Self {
        let text = |text: &str| pg::storable(text).replace('\0', "");
        Self {
            sqlstate: Some(String::from_utf8_lossy(&error.fault.sqlstate()).into()),
            error: Some(text(&error.message)),
            detail: error.detail.as_deref().map(text),
            hint: error.hint.as_deref().map(text),
            ..self
        }
    }

    fn stop_clock(&mut self) {
        self.duration =
            format!("{} microseconds", (Utc::now() - self.started_at).num_microseconds().unwrap_or_default());
    }

    pub fn of_dry_run(self) -> Self {
        Self { run_id: None, version: None, ..self }
    }
}

/// Adds a version if the run changed the table.
pub fn version(Merge { run, table, target_id, .. }: Merge, history: &History) -> Result<Option<i64>> {
    if table.has_deferred && (run.request.dry_run || !pg::in_transaction_block()) {
        // The commit comes next, where a failure could no longer be recorded.
        sql("SET CONSTRAINTS ALL IMMEDIATE").run();
    }
    let Some(target_id) = target_id else { return Ok(None) };
    if let Some(pipeline) = run.spec.pipeline.as_ref().filter(|pipeline| !pipeline.has_target) {
        pipelines::set_target(pipeline.id, target_id);
    }
    Ok(run.counts.get().changed().then(|| versions::add(run, target_id, history.description())))
}

pub fn record(run: &Run, fetch: &Fetch, has_news: bool, version: Option<i64>) -> Result<Report> {
    fetch.record(run)?;
    run.spec.pipeline_id().filter(|_| run.spec.source.is_via_loader()).into_iter().for_each(staging::clear);
    if let Some(pipeline) = run.spec.pipeline_id().filter(|_| *run.learned.borrow() != run.spec.learned) {
        pipelines::save_learned(pipeline, &run.learned.borrow());
    }
    runs::add_rejects(run.id, &run.rejects.borrow().rows);
    Ok(report(run, has_news, version))
}

pub fn report(run: &Run, has_news: bool, version: Option<i64>) -> Report {
    run.notices.take().into_iter().for_each(pg::notice);
    let warnings: Vec<_> = run
        .warnings
        .take()
        .iter()
        .inspect(|warning| pg::warn(warning))
        .map(|warning| pg::storable(&reason(warning)).into())
        .collect();
    Report {
        status: if has_news { Status::Loaded } else { Status::Skipped },
        counts: run.counts.get(),
        version,
        warnings: Some(warnings).filter(|warnings| !warnings.is_empty()),
        ..Report::new(run.spec, run.request, run.id, run.started)
    }
}

/// Brings up to date what depends on the table, and logs the run.
pub fn announce(start: &Start, report: &mut Report) -> Result<()> {
    if report.counts.changed() && !start.request.dry_run {
        // REFRESH restricts itself, and cannot work under a restriction that is there already.
        let refresh =
            sql("SELECT etl._refresh_latest_views($1::pg_catalog.regclass)").fixed().arg(qualified(&start.spec.target));
        pg::as_role(start.spec.owner, false, || refresh.run());
        dashboard::refresh_all(start.spec)?;
        schedules::wake_watchers(start.id);
    }
    report.stop_clock();
    runs::add(report);
    Ok(())
}

/// Logs a failure from another process, since the caller's transaction is about to be rolled back.
pub fn failure(spec: &Spec, request: &Request, id: i64, started_at: DateTime<Utc>, error: &Error) {
    let mut report = Report::new(spec, request, id, started_at).failed(error);
    report.stop_clock();
    if request.is_unattended {
        runs::add(&report);
    } else if !runs::add_detached(&report) {
        let lost = Fault::Postgres(*b"53000").error("could not record this failure in etl.runs");
        pg::warn(&lost.hint("It takes a background worker: see max_worker_processes, and the server's log."));
    }
}

pub fn interrupted() -> Error {
    Fault::Postgres(*b"57P01")
        .error("the run's process ended before the run did")
        .detail("It was terminated, it lost its client, or the server stopped. Nothing was stored.")
}

/// Logs the run as failed if its backend is terminated. For an unattended run, the scheduler sees to that.
pub fn will(Start { spec, request, id, started, .. }: &Start) -> Option<pg::Will> {
    let report = || Report::new(spec, request, *id, *started).failed(&interrupted());
    (!request.dry_run && !request.is_unattended).then(|| runs::add_if_terminated(&report()))
}
