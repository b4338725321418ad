//! Files as a source.

mod bridged;
mod content;
mod kept;
mod listing;
mod name_format;
mod novelty;
mod select;
mod shelf;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashSet};
use std::sync::{Arc, Mutex};

use etl_fetch::format::grows_by_lines;
use etl_fetch::names::snake_case;
use etl_fetch::store::LocalFile;
use etl_fetch::{Error, Fault, Result};

use super::{Part, PartList};
use crate::catalog::ledger::{self, Entry, Ledger, Status};
use crate::decode::{CellFeed, Feed, Namer};
use crate::run::{Run, Start};
use crate::spec::{BasedOn, Files, Import, Mode, OnEmpty, Trigger, require};
use crate::target::{Table, resolve_mode};
use crate::{pg, rejects, settings};
use content::FileParts;
pub use listing::open_store;
use listing::{Found, Listing};
pub use name_format::NameFormat;
use novelty::Novelty;
pub use shelf::Shelf;

pub struct FileFetch {
    source: Files,
    mode: Mode,
    listing: Listing,
    novelties: Vec<Novelty>,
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
}

fn entry(start: &Start, file: &Found, status: Status) -> Entry {
    let (path, tag, hash) = (file.entry.path.clone(), file.entry.tag.clone(), file.hash.clone());
    Entry {
        run_id: Some(start.id),
        path,
        status,
        size: file.entry.size,
        file_time: file.time,
        modified: file.modified(),
        tag,
        hash,
        ..Entry::default()
    }
}

impl FileFetch {
    pub fn new(start: &Start, source: &Files, target: Option<&Table>, is_preview: bool) -> Result<Self> {
        let (spec, mode) = (start.spec, resolve_mode(start.spec, target)?.0);
        let (shelf, restore) = (start.request.shelf.as_ref(), || kept::restore(spec.pipeline_id()));
        shelf.inspect(|shelf| shelf.begin_window(spec));
        let reused = || {
            shelf
                .map_or_else(restore, |shelf| shelf.kept(restore))
                .map(|kept| kept.map(|listing| Self::reuse(start, source, mode, listing)))
        };
        if source.import == Import::Once
            && let Some(fetch) = reused()?
        {
            return fetch;
        }
        let mut ledger = ledger::read(spec.pipeline_id());
        let mut listing = Listing::new(start, source, &ledger)?;
        require(&[(
            start.request.trigger != Trigger::Backfill || listing.is_folder || mode == Mode::ReplacePartitions,
            "in this mode a window selects files by their time, and the source is a single file",
            "To select its rows, set mode => 'replace_partitions', and partition_by to their date. etl.reload loads it whole.",
        )])?;
        let (novelties, mut notes) =
            novelty::classify(start, &mut listing, &mut ledger, source.based_on, mode == Mode::Append)?;
        let mut chosen = select::select(start, source, &listing, &novelties, &ledger, mode)?;
        if chosen.is_empty() && is_preview {
            chosen
                .extend((0..novelties.len()).max_by_key(|&at| (listing.files[at].time, &listing.files[at].entry.path)));
        } else if chosen.is_empty()
            && spec.options.on_empty == OnEmpty::Reuse
            && !start.request.is_ranged()
            && let Some(fetch) = reused()?
        {
            return fetch.map(|fetch| Self { notes, ..fetch });
        }
        if source.based_on == BasedOn::Arrival {
            let is_first_seen =
                |at: &usize| novelties[*at] == Novelty::Pending && listing.files[*at].time == start.started;
            notes.extend(
                (0..novelties.len()).filter(is_first_seen).map(|at| entry(start, &listing.files[at], Status::Seen)),
            );
        }
        let mut fetch = Self { novelties, notes, ..Self::empty(source, mode, listing) };
        fetch.take(start, &chosen, false)?;
        shelf.inspect(|shelf| shelf.keep_copies(&fetch.listing));
        if source.import == Import::Incremental && !is_preview {
            fetch.consult_ledger(start, &ledger)?;
        }
        Ok(fetch)
    }

    fn empty(source: &Files, mode: Mode, listing: Listing) -> Self {
        let (novelties, lost, read) = (vec![Novelty::Loaded; listing.files.len()], BTreeSet::new(), RefCell::default());
        Self {
            source: source.clone(),
            mode,
            listing,
            novelties,
            taken: Vec::new(),
            is_reused: false,
            notes: Vec::new(),
            lost,
            read,
        }
    }

    fn reuse(start: &Start, source: &Files, mode: Mode, listing: Listing) -> Result<Self> {
        let mut fetch = Self { is_reused: true, ..Self::empty(source, mode, listing) };
        let all = Files {
            based_on: source.based_on,
            name_format: source.name_format.clone(),
            import: Import::All,
            ..Files::default()
        };
        let chosen = select::select(start, &all, &fetch.listing, &fetch.novelties, &Ledger::new(), mode)?;
        fetch.take(start, &chosen, false).map(|()| fetch)
    }

    fn take(&mut self, start: &Start, chosen: &[usize], is_context: bool) -> Result<()> {
        for (&at, file) in chosen.iter().zip(self.listing.readable(start, chosen)?) {
            let found = &self.listing.files[at];
            self.taken.push(Taken {
                at,
                file,
                part: Part { name: found.entry.path.clone(), time: found.time, is_context, ..Part::default() },
            });
        }
        self.taken.sort_by(|a, b| (a.part.time, &a.part.name).cmp(&(b.part.time, &b.part.name)));
        Ok(())
    }

