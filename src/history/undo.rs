//! `etl.undo`: takes back a run, and the pipeline's later ones, newest first.

use std::collections::BTreeMap;

use etl_fetch::{Error, Fault, Result};

use super::images::{Images, of_table};
use super::{Change, Digester, History};
use crate::catalog::targets::Registered;
use crate::catalog::versions::{self, Version};
use crate::catalog::{pipelines, runs};
use crate::compare::Merge;
use crate::pg::{self, Column, Spool, sql};
use crate::record::{self, Report};
use crate::run::{Retry, Run, supervise};
use crate::shards::StoredRows;
use crate::source::PartList;
use crate::spec::{Request, Spec, Trigger};
use crate::statements::{self, list, quoted};
use crate::target::{Layout, Role, Table};
use crate::write::Writer;

pub fn undo(run_id: i64) -> Result<Report> {
    let Some(first) = versions::of_run(run_id).filter(|version| version.is_mine) else {
        runs::find(run_id)?;
        return Err(Fault::NoHistory
            .error(format!("run {run_id} changed no table that still exists, so there is nothing to undo")));
    };
    let name = Table::describe(first.relation.into())?.table_name();
    let pipeline = first.pipeline_id.and_then(|id| pipelines::find_by_id(id).ok()).filter(|spec| spec.target == name);
    let spec = pipeline.unwrap_or_else(|| Spec { owner: first.maker.into(), ..Spec::for_table(name) });
    supervise(&spec, &Request { trigger: Trigger::Undo, ..Request::default() }, |start| {
        let (parts, retry) = (PartList::default(), Retry::default());
        let run = &Run::new(start, &parts, &retry);
        let table =
            &Table::open(&start.spec.target, true)?.ok_or_else(|| Fault::NoHistory.error("the table was dropped"))?;
        let (_held, target_id) = (table.hold()?, Registered::lock(table).id);
        let mut undone = versions::from(first.relation, first.version, false);
        if undone[0].is_undo || undone[0].undone {
            let what = if undone[0].undone { "has been undone already" } else { "is an undo itself" };
            return Err(Fault::NoHistory
                .error(format!("cannot undo run {run_id}: it {what}"))
                .hint("To load its files again, use etl.forget_file."));
        }
        let is_later_run = |later: &Version| {
            later.pipeline_id.is_some() && later.pipeline_id == first.pipeline_id && !later.is_undo && !later.undone
        };
        undone.retain(|version| version.run_id == run_id || is_later_run(version));

        let key = undone[0]
            .history
            .iter()
            .flat_map(|history| &history.key)
            .filter_map(|name| table.find(name).ok().flatten());
        let mut keyed = Layout::default();
        keyed.key = key.map(|stored| keyed.add(stored, Role::Data)).collect();
        let merge = Merge { run, table, layout: &keyed, target_id };
        let history = History::new(merge, table.is_empty());
        for version in undone.iter().rev() {
            let images = Images::read(version, table, false)?;
            images.in_zone(|| take_back(merge, &history, version, &images))?;
        }
        versions::rewind(
            start.spec.pipeline_id(),
            first.target_id,
            &undone.iter().map(|version| version.run_id).collect::<Vec<_>>(),
        );
        let version = record::version(merge, &history)?;
        Ok(record::report(run, true, version))
    })
}

fn changed_since(version: &Version, table: &Table, detail: String) -> Error {
    Fault::NoHistory
        .error(format!(
            "cannot undo run {}: someone else has since changed its rows in table \"{}\"",
            version.run_id, table.name
        ))
        .detail(detail)
        .hint("etl.changes shows what the run did, to be taken back by hand.")
}

fn take_back(merge: Merge, history: &History, version: &Version, images: &Images) -> Result<()> {
    let Merge { run, table, .. } = merge;
    let layout_with = |key: &[String]| {
        let mut layout = Layout { overrides_identity: true, ..Layout::default() };
        for (stored, _) in images.shared.iter().filter(|(stored, _)| !stored.is_generated) {
            let at = layout.add(stored, Role::Data);
            layout.key.extend(key.contains(&stored.column.name).then_some(at));
        }
        layout.find_distribution(table, false).map(|()| layout)
    };
    // Rows are written with no key, as the run may have changed how that is spelled.
    let (layout, keyless) = (layout_with(&images.description.key)?, layout_with(&[])?);
    let (writer, columns) =
        (Writer::new(Merge { layout: &keyless, ..merge }, history), layout.columns(&layout.written()));
    let merge = Merge { layout: &layout, ..merge };
    let apply = |change, rows: &Spool, expected: u64| {
        let written = match writer.apply(change, rows) {
            Err(error) if error.fault.sqlstate() == *b"23505" => {
                return Err(changed_since(version, table, error.detail.unwrap_or(error.message)));
            }
            other => other?.count,
        };
        match expected.saturating_sub(written) {
            0 => Ok(written),
            others => Err(changed_since(version, table, format!("{others} of them are no longer as it left them."))),
        }
    };
    if let Some(digest) = images.description.digest {
        let all = first_load(merge, images, digest)?.ok_or_else(|| {
            changed_since(version, table, "It filled an empty table, which now holds something else.".into())
        })?;
        let deleted = apply(Change::Delete, &all, all.len())?;
        return {
            run.count(|counts| counts.deleted += deleted);
            Ok(())
        };
    }
    let count = |change: Change| {
        sql(format!("SELECT count(*) FROM images WHERE change = {}", change as u8)).with("images", &images.rows).value()
    };
    let deleted = apply(Change::Delete, &as_it_left_them(merge, images, Change::Insert)?, count(Change::Insert))?;
    let updated = apply(Change::Update, &as_it_left_them(merge, images, Change::Update)?, count(Change::Update))?;
    let gone = format!("SELECT {} FROM images h WHERE change = {}", images.values('o', &columns), Change::Delete as u8);
    let inserted =
        apply(Change::Insert, &sql(gone).with("images", &images.rows).spool(&layout.spooled()), count(Change::Delete))?;
    run.count(|counts| {
        (counts.deleted, counts.updated, counts.inserted) =
            (counts.deleted + deleted, counts.updated + updated, counts.inserted + inserted)
    });
    Ok(())
}

