//! Where a query runs: here, or on the server of a connection.

use std::sync::{Arc, LazyLock, Mutex};

use chrono::{DateTime, Utc};
use etl_fetch::format::{CopyText, Kind};
use etl_fetch::postgres::{Server, Session};
use etl_fetch::{Cancel, Fault, Result};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::bridged::Bridged;
use super::stream::Stream;
use crate::decode::{Feed, Place, Reject, Sink, SqlFeed, Wanted, kind_of};
use crate::pg::{self, Column, RowSink, Spool, Sql, Val, oid, sql};
use crate::run::{Progress, Retry, Run, Start};
use crate::source::{Part, PartList, access};
use crate::spec::{Options, Query, Spec};

pub enum Database {
    Local,
    Remote(Arc<Remote>),
    Bridged(Box<Bridged>),
    /// The records of an API, as the table `fetched`, and when fetching them began.
    Fetched(Spool, DateTime<Utc>),
}

pub struct Remote {
    server: Server,
    /// Between statements.
    session: Mutex<Option<Session>>,
}

impl Remote {
    /// Gives the session back, unless the work failed.
    fn with_session<T>(&self, cancel: &Cancel, work: impl FnOnce(&Session) -> Result<T>) -> Result<(T, Session)> {
        let idle = self.session.lock().expect("held only to take or assign").take();
        let mut session = idle.map_or_else(|| self.server.connect(cancel), Ok)?;
        session.heed(cancel);
        match work(&session) {
            Ok(result) => Ok((result, session)),
            Err(error) => {
                session.abandon();
                Err(error)
            }
        }
    }

    fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let remote = self.clone();
        pg::offload(move |cancel| {
            let (answer, session) = remote.with_session(cancel, work)?;
            *remote.session.lock().expect("held only to take or assign") = Some(session);
            Ok(answer)
        })
    }

    /// The session ends with the last row.
    fn feed<'a>(self: &Arc<Self>, run: &'a Run<'a>, query: &str, columns: &[Column]) -> Box<dyn Feed + 'a> {
        let (remote, query, kinds) = (self.clone(), query.to_owned(), kinds(columns));
        let stream = Stream::new("The query", 0, move |cancel, emit| {
            remote.with_session(cancel, |session| session.copy(&query, CopyText::new(kinds.clone()), emit)).map(drop)
        });
        stream.feed(run, Some(columns))
    }
}

pub fn kinds(columns: &[Column]) -> Vec<(String, Kind)> {
    columns.iter().map(|column| (column.name.clone(), kind_of(column))).collect()
}

/// The types whose values name an object of their server.
static POINTER: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"^(reg[a-z]+|record|aclitem)(\[\])?$").expect("valid"));

/// A call of `etl.since` or `etl.until` is the first group. The rest matches what such text may be quoted in.
static RANGE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"\be'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\B\$\w*\$.*?\$\w*\$"#;
    Regex::new(&format!(r"(?is){quoted}|(\betl\s*\.\s*(?:since|until)\s*\((?:[^()]|\([^()]*\))*\))")).expect("valid")
});

impl Database {
    pub fn open(spec: &Spec, source: &Query) -> Result<Self> {
        let Some(name) = &source.connection else { return Ok(Database::Local) };
        let server = access::database(name, &spec.options.timezone)?;
        Ok(Database::Remote(Arc::new(Remote { server, session: Mutex::default() })))
    }

    pub fn is_local(&self) -> bool {
        matches!(self, Database::Local)
    }

