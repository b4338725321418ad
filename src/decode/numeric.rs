//! Decimal digits to the stored form of `numeric`, byte for byte what its input function makes.

use etl_fetch::value::Decimal;

/// Room for 60 digits on each side of the point.
pub type Buffer = [u8; 2 + 2 * 30];

/// `None` for what needs rounding, does not fit `typmod`, or is long: the input function sees to those.
#[inline]
pub fn encode<'a>(decimal: &Decimal, typmod: i32, buffer: &'a mut Buffer) -> Option<&'a [u8]> {
    let (whole, fraction) = (decimal.whole.as_bytes(), decimal.fraction.as_bytes());
    let (precision, scale) = match typmod - 4 {
        ..0 => (i32::MAX, fraction.len() as i32),
        packed => (packed >> 16, ((packed & 0x7ff) ^ 1024) - 1024),
    };
    if fraction.len() as i32 > scale || scale > 60 || whole.len() > 60 || whole.len() as i32 > precision - scale {
        return None;
    }
    // Digits in base 10,000, counted from the point in both directions, with no zero at either end.
    let number = |digits: &[u8]| digits.iter().fold(0, |sum, digit| sum * 10 + u16::from(digit - b'0'));
    let padded = |digits: &[u8]| number(digits) * [1, 1000, 100, 10, 1][digits.len()];
    let mut weight = whole.len().div_ceil(4) as i16 - 1;
    let (mut length, mut kept) = (2, 2);
    for digit in whole.rchunks(4).rev().map(number).chain(fraction.chunks(4).map(padded)) {
        if digit == 0 && length == 2 {
            weight -= 1;
            continue;
        }
        buffer[length..length + 2].copy_from_slice(&digit.to_ne_bytes());
        length += 2;
        kept = if digit == 0 { kept } else { length };
    }
    let (weight, sign) = if kept == 2 { (0, 0) } else { (weight as u16 & 0x7f, u16::from(decimal.negative) << 13) };
    buffer[..2].copy_from_slice(&(0x8000 | sign | (scale as u16) << 7 | weight).to_ne_bytes());
    Some(&buffer[..kept])
}
