//! Takes the decoded rows, and chooses the shortcut that their number calls for.

use chrono::TimeDelta;
use etl_fetch::{Fault, Result};

use super::probe::probe;
use super::scope::Scope;
use super::sieve::Sieve;
use super::straight::{LEAST_ROWS, Straight};
use super::{KeyHasher, Meets, Merge, partitions};
use crate::check::Checks;
use crate::decode::{Feed, Place, Reject, Sink};
use crate::history::History;
use crate::pg::{Block, Codec, Spool, Val, recycle};
use crate::spec::Mode;
use crate::target::Role;
use crate::{rejects, shards, statements};

/// Looking a row up in an index costs about as much as hashing this many stored ones.
const ROWS_PER_PROBE: u64 = 24;

/// What is left for SQL to judge.
pub struct Sifted {
    pub passed: Spool,
    /// Rows that need no judging: each is the only one of its key, and differs from the stored row whose place it has.
    pub changed: Option<Spool>,
    /// The places of the stored rows that the source no longer has.
    pub missing: Spool,
    pub scope: Scope,
    pub meets: Meets,
}

enum Route<'a> {
    /// Rows gather in `passed` until there are this many.
    Undecided(u64),
    Plain,
    Straight(Box<Straight<'a>>),
    Sieve(Box<Sieve<'a>>),
}

struct Intake<'a> {
    merge: Merge<'a>,
    history: &'a History,
    expected_rows: u64,
    /// Where the source must have every stored row, if anywhere.
    scope: Option<Scope>,
    route: Route<'a>,
    passed: Spool,
    /// Rejected rows whose key could be read.
    present: Spool,
    /// For each part, the values of the fields that the source does not fill.
    stamps: &'a [Val<'a>],
    rows: i64,
    spare: Vec<Val<'static>>,
}

pub fn take<'a>(
    merge: Merge<'a>,
    history: &'a History,
    checks: &Checks,
    feed: &mut dyn Feed,
    expected_rows: u64,
) -> Result<Sifted> {
    let layout = merge.layout;
    let (passed, present, stamps) = (layout.spool(), layout.spool(), stamps(merge));
    let scope = if layout.mode == Mode::Append {
        replaced_files(merge)
    } else {
        layout.removes_missing.then(Scope::whole_table)
    };
    let mut intake = Intake {
        merge,
        history,
        expected_rows,
        scope,
        route: Route::Plain,
        passed,
        present,
        stamps: stamps.vals(),
        rows: 0,
        spare: Vec::new(),
    };
    let needs_all_rows = layout.mode == Mode::ReplacePartitions || checks.judge_rows();
    if !needs_all_rows {
        intake.route = Route::Undecided(intake.threshold());
    }
    feed.read(&layout.wanted, &mut intake)?;
    if needs_all_rows {
        let mut rows = std::mem::replace(&mut intake.passed, layout.spool());
        if layout.mode == Mode::ReplacePartitions {
            let scope;
            (rows, scope) = partitions::select(merge, rows)?;
            intake.scope = Some(scope);
        }
        intake.passed = checks.rows(merge, rows, &mut |row| intake.keep_key(Some(row)))?;
        intake.route = Route::Undecided(intake.threshold());
    }
    intake.finish()
}

fn stamps(Merge { run, layout, .. }: Merge) -> Block {
    let (stamps, mut block) = (&layout.fields[layout.wanted.len()..], Block::default());
    block.reset(run.parts.len() * stamps.len());
    for (at, field) in stamps.iter().enumerate() {
        let codec = Codec::new(&field.column);
        for (number, part) in run.parts.iter().enumerate() {
            // In a table of all versions of a key, the stamp must say which file's is the later, as it would had the
            // files come in runs of their own.
            let later = TimeDelta::microseconds(if layout.mode == Mode::Append { number as i64 } else { 0 });
            let text = match field.role {
                Role::LoadedAt => run.on_clock(run.started + later),
                Role::File => part.name.clone(),
                _ => continue,
            };
            codec.input(Some(&text), &mut block, number * stamps.len() + at);
        }
    }
    block
}

