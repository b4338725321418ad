//! One scheduled run, in a process of its own: a transaction that takes the due time, and then one that runs.

use std::collections::BTreeMap;
use std::ffi::CString;

use chrono::{DateTime, TimeDelta, Utc};
use serde::{Deserialize, Serialize};

use super::{Line, Missed};
use crate::catalog::schedules::{self, Agenda, Lost};
use crate::catalog::{pipelines, runs};
use crate::spec::{Request, Trigger};
use crate::{pg, record, run, settings};

/// A due time counts as missed if no scheduler came for this long. pg_cron comes once a minute.
const GRACE: TimeDelta = TimeDelta::minutes(2);

const MAX_RETRY_DELAY: TimeDelta = TimeDelta::days(1);

#[derive(Serialize, Deserialize)]
pub struct Errand {
    pub pipeline_id: i64,
    pub owner: u32,
    /// Since when the scheduler has been there. A wait for a free worker makes no time a missed one.
    pub called: DateTime<Utc>,
    /// What the scheduler's session has set.
    pub settings: BTreeMap<String, String>,
}

/// Gives whether the pipeline was still due, and not in other hands.
pub fn work(errand: &Errand) -> bool {
    let id = errand.pipeline_id;
    let Some(claimed) = pg::transaction(|| schedules::lock_if_due(id).map(|agenda| claim(errand, &agenda))) else {
        return false;
    };
    let Some(trigger) = claimed else { return true };
    let names: Vec<_> = errand.settings.keys().map(|name| CString::new(&**name).expect("a setting's name")).collect();
    let settings: Vec<_> =
        names.iter().zip(errand.settings.values()).map(|(name, value)| (&**name, &**value)).collect();
    let run = || {
        let outcome = pipelines::find_by_id(id).and_then(|spec| run::run(&spec, &request(trigger)));
        release(id, outcome.is_err_and(|error| error.fault.may_pass()));
    };
    pg::transaction(|| pg::with_settings(&settings, || pg::as_role(errand.owner.into(), false, run)));
    true
}

fn request(trigger: Trigger) -> Request {
    Request { trigger, is_unattended: true, ..Request::default() }
}

/// Takes all that is due at once, and says why the pipeline is to run: `None` if there were only times to skip.
fn claim(errand: &Errand, agenda: &Agenda) -> Option<Trigger> {
    let now = agenda.now;
    let is_due = |time: Option<DateTime<Utc>>| time.is_some_and(|time| time <= now);
    let line = agenda.cron.as_ref().zip(agenda.timezone.as_ref()).filter(|_| is_due(agenda.next_at));
    let line = line.and_then(|(cron, zone)| Line::parse(cron, zone).inspect_err(pg::warn).ok());
    let in_time_since = agenda.awake_since.max(errand.called - GRACE);
    let is_time = line.as_ref().is_some_and(|line| {
        agenda.missed == Some(Missed::CatchUp)
            || agenda.next_at > Some(in_time_since)
            || is_due(line.after(in_time_since))
    });
    let reasons = [
        (is_time, Trigger::Schedule),
        (agenda.woken_at.is_some(), Trigger::Chain),
        (is_due(agenda.retry_at), Trigger::Retry),
    ];
    let trigger = reasons.into_iter().find_map(|(holds, trigger)| holds.then_some(trigger));
    if is_due(agenda.next_at) {
        schedules::advance(errand.pipeline_id, line.and_then(|line| line.after(now)));
    }
    // A run that comes in place of a planned retry counts as one, or frequent runs would put the alarm off for ever.
    trigger.inspect(|&trigger| schedules::claim(errand.pipeline_id, trigger, agenda.retry_at.is_some()))
}

fn release(pipeline_id: i64, may_pass: bool) {
    let retries = schedules::retries(pipeline_id).filter(|&retries| may_pass && retries < settings::retries());
    let delay = retries.map(|retries| (settings::retry_delay() * (1 << retries.min(20))).min(MAX_RETRY_DELAY));
    schedules::release(pipeline_id, delay.map(|delay| delay.num_milliseconds()));
}

/// Logs a run whose process was terminated or crashed, and plans its retry.
pub fn record_loss(Lost { pipeline_id, claimed_at, claimed_for }: Lost) {
    if let Ok(spec) = pipelines::find_by_id(pipeline_id) {
        record::failure(&spec, &request(claimed_for), runs::next_id(), claimed_at, &record::interrupted());
    }
    release(pipeline_id, true);
}
