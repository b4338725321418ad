//! What FTP and SFTP share: whom to log in as, and files that are known only by size and time.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use tokio::net::TcpStream;

use super::{Access, Entry, Place, leads_outside};
use crate::cancel::Waiter;
use crate::{Error, Location, Result, percent_decoded};

/// A server, and whom to log in as.
pub struct Login {
    pub place: Place,
    pub access: Access,
    pub user: Option<String>,
    pub password: Option<String>,
    /// The path that links must not lead out of, as [`path_of`] gives it.
    pub fence: Option<String>,
}

/// Absolute, or starting with `.` where the URL's starts with `~`, the folder in which a login begins.
pub fn path_of(place: &Place) -> String {
    match &place.names()[..] {
        ["~", below @ ..] => [&["."], below].concat().join("/"),
        names => format!("/{}", names.join("/")),
    }
}

pub fn join(folder: &str, name: &str) -> String {
    format!("{}/{name}", folder.trim_end_matches('/'))
}

/// For a link of which the server does not say where it leads.
pub fn blind_link(path: &str) -> Error {
    leads_outside(&path)
        .detail(
            "It is or may be a link, and the server does not say whether it stays within the url of its connection.",
        )
        .hint("Name what it leads to, or make a connection whose url is the link itself.")
}

impl Login {
    pub fn new(place: Place, access: Access) -> Result<Self> {
        let url_user = Some(percent_decoded(place.url.username())).filter(|user| !user.is_empty());
        let url_password = place.url.password().map(percent_decoded);
        let [user, password] = ["user", "password"].map(|name| access.option(name).map(String::from));
        let has_mapping = user.is_some() || password.is_some() || access.option("private_key").is_some();
        // Otherwise a URL could use a connection's key to log in as someone else.
        if has_mapping && (url_password.is_some() || url_user.is_some() && url_user != user) {
            return Err(place
                .invalid("both the URL and its connection say whom to log in as")
                .hint("Leave it out of the URL."));
        }
        let fence = match access.connection.as_ref().map(|connection| &connection.url) {
            Some(Location::Url(url)) if !access.anywhere => Some(path_of(&Place::new(url)?)).filter(|path| path != "/"),
            _ => None,
        };
        Ok(Self { place, access, user: user.or(url_user), password: password.or(url_password), fence })
    }

    pub fn connect(&self, usual_port: u16, waiter: &Waiter) -> Result<TcpStream> {
        let address = (self.place.host.trim_matches(['[', ']']), self.place.url.port().unwrap_or(usual_port));
        let stream = self.wait(waiter, TcpStream::connect(address))?;
        stream.set_nodelay(true).map_err(|error| self.broke(&error))?;
        Ok(stream)
    }

    pub fn wait<T>(&self, waiter: &Waiter, work: impl Future<Output = std::io::Result<T>>) -> Result<T> {
        waiter.wait(self.access.timeout, work)?.ok_or_else(|| self.silent())?.map_err(|error| self.broke(&error))
    }

    pub fn broke(&self, cause: &dyn std::fmt::Display) -> Error {
        self.place.shown().broke(cause)
    }

    pub fn silent(&self) -> Error {
        self.place.shown().silent(self.access.timeout)
    }
}

/// Servers count whole seconds or minutes, on a clock that may be off, so a fresh file may change again and look the
/// same. Until it has settled it has no tag, and each run compares its content.
pub fn entry(path: String, id: String, size: u64, modified: DateTime<Utc>) -> Entry {
    let is_settled = Utc::now() - modified > TimeDelta::minutes(5);
    let tag = is_settled.then(|| format!("{size:x}-{:x}", modified.timestamp_millis()));
    Entry { path, id, size: Some(size), modified: Some(modified), tag, ..Entry::default() }
}

/// Once the second in which a file was last written is over, every further write shows in its time.
pub fn outlast_second(modified: DateTime<Utc>) {
    if let Ok(age) = (Utc::now() - modified).to_std() {
        std::thread::sleep(Duration::from_millis(1020).saturating_sub(age));
    }
}
