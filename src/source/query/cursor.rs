//! The column that grows. Each of its values is a position: the integer itself, or microseconds since 1970.

use chrono::DateTime;
use etl_fetch::names::match_key;
use etl_fetch::{Fault, Result};
use serde::{Deserialize, Serialize};

use crate::pg::{self, Column, oid, sql};
use crate::spec::choices;
use crate::statements::{list, quoted};

pub const SECOND: i64 = 1_000_000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
/// The years 1 and 9999, between which a time can be written for any database.
pub const WRITABLE: Span = Span { from: -62_135_596_800 * SECOND, until: 253_402_214_400 * SECOND };
/// A column may round to seconds, and a transaction has its time a moment before it can be seen.
const MARGIN: i64 = 2 * SECOND;

choices! {
    Scale { Integer, Zoned, Zoneless, Date }
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Cursor {
    pub name: String,
    pub scale: Scale,
}

/// The positions up to but not including `until`.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub from: i64,
    pub until: i64,
}

pub const ALL: Span = Span::onward(i64::MIN);

impl Span {
    pub const fn onward(from: i64) -> Self {
        Self { from, until: i64::MAX }
    }

    pub fn is_empty(self) -> bool {
        self.from >= self.until
    }

    pub fn contains(self, position: i64) -> bool {
        (self.from..self.until).contains(&position)
    }
}

/// The column of that very name, or else the one whose name differs only in case, spacing and punctuation.
pub fn find<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let alike = || columns.iter().find(|column| match_key(&column.name) == match_key(name));
    columns.iter().find(|column| column.name == name).or_else(alike)
}

impl Cursor {
    pub fn of(column: &Column) -> Option<Self> {
        let scale = match column.base().oid {
            oid::INT2 | oid::INT4 | oid::INT8 => Scale::Integer,
            oid::TIMESTAMPTZ => Scale::Zoned,
            oid::TIMESTAMP => Scale::Zoneless,
            oid::DATE => Scale::Date,
            _ => return None,
        };
        Some(Self { name: column.name.clone(), scale })
    }

    pub fn named(columns: &[Column], name: &str) -> Result<Self> {
        let column = find(columns, name).ok_or_else(|| {
            Fault::ColumnMismatch
                .error(format!("the query has no column \"{name}\" for cursor"))
                .detail(format!("It has: {}.", list(columns.iter().map(|column| column.name.clone()), ", ")))
                .hint("Select it in the query, or correct cursor.")
        })?;
        Self::of(column).ok_or_else(|| {
            Fault::BadArgument
                .error(format!("cursor \"{name}\" cannot be of type {}", column.type_name()))
                .hint("Use a timestamptz, a timestamp, a date or an integer. The query may cast it.")
        })
    }

    pub fn is_time(&self) -> bool {
        self.scale != Scale::Integer
    }

    /// The column of the table `q`.
    pub fn sql(&self) -> String {
        format!("q.{}", quoted(&self.name))
    }

    /// SQL for the position of `value`.
    pub fn position_of(&self, value: &str) -> String {
        match self.scale {
            Scale::Integer => format!("{value}::int8"),
            _ => format!(
                "CASE WHEN isfinite({value}) THEN (extract(epoch FROM {value}) * {SECOND})::int8 \
                 WHEN {value} = 'infinity' THEN {} WHEN {value} = '-infinity' THEN {} END",
                i64::MAX - 1,
                i64::MIN + 1
            ),
        }
    }

    /// As PostgreSQL writes the value, in UTC.
    pub fn text(&self, position: i64) -> String {
        let time = DateTime::from_timestamp_micros(position.clamp(WRITABLE.from, WRITABLE.until)).expect("in range");
        let exact = time.format("%F %T%.6f").to_string();
        let exact = exact.trim_end_matches('0').trim_end_matches('.');
        match self.scale {
            Scale::Integer => position.to_string(),
            Scale::Zoned => format!("{exact}+00"),
            Scale::Zoneless => exact.into(),
            Scale::Date => time.format("%F").to_string(),
        }
    }

