//! Which of the files a run takes, oldest first.

use chrono::TimeDelta;
use etl_fetch::{Fault, Result};

use super::NameFormat;
use super::listing::{Found, Listing, in_zone};
use super::novelty::Novelty;
use crate::catalog::ledger::Ledger;
use crate::pg::{self, sql};
use crate::run::Start;
use crate::spec::{BasedOn, Files, Import, Mode, OnMissing, Pick, require};

/// Whether stored rows go because the run's files do not have them.
pub fn needs_every_file(start: &Start, mode: Mode) -> bool {
    is_snapshot(start, mode)
        || mode == Mode::ReplacePartitions && (start.request.is_ranged() || start.spec.repeats_rows())
}

fn is_snapshot(start: &Start, mode: Mode) -> bool {
    mode == Mode::Replace || start.spec.options.on_missing == OnMissing::Delete
}

pub fn held_back(path: &str, why: &str) -> etl_fetch::Error {
    Fault::BadArgument
        .error(format!("cannot tell which rows are gone from the source, as file \"{path}\" is {why}"))
        .hint("Deleting what is missing needs every file. Run again once that one can be read, or pass it over with etl.skip_file.")
}

pub fn select(
    start: &Start,
    source: &Files,
    listing: &Listing,
    novelties: &[Novelty],
    ledger: &Ledger,
    mode: Mode,
) -> Result<Vec<usize>> {
    let (request, files) = (start.request, &listing.files);
    let reads_all = source.import != Import::Incremental || start.spec.pipeline.is_none();
    require(&[
        (
            !is_snapshot(start, mode) || !request.is_ranged(),
            "a range is no complete snapshot, which deleting what is missing needs",
            "Leave the range out, or use mode => 'replace_partitions'.",
        ),
        (
            !is_snapshot(start, mode) || !listing.is_folder || source.pick != Pick::All || reads_all,
            "the new files of a folder are no complete snapshot, which deleting what is missing needs",
            "Set pick => 'newest' if each file is complete, or import => 'all' if they are together.",
        ),
    ])?;
    let (mut since, until) = (start.time(&request.since), start.time(&request.until));
    if let Some(exact) = since.filter(|_| mode == Mode::ReplacePartitions && source.based_on == BasedOn::Name) {
        since = Some(in_zone(
            start,
            NameFormat::new(source.name_format.as_deref())?.floor(exact.with_timezone(&start.zone()).naive_local()),
        ));
    }
    // Under replace_partitions the range is about rows, of which a file's time says nothing, unless it is in its name.
    let is_in_range = |file: &Found| {
        mode == Mode::ReplacePartitions && source.based_on != BasedOn::Name
            || since.is_none_or(|since| file.time >= since) && until.is_none_or(|until| file.time < until)
    };
    let first = start.time(&source.start);
    let mut chosen: Vec<_> = (0..files.len())
        .filter(|&at| {
            novelties[at] != Novelty::Skipped
                && first.is_none_or(|first| files[at].time >= first)
                && is_in_range(&files[at])
        })
        .collect();

    let rereads = source.import != Import::Incremental || request.is_ranged() && mode != Mode::Append;
    if !rereads && source.pick != Pick::Newest {
        chosen.retain(|&at| novelties[at] == Novelty::Pending);
    }
    chosen.sort_by_key(|&at| (files[at].time, &files[at].entry.path));
    let must_have_all = needs_every_file(start, mode) && source.pick == Pick::All && listing.is_folder;
    let min_age = source
        .min_age
        .as_ref()
        .filter(|age| *age != "PT0S")
        .map(|age| sql("SELECT extract(epoch FROM $1::interval)::float8").arg(age).value::<f64>());
    let is_young = |file: &Found| {
        let since = if source.based_on == BasedOn::Arrival { file.time } else { file.modified() };
        min_age.is_some_and(|age| {
            listing.time.unwrap_or(start.started) - since < TimeDelta::microseconds((age * 1e6) as i64)
        })
    };
    let why_held = |at: usize| match novelties[at] {
        Novelty::SetAside => Some("set aside"),
        Novelty::Pending if is_young(&files[at]) => Some("younger than min_age"),
        _ => None,
    };
    if let Some((at, why)) = chosen.iter().find_map(|&at| Some((at, why_held(at)?))).filter(|_| must_have_all) {
        return Err(held_back(&files[at].entry.path, why));
    }
    chosen.retain(|&at| why_held(at).is_none());

    let is_newest = |file: &Found| {
        let loads = ledger.values().filter_map(|history| history.load());
        loads
            .filter(|load| load.path != file.entry.path)
            .all(|load| (load.file_time, &load.path) < (file.time, &file.entry.path))
    };
    match source.pick {
        Pick::Newest => {
            chosen = chosen
                .pop()
                .filter(|&at| rereads || novelties[at] == Novelty::Pending && is_newest(&files[at]))
                .into_iter()
                .collect()
        }
        Pick::Oldest => {
            chosen = chosen
                .iter()
                .copied()
                .min_by_key(|&at| source.import == Import::Incremental && novelties[at] != Novelty::Pending)
                .into_iter()
                .collect()
        }
        Pick::All => {}
    }
    if let Some(most) = source.batch_size.filter(|&most| chosen.len() > most) {
        if must_have_all {
            return Err(held_back(&files[chosen[most]].entry.path, "past batch_size"));
        }
        // Taking some loaded files again each time would never come to an end.
        chosen.retain(|&at| novelties[at] == Novelty::Pending);
        chosen.truncate(most);
        if chosen.is_empty() {
            pg::notice(
                "every file of the range is loaded; to read them again, give a range of no more than batch_size files",
            );
        }
    }
    Ok(chosen)
}
