//! The one HTTP client. It alone follows redirects and sends credentials.

use std::error::Error as _;
use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, LOCATION};
use reqwest::{StatusCode, redirect};
use url::Url;

use crate::cancel::Waiter;
use crate::store::{Access, Sink};
use crate::{Cancel, Error, Fault, Location, Result};

const MAX_REDIRECTS: usize = 10;

pub struct Response {
    inner: reqwest::Response,
    waiter: Waiter,
    timeout: Duration,
    shown: Location,
}

/// Gives a response with status 200, 204 or 304. Any other is an error.
pub fn get(url: &Url, headers: &HeaderMap, access: &Access, cancel: &Cancel) -> Result<Response> {
    let shown = Location::Url(url.clone());
    let waiter = Waiter::new(cancel)?;
    let client = reqwest::Client::builder()
        .user_agent(concat!("pg_etl/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .build()
        .map_err(|e| broke(&shown, e))?;
    let mut url = url.clone();
    for _ in 0..=MAX_REDIRECTS {
        let mut request = client.get(url.clone()).headers(headers.clone());
        match access.connection_for(&Location::Url(url.clone())).map(|connection| &connection.options) {
            Some(options) => {
                if let Some(token) = options.get("token") {
                    request = request.bearer_auth(token);
                } else if let Some(user) = options.get("user") {
                    request = request.basic_auth(user, options.get("password"));
                }
            }
            None if access.anywhere => {}
            None => return Err(crate::store::leads_outside(&shown)),
        }
        let sent = waiter.wait(access.timeout, async { request.send().await })?;
        let inner = sent.ok_or_else(|| stalled(&shown, access.timeout))?.map_err(|e| broke(&shown, e))?;
        let next = inner.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
        match (inner.status(), next) {
            (StatusCode::OK | StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED, _) => {
                return Ok(Response { inner, waiter, timeout: access.timeout, shown });
            }
            (status, Some(next)) if status.is_redirection() => {
                if next.scheme() != "https" && next.scheme() != url.scheme() {
                    let message = format!("cannot fetch \"{shown}\": it redirects to \"{}://\"", next.scheme());
                    return Err(Fault::SourceRefused.error(message));
                }
                url = next;
            }
            (status, _) => return Err(turned_down(&shown, status)),
        }
    }
    Err(Fault::SourceRefused.error(format!("cannot fetch \"{shown}\": it redirects more than {MAX_REDIRECTS} times")))
}

impl Response {
    pub fn is_not_modified(&self) -> bool {
        self.inner.status() == StatusCode::NOT_MODIFIED
    }

    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.inner.headers().get(name)?.to_str().ok()
    }

    pub fn copy_to(mut self, sink: Sink) -> Result<()> {
        loop {
            let chunk = self.waiter.wait(self.timeout, self.inner.chunk())?;
            match chunk.ok_or_else(|| stalled(&self.shown, self.timeout))? {
                Ok(Some(bytes)) => sink(&bytes)?,
                Ok(None) => return Ok(()),
                Err(error) => return Err(broke(&self.shown, error).detail("The download was cut short.")),
            }
        }
    }
}

fn stalled(shown: &Location, timeout: Duration) -> Error {
    Fault::SourceUnavailable
        .error(format!("could not fetch \"{shown}\": the server was silent for {timeout:?}"))
        .hint("Run again, or raise etl.network_timeout.")
}

fn broke(shown: &Location, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let cause = std::iter::successors(error.source(), |&cause| cause.source()).last();
    let cause = cause.map_or_else(|| error.to_string(), ToString::to_string);
    Fault::SourceUnavailable
        .error(format!("could not fetch \"{shown}\": {cause}"))
        .hint("Check the URL, and run again.")
}

fn turned_down(shown: &Location, status: StatusCode) -> Error {
    let (fault, hint) = match status.as_u16() {
        404 | 410 => (Fault::SourceMissing, "Check the URL."),
        401 | 403 => (Fault::SourceRefused, "Check the user and password, or the token, of its connection."),
        408 | 425 | 429 | 500.. => (Fault::SourceUnavailable, "Run again later."),
        _ => (Fault::SourceRefused, "Check the URL."),
    };
    fault.error(format!("could not fetch \"{shown}\": the server answered {status}")).hint(hint)
}
