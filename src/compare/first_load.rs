//! The shortcut into an empty table: the first row of each key goes straight in, and the indexes are built afterwards.

use super::{KeyHasher, Merge, Seen};
use crate::catalog::tombstones;
use crate::history::History;
use crate::pg::{self, BulkLoad, Spool, Val, recycle, sql};
use crate::settings;

/// Below this, new index files cost more than they save.
pub const LEAST_ROWS: u64 = 5000;

pub struct FirstLoad<'a> {
    merge: Merge<'a>,
    history: &'a History,
    bulk: BulkLoad,
    keys: Option<(KeyHasher, Seen)>,
    spare: Vec<Val<'static>>,
}

impl<'a> FirstLoad<'a> {
    /// `None` if INSERT would do anything that this does not, or if others use the table.
    pub fn begin(merge: Merge<'a>, history: &'a History, expected_rows: u64) -> Option<Self> {
        let Merge { run, table, layout, target_id } = merge;
        let is_insertable = |field: &crate::target::Field| {
            field.stored.as_ref().is_some_and(|s| !s.is_generated && !s.is_always_identity)
        };
        let is_simple = settings::fast_paths()
            && !run.is_plain
            && table.is_plain
            && layout.marker.is_none()
            && !layout.is_mixed()
            && layout.fields.iter().all(is_insertable);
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
        if !is_simple || tombstones::exist(target_id) || lock().is_err() {
            return None;
        }
        run.retry.is_loading_directly.set(true);
        let numbers: Vec<_> =
            layout.fields.iter().flat_map(|field| &field.stored).map(|stored| stored.number).collect();
        let keys = keys.map(|hasher| (hasher, Seen::new(expected_rows)));
        Some(Self { merge, history, bulk: BulkLoad::new(table.oid, &numbers), keys, spare: Vec::new() })
    }

    /// A row whose key may be in the table already is pushed to `passed`.
    #[inline]
    pub fn take(&mut self, row: &[Val], passed: &mut Spool) {
        let Merge { run, table, layout, .. } = self.merge;
        if self.keys.as_mut().is_some_and(|(hasher, seen)| !seen.insert(hasher.key(row, &layout.key))) {
            return passed.push(row);
        }
        self.bulk.insert(row, |whole| {
            let mut live = recycle(std::mem::take(&mut self.spare));
            live.extend(table.columns.iter().map(|stored| whole[stored.number as usize - 1]));
            self.history.digest(&live, true);
            self.spare = recycle(live);
        });
        run.count(|counts| counts.inserted += 1);
    }

    pub fn finish(self) {
        drop(self.keys);
        self.bulk.finish();
        self.merge.run.retry.is_loading_directly.set(false);
    }
}
