//! A store's URL, taken apart.

use url::Url;

use crate::{Error, Fault, Location, Result, percent_decoded};

pub struct Place {
    pub url: Url,
    /// A server, a bucket, an account or an id.
    pub host: String,
    /// Decoded, and without its first slash.
    pub path: String,
}

impl Place {
    pub fn new(url: &Url) -> Result<Self> {
        let host = percent_decoded(url.host_str().unwrap_or_default());
        let place =
            Self { url: url.clone(), host, path: percent_decoded(url.path().strip_prefix('/').unwrap_or_default()) };
        let is_server = url.scheme().contains("ftp");
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.!@".contains(c) || is_server && "[:]".contains(c);
        if url.query().is_some() || url.fragment().is_some() {
            Err(place
                .invalid("it has a ? or a #")
                .hint("In a name, write them as %3F and %23. Choose files with pattern."))
        } else if place.host.starts_with('.') || place.host.is_empty() || !place.host.chars().all(is_plain) {
            Err(place.invalid("what follows :// is not the name of a server, a bucket, an account or a folder's id"))
        } else if !is_server && (url.port().is_some() || url.authority().contains('@')) {
            Err(place.invalid("it has a user or a port").hint("Those belong in a connection. Write an @ as %40."))
        } else if place.path.contains(char::is_control) || place.names().iter().any(|name| [".", ".."].contains(name)) {
            Err(place.invalid("its path has a control character, or a name of only dots"))
        } else {
            Ok(place)
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.path.split('/').filter(|name| !name.is_empty()).collect()
    }

    /// Of the file, if the location is one.
    pub fn name(&self) -> String {
        self.names().last().copied().unwrap_or_default().into()
    }

    pub fn shown(&self) -> Location {
        Location::Url(self.url.clone())
    }

    pub fn error(&self, fault: Fault, why: &str) -> Error {
        self.shown().not_fetched(fault, why)
    }

    pub fn invalid(&self, why: &str) -> Error {
        Fault::BadArgument.error(format!("cannot fetch \"{}\": {why}", self.shown()))
    }

    pub fn missing(&self, why: &str) -> Error {
        self.error(Fault::SourceMissing, why).hint("Check the URL.")
    }
}
