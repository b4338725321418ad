//! The write step: plain DELETE, UPDATE and INSERT, so that the table acts as it does for any other writer.
//!
//! Rows are found by their place, and none is locked before it is written. A row that someone else changed or added
//! after it was compared is not written, but compared again.

mod insert;
mod update;

use etl_fetch::{Error, Fault, Result};

use crate::compare::{self, Meets, Merge, Plan, Sifted};
use crate::decode::Reject;
use crate::history::{Change, History};
use crate::pg::{Numbers, Spool, Val, sql};
use crate::statements::FindBy;
use crate::target::Role;
use crate::{rejects, shards, statements};
use insert::WholeRow;
pub use insert::{Inserter, can_insert_directly};
pub use update::{Updater, can_update_directly, differences_decide};

const MOST_ROUNDS: u32 = 50;

pub fn write(merge: Merge, history: &History, sifted: Sifted) -> Result<()> {
    let Sifted { passed, mut changed, missing, scope, meets } = sifted;
    let mut writer = Writer::new(merge, history);
    let passed = if meets == Meets::Anything { writer.update_unjudged(passed)? } else { passed };
    let mut plan = compare::judge(merge, passed, true, meets)?;
    // In one statement, as a deferrable constraint or a statement trigger expects.
    match changed.take_if(|_| !can_update_directly(merge)) {
        Some(rows) if plan.updates.is_empty() => plan.updates = rows,
        Some(rows) => rows.for_each(|row| plan.updates.push(row)),
        None => {}
    }
    compare::guard_deletes(merge, &plan, missing.len(), &scope)?;
    let deleted = writer.apply(Change::Delete, &missing)?.count;
    if deleted < missing.len() && merge.table.has_row_security {
        return Err(compare::hidden_by_policy(merge));
    }
    merge.run.count(|counts| counts.deleted += deleted);
    let mut colliding = None;
    for _ in 0..MOST_ROUNDS {
        let deleted = writer.write_all(Change::Delete, &plan.deletes)?;
        let mut updated = writer.update_all(&plan.updates)?;
        if let Some(changed) = changed.take().filter(|changed| !changed.is_empty()) {
            updated += writer.update_changed(&changed)?;
        }
        let inserted = writer.insert_all(&plan, &mut colliding)?;
        merge.run.count(|counts| {
            *(if meets == Meets::OwnRows { &mut counts.duplicates } else { &mut counts.updated }) += updated;
            (counts.deleted, counts.inserted) = (counts.deleted + deleted, counts.inserted + inserted);
        });
        if writer.left.is_empty() {
            return merge.run.set_aside_blamed();
        }
        plan = compare::judge(merge, std::mem::replace(&mut writer.left, merge.layout.spool()), false, meets)?;
    }
    Err(Fault::Postgres(*b"40001")
        .error(format!("could not write to table \"{}\": others keep changing the same rows", merge.table.name)))
}

pub struct Writer<'a> {
    merge: Merge<'a>,
    history: &'a History,
    /// Rows to be compared again.
    left: Spool,
}

pub struct Written {
    pub count: u64,
    /// The `_number` of each row that was updated or deleted.
    numbers: Numbers,
}

impl<'a> Writer<'a> {
    pub fn new(merge: Merge<'a>, history: &'a History) -> Self {
        Self { merge, history, left: merge.layout.spool() }
    }

    /// If it fails, nothing has happened.
    pub fn apply(&self, change: Change, rows: &Spool) -> Result<Written> {
        let (Merge { run, table, layout, .. }, images) = (self.merge, self.history.is_on());
        let mut written = Written { count: 0, numbers: Numbers::default() };
        if rows.is_empty() {
            return Ok(written);
        } else if change == Change::Insert {
            return Ok(Written { count: self.insert(rows)?, ..written });
        }
        let is_soft = change == Change::Delete && layout.with_role(Role::SoftDelete).is_some();
        let by = if change == Change::Update && layout.is_sharded_by_key() { FindBy::Key } else { FindBy::Place };
        let statement = sql(match change {
            Change::Delete if is_soft => statements::delete_softly(table, layout, images),
            Change::Delete => statements::delete(table, layout, images),
            _ => statements::update(table, layout, by, images),
        })
        .arg(run.started);
        self.history.record(if is_soft { Change::Update } else { change }, |record| {
            let sink = &mut |row: &[Val]| {
                written.numbers.insert(row[0].int() as u64);
                record(&row[1..])
            };
            // A place is looked for in every partition.
            let probe = table.partitions() == 1 || rows.len() * table.partitions() < table.estimated_rows() / 4;
            written.count = match layout.distribution {
                Some(_) => shards::on_workers(self.merge, rows, by, statement, sink)?,
                None => statement.with_probes("incoming", rows, probe).each(sink)?,
            };
            Ok(())
        })?;
        Ok(written)
    }

    /// The workers of Citus compare and update in one statement, which saves a trip. Gives the rows that are left.
    fn update_unjudged(&self, rows: Spool) -> Result<Spool> {
        let Merge { run, table, layout, .. } = self.merge;
        let is_simple = differences_decide(self.merge) && layout.with_role(Role::SoftDelete).is_none();
        if !(layout.is_sharded_by_key() && table.may_update && is_simple) || compare::has_repeats(self.merge, &rows) {
            return Ok(rows);
        }
        match self.apply(Change::Update, &rows) {
            Err(error) if error.fault.is_about_a_row() => Ok(rows),
            Err(error) => Err(error),
            Ok(Written { count, numbers }) => {
                run.count(|counts| counts.updated += count);
                rows.filter(|row| Ok(!numbers.contains(layout.number(row))))
            }
        }
    }

