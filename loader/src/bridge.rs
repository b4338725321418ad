//! Stands by for runs of `via_loader` pipelines, and carries their questions and the answers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use etl_fetch::bridge::{Call, Question, Reply};
use etl_fetch::{Cancel, Fault, Result};
use futures_util::StreamExt;
use futures_util::future::{AbortHandle, abortable};
use futures_util::stream::FuturesUnordered;
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::types::ToSql;

use crate::allow::Allowed;
use crate::answer::{Answerer, Piece};
use crate::in_flight::InFlight;
use crate::output::Output;
use crate::session::{CONNECTION_FAILED, INTERRUPTED, Session, from_first_statement, from_server};

/// Between signs of life.
const PULSE: Duration = Duration::from_secs(1);

const REPLY: &str = "SELECT etl._loader_reply($1, $2, $3)";

pub struct Bridge<'a> {
    database: &'a str,
    allowed: &'a Allowed,
    output: &'a Output,
    /// The one backend that it works for, if there is one.
    serves: Option<i32>,
    pub bytes_sent: AtomicU64,
}

/// Stops a transfer's thread when the transfer is dropped.
struct Stopper(Cancel);

impl Drop for Stopper {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

impl<'a> Bridge<'a> {
    pub fn new(database: &'a str, allowed: &'a Allowed, output: &'a Output, serves: Option<i32>) -> Self {
        Self { database, allowed, output, serves, bytes_sent: AtomicU64::new(0) }
    }

    /// From here on, runs know of this loader.
    pub async fn open(&self) -> Result<Session> {
        let session = self.listen().await?;
        self.calls(&session.client).await.map(|_| session)
    }

    async fn listen(&self) -> Result<Session> {
        let session = Session::open(self.database, self.output).await?;
        let setup = "SET default_transaction_isolation = 'read committed'; LISTEN etl_loaders";
        session.client.batch_execute(setup).await.map_err(from_server).map(|()| session)
    }

    /// It also clears away what ended runs have left.
    pub async fn calls(&self, client: &Client) -> Result<HashMap<i64, Call>> {
        let allowed = self.allowed.locations();
        let calls: Vec<_> = ask(client, "SELECT etl._loader_calls($1, $2)", &[&allowed, &self.serves]).await?;
        Ok(calls.into_iter().collect())
    }

    /// Serves each run on a connection of its own, until `session` fails.
    pub async fn serve(&self, session: &mut Session) -> Result<Infallible> {
        let mut transfers = FuturesUnordered::new();
        let mut handles = HashMap::<i64, AbortHandle>::new();
        let mut failures = HashMap::<i64, String>::new();
        loop {
            let calls = self.calls(&session.client).await?;
            failures.retain(|id, _| calls.contains_key(id));
            // It is the reply to whatever the run has asked, or asks later. The run reports it.
            for (id, failure) in &failures {
                session.client.execute(REPLY, &[id, &None::<i64>, failure]).await.map_err(from_server)?;
            }
            handles.extract_if(|id, _| !calls.contains_key(id)).for_each(|(_, handle)| handle.abort());
            for (id, call) in calls {
                handles.entry(id).or_insert_with(|| {
                    let (transfer, handle) = abortable(async move { (id, self.transfer(id, call).await) });
                    transfers.push(transfer);
                    handle
                });
            }
            tokio::select! {
                woken = wake(&mut session.notifications) => woken?,
                Some(ended) = transfers.next() => if let Ok((id, Err(error))) = ended {
                    failures.insert(id, serde_json::to_string(&Reply::Err(error)).expect("plain data"));
                }
            }
        }
    }

    async fn transfer(&self, id: i64, call: Call) -> Result<Infallible> {
        let stopper = Stopper(Cancel::default());
        let name = call.pipeline.clone();
        let mut answerer = Answerer::new(call.clone(), self.allowed.connection(&call)?.clone(), stopper.0.clone());
        let mut session = self.listen().await?;
        let (batches, asked) = std::sync::mpsc::channel::<(Vec<(i64, Question)>, mpsc::Sender<_>)>();
        // Nothing waits for this thread, so a stalled source cannot hold up the exit.
        std::thread::spawn(move || {
            for (questions, pieces) in asked {
                let send = |id, piece| pieces.blocking_send(Ok((id, piece))).map_err(|_| INTERRUPTED.error(""));
                let answered = answerer.answer_all(questions, &send);
                drop(answered.or_else(|error| pieces.blocking_send(Err(error))));
            }
        });
        if self.serves.is_some() {
            self.output.sending(&name, None);
        }
        loop {
            let questions: Vec<_> = ask(&session.client, "SELECT etl._loader_questions($1)", &[&id]).await?;
            if questions.is_empty() {
                wake(&mut session.notifications).await?;
                continue;
            }
            let (sender, pieces) = mpsc::channel(2);
            batches
                .send((questions, sender))
                .map_err(|_| Fault::Postgres(*b"XX000").error("the loader has panicked"))?;
            self.send(&session.client, id, pieces).await?;
        }
    }

    /// Each piece commits by itself, so that the run can take it while the next is on its way.
    async fn send(&self, client: &Client, id: i64, mut pieces: mpsc::Receiver<Result<(i64, Piece)>>) -> Result<()> {
        let send = &client.prepare("SELECT etl._loader_send($1, $2)").await.map_err(from_server)?;
        let reply = &client.prepare(REPLY).await.map_err(from_server)?;
        let mut in_flight = InFlight::new();
        while let Some((question_id, piece)) = pieces.recv().await.transpose()? {
            let call = async move {
                let done = match piece {
                    Piece::Reply(text) => client.execute(reply, &[&id, &question_id, &text]).await,
                    Piece::Bytes(bytes) => {
                        self.bytes_sent.fetch_add(bytes.len() as u64, Ordering::Relaxed);
                        self.output.sent(bytes.len());
                        client.execute(send, &[&question_id, &bytes]).await
                    }
                };
                done.map_err(from_server)
            };
            in_flight.add(call).await?;
        }
        in_flight.finish().await.map(drop)
    }
}

/// Waits until some run has asked something, or for a pulse.
async fn wake(notifications: &mut mpsc::UnboundedReceiver<String>) -> Result<()> {
    match timeout(PULSE, notifications.recv_many(&mut Vec::new(), usize::MAX)).await {
        Ok(0) => Err(CONNECTION_FAILED.error("lost the connection to the server")),
        _ => Ok(()),
    }
}

/// For a statement that gives JSON.
async fn ask<T: DeserializeOwned>(client: &Client, query: &str, values: &[&(dyn ToSql + Sync)]) -> Result<T> {
    let row = client.query_one(query, values).await.map_err(from_first_statement)?;
    serde_json::from_str(row.get(0)).map_err(|error| {
        Fault::BadArgument
            .error(format!("cannot understand the server: {error}"))
            .hint("Use an etl-loader of the same version as the extension.")
    })
}
