//! `since` and `until`.

use etl_fetch::{Fault, Result};

use super::Start;
use crate::pg::{Column, oid, sql};
use crate::spec::{Request, Trigger, require};
use crate::statements::compared;
use crate::target::Table;

/// Refuses a range that is backwards. Its bounds are values of `partition_by` if that is set, and else of the cursor,
/// or times.
pub fn validate(start: &Start, table: Option<&Table>) -> Result<()> {
    let (Some(since), Some(until)) = (&start.request.since, &start.request.until) else { return Ok(()) };
    let partition = start.spec.options.partition_by.first();
    let stored = partition.zip(table).map(|(name, table)| table.find(name)).transpose()?.flatten();
    stored.iter().try_for_each(|stored| require_windows(start.request, &stored.column))?;
    let column = match stored {
        Some(stored) if !stored.column.is_time() && stored.column.operator_schema().is_some() => stored.column.base(),
        _ if [since, until].iter().all(|bound| bound.parse::<f64>().is_ok())
            && (partition.is_some() || !start.has_files()) =>
        {
            Column::new("", oid::NUMERIC)
        }
        None if partition.is_some() && !since.starts_with(|c: char| c.is_ascii_digit()) => return Ok(()),
        _ => Column::new("", oid::TIMESTAMPTZ),
    };
    let bound = |number| format!("${number}::{}", Column { typmod: -1, ..column.clone() }.type_name());
    match sql(format!("SELECT {}", compared(&bound(1), ">", &bound(2), &column))).arg(since).arg(until).value() {
        true => Err(Fault::BadArgument
            .error(format!("the range is backwards: since ({since}) is after until ({until})"))
            .hint("Swap them.")),
        false => Ok(()),
    }
}

/// `column` is the first of `partition_by`. As text, a day would sort before its own midnight.
pub fn require_windows(request: &Request, column: &Column) -> Result<()> {
    require(&[(
        request.trigger != Trigger::Backfill || column.is_time(),
        &format!("a backfill goes by windows of time, and \"{}\" is of type {}", column.name, column.type_name()),
        "Put a date or a timestamp first in partition_by, or use etl.reload with since and until.",
    )])
}
