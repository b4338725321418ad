//! `etl.backfill`: one run for each window of time, each in a transaction of its own.

use std::rc::Rc;

use etl_fetch::{Error, Fault, Result};

use super::{as_owner, run};
use crate::catalog::{backfills, pipelines};
use crate::pg::{self, sql};
use crate::source::files::Shelf;
use crate::spec::{Request, Spec, Trigger, require};

const MAX_WINDOWS: usize = 100_000;

/// The start of each window, and the end of the last, on the calendar of the pipeline's zone.
fn bounds(since: &str, until: &str, step: &str) -> Result<Vec<String>> {
    let holds = |condition: &str| {
        let given = "(SELECT $1::timestamptz AS since, $2::timestamptz AS until, $3::interval AS step) given";
        sql(format!("SELECT {condition} FROM {given}")).arg(since).arg(until).arg(step).value::<bool>()
    };
    let is_time = |bound: &str| bound.parse::<i64>().is_err();
    let are_times = "a backfill goes by windows of time, so since and until must be finite times";
    require(&[(is_time(since) && is_time(until), are_times, "For a range of integers, use etl.reload.")])?;
    require(&[
        (holds("isfinite(since) AND isfinite(until)"), are_times, "Give the first day, and the day after the last."),
        (
            holds("since <= until"),
            &format!("the range is backwards: since ({since}) is after until ({until})"),
            "Swap them.",
        ),
        // As ISO 8601 text, it has a minus sign if any of its parts does.
        (
            holds("step > '0'") && !step.contains('-'),
            "step must be positive",
            "Give '1 hour', '1 day', '1 week' or '1 month'.",
        ),
    ])?;
    // Each is reckoned from the first, since a month after the 28th of February is not the 31st of March.
    let starts = format!(
        "WITH RECURSIVE starts(n, at) AS (
             SELECT 0, $1::timestamptz
             UNION ALL
             SELECT n + 1, $1::timestamptz + (n + 1) * $3::interval FROM starts WHERE at < $2::timestamptz AND n <= {MAX_WINDOWS}
         )
         SELECT at::text FROM (SELECT DISTINCT least(at, $2::timestamptz) AS at FROM starts) bounds ORDER BY bounds.at"
    );
    let bounds: Vec<String> = sql(starts).arg(since).arg(until).arg(step).values();
    if bounds.len() > MAX_WINDOWS + 1 {
        let error = Fault::TooLarge.error(format!("a backfill cannot have more than {MAX_WINDOWS} windows"));
        return Err(error.hint("Give a longer step, or a shorter range."));
    }
    Ok(bounds)
}

/// `request` has the whole range.
pub fn backfill(spec: &Spec, request: &Request, step: &str, commit: &dyn Fn()) -> Result<()> {
    let (Some(pipeline), Some(since), Some(until)) = (&spec.pipeline, &request.since, &request.until) else {
        return Err(Fault::BadArgument.error("a backfill needs both since and until"));
    };
    let bounds = as_owner(spec, || bounds(since, until, step))?;
    let (count, name) = (bounds.len() - 1, format!("{:032x}", xxhash_rust::xxh3::xxh3_128(bounds.concat().as_bytes())));
    // What went into a table that has since been dropped is not done.
    let done = if pipeline.has_target { backfills::done(pipeline.id, &name) } else { 0 };
    if done > 0 {
        pg::notice(format!("going on from window {} of {count}, where an earlier call stopped", done + 1));
    }
    let shelf = Rc::new(Shelf::new(bounds.clone()));
    for (at, window) in bounds.windows(2).enumerate().skip(done) {
        let (since, until, shelf) = (Some(window[0].clone()), Some(window[1].clone()), Some(shelf.clone()));
        let request = Request { since, until, trigger: Trigger::Backfill, shelf, ..request.clone() };
        let which = format!("window {} of {count}, from {} to {}", at + 1, window[0], window[1]);
        let report = run(&pipelines::find_by_id(pipeline.id)?, &request).map_err(|error| {
            if at == 0 && error.fault == Fault::BadArgument {
                return error;
            }
            let resume = format!("The backfill stopped at {which}. The same call goes on from there.");
            Error { hint: Some(error.hint.iter().fold(resume, |resume, hint| format!("{hint} {resume}"))), ..error }
        })?;
        let is_last = at + 1 == count;
        backfills::set_done(pipeline.id, &name, (!is_last).then_some(at + 1));
        if !is_last {
            // A crash takes a window's rows and its progress together, and the last commit waits for the disk for all.
            sql("SET LOCAL synchronous_commit = off").run();
        }
        commit();
        let counts = report.counts;
        pg::notice(format!(
            "{which}: {} read, {} inserted, {} updated, {} deleted",
            counts.rows_read, counts.inserted, counts.updated, counts.deleted
        ));
    }
    Ok(())
}
