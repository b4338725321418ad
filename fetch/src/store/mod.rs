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
mod login;
mod parallel;
mod place;
mod pool;
mod remote;
mod s3;
mod sftp;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::access::leads_outside;
use crate::{Access, Cancel, Error, Fault, Result, Sink};
pub use kinds::{Kind, at, check_values};
pub use local::LocalFile;
pub use parallel::in_parallel;
use place::Place;

pub const KINDS: &[Kind] = &[
    http::KIND,
    s3::KIND,
    gcs::KIND,
    azure::KIND,
    ftp::PLAIN,
    ftp::SECURE,
    sftp::KIND,
    gdrive::KIND,
    graph::KIND,
    box_com::KIND,
    dropbox::KIND,
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// The path below the folder, or the name of a single file.
    pub path: String,
    /// What the store needs to open it, if not its path. A loader keeps it to itself.
    #[serde(skip)]
    pub id: String,
    /// `None` if it is only known once the file has been read.
    pub size: Option<u64>,
    /// `None` if it is only known once the file is open.
    pub modified: Option<DateTime<Utc>>,
    pub created: Option<DateTime<Utc>>,
    /// Differs whenever the content does. `None` where the store cannot promise that.
    pub tag: Option<String>,
    /// The extension that the store's media type stands for, where the name has none.
    pub extension: Option<String>,
    /// Where links give a file several paths, the first of them in the listing. That is its own path, if it is listed.
    pub first_path: Option<String>,
}

impl Entry {
    /// The name by which the file's format is chosen.
    pub fn name(&self) -> String {
        self.extension.as_ref().map_or_else(|| self.path.clone(), |extension| format!("{}.{extension}", self.path))
    }

    fn has_tag(&self, tag: Option<&str>) -> bool {
        tag.is_some() && tag == self.tag.as_deref()
    }
}

pub struct Listing {
    pub is_folder: bool,
    pub entries: Vec<Entry>,
}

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

/// Sets `first_path`. Entries with one id are one file. `top` is the id of the folder.
fn mark_aliases(entries: &mut [Entry], top: &str) {
    let is_linked =
        |entry: &Entry| entry.id.strip_prefix(top).map(|below| below.trim_start_matches('/')) != Some(&entry.path);
    entries.sort_by(|a, b| a.id.cmp(&b.id).then_with(|| (is_linked(a), &a.path).cmp(&(is_linked(b), &b.path))));
    for aliases in entries.chunk_by_mut(|a, b| !a.id.is_empty() && a.id == b.id).filter(|aliases| aliases.len() > 1) {
        let first = aliases[0].path.clone();
        aliases.iter_mut().for_each(|alias| alias.first_path = Some(first.clone()));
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
