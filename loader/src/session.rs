//! A connection to the server, whose notices are shown and whose statements Ctrl-C cancels.

use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use etl_fetch::postgres::Mode;
use etl_fetch::{Error, Fault, Result};
use postgres_openssl::MakeTlsConnector;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio_postgres::error::DbError;
use tokio_postgres::{AsyncMessage, Client, Connection, NoTls, Socket};

use crate::conninfo::{self, Server};
use crate::output::Output;

/// SQLSTATE of an operator's intervention, which no statement of the server's ends with.
pub const INTERRUPTED: Fault = Fault::Postgres(*b"57000");
pub const OUTCOME_UNKNOWN: Fault = Fault::Postgres(*b"08007");
pub const CONNECTION_FAILED: Fault = Fault::Postgres(*b"08006");

pub struct Session {
    pub client: Client,
    /// Payloads on the channels that it listens to. It ends with the connection.
    pub notifications: UnboundedReceiver<String>,
    tls: Option<MakeTlsConnector>,
}

impl Session {
    /// Connects to the first of the named servers that will have it.
    pub async fn open(database: &str, output: &Output) -> Result<Session> {
        let mut failure = None;
        for server in conninfo::servers(database)? {
            // Making a connector reads all of the system's certificates.
            let tls = (server.tls.mode != Mode::Disable).then(|| server.tls.connector()).transpose()?;
            let attempt = async {
                match &tls {
                    Some(tls) => server.config.connect(tls.clone()).await.map(|pair| listen(pair, output)),
                    None => server.config.connect(NoTls).await.map(|pair| listen(pair, output)),
                }
            };
            // The client's own limit covers only the first packet, not a server that then says nothing.
            let patience = server.config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
            failure = Some(match tokio::time::timeout(patience, attempt).await {
                Ok(Ok((client, notifications))) => return Ok(Session { client, notifications, tls }),
                Ok(Err(error)) if error.as_db_error().is_some() => from_server(error),
                Ok(Err(error)) => not_connected(&server, &cause(&error)),
                Err(_) => not_connected(&server, "it did not answer in time"),
            });
        }
        Err(failure.expect("there is always a server to try"))
    }

    /// Runs `work` in one transaction. Until the commit is sent, an interruption leaves nothing behind.
    pub async fn transaction<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let mut interruption = pin!(interruption());
        let work = async {
            self.client.batch_execute("BEGIN").await.map_err(from_server)?;
            work.await
        };
        let done = tokio::select! {
            biased;
            () = &mut interruption => {
                self.cancel().await;
                return Err(INTERRUPTED.error("interrupted; nothing was loaded"));
            }
            done = work => done?,
        };
        // Now only the server knows the outcome, so its answer is awaited even after an interruption.
        let mut commit = pin!(self.client.batch_execute("COMMIT"));
        let committed = tokio::select! {
            committed = &mut commit => committed,
            () = interruption => {
                self.cancel().await;
                commit.await
            }
        };
        committed.map(|()| done).map_err(|error| match error.as_db_error() {
            Some(_) => from_server(error),
            None => OUTCOME_UNKNOWN
                .error("lost the connection during the commit")
                .hint("Look in etl.runs to see whether the load took place."),
        })
    }

    /// If this fails, the transaction still rolls back, once the server finds the connection closed.
    pub async fn cancel(&self) {
        let token = self.client.cancel_token();
        let request = async {
            match &self.tls {
                Some(tls) => token.cancel_query(tls.clone()).await,
                None => token.cancel_query(NoTls).await,
            }
        };
        let _ = tokio::time::timeout(Duration::from_secs(3), request).await;
    }
}

pub async fn interruption() {
    let [mut interrupt, mut terminate] =
        [SignalKind::interrupt(), SignalKind::terminate()].map(|kind| signal(kind).expect("these can be caught"));
    tokio::select! {
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
}

fn listen<T>(
    (client, mut connection): (Client, Connection<Socket, T>),
    output: &Output,
) -> (Client, UnboundedReceiver<String>)
where
    T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let output = output.clone();
    let (sender, notifications) = unbounded_channel();
    tokio::spawn(async move {
        while let Some(Ok(message)) = poll_fn(|context| connection.poll_message(context)).await {
            match message {
                AsyncMessage::Notice(notice) => output.message(notice.severity(), &report(&notice)),
                AsyncMessage::Notification(notification) => drop(sender.send(notification.payload().into())),
                _ => {}
            }
        }
    });
    (client, notifications)
}

fn report(error: &DbError) -> Error {
    let fault = Fault::Postgres(error.code().code().as_bytes().try_into().unwrap_or(*b"XX000"));
    let (detail, hint) = (error.detail().map(String::from), error.hint().map(String::from));
    Error { fault, message: error.message().into(), detail, hint }
}

pub fn from_server(error: tokio_postgres::Error) -> Error {
    match error.as_db_error() {
        Some(error) => report(error),
        None => CONNECTION_FAILED.error(format!("could not talk to the server: {}", cause(&error))),
    }
}

/// With a hint if the extension is missing, or the role may not use it.
pub fn from_first_statement(error: tokio_postgres::Error) -> Error {
    let error = from_server(error);
    match &error.fault.sqlstate() {
        b"3F000" | b"42P01" => error.hint("Run CREATE EXTENSION pg_etl in this database."),
        b"42501" => error.hint("Have etl_user granted to this role."),
        _ => error,
    }
}

/// The client's own messages name only the kind of fault.
pub fn cause(error: &tokio_postgres::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn not_connected(server: &Server, why: &str) -> Error {
    let (fault, hint) = if why.contains("password missing") {
        (Fault::Postgres(*b"28P01"), "Put the password in ~/.pgpass or PGPASSWORD.")
    } else if why.contains("certificate") || why.contains("TLS") {
        (Fault::Postgres(*b"28000"), "Name the server's authority with sslrootcert, or choose another sslmode.")
    } else {
        (CONNECTION_FAILED, "Check that it runs, and what -d or the PG* variables say.")
    };
    fault.error(format!("could not connect to the server at {}: {why}", server.name)).hint(hint)
}
