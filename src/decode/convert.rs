//! One cell to one value. Runs on any thread, and leaves what it is not sure of to the type's input function.

use chrono::{DateTime, Datelike, FixedOffset, NaiveDateTime, NaiveTime, Offset, TimeDelta, TimeZone};
use chrono_tz::Tz;
use etl_fetch::format::{Cell, Kind, array_literal};
use etl_fetch::value::{self, Misfit, Spelling, Type, Value};
use pgrx::pg_sys::Oid;

use super::{Wanted, jsonb, numeric};
use crate::pg::{self, Block, Column, Val, oid};
use crate::settings;

const DAY: i64 = 86_400_000_000;

/// How cells are read for a column of this type.
pub fn read_as(column: &Column) -> Type {
    match column.base().oid {
        oid::BOOL => Type::Bool,
        oid::INT2 | oid::INT4 | oid::INT8 => Type::Integer,
        oid::NUMERIC => Type::Numeric,
        oid::FLOAT4 | oid::FLOAT8 => Type::Float,
        oid::DATE => Type::Date,
        oid::TIME => Type::Time,
        oid::TIMESTAMP => Type::Timestamp,
        oid::TIMESTAMPTZ => Type::TimestampTz,
        oid::UUID => Type::Uuid,
        oid::BYTEA => Type::Bytes,
        oid::JSON | oid::JSONB => Type::Json,
        _ if column.is_string() => Type::Text,
        _ => Type::Other,
    }
}

/// The type of a column that is made for such values.
pub fn sql_type_of(inferred: Type) -> Oid {
    match inferred {
        Type::Bool => oid::BOOL,
        Type::Integer => oid::INT8,
        Type::Numeric => oid::NUMERIC,
        Type::Float => oid::FLOAT8,
        Type::Date => oid::DATE,
        Type::Time => oid::TIME,
        Type::Timestamp => oid::TIMESTAMP,
        Type::TimestampTz => oid::TIMESTAMPTZ,
        Type::Uuid => oid::UUID,
        Type::Bytes => oid::BYTEA,
        Type::Json => oid::JSONB,
        Type::Text | Type::Other => oid::TEXT,
    }
}

/// What is known of the text that a column's output function gives.
pub fn kind_of(column: &Column) -> Kind {
    match read_as(column) {
        Type::Bool => Kind::Bool,
        Type::Integer | Type::Numeric => Kind::Number,
        Type::Float => Kind::Float,
        Type::Date => Kind::Date,
        Type::Time => Kind::Time,
        Type::Timestamp => Kind::Timestamp,
        Type::TimestampTz => Kind::TimestampTz,
        Type::Uuid => Kind::Uuid,
        Type::Bytes => Kind::Bytes,
        Type::Json => Kind::Json,
        Type::Text | Type::Other => Kind::Typed,
    }
}

pub enum Unfinished {
    /// For the input function, which only the backend may call.
    Deferred(Option<String>),
    Misfit(Misfit),
}

#[derive(Clone)]
pub struct Converter {
    pub to: Type,
    is_strict: bool,
    spelling: Spelling,
    /// The column's own type; invalid where everything is left to the input function.
    native: Oid,
    typmod: i32,
    is_domain: bool,
    is_utf8: bool,
    /// For an array: whether its elements are JSON.
    array_of_json: Option<bool>,
    zone: Option<Tz>,
}

impl Converter {
    pub fn new(wanted: &Wanted, spelling: &Spelling, timezone: &str) -> Self {
        let column = &wanted.column;
        let rounds = column.typmod >= 0 && matches!(column.oid, oid::TIME | oid::TIMESTAMP | oid::TIMESTAMPTZ);
        let type_name = column.base().type_name();
        Self {
            to: read_as(column),
            is_strict: wanted.is_chosen,
            spelling: spelling.clone(),
            native: if settings::fast_paths() && !rounds { column.oid } else { Oid::INVALID },
            typmod: column.typmod,
            is_domain: column.base().oid != column.oid,
            is_utf8: pg::is_utf8_database(),
            array_of_json: type_name.strip_suffix("[]").map(|element| matches!(element, "json" | "jsonb")),
            // PostgreSQL reads a short name such as CET as a fixed offset in some places, and as a zone in others.
            zone: timezone.parse().ok().filter(|_| timezone.contains('/') || timezone == "UTC"),
        }
    }

    /// `to` is `self.to`, as a constant where speed counts. `block` holds NULL at `at` beforehand.
    #[inline(always)]
    pub fn convert(&self, to: Type, cell: Cell, block: &mut Block, at: usize) -> Result<(), Unfinished> {
        match self.is_strict {
            true => self.finish(value::read_strict(cell, to, &self.spelling), cell, block, at),
            false => self.finish(value::read(cell, to, &self.spelling), cell, block, at),
        }
    }

