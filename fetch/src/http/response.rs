//! A server's answer, and the errors that come of it.

use std::error::Error as Cause;
use std::time::Duration;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use reqwest::StatusCode;
use reqwest::header::{self, AsHeaderName, HeaderMap};

use super::address::Forbidden;
use crate::cancel::Waiter;
use crate::{Error, Fault, Location, Result, Sink};

/// How much of a failure's body is kept.
const FAILURE_BYTES: usize = 64 << 10;

pub struct Response {
    inner: reqwest::Response,
    failure: Vec<u8>,
    is_busy: bool,
    waiter: Waiter,
    timeout: Duration,
    shown: Location,
}

impl Response {
    pub(super) fn new(
        inner: reqwest::Response,
        waiter: Waiter,
        timeout: Duration,
        shown: Location,
        is_busy: Option<fn(&Response) -> bool>,
    ) -> Result<Self> {
        let mut response = Self { inner, failure: Vec::new(), is_busy: false, waiter, timeout, shown };
        if !response.status().is_success() {
            while response.failure.len() < FAILURE_BYTES {
                match response.chunk() {
                    Ok(Some(bytes)) => response.failure.extend_from_slice(&bytes),
                    Err(error) if error.fault != Fault::SourceUnavailable => return Err(error),
                    // The status says more than the fault in its explanation.
                    _ => break,
                }
            }
        }
        response.is_busy = matches!(response.status().as_u16(), 408 | 425 | 429 | 500 | 502..)
            || is_busy.is_some_and(|is_busy| is_busy(&response));
        Ok(response)
    }

    pub fn status(&self) -> StatusCode {
        self.inner.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers().get(name)?.as_bytes()).ok()
    }

    /// The start of the body, where the status is not 2xx. Pass it through `Client::quote` before showing it.
    pub fn failure(&self) -> &[u8] {
        &self.failure
    }

    /// Whether a later try may work.
    pub fn is_busy(&self) -> bool {
        self.is_busy
    }

    pub(super) fn retry_after(&self) -> Option<Duration> {
        let text = self.header(header::RETRY_AFTER)?;
        text.parse().map(Duration::from_secs).ok().or_else(|| {
            let now = self.header(header::DATE).and_then(http_time).unwrap_or_else(Utc::now);
            Some((http_time(text)? - now).to_std().unwrap_or_default())
        })
    }

    /// Lets 200, 204 and 304 through.
    pub fn ok(self) -> Result<Self> {
        if matches!(self.status().as_u16(), 200 | 204 | 304) { Ok(self) } else { Err(self.refusal()) }
    }

    /// The error that the status stands for. It leaves the detail to the caller.
    pub fn refusal(&self) -> Error {
        let (fault, hint) = match self.status().as_u16() {
            _ if self.is_busy => (Fault::SourceUnavailable, "Run again later."),
            404 | 410 => (Fault::SourceMissing, "Check the URL."),
            401 | 403 => (Fault::SourceRefused, "Check the credentials in the user mapping of its connection."),
            _ => (Fault::SourceRefused, "Check the URL."),
        };
        let wait = self.retry_after().filter(|wait| wait.as_secs() > 0);
        let wait = wait.map(|wait| format!(", and asks to wait {} s", wait.as_secs())).unwrap_or_default();
        self.shown.not_fetched(fault, format!("the server answered {}{wait}", self.status())).hint(hint)
    }

    pub fn chunk(&mut self) -> Result<Option<Bytes>> {
        let chunk = self.waiter.wait(self.timeout, self.inner.chunk())?;
        let chunk = chunk.ok_or_else(|| self.shown.silent(self.timeout))?;
        chunk.map_err(|error| broke(&self.shown, &error.without_url()).detail("The download was cut short."))
    }

    pub fn copy_to(mut self, sink: Sink) -> Result<()> {
        if !self.failure.is_empty() {
            sink(&self.failure)?;
        }
        while let Some(bytes) = self.chunk()? {
            sink(&bytes)?;
        }
        Ok(())
    }

    /// The whole body, which is refused past `limit` bytes.
    pub fn bytes(self, limit: usize) -> Result<Vec<u8>> {
        let mut body = Vec::new();
        let shown = self.shown.clone();
        self.copy_to(&mut |bytes| {
            if body.len() + bytes.len() > limit {
                return Err(Fault::TooLarge.error(format!("the answer of \"{shown}\" is longer than {limit} bytes")));
            }
            body.extend_from_slice(bytes);
            Ok(())
        })?;
        Ok(body)
    }
}

pub fn http_time(text: &str) -> Option<DateTime<Utc>> {
    DateTime::parse_from_rfc2822(text).ok().map(|time| time.to_utc())
}

pub(super) fn broke(shown: &Location, error: &(dyn Cause + 'static)) -> Error {
    let cause = std::iter::successors(Some(error), |&cause| cause.source()).last().unwrap_or(error);
    if cause.is::<Forbidden>() {
        return Fault::Denied.error(format!("permission denied to read \"{shown}\": {cause}"));
    }
    if cause.to_string().contains("certificate verify failed") { shown.untrusted(cause) } else { shown.broke(cause) }
}
