//! One answer of an API, and the objects in it. Values stay the text that they came as.

use std::borrow::Cow;

use indexmap::IndexMap;
use serde_json::value::RawValue;

use crate::format::{Cell, Kind, pick, raw_at};
use crate::http::header::HeaderMap;
use crate::http::{Request, Response, StatusCode};
use crate::names::match_key;
use crate::{Error, Fault, Location, Result};

pub struct Page {
    pub status: StatusCode,
    headers: HeaderMap,
    pub body: String,
    shown: Location,
    refusal: Error,
}

impl Page {
    pub fn read(response: Response, request: &Request, limit: usize) -> Result<Self> {
        let status = response.status();
        let headers = response.headers().clone();
        let refusal = response.refusal();
        let bytes = response.bytes(limit).map_err(|error| match error.fault {
            Fault::TooLarge => {
                error.hint("Ask for smaller pages, or raise etl.max_row_size. etl.files reads any size.")
            }
            _ => error,
        })?;
        let shown = Location::Url(request.url.clone());
        let body = match String::from_utf8(bytes) {
            Ok(body) => body,
            Err(error) if !status.is_success() => String::from_utf8_lossy(error.as_bytes()).into(),
            Err(_) => {
                return Err(shown.not_fetched(Fault::SourceRefused, "the answer is not UTF-8"));
            }
        };
        let mut page = Self { status, headers, body, shown, refusal };
        page.body.drain(..page.body.len() - page.body.trim_start_matches('\u{feff}').trim_start().len());
        Ok(page)
    }

    fn has_no_body(&self) -> bool {
        matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED)
    }

    /// `what` completes "the answer ...".
    pub fn error(&self, fault: Fault, what: &str) -> Error {
        self.shown.not_fetched(fault, format!("the answer {what}"))
    }

    /// Why it is not a whole JSON value that stands for success.
    pub fn failure(&self) -> Option<Error> {
        let is =
            |name: &str, values: &[&str]| self.text(name).is_some_and(|value| values.contains(&&*value.to_lowercase()));
        match serde_json::from_str::<&RawValue>(&self.body) {
            _ if self.has_no_body() => None,
            _ if self.status != StatusCode::OK => Some(self.refusal.clone()),
            Err(error) if error.is_eof() => {
                Some(self.error(Fault::SourceUnavailable, "was cut short").hint("Run again."))
            }
            Err(_) => Some(self.error(Fault::SourceRefused, "is not JSON").hint("Check the URL, and the sign-in.")),
            Ok(_)
                if ["error", "errors"].iter().any(|name| self.says(name) == Some(true))
                    || ["ok", "success"].iter().any(|name| is(name, &["false"]))
                    || is("status", &["error", "fail", "failure"]) =>
            {
                Some(self.error(Fault::SourceRefused, "reports an error, though its status is 200"))
            }
            Ok(_) => None,
        }
    }

    /// What is at a path, unless that is nothing, or null.
    pub fn text(&self, path: &str) -> Option<String> {
        text_at(&self.body, path)
    }

    /// Whether the value at a path says yes, or is anything at all. `None` if there is none, or null.
    pub fn says(&self, path: &str) -> Option<bool> {
        self.text(path).map(|text| says_yes(&text))
    }

    /// Each value of a header. One that is not ASCII may lead to the next page all the same.
    pub fn header(&self, name: &str) -> impl Iterator<Item = String> {
        self.headers.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes()).into())
    }

    /// The objects of the array at `path`. An object there is one record, and null is none.
    pub fn records(&self, path: &str) -> Result<Vec<&str>> {
        if self.has_no_body() || self.body.trim_end() == "{}" {
            return Ok(Vec::new());
        }
        let amiss = |what: String| {
            self.error(Fault::SourceRefused, &what)
                .hint("Give the names that lead to the array, as in records => 'data.items'.")
        };
        let value = if path.is_empty() { Some(self.body.trim_end()) } else { raw_at(&self.body, path) };
        let value = value.ok_or_else(|| amiss(format!("has nothing at \"{path}\"")))?;
        let records: Vec<&RawValue> = match value {
            "null" => Vec::new(),
            _ if value.starts_with('{') => return Ok(vec![value]),
            _ => serde_json::from_str(value).map_err(|_| amiss(format!("has no array at \"{path}\"")))?,
        };
        match records.iter().all(|record| record.get().starts_with('{')) {
            true => Ok(records.into_iter().map(RawValue::get).collect()),
            false => Err(amiss(format!("has a record at \"{path}\" that is not an object"))),
        }
    }
}

pub fn says_yes(text: &str) -> bool {
    !matches!(text.replace(char::is_whitespace, "").as_str(), "" | "false" | "0" | "[]" | "{}")
}

fn text_at(json: &str, path: &str) -> Option<String> {
    let mut scratch = String::new();
    let cell = pick(Cell { kind: Kind::Json, text: json }, path, &mut scratch);
    (cell.kind != Kind::Null).then(|| cell.text.into())
}

/// Of one object, in their order, each with its value as JSON.
#[derive(Default)]
pub struct Members<'a>(IndexMap<Cow<'a, str>, Cow<'a, str>>);

impl<'a> Members<'a> {
    pub fn of(json: &'a str) -> Result<Self> {
        let members: IndexMap<Cow<str>, &RawValue> = serde_json::from_str(json).map_err(|_| {
            Fault::SourceRefused.error("the API gave a record that is no JSON object with names of text")
        })?;
        Ok(Self(members.into_iter().map(|(name, value)| (name, value.get().into())).collect()))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(|name| &**name)
    }

    /// Those that are not null.
    pub fn values(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(name, value)| (&**name, &**value)).filter(|(_, value)| *value != "null")
    }

    /// The value of that very name, else at that path, else of a name that differs only in case and punctuation.
    /// Empty text is none.
    pub fn text(&self, name: &str) -> Option<String> {
        let plain = |value: &str| serde_json::from_str(value).unwrap_or_else(|_| value.to_owned());
        let inside = |(own, value): (&str, &str)| text_at(value, name.strip_prefix(own)?.strip_prefix('.')?);
        let alike = || self.values().find(|(own, _)| match_key(own) == match_key(name)).map(|(_, value)| plain(value));
        let found = match self.0.get(name) {
            Some(value) => (value != "null").then(|| plain(value)),
            None => self.values().find_map(inside).or_else(alike),
        };
        found.filter(|text| !text.is_empty())
    }

    pub fn set(&mut self, name: impl Into<Cow<'a, str>>, json: impl Into<Cow<'a, str>>) {
        self.0.insert(name.into(), json.into());
    }

    pub fn remove(&mut self, name: &str) -> Option<Cow<'a, str>> {
        self.0.shift_remove(name)
    }

    /// Adds those that it does not have.
    pub fn complete(&mut self, other: Members<'a>) {
        other.0.into_iter().for_each(|(name, value)| _ = self.0.entry(name).or_insert(value));
    }

    pub fn json(&self) -> String {
        let members: Vec<_> = self.0.iter().map(|(name, value)| format!("{}:{value}", quoted(name))).collect();
        format!("{{{}}}", members.join(","))
    }
}

pub fn quoted(text: &str) -> String {
    serde_json::to_string(text).expect("text")
}
