//! `etl.changes` and `etl.as_of`. They show only what the caller may read anyway.

use etl_fetch::{Fault, Result};

use super::images::{Images, not_kept, of_table};
use super::{Change, Description};
use crate::catalog::runs;
use crate::catalog::versions::{self, Version};
use crate::pg::{self, Column, RowSink, Spool, oid, sql};
use crate::spec::spelled;
use crate::statements::list;
use crate::target::Table;

fn require_open(table: &Table) -> Result<()> {
    let denied = Fault::Denied.error(format!("permission denied for the history of table \"{}\"", table.name));
    if table.is_open() {
        Ok(())
    } else {
        Err(denied.detail("It takes SELECT on the whole table, and no row security."))
    }
}

/// Reading rows back runs the checks and casts of their types. Those get the rights that they had in the run, and not the
/// reader's.
fn as_maker<T>(version: &Version, work: impl FnOnce() -> T) -> T {
    let (maker, whole) = (version.maker.into(), || pg::with_settings(&[(c"row_security", "off")], work));
    pg::as_role(maker, maker != pg::current_role(), || pg::with_catalog_path(whole))
}

/// Gives the change, and the rows before and after as values of the table's type.
pub fn changes(table: &Table, run_id: i64, sink: RowSink) -> Result<()> {
    require_open(table)?;
    let Some(version) = versions::of_run(run_id).filter(|version| version.is_mine) else {
        return runs::find(run_id).map(drop);
    };
    if version.relation != table.oid.to_u32() {
        return Err(Fault::BadArgument.error(format!("run {run_id} did not write to table \"{}\"", table.name)));
    }
    let (_held, columns, row_type) = (table.hold()?, table.all_columns(), &table.sql);
    let images = as_maker(&version, || Images::read(&version, table, false))?;
    if images.description.digest.is_some() {
        let select = format!("SELECT 'insert'::text, NULL::{row_type}, ROW(r.*)::{row_type} FROM ({{}}) r");
        return rows_at(table, version.version, false, &select, sink);
    }
    let side = |side, none: Change| {
        format!("CASE WHEN change <> {} THEN ROW({})::{row_type} END", none as u8, images.values(side, &columns))
    };
    let names = list(Change::ALL.map(|change| format!("'{}'", spelled(change))), ", ");
    let select = format!(
        "SELECT (ARRAY[{names}])[change + 1], {}, {} FROM images h",
        side('o', Change::Insert),
        side('n', Change::Delete)
    );
    as_maker(&version, || images.in_zone(|| sql(select).with("images", &images.rows).each(sink))).map(drop)
}

/// Gives the table's columns.
pub fn as_of(table: &Table, version: i64, sink: RowSink) -> Result<()> {
    require_open(table)?;
    let _held = table.hold()?;
    rows_at(table, version, true, "{}", sink)
}

/// Takes the later versions back from the table as it is. `select` is a query with `{}` for those rows.
fn rows_at(table: &Table, version: i64, same_snapshot: bool, select: &str, sink: RowSink) -> Result<()> {
    if table.distribution.is_some() {
        return Err(Fault::NoHistory
            .error(format!("cannot show the distributed table \"{}\" as it was at version {version}", table.name))
            .detail("Citus has no snapshot that holds on the coordinator and on the workers alike.")
            .hint("etl.changes shows what each run after the first load did."));
    }
    let all = versions::from(table.oid.to_u32(), version, same_snapshot);
    let Some((wanted, later)) = all.split_first().filter(|(wanted, _)| wanted.version == version && wanted.is_mine)
    else {
        return Err(Fault::Unknown
            .error(format!("table \"{}\" has no version {version}", table.name))
            .hint("etl.versions lists them."));
    };
    let description = wanted.history.as_ref().ok_or_else(|| not_kept(wanted, table))?;
    if let Some(other) = later.iter().find(|later| !later.is_mine) {
        return Err(Fault::Denied.error(format!(
            "permission denied for version {} of table \"{}\", which another role made",
            other.version, table.name
        )));
    }
    // Before a version that found the table empty, there is nothing of today's rows to start from.
    let emptied = later.iter().position(|later| later.history.as_ref().is_some_and(|history| history.digest.is_some()));
    if emptied.is_some_and(|at| all[at].has_rows) {
        return Err(
            Fault::NoHistory.error(format!("table \"{}\" was emptied by hand after version {version}", table.name))
        );
    }
    as_maker(wanted, || take_back(table, description, (later, emptied), same_snapshot, select, sink))
}

