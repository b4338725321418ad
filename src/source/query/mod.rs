//! A query as a source.

mod api;
mod bridged;
mod cursor;
mod cursor_format;
mod database;
mod fingerprint;
mod floor;
mod kept;
mod partitions;
mod restart;
mod taken;
mod watermark;

use etl_fetch::{Fault, Result};
use regex::Regex;

use super::bridge::Bridge;
use super::{Part, PartList};
use crate::decode::{Feed, SqlFeed};
use crate::pg::{self, Column, Spool, sql};
use crate::run::{Run, Start};
use crate::spec::{Import, Mode, OnEmpty, OnMissing, Query, Source, Spec, Trigger, require};
use crate::statements::subquery;
use crate::target::{Table, resolve_mode};
use api::Lines;
pub use api::validate as validate_api;
use bridged::Bridged;
use cursor::{ALL, Cursor, Span};
pub use cursor_format::CursorFormat;
use database::Database;
use fingerprint::Basis;
pub use watermark::Watermark;

const PREVIEW_ROWS: usize = 10_000;
/// The query for rows that are held.
const HELD: &str = "SELECT * FROM fetched";

pub struct QueryFetch {
    part: Part,
    rows: Rows,
    /// Of an API, in place of `rows`.
    lines: Option<Lines>,
    watermark: Option<Watermark>,
}

enum Rows {
    /// Read by this query, as they are merged.
    Streamed(Database, String, Vec<Column>),
    /// Read already. The query picks from them.
    Held {
        spool: Spool,
        query: String,
        is_to_keep: bool,
    },
    Nothing,
}

/// The source's query, ready to be asked for rows.
pub struct Reader<'a> {
    start: &'a Start<'a>,
    source: &'a Query,
    target: Option<&'a Table>,
    database: Database,
    /// As the table `q`.
    from: String,
    columns: Vec<Column>,
    basis: Basis,
    is_append: bool,
}

impl<'a> Reader<'a> {
    /// `None` if the rows come through a loader, and there is neither one nor anything staged.
    fn open(start: &'a Start<'a>, source: &'a Query, target: Option<&'a Table>) -> Result<Option<Self>> {
        if let Source::Api(api) = &start.spec.source {
            return Self::of_api(start, api, source, target).map(Some);
        }
        let database = match source.via_loader.then(|| Bridge::open(start)).transpose()? {
            Some(Some(bridge)) => Database::Bridged(Bridged::new(bridge).into()),
            Some(None) => return Ok(None),
            None => Database::open(start.spec, source)?,
        };
        let from = subquery(&database.with_range(&source.query));
        let columns = database.columns(&format!("SELECT * FROM {from}"))?;
        require(&[(!columns.is_empty(), "the query has no columns", "Select some.")])?;
        let (basis, is_append) = (Basis::of(&columns, &start.spec.options.timezone), false);
        Ok(Some(Self { start, source, target, database, from, columns, basis, is_append }))
    }

    fn over(start: &'a Start<'a>, source: &'a Query, target: Option<&'a Table>, held: &Spool) -> Self {
        let (database, from, columns) = (Database::Local, subquery(HELD), held.columns().to_vec());
        Self { start, source, target, database, from, columns, basis: Basis::default(), is_append: false }
    }

    fn select(&self, list: &str, condition: &str) -> String {
        format!("SELECT {list} FROM {} WHERE {condition}", self.from)
    }

    fn cursor(&self) -> Result<Option<Cursor>> {
        self.source.cursor.as_ref().map(|name| Cursor::named(&self.columns, name)).transpose()
    }

    fn range(&self, cursor: &Cursor) -> Result<Span> {
        let request = self.start.request;
        require(&[(
            cursor.is_time() || request.trigger != Trigger::Backfill,
            "a backfill goes by windows of time, and this pipeline's ranges are integers",
            "Use etl.reload with since and until.",
        )])?;
        cursor.span([("since", &request.since), ("until", &request.until)])
    }

    fn first_position(&self, cursor: &Cursor) -> Result<i64> {
        self.source.start.as_ref().map_or(Ok(i64::MIN), |start| cursor.position("start", start))
    }

    /// Whether rows that were read before must be told from new ones.
    fn counts_rows(&self) -> bool {
        let options = &self.start.spec.options;
        self.is_append || options.on_empty == OnEmpty::Reuse && options.partition_by.is_empty()
    }

