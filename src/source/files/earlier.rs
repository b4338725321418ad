//! What earlier loads mean for the files that a run takes.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};

use etl_fetch::Result;

use super::{FileFetch, Taken};
use crate::catalog::ledger::{Entry, History, Ledger, Status};
use crate::run::Start;
use crate::spec::Mode;

impl FileFetch {
    pub(super) fn consult(&mut self, start: &Start, ledger: &mut Ledger) -> Result<()> {
        let may_grow = self.mode == Mode::Append && !self.taken.is_empty();
        let grown = if may_grow { self.find_grown(ledger)? } else { HashSet::new() };
        let loads = || ledger.values().filter_map(History::load).filter(|load| load.rows != Some(0));
        let paths: HashSet<_> = self.taken.iter().map(|taken| &taken.part.name).collect();
        let newest = loads().filter(|load| !paths.contains(&load.path)).max_by_key(|load| load.order());
        let newest = newest.filter(|_| self.mode != Mode::ReplacePartitions);
        let by_name = LazyCell::new(|| by_name(loads()));
        for Taken { at, part, loaded_as, .. } in &mut self.taken {
            let found = &self.listing.files[*at];
            part.late_after = newest.filter(|load| load.order() > found.order()).map(|load| load.path.clone());
            let Some(history) = ledger.get(&part.name) else { continue };
            let forgotten = history.last.as_ref().filter(|last| last.status == Status::Forgotten);
            let Some(earlier) = history.load().filter(|load| load.rows != Some(0)).or(forgotten) else { continue };
            let mut names = earlier.names().to_vec();
            if !names.contains(&part.name) {
                names.push(part.name.clone());
            }
            let namesake = || {
                let holders = names.iter().filter_map(|name| by_name.get(name)).flatten();
                holders.copied().find(|path| **path != part.name)
            };
            if self.mode != Mode::Append {
                part.replaces = names;
            } else if grown.contains(&part.name) {
                (part.skipped_lines, *loaded_as) = (earlier.last_line.unwrap_or(0), names);
            } else if start.spec.options.file_column.is_none() {
                if forgotten.is_none() {
                    guard_rewrite(start, earlier)?;
                }
            } else if let Some(other) = namesake() {
                guard_namesake(start, earlier, other)?;
                *loaded_as = names;
            } else {
                part.replaces = names;
            }
        }
        Ok(())
    }
}

/// For each value of `file_column`, the files whose rows have it.
fn by_name<'a>(loads: impl Iterator<Item = &'a Entry>) -> HashMap<&'a String, Vec<&'a String>> {
    let mut paths: HashMap<_, Vec<_>> = HashMap::new();
    for load in loads {
        load.names().iter().for_each(|name| paths.entry(name).or_default().push(&load.path));
    }
    paths
}

fn guard_rewrite(start: &Start, Entry { path, run_id, rows, .. }: &Entry) -> Result<()> {
    let (run_id, rows) = (run_id.unwrap_or(0), rows.unwrap_or(0));
    start.request.guard(
        format!("file \"{path}\" was rewritten, and appending it would add its rows a second time"),
        format!("Run {run_id} appended {rows} rows of it, and it has not merely gained lines."),
        "undo that run, or pass the file over with etl.skip_file. With a file_column, a file replaces its earlier rows",
    )
}

fn guard_namesake(start: &Start, earlier: &Entry, other: &str) -> Result<()> {
    start.request.guard(
        format!("cannot replace the earlier rows of file \"{}\", so they would stay beside its new ones", earlier.path),
        format!("File \"{other}\" was loaded under the same name, so file_column does not tell their rows apart."),
        "load both anew, after etl.forget_file for each",
    )
}
