//! Drops incoming rows that are stored already, by the hashes of the stored rows.
//!
//! With a key, it only errs towards letting a row pass. A row is dropped only while every row of its key so far was,
//! so whatever passes is later than all that were dropped, and no position has to be remembered.
//! Without a key, each stored row pairs off with one incoming row that is the same.

use etl_fetch::Result;
use indexmap::IndexSet;

use super::changed::Changed;
use super::overflow::Overflow;
use super::prints::{BYTES_PER_PRINT, Fate, Prints, State};
use super::scope::Scope;
use super::waves::Tape;
use super::{KeyHasher, Merge, RowHasher};
use crate::history::History;
use crate::pg::{self, Spool, Val};
use crate::statements;

pub struct Sieve<'a> {
    merge: Merge<'a>,
    hasher: Hashers,
    compared: Vec<usize>,
    tables: IndexSet<i64>,
    /// Each ends with its row's place: six bytes of `ctid`, and which of `tables` it is in.
    prints: Prints,
    /// If there are more prints than those.
    overflow: Option<Overflow>,
    /// `None` where SQL is to judge all rows that differ.
    changed: Option<Changed<'a>>,
}

/// The `ctid` and `tableoid`.
fn unpack(place: u64, tables: &IndexSet<i64>) -> ([u8; 6], Val<'static>) {
    let [tid @ .., _, _] = place.to_le_bytes();
    (tid, Val::word(tables[(place >> 48) as usize]))
}

impl<'a> Sieve<'a> {
    pub fn new(merge: Merge<'a>, history: &'a History, key: KeyHasher, scope: &Scope) -> Result<Self> {
        let (layout, room) = (merge.layout, pg::memory_budget() / BYTES_PER_PRINT);
        let (compared, is_keyed) = (layout.compared(), !layout.key.is_empty());
        let hasher = Hashers { key, rows: [(); 2].map(|()| RowHasher::random(compared.len())) };
        let in_scan = |at: &usize| 2 + compared.iter().position(|compared| compared == at).expect("a key is compared");
        let (key, values): (Vec<_>, Vec<_>) =
            (layout.key.iter().map(in_scan).collect(), (2..2 + compared.len()).collect());
        let mut prints = Vec::with_capacity(room.min(merge.table.estimated_rows() as usize / 16 * 17));
        let (mut tape, mut tables, mut last_table) = (Tape::default(), IndexSet::new(), (-1, 0));
        scope.query(statements::scan(merge.table, layout, &scope.condition)).each(&mut |row| {
            if last_table.0 != row[1].int() {
                last_table = (row[1].int(), tables.insert_full(row[1].int()).0);
            }
            let mut place = (last_table.1 as u64).wrapping_shl(48).to_le_bytes();
            place[..6].copy_from_slice(row[0].bytes());
            let [key, hash] = hasher.of(row, &key, &values);
            prints.push([key, hash, u64::from_le_bytes(place)]);
            if prints.len() == room { tape.append(&mut prints) } else { Ok(()) }
        })?;
        let (overflow, prints) = if tape.len() == 0 {
            (None, Prints::new(prints, is_keyed, |_| State::Unseen))
        } else {
            tape.append(&mut { prints })?;
            let (overflow, window) = Overflow::new(tape, room / 2, is_keyed, layout.spool())?;
            (Some(overflow), window)
        };
        Ok(Self { merge, hasher, compared, tables, prints, overflow, changed: Changed::new(merge, history) })
    }

    pub fn has_stored_rows(&self) -> bool {
        self.prints.all().len() > 0
    }

    pub fn look_ahead(&self, rows: &[Val], width: usize) {
        if self.prints.is_astray {
            self.hasher.key.look_ahead(rows, width, &self.merge.layout.key, |key| self.prints.look_up(key).is_some());
        }
    }

    /// `row` is a spooled row, and is pushed to `passed` unless it is stored already. Fails if the run has to start over.
    #[inline]
    pub fn sift(&mut self, row: &[Val], passed: &mut Spool) -> Result<()> {
        let layout = self.merge.layout;
        let [key, hash] = self.hasher.of(row, &layout.key, &self.compared);
        let is_marker = layout.marker.is_some_and(|marker| row[marker].is_true());
        let fate = self.prints.meet(key, hash, is_marker);
        match &mut self.overflow {
            Some(overflow) if fate == Fate::Unknown => {
                return overflow.wait(row, [key, hash], is_marker, &mut self.prints);
            }
            Some(overflow) => overflow.hit(),
            None => {}
        }
        count(self.merge, fate, &mut self.changed);
        match (fate, &mut self.changed) {
            (Fate::Unchanged | Fate::Duplicate, _) => return Ok(()),
            (Fate::Changed(place), Some(changed)) => {
                let (tid, table) = unpack(place, &self.tables);
                changed.take(row, [Val::fixed(&tid), table], passed);
            }
            _ => pass(self.merge, row, fate == Fate::FollowsSame, passed),
        }
        self.changed.as_ref().map_or(Ok(()), Changed::check)
    }

    /// Gives what `Changed` has left to write. Adds to `missing`, if given, the stored rows that matched no incoming row
    /// and none of `present`.
    pub fn finish(self, passed: &mut Spool, present: &Spool, missing: Option<&mut Spool>) -> Result<Option<Spool>> {
        let Self { merge, hasher, tables, mut prints, mut overflow, mut changed, .. } = self;
        present.each(&mut |row| {
            let key = hasher.key.key(row, &merge.layout.key);
            match &mut overflow {
                Some(overflow) => overflow.keep(key)?,
                None => prints.keep(key),
            }
            Ok(())
        })?;
        let missing = missing.map(|missing| {
            move |place| {
                let (tid, table) = unpack(place, &tables);
                merge.push_place(missing, &[Val::fixed(&tid), table])
            }
        });
        match overflow {
            Some(overflow) => {
                let pass = |row: &[Val], follows_same| pass(merge, row, follows_same, passed);
                overflow.finish(prints, |fate| count(merge, fate, &mut changed), pass, missing)?
            }
            None => missing.into_iter().for_each(|missing| prints.unseen().for_each(missing)),
        }
        changed.map_or(Ok(None), |changed| changed.finish(passed))
    }
}

#[inline]
fn count(Merge { run, .. }: Merge, fate: Fate, changed: &mut Option<Changed>) {
    match fate {
        Fate::Unchanged => run.count(|counts| counts.unchanged += 1),
        Fate::Duplicate => run.count(|counts| counts.duplicates += 1),
        Fate::Repeat => changed.iter_mut().for_each(|changed| changed.has_repeats = true),
        _ => {}
    }
}

fn pass(Merge { layout, .. }: Merge, row: &[Val], follows_same: bool, passed: &mut Spool) {
    passed.push_both(&row[..layout.follows_same()], &[if follows_same { Val::word(1) } else { Val::NULL }]);
}

struct Hashers {
    key: KeyHasher,
    /// Without a key, any two rows may meet, and a second hash of the row stands in for it.
    rows: [RowHasher; 2],
}

impl Hashers {
    #[inline]
    fn of(&self, row: &[Val], key: &[usize], compared: &[usize]) -> [u64; 2] {
        let whole = |hasher: &RowHasher| hasher.hash(compared.iter().map(|&at| row[at]));
        [if key.is_empty() { whole(&self.rows[1]) } else { self.key.key(row, key) }, whole(&self.rows[0])]
    }
}