/// The places of the rows that the digest was made of, if they are all there. Rows that others added are younger, so
/// the oldest rows are tried first.
fn first_load(merge: Merge, images: &Images, digest: u64) -> Result<Option<Spool>> {
    let stored = StoredRows::of(merge, &merge.table.all_columns(), None)?;
    // Each worker of Citus counts its own transactions.
    let age = if merge.layout.distribution.is_some() { "0" } else { "age(t.xmin)" };
    let columns = images.description.columns.iter().map(|(name, sql_type)| format!("t.{}::{sql_type}", quoted(name)));
    let (table, mut by_age) = (&stored.sql, BTreeMap::<i64, u64>::new());
    let scan = stored.query(format!("SELECT {age}, {} FROM {table} t", list(columns, ", ")));
    // A value that does not fit the recorded type is not one of the run's.
    let scanned = pg::attempt(|| {
        let hasher = Digester::new(&scan.columns()[1..]);
        Ok(scan.for_each(|row| {
            let sum = by_age.entry(row[0].int()).or_default();
            *sum = sum.wrapping_add(hasher.hash(row[1..].iter().copied()));
        }))
    });
    let mut older = 0u64;
    let youngest = by_age.iter().rev().filter(|_| scanned.is_ok()).find(|(_, some)| {
        older = older.wrapping_add(**some);
        older == digest
    });
    let rest = statements::rest_of_place(merge.layout);
    let places = stored.query(format!("SELECT t.ctid, t.tableoid{rest} FROM {table} t WHERE {age} >= $1::int"));
    Ok(youngest.map(|(youngest, _)| merge.places(&places.arg(youngest))))
}

/// Spooled rows with the values from before the run and the place of a stored row that is just as the run left it.
/// Rows that are alike pair off one to one.
fn as_it_left_them(merge: Merge, images: &Images, change: Change) -> Result<Spool> {
    let layout = merge.layout;
    let (columns, key) = (layout.columns(&layout.written()), layout.columns(&layout.key));
    let same_key = |column: &Column| {
        statements::compared(&format!("t.{}", quoted(&column.name)), "=", &images.value('n', column), column)
    };
    let has_null = list(key.iter().map(|column| format!(" OR {} IS NULL", images.value('n', column))), "");
    let of_change = format!("FROM images h WHERE change = {}", change as u8);
    let by_key = !key.is_empty()
        && !sql(format!("SELECT EXISTS (SELECT {of_change} AND (false{has_null}))"))
            .with("images", &images.rows)
            .value::<bool>();
    let among = if by_key {
        format!("EXISTS (SELECT {of_change} AND {})", list(key.iter().map(same_key), " AND "))
    } else {
        "true".into()
    };
    let left = sql(format!("SELECT {} {of_change}", images.values('n', &columns))).with("images", &images.rows);
    let left = (by_key && layout.is_sharded_by_key()).then(|| left.spool(&layout.spooled()));
    let stored = StoredRows::of(merge, &columns, left.as_ref())?;
    let (values, copy) =
        (list((0..columns.len()).map(|at| format!("c{at}")), ", "), "row_number() OVER (PARTITION BY image) AS copy");
    let pairs = format!(
        "WITH wanted({values}, step, image) AS (SELECT {}, step, ROW({})::text COLLATE \"C\" {of_change}),
              stored AS (SELECT t.ctid AS tid, t.tableoid, ROW({})::text COLLATE \"C\" AS image FROM {} t WHERE {among})
         SELECT {values}, 0, 0::int8, step, false, tid, tableoid
         FROM (SELECT *, {copy} FROM wanted) w JOIN (SELECT *, {copy} FROM stored WHERE image IN (SELECT image FROM wanted)) s USING (image, copy)",
        images.values(if change == Change::Insert { 'n' } else { 'o' }, &columns),
        images.values('n', &columns),
        of_table(&columns),
        stored.sql
    );
    Ok(stored.query(pairs).with("images", &images.rows).spool(&layout.spooled()))
}
