//! What `replace_partitions` must read of a query: whole partitions, and where it can be known, no others.

use etl_fetch::Result;

use super::Reader;
use super::cursor::{self, Cursor};
use crate::pg::Column;
use crate::spec::Source;
use crate::statements::{list, quoted};

/// The query's columns that `partition_by` stands for, if they reach the target as they are.
fn columns<'a>(reader: &'a Reader) -> Option<Vec<&'a Column>> {
    let options = &reader.start.spec.options;
    let plain = |name: &String| {
        let column = cursor::find(&reader.columns, name)?;
        let stored = reader.target.and_then(|table| table.find(name).ok()?).map(|stored| &stored.column);
        let is_alike = |stored: &Column| {
            (stored.oid, stored.typmod, stored.collation) == (column.oid, column.typmod, column.collation)
        };
        (options.transform.is_none()
            && matches!(reader.start.spec.source, Source::Query(_))
            && options.declared(name).is_none()
            && stored.is_none_or(is_alike))
        .then_some(column)
    };
    options.partition_by.iter().map(plain).collect()
}

/// A condition that all rows in the run's range meet.
pub fn in_range(reader: &Reader) -> Result<String> {
    match columns(reader).and_then(|columns| Cursor::of(columns[0])) {
        Some(first) => Ok(first.within(reader.range(&first)?)),
        None => Ok("true".into()),
    }
}

/// A query for all rows of the partitions that have a row which meets `condition`.
pub fn touched_by(reader: &Reader, condition: &str) -> String {
    let Some(columns) = columns(reader) else { return reader.select("*", "true") };
    let each = |between, part: &dyn Fn(&str) -> String| {
        list(columns.iter().map(|column| part(&format!("q.{}", quoted(&column.name)))), between)
    };
    let touched = |values: String| format!("({values}) IN ({})", reader.select(&values, condition));
    // Arrays are equal where both have NULL, but no index finds them.
    let has_null = each(" OR ", &|value| format!("{value} IS NULL"));
    let with_nulls = format!("({has_null}) AND {}", touched(each(", ", &|value| format!("ARRAY[{value}]"))));
    format!(
        "{} UNION ALL {}",
        reader.select("*", &touched(each(", ", &str::to_owned))),
        reader.select("*", &with_nulls)
    )
}
