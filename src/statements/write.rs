//! The statements of the write step. With `images`, each returns the whole row before and after. One that finds
//! rows by their place puts the `_number` first.

use super::{compared, has_same_key, incoming, list, quoted, replaces, table_of, unpacked};
use crate::target::{Layout, Role, Table};

/// How a statement finds the stored rows.
#[derive(Clone, Copy, PartialEq)]
pub enum FindBy {
    Place,
    /// Only in a distributed table.
    Key,
}

/// Whether the stored `row` is the one that `i` was compared with. By key, it may also be one that an `i` with no place replaces.
fn is_at_place(row: &str, layout: &Layout, by: FindBy) -> String {
    let is_compared = format!("{} = i._table", table_of(row, layout));
    if by == FindBy::Key {
        return format!("{} AND coalesce({is_compared}, {})", has_same_key(row, layout), replaces(layout));
    }
    let on_shard = layout.distribution.map(|at| {
        let column = &layout.fields[at].column;
        format!(" AND {}", compared(&format!("{row}.{}", quoted(&column.name)), "=", &incoming(at), column))
    });
    format!("{row}.ctid = i._tid AND {is_compared}{}", on_shard.unwrap_or_default())
}

pub fn insert(table: &Table, layout: &Layout, images: bool) -> String {
    let names = list(layout.written().into_iter().map(|at| quoted(&layout.fields[at].column.name)), ", ");
    let values = list(layout.written().into_iter().map(incoming), ", ");
    let overriding = if layout.overrides_identity { "OVERRIDING SYSTEM VALUE" } else { "" };
    let returning = if images { "RETURNING t.*" } else { "" };
    format!("INSERT INTO {} AS t ({names}) {overriding} SELECT {values} FROM incoming i {returning}", table.sql)
}

fn update_with(table: &Table, layout: &Layout, by: FindBy, assignments: &str, guard: &str, images: bool) -> String {
    let (target, same_row) = (&table.sql, is_at_place("t", layout, by) + guard);
    let (rows, is_old) = match by {
        FindBy::Place => ("incoming".into(), is_at_place("o", layout, by)),
        FindBy::Key => (unpacked(layout, &layout.spooled()), has_same_key("o", layout)),
    };
    match images {
        // A row that someone else changed meanwhile has another xmin, and is left for the next round.
        true => format!(
            "UPDATE {target} t SET {assignments} FROM {rows} i JOIN {target} o ON {is_old}
             WHERE {same_row} AND t.xmin = o.xmin RETURNING i._number, o.*, t.*"
        ),
        false => format!("UPDATE {target} t SET {assignments} FROM {rows} i WHERE {same_row} RETURNING i._number"),
    }
}

pub fn update(table: &Table, layout: &Layout, by: FindBy, images: bool) -> String {
    // A key that matches exactly is the same already, and may be an identity column, which cannot be set.
    let is_fixed = |at: usize| {
        let field = &layout.fields[at];
        let is_identity =
            layout.overrides_identity && field.stored.as_ref().is_some_and(|stored| stored.is_always_identity);
        is_identity
            || layout.distribution == Some(at)
            || layout.key.contains(&at)
                && layout.key_match == crate::spec::KeyMatch::Exact
                && field.column.equals_bytewise()
    };
    let (mut set, fixed): (Vec<_>, Vec<_>) = layout.written().into_iter().partition(|&at| !is_fixed(at));
    if set.is_empty() {
        set = fixed;
    }
    // The sieve gives a place by the key's hash alone.
    let guard = layout.has_plain_key().then(|| format!(" AND ({}) IS TRUE", has_same_key("t", layout)));
    update_with(
        table,
        layout,
        by,
        &list(set.into_iter().map(|at| format!("{} = {}", quoted(&layout.fields[at].column.name), incoming(at))), ", "),
        &guard.unwrap_or_default(),
        images,
    )
}

/// Takes the time as `$1`.
pub fn delete_softly(table: &Table, layout: &Layout, images: bool) -> String {
    let stamps = layout.fields.iter().filter(|field| field.role == Role::SoftDelete);
    update_with(
        table,
        layout,
        FindBy::Place,
        &list(stamps.map(|field| format!("{} = $1::timestamptz", quoted(&field.column.name))), ", "),
        "",
        images,
    )
}

pub fn delete(table: &Table, layout: &Layout, images: bool) -> String {
    format!(
        "DELETE FROM {} t USING incoming i WHERE {} RETURNING i._number{}",
        table.sql,
        is_at_place("t", layout, FindBy::Place),
        if images { ", t.*" } else { "" }
    )
}
