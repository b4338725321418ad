//! For a sieve whose prints do not all fit in memory.
//!
//! They lie on disk in the order of the table, and a window on them moves along with the incoming rows, as far as those come in
//! that order too. A row with no print in the window waits. At the end, the hashes of such rows meet all prints in waves.

use etl_fetch::Result;

use super::prints::{Fate, Print, Prints, State};
use super::waves::{Tape, WAVES, Waves};
use crate::pg::{Numbers, Spool, Val};

/// The window is left behind when so many more rows have missed it than hit it.
const PATIENCE: usize = 1000;
/// Of the filter for the keys that wait. Where it errs, one more row waits.
const FILTER_BITS: u64 = 1 << 26;
const PRINTS_PER_READ: usize = 1 << 15;
const STATES: [State; 4] = [State::Unseen, State::Dropped, State::PassedAfterDrop, State::Passed];
const REJECTED: u64 = u64::MAX;

pub struct Overflow {
    tape: Tape<3>,
    /// The number of the window's first print, and the most that it has.
    start: usize,
    room: usize,
    hits: usize,
    lag: usize,
    waiting: Spool,
    waiting_keys: Numbers,
    /// The prints before the window. Each ends with its number, and in two bits which of `STATES` it is in.
    stored: Waves<3>,
    /// The hashes of each row that waits. They end with its number and a bit for a delete marker, or with `REJECTED`.
    incoming: Waves<3>,
}

impl Overflow {
    /// Gives the first window too.
    pub fn new(tape: Tape<3>, room: usize, is_keyed: bool, waiting: Spool) -> Result<(Self, Prints)> {
        let (waiting_keys, [stored, incoming]) = (Numbers::default(), [8 << 20; 2].map(Waves::new));
        let overflow = Self { tape, start: 0, room, hits: 0, lag: 0, waiting, waiting_keys, stored, incoming };
        let window = overflow.window(is_keyed)?;
        Ok((overflow, window))
    }

    /// The rows of a key are judged in their order, so after one that waits, all do.
    fn window(&self, is_keyed: bool) -> Result<Prints> {
        let is_awaited = |print: &Print| self.waiting_keys.contains(print[0] % FILTER_BITS);
        let state = |print: &Print| if is_awaited(print) { State::Hidden } else { State::Unseen };
        Ok(Prints::new(self.tape.read(self.start, self.room)?, is_keyed, state))
    }

    #[inline]
    pub fn hit(&mut self) {
        (self.hits, self.lag) = (self.hits + 1, self.lag.saturating_sub(1));
    }

    pub fn wait(&mut self, row: &[Val], [key, hash]: [u64; 2], is_marker: bool, window: &mut Prints) -> Result<()> {
        self.incoming.push([key, hash, self.waiting.len() << 1 | u64::from(is_marker)])?;
        self.waiting.push(row);
        self.waiting_keys.insert(key % FILTER_BITS);
        self.lag += 1;
        if self.lag > PATIENCE && self.hits > self.room / 4 && self.start + self.room < self.tape.len() {
            let is_keyed = window.is_keyed();
            self.put_away(std::mem::replace(window, Prints::new(Vec::new(), is_keyed, |_| State::Unseen)).all())?;
            (*window, self.hits, self.lag) = (self.window(is_keyed)?, 0, 0);
        }
        Ok(())
    }

    /// To be called after the last row.
    pub fn keep(&mut self, key: u64) -> Result<()> {
        self.incoming.push([key, 0, REJECTED])
    }

    fn put_away(&mut self, mut prints: impl Iterator<Item = (Print, State)>) -> Result<()> {
        prints.try_for_each(|([key, hash, _], state)| {
            let kind = STATES.iter().position(|&other| other == state).unwrap_or(0);
            self.start += 1;
            self.stored.push([key, hash, ((self.start - 1) << 2 | kind) as u64])
        })
    }

    /// Tells `count` the fate of each row that waited, and gives `pass` in their order those that are not stored, each with
    /// whether it `FollowsSame`. Then gives `missing` the stored rows that none has met, in the order of the table.
    pub fn finish(
        mut self,
        window: Prints,
        mut count: impl FnMut(Fate),
        mut pass: impl FnMut(&[Val], bool),
        missing: Option<impl FnMut(u64)>,
    ) -> Result<()> {
        let is_keyed = window.is_keyed();
        self.put_away({ window }.all())?;
        while self.start < self.tape.len() {
            self.put_away(
                self.tape.read(self.start, PRINTS_PER_READ)?.into_iter().map(|print| (print, State::Unseen)),
            )?;
        }
        let [mut dropped, mut following, mut unseen] = [(); 3].map(|()| Numbers::default());
        for wave in 0..WAVES {
            let mut prints = Vec::new();
            self.stored.each(wave, |print| prints.push(print))?;
            let mut prints = Prints::new(prints, is_keyed, |print| STATES[print[2] as usize & 3]);
            self.incoming.each(wave, |[key, hash, last]| {
                if last == REJECTED {
                    return prints.keep(key);
                }
                let fate = prints.meet(key, hash, last & 1 == 1);
                count(fate);
                match fate {
                    Fate::Unchanged | Fate::Duplicate => dropped.insert(last >> 1),
                    Fate::FollowsSame => following.insert(last >> 1),
                    _ => {}
                }
            })?;
            prints.unseen().for_each(|last| unseen.insert(last >> 2));
        }
        let mut numbers = 0..;
        self.waiting.for_each(|row| {
            let kept = numbers.next().filter(|&number| !dropped.contains(number));
            kept.into_iter().for_each(|number| pass(row, following.contains(number)));
        });
        let Some(mut missing) = missing else { return Ok(()) };
        for start in (0..self.tape.len()).step_by(PRINTS_PER_READ) {
            let prints = self.tape.read(start, PRINTS_PER_READ)?.into_iter().zip(start as u64..);
            prints.filter(|&(_, number)| unseen.contains(number)).for_each(|(print, _)| missing(print[2]));
        }
        Ok(())
    }
}
