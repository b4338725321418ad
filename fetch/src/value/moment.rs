//! Dates and times, as people and programs write them.

use chrono::NaiveDate;

use super::cursor::Cursor;
use super::{DateOrder, Doubt, Flaw, Reading, Type, pattern};

pub(super) const DAY: i64 = 86_400_000_000;
const NOT_A_DATE: Flaw = Flaw::Invalid("it is not a date in a known spelling");
pub(super) const OTHER_ORDER: Flaw =
    Flaw::Invalid("it goes against the date_order that is set or settled for this column");
pub(super) const NOT_A_TIME: Flaw = Flaw::Invalid("it is not a time of day");
/// From 1970-01-01 to 2000-01-01.
const EPOCH_DAYS: i32 = 10_957;

/// Abbreviations that mean one offset the world over. CST and IST, for two, do not.
const ZONES: [&str; 24] = [
    "EST", "EDT", "CDT", "MST", "MDT", "PST", "PDT", "AKST", "AKDT", "HST", "WET", "BST", "CET", "CEST", "MEZ", "MESZ",
    "EET", "EEST", "JST", "KST", "AEST", "AEDT", "NZST", "NZDT",
];

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Clock {
    pub micros: i64,
    /// It had digits past microseconds.
    pub rounded: bool,
    /// It could as well be a score or a ratio, as 3:10 could.
    pub terse: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moment<'a> {
    /// Since 2000-01-01.
    pub days: i32,
    pub clock: Option<Clock>,
    pub offset: Option<i32>,
    /// A zone that only PostgreSQL can look up.
    pub zone: Option<&'a str>,
    pub form: Form,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Form {
    /// ISO 8601, or a format that the user gave.
    #[default]
    Standard,
    /// Another spelling that is plainly a date.
    Usual,
    /// A spelling that was read by the date order.
    Ordered,
    /// A spelling with a two-digit year, which is read only once the date order is known.
    ShortYear,
    /// A date only if the column is known to hold dates, as 20250301 and 1.2.10 are.
    Codelike,
}

impl Moment<'_> {
    /// The type that a created column needs for this value.
    #[inline]
    pub fn narrowest(&self, standard_only: bool) -> Type {
        let foreign = self.form == Form::Codelike || (standard_only && self.form != Form::Standard);
        match self.clock {
            _ if foreign || self.zone.is_some() => Type::Text,
            None => Type::Date,
            Some(clock) if clock.rounded => Type::Text,
            Some(_) if self.offset.is_some() => Type::TimestampTz,
            Some(_) => Type::Timestamp,
        }
    }

    #[inline]
    pub fn micros(&self) -> i64 {
        i64::from(self.days) * DAY + self.clock.map_or(0, |clock| clock.micros)
    }

    /// In ISO spelling, with the zone's name.
    pub fn spell_in(&self, zone: &str) -> String {
        let since_1970 = self.micros() + i64::from(EPOCH_DAYS) * DAY;
        let local = chrono::DateTime::from_timestamp_micros(since_1970).unwrap_or_default().naive_utc();
        format!("{} {zone}", local.to_string().trim_start_matches('+'))
    }
}

#[inline]
pub(super) fn days(year: u32, month: u32, day: u32) -> Reading<i32> {
    match NaiveDate::from_ymd_opt(year as i32, month, day) {
        Some(date) if year > 0 => Ok(date.to_epoch_days() - EPOCH_DAYS),
        _ => Err(Flaw::Invalid("the calendar has no such day")),
    }
}

/// As in PostgreSQL, a leap second runs into the next minute, and 24:00:00 ends the day.
#[inline]
pub(super) fn micros(hour: u32, minute: u32, second: u32, fraction: u32, afternoon: Option<bool>) -> Option<i64> {
    let hour = match afternoon {
        Some(_) if hour > 12 => return None,
        Some(afternoon) => hour % 12 + 12 * u32::from(afternoon),
        None => hour,
    };
    let micros = i64::from(hour * 3600 + minute * 60 + second) * 1_000_000 + i64::from(fraction);
    (minute < 60 && second <= 60 && micros <= DAY).then_some(micros)
}

/// The century that PostgreSQL gives a two-digit year.
pub(super) fn full_year(year: u32) -> u32 {
    year + if year < 70 { 2000 } else { 1900 }
}

