//! What a pipeline remembers of a query with a cursor, and how a run, or a user, moves it.

use std::time::{Duration, Instant};

use etl_fetch::cancel::SLICE;
use etl_fetch::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::Reader;
use super::cursor::{ALL, Cursor, Span};
use super::database::Database;
use super::floor::{Floor, Sighting, open_transactions};
use super::restart::Landmarks;
use super::taken::{Print, Taken};
use crate::catalog::watermarks;
use crate::pg::{self, Spool};
use crate::spec::Source;

/// How long a run with no floor yet waits for open transactions, to spare the next one reading everything again.
const PATIENCE: Duration = Duration::from_millis(200);

/// The default lookback of an integer cursor whose writers cannot be seen.
const UNSEEN_IDS: i64 = 1000;

/// It is stored as JSON.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct State {
    cursor: Option<Cursor>,
    /// What `etl.watermark` shows.
    greatest: Option<i64>,
    floor: Floor,
    /// What `etl.set_watermark` said. No lookback goes behind it.
    least: Option<i64>,
    landmarks: Option<Landmarks>,
    was_reset: bool,
    taken: Taken,
    /// Whether a run wrote rows that `taken` does not know of.
    has_uncounted: bool,
}

pub struct Watermark {
    pipeline_id: i64,
    stored: State,
    state: State,
    /// `None` while they are the stored ones.
    prints: Option<Vec<Print>>,
}

impl Watermark {
    pub fn read(pipeline_id: i64) -> Self {
        let stored: State = watermarks::read(pipeline_id).unwrap_or_default();
        Self { pipeline_id, state: stored.clone(), stored, prints: None }
    }

    /// With the id of a run that changed the table, the state before it is kept for `etl.undo`.
    pub fn save(&self, run_id: Option<i64>) {
        if self.state != self.stored || self.prints.is_some() {
            let shown = self.state.cursor.as_ref().zip(self.state.greatest).map(|(cursor, at)| cursor.text(at));
            watermarks::write(self.pipeline_id, run_id, &self.state, shown, self.prints.as_deref());
        }
    }

    /// For a pipeline that has loaded rows with no watermark, and now gets one.
    pub fn note_uncounted(pipeline_id: i64) {
        let mut watermark = Self::read(pipeline_id);
        watermark.state.has_uncounted = true;
        watermark.save(None);
    }

    pub fn has_risen(&self) -> bool {
        self.state.greatest > self.stored.greatest
    }

    pub fn forget(&mut self) {
        self.state = State { cursor: self.state.cursor.take(), ..State::default() };
        self.prints = Some(Vec::new());
    }

    /// Goes back to the start, and still knows which rows were appended.
    pub fn rewind(&mut self) {
        self.state =
            State { greatest: None, floor: Floor::default(), least: None, was_reset: true, ..self.state.clone() };
    }

    pub fn set(&mut self, reader: &Reader, cursor: &Cursor, value: &str) -> Result<()> {
        let position = cursor.position("value", value)?;
        if position >= cursor.future(clock(reader, cursor)?) {
            let error = Fault::BadArgument.error(format!("cannot set a watermark in the future ({value})"));
            return Err(error.hint("Rows from before then would never be read. Give the present time at most."));
        } else if self.state.cursor.as_ref().is_some_and(|before| before != cursor) {
            self.forget();
        }
        self.state = State {
            cursor: Some(cursor.clone()),
            greatest: Some(position),
            floor: Floor::at(position),
            least: Some(position),
            landmarks: None,
            ..self.state.clone()
        };
        Ok(())
    }

    /// What it knows of one cursor says nothing about another, nor does it know what other modes wrote.
    fn adopt(&mut self, reader: &Reader, cursor: &Cursor) -> Result<()> {
        let is_other = self.state.cursor.as_ref().is_some_and(|before| before != cursor);
        if reader.is_append
            && (is_other || self.state.has_uncounted)
            && reader.target.is_some_and(|table| !table.is_empty())
        {
            reader.start.request.guard(
                "cannot tell which rows the table has already, so some could be appended twice".into(),
                format!(
                    "Earlier runs had {}.",
                    if is_other { "another cursor" } else { "another mode, or no watermark" }
                ),
                "empty the table, and call etl.reset",
            )?;
        }
        if is_other {
            self.forget();
        } else if reader.is_append && self.state.has_uncounted {
            self.state.taken.cover(Span { until: self.state.floor.behind(0), ..ALL });
        }
        self.state.cursor = Some(cursor.clone());
        self.state.has_uncounted = !reader.counts_rows();
        Ok(())
    }

    /// Where a plain run reads. It has no end, so a row that is dated in the future is taken too.
    fn window(&self, start: i64, lookback: i64) -> Span {
        Span::onward(self.state.floor.behind(lookback).max(self.state.least.unwrap_or(start)))
    }

    /// Where the next plain run will read.
    pub fn next_window(&self, reader: &Reader, cursor: &Cursor) -> Result<Span> {
        let (start, lookback) = (reader.first_position(cursor)?, lookback(reader, cursor)?);
        Ok(if self.state.cursor.as_ref() == Some(cursor) { self.window(start, lookback) } else { Span::onward(start) })
    }