    /// No filter on the cursor would ever let such a row through.
    fn refuse_nulls(&self, cursor: &Cursor) -> Result<()> {
        match self.database.number(&self.select("count(*)", &format!("{} IS NULL", cursor.sql())))? {
            None | Some(0) => Ok(()),
            Some(rows) => Err(Fault::BadRow
                .error(format!("cursor column \"{}\" is NULL", cursor.name))
                .detail(format!("The source has {rows} such {}.", if rows == 1 { "row" } else { "rows" }))
                .hint("Give each a value, in the table or with coalesce in the query, or leave them out with WHERE.")),
        }
    }

    /// The query for all rows from `start` on.
    fn everything(&self) -> Result<String> {
        let Some(cursor) = self.cursor()?.filter(|_| self.source.start.is_some()) else {
            return Ok(self.select("*", "true"));
        };
        self.refuse_nulls(&cursor)?;
        Ok(self.in_span(&cursor, [self.first_position(&cursor)?, ALL[1]]))
    }

    fn in_span(&self, cursor: &Cursor, span: Span) -> String {
        match self.start.spec.options.partition_by.is_empty() || span == ALL {
            true => self.select("*", &cursor.within(span)),
            false => partitions::touched_by(self, &cursor.within(span)),
        }
    }

    /// The query for the run's range.
    fn ranged(&self) -> Result<String> {
        let condition = match self.cursor()? {
            _ if !self.start.spec.options.partition_by.is_empty() => partitions::in_range(self)?,
            Some(cursor) => cursor.within(self.range(&cursor)?),
            None => "true".into(),
        };
        Ok(self.select("*", &condition))
    }

    fn hold(&self, query: &str) -> Result<Spool> {
        let mut spool = Spool::new(&self.columns);
        self.database.each(self.start, query, &self.columns, &mut pg::infallible(|row| spool.push(row)))?;
        Ok(spool)
    }

    fn stream(self, query: String) -> Result<Rows> {
        self.database.prepare(self.start, &query)?;
        Ok(Rows::Streamed(self.database, query, self.columns))
    }
}

/// Whether stored rows go because the query does not have them.
fn is_snapshot(spec: &Spec) -> bool {
    spec.options.mode == Some(Mode::Replace) || spec.options.on_missing == OnMissing::Delete
}

/// What can be known without running the query.
pub fn validate(spec: &Spec, source: &Query) -> Result<()> {
    require(&[
        (
            !is_snapshot(spec) || spec.pipeline.is_none() || spec.source.import() != Import::Incremental,
            "the new rows of a cursor are no complete snapshot, which deleting what is missing needs",
            "Set import => 'all', or leave the cursor out.",
        ),
        (
            spec.pipeline.is_some() || source.lookback.is_none(),
            "lookback needs a pipeline",
            "One load has no watermark.",
        ),
    ])?;
    if source.via_loader { Ok(()) } else { Database::open(spec, source).map(drop) }
}

