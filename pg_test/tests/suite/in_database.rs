//! The same engine on tables that are already in the database.

use crate::story::*;

at_both_sizes! {
    fn upsert_merges_one_table_into_another(n) {
        let s = Story::new(&format!(
            "{TIMED}; INSERT INTO t VALUES (0, 'other', 5), (1, 'same', 5), (2, 'old', 4), (3, 'newer', 6); \
             CREATE TABLE source AS SELECT 5 AS at, 'same' AS v, id::bigint FROM generate_series(1, {n}) id; \
             INSERT INTO source VALUES (1, 'lesser', 4)"
        ));
        let upsert = "etl.upsert('t', 'source', order_by => 'at')";
        assert_eq!(counts(&s, upsert), format!("{} inserted, 1 updated, 1 unchanged, 1 stale, 1 duplicates", n - 3));
        assert_eq!(s.rows("SELECT v FROM t ORDER BY id LIMIT 5"), ["other", "same", "same", "newer", "same"]);
        assert_eq!(s.one(format!("SELECT inserted + updated, version FROM {upsert}")), "0|NULL");
    }

    fn deduplicate_keeps_the_newest_row_of_each_key_in_its_place(n) {
        let s = Story::new(&format!(
            "CREATE TABLE t AS SELECT id, 'kept' AS v, 5 AS at FROM generate_series(1, {n}) id; \
             INSERT INTO t VALUES (1, 'older', 4), (2, 'newer', 6), (3, 'undated', NULL), (4, 'kept', 5)"
        ));
        let place = s.one("SELECT ctid, xmin FROM t WHERE id = 1 AND at = 5");
        assert_eq!(s.one("SELECT deleted FROM etl.deduplicate('t', '{id}', 'at')"), "4");
        assert_eq!(s.rows("SELECT id, v FROM t ORDER BY id LIMIT 5"), ["1|kept", "2|newer", "3|kept", "4|kept", "5|kept"]);
        assert_eq!(s.one("SELECT ctid, xmin FROM t WHERE id = 1"), place);
        assert_eq!(s.one("SELECT deleted, version FROM etl.deduplicate('t', '{id}', 'at')"), "0|NULL");
    }
}

#[test]
fn upsert_reads_a_view_and_mirrors_it_if_asked() {
    let s = Story::new(&format!(
        "{KEYED}; INSERT INTO t VALUES (1, 'a'), (2, 'b'); CREATE VIEW source AS SELECT 1 AS id, 'z' AS v"
    ));
    assert_eq!(counts(&s, "etl.upsert('t', 'source', on_missing => 'delete')"), "1 updated, 1 deleted");
    assert_eq!(s.t(), ["1|z"]);
}

#[test]
fn upsert_stores_a_value_exactly_or_not_at_all() {
    let s = Story::new(&format!("{KEYED}; CREATE TABLE source AS SELECT 2.6 AS id, 'a' AS v"));
    s.error("SELECT etl.upsert('t', 'source')").is_one_of(&["ET202", "ET204"]).says(&["id"]);
    s.run("UPDATE source SET id = NULL");
    s.error("SELECT etl.upsert('t', 'source')").is_one_of(&["ET202", "ET204"]).says(&["id"]);
    assert_eq!(s.count("t"), 0);
}

#[test]
fn upsert_reads_its_source_with_the_callers_rights() {
    let admin = Story::new("CREATE TABLE source AS SELECT 1 AS id, 'secret' AS v");
    let ana = admin.role("ana", &["etl_user"]);
    ana.run(KEYED);
    ana.error("SELECT etl.upsert('t', 'source')").is("42501");
}

#[test]
fn replace_partitions_takes_values_or_a_range() {
    let s = Story::new(
        "CREATE TABLE t (id int, day date); INSERT INTO t VALUES (1, '2025-08-01'), (2, '2025-08-02'), (3, '2025-08-03'); \
         CREATE TABLE source AS SELECT 4 AS id, date '2025-08-01' AS day",
    );
    assert_eq!(counts(&s, "etl.replace_partitions('t', 'source', '{day}')"), "1 inserted, 1 deleted");
    assert_eq!(s.t(), ["2|2025-08-02", "3|2025-08-03", "4|2025-08-01"]);
    s.run(
        "SELECT etl.replace_partitions('t', 'source', '{day}', since => date '2025-08-01', until => date '2025-08-03')",
    );
    assert_eq!(s.t(), ["3|2025-08-03", "4|2025-08-01"]);
}

#[test]
fn deduplicate_follows_key_match_and_spans_partitions() {
    let s = Story::new(
        "CREATE TABLE t (name text, at int) PARTITION BY LIST (at); CREATE TABLE one PARTITION OF t FOR VALUES IN (1); \
         CREATE TABLE rest PARTITION OF t DEFAULT; INSERT INTO t VALUES ('Ann', 1), ('Bob', 1), ('Cy', 2), ('ANN', 2)",
    );
    assert_eq!(s.one("SELECT deleted FROM etl.deduplicate('t', '{name}', 'at')"), "0");
    s.run("SELECT etl.deduplicate('t', '{name}', 'at', key_match => 'ignore_case')");
    assert_eq!(s.t(), ["ANN|2", "Bob|1", "Cy|2"]);
}

#[test]
fn deduplicate_never_takes_rows_with_no_key_for_one_row() {
    let s = Story::new("CREATE TABLE t (id int, at int); INSERT INTO t VALUES (NULL, 1), (NULL, 2), (1, 1)");
    // It may refuse them, or leave them.
    let _ = s.try_rows("SELECT etl.deduplicate('t', '{id}', 'at')");
    assert_eq!(s.t(), ["1|1", "NULL|1", "NULL|2"]);
}
