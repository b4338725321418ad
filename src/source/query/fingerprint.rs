//! How the source's SQL tells one row from another.

use serde::{Deserialize, Serialize};

use crate::pg::{Column, oid};
use crate::statements::{list, quoted};

/// What a row's hash is taken over. Hashes of different bases have nothing to do with each other.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Basis {
    /// Names, each with how its values are written.
    columns: Vec<(String, Written)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Written {
    Plainly,
    InUtc,
    As(String),
}

impl Basis {
    pub fn of(columns: &[Column], timezone: &str) -> Self {
        let written = |column: &Column| match column.base().oid {
            oid::INT2 | oid::INT4 | oid::INT8 | oid::TEXT | oid::VARCHAR => Written::Plainly,
            oid::TIMESTAMPTZ => Written::InUtc,
            oid::BOOL | oid::NUMERIC | oid::FLOAT8 | oid::DATE | oid::TIMESTAMP | oid::UUID | oid::JSONB => {
                Written::As(column.type_name())
            }
            // It may have a time inside.
            _ => Written::As(format!("{} in {timezone}", column.type_name())),
        };
        Self { columns: columns.iter().map(|column| (column.name.clone(), written(column))).collect() }
    }

    /// Whether hashes of this basis can still be taken from rows that have the columns of `now`.
    pub fn is_within(&self, now: &Basis) -> bool {
        !self.columns.is_empty() && self.columns.iter().all(|column| now.columns.contains(column))
    }

    /// SQL for the hash of a row of `q`. It is odd, so never 0.
    pub fn hash(&self) -> String {
        let value = |(name, written): &(String, Written)| {
            format!("q.{}{}", quoted(name), if *written == Written::InUtc { " AT TIME ZONE 'UTC'" } else { "" })
        };
        let row = list(self.columns.iter().map(value), ", ");
        format!("(pg_catalog.hashtextextended(ROW({row})::text COLLATE \"C\", 0) | 1)")
    }
}