    /// A condition on `q`. Its bounds are constants of the column's type, which an index and a foreign data wrapper take.
    pub fn within(&self, Span { from, until }: Span) -> String {
        let column = self.sql();
        let bound = |operator, position: i64| {
            let (position, sql_type) = match self.scale {
                Scale::Integer => (position, "int8"),
                Scale::Zoned => (position, "timestamptz"),
                Scale::Zoneless => (position, "timestamp"),
                Scale::Date => (position.saturating_add(DAY - 1), "date"),
            };
            format!(" AND {column} {operator} '{}'::{sql_type}", self.text(position))
        };
        let Span { from: least, until: most } = if self.is_time() { WRITABLE } else { ALL };
        let from = if from > least { bound(">=", from) } else { String::new() };
        format!("{column} IS NOT NULL{from}{}", if until < most { bound("<", until) } else { String::new() })
    }

    /// Reads the value of `argument`, in the pipeline's zone if it names none.
    pub fn position(&self, argument: &str, text: &str) -> Result<i64> {
        let (value, expected) = match self.scale {
            Scale::Integer => ("$1", "an integer"),
            Scale::Zoned => ("$1::timestamptz", "a time"),
            Scale::Zoneless | Scale::Date => ("$1::timestamptz::timestamp", "a time"),
        };
        self.read(&self.position_of(value), argument, text, expected)
    }

    pub fn lookback(&self, given: Option<&str>) -> Result<i64> {
        let (value, expected) = match (given, self.scale) {
            (None, Scale::Integer) => return Ok(0),
            (None, Scale::Zoned) => return Ok(10 * MINUTE),
            (None, Scale::Zoneless) => return Ok(70 * MINUTE),
            (None, Scale::Date) => return Ok(DAY),
            (_, Scale::Integer) => ("$1::int8".into(), "a number of ids, such as '1000'"),
            // PostgreSQL would take a bare number for seconds.
            _ => (
                format!(
                    "CASE WHEN $1 !~ '^[ 0-9.]*[1-9][ 0-9.]*$' THEN (extract(epoch FROM $1::interval) * {SECOND})::int8 END"
                ),
                "a length of time, such as '10 minutes'",
            ),
        };
        let not_negative = format!("(SELECT v FROM (SELECT {value} AS v) given WHERE v >= 0)");
        self.read(&not_negative, "lookback", given.unwrap_or_default(), expected)
    }

    fn read(&self, value: &str, argument: &str, text: &str, expected: &str) -> Result<i64> {
        match pg::attempt(|| Ok(sql(format!("SELECT {value}")).arg(text).value())) {
            Ok(Some(number)) => Ok(number),
            Err(error) if !error.fault.is_about_a_row() => Err(error),
            _ => Err(Fault::BadArgument
                .error(format!("invalid {argument} \"{text}\" for cursor \"{}\"", self.name))
                .hint(format!("Give {expected}."))),
        }
    }

    /// The least position that a transaction which begins at `time` can stamp a row with. With no zone, it may be on
    /// the clock that is furthest behind.
    pub fn earliest_stamp(&self, time: i64) -> i64 {
        let furthest_behind = time.saturating_sub(12 * HOUR + MARGIN);
        match self.scale {
            Scale::Integer => i64::MAX,
            Scale::Zoned => time.saturating_sub(MARGIN),
            Scale::Zoneless => furthest_behind,
            Scale::Date => furthest_behind.saturating_sub(furthest_behind.rem_euclid(DAY)),
        }
    }

    /// The least position that, at `time`, is in the future on every clock.
    pub fn future(&self, time: i64) -> i64 {
        match self.scale {
            Scale::Integer => i64::MAX,
            Scale::Zoned => time.saturating_add(MARGIN),
            Scale::Zoneless | Scale::Date => time.saturating_add(14 * HOUR),
        }
    }

    /// Whether no other write can give a row this position, which `rows` rows have: it is an id, or a time so exact
    /// that one transaction alone has it.
    pub fn is_unique(&self, position: i64, rows: usize) -> bool {
        if self.is_time() { position % SECOND != 0 } else { rows == 1 }
    }
}
