//! Editing what a pipeline remembers of its source.

use chrono::Utc;
use etl_fetch::{Fault, Result};

use super::{Arguments, Reply};
use crate::catalog::{kept, ledger};
use crate::pg;
use crate::run::{Progress, Start, as_owner, start_afresh_after_drop};
use crate::source::{files, query};
use crate::spec::{Files, Import, Mode, Request, Source, Spec};
use crate::target::{self, Table};

/// For a call that looks at the source as a run would.
pub fn outside_a_run(spec: &Spec, work: impl FnOnce(&Start) -> Result<()>) -> Reply {
    let start =
        Start { spec, request: &Request::default(), id: 0, started: Utc::now(), progress: Progress::new(None, 0) };
    let done = as_owner(spec, || work(&start));
    pg::end_progress();
    done.map(|()| None)
}

/// After a drop of the target, what `work` notes must not be forgotten with the rest by the next run.
fn note(spec: &Spec, work: impl FnOnce(&Start, Option<&Table>) -> Result<()>) -> Reply {
    outside_a_run(spec, |start| {
        let table = Table::open(&spec.target, false)?;
        spec.pipeline.iter().for_each(|pipeline| start_afresh_after_drop(pipeline, table.as_ref()));
        work(start, table.as_ref())
    })
}

fn files_of(spec: &Spec) -> Result<&Files> {
    match &spec.source {
        Source::Files(source) => Ok(source),
        _ => Err(Fault::BadArgument.error("the pipeline does not read files")),
    }
}

pub fn skip_file(mut given: Arguments) -> Reply {
    let (spec, id) = given.locked_pipeline("pipeline")?;
    let path: String = given.take("path")?;
    note(&spec, |start, _| files::skip(start, id, files_of(&spec)?, &path))
}

pub fn forget_file(mut given: Arguments) -> Reply {
    let (spec, id) = given.locked_pipeline("pipeline")?;
    let path: String = given.take("path")?;
    match ledger::forget(id, Some(files::below(files_of(&spec)?, &path))) {
        0 => Err(Fault::Unknown
            .error(format!("the ledger has no file \"{path}\""))
            .hint("etl.loaded_files lists their paths.")),
        _ => Ok(None),
    }
}

pub fn set_watermark(mut given: Arguments) -> Reply {
    let (spec, id) = given.locked_pipeline("pipeline")?;
    let value: String = given.take("value")?;
    match &spec.source.query() {
        Some(source) if spec.source.import() == Import::Incremental => {
            note(&spec, |start, table| query::set_watermark(start, id, source, table, &value))
        }
        _ => Err(Fault::BadArgument
            .error("the pipeline has no watermark")
            .hint("Only a query or an API with a cursor and import => 'incremental' has one.")),
    }
}

/// Whether reading the source from its start would append rows that the table has.
fn would_double(spec: &Spec) -> Result<bool> {
    let table = Table::open(&spec.target, false)?;
    let appends = target::resolve_mode(spec, table.as_ref())?.0 == Mode::Append && !spec.repeats_rows();
    Ok(appends && spec.options.file_column.is_none() && table.is_some_and(|table| !table.is_empty()))
}

pub fn reset(mut given: Arguments) -> Reply {
    let (spec, id) = given.locked_pipeline("pipeline")?;
    let would_double = as_owner(&spec, || would_double(&spec))?;
    let request: Request = given.rest()?;
    if spec.source.query().is_some() {
        let mut watermark = query::Watermark::read(id);
        if would_double && !request.force {
            watermark.rewind();
        } else {
            watermark.forget();
        }
        watermark.save(None);
    } else if would_double {
        request.guard(
            "after a reset, every file would be appended a second time".into(),
            format!("Table \"{}\" has rows.", spec.target.name),
            "empty the table first",
        )?;
    }
    ledger::forget(id, None);
    kept::discard(id);
    Ok(None)
}
