//! Writes binary dates and times in the spelling of PostgreSQL's ISO style.

use std::fmt::Write;

use chrono::{Datelike, NaiveDate};

pub(super) const DAY_SECONDS: i64 = 86_400;

#[inline]
fn two_digits(out: &mut String, before: Option<char>, value: u32) {
    out.extend(before);
    out.push(char::from(b'0' + (value / 10 % 10) as u8));
    out.push(char::from(b'0' + (value % 10) as u8));
}

/// A date, given in days since 1970, and after it whatever `rest` writes. Past the calendar's ends it is infinite, as
/// those who write such dates mean it.
#[inline]
pub(super) fn date_and(out: &mut String, days: i64, rest: impl FnOnce(&mut String)) {
    let Some(date) = i32::try_from(days).ok().and_then(NaiveDate::from_epoch_days) else {
        return out.push_str(if days < 0 { "-infinity" } else { "infinity" });
    };
    let (is_common_era, year) = date.year_ce();
    if year > 9999 {
        out.push_str(itoa::Buffer::new().format(year / 10_000));
    }
    two_digits(out, None, year / 100);
    two_digits(out, None, year);
    two_digits(out, Some('-'), date.month());
    two_digits(out, Some('-'), date.day());
    rest(out);
    if !is_common_era {
        out.push_str(" BC");
    }
}

/// A time of day, or a span of any number of hours.
#[inline]
pub(super) fn time(out: &mut String, seconds: u64, nanos: u32) {
    if seconds >= 360_000 {
        out.push_str(itoa::Buffer::new().format(seconds / 360_000));
    }
    let seconds = (seconds % 360_000) as u32;
    two_digits(out, None, seconds / 3600);
    two_digits(out, Some(':'), seconds / 60 % 60);
    two_digits(out, Some(':'), seconds % 60);
    if nanos > 0 {
        let _ = write!(out, ".{nanos:09}");
        out.truncate(out.trim_end_matches('0').len());
    }
}

#[inline]
pub(super) fn timestamp(out: &mut String, seconds: i64, nanos: u32, is_utc: bool) {
    date_and(out, seconds.div_euclid(DAY_SECONDS), |out| {
        out.push(' ');
        time(out, seconds.rem_euclid(DAY_SECONDS) as u64, nanos);
        if is_utc {
            out.push_str("+00");
        }
    });
}
