//! Numbers, as people and programs write them. No digit ever passes through a float.

use std::borrow::Cow;

use super::{Decimal, Doubt, Flaw, Reading, Type};
use crate::format::Kind;

const NOT_A_NUMBER: Flaw = Flaw::Invalid("it is not a number");
/// The most digits that a numeric holds before and after its point.
const MAX_WHOLE: i64 = 131_072;
const MAX_FRACTION: i64 = 16_383;
/// Greater exponents are not written out, or a short text could take much memory.
const MAX_SHIFT: i32 = 400;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Number<'a> {
    negative: bool,
    /// With its thousands marks, if `grouped`.
    whole: &'a str,
    fraction: &'a str,
    exponent: Option<i32>,
    pub grouped: bool,
    /// Spelled as codes are, which a created column must keep: 007, +49, 1E2, 192.168.100.200.
    codelike: bool,
    /// Whole, with plain spaces for thousands marks: a telephone number, unless the column has other marks.
    pub spaced: bool,
}

/// The usual whole number: up to 18 digits, and no leading zero.
#[inline]
pub(super) fn plain_integer(text: &str) -> Option<i64> {
    let (negative, digits) = match text.as_bytes() {
        [b'-', digits @ ..] => (true, digits),
        digits => (false, digits),
    };
    if digits.is_empty() || digits.len() > 18 || (digits[0] == b'0' && digits.len() > 1) {
        return None;
    }
    let mut value = 0;
    for digit in digits {
        let digit = digit.wrapping_sub(b'0');
        if digit > 9 {
            return None;
        }
        value = value * 10 + i64::from(digit);
    }
    Some(if negative { -value } else { value })
}

#[inline]
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// Reads a cell by the column's decimal mark. Without one, only plain numbers are read, so that the values of a column
/// are never read by different rules.
#[inline]
pub(super) fn scan_cell(text: &str, kind: Kind, mark: Option<char>) -> Reading<Number<'_>> {
    let mark = if kind.is_spelled() { mark } else { Some('.') };
    let number = scan(text, mark.unwrap_or('.'));
    match (number, mark) {
        (Some(number), None) if !needs_mark(text, kind, &number) => Ok(number),
        (Some(number), Some(_)) => Ok(number),
        (None, _) if scan(text, if mark == Some(',') { '.' } else { ',' }).is_none() => Err(NOT_A_NUMBER),
        (_, None) => Err(Flaw::Unsettled(Doubt::DecimalMark)),
        (None, Some(',')) => Err(Flaw::Invalid("the decimal_mark that is set or settled for this column is a comma")),
        (None, Some(_)) => Err(Flaw::Invalid("the decimal_mark that is set or settled for this column is a point")),
    }
}

/// Whether a number that was read with a decimal point might have been meant otherwise.
#[inline]
pub(super) fn needs_mark(text: &str, kind: Kind, number: &Number) -> bool {
    (number.grouped && text.contains(','))
        || (kind == Kind::Regional && number.fraction.len() == 3 && scan(text, ',').is_some())
}

#[inline]
pub(super) fn scan(text: &str, mark: char) -> Option<Number<'_>> {
    let mut number = Number::default();
    let unsigned = match text.as_bytes() {
        [b'0'..=b'9', .., b'0'..=b'9'] | [b'0'..=b'9'] => text,
        _ => number.take_sign(text),
    };
    let (mut whole, mut rest) = split_digits(unsigned);
    if !rest.is_empty() && !rest.starts_with(mark) && !rest.starts_with(['e', 'E']) {
        (whole, rest) = unsigned.split_at(grouped_length(unsigned, whole.len())?);
        number.grouped = true;
        number.spaced = rest.is_empty() && whole.contains(' ');
        number.codelike |= text.parse::<std::net::Ipv4Addr>().is_ok();
    }
    number.whole = whole;
    number.codelike |= whole.len() > 1 && whole.starts_with('0');
    if let Some(after) = rest.strip_prefix(mark) {
        (number.fraction, rest) = split_digits(after);
        number.codelike |= number.fraction.is_empty();
    }
    if !rest.is_empty() {
        let exponent = rest.strip_prefix(['e', 'E']).filter(|_| !number.grouped)?;
        number.exponent = Some(exponent.parse().ok()?);
        number.codelike |= number.fraction.is_empty() && !exponent.starts_with(['+', '-']);
    }
    (!whole.is_empty() || !number.fraction.is_empty()).then_some(number)
}

/// The length of the digits and thousands marks that `text` starts with, given that of its first group.
fn grouped_length(text: &str, first: usize) -> Option<usize> {
    let mut rest = &text[first..];
    let mark = rest.chars().next().filter(|mark| ",. '’\u{a0}\u{202f}\u{2009}".contains(*mark))?;
    let (mut threes, mut twos) = (0, 0);
    while let Some(after) = rest.strip_prefix(mark) {
        let group;
        (group, rest) = split_digits(after);
        match group.len() {
            3 => threes += 1,
            // In India, all groups but the last have two digits.
            2 if mark == ',' && threes == 0 && first < 3 => twos += 1,
            _ => return None,
        }
    }
    let regular = threes > 0 && (twos == 0 || threes == 1);
    (regular && (1..=3).contains(&first) && !text.starts_with('0')).then_some(text.len() - rest.len())
}

