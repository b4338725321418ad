//! Generated SQL. Every name is quoted here, and every value is a parameter or a spool.
//!
//! `t` is the target, and `i` a spool in the form of `Layout::spooled`.

mod compare;
mod shards;
mod write;

pub use compare::*;
pub use shards::*;
pub use write::*;

use crate::pg::{Column, oid, sql};
use crate::spec::{KeyMatch, Options, TableName};
use crate::target::{Layout, Table};

pub fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

pub fn qualified(name: &TableName) -> String {
    format!("{}.{}", quoted(&name.schema), quoted(&name.name))
}

pub fn list(items: impl IntoIterator<Item = String>, between: &str) -> String {
    items.into_iter().collect::<Vec<_>>().join(between)
}

/// Quoted only where that is needed, since users read and run some of these statements.
pub fn names(columns: &[Column]) -> String {
    list(columns.iter().map(|column| crate::pg::quote_if_needed(&column.name)), ", ")
}

/// A user's query, which may end in a semicolon or a comment, as the table `q`.
pub fn subquery(query: &str) -> String {
    format!("({}\n) q", query.trim_end_matches(|c: char| c == ';' || c.is_whitespace()))
}

pub fn column_definition(column: &Column) -> String {
    format!("{} {}", quoted(&column.name), column.type_name())
}

/// `left` and `right` compared by the operator of their own type, whatever the search_path.
pub fn compared(left: &str, operator: &str, right: &str, column: &Column) -> String {
    format!("{left} OPERATOR({}.{operator}) {right}", column.operator_schema().expect("checked by the layout"))
}

/// What is compared of a key column's `value`.
pub fn key_expression(value: &str, column: &Column, key_match: KeyMatch) -> String {
    match key_match.applies_to(column) {
        true => sql("SELECT etl._key_expression($1, $2)").arg(value).arg(key_match).value(),
        false => value.into(),
    }
}

pub fn unique_index(table: &Table, key: &[Column], options: &Options) -> String {
    let parts =
        key.iter().map(|column| key_expression(&names(std::slice::from_ref(column)), column, options.key_match));
    let nulls = if options.null_keys { " NULLS NOT DISTINCT" } else { "" };
    format!("CREATE UNIQUE INDEX ON {} ({}){nulls}", table.sql, list(parts, ", "))
}

/// Text that is the same for equal values, under any settings, and after a column was widened.
pub fn identity_text(values: impl IntoIterator<Item = (String, Column)>) -> String {
    let part = |(value, column): (String, Column)| match column.base().oid {
        oid::NUMERIC => format!("trim_scale({value})::text"),
        oid::TIMESTAMPTZ => format!("({value} AT TIME ZONE 'UTC')::text"),
        _ if column.base().type_name().ends_with(".citext") => format!("lower({value}::text)"),
        _ => format!("({value})::text"),
    };
    format!("ARRAY[{}]::text", list(values.into_iter().map(part), ", "))
}

/// What tells the table of a stored row from the other partitions. On a worker of Citus, no snapshot keeps a row's place from
/// being used again during a run, so it tells the rows at one place apart as well.
pub fn table_of(row: &str, layout: &Layout) -> String {
    match layout.distribution {
        None => format!("{row}.tableoid"),
        Some(_) => format!("({row}.tableoid::int8 # {row}.xmin::text::int8)::oid"),
    }
}

/// What `Merge::places` takes after `ctid` and `tableoid`, of the row `t`.
pub fn rest_of_place(layout: &Layout) -> String {
    layout.distribution.map(|at| format!(", {}", stored(layout, at))).unwrap_or_default()
}

/// A bound in the middle of a day must not be cut to its start.
fn bound_type(column: &Column) -> String {
    let base = column.bare();
    if base.oid == oid::DATE { "timestamp".into() } else { base.type_name() }
}

/// The bounds `$1` and `$2` of a range of `column`, as an array of texts that mean the same under any settings.
pub fn range_bounds(column: &Column) -> String {
    let zoned = if column.is_time() { "::timestamptz" } else { "" };
    format!("SELECT ARRAY[$1{zoned}::{0}::text, $2{zoned}::{0}::text]", bound_type(column))
}

/// Whether `value`, of the type of `column`, is from `$1` up to but not including `$2`, which `range_bounds` gave. Either may
/// be NULL.
pub fn in_range(value: &str, column: &Column, is_spooled: bool) -> String {
    let bound = |n| format!("${n}::{}", bound_type(column));
    // A subquery reads its bound once, not for each row, but hides it from the planner.
    let bound = |n| if is_spooled { format!("(SELECT {})", bound(n)) } else { bound(n) };
    let (after, before) = (compared(value, ">=", &bound(1), column), compared(value, "<", &bound(2), column));
    format!("({value} IS NOT NULL AND ($1 IS NULL OR {after}) AND ($2 IS NULL OR {before}))")
}
