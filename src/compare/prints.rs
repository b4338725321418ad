//! The hashes of some stored rows, and what the incoming rows have made of each.

use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

/// Key hash, row hash, and which row it is.
pub type Print = [u64; 3];

/// A print, its state, its link and its slot in the index.
pub const BYTES_PER_PRINT: usize = 24 + 1 + 4 + 11;
const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Unseen,
    Dropped,
    PassedAfterDrop,
    Passed,
    /// Unseen, and not to be found.
    Hidden,
}

/// Of an incoming row.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Unknown,
    Unchanged,
    /// It is as stored, and so was each row of its key before it.
    Duplicate,
    /// An earlier row of its key was unchanged.
    FollowsSame,
    /// It is the first of its key, and differs from the row that is meant.
    Changed(u64),
    Repeat,
}

pub struct Prints {
    prints: Vec<Print>,
    states: Vec<State>,
    is_keyed: bool,
    index: HashTable<u32>,
    /// Without a key: the next print that is the same.
    twins: Vec<u32>,
    /// A file is often in the order of the table, and then the index need not be asked.
    next: usize,
    /// Whether the index had to be asked for the last row.
    pub is_astray: bool,
}

impl Prints {
    pub fn new(prints: Vec<Print>, is_keyed: bool, state: impl Fn(&Print) -> State) -> Self {
        let (mut states, mut index) =
            (Vec::from_iter(prints.iter().map(state)), HashTable::with_capacity(prints.len()));
        let mut twins = if is_keyed { Vec::new() } else { vec![NONE; prints.len()] };
        for (at, print) in prints.iter().enumerate() {
            if states[at] == State::Hidden || !is_keyed && states[at] != State::Unseen {
                continue;
            }
            let same = |&other: &u32| {
                prints[other as usize][0] == print[0] && (is_keyed || prints[other as usize][1] == print[1])
            };
            match index.entry(print[0], same, |&other| prints[other as usize][0]) {
                Entry::Vacant(slot) => drop(slot.insert(at as u32)),
                // Two keys with one hash: neither is dropped from now on, nor taken for missing.
                Entry::Occupied(slot) if is_keyed => {
                    (states[at], states[*slot.get() as usize]) = (State::Passed, State::Passed)
                }
                Entry::Occupied(mut slot) => twins[at] = std::mem::replace(slot.get_mut(), at as u32),
            }
        }
        Self { prints, states, is_keyed, index, twins, next: 0, is_astray: false }
    }

    pub fn is_keyed(&self) -> bool {
        self.is_keyed
    }

    pub fn all(&self) -> impl ExactSizeIterator<Item = (Print, State)> {
        self.prints.iter().copied().zip(self.states.iter().copied())
    }

    /// Which rows no incoming one has met.
    pub fn unseen(&self) -> impl Iterator<Item = u64> {
        self.all().filter(|(_, state)| *state == State::Unseen).map(|(print, _)| print[2])
    }

    /// Takes an incoming row. A delete marker is never as stored.
    #[inline]
    pub fn meet(&mut self, key: u64, hash: u64, is_marker: bool) -> Fate {
        if !self.is_keyed {
            return self.pair_off(key, hash);
        }
        let Some(at) = self.find(key) else { return Fate::Unknown };
        let fate;
        (self.states[at], fate) = match (self.states[at], self.prints[at][1] == hash && !is_marker) {
            (State::Unseen, true) => (State::Dropped, Fate::Unchanged),
            (State::Unseen, false) => (State::Passed, Fate::Changed(self.prints[at][2])),
            (State::Dropped, true) => (State::Dropped, Fate::Duplicate),
            (State::Dropped | State::PassedAfterDrop, _) => (State::PassedAfterDrop, Fate::FollowsSame),
            (State::Passed | State::Hidden, _) => (State::Passed, Fate::Repeat),
        };
        fate
    }

    /// The key of a rejected row is not missing.
    pub fn keep(&mut self, key: u64) {
        self.find(key).into_iter().for_each(|at| self.states[at] = State::Passed);
    }

    #[inline]
    pub fn look_up(&self, key: u64) -> Option<usize> {
        Some(*self.index.find(key, |&at| self.prints[at as usize][0] == key)? as usize)
    }

    #[inline]
    fn find(&mut self, key: u64) -> Option<usize> {
        let is_next = self.prints.get(self.next).is_some_and(|print| print[0] == key);
        self.is_astray = !is_next || self.states[self.next] == State::Hidden;
        let at = if self.is_astray { self.look_up(key)? } else { self.next };
        self.next = at + 1;
        Some(at)
    }

    fn pair_off(&mut self, key: u64, hash: u64) -> Fate {
        let Ok(mut slot) = self.index.find_entry(key, |&at| self.prints[at as usize][..2] == [key, hash]) else {
            return Fate::Unknown;
        };
        let at = *slot.get() as usize;
        self.states[at] = State::Dropped;
        match self.twins[at] {
            NONE => drop(slot.remove()),
            twin => *slot.get_mut() = twin,
        }
        Fate::Unchanged
    }
}
