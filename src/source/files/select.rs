//! Which of the files a run takes, oldest first.

use chrono::{DateTime, TimeDelta, Utc};
use etl_fetch::{Fault, Result};

use super::NameFormat;
use super::listing::{Found, Listing, in_zone};
use super::novelty::Novelty;
use crate::catalog::ledger::{History, Ledger};
use crate::pg::{self, sql};
use crate::run::Start;
use crate::spec::{BasedOn, Files, Import, Mode, Pick, require};

/// Whether stored rows go because the run's files do not have them.
pub fn needs_every_file(start: &Start, mode: Mode) -> bool {
    start.spec.options.needs_snapshot()
        || mode == Mode::ReplacePartitions && (start.request.is_ranged() || start.spec.repeats_rows())
}

pub fn held_back(path: &str, why: &str) -> etl_fetch::Error {
    Fault::BadArgument
        .error(format!("cannot tell which rows are gone from the source, as file \"{path}\" is {why}"))
        .hint("Deleting what is missing needs every file. Run again once that one can be read, or pass it over with etl.skip_file.")
}

/// The least time of a file that the run may take, and the first that is too late.
fn times(start: &Start, source: &Files, mode: Mode) -> Result<[Option<DateTime<Utc>>; 2]> {
    let (mut since, mut until) = (start.time(&start.request.since), start.time(&start.request.until));
    // Under replace_partitions the range is about rows, of which a file's time says nothing, unless it is in its name.
    if mode == Mode::ReplacePartitions && source.based_on != BasedOn::Name {
        (since, until) = (None, None);
    } else if let Some(exact) = since.filter(|_| mode == Mode::ReplacePartitions) {
        let clock = exact.with_timezone(&start.zone()).naive_local();
        since = Some(in_zone(start, NameFormat::new(source.name_format.as_deref())?.floor(clock)));
    }
    Ok([since.max(start.time(&source.start)), until])
}

fn min_age(source: &Files) -> Option<TimeDelta> {
    let age = source.min_age.as_ref().filter(|age| *age != "PT0S")?;
    let seconds: f64 = sql("SELECT extract(epoch FROM $1::interval)::float8").arg(age).value();
    Some(TimeDelta::microseconds((seconds * 1e6) as i64))
}

/// Gives their places in the listing.
pub fn select(start: &Start, source: &Files, listing: &Listing, ledger: &Ledger, mode: Mode) -> Result<Vec<usize>> {
    let files = &listing.files;
    let is_incremental = source.import == Import::Incremental;
    let takes_many = listing.is_folder && source.pick == Pick::All;
    require(&[(
        !(start.spec.options.needs_snapshot() && takes_many && is_incremental && start.spec.pipeline.is_some()),
        "the new files of a folder are no complete snapshot, which deleting what is missing needs",
        "Set pick => 'newest' if each file is complete, or import => 'all' if they are together.",
    )])?;
    let [since, until] = times(start, source, mode)?;
    let rereads = !is_incremental || start.request.is_ranged() && mode != Mode::Append;
    let mut chosen = listing.indexes_of(|file| {
        file.novelty != Novelty::Skipped
            && (rereads || source.pick == Pick::Newest || file.is_pending())
            && since.is_none_or(|since| file.time >= since)
            && until.is_none_or(|until| file.time < until)
    });
    chosen.sort_by_key(|&at| files[at].order());

    let (now, min_age) = (listing.time.unwrap_or(start.started), min_age(source));
    let age = |file: &Found| now - if source.based_on == BasedOn::Arrival { file.time } else { file.modified() };
    let why_held = |file: &Found| match file.novelty {
        Novelty::SetAside => Some("set aside"),
        Novelty::Pending if min_age.is_some_and(|least| age(file) < least) => Some("younger than min_age"),
        _ => None,
    };
    let must_have_all = takes_many && needs_every_file(start, mode);
    if must_have_all && let Some((at, why)) = chosen.iter().find_map(|&at| Some((at, why_held(&files[at])?))) {
        return Err(held_back(&files[at].entry.path, why));
    }
    chosen.retain(|&at| why_held(&files[at]).is_none());

    if source.pick == Pick::Newest {
        let loads = ledger.values().filter_map(History::load).filter(|_| !rereads);
        let newest = chosen.last().map(|&at| (files[at].order(), files[at].modified()));
        let newest = loads.map(|load| (load.order(), load.modified)).chain(newest).max();
        newest.map(|newest| guard_future(start, newest, chosen.iter().map(|&at| &files[at]))).transpose()?;
    }
    let is_newest = |file: &Found| {
        let mut loads = ledger.values().filter_map(History::load);
        loads.all(|load| load.path == file.entry.path || load.order() < file.order())
    };
    let picked = match source.pick {
        Pick::Newest => chosen.pop().filter(|&at| rereads || files[at].is_pending() && is_newest(&files[at])),
        Pick::Oldest => chosen.into_iter().min_by_key(|&at| is_incremental && !files[at].is_pending()),
        Pick::All => return batch(source, files, chosen, must_have_all),
    };
    Ok(Vec::from_iter(picked))
}

/// A file that is dated in the future would stay the newest, whatever is delivered after it.
fn guard_future<'a>(
    start: &Start,
    ((time, path), modified): ((DateTime<Utc>, &str), DateTime<Utc>),
    others: impl DoubleEndedIterator<Item = &'a Found>,
) -> Result<()> {
    // A clock or a name may be in another zone.
    let future = start.started + TimeDelta::days(1);
    let may_be_later = |file: &&Found| {
        file.is_pending()
            && file.entry.path != path
            && file.time <= future
            && (modified > future || file.modified() > modified)
    };
    match others.rev().find(may_be_later).filter(|_| time > future) {
        Some(passed) => start.request.guard(
            format!("file \"{path}\" is dated in the future, so later files would be passed over"),
            format!("Its time is {}, and file \"{}\" is not loaded.", start.on_clock(time), passed.entry.path),
            "remove it or pass it over with etl.skip_file, after etl.forget_file if it is loaded",
        ),
        None => Ok(()),
    }
}

fn batch(source: &Files, files: &[Found], mut chosen: Vec<usize>, must_have_all: bool) -> Result<Vec<usize>> {
    if let Some(most) = source.batch_size.filter(|&most| chosen.len() > most) {
        if must_have_all {
            return Err(held_back(&files[chosen[most]].entry.path, "past batch_size"));
        }
        // Taking some loaded files again each time would never come to an end.
        chosen.retain(|&at| files[at].is_pending());
        chosen.truncate(most);
        if chosen.is_empty() {
            pg::notice(
                "every file of the range is loaded; to read them again, give a range of no more than batch_size files",
            );
        }
    }
    Ok(chosen)
}
