//! `replace_partitions`: which rows count, and which stored rows they replace.

use std::collections::{BTreeMap, BTreeSet};

use etl_fetch::{Fault, Result};

use super::Merge;
use super::scope::Scope;
use crate::catalog::partitions::{self, Feeders};
use crate::pg::{Block, Column, Spool, Val, oid, sql};
use crate::run::{Again, Run};
use crate::spec::OnOverlap;
use crate::statements::{self, list};

pub fn select(merge: Merge, mut rows: Spool) -> Result<(Spool, Scope)> {
    let Merge { run, layout, .. } = merge;
    let (first, column) = (layout.partition[0], &layout.fields[layout.partition[0]].column);
    let bounds = sql(statements::range_bounds(column)).arg(&run.request.since).arg(&run.request.until);
    let range: [Option<String>; 2] = if run.request.is_ranged() { bounds.value() } else { [None, None] };
    if run.request.is_ranged() && !run.is_within_range.get() {
        let within = format!(
            "SELECT * FROM incoming i WHERE {}",
            statements::in_range(&statements::incoming(first), column, true)
        );
        let within = sql(within).arg(&range[0]).arg(&range[1]).with("incoming", &rows).spool(rows.columns());
        run.count(|counts| counts.rows_read -= rows.len() - within.len());
        run.is_partial.set(run.is_partial.get() || within.len() < rows.len());
        rows = within;
    }
    let value = statements::identity_text(
        layout.partition.iter().map(|&at| (statements::incoming(at), layout.fields[at].column.clone())),
    );
    let fields = list(
        (0..layout.fields.len())
            .map(|at| if layout.partition.contains(&at) { statements::incoming(at) } else { "NULL".into() }),
        ", ",
    );
    let distinct = format!(
        "SELECT DISTINCT {}, i._part FROM incoming i",
        list(layout.partition.iter().map(|&at| statements::incoming(at)), ", ")
    );
    let mut columns = layout.spooled()[..=layout.fields.len()].to_vec();
    columns.push(Column::new("value", oid::TEXT));
    let pairs =
        sql(format!("SELECT {fields}, i._part, {value} FROM ({distinct}) i")).with("incoming", &rows).spool(&columns);
    let pair = |row: &[Val]| {
        (row[columns.len() - 1].text().unwrap_or_default().into_owned(), row[columns.len() - 2].int() as u32)
    };

    let mut fed: BTreeMap<String, BTreeSet<u32>> = BTreeMap::new();
    pairs.for_each(|row| fed.entry(pair(row).0).or_default().extend([pair(row).1]));
    let losers = if run.has_files() { settle_overlaps(run, fed)? } else { BTreeSet::new() };
    if !losers.is_empty() {
        rows = without(merge, rows, &losers, &value);
    }
    if run.request.is_ranged() {
        let condition = statements::in_range(&statements::stored(layout, first), column, false);
        return Ok((rows, Scope { condition, range, values: None }));
    }
    let mut has_nulls = false;
    let values = pairs.filter(|row| {
        has_nulls |= layout.partition.iter().any(|&at| row[at].is_null());
        Ok(!losers.contains(&pair(row)))
    })?;
    let condition = statements::has_value_in_scope(layout, &layout.partition, has_nulls);
    Ok((rows, Scope { condition, range, values: Some(values) }))
}

/// Gives the values, each with a part, whose rows do not count. Files of earlier runs have the say that they would
/// have had in this one.
fn settle_overlaps(run: &Run, fed: BTreeMap<String, BTreeSet<u32>>) -> Result<BTreeSet<(String, u32)>> {
    let (mut losers, mut winners, mut wanted) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
    // A ranged run, like one that imports all, has read every file that there is.
    let pipeline = run.spec.pipeline_id();
    let mut earlier =
        partitions::feeders(pipeline.filter(|_| !run.request.is_ranged() && !run.spec.repeats_rows()), fed.keys());
    let names: BTreeSet<_> = run.parts.iter().flat_map(|part| [&part.name].into_iter().chain(&part.replaces)).collect();
    for (value, mut parts) in fed {
        let part = |number: &u32| &run.parts[*number as usize];
        let before = earlier
            .remove(&value)
            .map(|f| Feeders { paths: f.paths.into_iter().filter(|path| !names.contains(path)).collect(), ..f });
        let before = before.filter(|before| !before.paths.is_empty());
        let last = *parts.last().expect("a value has a part");
        let kept = match (run.spec.options.on_overlap, before) {
            _ if parts.iter().all(|number| part(number).is_context) => BTreeSet::new(),
            (OnOverlap::Combine, before) => {
                wanted.extend(
                    before.into_iter().flat_map(|before| before.paths).filter(|path| !run.parts.lost.contains(path)),
                );
                parts.clone()
            }
            (OnOverlap::Supersede, Some(before))
                if (before.file_time, &before.paths[0]) > (part(&last).time, &part(&last).name) =>
            {
                BTreeSet::new()
            }
            (OnOverlap::Supersede, _) => [last].into(),
            (OnOverlap::Fail, None) if parts.len() == 1 => parts.clone(),
            (OnOverlap::Fail, before) => {
                let other = before.map_or_else(
                    || part(parts.first().expect("two parts")).name.clone(),
                    |before| before.paths[0].clone(),
                );
                return Err(Fault::Ambiguous
                    .error(format!("files \"{other}\" and \"{}\" both have rows of one partition", part(&last).name))
                    .detail(format!("Both have ({}) = ({}).", run.spec.options.partition_by.join(", "), &value[1..value.len() - 1]))
                    .hint("Set on_overlap => 'supersede' to keep the later file's rows, or 'combine' to keep those of both."));
            }
        };
        parts.retain(|number| !kept.contains(number));
        losers.extend(parts.into_iter().map(|number| (value.clone(), number)));
        if let Some(newest) = kept.last() {
            winners.push(Feeders {
                value,
                file_time: part(newest).time,
                paths: kept.iter().map(|number| part(number).name.clone()).collect(),
            });
        }
    }
    if !wanted.is_empty() {
        return Err(run.start_over(Again::WithContext(wanted)));
    }
    pipeline.into_iter().for_each(|pipeline| partitions::remember(pipeline, run.id, &winners));
    Ok(losers)
}

fn without(Merge { run, layout, .. }: Merge, rows: Spool, losers: &BTreeSet<(String, u32)>, value: &str) -> Spool {
    let (mut spool, mut row) =
        (Spool::new(&[Column::new("value", oid::TEXT), Column::new("part", oid::INT4)]), Block::default());
    for (value, part) in losers {
        row.reset(2);
        row.set_text(0, value);
        row.set(1, Val::word(i64::from(*part)));
        spool.push(row.vals());
    }
    let mut kept = layout.spool();
    let lost = format!(
        "SELECT i.*, l.part IS NOT NULL FROM incoming i LEFT JOIN losers l ON l.value = {value} AND l.part = i._part ORDER BY i._number"
    );
    let sorted = sql(lost).with("incoming", &rows).with("losers", &spool).each(&mut |row| {
        match row.split_last().expect("a row") {
            (lost, row) if !lost.is_true() => kept.push(row),
            _ if run.parts[layout.place(row).part as usize].is_context => run.count(|counts| counts.rows_read -= 1),
            _ => run.count(|counts| counts.stale += 1),
        }
        Ok(())
    });
    sorted.expect("the sink never fails");
    kept
}
