//! What the steps of a run share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;

use chrono::{DateTime, Utc};
use etl_fetch::names::match_key;
use etl_fetch::value::Spelling;
use etl_fetch::{Error, Fault, Result};

use super::{Again, Counts, Progress};
use crate::decode::{Place, Shape};
use crate::pg::{Block, sql};
use crate::rejects::Rejects;
use crate::source::PartList;
use crate::spec::{Learned, OnBadFile, Request, Source, Spec};

/// What stays the same over all attempts.
pub struct Start<'a> {
    pub spec: &'a Spec,
    pub request: &'a Request,
    pub id: i64,
    /// When it got its turn, so later than that of every run before it.
    pub started: DateTime<Utc>,
    pub progress: Progress,
}

/// What outlives a failed attempt.
#[derive(Default)]
pub struct Retry {
    pub again: Cell<Option<Again>>,
    pub is_loading_directly: Cell<bool>,
}

/// One attempt.
pub struct Run<'a> {
    pub start: &'a Start<'a>,
    pub parts: &'a PartList,
    pub retry: &'a Retry,
    pub is_thorough: bool,
    pub is_plain: bool,
    /// Whether a range left out some rows of the parts.
    pub is_partial: Cell<bool>,
    /// Whether the source has itself left out the rows that are not in the range of `partition_by`.
    pub is_within_range: Cell<bool>,
    pub counts: Cell<Counts>,
    pub rejects: RefCell<Rejects>,
    pub learned: RefCell<Learned>,
    pub blamed: RefCell<BTreeMap<u32, Error>>,
    /// Held back until the attempt has succeeded, so that each is given once.
    pub notices: RefCell<Vec<String>>,
    pub warnings: RefCell<Vec<Error>>,
}

impl<'a> Deref for Run<'a> {
    type Target = Start<'a>;

    fn deref(&self) -> &Start<'a> {
        self.start
    }
}

impl Start<'_> {
    pub fn has_files(&self) -> bool {
        matches!(self.spec.source, Source::Files(_))
    }

    pub fn zone(&self) -> chrono_tz::Tz {
        self.spec.options.timezone.parse().expect("validated")
    }

    /// As text that a column of any type of time takes.
    pub fn on_clock(&self, time: DateTime<Utc>) -> String {
        time.with_timezone(&self.zone()).format("%F %T%.6f%:z").to_string()
    }

    /// Reads a time that the user gave, in the pipeline's zone.
    pub fn time(&self, text: &Option<String>) -> Option<DateTime<Utc>> {
        let finite =
            "SELECT least(greatest($1::timestamptz, '0001-01-02 00:00+00'), '9999-12-30 00:00+00') AT TIME ZONE 'UTC'";
        text.as_ref().map(|text| sql(finite).fixed().arg(text).value::<chrono::NaiveDateTime>().and_utc())
    }
}

impl<'a> Run<'a> {
    pub fn new(start: &'a Start<'a>, parts: &'a PartList, retry: &'a Retry) -> Self {
        Self {
            start,
            parts,
            retry,
            is_thorough: false,
            is_plain: false,
            is_partial: Cell::new(false),
            is_within_range: Cell::new(false),
            counts: Cell::default(),
            rejects: RefCell::new(Rejects::new()),
            learned: RefCell::new(start.spec.learned.clone()),
            blamed: RefCell::default(),
            notices: RefCell::default(),
            warnings: RefCell::default(),
        }
    }

    #[inline]
    pub fn count(&self, change: impl FnOnce(&mut Counts)) {
        let mut counts = self.counts.get();
        change(&mut counts);
        self.counts.set(counts);
    }

    pub fn notice(&self, message: String) {
        self.notices.borrow_mut().push(message);
    }

    pub fn warn(&self, warning: Error) {
        self.warnings.borrow_mut().push(warning);
    }

    /// Starts a sentence.
    pub fn whose(&self, part: u32) -> String {
        match self.parts.get(part as usize).filter(|_| self.has_files()) {
            Some(part) => format!("File \"{}\"", part.name),
            None => "The source".into(),
        }
    }

    /// Starts a sentence.
    pub fn describe(&self, place: Place) -> String {
        format!("{}, {} {}", self.whose(place.part), if self.has_files() { "line" } else { "row" }, place.line)
    }

    pub fn part_names(&self) -> Block {
        let mut names = Block::default();
        names.reset(self.parts.len());
        self.parts
            .iter()
            .enumerate()
            .filter(|_| self.has_files())
            .for_each(|(at, part)| names.set_text(at, &part.name));
        names
    }

    /// The error to return in order to roll this attempt back and make another.
    pub fn start_over(&self, again: Again) -> Error {
        self.retry.again.set(Some(again));
        Fault::Postgres(*b"XX000").error("the run starts over")
    }

    /// Gives `error` back, unless the part may be set aside. Then the step goes on, to find all such parts at once.
    pub fn blame(&self, part: u32, error: Error) -> Result<()> {
        if self.spec.options.on_bad_file == OnBadFile::Fail
            || self.parts.get(part as usize).is_none_or(|part| part.is_context)
        {
            return Err(error);
        }
        self.blamed.borrow_mut().entry(part).or_insert(error);
        Ok(())
    }

    #[inline]
    pub fn is_blamed(&self, part: u32) -> bool {
        self.blamed.borrow().contains_key(&part)
    }

    pub fn set_aside_blamed(&self) -> Result<()> {
        let blamed: Vec<_> = self.blamed.take().into_iter().collect();
        if blamed.is_empty() { Ok(()) } else { Err(self.start_over(Again::SetAside(blamed))) }
    }

    /// Remembers what the values settled, but not what the format's options said, which may be changed.
    pub fn learn_spellings(&self, shape: &Shape, set: &Spelling) {
        for offer in &shape.offers {
            let date_order = offer.spelling.date_order.filter(|_| set.date_order.is_none());
            let decimal_mark = offer.spelling.decimal_mark.filter(|_| set.decimal_mark.is_none());
            let settled = Spelling { date_order, decimal_mark, formats: Vec::new(), ..offer.spelling };
            if settled != Spelling::default() {
                self.learned.borrow_mut().spellings.insert(match_key(&offer.name), settled);
            }
        }
    }
}
