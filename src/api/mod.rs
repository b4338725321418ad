//! The SQL functions. Each only packs its arguments, and hands them on.

mod arguments;
mod checks;
mod connections;
mod dashboards;
mod loaders;
mod memory;
mod pipelines;
mod runs;
mod schedules;

use etl_fetch::api::App;
use etl_fetch::format::Format;
use etl_fetch::{Error, Fault, Result};
use serde::Serialize;
use serde_json::Map;

use crate::pg::Call;
use crate::source::upload;
use crate::spec::{self, Api, Source};
use arguments::Arguments;

/// The text of the function's result. A function that returns a set emits its rows instead.
type Reply = Result<Option<String>>;

pub fn dispatch(call: &mut Call) -> Reply {
    // It is called for each parcel on each shard, and has no time for its arguments' names.
    if call.function == "_unpack" {
        return crate::shards::unpack(call).map(|()| None);
    }
    let mut given = Arguments(call.arguments());
    match call.function.clone().as_str() {
        "_source_in" => source(Source::from_text(&given.take::<String>("source")?)?),
        "_format_in" => format(&given.take::<String>("format")?),
        "files" => source(Source::Files(given.rest()?)),
        "query" => source(Source::Query(given.rest()?)),
        name if App::NAMES.contains(&name) => app(name, given),
        "upload" => upload::append(&given.take::<String>("name")?, call.bytes()?).map(Some),
        "_stage" => loaders::stage(given),
        "_loader_calls" => loaders::calls(given),
        "_loader_questions" => loaders::questions(given),
        "_loader_send" => loaders::send(call, given),
        "_loader_reply" => loaders::reply(given),
        "_validate_connection" => connections::validate(given),
        "test_connection" => connections::test(given),
        "create_pipeline" => pipelines::create(given),
        "alter_pipeline" => pipelines::alter(given),
        "drop_pipeline" => pipelines::remove(given),
        "skip_file" => memory::skip_file(given),
        "forget_file" => memory::forget_file(given),
        "reset" => memory::reset(given),
        "watermark" => crate::catalog::watermarks::shown(&given.take::<String>("pipeline")?),
        "set_watermark" => memory::set_watermark(given),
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

fn as_text(value: impl Serialize) -> Reply {
    Ok(Some(serde_json::to_string(&value).expect("plain data")))
}

fn source(source: Source) -> Reply {
    source.validate()?;
    as_text(source)
}

fn app(name: &str, mut given: Arguments) -> Reply {
    let mut common: Map<_, _> = given.take_all(&Api::ARGUMENTS)?;
    common.insert("app".into(), serde_json::json!({ name: given.0 }));
    // An error's path would lead through the wrapping, which the user did not write.
    let bare = |error: Error| Error { message: error.message.replace(&format!("app.{name}."), ""), ..error };
    source(Source::Api(Arguments(common).rest().map_err(bare)?))
}

fn format(text: &str) -> Reply {
    let value = serde_json::from_str(text).map_err(|_| {
        Fault::BadArgument.error("invalid format").hint("Use etl.csv(), etl.json(), etl.excel() or etl.parquet().")
    })?;
    let format: Format = spec::parse(value)?;
    format.validate()?;
    as_text(format)
}
