//! A run, from the source to its record.

mod backfill;
mod context;
mod deduplicate;
mod preview;
mod progress;
mod range;
mod supervise;

use std::collections::BTreeSet;

use etl_fetch::{Error, Fault, Result};
use serde::Serialize;

use crate::catalog::targets::Registered;
use crate::check::Checks;
use crate::compare::{self, Merge};
use crate::decode::{self, Feed};
use crate::history::History;
use crate::record::{self, Report};
use crate::source::{Fetch, Purpose};
use crate::spec::{OnEmpty, PipelineId, Request, Spec};
use crate::target::{self, Layout, Table};
use crate::{catalog, pg, shards, write};
pub use backfill::backfill;
pub use context::{Retry, Run, Start};
pub use deduplicate::deduplicate;
pub use preview::preview;
pub use progress::{Progress, Step};
pub use range::require_windows;
pub use supervise::{as_owner, current_range, supervise, with_own_settings};

/// Every row that is read is counted once: as inserted, updated, unchanged, stale, a duplicate, rejected, or, if it is
/// a delete marker that found its row, deleted.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Counts {
    pub files: u64,
    pub rows_read: u64,
    pub inserted: u64,
    pub updated: u64,
    pub unchanged: u64,
    pub deleted: u64,
    pub stale: u64,
    pub duplicates: u64,
    pub rejected: u64,
}

impl Counts {
    pub fn changed(&self) -> bool {
        self.inserted + self.updated + self.deleted > 0
    }
}

/// Why an attempt is given up, and how the next one differs. A run is optimistic: it goes by the first rows, and takes
/// every shortcut, since that is nearly always right.
pub enum Again {
    /// Survey all rows before any is loaded.
    Thoroughly,
    /// Write no row before all are read.
    Plainly,
    /// Without these parts.
    SetAside(Vec<(u32, Error)>),
    /// With these files of earlier runs, which share a partition with a new one.
    WithContext(BTreeSet<String>),
}

pub fn run(spec: &Spec, request: &Request) -> Result<Report> {
    supervise(spec, request, |start| {
        let table = open_target(start.spec)?;
        range::validate(start, table.as_ref())?;
        let mut fetch = Fetch::new(start, table.as_ref(), Purpose::Load)?;
        attempts(start, &mut fetch, |run, fetch| steps(run, fetch, table.as_ref()))
    })
}

/// Has `fetch` get what a run finds to be needed only once it has read the rows. All else is rolled back, and a fault in
/// the rows is left to the run to report.
pub fn rehearse(start: &Start, fetch: &mut Fetch, table: Option<&Table>) -> Result<()> {
    let (request, over) = (&Request { force: true, dry_run: true, ..Request::default() }, Fault::NothingNew.error(""));
    let start = &Start { request, id: catalog::runs::next_id(), progress: Progress::new(None, 0), ..*start };
    let outcome = attempts(start, fetch, |run, fetch| match steps(run, fetch, table) {
        Err(error) if error.fault.may_pass() || error.fault.sqlstate() == *b"57014" => Err(error),
        _ => Err(over.clone()),
    });
    outcome.map(drop).or_else(|error| if error == over { Ok(()) } else { Err(error) })
}

fn attempts(start: &Start, fetch: &mut Fetch, steps: impl Fn(&Run, &Fetch) -> Result<Report>) -> Result<Report> {
    let (mut is_thorough, mut is_plain) = (false, false);
    loop {
        let (parts, retry) = (fetch.parts(), Retry::default());
        let outcome = pg::attempt(|| steps(&Run { is_thorough, is_plain, ..Run::new(start, &parts, &retry) }, fetch));
        match (outcome, retry.again.take()) {
            (Err(_), Some(Again::Thoroughly)) => is_thorough = true,
            (Err(_), Some(Again::Plainly)) => is_plain = true,
            (Err(_), Some(Again::SetAside(parts))) => fetch.set_aside(start, parts)?,
            (Err(_), Some(Again::WithContext(paths))) => fetch.add_context(start, paths)?,
            // The plain path finds the row at fault, or that a later row of its key makes up for it.
            (Err(error), None) if retry.is_loading_directly.get() && is_fault_of_direct_load(&error) => is_plain = true,
            (outcome, _) => return outcome,
        }
    }
}

