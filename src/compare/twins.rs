//! For `etl.deduplicate`: the stored rows that lose to another of their key.

use std::cmp::Ordering;

use etl_fetch::Result;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::waves::Gathering;
use super::{KeyHasher, Merge};
use crate::pg::{self, Spool, Val, sql};
use crate::shards::StoredRows;
use crate::statements;

/// In a hash table that has just grown, and so is in memory twice; or in one that need not grow, and as a record.
const BYTES_PER_ROW: usize = 116;

/// 64 bits of the key's hash; 32 more, and the row's `tableoid`; its rank; its `ctid`, or `TIED`.
type Record = [u64; 4];
const TIED: u64 = u64::MAX;

struct Contest<'a> {
    merge: Merge<'a>,
    /// The newest row so far of each key.
    newest: HashTable<Record>,
    older: Spool,
    /// Rows among which SQL is to choose.
    tied: Spool,
}

impl Contest<'_> {
    fn enter(&mut self, this: Record) {
        let key = |record: &Record| (record[0], record[1] >> 32);
        let newest = match self.newest.entry(this[0], |other| key(other) == key(&this), |other| other[0]) {
            Entry::Vacant(slot) => {
                slot.insert(this);
                return;
            }
            Entry::Occupied(slot) => slot.into_mut(),
        };
        let push = |spool: &mut Spool, [_, table, _, tid]: Record| {
            if tid != TIED {
                self.merge.push_place(spool, &[Val::fixed(&tid.to_le_bytes()[..6]), Val::oid((table as u32).into())])
            }
        };
        match (this[2] as i64).cmp(&(newest[2] as i64)) {
            Ordering::Less => push(&mut self.older, this),
            Ordering::Greater if newest[3] != TIED => push(&mut self.older, std::mem::replace(newest, this)),
            _ => {
                push(&mut self.tied, *newest);
                push(&mut self.tied, this);
                newest[3] = TIED;
            }
        }
    }
}

/// The number of rows, and the places of those that lose. Where it can, it has SQL sort only the rows of keys with a tie.
pub fn find_older(merge: Merge) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    if layout.distribution.is_some() {
        return find_older_in_shards(merge);
    }
    let hashers = KeyHasher::new(layout).zip(KeyHasher::new(layout));
    // Where a key goes by its type's hash, or the order by its type's operator, all rows count as tied.
    let is_bytewise = hashers.as_ref().is_some_and(|hashers| hashers.0.is_bytewise());
    let order = layout.order.filter(|&at| is_bytewise && layout.fields[at].column.is_counted());
    let key: Vec<_> = layout.key.iter().map(|at| at + 2).collect();
    let mut records = Gathering::new(pg::memory_budget() / BYTES_PER_ROW, table.estimated_rows());
    let rows = sql(statements::scan(table, layout, "true")).each(&mut |row| {
        let has_key = layout.null_keys || key.iter().all(|&at| !row[at].is_null());
        let Some((first, second)) = hashers.as_ref().filter(|_| has_key) else { return Ok(()) };
        let second_hash = if order.is_some() { second.key(row, &key) } else { 0 };
        let rank = order.map(|at| row[at + 2]).filter(|val| !val.is_null()).map_or(i64::MIN, Val::int);
        let mut tid = [0; 8];
        tid[..6].copy_from_slice(row[0].bytes());
        let of_table = u64::from(row[1].int() as u32);
        records.push([first.key(row, &key), second_hash << 32 | of_table, rank as u64, u64::from_le_bytes(tid)])
    })?;
    let (records, waves) = records.finish()?;
    let newest = HashTable::with_capacity(records.len());
    let mut contest = Contest { merge, newest, older: layout.spool(), tied: layout.spool() };
    records.into_iter().for_each(|record| contest.enter(record));
    for (waves, wave) in waves.iter().flat_map(|waves| (0..waves.count()).map(move |wave| (waves, wave))) {
        contest.newest.clear();
        waves.each(wave, |record| contest.enter(record))?;
    }
    let Contest { newest, older, tied, .. } = contest;
    drop(newest);
    let are_few = hashers.is_some() && tied.len() * 2 * table.partitions() <= rows;
    let join = if are_few { "JOIN incoming i ON t.ctid = i._tid AND t.tableoid = i._table" } else { "" };
    let query = sql(statements::older_twins(table, layout, &format!("{} t {join}", table.sql), "t.tableoid"));
    let mut older = if are_few { older } else { layout.spool() };
    query.with_probes("incoming", &tied, true).for_each(|place| merge.push_place(&mut older, place));
    Ok((rows, older))
}

/// On the workers if all rows of a key are in one shard.
fn find_older_in_shards(merge: Merge) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    let older = if layout.is_sharded_by_key() {
        let (from, table_of) = (format!("{} t", table.sql), statements::table_of("t", layout));
        merge.places(&sql(statements::older_twins(table, layout, &from, &table_of)))
    } else {
        let all = StoredRows::of(merge, &table.all_columns(), None)?;
        merge.places(&all.query(statements::older_twins(table, layout, &format!("{} t", all.sql), "t.tableoid")))
    };
    Ok((sql(format!("SELECT count(*) FROM {}", table.sql)).value(), older))
}
