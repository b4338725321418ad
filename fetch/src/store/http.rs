//! One file at an HTTP or HTTPS address.

use chrono::{SubsecRound, TimeDelta, Utc};
use url::Url;
use xxhash_rust::xxh3::xxh3_64;

use super::{Download, Entry, Kind, Listing, Sink, Store};
use crate::http::header::{self, HeaderValue};
use crate::http::{self, Client, Request, Response, Service, StatusCode, http_time};
use crate::{Cancel, Fault, Result, percent_decoded};

pub const KIND: Kind = Kind {
    schemes: &["https", "http"],
    server: &[&["sslrootcert"], http::SERVER_OPTIONS],
    mapping: &[http::MAPPING_OPTIONS],
    open: |url, access| Ok(Box::new(Http { url: url.clone(), client: Client::new(access, Service::default()) })),
};

struct Http {
    url: Url,
    client: Client,
}

impl Http {
    /// Ends every tag, since a validator means nothing at another URL.
    fn suffix(&self) -> String {
        format!(" @{:08x}", xxh3_64(self.url.as_str().as_bytes()) as u32)
    }

    fn describe(&self, path: &str, response: &Response) -> Entry {
        let time = |name| response.header(name).and_then(http_time);
        let now = Utc::now().trunc_subsecs(6);
        let modified = time(header::LAST_MODIFIED);
        // Last-Modified counts whole seconds, so a file that fresh may change again under the same value.
        let settled = modified.is_some_and(|at| time(header::DATE).unwrap_or(now) - at >= TimeDelta::seconds(2));
        let validator = response.header(header::ETAG).or(response.header(header::LAST_MODIFIED).filter(|_| settled));
        let media_type = response.header(header::CONTENT_TYPE).unwrap_or_default();
        let extensions = [("json", "json"), ("spreadsheetml", "xlsx"), ("parquet", "parquet")];
        let known = extensions.into_iter().find(|(word, _)| media_type.contains(word));
        Entry {
            path: path.into(),
            size: response.header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()),
            modified: Some(modified.unwrap_or(now)),
            tag: validator.map(|validator| format!("{validator}{}", self.suffix())),
            extension: known.filter(|_| !path.contains('.')).map(|(_, extension)| extension.into()),
            ..Entry::default()
        }
    }
}

impl Store for Http {
    fn list(&self, _: &Cancel) -> Result<Listing> {
        let name = self.url.path().rsplit('/').find(|segment| !segment.is_empty()).or(self.url.host_str());
        let path = percent_decoded(name.unwrap_or_default()).replace('\0', "");
        Ok(Listing { is_folder: false, entries: vec![Entry { path, ..Entry::default() }] })
    }

    /// A connection's url is often only the start of those that answer, so a 404 or the like is no failure.
    fn probe(&self, cancel: &Cancel) -> Result<String> {
        let response = self.client.send(&Request::get(self.url.clone()), cancel)?;
        match response.is_busy() || matches!(response.status().as_u16(), 401 | 403 | 407) {
            true => Err(response.refusal()),
            false => Ok(format!("the server answered {}", response.status())),
        }
    }

    fn open(&self, entry: &Entry, unless: Option<&str>, cancel: &Cancel) -> Result<Option<Box<dyn Download>>> {
        let mut request = Request::get(self.url.clone());
        if let Some(validator) = unless.and_then(|tag| tag.strip_suffix(&self.suffix())) {
            let is_date = http_time(validator).is_some();
            let name = if is_date { header::IF_MODIFIED_SINCE } else { header::IF_NONE_MATCH };
            request.headers.extend(HeaderValue::from_str(validator).map(|value| (name, value)));
        }
        let response = self.client.send(&request, cancel)?.ok()?;
        match response.status() == StatusCode::NOT_MODIFIED {
            true if request.headers.is_empty() => Err(Fault::SourceRefused
                .error(format!("cannot fetch \"{}\": the server answered 304 to a plain request", entry.path))),
            true => Ok(None),
            false => Ok(Some(Box::new(Body { entry: self.describe(&entry.path, &response), response }))),
        }
    }
}

struct Body {
    entry: Entry,
    response: Response,
}

impl Download for Body {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn copy_to(self: Box<Self>, sink: Sink) -> Result<()> {
        self.response.copy_to(sink)
    }
}
