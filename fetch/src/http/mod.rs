//! The one HTTP client. It alone follows redirects, tries again and sends credentials.

mod address;
mod response;
mod sign_in;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
pub use reqwest::{Method, StatusCode, header};
pub use url::Url;

use crate::cancel::Waiter;
use crate::store::{Access, leads_outside};
use crate::{Cancel, Error, Fault, Location, Result};
pub use response::{Response, http_time};
use response::{broke, stalled};
use sign_in::SignIn;
pub use sign_in::{Keeper, MAPPING_OPTIONS, Renew, SERVER_OPTIONS, TokenCache, Tokens};

const MAX_REDIRECTS: usize = 10;
const MAX_RETRIES: u32 = 4;
/// Doubles with each retry, where the server does not say how long to wait.
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// Whatever its method, it must be safe to send twice.
#[derive(Clone)]
pub struct Request {
    pub method: Method,
    pub url: Url,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// What errors name, if not the URL.
    pub shown: Option<Location>,
}

impl Request {
    pub fn new(method: Method, url: Url) -> Self {
        Self { method, url, headers: HeaderMap::new(), body: Bytes::new(), shown: None }
    }

    pub fn get(url: Url) -> Self {
        Self::new(Method::GET, url)
    }

    pub fn shown_as(self, location: Location) -> Self {
        Self { shown: Some(location), ..self }
    }

    /// Takes the place of any parameter of that name.
    pub fn param(mut self, name: &str, value: &str) -> Self {
        let is_other = |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key != name);
        let pair = format!("{}={}", encode(name), encode(value));
        let pairs: Vec<_> = self.url.query().unwrap_or_default().split('&').filter(is_other).chain([&*pair]).collect();
        self.url.set_query(Some(&pairs.join("&")));
        self
    }

    pub fn params<'a>(self, params: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        params.into_iter().fold(self, |request, (name, value)| request.param(name, value))
    }

    pub fn header(mut self, name: &str, value: &str) -> Result<Self> {
        // The value may be a secret, so the message leaves it out.
        let invalid = || Fault::BadArgument.error(format!("cannot send header {name:?}: it has a forbidden character"));
        let name = HeaderName::try_from(name).map_err(|_| invalid())?;
        self.headers.insert(name, HeaderValue::try_from(value).map_err(|_| invalid())?);
        Ok(self)
    }

    pub fn body(mut self, media_type: &'static str, body: impl Into<Bytes>) -> Self {
        self.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
        Self { body: body.into(), ..self }
    }

    pub fn json(self, value: &serde_json::Value) -> Self {
        self.body("application/json", value.to_string())
    }

    /// `None` if its body would go to another server.
    fn redirected(mut self, status: StatusCode, to: Url) -> Option<Self> {
        if matches!(status.as_u16(), 301..=303) && self.method != Method::HEAD {
            (self.method, self.body) = (Method::GET, Bytes::new());
            self.headers.remove(header::CONTENT_TYPE);
        }
        let is_elsewhere = to.origin() != self.url.origin();
        if is_elsewhere {
            // Any other header may hold a secret.
            let harmless = [header::ACCEPT, header::IF_NONE_MATCH, header::IF_MODIFIED_SINCE];
            let kept = harmless.into_iter().filter_map(|name| self.headers.remove(&name).map(|value| (name, value)));
            self.headers = kept.collect();
        }
        (!is_elsewhere || self.body.is_empty()).then_some(Self { url: to, ..self })
    }
}

/// Makes text safe as one segment of a path, or as a parameter's name or value.
pub fn encode(text: &str) -> String {
    const RESERVED: &percent_encoding::AsciiSet =
        &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    percent_encoding::utf8_percent_encode(text, RESERVED).to_string()
}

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
        let (mut request, mut is_trusted) = (request.clone(), true);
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
            [] => self.access.connection_for(&location).is_some(),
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
            return self.persist(&|| signer(request.clone()), shown, cancel);
        }
        let attempt = || {
            let token = self.sign_in.access_token(self, cancel)?;
            let response = self.persist(&|| self.sign_in.sign(request.clone(), token.as_deref()), shown, cancel)?;
            Ok((response, token))
        };
        match attempt()? {
            (response, Some(token)) if response.status() == StatusCode::UNAUTHORIZED => {
                self.sign_in.expire(&token);
                attempt().map(|(response, _)| response)
            }
            (response, _) => Ok(response),
        }
    }

    /// Sends to one address, and again while its server is busy.
    fn persist(&self, request: &dyn Fn() -> Result<Request>, shown: &Location, cancel: &Cancel) -> Result<Response> {
        let (client, waiter) = self.network.get_or_init(|| self.connect(shown)).as_ref().map_err(Error::clone)?;
        let (mut waiter, timeout) = (waiter.clone(), self.access.timeout);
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
            let (back_off, is_last) = (FIRST_PAUSE * (1 << retries), retries == MAX_RETRIES);
            let sent = waiter.wait(timeout, async { outgoing.send().await })?.ok_or_else(|| stalled(shown, timeout))?;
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
            .use_preconfigured_tls(self.access.tls()?);
        let client = if self.access.uses_proxy { builder } else { builder.no_proxy() }.build();
        Ok((client.map_err(|error| broke(shown, &error))?, Waiter::new(&Cancel::default())?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> Url {
        text.parse().unwrap()
    }

    #[test]
    fn a_parameter_stays_text_and_replaces_its_namesake() {
        let request = Request::get(url("https://a.test/x?a=1&b=x+y&a=2")).param("a", "&c=# +");
        assert_eq!(request.url.as_str(), "https://a.test/x?b=x+y&a=%26c%3D%23%20%2B");
        assert!(request.header("X-Since", "1\r\nX-Other: 2").is_err());
    }

    #[test]
    fn neither_headers_nor_a_body_follow_a_redirect_to_another_server() {
        let post =
            Request::new(Method::POST, url("https://a.test/x")).header("X-Key", "k").unwrap().body("text/csv", "b");
        let here = post.clone().redirected(StatusCode::TEMPORARY_REDIRECT, url("https://a.test/y")).unwrap();
        assert_eq!((here.headers.len(), &here.body[..]), (2, &b"b"[..]));
        let there = post.clone().redirected(StatusCode::FOUND, url("https://b.test/y")).unwrap();
        assert_eq!((there.method, there.headers.len(), there.body.len()), (Method::GET, 0, 0));
        assert!(post.redirected(StatusCode::TEMPORARY_REDIRECT, url("https://b.test/y")).is_none());
    }
}
