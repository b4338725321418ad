//! Files that only a loader can reach.

use etl_fetch::Result;
use etl_fetch::bridge::{Answer, Question};
use etl_fetch::store::Entry;

use super::listing::{Found, Listing, require_time};
use crate::pg::TempFile;
use crate::run::Start;
use crate::source::bridge::{Bridge, Received, garbled};
use crate::spec::Files;

pub fn list(start: &Start, source: &Files) -> Result<Listing> {
    let Some(bridge) = Bridge::open(start)? else { return Ok(Listing::of(Vec::new())) };
    let Answer::Listed { is_folder, has_created_time, files } = bridge.ask_one(Question::List)?.answer else {
        return Err(garbled());
    };
    require_time(source, has_created_time)?;
    let listing = Listing::of(files.into_iter().map(|entry| Found::new(entry, start.started)).collect());
    Ok(Listing { is_folder, time: Some(bridge.time), bridge: Some(bridge), ..listing })
}

/// Each file is fetched unless it has the tag that is paired with it.
pub fn download(
    start: &Start,
    bridge: &Bridge,
    files: &mut [Found],
    wanted: Vec<(usize, Option<String>)>,
) -> Result<()> {
    let question = |(at, unless): &(usize, Option<String>)| {
        let Entry { path, tag, .. } = files[*at].entry.clone();
        Question::Open { path, tag, unless: unless.clone() }
    };
    let questions: Vec<_> = wanted.iter().map(question).collect();
    let received = bridge.ask(&questions, &|at, bytes| start.progress.read(at as u32, bytes, 0))?;
    for ((at, unless), Received { answer, file, .. }) in wanted.into_iter().zip(received) {
        match answer {
            Answer::Opened(opened) => files[at].set_copy(opened, file.unwrap_or_else(TempFile::new).into()),
            Answer::Unchanged if unless.is_some() => {}
            _ => return Err(garbled()),
        }
    }
    Ok(())
}
