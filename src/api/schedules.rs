//! Saying when pipelines run, and running those that are due.

use std::iter::successors;

use chrono::{DateTime, NaiveDateTime, Utc};
use etl_fetch::{Fault, Result};

use super::{Arguments, Reply};
use crate::catalog::schedules::{self, Watched};
use crate::pg::{self, Call, sql};
use crate::schedule::{self, Line, pg_cron};
use crate::spec::{Spec, require};

pub fn schedule(mut given: Arguments) -> Reply {
    let (spec, id) = given.pipeline("pipeline")?;
    let cron: String = given.take("cron")?;
    let line = Line::parse(&cron, &given.take::<Option<String>>("timezone")?.unwrap_or(spec.options.timezone))?;
    let missed = given.take::<Option<_>>("missed")?.unwrap_or_default();
    let next = line.after(Utc::now());
    schedules::lock();
    schedules::set_line(id, cron.trim(), &line, missed, next);
    pg_cron::set_up(spec.owner);
    Ok(next.map(|next| next.to_rfc3339()))
}

pub fn schedule_after(mut given: Arguments) -> Reply {
    let (spec, id) = given.pipeline("pipeline")?;
    let table = given.table("watched")?;
    let watched = schedules::describe(&table, spec.owner);
    let cannot = |fault: Fault, why: &str, hint: &str| {
        Err(fault.error(format!("cannot watch \"{}\": {why}", table.name)).hint(hint))
    };
    match watched {
        Watched { is_table: None, is_planned: false, .. } => cannot(
            Fault::Postgres(*b"42P01"),
            "it does not exist",
            "Name a table, or the target of a pipeline that has yet to run.",
        ),
        Watched { is_table: Some(false), .. } => {
            cannot(Fault::BadArgument, "only a table gets versions", "Name the table that it reads.")
        }
        Watched { is_table: Some(true), may_read: false, .. } => {
            cannot(Fault::Denied, "the pipeline's owner may not read it", "Grant SELECT on it to that role.")
        }
        _ => {
            schedules::lock();
            schedules::watch(id, &table, &watched);
            refuse_cycle(id)?;
            pg_cron::set_up(spec.owner);
            Ok(None)
        }
    }
}

pub fn refuse_cycle(pipeline_id: i64) -> Result<()> {
    if !schedules::has_watches(pipeline_id) {
        return Ok(());
    }
    schedules::lock();
    let Some([watched, target]) = schedules::cycle(pipeline_id) else { return Ok(()) };
    let back = if watched == target {
        String::new()
    } else {
        format!(", and a new version of that leads to one of {watched}")
    };
    Err(Fault::BadArgument
        .error("the pipeline would start itself again in a cycle")
        .detail(format!("It would watch {watched} and write to {target}{back}."))
        .hint("etl.schedules shows what each pipeline watches, and etl.unschedule ends a watch."))
}

pub fn unschedule(mut given: Arguments) -> Reply {
    let (spec, id) = given.pipeline("pipeline")?;
    if !remove(&spec, id) {
        pg::notice("the pipeline has no schedule");
    }
    Ok(None)
}

/// Gives whether it had a schedule.
pub fn remove(spec: &Spec, pipeline_id: i64) -> bool {
    schedules::lock();
    let had = schedules::remove(pipeline_id);
    if had {
        pg_cron::tidy(spec.owner);
    }
    had
}

pub fn set_paused(mut given: Arguments, paused: bool) -> Reply {
    schedules::set_paused(given.pipeline("pipeline")?.1, paused);
    Ok(None)
}

pub fn next_runs(call: &mut Call, mut given: Arguments) -> Reply {
    let cron: String = given.take("cron")?;
    let line = Line::parse(&cron, given.take::<Option<String>>("timezone")?.as_deref().unwrap_or("UTC"))?;
    let count: i64 = given.take("count")?;
    let in_range =
        sql("SELECT t AT TIME ZONE 'UTC' FROM CAST($1 AS timestamptz) t WHERE t BETWEEN '1900-01-01' AND '3000-01-01'");
    let after = in_range.privileged().arg(given.take::<String>("after")?).values::<NaiveDateTime>().pop();
    require(&[
        ((0..=10_000).contains(&count), "count must be from 0 to 10000", "For later times, set after."),
        (after.is_some(), "after must be between the years 1900 and 3000", "Leave it out for now()."),
    ])?;
    let times = successors(after.map(|after| after.and_utc()), |&time| line.after(time));
    let times: Vec<DateTime<Utc>> = times.skip(1).take(count as usize).collect();
    sql("SELECT json_array_elements_text($1::json)::timestamptz")
        .privileged()
        .arg(times)
        .for_each(|row| call.emit(row));
    Ok(None)
}

pub fn run_due(call: &Call) -> Reply {
    if pg::is_read_only() {
        return Err(
            Fault::Postgres(*b"25006").error("cannot run pipelines in a read-only transaction, or on a standby")
        );
    } else if !call.may_commit() {
        return Err(Fault::Postgres(*b"25001")
            .error("etl.run_due cannot be called inside a transaction block or a function")
            .hint("Send CALL etl.run_due() as a statement by itself: each run commits on its own."));
    }
    call.with_commits(schedule::run_due).map(|()| None)
}

pub fn running(call: &mut Call) -> Reply {
    schedules::running(pg::current_role()).for_each(|row| call.emit(row));
    Ok(None)
}
