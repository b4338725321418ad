//! `etl.api`: any JSON API, as its arguments describe it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::numbered::{self, Unit};
use super::page::{Members, Page, says_yes};
use super::{Reader, Session, web_url};
use crate::format::raw_at;
use crate::http::{Method, Request, StatusCode};
use crate::names::match_key;
use crate::{Fault, Location, Result, require};

/// How APIs usually name the next page, the flag for one, the number of all records, and the size of a page.
const NEXT_NAMES: &str =
    "next nextpage nextpagetoken nextpageurl nexttoken nextcursor nexturl nextlink nextrecordsurl nextoffset";
const MORE_NAMES: &str = "hasmore hasnext hasnextpage more morerecords";
const TOTAL_NAMES: &str = "totalcount totalsize totalresults totalrecords total count";
const SIZE_NAMES: &str = "limit per_page perPage page_size pageSize pagesize size count max_results maxResults $top";
const USUAL_SIZES: [usize; 11] = [10, 20, 25, 30, 50, 100, 200, 250, 500, 1000, 2000];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Paging {
    Link,
    Token,
    Page,
    Offset,
    None,
}

/// `next` and `more` are paths in the answer, and the `_param`s are names in the URL. Any may be `header:Name`, and a
/// `_param` may be `body:path`.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rest {
    url: String,
    records: Option<String>,
    /// `None` follows the header Link, if there is one.
    paging: Option<Paging>,
    next: Option<String>,
    more: Option<String>,
    page_param: Option<String>,
    cursor_param: Option<String>,
    until_param: Option<String>,
    id: Option<String>,
    #[serde(default)]
    headers: BTreeMap<String, String>,
    /// With one, the request is a POST.
    body: Option<serde_json::Map<String, Value>>,
}

impl Reader for Rest {
    fn validate(&self, cursor: Option<&str>) -> Result<()> {
        let is = |kinds: &[Paging]| self.paging.is_some_and(|paging| kinds.contains(&paging));
        let places = [&self.page_param, &self.cursor_param, &self.until_param].into_iter().flatten();
        require(&[
            (
                !is(&[Paging::Token]) || self.next.is_some() && self.page_param.is_some(),
                "paging => 'token' needs next and page_param",
                "Say where an answer has the token, and under which name it goes back.",
            ),
            (
                self.next.is_none() || is(&[Paging::Link, Paging::Token]),
                "next needs paging => 'link' or 'token'",
                "Set it.",
            ),
            (
                self.page_param.is_none() || is(&[Paging::Token, Paging::Page, Paging::Offset]),
                "page_param needs paging => 'token', 'page' or 'offset'",
                "Set it.",
            ),
            (self.more.is_none() || !is(&[Paging::None]), "more cannot go with paging => 'none'", "Leave it out."),
            (
                cursor.is_some() || self.cursor_param.is_none() && self.until_param.is_none(),
                "cursor_param and until_param need a cursor",
                "Name the member of a record that grows as cursor.",
            ),
            (
                self.body.is_some() || places.clone().all(|place| !place.starts_with("body:")),
                "a parameter in the body needs a body",
                "Give body => '{}' at least.",
            ),
        ])?;
        places.into_iter().try_fold(self.request()?, |request, place| put(request, place, "0".into())).map(drop)
    }

    fn url(&self) -> Option<&str> {
        Some(&self.url)
    }

    fn id(&self) -> Option<&str> {
        self.id.as_deref()
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        let mut request = self.request()?;
        session.secrets = self.secrets(&request);
        for (place, bound) in [(&self.cursor_param, &session.wanted.after), (&self.until_param, &session.wanted.before)]
        {
            if let (Some(place), Some(bound)) = (place, bound) {
                request =
                    put(request, place, bound.parse::<i64>().map_or_else(|_| bound.as_str().into(), Value::from))?;
            }
        }
        let (unit, usual) = match self.paging {
            Some(Paging::Page) => (Unit::Page, "page"),
            Some(Paging::Offset) => (Unit::Offset, "offset"),
            _ => return session.follow(request.clone(), |session, now| self.read_linked(session, &request, now)),
        };
        let place = self.page_param.as_deref().unwrap_or(usual);
        numbered::walk(session, unit, given(&request, place), &|session, at| {
            let page =
                self.page(session, &at.map_or(Ok(request.clone()), |at| put(request.clone(), place, at.into()))?)?;
            Ok((session.describe_all(self.records(session, &page)?)?, self.has_more(&page)))
        })
    }
}

impl Rest {
    pub(super) fn shown(&self) -> Self {
        let url = Location::parse(&self.url).map_or_else(|_| String::new(), |location| location.to_string());
        let headers = self.headers.keys().map(|name| (name.clone(), "...".into())).collect();
        let body = self.body.as_ref().map(|body| body.keys().map(|name| (name.clone(), "...".into())).collect());
        Self { url, headers, body, ..self.clone() }
    }

