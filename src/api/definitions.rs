//! Making, changing and removing pipelines, and editing what they remember.

use chrono::Utc;
use etl_fetch::{Fault, Result};
use serde_json::Map;

use super::{Arguments, Reply, schedules};
use crate::catalog::targets::Registered;
use crate::catalog::{self, kept, ledger, pipelines};
use crate::pg::{self, sql};
use crate::run::{Progress, Start, as_owner};
use crate::source::{bridge, files, query, upload};
use crate::spec::{Files, Import, Mode, OnBadFile, Options, PipelineId, Request, Source, Spec, TableName, require};
use crate::target::{self, Table, types};

/// As the caller's search_path has it: the table of that name, or where CREATE TABLE would put one.
pub fn table_name(text: &str) -> Result<TableName> {
    match pg::attempt(|| Ok(sql(include_str!("table_name.sql")).arg(text).row::<TableName>())) {
        Ok(Some(name)) => Ok(name),
        Err(error) if !matches!(&error.fault.sqlstate(), b"22023" | b"42601" | b"42602" | b"0A000") => Err(error),
        _ => Err(Fault::BadArgument.error(format!("invalid target \"{text}\"")).hint(
            "Give a table as name or schema.name, in a schema that exists. As in SQL, an odd name takes double quotes.",
        )),
    }
}

/// What can be known before a run. Gives the target, if it exists.
pub fn validate(spec: &mut Spec) -> Result<Option<Table>> {
    spec.options.validate()?;
    spec.source.validate()?;
    let (spec, options) = (&*spec, &spec.options);
    let has_files = matches!(spec.source, Source::Files(_));
    let is_positive = |interval| sql("SELECT $1::interval > '0'").privileged().arg(interval).value();
    require(&[
        (
            options.expect_every.as_ref().is_none_or(is_positive),
            "expect_every must be above zero",
            "Reset it to expect nothing.",
        ),
        (has_files || options.file_column.is_none(), "file_column needs a source of files", "Leave it out."),
        (has_files || options.on_bad_file == OnBadFile::Fail, "on_bad_file needs a source of files", "Leave it out."),
    ])?;
    as_owner(spec, || {
        options.columns.keys().for_each(|name| drop(types::declared(options, name)));
        let table = Table::open(&spec.target, false)?;
        target::resolve_mode(spec, table.as_ref())?;
        table.iter().try_for_each(|table| types::require_declared(options, table))?;
        if spec.source.is_via_loader() {
            bridge::validate(spec)?;
        }
        match &spec.source {
            Source::Query(source) => query::validate(spec, source)?,
            Source::Api(api) => query::validate_api(spec, api)?,
            Source::Files(_) => {}
        }
        Ok(table)
    })
}

fn save(mut spec: Spec, given: &Map<String, serde_json::Value>) -> Reply {
    let table = validate(&mut spec)?;
    let target_id = as_owner(&spec, || {
        if let Source::Files(source) = &spec.source {
            require(&[(
                upload::name_in(&source.location).is_none(),
                "a pipeline cannot read an upload, which ends with its transaction",
                "Use etl.load.",
            )])?;
            if !source.via_loader {
                files::open_store(source)?;
            }
        }
        let Some(table) = Table::open(&spec.target, table.is_some())? else { return Ok(None) };
        table.require_durable().map(|()| Registered::lock(&table).id)
    })?;
    pipelines::save(&spec, given, target_id).map(|()| None)
}

pub fn create(mut given: Arguments) -> Reply {
    let name: String = given.take("name")?;
    require(&[(
        !name.trim().is_empty() && name.len() <= 255,
        "a pipeline's name must have from 1 to 255 bytes",
        "Give another.",
    )])?;
    let (source, target) = (given.take("source")?, table_name(&given.take::<String>("target")?)?);
    // Temporary tables are the caller's, and come last.
    let path = "SELECT pg_catalog.concat_ws(', ', pg_catalog.string_agg(pg_catalog.quote_ident(name), ', '), 'pg_temp')
                FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) name WHERE NOT pg_catalog.starts_with(name, 'pg_temp')";
    let (pipeline, search_path) = (Some(PipelineId { id: 0, name, has_target: false }), Some(sql(path).value()));
    save(Spec { pipeline, search_path, ..Spec::new(source, target, given.rest()?) }, &given.0)
}

