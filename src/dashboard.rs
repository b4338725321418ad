//! What a run that changed its table does for the pipeline's dashboards. Their fields are judged in `check`.

use etl_fetch::{Fault, Result};
use pgrx::pg_sys::Oid;

use crate::catalog::dashboards::{self, Dashboard, View};
use crate::pg::{self, sql};
use crate::run::with_own_settings;
use crate::spec::{Spec, TableName};
use crate::statements::qualified;

/// The materialized view of a dashboard, if the pipeline's owner can refresh it.
pub fn view(dashboard: &str, name: &TableName, owner: Oid) -> Result<View> {
    let cannot = |fault: Fault, why: &str, hint: &str| {
        Err(fault.error(format!("cannot refresh \"{}\" for dashboard \"{dashboard}\": {why}", name.name)).hint(hint))
    };
    match dashboards::view(name, owner) {
        None => cannot(Fault::Unknown, "it does not exist", "Create it again, or use etl.drop_dashboard."),
        Some(View { is_materialized: false, .. }) => {
            cannot(Fault::BadArgument, "it is not a materialized view", "Only those need a refresh. Leave refresh out.")
        }
        Some(View { is_owned: false, .. }) => {
            cannot(Fault::Denied, "the pipeline's owner does not own it", "Use ALTER MATERIALIZED VIEW ... OWNER TO.")
        }
        Some(view) => Ok(view),
    }
}

pub fn refresh_all(spec: &Spec) -> Result<()> {
    let all = spec.pipeline_id().map(dashboards::of).unwrap_or_default();
    for (at, Dashboard { name, view: wanted }) in all.iter().enumerate() {
        if let Some(wanted) = wanted.as_ref().filter(|_| all[..at].iter().all(|earlier| earlier.view != *wanted)) {
            let view = view(name, wanted, spec.owner)?;
            // REFRESH would wait for another's with its snapshot already taken, and then leave out that run's rows.
            pg::lock_against_writers(view.oid.into());
            let how = if view.is_concurrent { "CONCURRENTLY" } else { "" };
            let refresh = sql(format!("REFRESH MATERIALIZED VIEW {how} {}", qualified(wanted)));
            // REFRESH restricts itself, and cannot work under a restriction that is there already.
            pg::as_role(spec.owner, false, || with_own_settings(spec, || refresh.run()));
        }
        sql("SELECT pg_notify('etl_dashboards', $1)").privileged().arg(name).run();
    }
    Ok(())
}
