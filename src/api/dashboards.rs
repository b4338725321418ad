//! Adding and removing dashboards.

use etl_fetch::Fault;

use super::{Arguments, Reply};
use crate::catalog::dashboards::{self, Dashboard};
use crate::dashboard;
use crate::spec::require;

pub fn add(mut given: Arguments) -> Reply {
    let (pipeline, id) = given.pipeline("pipeline")?;
    let name = given.new_name("dashboard")?;
    let fields: Vec<String> = given.take("fields")?;
    let are_named = fields.iter().all(|field| !field.trim().is_empty());
    require(&[(are_named, "the name of a field cannot be empty", "Leave it out.")])?;
    let view = given.optional_table("refresh")?;
    view.iter().try_for_each(|view| dashboard::view(&name, view, pipeline.owner).map(drop))?;
    let taken = Fault::Taken.error(format!("the pipeline already has a dashboard \"{name}\""));
    let added = dashboards::add(id, &Dashboard { name, view }, &fields);
    added.then_some(None).ok_or(taken.hint("Drop it first, with etl.drop_dashboard."))
}

pub fn remove(mut given: Arguments) -> Reply {
    let (_, id) = given.pipeline("pipeline")?;
    let name: String = given.take("name")?;
    let unknown = Fault::Unknown.error(format!("the pipeline has no dashboard \"{name}\""));
    dashboards::remove(id, &name).then_some(None).ok_or(unknown.hint("etl.dashboards lists them."))
}