    /// What earlier loads mean for each file that is taken.
    fn consult_ledger(&mut self, start: &Start, ledger: &Ledger) -> Result<()> {
        let paths: HashSet<_> = self.taken.iter().map(|taken| taken.part.name.clone()).collect();
        let others = ledger
            .values()
            .filter_map(|history| history.load())
            .filter(|load| !paths.contains(&load.path) && load.rows != Some(0));
        let newest =
            others.max_by_key(|load| (load.file_time, &load.path)).filter(|_| self.mode != Mode::ReplacePartitions);
        for Taken { at, part, file } in &mut self.taken {
            part.late_after = newest
                .filter(|load| (load.file_time, &load.path) > (part.time, &part.name))
                .map(|load| load.path.clone());
            let Some(history) = ledger.get(&part.name) else { continue };
            let forgotten = history.last.as_ref().filter(|last| last.status == Status::Forgotten);
            let Some(earlier) = history.load().filter(|load| load.rows != Some(0)).or(forgotten) else { continue };
            if self.mode == Mode::Append && forgotten.is_none() {
                let (name, file, size, hash) = (
                    self.listing.files[*at].entry.name(),
                    file.clone(),
                    earlier.size.unwrap_or(0),
                    earlier.hash.clone().unwrap_or_default(),
                );
                if grows_by_lines(&name, self.source.format.as_ref())
                    && pg::offload(move |cancel| content::has_grown_from(&file, size, &hash, cancel))?
                {
                    part.skipped_lines = earlier.last_line.unwrap_or(0);
                    continue;
                } else if start.spec.options.file_column.is_none() {
                    start.request.guard(
                        format!("file \"{}\" was rewritten, and appending it would add its rows a second time", part.name),
                        format!("Run {} appended {} rows of it, and it has not merely gained lines.", earlier.run_id.unwrap_or(0), earlier.rows.unwrap_or(0)),
                        "undo that run, or pass the file over with etl.skip_file. With a file_column, a file replaces its earlier rows",
                    )?;
                }
            }
            part.replaces = [Some(part.name.clone()), earlier.loaded_as.clone()].into_iter().flatten().collect();
        }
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
        let (spec, files) = (run.spec, &self.listing.files);
        let mut expected: Vec<_> = match (&spec.options.transform, target) {
            (None, Some(table)) => table
                .columns
                .iter()
                .map(|stored| &stored.column.name)
                .filter(|name| !spec.options.is_stamp(name))
                .cloned()
                .collect(),
            (None, None) => Vec::new(),
            (Some(_), _) => spec.learned.incoming.iter().map(|column| column.name.clone()).collect(),
        };
        expected.extend(
            Namer::new(&spec.options)
                .declared_sources()
                .chain(spec.options.key.iter().flatten().filter(|_| spec.options.transform.is_none()))
                .cloned(),
        );
        let parts = Arc::new(FileParts {
            files: self.taken.iter().map(|taken| (files[taken.at].entry.name(), taken.file.clone())).collect(),
            bytes: self.taken.iter().filter_map(|taken| files[taken.at].entry.size).sum(),
            format: self.source.format.clone(),
            limits: settings::limits(),
            expected: expected
                .iter()
                .map(|name| snake_case(name))
                .collect::<indexmap::IndexSet<_>>()
                .into_iter()
                .collect(),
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
            let (file, reason) = (&self.listing.files[at], pg::storable(&rejects::reason(&error)).into_owned());
            self.notes.push(Entry { error: Some(reason), ..entry(start, file, Status::SetAside) });
        }
        Ok(())
    }

    pub fn add_context(&mut self, start: &Start, paths: BTreeSet<String>) -> Result<()> {
        let is_usable =
            |at: &usize| paths.contains(&self.listing.files[*at].entry.path) && self.novelties[*at] == Novelty::Loaded;
        let usable: Vec<_> = (0..self.novelties.len()).filter(is_usable).collect();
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
            for (taken, summary) in
                self.taken.iter().zip(&*summaries).filter(|(taken, _)| self.novelties[taken.at] == Novelty::Pending)
            {
                let summary = summary.clone().expect("every file was read to its end");
                let (hash, size, rows, last_line) =
                    (Some(summary.hash), Some(summary.size), Some(summary.rows), Some(summary.last_line));
                entries.push(Entry {
                    hash,
                    size,
                    rows,
                    last_line,
                    ..entry(run, &self.listing.files[taken.at], Status::Loaded)
                });
            }
        }
        ledger::write(pipeline, &entries);
        if run.spec.keeps_fetch() && !self.is_reused && !self.taken.is_empty() && !run.request.is_ranged() {
            kept::keep(pipeline, self.taken.iter().map(|taken| (&self.listing.files[taken.at], &taken.file)))?;
        }
        Ok(())
    }
}

/// Notes the file as it is now, so that a corrected one is still loaded.
pub fn skip(start: &Start, source: &Files, path: &str) -> Result<()> {
    let pipeline = start.spec.pipeline_id().expect("a pipeline");
    let mut listing = Listing::new(
        start,
        &Files { based_on: BasedOn::Modified, name_format: None, ..source.clone() },
        &Ledger::new(),
    )?;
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
