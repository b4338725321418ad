//! Where a query runs: here, or on the server of a connection.

use std::sync::{Arc, LazyLock, Mutex};

use chrono::{DateTime, Utc};
use etl_fetch::format::{Batch, CopyText, Kind};
use etl_fetch::postgres::{Server, Session};
use etl_fetch::value::Spelling;
use etl_fetch::{Cancel, Fault, Result};
use regex::Regex;
use serde::de::DeserializeOwned;

use super::bridged::Bridged;
use crate::decode::{CellFeed, Feed, Parts, Place, Reject, Sink, SqlFeed, Wanted, kind_of};
use crate::pg::{self, Column, RowSink, Spool, Sql, Val, oid, sql};
use crate::run::{Progress, Retry, Run, Start};
use crate::settings;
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
    fn with_session<T>(&self, cancel: &Cancel, is_last: bool, work: impl FnOnce(&Session) -> Result<T>) -> Result<T> {
        let idle = || self.session.lock().expect("held only to take or assign");
        let open = idle().take();
        let mut session = open.map_or_else(|| self.server.connect(cancel), Ok)?;
        session.heed(cancel);
        let outcome = work(&session);
        match outcome {
            Err(_) => session.abandon(),
            Ok(_) if is_last => {}
            Ok(_) => *idle() = Some(session),
        }
        outcome
    }

    fn ask<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Session) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let remote = self.clone();
        pg::offload(move |cancel| remote.with_session(cancel, false, work))
    }
}

/// A call of `etl.since` or `etl.until` is the first group. The rest matches what such text may be quoted in.
static RANGE_CALL: LazyLock<Regex> = LazyLock::new(|| {
    let quoted = r#"\be'(?:[^'\\]|\\.|'')*'|'[^']*'|"[^"]*"|--[^\n]*|/\*.*?\*/|\B\$\w*\$.*?\$\w*\$"#;
    Regex::new(&format!(r"(?is){quoted}|(\betl\s*\.\s*(?:since|until)\s*\((?:[^()]|\([^()]*\))*\))")).expect("valid")
});

impl Database {
    pub fn open(spec: &Spec, source: &Query) -> Result<Self> {
        let Some(name) = &source.connection else { return Ok(Database::Local) };
        let server = Server {
            name: name.clone(),
            connection: access::named(name)?,
            is_superuser: access::is_superuser(),
            timezone: spec.options.timezone.clone(),
            timeout: settings::network_timeout(),
            max_row_bytes: settings::limits().row_bytes,
        };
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
        if self.is_local() { query.into() } else { RANGE_CALL.replace_all(query, value).into() }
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
            let is_pointer = Regex::new(r"^(reg[a-z]+|record|aclitem)(\[\])?$").expect("valid").is_match(&sql_type);
            let found = pg::attempt(|| Ok(Column::of_type(&name, &sql_type))).ok().filter(|_| !is_pointer);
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
        let kinds = columns.iter().map(|column| (column.name.clone(), kind_of(column))).collect();
        let rows = match self {
            Database::Local | Database::Fetched(..) => return Box::new(SqlFeed::new(run, self.here(query))),
            Database::Remote(remote) => Arc::new(RemoteRows { remote: remote.clone(), query: query.into(), kinds }),
            Database::Bridged(bridged) => bridged.rows(query, kinds),
        };
        Box::new(CellFeed::new(run, rows, Spelling::default(), Some(columns.to_vec())))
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
        let (parts, retry) = (PartList { list: vec![Part::default()], ..PartList::default() }, Retry::default());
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

struct RemoteRows {
    remote: Arc<Remote>,
    query: String,
    kinds: Vec<(String, Kind)>,
}

impl Parts for RemoteRows {
    fn count(&self) -> u32 {
        1
    }

    fn bytes(&self) -> u64 {
        0
    }

    fn whose(&self, _: u32) -> String {
        "The query".into()
    }

    fn decode(&self, _: u32, cancel: &Cancel, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        self.remote
            .with_session(cancel, true, |session| session.copy(&self.query, CopyText::new(self.kinds.clone()), emit))
    }
}
