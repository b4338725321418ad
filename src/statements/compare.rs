//! The statements of the compare step. They are the plain path: every shortcut must give what they give.

use super::{compared, identity_text, key_expression, list, quoted, rest_of_place};
use crate::pg::Column;
use crate::spec::Mode;
use crate::target::{Layout, Role, Table};

/// What is to be done with the winning row of a key.
#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Insert,
    Update,
    Delete,
    Unchanged,
    Stale,
    /// A marker for a key that is not there.
    Absent,
    /// The row was to be written before, was not, and nobody else has touched it.
    Withheld,
}

impl Verdict {
    pub const ALL: [Verdict; 7] =
        [Self::Insert, Self::Update, Self::Delete, Self::Unchanged, Self::Stale, Self::Absent, Self::Withheld];
}

pub fn stored(layout: &Layout, at: usize) -> String {
    format!("t.{}", quoted(&layout.fields[at].column.name))
}

pub fn incoming(at: usize) -> String {
    format!("i.c{at}")
}

/// What is compared of each of the key's fields, whose values `value` gives.
pub(super) fn key_parts(layout: &Layout, value: impl Fn(usize) -> String) -> Vec<String> {
    layout.key.iter().map(|&at| key_expression(&value(at), &layout.fields[at].column, layout.key_match)).collect()
}

/// Whether `i` and the stored `row` have the same key, where NULL is a value in the fields for which `may_be_null`. Only arrays
/// take it as one and can still be hashed, but no index serves them.
fn same_key(row: &str, layout: &Layout, may_be_null: impl Fn(usize) -> bool) -> String {
    let theirs = key_parts(layout, |at| format!("{row}.{}", quoted(&layout.fields[at].column.name)));
    let same = |((t, i), &at): ((String, String), &usize)| {
        let column = &layout.fields[at].column;
        let base = if layout.key_match.applies_to(column) { "text".into() } else { column.bare().type_name() };
        match may_be_null(at) {
            true => format!("ARRAY[{t}::{base}] = ARRAY[{i}::{base}]"),
            false => compared(&t, "=", &i, column),
        }
    };
    list(theirs.into_iter().zip(key_parts(layout, incoming)).zip(&layout.key).map(same), " AND ")
}

/// In one condition, as Citus needs it.
pub fn has_same_key(row: &str, layout: &Layout) -> String {
    same_key(row, layout, |at| layout.null_keys && layout.distribution != Some(at))
}

/// Ways to match `i` to `t`, each with the rows of `i` that it is for. Keys with no NULL can use the index.
fn key_joins(layout: &Layout) -> Vec<(String, String)> {
    let plain = same_key("t", layout, |_| false);
    if !layout.null_keys {
        return vec![(plain, "true".into())];
    }
    let nulls = format!("num_nulls({})", key_parts(layout, incoming).join(", "));
    let has_null = key_parts(layout, |at| stored(layout, at)).join(" IS NULL OR ") + " IS NULL";
    let with_nulls = format!("{} AND ({has_null})", same_key("t", layout, |_| true));
    vec![(plain, format!("{nulls} = 0")), (with_nulls, format!("{nulls} > 0"))]
}

pub fn key_text(layout: &Layout) -> String {
    identity_text(key_parts(layout, incoming).into_iter().zip(layout.columns(&layout.key)))
}

/// Whether `value` says that a row is older than one with `than`. NULL is the oldest of all.
pub(super) fn is_older(value: &str, than: &str, column: &Column) -> String {
    format!("coalesce({}, {value} IS NULL AND {than} IS NOT NULL)", compared(value, "<", than, column))
}

fn has(layout: &Layout, at: usize) -> String {
    format!("i._part <> ALL ('{{{}}}'::int[])", list(layout.fields[at].lacking.iter().map(u32::to_string), ","))
}

fn partial(layout: &Layout) -> impl Iterator<Item = usize> {
    (0..layout.fields.len()).filter(|&at| layout.fields[at].role == Role::Data && !layout.fields[at].lacking.is_empty())
}

fn default(layout: &Layout, at: usize) -> String {
    let field = &layout.fields[at];
    let default = field.stored.as_ref().and_then(|stored| stored.default.as_deref());
    format!("({})::{}", default.unwrap_or("NULL"), field.column.type_name())
}

