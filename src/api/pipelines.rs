//! Making, changing and removing pipelines.

use etl_fetch::{Fault, Result};

use super::{Arguments, Reply, schedules};
use crate::catalog::pipelines::{self, Given};
use crate::catalog::targets::Registered;
use crate::catalog::{kept, staging, versions, watermarks};
use crate::pg::{self, sql};
use crate::run::{as_owner, start_afresh_after_drop};
use crate::source;
use crate::source::query::Watermark;
use crate::spec::{Import, Mode, OnBadFile, Options, PipelineId, Source, Spec, require};
use crate::target::{self, Table, types};

/// What can be known before a run.
pub fn validate(spec: &mut Spec) -> Result<()> {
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
        let (mode, _) = target::resolve_mode(spec, table.as_ref())?;
        table.iter().try_for_each(|table| types::require_declared(options, table))?;
        source::validate(spec)?;
        // It is a bound, and holds. But who sets it may be waiting for deletes.
        if ![Options::default().max_delete, 1.0].contains(&options.max_delete) && !may_delete(options, mode) {
            pg::notice(
                "max_delete limits nothing, as no row is deleted without on_missing, delete_marker or a mode that replaces",
            );
        }
        Ok(())
    })
}

fn may_delete(options: &Options, mode: Mode) -> bool {
    match mode {
        Mode::Replace | Mode::ReplacePartitions => true,
        Mode::Append => options.file_column.is_some(),
        Mode::Upsert | Mode::InsertNew => options.needs_snapshot() || options.delete_marker.is_some(),
    }
}

fn save(mut spec: Spec, given: &Given) -> Result<()> {
    validate(&mut spec)?;
    let target_id = as_owner(&spec, || {
        let Some(table) = Table::open(&spec.target, true)? else { return Ok(None) };
        // From now on this is its target, whatever became of the last.
        spec.pipeline.iter().for_each(|pipeline| start_afresh_after_drop(pipeline, Some(&table)));
        table.require_durable().map(|()| Registered::lock(&table).id)
    })?;
    pipelines::save(&spec, given, target_id)
}

pub fn create(mut given: Arguments) -> Reply {
    let pipeline = Some(PipelineId { name: given.new_name("pipeline")?, ..PipelineId::default() });
    let spec = Spec::new(given.take("source")?, given.table("target")?, given.rest()?);
    // Temporary tables are the caller's, and come last.
    let path = "SELECT pg_catalog.concat_ws(', ', pg_catalog.string_agg(pg_catalog.quote_ident(name), ', '), 'pg_temp')
                FROM pg_catalog.unnest(pg_catalog.current_schemas(false)) name WHERE NOT pg_catalog.starts_with(name, 'pg_temp')";
    save(Spec { pipeline, search_path: Some(sql(path).value()), ..spec }, &given.0).map(|()| None)
}

fn leave_source(pipeline_id: i64, old: &Source, new: &Source) {
    if watermarks::read::<serde_json::Value>(pipeline_id).is_some() {
        pg::notice("the watermark stays: to load rows that the source has gained below it, call etl.reset");
    }
    let has_watermark = |source: &Source| source.query().map(|_| source.import() == Import::Incremental);
    if (has_watermark(old), has_watermark(new)) == (Some(false), Some(true)) && versions::has_any(pipeline_id) {
        Watermark::note_uncounted(pipeline_id);
    }
    staging::forget(pipeline_id);
    kept::discard(pipeline_id);
}

pub fn alter(mut given: Arguments) -> Reply {
    let (mut spec, id) = given.locked_pipeline("name")?;
    if let Some(source) = given.take("source")? {
        leave_source(id, &spec.source, &source);
        spec.source = source;
    }
    spec.target = given.optional_table("target")?.unwrap_or(spec.target);
    let mut options = pipelines::given(id);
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
    let (spec, id) = given.locked_pipeline("name")?;
    schedules::remove(&spec, id);
    staging::forget(id);
    pipelines::remove(id);
    Ok(None)
}
