//! Drops incoming rows that are stored already, by the hashes of the stored rows.
//!
//! With a key, it only errs towards letting a row pass. A row is dropped only while every row of its key so far was,
//! so whatever passes is later than all that were dropped, and no position has to be remembered.
//! Without a key, each stored row pairs off with one incoming row that is the same.
//!
//! Hashes that do not fit in memory are taken in waves, and the incoming rows of later waves wait in spools.

use etl_fetch::Result;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::changed::Changed;
use super::scope::Scope;
use super::waves::{Gathering, Waves};
use super::{KeyHasher, Merge, RowHasher};
use crate::history::History;
use crate::pg::{self, Spool, Val};
use crate::statements;

/// A print, its state, its link and its slot in the index.
const BYTES_PER_ROW: usize = 24 + 1 + 4 + 11;
const NONE: u32 = u32::MAX;

/// Key hash, row hash, and the row's place: six bytes of `ctid`, and which of `Sieve::tables` it is in.
type Print = [u64; 3];

#[derive(Clone, Copy, PartialEq)]
enum State {
    Unseen,
    Dropped,
    PassedAfterDrop,
    Passed,
}

pub struct Sieve<'a> {
    merge: Merge<'a>,
    hasher: Hashers,
    compared: Vec<usize>,
    tables: indexmap::IndexSet<i64>,
    wave: Wave,
    waves: Option<Waves<3>>,
    /// The rows of each wave but the first.
    waiting: Vec<Spool>,
    /// `None` where SQL is to judge all rows that differ.
    changed: Option<Changed<'a>>,
}

#[derive(Default)]
struct Wave {
    prints: Vec<Print>,
    states: Vec<State>,
    index: HashTable<u32>,
    /// Without a key: the next print that is the same.
    twins: Vec<u32>,
    /// A file is often in the order of the table, and then the index need not be asked.
    next: usize,
}

/// The `ctid` and `tableoid` of its row.
fn place_of(print: &Print, tables: &indexmap::IndexSet<i64>) -> ([u8; 6], Val<'static>) {
    let [tid @ .., _, _] = print[2].to_le_bytes();
    (tid, Val::word(tables[(print[2] >> 48) as usize]))
}

impl<'a> Sieve<'a> {
    pub fn new(merge: Merge<'a>, history: &'a History, key: KeyHasher, scope: &Scope) -> Result<Self> {
        let (layout, room) = (merge.layout, pg::memory_budget() / BYTES_PER_ROW);
        let compared = layout.compared();
        let hasher = Hashers { key, rows: [(); 2].map(|()| RowHasher::random(compared.len())) };
        let in_scan = |at: &usize| 2 + compared.iter().position(|compared| compared == at).expect("a key is compared");
        let (key, values): (Vec<_>, Vec<_>) =
            (layout.key.iter().map(in_scan).collect(), (2..2 + compared.len()).collect());
        let (mut prints, mut tables) = (Gathering::new(room, merge.table.estimated_rows()), indexmap::IndexSet::new());
        let mut last_table = (-1, 0);
        scope.query(statements::scan(merge.table, layout, &scope.condition)).each(&mut |row| {
            if last_table.0 != row[1].int() {
                last_table = (row[1].int(), tables.insert_full(row[1].int()).0);
            }
            let mut place = (last_table.1 as u64).wrapping_shl(48).to_le_bytes();
            place[..6].copy_from_slice(row[0].bytes());
            let (key, hash) = hasher.of(row, &key, &values);
            prints.push([key, hash, u64::from_le_bytes(place)])
        })?;
        let (mut prints, waves) = prints.finish()?;
        waves.iter().try_for_each(|waves| waves.each(0, |print| prints.push(print)))?;
        let wave = Wave::new(prints, !layout.key.is_empty());
        let later = waves.iter().flat_map(|waves| 1..waves.count());
        let waiting = later.map(|_| Spool::with_memory(&layout.spooled(), 0)).collect();
        Ok(Self { merge, hasher, compared, tables, wave, waves, waiting, changed: Changed::new(merge, history) })
    }

    pub fn has_stored_rows(&self) -> bool {
        !self.wave.prints.is_empty() || self.waves.is_some()
    }

    /// `row` is a spooled row, and is pushed to `passed` unless it is stored already.
    #[inline]
    pub fn sift(&mut self, row: &[Val], passed: &mut Spool) {
        let layout = self.merge.layout;
        let (key, hash) = self.hasher.of(row, &layout.key, &self.compared);
        if let Some(later) = self.waves.as_ref().and_then(|waves| waves.wave_of(key).checked_sub(1)) {
            return self.waiting[later].push(row);
        }
        if layout.key.is_empty() {
            return if self.wave.pair_off(key, hash) {
                self.merge.run.count(|counts| counts.unchanged += 1)
            } else {
                passed.push(row)
            };
        }
        let Some(at) = self.wave.find(key) else { return passed.push(row) };
        let is_same = self.wave.prints[at][1] == hash && !layout.marker.is_some_and(|marker| row[marker].is_true());
        let state = &mut self.wave.states[at];
        match (*state, is_same) {
            (State::Unseen, true) => {
                *state = State::Dropped;
                self.merge.run.count(|counts| counts.unchanged += 1);
            }
            (State::Dropped, true) => self.merge.run.count(|counts| counts.duplicates += 1),
            (State::Dropped | State::PassedAfterDrop, _) => {
                *state = State::PassedAfterDrop;
                passed.push_both(&row[..layout.follows_same()], &[Val::word(1)]);
            }
            (State::Unseen, false) if let Some(changed) = &mut self.changed => {
                *state = State::Passed;
                let (tid, table) = place_of(&self.wave.prints[at], &self.tables);
                changed.take(row, [Val::fixed(&tid), table], passed);
            }
            (State::Unseen | State::Passed, _) => {
                self.changed.iter_mut().for_each(|changed| changed.has_repeats = true);
                *state = State::Passed;
                passed.push(row);
            }
        }
    }

