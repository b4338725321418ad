//! The command of `--notify`. It gets each event as data, on its standard input and in variables.

use std::io::stderr;
use std::process::Stdio;
use std::time::Duration;

use etl_fetch::{Fault, Result};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

const TIME_LIMIT: Duration = Duration::from_secs(30);

/// The system limits the size of a variable. Standard input has the whole text.
const MAX_VARIABLE_CHARS: usize = 4000;

pub async fn send(command: &str, event: &Value, summary: &str) -> Result<()> {
    let field = |name: &str| match &event[name] {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    };
    let variables = [
        ("ETL_RUN_ID", field("run_id")),
        ("ETL_PIPELINE", field("pipeline")),
        ("ETL_STATUS", field("status")),
        ("ETL_ERROR", field("error")),
        ("ETL_SUMMARY", summary.into()),
    ];
    let mut shell = Command::new("sh");
    shell.envs(variables.map(|(name, value)| (name, value.chars().take(MAX_VARIABLE_CHARS).collect::<String>())));
    // Standard output is kept for the events themselves.
    shell.args(["-c", command]).stdin(Stdio::piped()).stdout(stderr()).kill_on_drop(true);
    let run = async {
        let mut child = shell.spawn()?;
        // A command need not read its input.
        let _ = child.stdin.as_mut().expect("piped").write_all(format!("{event}\n").as_bytes()).await;
        child.wait().await
    };
    let why = match tokio::time::timeout(TIME_LIMIT, run).await {
        Ok(Ok(status)) if status.success() => return Ok(()),
        Ok(Ok(status)) => status.to_string(),
        Ok(Err(error)) => error.to_string(),
        Err(_) => format!("it took over {} seconds", TIME_LIMIT.as_secs()),
    };
    Err(Fault::Postgres(*b"38000").error(format!("the command of --notify failed: {why}")))
}
