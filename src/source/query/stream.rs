//! Rows that are no file's, and come as one stream of text.

use std::sync::Arc;

use etl_fetch::format::Batch;
use etl_fetch::value::Spelling;
use etl_fetch::{Cancel, Result};

use crate::decode::{CellFeed, Feed, Parts};
use crate::pg::Column;
use crate::run::Run;

type Emit<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

pub struct Stream<D> {
    /// Starts a sentence.
    whose: &'static str,
    /// 0 if unknown.
    bytes: u64,
    decode: D,
}

impl<D: Fn(&Cancel, Emit) -> Result<()> + Send + Sync + 'static> Stream<D> {
    pub fn new(whose: &'static str, bytes: u64, decode: D) -> Self {
        Self { whose, bytes, decode }
    }

    /// With no `columns`, the types are inferred.
    pub fn feed<'a>(self, run: &'a Run<'a>, columns: Option<&[Column]>) -> Box<dyn Feed + 'a> {
        Box::new(CellFeed::new(run, Arc::new(self), Spelling::default(), columns.map(Vec::from)))
    }
}

impl<D: Fn(&Cancel, Emit) -> Result<()> + Send + Sync> Parts for Stream<D> {
    fn count(&self) -> u32 {
        1
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn whose(&self, _: u32) -> String {
        self.whose.into()
    }

    fn decode(&self, _: u32, cancel: &Cancel, emit: Emit) -> Result<()> {
        (self.decode)(cancel, emit)
    }
}
