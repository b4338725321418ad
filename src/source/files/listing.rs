//! The files at a location, each with its time, and their bytes on demand.

use std::cell::LazyCell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use chrono::{DateTime, NaiveDateTime, TimeZone, Utc};
use etl_fetch::store::{self, Entry, LocalFile, Store};
use etl_fetch::{Fault, Location, Result};

use super::novelty::Novelty;
use super::{NameFormat, bridged, content};
use crate::catalog::ledger::Ledger;
use crate::pg::{self, TempFile, Worker};
use crate::run::Start;
use crate::settings;
use crate::source::bridge::Bridge;
use crate::source::{access, upload};
use crate::spec::{BasedOn, Files};

#[derive(Clone)]
pub struct Found {
    pub entry: Entry,
    /// By `based_on`.
    pub time: DateTime<Utc>,
    pub novelty: Novelty,
    pub hash: Option<String>,
    /// Of a file that cannot be read where it is.
    pub copy: Option<Rc<TempFile>>,
}

pub struct Listing {
    pub store: Option<Arc<dyn Store>>,
    /// In place of a store.
    pub bridge: Option<Bridge>,
    /// When it was made, if not by this run.
    pub time: Option<DateTime<Utc>>,
    pub is_folder: bool,
    /// Those that match the pattern.
    pub files: Vec<Found>,
    pub unmatched: Vec<String>,
}

enum Piece {
    Opened(usize, Entry),
    Bytes(usize, Vec<u8>),
}

/// Checks the current role's right to the location, and touches nothing there.
pub fn open_store(source: &Files) -> Result<Arc<dyn Store>> {
    let location = Location::parse(&source.location)?;
    let store = store::at(&location, access::to(&location, source.connection.as_deref())?)?;
    require_time(source, store.has_created_time()).map(|()| store.into())
}

pub fn require_time(source: &Files, has_created_time: bool) -> Result<()> {
    if source.based_on == BasedOn::Created && !has_created_time {
        let location = Location::parse(&source.location)?;
        let error = Fault::BadArgument
            .error(format!("based_on => 'created' cannot be used: files at \"{location}\" have no such time"));
        return Err(error.hint("Use 'modified', 'name' or 'arrival'."));
    }
    Ok(())
}

impl Found {
    pub fn new(entry: Entry, time: DateTime<Utc>) -> Self {
        Self { entry, time, novelty: Novelty::Loaded, hash: None, copy: None }
    }

    pub fn copied(path: &str, time: DateTime<Utc>, copy: Rc<TempFile>) -> Self {
        let entry = Entry { path: path.into(), size: Some(copy.len()), modified: Some(time), ..Entry::default() };
        Self { copy: Some(copy), ..Self::new(entry, time) }
    }

    /// `entry` is what the store said of the file when it was opened.
    pub fn set_copy(&mut self, entry: Entry, copy: Rc<TempFile>) {
        self.entry = Entry { size: Some(copy.len()), ..entry };
        self.copy = Some(copy);
    }

    pub fn modified(&self) -> DateTime<Utc> {
        self.entry.modified.unwrap_or(self.time)
    }

    pub fn is_pending(&self) -> bool {
        self.novelty == Novelty::Pending
    }

    /// Files are applied in this order.
    pub fn order(&self) -> (DateTime<Utc>, &str) {
        (self.time, &self.entry.path)
    }
}

impl Listing {
    pub fn of(files: Vec<Found>) -> Self {
        Self { store: None, bridge: None, time: None, is_folder: false, files, unmatched: Vec::new() }
    }

    /// A file that must be opened to be described is fetched now, unless it is still as the ledger has it.
    pub fn new(start: &Start, source: &Files, ledger: &Ledger) -> Result<Self> {
        let mut listing = match upload::name_in(&source.location) {
            Some(name) => Self::of(vec![Found::copied(name, start.started, upload::open(name)?)]),
            None if source.via_loader => bridged::list(start, source)?,
            None => {
                let store = open_store(source)?;
                let theirs = store.clone();
                let listed = pg::offload(move |cancel| theirs.list(cancel))?;
                let files = listed.entries.into_iter().map(|entry| Found::new(entry, start.started)).collect();
                Self { store: Some(store), is_folder: listed.is_folder, ..Self::of(files) }
            }
        };
        if let Some(pattern) = source.pattern()? {
            let unmatched = listing.files.extract_if(.., |file| !pattern.is_match(&file.entry.path));
            listing.unmatched = unmatched.map(|file| file.entry.path).collect();
        }
        // Only now, as the pattern may match a file by any one of its paths.
        let mut aliased = HashSet::new();
        listing.files.retain(|file| file.entry.first_path.clone().is_none_or(|first| aliased.insert(first)));
        for at in 0..listing.files.len() {
            if listing.files[at].entry.modified.is_none() {
                let last = ledger.get(&listing.files[at].entry.path).and_then(|history| history.last.as_ref());
                listing.download(start, vec![(at, last.and_then(|last| last.tag.clone()))])?;
                if let Some(last) = last.filter(|_| listing.files[at].copy.is_none()) {
                    let entry = &mut listing.files[at].entry;
                    (entry.size, entry.modified, entry.tag) = (last.size, Some(last.modified), last.tag.clone());
                }
            }
        }
        listing.set_times(start, source, ledger)?;
        Ok(listing)
    }

