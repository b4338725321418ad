//! The statements that only a distributed table needs. Each join has its distribution column, so that it runs on the workers.

use super::{compared, incoming, key_expression, list, live, quoted, stored, table_of};
use crate::target::{Layout, Table};

/// Whether `i` and the stored `row` have the same key.
pub fn same_key_on_shard(row: &str, layout: &Layout) -> String {
    let same = |&at: &usize| {
        let column = &layout.fields[at].column;
        let [t, i] = [format!("{row}.{}", quoted(&column.name)), incoming(at)]
            .map(|value| key_expression(&value, column, layout.key_match));
        match layout.null_keys && layout.distribution != Some(at) {
            true => format!("ARRAY[{t}::{}] = ARRAY[{i}]", column.base().type_name()),
            false => compared(&t, "=", &i, column),
        }
    };
    list(layout.key.iter().map(same), " AND ")
}

/// The `_number` of each incoming row that may differ from what is stored. With `missing`, also a NULL and the place of each
/// stored row under `condition` that no incoming row matches. Without a key, rows that are alike pair off one to one.
pub fn differences(table: &Table, layout: &Layout, condition: &str, has_repeats: bool, missing: bool) -> String {
    let at = layout.distribution.expect("a distributed table");
    let (ours, theirs, column) = (incoming(at), stored(layout, at), &layout.fields[at].column);
    let base = |at: usize| format!("{}::{}", stored(layout, at), layout.fields[at].column.base().type_name());
    let row =
        |value: &dyn Fn(usize) -> String| format!("ROW({})", list(layout.compared().into_iter().map(value), ", "));
    let (mut for_incoming, mut for_stored, mut same) = (String::new(), String::new(), Vec::new());
    let on = if layout.key.is_empty() {
        let paired = |by: &str, row: String| {
            let image = format!("{row}::text COLLATE \"C\"");
            format!(", {image} AS _etl_image, row_number() OVER (PARTITION BY {by}, {image}) AS _etl_copy")
        };
        (for_incoming, for_stored) = (paired(&ours, row(&incoming)), paired(&theirs, row(&base)));
        format!(
            "{} AND t._etl_image = i._etl_image AND t._etl_copy = i._etl_copy",
            compared(&theirs, "=", &ours, column)
        )
    } else {
        // A row that lacks a column is not what would be stored.
        same.push(format!("{} AND record_image_eq({}, {})", !layout.is_mixed(), row(&base), row(&incoming)));
        same.extend(layout.marker.map(|at| format!("{} IS NOT TRUE", incoming(at))));
        if has_repeats {
            let part = |&at: &usize| key_expression(&incoming(at), &layout.fields[at].column, layout.key_match);
            for_incoming =
                format!(", count(*) OVER (PARTITION BY {}) AS _etl_rows", list(layout.key.iter().map(part), ", "));
            same.push("i._etl_rows = 1".into());
        }
        same_key_on_shard("t", layout)
    };
    let values = list(layout.compared().into_iter().map(|at| stored(layout, at)), ", ");
    format!(
        "SELECT i._number, t._etl_tid, t._etl_table, t.{}
         FROM (SELECT i.*{for_incoming} FROM incoming i) i {} JOIN (
             SELECT t.ctid AS _etl_tid, {} AS _etl_table, {values}{for_stored} FROM {} t WHERE {}) t ON {on}
         WHERE {ours} IS NULL OR i._number IS NOT NULL AND NOT (t._etl_tid IS NOT NULL{})",
        quoted(&column.name),
        if missing { "FULL" } else { "LEFT" },
        table_of("t", layout),
        table.sql,
        live(layout, condition),
        list(same.iter().map(|same| format!(" AND {same}")), ""),
    )
}
