//! Another PostgreSQL server. Nothing but a connection's own options says where, and as whom.

mod tls;

use std::pin::Pin;
use std::time::Duration;

use futures_util::StreamExt;
use postgres_openssl::MakeTlsConnector;
use tokio::task::JoinHandle;
use tokio_postgres::{Client, Config, CopyOutStream};

use crate::cancel::{SLICE, Waiter};
use crate::format::{BATCH_BYTES, Batch, CopyText};
use crate::{Cancel, Connection, Error, Fault, Location, Result, percent_decoded};
pub use tls::{Mode, Tls};

const CANCEL_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Server {
    /// Of the connection.
    pub name: String,
    pub connection: Connection,
    /// Whether the role may get in by this machine's address alone.
    pub is_superuser: bool,
    pub timezone: String,
    /// How long it may stay silent.
    pub timeout: Duration,
    pub max_row_bytes: usize,
}

/// One read-only transaction, in which each statement sees all that has committed. It is of no use after an error.
pub struct Session {
    server: Server,
    /// Present until dropped.
    client: Option<Client>,
    socket: JoinHandle<()>,
    tls: MakeTlsConnector,
    waiter: Waiter,
}

enum Gathered {
    Batch,
    /// All that was left of the result.
    Rest,
}

impl Server {
    fn option(&self, name: &str) -> Option<&str> {
        self.connection.option(name)
    }

    /// With no password yet.
    fn config(&self) -> Result<(Config, MakeTlsConnector)> {
        let name = &self.name;
        let url = match &self.connection.url {
            Location::Url(url) if self.connection.url.is_database() => url,
            _ => {
                let error = Fault::BadArgument.error(format!("connection \"{name}\" is not to a PostgreSQL server"));
                return Err(error.hint("A query needs one whose url is postgresql://host:5432/database."));
            }
        };
        let Some(user) = self.option("user").filter(|_| self.option("token").is_none()) else {
            return Err(Fault::BadArgument
                .error(format!("connection \"{name}\" needs a user mapping with a user, and no token"))
                .hint("Run: CREATE USER MAPPING FOR ... SERVER ... OPTIONS (user '...', password '...');"));
        };
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let authorities = self.option("sslrootcert").map(Into::into);
        let mode = Mode::of(host, self.option("sslmode"), authorities.is_some())?;
        let mut config = Config::new();
        config.host(host).port(url.port().unwrap_or(5432)).user(user).application_name("pg_etl");
        config.dbname(percent_decoded(url.path().trim_matches('/'))).ssl_mode(mode.negotiation());
        Ok((config, Tls { mode, authorities, certificate: None, key: None }.connector()?))
    }

    pub fn connect(&self, cancel: &Cancel) -> Result<Session> {
        let (mut config, tls) = self.config()?;
        let waiter = Waiter::new(cancel)?;
        let log_in =
            |config: &Config| waiter.wait(self.timeout, config.connect(tls.clone()))?.ok_or_else(|| self.silent());
        // The client does not tell whether it was asked for the password, so it first tries without.
        if !self.is_superuser && self.option("password_required") != Some("false") && log_in(&config)?.is_ok() {
            return Err(Fault::Denied
                .error(format!(
                    "permission denied to use connection \"{}\", whose server asks for no password",
                    self.name
                ))
                .detail("It would let any role in as any user, because it trusts this machine.")
                .hint(
                    "Make it ask for one in pg_hba.conf, or have a superuser add the option password_required 'false'.",
                ));
        }
        if let Some(password) = self.option("password") {
            config.password(password);
        }
        let (client, socket) = log_in(&config)?.map_err(|error| self.failed("connect to", &error))?;
        let socket = waiter.spawn(async { drop(socket.await) });
        let session = Session { server: self.clone(), client: Some(client), socket, tls, waiter };
        let begin = format!(
            "BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY; SET LOCAL TimeZone = '{}'; SET LOCAL DateStyle = 'ISO, YMD'; \
             SET LOCAL IntervalStyle = postgres; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = hex; \
             SET LOCAL standard_conforming_strings = on",
            self.timezone.replace('\'', "''")
        );
        session.wait(session.client().batch_execute(&begin))?;
        Ok(session)
    }

    fn silent(&self) -> Error {
        Fault::SourceUnavailable
            .error(format!("could not read from \"{}\": the server was silent for {:?}", self.name, self.timeout))
            .hint("Run again, or raise etl.network_timeout.")
    }

