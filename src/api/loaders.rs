//! The functions that only `etl-loader` calls.

use super::memory::outside_a_run;
use super::{Arguments, Reply, as_text};
use crate::catalog::staging;
use crate::pg::Call;
use crate::source::{Fetch, Purpose, bridge};
use crate::spec::{OnOverlap, require};

/// Fetches what a run would, and stores no row.
pub fn stage(mut given: Arguments) -> Reply {
    let (spec, id) = given.locked_pipeline("pipeline")?;
    let hint = "The server reads it by itself. Call etl.reload, or give the source via_loader => true.";
    require(&[(spec.source.is_via_loader(), "the pipeline's source is not via_loader", hint)])?;
    outside_a_run(&spec, |start| {
        let table = crate::run::open_target(&spec)?;
        let mut fetch = Fetch::new(start, table.as_ref(), Purpose::Load)?;
        if spec.options.on_overlap == OnOverlap::Combine && start.has_files() && !fetch.parts().is_empty() {
            crate::run::rehearse(start, &mut fetch, table.as_ref())?;
        }
        staging::keep(id, start.started);
        Ok(())
    })
}

pub fn calls(mut given: Arguments) -> Reply {
    as_text(bridge::attend(&given.take::<Vec<String>>("allowed")?, given.take("serves")?))
}

pub fn questions(mut given: Arguments) -> Reply {
    Ok(Some(staging::open_questions(given.take("transfer")?)))
}

pub fn send(call: &Call, mut given: Arguments) -> Reply {
    staging::add_bytes(given.take("question")?, call.bytes()?).map(|()| None)
}

pub fn reply(mut given: Arguments) -> Reply {
    staging::set_reply(given.take("transfer")?, given.take("question")?, &given.take::<String>("reply")?);
    Ok(None)
}
