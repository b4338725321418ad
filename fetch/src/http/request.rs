//! A request, as stores and apps put it together.

use bytes::Bytes;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, StatusCode};
use url::Url;

use crate::{Fault, Location, Result};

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
    pub(super) fn redirected(mut self, status: StatusCode, to: Url) -> Option<Self> {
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
