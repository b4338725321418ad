//! For `etl.deduplicate`: the stored rows that lose to another of their key.

use etl_fetch::Result;
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{KeyHasher, Merge};
use crate::pg::{self, Spool, Val, sql};
use crate::shards::StoredRows;
use crate::statements;

/// In a hash table that has just grown, and so is in memory twice.
const BYTES_PER_KEY: usize = 116;

/// The newest row so far of a key, which goes by 96 bits of hash.
struct Newest {
    hash: u64,
    second_hash: u32,
    rank: i64,
    table: u32,
    /// `None` after a tie.
    tid: Option<[u8; 6]>,
}

/// The number of rows, and the places of those that lose. Where memory allows, SQL sorts only the rows of keys with a tie.
pub fn find_older(merge: Merge) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    if layout.distribution.is_some() {
        return find_older_in_shards(merge);
    }
    let (expected, room) = (table.estimated_rows() as usize, pg::memory_budget() / BYTES_PER_KEY);
    let mut hashers = KeyHasher::new(layout).zip(KeyHasher::new(layout)).filter(|_| expected < room);
    // Where a key goes by its type's hash, or the order by its type's operator, all rows count as tied.
    let is_bytewise = hashers.as_ref().is_some_and(|hashers| hashers.0.is_bytewise());
    let order = layout.order.filter(|&at| is_bytewise && layout.fields[at].column.is_counted());
    let key: Vec<_> = layout.key.iter().map(|at| at + 2).collect();
    let (mut older, mut tied) = (layout.spool(), layout.spool());
    let mut keys = HashTable::<Newest>::with_capacity(hashers.as_ref().map_or(0, |_| expected));
    let rows = sql(statements::scan(table, layout, "true")).for_each(|row| {
        hashers.take_if(|_| keys.len() == room);
        let has_key = layout.null_keys || key.iter().all(|&at| !row[at].is_null());
        let Some((first, second)) = hashers.as_ref().filter(|_| has_key) else { return };
        let (hash, second_hash) =
            (first.key(row, &key), if order.is_some() { second.key(row, &key) as u32 } else { 0 });
        let rank = order.map(|at| row[at + 2]).filter(|val| !val.is_null()).map_or(i64::MIN, Val::int);
        let this = Newest { hash, second_hash, rank, table: row[1].int() as u32, tid: row[0].bytes().try_into().ok() };
        let newest = match keys.entry(
            hash,
            |other| (other.hash, other.second_hash) == (hash, second_hash),
            |other| other.hash,
        ) {
            Entry::Vacant(slot) => {
                slot.insert(this);
                return;
            }
            Entry::Occupied(slot) => slot.into_mut(),
        };
        let push = |spool: &mut Spool, Newest { table, tid, .. }: Newest| {
            tid.iter().for_each(|tid| merge.push_place(spool, &[Val::fixed(tid), Val::oid(table.into())]))
        };
        if rank < newest.rank {
            push(&mut older, this);
        } else if rank > newest.rank && newest.tid.is_some() {
            push(&mut older, std::mem::replace(newest, this));
        } else {
            push(&mut tied, Newest { tid: newest.tid.take(), ..*newest });
            push(&mut tied, this);
        }
    });
    drop(keys);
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
