//! Runs the ways of doing one job in turn, each on a fresh copy of one prepared database.

use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use pg_test::{Cluster, Db};

pub enum Work {
    /// Statements sent one after another on a fresh connection.
    Sql(Vec<String>),
    /// A whole process, from start to exit.
    Program(Box<dyn Fn(&Db) -> Command>),
    /// Something that cannot run here, and why.
    Missing(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    /// The fastest of these gives the ratio.
    Baseline,
    /// Shown for scale.
    Reference,
}

pub struct Way {
    pub name: String,
    pub side: Side,
    /// What only this way needs first. It is not timed.
    pub before: String,
    pub work: Work,
}

impl Way {
    pub fn new(side: Side, name: &str, work: Work) -> Way {
        Way { name: name.into(), side, before: String::new(), work }
    }

    pub fn ours(sql: impl Into<String>) -> Way {
        Way::new(Side::Ours, "pg_etl", Work::Sql(vec![sql.into()]))
    }

    pub fn baseline(name: &str, sql: impl Into<String>) -> Way {
        Way::new(Side::Baseline, name, Work::Sql(vec![sql.into()]))
    }

    pub fn after(self, before: impl Into<String>) -> Way {
        Way { before: before.into(), ..self }
    }
}

pub struct Job {
    pub title: String,
    /// The least ratio of the baseline's time to ours.
    pub goal: Option<f64>,
    /// The state that every way starts from.
    pub start: Db,
    pub ways: Vec<Way>,
    /// A relation that every way must leave with the same rows.
    pub result: &'static str,
}

#[derive(Default)]
pub struct Figures {
    pub seconds: Vec<f64>,
    pub wal_bytes: u64,
    pub peak_bytes: u64,
    /// The count and a hash of the rows left.
    pub rows: String,
    /// The last row that the work returned.
    pub said: String,
    pub failure: Option<String>,
}

impl Figures {
    pub fn median(&self) -> Option<f64> {
        let mut sorted = self.seconds.clone();
        sorted.sort_by(f64::total_cmp);
        let n = sorted.len();
        (n > 0 && self.failure.is_none()).then(|| (sorted[(n - 1) / 2] + sorted[n / 2]) / 2.0)
    }
}

/// A database to copy from. Nothing may be connected to it.
struct Snapshot {
    cluster: Arc<Cluster>,
    name: String,
}

impl Snapshot {
    fn of(db: Db) -> Snapshot {
        db.run("VACUUM ANALYZE");
        db.cluster().close_database(db.name());
        Snapshot { cluster: db.cluster().clone(), name: db.name().into() }
    }

