//! For `append`: the files that start with all of an earlier load. One may since have been renamed or packed as well, as when a log
//! is rotated.

use std::collections::{BTreeMap, HashSet};

use etl_fetch::Result;
use etl_fetch::format::{Decoding, grows_by_lines};

use super::novelty::{move_to, still_there};
use super::{FileFetch, content};
use crate::catalog::ledger::{Entry, History, Ledger, Status};
use crate::spec::BasedOn;
use crate::{pg, settings};

impl FileFetch {
    /// Gives the paths of the taken files that have only gained whole lines. Where the load had another path, `ledger` learns that it
    /// has moved.
    pub(super) fn find_grown(&mut self, ledger: &mut Ledger) -> Result<HashSet<String>> {
        let (there, format) = (still_there(&self.listing), self.source.format.clone());
        let mut loads: BTreeMap<u64, BTreeMap<String, Vec<Entry>>> = BTreeMap::new();
        let gone = ledger.values().filter_map(History::load).filter(|load| !there.contains(&load.path));
        for load in gone.chain(ledger.values().flat_map(|history| &history.displaced)) {
            if let (Some(size), Some(hash), Some(1..)) = (load.size, &load.hash, load.rows)
                && load.names().iter().any(|name| grows_by_lines(name, format.as_ref()))
            {
                loads.entry(size).or_default().entry(hash.clone()).or_default().push(load.clone());
            }
        }
        if loads.is_empty() {
            return Ok(HashSet::new());
        }
        let files: Vec<_> =
            self.taken.iter().map(|taken| (self.listing.files[taken.at].entry.name(), taken.file.clone())).collect();
        let limits = settings::limits();
        let mut found = pg::offload(move |cancel| {
            let mut found = Vec::new();
            for (number, (name, file)) in files.iter().enumerate() {
                let how = Decoding { name, format: format.as_ref(), limits, expected: &[] };
                content::each_start(file, &how, loads.keys().copied(), cancel, |size, hash, ends_a_line| {
                    let same = loads[&size].get(hash).into_iter().flatten();
                    found.extend(same.map(|load| (number, load.clone(), ends_a_line)))
                })?;
            }
            Ok(found)
        })?;

        // A load goes on in one file: its own if it can. A file goes on from one load: the longest.
        let history = |number: usize| ledger.get(&self.taken[number].part.name);
        let is_own =
            |number, load: &Entry| history(number).and_then(History::load).is_some_and(|own| own.id == load.id);
        found.sort_by_key(|(number, load, _)| (!is_own(*number, load), std::cmp::Reverse(load.size)));
        let (mut files, mut loads, mut grown) = (HashSet::new(), HashSet::new(), HashSet::new());
        let mut moves = Vec::new();
        for (number, load, ends_a_line) in found {
            let file = &self.listing.files[self.taken[number].at];
            let (path, is_own) = (&file.entry.path, is_own(number, &load));
            let last = history(number).and_then(|history| history.last.as_ref());
            let is_another = last.is_some_and(|last| last.status == Status::Forgotten)
                || !is_own && self.source.based_on == BasedOn::Name && load.file_time != file.time
                || !is_own && !ends_a_line && load.rows == Some(1);
            if is_another || files.contains(&number) || !loads.insert(load.id) {
                continue;
            }
            files.insert(number);
            grown.extend(ends_a_line.then(|| path.clone()));
            if !is_own {
                pg::notice(format!("file \"{path}\" starts with all of file \"{}\", and is taken for it", load.path));
                // With no tag, the file is pending until it is loaded to its end.
                moves.push((path.clone(), Entry { tag: None, ..load }));
            }
        }
        self.notes.extend(move_to(ledger, moves));
        Ok(grown)
    }
}
