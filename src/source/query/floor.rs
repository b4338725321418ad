//! The floor: the position below which no row can still come. A run reads from there on.
//!
//! A row that is not visible yet, with a cursor below the greatest visible one, belongs to a transaction that is open
//! now. So the floor may rise to that greatest cursor in a run whose read begins after all those have ended.

use etl_fetch::Result;
use serde::{Deserialize, Serialize};

use super::cursor::Cursor;
use super::database::Database;
use crate::pg::sql;

#[derive(Deserialize)]
pub struct Transaction {
    id: String,
    /// For a user to find it by.
    name: String,
    is_prepared: bool,
    is_own: bool,
    /// `None` if the role may not see it.
    began: Option<i64>,
    may_hold_id: bool,
    writes_source: bool,
    /// For our own: whether the query reads a foreign table or a standby.
    pub has_unseen_writers: bool,
    /// For our own: each table that the query reads, with the number of its file.
    pub storage: Vec<[u32; 2]>,
}

pub fn open_transactions(database: &Database) -> Result<Vec<Transaction>> {
    if let Database::Fetched(..) = database {
        return Ok(Vec::new());
    }
    database.number("SELECT 1 AS done FROM pg_catalog.pg_stat_clear_snapshot()")?;
    let list = include_str!("transactions.sql");
    if database.is_local() { Ok(sql(list).privileged().rows()) } else { database.rows(list) }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Floor {
    pub position: Option<i64>,
    /// The oldest rise that waits. A newer one must not take its place, or a busy source would never let any happen.
    waiting: Option<Rise>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Rise {
    to: i64,
    after: Vec<String>,
    /// The names of those that a later run still found open. `etl.status` shows them.
    held_by: Option<String>,
}

/// What a run saw of the source, in this order.
pub struct Sighting {
    pub clock: i64,
    /// Of the cursors that are not in the future.
    pub greatest: Option<i64>,
    pub open: Vec<Transaction>,
    /// Whether the read that follows sees all that has committed by now.
    pub is_read_fresh: bool,
}

impl Floor {
    pub fn at(position: i64) -> Self {
        Self { position: Some(position), waiting: None }
    }

    /// The least position that a run reads.
    pub fn behind(&self, lookback: i64) -> i64 {
        self.position.map_or(i64::MIN, |floor| floor.saturating_sub(lookback))
    }

    /// Whether only other transactions keep it from rising.
    pub fn is_waiting_for(&self, seen: &Sighting) -> bool {
        let is_on_us = |rise: &Rise| seen.open.iter().any(|open| open.is_own && rise.after.contains(&open.id));
        self.waiting.as_ref().is_some_and(|rise| !is_on_us(rise))
    }

    /// As it will be once the rows from the present floor on have been read.
    pub fn raised(&self, cursor: &Cursor, seen: &Sighting) -> Floor {
        let (mut position, mut waiting) = (self.position, self.waiting.clone());
        if let Some(rise) = &mut waiting {
            let had_ended = rise.after.is_empty();
            // One that is gone may live on as a prepared transaction, under another name.
            let is_one_gone = rise.after.iter().any(|id| seen.open.iter().all(|open| open.id != *id));
            let left = seen.open.iter().filter(|open| rise.after.contains(&open.id) || is_one_gone && open.is_prepared);
            let (ids, names): (_, Vec<_>) = left.map(|open| (open.id.clone(), &*open.name)).unzip();
            (rise.after, rise.held_by) = (ids, Some(names.join(", ")).filter(|names| !names.is_empty()));
            if had_ended || seen.is_read_fresh && rise.after.is_empty() {
                position = position.max(Some(rise.to));
            }
        }
        let Some(greatest) = seen.greatest else {
            return Floor { position, waiting: waiting.filter(|rise| Some(rise.to) > position) };
        };
        let to = greatest.min(cursor.earliest_stamp(seen.clock));
        let earliest =
            |open: &Transaction| open.began.filter(|_| cursor.is_time()).map(|began| cursor.earliest_stamp(began));
        let may_go_below = |open: &&Transaction| match cursor.is_time() {
            _ if open.writes_source || open.is_own && !seen.is_read_fresh => true,
            true => earliest(open).is_none_or(|earliest| earliest < to),
            false => open.may_hold_id,
        };
        let holders: Vec<_> = seen.open.iter().filter(may_go_below).collect();
        // The start of a transaction bounds its stamps only if they come from the clock. Of one that is writing to the
        // source, that is assumed only to spare a second read of everything, and if the newest rows bear it out.
        let bound = |open: &&Transaction| {
            earliest(open).filter(|&earliest| !open.writes_source || position.is_none() && earliest <= greatest)
        };
        if seen.is_read_fresh {
            position = position.max(holders.iter().map(bound).fold(Some(to), Option::min));
        }
        let next = Rise { to, after: holders.iter().map(|open| open.id.clone()).collect(), held_by: None };
        Floor { position, waiting: waiting.into_iter().chain([next]).find(|rise| Some(rise.to) > position) }
    }
}
