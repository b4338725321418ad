//! Column names: the one a created column gets, and when two spellings mean the same column.

use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// PostgreSQL cuts longer names.
const MAX_BYTES: usize = 63;

fn is_word(c: char) -> bool {
    c.is_alphanumeric() || is_combining_mark(c)
}

/// The name a created column gets: "First Name", "firstName" and "FIRST_NAME" all give `first_name`.
/// Letters of any script stay. The result has at most 63 bytes, and is never empty.
pub fn snake_case(name: &str) -> String {
    let kept = |chars: &mut dyn Iterator<Item = char>| {
        chars.filter(|c| !matches!(c, '\'' | '’')).take(16 * MAX_BYTES).collect()
    };
    let chars: Vec<char> = if name.is_ascii() { kept(&mut name.chars()) } else { kept(&mut name.nfkc()) };
    let mut snake = String::with_capacity(name.len().min(2 * MAX_BYTES));
    let mut gap = false;
    for (at, &c) in chars.iter().enumerate() {
        if !is_word(c) {
            gap = true;
            continue;
        }
        if (gap || starts_hump(&chars, at)) && !snake.is_empty() {
            snake.push('_');
        }
        gap = false;
        snake.extend(c.to_lowercase());
    }
    snake.truncate(snake.floor_char_boundary(MAX_BYTES));
    match snake.trim_end_matches('_') {
        "" => name_of_symbols(name).to_owned(),
        snake => snake.to_owned(),
    }
}

/// Whether a word starts here in "firstName" or "HTTPStatus". The plural in "userIDs" is no word.
fn starts_hump(chars: &[char], at: usize) -> bool {
    if at == 0 || !chars[at].is_uppercase() {
        return false;
    }
    let lower = |at: usize| chars.get(at).is_some_and(|c| c.is_lowercase());
    let plural = chars.get(at + 1) == Some(&'s') && !lower(at + 2);
    lower(at - 1) || (lower(at + 1) && !plural)
}

fn name_of_symbols(name: &str) -> &'static str {
    match name.trim() {
        "#" => "number",
        "%" => "percent",
        _ => "unnamed",
    }
}

/// What two names must share to match: case, spacing and punctuation do not count.
/// A name always matches its own [`snake_case`].
pub fn match_key(name: &str) -> String {
    // Headers are looked for among many rows of each file, and nearly all of those are short and plain.
    if name.is_ascii() && name.len() <= MAX_BYTES / 2 && name.bytes().any(|byte| byte.is_ascii_alphanumeric()) {
        return name
            .bytes()
            .filter(u8::is_ascii_alphanumeric)
            .map(|byte| char::from(byte.to_ascii_lowercase()))
            .collect();
    }
    snake_case(name).replace('_', "").replace('ς', "σ").replace('ß', "ss")
}
