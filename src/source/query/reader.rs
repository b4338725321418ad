//! A source's query, ready to be asked for rows.

use etl_fetch::{Fault, Result};

use super::bridged::Bridged;
use super::cursor::{ALL, Cursor, Span};
use super::database::Database;
use super::fingerprint::Basis;
use super::{HELD, Rows, api, partitions};
use crate::pg::{self, Column, Spool};
use crate::run::Start;
use crate::source::bridge::Bridge;
use crate::spec::{Mode, OnEmpty, Query, Source, Trigger, require};
use crate::statements::subquery;
use crate::target::{Table, resolve_mode};

pub struct Reader<'a> {
    pub start: &'a Start<'a>,
    pub source: &'a Query,
    pub target: Option<&'a Table>,
    pub database: Database,
    /// As the table `q`.
    from: String,
    pub columns: Vec<Column>,
    pub basis: Basis,
    pub is_append: bool,
}

impl<'a> Reader<'a> {
    /// `None` if the rows come through a loader, and there is neither one nor anything staged. An API has no records yet.
    pub fn open(start: &'a Start<'a>, source: &'a Query, target: Option<&'a Table>) -> Result<Option<Self>> {
        let database = if let Source::Api(api) = &start.spec.source {
            Database::Fetched(Spool::new(&api::columns(api)?), start.started)
        } else if source.via_loader {
            let Some(bridge) = Bridge::open(start)? else { return Ok(None) };
            Database::Bridged(Bridged::new(bridge).into())
        } else {
            Database::open(start.spec, source)?
        };
        let from = subquery(&database.with_range(&source.query));
        let (basis, columns) = if let Database::Fetched(records, _) = &database {
            (api::basis(), records.columns().to_vec())
        } else {
            let columns = database.columns(&format!("SELECT * FROM {from}"))?;
            (Basis::of(&columns, &start.spec.options.timezone), columns)
        };
        require(&[(!columns.is_empty(), "the query has no columns", "Select some.")])?;
        let is_append = resolve_mode(start.spec, target)?.0 == Mode::Append;
        Ok(Some(Self { start, source, target, database, from, columns, basis, is_append }))
    }

    /// It can only write queries for those rows.
    pub fn over(start: &'a Start<'a>, source: &'a Query, target: Option<&'a Table>, held: &Spool) -> Self {
        let (database, from, columns) = (Database::Local, subquery(HELD), held.columns().to_vec());
        Self { start, source, target, database, from, columns, basis: Basis::default(), is_append: false }
    }

    pub fn select(&self, list: &str, condition: &str) -> String {
        format!("SELECT {list} FROM {} WHERE {condition}", self.from)
    }

    pub fn cursor(&self) -> Result<Option<Cursor>> {
        self.source.cursor.as_ref().map(|name| Cursor::named(&self.columns, name)).transpose()
    }

    pub fn range(&self, cursor: &Cursor) -> Result<Span> {
        let request = self.start.request;
        require(&[(
            cursor.is_time() || request.trigger != Trigger::Backfill,
            "a backfill goes by windows of time, and this pipeline's ranges are integers",
            "Use etl.reload with since and until.",
        )])?;
        Ok(Span {
            from: request.since.as_ref().map_or(Ok(ALL.from), |since| cursor.position("since", since))?,
            until: request.until.as_ref().map_or(Ok(ALL.until), |until| cursor.position("until", until))?,
        })
    }

    pub fn first_position(&self, cursor: &Cursor) -> Result<i64> {
        self.source.start.as_ref().map_or(Ok(i64::MIN), |start| cursor.position("start", start))
    }

    /// Whether rows that were read before must be told from new ones.
    pub fn counts_rows(&self) -> bool {
        let options = &self.start.spec.options;
        self.is_append || options.on_empty == OnEmpty::Reuse && options.partition_by.is_empty()
    }

    /// No filter on the cursor would ever let such a row through.
    pub fn refuse_nulls(&self, cursor: &Cursor) -> Result<()> {
        match self.database.number(&self.select("count(*)", &format!("{} IS NULL", cursor.sql())))? {
            None | Some(0) => Ok(()),
            Some(rows) => Err(Fault::BadRow
                .error(format!("cursor column \"{}\" is NULL", cursor.name))
                .detail(format!("The source has {rows} such {}.", if rows == 1 { "row" } else { "rows" }))
                .hint("Give each a value, in the table or with coalesce in the query, or leave them out with WHERE.")),
        }
    }

    /// The query for all rows from `start` on.
    pub fn everything(&self) -> Result<String> {
        let Some(cursor) = self.cursor()?.filter(|_| self.source.start.is_some()) else {
            return Ok(self.select("*", "true"));
        };
        self.refuse_nulls(&cursor)?;
        Ok(self.in_span(&cursor, Span::onward(self.first_position(&cursor)?)))
    }

    pub fn in_span(&self, cursor: &Cursor, span: Span) -> String {
        match self.start.spec.options.partition_by.is_empty() || span == ALL {
            true => self.select("*", &cursor.within(span)),
            false => partitions::touched_by(self, &cursor.within(span)),
        }
    }

    /// The query for the run's range.
    pub fn ranged(&self) -> Result<String> {
        let condition = match self.cursor()? {
            _ if !self.start.spec.options.partition_by.is_empty() => partitions::in_range(self)?,
            Some(cursor) => cursor.within(self.range(&cursor)?),
            None => "true".into(),
        };
        Ok(self.select("*", &condition))
    }

    pub fn hold(&self, query: &str) -> Result<Spool> {
        let mut spool = Spool::new(&self.columns);
        self.database.each(self.start, query, &self.columns, &mut pg::infallible(|row| spool.push(row)))?;
        Ok(spool)
    }

    pub(super) fn stream(self, query: String) -> Result<Rows> {
        self.database.prepare(self.start, &query)?;
        Ok(Rows::Streamed(self.database, query, self.columns))
    }
}