    /// Gives the positions to read, and the rows there that are new if the pipeline must tell them apart. With a `range`,
    /// the watermark stays where it is.
    pub fn advance(&mut self, reader: &Reader, cursor: &Cursor, range: Option<Span>) -> Result<(Span, Option<Spool>)> {
        self.adopt(reader, cursor)?;
        if let Some(range) = range.filter(|_| !reader.counts_rows()) {
            return Ok((range, None));
        }
        let (start, lookback) = (reader.first_position(cursor)?, lookback(reader, cursor)?);
        let mut seen = sight(reader, cursor, self.window(start, lookback).from)?;
        let is_blind = !cursor.is_time() && seen.open.iter().any(|open| open.has_unseen_writers);
        let lookback = if is_blind && reader.source.lookback.is_none() { UNSEEN_IDS } else { lookback };
        let mut landmarks = None;
        // Of an API, only the newest records are known.
        if !cursor.is_time() && !matches!(reader.database, Database::Fetched(..)) {
            let storage = seen.open.iter().flat_map(|open| open.storage.clone()).collect();
            let now = landmarks.insert(Landmarks::new(reader, cursor, seen.greatest, storage)?);
            let passed = Span { from: self.state.least.unwrap_or(start), until: self.window(start, lookback).from };
            self.check_restart(reader, cursor, now, passed)?;
        }
        let window = range.unwrap_or_else(|| self.window(start, lookback));
        let mut floor = self.state.floor.raised(cursor, &seen);
        let began = Instant::now();
        // What was staged must answer the same questions in the run that takes it, however long either takes.
        let may_wait = range.is_none() && !reader.source.via_loader;
        while floor.is_waiting_for(&seen) && floor.position.is_none() && may_wait && began.elapsed() < PATIENCE {
            std::thread::sleep(SLICE);
            seen.open = open_transactions(&reader.database)?;
            floor = floor.raised(cursor, &seen);
        }
        let horizon = floor.behind(lookback);
        if range.is_none() {
            let greatest = self.state.greatest.max(seen.greatest.filter(|&greatest| greatest >= window.from));
            self.state = State { greatest, floor, landmarks, was_reset: false, ..self.state.clone() };
        }
        if !reader.counts_rows() {
            return Ok((window, None));
        }
        let is_forgotten = self.prints.is_some();
        let old = if is_forgotten { Vec::new() } else { watermarks::prints(self.pipeline_id) };
        let sifted = self.state.taken.sift(reader, cursor, window, horizon, old)?;
        self.prints = sifted.prints.or(self.prints.take());
        Ok((window, Some(sifted.rows)))
    }

    fn check_restart(&mut self, reader: &Reader, cursor: &Cursor, now: &Landmarks, passed: Span) -> Result<()> {
        let Some(before) = &self.state.landmarks else { return Ok(()) };
        // After a reset nothing has been passed, but what was appended is still known.
        let passed = if self.state.was_reset { Span { until: self.state.taken.end(), ..passed } } else { passed };
        let Some(evidence) = now.restart_since(before, reader, cursor, passed)? else { return Ok(()) };
        if !self.state.was_reset && !reader.start.request.force {
            let name = reader.start.spec.pipeline.as_ref().expect("a pipeline").name.replace('\'', "''");
            return Err(Fault::Guarded
                .error(format!(
                    "the values of cursor \"{}\" have started again, so new rows would be skipped",
                    cursor.name
                ))
                .detail(evidence)
                .hint(format!(
                    "To read the source from its start, run SELECT etl.reset('{name}'), or once with force => true. \
                     To go on from a value, use etl.set_watermark."
                )));
        }
        self.forget();
        self.state.has_uncounted = !reader.counts_rows();
        Ok(())
    }
}

fn lookback(reader: &Reader, cursor: &Cursor) -> Result<i64> {
    match reader.source.lookback.as_deref() {
        None if !cursor.is_time() && matches!(reader.start.spec.source, Source::Api(_)) => Ok(UNSEEN_IDS),
        given => cursor.lookback(given),
    }
}

fn clock(reader: &Reader, cursor: &Cursor) -> Result<i64> {
    let now = "SELECT (extract(epoch FROM pg_catalog.clock_timestamp()) * 1000000)::int8";
    Ok(match &reader.database {
        _ if !cursor.is_time() => 0,
        // A record may have changed on an early page while the later ones were read.
        Database::Fetched(_, began) => began.timestamp_micros(),
        database => database.number(now)?.unwrap_or_default(),
    })
}

fn sight(reader: &Reader, cursor: &Cursor, from: i64) -> Result<Sighting> {
    let clock = clock(reader, cursor)?;
    let among = cursor.within(if cursor.is_time() { Span { from, until: cursor.future(clock) } } else { ALL });
    let greatest = reader.select(&format!("max({}) AS v", cursor.sql()), &among);
    let greatest = reader.database.number(&format!("SELECT {} FROM ({greatest}) m", cursor.position_of("m.v")))?;
    let is_read_fresh = !reader.database.is_local() || pg::is_read_committed();
    Ok(Sighting { clock, greatest, open: open_transactions(&reader.database)?, is_read_fresh })
}
