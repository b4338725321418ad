//! The row that a run works with: which columns of the target it holds, and what the options make of each.

use etl_fetch::names::match_key;
use etl_fetch::{Fault, Result};

use super::demands::{require_offered, resolve_mode};
use super::{Fit, Stored, Table, fit};
use crate::decode::{Shape, Wanted};
use crate::pg::{self, Column, oid};
use crate::run::{Run, require_windows};
use crate::spec::{KeyMatch, Mode, OnMissing};
use crate::statements;

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Data,
    /// A delete marker that the table has no column for.
    Marker,
    LoadedAt,
    File,
    /// Always NULL in the row: writing it brings a row back that was deleted softly.
    SoftDelete,
}

pub struct Field {
    pub column: Column,
    pub role: Role,
    /// `None` for a `Marker`.
    pub stored: Option<Stored>,
    /// The parts that do not have it.
    pub lacking: Vec<u32>,
}

/// A spooled row is the fields, and then these.
pub const EXTRAS: [(&str, pgrx::pg_sys::Oid); 6] = [
    ("_part", oid::INT4),
    ("_line", oid::INT8),
    ("_number", oid::INT8),
    ("_follows_same", oid::BOOL),
    ("_tid", oid::TID),
    ("_table", oid::OID),
];

#[derive(Default)]
pub struct Layout {
    pub mode: Mode,
    /// First those that the source fills, in the order of `wanted`.
    pub fields: Vec<Field>,
    pub wanted: Vec<Wanted>,
    /// The rest are places in `fields`. `key` is empty where rows are not matched by one.
    pub key: Vec<usize>,
    /// What may not be NULL.
    pub required: Vec<usize>,
    pub order: Option<usize>,
    pub marker: Option<usize>,
    pub partition: Vec<usize>,
    /// The field by which Citus distributes the table, if stored rows have to be found.
    pub distribution: Option<usize>,
    pub key_match: KeyMatch,
    pub null_keys: bool,
    /// Whether stored rows go when the source no longer has them.
    pub removes_missing: bool,
    /// Whether the values of an identity column are written even if it is GENERATED ALWAYS.
    pub overrides_identity: bool,
}

impl Layout {
    pub fn new(run: &Run, table: &Table, shape: &Shape, fits: &[Fit]) -> Result<Layout> {
        let options = &run.spec.options;
        let (mode, key) = resolve_mode(run.spec, Some(table))?;
        require_offered(run, shape, &key)?;
        let removes_missing =
            matches!(mode, Mode::Replace | Mode::ReplacePartitions) || options.on_missing == OnMissing::Delete;
        let mut layout = Layout {
            mode,
            key_match: options.key_match,
            null_keys: options.null_keys,
            removes_missing,
            ..Layout::default()
        };
        layout.take_offers(run, table, shape, fits)?;
        for (role, option, name) in [
            (Role::LoadedAt, "loaded_at", &options.loaded_at),
            (Role::File, "file_column", &options.file_column),
            (Role::SoftDelete, "soft_delete", &options.soft_delete),
        ] {
            let Some(name) = name else { continue };
            let stored = table.require(name, option)?;
            if if role == Role::File { !stored.column.is_string() } else { !stored.column.is_time() } {
                let wanted = if role == Role::File { "text" } else { "timestamptz" };
                let error = Fault::BadTarget
                    .error(format!("{option} cannot be \"{name}\", which is of type {}", stored.column.type_name()));
                return Err(error.hint(format!("Give a column of type {wanted}.")));
            }
            layout.add(stored, role);
        }
        let mut places = |names: &[String], option| {
            names.iter().map(|name| layout.place_of(table, name, option)).collect::<Result<Vec<_>>>()
        };
        let (key, order, partition) = (
            places(&key, "key")?,
            places(options.order_by.as_slice(), "order_by")?,
            places(&options.partition_by, "partition_by")?,
        );
        partition.first().map(|&at| require_windows(run.request, &layout.fields[at].column)).transpose()?;
        layout.marker = options.delete_marker.as_deref().and_then(|name| layout.find(name));
        if layout.marker.is_some_and(|at| layout.fields[at].column.base().oid != oid::BOOL) {
            return Err(Fault::BadTarget
                .error("delete_marker must be a boolean column")
                .hint("Make one in a transform."));
        }
        run.learned.borrow_mut().has_seen_marker |= layout.marker.is_some();
        layout.required = if options.null_keys { Vec::new() } else { key.clone() };
        (layout.key, layout.order, layout.partition) =
            (if mode == Mode::Append { Vec::new() } else { key }, order.first().copied(), partition);
        if mode != Mode::Append || layout.with_role(Role::File).is_some() {
            layout.find_distribution(table, !shape.offers.is_empty())?;
        }
        layout.require_unique_index(run, table)?;
        Ok(layout)
    }

