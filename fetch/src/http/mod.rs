//! The one HTTP client. It alone follows redirects, tries again and sends credentials.

mod address;
mod request;
mod response;
mod sign_in;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use reqwest::{Method, StatusCode, header};
pub use url::Url;

use crate::access::leads_outside;
use crate::cancel::Waiter;
use crate::{Access, Cancel, Error, Fault, Location, Result, tls};
pub use request::{Request, encode};
use response::broke;
pub use response::{Response, http_time};
use sign_in::SignIn;
pub use sign_in::{MAPPING_OPTIONS, SERVER_OPTIONS};

const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: u32 = 4;
/// Doubles with each retry, where the server does not say how long to wait.
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub type Signer = Box<dyn Fn(Request) -> Result<Request> + Send + Sync>;

/// What a store or an app knows about its server.
#[derive(Default)]
pub struct Service {
    /// Where credentials go, in place of the connection's `url`.
    pub roots: Vec<Url>,
    /// Whether it hands out downloads by redirects to hosts of its own choice.
    pub redirects_elsewhere: bool,
    /// Sign-in options, for a connection that does not set them.
    pub defaults: Vec<(&'static str, String)>,
    /// For every request that goes where credentials do.
    pub headers: Vec<(&'static str, String)>,
    /// Signs each request, in place of the usual sign-in.
    pub signer: Option<Signer>,
    /// Tells an answer that is worth a retry, besides 408, 429 and 5xx.
    pub is_busy: Option<fn(&Response) -> bool>,
}

/// Keeps its connections open between requests, and may be shared by threads.
pub struct Client {
    access: Access,
    service: Service,
    sign_in: SignIn,
    network: OnceLock<Result<(reqwest::Client, Waiter)>>,
}

impl Client {
    /// Touches neither the disk nor the network.
    pub fn new(access: Access, service: Service) -> Self {
        let sign_in = SignIn::new(access.connection.as_ref(), &service.defaults);
        Self { access, service, sign_in, network: OnceLock::new() }
    }

    /// Gives the last response whatever its status, once redirects, retries and a new access token have been tried.
    pub fn send(&self, request: &Request, cancel: &Cancel) -> Result<Response> {
        let shown = request.shown.clone().unwrap_or_else(|| Location::Url(request.url.clone()));
        let mut request = request.clone();
        let mut is_trusted = true;
        for redirects in 0..=MAX_REDIRECTS {
            let is_inside = self.is_inside(&request.url);
            if !(is_inside || self.access.anywhere || redirects > 0 && self.service.redirects_elsewhere) {
                return Err(leads_outside(&shown));
            }
            // A server that had no right to the credentials must not choose where they go.
            is_trusted &= is_inside;
            let response = match is_trusted {
                true => self.signed(&request, &shown, cancel)?,
                false => self.persist(&|| Ok(request.clone()), &shown, cancel)?,
            };
            let next = response.header(header::LOCATION).and_then(|to| request.url.join(to).ok());
            let Some(next) = next.filter(|_| matches!(response.status().as_u16(), 301..=303 | 307 | 308)) else {
                return Ok(response);
            };
            let refuse =
                |to: &str| Fault::SourceRefused.error(format!("cannot fetch \"{shown}\": it redirects to {to}"));
            if next.scheme() != "https" && next.scheme() != request.url.scheme() {
                return Err(refuse(&format!("\"{}://\"", next.scheme())));
            }
            request = request.redirected(response.status(), next).ok_or_else(|| refuse("another server"))?;
        }
        Err(Fault::SourceRefused
            .error(format!("cannot fetch \"{shown}\": it redirects more than {MAX_REDIRECTS} times")))
    }

    /// Whether credentials go there.
    pub fn is_inside(&self, url: &Url) -> bool {
        let location = Location::Url(url.clone());
        match &self.service.roots[..] {
            [] => self.access.connection.as_ref().is_some_and(|connection| location.is_under(&connection.url)),
            roots => roots.iter().any(|root| location.is_under(&Location::Url(root.clone()))),
        }
    }

    /// Makes a server's words fit for an error: short, on one line, and with none of the connection's secrets.
    pub fn quote(&self, words: &str) -> String {
        let words = self.sign_in.scrub(words);
        words
            .split(|c: char| c.is_control() || c == ' ')
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join(" ")
            .chars()
            .take(300)
            .collect()
    }

    fn signed(&self, request: &Request, shown: &Location, cancel: &Cancel) -> Result<Response> {
        let request =
            self.service.headers.iter().try_fold(request.clone(), |to, (name, value)| to.header(name, value))?;
        if let Some(signer) = &self.service.signer {
            // A signature is good for one request, but this is good for any.
            self.access.option("sas_token").map(|_| self.sign_in.require_private(&request.url)).transpose()?;
            return self.persist(&|| signer(request.clone()), shown, cancel);
        }
        let attempt = || {
            let token = self.sign_in.access_token(self, cancel)?;
            let response = self.persist(&|| self.sign_in.sign(request.clone(), token.as_deref()), shown, cancel)?;
            Ok((response, token))
        };
        match attempt()? {
            (response, Some(token)) if response.status() == StatusCode::UNAUTHORIZED => {
                self.sign_in.tokens.expire(&token);
                attempt().map(|(response, _)| response)
            }
            (response, _) => Ok(response),
        }
    }

    /// Sends to one address, and again while its server is busy.
    fn persist(&self, request: &dyn Fn() -> Result<Request>, shown: &Location, cancel: &Cancel) -> Result<Response> {
        let (client, waiter) = self.network.get_or_init(|| self.connect(shown)).as_ref().map_err(Error::clone)?;
        let mut waiter = waiter.clone();
        let timeout = self.access.timeout;
        waiter.heed(cancel);
        for retries in 0.. {
            let Request { method, url, headers, body, .. } = request()?;
            address::check_literal(&url).map_err(|cause| broke(shown, &cause))?;
            let mut outgoing = client.request(method.clone(), url).headers(headers);
            if !body.is_empty() {
                outgoing = outgoing.body(body);
            } else if method == Method::POST {
                outgoing = outgoing.header(header::CONTENT_LENGTH, 0);
            }
            let back_off = FIRST_PAUSE * (1 << retries);
            let is_last = retries == MAX_RETRIES;
            let sent = waiter.wait(timeout, async { outgoing.send().await })?.ok_or_else(|| shown.silent(timeout))?;
            let pause = match sent {
                // A server may close a kept connection just as it is used again.
                Err(error) if !is_last && error.is_request() && !error.is_connect() => back_off,
                Err(error) => return Err(broke(shown, &error.without_url())),
                Ok(inner) => {
                    let response = Response::new(inner, waiter.clone(), timeout, shown.clone(), self.service.is_busy)?;
                    let pause = response.retry_after().unwrap_or(back_off);
                    if is_last || !response.is_busy() || pause > timeout {
                        return Ok(response);
                    }
                    pause
                }
            };
            waiter.sleep(pause)?;
        }
        unreachable!("the last retry returns")
    }

    fn connect(&self, shown: &Location) -> Result<(reqwest::Client, Waiter)> {
        let builder = reqwest::Client::builder()
            .user_agent(concat!("pg_etl/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(Arc::new(address::Resolver))
            .use_preconfigured_tls(tls::for_https(self.access.option("sslrootcert"))?);
        let client = if self.access.uses_proxy { builder } else { builder.no_proxy() }.build();
        Ok((client.map_err(|error| broke(shown, &error))?, Waiter::new(&Cancel::default())?))
    }
}
