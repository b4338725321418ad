//! Rows that arrive as text. A thread decodes and converts them while the backend compares and writes.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};

use etl_fetch::format::{Batch, Kind};
use etl_fetch::names::match_key;
use etl_fetch::value::Spelling;
use etl_fetch::{Cancel, Error, Result};

use super::convert::Converter;
use super::deliver::{Converted, Deliverer};
use super::names::{Namer, Origin};
use super::survey::{is_bad_file, pick_inside, survey};
use super::{Feed, Place, Reject, Shape, Sink, Wanted, typed};
use crate::pg::{self, Column, Worker};
use crate::run::{Again, Run};

/// How many batches the thread may be ahead.
const DEPTH: usize = 24;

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

enum Piece {
    Rows(u32, Batch, Converted),
    BadPart(u32, Error),
    Surprise,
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
            converter: Converter::new(wanted, &offers[wanted.offer].spelling, &options.timezone),
            must_be_null: self.is_sampled && wanted.awaits_values,
        };
        let job = Job {
            parts: self.parts.clone(),
            namer: Namer::new(options),
            offers: offers.iter().enumerate().map(|(at, offer)| (match_key(&offer.name), at)).collect(),
            lacking: self.is_sampled.then(|| offers.iter().map(|offer| offer.lacking.clone()).collect()),
            columns: wanted.iter().map(column).collect(),
            skipped_lines: self.run.parts.iter().map(|part| part.skipped_lines).collect(),
            spare,
        };
        let worker = Worker::start(DEPTH, move |hand_over, cancel| job.run(hand_over, cancel))?;
        let mut deliverer = Deliverer::new(self.run, wanted, self.is_sampled);
        while let Some(piece) = worker.next()? {
            match piece {
                Piece::Surprise => return Err(self.run.start_over(Again::Thoroughly)),
                Piece::BadPart(part, error) => self.run.blame(part, error)?,
                Piece::Rows(part, mut batch, mut rows) => {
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

/// What the thread needs.
struct Job {
    parts: Arc<dyn Parts>,
    namer: Namer,
    offers: HashMap<String, usize>,
    /// The parts that are known to lack each offer, if only a sample was surveyed.
    lacking: Option<Vec<Vec<u32>>>,
    columns: Vec<ColumnJob>,
    skipped_lines: Vec<u64>,
    spare: mpsc::Receiver<Converted>,
}

struct ColumnJob {
    offer: usize,
    converter: Converter,
    must_be_null: bool,
}

impl Job {
    fn run(self, hand_over: &dyn Fn(Piece) -> Result<()>, cancel: &Cancel) -> Result<()> {
        let (mut names, mut origins, mut is_expected) = (Arc::default(), Vec::new(), true);
        for part in 0..self.parts.count() {
            let outcome = self.parts.decode(part, cancel, &mut |batch| {
                if batch.columns != names {
                    let found = self.namer.origins(&batch.columns, &self.parts.whose(part))?;
                    is_expected = found.iter().all(|origin| self.offers.contains_key(&origin.key));
                    (origins, names) = (vec![None; self.offers.len()], batch.columns.clone());
                    for origin in found {
                        self.offers
                            .get(&origin.key)
                            .into_iter()
                            .for_each(|&offer| origins[offer] = Some(origin.clone()));
                    }
                }
                let as_surveyed = |lacking: &Vec<Vec<u32>>| {
                    is_expected
                        && (batch.rows() == 0
                            || origins
                                .iter()
                                .zip(lacking)
                                .all(|(origin, lacking)| origin.is_some() || lacking.contains(&part)))
                };
                let rows = self.lacking.as_ref().is_none_or(as_surveyed).then(|| self.convert(part, &batch, &origins));
                hand_over(rows.flatten().map_or(Piece::Surprise, |rows| Piece::Rows(part, batch, rows)))
            });
            match outcome {
                Err(error) if is_bad_file(&error) => hand_over(Piece::BadPart(part, error))?,
                other => other?,
            }
        }
        Ok(())
    }

    /// `None` if a column that had only NULLs in the sample has a value.
    fn convert(&self, part: u32, batch: &Batch, origins: &[Option<Origin>]) -> Option<Converted> {
        let first = batch.lines.partition_point(|&line| line <= self.skipped_lines[part as usize]);
        let (mut rows, width) = (self.spare.try_recv().unwrap_or_default(), self.columns.len());
        rows.reset((batch.rows() - first) * width);
        rows.places.extend(batch.lines[first..].iter().map(|&line| Place { part, line }));
        let mut scratch = String::new();
        // Column by column, the branches of each conversion go the same way every time.
        for (at, column) in self.columns.iter().enumerate() {
            let Some(origin) = &origins[column.offer] else { continue };
            for row in first..batch.rows() {
                let cell = pick_inside(batch.cell(row, origin.column), origin, &mut scratch);
                if column.must_be_null && cell.kind != Kind::Null {
                    return None;
                }
                rows.convert(&column.converter, cell, (row - first) * width + at);
            }
        }
        Some(rows)
    }
}
