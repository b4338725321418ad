//! Stores: each lists the files at a location, and opens them.

mod azure;
mod box_com;
mod bucket;
mod cloud;
mod dropbox;
mod ftp;
mod gcs;
mod gdrive;
mod graph;
mod http;
mod kinds;
mod local;
mod parallel;
mod place;
mod remote;
mod s3;
mod sessions;
mod sftp;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};

use crate::http::TokenCache;
use crate::{Cancel, Error, Fault, Location, Result};
pub use kinds::{KINDS, Kind, at, check_values};
pub use local::LocalFile;
pub use parallel::in_parallel;
use place::Place;

/// A foreign server and the caller's user mapping for it.
#[derive(Clone, Debug)]
pub struct Connection {
    pub url: Location,
    pub options: BTreeMap<String, String>,
    /// Where OAuth tokens are kept, and who hears of new ones.
    pub tokens: TokenCache,
}

/// What a store may do, and with whose credentials.
#[derive(Clone, Debug)]
pub struct Access {
    /// Its credentials go only to what is under its `url`.
    pub connection: Option<Connection>,
    /// Whether what is outside the connection's `url` may be read.
    pub anywhere: bool,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// Whether HTTP goes through the proxy that this process's environment names, and with its password.
    pub uses_proxy: bool,
}

impl Access {
    /// For a program that reads with the rights of its own user.
    pub const UNRESTRICTED: Access =
        Access { connection: None, anywhere: true, timeout: Duration::from_secs(120), uses_proxy: true };

    pub(crate) fn connection_for(&self, location: &Location) -> Option<&Connection> {
        self.connection.as_ref().filter(|connection| location.is_under(&connection.url))
    }

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.connection.as_ref()?.options.get(name).map(String::as_str)
    }

    /// Verifies a server by the system's authorities, or by those in the connection's `sslrootcert` alone.
    pub(crate) fn tls(&self) -> Result<native_tls::TlsConnector> {
        let failed = |error: &dyn std::fmt::Display| Fault::BadArgument.error(format!("could not set up TLS: {error}"));
        let mut builder = native_tls::TlsConnector::builder();
        if let Some(path) = self.option("sslrootcert") {
            let pem = std::fs::read(path).map_err(|error| failed(&format!("sslrootcert \"{path}\": {error}")))?;
            for certificate in native_tls::Certificate::stack_from_pem(&pem).map_err(|error| failed(&error))? {
                builder.add_root_certificate(certificate);
            }
            builder.disable_built_in_roots(true);
        }
        builder.build().map_err(|error| failed(&error))
    }
}

pub(crate) fn leads_outside(from: &dyn std::fmt::Display) -> Error {
    Fault::Denied
        .error(format!("permission denied to read \"{from}\""))
        .detail("It leads outside the url of its connection.")
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    /// The path below the folder, or the name of a single file.
    pub path: String,
    /// What the store needs to open it, if not its path.
    pub id: String,
    /// `None` if it is only known once the file has been read.
    pub size: Option<u64>,
    /// `None` if it is only known once the file is open.
    pub modified: Option<DateTime<Utc>>,
    pub created: Option<DateTime<Utc>>,
    /// Differs whenever the content does. `None` where the store cannot promise that.
    pub tag: Option<String>,
    /// The extension that the store's media type stands for, where the name has none.
    pub extension: Option<&'static str>,
}

impl Entry {
    /// The name by which the file's format is chosen.
    pub fn name(&self) -> String {
        self.extension.map_or_else(|| self.path.clone(), |extension| format!("{}.{extension}", self.path))
    }
}

pub struct Listing {
    pub is_folder: bool,
    pub entries: Vec<Entry>,
}

/// Takes a file's bytes, piece by piece.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// A file that is being read. It ends in an error if the bytes were cut short, or changed on the way.
pub trait Download {
    /// What the store says of the file now.
    fn entry(&self) -> &Entry;
    fn copy_to(self: Box<Self>, sink: Sink) -> Result<()>;
}

pub trait Store: Send + Sync {
    fn list(&self, cancel: &Cancel) -> Result<Listing>;

    /// `None` if the file still has the tag `unless`.
    fn open(&self, entry: &Entry, unless: Option<&str>, cancel: &Cancel) -> Result<Option<Box<dyn Download>>>;

    /// The file itself, where it can be read in place and so needs no download.
    fn in_place(&self, _entry: &Entry, _is_in_folder: bool) -> Option<LocalFile> {
        None
    }

    fn has_created_time(&self) -> bool {
        false
    }

    /// How many files are best fetched at a time.
    fn width(&self) -> usize {
        1
    }

    /// Tries the store out with little work, and says what was done.
    fn probe(&self, cancel: &Cancel) -> Result<String> {
        self.list(cancel).map(|listing| if listing.is_folder { "listed the folder" } else { "found the file" }.into())
    }
}

/// Names that programs give to what is not finished, or not meant to be seen.
fn is_hidden(name: &str) -> bool {
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    name.starts_with('.')
        || name.starts_with("~$")
        || name == "lost+found"
        || ["tmp", "part", "partial", "filepart", "crdownload"].iter().any(|e| extension.eq_ignore_ascii_case(e))
}

fn bad_name(name: &[u8]) -> Error {
    let name = String::from_utf8_lossy(name);
    Fault::BadFile.error(format!("file name {name:?} is not valid UTF-8")).hint("Rename the file.")
}

pub fn changed_while_read(path: &str) -> Error {
    Fault::SourceChanged
        .error(format!("could not load file \"{path}\": it changed while it was read"))
        .hint("Run again once it is complete. With min_age, a file is left alone until it has been still for a while.")
}
