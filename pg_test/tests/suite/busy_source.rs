//! Syncing from another cluster while eight writers commit late, or not at all.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pg_test::{Db, Rng};

use crate::story::BY_ID;
use crate::sync::{APPEND, Site, Sync};

const WRITERS: u64 = 8;
/// A floor in time trails the clock by two seconds, so the writers go on for a good while longer.
const TRANSACTIONS: usize = 150;

fn write(db: &Db, writer: u64, updates: bool) {
    let mut rng = Rng::with_seed(writer);
    for _ in 0..TRANSACTIONS {
        // One in fifty is slower than those two seconds.
        let mut pause = || format!("SELECT pg_sleep({})", if rng.u8(..100) == 0 { 2.5 } else { rng.f64() / 50.0 });
        let (before, after) = (pause(), pause());
        let change = match updates && rng.bool() {
            true => format!(
                "UPDATE market_leads SET score = score + 1, updated_at = DEFAULT, revision = DEFAULT \
                 WHERE id = (SELECT max(id) FROM market_leads WHERE writer = {writer} AND id % 20 = {})",
                rng.u8(..20)
            ),
            false => {
                format!("INSERT INTO market_leads (writer) SELECT {writer} FROM generate_series(1, {})", rng.u8(1..4))
            }
        };
        db.run(format!(
            "BEGIN; {before}; {change}; {after}; {}",
            if rng.u8(..10) == 0 { "ROLLBACK" } else { "COMMIT" }
        ));
    }
}

/// The usual way, into a table beside the source.
fn sync_by_last_value(source: &Db, cursor: &str) {
    source.run(format!(
        "INSERT INTO by_{cursor} SELECT * FROM market_leads WHERE {cursor} > ALL (SELECT max({cursor}) FROM by_{cursor} HAVING count(*) > 0) \
         ON CONFLICT (id) DO UPDATE SET (score, updated_at, revision) = (excluded.score, excluded.updated_at, excluded.revision)"
    ));
}

fn story(options: &str) {
    let s = Sync::at(
        Site::Remote,
        "CREATE TABLE market_leads (id serial PRIMARY KEY, writer int, score int DEFAULT 0, updated_at timestamptz DEFAULT now(), revision bigserial)",
    );
    let cursors = ["updated_at", "revision"];
    for cursor in cursors {
        let source = s.query("SELECT * FROM market_leads", &format!("cursor => '{cursor}', lookback => '0'"));
        s.run(format!("SELECT etl.create_pipeline('{cursor}', {source}, 'all_leads_{cursor}', {options})"));
        s.source.run(format!("CREATE TABLE by_{cursor} (LIKE market_leads INCLUDING INDEXES)"));
    }
    let sync = |db: &Db, source: &Db, cursor: &str| {
        db.run(format!("SELECT etl.reload('{cursor}')"));
        sync_by_last_value(source, cursor);
    };
    let (is_done, updates) = (&AtomicBool::new(false), options != APPEND);
    thread::scope(|scope| {
        for cursor in cursors {
            let (db, source) = (s.connect(), s.source.connect());
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    sync(&db, &source, cursor);
                }
            });
        }
        let start = |(writer, db)| scope.spawn(move || write(&db, writer, updates));
        let writers: Vec<_> = (0..WRITERS).map(|writer| (writer, s.source.connect())).map(start).collect();
        let outcomes: Vec<_> = writers.into_iter().map(|writer| writer.join()).collect();
        is_done.store(true, Ordering::Relaxed);
        assert!(outcomes.iter().all(Result::is_ok));
    });
    let rows = s.source.table("market_leads");
    for cursor in cursors {
        sync(&s, &s.source, cursor);
        assert_eq!(s.table(&format!("all_leads_{cursor}")), rows, "by {cursor}");
        let lost = s.source.one(format!("SELECT count(*) FROM (TABLE market_leads EXCEPT TABLE by_{cursor}) lost"));
        let runs = s.one(format!("SELECT count(*) FROM etl.runs WHERE pipeline = '{cursor}'"));
        println!("{options} by {cursor}: of {} rows, {runs} runs lost 0, and `cursor > last value` {lost}", rows.len());
        assert_ne!(lost, "0", "the writers never committed late");
        let floor_rose = format!(
            "SELECT min(rows_read) < {} / 2 FROM (SELECT rows_read FROM etl.runs WHERE pipeline = '{cursor}' ORDER BY run_id DESC LIMIT 2) last",
            rows.len()
        );
        assert_eq!(s.one(floor_rose), "t", "every run read everything");
    }
}

#[test]
fn upsert_ends_up_equal_where_the_last_value_loses_rows() {
    story(BY_ID);
}

#[test]
fn append_ends_up_equal_where_the_last_value_loses_rows() {
    story(APPEND);
}