    /// Where in `files` those are that meet `condition`.
    pub fn indexes_of(&self, condition: impl Fn(&Found) -> bool) -> Vec<usize> {
        (0..self.files.len()).filter(|&at| condition(&self.files[at])).collect()
    }

    fn set_times(&mut self, start: &Start, source: &Files, ledger: &Ledger) -> Result<()> {
        let format = LazyCell::new(|| NameFormat::new(source.name_format.as_deref()).expect("validated"));
        for Found { entry, time, .. } in &mut self.files {
            let known = match source.based_on {
                BasedOn::Modified => entry.modified,
                BasedOn::Created => entry.created,
                BasedOn::Name => Some(in_zone(start, format.time_in(&entry.path)?)),
                BasedOn::Arrival => ledger.get(&entry.path).and_then(|history| {
                    let mut known = history.seen.as_deref().into_iter().chain(&history.last);
                    known.find(|known| known.tag == entry.tag && known.size == entry.size).map(|known| known.file_time)
                }),
            };
            *time = known.unwrap_or(start.started);
        }
        Ok(())
    }

    /// Each file is fetched unless it has the tag that is paired with it.
    fn download(&mut self, start: &Start, mut wanted: Vec<(usize, Option<String>)>) -> Result<()> {
        if let Some(shelf) = &start.request.shelf {
            wanted.retain(|(at, _)| !shelf.lend(&mut self.files[*at]));
        }
        if let Some(bridge) = &self.bridge {
            return bridged::download(start, bridge, &mut self.files, wanted);
        }
        let Some(store) = self.store.clone().filter(|_| !wanted.is_empty()) else { return Ok(()) };
        let jobs: Vec<_> = wanted.into_iter().map(|(at, unless)| (at, self.files[at].entry.clone(), unless)).collect();
        let width = store.width().min(settings::parallel_downloads());
        let worker = Worker::start(16, move |hand_over, cancel| {
            store::in_parallel(width, jobs, cancel, |(at, entry, unless), cancel| {
                let Some(download) = store.open(&entry, unless.as_deref(), cancel)? else { return Ok(()) };
                hand_over(Piece::Opened(at, download.entry().clone()))?;
                download.copy_to(&mut |bytes| hand_over(Piece::Bytes(at, bytes.to_vec())))
            })
        })?;
        let mut opened = 0;
        while let Some(piece) = worker.next()? {
            match piece {
                Piece::Opened(at, entry) => {
                    opened += 1;
                    self.files[at].set_copy(entry, TempFile::new().into());
                }
                Piece::Bytes(at, bytes) => {
                    let Found { entry, copy, .. } = &mut self.files[at];
                    let copy = copy.as_mut().and_then(Rc::get_mut).expect("opened, and not yet shared");
                    copy.append(&bytes)?;
                    entry.size = Some(copy.len());
                    start.progress.read(opened - 1, bytes.len(), 0);
                }
            }
        }
        Ok(())
    }

    fn local(&self, at: usize) -> Option<LocalFile> {
        match &self.files[at].copy {
            Some(copy) => Some(LocalFile::private(copy.path())),
            None => self.store.as_ref()?.in_place(&self.files[at].entry, self.is_folder),
        }
    }

    /// Fetches those that are not at hand.
    pub fn readable(&mut self, start: &Start, wanted: &[usize]) -> Result<Vec<LocalFile>> {
        self.download(start, wanted.iter().filter(|&&at| self.local(at).is_none()).map(|&at| (at, None)).collect())?;
        Ok(wanted.iter().map(|&at| self.local(at).expect("fetched just now")).collect())
    }

    pub fn hash(&mut self, start: &Start, wanted: &[usize]) -> Result<()> {
        let wanted: Vec<_> = wanted.iter().copied().filter(|&at| self.files[at].hash.is_none()).collect();
        if !wanted.is_empty() {
            let files = self.readable(start, &wanted)?;
            let hashes = pg::offload(move |cancel| {
                files.iter().map(|file| content::hash(file, cancel)).collect::<Result<Vec<_>>>()
            })?;
            wanted.into_iter().zip(hashes).for_each(|(at, hash)| self.files[at].hash = Some(hash));
        }
        Ok(())
    }
}

/// A time that a clock change skips is taken as the one an hour later.
pub fn in_zone(start: &Start, clock: NaiveDateTime) -> DateTime<Utc> {
    let at = |clock| start.zone().from_local_datetime(&clock).earliest();
    at(clock).or_else(|| at(clock + chrono::TimeDelta::hours(1))).map_or(clock.and_utc(), |time| time.to_utc())
}
