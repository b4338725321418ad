//! Which files are new. The ledger alone decides that, by content: time only orders them.

use std::collections::{HashMap, HashSet};

use etl_fetch::Result;

use super::listing::{Found, Listing};
use crate::catalog::ledger::{Entry, Ledger, Status};
use crate::run::Start;
use crate::spec::BasedOn;

#[derive(Clone, Copy, PartialEq)]
pub enum Novelty {
    Pending,
    Loaded,
    Skipped,
    SetAside,
}

fn novelty(status: Status) -> Novelty {
    match status {
        Status::Loaded | Status::Moved => Novelty::Loaded,
        Status::Skipped => Novelty::Skipped,
        Status::SetAside => Novelty::SetAside,
        Status::Forgotten | Status::Seen => Novelty::Pending,
    }
}

/// Gives the novelty of each file, and what the ledger has to note about those that were touched or renamed. `ledger`
/// itself is brought up to date with that.
pub fn classify(
    start: &Start,
    listing: &mut Listing,
    ledger: &mut Ledger,
    based_on: BasedOn,
    appends: bool,
) -> Result<(Vec<Novelty>, Vec<Entry>)> {
    let last = |ledger: &'_ Ledger, file: &Found| {
        ledger.get(&file.entry.path)?.last.as_ref().filter(|last| last.status != Status::Forgotten).cloned()
    };
    let by_tag = |file: &Found| {
        let last = ledger.get(&file.entry.path)?.last.as_ref()?;
        (last.tag.is_some() && last.tag == file.entry.tag).then(|| novelty(last.status))
    };
    let mut novelties: Vec<_> = listing.files.iter().map(|file| by_tag(file).unwrap_or(Novelty::Pending)).collect();
    let pending = |novelties: &[Novelty]| {
        (0..novelties.len()).filter(|&at| novelties[at] == Novelty::Pending).collect::<Vec<_>>()
    };
    let mut notes = Vec::new();

    // Only a file of the same size can have the same content, so the others need not be read twice.
    let mut touched = pending(&novelties);
    touched.retain(|&at| {
        let file = &listing.files[at];
        last(ledger, file).is_some_and(|last| file.entry.size.is_none() || last.size == file.entry.size)
    });
    listing.hash(start, &touched)?;
    for at in touched {
        let file = &mut listing.files[at];
        let Some(last) = last(ledger, file).filter(|last| last.hash == file.hash) else { continue };
        novelties[at] = novelty(last.status);
        file.time = if based_on == BasedOn::Arrival { last.file_time } else { file.time };
        notes.extend((last.tag != file.entry.tag).then(|| Entry {
            tag: file.entry.tag.clone(),
            modified: file.modified(),
            ..last
        }));
    }

    let mut unknown = pending(&novelties);
    if unknown.is_empty() {
        return Ok((novelties, notes));
    }
    let gone = vanished(listing, ledger, &novelties);
    let sizes: HashSet<_> = gone.keys().map(|(size, _)| *size).collect();
    let is_forgotten = |file: &Found| {
        ledger
            .get(&file.entry.path)
            .and_then(|history| history.last.as_ref())
            .is_some_and(|last| last.status == Status::Forgotten)
    };
    let may_be_twin = |size: Option<u64>| if size.is_none() { !sizes.is_empty() } else { sizes.contains(&size) };
    unknown.retain(|&at| may_be_twin(listing.files[at].entry.size) && !is_forgotten(&listing.files[at]));
    listing.hash(start, &unknown)?;
    let (mut gone, latest) = (gone, ledger.values().filter_map(|history| history.load()).map(|load| load.id).max());
    let mut renames = Vec::new();
    for at in unknown {
        let file = &mut listing.files[at];
        // The same bytes with another time may be a new delivery that puts earlier values back. That does not matter
        // if they are the last that were loaded, and an append would double their rows.
        let is_same_file = |old: &Entry| {
            old.modified == file.modified() || based_on != BasedOn::Name && (appends || Some(old.id) == latest)
        };
        let Some(twins) = gone.get_mut(&(file.entry.size, file.hash.clone())) else { continue };
        let Some(old) = twins.iter().position(is_same_file).map(|twin| twins.swap_remove(twin)) else { continue };
        novelties[at] = novelty(old.status);
        file.time = if based_on == BasedOn::Arrival { old.file_time } else { file.time };
        let loaded_as = old.loaded_as.clone().or(Some(old.path.clone()));
        renames.push(Entry {
            id: None,
            path: file.entry.path.clone(),
            tag: file.entry.tag.clone(),
            modified: file.modified(),
            loaded_as,
            ..old.clone()
        });
        notes.push(Entry { status: Status::Moved, ..old });
    }
    for entry in notes.iter().filter(|entry| entry.status == Status::Moved).chain(&renames) {
        ledger.entry(entry.path.clone()).or_default().last = Some(entry.clone());
    }
    notes.extend(renames);
    Ok((novelties, notes))
}

type Content = (Option<u64>, Option<String>);

/// The entries whose content is no longer at their path.
fn vanished(listing: &Listing, ledger: &Ledger, novelties: &[Novelty]) -> HashMap<Content, Vec<Entry>> {
    let same = listing
        .files
        .iter()
        .zip(novelties)
        .filter(|(_, novelty)| **novelty != Novelty::Pending)
        .map(|(file, _)| &file.entry.path);
    let still_there: HashSet<_> = same.chain(&listing.unmatched).collect();
    let mut gone: HashMap<_, Vec<_>> = HashMap::new();
    for last in ledger.values().flat_map(|history| &history.last) {
        if matches!(last.status, Status::Loaded | Status::Skipped) && !still_there.contains(&last.path) {
            gone.entry((last.size, last.hash.clone())).or_default().push(last.clone());
        }
    }
    gone
}
