//! etl-loader runs where the data is, and moves its bytes to a server that has pg_etl.

mod alert;
mod allow;
mod answer;
mod bridge;
mod conninfo;
mod docs;
mod in_flight;
mod load;
mod output;
mod session;
mod source;
mod stage;
mod status;
mod tokens;
mod watch;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use output::Output;

const EXAMPLES: &str = "\
Examples:
  etl-loader -d shop load leads.csv --into leads --key id
  etl-loader -d shop run invoices --allow /srv/exports
  etl-loader -d shop watch --allow /srv/exports";

/// Loads files into PostgreSQL, and runs and watches its pipelines, through the extension pg_etl
#[derive(Parser)]
#[command(version, after_help = format!("{EXAMPLES}\n\n{}", output::EXIT_CODES))]
struct Arguments {
    /// A postgresql:// URL, keyword=value settings or a database's name; the PG* variables fill in the rest
    #[arg(short, long, global = true, value_name = "URL")]
    database: Option<String>,

    /// Print the result, or the error, as one line of JSON
    #[arg(long, global = true)]
    json: bool,

    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Merge one file into a table, all or nothing
    Load(load::Load),
    /// Copy what is new for a via_loader pipeline into staging, for the next etl.reload
    Stage(stage::Stage),
    /// Run a via_loader pipeline, and send it what is new
    Run(stage::Run),
    /// Run pipelines as they fall due, and report each run's end, until stopped
    Watch(watch::Watch),
    /// Show how each pipeline is doing, and exit with 1 if any is failing or overdue
    Status(status::Status),
    /// Write the manual pages, and completions for bash, zsh and fish
    WriteDocs(docs::Docs),
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    let output = Output::new(arguments.json);
    let database = arguments.database.unwrap_or_default();
    let result = match arguments.command {
        Command::Load(load) => load.run(&database, &output).await.map(|run| output.loaded(&run)),
        Command::Stage(stage) => stage.run(&database, &output).await,
        Command::Run(run) => run.run(&database, &output).await,
        Command::Watch(watch) => watch.run(&database, &output).await,
        Command::Status(status) => status.run(&database, &output).await,
        Command::WriteDocs(docs) => docs.run(Arguments::command()).map(|()| ExitCode::SUCCESS),
    };
    output.finish(result)
}
