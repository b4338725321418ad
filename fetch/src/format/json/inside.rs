//! Looks inside a nested value.

use super::scan::{Scanner, Token};
use crate::format::{Cell, Kind};

const NULL: Cell = Cell { kind: Kind::Null, text: "" };

/// What is left of a path such as `data.items` below a member of this name, or an element of this number. A name may
/// itself have dots.
pub(super) fn below<'a>(path: &'a str, step: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(step)?;
    if rest.is_empty() { Some(rest) } else { rest.strip_prefix('.') }
}

/// The members of an object by name, or the elements of an array by number, up to any fault in its syntax.
pub(super) fn items(text: &str) -> impl Iterator<Item = (std::borrow::Cow<'_, str>, Token)> {
    let mut scanner = Scanner::new(text, usize::MAX);
    let close = [(b'{', b'}'), (b'[', b']')].into_iter().find(|(open, _)| scanner.eat(*open) == Ok(true));
    (0usize..).map_while(move |number| {
        let (_, close) = close?;
        scanner.next_item(close, number == 0).ok().filter(|more| *more)?;
        // A name that text cannot hold stays as it is spelled, and so does not hide the members after it.
        let spelled = |key: Token| key.string(text).unwrap_or(key.span.of(text).into());
        let name = if close == b'}' { spelled(scanner.key().ok()?) } else { number.to_string().into() };
        Some((name, scanner.value().ok()?))
    })
}

/// The token at a path, and the text that it lies in.
fn find<'a>(text: &'a str, path: &str, depth: usize) -> Option<(&'a str, Token)> {
    items(text).find_map(|(name, token)| match below(path, &name)? {
        "" => Some((text, token)),
        rest if token.span.kind == Kind::Json => find(token.span.of(text), rest, depth.checked_sub(1)?),
        _ => None,
    })
}

/// The value at a path, still as JSON. Unlike [`pick`], it tells null from nothing.
pub(crate) fn raw_at<'a>(json: &'a str, path: &str) -> Option<&'a str> {
    let (text, token) = find(json, path, super::PATH_STEPS)?;
    Some(match token.span.kind {
        Kind::Null => "null",
        Kind::Text => token.quoted(text),
        _ => token.span.of(text),
    })
}

/// The value at a path such as `address.city` or `tags.0` in a nested cell, or NULL if there is none.
/// A string with escapes is written to `scratch`.
pub fn pick<'a>(cell: Cell<'a>, path: &str, scratch: &'a mut String) -> Cell<'a> {
    let Some((text, token)) = find(cell.text, path, super::PATH_STEPS) else { return NULL };
    scratch.clear();
    match token.escaped.then(|| token.unescape(text, scratch)) {
        None => Cell { kind: token.span.kind, text: token.span.of(text) },
        Some(Some(())) => Cell { kind: Kind::Text, text: scratch },
        Some(None) => Cell { kind: Kind::Error, text: token.span.of(text) },
    }
}

/// A nested cell that is a list, in the spelling of PostgreSQL's arrays. With `nested_as_json`, as for `jsonb[]`, each
/// element stays JSON; else an inner list is a further dimension.
pub fn array_literal(cell: Cell, nested_as_json: bool) -> Option<String> {
    /// As many as PostgreSQL allows.
    const DIMENSIONS: usize = 6;

    fn write(list: &str, as_json: bool, depth: usize, out: &mut String) -> Option<()> {
        out.push('{');
        for (at, (_, token)) in items(list).enumerate() {
            out.push_str(if at > 0 { "," } else { "" });
            let raw = token.span.of(list);
            let element = match token.span.kind {
                Kind::Null => {
                    out.push_str("NULL");
                    continue;
                }
                Kind::Json if !as_json && raw.starts_with('[') && depth < DIMENSIONS => {
                    write(raw, as_json, depth + 1, out)?;
                    continue;
                }
                Kind::Text if as_json => token.quoted(list).into(),
                _ => token.string(list)?,
            };
            out.extend(["\"", &element.replace('\\', "\\\\").replace('"', "\\\""), "\""]);
        }
        out.push('}');
        Some(())
    }

    (cell.kind == Kind::Json && cell.text.starts_with('[')).then_some(())?;
    let mut out = String::new();
    write(cell.text, nested_as_json, 1, &mut out).map(|()| out)
}
