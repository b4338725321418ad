//! Files as a source.

mod bridged;
mod content;
mod earlier;
mod growth;
mod kept;
mod listing;
mod name_format;
mod novelty;
mod parsed;
mod select;
mod shelf;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use etl_fetch::names::snake_case;
use etl_fetch::store::LocalFile;
use etl_fetch::{Error, Fault, Result};
use indexmap::IndexSet;

use super::{Part, PartList, Purpose, upload};
use crate::catalog::ledger::{self, Entry, Ledger, Status};
use crate::decode::{CellFeed, Feed, Namer};
use crate::run::{Run, Start};
use crate::spec::{BasedOn, Files, Import, Mode, OnEmpty, Spec, Trigger, require};
use crate::target::{Table, resolve_mode};
use crate::{pg, rejects, settings};
use content::{FileParts, Summary};
use listing::{Found, Listing};
pub use name_format::NameFormat;
use novelty::Novelty;
pub use shelf::Shelf;

pub struct FileFetch {
    source: Files,
    mode: Mode,
    listing: Listing,
    taken: Vec<Taken>,
    /// Whether the files are the kept copy of an earlier fetch.
    is_reused: bool,
    /// For the ledger, besides the loads.
    notes: Vec<Entry>,
    lost: BTreeSet<String>,
    read: RefCell<Option<Arc<FileParts>>>,
}

struct Taken {
    /// In the listing.
    at: usize,
    part: Part,
    file: LocalFile,
    /// The paths under which its rows were loaded, if earlier ones stay.
    loaded_as: Vec<String>,
}

/// For the ledger.
fn entry(start: &Start, file: &Found, status: Status) -> Entry {
    Entry {
        run_id: Some(start.id),
        path: file.entry.path.clone(),
        status,
        size: file.entry.size,
        file_time: file.time,
        modified: file.modified(),
        tag: file.entry.tag.clone(),
        hash: file.hash.clone(),
        ..Entry::default()
    }
}

/// The columns by which a format can tell a header from a row.
fn expected_columns(Spec { options, learned, .. }: &Spec, target: Option<&Table>) -> Vec<String> {
    let namer = Namer::new(options);
    let names: Vec<_> = if options.transform.is_some() {
        learned.incoming.iter().map(|column| &column.name).chain(namer.declared_sources()).collect()
    } else {
        let stored = target.iter().flat_map(|table| &table.columns).map(|stored| &stored.column.name);
        let stored = stored.filter(|name| !options.is_stamp(name));
        stored.chain(namer.declared_sources()).chain(options.key.iter().flatten()).collect()
    };
    names.into_iter().map(|name| snake_case(name)).collect::<IndexSet<_>>().into_iter().collect()
}

impl FileFetch {
    pub fn new(start: &Start, source: &Files, target: Option<&Table>, purpose: Purpose) -> Result<Self> {
        let (spec, request) = (start.spec, start.request);
        let (mode, _) = resolve_mode(spec, target)?;
        request.shelf.iter().for_each(|shelf| shelf.begin_window(spec));
        if source.import == Import::Once
            && let Some(fetch) = Self::reuse(start, source, mode)?
        {
            return Ok(fetch);
        }
        let mut ledger = ledger::read(spec.pipeline_id());
        let mut listing = Listing::new(start, source, &ledger)?;
        require(&[(
            request.trigger != Trigger::Backfill || listing.is_folder || mode == Mode::ReplacePartitions,
            "in this mode a window selects files by their time, and the source is a single file",
            "To select its rows, set mode => 'replace_partitions', and partition_by to their date. etl.reload loads it whole.",
        )])?;
        let mut notes = novelty::classify(start, &mut listing, &mut ledger, source.based_on, mode)?;
        let mut chosen = select::select(start, source, &listing, &ledger, mode)?;
        if chosen.is_empty() && purpose == Purpose::Preview {
            chosen.extend((0..listing.files.len()).max_by_key(|&at| listing.files[at].order()));
        } else if chosen.is_empty()
            && spec.options.on_empty == OnEmpty::Reuse
            && !request.is_ranged()
            && let Some(fetch) = Self::reuse(start, source, mode)?
        {
            return Ok(Self { notes, ..fetch });
        }
        if source.based_on == BasedOn::Arrival {
            let first_seen = listing.files.iter().filter(|file| file.is_pending() && file.time == start.started);
            notes.extend(first_seen.map(|file| entry(start, file, Status::Seen)));
        }
        let mut fetch = Self { notes, ..Self::empty(source, mode, listing) };
        fetch.take(start, &chosen, false)?;
        request.shelf.iter().for_each(|shelf| shelf.keep_copies(&fetch.listing));
        if source.import == Import::Incremental && purpose == Purpose::Load {
            fetch.consult(start, &mut ledger)?;
        }
        Ok(fetch)
    }

