//! `etl-loader status`: prints `etl.status`, and tells a monitor by its exit code whether all is well.

use std::process::ExitCode;

use clap::Args;
use etl_fetch::{Fault, Result};
use tokio_postgres::types::Type;

use crate::output::Output;
use crate::session::{Session, from_first_statement};

const HEADER: [&str; 6] = ["pipeline", "state", "last_success", "next_run", "watermark", "reason"];

const STATUS: &str = "
    SELECT pg_catalog.row_to_json(s)::text, healthy, ARRAY[
        pipeline, state, to_char(last_success, 'YYYY-MM-DD HH24:MI:SSOF'), to_char(next_run, 'YYYY-MM-DD HH24:MI:SSOF'), watermark,
        concat_ws('; ', step || coalesce(': ' || files || ' files, ' || pg_size_pretty(bytes) || ', ' || rows || ' rows', ''), reason)]
    FROM etl.status s WHERE $1::text[] = '{}' OR pipeline = ANY ($1) ORDER BY pipeline";

#[derive(Args)]
pub struct Status {
    /// [default: all that the role may see]
    #[arg(value_name = "PIPELINE")]
    pipelines: Vec<String>,
}

impl Status {
    pub async fn run(&self, database: &str, output: &Output) -> Result<ExitCode> {
        let session = Session::open(database, output).await?;
        // In one round trip, since a pooler may give each to another server.
        let rows = session
            .client
            .query_typed(STATUS, &[(&self.pipelines, Type::TEXT_ARRAY)])
            .await
            .map_err(from_first_statement)?;
        let cells = |cells: Vec<Option<String>>| cells.into_iter().map(Option::unwrap_or_default).collect();
        let lines: Vec<Vec<String>> = rows.iter().map(|row| cells(row.get(2))).collect();
        if let Some(name) = self.pipelines.iter().find(|&name| lines.iter().all(|line| line[0] != *name)) {
            return Err(Fault::Unknown.error(format!("pipeline \"{name}\" does not exist")));
        } else if rows.is_empty() {
            let none = Fault::Unknown.error("this role sees no pipeline in this database");
            output.message("WARNING", &none.hint("A member of pg_monitor sees all."));
        }
        let json = rows.iter().map(|row| row.get(0)).collect::<Vec<&str>>().join(",");
        output.print(&format!("[{json}]"), || {
            table([HEADER.map(String::from).into()].into_iter().chain(lines).collect())
        });
        Ok(if rows.iter().all(|row| row.get(1)) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn table(lines: Vec<Vec<String>>) -> String {
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max().unwrap_or_default();
    let widths: Vec<_> = (0..HEADER.len()).map(width).collect();
    let padded = |(cell, &width): (&String, &usize)| {
        cell.replace(char::is_control, " ") + &" ".repeat(width - cell.chars().count() + 2)
    };
    let line = |cells: &Vec<String>| cells.iter().zip(&widths).map(padded).collect::<String>().trim_end().to_owned();
    lines.iter().map(line).collect::<Vec<_>>().join("\n")
}
