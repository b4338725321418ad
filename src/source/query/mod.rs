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
mod reader;
mod restart;
mod stream;
mod taken;
mod watermark;

use etl_fetch::Result;
use regex::Regex;

use super::{Part, PartList, Purpose};
use crate::decode::{Feed, SqlFeed};
use crate::pg::{Column, Spool, sql};
use crate::run::{Run, Start};
use crate::spec::{Import, Query, Source, Spec, require};
use crate::target::Table;
use api::Lines;
pub use api::validate as validate_api;
pub use cursor_format::CursorFormat;
use database::Database;
use reader::Reader;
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

/// What can be known without running the query.
pub fn validate(spec: &Spec, source: &Query) -> Result<()> {
    require(&[
        (
            !spec.options.needs_snapshot() || spec.pipeline.is_none() || spec.source.import() != Import::Incremental,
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
    let options = &start.spec.options;
    let is_asked_for = || {
        let asks = Regex::new(r#"(?i)\b(since|until)"?\s*\("#).expect("valid");
        options.transform.iter().chain([&source.query]).any(|query| asks.is_match(query))
    };
    require(&[(
        source.cursor.is_some() || !options.partition_by.is_empty() || is_asked_for(),
        "a range needs a cursor to select rows by",
        "Name one in the source, or use etl.since() and etl.until() in its query.",
    )])
}

/// `etl.set_watermark`.
pub fn set_watermark(start: &Start, pipeline: i64, source: &Query, target: Option<&Table>, value: &str) -> Result<()> {
    let mut watermark = Watermark::read(pipeline);
    let reader = Reader::open(start, source, target)?.expect("only a run goes without");
    watermark.set(&reader, &reader.cursor()?.expect("checked by the caller"), value)?;
    watermark.save(None);
    Ok(())
}

/// With an API's records, if that is the source.
fn open<'a>(
    start: &'a Start,
    source: &'a Query,
    target: Option<&'a Table>,
    purpose: Purpose,
) -> Result<Option<Reader<'a>>> {
    let mut reader = Reader::open(start, source, target)?;
    if let (Some(reader), Source::Api(api)) = (&mut reader, &start.spec.source) {
        reader.fetch(api, purpose)?;
    }
    Ok(reader)
}

/// For import => 'once'.
fn first_rows(start: &Start, pipeline: i64, source: &Query, target: Option<&Table>) -> Result<Rows> {
    let kept = kept::restore(pipeline)?;
    let is_to_keep = kept.is_none();
    let spool = match kept {
        Some(spool) => spool,
        None => match open(start, source, target, Purpose::Load)? {
            Some(reader) => reader.hold(&reader.everything()?)?,
            None => return Ok(Rows::Nothing),
        },
    };
    let query =
        if start.request.is_ranged() { Reader::over(start, source, target, &spool).ranged()? } else { HELD.into() };
    Ok(Rows::Held { spool, query, is_to_keep })
}

/// The rows that the source has now, and the watermark as it is after them.
fn present_rows(
    start: &Start,
    source: &Query,
    target: Option<&Table>,
    purpose: Purpose,
) -> Result<(Rows, Option<Watermark>)> {
    let (spec, is_ranged) = (start.spec, start.request.is_ranged());
    let pipeline = spec.pipeline_id().filter(|_| purpose == Purpose::Load);
    let reusing = pipeline.filter(|_| spec.keeps_fetch() && !is_ranged);
    let held = |spool, is_to_keep| Rows::Held { spool, query: HELD.into(), is_to_keep };
    let last_fetch =
        |pipeline| kept::restore(pipeline).map(|kept| kept.map_or(Rows::Nothing, |kept| held(kept, false)));
    let Some(reader) = open(start, source, target, purpose)? else {
        return Ok((reusing.map_or(Ok(Rows::Nothing), last_fetch)?, None));
    };
    // Under replace_partitions a range is about partition_by, and the cursor has no part in it.
    let cursor = reader.cursor()?.filter(|_| !is_ranged || spec.options.partition_by.is_empty());
    let mut watermark =
        pipeline.filter(|_| cursor.is_some() && source.import == Import::Incremental).map(Watermark::read);
    if let Some(cursor) = cursor.as_ref().filter(|_| is_ranged || watermark.is_some()) {
        reader.refuse_nulls(cursor)?;
    }
    let (query, new_rows) = match cursor.zip(watermark.as_mut()) {
        Some((cursor, watermark)) => {
            let range = is_ranged.then(|| reader.range(&cursor)).transpose()?;
            let (span, new_rows) = watermark.advance(&reader, &cursor, range)?;
            (reader.in_span(&cursor, span), new_rows)
        }
        None if purpose == Purpose::Preview => (format!("{} LIMIT {PREVIEW_ROWS}", reader.everything()?), None),
        None if is_ranged => (reader.ranged()?, None),
        None => (reader.everything()?, None),
    };
    let spool = match new_rows {
        Some(spool) => spool,
        None if reusing.is_some() => reader.hold(&query)?,
        None => return Ok((reader.stream(query)?, watermark)),
    };
    let rows = match reusing {
        _ if !spool.is_empty() => held(spool, reusing.is_some()),
        Some(pipeline) => last_fetch(pipeline)?,
        // Its columns are enough to make the table.
        None if target.is_none() => held(spool, false),
        None => Rows::Nothing,
    };
    Ok((rows, watermark))
}

impl QueryFetch {
    pub fn new(start: &Start, source: &Query, target: Option<&Table>, purpose: Purpose) -> Result<Self> {
        if start.request.is_ranged() {
            validate_range(start, source)?;
        }
        let (rows, watermark) = match start.spec.pipeline_id() {
            Some(pipeline) if source.import == Import::Once && purpose == Purpose::Load => {
                (first_rows(start, pipeline, source, target)?, None)
            }
            _ => present_rows(start, source, target, purpose)?,
        };
        let lines = if let Source::Api(api) = &start.spec.source { Lines::of(start, api, &rows)? } else { None };
        Ok(Self { part: Part { time: start.started, ..Part::default() }, rows, lines, watermark })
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
