//! The functions that start a run, or read what one did.

use etl_fetch::{Fault, Result};

use super::pipelines::validate;
use super::{Arguments, Reply};
use crate::catalog::{pipelines, runs};
use crate::pg::{self, Block, Call, Val, oid, sql};
use crate::record::Report;
use crate::spec::{Mode, OnEmpty, Options, Query, Request, Source, Spec, Trigger, require};
use crate::target::Table;
use crate::{history, run};

const REQUEST: [&str; 4] = ["since", "until", "force", "dry_run"];

fn emit(call: &mut Call, report: Result<Report>) -> Reply {
    let row = sql("SELECT * FROM json_populate_record(NULL::etl.run_result, $1::json)").privileged().arg(report?);
    row.for_each(|row| call.emit(row));
    Ok(None)
}

pub fn reload(call: &mut Call, mut given: Arguments) -> Reply {
    let (spec, _) = given.pipeline("pipeline")?;
    emit(call, run::run(&spec, &given.rest()?))
}

pub fn backfill(call: &Call, mut given: Arguments) -> Reply {
    let (spec, _) = given.pipeline("pipeline")?;
    let step: String = given.take("step")?;
    if !call.may_commit() {
        return Err(Fault::Postgres(*b"2D000")
            .error("etl.backfill cannot run inside a transaction block, as it commits each window")
            .hint("Send the CALL alone, with no BEGIN. For one transaction, use etl.reload with since and until."));
    }
    let request = given.rest()?;
    call.with_commits(|commit| run::backfill(&spec, &request, &step, commit)).map(|()| None)
}

pub fn retry(call: &mut Call, mut given: Arguments) -> Reply {
    let run_id = given.take("run_id")?;
    let earlier = runs::find(run_id)?;
    let cannot =
        |why: &str, hint: &str| Fault::BadArgument.error(format!("cannot retry run {run_id}: {why}")).hint(hint);
    let pipeline_id = match earlier.pipeline_id {
        _ if earlier.trigger == Trigger::Undo => return Err(cannot("it is an undo", "Call etl.undo again.")),
        None => return Err(cannot("it has no pipeline, or that was dropped", "Make the same call again.")),
        Some(id) => id,
    };
    let request = Request { since: earlier.since, until: earlier.until, trigger: Trigger::Retry, ..given.rest()? };
    emit(call, run::run(&pipelines::find_by_id(pipeline_id)?, &request))
}

/// `etl.load`, and its forms for a source that is a table.
pub fn load(call: &mut Call, mut given: Arguments) -> Reply {
    let target = given.table("target")?;
    let request: Request = given.take_all(&REQUEST)?;
    let of_table = |name: String| Source::Query(Query { query: format!("SELECT * FROM {name}"), ..Query::default() });
    let (source, mode) = match call.function.as_str() {
        "upsert" => (of_table(given.take("source")?), Some(Mode::Upsert)),
        "replace_partitions" => (of_table(given.take("source")?), Some(Mode::ReplacePartitions)),
        _ => (given.take("source")?, None),
    };
    let options: Options = given.rest()?;
    require(&[(
        options.on_empty != OnEmpty::Reuse,
        "on_empty => 'reuse' needs a pipeline",
        "One load has no earlier fetch.",
    )])?;
    let mut spec = Spec::new(source, target, Options { mode: mode.or(options.mode), ..options });
    validate(&mut spec)?;
    emit(call, run::run(&spec, &request))
}

pub fn deduplicate(call: &mut Call, mut given: Arguments) -> Reply {
    let target = given.table("target")?;
    let request: Request = given.take_all(&REQUEST)?;
    let mut spec = Spec { options: given.rest()?, ..Spec::for_table(target) };
    spec.options.validate()?;
    emit(call, run::deduplicate(&spec, &request))
}

pub fn undo(call: &mut Call, mut given: Arguments) -> Reply {
    emit(call, history::undo(given.take("run_id")?))
}

pub fn preview(call: &mut Call, mut given: Arguments) -> Reply {
    let mut row = Block::default();
    for line in run::preview(given.pipeline("pipeline")?.0)? {
        row.reset(line.len());
        for (at, text) in line.iter().enumerate() {
            text.iter().for_each(|text| row.set_text(at, &pg::storable(text)));
        }
        call.emit(row.vals());
    }
    Ok(None)
}

pub fn read_history(call: &mut Call, mut given: Arguments) -> Reply {
    let not_a_table = || {
        Fault::BadArgument.error("the first argument must have the type of a table").hint("Write it as NULL::leads.")
    };
    let table = Table::describe(call.table_of_first_argument().ok_or_else(not_a_table)?)?;
    if call.function == "changes" {
        let emit = &mut pg::infallible(|row| call.emit(row));
        return history::changes(&table, given.take("run_id")?, emit).map(|()| None);
    }
    // The row type still has the columns that were dropped.
    let with_gaps = &mut |live: &[Val]| {
        let mut row = vec![Val::NULL; table.columns.last().map_or(0, |last| last.number as usize)];
        table.columns.iter().zip(live).for_each(|(stored, val)| row[stored.number as usize - 1] = *val);
        call.emit(&row);
        Ok(())
    };
    history::as_of(&table, given.take("version")?, with_gaps).map(|()| None)
}

/// `etl.since` and `etl.until`. Outside a range, a type that has no infinity gives its least or greatest value.
pub fn bound(call: &Call) -> Option<String> {
    let is_until = usize::from(call.function == "until");
    let ends = match call.type_of_first_argument() {
        oid::INT2 => [i16::MIN, i16::MAX].map(|end| end.to_string()),
        oid::INT4 => [i32::MIN, i32::MAX].map(|end| end.to_string()),
        oid::INT8 => [i64::MIN, i64::MAX].map(|end| end.to_string()),
        _ => ["-infinity", "infinity"].map(String::from),
    };
    Some(run::current_range()[is_until].clone().unwrap_or_else(|| ends[is_until].clone()))
}
