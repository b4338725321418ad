//! The shortcut into an empty table: the first row of each key goes straight in, and the indexes are built afterwards.

use super::{KeyHasher, Merge, Seen};
use crate::catalog::tombstones;
use crate::history::History;
use crate::pg::{self, DirectInsert, Spool, Val, sql};

/// Below this, new index files cost more than they save.
pub const LEAST_ROWS: u64 = 5000;

pub struct FirstLoad<'a> {
    merge: Merge<'a>,
    history: &'a History,
    bulk: DirectInsert,
    keys: Option<(KeyHasher, Seen)>,
}

impl<'a> FirstLoad<'a> {
    /// `None` if INSERT would do anything that this does not, or if others use the table.
    pub fn begin(merge: Merge<'a>, history: &'a History, expected_rows: u64) -> Option<Self> {
        let Merge { run, table, layout, target_id } = merge;
        let numbers = crate::write::direct_insert_columns(merge).filter(|_| !run.is_plain)?;
        let keys = if layout.key.is_empty() { None } else { Some(KeyHasher::new(layout)?) };
        // An old snapshot does not show what others have added since.
        let is_empty = || match pg::is_read_committed() {
            true => table.is_empty(),
            false => sql("SELECT pg_relation_size($1::regclass) = 0").arg(&table.sql).value(),
        };
        // A lock that turns out to be of no use is given back, by the rollback.
        let lock = || {
            pg::attempt(|| {
                if pg::try_lock_exclusively(table.oid) && is_empty() {
                    Ok(())
                } else {
                    Err(etl_fetch::Fault::BadTarget.error("in use"))
                }
            })
        };
        if tombstones::exist(target_id) || lock().is_err() {
            return None;
        }
        run.retry.is_loading_directly.set(true);
        let keys = keys.map(|hasher| (hasher, Seen::new(expected_rows)));
        Some(Self { merge, history, bulk: DirectInsert::into_empty(table.oid, &numbers), keys })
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
        let Merge { run, table, layout, .. } = self.merge;
        if self.keys.as_mut().is_some_and(|(hasher, seen)| !seen.insert(hasher.key(row, &layout.key))) {
            return passed.push(row);
        }
        self.history.digest(table.live(self.bulk.insert(row)), true);
        run.count(|counts| counts.inserted += 1);
    }

    pub fn finish(self) {
        drop(self.keys);
        self.bulk.finish();
        self.merge.run.retry.is_loading_directly.set(false);
    }
}
