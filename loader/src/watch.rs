//! `etl-loader watch`: calls `etl.run_due` on one connection, and reports what has happened from another.

use std::collections::{BTreeSet, HashSet};
use std::convert::Infallible;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use clap::Args;
use etl_fetch::{Fault, Result};
use futures_util::future::OptionFuture;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row};

use crate::alert;
use crate::allow::{Allow, Allowed};
use crate::bridge::Bridge;
use crate::output::{Output, summary};
use crate::session::{CONNECTION_FAILED, Session, from_first_statement, from_server, interruption};

/// Between calls of `etl.run_due`, and between tries to connect.
const PAUSE: Duration = Duration::from_secs(1);

/// Between looks at `etl.status`, which also show that the server is still there.
const HEARTBEAT: Duration = Duration::from_secs(5);

/// How long the server may take to answer one of those.
const PATIENCE: Duration = Duration::from_secs(60);

/// How many runs are remembered, so that none is reported twice.
const MEMORY: usize = 100_000;

const RUNS: &str = "
    WITH retried AS MATERIALIZED (SELECT last_run_id AS run_id, retry_at FROM etl.status WHERE retry_at IS NOT NULL)
    SELECT pg_catalog.row_to_json(r)::text FROM (
        SELECT *, CASE WHEN status = 'failed' THEN (SELECT retry_at FROM retried WHERE run_id = runs.run_id) END AS retry_at
        FROM etl.runs) r";

const OVERDUE: &str = "
    SELECT pg_catalog.json_build_object('pipeline', pipeline, 'status', 'overdue', 'error', reason)::text, pipeline
    FROM etl.status WHERE overdue ORDER BY pipeline";

#[derive(Args)]
pub struct Watch {
    /// A shell command for each run that ends and each pipeline that falls overdue. It gets the event as JSON on its
    /// standard input, and in ETL_RUN_ID, ETL_PIPELINE, ETL_STATUS, ETL_ERROR and ETL_SUMMARY
    #[arg(long, value_name = "COMMAND")]
    notify: Option<String>,

    /// Report only overdue pipelines, and failures that will not be retried
    #[arg(long)]
    only_problems: bool,

    #[command(flatten)]
    allow: Allow,
}

/// What outlasts a connection.
struct Reporter<'a> {
    watch: &'a Watch,
    output: &'a Output,
    /// By the server's clock: when watching began, and when the server last answered.
    span: Option<(SystemTime, SystemTime)>,
    reported: BTreeSet<i64>,
    overdue: HashSet<String>,
}

impl Watch {
    pub async fn run(&self, database: &str, output: &Output) -> Result<ExitCode> {
        let mut reporter =
            Reporter { watch: self, output, span: None, reported: BTreeSet::new(), overdue: HashSet::new() };
        let allowed = self.allow.read()?;
        let mut scheduler = None;
        let watch = async {
            let mut last_error = None;
            loop {
                let before = reporter.span;
                let Err(error) = connected(database, &allowed, &mut scheduler, &mut reporter).await;
                // What never worked is a mistake to mend. What did is waited for.
                if reporter.span.is_none() {
                    return Err(error);
                } else if reporter.span != before || last_error.as_ref() != Some(&error) {
                    output.message("WARNING", &error.clone().hint("Trying again each second."));
                }
                last_error = Some(error);
                sleep(PAUSE).await;
            }
        };
        tokio::select! {
            biased;
            () = interruption() => {}
            failed = watch => return failed,
        }
        if let Some(session) = scheduler {
            session.cancel().await;
        }
        Ok(ExitCode::SUCCESS)
    }
}

/// Goes on until a connection fails. It takes two, since one that is busy with a call hears no notification.
async fn connected(
    database: &str,
    allowed: &Allowed,
    scheduler: &mut Option<Session>,
    reporter: &mut Reporter<'_>,
) -> Result<Infallible> {
    let output = reporter.output;
    let mut listener = Session::open(database, output).await?;
    let client = &scheduler.insert(Session::open(database, output).await?).client;
    let bridge = Bridge::new(database, allowed, output, None);
    let mut standby = if allowed.is_empty() { None } else { Some(bridge.open().await?) };
    reporter.begin(&listener.client).await?;
    tokio::select! {
        Some(lost) = OptionFuture::from(standby.as_mut().map(|session| bridge.serve(session))) => lost,
        lost = run_what_is_due(client, output) => lost,
        lost = reporter.listen(&mut listener) => lost,
    }
}

