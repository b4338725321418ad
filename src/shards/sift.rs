//! What the sieve does for a local table, in one join on the workers.

use etl_fetch::Result;

use super::stage::Stage;
use crate::compare::{Merge, Scope, has_repeats};
use crate::pg::{Numbers, Spool, Val};
use crate::statements;

/// Gives the rows that are not stored already. Adds to `missing`, if given, the stored rows in `scope` that matched none of
/// `rows` and none of `present`.
pub fn sift(
    merge: Merge,
    rows: &Spool,
    present: &Spool,
    scope: &Scope,
    mut missing: Option<&mut Spool>,
) -> Result<Spool> {
    let Merge { run, table, layout, .. } = merge;
    let mut unnumbered = layout.spool();
    present.for_each(|row| unnumbered.push(&row[..row.len().min(layout.fields.len())]));
    let has_repeats = !layout.key.is_empty() && has_repeats(merge, rows);
    let query = scope.query(statements::differences(table, layout, &scope.condition, has_repeats, missing.is_some()));
    let mut differing = Numbers::default();
    let mut take = |row: &[Val]| match &mut missing {
        Some(missing) if row[0].is_null() => merge.push_place(missing, &row[1..]),
        _ => differing.insert(row[0].int() as u64),
    };
    Stage::with(merge, &[rows, &unnumbered], |stage| Ok(stage.read_by(query).for_each(&mut take)))?;
    let passed = rows.filter(|row| Ok(differing.contains(layout.number(row))))?;
    run.count(|counts| counts.unchanged += rows.len() - passed.len());
    Ok(passed)
}
