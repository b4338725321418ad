//! Which files are new. The ledger alone decides that, by content: time only orders them.

use std::collections::{HashMap, HashSet};

use etl_fetch::Result;

use super::listing::{Found, Listing};
use crate::catalog::ledger::{Entry, History, Ledger, Status};
use crate::run::Start;
use crate::spec::{BasedOn, Mode};

#[derive(Clone, Copy, PartialEq)]
pub enum Novelty {
    Pending,
    Loaded,
    Skipped,
    SetAside,
}

impl From<Status> for Novelty {
    fn from(status: Status) -> Self {
        match status {
            Status::Loaded | Status::Moved => Novelty::Loaded,
            Status::Skipped => Novelty::Skipped,
            Status::SetAside => Novelty::SetAside,
            Status::Forgotten | Status::Seen => Novelty::Pending,
        }
    }
}

/// Sets the novelty of each file. Gives what the ledger has to note about those that were touched or renamed.
pub fn classify(
    start: &Start,
    listing: &mut Listing,
    ledger: &mut Ledger,
    based_on: BasedOn,
    mode: Mode,
) -> Result<Vec<Entry>> {
    for file in &mut listing.files {
        let same = last(ledger, file).filter(|last| last.tag.is_some() && last.tag == file.entry.tag);
        file.novelty = same.map_or(Novelty::Pending, |last| last.status.into());
    }
    let mut notes = touched(start, listing, ledger, based_on)?;
    let moves = renamed(start, listing, ledger, based_on, mode)?;
    notes.extend(move_to(ledger, moves));
    Ok(notes)
}

/// Each entry is from now on that of the path beside it. Gives what is to be noted: first of the old paths, and then of the new.
pub fn move_to(ledger: &mut Ledger, moves: Vec<(String, Entry)>) -> Vec<Entry> {
    let old = moves.iter().map(|(_, old)| Entry {
        status: Status::Moved,
        rows: old.rows.filter(|_| old.status == Status::Loaded),
        ..old.clone()
    });
    let new = moves.iter().map(|(path, old)| Entry {
        id: None,
        path: path.clone(),
        loaded_as: old.names().to_vec(),
        ..old.clone()
    });
    old.chain(new).inspect(|note| ledger.entry(note.path.clone()).or_default().add(note.clone())).collect()
}

fn last<'a>(ledger: &'a Ledger, file: &Found) -> Option<&'a Entry> {
    ledger.get(&file.entry.path)?.last.as_ref()
}

/// Takes `file` for the one that `known` describes. Gives the entry as it is to be from now on.
fn recognize(file: &mut Found, known: &Entry, based_on: BasedOn) -> Entry {
    file.novelty = known.status.into();
    if based_on == BasedOn::Arrival {
        file.time = known.file_time;
    }
    Entry { tag: file.entry.tag.clone(), modified: file.modified(), ..known.clone() }
}

/// Finds the files that have the content which the ledger has for their path.
fn touched(start: &Start, listing: &mut Listing, ledger: &Ledger, based_on: BasedOn) -> Result<Vec<Entry>> {
    let known = |file: &Found| last(ledger, file).filter(|last| last.status != Status::Forgotten);
    // Only a file of the same size can have the same content, so the others need not be read twice.
    let suspects = listing.indexes_of(|file| {
        file.is_pending() && known(file).is_some_and(|last| file.entry.size.is_none() || last.size == file.entry.size)
    });
    listing.hash(start, &suspects)?;
    let mut notes = Vec::new();
    for at in suspects {
        let file = &mut listing.files[at];
        if let Some(last) = known(file).filter(|last| last.hash == file.hash) {
            notes.extend(Some(recognize(file, last, based_on)).filter(|now| now.tag != last.tag));
        }
    }
    Ok(notes)
}

/// Finds the files whose content has left another path. Gives the path of each, and the entry of the one it left.
fn renamed(
    start: &Start,
    listing: &mut Listing,
    ledger: &Ledger,
    based_on: BasedOn,
    mode: Mode,
) -> Result<Vec<(String, Entry)>> {
    if !listing.files.iter().any(Found::is_pending) {
        return Ok(Vec::new());
    }
    let mut gone = vanished(listing, ledger);
    let sizes: HashSet<_> = gone.keys().map(|(size, _)| *size).collect();
    let mut suspects = listing.indexes_of(|file| {
        let may_be_twin = if file.entry.size.is_none() { !sizes.is_empty() } else { sizes.contains(&file.entry.size) };
        file.is_pending() && may_be_twin && last(ledger, file).is_none_or(|last| last.status != Status::Forgotten)
    });
    listing.hash(start, &suspects)?;
    suspects.sort_by_key(|&at| listing.files[at].order());
    let latest = ledger.values().filter_map(History::load).max_by_key(|load| (load.run_id, load.order()));
    let mut moves = Vec::new();
    for at in suspects {
        let file = &listing.files[at];
        let comes_next = |old: &Entry| {
            let is_between = |other: &Found| old.order() < other.order() && other.order() < file.order();
            latest.is_some_and(|latest| latest.id == old.id)
                && !listing.files.iter().any(|other| other.is_pending() && is_between(other))
        };
        // The same bytes with another time may be a new delivery that puts earlier values back. That does not matter
        // if no file is loaded in between, and an append would double their rows.
        let is_same_file = |old: &&Entry| {
            old.modified == file.modified() || based_on != BasedOn::Name && (mode == Mode::Append || comes_next(old))
        };
        let Some(twins) = gone.get_mut(&(file.entry.size, file.hash.clone())) else { continue };
        let Some(old) = twins.iter().position(is_same_file).map(|twin| twins.swap_remove(twin)) else { continue };
        let file = &mut listing.files[at];
        moves.push((file.entry.path.clone(), recognize(file, old, based_on)));
    }
    Ok(moves)
}

/// The paths that have no new content.
pub fn still_there(listing: &Listing) -> HashSet<&String> {
    let same = listing.files.iter().filter(|file| !file.is_pending()).map(|file| &file.entry.path);
    same.chain(&listing.unmatched).collect()
}

/// A size and a hash.
type Content = (Option<u64>, Option<String>);

/// The entries whose content is no longer at their path.
fn vanished<'a>(listing: &Listing, ledger: &'a Ledger) -> HashMap<Content, Vec<&'a Entry>> {
    let still_there = still_there(listing);
    let mut gone: HashMap<_, Vec<_>> = HashMap::new();
    for last in ledger.values().flat_map(|history| &history.last) {
        if matches!(last.status, Status::Loaded | Status::Skipped) && !still_there.contains(&last.path) {
            gone.entry((last.size, last.hash.clone())).or_default().push(last);
        }
    }
    gone
}
