//! The shortcut for rows that meet no stored one, as the table is empty or they are appended: they go straight in, the
//! first of each key. An empty table's indexes are built afterwards.

use super::{KeyHasher, Merge, Seen};
use crate::catalog::tombstones;
use crate::history::{Change, History, Recorder};
use crate::pg::{self, Spool, Val, sql};
use crate::write::{Inserter, can_insert_directly};

/// Below this, new index files cost more than they save.
pub const LEAST_ROWS: u64 = 5000;

pub struct Straight<'a> {
    merge: Merge<'a>,
    recorder: Recorder<'a>,
    bulk: Inserter<'a>,
    keys: Option<(KeyHasher, Seen)>,
}

impl<'a> Straight<'a> {
    /// `None` if INSERT would do anything that this does not, or if the rows have keys and others use the table.
    pub fn begin(merge: Merge<'a>, history: &'a History, expected_rows: u64) -> Option<Self> {
        let Merge { run, table, layout, target_id } = merge;
        (can_insert_directly(merge) && !run.is_plain).then_some(())?;
        let keys = if layout.key.is_empty() { None } else { Some(KeyHasher::new(layout)?) };
        // An old snapshot does not show what others have added since, and they still see what this transaction deleted.
        let is_sure =
            "SELECT bool_and(pg_relation_size(t::oid) = 0 OR $2::bool AND pg_stat_get_xact_tuples_deleted(t::oid) = 0)
                       FROM json_array_elements_text($1::json) t";
        let is_sure = sql(is_sure).fixed().arg(&table.leaves).arg(pg::is_read_committed());
        let mut all = [table.oid].into_iter().chain(table.leaves.iter().map(|&leaf| leaf.into()));
        let is_empty = || is_sure.value() && table.is_empty();
        // The lock takes the right that LOCK does. If it turns out to be of no use, the rollback gives it back.
        let lock = || {
            pg::attempt(|| {
                if table.may_update && all.all(pg::try_lock_exclusively) && is_empty() {
                    Ok(())
                } else {
                    Err(etl_fetch::Fault::BadTarget.error("in use"))
                }
            })
        };
        let bulk = match history.was_empty && !tombstones::exist(target_id) && lock().is_ok() {
            true => Inserter::new(merge, true),
            false if keys.is_none() => Inserter::new(merge, false),
            false => return None,
        };
        run.retry.is_loading_directly.set(true);
        let keys = keys.map(|hasher| (hasher, Seen::new(expected_rows)));
        Some(Self { merge, recorder: history.recorder(Change::Insert), bulk, keys })
    }

    pub fn look_ahead(&self, rows: &[Val], width: usize) {
        if let Some((hasher, seen)) = &self.keys {
            hasher.look_ahead(rows, width, &self.merge.layout.key, |key| seen.may_have(key));
        }
    }

    /// A row whose key may be in the table already is pushed to `passed`.
    #[inline]
    pub fn take(&mut self, row: &[Val], passed: &mut Spool) {
        let Merge { run, layout, .. } = self.merge;
        if self.keys.as_mut().is_some_and(|(hasher, seen)| !seen.insert(hasher.key(row, &layout.key))) {
            return passed.push(row);
        }
        self.bulk.insert(row, |image| self.recorder.push(image));
        run.count(|counts| counts.inserted += 1);
    }

    pub fn finish(self) {
        drop(self.keys);
        self.bulk.finish();
        self.recorder.finish();
        self.merge.run.retry.is_loading_directly.set(false);
    }
}
