//! The threads that read for the backend: one decodes the parts in order, and others convert its batches.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use etl_fetch::format::{Batch, Kind};
use etl_fetch::{Cancel, Error, Result};

use super::convert::Converter;
use super::deliver::Converted;
use super::names::{Namer, Origin};
use super::survey::{is_bad_file, pick_inside};
use super::{Parts, Place};

/// More would only wait for the backend.
const MOST_CONVERTERS: usize = 3;
/// So many rows stay in the processor's nearest cache while they are gone through column by column.
const TILE: usize = 32;

/// `None` if the batch shows that the sample was not like the whole.
type Answer = Option<(Batch, Converted)>;

pub enum Piece {
    Rows(u32, mpsc::Receiver<Answer>),
    BadPart(u32, Error),
}

pub struct Job {
    pub parts: Arc<dyn Parts>,
    pub namer: Namer,
    pub offers: HashMap<String, usize>,
    /// The parts that are known to lack each offer, if only a sample was surveyed.
    pub lacking: Option<Vec<Vec<u32>>>,
    pub columns: Vec<ColumnJob>,
    pub skipped_lines: Vec<u64>,
    /// What the backend is done with.
    pub spare: Mutex<mpsc::Receiver<Converted>>,
}

pub struct ColumnJob {
    pub offer: usize,
    pub converter: Converter,
    pub must_be_null: bool,
}

/// Where a batch has each offer.
#[derive(Default)]
struct Mapping {
    names: Arc<[String]>,
    origins: Vec<Option<Origin>>,
    has_unknown: bool,
}

type Task = (u32, Batch, Arc<Mapping>, mpsc::SyncSender<Answer>);

impl Job {
    pub fn run(self, hand_over: &dyn Fn(Piece) -> Result<()>, cancel: &Cancel) -> Result<()> {
        let (sender, tasks) = mpsc::channel::<Task>();
        let tasks = Mutex::new(tasks);
        let next = || tasks.lock().ok()?.recv().ok();
        thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_CONVERTERS) {
                scope.spawn(|| {
                    while let Some((part, batch, mapping, answer)) = next().filter(|_| cancel.check().is_ok()) {
                        drop(answer.send(self.convert(part, &batch, &mapping).map(|rows| (batch, rows))));
                    }
                });
            }
            self.decode(sender, hand_over, cancel)
        })
    }

    fn decode(
        &self,
        tasks: mpsc::Sender<Task>,
        hand_over: &dyn Fn(Piece) -> Result<()>,
        cancel: &Cancel,
    ) -> Result<()> {
        let mut mapping = Arc::new(Mapping::default());
        for part in 0..self.parts.count() {
            let outcome = self.parts.decode(part, cancel, &mut |batch| {
                if batch.columns != mapping.names {
                    mapping = self.map(part, &batch)?.into();
                }
                let (answer, answered) = mpsc::sync_channel(1);
                drop(tasks.send((part, batch, mapping.clone(), answer)));
                hand_over(Piece::Rows(part, answered))
            });
            match outcome {
                Err(error) if is_bad_file(&error) => hand_over(Piece::BadPart(part, error))?,
                other => other?,
            }
        }
        Ok(())
    }

    fn map(&self, part: u32, batch: &Batch) -> Result<Mapping> {
        let mut mapping =
            Mapping { names: batch.columns.clone(), origins: vec![None; self.offers.len()], has_unknown: false };
        for origin in self.namer.origins(&batch.columns, &self.parts.whose(part))? {
            match self.offers.get(&origin.key) {
                Some(&offer) => mapping.origins[offer] = Some(origin),
                None => mapping.has_unknown = true,
            }
        }
        Ok(mapping)
    }

    fn convert(&self, part: u32, batch: &Batch, Mapping { origins, has_unknown, .. }: &Mapping) -> Option<Converted> {
        if let Some(lacking) = &self.lacking {
            let has_others = origins
                .iter()
                .zip(lacking)
                .any(|(origin, lacking)| origin.is_none() != lacking.binary_search(&part).is_ok());
            (!has_unknown && (batch.rows() == 0 || !has_others)).then_some(())?;
        }
        batch.fetch_from_other_core();
        let first = batch.lines.partition_point(|&line| line <= self.skipped_lines[part as usize]);
        let (mut rows, width) = (self.spare.lock().ok()?.try_recv().unwrap_or_default(), self.columns.len());
        rows.reset((batch.rows() - first) * width);
        rows.places.extend(batch.lines[first..].iter().map(|&line| Place { part, line }));
        let mut scratch = String::new();
        for tile in (first..batch.rows()).step_by(TILE) {
            // Column by column, the branches of each conversion go the same way every time.
            for (at, column) in self.columns.iter().enumerate() {
                let Some(origin) = origins.get(column.offer).and_then(Option::as_ref) else { continue };
                let tile = tile..batch.rows().min(tile + TILE);
                let mut places = (tile.start - first..).map(|row| row * width + at);
                if origin.path.is_none() && !column.must_be_null {
                    rows.convert_all(&column.converter, tile.map(|row| batch.cell(row, origin.column)).zip(places));
                    continue;
                }
                for row in tile {
                    let cell = pick_inside(batch.cell(row, origin.column), origin, &mut scratch);
                    if column.must_be_null && cell.kind != Kind::Null {
                        return None;
                    }
                    rows.convert(&column.converter, cell, places.next()?);
                }
            }
        }
        Some(rows)
    }
}
