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
    fn covering(&self, position: i64) -> Option<&Span> {
        self.covered
            .get(self.covered.partition_point(|span| span.until <= position))
            .filter(|span| span.contains(position))
    }

    /// Of the last covered span.
    pub fn end(&self) -> i64 {
        self.covered.last().map_or(i64::MIN, |span| span.until)
    }

    pub fn cover(&mut self, mut span: Span) {
        if span.is_empty() {
            return;
        }
        self.covered.retain(|other| {
            let is_apart = other.until < span.from || span.until < other.from;
            if !is_apart {
                span = Span { from: span.from.min(other.from), until: span.until.max(other.until) };
            }
            is_apart
        });
        self.covered.push(span);
        self.covered.sort_unstable_by_key(|span| span.from);
    }

    /// The query for the rows in `window`, and its columns. After the source's own come the position, the hash where it
    /// may be needed, and last the hash by which the earlier prints were taken, if that is another.
    fn query(&self, reader: &Reader, cursor: &Cursor, window: Span, hashed: Span) -> (String, Vec<Column>) {
        let hash = |basis: &Basis| format!("CASE WHEN {} THEN {} END", cursor.within(hashed), basis.hash());
        let mut added = vec![("_etl_position", cursor.position_of(&cursor.sql())), ("_etl_hash", hash(&reader.basis))];
        if self.basis != reader.basis && self.basis.is_within(&reader.basis) {
            added.push(("_etl_old_hash", hash(&self.basis)));
        }
        let (mut columns, mut list) = (reader.columns.clone(), String::from("q.*"));
        for (name, value) in added {
            columns.push(Column::new(name, oid::INT8));
            list += &format!(", {value} AS {name}");
        }
        // What is covered at the start of the window need not even be read.
        let from = self.covering(window.from).map_or(window.from, |span| span.until);
        (reader.select(&list, &cursor.within(Span { from, ..window })), columns)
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
        let hashed = Span::onward(old.first().map_or(horizon, |print| print[0].min(horizon)));
        let (query, columns) = self.query(reader, cursor, window, hashed);
        let (width, is_rehashed) = (reader.columns.len(), self.basis != reader.basis);
        if !self.basis.is_within(&reader.basis) {
            old.iter_mut().for_each(|print| print[1] = UNKNOWN);
        }

        let mut rows = Spool::new(&reader.columns);
        // Unknown rows at a position that has taken ones, and how many at each.
        let (mut doubtful, mut doubts) = (Spool::new(&columns), BTreeMap::<i64, usize>::new());
        // Which of the old prints a row has matched.
        let mut is_met = vec![false; old.len()];
        let mut new = Vec::new();
        let most = pg::memory_budget() / size_of::<Print>();
        reader.database.each(reader.start, &query, &columns, &mut |row| {
            let (position, hash, old_hash) = (row[width].int(), row[width + 1].int(), row[row.len() - 1].int());
            if self.covering(position).is_some() {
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
        self.cover(Span { until: window.until.min(horizon), ..window });
        self.basis = reader.basis.clone();
        let (count, mut is_met) = (old.len(), is_met.into_iter());
        old.retain_mut(|print| {
            let is_replaced = if is_met.next() == Some(true) { is_rehashed } else { edited.contains(&print[0]) };
            print[1] = if is_rehashed { UNKNOWN } else { print[1] };
            !is_replaced && self.covering(print[0]).is_none()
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
