//! Adding and removing dashboards.

use etl_fetch::Fault;

use super::definitions::table_name;
use super::{Arguments, Reply};
use crate::catalog::dashboards::{self, Dashboard};
use crate::catalog::pipelines;
use crate::dashboard;
use crate::spec::require;

pub fn add(mut given: Arguments) -> Reply {
    let pipeline = pipelines::find(&given.take::<String>("pipeline")?)?;
    let (name, fields) = (given.take::<String>("name")?, given.take::<Vec<String>>("fields")?);
    require(&[
        (
            !name.trim().is_empty() && name.len() <= 255,
            "a dashboard's name must have from 1 to 255 bytes",
            "Give another.",
        ),
        (fields.iter().all(|field| !field.trim().is_empty()), "the name of a field cannot be empty", "Leave it out."),
    ])?;
    let view = given.take::<Option<String>>("refresh")?.map(|view| table_name(&view)).transpose()?;
    view.iter().try_for_each(|view| dashboard::view(&name, view, pipeline.owner).map(drop))?;
    match dashboards::add(pipeline.pipeline_id().expect("a pipeline"), &Dashboard { name: name.clone(), view }, &fields)
    {
        true => Ok(None),
        false => Err(Fault::Taken
            .error(format!("the pipeline already has a dashboard \"{name}\""))
            .hint("Drop it first, with etl.drop_dashboard.")),
    }
}

pub fn remove(mut given: Arguments) -> Reply {
    let (pipeline, name) = (pipelines::find(&given.take::<String>("pipeline")?)?, given.take::<String>("name")?);
    let unknown = Fault::Unknown.error(format!("the pipeline has no dashboard \"{name}\""));
    let removed = dashboards::remove(pipeline.pipeline_id().expect("a pipeline"), &name);
    removed.then_some(None).ok_or(unknown.hint("etl.dashboards lists them."))
}
