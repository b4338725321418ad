//! A version's rows, read back for SQL to use beside the table as it is today.

use etl_fetch::{Error, Fault, Result};

use super::{Change, Description};
use crate::catalog::versions::{self, Version};
use crate::pack::Unpacker;
use crate::pg::{self, Column, Spool, Val, oid};
use crate::statements::{list, quoted};
use crate::target::{Stored, Table};

/// The spool has `step`, which orders the changes; `change`; and then the row before as `o0`, `o1` and so on, and the
/// row after as `n0`, `n1`.
pub struct Images<'a> {
    pub description: &'a Description,
    pub rows: Spool,
    /// The columns that the version and the table both have, each with its place in the version.
    pub shared: Vec<(&'a Stored, usize)>,
}

pub fn not_kept(version: &Version, table: &Table) -> Error {
    Fault::NoHistory
        .error(format!("the history of version {} of table \"{}\" is not kept", version.version, table.name))
        .hint("keep_versions says how many are. A role that cannot read the whole table keeps none.")
}

impl<'a> Images<'a> {
    pub fn read(version: &'a Version, table: &'a Table, same_snapshot: bool) -> Result<Self> {
        let description = version.history.as_ref().ok_or_else(|| not_kept(version, table))?;
        let place = |stored: &Stored| description.columns.iter().position(|(name, _)| *name == stored.column.name);
        let shared: Vec<_> = table.columns.iter().filter_map(|stored| Some((stored, place(stored)?))).collect();
        if shared.len() < table.columns.len() && shared.len() < description.columns.len() {
            return Err(Fault::NoHistory
                .error(format!(
                    "the columns of table \"{}\" have changed since version {}",
                    table.name, version.version
                ))
                .detail("It has lost one and gained another, which may be the same column under a new name.")
                .hint("If it is, give it its old name back for the moment."));
        }
        let recorded: Vec<_> =
            description.columns.iter().map(|(name, sql_type)| Column::of_type(name, sql_type)).collect();
        let side = |prefix| recorded.iter().enumerate().map(move |(at, column)| column.named(&format!("{prefix}{at}")));
        let columns: Vec<_> = [Column::new("step", oid::INT8), Column::new("change", oid::INT4)]
            .into_iter()
            .chain(side("o"))
            .chain(side("n"))
            .collect();
        let (mut rows, unpacker) = (Spool::new(&columns), Unpacker::new(&recorded));
        versions::each_piece(version.run_id, same_snapshot, |change, piece| {
            unpacker.each(piece, if change == Change::Update { 2 } else { 1 }, &mut |images| {
                let mut row = vec![Val::word(rows.len() as i64), Val::word(change as i64)];
                row.resize(2 + if change == Change::Insert { recorded.len() } else { 0 }, Val::NULL);
                row.extend_from_slice(images);
                rows.push(&row);
                Ok(())
            })
        })?;
        Ok(Self { description, rows, shared })
    }

    /// The value of a column of the table in the row before (`'o'`) or after (`'n'`), as `h` has it.
    pub fn value(&self, side: char, column: &Column) -> String {
        match self.shared.iter().find(|(stored, _)| stored.column.name == column.name) {
            // As when the column was widened: the cast from a float to numeric keeps only 15 digits.
            Some((_, at)) if column.oid == oid::NUMERIC => format!("h.{side}{at}::text::{}", column.type_name()),
            Some((_, at)) => format!("h.{side}{at}::{}", column.type_name()),
            None => format!("NULL::{}", column.base().type_name()),
        }
    }

    pub fn values(&self, side: char, columns: &[Column]) -> String {
        list(columns.iter().map(|column| self.value(side, column)), ", ")
    }

    /// Where a type has changed since, the cast is made in the zone that the change was.
    pub fn in_zone<T>(&self, work: impl FnOnce() -> T) -> T {
        pg::with_settings(&[(c"TimeZone", &self.description.timezone)], work)
    }
}

/// The columns of `t`.
pub fn of_table(columns: &[Column]) -> String {
    list(columns.iter().map(|column| format!("t.{}", quoted(&column.name))), ", ")
}
