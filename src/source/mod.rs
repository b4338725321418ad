//! The source step: finding what is new, and getting it to where it can be read more than once.

pub mod access;
pub mod bridge;
pub mod files;
pub mod query;
mod tokens;
pub mod upload;

use std::collections::BTreeSet;
use std::ops::Deref;

use chrono::{DateTime, Utc};
use etl_fetch::{Error, Result};

use crate::decode::Feed;
use crate::run::{Run, Start};
use crate::spec::{Source, Spec, require};
use crate::target::Table;

/// A file of a run, or the whole result of a query. Later parts are newer.
#[derive(Clone, Default)]
pub struct Part {
    pub name: String,
    pub time: DateTime<Utc>,
    /// A newer file that an earlier run applied.
    pub late_after: Option<String>,
    /// The lines up to this one were appended by an earlier run.
    pub skipped_lines: u64,
    /// The names under which earlier versions of it were loaded, if their rows are to go.
    pub replaces: Vec<String>,
    /// Loaded before, and read only for the partitions that it shares with a new file.
    pub is_context: bool,
}

#[derive(Default)]
pub struct PartList {
    list: Vec<Part>,
    /// Files that were wanted as context, and that the run goes without.
    pub lost: BTreeSet<String>,
}

impl Deref for PartList {
    type Target = [Part];

    fn deref(&self) -> &[Part] {
        &self.list
    }
}

/// What can be known without looking at the source, the current role's right to it included.
pub fn validate(spec: &Spec) -> Result<()> {
    if spec.source.is_via_loader() {
        bridge::validate(spec)?;
    }
    match &spec.source {
        // A load finds all that out at once, and in a run that is logged.
        Source::Files(_) if spec.pipeline.is_none() => Ok(()),
        Source::Files(source) => files::validate(source),
        Source::Query(source) => query::validate(spec, source),
        Source::Api(api) => query::validate_api(spec, api),
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Load,
    /// A source with nothing new gives the newest that it has.
    Preview,
}

pub enum Fetch {
    Files(Box<files::FileFetch>),
    Query(Box<query::QueryFetch>),
}

impl Fetch {
    pub fn new(start: &Start, target: Option<&Table>, purpose: Purpose) -> Result<Fetch> {
        require(&[(
            !start.spec.options.needs_snapshot() || !start.request.is_ranged(),
            "a range is no complete snapshot, which deleting what is missing needs",
            "Leave the range out, or use mode => 'replace_partitions'.",
        )])?;
        Ok(match &start.spec.source {
            Source::Files(source) => Fetch::Files(files::FileFetch::new(start, source, target, purpose)?.into()),
            Source::Query(source) => Fetch::Query(query::QueryFetch::new(start, source, target, purpose)?.into()),
            Source::Api(api) => Fetch::Query(query::QueryFetch::new(start, &api.as_query(), target, purpose)?.into()),
        })
    }

    pub fn parts(&self) -> PartList {
        match self {
            Fetch::Files(files) => files.parts(),
            Fetch::Query(query) => query.parts(),
        }
    }

    /// `None` if there is nothing to apply.
    pub fn feed<'a>(&'a self, run: &'a Run<'a>, target: Option<&Table>) -> Result<Option<Box<dyn Feed + 'a>>> {
        match self {
            Fetch::Files(files) => Ok(files.feed(run, target)),
            Fetch::Query(query) => Ok(query.feed(run)),
        }
    }

    /// Whether what was read counts as new although it changed nothing.
    pub fn is_news(&self, run: &Run) -> bool {
        match self {
            Fetch::Files(_) => !run.parts.is_empty(),
            Fetch::Query(query) => query.is_news(run),
        }
    }

    pub fn set_aside(&mut self, start: &Start, mut parts: Vec<(u32, Error)>) -> Result<()> {
        match self {
            Fetch::Files(files) => files.set_aside(start, parts),
            Fetch::Query(_) => Err(parts.remove(0).1),
        }
    }

    pub fn add_context(&mut self, start: &Start, paths: BTreeSet<String>) -> Result<()> {
        match self {
            Fetch::Files(files) => files.add_context(start, paths),
            Fetch::Query(_) => unreachable!("only files overlap"),
        }
    }

    /// Remembers what has been taken.
    pub fn record(&self, run: &Run) -> Result<()> {
        match self {
            Fetch::Files(files) => files.record(run),
            Fetch::Query(query) => query.record(run),
        }
    }
}
