//! `etl.deduplicate`: a run with no source, which only deletes.

use etl_fetch::{Fault, Result};
use hashbrown::HashTable;
use hashbrown::hash_table::Entry;

use super::{Retry, Run, supervise};
use crate::catalog::targets::Registered;
use crate::compare::{KeyHasher, Merge};
use crate::history::{Change, History};
use crate::pg::{self, Spool, Val, sql};
use crate::record::{self, Report};
use crate::shards::StoredRows;
use crate::source::PartList;
use crate::spec::{Request, Spec};
use crate::statements;
use crate::target::{Layout, Table};
use crate::write::Writer;

/// In a hash table that has just grown, and so is in memory twice.
const BYTES_PER_KEY: usize = 88;

pub fn deduplicate(spec: &Spec, request: &Request) -> Result<Report> {
    supervise(spec, request, |start| {
        let (options, parts, retry) = (&spec.options, PartList::default(), Retry::default());
        let run = &Run::new(start, &parts, &retry);
        let table = &Table::open(&spec.target, true)?.expect("the argument is a regclass");
        let _held = table.hold()?;
        let mut layout = Layout { key_match: options.key_match, null_keys: options.null_keys, ..Layout::default() };
        let key = options.key.iter().flatten().map(|name| layout.place_of(table, name, "key"));
        layout.key = key.collect::<Result<_>>()?;
        layout.order = options.order_by.as_ref().map(|name| layout.place_of(table, name, "order_by")).transpose()?;
        if layout.key.is_empty() {
            return Err(Fault::BadArgument.error("key cannot be empty"));
        }
        layout.find_distribution(table, false)?;
        let merge = Merge { run, table, layout: &layout, target_id: Registered::lock(table).id };
        let (rows, older) = find_older(merge)?;
        let history = History::new(merge).without_key();
        let deleted = Writer::new(merge, &history).apply(Change::Delete, &older)?.count;
        if deleted < older.len() && table.has_row_security {
            return Err(crate::compare::hidden_by_policy(merge));
        }
        run.count(|counts| (counts.rows_read, counts.deleted, counts.unchanged) = (rows, deleted, rows - deleted));
        let version = record::version(merge, &history)?;
        Ok(record::report(run, version.is_some(), version))
    })
}

/// The number of rows, and the places of those that lose. Where memory allows, only rows whose key's hash repeats are
/// sorted.
fn find_older(merge: Merge) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    if let Some(at) = layout.distribution {
        return find_older_in_shards(merge, at);
    }
    let (mut suspects, room) = (layout.spool(), pg::memory_budget() / BYTES_PER_KEY);
    let expected = table.estimated_rows() as usize;
    let mut hasher = KeyHasher::new(layout).filter(|_| expected < room);
    let key: Vec<_> = layout.key.iter().map(|at| at + 2).collect();
    // The first row of each hash: its table, and its place until it has become a suspect.
    let mut firsts = HashTable::<(u64, u32, Option<[u8; 6]>)>::with_capacity(hasher.as_ref().map_or(0, |_| expected));
    let rows = sql(statements::scan(table, layout, "true")).for_each(|row| {
        hasher.take_if(|_| firsts.len() == room);
        let Some(hash) = hasher.as_ref().map(|hasher| hasher.key(row, &key)) else { return };
        match firsts.entry(hash, |first| first.0 == hash, |first| first.0) {
            Entry::Vacant(slot) => drop(slot.insert((hash, row[1].int() as u32, row[0].bytes().try_into().ok()))),
            Entry::Occupied(mut slot) => {
                let (_, table, place) = slot.get_mut();
                if let Some(place) = place.take() {
                    merge.push_place(&mut suspects, &[Val::fixed(&place), Val::word(i64::from(*table as i32))]);
                }
                merge.push_place(&mut suspects, row);
            }
        }
    });
    drop(firsts);
    let are_few = hasher.is_some() && suspects.len() * 2 * table.partitions() <= rows;
    let join = if are_few { "JOIN incoming i ON t.ctid = i._tid AND t.tableoid = i._table" } else { "" };
    let query = sql(statements::older_twins(table, layout, &format!("{} t {join}", table.sql), "t.tableoid"));
    Ok((rows, merge.places(&query.with_probes("incoming", &suspects, true))))
}

/// On the workers if all rows of a key are in one shard, which the field `by` chooses.
fn find_older_in_shards(merge: Merge, by: usize) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    let older = if layout.is_exact_key(by) {
        let (from, table_of) = (format!("{} t", table.sql), statements::table_of("t", layout));
        merge.places(&sql(statements::older_twins(table, layout, &from, &table_of)))
    } else {
        let all = StoredRows::of(merge, &table.all_columns(), None)?;
        merge.places(&all.query(statements::older_twins(table, layout, &format!("{} t", all.sql), "t.tableoid")))
    };
    Ok((sql(format!("SELECT count(*) FROM {}", table.sql)).value(), older))
}
