//! The rows of a backfill's files: parsed by its first window, and stored apart for each.

use std::cell::RefCell;

use etl_fetch::names::match_key;
use etl_fetch::{Error, Result};

use super::Shelf;
use crate::decode::{Feed, Place, Reject, Shape, Sink, Wanted};
use crate::pack::{Packer, Unpacker};
use crate::pg::{self, Block, Column, TempFile, Val, oid, recycle, sql};
use crate::run::{Again, Run};

const DAY: i64 = 86_400_000_000;
/// How much of all windows' rows may wait in memory to be packed.
const BUFFERED_BYTES: usize = 32 << 20;
/// Every window has the same bad rows. Past this many bytes of them, it parses the files for itself.
const REJECTED_BYTES: usize = 32 << 20;

pub struct Parsed {
    files: String,
    shape: Shape,
    wanted: Vec<(usize, Column)>,
    file: TempFile,
    /// The offset and size of each piece: for each window, or in one list for all.
    pieces: Vec<Vec<(u64, usize)>>,
    is_by_window: bool,
    rows: u64,
    /// `None` if there were too many to keep.
    rejects: Option<Vec<Rejected>>,
}

struct Rejected {
    place: Place,
    error: Error,
    raw: String,
    readable: Option<Block>,
}

impl Shelf {
    /// `inner` reads the files that `files` describes.
    pub fn feed<'a>(&'a self, run: &'a Run<'a>, files: String, inner: Box<dyn Feed + 'a>) -> Box<dyn Feed + 'a> {
        self.parsed.borrow_mut().take_if(|parsed| parsed.files != files || parsed.rejects.is_none());
        Box::new(Shelved { shelf: self, run, files, inner, shape: Shape::default() })
    }
}

/// How a row is put in its window.
struct Windows {
    /// Which of its values is the time.
    at: usize,
    /// How many microseconds that counts in.
    unit: i64,
    bounds: Vec<i64>,
}

impl Windows {
    /// `None` where that is not known before a transform, or the bounds are out of order on a clock that was put back.
    fn new(Shelved { shelf, run, shape, .. }: &Shelved, wanted: &[Wanted]) -> Option<Self> {
        let name = run.spec.options.partition_by.first().filter(|_| run.spec.options.transform.is_none())?;
        let at = wanted.iter().position(|wanted| match_key(&shape.offers[wanted.offer].name) == match_key(name))?;
        let (unit, cast) = match wanted[at].column.base().oid {
            oid::DATE => (DAY, "::timestamp"),
            oid::TIMESTAMP => (1, "::timestamp"),
            oid::TIMESTAMPTZ => (1, ""),
            _ => return None,
        };
        let mut bounds = Vec::new();
        sql(format!("SELECT bound::timestamptz{cast} FROM pg_catalog.json_array_elements_text($1::json) bound"))
            .arg(&shelf.bounds)
            .for_each(|row| bounds.push(row[0].int()));
        bounds.is_sorted().then_some(Self { at, unit, bounds })
    }

    fn of(&self, row: &[Val]) -> Option<usize> {
        let time = Some(row[self.at]).filter(|time| !time.is_null())?.int().saturating_mul(self.unit);
        self.bounds.partition_point(|&bound| bound <= time).checked_sub(1)
    }
}

struct Shelved<'a> {
    shelf: &'a Shelf,
    run: &'a Run<'a>,
    files: String,
    inner: Box<dyn Feed + 'a>,
    shape: Shape,
}

impl Feed for Shelved<'_> {
    fn shape(&mut self) -> Result<Shape> {
        let known = self.shelf.parsed.borrow().as_ref().map(|parsed| parsed.shape.clone());
        self.shape = Shape { expected_rows: 0, ..known.map_or_else(|| self.inner.shape(), Ok)? };
        Ok(self.shape.clone())
    }

    fn read(&mut self, wanted: &[Wanted], sink: &mut dyn Sink) -> Result<()> {
        let mut columns: Vec<_> = wanted.iter().map(|wanted| wanted.column.clone()).collect();
        let asked: Vec<_> = wanted.iter().map(|wanted| wanted.offer).zip(columns.clone()).collect();
        columns.extend(["part", "line"].map(|name| Column::new(name, oid::INT8)));
        let parsed = match self.shelf.parsed.take() {
            Some(parsed) if parsed.wanted != asked => return Err(self.run.start_over(Again::Thoroughly)),
            Some(parsed) => {
                for Rejected { place, error, raw, readable } in parsed.rejects.iter().flatten() {
                    let reject = Reject { place: *place, error: error.clone(), raw: raw.clone() };
                    sink.reject(reject, readable.as_ref().map(Block::vals))?;
                }
                // Only the run that parses a file learns what the ledger has to know of it.
                self.run.is_partial.set(true);
                parsed
            }
            None => self.parse(wanted, asked, &columns, sink)?,
        };
        let mut shelved = self.shelf.parsed.borrow_mut();
        let parsed = shelved.insert(parsed);
        let window = self.shelf.bounds.iter().position(|bound| Some(bound) == self.run.request.since.as_ref());
        let unpacker = Unpacker::new(&columns);
        let (mut piece, mut rows) = (Vec::new(), 0);
        for &(offset, size) in &parsed.pieces[window.expect("one of them").min(parsed.pieces.len() - 1)] {
            pg::check_for_interrupts();
            piece.resize(size, 0);
            parsed.file.read(offset, &mut piece)?;
            unpacker.each(&piece, 1, &mut |row| {
                let (values, place) = row.split_at(wanted.len());
                rows += 1;
                sink.accept(values, Place { part: place[0].int() as u32, line: place[1].int() as u64 })
            })?;
        }
        self.run.is_partial.set(self.run.is_partial.get() || rows < parsed.rows);
        self.run.is_within_range.set(parsed.is_by_window);
        Ok(())
    }
}

