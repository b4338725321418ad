//! Rows that arrive as text. Threads decode and convert them while the backend compares and writes.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use etl_fetch::format::{Batch, Kind};
use etl_fetch::names::match_key;
use etl_fetch::value::Spelling;
use etl_fetch::{Cancel, Result};

use super::convert::Converter;
use super::deliver::Deliverer;
use super::job::{ColumnJob, Job, Piece};
use super::names::Namer;
use super::survey::survey;
use super::{Feed, Place, Reject, Shape, Sink, Wanted, typed};
use crate::pg::{self, Column, Worker};
use crate::run::{Again, Run};

/// How many batches the thread may be ahead.
const DEPTH: usize = 12;

/// The files of a run, or whatever else decodes into batches.
pub trait Parts: Send + Sync {
    fn count(&self) -> u32;
    /// Of all parts together; 0 if unknown.
    fn bytes(&self) -> u64;
    /// Starts a sentence, as in `File "a.csv"`.
    fn whose(&self, part: u32) -> String;
    fn decode(&self, part: u32, cancel: &Cancel, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()>;
}

pub struct CellFeed<'a> {
    run: &'a Run<'a>,
    parts: Arc<dyn Parts>,
    /// What the format's options say.
    spelling: Spelling,
    /// For a source that says which types it has.
    known: Option<Vec<Column>>,
    shape: Shape,
    is_sampled: bool,
}

impl<'a> CellFeed<'a> {
    pub fn new(run: &'a Run<'a>, parts: Arc<dyn Parts>, spelling: Spelling, known: Option<Vec<Column>>) -> Self {
        Self { run, parts, spelling, known, shape: Shape::default(), is_sampled: false }
    }
}

impl Feed for CellFeed<'_> {
    fn shape(&mut self) -> Result<Shape> {
        let (spec, thorough) = (self.run.spec, self.run.is_thorough);
        let (parts, namer, set) = (self.parts.clone(), Namer::new(&spec.options), self.spelling.clone());
        if let Some(columns) = &self.known {
            self.shape = typed::shape_of(self.run, columns, &namer)?.0;
            return Ok(self.shape.clone());
        }
        let learned = spec.learned.spellings.clone();
        let formats: HashMap<_, _> =
            spec.options.columns.iter().map(|(name, column)| (match_key(name), column.formats.clone())).collect();
        let known = move |key: &str| {
            let set = Spelling { formats: formats.get(key).cloned().unwrap_or_default(), ..set.clone() };
            set.or(learned.get(key).unwrap_or(&Spelling::default()))
        };
        let found = pg::offload(move |cancel| survey(&*parts, &namer, &known, thorough, cancel))?;
        for (part, error) in found.bad_parts {
            self.run.blame(part, error)?;
        }
        self.run.set_aside_blamed()?;
        self.run.learn_spellings(&found.shape, &self.spelling);
        (self.shape, self.is_sampled) = (found.shape, !found.is_complete);
        Ok(self.shape.clone())
    }

    fn read(&mut self, wanted: &[Wanted], sink: &mut dyn Sink) -> Result<()> {
        let (offers, options) = (&self.shape.offers, &self.run.spec.options);
        let (recycle, spare) = mpsc::channel();
        let column = |wanted: &Wanted| ColumnJob {
            offer: wanted.offer,
            // Strictness guards a type that was inferred, and such a source declares its own.
            converter: Converter::new(
                &Wanted { is_chosen: wanted.is_chosen && self.known.is_none(), ..wanted.clone() },
                &offers[wanted.offer].spelling,
                &options.timezone,
            ),
            must_be_null: self.is_sampled && wanted.awaits_values,
        };
        let job = Job {
            parts: self.parts.clone(),
            namer: Namer::new(options),
            offers: offers.iter().enumerate().map(|(at, offer)| (match_key(&offer.name), at)).collect(),
            lacking: self.is_sampled.then(|| offers.iter().map(|offer| offer.lacking.clone()).collect()),
            columns: wanted.iter().map(column).collect(),
            skipped_lines: self.run.parts.iter().map(|part| part.skipped_lines).collect(),
            spare: spare.into(),
        };
        let worker = Worker::start(DEPTH, move |hand_over, cancel| job.run(hand_over, cancel))?;
        let mut deliverer = Deliverer::new(self.run, wanted, self.is_sampled);
        while let Some(piece) = worker.next()? {
            match piece {
                Piece::BadPart(part, error) => self.run.blame(part, error)?,
                Piece::Rows(part, converted) => {
                    let converted = converted.recv().expect("a converter answers, unless it has panicked");
                    let (mut batch, mut rows) = converted.ok_or_else(|| self.run.start_over(Again::Thoroughly))?;
                    rows.block.fetch_from_other_core();
                    let skipped = batch.rows() - rows.places.len();
                    let bad = std::mem::take(&mut batch.bad);
                    for bad in bad.into_iter().filter(|bad| bad.line > self.run.parts[part as usize].skipped_lines) {
                        sink.reject(
                            Reject { place: Place { part, line: bad.line }, error: bad.error, raw: bad.raw },
                            None,
                        )?;
                    }
                    deliverer.deliver(&mut rows, &|row| raw(&batch, skipped + row), sink)?;
                    self.run.progress.read(part, batch.bytes(), rows.places.len());
                    drop(recycle.send(rows));
                }
            }
        }
        self.run.set_aside_blamed()
    }
}

fn raw(batch: &Batch, row: usize) -> String {
    let cells = (0..batch.columns.len()).map(|column| batch.cell(row, column));
    crate::rejects::raw(cells.map(|cell| (cell.kind != Kind::Null).then_some(cell.text)))
}
