//! Prints the figures of each job, and at the end a line for each.

use std::process::ExitCode;

use pg_test::{Db, built};

use crate::chart::{self, Bar};
use crate::measure::{Figures, Way, Work, best_baseline};

const MB: u64 = 1 << 20;

#[derive(Default)]
pub struct Report {
    memory_bound: u64,
    summary: Vec<String>,
    bars: Vec<Bar>,
    failed: bool,
}

impl Report {
    pub fn cluster(&mut self, settings: &str, db: &Db) {
        let bytes: u64 = db.one("SELECT pg_size_bytes(current_setting('maintenance_work_mem'))").parse().unwrap();
        self.memory_bound = bytes + 150 * MB;
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        println!("\nPostgreSQL {} with {settings} settings, on {cores} cores.", db.one("SHOW server_version"));
        println!(
            "Each time is a median, on a new connection, after a checkpoint, with the tables vacuumed and cached."
        );
    }

    pub fn unprepared(&mut self, label: &str, why: &str) {
        println!("\nRow {label} could not be prepared: {why}");
        self.summary.push(format!("{:<44} {label}", "NOT RUN"));
        self.failed = true;
    }

    /// Ours is the first of `ways`.
    pub fn job(&mut self, label: &str, goal: Option<f64>, ways: &[Way], figures: &[Figures]) {
        let mut faults = Vec::new();
        for (way, figures) in ways.iter().zip(figures) {
            match (figures.median(), &figures.failure) {
                (Some(median), _) => {
                    let each: Vec<_> = figures.seconds.iter().map(|seconds| format!("{seconds:.3}")).collect();
                    let (wal, peak) = (figures.wal_bytes as f64 / MB as f64, figures.peak_bytes / MB);
                    let (name, each, said) = (&way.name, each.join(" "), &figures.said);
                    println!("  {name:<20} {median:>8.3} s  WAL {wal:>7.1} MB  memory {peak:>5} MB  [{each}] {said}");
                }
                (None, why) => {
                    println!("  {:<20} not measured: {}", way.name, why.as_deref().unwrap_or_default());
                    if !matches!(way.work, Work::Missing(_)) {
                        faults.push(format!("{} FAILED", way.name));
                    }
                }
            }
        }
        let left: Vec<_> = figures.iter().map(|figures| &figures.rows).filter(|rows| !rows.is_empty()).collect();
        if left.windows(2).any(|pair| pair[0] != pair[1]) {
            faults.push(format!("THE ROWS DIFFER: {left:?}"));
        }
        self.failed |= !faults.is_empty();

        let ours = &figures[0];
        let mut verdict = match (ours.median(), best_baseline(ways, figures)) {
            _ if !faults.is_empty() => faults.join(", "),
            (Some(ours), Some(baseline)) => {
                let ratio = baseline / ours;
                // The chart's caption says what the brackets do.
                if let (Some(goal), Some((row, rest))) = (goal, label.split_once(" (leads, 1000000 rows, tuned)"))
                    && row.parse::<u8>().is_ok()
                {
                    self.bars.push(Bar { label: format!("{row}.{rest}"), ratio, goal });
                }
                let goal = goal.map(|goal| format!("goal {goal:.2}: {}", if ratio >= goal { "met" } else { "MISSED" }));
                format!("{ours:>7.3} s {ratio:>7.2} x  {}", goal.unwrap_or_default())
            }
            (ours, _) => format!("{:>7.3} s, no baseline", ours.unwrap_or(f64::NAN)),
        };
        if ours.peak_bytes > self.memory_bound {
            verdict += &format!(", MEMORY OVER {} MB", self.memory_bound / MB);
        }
        let compared = if faults.is_empty() && left.len() > 1 { "; the same rows" } else { "" };
        println!("  => {}{compared}", verdict.trim());
        self.summary.push(format!("{verdict:<44} {label}"));
    }

    pub fn finish(self) -> ExitCode {
        if self.summary.len() > 1 {
            println!("\npg_etl's time, and how many times faster than the baseline:\n{}", self.summary.join("\n"));
        }
        if self.bars.len() > 1 {
            let path = built("speed.svg");
            std::fs::write(&path, chart::svg(&self.bars).expect("a string takes any text"))
                .expect("the build's folder");
            println!("\nThe chart is {}.", path.display());
        }
        if self.failed { ExitCode::FAILURE } else { ExitCode::SUCCESS }
    }
}

/// Compares our time at one size with that at the first, each as rows and seconds.
pub fn growth(first: (u64, f64), now: (u64, f64)) {
    if first.0 != now.0 {
        let times = now.1 / first.1;
        let per_row = times * first.0 as f64 / now.0 as f64;
        println!("  => {times:.2} times the time at {} rows, and {per_row:.2} times its time per row", first.0);
    }
}
