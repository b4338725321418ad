//! For `etl.deduplicate`: the stored rows that lose to another of their key.

use std::cmp::Ordering;

use etl_fetch::Result;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::waves::{WAVES, Waves};
use super::{KeyHasher, Merge};
use crate::pg::{self, Spool, Val, sql};
use crate::shards::StoredRows;
use crate::statements;

/// So many places are sorted at a time.
const MOST_PLACES: usize = 1 << 20;

/// 64 bits of the key's hash; 32 more, and the row's `tableoid`; its rank; its `ctid`, or `TIED`.
type Record = [u64; 4];
const TIED: u64 = u64::MAX;

/// They are spooled in the order of the table, so that each page is visited once for many rows.
struct Places<'a> {
    merge: Merge<'a>,
    /// Each `tableoid` and `ctid`.
    unsorted: Vec<(u32, [u16; 3])>,
    spool: Spool,
}

impl<'a> Places<'a> {
    fn new(merge: Merge<'a>) -> Self {
        Self { merge, unsorted: Vec::new(), spool: merge.layout.spool() }
    }

    fn push(&mut self, [_, table, _, tid]: Record) {
        if tid != TIED {
            let [tid @ .., _]: [u16; 4] = bytemuck::cast(tid);
            self.unsorted.push((table as u32, tid));
        }
        if self.unsorted.len() == MOST_PLACES {
            self.flush();
        }
    }

    fn flush(&mut self) {
        self.unsorted.sort_unstable();
        for (table, tid) in self.unsorted.drain(..) {
            self.merge.push_place(&mut self.spool, &[Val::fixed(bytemuck::bytes_of(&tid)), Val::oid(table.into())]);
        }
    }

    fn finish(mut self) -> Spool {
        self.flush();
        self.spool
    }
}

struct Contest<'a> {
    /// The newest row so far of each key.
    newest: HashTable<Record>,
    older: Places<'a>,
    /// Rows among which SQL is to choose.
    tied: Places<'a>,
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
        match (this[2] as i64).cmp(&(newest[2] as i64)) {
            Ordering::Less => self.older.push(this),
            Ordering::Greater if newest[3] != TIED => self.older.push(std::mem::replace(newest, this)),
            _ => {
                self.tied.push(*newest);
                self.tied.push(this);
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
    let mut records = Waves::new(pg::memory_budget() / 2);
    let rows = sql(statements::scan(table, layout, "true")).each(&mut |row| {
        let has_key = layout.null_keys || key.iter().all(|&at| !row[at].is_null());
        let Some((first, second)) = hashers.as_ref().filter(|_| has_key) else { return Ok(()) };
        let second_hash = if order.is_some() { second.key(row, &key) } else { 0 };
        let rank = order.map(|at| row[at + 2]).filter(|val| !val.is_null()).map_or(i64::MIN, Val::int);
        let mut tid = [0; 8];
        tid[..6].copy_from_slice(row[0].bytes());
        let of_table = u64::from(row[1].int() as u32);
        records.push([first.key(row, &key), second_hash << 32 | of_table, rank as u64, u64::from_ne_bytes(tid)])
    })?;
    let mut contest = Contest { newest: HashTable::new(), older: Places::new(merge), tied: Places::new(merge) };
    for wave in 0..WAVES {
        contest.newest.clear();
        records.each(wave, |record| contest.enter(record))?;
    }
    drop(records);
    let (older, tied) = (contest.older.finish(), contest.tied.finish());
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