/// The rows that earlier versions of this run's files added.
fn replaced_files(Merge { run, layout, .. }: Merge) -> Option<Scope> {
    let at = layout.with_role(Role::File)?;
    let (mut values, mut row, codec) = (layout.spool(), Block::default(), Codec::new(&layout.fields[at].column));
    for name in run.parts.iter().flat_map(|part| &part.replaces) {
        row.reset(at + 1);
        codec.input(Some(name), &mut row, at);
        values.push(row.vals());
    }
    let condition = statements::has_value_in_scope(layout, &[at], false);
    (!values.is_empty()).then(|| Scope { condition, values: Some(values), ..Scope::whole_table() })
}

impl Intake<'_> {
    fn meets_no_stored_row(&self) -> bool {
        self.history.was_empty || self.scope.is_none() && self.merge.layout.key.is_empty()
    }

    /// How many rows make a shortcut worth its while.
    fn threshold(&self) -> u64 {
        match self.scope {
            _ if self.meets_no_stored_row() => LEAST_ROWS,
            Some(_) => 0,
            None => self.merge.table.estimated_rows() / ROWS_PER_PROBE,
        }
    }

    /// Whether the partitions to replace have no rows, as in most windows of a backfill. The sieve would let every row pass.
    fn is_vacant(&self) -> bool {
        !self.merge.layout.partition.is_empty()
            && matches!(&self.route, Route::Sieve(sieve) if !sieve.has_stored_rows())
    }

    fn decide_if_due(&mut self) -> Result<()> {
        let rows = self.passed.len().max(self.expected_rows);
        if !matches!(self.route, Route::Undecided(threshold) if rows >= threshold) {
            return Ok(());
        }
        let (merge, layout) = (self.merge, self.merge.layout);
        // A row that lacks a column is not what would be stored.
        let hasher = KeyHasher::new(layout)
            .filter(KeyHasher::tells_apart)
            .filter(|_| layout.key.is_empty() || !layout.is_mixed());
        self.route = match hasher {
            _ if merge.table.distribution.is_some() => Route::Plain,
            _ if self.meets_no_stored_row() => {
                Straight::begin(merge, self.history, rows).map_or(Route::Plain, |load| Route::Straight(load.into()))
            }
            Some(hasher) => Route::Sieve(
                Sieve::new(merge, self.history, hasher, self.scope.as_ref().unwrap_or(&Scope::whole_table()))?.into(),
            ),
            None => Route::Plain,
        };
        if matches!(self.route, Route::Plain) || self.is_vacant() {
            return Ok(());
        }
        std::mem::replace(&mut self.passed, layout.spool()).each(&mut |row| self.route(row))
    }

    #[inline]
    fn route(&mut self, row: &[Val]) -> Result<()> {
        match &mut self.route {
            Route::Undecided(_) | Route::Plain => self.passed.push(row),
            Route::Straight(load) => load.take(row, &mut self.passed),
            Route::Sieve(sieve) => sieve.sift(row, &mut self.passed)?,
        }
        Ok(())
    }

    /// A rejected row's key counts as present.
    fn keep_key(&mut self, row: Option<&[Val]>) {
        let key = &self.merge.layout.key;
        match row.filter(|row| !key.is_empty() && key.iter().all(|&at| row.get(at).is_some_and(|val| !val.is_null()))) {
            Some(row) => self.present.push(row),
            None => self.merge.run.rejects.borrow_mut().has_unreadable_key = true,
        }
    }

    /// Whether stored rows that the source lacks are to go.
    fn lists_missing(&self) -> bool {
        let (run, is_due) = (self.merge.run, self.scope.is_some() && !self.history.was_empty);
        let is_unsure = is_due && run.rejects.borrow().has_unreadable_key;
        if is_unsure {
            let unsure = Fault::BadRow.error("deleting nothing, as a rejected row could be any of the stored ones");
            run.warn(unsure.hint("See etl.rejects."));
        }
        is_due && !is_unsure
    }

    fn finish(mut self) -> Result<Sifted> {
        self.decide_if_due()?;
        let Merge { table, layout, .. } = self.merge;
        let lists_missing = self.lists_missing();
        // Outside those partitions, a key may be stored all the same.
        let is_vacant = self.is_vacant() && table.is_plain && !layout.null_keys;
        let mut meets = if self.meets_no_stored_row() || is_vacant { Meets::Nothing } else { Meets::Anything };
        let Intake { merge, history, route, mut passed, present, scope, .. } = self;
        let (has_scope, scope) = (scope.is_some(), scope.unwrap_or_else(Scope::whole_table));
        let (mut missing, mut changed) = (layout.spool(), None);
        match route {
            Route::Straight(load) => {
                load.finish();
                meets = Meets::OwnRows;
            }
            Route::Sieve(sieve) => {
                changed = sieve.finish(&mut passed, &present, lists_missing.then_some(&mut missing))?
            }
            _ if meets == Meets::Nothing => {}
            _ if layout.distribution.is_some() => {
                if has_scope || passed.len() >= shards::MANY_ROWS {
                    passed = shards::sift(merge, &passed, &present, &scope, lists_missing.then_some(&mut missing))?;
                }
            }
            _ if lists_missing => {
                let query = scope.query(statements::missing(table, layout, &scope.condition));
                missing = merge.places(&query.with("incoming", &passed).with("present", &present));
            }
            _ => {
                changed = probe(merge, history, &mut passed)?;
                meets = if changed.is_some() { Meets::Nothing } else { meets };
            }
        }
        let scope = if layout.mode == Mode::Append { Scope::whole_table() } else { scope };
        Ok(Sifted { passed, changed, missing, scope, meets })
    }
}

