//! Adding and removing checks.

use etl_fetch::Fault;

use super::{Arguments, Reply};
use crate::catalog::checks;
use crate::check::{Action, Check, Rule};
use crate::pg;
use crate::run::as_owner;
use crate::spec::require;
use crate::target::Table;

pub fn add(mut given: Arguments) -> Reply {
    let (pipeline, id) = given.pipeline("pipeline")?;
    let name: String = given.take("name")?;
    let action = given.take::<Option<Action>>("action")?.unwrap_or_default();
    let rules =
        "Give one of required_columns, not_null, unique_columns, min_rows, max_rows, condition and query, by name.";
    let is_empty = |value: &serde_json::Value| {
        value.as_array().is_some_and(Vec::is_empty) || value.as_str().is_some_and(|sql| sql.trim().is_empty())
    };
    require(&[
        (given.0.len() == 1, "a check has exactly one rule", rules),
        (!given.0.values().any(is_empty), "a check's rule cannot be empty", rules),
    ])?;
    let rule: Rule = given.rest()?;
    require(&[(
        action != Action::Reject || rule.judges_rows(),
        "action => 'reject' needs a rule about single rows",
        "Use not_null or condition, or another action.",
    )])?;
    let table = Table::open(&pipeline.target, false)?.filter(Table::is_open);
    match pg::attempt(|| as_owner(&pipeline, || rule.try_on(table.as_ref()))) {
        Err(error) if error.fault.sqlstate() == *b"42601" => {
            return Err(error.fault.error(format!("check \"{name}\" is not valid SQL: {}", error.message)));
        }
        // The column may be yet to come, so this is no error.
        Err(error) if table.is_some() => {
            let message = format!("check \"{name}\" would fail every run as the table is now: {}", error.message);
            pg::warn(&error.fault.error(message).hint("If it is mistyped, drop it with etl.drop_check."));
        }
        _ => {}
    }
    let taken = Fault::Taken.error(format!("the pipeline already has a check \"{name}\""));
    let added = checks::add(id, &Check { name, action, rule, is_dashboard: false });
    added.then_some(None).ok_or(taken.hint("Drop it first, with etl.drop_check."))
}

pub fn remove(mut given: Arguments) -> Reply {
    let (_, id) = given.pipeline("pipeline")?;
    let name: String = given.take("name")?;
    let unknown = Fault::Unknown.error(format!("the pipeline has no check \"{name}\""));
    checks::remove(id, &name).then_some(None).ok_or(unknown.hint("etl.checks lists them."))
}
