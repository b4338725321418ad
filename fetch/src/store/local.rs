//! A file or folder on this machine. The id of an entry is its real path.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use chrono::{DateTime, SubsecRound, Utc};

use super::{
    Access, Download, Entry, Listing, Sink, Store, bad_name, changed_while_read, is_hidden, leads_outside, mark_aliases,
};
use crate::{Cancel, Error, Fault, Location, Result, pour};

pub struct Local {
    root: PathBuf,
    fence: Option<Fence>,
}

/// What links must not lead out of.
enum Fence {
    Url(PathBuf),
    OwnFolder,
}

impl Local {
    pub fn new(root: &Path, access: Access) -> Self {
        let fence = match access.connection.map(|connection| connection.url) {
            _ if access.anywhere => None,
            Some(Location::Path(url)) => Some(Fence::Url(url)),
            _ => Some(Fence::OwnFolder),
        };
        Self { root: root.into(), fence }
    }

    /// Where `path` leads, and what is there.
    fn follow(&self, path: &Path) -> Result<(PathBuf, Metadata)> {
        let real = path.canonicalize().map_err(|e| unreadable(path, &e))?;
        let is_within = |fence: &Path| fence.canonicalize().is_ok_and(|fence| real.starts_with(fence));
        let own_folder = || self.root.parent().filter(|_| !self.root.is_dir()).unwrap_or(&self.root);
        match &self.fence {
            Some(Fence::Url(url)) if !is_within(url) => Err(leads_outside(&path.display())),
            Some(Fence::OwnFolder) if !is_within(own_folder()) => Err(leads_outside(&path.display())
                .detail("It is a link that leads out of its folder.")
                .hint("Name what it leads to, or make a connection whose url both are under.")),
            _ => fs::metadata(&real).map(|metadata| (real, metadata)).map_err(|e| unreadable(path, &e)),
        }
    }

    /// `above` holds the real paths of the folders on the way here and then its own, so that a link back to one of them
    /// is not followed for ever.
    fn walk(&self, below: &str, above: &[&Path], entries: &mut Vec<Entry>, cancel: &Cancel) -> Result<()> {
        let folder = self.root.join(below);
        for item in fs::read_dir(&folder).map_err(|e| unreadable(&folder, &e))? {
            cancel.check()?;
            let item = item.map_err(|e| unreadable(&folder, &e))?;
            let name = item.file_name().into_string().map_err(|name| bad_name(name.as_encoded_bytes()))?;
            if is_hidden(&name) {
                continue;
            }
            let found = item.metadata().map_err(|e| unreadable(&item.path(), &e));
            let own = |metadata| Ok((above[above.len() - 1].join(&name), metadata));
            let (real, metadata) =
                match found.and_then(|m| if m.is_symlink() { self.follow(&item.path()) } else { own(m) }) {
                    // Removed since the folder was opened, or a link to nothing.
                    Err(error) if error.fault == Fault::SourceMissing => continue,
                    other => other?,
                };
            if metadata.is_file() {
                entries.push(Entry { id: real.to_string_lossy().into(), ..entry(format!("{below}{name}"), &metadata) });
            } else if metadata.is_dir() && !above.contains(&&*real) {
                self.walk(&format!("{below}{name}/"), &[above, &[&real]].concat(), entries, cancel)?;
            }
        }
        Ok(())
    }
}

impl Store for Local {
    fn list(&self, cancel: &Cancel) -> Result<Listing> {
        let (real, metadata) = self.follow(&self.root)?;
        let mut entries = Vec::new();
        if metadata.is_dir() {
            self.walk("", &[&real], &mut entries, cancel)?;
            mark_aliases(&mut entries, &real.to_string_lossy());
        } else if metadata.is_file() {
            entries.push(entry(self.root.file_name().unwrap_or_default().to_string_lossy().into(), &metadata));
        } else {
            return Err(Fault::BadArgument.error(format!("\"{}\" is not a file or a folder", self.root.display())));
        }
        Ok(Listing { is_folder: metadata.is_dir(), entries })
    }

    fn open(&self, entry: &Entry, unless: Option<&str>, _: &Cancel) -> Result<Option<Box<dyn Download>>> {
        Ok(self.in_place(entry, self.root.is_dir()).filter(|_| !entry.has_tag(unless)).map(|file| Box::new(file) as _))
    }

    fn in_place(&self, entry: &Entry, is_in_folder: bool) -> Option<LocalFile> {
        let path = if is_in_folder { self.root.join(&entry.path) } else { self.root.clone() };
        Some(LocalFile { path, entry: entry.clone() })
    }
}

/// The time of the last change to the inode cannot be set back, so it gives away a rewrite that keeps size and time.
fn tag(metadata: &Metadata) -> String {
    format!("{:x}-{:x}-{:x}.{:x}", metadata.ino(), metadata.len(), metadata.ctime(), metadata.ctime_nsec())
}

fn entry(path: String, metadata: &Metadata) -> Entry {
    let modified = DateTime::from_timestamp(metadata.mtime(), metadata.mtime_nsec() as u32).unwrap_or_default();
    let (size, modified) = (Some(metadata.len()), Some(modified.trunc_subsecs(6)));
    Entry { path, size, modified, tag: Some(tag(metadata)), ..Entry::default() }
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let (fault, hint) = match error.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => (Fault::SourceMissing, "Check the path."),
        io::ErrorKind::PermissionDenied => (Fault::SourceRefused, "Let the user of the reading process read it."),
        _ => (Fault::SourceUnavailable, "Check the disk, and run again."),
    };
    fault.error(format!("could not read \"{}\": {error}", path.display())).hint(hint)
}

/// A file on this machine, which must stay as it was listed.
#[derive(Clone, Debug)]
pub struct LocalFile {
    path: PathBuf,
    entry: Entry,
}

impl LocalFile {
    /// A file that only this process writes.
    pub fn private(path: PathBuf) -> Self {
        Self { path, entry: Entry::default() }
    }

    pub fn unreadable(&self, error: &io::Error) -> Error {
        unreadable(&self.path, error)
    }

    /// If the file changed meanwhile, that is the error, whatever `work` made of the bytes.
    pub fn read<T>(&self, work: impl FnOnce(&mut File) -> Result<T>) -> Result<T> {
        let mut file = File::open(&self.path).map_err(|e| self.unreadable(&e))?;
        let Some(listed) = &self.entry.tag else { return work(&mut file) };
        let verify = |file: &File| match file.metadata() {
            Ok(metadata) if tag(&metadata) == *listed => Ok(metadata),
            Ok(_) => Err(changed_while_read(&self.entry.path)),
            Err(error) => Err(self.unreadable(&error)),
        };
        outlast_clock_tick(&verify(&file)?);
        let result = work(&mut file);
        verify(&file)?;
        result
    }
}

/// A write in the same tick of the file system's clock as the last one leaves the tag as it was. Once that tick
/// is over, every write shows.
fn outlast_clock_tick(metadata: &Metadata) {
    let tick = if metadata.ctime_nsec() == 0 { Duration::from_secs(2) } else { Duration::from_millis(11) };
    let changed = DateTime::from_timestamp(metadata.ctime(), metadata.ctime_nsec() as u32).unwrap_or_default();
    if let Ok(age) = (Utc::now() - changed).to_std() {
        std::thread::sleep(tick.saturating_sub(age));
    }
}

impl Download for LocalFile {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn copy_to(self: Box<Self>, sink: Sink) -> Result<()> {
        self.read(|file| pour(file, 1 << 20, sink, |error| self.unreadable(&error)))
    }
}