    /// `action` completes "could not ...".
    fn failed(&self, action: &str, error: &tokio_postgres::Error) -> Error {
        let message = |cause: &str| format!("could not {action} \"{}\": {cause}", self.name);
        let url = &self.connection.url;
        let Some(answer) = error.as_db_error() else {
            let causes = std::iter::successors(Some(error as &dyn std::error::Error), |&cause| cause.source());
            let cause = causes.last().expect("the error itself").to_string();
            let (fault, hint) = match error.to_string() {
                what if what.contains("TLS") => (Fault::SourceRefused, "Check its sslmode and sslrootcert."),
                what if what.contains("configuration") => (Fault::SourceRefused, "Check its user mapping."),
                _ => (Fault::SourceUnavailable, "Check that the server is up, and run again."),
            };
            return fault.error(message(&cause)).detail(format!("The connection is to {url}.")).hint(hint);
        };
        let code = answer.code().code();
        let (fault, hint) = match code.get(..2).unwrap_or_default() {
            "28" => (Fault::SourceRefused, "Check the user and password in its user mapping."),
            "3D" => (Fault::SourceMissing, "Check the database in its url."),
            "08" | "40" | "53" | "55" | "57" => (Fault::SourceUnavailable, "Run again later."),
            _ => (Fault::SourceRefused, answer.hint().unwrap_or("Check the query, which runs on that server.")),
        };
        let detail =
            format!("The server at {url} answered with SQLSTATE {code}. {}", answer.detail().unwrap_or_default());
        fault.error(message(answer.message())).detail(detail.trim_end()).hint(hint)
    }
}

impl Session {
    /// From now on, waits end when `cancel` says so.
    pub fn heed(&mut self, cancel: &Cancel) {
        self.waiter.heed(cancel);
    }

    fn client(&self) -> &Client {
        self.client.as_ref().expect("present until dropped")
    }

    fn wait<T>(&self, work: impl Future<Output = std::result::Result<T, tokio_postgres::Error>>) -> Result<T> {
        let done = self.waiter.wait(self.server.timeout, work)?.ok_or_else(|| self.server.silent())?;
        done.map_err(|error| self.server.failed("read from", &error))
    }

    /// The first column of each row, which is of type `text` and not NULL.
    pub fn texts(&self, query: &str) -> Result<Vec<String>> {
        self.wait(async { self.client().query_typed(query, &[]).await?.iter().map(|row| row.try_get(0)).collect() })
    }

    /// The name and type of each column, without running the query.
    pub fn columns(&self, query: &str) -> Result<Vec<(String, String)>> {
        let statement = self.wait(self.client().prepare(query))?;
        let type_name = |column: &tokio_postgres::Column| {
            format!("pg_catalog.format_type({}, {})", column.type_().oid(), column.type_modifier())
        };
        let types: Vec<_> = statement.columns().iter().map(type_name).collect();
        let types = self.texts(&format!("SELECT pg_catalog.unnest(ARRAY[{}]::text[])", types.join(", ")))?;
        Ok(statement.columns().iter().map(|column| column.name().to_owned()).zip(types).collect())
    }

    /// Streams the result.
    pub fn copy(&self, query: &str, mut decoder: CopyText, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        self.copy_lines(query, &mut |lines| emit(decoder.batch(lines)?))
    }

    /// Streams the result as COPY writes it, in pieces of whole lines.
    pub fn copy_lines(&self, query: &str, emit: &mut dyn FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let mut rows = Box::pin(self.wait(self.client().copy_out(&format!("COPY ({query}\n) TO STDOUT")))?);
        let mut lines = Vec::new();
        loop {
            let before = lines.len();
            lines.reserve((BATCH_BYTES * 9 / 8).saturating_sub(before));
            let gathered = self.waiter.wait(self.server.timeout, self.gather(&mut rows, &mut lines))?;
            match gathered.transpose()? {
                // The time-out is for silence, so rows that trickle in must not use it up.
                None if lines.len() > before => {}
                None => return Err(self.server.silent()),
                Some(Gathered::Batch) => emit(std::mem::take(&mut lines))?,
                Some(Gathered::Rest) if lines.is_empty() => return Ok(()),
                Some(Gathered::Rest) => return emit(lines),
            }
        }
    }

    async fn gather(&self, rows: &mut Pin<Box<CopyOutStream>>, lines: &mut Vec<u8>) -> Result<Gathered> {
        let most = self.server.max_row_bytes;
        while lines.len() < BATCH_BYTES {
            let Some(row) = rows.next().await else { return Ok(Gathered::Rest) };
            let row = row.map_err(|error| self.server.failed("read from", &error))?;
            if row.len() > most {
                let error = format!("a row from \"{}\" is larger than {most} bytes", self.server.name);
                return Err(Fault::TooLarge.error(error).hint("Raise etl.max_row_size."));
            }
            lines.extend_from_slice(&row);
        }
        Ok(Gathered::Batch)
    }

    /// Stops the statement that may still run there. A server notices a closed socket only when it has rows to send.
    pub fn abandon(mut self) {
        self.heed(&Cancel::default());
        drop(self.waiter.wait(CANCEL_PATIENCE, self.client().cancel_token().cancel_query(self.tls.clone())));
    }
}

impl Drop for Session {
    /// Says goodbye, or the server would log a lost connection.
    fn drop(&mut self) {
        self.client = None;
        self.heed(&Cancel::default());
        drop(self.waiter.wait(SLICE, &mut self.socket));
    }
}
