//! Incremental latest views under several writers at once.

use std::io::Write;
use std::thread;

use pg_test::{Db, Failure, Rng};

use crate::latest_views::{assert_all, leads};

/// The partitioned table `t` with the view `latest`.
fn partitioned(db: &Db) {
    db.run(
        "CREATE TABLE t (id int, at int, part int, note text) PARTITION BY LIST (part);
         CREATE TABLE t0 PARTITION OF t FOR VALUES IN (0); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
         SELECT etl.create_latest_view('latest', 't', '{id}', 'at')",
    );
}

/// Another connection, in a REPEATABLE READ transaction that has taken its snapshot.
fn with_snapshot(db: &Db) -> Db {
    let other = db.connect();
    other.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    other
}

#[test]
fn writers_wait_only_on_a_shared_key() {
    let db = Db::new();
    leads(&db);
    let other = db.connect();
    db.run("BEGIN; DELETE FROM leads WHERE name = 'Alice'");
    other.run("UPDATE leads SET name = 'Bo' WHERE id = 2");
    let waiting = other.spawn("DELETE FROM leads WHERE name = 'Al'").blocked();
    db.run("COMMIT");
    waiting.join().unwrap();
    assert_all(&db, &["2|Bo|1"]);
}

#[test]
fn a_snapshot_that_misses_a_change_to_its_key_cannot_write() {
    let db = Db::new();
    leads(&db);
    for (unseen, write) in [
        ("INSERT INTO leads VALUES (2, 'older', 0)", "DELETE FROM leads WHERE name = 'Bob'"),
        ("DELETE FROM leads WHERE name = 'Alice'", "DELETE FROM leads WHERE name = 'Al'"),
        ("UPDATE leads SET at = 3; DELETE FROM leads WHERE id = 1", "INSERT INTO leads VALUES (1, 'older', 0)"),
    ] {
        let other = with_snapshot(&db);
        db.run(unseen);
        other.error(write).is("40001");
    }
    assert_all(&db, &["2|older|3"]);
}

#[test]
fn a_snapshot_cannot_bring_back_a_deleted_key() {
    let db = Db::new();
    db.run("CREATE TABLE t AS SELECT id, 5 AS at FROM generate_series(1, 2000) id");
    db.run("SELECT etl.create_latest_view('latest', 't', '{id}', 'at')");
    // With free space early in the storage table, the key's new row is found before its deleted one.
    db.run("DELETE FROM t WHERE id < 1000");
    db.run(format!("VACUUM {}", db.one("SELECT storage FROM etl.latest_views")));
    let other = with_snapshot(&db);
    db.run("DELETE FROM t WHERE id = 2000");
    other.error("INSERT INTO t VALUES (2000, 1)").is("40001");
}

#[test]
fn a_snapshot_from_before_the_view_cannot_write() {
    let db = Db::new();
    db.run("CREATE TABLE t (id int, at int); INSERT INTO t VALUES (1, 5)");
    let other = with_snapshot(&db);
    db.run("DELETE FROM t; SELECT etl.create_latest_view('latest', 't', '{id}', 'at')");
    other.error("INSERT INTO t VALUES (1, 1)").is("40001");
}

#[test]
fn a_snapshot_cannot_truncate_rows_that_it_misses() {
    let db = Db::new();
    partitioned(&db);
    db.run("INSERT INTO t VALUES (1, 1, 0, 'old'), (1, 2, 1, 'new')");
    let other = with_snapshot(&db);
    db.run("INSERT INTO t VALUES (2, 1, 1, 'unseen')");
    other.error("TRUNCATE t1").is("40001");
    with_snapshot(&db).run("TRUNCATE t1; COMMIT");
    assert_eq!(db.table("latest"), ["1|1|0|old"]);
}

#[test]
fn truncating_the_last_rows_spares_those_that_arrive_meanwhile() {
    let db = Db::new();
    partitioned(&db);
    db.run("INSERT INTO t VALUES (1, 1, 1, 'old')");
    db.run("BEGIN; TABLE latest");
    let truncating = db.connect().spawn("TRUNCATE t1").blocked();
    db.run("INSERT INTO t0 VALUES (2, 1, 0, 'new'); COMMIT");
    truncating.join().unwrap();
    assert_eq!(db.table("latest"), ["2|1|0|new"]);
}

#[test]
fn a_view_is_not_filled_from_an_old_snapshot() {
    let db = Db::new();
    partitioned(&db);
    for fill in ["SELECT etl.create_latest_view('v', 't', '{id}', 'at')", "DROP TABLE t1"] {
        with_snapshot(&db).error(fill).is("25000").says(&["READ COMMITTED"]);
    }
}

#[test]
fn a_new_view_waits_for_open_writers() {
    let db = Db::new();
    db.run("CREATE TABLE t (id int, at int)");
    db.run("BEGIN; INSERT INTO t VALUES (1, 1)");
    let creating = db.connect().spawn("SELECT etl.create_latest_view('latest', 't', '{id}', 'at')").blocked();
    db.run("COMMIT");
    creating.join().unwrap();
    assert_eq!(db.table("latest"), ["1|1"]);
}

