//! A table as the catalog describes it, to the current role.

use etl_fetch::names::match_key;
use etl_fetch::{Fault, Result};
use pgrx::pg_sys::Oid;
use serde::Deserialize;

use crate::pg::{self, Column, sql};
use crate::spec::TableName;
use crate::statements::qualified;

#[derive(Clone, Deserialize)]
pub struct Table {
    #[serde(deserialize_with = "oid")]
    pub oid: Oid,
    /// Quoted and with its schema.
    pub sql: String,
    pub name: String,
    schema: String,
    kind: char,
    pub persistence: char,
    pub has_row_security: bool,
    pub may_select: bool,
    pub may_insert: bool,
    pub may_update: bool,
    /// A heap with no trigger, rule, policy, parent or child.
    pub is_plain: bool,
    /// The same, but that it may be a partition, or have such heaps as its partitions.
    pub has_plain_leaves: bool,
    pub has_deferred: bool,
    /// Whether a trigger or a rule may make INSERT store something other than it is given.
    pub rewrites_rows: bool,
    /// Whether the database has it.
    pub has_citus: bool,
    /// The column by which Citus distributes it.
    #[serde(skip)]
    pub distribution: Option<String>,
    /// Its partitions, or else itself.
    pub leaves: Vec<u32>,
    pub columns: Vec<Stored>,
    pub unique_indexes: Vec<UniqueIndex>,
}

#[derive(Clone, Deserialize)]
#[serde(from = "Attribute")]
pub struct Stored {
    pub column: Column,
    pub number: i16,
    pub default: Option<String>,
    pub is_generated: bool,
    pub is_always_identity: bool,
}

#[derive(Deserialize)]
struct Attribute {
    name: String,
    number: i16,
    oid: u32,
    typmod: i32,
    collation: u32,
    default: Option<String>,
    is_generated: bool,
    is_always_identity: bool,
}

