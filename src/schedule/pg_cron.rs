//! The pg_cron job that calls `etl.run_due` each minute: one for each database and role.
//!
//! The job is made with the extension's rights, so a role needs none on pg_cron. It can do nothing but that one call.

use pgrx::pg_sys::Oid;
use serde::{Deserialize, Serialize};

use crate::catalog::schedules;
use crate::pg::{self, sql};

/// A schema named `cron` could be anybody's, so nothing in it is touched unless this gives a row.
const IS_INSTALLED: &str = "SELECT FROM pg_extension WHERE extname = 'pg_cron'";

/// A job that is there already may have been changed on purpose, and stays as it is.
const ADD_JOB: &str = "
    SELECT count(cron.schedule_in_database(j.job, '* * * * *'::text, 'CALL etl.run_due()'::text, j.database, j.role, true))
    FROM json_to_record($1::json) j(job text, database text, role text)
    WHERE NOT EXISTS (SELECT FROM cron.job WHERE jobname::text = j.job AND username = j.role)";

const REMOVE_IDLE_JOBS: &str = "
    SELECT count(cron.unschedule(jobid)) FROM cron.job LEFT JOIN pg_roles r ON r.rolname = username
    WHERE jobname::text = $1::json ->> 'job' AND NOT EXISTS (
        SELECT FROM json_array_elements_text($1::json -> 'owners') owner WHERE pg_has_role(r.oid, owner::oid, 'MEMBER'))";

#[derive(Serialize, Deserialize)]
struct Setup {
    /// The database that pg_cron keeps its jobs in, if the server has loaded it.
    home: Option<u32>,
    home_name: Option<String>,
    /// Where it connects to, unless it uses background workers.
    host: Option<String>,
    job: String,
    database: String,
    role: String,
    owners: Vec<u32>,
}

impl Setup {
    fn read(owner: Oid) -> Self {
        let setup = sql(include_str!("pg_cron.sql")).privileged();
        setup.arg(owner.to_u32()).row().expect("one row")
    }

    fn is_here(&self) -> bool {
        self.home == Some(pg::database().to_u32())
    }

    /// Gives whether pg_cron was there to take it.
    fn change(&self, statement: &'static str) -> bool {
        match self.home {
            None => false,
            Some(_) if self.is_here() => {
                let here = || {
                    let is_installed = sql(IS_INSTALLED).privileged().run() > 0;
                    Ok(is_installed && sql(statement).privileged().arg(self).run() > 0)
                };
                pg::attempt(here).inspect_err(pg::warn).unwrap_or(false)
            }
            Some(home) => {
                let argument = serde_json::to_string(self).expect("plain data");
                pg::run_detached_in(home.into(), &[IS_INSTALLED, statement], &argument)
            }
        }
    }
}

/// Sees to it that the pipelines of `owner` are looked at each minute, or says what else will do that.
pub fn set_up(owner: Oid) {
    let is_first = schedules::count_of(owner) == 1;
    let setup = Setup::read(owner);
    let cure = match (&setup.home_name, &setup.host) {
        (None, _) => "pg_cron is not in shared_preload_libraries".into(),
        (Some(home), _) if !setup.change(ADD_JOB) => {
            format!("no job could be added to pg_cron, which needs CREATE EXTENSION pg_cron in database \"{home}\"")
        }
        (_, Some(host)) if is_first => {
            return pg::notice(format!(
                "pg_cron will log in at {host} as \"{}\" each minute; if that takes a password, set cron.use_background_workers = on",
                setup.role
            ));
        }
        _ => return,
    };
    pg::notice(format!("{cure}, so this pipeline runs only while \"etl-loader watch\" does, or on CALL etl.run_due()"));
}

/// Removes the jobs of roles that have nothing left to run.
pub fn tidy(owner: Oid) {
    let setup = Setup::read(owner);
    // A change in another database could not be rolled back with the schedule's removal.
    if setup.is_here() || !pg::in_transaction_block() {
        setup.change(REMOVE_IDLE_JOBS);
    }
}
