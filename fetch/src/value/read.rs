//! One cell as one type.

use super::{Flaw, Misfit, Reading, Spelling, Type, Value, boolean, moment, number, trim};
use crate::format::{Cell, Kind};

const INEXACT: Flaw = Flaw::Invalid("the column's type would not keep it as it is");

/// For a column whose type the user chose: generous about spelling (blanks, 007, yes and no), never about value.
#[inline(always)]
pub fn read<'a>(cell: Cell<'a>, to: Type, spelling: &Spelling) -> Result<Value<'a>, Misfit> {
    read_as::<false>(cell, to, spelling)
}

/// For a column whose type pg_etl chose: as [`read`], but `Invalid` for whatever a [`Profile`](super::Profile) would not
/// have left in that type, such as 02 or 2.0 for `Integer`, a time for `Date`, or an offset for `Timestamp`.
#[inline(always)]
pub fn read_strict<'a>(cell: Cell<'a>, to: Type, spelling: &Spelling) -> Result<Value<'a>, Misfit> {
    read_as::<true>(cell, to, spelling)
}

#[inline(always)]
fn read_as<'a, const STRICT: bool>(cell: Cell<'a>, to: Type, spelling: &Spelling) -> Result<Value<'a>, Misfit> {
    let kind = cell.kind;
    let text = match (kind, to) {
        (Kind::Null, _) => return Ok(Value::Null),
        (Kind::Error, _) => return Err(misfit(Flaw::Invalid("the cell holds an error, not a value"))),
        (_, Type::Text) => return Ok(Value::Text(cell.text)),
        (_, Type::Other) => return Ok(Value::Input(cell.text.into())),
        (_, Type::Json) => return json::<STRICT>(cell).map_err(misfit),
        _ => trim(cell.text),
    };
    match to {
        _ if text.is_empty() => Ok(Value::Null),
        Type::Integer
            if let Some(value) = number::plain_integer(text)
                && !(STRICT && matches!(kind, Kind::Text | Kind::Float)) =>
        {
            Ok(Value::Integer(value))
        }
        Type::Integer | Type::Numeric | Type::Float => number::<STRICT>(text, kind, to, spelling),
        Type::Date | Type::Timestamp | Type::TimestampTz => moment::<STRICT>(text, kind, to, spelling),
        Type::Bool => match boolean::scan(text) {
            Some(word) if STRICT && (kind == Kind::Text || !word.is_telling()) => Err(INEXACT),
            Some(word) => Ok(Value::Bool(word.value)),
            None => Err(Flaw::Invalid("it is neither true nor false")),
        },
        Type::Time => match moment::scan_time(text, &spelling.formats) {
            Some(clock) if STRICT && (clock.rounded || clock.terse) => Err(INEXACT),
            Some(clock) => Ok(Value::Time(clock.micros)),
            None => Err(moment::NOT_A_TIME),
        },
        Type::Uuid => match uuid(text) {
            Some(bytes) => Ok(Value::Uuid(bytes)),
            None if STRICT => Err(INEXACT),
            None => loose_uuid(text).map(Value::Uuid).ok_or(Flaw::Invalid("it is not a UUID")),
        },
        _ if STRICT && kind != Kind::Bytes => Err(INEXACT),
        _ => Ok(Value::Input(cell.text.into())),
    }
    .map_err(misfit)
}

#[cold]
fn misfit(flaw: Flaw) -> Misfit {
    match flaw {
        Flaw::Unsettled(doubt) => Misfit::Unsettled(doubt),
        Flaw::Invalid(reason) => Misfit::Invalid(reason.to_owned()),
    }
}

#[inline(always)]
fn number<'a, const STRICT: bool>(text: &'a str, kind: Kind, to: Type, spelling: &Spelling) -> Reading<Value<'a>> {
    if STRICT && (kind == Kind::Text || (to != Type::Numeric && (to == Type::Float) != (kind == Kind::Float))) {
        return Err(INEXACT);
    }
    let number = match number::scan_cell(text, kind, spelling.decimal_mark) {
        Ok(number) => number,
        Err(flaw) => {
            let special = number::special(text).filter(|_| to != Type::Integer && (!STRICT || kind == Kind::Float));
            return special.map(|text| Value::Input(text.into())).ok_or(flaw);
        }
    };
    if STRICT
        && to != Type::Float
        && (number.narrowest(kind).widen(to) != to || (number.spaced && spelling.decimal_mark.is_none()))
    {
        return Err(INEXACT);
    }
    Ok(match to {
        Type::Integer => Value::Integer(number.integer()?),
        Type::Float => Value::Float(number.plain(text)),
        _ => number.decimal().map_or_else(|| Value::Input(number.plain(text)), Value::Numeric),
    })
}

