//! Doing several jobs at a time.

use std::sync::Mutex;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use crate::cancel::SLICE;
use crate::{Cancel, Fault, Result};

/// Begins the jobs in order, on up to `width` threads. The first error ends the others, by the `Cancel` they are given.
pub fn in_parallel<J: Send>(
    width: usize,
    jobs: Vec<J>,
    cancel: &Cancel,
    work: impl Fn(J, &Cancel) -> Result<()> + Sync,
) -> Result<()> {
    let width = width.min(jobs.len());
    if width <= 1 {
        return jobs.into_iter().try_for_each(|job| work(job, cancel));
    }
    let jobs = Mutex::new(jobs.into_iter());
    let theirs = Cancel::default();
    let (sender, outcomes) = channel();
    let next = || jobs.lock().expect("held only to take").next();
    let take_turns = || std::iter::from_fn(next).try_for_each(|job| theirs.check().and_then(|()| work(job, &theirs)));
    thread::scope(|scope| {
        let outcome = (|| {
            for sender in vec![sender; width] {
                thread::Builder::new()
                    .spawn_scoped(scope, move || drop(sender.send(take_turns())))
                    .map_err(|error| Fault::Postgres(*b"53000").error(format!("could not start a thread: {error}")))?;
            }
            loop {
                cancel.check()?;
                match outcomes.recv_timeout(SLICE) {
                    Ok(outcome) => outcome?,
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(RecvTimeoutError::Disconnected) => return Ok(()),
                }
            }
        })();
        theirs.cancel();
        outcome
    })
}
