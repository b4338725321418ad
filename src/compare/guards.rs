//! The guards against a source that has lost rows by accident.

use etl_fetch::Result;

use super::scope::Scope;
use super::verdicts::guard_late_file;
use super::{Merge, Plan};
use crate::statements;

/// A smaller table or range may shrink by any share.
const LEAST_ROWS: u64 = 100;

/// `missing` rows go besides those that the plan deletes.
pub fn guard_deletes(merge: Merge, plan: &Plan, missing: u64, scope: &Scope) -> Result<()> {
    let Merge { run, table, layout, .. } = merge;
    if layout.removes_missing && missing + plan.inserts.len() > 0 {
        (0..run.parts.len() as u32)
            .try_for_each(|part| guard_late_file(merge, part, || "The set of its keys".into()))?;
    }
    let (share, deleted) = (run.spec.options.max_delete, missing + plan.deletes.len());
    let shrink = deleted.saturating_sub(plan.inserts.len());
    if shrink == 0 || share >= 1.0 || run.request.force {
        return Ok(());
    }
    // Counting stops as soon as the answer is known, so that the cost follows the change.
    let count = |scope: &Scope, most: Option<u64>| {
        let rows = format!(
            "SELECT 1 FROM {} t WHERE {} LIMIT $3::int8",
            table.sql,
            statements::live(layout, &scope.condition)
        );
        scope
            .query(format!("SELECT count(*) FROM ({rows}) r"))
            .shipped(table.distribution.is_some())
            .arg(most)
            .value::<u64>()
    };
    let refuse = |message: String, size: u64| {
        let detail = format!("It has {size} rows; {deleted} would go, and {} come.", plan.inserts.len());
        run.request.guard(message, detail, "check the source, or raise max_delete")
    };
    let what = if scope.condition == Scope::whole_table().condition { "table" } else { "the replaced part of table" };
    if plan.inserts.is_empty() && count(&Scope::whole_table(), Some(deleted + 1)) <= deleted {
        return refuse(format!("this run would empty table \"{}\"", table.name), deleted);
    } else if run.parts.is_empty() {
        return refuse(
            format!("this run would clear a range of table \"{}\" for which no source file was found", table.name),
            deleted,
        );
    }
    let enough = if share > 0.0 { ((shrink as f64 / share) as u64).saturating_add(1) } else { 0 };
    let size = count(scope, Some(enough.clamp(LEAST_ROWS, i64::MAX as u64)));
    if size >= LEAST_ROWS && shrink as f64 > share * size as f64 {
        return refuse(
            format!("this run would shrink {what} \"{}\" by more than max_delete ({share})", table.name),
            count(scope, None),
        );
    }
    Ok(())
}
