//! Answers a run's questions from the source. It runs on a thread of its own, and knows nothing of pipelines.

use std::collections::HashMap;

use etl_fetch::bridge::{Answer, Call, Question, Reply};
use etl_fetch::postgres::{Server, Session};
use etl_fetch::store::{self, Entry, Store, changed_while_read};
use etl_fetch::{Access, Cancel, Connection, Fault, Location, Result};

use crate::source::in_chunks;

pub enum Piece {
    Bytes(Vec<u8>),
    Reply(String),
}

/// Takes a piece of the answer to the question with that id.
type Sender<'a> = &'a (dyn Fn(i64, Piece) -> Result<()> + Sync);
type Bytes<'a> = &'a mut dyn FnMut(Vec<u8>) -> Result<()>;

/// Sends the bytes that `answer` gives, and then the reply that counts them.
fn reply(id: i64, send: Sender, answer: impl FnOnce(Bytes) -> Result<Answer>) -> Result<()> {
    let mut size = 0;
    let answer = answer(&mut |bytes| {
        size += bytes.len() as u64;
        send(id, Piece::Bytes(bytes))
    })?;
    send(id, Piece::Reply(serde_json::to_string(&Reply::Ok((answer, size))).expect("plain data")))
}

pub struct Answerer {
    call: Call,
    connection: Connection,
    cancel: Cancel,
    /// The store, and what it has listed: no other file is opened, whatever is asked for.
    listed: Option<(Box<dyn Store>, HashMap<String, Entry>)>,
    session: Option<Session>,
}

impl Answerer {
    pub fn new(call: Call, connection: Connection, cancel: Cancel) -> Self {
        Self { call, connection, cancel, listed: None, session: None }
    }

    /// Files are fetched several at a time, and whatever else in turn.
    pub fn answer_all(&mut self, questions: Vec<(i64, Question)>, send: Sender) -> Result<()> {
        let mut files = Vec::new();
        for (id, question) in questions {
            match question {
                Question::Open { path, unless, .. } => files.push((id, path, unless)),
                question => reply(id, send, |bytes| self.answer(question, bytes))?,
            }
        }
        let Some((_, path, _)) = files.first() else { return Ok(()) };
        let (store, entries) = self.listed.as_ref().ok_or_else(|| changed_while_read(path))?;
        store::in_parallel(
            store.width().min(self.call.parallel_downloads),
            files,
            &self.cancel,
            |(id, path, unless), cancel| {
                reply(id, send, |bytes| {
                    let entry = entries.get(&path).ok_or_else(|| changed_while_read(&path))?;
                    let Some(download) = store.open(entry, unless.as_deref(), cancel)? else {
                        return Ok(Answer::Unchanged);
                    };
                    let file = download.entry().clone();
                    in_chunks(download, bytes).map(|()| Answer::Opened(file))
                })
            },
        )
    }

    fn answer(&mut self, question: Question, send: Bytes) -> Result<Answer> {
        match question {
            Question::List => self.list(),
            Question::Open { .. } => unreachable!("files are answered together"),
            Question::Columns(query) => self.query(|session| session.columns(&query)).map(Answer::Columns),
            // As a subquery it cannot end the read-only transaction.
            Question::Texts(query) => {
                self.query(|session| session.texts(&format!("SELECT * FROM ({query}\n) r"))).map(Answer::Texts)
            }
            Question::Copy(query) => {
                // What prepares as a statement by itself cannot reach outside the brackets of COPY.
                self.query(|session| session.columns(&query).and_then(|_| session.copy_lines(&query, send)))?;
                self.session = None;
                Ok(Answer::Copied)
            }
        }
    }

    fn location(&self) -> Result<Location> {
        self.call.location.as_deref().map_or(Ok(self.connection.url.clone()), Location::parse)
    }

    fn list(&mut self) -> Result<Answer> {
        let access = Access {
            connection: Some(self.connection.clone()),
            anywhere: false,
            timeout: self.call.timeout,
            ..Access::UNRESTRICTED
        };
        let store = store::at(&self.location()?, access)?;
        let listing = store.list(&self.cancel)?;
        let files = listing.entries.clone();
        let answer = Answer::Listed { is_folder: listing.is_folder, has_created_time: store.has_created_time(), files };
        self.listed = Some((store, listing.entries.into_iter().map(|entry| (entry.path.clone(), entry)).collect()));
        Ok(answer)
    }

    fn query<T>(&mut self, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let session = self.session.take().map_or_else(|| self.server()?.connect(&self.cancel), Ok)?;
        let outcome = work(&session);
        match outcome {
            Ok(_) => self.session = Some(session),
            Err(_) => session.abandon(),
        }
        outcome
    }

    fn server(&self) -> Result<Server> {
        let connection = Connection { url: self.location()?, ..self.connection.clone() };
        if !connection.options.contains_key("user") {
            return Err(Fault::BadArgument
                .error(format!("the loader has no user for \"{}\"", connection.url))
                .hint("Put one in the URL of --allow, or in the file of --secrets."));
        }
        let Call { timezone, timeout, max_row_bytes, .. } = self.call.clone();
        // Its user chose both the server and the sign-in.
        Ok(Server {
            name: connection.url.to_string(),
            connection,
            is_superuser: true,
            timezone,
            timeout,
            max_row_bytes,
        })
    }
}
