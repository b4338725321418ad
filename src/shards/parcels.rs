//! Takes rows to the workers with no table for them.
//!
//! Citus sends all of a statement's input to every shard. So the rows go packed, in parcels that each name their shard, and
//! `etl._unpack` opens only those of the shard at hand. Opening more would waste time, and change no result.

use std::cell::RefCell;

use etl_fetch::{Fault, Result};

use crate::compare::Merge;
use crate::pack::{Packer, Unpacker};
use crate::pg::{self, Block, Call, Column, RowSink, Spool, Sql, Val, oid, sql};
use crate::statements;

/// For one statement. Each shard reads past all of them, and should do so in memory.
const MOST_BYTES: usize = 6 << 20;

/// Runs a statement that joins the target to `statements::unpacked` rows by the distribution column: once for each load of parcels.
pub fn run(merge: Merge, rows: &Spool, statement: &Sql, sink: RowSink) -> Result<u64> {
    let columns: Vec<_> = rows.columns().iter().map(Column::bare).collect();
    let shards = Shard::all(merge);
    let (packed, mut count) = (RefCell::new(no_parcels()), 0);
    let mut send = |packers: &mut Vec<Option<Packer<_>>>| {
        packers.iter_mut().filter_map(Option::take).for_each(Packer::finish);
        count += statement.clone().with("parcels", &packed.replace(no_parcels())).shipped(true).each(sink)?;
        Ok(())
    };
    let (mut packers, mut bytes) = (shards.iter().map(|_| None).collect::<Vec<_>>(), 0);
    let by = statements::incoming(merge.layout.distribution.expect("checked by the layout"));
    // Rows with one hash stay in one load, as they may share a key or a constraint. The low bits put all shards in each load.
    let hashed = format!(
        "SELECT * FROM (SELECT pg_catalog.worker_hash({by}) AS hash, i.* FROM incoming i) i ORDER BY hash & 65535"
    );
    let mut low_bits = 0;
    sql(hashed).with("incoming", rows).each(&mut |row| {
        if std::mem::replace(&mut low_bits, row[0].int() as u16) != low_bits && bytes >= MOST_BYTES {
            bytes = 0;
            send(&mut packers)?;
        }
        let at = shards.partition_point(|shard| shard.last_hash < row[0].int());
        let (shard, packed) = (shards[at].id, &packed);
        let store = move |bytes: &[u8]| {
            let mut parcel = Block::default();
            parcel.reset(1);
            parcel.set_varlena(0, bytes);
            packed.borrow_mut().push(&[Val::word(shard), parcel.vals()[0]]);
        };
        packers[at].get_or_insert_with(|| Packer::checkable(&columns, store)).push(&row[1..]);
        bytes += row.iter().map(|val| val.size() + 4).sum::<usize>();
        Ok(())
    })?;
    if bytes > 0 {
        send(&mut packers)?;
    }
    if Shard::all(merge) != shards {
        let moved = format!("could not write to table \"{}\": a shard was split meanwhile", merge.table.name);
        return Err(Fault::Postgres(*b"40001").error(moved).hint("Run again."));
    }
    Ok(count)
}

fn no_parcels() -> Spool {
    Spool::new(&[Column::new("shard", oid::INT8), Column::new("parcel", oid::BYTEA)])
}

#[derive(PartialEq, serde::Deserialize)]
struct Shard {
    id: i64,
    last_hash: i64,
}

impl Shard {
    /// As they are now, in order.
    fn all(merge: Merge) -> Vec<Shard> {
        let all = "SELECT shardid AS id, shardmaxvalue::int8 AS last_hash FROM pg_dist_shard WHERE logicalrelid = $1::oid ORDER BY 2";
        pg::with_latest_snapshot(|| sql(all).privileged().arg(merge.table.oid.to_u32()).same_snapshot(true).rows())
    }
}

/// `etl._unpack`. A shard is a table whose name ends in its id.
pub fn unpack(call: &mut Call) -> Result<()> {
    let (tables, ending) = (call.tables_of_statement(), format!("_{}", call.first_argument().int()));
    if !tables.is_empty() && !tables.iter().any(|name| name.ends_with(&ending)) {
        return Ok(());
    }
    let parcel = call.bytes()?.to_vec();
    Unpacker::checking(&call.result_columns()).each(&parcel, 1, &mut pg::infallible(|row| call.emit(row)))
}