    fn empty(source: &Files, mode: Mode, listing: Listing) -> Self {
        let (taken, notes, lost, read) = Default::default();
        Self { source: source.clone(), mode, listing, taken, is_reused: false, notes, lost, read }
    }

    /// `None` if no copy of an earlier fetch is kept.
    fn reuse(start: &Start, source: &Files, mode: Mode) -> Result<Option<Self>> {
        let restore = || kept::restore(start.spec.pipeline_id());
        let kept = start.request.shelf.as_ref().map_or_else(restore, |shelf| shelf.kept(restore))?;
        let Some(listing) = kept else { return Ok(None) };
        let (based_on, name_format) = (source.based_on, source.name_format.clone());
        let all = Files { based_on, name_format, import: Import::All, ..Files::default() };
        let chosen = select::select(start, &all, &listing, &Ledger::new(), mode)?;
        let mut fetch = Self { is_reused: true, ..Self::empty(source, mode, listing) };
        fetch.take(start, &chosen, false)?;
        Ok(Some(fetch))
    }

    fn take(&mut self, start: &Start, chosen: &[usize], is_context: bool) -> Result<()> {
        for (&at, file) in chosen.iter().zip(self.listing.readable(start, chosen)?) {
            let found = &self.listing.files[at];
            let part = Part { name: found.entry.path.clone(), time: found.time, is_context, ..Part::default() };
            self.taken.push(Taken { at, file, part, loaded_as: Vec::new() });
        }
        self.taken.sort_by_key(|taken| self.listing.files[taken.at].order());
        Ok(())
    }

    pub fn parts(&self) -> PartList {
        PartList { list: self.taken.iter().map(|taken| taken.part.clone()).collect(), lost: self.lost.clone() }
    }

    pub fn feed<'a>(&self, run: &'a Run<'a>, target: Option<&Table>) -> Option<Box<dyn Feed + 'a>> {
        // A range with no file is still to be made equal to the source.
        if self.taken.is_empty()
            && !(self.mode == Mode::ReplacePartitions && run.request.is_ranged() && target.is_some())
        {
            return None;
        }
        let files = &self.listing.files;
        let parts = Arc::new(FileParts {
            files: self.taken.iter().map(|taken| (files[taken.at].entry.name(), taken.file.clone())).collect(),
            bytes: self.taken.iter().filter_map(|taken| files[taken.at].entry.size).sum(),
            format: self.source.format.clone(),
            limits: settings::limits(),
            expected: expected_columns(run.spec, target),
            summaries: Mutex::new(vec![None; self.taken.len()]),
        });
        self.read.replace(Some(parts.clone()));
        run.count(|counts| counts.files = self.taken.iter().filter(|taken| !taken.part.is_context).count() as u64);
        let spelling = self.source.format.as_ref().map(|format| format.spelling()).unwrap_or_default();
        let feed = Box::new(CellFeed::new(run, parts, spelling, None));
        // In the other modes a file belongs to the one window that its time is in.
        Some(match run.start.request.shelf.as_ref().filter(|_| self.mode == Mode::ReplacePartitions) {
            Some(shelf) => {
                shelf.feed(run, self.taken.iter().map(|taken| format!("{:?}", files[taken.at].entry)).collect(), feed)
            }
            None => feed,
        })
    }

