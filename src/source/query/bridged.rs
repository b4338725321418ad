//! A database that only a loader can reach.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;
use std::sync::Arc;

use etl_fetch::bridge::{Answer, Question};
use etl_fetch::format::{Batch, CopyText, Kind};
use etl_fetch::store::LocalFile;
use etl_fetch::{Cancel, Result};

use crate::decode::Parts;
use crate::run::Start;
use crate::source::bridge::{Bridge, Received, garbled};

pub struct Bridged {
    bridge: Bridge,
    /// By the query.
    results: RefCell<HashMap<String, Received>>,
}

impl Bridged {
    pub fn new(bridge: Bridge) -> Self {
        Self { bridge, results: RefCell::default() }
    }

    pub fn columns(&self, query: String) -> Result<Vec<(String, String)>> {
        match self.bridge.ask_one(Question::Columns(query))?.answer {
            Answer::Columns(columns) => Ok(columns),
            _ => Err(garbled()),
        }
    }

    pub fn texts(&self, query: String) -> Result<Vec<String>> {
        match self.bridge.ask_one(Question::Texts(query))?.answer {
            Answer::Texts(texts) => Ok(texts),
            _ => Err(garbled()),
        }
    }

    pub fn fetch(&self, start: &Start, query: &str) -> Result<()> {
        let progress = |_, bytes| start.progress.read(0, bytes, 0);
        let received = self.bridge.ask(&[Question::Copy(query.into())], &progress)?.remove(0);
        self.results.borrow_mut().insert(query.into(), received);
        Ok(())
    }

    /// Of a query that has been fetched.
    pub fn rows(&self, query: &str, kinds: Vec<(String, Kind)>) -> Arc<dyn Parts> {
        let Received { file, piece_sizes, .. } = &self.results.borrow()[query];
        let file = file.as_ref().map(|file| LocalFile::private(file.path()));
        Arc::new(Rows { file, piece_sizes: piece_sizes.clone(), kinds })
    }
}

struct Rows {
    file: Option<LocalFile>,
    piece_sizes: Vec<usize>,
    kinds: Vec<(String, Kind)>,
}

impl Parts for Rows {
    fn count(&self) -> u32 {
        1
    }

    fn bytes(&self) -> u64 {
        self.piece_sizes.iter().sum::<usize>() as u64
    }

    fn whose(&self, _: u32) -> String {
        "The query".into()
    }

    fn decode(&self, _: u32, _: &Cancel, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let (Some(file), mut decoder) = (&self.file, CopyText::new(self.kinds.clone())) else { return Ok(()) };
        file.read(|opened| {
            self.piece_sizes.iter().try_for_each(|&size| {
                let mut lines = vec![0; size];
                opened.read_exact(&mut lines).map_err(|error| file.unreadable(&error))?;
                emit(decoder.batch(lines)?)
            })
        })
    }
}
