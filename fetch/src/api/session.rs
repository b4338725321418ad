//! One reading of an app: asking for pages, following them, and handing on their records.

use std::collections::HashSet;

use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use super::Wanted;
use super::page::{Members, Page};
use crate::format::excerpt;
use crate::http::{Client, Request};
use crate::{Cancel, Error, Fault, Location, Result};

pub struct Record {
    /// An object, on one line.
    pub json: String,
    pub cursor: Option<String>,
    /// With the cursor, it tells this version of the record from any other.
    pub print: u64,
}

pub type Emit<'a> = &'a mut dyn FnMut(Vec<Record>) -> Result<()>;

pub struct Session<'a> {
    pub(super) client: Client,
    base: Url,
    pub(super) wanted: &'a Wanted,
    id: Option<&'a str>,
    pub(super) cancel: &'a Cancel,
    emit: Emit<'a>,
    /// What the arguments have that may be one.
    pub(super) secrets: Vec<String>,
    /// Of the records so far, where they have an id.
    versions: HashSet<u128>,
}

impl<'a> Session<'a> {
    pub(super) fn new(
        client: Client,
        base: Url,
        wanted: &'a Wanted,
        id: Option<&'a str>,
        cancel: &'a Cancel,
        emit: Emit<'a>,
    ) -> Self {
        Self { client, base, wanted, id, cancel, emit, secrets: Vec::new(), versions: HashSet::new() }
    }

    /// A request for a path below the base. Each of `segments` stays one, whatever it holds.
    pub(super) fn get(&self, segments: &[&str]) -> Request {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL").pop_if_empty().extend(segments);
        Request::get(url)
    }

    /// Whatever its status.
    pub(super) fn fetch(&self, request: &Request) -> Result<Page> {
        Page::read(self.client.send(request, self.cancel)?, request, self.wanted.limits.row_bytes)
    }

    /// An answer that is no failure.
    pub(super) fn page(&self, request: &Request) -> Result<Page> {
        let page = self.fetch(request)?;
        match page.failure() {
            Some(error) => Err(self.quoting(error, &page)),
            None => Ok(page),
        }
    }

    pub(super) fn quoting(&self, error: Error, page: &Page) -> Error {
        let words = self.secrets.iter().fold(page.body.clone(), |words, secret| words.replace(secret, "..."));
        match self.client.quote(&words) {
            words if words.is_empty() => error,
            words => error.detail(format!("It said: {words}")),
        }
    }

    /// The objects of the array at `path`.
    pub(super) fn records<'p>(&self, page: &'p Page, path: &str) -> Result<Vec<&'p str>> {
        page.records(path).map_err(|error| self.quoting(error, page))
    }

    /// The same, taken apart.
    pub(super) fn members<'p>(&self, page: &'p Page, path: &str) -> Result<Vec<Members<'p>>> {
        self.records(page, path)?.into_iter().map(Members::of).collect()
    }

    fn describe(&self, json: &str) -> Result<Record> {
        let members = Members::of(json)?;
        let value = |argument: &str, name: &str| {
            members.text(name).ok_or_else(|| {
                Fault::BadRow
                    .error(format!("a record has no value in \"{name}\", its {argument}"))
                    .detail(format!("It has: {}.", excerpt(&members.names().collect::<Vec<_>>().join(", "))))
                    .hint(format!("Give as {argument} what every record has, with dots for one inside another."))
            })
        };
        // Neither the order of members counts, nor whether one with no value is written.
        let whole = || {
            let hashes =
                members.values().map(|(name, value)| xxh3_64_with_seed(value.as_bytes(), xxh3_64(name.as_bytes())));
            hashes.fold(0, u64::wrapping_add)
        };
        Ok(Record {
            cursor: self.wanted.cursor.as_deref().map(|name| value("cursor", name)).transpose()?,
            print: self.id.map_or_else(|| Ok(whole()), |name| value("id", name).map(|id| xxh3_64(id.as_bytes())))?,
            json: json.replace(['\n', '\r'], " "),
        })
    }

    pub(super) fn describe_all(&self, records: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Record>> {
        records.into_iter().map(|json| self.describe(json.as_ref())).collect()
    }

    /// One version of a record with an id is given once, on however many pages it is.
    pub(super) fn give(&mut self, mut records: Vec<Record>) -> Result<()> {
        if self.id.is_some() {
            records.retain(|record| {
                let stamp = record.cursor.as_ref().unwrap_or(&record.json);
                self.versions.insert(xxh3_128(stamp.as_bytes()) ^ u128::from(record.print))
            });
        }
        (self.emit)(records)
    }

    pub(super) fn give_json(&mut self, records: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.give(self.describe_all(records)?)
    }

    /// Reads pages for as long as `read` gives a request for the next, and how many records it found.
    pub(super) fn follow(
        &mut self,
        mut request: Request,
        mut read: impl FnMut(&mut Self, &Request) -> Result<(usize, Option<Request>)>,
    ) -> Result<()> {
        let mut asked = HashSet::new();
        let mut empty = 0;
        loop {
            if !asked.insert(xxh3_128(format!("{} {:?} {:?}", request.url, request.headers, request.body).as_bytes())) {
                return Err(self.endless("it leads back to a page that it has given already"));
            }
            let (count, Some(next)) = read(self, &request)? else { return Ok(()) };
            self.count_empty(&mut empty, count)?;
            request = next;
        }
    }

    pub(super) fn count_empty(&self, empty: &mut u32, records: usize) -> Result<()> {
        const MOST: u32 = 1000;
        *empty = if records == 0 { *empty + 1 } else { 0 };
        if *empty < MOST { Ok(()) } else { Err(self.endless(&format!("it gave {MOST} empty pages in a row"))) }
    }

    pub(super) fn shown(&self) -> Location {
        Location::Url(self.base.clone())
    }

    pub(super) fn endless(&self, why: &str) -> Error {
        Fault::SourceRefused
            .error(format!("cannot come to the last page of \"{}\": {why}", self.shown()))
            .hint("Check paging, next and page_param against the API's documents.")
    }

    /// The request for a link that a page gave. Headers and body go along, so it must stay on the same server.
    pub(super) fn linked(&self, request: &Request, link: &str) -> Result<Request> {
        match request.url.join(link).ok().filter(|url| url.origin() == self.base.origin()) {
            Some(mut url) => {
                let _ = (url.set_username(request.url.username()), url.set_password(request.url.password()));
                Ok(Request { url, ..request.clone() })
            }
            None => Err(Fault::SourceRefused
                .error(format!("cannot follow \"{}\" to its next page, which is on another server", self.shown()))
                .hint("If the API has moved, correct the URL.")),
        }
    }
}