/// `emptied` is the first of the `later` versions that found the table empty.
fn take_back(
    table: &Table,
    description: &Description,
    (later, emptied): (&[Version], Option<usize>),
    same_snapshot: bool,
    select: &str,
    sink: RowSink,
) -> Result<()> {
    let columns = table.all_columns();
    let named = |names: &mut dyn Iterator<Item = &String>| -> Vec<Column> {
        names.filter_map(|name| columns.iter().find(|column| column.name == *name).cloned()).collect()
    };
    let key = named(&mut description.key.iter());
    let is_keyed = !key.is_empty()
        && key.len() == description.key.len()
        && later.iter().flat_map(|later| &later.history).all(|history| history.key == description.key);
    let identity = if is_keyed { key } else { named(&mut description.columns.iter().map(|column| &column.0)) };

    // Each row that went (+1) or came (-1) since, in order.
    let mut spooled: Vec<_> = columns.iter().enumerate().map(|(at, column)| column.named(&format!("c{at}"))).collect();
    spooled.extend(
        [("identity", oid::TEXT), ("sign", oid::INT4), ("version", oid::INT8), ("step", oid::INT8)]
            .map(|(name, oid)| Column::new(name, oid)),
    );
    let mut events = Spool::new(&spooled);
    for version in &later[..emptied.unwrap_or(later.len())] {
        let images = Images::read(version, table, same_snapshot)?;
        let side = |side, sign, none: Change| {
            let (values, identity) = (images.values(side, &columns), images.values(side, &identity));
            format!(
                "SELECT {values}, ROW({identity})::text, {sign}, $1::int8, step FROM images h WHERE change <> {}",
                none as u8
            )
        };
        let both = sql(format!("{} UNION ALL {}", side('o', 1, Change::Insert), side('n', -1, Change::Delete)))
            .arg(version.version);
        pg::with_settings(&[(c"TimeZone", &description.timezone)], || {
            both.with("images", &images.rows).each(&mut |row| {
                events.push(row);
                Ok(())
            })
        })?;
    }
    let values = list((0..columns.len()).map(|at| format!("c{at}")), ", ");
    let now = format!(
        "SELECT {}, ROW({})::text FROM {} t WHERE {}",
        of_table(&columns),
        of_table(&identity),
        table.sql,
        emptied.is_none()
    );
    let rows = match is_keyed {
        // The first thing that happened to a key says what it was.
        true => format!(
            "SELECT {values} FROM ({now}) t({values}, identity) WHERE NOT EXISTS (SELECT FROM events e WHERE e.identity = t.identity) UNION ALL
             SELECT {values} FROM (SELECT DISTINCT ON (identity) * FROM events ORDER BY identity, version, step, sign DESC) e WHERE sign = 1"
        ),
        false => format!(
            "SELECT {values} FROM (
                 SELECT *, sum(sign) OVER same AS copies, row_number() OVER (same ORDER BY sign DESC) AS copy
                 FROM (SELECT {values}, identity, sign FROM events UNION ALL SELECT *, 1 FROM ({now}) t) e WINDOW same AS (PARTITION BY identity)
             ) e WHERE copy <= copies"
        ),
    };
    let (before, after) = select.rsplit_once("{}").expect("a place for the rows");
    let query = sql(format!("{before}{rows}{after}")).with("events", &events).same_snapshot(same_snapshot);
    pg::with_settings(&[(c"TimeZone", &description.timezone)], || query.each(sink)).map(drop)
}