fn validate_range(start: &Start, source: &Query) -> Result<()> {
    let (options, asks) = (&start.spec.options, Regex::new(r#"(?i)\b(since|until)"?\s*\("#).expect("valid"));
    let is_asked_for = options.transform.iter().chain([&source.query]).any(|query| asks.is_match(query));
    require(&[
        (
            !is_snapshot(start.spec),
            "a range is no complete snapshot, which deleting what is missing needs",
            "Leave the range out, or use mode => 'replace_partitions'.",
        ),
        (
            source.cursor.is_some() || !options.partition_by.is_empty() || is_asked_for,
            "a range needs a cursor to select rows by",
            "Name one in the source, or use etl.since() and etl.until() in its query.",
        ),
    ])
}

/// `etl.set_watermark`.
pub fn set_watermark(start: &Start, source: &Query, value: &str) -> Result<()> {
    let (reader, mut watermark) = (
        Reader::open(start, source, None)?.expect("only a run goes without"),
        Watermark::read(start.spec.pipeline_id().expect("a pipeline")),
    );
    watermark.set(&reader, &reader.cursor()?.expect("checked by the caller"), value).map(|()| watermark.save(None))
}

impl QueryFetch {
    pub fn new(start: &Start, source: &Query, target: Option<&Table>, is_preview: bool) -> Result<Self> {
        let (spec, is_ranged) = (start.spec, start.request.is_ranged());
        let is_append = resolve_mode(spec, target)?.0 == Mode::Append;
        let api = if let Source::Api(api) = &spec.source { Some(api) } else { None };
        let open = || -> Result<_> {
            let Some(mut reader) = Reader::open(start, source, target)? else { return Ok(None) };
            api.map(|api| reader.fetch(api, is_preview)).transpose()?;
            Ok(Some(Reader { is_append, ..reader }))
        };
        let fetch = |rows, watermark| {
            let lines = api.map(|api| Lines::of(start, api, &rows)).transpose()?.flatten();
            Ok(Self { part: Part { time: start.started, ..Part::default() }, rows, lines, watermark })
        };
        if is_ranged {
            validate_range(start, source)?;
        }
        if let Some(pipeline) = spec.pipeline_id().filter(|_| source.import == Import::Once && !is_preview) {
            let (spool, is_to_keep) = match kept::restore(pipeline)? {
                Some(spool) => (spool, false),
                None => match open()? {
                    Some(reader) => (reader.hold(&reader.everything()?)?, true),
                    None => return fetch(Rows::Nothing, None),
                },
            };
            let query = if is_ranged { Reader::over(start, source, target, &spool).ranged()? } else { HELD.into() };
            return fetch(Rows::Held { spool, query, is_to_keep }, None);
        }
        let reuses = spec.pipeline_id().filter(|_| spec.keeps_fetch() && !is_ranged && !is_preview);
        let held = |spool, is_to_keep| Rows::Held { spool, query: HELD.into(), is_to_keep };
        let reused =
            |pipeline| kept::restore(pipeline).map(|kept| kept.map_or(Rows::Nothing, |kept| held(kept, false)));
        let Some(reader) = open()? else { return fetch(reuses.map_or(Ok(Rows::Nothing), reused)?, None) };
        // Under replace_partitions a range is about partition_by, and the cursor has no part in it.
        let cursor = reader.cursor()?.filter(|_| !is_ranged || spec.options.partition_by.is_empty());
        let pipeline = spec.pipeline_id().filter(|_| source.import == Import::Incremental && !is_preview);
        if let Some(cursor) = cursor.as_ref().filter(|_| is_ranged || pipeline.is_some()) {
            reader.refuse_nulls(cursor)?;
        }
        let (query, new_rows, watermark) = match cursor.zip(pipeline) {
            Some((cursor, pipeline)) => {
                let (mut watermark, range) = (Watermark::read(pipeline), is_ranged.then(|| reader.range(&cursor)));
                let (span, new_rows) = watermark.advance(&reader, &cursor, range.transpose()?)?;
                (reader.in_span(&cursor, span), new_rows, Some(watermark))
            }
            None if is_preview => (format!("{} LIMIT {PREVIEW_ROWS}", reader.everything()?), None, None),
            None if is_ranged => (reader.ranged()?, None, None),
            None => (reader.everything()?, None, None),
        };
        let spool = match new_rows {
            Some(spool) => spool,
            None if reuses.is_some() => reader.hold(&query)?,
            None => return fetch(reader.stream(query)?, watermark),
        };
        let rows = match reuses {
            _ if !spool.is_empty() => held(spool, reuses.is_some()),
            Some(pipeline) => reused(pipeline)?,
            None if target.is_none() => held(spool, false),
            None => Rows::Nothing,
        };
        fetch(rows, watermark)
    }

    pub fn parts(&self) -> PartList {
        PartList { list: vec![self.part.clone()], ..PartList::default() }
    }

    pub fn feed<'a>(&'a self, run: &'a Run<'a>) -> Option<Box<dyn Feed + 'a>> {
        match &self.rows {
            _ if let Some(lines) = &self.lines => Some(lines.feed(run)),
            Rows::Streamed(database, query, columns) => Some(database.feed(run, query, columns)),
            Rows::Held { spool, query, .. } => Some(Box::new(SqlFeed::new(run, sql(query).with("fetched", spool)))),
            Rows::Nothing => None,
        }
    }

    /// The rows at the watermark are read by every run, and are no news.
    pub fn is_news(&self, run: &Run) -> bool {
        let may_be_old = matches!(self.rows, Rows::Streamed(..)) && !run.request.is_ranged();
        run.counts.get().rows_read > 0
            && self.watermark.as_ref().is_none_or(|watermark| !may_be_old || watermark.has_risen())
    }

    pub fn record(&self, run: &Run) -> Result<()> {
        self.watermark.iter().for_each(|watermark| watermark.save(run.counts.get().changed().then_some(run.id)));
        if let (Rows::Held { spool, is_to_keep: true, .. }, Some(pipeline)) = (&self.rows, run.spec.pipeline_id()) {
            kept::keep(run, pipeline, spool);
        }
        Ok(())
    }
}
