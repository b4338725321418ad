//! The shortcut for changed rows of a plain table, or of its plain partitions: they are written by their place.

use std::collections::BTreeMap;

use etl_fetch::Result;

use crate::compare::Merge;
use crate::history::{Change, History, Recorder};
use crate::pg::{DirectUpdate, Spool, Val, column_number, recycle};
use crate::settings;
use crate::spec::Mode;

/// Whether a whole row that differs from the stored one is to replace it, unless `order_by` says no.
pub fn differences_decide(Merge { run, layout, .. }: Merge) -> bool {
    let is_in_turn = run.parts.iter().all(|part| part.late_after.is_none());
    settings::fast_paths() && layout.mode != Mode::InsertNew && is_in_turn && layout.numbers().is_some()
}

/// Whether, besides, UPDATE would do nothing but store it.
pub fn can_update_directly(merge: Merge) -> bool {
    let Merge { table, layout, .. } = merge;
    let is_counted = layout.order.is_none_or(|at| layout.fields[at].column.is_counted());
    differences_decide(merge) && is_counted && table.has_plain_leaves && table.may_update
}

pub struct Updater<'a> {
    merge: Merge<'a>,
    /// The table, or those of its partitions that were written to.
    leaves: BTreeMap<u32, Leaf>,
    recorder: Recorder<'a>,
    spare: Vec<Val<'static>>,
}

struct Leaf {
    target: DirectUpdate,
    /// Its numbers for the fields, and for all columns of the table.
    fields: Vec<i16>,
    columns: Vec<i16>,
}

impl Leaf {
    fn open(Merge { table, layout, .. }: Merge, oid: u32) -> Self {
        let fields = layout.numbers_in(oid.into());
        let columns = table.columns.iter().map(|stored| column_number(oid.into(), &stored.column.name)).collect();
        Self { target: DirectUpdate::new(oid.into(), &fields, table.partitions() as usize), fields, columns }
    }
}

impl<'a> Updater<'a> {
    pub fn new(merge: Merge<'a>, history: &'a History) -> Self {
        Self { merge, leaves: BTreeMap::new(), recorder: history.recorder(Change::Update), spare: Vec::new() }
    }

    /// `place` is the `ctid` and `tableoid` of the row to replace. Writes nothing, and says so, where it is in doubt.
    pub fn update(&mut self, row: &[Val], place: &[Val]) -> bool {
        let (layout, oid) = (self.merge.layout, place[1].int() as u32);
        let Leaf { target, fields, columns } = self.leaves.entry(oid).or_insert_with(|| Leaf::open(self.merge, oid));
        let approve = |stored: &[Val]| {
            let stored = |at: usize| stored[fields[at] as usize - 1];
            let rank = |val: Val| (!val.is_null()).then(|| val.int());
            layout.key.iter().all(|&at| row[at].is_same(stored(at)))
                && layout.order.is_none_or(|at| rank(row[at]) >= rank(stored(at)))
        };
        let written = |before: &[Val], after: &[Val]| {
            let mut images = recycle(std::mem::take(&mut self.spare));
            for whole in [before, after] {
                images.extend(columns.iter().map(|&number| whole[number as usize - 1]));
            }
            self.recorder.push(&images);
            self.spare = recycle(images);
        };
        target.update(place[0], row, approve, written).is_some()
    }

    /// Whoever does not call this must roll back.
    pub fn finish(self) {
        self.leaves.into_values().for_each(|leaf| leaf.target.finish());
        self.recorder.finish();
    }
}

/// `rows` have the places of those that they replace. Gives the ones in doubt, which are all if one breaks a rule of the
/// table: SQL finds which.
pub fn update(merge: Merge, history: &History, rows: &Spool) -> Result<Spool> {
    let mut doubtful = merge.layout.spool();
    let outcome = history.attempt(|| {
        let (mut updater, tid) = (Updater::new(merge, history), merge.layout.follows_same() + 1);
        rows.for_each(|row| {
            if !updater.update(row, &row[tid..]) {
                doubtful.push(row)
            }
        });
        updater.finish();
        Ok(())
    });
    match outcome {
        Err(error) if error.fault.is_about_a_row() => rows.filter(|_| Ok(true)),
        other => other.map(|()| doubtful),
    }
}