/// A broken constraint, or a table that the calling statement has open.
fn is_fault_of_direct_load(error: &Error) -> bool {
    error.fault.is_about_a_row() || error.fault.sqlstate() == *b"55006"
}

fn steps(run: &Run, fetch: &Fetch, table: Option<&Table>) -> Result<Report> {
    let Some(mut feed) = fetch.feed(run, table)? else {
        require_news(run)?;
        if table.is_some_and(Table::is_empty) {
            warn_if_emptied(run);
        }
        return record::record(run, fetch, false, None);
    };
    let target = table.map(|table| (table.clone(), Registered::lock(table)));
    let was_there = target.is_some();
    let merge_rows = |feed: &mut dyn Feed| {
        let (shape, checks) = (feed.shape()?, Checks::of(run));
        checks.columns(run, &shape)?;
        let Some((table, registered, fits)) = target::fit(run, &shape, target)? else { return Ok(None) };
        let (_held, layout) = (table.hold()?, Layout::new(run, &table, &shape, &fits)?);
        let merge = Merge { run, table: &table, layout: &layout, target_id: registered.id };
        let history = History::new(merge, shards::is_unwritten(&table, shape.expected_rows)? || table.is_empty());
        if was_there && history.was_empty {
            warn_if_emptied(run);
        }
        run.progress.step(Step::Reading);
        let sifted = compare::take(merge, &history, &checks, feed, shape.expected_rows)?;
        run.progress.step(Step::Writing);
        write::write(merge, &history, sifted)?;
        run.progress.step(Step::Checking);
        checks.table(run, &table)?;
        record::version(merge, &history)
    };
    let version = match &run.spec.options.transform {
        Some(transform) => decode::transformed(run, &mut *feed, table, transform, merge_rows)?,
        None => merge_rows(&mut *feed)?,
    };
    let has_news = version.is_some() || fetch.is_news(run);
    if !has_news {
        require_news(run)?;
    }
    record::record(run, fetch, has_news, version)
}

fn require_news(run: &Run) -> Result<()> {
    match run.spec.options.on_empty {
        OnEmpty::Fail => Err(Fault::NothingNew
            .error("the source has nothing new")
            .hint("With on_empty => 'skip', that is no failure.")),
        OnEmpty::Skip | OnEmpty::Reuse => Ok(()),
    }
}

/// The target, if it exists. Refuses what a pipeline cannot keep its promises with, and starts afresh after a drop.
pub fn open_target(spec: &Spec) -> Result<Option<Table>> {
    let table = Table::open(&spec.target, true)?;
    target::resolve_mode(spec, table.as_ref())?;
    let Some(pipeline) = &spec.pipeline else { return Ok(table) };
    table.iter().try_for_each(Table::require_durable)?;
    start_afresh_after_drop(pipeline, table.as_ref());
    Ok(table)
}

/// For a target that was there, and has no rows.
fn warn_if_emptied(run: &Run) {
    let Some(pipeline) = run.spec.pipeline.as_ref().filter(|pipeline| catalog::versions::has_left_rows(pipeline.id))
    else {
        return;
    };
    let emptied = format!("table \"{}\" was emptied, and what it held is not loaded again", run.spec.target.name);
    let hint = format!("To load it again, run: SELECT etl.reset('{}');", pipeline.name.replace('\'', "''"));
    run.warn(Fault::BadTarget.error(emptied).hint(hint));
}

/// A table with rows that has taken the dropped one's place has what was loaded.
pub fn start_afresh_after_drop(pipeline: &PipelineId, table: Option<&Table>) {
    if pipeline.has_lost_target && table.is_none_or(Table::is_empty) {
        catalog::pipelines::forget_source(pipeline.id);
    }
}