impl Shelved<'_> {
    /// Bad rows go straight on to `sink`, which may end the run at the first.
    fn parse(
        &mut self,
        wanted: &[Wanted],
        asked: Vec<(usize, Column)>,
        columns: &[Column],
        sink: &mut dyn Sink,
    ) -> Result<Parsed> {
        let windows = Windows::new(self, wanted);
        let is_by_window = windows.is_some();
        let lists = windows.as_ref().map_or(1, |windows| windows.bounds.len() - 1);
        let stored = RefCell::new((TempFile::new(), vec![Vec::new(); lists], Ok(())));
        let store = |window: usize, piece: &[u8]| {
            let (file, pieces, outcome) = &mut *stored.borrow_mut();
            pieces[window].push((file.len(), piece.len()));
            *outcome = outcome.clone().and_then(|()| file.append(piece));
        };
        let mut sorter = Sorter {
            windows,
            columns,
            store: &store,
            packers: (0..lists).map(|_| None).collect(),
            buffered_bytes: 0,
            rows: 0,
            sink,
            rejects: Some(Vec::new()),
            rejected_bytes: 0,
            spare: Vec::new(),
        };
        self.inner.read(wanted, &mut sorter)?;
        sorter.flush();
        let (rows, rejects) = (sorter.rows, sorter.rejects.take());
        drop(sorter);
        let (file, pieces, outcome) = stored.into_inner();
        let (files, shape) = (self.files.clone(), self.shape.clone());
        outcome.map(|()| Parsed { files, shape, wanted: asked, file, pieces, is_by_window, rows, rejects })
    }
}

type Store<'a> = Box<dyn FnMut(&[u8]) + 'a>;

/// Packs each row with the others of its window.
struct Sorter<'a> {
    windows: Option<Windows>,
    columns: &'a [Column],
    store: &'a dyn Fn(usize, &[u8]),
    packers: Vec<Option<Packer<Store<'a>>>>,
    buffered_bytes: usize,
    rows: u64,
    sink: &'a mut dyn Sink,
    rejects: Option<Vec<Rejected>>,
    rejected_bytes: usize,
    spare: Vec<Val<'static>>,
}

impl Sorter<'_> {
    fn flush(&mut self) {
        self.packers.iter_mut().filter_map(Option::take).for_each(Packer::finish);
        self.buffered_bytes = 0;
    }
}

impl Sink for Sorter<'_> {
    fn accept(&mut self, values: &[Val], place: Place) -> Result<()> {
        self.rows += 1;
        let window = self.windows.as_ref().map_or(Some(0), |windows| windows.of(values));
        let Some(window) = window.filter(|&window| window < self.packers.len()) else { return Ok(()) };
        let mut row = recycle(std::mem::take(&mut self.spare));
        row.extend_from_slice(values);
        row.extend([i64::from(place.part), place.line as i64].map(Val::word));
        let (columns, store) = (self.columns, self.store);
        self.packers[window]
            .get_or_insert_with(|| Packer::new(columns, Box::new(move |piece| store(window, piece))))
            .push(&row);
        self.buffered_bytes += row.iter().map(|val| val.bytes().len() + size_of::<i64>()).sum::<usize>();
        self.spare = recycle(row);
        if self.buffered_bytes >= BUFFERED_BYTES {
            self.flush();
        }
        Ok(())
    }

    fn reject(&mut self, reject: Reject, readable: Option<&[Val]>) -> Result<()> {
        // Besides its text twice, each has a message and a block.
        self.rejected_bytes += 2 * reject.raw.len() + (1 << 10);
        self.rejects.take_if(|_| self.rejected_bytes > REJECTED_BYTES);
        if let Some(rejects) = &mut self.rejects {
            let copy = |row: &[Val]| {
                let mut block = Block::default();
                block.reset(row.len());
                row.iter().enumerate().for_each(|(at, val)| block.set(at, *val));
                block
            };
            let (place, error, raw) = (reject.place, reject.error.clone(), reject.raw.clone());
            rejects.push(Rejected { place, error, raw, readable: readable.map(copy) });
        }
        self.sink.reject(reject, readable)
    }
}
