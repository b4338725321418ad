//! An API as a source. Its records are fetched into a table, each beside its cursor, and read from there as a query's
//! rows are. Those that the run takes are then so many lines of JSON.

use etl_fetch::api::{DELETED, Record, Wanted, web_url};
use etl_fetch::format::{self, Decoding};
use etl_fetch::names::match_key;
use etl_fetch::store::LocalFile;
use etl_fetch::{Access, Location, Result};

use super::cursor::{ALL, Span};
use super::cursor_format::CursorFormat;
use super::database::Database;
use super::fingerprint::Basis;
use super::stream::Stream;
use super::{Reader, Rows, Watermark};
use crate::decode::Feed;
use crate::pg::{Block, Column, Spool, TempFile, Val, Worker, oid, sql};
use crate::run::{Run, Start};
use crate::settings;
use crate::source::{Purpose, access};
use crate::spec::{Api, Import, Spec, require};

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

/// Of the table that the records are fetched into.
pub fn columns(api: &Api) -> Result<Vec<Column>> {
    let format = CursorFormat::of(api)?;
    let cursor = api.cursor.iter().map(|name| format.column(name));
    Ok([Column::new(RECORD, oid::BYTEA), Column::new(PRINT, oid::INT8)].into_iter().chain(cursor).collect())
}

/// The app says what tells one record from another.
pub fn basis() -> Basis {
    Basis::of(&[Column::new(PRINT, oid::INT8)], "")
}

impl Reader<'_> {
    /// The positions in which the run may need a record.
    fn span_to_fetch(&self, purpose: Purpose) -> Result<Span> {
        let Some(cursor) = self.cursor()? else { return Ok(ALL) };
        let (spec, import) = (self.start.spec, self.source.import);
        let is_ranged = self.start.request.is_ranged() && (import != Import::Once || spec.pipeline.is_none());
        let pipeline = spec.pipeline_id().filter(|_| import == Import::Incremental && purpose == Purpose::Load);
        Ok(match pipeline {
            // A partition is replaced from all of its records.
            _ if !spec.options.partition_by.is_empty() => ALL,
            _ if is_ranged => self.range(&cursor)?,
            Some(pipeline) => Watermark::read(pipeline).next_window(self, &cursor)?,
            None => Span::onward(self.first_position(&cursor)?),
        })
    }

    pub(super) fn fetch(&mut self, api: &Api, purpose: Purpose) -> Result<()> {
        let format = CursorFormat::of(api)?;
        let (app, access) = (api.app.clone(), access(api)?);
        let [after, before] = format.around(self.span_to_fetch(purpose)?);
        let wanted = Wanted { cursor: api.cursor.clone(), after, before, limits: settings::limits() };
        let worker =
            Worker::start(1, move |hand_over, cancel| app.read(&wanted, access, cancel, &mut |page| hand_over(page)))?;
        let (mut spool, mut row) = (Spool::new(&self.columns), Block::default());
        let zone = self.start.zone();
        while (purpose == Purpose::Load || spool.len() < PREVIEW_RECORDS)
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
        let file = LocalFile::private(self.file.path());
        let (is_untyped, limits) = (self.is_untyped, settings::limits());
        let stream = Stream::new("The API", self.file.len(), move |_, emit| {
            let how = Decoding { name: "records.jsonl", format: None, limits, expected: &[] };
            file.read(|file| {
                format::decode(file, &how, &mut |batch| emit(if is_untyped { batch.untyped() } else { batch }))
            })
        });
        stream.feed(run, None)
    }
}
