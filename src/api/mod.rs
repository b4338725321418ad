//! The SQL functions. Each only packs its arguments, and hands them on.

mod checks;
mod connections;
mod dashboards;
mod definitions;
mod loaders;
mod runs;
mod schedules;

use etl_fetch::format::Format;
use etl_fetch::{Error, Fault, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use crate::pg::Call;
use crate::source::upload;
use crate::spec::{self, Api, Source};

/// The text of the function's result. A function that returns a set emits its rows instead.
type Reply = Result<Option<String>>;

pub fn dispatch(call: &mut Call) -> Reply {
    let mut given = Arguments(call.arguments());
    match call.function.clone().as_str() {
        "_source_in" => source(Source::from_text(&given.take::<String>("source")?)?),
        "_format_in" => format(&given.take::<String>("format")?),
        "files" => source(Source::Files(given.rest()?)),
        "query" => source(Source::Query(given.rest()?)),
        "api" | "salesforce" | "zoho_crm" | "zoho_bigin" | "zoho_creator" | "zoho_analytics" | "dataiku" => {
            let mut common: Map<_, _> = given.take_all(&Api::ARGUMENTS)?;
            common.insert("app".into(), serde_json::json!({ &call.function: given.0 }));
            // An error's path would lead through the wrapping, which the user did not write.
            let bare = |error: Error| Error {
                message: error.message.replace(&format!("app.{}.", call.function), ""),
                ..error
            };
            source(Source::Api(Arguments(common).rest().map_err(bare)?))
        }
        "upload" => upload::append(&given.take::<String>("name")?, call.bytes()?).map(Some),
        "_stage" => loaders::stage(given),
        "_loader_calls" => loaders::calls(given),
        "_loader_questions" => loaders::questions(given),
        "_loader_send" => loaders::send(call, given),
        "_loader_reply" => loaders::reply(given),
        "_validate_connection" => connections::validate(given),
        "test_connection" => connections::test(given),
        "create_pipeline" => definitions::create(given),
        "alter_pipeline" => definitions::alter(given),
        "drop_pipeline" => definitions::remove(given),
        "skip_file" => definitions::skip_file(given),
        "forget_file" => definitions::forget_file(given),
        "reset" => definitions::reset(given),
        "watermark" => crate::catalog::watermarks::shown(&given.take::<String>("pipeline")?),
        "set_watermark" => definitions::set_watermark(given),
        "add_check" => checks::add(given),
        "drop_check" => checks::remove(given),
        "add_dashboard" => dashboards::add(given),
        "drop_dashboard" => dashboards::remove(given),
        "schedule" => schedules::schedule(given),
        "schedule_after" => schedules::schedule_after(given),
        "unschedule" => schedules::unschedule(given),
        "pause" | "resume" => schedules::set_paused(given, call.function == "pause"),
        "next_runs" => schedules::next_runs(call, given),
        "run_due" => schedules::run_due(call),
        "_running" => schedules::running(call),
        "retry" => runs::retry(call, given),
        "reload" => runs::reload(call, given),
        "backfill" => runs::backfill(call, given),
        "load" | "upsert" | "replace_partitions" => runs::load(call, given),
        "deduplicate" => runs::deduplicate(call, given),
        "undo" => runs::undo(call, given),
        "preview" => runs::preview(call, given),
        "changes" | "as_of" => runs::read_history(call, given),
        "since" | "until" => Ok(runs::bound(call)),
        other => Err(Fault::Unknown
            .error(format!("this pg_etl library has no function \"{other}\""))
            .hint("Run ALTER EXTENSION pg_etl UPDATE.")),
    }
}

/// The arguments that are not NULL.
pub struct Arguments(Map<String, Value>);

impl Arguments {
    /// An `Option` may be NULL.
    fn take<T: DeserializeOwned>(&mut self, name: &str) -> Result<T> {
        match self.0.shift_remove(name) {
            Some(value) => spec::parse::<std::collections::HashMap<String, T>>(serde_json::json!({ name: value }))
                .map(|mut one| one.remove(name).expect("just put in")),
            None => serde_json::from_value(Value::Null)
                .map_err(|_| Fault::BadArgument.error(format!("{name} cannot be NULL"))),
        }
    }

    /// Takes those of `names` that were given, as a struct with such fields.
    fn take_all<T: DeserializeOwned>(&mut self, names: &[&str]) -> Result<T> {
        spec::parse(Value::Object(names.iter().filter_map(|name| self.0.shift_remove_entry(*name)).collect()))
    }

    fn rest<T: DeserializeOwned>(&self) -> Result<T> {
        spec::parse(Value::Object(self.0.clone()))
    }
}

fn as_text(value: impl Serialize) -> Reply {
    Ok(Some(serde_json::to_string(&value).expect("plain data")))
}

fn source(source: Source) -> Reply {
    source.validate()?;
    as_text(source)
}

fn format(text: &str) -> Reply {
    let value = serde_json::from_str(text).map_err(|_| {
        Fault::BadArgument.error("invalid format").hint("Use etl.csv(), etl.json(), etl.excel() or etl.parquet().")
    })?;
    let format: Format = spec::parse(value)?;
    format.validate()?;
    as_text(format)
}
