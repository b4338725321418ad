//! `etl.run_due`. Each run gets a process of its own, and more are started as they fall due while others still work. So
//! a run that hangs holds up no other, even under pg_cron, which starts no second call before the first has returned.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::Utc;
use etl_fetch::{Fault, Result};

use super::worker::{self, Errand};
use crate::catalog::schedules;
use crate::pg::{self, Detached, Job};
use crate::settings;

/// How often to look for what has fallen due.
const POLL: Duration = Duration::from_secs(1);

/// How long to leave a pipeline alone after its worker did nothing, and to go on asking for a first worker.
const PATIENCE: Duration = Duration::from_secs(5);

/// `commit` lets go of the snapshot, which would hold back vacuum and watermarks for as long as the slowest run takes.
pub fn run_due(commit: &dyn Fn()) -> Result<()> {
    let (called, caller) = (Utc::now(), pg::current_role());
    let most = settings::max_scheduled_runs();
    let mut working: HashMap<i64, Detached> = HashMap::new();
    let mut left_alone: HashMap<i64, Instant> = HashMap::new();
    let mut last_busy = Instant::now();
    loop {
        schedules::lost(caller).into_iter().for_each(worker::record_loss);
        commit();
        left_alone.retain(|_, since| since.elapsed() < PATIENCE);
        let mut due = schedules::due(caller);
        due.retain(|due| !working.contains_key(&due.pipeline_id) && !left_alone.contains_key(&due.pipeline_id));
        if working.is_empty() && due.is_empty() {
            return Ok(());
        }
        for due in due.into_iter().take(most - working.len()) {
            let errand =
                Errand { pipeline_id: due.pipeline_id, owner: due.owner, called, settings: schedules::settings() };
            let login = if due.owner_may_log_in { due.owner.into() } else { pg::login_role() };
            let Some(worker) = Detached::start(pg::database(), login, &Job::Scheduled(errand)) else { break };
            working.insert(due.pipeline_id, worker);
        }
        if !working.is_empty() {
            last_busy = Instant::now();
        } else if last_busy.elapsed() > PATIENCE {
            return Err(Fault::Postgres(*b"53000")
                .error("could not start the runs that are due: no background worker is free")
                .hint("Raise max_worker_processes."));
        }
        commit();
        pg::wait_for_workers(POLL);
        working.retain(|&pipeline_id, worker| {
            let outcome = worker.outcome();
            left_alone.extend((outcome == Some(false)).then(|| (pipeline_id, Instant::now())));
            outcome.is_none()
        });
    }
}
