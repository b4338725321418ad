//! Apps: each yields the records of an API, as JSON objects. What is new among them is not decided here.

mod dataiku;
mod export;
mod numbered;
mod page;
mod probe;
mod rest;
mod salesforce;
mod zoho;
mod zoho_analytics;
mod zoho_creator;
mod zoho_crm;

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use url::Url;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::format::{Limits, excerpt};
use crate::http::{Client, Request, Service};
use crate::store::Access;
use crate::{Cancel, Error, Fault, Location, Result};
use page::{Members, Page};
pub use probe::probe;

/// The member that is true in the record of a deletion.
pub const DELETED: &str = "is_deleted";

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum App {
    Api(Box<rest::Rest>),
    Salesforce(salesforce::Salesforce),
    ZohoCrm(zoho_crm::Module<false>),
    ZohoBigin(zoho_crm::Module<true>),
    ZohoCreator(zoho_creator::Report),
    ZohoAnalytics(zoho_analytics::View),
    Dataiku(dataiku::Dataset),
}

/// What each app can do.
pub trait Reader {
    /// Looks at the arguments alone.
    fn validate(&self, cursor: Option<&str>) -> Result<()>;

    /// Where it is, unless that is the url of its connection.
    fn url(&self) -> Option<&str> {
        None
    }

    fn service(&self, _access: &mut Access, _base: &Url) -> Service {
        Service::default()
    }

    /// The member that tells one record from another.
    fn id(&self) -> Option<&str> {
        None
    }

    /// Unless the user gives another.
    fn cursor_format(&self) -> Option<&'static str> {
        None
    }

    /// The pattern in which it takes a time, whatever it writes them in.
    fn time_pattern(&self) -> Option<&'static str> {
        None
    }

    fn has_deletions(&self) -> bool {
        false
    }

    /// Whether its strings may spell any type, as the fields of a CSV file do.
    fn is_untyped(&self) -> bool {
        false
    }

    /// It may yield records outside the bounds too.
    fn read(&self, session: &mut Session) -> Result<()>;
}

impl App {
    pub fn reader(&self) -> &dyn Reader {
        match self {
            App::Api(app) => &**app,
            App::Salesforce(app) => app,
            App::ZohoCrm(app) => app,
            App::ZohoBigin(app) => app,
            App::ZohoCreator(app) => app,
            App::ZohoAnalytics(app) => app,
            App::Dataiku(app) => app,
        }
    }

    /// With nothing that may be a secret.
    pub fn shown(&self) -> App {
        match self {
            App::Api(rest) => App::Api(rest.shown().into()),
            preset => preset.clone(),
        }
    }

    pub fn read(&self, wanted: &Wanted, mut access: Access, cancel: &Cancel, emit: Emit) -> Result<()> {
        let reader = self.reader();
        let base = match reader.url() {
            Some(text) => web_url(&Location::parse(text)?)?,
            None => web_url(&access.connection.as_ref().expect("a preset has one").url)?,
        };
        let service = reader.service(&mut access, &base);
        let (client, id) = (Client::new(access, service), reader.id());
        reader.read(&mut Session {
            client,
            base,
            wanted,
            id,
            cancel,
            emit,
            secrets: Vec::new(),
            versions: HashSet::new(),
        })
    }
}

pub fn web_url(location: &Location) -> Result<Url> {
    match location {
        Location::Url(url) if matches!(url.scheme(), "http" | "https") => Ok(url.clone()),
        _ => Err(Fault::BadArgument.error(format!("an API cannot be at \"{location}\"")).hint("Give an https:// URL.")),
    }
}

/// Which records a run needs at least.
pub struct Wanted {
    pub cursor: Option<String>,
    /// Values of the cursor, as the app takes them. Records at the bounds themselves are not needed.
    pub after: Option<String>,
    pub before: Option<String>,
    pub limits: Limits,
}

impl Wanted {
    /// Each bound that there is, with the operator that compares a cursor with it.
    fn comparisons(&self) -> impl Iterator<Item = (&str, &String)> {
        let bounds = [(">=", &self.after), ("<=", &self.before)];
        bounds.into_iter().filter_map(|(operator, value)| Some((operator, value.as_ref()?)))
    }
}

pub struct Record {
    /// An object, on one line.
    pub json: String,
    pub cursor: Option<String>,
    /// With the cursor, it tells this version of the record from any other.
    pub print: u64,
}

