//! The value that a cell shows, from the double that it stores.

use std::fmt::Write;

use calamine::DataRef;

use crate::format::Kind;
use crate::format::spell::{self, DAY_SECONDS};

/// What the format of a cell says about its value, beyond what the library makes of it.
#[derive(Clone, Debug, Default)]
pub(super) struct Look {
    /// A format such as 00000 or 000-00-0000, which makes a code of a number.
    mask: Option<String>,
    has_date: bool,
}

impl Look {
    pub fn of(format: &str) -> Look {
        let section = format.split(';').next().unwrap_or_default();
        let mask = section.replace(['\\', '"'], "");
        let is_mask =
            (2..=32).contains(&mask.len()) && mask.starts_with('0') && mask.bytes().all(|byte| b"0-".contains(&byte));
        Look { mask: is_mask.then_some(mask), has_date: section.contains(['y', 'Y']) }
    }
}

/// Writes the text of a cell to `out`, which is empty.
pub(super) fn cell(value: &DataRef, look: &Look, is_1904: bool, out: &mut String) -> Kind {
    let (kind, text) = match value {
        DataRef::Empty => (Kind::Null, ""),
        DataRef::String(text) => (Kind::Regional, text.as_str()),
        DataRef::SharedString(text) => (Kind::Regional, *text),
        DataRef::Bool(value) => (Kind::Bool, if *value { "true" } else { "false" }),
        DataRef::Int(value) => return masked(*value as f64, look, out),
        DataRef::Float(value) => return masked(*value, look, out),
        DataRef::DateTime(value) if value.is_duration() => return span(value.as_f64() * DAY_SECONDS as f64, out),
        DataRef::DateTime(value) => return serial(value.as_f64(), look, is_1904, out),
        DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => return iso(text, out),
        DataRef::Error(error) => {
            let _ = write!(out, "{error}");
            (Kind::Error, "")
        }
    };
    out.push_str(text);
    kind
}

fn masked(value: f64, look: &Look, out: &mut String) -> Kind {
    let kind = number(value, out);
    let Some(mask) = look.mask.as_ref().filter(|_| out.bytes().all(|byte| byte.is_ascii_digit())) else { return kind };
    let plain = std::mem::take(out);
    let mut digits = plain.chars().rev();
    let mut code: Vec<char> =
        mask.chars().rev().map(|c| if c == '0' { digits.next().unwrap_or(c) } else { c }).collect();
    code.extend(digits);
    out.extend(code.iter().rev());
    if *out == plain { kind } else { Kind::Regional }
}

/// A sheet shows 15 digits, so that 0.1 + 0.2 is 0.3. A whole number that a double holds exactly keeps all of its own.
pub(super) fn number(value: f64, out: &mut String) -> Kind {
    if !value.is_finite() {
        return error("#NUM!", out);
    }
    if value.fract() == 0.0 && value.abs() <= (1u64 << 53) as f64 {
        out.push_str(itoa::Buffer::new().format(value as i64));
    } else {
        let shown = format!("{value:.14e}").parse().ok().filter(|shown: &f64| shown.is_finite());
        let _ = write!(out, "{}", shown.unwrap_or(value));
    }
    Kind::Number
}

fn error(text: &str, out: &mut String) -> Kind {
    out.push_str(text);
    Kind::Error
}

/// A sheet shows time to the millisecond, and stores it no better than to some microseconds.
fn to_millisecond(seconds: f64) -> (i64, u32) {
    let millis = (seconds * 1000.0).round() as i64;
    (millis.div_euclid(1000), millis.rem_euclid(1000) as u32 * 1_000_000)
}

/// A time of day if it is under a day, else hours, minutes and seconds as an interval reads them.
pub(super) fn span(seconds: f64, out: &mut String) -> Kind {
    let (whole, nanos) = to_millisecond(seconds.abs());
    out.push_str(if seconds < 0.0 { "-" } else { "" });
    spell::time(out, whole as u64, nanos);
    if seconds >= 0.0 && whole < DAY_SECONDS { Kind::Time } else { Kind::Regional }
}

fn serial(days: f64, look: &Look, is_1904: bool, out: &mut String) -> Kind {
    // In days since 1970. Excel counts a 29 February 1900, which there never was.
    let epoch = match days {
        _ if !(-693_593.0..2_958_466.0).contains(&days) => return error("########", out),
        0.0..1.0 if !(is_1904 && look.has_date) => return span(days * DAY_SECONDS as f64, out),
        _ if is_1904 => -24_107,
        1.0..60.0 => -25_568,
        60.0..61.0 => return error("1900-02-29", out),
        _ => -25_569,
    };
    let (seconds, nanos) = to_millisecond(days * DAY_SECONDS as f64);
    moment(seconds + epoch * DAY_SECONDS, nanos, out)
}

fn moment(seconds: i64, nanos: u32, out: &mut String) -> Kind {
    if seconds % DAY_SECONDS == 0 && nanos == 0 {
        spell::date_and(out, seconds / DAY_SECONDS, |_| ());
        return Kind::Date;
    }
    spell::timestamp(out, seconds, nanos, false);
    Kind::Timestamp
}

/// A date that is stored in ISO spelling.
pub(super) fn iso(text: &str, out: &mut String) -> Kind {
    use chrono::SubsecRound;
    match text.parse::<chrono::NaiveDateTime>().ok().filter(|_| text.starts_with(|c: char| c.is_ascii_digit())) {
        Some(stored) => {
            let shown = stored.round_subsecs(3).and_utc();
            moment(shown.timestamp(), shown.timestamp_subsec_nanos() % 1_000_000_000, out)
        }
        None => {
            out.push_str(text);
            Kind::Regional
        }
    }
}