    #[inline(always)]
    fn finish(&self, read: Result<Value, Misfit>, cell: Cell, block: &mut Block, at: usize) -> Result<(), Unfinished> {
        let value = read.map_err(Unfinished::Misfit)?;
        if self.store(&value, block, at).is_some() {
            Ok(())
        } else {
            Err(Unfinished::Deferred(self.spell(value, cell)))
        }
    }

    #[inline(always)]
    fn store(&self, value: &Value, block: &mut Block, at: usize) -> Option<()> {
        let word = match (value, self.native) {
            (Value::Null, _) => return (!self.is_domain).then_some(()),
            (Value::Text(text), oid::TEXT | oid::VARCHAR) => {
                let fits = self.typmod < 0 || text.chars().nth(self.typmod as usize - 4).is_none();
                return (fits && (self.is_utf8 || text.is_ascii())).then(|| block.set_varlena(at, text.as_bytes()));
            }
            (Value::Numeric(decimal), oid::NUMERIC) => {
                return numeric::encode(decimal, self.typmod, &mut [0; _]).map(|bytes| block.set_varlena(at, bytes));
            }
            (Value::Uuid(bytes), oid::UUID) => {
                block.set_fixed(at, bytes);
                return Some(());
            }
            (Value::Input(text), oid::JSONB) if self.is_utf8 => {
                return jsonb::encode(text, |bytes| block.set_varlena(at, bytes));
            }
            (Value::Bool(bool), oid::BOOL) => i64::from(*bool),
            (Value::Integer(int), oid::INT8) => *int,
            (Value::Integer(int), oid::INT4) => i32::try_from(*int).ok()?.into(),
            (Value::Integer(int), oid::INT2) => i16::try_from(*int).ok()?.into(),
            (Value::Float(text), oid::FLOAT8) => text.parse::<f64>().ok().filter(|f| f.is_normal())?.to_bits() as i64,
            (Value::Float(text), oid::FLOAT4) => {
                text.parse::<f32>().ok().filter(|f| f.is_normal())?.to_bits() as i32 as i64
            }
            (Value::Date(days), oid::DATE) => i64::from(*days),
            (Value::Time(micros), oid::TIME) | (Value::Timestamp { micros, offset: None }, oid::TIMESTAMP) => *micros,
            (Value::Timestamp { micros, offset }, oid::TIMESTAMPTZ) => {
                micros - i64::from(offset.or_else(|| self.offset_of_clock(*micros))?) * 1_000_000
            }
            _ => return None,
        };
        block.set(at, Val::word(word));
        Some(())
    }

    /// `None` for a time that a clock change skips or repeats, and outside the years that all zone tables agree on.
    fn offset_of_clock(&self, micros: i64) -> Option<i32> {
        match self.zone? {
            Tz::UTC => Some(0),
            zone => {
                let clock = Some(naive(micros)).filter(|clock| (1980..2037).contains(&clock.year()))?;
                Some(zone.offset_from_local_datetime(&clock).single()?.fix().local_minus_utc())
            }
        }
    }

    #[cold]
    fn spell(&self, value: Value, cell: Cell) -> Option<String> {
        Some(match value {
            Value::Null => return None,
            Value::Bool(bool) => bool.to_string(),
            Value::Integer(int) => int.to_string(),
            Value::Numeric(d) => format!("{}0{}.{}", if d.negative { "-" } else { "" }, d.whole, d.fraction),
            Value::Date(days) => naive(i64::from(days) * DAY).date().to_string(),
            Value::Time(DAY) => "24:00:00".into(),
            Value::Time(micros) => (NaiveTime::MIN + TimeDelta::microseconds(micros)).to_string(),
            Value::Timestamp { micros, offset: None } => naive(micros).to_string(),
            Value::Timestamp { micros, offset: Some(east) } => {
                format!("{}{}", naive(micros), FixedOffset::east_opt(east).expect("less than a day"))
            }
            Value::Uuid(bytes) => format!("{:032x}", u128::from_be_bytes(bytes)),
            Value::Text(text) => text.into(),
            Value::Float(text) => text.into(),
            Value::Input(text) => {
                let list = self.array_of_json.filter(|_| cell.kind == Kind::Json);
                list.and_then(|of_json| array_literal(cell, of_json)).unwrap_or_else(|| text.into())
            }
        })
    }
}

fn naive(micros_since_2000: i64) -> NaiveDateTime {
    DateTime::from_timestamp_micros(micros_since_2000 + 10_957 * DAY).expect("a year of four digits").naive_utc()
}