impl From<Attribute> for Stored {
    fn from(a: Attribute) -> Self {
        let column = Column { name: a.name, oid: a.oid.into(), typmod: a.typmod, collation: a.collation.into() };
        Self {
            column,
            number: a.number,
            default: a.default,
            is_generated: a.is_generated,
            is_always_identity: a.is_always_identity,
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct UniqueIndex {
    pub oid: u32,
    is_primary: bool,
    /// A B-tree that every snapshot may use.
    pub is_searchable: bool,
    /// Each column or expression, as SQL.
    pub parts: Vec<String>,
    /// 0 for an expression.
    pub numbers: Vec<i16>,
}

fn oid<'de, D: serde::Deserializer<'de>>(input: D) -> std::result::Result<Oid, D::Error> {
    u32::deserialize(input).map(Oid::from)
}

impl Table {
    /// With `to_write`, it takes the lock that INSERT takes, which keeps the definition as it is.
    pub fn open(name: &TableName, to_write: bool) -> Result<Option<Table>> {
        let found = "SELECT t::int8, has_any_column_privilege(t, 'INSERT, UPDATE') OR has_table_privilege(t, 'DELETE') AS may_write
                     FROM (SELECT to_regclass($1)::oid) found(t) WHERE t IS NOT NULL";
        #[derive(Deserialize)]
        struct Found {
            t: u32,
            may_write: bool,
        }
        let Some(Found { t, may_write }) = sql(found).fixed().arg(qualified(name)).row() else { return Ok(None) };
        if to_write && !may_write {
            return Err(Fault::Denied.error(format!("permission denied for table {}", name.name)));
        } else if to_write {
            pg::lock_to_write(t.into());
        }
        match Self::describe(t.into())? {
            table if table.table_name() == *name => Ok(Some(table)),
            _ => Err(Fault::Postgres(*b"40001")
                .error(format!("could not open table \"{}\": it was renamed just now", name.name))
                .hint("Run again.")),
        }
    }

    pub fn describe(oid: Oid) -> Result<Table> {
        // As it is now, like PostgreSQL's own view of it, and not as an older snapshot has it.
        let describe = sql(include_str!("describe.sql")).fixed().arg(oid.to_u32()).same_snapshot(true);
        match pg::with_latest_snapshot(|| describe.row::<Table>())
            .ok_or_else(|| Fault::Postgres(*b"42P01").error("the target was dropped just now"))?
        {
            table if matches!(table.kind, 'r' | 'p') => table.with_distribution(),
            other => Err(Fault::BadTarget
                .error(format!("\"{}\" is not a table", other.name))
                .hint("Give a table, or a name that is free.")),
        }
    }

    fn with_distribution(self) -> Result<Table> {
        let listed = sql(
            "SELECT CASE WHEN (partmethod, repmodel) = ('h', 's') THEN column_to_column_name(logicalrelid, partkey) END
                          FROM pg_dist_partition WHERE logicalrelid = $1::oid",
        );
        let listed = listed.arg(self.oid.to_u32()).privileged().same_snapshot(true);
        match self.has_citus.then(|| pg::with_latest_snapshot(|| listed.values().pop())).flatten() {
            None => Ok(self),
            Some(distribution @ Some(_)) => Ok(Table { distribution, is_plain: false, has_plain_leaves: false, ..self }),
            Some(None) => Err(Fault::BadTarget
                .error(format!("cannot write to table \"{}\", which Citus copies or keeps whole", self.name))
                .detail("Rows are found by their distribution column and their place, so each must be in one shard only.")
                .hint(format!(
                    "Distribute it by a column, with citus.shard_replication_factor = 1. Or load a plain table, and copy from \
                     it with INSERT ... SELECT ... ON CONFLICT. Or run: SELECT undistribute_table('{}');",
                    self.sql.replace('\'', "''")
                ))),
        }
    }

    /// Rows are read and written by this description, so it must stay true.
    pub fn hold(&self) -> Result<pg::Held> {
        let columns = self.columns.iter().map(|stored| (stored.number, stored.column.oid));
        pg::Held::new(self.oid, columns).ok_or_else(|| {
            Fault::Postgres(*b"40001")
                .error(format!("could not use table \"{}\": its columns changed meanwhile", self.name))
                .hint("Try again. A source's query may not alter the target.")
        })
    }

    /// By its exact name, else whatever the case, spacing or punctuation.
    pub fn find(&self, name: &str) -> Result<Option<&Stored>> {
        if let Some(exact) = self.columns.iter().find(|stored| stored.column.name == name) {
            return Ok(Some(exact));
        }
        let key = match_key(name);
        let mut alike = self.columns.iter().filter(|stored| match_key(&stored.column.name) == key);
        match (alike.next(), alike.next()) {
            (Some(first), Some(second)) => Err(Fault::ColumnMismatch
                .error(format!(
                    "\"{name}\" could be column \"{}\" or \"{}\" of \"{}\"",
                    first.column.name, second.column.name, self.name
                ))
                .hint("Rename one of them, or give its exact name in columns.")),
            (found, _) => Ok(found),
        }
    }

    /// For a column that the option `option` names.
    pub fn require(&self, name: &str, option: &str) -> Result<&Stored> {
        self.find(name)?.ok_or_else(|| {
            Fault::ColumnMismatch
                .error(format!("table \"{}\" has no column \"{name}\"", self.name))
                .hint(format!("Correct {option}, or add the column."))
        })
    }

    pub fn all_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|stored| stored.column.clone()).collect()
    }

    pub fn primary_key(&self) -> Vec<String> {
        let numbers = self.unique_indexes.iter().filter(|index| index.is_primary).flat_map(|index| &index.numbers);
        numbers
            .filter_map(|&number| self.columns.iter().find(|stored| stored.number == number))
            .map(|s| s.column.name.clone())
            .collect()
    }

    /// A crash empties an unlogged table, but not the ledger that says what it holds.
    pub fn require_durable(&self) -> Result<()> {
        let error =
            |what| Fault::BadTarget.error(format!("a pipeline cannot keep {what} table \"{}\" up to date", self.name));
        match self.persistence {
            'u' => Err(error("unlogged").hint(format!("Run: ALTER TABLE {} SET LOGGED; or use etl.load.", self.sql))),
            't' => Err(error("temporary").hint("Use an ordinary table, or etl.load.")),
            _ => Ok(()),
        }
    }

    pub fn table_name(&self) -> TableName {
        TableName { schema: self.schema.clone(), name: self.name.clone() }
    }

    pub fn is_partitioned(&self) -> bool {
        self.kind == 'p'
    }

    pub fn partitions(&self) -> u64 {
        self.leaves.len().max(1) as u64
    }

    pub fn estimated_rows(&self) -> u64 {
        self.leaves.iter().map(|&leaf| pg::estimated_rows(leaf.into())).sum()
    }

    /// Whether the role can read all of it.
    pub fn is_open(&self) -> bool {
        self.may_select && !self.has_row_security
    }

    /// `false` where the role cannot tell.
    pub fn is_empty(&self) -> bool {
        let is_empty = || sql(format!("SELECT 1 FROM {} LIMIT 1", self.sql)).run() == 0;
        self.is_open() && if self.distribution.is_some() { crate::shards::frugally(is_empty) } else { is_empty() }
    }
}