type Emit<'a> = &'a mut dyn FnMut(Vec<Record>) -> Result<()>;

/// One reading of an app.
pub struct Session<'a> {
    client: Client,
    base: Url,
    wanted: &'a Wanted,
    id: Option<&'a str>,
    cancel: &'a Cancel,
    emit: Emit<'a>,
    /// What the arguments have that may be one.
    secrets: Vec<String>,
    /// Of the records so far, where they have an id.
    versions: HashSet<u128>,
}

impl Session<'_> {
    /// A request for a path below the base. Each of `segments` stays one, whatever it holds.
    fn get(&self, segments: &[&str]) -> Request {
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL").pop_if_empty().extend(segments);
        Request::get(url)
    }

    /// Whatever its status.
    fn fetch(&self, request: &Request) -> Result<Page> {
        Page::read(self.client.send(request, self.cancel)?, request, self.wanted.limits.row_bytes)
    }

    /// An answer that is no failure.
    fn page(&self, request: &Request) -> Result<Page> {
        let page = self.fetch(request)?;
        match page.failure() {
            Some(error) => Err(self.quoting(error, &page)),
            None => Ok(page),
        }
    }

    fn quoting(&self, error: Error, page: &Page) -> Error {
        let words = self.secrets.iter().fold(page.body.clone(), |words, secret| words.replace(secret, "..."));
        match self.client.quote(&words) {
            words if words.is_empty() => error,
            words => error.detail(format!("It said: {words}")),
        }
    }

    /// The objects of the array at `path`.
    fn records<'p>(&self, page: &'p Page, path: &str) -> Result<Vec<&'p str>> {
        page.records(path).map_err(|error| self.quoting(error, page))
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

    fn describe_all(&self, records: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<Record>> {
        records.into_iter().map(|json| self.describe(json.as_ref())).collect()
    }

    /// One version of a record with an id is given once, on however many pages it is.
    fn give(&mut self, mut records: Vec<Record>) -> Result<()> {
        if self.id.is_some() {
            records.retain(|record| {
                let stamp = record.cursor.as_ref().unwrap_or(&record.json);
                self.versions.insert(xxh3_128(stamp.as_bytes()) ^ u128::from(record.print))
            });
        }
        (self.emit)(records)
    }

    fn give_json(&mut self, records: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        self.give(self.describe_all(records)?)
    }

    /// Reads pages for as long as `read` gives a request for the next, and how many records it found.
    fn follow(
        &mut self,
        first: Request,
        read: impl Fn(&mut Self, &Request) -> Result<(usize, Option<Request>)>,
    ) -> Result<()> {
        let (mut request, mut asked, mut empty) = (first, HashSet::new(), 0);
        loop {
            if !asked.insert(xxh3_128(format!("{} {:?} {:?}", request.url, request.headers, request.body).as_bytes())) {
                return Err(self.endless("it leads back to a page that it has given already"));
            }
            let (count, Some(next)) = read(self, &request)? else { return Ok(()) };
            self.count_empty(&mut empty, count)?;
            request = next;
        }
    }

    fn count_empty(&self, empty: &mut u32, records: usize) -> Result<()> {
        const MOST: u32 = 1000;
        *empty = if records == 0 { *empty + 1 } else { 0 };
        if *empty < MOST { Ok(()) } else { Err(self.endless(&format!("it gave {MOST} empty pages in a row"))) }
    }

    fn shown(&self) -> Location {
        Location::Url(self.base.clone())
    }

    fn endless(&self, why: &str) -> Error {
        Fault::SourceRefused
            .error(format!("cannot come to the last page of \"{}\": {why}", self.shown()))
            .hint("Check paging, next and page_param against the API's documents.")
    }

    /// The request for a link that a page gave. Headers and body go along, so it must stay on the same server.
    fn linked(&self, request: &Request, link: &str) -> Result<Request> {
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

/// Refuses a name that an app's query language or a path would not take as just a name.
fn require_names<'a>(argument: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let is_name = |name: &&str| {
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_.-@".contains(c))
    };
    match names.into_iter().find(|name| !is_name(name)) {
        Some(name) => Err(Fault::BadArgument
            .error(format!("invalid {argument} \"{}\"", excerpt(name)))
            .hint("Give its name in the API, which has no spaces, and not its label.")),
        None => Ok(()),
    }
}
