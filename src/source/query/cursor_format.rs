//! How an API writes the values of its cursor, and takes one back.

use chrono::{DateTime, SecondsFormat, TimeDelta};
use etl_fetch::format::{Cell, Kind, excerpt};
use etl_fetch::value::{self, Spelling, Type, Value};
use etl_fetch::{Fault, Result};

use super::cursor::{ALL, DAY, SECOND, Span, WRITABLE};
use crate::pg::{Column, Val, oid, sql};
use crate::spec::Api;

/// From 1970 to 2000, which PostgreSQL counts from.
const EPOCH: i64 = 946_684_800 * SECOND;

pub enum CursorFormat {
    /// With a zone.
    Iso,
    Http,
    /// Since 1970, in units of so many microseconds.
    Epoch(i64),
    Integer,
    /// With no zone: the pattern that it is written in, and what values are read by besides the usual spellings.
    Pattern(String, Spelling),
}

impl CursorFormat {
    pub fn of(api: &Api) -> Result<Self> {
        let reader = api.app.reader();
        let (given, own) = (api.cursor_format.as_deref().or(reader.cursor_format()), reader.time_pattern());
        Ok(match (given, own.or(given)) {
            (Some("integer"), _) => Self::Integer,
            (_, None) => Self::Iso,
            (_, Some("http")) => Self::Http,
            (_, Some("epoch")) => Self::Epoch(SECOND),
            (_, Some("epoch_ms")) => Self::Epoch(1000),
            (_, Some(pattern)) => {
                let spelling =
                    Spelling { formats: given.into_iter().map(String::from).collect(), ..Spelling::default() };
                if spelling.validate().is_err() || !given.unwrap_or(pattern).to_uppercase().contains("YY") {
                    let error =
                        Fault::BadArgument.error(format!("invalid cursor_format \"{}\"", given.unwrap_or_default()));
                    return Err(error.hint(HINT));
                }
                Self::Pattern(pattern.into(), spelling)
            }
        })
    }

    /// The least step that a bound can be written in.
    fn unit(&self) -> i64 {
        match self {
            Self::Integer => 1,
            Self::Pattern(pattern, _) => {
                let units = [("SS", SECOND), ("MI", 60 * SECOND), ("HH", 3600 * SECOND)];
                units
                    .into_iter()
                    .find(|(field, _)| pattern.to_uppercase().contains(field))
                    .map_or(DAY, |(_, unit)| unit)
            }
            _ => SECOND,
        }
    }

    pub fn column(&self, name: &str) -> Column {
        Column::new(
            name,
            match self {
                Self::Integer => oid::INT8,
                Self::Pattern(..) if self.unit() == DAY => oid::DATE,
                Self::Pattern(..) => oid::TIMESTAMP,
                _ => oid::TIMESTAMPTZ,
            },
        )
    }

    /// As a value of `column`. Under a pattern, a time with a zone is put on the clock of `zone`.
    pub fn read(&self, name: &str, text: &str, zone: chrono_tz::Tz) -> Result<Val<'static>> {
        let moment =
            |spelling: &Spelling| match value::read(Cell { kind: Kind::Typed, text }, Type::TimestampTz, spelling) {
                Ok(Value::Timestamp { micros, offset }) => Some((micros, offset.map(|east| i64::from(east) * SECOND))),
                _ => None,
            };
        let on_clock = |micros: i64| {
            let local = DateTime::from_timestamp_micros(micros + EPOCH)?.with_timezone(&zone).naive_local();
            Some(local.and_utc().timestamp_micros() - EPOCH)
        };
        let word = match self {
            Self::Integer => text.parse().ok(),
            Self::Epoch(unit) => {
                let micros = text.parse::<f64>().ok().map(|number| number * *unit as f64);
                micros
                    .filter(|micros| (WRITABLE.from as f64..WRITABLE.until as f64).contains(micros))
                    .map(|micros| micros.round() as i64 - EPOCH)
            }
            Self::Iso | Self::Http => moment(&Spelling::default()).and_then(|(micros, east)| Some(micros - east?)),
            Self::Pattern(_, spelling) => moment(spelling)
                .and_then(|(micros, east)| east.map_or(Some(micros), |east| on_clock(micros - east)))
                .map(|micros| if self.unit() == DAY { micros.div_euclid(DAY) } else { micros }),
        };
        word.map(Val::word).ok_or_else(|| {
            let expected = match self {
                Self::Iso | Self::Http => "a time with a zone",
                Self::Epoch(_) | Self::Integer => "a number that fits cursor_format",
                Self::Pattern(..) => "a time that fits cursor_format",
            };
            Fault::BadRow
                .error(format!("cursor \"{name}\" has \"{}\", which is not {expected}", excerpt(text)))
                .hint(HINT)
        })
    }

    /// Bounds that leave out nothing of `span`, however the API rounds them and whether or not it includes them.
    pub fn around(&self, Span { from, until }: Span) -> [Option<String>; 2] {
        // A lookback may reach below the first id, and an API may refuse a negative one.
        let Span { from: least, until: most } =
            if matches!(self, Self::Integer) { Span { from: -1, ..ALL } } else { WRITABLE };
        let unit = self.unit();
        [
            (from > least + unit).then(|| self.write(from - unit)),
            (until < most - unit).then(|| self.write(until + unit)),
        ]
    }

    fn write(&self, position: i64) -> String {
        let time = || DateTime::UNIX_EPOCH + TimeDelta::microseconds(position.clamp(WRITABLE.from, WRITABLE.until));
        match self {
            Self::Integer => position.to_string(),
            Self::Epoch(unit) => position.div_euclid(*unit).to_string(),
            Self::Iso => time().to_rfc3339_opts(SecondsFormat::Secs, true),
            Self::Http => time().format("%a, %d %b %Y %T GMT").to_string(),
            Self::Pattern(pattern, _) => {
                let on_clock = if has_zone(pattern) { "$1::timestamptz" } else { "$1::timestamp" };
                sql(format!("SELECT to_char({on_clock}, $2)")).privileged().arg(time().naive_utc()).arg(pattern).value()
            }
        }
    }
}

fn has_zone(pattern: &str) -> bool {
    ["TZ", "OF"].iter().any(|field| pattern.to_uppercase().contains(field))
}

const HINT: &str =
    "Set cursor_format to 'integer', 'epoch', 'epoch_ms' or 'http', or to a pattern such as 'YYYY-MM-DD HH24:MI:SS'.";