    fn request(&self) -> Result<Request> {
        let url = web_url(&Location::parse(&self.url)?)?;
        let request = match &self.body {
            Some(body) => Request::new(Method::POST, url).json(&body.clone().into()),
            None => Request::get(url),
        };
        let request = request.header("Accept", "application/json")?;
        self.headers.iter().try_fold(request, |request, (name, value)| request.header(name, value))
    }

    /// The words of the arguments that an answer must not be quoted with. A short one is in too many others.
    fn secrets(&self, request: &Request) -> Vec<String> {
        let url = &request.url;
        let body = self.body.iter().flatten().filter_map(|(_, value)| value.as_str());
        let as_written = url.query().unwrap_or_default().split('&').filter_map(|pair| Some(pair.split_once('=')?.1));
        let words = self
            .headers
            .values()
            .flat_map(|value| value.split(' '))
            .chain(as_written)
            .chain(body)
            .chain(url.password());
        let decoded = url.query_pairs().map(|(_, value)| value.into_owned());
        words.map(String::from).chain(decoded).filter(|word| word.len() >= 6).collect()
    }

    fn page(&self, session: &Session, request: &Request) -> Result<Page> {
        let page = session.page(request)?;
        match page.status == StatusCode::NOT_MODIFIED && (self.cursor_param.is_none() || session.wanted.after.is_none())
        {
            true => Err(page.error(Fault::SourceRefused, "is 304, though every record was asked for")),
            false => Ok(page),
        }
    }

    fn records<'p>(&self, session: &Session, page: &'p Page) -> Result<Vec<&'p str>> {
        let records = session.records(page, self.records.as_deref().unwrap_or_default())?;
        if self.records.is_none() && page.body.starts_with('{') && !records.is_empty() {
            let paths = outline(page).into_iter().filter(|(_, value)| value.starts_with('[')).map(|(path, _)| path);
            let path = paths.chain(["data".into()]).next().expect("there is a last").replace('\'', "''");
            let error = page.error(Fault::Ambiguous, "is one object, and not an array of records");
            return Err(error
                .hint(format!("Say where they are, as in records => '{path}', or give '' if it is the one record.")));
        }
        Ok(records)
    }

    fn has_more(&self, page: &Page) -> Option<bool> {
        self.more.as_ref().and_then(|place| find(page, place)).map(|text| says_yes(&text)).or_else(|| {
            // A link that is null.
            self.more.as_ref().filter(|place| page.records(place).is_ok_and(|found| found.is_empty())).map(|_| false)
        })
    }

    fn read_linked(
        &self,
        session: &mut Session,
        first: &Request,
        request: &Request,
    ) -> Result<(usize, Option<Request>)> {
        let page = self.page(session, request)?;
        let records = self.records(session, &page)?;
        let count = records.len();
        session.give_json(records)?;
        let next = match &self.next {
            Some(place) => find(&page, place).filter(|next| !["", "false"].contains(&&**next)),
            None => next_link(&page).filter(|_| self.paging != Some(Paging::None)),
        };
        let is_first = (&first.url, &first.headers, &first.body) == (&request.url, &request.headers, &request.body);
        let may_be_cut = is_first && self.paging != Some(Paging::None);
        let sign = || sign_of_more(&page, count).or_else(|| self.sign_of_full_page(session, request, &page, count));
        let unreachable = |sign: String| {
            let error =
                page.error(Fault::Ambiguous, "seems to be the first of several pages, and the next cannot be found");
            error
                .detail(format!("It has {sign}."))
                .hint("Set paging, next and page_param, or paging => 'none' if that is all.")
        };
        let next = match (self.has_more(&page), next, &self.page_param) {
            (Some(false), ..) => None,
            (Some(true), None, _) => return Err(session.endless("it says that there is more, but not where")),
            (None, None, _) => may_be_cut.then(sign).flatten().map_or(Ok(None), |sign| Err(unreachable(sign)))?,
            (_, Some(token), Some(place)) => Some(put(request.clone(), place, token.into())?),
            (_, Some(link), None) => Some(session.linked(request, &link)?),
        };
        Ok((count, next))
    }

    /// For an answer that says neither that there is more, nor that there is not.
    fn sign_of_full_page(&self, session: &Session, request: &Request, page: &Page, count: usize) -> Option<String> {
        let mut places = SIZE_NAMES.split(' ').flat_map(|name| [name.into(), format!("body:{name}")]);
        let asked = places.find_map(|place: String| given(request, &place));
        // Many APIs leave `next` out of their last page. A wrong name shows in the first run, which asks for everything.
        let is_untried = self.paging.is_none() || asked.is_none() && session.wanted.after.is_none();
        let is_full = count > 1 && asked == Some(count as u64) || is_untried && USUAL_SIZES.contains(&count);
        let has_end = || match self.next.as_deref().map(|place| (place, place.strip_prefix("header:"))) {
            Some((_, Some(name))) => page.header(name).next().is_some(),
            Some((path, None)) => raw_at(&page.body, path).is_some(),
            None => {
                let is_said = |(name, _): (String, String)| {
                    [NEXT_NAMES, MORE_NAMES, TOTAL_NAMES].iter().any(|names| is_one_of(&name, names))
                };
                page.header("link").next().is_some() || hints(page).any(is_said)
            }
        };
        (is_full && !has_end())
            .then(|| format!("exactly {count} records, as a full page may, and does not say that they are all"))
    }
}

