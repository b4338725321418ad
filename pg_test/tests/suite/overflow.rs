//! Hashes that do not fit in memory. With the least of it, the sieve has room for 1,700,000 rows, and then a window on half as
//! many. `etl.deduplicate` has room for 1,000,000.

use crate::story::*;

const STORED: &str = "SET maintenance_work_mem = '1MB'; SET work_mem = '200MB'; \
                      CREATE TABLE t AS SELECT id, 0 AS v, 1 AS at FROM generate_series(1, 1800000) id";

/// The table's rows in its order but for 500, a few changed and 100 new. Before, amid and after them come rows of keys from all over
/// the table: as stored or not, older or newer, and to be deleted.
fn source(columns: &str) -> String {
    let strays = |seed: u8| {
        format!(
            "SELECT h % 3000 * 601 + 1, h / 3000 % 2, (h / 6000 % 4 + 1) / 2, h / 24000 % 9 = 0 \
             FROM generate_series(1, 2000) n, abs(hashint4(n * 4 + {seed})) h"
        )
    };
    let run = |first: u32, last: u32| {
        format!("SELECT id, (id % 1000 = 0)::int, 1, false FROM generate_series({first}, {last}) id")
    };
    let parts = [strays(1), run(501, 1_000_000), strays(2), run(1_000_001, 1_800_100), strays(3)];
    format!(
        "CREATE TABLE next AS SELECT {columns} FROM ({}) r(id, v, at, gone); SET max_parallel_workers_per_gather = 0",
        parts.join(" UNION ALL ")
    )
}

const DIGEST: &str = "SELECT count(*), sum(hash_record_extended(t, 0)) FROM";

fn upserts_agree(columns: &str, options: &str) {
    let s = Story::new(&format!("{STORED}; ALTER TABLE t ADD PRIMARY KEY (id); {}", source(columns)));
    let [fast, slow] = ["on", "off"].map(|fast| {
        s.run(format!("BEGIN; SET LOCAL etl.fast_paths = {fast}"));
        let outcome = (counts(&s, format!("etl.upsert('t', 'next', {options})")), s.one(format!("{DIGEST} t")));
        s.run("ROLLBACK");
        outcome
    });
    assert_eq!(fast, slow);
    assert!(["inserted", "updated", "unchanged", "deleted", "duplicates"].iter().all(|word| fast.0.contains(word)));
}

#[test]
fn the_last_row_of_a_key_wins_wherever_the_others_are() {
    upserts_agree("id, v, at", "on_missing => 'delete'");
}

#[test]
fn the_newest_row_or_marker_of_a_key_wins_wherever_the_others_are() {
    upserts_agree("*", "order_by => 'at', delete_marker => 'gone'");
}

#[test]
fn rows_with_no_key_pair_off_wherever_their_twins_are() {
    let s = Story::new(&format!(
        "{STORED}; INSERT INTO t SELECT * FROM t WHERE id % 1202 = 1; {}; \
         CREATE TABLE gained AS TABLE next EXCEPT ALL TABLE t",
        source("id, v, at")
    ));
    let done = s.one("SELECT inserted FROM etl.load(etl.query('TABLE next'), 't', mode => 'replace')");
    assert_eq!(done, s.count("gained").to_string());
    assert_eq!(s.one(format!("{DIGEST} t")), s.one(format!("{DIGEST} next t")));
}

#[test]
fn a_rejected_row_keeps_its_stored_one() {
    let s = Story::file(
        &format!("{STORED}; ALTER TABLE t ADD PRIMARY KEY (id)"),
        "on_missing => 'delete', max_rejects => 3",
    );
    s.put(csv("id,v", 1_799_990, |id| format!("{id},{}", if id % 899_990 == 1 { "bad" } else { "0" })));
    assert_eq!(s.reload(), "1799987 unchanged, 3 rejected, 10 deleted");
    assert_eq!(s.one("SELECT count(*), max(id) FROM t"), "1799990|1799990");
}

#[test]
fn deduplicate_keeps_the_newest_of_each_key() {
    let s = Story::new(
        "SET maintenance_work_mem = '1MB'; \
         CREATE TABLE t AS SELECT n % 1150000 AS id, n / 1190000 AS at, n FROM generate_series(0, 1199999) n",
    );
    assert_eq!(s.one("SELECT deleted FROM etl.deduplicate('t', '{id}', 'at')"), "50000");
    assert_eq!(s.one("SELECT count(DISTINCT id), min(n), max(n) FROM t"), "1150000|50000|1199999");
}
