//! What the stores behind a web API share: where the API is, and how its answers and complaints are read.

use chrono::{DateTime, SubsecRound, Utc};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Access, Entry, Place, Sink, changed_while_read};
use crate::http::{Client, Request, Response, Service, StatusCode, Url, encode};
use crate::{Cancel, Error, Fault, Result};

const MAX_PAGE_BYTES: usize = 32 << 20;

pub const OAUTH_SERVER: &[&str] = &["endpoint", "sslrootcert", "token_url", "scope", "allow_http"];
pub const OAUTH_MAPPING: &[&str] = &["token", "client_id", "client_secret", "refresh_token"];

pub struct Cloud {
    pub place: Place,
    pub client: Client,
    /// Where the API is. It ends in a slash.
    api: Url,
}

pub fn api_url(place: &Place, text: &str) -> Result<Url> {
    let url = Url::parse(&format!("{}/", text.trim_end_matches('/')));
    url.map_err(|error| place.invalid(&format!("the endpoint of its connection is no URL: {error}")))
}

/// For a store that has nothing to show to a stranger.
pub fn require_sign_in(place: &Place, access: &Access) -> Result<()> {
    match ["token", "client_id", "service_account_key"].iter().any(|name| access.option(name).is_some()) {
        true => Ok(()),
        false => Err(place.invalid("it needs a connection with credentials").hint(
            "Make one with CREATE SERVER, and put client_id, client_secret and refresh_token in its user mapping.",
        )),
    }
}

/// Each name in a path, encoded.
pub fn encode_path(path: &str) -> String {
    path.split('/').map(encode).collect::<Vec<_>>().join("/")
}

/// As PostgreSQL will store it.
pub fn micros(time: DateTime<Utc>) -> Option<DateTime<Utc>> {
    Some(time.trunc_subsecs(6))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Cloud {
    pub fn new(place: Place, api: Url, access: Access, mut service: Service) -> Self {
        service.roots.push(api.clone());
        Self { place, client: Client::new(access, service), api }
    }

    /// `path` is below the API's, and encoded already.
    pub fn get(&self, path: &str) -> Request {
        let mut url = self.api.clone();
        url.set_path(&format!("{}{path}", self.api.path()));
        Request::get(url)
    }

    /// Whatever the status.
    pub fn try_send(&self, request: Request, cancel: &Cancel) -> Result<Response> {
        self.client.send(&request.shown_as(self.place.shown()), cancel)
    }

    pub fn send(&self, request: Request, cancel: &Cancel) -> Result<Response> {
        let response = self.try_send(request, cancel)?;
        if response.status() == StatusCode::OK { Ok(response) } else { Err(self.refusal(&response)) }
    }

    pub fn refusal(&self, response: &Response) -> Error {
        let error = self.explained(response.refusal(), response.failure());
        let says = |word| error.detail.as_ref().is_some_and(|detail| detail.contains(word));
        match (response.status().as_u16(), response.header("x-amz-bucket-region")) {
            (301 | 400, Some(region)) => {
                error.hint(format!("Set the option region '{}' on its connection.", self.client.quote(region)))
            }
            (409, _) if says("not_found") => Error { fault: Fault::SourceMissing, ..error },
            (403, _) if ["quota", "Quota", "dailyLimit"].into_iter().any(says) => {
                Error { fault: Fault::SourceUnavailable, ..error.hint("Run again once the quota allows it.") }
            }
            _ => error,
        }
    }

    /// Takes only the code and the message: the rest of a complaint may repeat the request.
    fn explained(&self, error: Error, body: &[u8]) -> Error {
        let text = String::from_utf8_lossy(body);
        let json = serde_json::from_slice::<Value>(body).unwrap_or_default();
        let field = |paths: &[&str]| paths.iter().find_map(|path| json.pointer(path)?.as_str());
        let element = |name: &str| Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0);
        let code = field(&["/error/errors/0/reason", "/error/code", "/code", "/error_summary"]).or(element("Code"));
        let message =
            field(&["/error/message", "/message"]).or(element("Message")).and_then(|text| text.lines().next());
        match [code, message].into_iter().flatten().collect::<Vec<_>>().join(": ") {
            words if words.is_empty() => error,
            words => error.detail(format!("The server said: {}", self.client.quote(&words))),
        }
    }

    fn parse<T>(&self, request: Request, cancel: &Cancel, parse: impl Fn(&[u8]) -> Option<T>) -> Result<T> {
        let body = self.send(request, cancel)?.bytes(MAX_PAGE_BYTES)?;
        parse(&body).ok_or_else(|| {
            let error = self.place.error(Fault::SourceRefused, "the server's answer is not a list of files");
            self.explained(error.hint("Check the endpoint of its connection, and any proxy."), &body)
        })
    }

    pub fn json<T: DeserializeOwned>(&self, request: Request, cancel: &Cancel) -> Result<T> {
        self.parse(request, cancel, |body| serde_json::from_slice(body).ok())
    }

    pub fn xml<T: DeserializeOwned>(&self, request: Request, cancel: &Cancel) -> Result<T> {
        self.parse(request, cancel, |body| quick_xml::de::from_reader(body).ok())
    }

    /// `sha1` is what the listing gave, in hex.
    pub fn download(
        &self,
        request: Request,
        entry: &Entry,
        sha1: Option<&str>,
        sink: Sink,
        cancel: &Cancel,
    ) -> Result<()> {
        let in_file = |error: Error| Error {
            message: error.message.replacen("fetch", &format!("fetch file \"{}\" of", entry.path), 1),
            ..error
        };
        let response = self.try_send(request, cancel).map_err(in_file)?;
        let mut hasher = openssl::sha::Sha1::new();
        if response.status() != StatusCode::OK {
            return Err(match self.refusal(&response) {
                _ if response.status() == StatusCode::PRECONDITION_FAILED => changed_while_read(&entry.path),
                error if error.fault == Fault::SourceMissing => changed_while_read(&entry.path).detail("It is gone."),
                error => in_file(error),
            });
        }
        let mut hashed = |bytes: &[u8]| {
            if sha1.is_some() {
                hasher.update(bytes);
            }
            sink(bytes)
        };
        response.copy_to(&mut hashed).map_err(in_file)?;
        match sha1 {
            Some(listed) if !listed.eq_ignore_ascii_case(&hex(&hasher.finish())) => {
                Err(changed_while_read(&entry.path).detail("Its checksum is not the one that was listed."))
            }
            _ => Ok(()),
        }
    }
}