    /// If `must_have`, the rows are to say themselves which shard they belong to.
    pub fn find_distribution(&mut self, table: &Table, must_have: bool) -> Result<()> {
        let Some(name) = &table.distribution else { return Ok(()) };
        self.distribution = self.find(name).filter(|&at| self.fields[at].role != Role::SoftDelete);
        if must_have && (self.distribution.is_none() || !self.key.is_empty() && !self.is_sharded_by_key()) {
            return Err(Fault::BadTarget
                .error(format!(
                    "cannot match rows of table \"{}\" without its distribution column \"{name}\"",
                    table.name
                ))
                .hint("The source must have that column. A key must include it, and key_match cannot apply to it."));
        }
        self.distribution = Some(self.place_of(table, name, "the distribution column")?);
        self.required.extend(self.distribution);
        Ok(())
    }

    /// Whether keys are compared by their types' own `=`.
    pub fn has_plain_key(&self) -> bool {
        !self.key.is_empty() && self.key_match == KeyMatch::Exact && !self.null_keys
    }

    /// Whether Citus keeps all rows of one key in one shard.
    pub fn is_sharded_by_key(&self) -> bool {
        let is_exact = |at: usize| !self.key_match.applies_to(&self.fields[at].column);
        self.distribution.is_some_and(|at| self.key.contains(&at) && is_exact(at))
    }

    fn take_offers(&mut self, run: &Run, table: &Table, shape: &Shape, fits: &[Fit]) -> Result<()> {
        let mut ignored = Vec::new();
        for (at, (offer, fit)) in shape.offers.iter().zip(fits).enumerate() {
            let (role, stored) = match (fit, fit.column()) {
                (Fit::Marker, _) => (Role::Marker, None),
                (_, Some(column)) => (Role::Data, Some(table.require(&column.name, "columns")?.clone())),
                (_, None) => {
                    ignored.push(format!("\"{}\"", offer.spelled));
                    continue;
                }
            };
            let column =
                stored.as_ref().map_or_else(|| Column::new(&offer.name, oid::BOOL), |stored| stored.column.clone());
            self.wanted.push(Wanted {
                offer: at,
                column: column.clone(),
                is_chosen: fit.is_chosen(),
                awaits_values: fit::awaits_values(fit, offer),
            });
            self.fields.push(Field { column, role, stored, lacking: offer.lacking.clone() });
        }
        // A part with none of the table's columns would become rows of defaults.
        let data = || self.fields.iter().filter(|field| field.role == Role::Data);
        let parts =
            data().next().map_or(if shape.has_rows { vec![0] } else { Vec::new() }, |first| first.lacking.clone());
        for part in parts.into_iter().filter(|part| data().all(|field| field.lacking.binary_search(part).is_ok())) {
            let error =
                Fault::ColumnMismatch.error(format!("no column of the source matches one of table \"{}\"", table.name));
            let detail = format!(
                "{} has none of its columns. Left over are {}.",
                run.whose(part),
                etl_fetch::format::excerpt(&ignored.join(", "))
            );
            run.blame(part, error.detail(detail).hint("Check the header, or say in columns where each comes from."))?;
        }
        if !ignored.is_empty() && shape.has_rows {
            run.notice(format!(
                "ignoring {}: table \"{}\" has no such column (see on_new_column)",
                ignored.join(", "),
                table.name
            ));
        }
        run.set_aside_blamed()
    }

    pub fn add(&mut self, stored: &Stored, role: Role) -> usize {
        self.fields.push(Field {
            column: stored.column.clone(),
            role,
            stored: Some(stored.clone()),
            lacking: Vec::new(),
        });
        self.fields.len() - 1
    }

    pub fn find(&self, name: &str) -> Option<usize> {
        let exact = self.fields.iter().position(|field| field.column.name == name);
        exact.or_else(|| self.fields.iter().position(|field| match_key(&field.column.name) == match_key(name)))
    }

    /// A source with no header has no rows, but its key still has a place.
    pub fn place_of(&mut self, table: &Table, name: &str, option: &str) -> Result<usize> {
        let stored = table.require(name, option)?;
        if stored.column.operator_schema().is_none() {
            let message =
                format!("{option} cannot be \"{name}\": values of type {} have no order", stored.column.type_name());
            return Err(Fault::BadTarget.error(message).hint("Choose another column, or another type."));
        }
        Ok(self.find(&stored.column.name).unwrap_or_else(|| self.add(stored, Role::Data)))
    }