pub fn lock(given: &mut Arguments, argument: &str) -> Result<(Spec, i64)> {
    let id = pipelines::find(&given.take::<String>(argument)?)?.pipeline_id().expect("a pipeline");
    Ok((pipelines::lock(id)?, id))
}

pub fn alter(mut given: Arguments) -> Reply {
    let (_, id) = lock(&mut given, "name")?;
    let (mut spec, mut options) = pipelines::lock_with_options(id)?;
    if let Some(source) = given.take("source")? {
        spec.source = source;
        if catalog::watermarks::read::<serde_json::Value>(id).is_some() {
            pg::notice("the watermark stays: to load rows that the source has gained below it, call etl.reset");
        }
        catalog::staging::forget(id);
        kept::discard(id);
    }
    if let Some(target) = given.take::<Option<String>>("target")? {
        spec.target = table_name(&target)?;
    }
    let known = serde_json::to_value(Options::default()).expect("plain data");
    for name in given.take::<Option<Vec<String>>>("reset")?.into_iter().flatten() {
        if known.get(&name).is_none() || given.0.contains_key(&name) {
            let why = if known.get(&name).is_none() { "there is no such option" } else { "it is also given a value" };
            return Err(Fault::BadArgument.error(format!("cannot reset \"{name}\": {why}")));
        }
        options.shift_remove(&name);
    }
    options.extend(given.0);
    spec.options = Arguments(options.clone()).rest()?;
    if !spec.keeps_fetch() {
        kept::discard(id);
    }
    save(spec, &options)?;
    schedules::refuse_cycle(id).map(|()| None)
}

pub fn remove(mut given: Arguments) -> Reply {
    let (spec, id) = lock(&mut given, "name")?;
    schedules::remove(&spec, id);
    catalog::schedules::drop_with_pipeline(id);
    catalog::staging::forget(id);
    pipelines::remove(id);
    Ok(None)
}

fn files_of(spec: &Spec) -> Result<&Files> {
    match &spec.source {
        Source::Files(source) => Ok(source),
        _ => Err(Fault::BadArgument.error("the pipeline does not read files")),
    }
}

pub fn skip_file(mut given: Arguments) -> Reply {
    let ((spec, _), path) = (lock(&mut given, "pipeline")?, given.take::<String>("path")?);
    outside_a_run(&spec, |start| files::skip(start, files_of(&spec)?, &path))
}

/// For a call that looks at the source as a run would.
pub fn outside_a_run(spec: &Spec, work: impl FnOnce(&Start) -> Result<()>) -> Reply {
    let start =
        Start { spec, request: &Request::default(), id: 0, started: Utc::now(), progress: Progress::new(None, 0) };
    let done = as_owner(spec, || work(&start));
    crate::pg::end_progress();
    done.map(|()| None)
}

pub fn forget_file(mut given: Arguments) -> Reply {
    let ((spec, id), path) = (lock(&mut given, "pipeline")?, given.take::<String>("path")?);
    match ledger::forget(id, Some(files::below(files_of(&spec)?, &path))) {
        0 => Err(Fault::Unknown
            .error(format!("the ledger has no file \"{path}\""))
            .hint("etl.loaded_files lists their paths.")),
        _ => Ok(None),
    }
}

pub fn set_watermark(mut given: Arguments) -> Reply {
    let ((spec, _), value) = (lock(&mut given, "pipeline")?, given.take::<String>("value")?);
    match &spec.source.query() {
        Some(source) if spec.source.import() == Import::Incremental => {
            outside_a_run(&spec, |start| query::set_watermark(start, source, &value))
        }
        _ => Err(Fault::BadArgument
            .error("the pipeline has no watermark")
            .hint("Only a query or an API with a cursor and import => 'incremental' has one.")),
    }
}

pub fn reset(mut given: Arguments) -> Reply {
    let (spec, id) = lock(&mut given, "pipeline")?;
    let would_double = as_owner(&spec, || {
        let table = Table::open(&spec.target, false)?;
        let appends = target::resolve_mode(&spec, table.as_ref())?.0 == Mode::Append && !spec.repeats_rows();
        Ok::<_, etl_fetch::Error>(
            appends && spec.options.file_column.is_none() && table.is_some_and(|table| !table.is_empty()),
        )
    })?;
    let request: Request = given.rest()?;
    if spec.source.query().is_some() {
        let mut watermark = query::Watermark::read(id);
        watermark.reset(request.force || !would_double);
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
