//! The statements of the write step. Each returns a row's `_number`, and with `images` the whole row before and after.

use super::{incoming, list, quoted};
use crate::target::{Layout, Role, Table};

const SAME_ROW: &str = "t.ctid = i._tid AND t.tableoid = i._table";

pub fn insert(table: &Table, layout: &Layout, images: bool) -> String {
    let names = list(layout.written().into_iter().map(|at| quoted(&layout.fields[at].column.name)), ", ");
    let values = list(layout.written().into_iter().map(incoming), ", ");
    let overriding = if layout.overrides_identity { "OVERRIDING SYSTEM VALUE" } else { "" };
    let returning = if images { "RETURNING 0::int8, t.*" } else { "" };
    format!("INSERT INTO {} AS t ({names}) {overriding} SELECT {values} FROM incoming i {returning}", table.sql)
}

fn update_with(table: &Table, assignments: &str, images: bool) -> String {
    let target = &table.sql;
    match images {
        // A row that someone else changed meanwhile has another xmin, and is left for the next round.
        true => format!(
            "UPDATE {target} t SET {assignments} FROM incoming i JOIN {target} o ON o.ctid = i._tid AND o.tableoid = i._table
             WHERE {SAME_ROW} AND t.xmin = o.xmin RETURNING i._number, o.*, t.*"
        ),
        false => format!("UPDATE {target} t SET {assignments} FROM incoming i WHERE {SAME_ROW} RETURNING i._number"),
    }
}

pub fn update(table: &Table, layout: &Layout, images: bool) -> String {
    // A key that matches exactly is the same already, and may be an identity column, which cannot be set.
    let is_fixed = |at: usize| {
        let field = &layout.fields[at];
        let is_identity =
            layout.overrides_identity && field.stored.as_ref().is_some_and(|stored| stored.is_always_identity);
        is_identity
            || layout.key.contains(&at)
                && layout.key_match == crate::spec::KeyMatch::Exact
                && field.column.equals_bytewise()
    };
    let (mut set, fixed): (Vec<_>, Vec<_>) = layout.written().into_iter().partition(|&at| !is_fixed(at));
    if set.is_empty() {
        set = fixed;
    }
    update_with(
        table,
        &list(set.into_iter().map(|at| format!("{} = {}", quoted(&layout.fields[at].column.name), incoming(at))), ", "),
        images,
    )
}

/// Takes the time as `$1`.
pub fn delete_softly(table: &Table, layout: &Layout, images: bool) -> String {
    let stamps = layout.fields.iter().filter(|field| field.role == Role::SoftDelete);
    update_with(
        table,
        &list(stamps.map(|field| format!("{} = $1::timestamptz", quoted(&field.column.name))), ", "),
        images,
    )
}

pub fn delete(table: &Table, images: bool) -> String {
    format!(
        "DELETE FROM {} t USING incoming i WHERE {SAME_ROW} RETURNING i._number{}",
        table.sql,
        if images { ", t.*" } else { "" }
    )
}