    fn copy(&self, name: &str) -> Db {
        self.cluster.on_every_node(&format!("CREATE DATABASE {name} TEMPLATE {} STRATEGY file_copy", self.name));
        self.cluster.connect(name)
    }
}

impl Drop for Snapshot {
    fn drop(&mut self) {
        discard(&self.cluster, &self.name);
    }
}

fn discard(cluster: &Arc<Cluster>, name: &str) {
    cluster.on_every_node(&format!("DROP DATABASE IF EXISTS {name} WITH (FORCE)"));
}

/// An empty database for a job to prepare.
pub fn blank(cluster: &Arc<Cluster>) -> Db {
    discard(cluster, "start");
    let db = cluster.create_database("start");
    db.run("CREATE EXTENSION pg_prewarm");
    db
}

pub fn measure(start: Db, ways: &[Way], result: &str, repeats: usize) -> Vec<Figures> {
    let common = Snapshot::of(start);
    let mut figures: Vec<Figures> = ways.iter().map(|_| Figures::default()).collect();
    let own: Vec<Option<Snapshot>> = (ways.iter().zip(&mut figures).enumerate())
        .map(|(i, (way, figures))| {
            (!way.before.is_empty()).then(|| {
                let db = common.copy(&format!("start_{i}"));
                figures.failure = db.try_rows(&way.before).err().map(|failure| failure.to_string());
                Snapshot::of(db)
            })
        })
        .collect();

    for round in 0..repeats {
        let best = best_baseline(ways, &figures);
        for ((way, figures), own) in ways.iter().zip(&mut figures).zip(&own) {
            // A way by hand that is plainly beaten by another needs no second try.
            let beaten = figures.median().zip(best).is_some_and(|(time, best)| time > best * 1.2);
            let settled = round > 0 && (way.side == Side::Reference || way.side == Side::Baseline && beaten);
            if figures.failure.is_some() || settled {
                continue;
            }
            let db = own.as_ref().unwrap_or(&common).copy("timed");
            figures.failure = time(&db, &way.work, figures).err();
            if round == 0 && figures.failure.is_none() {
                figures.rows = db.one(format!("SELECT count(*), sum(hashtextextended(r::text, 0)) FROM {result} r"));
            }
            discard(&common.cluster, "timed");
        }
    }
    figures
}

pub fn best_baseline(ways: &[Way], figures: &[Figures]) -> Option<f64> {
    let baselines = ways.iter().zip(figures).filter(|(way, _)| way.side == Side::Baseline);
    baselines.filter_map(|(_, figures)| figures.median()).min_by(f64::total_cmp)
}

fn time(db: &Db, work: &Work, figures: &mut Figures) -> Result<(), String> {
    for node in db.cluster().workers.iter().chain([db.cluster()]).map(|node| node.connect(db.name())) {
        node.run("SET citus.show_shards_for_app_name_prefixes = '*'");
        node.run("SELECT pg_prewarm(oid) FROM pg_class WHERE relkind IN ('r', 'i', 'm', 't') AND relpersistence = 'p'");
        node.run("CHECKPOINT");
    }
    let session = matches!(work, Work::Sql(_)).then(|| db.connect());
    let wal_start = db.one("SELECT pg_current_wal_insert_lsn()");
    let done = AtomicBool::new(false);
    let (outcome, seconds, peak) = thread::scope(|scope| {
        let watcher = scope.spawn(|| watch_memory(db, session.as_ref().map(|session| session.pid), &done));
        let start = Instant::now();
        let outcome = match work {
            Work::Sql(statements) => statements.iter().try_fold(String::new(), |_, sql| {
                let rows = session.as_ref().unwrap().try_rows(sql).map_err(|failure| failure.to_string());
                Ok(rows?.pop().unwrap_or_default())
            }),
            Work::Program(command) => run(command(db)).map(|()| String::new()),
            Work::Missing(why) => Err(why.clone()),
        };
        let seconds = start.elapsed().as_secs_f64();
        done.store(true, Ordering::Relaxed);
        (outcome, seconds, watcher.join().unwrap())
    });
    figures.said = outcome?;
    figures.seconds.push(seconds);
    figures.peak_bytes = figures.peak_bytes.max(peak);
    figures.wal_bytes = db.one(format!("SELECT pg_current_wal_insert_lsn() - '{wal_start}'")).parse().unwrap();
    Ok(())
}

pub fn run(mut command: Command) -> Result<(), String> {
    let program = command.get_program().display().to_string();
    let output = command.stdout(Stdio::null()).output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).trim().into()) }
}

/// The most private memory that the working backend held, sampled every 10 ms and at the end.
fn watch_memory(db: &Db, mut backend: Option<i32>, done: &AtomicBool) -> u64 {
    let other = "SELECT pid FROM pg_stat_activity \
                 WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()";
    let mut peak = 0;
    loop {
        let last = done.load(Ordering::Relaxed);
        backend = backend.or_else(|| db.rows(other).first()?.parse().ok());
        let status = backend.and_then(|pid| fs::read_to_string(format!("/proc/{pid}/status")).ok()).unwrap_or_default();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        peak = peak.max(kilobytes.map_or(0, |text| text.trim().parse::<u64>().unwrap() * 1024));
        if last {
            return peak;
        }
        thread::sleep(Duration::from_millis(10));
    }
}
