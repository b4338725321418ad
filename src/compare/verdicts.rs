//! Judging in SQL the rows that no shortcut settled.

use etl_fetch::{Fault, Result};

use super::{KeyHasher, Merge, Seen};
use crate::catalog::tombstones;
use crate::pg::{Column, Spool, oid, sql};
use crate::settings;
use crate::shards::StoredRows;
use crate::statements::{self, Comparison, Verdict};

/// An index probe costs about as much as reading this many stored rows into a hash table.
const ROWS_PER_PROBE: u64 = 12;

/// What is to be written, as spooled rows.
pub struct Plan {
    pub inserts: Spool,
    pub updates: Spool,
    pub deletes: Spool,
    /// Whether the inserts are only taken for new.
    pub is_unjudged: bool,
}

/// What is known of the stored rows that the incoming ones may meet.
#[derive(Clone, Copy, PartialEq)]
pub enum Meets {
    /// Or else the key's index will object to the odd one.
    Nothing,
    /// In a table that was empty.
    OwnRows,
    Anything,
}

/// `is_first` is false for rows that were judged before, and could not be written then.
pub fn judge(merge: Merge, rows: Spool, is_first: bool, meets: Meets) -> Result<Plan> {
    let Merge { run, table, layout, target_id } = merge;
    let is_first_load = meets == Meets::OwnRows;
    let mut plan =
        Plan { inserts: layout.spool(), updates: layout.spool(), deletes: layout.spool(), is_unjudged: false };
    if layout.key.is_empty() || rows.is_empty() {
        plan.inserts = if layout.is_mixed() {
            sql(statements::with_defaults(layout)).with("incoming", &rows).spool(rows.columns())
        } else {
            rows
        };
        return Ok(plan);
    }
    let texts = |names: &[&str]| names.iter().map(|name| Column::new(name, oid::TEXT)).collect::<Vec<_>>();
    let keys = || {
        sql(format!("SELECT {} FROM incoming i", statements::key_text(layout)))
            .with("incoming", &rows)
            .spool(&texts(&["key"]))
    };
    let buried = target_id
        .filter(|_| tombstones::exist(target_id))
        .map(|target| tombstones::among(target, &keys(), &texts(&["key", "order_value"])));
    let how = Comparison {
        has_repeats: is_first && has_repeats(merge, &rows),
        is_first,
        has_tombstones: buried.is_some(),
        is_first_load,
    };
    let is_all_new =
        settings::fast_paths() && is_first && meets == Meets::Nothing && !how.has_repeats && !how.has_tombstones;
    if is_all_new && !layout.is_mixed() && layout.marker.is_none() {
        return Ok(Plan { inserts: rows, is_unjudged: true, ..plan });
    }
    let late = (0..)
        .zip(run.parts.iter())
        .filter(|(_, part)| part.late_after.is_some())
        .map(|(number, _): (u32, _)| number.to_string());
    let probe = rows.len() * ROWS_PER_PROBE < table.estimated_rows() && !layout.null_keys && buried.is_none();
    let concerned = StoredRows::of(merge, &layout.columns(&layout.written()), Some(&rows))?;
    let query = concerned
        .query(statements::verdicts(&concerned.sql, layout, &how))
        .arg(format!("{{{}}}", statements::list(late, ",")));
    let query = query.with_probes("incoming", &rows, probe).giving(rows.columns());
    let query = buried.iter().fold(query, |query, buried| query.with("tombstones", buried));

    let mut markers = layout.spool();
    let winners = query.each(&mut |row| {
        let (verdict, row) = row.split_last().expect("a row");
        let mut verdict = Verdict::ALL[verdict.int() as usize];
        if is_first && row[layout.follows_same()].is_true() {
            // The sieve counted a row of this key as unchanged. One of the two is a duplicate.
            run.count(|counts| (counts.unchanged, counts.duplicates) = (counts.unchanged - 1, counts.duplicates + 1));
            verdict = if verdict == Verdict::Stale { Verdict::Unchanged } else { verdict };
        }
        if matches!(verdict, Verdict::Update | Verdict::Delete) && !is_first_load && layout.order.is_none() {
            guard_late_file(merge, layout.place(row).part, || run.describe(layout.place(row)))?;
        }
        match verdict {
            Verdict::Insert => plan.inserts.push(row),
            Verdict::Update => plan.updates.push(row),
            Verdict::Delete => plan.deletes.push(row),
            Verdict::Withheld if table.has_row_security => return Err(hidden_by_policy(merge)),
            _ if is_first_load => run.count(|counts| counts.duplicates += 1),
            Verdict::Stale => run.count(|counts| counts.stale += 1),
            Verdict::Unchanged | Verdict::Absent | Verdict::Withheld => run.count(|counts| counts.unchanged += 1),
        }
        if is_first && matches!(verdict, Verdict::Delete | Verdict::Absent) {
            markers.push(row);
        }
        Ok(())
    })?;
    run.count(|counts| counts.duplicates += rows.len().saturating_sub(winners));
    if let Some(target) = target_id.filter(|_| !markers.is_empty()) {
        let order = layout.order.map_or("NULL".into(), statements::incoming);
        let keys = sql(format!("SELECT {}, {order}::text FROM incoming i", statements::key_text(layout)))
            .with("incoming", &markers);
        let is_private = table.has_row_security || !table.may_update;
        tombstones::add(target, run.id, is_private, &keys.spool(&texts(&["key", "order_value"])));
    }
    Ok(plan)
}

/// `true` where that cannot be ruled out. Without repeats, SQL has no need to sort the rows.
pub fn has_repeats(Merge { layout, .. }: Merge, rows: &Spool) -> bool {
    let Some(hasher) = KeyHasher::new(layout) else { return true };
    let mut seen = Seen::new(rows.len());
    rows.each(&mut |row| {
        if seen.insert(hasher.key(row, &layout.key)) { Ok(()) } else { Err(Fault::BadRow.error("a repeat")) }
    })
    .is_err()
}

/// `what` starts a sentence about the rows that would make the change.
pub fn guard_late_file(Merge { run, .. }: Merge, part: u32, what: impl FnOnce() -> String) -> Result<()> {
    let part = &run.parts[part as usize];
    let Some(newer) = part.late_after.as_ref().filter(|_| !run.request.force) else { return Ok(()) };
    run.request.guard(
        format!(
            "file \"{}\" is older than \"{newer}\", which is loaded already, and would change stored rows",
            part.name
        ),
        format!("{} differs from what is stored, and nothing says which is newer.", what()),
        "set order_by to the column that says so, or pass the file over with etl.skip_file",
    )
}

pub fn hidden_by_policy(Merge { table, .. }: Merge) -> etl_fetch::Error {
    Fault::Denied
        .error(format!("row security does not let the pipeline's owner change a row of table \"{}\"", table.name))
        .hint("Give the role a policy for UPDATE and DELETE on the rows that it loads.")
}
