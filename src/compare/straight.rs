//! The shortcut for rows that meet no stored one, as the table is empty or they are appended: they go straight in, the
//! first of each key. An empty table's indexes are built afterwards.

use super::{KeyHasher, Merge, Seen};
use crate::catalog::tombstones;
use crate::history::{Change, History, Recorder};
use crate::pg::{self, DirectInsert, Spool, Val, sql};

/// Below this, new index files cost more than they save.
pub const LEAST_ROWS: u64 = 5000;

pub struct Straight<'a> {
    merge: Merge<'a>,
    recorder: Recorder<'a>,
    bulk: DirectInsert,
    keys: Option<(KeyHasher, Seen)>,
}

impl<'a> Straight<'a> {
    /// `None` if INSERT would do anything that this does not, or if the rows have keys and others use the table.
    pub fn begin(merge: Merge<'a>, history: &'a History, expected_rows: u64) -> Option<Self> {
        let Merge { run, table, layout, target_id } = merge;
        let numbers = crate::write::direct_insert_columns(merge).filter(|_| !run.is_plain)?;
        let keys = if layout.key.is_empty() { None } else { Some(KeyHasher::new(layout)?) };
        // An old snapshot does not show what others have added since, and they still see what this transaction deleted.
        let is_sure =
            "SELECT pg_relation_size($1::oid) = 0 OR $2::bool AND pg_stat_get_xact_tuples_deleted($1::oid) = 0";
        let is_sure = sql(is_sure).fixed().arg(table.oid.to_u32()).arg(pg::is_read_committed());
        let is_empty = || is_sure.value() && table.is_empty();
        // The lock takes the right that LOCK does. If it turns out to be of no use, the rollback gives it back.
        let lock = || {
            pg::attempt(|| {
                if table.may_update && pg::try_lock_exclusively(table.oid) && is_empty() {
                    Ok(())
                } else {
                    Err(etl_fetch::Fault::BadTarget.error("in use"))
                }
            })
        };
        let bulk = match history.was_empty && !tombstones::exist(target_id) && lock().is_ok() {
            true => DirectInsert::into_empty(table.oid, &numbers),
            false if keys.is_none() => DirectInsert::new(table.oid, &numbers),
            false => return None,
        };
        run.retry.is_loading_directly.set(true);
        let keys = keys.map(|hasher| (hasher, Seen::new(expected_rows)));
        Some(Self { merge, recorder: history.recorder(Change::Insert), bulk, keys })
    }

    /// Touches the slots of the keys that come next. Together, their cache misses overlap.
    pub fn look_ahead(&self, rows: &[Val], width: usize) {
        let key = &self.merge.layout.key;
        if let Some((hasher, seen)) = self.keys.as_ref().filter(|_| key.iter().all(|&at| at < width)) {
            let hashes: Vec<_> = rows.chunks_exact(width).map(|row| hasher.key(row, key)).collect();
            std::hint::black_box(hashes.into_iter().filter(|&hash| seen.may_have(hash)).count());
        }
    }

    /// A row whose key may be in the table already is pushed to `passed`.
    #[inline]
    pub fn take(&mut self, row: &[Val], passed: &mut Spool) {
        let Merge { run, layout, .. } = self.merge;
        if self.keys.as_mut().is_some_and(|(hasher, seen)| !seen.insert(hasher.key(row, &layout.key))) {
            return passed.push(row);
        }
        self.recorder.push(self.bulk.insert(row));
        run.count(|counts| counts.inserted += 1);
    }

    pub fn finish(self) {
        drop(self.keys);
        self.bulk.finish();
        self.recorder.finish();
        self.merge.run.retry.is_loading_directly.set(false);
    }
}
