//! An API as a source. Its records are fetched into a table, each beside its cursor, and read from there as a query's
//! rows are. Those that the run takes are then so many lines of JSON.

use std::sync::Arc;

use etl_fetch::api::{DELETED, Record, Wanted, web_url};
use etl_fetch::format::{self, Batch, Decoding, Limits};
use etl_fetch::names::match_key;
use etl_fetch::store::LocalFile;
use etl_fetch::value::Spelling;
use etl_fetch::{Access, Cancel, Location, Result};

use super::cursor::{ALL, Span};
use super::cursor_format::CursorFormat;
use super::database::Database;
use super::fingerprint::Basis;
use super::{Reader, Rows, Watermark};
use crate::decode::{CellFeed, Feed, Parts};
use crate::pg::{Block, Column, Spool, TempFile, Val, Worker, oid, sql};
use crate::run::{Run, Start};
use crate::settings;
use crate::source::access;
use crate::spec::{Api, Import, Query, Spec, require};
use crate::statements::subquery;
use crate::target::Table;

const RECORD: &str = "_etl_record";
const PRINT: &str = "_etl_print";
/// No more pages are spent on a preview once it has this many.
const PREVIEW_RECORDS: u64 = 100;

/// Checks the current role's right to the API, and touches nothing there.
fn access(api: &Api) -> Result<Access> {
    let location = match (api.app.reader().url(), &api.connection) {
        (Some(url), _) => Location::parse(url)?,
        (None, name) => access::named(name.as_ref().expect("validated"))?.url,
    };
    web_url(&location)?;
    access::to(&location, api.connection.as_deref())
}

pub fn validate(spec: &Spec, api: &Api) -> Result<()> {
    let options = &spec.options;
    let is_marker = options.delete_marker.as_ref().is_some_and(|marker| match_key(marker) == match_key(DELETED));
    require(&[(
        !api.app.reader().has_deletions() || is_marker || options.transform.is_some(),
        "deletions need delete_marker => 'is_deleted'",
        "Set it. With soft_delete too, the rows are kept and stamped.",
    )])?;
    super::validate(spec, &api.as_query())?;
    access(api).map(drop)
}

impl<'a> Reader<'a> {
    /// With no records yet.
    pub(super) fn of_api(
        start: &'a Start<'a>,
        api: &Api,
        source: &'a Query,
        target: Option<&'a Table>,
    ) -> Result<Self> {
        let (print, format) = (Column::new(PRINT, oid::INT8), CursorFormat::of(api)?);
        let basis = Basis::of(std::slice::from_ref(&print), "");
        let cursor = api.cursor.iter().map(|name| format.column(name));
        let columns: Vec<_> = [Column::new(RECORD, oid::BYTEA), print].into_iter().chain(cursor).collect();
        let (database, from) = (Database::Fetched(Spool::new(&columns), start.started), subquery(&source.query));
        Ok(Self { start, source, target, database, from, columns, basis, is_append: false })
    }

    /// The positions in which the run may need a record.
    fn span_to_fetch(&self, is_preview: bool) -> Result<Span> {
        let (spec, Some(cursor)) = (self.start.spec, self.cursor()?) else { return Ok(ALL) };
        let is_ranged =
            self.start.request.is_ranged() && (self.source.import != Import::Once || spec.pipeline.is_none());
        let pipeline = spec.pipeline_id().filter(|_| self.source.import == Import::Incremental && !is_preview);
        Ok(match pipeline {
            // A partition is replaced from all of its records.
            _ if !spec.options.partition_by.is_empty() => ALL,
            _ if is_ranged => self.range(&cursor)?,
            Some(pipeline) => Watermark::read(pipeline).next_window(self, &cursor)?,
            None => [self.first_position(&cursor)?, ALL[1]],
        })
    }

    pub(super) fn fetch(&mut self, api: &Api, is_preview: bool) -> Result<()> {
        let (format, access, app) = (CursorFormat::of(api)?, access(api)?, api.app.clone());
        let [after, before] = format.around(self.span_to_fetch(is_preview)?);
        let wanted = Wanted { cursor: api.cursor.clone(), after, before, limits: settings::limits() };
        let worker =
            Worker::start(1, move |hand_over, cancel| app.read(&wanted, access, cancel, &mut |page| hand_over(page)))?;
        let (mut spool, mut row, zone) = (Spool::new(&self.columns), Block::default(), self.start.zone());
        while (!is_preview || spool.len() < PREVIEW_RECORDS)
            && let Some(records) = worker.next()?
        {
            self.start.progress.read(0, records.iter().map(|record| record.json.len()).sum(), records.len());
            for Record { json, cursor, print } in records {
                row.reset(self.columns.len());
                row.set_varlena(0, json.as_bytes());
                row.set(1, Val::word(print as i64));
                if let Some((name, text)) = api.cursor.as_ref().zip(cursor) {
                    row.set(2, format.read(name, &text, zone)?);
                }
                spool.push(row.vals());
            }
        }
        self.database = Database::Fetched(spool, self.start.started);
        Ok(())
    }
}

/// The records that a run takes.
pub struct Lines {
    file: TempFile,
    is_untyped: bool,
}

impl Lines {
    pub(super) fn of(start: &Start, api: &Api, rows: &Rows) -> Result<Option<Self>> {
        let (mut file, mut lines) = (TempFile::new(), Vec::new());
        let add = &mut |row: &[Val]| {
            lines.extend_from_slice(row[0].bytes());
            lines.push(b'\n');
            if lines.len() < 1 << 20 { Ok(()) } else { file.append(&std::mem::take(&mut lines)) }
        };
        match rows {
            Rows::Streamed(database, query, columns) => database.each(start, query, columns, add)?,
            Rows::Held { spool, query, .. } => drop(sql(query).with("fetched", spool).each(add)?),
            Rows::Nothing => return Ok(None),
        }
        file.append(&lines)?;
        Ok(Some(Self { file, is_untyped: api.app.reader().is_untyped() }))
    }

    pub fn feed<'a>(&self, run: &'a Run<'a>) -> Box<dyn Feed + 'a> {
        let (file, bytes) = (LocalFile::private(self.file.path()), self.file.len());
        let parts = Records { file, bytes, is_untyped: self.is_untyped, limits: settings::limits() };
        Box::new(CellFeed::new(run, Arc::new(parts), Spelling::default(), None))
    }
}

struct Records {
    file: LocalFile,
    bytes: u64,
    is_untyped: bool,
    limits: Limits,
}

impl Parts for Records {
    fn count(&self) -> u32 {
        1
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn whose(&self, _: u32) -> String {
        "The API".into()
    }

    fn decode(&self, _: u32, _: &Cancel, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let how = Decoding { name: "records.jsonl", format: None, limits: self.limits, expected: &[] };
        self.file.read(|file| {
            format::decode(file, &how, &mut |batch| emit(if self.is_untyped { batch.untyped() } else { batch }))
        })
    }
}
