//! Which rows a pipeline has taken, so that no run appends one again.
//!
//! A span of positions in which no row can still come is remembered as a whole. Any other row is remembered by its
//! position and hash, once for each twin.

use std::collections::{BTreeMap, BTreeSet};

use etl_fetch::{Fault, Result};
use serde::{Deserialize, Serialize};

use super::Reader;
use super::cursor::{Cursor, Span};
use super::fingerprint::Basis;
use crate::pg::{self, Column, Spool, oid};

/// A position and a hash.
pub type Print = [i64; 2];
/// The hash of a row that was taken when the query had other columns.
const UNKNOWN: i64 = 0;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Taken {
    /// Apart, and in order.
    covered: Vec<Span>,
    basis: Basis,
}

pub struct Sifted {
    pub rows: Spool,
    /// Of the rows taken outside the covered spans, in order. `None` if they are as before.
    pub prints: Option<Vec<Print>>,
}

impl Taken {
    fn covers(&self, position: i64) -> bool {
        self.covered
            .get(self.covered.partition_point(|span| span[1] <= position))
            .is_some_and(|span| span[0] <= position)
    }

    /// Of the last covered span.
    pub fn end(&self) -> i64 {
        self.covered.last().map_or(i64::MIN, |span| span[1])
    }

    pub fn cover(&mut self, mut span: Span) {
        if span[0] >= span[1] {
            return;
        }
        self.covered.retain(|other| {
            let is_apart = other[1] < span[0] || span[1] < other[0];
            span = if is_apart { span } else { [span[0].min(other[0]), span[1].max(other[1])] };
            is_apart
        });
        self.covered.push(span);
        self.covered.sort_unstable();
    }

    /// Reads the rows in `window` that have not been taken, and takes them. None can still come below `horizon`.
    pub fn sift(
        &mut self,
        reader: &Reader,
        cursor: &Cursor,
        window: Span,
        horizon: i64,
        mut old: Vec<Print>,
    ) -> Result<Sifted> {
        let (is_rehashed, can_match) = (self.basis != reader.basis, self.basis.is_within(&reader.basis));
        let hashed = cursor.within([old.first().map_or(horizon, |print| print[0].min(horizon)), i64::MAX]);
        let hash = |basis: &Basis| format!("CASE WHEN {hashed} THEN {} END", basis.hash());
        let mut added = vec![cursor.position_of(&cursor.sql()), hash(&reader.basis)];
        added.extend((is_rehashed && can_match).then(|| hash(&self.basis)));
        if !can_match {
            old.iter_mut().for_each(|print| print[1] = UNKNOWN);
        }
        let (width, mut columns, mut list) = (reader.columns.len(), reader.columns.clone(), String::from("q.*"));
        for (name, value) in ["_etl_position", "_etl_hash", "_etl_old_hash"].into_iter().zip(&added) {
            columns.push(Column::new(name, oid::INT8));
            list += &format!(", {value} AS {name}");
        }
        // What is covered at the start of the window need not even be read.
        let from =
            self.covered.iter().find(|span| (span[0]..span[1]).contains(&window[0])).map_or(window[0], |span| span[1]);
        let query = reader.select(&list, &cursor.within([from, window[1]]));

        let (mut rows, mut doubtful) = (Spool::new(&reader.columns), Spool::new(&columns));
        let (mut is_met, mut new, mut doubts) = (vec![false; old.len()], Vec::new(), BTreeMap::<i64, usize>::new());
        let most = pg::memory_budget() / size_of::<Print>();
        reader.database.each(reader.start, &query, &columns, &mut |row| {
            let (position, hash, old_hash) = (row[width].int(), row[width + 1].int(), row[row.len() - 1].int());
            if self.covers(position) {
                return Ok(());
            }
            let twins = between(&old, [position, old_hash], [position, old_hash]);
            let unmet = twins.start + is_met[twins.clone()].partition_point(|&met| met);
            if unmet < twins.end {
                is_met[unmet] = true;
            } else if at(&old, position).is_empty() {
                rows.push(&row[..width]);
            } else {
                *doubts.entry(position).or_default() += 1;
                doubtful.push(row);
            }
            new.extend((position >= horizon && (is_rehashed || unmet == twins.end)).then_some([position, hash]));
            if old.len() + new.len() > most { Err(too_many(cursor, most)) } else { Ok(()) }
        })?;

        let edited = if reader.is_append { edited(reader, cursor, &old, &is_met, &doubts)? } else { BTreeSet::new() };
        doubtful.for_each(|row| {
            if !edited.contains(&row[width].int()) {
                rows.push(&row[..width]);
            }
        });
        self.cover([window[0], window[1].min(horizon)]);
        self.basis = reader.basis.clone();
        let (count, mut is_met) = (old.len(), is_met.into_iter());
        old.retain_mut(|print| {
            let is_replaced = if is_met.next() == Some(true) { is_rehashed } else { edited.contains(&print[0]) };
            print[1] = if is_rehashed { UNKNOWN } else { print[1] };
            !is_replaced && !self.covers(print[0])
        });
        if old.len() == count && new.is_empty() && !is_rehashed {
            return Ok(Sifted { rows, prints: None });
        }
        let (mut all, rest) = if old.len() > new.len() { (old, new) } else { (new, old) };
        all.extend(rest);
        all.sort_unstable();
        Ok(Sifted { rows, prints: Some(all) })
    }
}

fn between(prints: &[Print], first: Print, last: Print) -> std::ops::Range<usize> {
    prints.partition_point(|print| *print < first)..prints.partition_point(|print| *print <= last)
}

fn at(prints: &[Print], position: i64) -> std::ops::Range<usize> {
    between(prints, [position, i64::MIN], [position, i64::MAX])
}

/// The positions whose unknown rows, counted in `doubts`, are taken ones that look different now.
fn edited(
    reader: &Reader,
    cursor: &Cursor,
    old: &[Print],
    is_met: &[bool],
    doubts: &BTreeMap<i64, usize>,
) -> Result<BTreeSet<i64>> {
    let mut edited = BTreeSet::new();
    for (&position, &unknown) in doubts {
        let taken = at(old, position);
        let gone = is_met[taken.clone()].iter().filter(|met| !**met).count();
        let cannot_match = old[taken.clone()].iter().any(|print| print[1] == UNKNOWN);
        if unknown <= gone && (cannot_match || cursor.is_unique(position, taken.len())) {
            edited.insert(position);
        } else if cannot_match {
            reader.start.request.guard(
                format!("cannot tell which rows with \"{}\" = {} were appended already", cursor.name, cursor.text(position)),
                format!("{gone} were, the source now has {unknown}, and a column was dropped or changed its type in between."),
                "give the query its former columns for one run",
            )?;
        }
    }
    Ok(edited)
}

fn too_many(cursor: &Cursor, most: usize) -> etl_fetch::Error {
    Fault::TooLarge
        .error(format!("cannot remember more than {most} appended rows that a later run would read again"))
        .detail(format!(
            "Their \"{}\" is within the lookback, or an open transaction may still add rows among them.",
            cursor.name
        ))
        .hint("Run again when it has ended, or raise maintenance_work_mem, or use mode => 'insert_new' with a key.")
}