    pub fn set_aside(&mut self, start: &Start, parts: Vec<(u32, Error)>) -> Result<()> {
        for (part, error) in parts.into_iter().rev() {
            let at = self.taken.remove(part as usize).at;
            if self.is_reused
                || select::needs_every_file(start, self.mode) && (!self.taken.is_empty() || start.request.is_ranged())
            {
                return Err(Error { hint: select::held_back("", "").hint, ..error });
            }
            self.listing.hash(start, &[at])?;
            let error = Some(pg::storable(&rejects::reason(&error)).into_owned());
            self.notes.push(Entry { error, ..entry(start, &self.listing.files[at], Status::SetAside) });
        }
        Ok(())
    }

    pub fn add_context(&mut self, start: &Start, paths: BTreeSet<String>) -> Result<()> {
        let usable =
            self.listing.indexes_of(|file| paths.contains(&file.entry.path) && file.novelty == Novelty::Loaded);
        for lost in paths.iter().filter(|path| !usable.iter().any(|&at| self.listing.files[at].entry.path == **path)) {
            start.request.guard(
                format!("cannot combine a partition again without file \"{lost}\", so its rows would be lost"),
                "It fed the same partition in an earlier run, and is gone or no longer as it was.".into(),
                "put the file back",
            )?;
            self.lost.insert(lost.clone());
        }
        self.take(start, &usable, true)
    }

    pub fn record(&self, run: &Run) -> Result<()> {
        for note in self.notes.iter().filter(|note| note.status == Status::SetAside && note.id.is_none()) {
            let warning = Fault::BadFile.error(format!("file \"{}\" is set aside until it changes", note.path));
            run.warn(warning.detail(note.error.clone().unwrap_or_default()));
        }
        let Some(pipeline) = run.spec.pipeline_id() else { return Ok(()) };
        let mut entries = self.notes.clone();
        // A file counts as loaded only once all of it has been applied.
        if let Some(read) = self.read.borrow().as_ref().filter(|_| !run.is_partial.get()) {
            let summaries = read.summaries.lock().expect("held only to read or assign");
            for (taken, summary) in self.taken.iter().zip(&*summaries) {
                let file = &self.listing.files[taken.at];
                if file.is_pending() {
                    let Summary { hash, size, rows, last_line } = summary.clone().expect("it was read to its end");
                    entries.push(Entry {
                        hash: Some(hash),
                        size: Some(size),
                        rows: Some(rows),
                        last_line: Some(last_line),
                        loaded_as: taken.loaded_as.clone(),
                        ..entry(run, file, Status::Loaded)
                    });
                }
            }
        }
        ledger::write(pipeline, &entries);
        if run.spec.keeps_fetch() && !self.is_reused && !self.taken.is_empty() && !run.request.is_ranged() {
            kept::keep(pipeline, self.taken.iter().map(|taken| (&self.listing.files[taken.at], &taken.file)))?;
        }
        Ok(())
    }
}

/// What can be known of a pipeline's files without looking at them.
pub fn validate(source: &Files) -> Result<()> {
    require(&[(
        upload::name_in(&source.location).is_none(),
        "a pipeline cannot read an upload, which ends with its transaction",
        "Use etl.load.",
    )])?;
    if source.via_loader { Ok(()) } else { listing::open_store(source).map(drop) }
}

/// Notes the file as it is now, so that a corrected one is still loaded.
pub fn skip(start: &Start, pipeline: i64, source: &Files, path: &str) -> Result<()> {
    let whatever_its_name = Files { based_on: BasedOn::Modified, name_format: None, ..source.clone() };
    let mut listing = Listing::new(start, &whatever_its_name, &Ledger::new())?;
    let Some(at) = listing.files.iter().position(|file| file.entry.path == below(source, path)) else {
        return Err(Fault::SourceMissing
            .error(format!("the source has no file \"{path}\""))
            .hint("Give its path below the folder."));
    };
    listing.hash(start, &[at])?;
    ledger::write(pipeline, &[Entry { run_id: None, ..entry(start, &listing.files[at], Status::Skipped) }]);
    Ok(())
}

/// A path as the ledger has it, from that or from a whole one.
pub fn below<'a>(source: &Files, path: &'a str) -> &'a str {
    match path.strip_prefix(source.location.trim_end_matches('/')) {
        Some("") => path.split('?').next().and_then(|path| path.rsplit('/').next()).unwrap_or(path),
        Some(rest) if rest.starts_with('/') => &rest[1..],
        _ => path,
    }
}