#[inline(always)]
fn moment<'a, const STRICT: bool>(text: &'a str, kind: Kind, to: Type, spelling: &Spelling) -> Reading<Value<'a>> {
    const ZONED: Flaw = Flaw::Invalid("it names a time zone, and the column has none");
    const TIMED: Flaw = Flaw::Invalid("it has a time of day");
    let moment = match moment::scan(text, spelling.date_order, formats_for(kind, spelling)) {
        Ok(moment) => moment,
        Err(_) if moment::is_far(text) => {
            let time = text.split_once(':').map(|(_, time)| time);
            return match to {
                _ if STRICT && declared(kind).is_none_or(|own| own.widen(to) != to) => Err(INEXACT),
                Type::Date if time.is_some() => Err(TIMED),
                Type::Timestamp if time.is_some_and(|time| time.contains(['+', '-'])) => Err(ZONED),
                _ => Ok(Value::Input(text.into())),
            };
        }
        Err(Flaw::Unsettled(doubt)) if STRICT && (kind == Kind::Text || doubt == super::Doubt::ShortYear) => {
            return Err(INEXACT);
        }
        Err(flaw) => return Err(flaw),
    };
    if STRICT && moment.narrowest(kind == Kind::Text).widen(to) != to {
        return Err(INEXACT);
    }
    match (to, moment.zone) {
        (Type::Date, _) if moment.clock.is_some_and(|clock| clock.micros != 0) => Err(TIMED),
        (Type::Date, _) => Ok(Value::Date(moment.days)),
        (_, None) => Ok(Value::Timestamp { micros: moment.micros(), offset: moment.offset }),
        (Type::TimestampTz, Some(zone)) => Ok(Value::Input(moment.spell_in(zone).into())),
        (_, Some(_)) => Err(ZONED),
    }
}

/// The user's formats are for what people spell, and for numbers such as 20250301; not for a format's own dates.
#[inline]
pub(super) fn formats_for(kind: Kind, spelling: &Spelling) -> &[String] {
    if kind.is_spelled() || kind == Kind::Number { &spelling.formats } else { &[] }
}

/// The type that the format itself gives a cell, where its text does not matter.
pub(super) fn declared(kind: Kind) -> Option<Type> {
    Some(match kind {
        Kind::Bool => Type::Bool,
        Kind::Float => Type::Float,
        Kind::Date => Type::Date,
        Kind::Time => Type::Time,
        Kind::Timestamp => Type::Timestamp,
        Kind::TimestampTz => Type::TimestampTz,
        Kind::Uuid => Type::Uuid,
        Kind::Bytes => Type::Bytes,
        Kind::Json => Type::Json,
        Kind::Null | Kind::Typed | Kind::Regional | Kind::Text | Kind::Number | Kind::Error => return None,
    })
}

/// Typed text is taken to be JSON already. A value that is known to be a string becomes a JSON string.
fn json<const STRICT: bool>(cell: Cell<'_>) -> Reading<Value<'_>> {
    match cell.kind {
        Kind::Typed | Kind::Regional if trim(cell.text).is_empty() => Ok(Value::Null),
        Kind::Typed | Kind::Regional if STRICT && serde_json::from_str::<serde::de::IgnoredAny>(cell.text).is_err() => {
            Err(INEXACT)
        }
        Kind::Typed | Kind::Regional | Kind::Json | Kind::Number | Kind::Bool => Ok(Value::Input(cell.text.into())),
        Kind::Float if number::special(cell.text).is_none() => Ok(Value::Input(cell.text.into())),
        _ => Ok(Value::Input(serde_json::Value::from(cell.text).to_string().into())),
    }
}

/// The usual spelling, with four hyphens.
#[inline]
pub(super) fn uuid(text: &str) -> Option<[u8; 16]> {
    (text.len() == 36).then(|| uuid::Uuid::try_parse(text).ok().map(uuid::Uuid::into_bytes))?
}

fn loose_uuid(text: &str) -> Option<[u8; 16]> {
    let bare = text.strip_prefix('{').and_then(|text| text.strip_suffix('}')).unwrap_or(text);
    uuid::Uuid::try_parse(&bare.replace('-', "")).ok().map(uuid::Uuid::into_bytes)
}