impl Sink for Intake<'_> {
    fn look_ahead(&self, rows: &[Val], width: usize) {
        match &self.route {
            Route::Straight(load) => load.look_ahead(rows, width),
            Route::Sieve(sieve) => sieve.look_ahead(rows, width),
            Route::Undecided(_) | Route::Plain => {}
        }
    }

    #[inline]
    fn accept(&mut self, values: &[Val], place: Place) -> Result<()> {
        let Merge { run, layout, .. } = self.merge;
        if let Some(&at) = layout.required.iter().find(|&&at| values.get(at).is_some_and(|val| val.is_null())) {
            let (what, or_else) = match layout.distribution == Some(at) {
                true => ("distribution", ""),
                false => ("key", " or set null_keys => true,"),
            };
            let error = Fault::BadRow
                .error(format!("{what} column \"{}\" is NULL", layout.fields[at].column.name))
                .detail(format!("{} has no value for it.", run.describe(place)))
                .hint(format!("Correct the row,{or_else} or let bad rows go to etl.rejects with max_rejects."));
            return self.reject(Reject { place, error, raw: rejects::raw_fields(layout, values) }, None);
        }
        run.count(|counts| counts.rows_read += 1);
        if matches!(self.route, Route::Undecided(_)) {
            self.decide_if_due()?;
        }
        let width = layout.fields.len() - values.len();
        let mut row = recycle(std::mem::take(&mut self.spare));
        row.extend_from_slice(values);
        row.extend_from_slice(&self.stamps[place.part as usize * width..][..width]);
        row.extend([i64::from(place.part), place.line as i64, self.rows].map(Val::word));
        self.rows += 1;
        self.route(&row)?;
        self.spare = recycle(row);
        Ok(())
    }

    fn reject(&mut self, reject: Reject, readable: Option<&[Val]>) -> Result<()> {
        self.merge.run.count(|counts| counts.rows_read += 1);
        self.keep_key(readable);
        self.merge.run.reject(reject)
    }
}
