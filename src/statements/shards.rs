//! The statements that only a distributed table needs. Each join has its distribution column, so that it runs on the workers.

use super::{column_definition, compared, has_same_key, incoming, is_older, key_parts, list, live, stored, table_of};
use crate::pg::Column;
use crate::target::{Layout, Table};

/// The rows in the spool `parcels`. The filter has a worker expect few, so that it looks each up in all but a small shard. No
/// index serves all of a key that may be NULL.
pub fn unpacked(layout: &Layout, columns: &[Column]) -> String {
    let columns = list(columns.iter().map(|column| collated_definition(&column.bare())), ", ");
    let seldom = if layout.null_keys { "" } else { "WHERE num_nulls(p.parcel) = 0" };
    format!("(SELECT i.* FROM parcels p, etl._unpack(p.shard, p.parcel) i({columns}) {seldom})")
}

pub fn collated_definition(column: &Column) -> String {
    column_definition(column) + &column.collation_name().map(|name| format!(" COLLATE {name}")).unwrap_or_default()
}

/// Whether `i` differs from `t`, and is not stale.
pub fn replaces(layout: &Layout) -> String {
    let row = |value: &dyn Fn(usize) -> String| {
        let plain = |at: usize| format!("{}::{}", value(at), layout.fields[at].column.base().type_name());
        format!("ROW({})", list(layout.compared().into_iter().map(plain), ", "))
    };
    let is_stale = layout.order.map(|at| is_older(&incoming(at), &stored(layout, at), &layout.fields[at].column));
    let is_same = format!("record_image_eq({}, {})", row(&|at| stored(layout, at)), row(&incoming));
    format!("NOT ({is_same} OR {})", is_stale.unwrap_or("false".into()))
}

/// The `_number` of each incoming row that may differ from what is stored, by the hashes that it has with these `seeds`. With
/// `missing`, also a NULL and the place of each stored row under `condition` that no incoming row matches. Without a key, rows
/// that are alike pair off one to one.
pub fn differences(
    table: &Table,
    layout: &Layout,
    condition: &str,
    seeds: [i64; 2],
    has_repeats: bool,
    missing: bool,
) -> String {
    let at = layout.distribution.expect("a distributed table");
    let (ours, theirs, column) = (incoming(at), stored(layout, at), &layout.fields[at].column);
    let hashed = |at: usize| stored(layout, at) + if layout.fields[at].column.holds_oids() { "::text" } else { "" };
    let values = list(layout.compared().into_iter().map(hashed), ", ");
    let [hash, second_hash] = seeds.map(|seed| format!("etl._row_hash({seed}, ROW({values}))"));
    let (for_incoming, for_stored, on, same) = if layout.key.is_empty() {
        (
            format!("row_number() OVER (PARTITION BY {ours}, i._hash, i._second_hash)"),
            format!(
                "{theirs}, {second_hash} AS _etl_second_hash,
                 row_number() OVER (PARTITION BY {theirs}, {hash}, {second_hash}) AS _etl_copy"
            ),
            compared(&theirs, "=", &ours, column)
                + " AND (t._etl_hash, t._etl_second_hash, t._etl_copy) = (i._hash, i._second_hash, i._copy)",
            "",
        )
    } else {
        let rows = format!("count(*) OVER (PARTITION BY {})", key_parts(layout, incoming).join(", "));
        let key = list(layout.key.iter().map(|&at| stored(layout, at)), ", ");
        (if has_repeats { rows } else { "1".into() }, key, has_same_key("t", layout), "AND i._copy = 1")
    };
    format!(
        "SELECT i._number, t._etl_tid, t._etl_table, {theirs}
         FROM (SELECT i.*, {for_incoming} AS _copy FROM incoming i) i {} JOIN (
             SELECT t.ctid AS _etl_tid, {} AS _etl_table, {hash} AS _etl_hash, {for_stored} FROM {} t WHERE {}) t ON {on}
         WHERE {ours} IS NULL OR i._number IS NOT NULL AND (t._etl_hash = i._hash {same}) IS NOT TRUE",
        if missing { "FULL" } else { "LEFT" },
        table_of("t", layout),
        table.sql,
        live(layout, condition),
    )
}
