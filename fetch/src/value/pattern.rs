//! Dates and times in a format that the user gives, in the patterns of `to_timestamp`.
//!
//! Unlike that function, a format must fit the whole value, and no field may overflow into the next.

use super::cursor::Cursor;
use super::moment::{self, Clock, Moment};
use crate::{Fault, Result};

#[derive(Clone, Copy, PartialEq)]
enum Field {
    Year,
    ShortYear,
    Month,
    MonthName,
    Day,
    DayOfYear,
    Weekday,
    Hour,
    Minute,
    Second,
    Fraction,
    Meridiem,
    Offset,
    /// Says how `to_char` pads, which does not matter here.
    Modifier,
}

/// Each comes before those that it starts with.
const FIELDS: [(&str, Field); 32] = [
    ("YYYY", Field::Year),
    ("YY", Field::ShortYear),
    ("MM", Field::Month),
    ("DDD", Field::DayOfYear),
    ("DD", Field::Day),
    ("HH24", Field::Hour),
    ("HH12", Field::Hour),
    ("HH", Field::Hour),
    ("MI", Field::Minute),
    ("SS", Field::Second),
    ("MONTH", Field::MonthName),
    ("MON", Field::MonthName),
    ("DAY", Field::Weekday),
    ("DY", Field::Weekday),
    ("MS", Field::Fraction),
    ("US", Field::Fraction),
    ("FF1", Field::Fraction),
    ("FF2", Field::Fraction),
    ("FF3", Field::Fraction),
    ("FF4", Field::Fraction),
    ("FF5", Field::Fraction),
    ("FF6", Field::Fraction),
    ("AM", Field::Meridiem),
    ("PM", Field::Meridiem),
    ("A.M.", Field::Meridiem),
    ("P.M.", Field::Meridiem),
    ("TZH:TZM", Field::Offset),
    ("TZHTZM", Field::Offset),
    ("TZH", Field::Offset),
    ("TZ", Field::Offset),
    ("OF", Field::Offset),
    ("FM", Field::Modifier),
];

#[derive(Clone, Copy, PartialEq)]
enum Piece<'a> {
    Field(Field),
    Quoted(&'a [u8]),
    Byte(u8),
}

fn pieces(format: &str) -> impl Iterator<Item = Piece<'_>> {
    let mut at = Cursor(format.as_bytes());
    std::iter::from_fn(move || {
        let byte = at.peek()?;
        if byte.is_ascii_alphabetic()
            && let Some((_, field)) = FIELDS.iter().find(|(name, _)| at.word(name))
        {
            return Some(Piece::Field(*field));
        }
        at.0 = &at.0[1..];
        if byte != b'"' {
            return Some(Piece::Byte(byte));
        }
        let quoted = at.take_while(usize::MAX, |byte| *byte != b'"');
        at.one_of(b"\"");
        Some(Piece::Quoted(quoted))
    })
}

pub(super) fn validate(format: &str) -> Result<()> {
    let has = |fields: &[Field]| pieces(format).any(|piece| matches!(piece, Piece::Field(f) if fields.contains(&f)));
    let stray = pieces(format).any(|piece| matches!(piece, Piece::Byte(b) if b.is_ascii_alphabetic() && b != b'T'));
    if stray || !has(&[Field::Year, Field::ShortYear, Field::Hour]) {
        return Err(Fault::BadArgument.error(format!("\"{format}\" is not a date or time format")).hint(
            "Write it as for to_timestamp, such as 'DD.MM.YYYY HH24:MI', with a year or an hour. Put other letters in \
             double quotes.",
        ));
    }
    Ok(())
}

#[derive(Default)]
struct Fields {
    year: Option<u32>,
    month: Option<u32>,
    day: Option<u32>,
    day_of_year: Option<u32>,
    hour: Option<u32>,
    minute: u32,
    second: u32,
    fraction: Option<(u32, bool)>,
    afternoon: Option<bool>,
    offset: Option<i32>,
}

impl Fields {
    fn scan(text: &str, format: &str) -> Option<Fields> {
        let mut at = Cursor(text.as_bytes());
        let mut fields = Fields::default();
        for piece in pieces(format) {
            match piece {
                Piece::Field(field) => fields.take(field, &mut at)?,
                Piece::Quoted(bytes) => at.0 = at.0.strip_prefix(bytes)?,
                Piece::Byte(b' ') => _ = at.blanks(),
                Piece::Byte(byte) => _ = at.one_of(&[byte])?,
            }
        }
        at.0.is_empty().then_some(fields)
    }

    fn take(&mut self, field: Field, at: &mut Cursor) -> Option<()> {
        match field {
            Field::Year => self.year = Some(at.exactly(4)?),
            Field::ShortYear => self.year = Some(moment::full_year(at.exactly(2)?)),
            Field::Month => self.month = Some(at.digits(2)?.0),
            Field::MonthName => self.month = Some(at.month()?),
            Field::Day => self.day = Some(at.digits(2)?.0),
            Field::DayOfYear => self.day_of_year = Some(at.digits(3)?.0),
            Field::Weekday => _ = at.weekday()?,
            Field::Hour => self.hour = Some(at.digits(2)?.0),
            Field::Minute => self.minute = at.digits(2)?.0,
            Field::Second => self.second = at.digits(2)?.0,
            Field::Fraction => self.fraction = Some(at.fraction()?),
            Field::Meridiem => self.afternoon = Some(at.meridiem()?),
            Field::Offset => self.offset = Some(at.offset()?),
            Field::Modifier => {}
        }
        Some(())
    }

    fn clock(&self, hour: u32) -> Option<Clock> {
        let (fraction, exact) = self.fraction.unwrap_or((0, true));
        let micros = moment::micros(hour, self.minute, self.second, fraction, self.afternoon)?;
        Some(Clock { micros, rounded: !exact, terse: false })
    }
}

pub(super) fn moment(text: &str, format: &str) -> Option<Moment<'static>> {
    let fields = Fields::scan(text, format)?;
    let year = fields.year?;
    let (month, day) = match fields.day_of_year {
        Some(day) => {
            use chrono::Datelike;
            chrono::NaiveDate::from_yo_opt(year as i32, day).map(|date| (date.month(), date.day()))?
        }
        None => (fields.month.unwrap_or(1), fields.day.unwrap_or(1)),
    };
    let clock = match fields.hour {
        Some(hour) => Some(fields.clock(hour)?),
        None => None,
    };
    Some(Moment { days: moment::days(year, month, day).ok()?, clock, offset: fields.offset, ..Moment::default() })
}

pub(super) fn time(text: &str, format: &str) -> Option<Clock> {
    let fields = Fields::scan(text, format).filter(|fields| fields.year.is_none() && fields.offset.is_none())?;
    fields.clock(fields.hour?)
}
