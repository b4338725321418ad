//! What surrounds every kind of run: taking turns, the owner's rights, fixed settings, and the record of a failure.

use std::cell::RefCell;
use std::ffi::CStr;

use chrono::{SubsecRound, Utc};
use etl_fetch::{Fault, Result};

use super::{Progress, Start, Step};
use crate::catalog::{pipelines, runs};
use crate::pg::{self, sql};
use crate::record::{self, Report};
use crate::spec::{Request, Spec};

thread_local! {
    static RANGE: RefCell<[Option<String>; 2]> = RefCell::default();
}

/// `since` and `until` of the run that is going on.
pub fn current_range() -> [Option<String>; 2] {
    RANGE.with_borrow(Clone::clone)
}

pub fn supervise(spec: &Spec, request: &Request, work: impl FnOnce(&Start) -> Result<Report>) -> Result<Report> {
    if pg::is_read_only() {
        return Err(Fault::Postgres(*b"25006")
            .error("cannot run in a read-only transaction, or on a standby")
            .hint("Run it on the primary."));
    }
    let (mut id, called) = (None, Utc::now());
    let outer_range = RANGE.replace([request.since.clone(), request.until.clone()]);
    let mut report = None;
    let outcome = pg::attempt(|| {
        // What the run before this one stored counts, and so does a change of the definition while we waited.
        let current = spec.pipeline_id().map(pipelines::lock).transpose()?;
        let (spec, id) = (current.as_ref().unwrap_or(spec), *id.insert(runs::next_id()));
        let start = Start {
            spec,
            request,
            id,
            started: Utc::now().trunc_subsecs(6),
            progress: Progress::new(spec.pipeline_id(), id),
        };
        start.progress.step(Step::Fetching);
        let _will = record::will(&start);
        let done = as_owner(spec, || work(&start))?;
        record::announce(&start, report.insert(done))?;
        if request.dry_run { Err(Fault::NothingNew.error("a dry run is rolled back")) } else { Ok(()) }
    });
    RANGE.set(outer_range);
    pg::end_progress();
    match (outcome, report) {
        (Ok(()), Some(report)) => Ok(report),
        (Err(error), Some(report)) if request.dry_run && error.fault == Fault::NothingNew => Ok(report.of_dry_run()),
        (outcome, _) => {
            let error = outcome.expect_err("a run that succeeds has a report");
            if !request.dry_run {
                record::failure(spec, request, id.unwrap_or_else(runs::next_id), called, &error);
            }
            Err(error)
        }
    }
}

/// With the rights of the spec's owner, and under settings that do not depend on the caller.
pub fn as_owner<T>(spec: &Spec, work: impl FnOnce() -> T) -> T {
    let is_for_another = pg::current_role() != spec.owner || spec.pipeline.is_some() && pg::outer_role() != spec.owner;
    if is_for_another {
        // A trigger that is deferred would fire at commit, with the caller's rights.
        sql("SET CONSTRAINTS ALL IMMEDIATE").run();
    }
    pg::as_role(spec.owner, is_for_another, || with_own_settings(spec, work))
}

pub fn with_own_settings<T>(spec: &Spec, work: impl FnOnce() -> T) -> T {
    let mut settings: Vec<(&CStr, &str)> = vec![
        (c"TimeZone", &spec.options.timezone),
        (c"DateStyle", "ISO, YMD"),
        (c"IntervalStyle", "postgres"),
        (c"extra_float_digits", "1"),
        (c"bytea_output", "hex"),
        (c"standard_conforming_strings", "on"),
        (c"array_nulls", "on"),
        (c"row_security", "on"),
        // Compiling a statement takes longer than it saves here.
        (c"jit", "off"),
    ];
    // PostgreSQL's own compression would take nine tenths of a load of long texts.
    if pg::is_free_to_set(c"default_toast_compression", c"lz4") {
        settings.push((c"default_toast_compression", "lz4"));
    }
    settings.extend(spec.search_path.as_deref().map(|path| (c"search_path", path)));
    pg::with_settings(&settings, work)
}