/// Reads a date, with or without a time.
#[inline]
pub(super) fn scan<'a>(text: &'a str, order: Option<DateOrder>, formats: &[String]) -> Reading<Moment<'a>> {
    if let Some(moment) = formats.iter().find_map(|format| pattern::moment(text, format)) {
        return Ok(moment);
    }
    let mut at = Cursor(text.as_bytes());
    let date = match *at.0 {
        [a, b, c, d, b'-', e, f, b'-', g, h, ref rest @ ..]
            if let Some([c, y, m, d]) = pairs([a, b, c, d, e, f, g, h]) =>
        {
            at.0 = rest;
            days(c * 100 + y, m, d).map(|days| (days, Form::Standard))
        }
        [a, b, mark @ (b'.' | b'/'), c, d, again, e, f, g, h, ref rest @ ..]
            if let (Some([first, second, c, y]), Some(order @ (DateOrder::Dmy | DateOrder::Mdy))) =
                (pairs([a, b, c, d, e, f, g, h]), order)
                && again == mark =>
        {
            at.0 = rest;
            let (day, month) = if order == DateOrder::Dmy { (first, second) } else { (second, first) };
            ordered(c * 100 + y, month, day)
        }
        _ => date(&mut at, order).ok_or(NOT_A_DATE)?,
    };
    let mut moment = Moment::default();
    if !at.0.is_empty() {
        time_after_date(text, at, &mut moment)?;
    }
    (moment.days, moment.form) = date?;
    Ok(moment)
}

/// A date whose month was told from its day by the date order.
#[inline]
fn ordered(year: u32, month: u32, day: u32) -> Reading<(i32, Form)> {
    match days(year, month, day) {
        Ok(days) => Ok((days, if day == month { Form::Usual } else { Form::Ordered })),
        Err(flaw) => days(year, day, month).map_or(Err(flaw), |_| Err(OTHER_ORDER)),
    }
}

/// Eight digits as four two-digit numbers.
#[inline]
fn pairs(digits: [u8; 8]) -> Option<[u32; 4]> {
    const ONES: u64 = u64::MAX / 255;
    let values = u64::from_le_bytes(digits) ^ (ONES * 0x30);
    if (values | values.wrapping_add(ONES * 6)) & (ONES * 0xf0) != 0 {
        return None;
    }
    let pairs = values * 10 + (values >> 8);
    Some([0, 16, 32, 48].map(|shift| u32::from((pairs >> shift) as u8)))
}

/// Takes a date in any other spelling. `None` if it does not have the shape of one.
fn date(at: &mut Cursor, order: Option<DateOrder>) -> Option<Reading<(i32, Form)>> {
    let Some((first, first_count)) = at.digits(8) else { return date_after_word(at, order) };
    if first_count == 8 {
        return Some(days(first / 10_000, first / 100 % 100, first % 100).map(|days| (days, Form::Codelike)));
    }
    let mut numeric = *at;
    if let Some(mark) = numeric.one_of(b"/.-")
        && let Some((second, second_count)) = spaced_digits(&mut numeric, 2)
        && numeric.one_of(&[mark]).is_some()
        && let Some((third, third_count)) = spaced_digits(&mut numeric, 4)
    {
        *at = numeric;
        // Version numbers have dots, and no leading zeros.
        let form = if mark == b'.' && first_count.min(second_count) < 2 { Form::Codelike } else { Form::ShortYear };
        let (year, month, day, form) = match (first_count, third_count, order) {
            (4, 1 | 2, _) => (first, second, third, if form == Form::ShortYear { Form::Usual } else { form }),
            (1 | 2, 4, _) if first == second => (third, second, first, Form::Usual),
            (1 | 2, 4, Some(DateOrder::Dmy)) => return Some(ordered(third, second, first)),
            (1 | 2, 4, Some(DateOrder::Mdy)) => return Some(ordered(third, first, second)),
            (1 | 2, 4, Some(DateOrder::Ymd)) => return Some(Err(OTHER_ORDER)),
            (1 | 2, 4, None) => {
                return Some(
                    days(third, first.min(second), first.max(second)).and(Err(Flaw::Unsettled(Doubt::DateOrder))),
                );
            }
            (1 | 2, 2, Some(DateOrder::Dmy)) => (full_year(third), second, first, form),
            (1 | 2, 2, Some(DateOrder::Mdy)) => (full_year(third), first, second, form),
            (2, 1 | 2, Some(DateOrder::Ymd)) => (full_year(first), second, third, form),
            (1 | 2, 2, None) => return Some(Err(Flaw::Unsettled(Doubt::ShortYear))),
            _ => return None,
        };
        return Some(days(year, month, day).map(|days| (days, form)));
    }
    skip_ordinal(at);
    gap(at);
    let month = at.month()?;
    gap(at);
    let (last, last_count) = at.digits(4)?;
    match (first_count, last_count) {
        (4, 1 | 2) => named_month((first, 4), month, last, order),
        (2, 2) if order == Some(DateOrder::Ymd) => named_month((first, 2), month, last, order),
        (1 | 2, _) => named_month((last, last_count), month, first, order),
        _ => None,
    }
}

#[inline]
fn spaced_digits(at: &mut Cursor, most: usize) -> Option<(u32, usize)> {
    at.one_of(b" ");
    at.digits(most)
}

