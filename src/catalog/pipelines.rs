//! `etl._pipelines`.

use etl_fetch::{Error, Fault, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::catalog;
use crate::pg;
use crate::spec::{self, Learned, PipelineId, Source, Spec, TableName};

#[derive(Deserialize)]
struct Row {
    id: i64,
    name: String,
    owner: u32,
    search_path: String,
    source: Source,
    has_target: bool,
    target: TableName,
    options: Value,
    learned: Learned,
}

/// A pipeline of a role that the caller is not a member of is as good as not there.
fn select(condition: &str, argument: impl serde::Serialize) -> Result<Option<(Spec, Map<String, Value>)>> {
    let query = catalog(format!("{} AND {condition}", include_str!("pipeline.sql")))
        .arg(pg::current_role().to_u32())
        .arg(argument);
    let Some(Row { id, name, owner, search_path, source, has_target, target, options, learned }) = query.row() else {
        return Ok(None);
    };
    let (pipeline, given) =
        (Some(PipelineId { id, name, has_target }), options.as_object().cloned().unwrap_or_default());
    let options = spec::parse(options)?;
    Ok(Some((
        Spec { pipeline, owner: owner.into(), search_path: Some(search_path), source, target, options, learned },
        given,
    )))
}

pub(super) fn unknown(name: &str) -> Error {
    Fault::Unknown
        .error(format!("pipeline \"{name}\" does not exist"))
        .hint("etl.pipelines lists those that you may use.")
}

pub fn find(name: &str) -> Result<Spec> {
    select("p.name = $2", name)?.map(|found| found.0).ok_or_else(|| unknown(name))
}

pub fn find_by_id(id: i64) -> Result<Spec> {
    lock_free(id).map(|found| found.0)
}

fn lock_free(id: i64) -> Result<(Spec, Map<String, Value>)> {
    select("p.id = $2::int8", id)?.ok_or_else(|| Fault::Unknown.error("the pipeline has been dropped"))
}

/// Waits for the pipeline's turn. It writes the row, so that a transaction whose snapshot is from before another run
/// gets a serialization failure instead of an old ledger.
pub fn lock(id: i64) -> Result<Spec> {
    lock_with_options(id).map(|found| found.0)
}

/// As `lock`, with the options as they were given.
pub fn lock_with_options(id: i64) -> Result<(Spec, Map<String, Value>)> {
    catalog("UPDATE etl._pipelines SET id = id WHERE id = $1::int8").arg(id).run();
    lock_free(id)
}

/// Adds the pipeline if its id is 0. `given` are the options that are not left to their defaults.
pub fn save(spec: &Spec, given: &Map<String, Value>, target_id: Option<i64>) -> Result<()> {
    let pipeline = spec.pipeline.as_ref().expect("a pipeline");
    let saved = catalog(include_str!("save_pipeline.sql"))
        .arg(pipeline.id)
        .arg(&pipeline.name)
        .arg(spec.owner.to_u32())
        .arg(&spec.search_path)
        .arg(&spec.source)
        .arg(spec.source.shown()?)
        .arg(target_id)
        .arg(&spec.target.schema)
        .arg(&spec.target.name)
        .arg(given)
        .arg(&spec.options)
        .arg(spec.repeats_rows());
    match saved.run() {
        0 => Err(Fault::Taken
            .error(format!("pipeline \"{}\" already exists", pipeline.name))
            .hint("Change it with etl.alter_pipeline.")),
        _ => Ok(()),
    }
}

pub fn remove(id: i64) {
    catalog("SELECT etl._drop_pipeline($1::int8)").arg(id).run();
}

pub fn set_target(id: i64, target_id: i64) {
    catalog("UPDATE etl._pipelines SET target_id = $2::int8 WHERE id = $1::int8").arg(id).arg(target_id).run();
}

pub fn save_learned(id: i64, learned: &Learned) {
    catalog("UPDATE etl._pipelines SET learned = $2::jsonb WHERE id = $1::int8").arg(id).arg(learned).run();
}

pub fn forget_source(id: i64) {
    catalog("SELECT etl._forget_source($1::int8)").arg(id).run();
}
