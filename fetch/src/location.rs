//! Where a source is, how it is shown without its secrets, and whether it lies under another location.

use std::fmt;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use url::Url;

use crate::{Error, Fault, Result};

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Path(PathBuf),
    Url(Url),
}

impl Location {
    pub fn parse(text: &str) -> Result<Location> {
        if text.starts_with('/') || !text.contains("://") {
            return Ok(Location::Path(text.into()));
        }
        // The text may hold a password, so the message leaves it out.
        let url = Url::parse(text).map_err(|e| Fault::BadArgument.error(format!("invalid URL: {e}")))?;
        match url.scheme() {
            "file" => url.to_file_path().map(Location::Path).map_err(|()| {
                Fault::BadArgument.error("a file URL cannot name a host").hint("Write it as file:///path or /path.")
            }),
            _ => Ok(Location::Url(url)),
        }
    }

    /// Judges by the text alone. A store checks again wherever links or redirects lead.
    pub fn is_under(&self, root: &Location) -> bool {
        match (self, root) {
            (Location::Path(path), Location::Path(root)) => without_dots(path).starts_with(without_dots(root)),
            (Location::Url(url), Location::Url(root)) => url_is_under(url, root),
            _ => false,
        }
    }

    pub fn is_database(&self) -> bool {
        matches!(self, Location::Url(url) if url.scheme().starts_with("postgres"))
    }

    pub(crate) fn not_fetched(&self, fault: Fault, why: impl fmt::Display) -> Error {
        fault.error(format!("could not fetch \"{self}\": {why}"))
    }

    pub(crate) fn broke(&self, cause: impl fmt::Display) -> Error {
        self.not_fetched(Fault::SourceUnavailable, cause).hint("Check the URL, and run again.")
    }

    pub(crate) fn silent(&self, timeout: Duration) -> Error {
        self.not_fetched(Fault::SourceUnavailable, format!("the server was silent for {timeout:?}"))
            .hint("Run again, or raise etl.network_timeout.")
    }

    pub(crate) fn untrusted(&self, why: impl fmt::Display) -> Error {
        self.not_fetched(Fault::SourceRefused, why)
            .hint("Check the URL. For a private authority, set sslrootcert on the connection.")
    }
}

/// The text that a part of a URL stands for.
pub fn percent_decoded(part: &str) -> String {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into()
}

fn without_dots(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => drop(plain.pop()),
            _ => plain.push(part),
        }
    }
    plain
}

fn url_is_under(url: &Url, root: &Url) -> bool {
    let origin = |u: &Url| (u.scheme().to_owned(), u.host_str().map(str::to_owned), u.port_or_known_default());
    let Some(rest) = url.path().strip_prefix(root.path().trim_end_matches('/')) else { return false };
    // Parsing has resolved plain dots. Some servers also resolve them behind an encoded slash, or before a semicolon.
    let rest = percent_decoded(rest);
    let climbs = rest.split(['/', '\\', ';']).any(|segment| segment == "..");
    origin(url) == origin(root) && (rest.is_empty() || rest.starts_with('/')) && !climbs
}

/// Leaves out a URL's user, password and query, any of which may be a secret.
impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Location::Path(path) => path.display().fmt(f),
            Location::Url(url) => {
                let rest = if url.query().is_some() { "?..." } else { "" };
                write!(f, "{}://{}{rest}", url.scheme(), &url[url::Position::BeforeHost..url::Position::AfterPath])
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(location: &str, root: &str) -> bool {
        Location::parse(location).unwrap().is_under(&Location::parse(root).unwrap())
    }

    #[test]
    fn a_location_is_under_a_root_only_by_whole_names() {
        assert!(under("https://a.test/in/x.csv", "https://a.test:443/in"));
        assert!(under("/data/in/a/../x.csv", "file:///data/in/"));
        for outside in [
            "https://a.test/inner/x.csv",
            "https://a.test.b.test/in/x.csv",
            "https://a.test@b.test/in/x.csv",
            "https://a.test:444/in/x.csv",
            "http://a.test/in/x.csv",
            "https://a.test/in/../x.csv",
            "https://a.test/in/%2e%2e/x.csv",
            "https://a.test/in/..%2fx.csv",
            "https://a.test/in/..;/x.csv",
        ] {
            assert!(!under(outside, "https://a.test/in/"), "{outside}");
        }
        assert!(!under("/data/in/../x.csv", "/data/in"));
        assert!(!under("/data/inner/x.csv", "/data/in"));
    }

    #[test]
    fn a_url_is_shown_without_its_secrets() {
        let shown = Location::parse("https://me:pw@a.test:8443/x.csv?token=t#f").unwrap().to_string();
        assert_eq!(shown, "https://a.test:8443/x.csv?...");
    }
}