/// Takes "March 5th, 2025", or any date after the name of a weekday.
fn date_after_word(at: &mut Cursor, order: Option<DateOrder>) -> Option<Reading<(i32, Form)>> {
    if at.weekday().is_some() {
        gap(at);
        if at.peek()?.is_ascii_digit() {
            return date(at, order);
        }
    }
    let month = at.month()?;
    gap(at);
    let (day, _) = at.digits(2)?;
    skip_ordinal(at);
    gap(at).then_some(())?;
    named_month(at.digits(4)?, month, day, order)
}

fn named_month(year: (u32, usize), month: u32, day: u32, order: Option<DateOrder>) -> Option<Reading<(i32, Form)>> {
    let (year, form) = match year {
        (year, 4) => (year, Form::Usual),
        (year, 2) if order.is_some() => (full_year(year), Form::ShortYear),
        (_, 2) => return Some(Err(Flaw::Unsettled(Doubt::ShortYear))),
        _ => return None,
    };
    Some(days(year, month, day).map(|days| (days, form)))
}

fn skip_ordinal(at: &mut Cursor) {
    let _ = ["st", "nd", "rd", "th"].iter().any(|suffix| at.word(suffix));
}

fn gap(at: &mut Cursor) -> bool {
    !at.take_while(3, |byte| b" ,./-".contains(byte)).is_empty()
}

#[inline]
fn time_after_date<'a>(text: &'a str, mut at: Cursor<'a>, moment: &mut Moment<'a>) -> Reading<()> {
    const BAD_TIME: Flaw = Flaw::Invalid("what follows the date is not a time of day");
    let marked = at.one_of(b"Tt").is_some();
    if !marked {
        at.one_of(b",");
        at.blanks().then_some(()).ok_or(NOT_A_DATE)?;
        at.word("at ");
    }
    moment.clock = Some(clock(&mut at, marked).ok_or(BAD_TIME)?);
    let spaced = at.blanks();
    let zone = at.0;
    if zone.is_empty() {
        return Ok(());
    }
    moment.offset = at.offset().filter(|_| at.0.is_empty() || at.0 == b" UTC");
    if moment.offset.is_none() {
        let zone = &text[text.len() - zone.len()..];
        let is_place = zone.contains('/') && zone.bytes().all(|b| b.is_ascii_alphabetic() || b"/_-".contains(&b));
        if !(spaced && (is_place || ZONES.contains(&zone))) {
            return Err(Flaw::Invalid("what follows the time is not an offset, or a zone with only one meaning"));
        }
        moment.zone = Some(zone);
    }
    Ok(())
}

/// Takes a time of day. It may lack its colons if `compact`.
#[inline]
fn clock(at: &mut Cursor, compact: bool) -> Option<Clock> {
    let (hour, minute, second, short_hour) = match *at.0 {
        [a, b, b':', c, d, b':', e, f, ref rest @ ..] => {
            let [hour, minute, second, _] = pairs([a, b, c, d, e, f, b'0', b'0'])?;
            at.0 = rest;
            (hour, Some(minute), Some(second), false)
        }
        _ => {
            let (hour, count) = at.digits(2)?;
            let mut part = || {
                let follows = at.one_of(b":").is_some() || (compact && at.peek().is_some_and(|b| b.is_ascii_digit()));
                if follows { at.exactly(2).map(Some) } else { Some(None) }
            };
            (hour, part()?, part()?, count == 1)
        }
    };
    let (fraction, exact) = if second.is_some() && at.one_of(b".,").is_some() { at.fraction()? } else { (0, true) };
    let mut afternoon = None;
    if !matches!(at.peek(), None | Some(b'+' | b'-' | b'Z')) {
        let mut ahead = *at;
        ahead.blanks();
        afternoon = ahead.meridiem().inspect(|_| *at = ahead);
    }
    let minute = minute.or(afternoon.map(|_| 0))?;
    Some(Clock {
        micros: micros(hour, minute, second.unwrap_or(0), fraction, afternoon)?,
        rounded: !exact,
        terse: short_hour && second.is_none() && afternoon.is_none(),
    })
}

/// Reads a time of day that stands alone.
#[inline]
pub(super) fn scan_time(text: &str, formats: &[String]) -> Option<Clock> {
    formats.iter().find_map(|format| pattern::time(text, format)).or_else(|| {
        let mut at = Cursor(text.as_bytes());
        clock(&mut at, false).filter(|_| at.0.is_empty())
    })
}

/// Whether this is one of PostgreSQL's own spellings for a date outside the years 1 to 9999.
pub(super) fn is_far(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let before_christ = text.strip_suffix(" BC");
    let mut at = Cursor(before_christ.unwrap_or(text).as_bytes());
    let mut is_iso = || {
        let (_, year_digits) = at.digits(7)?;
        for _ in 0..2 {
            at.one_of(b"-")?;
            at.exactly(2)?;
        }
        Some(year_digits > 4 || (year_digits == 4 && before_christ.is_some()))
    };
    unsigned.eq_ignore_ascii_case("infinity")
        || (is_iso() == Some(true) && at.0.iter().all(|byte| byte.is_ascii_digit() || b" :.+-".contains(byte)))
}
