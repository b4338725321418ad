//! `etl._pipelines`.

use etl_fetch::{Error, Fault, Result};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::catalog;
use crate::pg;
use crate::spec::{self, Learned, PipelineId, Source, Spec, TableName};

/// The options that are not left to their defaults.
pub type Given = Map<String, Value>;

#[derive(Deserialize)]
struct Row {
    pipeline: Option<PipelineId>,
    owner: u32,
    search_path: Option<String>,
    source: Source,
    target: TableName,
    options: Value,
    learned: Learned,
}

/// A pipeline of a role that the caller is not a member of is as good as not there.
fn select(condition: &str, argument: impl serde::Serialize) -> Result<Option<Spec>> {
    let query = catalog(format!("{} AND {condition}", include_str!("pipeline.sql")));
    let spec = |Row { pipeline, owner, search_path, source, target, options, learned }| {
        Ok(Spec { pipeline, owner: owner.into(), search_path, source, target, options: spec::parse(options)?, learned })
    };
    query.arg(pg::current_role().to_u32()).arg(argument).row().map(spec).transpose()
}

pub(super) fn unknown(name: &str) -> Error {
    Fault::Unknown
        .error(format!("pipeline \"{name}\" does not exist"))
        .hint("etl.pipelines lists those that you may use.")
}

pub fn find(name: &str) -> Result<Spec> {
    select("p.name = $2", name)?.ok_or_else(|| unknown(name))
}

pub fn find_by_id(id: i64) -> Result<Spec> {
    select("p.id = $2::int8", id)?.ok_or_else(|| Fault::Unknown.error("the pipeline has been dropped"))
}

/// Waits for the pipeline's turn. It writes the row, so that a transaction whose snapshot is from before another run
/// gets a serialization failure instead of an old ledger.
pub fn lock(id: i64) -> Result<Spec> {
    catalog("UPDATE etl._pipelines SET id = id WHERE id = $1::int8").arg(id).run();
    find_by_id(id)
}

pub fn given(id: i64) -> Given {
    catalog("SELECT options FROM etl._pipelines WHERE id = $1::int8").arg(id).value()
}

/// Adds the pipeline if its id is 0.
pub fn save(spec: &Spec, given: &Given, target_id: Option<i64>) -> Result<()> {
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
