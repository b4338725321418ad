//! The time in a file's name.

use chrono::{Datelike, NaiveDate, NaiveDateTime, Timelike};
use etl_fetch::{Fault, Result};
use regex::Regex;

/// Longer spellings first. Each has its field (year to second) and its number of digits.
const TOKENS: [(&str, usize, usize); 8] = [
    ("YYYY", 0, 4),
    ("HH24", 3, 2),
    ("YY", 0, 2),
    ("MM", 1, 2),
    ("DD", 2, 2),
    ("HH", 3, 2),
    ("MI", 4, 2),
    ("SS", 5, 2),
];

pub struct NameFormat {
    text: String,
    regex: Regex,
    fields: Vec<usize>,
}

impl NameFormat {
    pub fn new(text: Option<&str>) -> Result<Self> {
        let text = text.unwrap_or("YYYY-MM-DD");
        let (mut pattern, mut fields, mut rest) = (String::new(), Vec::new(), text);
        while let Some(first) = rest.chars().next() {
            match TOKENS
                .iter()
                .find(|token| rest.get(..token.0.len()).is_some_and(|start| start.eq_ignore_ascii_case(token.0)))
            {
                Some(&(token, field, digits)) => {
                    pattern += &format!("([0-9]{{{digits}}})");
                    fields.push(field);
                    rest = &rest[token.len()..];
                }
                None => {
                    pattern += &regex::escape(first.encode_utf8(&mut [0; 4]).trim_matches('"'));
                    rest = &rest[first.len_utf8()..];
                }
            }
        }
        let mut sorted = fields.clone();
        sorted.sort_unstable();
        let regex = Regex::new(&format!("(?:^|[^0-9]){pattern}"))
            .ok()
            .filter(|_| !sorted.is_empty() && sorted.into_iter().eq(0..fields.len()));
        let invalid = || {
            let error = Fault::BadArgument.error(format!("invalid name_format \"{text}\""));
            error.hint("Use YYYY, MM, DD, HH24, MI and SS, each once and with none left out before the smallest, as in 'YYYY-MM-DD'.")
        };
        Ok(Self { text: text.into(), regex: regex.ok_or_else(invalid)?, fields })
    }

    /// A file's own name says more than its folder's.
    pub fn time_in(&self, path: &str) -> Result<NaiveDateTime> {
        let time = |found: regex::Captures| {
            let mut values = [0, 1, 1, 0, 0, 0];
            for (&field, digits) in self.fields.iter().zip(found.iter().skip(1).flatten()) {
                values[field] =
                    digits.as_str().parse::<u32>().ok()? + if field == 0 && digits.len() == 2 { 2000 } else { 0 };
            }
            from_fields(values)
        };
        let name = path.rsplit('/').next().unwrap_or(path);
        [name, path].into_iter().find_map(|text| self.regex.captures_iter(text).find_map(time)).ok_or_else(|| {
            Fault::BadFile
                .error(format!("the name of file \"{path}\" has no date as {}", self.text))
                .hint("Correct name_format, or leave such files out with pattern.")
        })
    }

    /// The time that the name of a file with rows of `time` would have.
    pub fn floor(&self, time: NaiveDateTime) -> NaiveDateTime {
        let mut values = [time.year() as u32, time.month(), time.day(), time.hour(), time.minute(), time.second()];
        values[self.fields.len()..].copy_from_slice(&[0, 1, 1, 0, 0, 0][self.fields.len()..]);
        from_fields(values).unwrap_or(time)
    }
}

fn from_fields([year, month, day, hour, minute, second]: [u32; 6]) -> Option<NaiveDateTime> {
    NaiveDate::from_ymd_opt(year as i32, month, day)?.and_hms_opt(hour, minute, second)
}
