//! The benchmark: each job by pg_etl and by hand, in turn, on a throwaway cluster. The Makefile lists its variables.
//!
//! It exits non-zero if a job fails or two ways leave different rows. A missed goal is only shown.

mod by_hand;
mod chart;
mod data;
mod extra_jobs;
mod features;
mod jobs;
mod measure;
mod report;
mod shape;
mod store_jobs;

use std::process::{ExitCode, exit};

use pg_test::Cluster;

use data::{Content, Data};
use jobs::{Bench, Prepared, Route};
use measure::{Side, measure};
use report::Report;
use shape::{SHAPES, Shape};

const ROWS: &[&str] = &[
    "1",
    "2",
    "3",
    "4",
    "5",
    "6",
    "7",
    "8",
    "9",
    "10",
    "11",
    "12",
    "upsert",
    "deduplicate",
    "insert",
    "cursor",
    "backfill",
    "messy",
    "append",
    "replace",
    "transform",
    "checks",
    "key_match",
    "small",
    "status",
    "s3",
    "latency",
    "bridge",
];

const TUNED: &[&str] = &[
    "shared_buffers=2GB",
    "work_mem=256MB",
    "maintenance_work_mem=1GB",
    "temp_buffers=512MB",
    "max_wal_size=16GB",
    "jit=off",
    "autovacuum=off",
];

type Prepare = Box<dyn Fn(Bench) -> Prepared>;

fn jobs_of(row: &str) -> Vec<Prepare> {
    let first = |route, goal| -> Prepare { Box::new(move |b| b.first_load(route, goal)) };
    let later =
        |title, route, content, goal| -> Prepare { Box::new(move |b| b.later_load(title, route, content, goal)) };
    let again = |route, goal| later("the whole file again, 1% changed and 0.5% new", route, Content::Again, goal);
    match row {
        "1" => vec![first(Route::Csv, 4.0)],
        "2" => vec![again(Route::Csv, 4.0)],
        "3" => vec![later("only the changed and new rows", Route::Csv, Content::Delta, 1.0)],
        "4" => vec![later("the whole file again, every row changed", Route::Csv, Content::Changed(1), 1.2)],
        "5" => vec![Box::new(|b| b.same_file()), Box::new(|b| b.same_folder())],
        "6" => vec![Box::new(|b| b.small_files())],
        "7" => vec![Box::new(|b| b.latest_view())],
        "8" => vec![Box::new(|b| b.replace_year())],
        "9" => {
            let remote = Cluster::start(TUNED);
            vec![Box::new(move |b| {
                remote.connect("postgres").run("DROP TABLE IF EXISTS leads");
                b.other_server(&remote.connect("postgres"))
            })]
        }
        "10" => vec![first(Route::JsonLines, 4.0), again(Route::JsonLines, 4.0)],
        "11" => vec![first(Route::Parquet, 3.0), again(Route::Parquet, 3.0)],
        "12" => vec![first(Route::Loader, 3.0), again(Route::Loader, 3.0)],
        "upsert" => vec![
            Box::new(|b| b.upsert_table("etl.upsert of a whole table, 1% changed and 0.5% new", Content::Again)),
            Box::new(|b| b.upsert_table("etl.upsert of only those rows", Content::Delta)),
        ],
        "deduplicate" => vec![Box::new(|b| b.deduplicate())],
        "insert" => vec![Box::new(|b| b.one_row_inserts())],
        "cursor" => vec![Box::new(|b| b.cursor())],
        "backfill" => vec![Box::new(|b| b.backfill())],
        "bridge" => vec![Box::new(|b| b.bridge())],
        "s3" => vec![Box::new(|b| b.s3_load())],
        "latency" => vec![Box::new(|b| b.distant_files())],
        "append" => vec![Box::new(|b| b.append())],
        "replace" => vec![Box::new(|b| b.replace())],
        "transform" => vec![Box::new(|b| b.transform())],
        "checks" => vec![Box::new(|b| b.checks())],
        "key_match" => vec![Box::new(|b| b.key_match())],
        "small" => vec![Box::new(|b| b.small_runs())],
        "messy" => vec![Box::new(|b| b.messy())],
        "status" => {
            vec![Box::new(|b| b.long_log("CALL etl.run_due()")), Box::new(|b| b.long_log("SELECT * FROM etl.status"))]
        }
        _ => unreachable!("{row} is not in ROWS"),
    }
}

/// The words of an environment variable, each read by `parse`.
fn variable<T>(name: &str, default: &str, expected: &str, parse: impl Fn(&str) -> Option<Vec<T>>) -> Vec<T> {
    let text = std::env::var(name).ok().filter(|text| !text.trim().is_empty()).unwrap_or(default.into());
    let words = text.split_whitespace().flat_map(|word| {
        parse(word).unwrap_or_else(|| {
            eprintln!("{name} cannot be \"{word}\". It takes {expected}.");
            exit(2)
        })
    });
    words.collect()
}

fn choices(name: &str, default: &str, known: &'static [&'static str]) -> Vec<&'static str> {
    variable(name, default, &format!("all, or some of: {}", known.join(" ")), |word| match word {
        "all" => Some(known.to_vec()),
        _ => known.iter().find(|known| **known == word).map(|known| vec![*known]),
    })
}

fn numbers(name: &str, default: &str, least: u64) -> Vec<u64> {
    variable(name, default, &format!("numbers from {least} up"), |word| {
        word.parse().ok().filter(|number| *number >= least).map(|number| vec![number])
    })
}

fn main() -> ExitCode {
    let rows = choices("ROW", "all", ROWS);
    let shapes = choices("SHAPE", "leads", SHAPES);
    let sizes = numbers("ROWS", "1000000", 10_000);
    let repeats = numbers("REPEATS", "3", 1)[0] as usize;
    let baselines = choices("BASELINE", "on", &["on", "off"])[0] == "on";

    let mut report = Report::default();
    for settings in choices("SETTINGS", "tuned", &["tuned", "default", "citus"]) {
        let cluster = match settings {
            "tuned" => Cluster::with_only(TUNED),
            "citus" => Cluster::with_citus(TUNED),
            _ => Cluster::with_only(&[]),
        };
        report.cluster(settings, &cluster.connect("postgres"));
        for (&row, &shape) in rows.iter().flat_map(|row| shapes.iter().map(move |shape| (row, shape))) {
            for prepare in jobs_of(row) {
                let mut smallest = None;
                for size in &sizes {
                    let shape = Shape::named(shape);
                    let data = Data { rows: size / shape.thinning, shape };
                    let label = format!("{row} ({}, {} rows, {settings})", data.shape.name, data.rows);
                    match prepare(Bench::new(&cluster, &data)) {
                        Err(why) => report.unprepared(&label, &why),
                        Ok(mut job) => {
                            job.goal = if settings == "citus" { Some(1.0) } else { job.goal };
                            job.ways.retain(|way| baselines || way.side == Side::Ours);
                            println!("\nRow {label}: {}", job.title);
                            let figures = measure(job.start, &job.ways, job.result, repeats);
                            report.job(&format!("{label} {}", job.title), job.goal, &job.ways, &figures);
                            if let Some(seconds) = figures[0].median() {
                                report::growth(*smallest.get_or_insert((data.rows, seconds)), (data.rows, seconds));
                            }
                        }
                    }
                }
            }
        }
    }
    report.finish()
}
