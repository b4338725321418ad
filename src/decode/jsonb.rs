//! JSON text to the stored form of `jsonb`, byte for byte what its input function makes.
//!
//! A container is a count, an entry for each child, and then the children. An entry has the child's type and its
//! length, or in every 32nd its end. An object has all its keys first, the shortest first.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;

use etl_fetch::value::Decimal;
use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::numeric;

const SCALAR: u32 = 1 << 28;
const OBJECT: u32 = 2 << 28;
const ARRAY: u32 = 4 << 28;
const HAS_END: u32 = 8 << 28;
/// The types of children.
const STRING: u32 = 0;
const NUMERIC: u32 = 1 << 28;
const FALSE: u32 = 2 << 28;
const TRUE: u32 = 3 << 28;
const NULL: u32 = 4 << 28;
const CONTAINER: u32 = 5 << 28;

/// Each level reads its text again.
const MOST_DEPTH: usize = 12;
/// The stored form is at most ten times as long, and so within the 28 bits of a length.
const MOST_BYTES: usize = 16 << 20;

/// `None` for what is invalid, deep or long, or has an exponent: the input function sees to those.
pub fn encode(text: &str, take: impl FnOnce(&[u8])) -> Option<()> {
    thread_local!(static OUT: RefCell<Vec<u8>> = RefCell::default());
    let text = Some(text.trim_matches([' ', '\t', '\n', '\r'])).filter(|text| text.len() <= MOST_BYTES)?;
    OUT.with_borrow_mut(|out| {
        out.clear();
        if text.starts_with(['{', '[']) {
            value(text, 0, out)?;
        } else {
            let scalar: &RawValue = serde_json::from_str(text).ok()?;
            container(ARRAY | SCALAR | 1, 1, out, |_, out| value(scalar.get(), 0, out))?;
        }
        take(out);
        Some(())
    })
}

/// Gives the type. A scalar is known to be valid.
fn value(text: &str, depth: usize, out: &mut Vec<u8>) -> Option<u32> {
    match text.as_bytes()[0] {
        _ if depth > MOST_DEPTH => None,
        b'{' => {
            let Pairs(mut pairs) = serde_json::from_str(text).ok()?;
            // One key twice is left to the input function, which checks both values and keeps the later.
            pairs.sort_unstable_by(|(Text(a), _), (Text(b), _)| (a.len(), a).cmp(&(b.len(), b)));
            pairs.windows(2).all(|two| two[0].0.0 != two[1].0.0).then_some(())?;
            container(OBJECT | pairs.len() as u32, 2 * pairs.len(), out, |at, out| match pairs.get(at) {
                Some((key, _)) => string(key, out),
                None => value(pairs[at - pairs.len()].1.get(), depth + 1, out),
            })
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            container(ARRAY | items.len() as u32, items.len(), out, |at, out| value(items[at].get(), depth + 1, out))
        }
        b'"' if text.contains('\\') => string(&serde_json::from_str(text).ok()?, out),
        b'"' => string(&Text(text[1..text.len() - 1].into()), out),
        b't' => Some(TRUE),
        b'f' => Some(FALSE),
        b'n' => Some(NULL),
        _ => number(text, out),
    }
}

fn container(
    header: u32,
    children: usize,
    out: &mut Vec<u8>,
    child: impl Fn(usize, &mut Vec<u8>) -> Option<u32>,
) -> Option<u32> {
    start_word(header, out);
    let entries = out.len();
    out.resize(entries + 4 * children, 0);
    for at in 0..children {
        let start = out.len();
        let kind = child(at, out)?;
        let (from, flag) = if at % 32 == 0 { (entries + 4 * children, HAS_END) } else { (start, 0) };
        let entry = kind | flag | (out.len() - from) as u32;
        out[entries + 4 * at..][..4].copy_from_slice(&entry.to_ne_bytes());
    }
    Some(CONTAINER)
}

fn string(Text(text): &Text, out: &mut Vec<u8>) -> Option<u32> {
    out.extend_from_slice(text.as_bytes());
    (matches!(text, Cow::Borrowed(_)) || !text.contains('\0')).then_some(STRING)
}

fn number(text: &str, out: &mut Vec<u8>) -> Option<u32> {
    let unsigned = Some(text.trim_start_matches('-')).filter(|text| !text.contains(['e', 'E']))?;
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let (whole, fraction) = (whole.trim_start_matches('0').into(), fraction.into());
    let mut buffer = [0; _];
    let digits = numeric::encode(&Decimal { negative: unsigned.len() < text.len(), whole, fraction }, -1, &mut buffer)?;
    start_word((4 + digits.len() as u32) << if cfg!(target_endian = "little") { 2 } else { 0 }, out);
    out.extend_from_slice(digits);
    Some(NUMERIC)
}

fn start_word(word: u32, out: &mut Vec<u8>) {
    out.resize(out.len().next_multiple_of(4), 0);
    out.extend_from_slice(&word.to_ne_bytes());
}

#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

struct Pairs<'a>(Vec<(Text<'a>, &'a RawValue)>);

impl<'a> Deserialize<'a> for Pairs<'a> {
    fn deserialize<D: Deserializer<'a>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_map(Pairs(Vec::with_capacity(16)))
    }
}

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some(pair) = map.next_entry()? {
            self.0.push(pair);
        }
        Ok(self)
    }
}