    /// For a query that runs in this backend.
    fn here(&self, query: &str) -> Sql<'_> {
        if let Database::Fetched(spool, _) = self { sql(query).with("fetched", spool) } else { sql(query) }
    }

    /// Another server does not know the range, so it gets the values in place of the calls.
    pub fn with_range(&self, query: &str) -> String {
        let value = |found: &regex::Captures| match found.get(1) {
            Some(call) => {
                let literal = "pg_catalog.format('CAST(%L AS %s)', v, pg_catalog.pg_typeof(v))";
                sql(format!("SELECT {literal} FROM (SELECT {} AS v) bound", call.as_str())).value()
            }
            None => found[0].to_owned(),
        };
        match self {
            Database::Local | Database::Fetched(..) => query.into(),
            Database::Remote(_) | Database::Bridged(_) => RANGE_CALL.replace_all(query, value).into(),
        }
    }

    /// A type of another server that this one does not have, or that names an object there, arrives as text.
    pub fn columns(&self, query: &str) -> Result<Vec<Column>> {
        let query = query.to_owned();
        let columns = match self {
            Database::Local | Database::Fetched(..) => return Ok(self.here(&query).columns()),
            Database::Remote(remote) => remote.ask(move |session| session.columns(&query))?,
            Database::Bridged(bridged) => bridged.columns(query)?,
        };
        let local = |(name, sql_type): (String, String)| {
            let found =
                pg::attempt(|| Ok(Column::of_type(&name, &sql_type))).ok().filter(|_| !POINTER.is_match(&sql_type));
            found.unwrap_or_else(|| Column::new(&name, oid::TEXT))
        };
        Ok(columns.into_iter().map(local).collect())
    }

    /// Each row as a struct with fields of the same names.
    pub fn rows<T: DeserializeOwned>(&self, query: &str) -> Result<Vec<T>> {
        let as_json = format!("SELECT pg_catalog.to_json(r.*)::text FROM ({query}\n) r");
        let garbled =
            |error| Fault::SourceRefused.error(format!("the server did not answer as PostgreSQL does: {error}"));
        let rows = match self {
            Database::Local | Database::Fetched(..) => return Ok(self.here(query).rows()),
            Database::Remote(remote) => remote.ask(move |session| session.texts(&as_json))?,
            Database::Bridged(bridged) => bridged.texts(as_json)?,
        };
        rows.iter().map(|row| serde_json::from_str(row).map_err(garbled)).collect()
    }

    /// The first column of a query that gives one row.
    pub fn number(&self, query: &str) -> Result<Option<i64>> {
        #[derive(serde::Deserialize)]
        struct Row {
            value: Option<i64>,
        }
        Ok(self.rows::<Row>(&format!("SELECT ({query}\n) AS value"))?.pop().and_then(|row| row.value))
    }

    /// Rows that come through a loader must all be here before any is read.
    pub fn prepare(&self, start: &Start, query: &str) -> Result<()> {
        if let Database::Bridged(bridged) = self { bridged.fetch(start, query) } else { Ok(()) }
    }

    /// `columns` are those of `query`, which has been prepared.
    pub fn feed<'a>(&'a self, run: &'a Run<'a>, query: &str, columns: &[Column]) -> Box<dyn Feed + 'a> {
        match self {
            Database::Local | Database::Fetched(..) => Box::new(SqlFeed::new(run, self.here(query))),
            Database::Remote(remote) => remote.feed(run, query, columns),
            Database::Bridged(bridged) => bridged.feed(run, query, columns),
        }
    }

    /// The rows in the query's own columns and types.
    pub fn each(&self, start: &Start, query: &str, columns: &[Column], sink: RowSink) -> Result<()> {
        if let Database::Local | Database::Fetched(..) = self {
            return self.here(query).giving(columns).each(sink).map(drop);
        }
        self.prepare(start, query)?;
        // With none of the pipeline's options, each column is offered as it is.
        let options = Options { timezone: start.spec.options.timezone.clone(), ..Options::default() };
        let spec = &Spec { options, ..Spec::for_table(start.spec.target.clone()) };
        let start = &Start { spec, progress: Progress::new(start.spec.pipeline_id(), start.id), ..*start };
        let parts = PartList { list: vec![Part::default()], ..PartList::default() };
        let retry = Retry::default();
        let run = &Run::new(start, &parts, &retry);
        let own = |(offer, column): (usize, &Column)| Wanted {
            offer,
            column: column.clone(),
            is_chosen: false,
            awaits_values: false,
        };
        let mut feed = self.feed(run, query, columns);
        feed.shape()?;
        feed.read(&columns.iter().enumerate().map(own).collect::<Vec<_>>(), &mut Whole(sink))
    }
}

struct Whole<'a>(RowSink<'a>);

impl Sink for Whole<'_> {
    fn accept(&mut self, row: &[Val], _: Place) -> Result<()> {
        (self.0)(row)
    }

    fn reject(&mut self, reject: Reject, _: Option<&[Val]>) -> Result<()> {
        Err(reject.error.hint("The type differs on the two servers. Cast the column to text in the query."))
    }
}
