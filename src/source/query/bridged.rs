//! A database that only a loader can reach.

use std::cell::RefCell;
use std::collections::HashMap;
use std::io::Read;

use etl_fetch::Result;
use etl_fetch::bridge::{Answer, Question};
use etl_fetch::format::CopyText;
use etl_fetch::store::LocalFile;

use super::database::kinds;
use super::stream::Stream;
use crate::decode::Feed;
use crate::pg::Column;
use crate::run::{Run, Start};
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
    pub fn feed<'a>(&self, run: &'a Run<'a>, query: &str, columns: &[Column]) -> Box<dyn Feed + 'a> {
        let Received { file, piece_sizes, .. } = &self.results.borrow()[query];
        let file = file.as_ref().map(|file| LocalFile::private(file.path()));
        let (sizes, kinds) = (piece_sizes.clone(), kinds(columns));
        let stream = Stream::new("The query", sizes.iter().sum::<usize>() as u64, move |_, emit| {
            let Some(file) = &file else { return Ok(()) };
            let mut decoder = CopyText::new(kinds.clone());
            file.read(|opened| {
                sizes.iter().try_for_each(|&size| {
                    let mut lines = vec![0; size];
                    opened.read_exact(&mut lines).map_err(|error| file.unreadable(&error))?;
                    emit(decoder.batch(lines)?)
                })
            })
        });
        stream.feed(run, Some(columns))
    }
}