async fn run_what_is_due(client: &Client, output: &Output) -> Result<Infallible> {
    let mut last_error = None;
    loop {
        let error = client.batch_execute("CALL etl.run_due()").await.map_err(from_server).err();
        match &error {
            // After a failover, another of the hosts may be the primary.
            Some(error) if client.is_closed() || error.fault.sqlstate() == *b"25006" => return Err(error.clone()),
            Some(new) if error != last_error => output.message("WARNING", new),
            _ => {}
        }
        last_error = error;
        sleep(PAUSE).await;
    }
}

async fn ask(client: &Client, query: &str, parameters: &[&(dyn ToSql + Sync)]) -> Result<Vec<Row>> {
    let answer = timeout(PATIENCE, client.query(query, parameters)).await;
    answer.map_err(|_| CONNECTION_FAILED.error("the server did not answer in time"))?.map_err(from_first_statement)
}

impl Reporter<'_> {
    /// Starts to listen, and reports the runs that ended while there was no connection.
    async fn begin(&mut self, client: &Client) -> Result<()> {
        ask(client, "LISTEN etl_runs", &[]).await?;
        let now = ask(client, "SELECT now()", &[]).await?[0].get(0);
        let (began, answered) = self.span.unwrap_or((now, now));
        // A run commits a little after it ends.
        let since = began.max(answered - PATIENCE);
        let missed =
            ask(client, &format!("{RUNS} WHERE started_at + duration >= $1 ORDER BY run_id"), &[&since]).await?;
        self.span = Some((began, now));
        self.output.message("NOTICE", &Fault::Postgres(*b"00000").error("watching"));
        self.report_runs(missed).await;
        Ok(())
    }

    async fn listen(&mut self, session: &mut Session) -> Result<Infallible> {
        loop {
            let (now, beat) = (ask(&session.client, "SELECT now()", &[]).await?[0].get(0), Instant::now());
            let mut payloads = Vec::new();
            while let Some(left) = HEARTBEAT.checked_sub(beat.elapsed()) {
                if timeout(left, session.notifications.recv_many(&mut payloads, MEMORY)).await == Ok(0) {
                    return Err(CONNECTION_FAILED.error("lost the connection to the server"));
                }
                // Anyone may notify, so only the log is believed.
                let id = |payload: String| serde_json::from_str::<Value>(&payload).ok()?["run_id"].as_i64();
                let ids: Vec<_> = payloads.drain(..).filter_map(id).collect();
                self.report_runs(
                    ask(&session.client, &format!("{RUNS} WHERE run_id = ANY ($1) ORDER BY run_id"), &[&ids]).await?,
                )
                .await;
            }
            self.span = self.span.map(|(began, _)| (began, now));
            // This comes last, so that what was waiting for this very scheduler has been started.
            let overdue = ask(&session.client, OVERDUE, &[]).await?;
            let before = std::mem::replace(&mut self.overdue, overdue.iter().map(|row| row.get(1)).collect());
            for row in overdue.iter().filter(|row| !before.contains::<str>(row.get(1))) {
                self.report(&event(row)).await;
            }
        }
    }

    async fn report_runs(&mut self, rows: Vec<Row>) {
        for run in rows.iter().map(event) {
            let id = run["run_id"].as_i64().unwrap_or_default();
            if self.reported.contains(&id) {
                continue;
            }
            if !self.watch.only_problems || run["status"] == "failed" && run["retry_at"].is_null() {
                self.report(&run).await;
            }
            if self.reported.len() >= MEMORY {
                self.reported.pop_first();
            }
            self.reported.insert(id);
        }
    }

    async fn report(&self, event: &Value) {
        let subject = event["pipeline"].as_str().or(event["target"].as_str()).unwrap_or_default();
        let cause = event["error"].as_str().and_then(|error| error.lines().next()).unwrap_or_default();
        let what = match event["status"].as_str() {
            Some("overdue") => format!("Overdue: {cause}"),
            Some("failed") if event["retry_at"].is_null() => format!("Run {} failed: {cause}", event["run_id"]),
            Some("failed") => format!("Run {} failed, and will be retried: {cause}", event["run_id"]),
            _ => summary(event),
        };
        let line = format!("{subject}: {what}").replace(char::is_control, " ");
        self.output.print(&event.to_string(), || line.clone());
        if let Some(command) = &self.watch.notify
            && let Err(error) = alert::send(command, event, &line).await
        {
            self.output.message("WARNING", &error);
        }
    }
}

fn event(row: &Row) -> Value {
    serde_json::from_str(row.get(0)).expect("the server's JSON")
}
