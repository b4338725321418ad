//! A column of values, one a line. The first byte chooses their kind and what is known of their spelling.

#![no_main]

#[path = "../../fetch/tests/formats/laws.rs"]
#[expect(dead_code, reason = "each target holds to some of the laws")]
mod laws;

use etl_fetch::format::{Cell, Kind};
use etl_fetch::names::{match_key, snake_case};
use etl_fetch::value::{DateOrder, Spelling};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, bytes @ ..] = input else { return };
    let Ok(text) = str::from_utf8(bytes) else { return };
    let bits = |shift: u8| usize::from(choice >> shift & 3);
    let mut lines = text.split('\n');
    let known = Spelling {
        date_order: [None, Some(DateOrder::Dmy), Some(DateOrder::Mdy), Some(DateOrder::Ymd)][bits(0)],
        decimal_mark: [None, None, Some('.'), Some(',')][bits(2)],
        formats: lines.by_ref().take(usize::from(bits(4) == 3)).map(String::from).collect(),
        known_as: None,
    };
    let kind = [Kind::Typed, Kind::Typed, Kind::Regional, Kind::Text][bits(6)];
    if known.validate().is_ok() {
        laws::profile_holds(&lines.map(|text| Cell { kind, text }).collect::<Vec<_>>(), &known);
    }
    let name = snake_case(text);
    assert!((1..=63).contains(&name.len()) && !match_key(&name).is_empty());
});
