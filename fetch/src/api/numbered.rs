//! Paging by number or offset, in a list that may change meanwhile. When a record before the reader's place leaves or
//! moves, another slides onto a page that has been read. So a page counts only if the one before still ends as it did.

use std::collections::HashSet;

use super::{Record, Session};
use crate::{Fault, Result};

/// How often in a row the list may be found to have moved.
const MOST_MOVES: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Page,
    Offset,
}

/// The records at a place, and whether the API says that more follow. `None` is the place that it starts from by itself.
type Read<'a> = &'a dyn Fn(&Session, Option<u64>) -> Result<(Vec<Record>, Option<bool>)>;

struct Sheet {
    at: u64,
    prints: Vec<u64>,
    more: Option<bool>,
}

struct Walk<'a, 's> {
    session: &'a mut Session<'s>,
    unit: Unit,
    first: Option<u64>,
    read: Read<'a>,
    seen: HashSet<u64>,
    /// Until then, records that are alike are the source's own twins.
    has_moved: bool,
}

/// With no `first`, the API is left to start, and its pages may count from 0 or from 1.
pub fn walk(session: &mut Session, unit: Unit, first: Option<u64>, read: Read) -> Result<()> {
    let mut walk = Walk { session, unit, first, read, seen: HashSet::new(), has_moved: false };
    let (mut sheet, _) = walk.take(walk.start())?;
    let (mut moves, mut empty) = (0, 0);
    while sheet.more.unwrap_or(!sheet.prints.is_empty()) {
        walk.session.count_empty(&mut empty, sheet.prints.len())?;
        (sheet, moves) = match walk.after(&sheet)? {
            Some(next) => (next, 0),
            None if moves < MOST_MOVES => (walk.back(&sheet)?, moves + 1),
            None => {
                return Err(Fault::SourceChanged
                    .error(format!("could not page through \"{}\": its pages keep changing", walk.session.shown()))
                    .hint("Run again. If it goes on, check page_param, put its first value in the URL, and name the records' id."));
            }
        };
    }
    // A record that was added or edited may have gone to the front.
    let mut at = walk.start();
    while walk.has_moved {
        let (sheet, unseen) = walk.take(at)?;
        if unseen == 0 || sheet.more == Some(false) {
            break;
        }
        at += walk.length(&sheet);
    }
    Ok(())
}

impl Walk<'_, '_> {
    fn start(&self) -> u64 {
        self.first.unwrap_or(0)
    }

    fn length(&self, sheet: &Sheet) -> u64 {
        if self.unit == Unit::Page { 1 } else { sheet.prints.len() as u64 }
    }

    fn look(&self, at: u64) -> Result<(Sheet, Vec<Record>)> {
        let (records, more) = (self.read)(self.session, Some(at).filter(|&at| at > 0).or(self.first))?;
        // An edit may move a record to where it was, behind others that have slid.
        let print = |record: &Record| {
            xxhash_rust::xxh3::xxh3_64_with_seed(record.cursor.as_deref().unwrap_or_default().as_bytes(), record.print)
        };
        Ok((Sheet { at, prints: records.iter().map(print).collect(), more }, records))
    }

    /// Gives how many had not been seen.
    fn give(&mut self, prints: &[u64], records: Vec<Record>) -> Result<usize> {
        let unseen = records.into_iter().zip(prints).filter(|(_, print)| self.seen.insert(**print) || !self.has_moved);
        let unseen: Vec<_> = unseen.map(|(record, _)| record).collect();
        let count = unseen.len();
        self.session.give(unseen).map(|()| count)
    }

    fn take(&mut self, at: u64) -> Result<(Sheet, usize)> {
        let (sheet, records) = self.look(at)?;
        self.give(&sheet.prints, records).map(|unseen| (sheet, unseen))
    }

    /// Takes the page that follows `sheet`. `None` if the list has moved.
    fn after(&mut self, sheet: &Sheet) -> Result<Option<Sheet>> {
        // An offset can ask for the last record again. Otherwise it takes a second look at its page.
        let overlap = usize::from(self.unit == Unit::Offset && sheet.prints.len() > 1);
        let (mut next, mut records) = self.look(sheet.at + self.length(sheet) - overlap as u64)?;
        let again = if overlap == 1 { None } else { Some(self.look(sheet.at)?.0.prints) };
        let end = again.as_ref().map_or(next.prints.first(), |again| again.last());
        if end != sheet.prints.last() {
            return Ok(None);
        }
        if self.unit == Unit::Page && self.first.is_none() && sheet.at == 0 && next.prints.last() == end {
            // Pages count from 1, unless two of them only end in twins.
            if next.prints == sheet.prints || again.as_ref() == Some(&next.prints) {
                return Ok(Some(next));
            } else if again.as_ref() != Some(&sheet.prints) {
                return Ok(None);
            }
        } else if next.prints == sheet.prints && !next.prints.is_empty() {
            return Err(self.session.endless("it gives the same page again"));
        }
        self.give(&next.prints[overlap..], records.split_off(overlap))?;
        if next.prints.len() == overlap {
            next.more = next.more.or(Some(false));
        }
        Ok(Some(next))
    }

    /// Goes back to a page that starts with a known record, and takes what has slid onto it.
    fn back(&mut self, from: &Sheet) -> Result<Sheet> {
        self.has_moved = true;
        let mut at = from.at;
        loop {
            let (sheet, records) = self.look(at)?;
            if at == self.start() || sheet.prints.first().is_some_and(|first| self.seen.contains(first)) {
                return self.give(&sheet.prints, records).map(|_| sheet);
            }
            at = at.saturating_sub(self.length(from).max(1)).max(self.start());
        }
    }
}
