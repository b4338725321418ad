//! `etl.deduplicate`: a run with no source, which only deletes.

use etl_fetch::{Fault, Result};

use super::{Retry, Run, supervise};
use crate::catalog::targets::Registered;
use crate::compare::{Merge, find_older};
use crate::history::{Change, History};
use crate::record::{self, Report};
use crate::source::PartList;
use crate::spec::{Request, Spec};
use crate::target::{Layout, Table};
use crate::write::Writer;

pub fn deduplicate(spec: &Spec, request: &Request) -> Result<Report> {
    supervise(spec, request, |start| {
        let (options, parts, retry) = (&spec.options, PartList::default(), Retry::default());
        let run = &Run::new(start, &parts, &retry);
        let table = &Table::open(&spec.target, true)?.expect("the argument is a regclass");
        let _held = table.hold()?;
        let mut layout = Layout { key_match: options.key_match, null_keys: options.null_keys, ..Layout::default() };
        let key = options.key.iter().flatten().map(|name| layout.place_of(table, name, "key"));
        layout.key = key.collect::<Result<_>>()?;
        layout.order = options.order_by.as_ref().map(|name| layout.place_of(table, name, "order_by")).transpose()?;
        if layout.key.is_empty() {
            return Err(Fault::BadArgument.error("key cannot be empty"));
        }
        layout.find_distribution(table, false)?;
        let merge = Merge { run, table, layout: &layout, target_id: Registered::lock(table).id };
        let (rows, older) = find_older(merge)?;
        let history = History::new(merge, merge.table.is_empty()).without_key();
        let deleted = Writer::new(merge, &history).apply(Change::Delete, &older)?.count;
        if deleted < older.len() && table.has_row_security {
            return Err(crate::compare::hidden_by_policy(merge));
        }
        run.count(|counts| (counts.rows_read, counts.deleted, counts.unchanged) = (rows, deleted, rows - deleted));
        let version = record::version(merge, &history)?;
        Ok(record::report(run, version.is_some(), version))
    })
}
