//! Reading cells as typed values, and finding the type that holds a whole column.

mod boolean;
mod cursor;
mod moment;
mod number;
mod pattern;
mod profile;
mod read;

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub use profile::Profile;
pub use read::{read, read_strict};

use crate::{Fault, Result};

/// The types that are read natively. `Other` is any type that only its input function can read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Integer,
    Numeric,
    Float,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Uuid,
    Bytes,
    Json,
    Text,
    Other,
}

impl Type {
    /// The narrowest type that holds the values of both. A float goes into a numeric by way of its shortest spelling.
    #[inline]
    pub fn widen(self, other: Type) -> Type {
        use Type::*;
        match (self, other) {
            _ if self == other => self,
            (Integer | Numeric | Float, Integer | Numeric | Float) => Numeric,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            (Date | Timestamp | TimestampTz, Date | Timestamp | TimestampTz) => TimestampTz,
            _ => Text,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum DateOrder {
    #[serde(alias = "dmy")]
    Dmy,
    #[serde(alias = "mdy")]
    Mdy,
    #[serde(alias = "ymd")]
    Ymd,
}

/// How a column spells what can be read two ways. It is stored, so old values must stay readable.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spelling {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub date_order: Option<DateOrder>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimal_mark: Option<char>,
    /// In the patterns of `to_timestamp`, such as `DD.MM.YYYY HH24:MI`. The first that fits a value reads it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub formats: Vec<String>,
    /// `Bool` or `Json`, if earlier values were. Later ones then are too where they can be, as a lone "no" or 5 can.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_as: Option<Type>,
}

impl Spelling {
    pub fn or(self, fallback: &Spelling) -> Spelling {
        Spelling {
            date_order: self.date_order.or(fallback.date_order),
            decimal_mark: self.decimal_mark.or(fallback.decimal_mark),
            formats: if self.formats.is_empty() { fallback.formats.clone() } else { self.formats },
            known_as: self.known_as.or(fallback.known_as),
        }
    }

    pub fn validate(&self) -> Result<()> {
        if let Some(mark) = self.decimal_mark.filter(|mark| !matches!(mark, '.' | ',')) {
            return Err(Fault::BadArgument
                .error(format!("\"{mark}\" is not a decimal mark"))
                .hint("Set decimal_mark => '.' or ','."));
        }
        self.formats.iter().try_for_each(|format| pattern::validate(format))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// Also `""` and blanks, for a type that is not `Text`, `Json` or `Other`.
    Null,
    Bool(bool),
    Integer(i64),
    Numeric(Decimal<'a>),
    /// In the plain spelling that Rust and PostgreSQL share, so that the caller can parse it at either width.
    Float(Cow<'a, str>),
    /// Days since 2000-01-01.
    Date(i32),
    /// Microseconds since midnight.
    Time(i64),
    /// Microseconds since 2000-01-01 on the value's own clock, and its offset east of UTC in seconds if it names one.
    Timestamp {
        micros: i64,
        offset: Option<i32>,
    },
    Uuid([u8; 16]),
    Text(&'a str),
    /// Left to the type's input function, in a spelling that it cannot misread under `DateStyle = 'ISO, YMD'`.
    Input(Cow<'a, str>),
}

/// Plain digits with no exponent or marks. `whole` has no leading zeros, so it is empty below one; `fraction` keeps its
/// trailing zeros, since they set the scale. Zero is never negative.
#[derive(Clone, Debug, PartialEq)]
pub struct Decimal<'a> {
    pub negative: bool,
    pub whole: Cow<'a, str>,
    pub fraction: Cow<'a, str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Misfit {
    /// The reading depends on something that the [`Spelling`] does not say. A [`Profile`] of the column may settle it.
    Unsettled(Doubt),
    /// A lower-case reason, such as "it is not a whole number".
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Doubt {
    DateOrder,
    ShortYear,
    DecimalMark,
}

impl Doubt {
    pub fn message(&self, column: &str) -> String {
        let what = match self {
            Doubt::DateOrder => "day from month",
            Doubt::ShortYear => "day from two-digit year",
            Doubt::DecimalMark => "decimal mark from thousands mark",
        };
        format!("cannot tell {what} in column \"{column}\"")
    }

    pub fn hint(&self) -> &'static str {
        match self {
            Doubt::DateOrder => {
                "Set format => etl.csv(date_order => 'DMY') or 'MDY'; likewise in etl.excel or etl.json."
            }
            Doubt::ShortYear => {
                "Set format => etl.csv(date_order => 'DMY'), 'MDY' or 'YMD'. Such years are then read as 1970 to 2069."
            }
            Doubt::DecimalMark => {
                "Set format => etl.csv(decimal_mark => '.') or ','; likewise in etl.excel or etl.json."
            }
        }
    }
}

/// A [`Misfit`] that costs nothing to make, since a profile meets one in most text cells.
/// With one type for both, reading a CSV file takes an eighth longer.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Flaw {
    Unsettled(Doubt),
    Invalid(&'static str),
}

type Reading<T> = std::result::Result<T, Flaw>;

/// Drops blanks, no-break spaces among them, without decoding the usual text that has none.
#[inline]
fn trim(text: &str) -> &str {
    match text.as_bytes() {
        [b'!'..=b'~'] | [b'!'..=b'~', .., b'!'..=b'~'] => text,
        _ => text.trim(),
    }
}
