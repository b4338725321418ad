//! A query as a source.

use etl_fetch::Result;

use super::{Part, PartList};
use crate::decode::{Feed, SqlFeed};
use crate::pg::sql;
use crate::run::{Run, Start};
use crate::spec::Query;
use crate::statements::subquery;
use crate::target::Table;

pub struct QueryFetch(String, Part);

impl QueryFetch {
    pub fn new(start: &Start, source: &Query, _: Option<&Table>, _: bool) -> Result<Self> {
        Ok(Self(format!("SELECT * FROM {}", subquery(&source.query)), Part { time: start.started, ..Part::default() }))
    }

    pub fn parts(&self) -> PartList {
        PartList { list: vec![self.1.clone()], ..PartList::default() }
    }

    pub fn feed<'a>(&'a self, run: &'a Run<'a>) -> Result<Box<dyn Feed + 'a>> {
        Ok(Box::new(SqlFeed::new(run, sql(&self.0))))
    }

    pub fn is_news(&self, _: &Run) -> bool {
        true
    }

    pub fn record(&self, _: &Run) -> Result<()> {
        Ok(())
    }
}
