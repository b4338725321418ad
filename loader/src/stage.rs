//! `etl-loader stage` and `etl-loader run`: one call on the server, with the bridge standing by for it.

use std::process::ExitCode;

use clap::Args;
use etl_fetch::{Fault, Result};
use indicatif::HumanBytes;
use serde_json::json;
use tokio_postgres::Row;
use tokio_postgres::types::ToSql;

use crate::allow::Allow;
use crate::bridge::Bridge;
use crate::output::Output;
use crate::session::{Session, from_server};

#[derive(Args)]
pub struct Stage {
    /// A pipeline with a via_loader source
    pipeline: String,

    #[command(flatten)]
    allow: Allow,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    stage: Stage,

    /// Read from this time or cursor on, loaded before or not
    #[arg(long, allow_hyphen_values = true)]
    since: Option<String>,

    /// Read up to, but not including, this time or cursor
    #[arg(long, allow_hyphen_values = true)]
    until: Option<String>,

    /// Lift the guards, such as that against emptying the table
    #[arg(long)]
    force: bool,
}

impl Stage {
    pub async fn run(&self, database: &str, output: &Output) -> Result<ExitCode> {
        let (_, bytes) = self.call(database, output, "SELECT etl._stage($1)", &[&self.pipeline]).await?;
        let json = json!({"status": "staged", "pipeline": self.pipeline, "bytes": bytes});
        output.print(&json.to_string(), || format!("Staged {}: {} sent", self.pipeline, HumanBytes(bytes)));
        Ok(ExitCode::SUCCESS)
    }

    /// Gives the statement's row, and how many bytes were sent for it.
    async fn call(
        &self,
        database: &str,
        output: &Output,
        sql: &str,
        values: &[&(dyn ToSql + Sync)],
    ) -> Result<(Row, u64)> {
        let allowed = self.allow.read()?;
        if allowed.is_empty() {
            return Err(Fault::BadArgument.error("the loader may not read anything").hint("Give --allow LOCATION."));
        }
        let session = Session::open(database, output).await?;
        let client = &session.client;
        client.batch_execute("SET default_transaction_isolation = 'read committed'").await.map_err(from_server)?;
        let pid = client.query_one("SELECT pg_catalog.pg_backend_pid()", &[]).await.map_err(from_server)?.get(0);
        let bridge = Bridge::new(database, &allowed, output, Some(pid));
        let mut standby = bridge.open().await?;
        let work = async {
            tokio::select! {
                row = client.query_one(sql, values) => row.map_err(from_server),
                Err(lost) = bridge.serve(&mut standby) => Err(lost),
            }
        };
        let row = session.transaction(work).await;
        if row.is_err() {
            // What was sent can be cleared away only once the transaction is over. Else the next loader does it.
            drop(standby);
            let clear = async { (client.batch_execute("ROLLBACK").await, bridge.calls(client).await) };
            drop(tokio::time::timeout(std::time::Duration::from_secs(3), clear).await);
        }
        Ok((row?, bridge.bytes_sent.into_inner()))
    }
}

impl Run {
    pub async fn run(&self, database: &str, output: &Output) -> Result<ExitCode> {
        let reload = "SELECT pg_catalog.row_to_json(run)::text FROM etl.reload($1, $2::text, $3::text, $4) run";
        let values: [&(dyn ToSql + Sync); 4] = [&self.stage.pipeline, &self.since, &self.until, &self.force];
        self.stage.call(database, output, reload, &values).await.map(|(row, _)| output.loaded(row.get(0)))
    }
}