fn find(page: &Page, place: &str) -> Option<String> {
    place.strip_prefix("header:").map_or_else(|| page.text(place), |name| page.header(name).next())
}

fn put(request: Request, place: &str, value: Value) -> Result<Request> {
    let text = value.as_str().map_or_else(|| value.to_string(), String::from);
    match place.split_once(':') {
        Some(("header", name)) => request.header(name, &text),
        Some(("body", path)) => {
            let mut body: Value = serde_json::from_slice(&request.body).expect("our own");
            let slot =
                path.split('.').try_fold(&mut body, |at, name| (at.is_object() || at.is_null()).then(|| &mut at[name]));
            *slot.ok_or_else(|| Fault::BadArgument.error(format!("the body has no object to hold \"{path}\"")))? =
                value;
            Ok(request.json(&body))
        }
        _ => Ok(request.param(place, &text)),
    }
}

/// The number that the request has at a place already.
fn given(request: &Request, place: &str) -> Option<u64> {
    let text = match place.split_once(':') {
        Some(("header", name)) => request.headers.get(name)?.to_str().ok()?.into(),
        Some(("body", path)) => Members::of(str::from_utf8(&request.body).ok()?).ok()?.text(path)?,
        _ => request.url.query_pairs().find(|(name, _)| name == place)?.1.into_owned(),
    };
    text.parse::<u32>().ok().map(u64::from)
}

/// By RFC 8288.
fn next_link(page: &Page) -> Option<String> {
    let if_next = |link: &str| {
        let (target, parameters) = link.split_once('>')?;
        let mut parameters = parameters.split(';').filter_map(|pair| pair.split_once('='));
        let (_, relations) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case("rel"))?;
        relations.split(['"', '\'', ',', ' ']).any(|word| word.eq_ignore_ascii_case("next")).then(|| target.into())
    };
    page.header("link").find_map(|links| links.split('<').find_map(if_next))
}

/// The path and value of each member near the top of an answer.
fn outline(page: &Page) -> Vec<(String, String)> {
    let mut found = vec![(String::new(), page.body.clone())];
    for at in 0.. {
        let Some((path, json)) = found.get(at).filter(|(path, _)| path.matches('.').count() < 3).cloned() else {
            break;
        };
        let members = Members::of(&json).unwrap_or_default();
        let path_of = |name: &str| if path.is_empty() { name.into() } else { format!("{path}.{name}") };
        found.extend(members.values().take(100).map(|(name, value)| (path_of(name), value.into())));
    }
    found.split_off(1)
}

/// The members near the top of an answer, and its headers such as `X-Total-Count`.
fn hints(page: &Page) -> impl Iterator<Item = (String, String)> {
    let header = |name: &str| Some((format!("header:X-{name}"), page.header(&format!("x-{name}")).next()?));
    let headers: Vec<_> = ["Total-Count", "Total", "Next-Page"].into_iter().filter_map(header).collect();
    outline(page).into_iter().chain(headers)
}

fn is_one_of(path: &str, names: &str) -> bool {
    let name = match_key(path.trim_start_matches("header:X-").rsplit('.').next().unwrap_or_default());
    names.split(' ').any(|known| known == name)
}

/// A member by which APIs usually say that more than `count` records are to be had.
fn sign_of_more(page: &Page, count: usize) -> Option<String> {
    let is_sign = |(path, value): &(String, String)| {
        let (is, value) = (|names| is_one_of(path, names), value.trim_matches('"'));
        is(NEXT_NAMES) && says_yes(value)
            || is(MORE_NAMES) && value == "true"
            || is(TOTAL_NAMES) && count > 0 && value.parse().is_ok_and(|all: usize| all > count)
    };
    // In an answer that is itself the record, they are just its members.
    let is_record =
        page.records("").is_ok_and(|_| count == 1) && outline(page).iter().all(|(_, value)| !value.starts_with('['));
    hints(page).find(is_sign).filter(|_| !is_record).map(|(path, _)| format!("\"{path}\""))
}
