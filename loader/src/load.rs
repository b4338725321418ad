//! `etl-loader load`: uploads one file and calls `etl.load` on it, in one transaction.

use bytes::BytesMut;
use clap::Args;
use clap::builder::PossibleValuesParser;
use etl_fetch::format::Format;
use etl_fetch::{Fault, Result};
use postgres_protocol::escape::escape_identifier;
use tokio_postgres::Client;
use tokio_postgres::types::{self, IsNull, ToSql, Type, to_sql_checked};

use crate::in_flight::InFlight;
use crate::output::Output;
use crate::session::{Session, from_first_statement, from_server};
use crate::source::Source;

#[derive(Args)]
pub struct Load {
    /// A file, the URL of one (https://, s3://, sftp://, ...), or - for standard input
    #[arg(value_name = "FILE|URL|-")]
    source: String,

    /// A file with a line [LOCATION] that the URL is under, and below it lines such as password = ...
    #[arg(long, value_name = "FILE")]
    secrets: Option<std::path::PathBuf>,

    /// The table, as SQL would name it; it is created if missing
    #[arg(long, value_name = "TABLE")]
    into: String,

    /// The key's columns, separated by commas [default: the table's primary key]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    key: Vec<String>,

    /// upsert, insert_new, append, replace or replace_partitions [default: upsert with a key, else append]
    #[arg(long)]
    mode: Option<String>,

    /// The column that says which of two rows is newer
    #[arg(long, value_name = "COLUMN")]
    order_by: Option<String>,

    /// For times that name no zone [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,

    /// Lift the guards, such as that against emptying the table
    #[arg(long)]
    force: bool,

    /// Any other argument of etl.load, such as on_missing=delete
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value)]
    option: Vec<(String, String)>,

    /// [default: by the file's extension]
    #[arg(long, value_parser = PossibleValuesParser::new(Format::NAMES))]
    format: Option<String>,

    /// An argument of that format, such as date_order=DMY
    #[arg(long, value_name = "NAME=VALUE", value_parser = name_and_value, requires = "format")]
    format_option: Vec<(String, String)>,
}

fn name_and_value(text: &str) -> std::result::Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, value)| (name.into(), value.into())).ok_or("expected NAME=VALUE")
}

impl Load {
    /// Returns the row of `etl.load` as JSON.
    pub async fn run(&self, database: &str, output: &Output) -> Result<String> {
        let session = Session::open(database, output).await?;
        let client = &session.client;
        let work = async {
            let (sql, values) = self.call();
            // Preparing first finds a wrong option before anything is sent.
            let load = client.prepare(&sql).await.map_err(from_first_statement).map_err(|error| match error.fault {
                Fault::Postgres(code) if &code == b"42883" => error.hint("Check the name of each option."),
                _ => error,
            })?;
            let location = upload(client, Source::open(&self.source, self.secrets.clone()).await?, output).await?;
            output.working(format!("Loading into {}", self.into));
            let parameters: Vec<&(dyn ToSql + Sync)> =
                [&location as _].into_iter().chain(values.iter().map(|value| &**value)).collect();
            Ok(client.query_one(&load, &parameters).await.map_err(from_server)?.get(0))
        };
        session.transaction(work).await
    }

    /// The statement, whose `$1` is the upload, and its other parameters. What was not given keeps the server's default.
    fn call(&self) -> (String, Vec<Box<dyn ToSql + Sync>>) {
        let mut values: Vec<Box<dyn ToSql + Sync>> = Vec::new();
        let mut named = |name: &str, value: Box<dyn ToSql + Sync>| {
            values.push(value);
            format!("{} => ${}", escape_identifier(name), values.len() + 1)
        };
        let literal = |value: &String| Box::new(Literal(value.clone()));

        let format = self.format.as_ref().map_or(String::new(), |format| {
            let options: Vec<_> = self.format_option.iter().map(|(name, value)| named(name, literal(value))).collect();
            format!(", format => etl.{format}({})", options.join(", "))
        });
        let mut arguments = vec![format!("etl.files($1::text{format})"), named("target", literal(&self.into))];
        if !self.key.is_empty() {
            let key: Vec<String> = self.key.iter().map(|column| column.trim().into()).collect();
            arguments.push(named("key", Box::new(key)));
        }
        if self.force {
            arguments.push(named("force", Box::new(true)));
        }
        let flags = [("mode", &self.mode), ("order_by", &self.order_by), ("timezone", &self.timezone)];
        arguments.extend(flags.iter().filter_map(|(name, value)| Some(named(name, literal(value.as_ref()?)))));
        arguments.extend(self.option.iter().map(|(name, value)| named(name, literal(value))));
        (format!("SELECT pg_catalog.row_to_json(run)::text FROM etl.load({}) AS run", arguments.join(", ")), values)
    }
}

/// Returns the location by which the server knows the file.
async fn upload(client: &Client, mut source: Source, output: &Output) -> Result<String> {
    let statement = &client.prepare("SELECT etl.upload($1::text, $2::bytea)").await.map_err(from_server)?;
    let name = &source.entry.name();
    output.sending(name, source.entry.size);
    let mut in_flight = InFlight::new();
    while let Some(chunk) = source.next_chunk().await? {
        let call = async move {
            let row = client.query_one(statement, &[name, &chunk]).await.map_err(from_server)?;
            output.sent(chunk.len());
            Ok(row.get(0))
        };
        in_flight.add(call).await?;
    }
    Ok(in_flight.finish().await?.expect("a source has at least one chunk"))
}

/// A parameter that the server reads as it would a quoted literal, whatever the argument's type.
#[derive(Debug)]
struct Literal(String);

impl ToSql for Literal {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn std::error::Error + Sync + Send>> {
        out.extend_from_slice(self.0.as_bytes());
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> types::Format {
        types::Format::Text
    }

    to_sql_checked!();
}