    fn require_unique_index(&self, run: &Run, table: &Table) -> Result<()> {
        let columns = self.columns(&self.key);
        // The catalog spells an expression with casts and parentheses of its own.
        let plain = |sql: &str| {
            sql.replace("::text", "")
                .replace("pg_catalog.", "")
                .replace("E'\\\\", "'\\")
                .replace(['(', ')', '"', ' '], "")
        };
        let parts: Vec<_> = columns
            .iter()
            .map(|column| plain(&statements::key_expression(&statements::quoted(&column.name), column, self.key_match)))
            .collect();
        if columns.is_empty()
            || table.unique_indexes.iter().any(|index| index.parts.iter().all(|part| parts.contains(&plain(part))))
        {
            return Ok(());
        }
        Err(Fault::BadTarget
            .error(format!("table \"{}\" has no unique index on the key ({})", table.name, statements::names(&columns)))
            .hint(format!(
                "Run: {}; If keys repeat, etl.deduplicate removes the older rows first.",
                statements::unique_index(table, &columns, &run.spec.options)
            )))
    }

    pub fn columns(&self, places: &[usize]) -> Vec<Column> {
        places.iter().map(|&at| self.fields[at].column.clone()).collect()
    }

    pub fn with_role(&self, role: Role) -> Option<usize> {
        self.fields.iter().position(|field| field.role == role)
    }

    /// The places of the fields that go to the table.
    pub fn written(&self) -> Vec<usize> {
        (0..self.fields.len()).filter(|&at| self.fields[at].stored.is_some()).collect()
    }

    /// The places of the fields in which a difference makes two rows differ.
    pub fn compared(&self) -> Vec<usize> {
        let identifies = |at| self.mode == Mode::Append || self.key.contains(&at) || self.partition.contains(&at);
        // Citus cannot change how the distribution column is spelled.
        let is_fixed = |at: usize| {
            self.distribution == Some(at) && self.key.contains(&at) && !self.fields[at].column.equals_bytewise()
        };
        (0..self.fields.len())
            .filter(|&at| !is_fixed(at))
            .filter(|&at| self.fields[at].role == Role::Data || self.fields[at].role == Role::File && identifies(at))
            .collect()
    }

    /// The table's number for each field, if a write that bypasses SQL can fill them all.
    pub fn numbers(&self) -> Option<Vec<i16>> {
        let number = |field: &Field| {
            field.stored.as_ref().filter(|s| !s.is_generated && !s.is_always_identity).map(|s| s.number)
        };
        self.fields.iter().map(number).collect::<Option<_>>().filter(|_| self.marker.is_none() && !self.is_mixed())
    }

    /// The same for the table or a partition of it, where `numbers` has some.
    pub fn numbers_in(&self, table: pgrx::pg_sys::Oid) -> Vec<i16> {
        self.fields.iter().map(|field| pg::column_number(table, &field.column.name)).collect()
    }

    /// The field of each of the table's columns, if it has one for all.
    pub fn whole_row(&self, table: &Table) -> Option<Vec<usize>> {
        let field_of =
            |number| self.fields.iter().position(|field| field.stored.as_ref().is_some_and(|s| s.number == number));
        table.columns.iter().map(|stored| field_of(stored.number)).collect()
    }

    /// Whether the parts do not all have the same columns.
    pub fn is_mixed(&self) -> bool {
        self.fields.iter().any(|field| field.role == Role::Data && !field.lacking.is_empty())
    }

    /// The columns of a spool: `c0`, `c1` and so on, so that no name of the user's can clash, and then `EXTRAS`.
    pub fn spooled(&self) -> Vec<Column> {
        let fields = self.fields.iter().enumerate().map(|(at, field)| field.column.named(&format!("c{at}")));
        fields.chain(EXTRAS.iter().map(|(name, oid)| Column::new(name, *oid))).collect()
    }

    pub fn spool(&self) -> pg::Spool {
        pg::Spool::new(&self.spooled())
    }

    /// Where a spooled row is from.
    pub fn place(&self, row: &[pg::Val]) -> crate::decode::Place {
        crate::decode::Place {
            part: row[self.fields.len()].int() as u32,
            line: row[self.fields.len() + 1].int() as u64,
        }
    }

    /// What tells a spooled row from all others of the run.
    pub fn number(&self, row: &[pg::Val]) -> u64 {
        row[self.fields.len() + 2].int() as u64
    }

    /// The place of `_follows_same`, which `_tid` and `_table` follow.
    pub fn follows_same(&self) -> usize {
        self.fields.len() + 3
    }
}