    fn insert(&self, rows: &Spool) -> Result<u64> {
        let (Merge { table, layout, .. }, history) = (self.merge, self.history);
        if can_insert_directly(self.merge) {
            history.record(Change::Insert, |record| {
                let mut inserter = Inserter::new(self.merge, false);
                rows.each(&mut |row| inserter.insert(row, &mut *record))?;
                inserter.finish();
                Ok(())
            })?;
            return Ok(rows.len());
        }
        // Where the rows say all that is stored, the table need not give them back.
        let (mut whole, mut count) = (WholeRow::new(self.merge).filter(|_| !table.rewrites_rows), 0);
        let needs_returning = history.is_on() && whole.is_none();
        let mut insert = |returning: bool| {
            history.record(Change::Insert, |record| {
                let statement = sql(statements::insert(table, layout, returning)).with("incoming", rows);
                count = statement.each(record)?;
                let Some(whole) = whole.as_mut().filter(|_| history.is_on() && !returning) else { return Ok(()) };
                rows.each(&mut |row| whole.show(row, &mut *record))
            })
        };
        match insert(needs_returning) {
            // Citus keeps the SQLSTATE of a worker's error only if rows are returned.
            Err(error) if table.distribution.is_some() && error.fault.sqlstate() == *b"XX000" => insert(true)?,
            outcome => outcome?,
        }
        Ok(count)
    }

    /// Rows that fail unjudged go round once more, and so do those with a key that someone else has just added. `colliding` is
    /// how many did so last.
    fn insert_all(&mut self, plan: &Plan, colliding: &mut Option<u64>) -> Result<u64> {
        let (rows, has_key) = (&plan.inserts, !self.merge.layout.key.is_empty());
        let mut goes_round = |error: &Error| match plan.is_unjudged {
            true => error.fault.is_about_a_row(),
            false => {
                error.fault.sqlstate() == *b"23505" && has_key && colliding.replace(rows.len()) != Some(rows.len())
            }
        };
        match self.apply(Change::Insert, rows) {
            Err(error) if goes_round(&error) => {
                rows.for_each(|row| self.left.push(row));
                Ok(0)
            }
            outcome => self.settle(Change::Insert, rows, outcome),
        }
    }

    /// For rows that only a shortcut has judged. SQL judges those in doubt in the next round.
    fn update_changed(&mut self, rows: &Spool) -> Result<u64> {
        let doubtful = update::update(self.merge, self.history, rows)?;
        doubtful.for_each(|row| self.left.push(&row[..self.merge.layout.follows_same()]));
        Ok(rows.len() - doubtful.len())
    }

    fn update_all(&mut self, rows: &Spool) -> Result<u64> {
        if rows.is_empty() || !can_update_directly(self.merge) {
            return self.write_all(Change::Update, rows);
        }
        let doubtful = update::update(self.merge, self.history, rows)?;
        Ok(rows.len() - doubtful.len() + self.write_all(Change::Update, &doubtful)?)
    }

    fn write_all(&mut self, change: Change, rows: &Spool) -> Result<u64> {
        self.settle(change, rows, self.apply(change, rows))
    }

    /// Accounts for each of the rows, and gives how many were written.
    fn settle(&mut self, change: Change, rows: &Spool, outcome: Result<Written>) -> Result<u64> {
        let Merge { run, layout, .. } = self.merge;
        match outcome {
            // A trigger may turn an insert down in silence.
            Ok(written) if written.count >= rows.len() || change == Change::Insert => {
                run.count(|counts| counts.unchanged += rows.len().saturating_sub(written.count));
                Ok(written.count)
            }
            Ok(Written { count, numbers }) => {
                rows.each(&mut |row| {
                    if !numbers.contains(layout.number(row)) {
                        self.left.push(row)
                    };
                    Ok(())
                })?;
                Ok(count)
            }
            Err(error) if !error.fault.is_about_a_row() => Err(error),
            Err(error) if rows.len() == 1 => self.reject(rows, error).map(|()| 0),
            // PostgreSQL does not say which row it was, so halve them until one is left.
            Err(error) => {
                let (rejected, mut count) = (run.counts.get().rejected, 0);
                for is_first_half in [true, false] {
                    let mut numbers = 0..;
                    let half = rows.filter(|_| Ok((numbers.next() < Some(rows.len() / 2)) == is_first_half))?;
                    count += self.write_all(change, &half)?;
                    run.set_aside_blamed()?;
                }
                // What fails only as a whole is no one row's fault, and must not get in by halves.
                if run.counts.get().rejected > rejected { Ok(count) } else { Err(error) }
            }
        }
    }

    fn reject(&self, row: &Spool, error: Error) -> Result<()> {
        let Merge { run, layout, .. } = self.merge;
        row.each(&mut |row| {
            let place = layout.place(row);
            let detail =
                [Some(format!("{} is the row.", run.describe(place))), error.detail.clone()].into_iter().flatten();
            let hint = error
                .hint
                .clone()
                .unwrap_or("Correct the row, or let bad rows go to etl.rejects with max_rejects.".into());
            let error = error.clone().detail(statements::list(detail, " ")).hint(hint);
            run.reject(Reject { place, error, raw: rejects::raw_fields(layout, row) })
        })
    }
}