impl<'a> Number<'a> {
    /// Notes a sign, or the brackets or trailing minus of accounts, and gives the rest.
    fn take_sign(&mut self, text: &'a str) -> &'a str {
        if let Some(rest) = text.strip_prefix(['-', '−']) {
            self.negative = true;
            return rest;
        }
        let owed = text.strip_suffix('-').or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        self.negative = owed.is_some();
        self.codelike = text.starts_with('+') || owed.is_some_and(|amount| !amount.contains(['.', ',']));
        owed.or(text.strip_prefix('+')).unwrap_or(text)
    }

    #[inline]
    fn whole_digits(&self) -> Cow<'a, str> {
        match self.grouped {
            true => self.whole.chars().filter(char::is_ascii_digit).collect(),
            false => self.whole.into(),
        }
    }

    /// `None` if it is too long to write out.
    #[inline]
    pub fn decimal(&self) -> Option<Decimal<'a>> {
        let (whole, fraction) = match self.exponent {
            None if !self.grouped => (self.whole.trim_start_matches('0').into(), self.fraction.into()),
            None => (self.whole_digits(), self.fraction.into()),
            Some(exponent) => self.shifted(exponent)?,
        };
        let negative = self.negative && !(whole.is_empty() && fraction.bytes().all(|digit| digit == b'0'));
        (whole.len() as i64 <= MAX_WHOLE && fraction.len() as i64 <= MAX_FRACTION).then_some(Decimal {
            negative,
            whole,
            fraction,
        })
    }

    fn shifted(&self, exponent: i32) -> Option<(Cow<'a, str>, Cow<'a, str>)> {
        if !(-MAX_SHIFT..=MAX_SHIFT).contains(&exponent) {
            return None;
        }
        let zeros = |count: isize| "0".repeat(count.max(0) as usize);
        let point = self.whole.len() as isize + exponent as isize;
        let behind = zeros(exponent as isize - self.fraction.len() as isize);
        let digits = [&zeros(-point), self.whole, self.fraction, &behind].concat();
        let (whole, fraction) = digits.split_at(point.max(0) as usize);
        Some((whole.trim_start_matches('0').to_owned().into(), fraction.to_owned().into()))
    }

    pub fn integer(&self) -> Reading<i64> {
        const TOO_GREAT: Flaw = Flaw::Invalid("it is out of range");
        let decimal = self.decimal().ok_or(TOO_GREAT)?;
        if decimal.fraction.bytes().any(|digit| digit != b'0') {
            return Err(Flaw::Invalid("it is not a whole number"));
        }
        let size = if decimal.whole.is_empty() { Ok(0) } else { decimal.whole.parse::<i128>() };
        size.ok().and_then(|size| i64::try_from(if decimal.negative { -size } else { size }).ok()).ok_or(TOO_GREAT)
    }

    /// In the spelling that Rust and PostgreSQL both read. `text` is what it was read from.
    #[inline]
    pub fn plain(&self, text: &'a str) -> Cow<'a, str> {
        let is_plain = |byte: u8| byte.is_ascii_digit() || matches!(byte, b'.' | b'-' | b'+' | b'e' | b'E');
        if !self.grouped && !text.ends_with('-') && text.bytes().all(is_plain) {
            return text.into();
        }
        let sign = if self.negative { "-" } else { "" };
        format!("{sign}0{}.{}e{}", self.whole_digits(), self.fraction, self.exponent.unwrap_or(0)).into()
    }

    /// The type that a created column needs for this value.
    #[inline]
    pub fn narrowest(&self, kind: Kind) -> Type {
        let shift = i64::from(self.exponent.unwrap_or(0));
        let fits = self.whole.len() as i64 + shift <= MAX_WHOLE && self.fraction.len() as i64 - shift <= MAX_FRACTION;
        if kind == Kind::Text || (self.codelike && kind.is_spelled()) || !fits {
            Type::Text
        } else if self.fraction.is_empty() && self.exponent.is_none() && self.integer().is_ok() {
            Type::Integer
        } else {
            Type::Numeric
        }
    }
}

/// PostgreSQL's spelling of a value that is not finite.
pub(super) fn special(text: &str) -> Option<&'static str> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    if unsigned.eq_ignore_ascii_case("inf") || unsigned.eq_ignore_ascii_case("infinity") {
        return Some(if text.starts_with('-') { "-Infinity" } else { "Infinity" });
    }
    text.eq_ignore_ascii_case("nan").then_some("NaN")
}
