//! What the user sees: the result on standard output; progress, notices and errors on standard error.

use std::io::{Write, stderr, stdout};
use std::process::ExitCode;
use std::time::Duration;

use etl_fetch::{Error, Result};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};

use crate::session::{INTERRUPTED, OUTCOME_UNKNOWN};

pub const EXIT_CODES: &str =
    "Exit codes: 0 done, 1 failed, 2 wrong usage, 75 failed but may work later, 130 interrupted";

#[derive(Clone)]
pub struct Output {
    json: bool,
    /// Draws itself only on a terminal.
    bar: ProgressBar,
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the templates are fixed").progress_chars("=> ")
}

impl Output {
    pub fn new(json: bool) -> Output {
        Output { json, bar: ProgressBar::no_length().with_style(style("")) }
    }

    pub fn sending(&self, name: &str, size: Option<u64>) {
        self.bar.set_message(format!("Sending {name}"));
        self.bar.set_length(size.unwrap_or_default());
        self.bar.set_style(style(match size {
            Some(_) => "{msg} [{wide_bar}] {bytes}/{total_bytes}, {bytes_per_sec}",
            None => "{msg} {spinner} {bytes}, {bytes_per_sec}",
        }));
        self.bar.enable_steady_tick(Duration::from_millis(100));
    }

    pub fn sent(&self, bytes: usize) {
        self.bar.inc(bytes as u64);
    }

    pub fn working(&self, on: String) {
        self.bar.set_style(style("{msg} {spinner} {elapsed}"));
        self.bar.set_message(on);
    }

    pub fn message(&self, severity: &str, message: &Error) {
        let _ = self.bar.suspend(|| writeln!(stderr(), "{severity}:  {message}"));
    }

    /// The exit code tells the outcome, even where nobody is left to read this.
    pub fn print(&self, json: &str, text: impl FnOnce() -> String) {
        self.bar.finish_and_clear();
        let _ = writeln!(stdout(), "{}", if self.json { json.into() } else { text() });
    }

    /// `run` is a run's row as JSON.
    pub fn loaded(&self, run: &str) -> ExitCode {
        self.print(run, || summary(&serde_json::from_str(run).unwrap_or_default()));
        ExitCode::SUCCESS
    }

    pub fn finish(&self, result: Result<ExitCode>) -> ExitCode {
        self.bar.finish_and_clear();
        let error = match result {
            Ok(code) => return code,
            Err(error) => error,
        };
        self.message("ERROR", &error);
        let Error { fault, message, detail, hint } = error;
        if self.json {
            let sqlstate = String::from_utf8_lossy(&fault.sqlstate()).into_owned();
            let error = json!({"sqlstate": sqlstate, "message": message, "detail": detail, "hint": hint});
            let _ = writeln!(stdout(), "{}", json!({"status": "failed", "error": error}));
        }
        ExitCode::from(match fault {
            INTERRUPTED => 130,
            // Trying again could append the rows twice.
            OUTCOME_UNKNOWN => 1,
            _ if fault.may_pass() => 75,
            _ => 1,
        })
    }
}

pub fn summary(run: &Value) -> String {
    let usual = ["inserted", "updated", "unchanged"].into_iter();
    let rare = ["deleted", "stale", "duplicates", "rejected"].into_iter().filter(|count| run[count].as_u64() > Some(0));
    let counts: Vec<_> = usual.chain(rare).map(|count| format!("{} {count}", run[count])).collect();
    let status = run["status"].as_str().unwrap_or_default();
    format!("Run {} {status}: {} rows read, {}", run["run_id"], run["rows_read"], counts.join(", "))
}
