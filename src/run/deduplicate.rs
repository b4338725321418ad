//! `etl.deduplicate`: a run with no source, which only deletes.

use etl_fetch::{Fault, Result};

use super::{Retry, Run, supervise};
use crate::catalog::targets::Registered;
use crate::compare::{KeyHasher, Merge, Seen};
use crate::history::{Change, History};
use crate::pg::{Spool, sql};
use crate::record::{self, Report};
use crate::source::PartList;
use crate::spec::{Request, Spec};
use crate::statements;
use crate::target::{Layout, Table};
use crate::write::Writer;

pub fn deduplicate(spec: &Spec, request: &Request) -> Result<Report> {
    supervise(spec, request, |start| {
        let (options, parts, retry) = (&spec.options, PartList::default(), Retry::default());
        let run = &Run::new(start, &parts, &retry);
        let table = &Table::open(&spec.target, true)?.expect("the argument is a regclass");
        let mut layout = Layout { key_match: options.key_match, null_keys: options.null_keys, ..Layout::default() };
        let key = options.key.iter().flatten().map(|name| layout.place_of(table, name, "key"));
        layout.key = key.collect::<Result<_>>()?;
        layout.order = options.order_by.as_ref().map(|name| layout.place_of(table, name, "order_by")).transpose()?;
        if layout.key.is_empty() {
            return Err(Fault::BadArgument.error("key cannot be empty"));
        }
        let merge = Merge { run, table, layout: &layout, target_id: Registered::lock(table).id };
        let (rows, older) = find_older(merge)?;
        let history = History::new(merge).without_key();
        let deleted = Writer::new(merge, &history).apply(Change::Delete, &older)?.count;
        if deleted < older.len() && table.has_row_security {
            return Err(crate::compare::hidden_by_policy(merge));
        }
        run.count(|counts| (counts.rows_read, counts.deleted, counts.unchanged) = (rows, deleted, rows - deleted));
        let version = record::version(merge, &history)?;
        Ok(record::report(run, version.is_some(), version))
    })
}

/// The number of rows, and the places of those that lose. Only rows whose key's hash repeats are sorted.
fn find_older(merge: Merge) -> Result<(u64, Spool)> {
    let Merge { table, layout, .. } = merge;
    let scan = sql(statements::scan(table, layout, "true"));
    let mut suspects = layout.spool();
    let (rows, from) = match KeyHasher::new(layout) {
        Some(hasher) => {
            let key: Vec<_> = layout.key.iter().map(|at| at + 2).collect();
            let (mut seen, mut repeated) = (Seen::new(table.estimated_rows()), Seen::new(0));
            let rows = scan.each(&mut |row| {
                let hash = hasher.key(row, &key);
                if !seen.insert(hash) {
                    repeated.insert(hash);
                }
                Ok(())
            })?;
            drop(seen);
            scan.each(&mut |row| {
                if repeated.may_have(hasher.key(row, &key)) {
                    merge.push_place(&mut suspects, row)
                };
                Ok(())
            })?;
            let is_most = suspects.len() * 2 * table.partitions() > rows;
            (
                rows,
                if is_most {
                    String::new()
                } else {
                    "JOIN incoming i ON t.ctid = i._tid AND t.tableoid = i._table".into()
                },
            )
        }
        None => (scan.run(), String::new()),
    };
    let query = sql(statements::older_twins(table, layout, &format!("{} t {from}", table.sql)))
        .with_probes("incoming", &suspects, true);
    Ok((rows, merge.places(&query)))
}