    /// Fails if the run has to start over.
    #[inline]
    pub fn check(&self) -> Result<()> {
        self.changed.as_ref().map_or(Ok(()), Changed::check)
    }

    /// Gives what `Changed` has left to write. Adds to `missing`, if given, the stored rows that matched no incoming row
    /// and none of `present`.
    pub fn finish(
        mut self,
        passed: &mut Spool,
        present: &Spool,
        mut missing: Option<&mut Spool>,
    ) -> Result<Option<Spool>> {
        let (waves, mut waiting) = (self.waves.take(), std::mem::take(&mut self.waiting).into_iter().zip(1..));
        loop {
            if let Some(missing) = &mut missing {
                self.list_missing(present, missing)?;
            }
            let Some(((rows, wave), waves)) = waiting.next().zip(waves.as_ref()) else { break };
            let mut prints = std::mem::take(&mut self.wave).prints;
            prints.clear();
            waves.each(wave, |print| prints.push(print))?;
            self.wave = Wave::new(prints, !self.merge.layout.key.is_empty());
            rows.for_each(|row| self.sift(row, passed));
        }
        self.changed.map_or(Ok(None), |changed| changed.finish(passed))
    }

    fn list_missing(&mut self, present: &Spool, missing: &mut Spool) -> Result<()> {
        present.each(&mut |row| {
            let found = self.wave.find(self.hasher.key.key(row, &self.merge.layout.key));
            found.into_iter().for_each(|at| self.wave.states[at] = State::Passed);
            Ok(())
        })?;
        for (print, _) in self.wave.prints.iter().zip(&self.wave.states).filter(|(_, state)| **state == State::Unseen) {
            let (tid, table) = place_of(print, &self.tables);
            self.merge.push_place(missing, &[Val::fixed(&tid), table]);
        }
        Ok(())
    }
}

struct Hashers {
    key: KeyHasher,
    /// Without a key, any two rows may meet, and a second hash of the row stands in for it.
    rows: [RowHasher; 2],
}

impl Hashers {
    #[inline]
    fn of(&self, row: &[Val], key: &[usize], compared: &[usize]) -> (u64, u64) {
        let whole = |hasher: &RowHasher| hasher.hash(compared.iter().map(|&at| row[at]));
        (if key.is_empty() { whole(&self.rows[1]) } else { self.key.key(row, key) }, whole(&self.rows[0]))
    }
}

impl Wave {
    fn new(prints: Vec<Print>, is_keyed: bool) -> Self {
        let (mut states, mut index) = (vec![State::Unseen; prints.len()], HashTable::with_capacity(prints.len()));
        let mut twins = if is_keyed { Vec::new() } else { vec![NONE; prints.len()] };
        for (at, print) in prints.iter().enumerate() {
            let same = |&other: &u32| {
                prints[other as usize][0] == print[0] && (is_keyed || prints[other as usize][1] == print[1])
            };
            match index.entry(print[0], same, |&other| prints[other as usize][0]) {
                Entry::Vacant(slot) => drop(slot.insert(at as u32)),
                // Two keys with one hash: neither is ever dropped.
                Entry::Occupied(slot) if is_keyed => {
                    (states[at], states[*slot.get() as usize]) = (State::Passed, State::Passed)
                }
                Entry::Occupied(mut slot) => twins[at] = std::mem::replace(slot.get_mut(), at as u32),
            }
        }
        Self { prints, states, index, twins, next: 0 }
    }

    #[inline]
    fn find(&mut self, key: u64) -> Option<usize> {
        let has_key = |at: usize| self.prints.get(at).is_some_and(|print| print[0] == key);
        let at = Some(self.next)
            .filter(|&at| has_key(at))
            .or_else(|| Some(*self.index.find(key, |&at| has_key(at as usize))? as usize))?;
        self.next = at + 1;
        Some(at)
    }

    fn pair_off(&mut self, key: u64, hash: u64) -> bool {
        let Ok(mut slot) = self.index.find_entry(key, |&at| self.prints[at as usize][..2] == [key, hash]) else {
            return false;
        };
        let at = *slot.get() as usize;
        self.states[at] = State::Dropped;
        match self.twins[at] {
            NONE => drop(slot.remove()),
            twin => *slot.get_mut() = twin,
        }
        true
    }
}