#[test]
fn two_runs_that_refresh_at_once_lose_nothing() {
    let db = Db::new();
    leads(&db);
    let run = |row| format!("INSERT INTO leads VALUES {row}; SELECT etl._refresh_latest_views('leads')");
    db.run(format!("BEGIN; {}", run("(3, 'Cy', 1)")));
    assert_eq!(db.connect().table("by_materialized"), ["1|Al|2", "2|Bob|1"]);
    let second = db.connect().spawn(run("(4, 'Di', 1)")).blocked();
    db.run("COMMIT");
    second.join().unwrap();
    assert_eq!(db.table("by_materialized"), ["1|Al|2", "2|Bob|1", "3|Cy|1", "4|Di|1"]);
}

/// Rows that only one of the view and the plain query has.
const DIFFERENCE: &str = "
    WITH plain AS (SELECT DISTINCT ON (id) * FROM t ORDER BY id, at DESC NULLS LAST, part DESC, note COLLATE \"C\" DESC)
    (TABLE plain EXCEPT ALL TABLE latest) UNION ALL (TABLE latest EXCEPT ALL TABLE plain)";

fn random_write(db: &Db, rng: &mut Rng) -> Result<(), Failure> {
    let mut below = |limit| if rng.u8(..10) == 0 { "NULL".into() } else { rng.u8(..limit).to_string() };
    let (id, other_id, at) = (below(12), below(12), below(6));
    let (part, note) = (rng.u8(..2), rng.u16(..));
    let table = if rng.bool() { "t".into() } else { format!("t{part}") };
    let some = format!("id IS NOT DISTINCT FROM {id} AND note::int % 3 <> {}", rng.u8(..4));
    let sql = match rng.u8(..100) {
        0..30 => format!("INSERT INTO {table} VALUES ({id}, {at}, {part}, {note}), ({other_id}, {at}, {part}, 1)"),
        30..45 => {
            // The client loses its place in the protocol when a COPY fails before it takes data.
            db.try_rows(format!("LOCK {table} IN ROW EXCLUSIVE MODE"))?;
            let mut client = db.client();
            let mut copy = client.copy_in(&format!("COPY {table} FROM STDIN (FORMAT csv, NULL 'NULL')"))?;
            writeln!(copy, "{id},{at},{part},{note}").unwrap();
            return Ok(copy.finish().map(drop)?);
        }
        45..55 => format!("UPDATE {table} SET at = {at} WHERE {some}"),
        55..65 => format!("UPDATE t SET id = {other_id}, part = {part} WHERE {some}"),
        65..85 => format!("DELETE FROM {table} WHERE {some}"),
        85..90 => format!(
            "WITH gone AS (DELETE FROM t WHERE {some} RETURNING *) INSERT INTO t SELECT id, {at}, part, note FROM gone"
        ),
        90..95 => format!(
            "MERGE INTO {table} USING (SELECT) s ON {some} WHEN MATCHED AND at > 2 THEN DELETE
             WHEN MATCHED THEN UPDATE SET at = at + 1 WHEN NOT MATCHED THEN INSERT VALUES ({id}, {at}, {part}, {note})"
        ),
        95..98 => format!("SAVEPOINT s; DELETE FROM {table} WHERE {some}; ROLLBACK TO s"),
        _ => format!("TRUNCATE {table}"),
    };
    db.try_rows(sql).map(drop)
}

/// Returns whether it committed.
fn random_transaction(db: &Db, rng: &mut Rng, seed: u64) -> bool {
    let commit = rng.u8(..8) > 0;
    db.run(format!("BEGIN ISOLATION LEVEL {}", if rng.bool() { "READ COMMITTED" } else { "REPEATABLE READ" }));
    let written = (0..rng.u8(1..4)).try_for_each(|_| random_write(db, rng));
    db.run(if commit { "COMMIT" } else { "ROLLBACK" });
    // TRUNCATE ignores snapshots, so it must not come between the snapshot and the reads.
    let checked = db.try_rows(format!("LOCK t IN ACCESS SHARE MODE; {DIFFERENCE}"));
    for failure in [written.as_ref().err(), checked.as_ref().err()].into_iter().flatten() {
        assert!(failure.code.starts_with("40"), "seed {seed}: {failure}");
    }
    assert_eq!(checked.unwrap_or_default(), [""; 0], "seed {seed}");
    commit && written.is_ok()
}

#[test]
fn random_concurrent_writes_keep_the_view_equal_to_the_plain_query() {
    let db = Db::new();
    partitioned(&db);
    let committed: usize = thread::scope(|scope| {
        let writers = [1, 2, 3, 4].map(|seed| {
            let db = db.connect();
            scope.spawn(move || {
                db.run("SET deadlock_timeout = '10ms'");
                let mut rng = Rng::with_seed(seed);
                (0..400).filter(|_| random_transaction(&db, &mut rng, seed)).count()
            })
        });
        writers.into_iter().map(|writer| writer.join().unwrap()).sum()
    });
    assert!(committed > 400, "only {committed} transactions committed");
    assert_eq!(db.rows(DIFFERENCE), [""; 0]);
}