/// One row for each key. For a column that some parts lack, `vN` is the value of the best row that has it, `hN` whether
/// there is one, and `oN` its `order_by`.
fn winners(layout: &Layout) -> String {
    let key = key_parts(layout, incoming).join(", ");
    let newest = layout.order.map(|at| format!("{} DESC NULLS LAST, ", incoming(at))).unwrap_or_default();
    let best = format!("{newest}i._part DESC, i._line DESC, i._number DESC");
    let donor = |at| {
        let has = format!(
            "({}{})",
            has(layout, at),
            layout.marker.map(|at| format!(" AND {} IS NOT TRUE", incoming(at))).unwrap_or_default()
        );
        let first = |value: &str| format!("first_value({value}) OVER (PARTITION BY {key} ORDER BY {has} DESC, {best})");
        let order = layout.order.map(|order| format!(", {} AS o{at}", first(&incoming(order)))).unwrap_or_default();
        format!(", {} AS v{at}, {} AS h{at}{order}", first(&incoming(at)), first(&has))
    };
    format!(
        "(SELECT DISTINCT ON ({key}) i.*{} FROM incoming i ORDER BY {key}, {best})",
        list(partial(layout).map(donor), "")
    )
}

pub struct Comparison {
    /// Whether a key may be there twice.
    pub has_repeats: bool,
    /// Whether the rows are as the source gave them, and have not been compared before.
    pub is_first: bool,
    /// Whether to consult the spool `tombstones`, and `$1`: the parts that are older than one applied before.
    pub has_tombstones: bool,
    /// Whether the stored rows are this run's own.
    pub is_first_load: bool,
}

/// The winning rows of `incoming` as they are to be written, each with its stored row's place and then its `Verdict`.
pub fn verdicts(table: &str, layout: &Layout, how: &Comparison) -> String {
    let is_mixed = how.is_first && layout.is_mixed();
    let is_stale = |value: &str| layout.order.map(|at| is_older(value, &stored(layout, at), &layout.fields[at].column));
    let value = |at: usize| match is_mixed && partial(layout).any(|partial| partial == at) {
        true => {
            let fresh = is_stale(&format!("i.o{at}")).map(|stale| format!(" AND NOT {stale}")).unwrap_or_default();
            format!(
                "CASE WHEN i.h{at}{fresh} THEN i.v{at} WHEN t.ctid IS NULL THEN {} ELSE {} END",
                default(layout, at),
                stored(layout, at)
            )
        }
        false => incoming(at),
    };
    let row =
        |value: &dyn Fn(usize) -> String| format!("ROW({})", list(layout.compared().into_iter().map(value), ", "));
    let is_marker = layout.marker.map_or("false".into(), incoming);
    let is_gone = layout.with_role(Role::SoftDelete).map(|at| format!("{} IS NOT NULL", stored(layout, at)));
    let is_buried = how.has_tombstones.then(|| match layout.order {
        Some(at) => {
            let column = &layout.fields[at].column;
            is_older(&incoming(at), &format!("d.order_value::{}", column.base().type_name()), column)
        }
        None => "d.key IS NOT NULL AND i._part = ANY ($1::int[])".into(),
    });
    let is_absent = format!("(t.ctid IS NULL OR {})", is_gone.as_deref().unwrap_or("false"));
    let cases = [
        ((!how.is_first).then(|| "t.ctid = i._tid AND t.tableoid = i._table".into()), Verdict::Withheld),
        (is_buried.map(|is_buried| format!("{is_absent} AND {is_buried}")), Verdict::Stale),
        (Some(format!("t.ctid IS NULL AND {is_marker} IS NOT TRUE")), Verdict::Insert),
        (
            (layout.mode == Mode::InsertNew && !how.is_first_load)
                .then(|| format!("NOT {is_absent} AND {is_marker} IS NOT TRUE")),
            Verdict::Unchanged,
        ),
        (layout.order.and_then(|at| is_stale(&incoming(at))), Verdict::Stale),
        (Some(format!("{is_marker} AND {is_absent}")), Verdict::Absent),
        (Some(is_marker), Verdict::Delete),
        (is_gone, Verdict::Update),
        // Not IS DISTINCT FROM, which fails on json and takes 1.0 for 1.00.
        (Some(format!("record_image_eq({}, {})", row(&|at| stored(layout, at)), row(&value))), Verdict::Unchanged),
    ];
    let cases = list(
        cases.into_iter().filter_map(|(when, verdict)| Some(format!("WHEN {} THEN {}", when?, verdict as u8))),
        " ",
    );
    let values = list((0..layout.fields.len()).map(value), ", ");
    let rows = if is_mixed || how.has_repeats { winners(layout) } else { "incoming".into() };
    let tombstones = if how.has_tombstones {
        format!("LEFT JOIN tombstones d ON d.key = {}", key_text(layout))
    } else {
        String::new()
    };
    let select = |(on, filter)| {
        format!(
            "SELECT {values}, i._part, i._line, i._number, i._follows_same, t.ctid, t.tableoid, CASE {cases} ELSE {} END
             FROM {rows} i LEFT JOIN {table} t ON {on} {tombstones} WHERE {filter}",
            Verdict::Update as u8,
        )
    };
    list(key_joins(layout).into_iter().map(select), " UNION ALL ")
}

