//! Rows that the sieve found to differ from the stored row of their key.
//!
//! Each may yet lose to a later row of its key, so they wait. When many have come and no key twice, a run that can write directly
//! bets that none will, and writes them as they come. If it loses the bet, it starts over.

use etl_fetch::Result;

use super::Merge;
use crate::history::History;
use crate::pg::{Spool, Val};
use crate::run::Again;
use crate::write::{Updater, can_update_directly, differences_decide};

const MOST_WAITING: u64 = 20_000;

pub struct Changed<'a> {
    merge: Merge<'a>,
    history: &'a History,
    /// Each with the place of the stored row.
    waiting: Spool,
    updater: Option<Updater<'a>>,
    pub has_repeats: bool,
}

impl<'a> Changed<'a> {
    pub fn new(merge: Merge<'a>, history: &'a History) -> Option<Self> {
        let new = || Self { merge, history, waiting: merge.layout.spool(), updater: None, has_repeats: false };
        // UPDATE checks the key, as the direct write does, but not the order.
        let is_by_sql = differences_decide(merge) && merge.layout.order.is_none() && merge.layout.has_plain_key();
        (can_update_directly(merge) || is_by_sql).then(new)
    }

    /// `place` is the `ctid` and `tableoid` of the stored row. What is in doubt goes to `passed`.
    pub fn take(&mut self, row: &[Val], place: [Val; 2], passed: &mut Spool) {
        let (Merge { run, layout, .. }, unplaced) = (self.merge, self.merge.layout.follows_same());
        let mut write = |updater: &mut Updater, row: &[Val], place: &[Val]| match updater.update(row, place) {
            true => run.count(|counts| counts.updated += 1),
            false => passed.push(&row[..unplaced]),
        };
        if let Some(updater) = &mut self.updater {
            return write(updater, row, &place);
        }
        self.waiting.push_both(&row[..unplaced], &[Val::NULL, place[0], place[1]]);
        if self.waiting.len() == MOST_WAITING && !self.has_repeats && !run.is_plain && can_update_directly(self.merge) {
            run.retry.is_loading_directly.set(true);
            let updater = self.updater.insert(Updater::new(self.merge, self.history));
            std::mem::replace(&mut self.waiting, layout.spool())
                .for_each(|row| write(updater, row, &row[unplaced + 1..]));
        }
    }

    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.has_repeats && self.updater.is_some() { Err(self.merge.run.start_over(Again::Plainly)) } else { Ok(()) }
    }

    /// Gives the rows that wait, if each is the only one of its key. Otherwise they go to `passed`.
    pub fn finish(self, passed: &mut Spool) -> Result<Option<Spool>> {
        self.check()?;
        self.updater.into_iter().for_each(Updater::finish);
        self.merge.run.retry.is_loading_directly.set(false);
        if self.has_repeats {
            self.waiting.for_each(|row| passed.push(&row[..self.merge.layout.follows_same()]));
        }
        Ok((!self.has_repeats).then_some(self.waiting))
    }
}