/// The rows of `incoming` with defaults for what their parts lack, where there is no key to find a stored value by.
pub fn with_defaults(layout: &Layout) -> String {
    let value = |at| match partial(layout).any(|partial| partial == at) {
        true => format!("CASE WHEN {} THEN {} ELSE {} END", has(layout, at), incoming(at), default(layout, at)),
        false => incoming(at),
    };
    format!("SELECT {}, i._part, i._line, i._number FROM incoming i", list((0..layout.fields.len()).map(value), ", "))
}

/// Adds to a condition on `t` that the row is not deleted softly.
pub fn live(layout: &Layout, condition: &str) -> String {
    layout
        .with_role(Role::SoftDelete)
        .map_or(condition.into(), |at| format!("{condition} AND {} IS NULL", stored(layout, at)))
}

/// The place of each stored row, and then the fields that are compared.
pub fn scan(table: &Table, layout: &Layout, condition: &str) -> String {
    let values = list(layout.compared().into_iter().map(|at| format!(", {}", stored(layout, at))), "");
    format!("SELECT t.ctid, t.tableoid{values} FROM {} t WHERE {}", table.sql, live(layout, condition))
}

/// The places of the stored rows whose key is in neither of the spools `incoming` and `present`.
pub fn missing(table: &Table, layout: &Layout, condition: &str) -> String {
    let absent = |spool| {
        list(
            key_joins(layout).into_iter().map(|(on, _)| format!(" AND NOT EXISTS (SELECT FROM {spool} i WHERE {on})")),
            "",
        )
    };
    format!(
        "SELECT t.ctid, t.tableoid FROM {} t WHERE {}{}{}",
        table.sql,
        live(layout, condition),
        absent("incoming"),
        absent("present")
    )
}

/// Whether the stored row has one of the values that the spool `scope` holds in the same fields.
pub fn has_value_in_scope(layout: &Layout, places: &[usize], with_nulls: bool) -> String {
    let same = |&at: &usize| match with_nulls {
        true => format!(
            "ARRAY[{}::{base}] = ARRAY[{}::{base}]",
            stored(layout, at),
            incoming(at),
            base = layout.fields[at].column.base().type_name()
        ),
        false => compared(&stored(layout, at), "=", &incoming(at), &layout.fields[at].column),
    };
    format!("EXISTS (SELECT 1 FROM scope i WHERE {})", list(places.iter().map(same), " AND "))
}

/// The places of all but the newest row of each key. Of equals, the primary key and then the content choose.
pub fn older_twins(table: &Table, layout: &Layout, from: &str, table_of: &str) -> String {
    let key = key_parts(layout, |at| stored(layout, at)).join(", ");
    let primary = table.primary_key().into_iter().map(|name| format!("t.{} DESC", quoted(&name)));
    let content = table.primary_key().is_empty().then(|| "ROW(t.*) USING OPERATOR(pg_catalog.*>)".into());
    let best = list(
        layout
            .order
            .map(|at| format!("{} DESC NULLS LAST", stored(layout, at)))
            .into_iter()
            .chain(primary)
            .chain(content),
        ", ",
    );
    format!(
        "SELECT _etl_tid, _etl_table{rest} FROM (
             SELECT t.ctid AS _etl_tid, {table_of} AS _etl_table{rest}, row_number() OVER (PARTITION BY {key} ORDER BY {best}) AS _etl_rank
             FROM {from} WHERE {} OR num_nulls({key}) = 0) t
         WHERE _etl_rank > 1 ORDER BY 2, 1",
        layout.null_keys,
        rest = rest_of_place(layout),
    )
}

/// The rows of `incoming` for which a user's `condition` is false. It sees the table's columns, with NULL for those
/// that the source lacks. A delete marker has no values to judge.
pub fn offending(table: &Table, layout: &Layout, condition: &str) -> String {
    let column = |stored: &crate::target::Stored| {
        let at = layout.fields.iter().position(|field| field.column.name == stored.column.name);
        let value = at.map_or_else(|| format!("NULL::{}", stored.column.base().type_name()), incoming);
        format!("{value} AS {}", quoted(&stored.column.name))
    };
    let no_marker = layout.marker.map(|at| format!("{} IS NOT TRUE AND", incoming(at))).unwrap_or_default();
    let named = list(table.columns.iter().map(column), ", ");
    format!(
        "SELECT i.* FROM incoming i, LATERAL (SELECT ({condition}\n) AS holds FROM (SELECT {named}) incoming) c WHERE {no_marker} NOT c.holds"
    )
}
