//! Latest views when their source is altered, partitioned, replicated, dumped or dropped.

use std::process::Command;

use pg_test::{Cluster, Db};

use crate::latest_views::{METHODS, assert_all, create_all, leads};

/// Relations, functions, triggers and definitions that latest views have made.
fn parts(db: &Db) -> Vec<String> {
    db.rows(
        "SELECT relname FROM pg_class WHERE relname ~ '^_?by_' UNION ALL SELECT proname FROM pg_proc WHERE proname ~ '^_by_'
         UNION ALL SELECT tgname FROM pg_trigger WHERE tgname ~ '^_by_' UNION ALL SELECT label FROM etl._latest_views",
    )
}

fn partitioned(db: &Db) {
    db.run(
        "CREATE TABLE t (id int, name text, at int) PARTITION BY RANGE (at);
         CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 1)",
    );
    create_all(db, "'t', '{id}', 'at'");
}

#[test]
fn new_columns_appear_with_their_values() {
    let db = Db::new();
    leads(&db);
    db.run("CREATE VIEW report AS SELECT name FROM by_incremental UNION SELECT name FROM by_view");
    db.run("ALTER TABLE leads ADD note json");
    db.run("ALTER TABLE leads ADD score int DEFAULT 5");
    db.run("ALTER TABLE leads ADD twice int GENERATED ALWAYS AS (at * 2) STORED");
    db.run("INSERT INTO leads VALUES (2, 'Bo', 3, '[]', 1)");
    assert_all(&db, &["1|Al|2|NULL|5|4", "2|Bo|3|[]|1|6"]);
    assert_eq!(db.table("report"), ["Al", "Bo"]);
}

#[test]
fn renames_and_moves_are_followed() {
    let db = Db::new();
    leads(&db);
    db.run(
        "ALTER TABLE leads RENAME id TO lead; ALTER TABLE leads RENAME at TO seen; ALTER TABLE leads RENAME TO people;
         CREATE SCHEMA crm; ALTER TABLE people SET SCHEMA crm; ALTER SCHEMA crm RENAME TO sales;
         ALTER SCHEMA public RENAME TO main; SET search_path = main; ALTER VIEW by_incremental RENAME TO newest",
    );
    db.run("DELETE FROM sales.people WHERE seen = 2; ALTER VIEW newest RENAME TO by_incremental");
    assert_all(&db, &["1|Alice|1", "2|Bob|1"]);
    for method in METHODS {
        assert_eq!(db.one(format!("SELECT seen FROM by_{method} WHERE lead = 2")), "1");
    }
    assert_eq!(db.one("SELECT DISTINCT source, key, order_by FROM etl.latest_views"), "sales.people|{lead}|seen");
}

#[test]
fn an_incremental_view_follows_dropped_and_retyped_columns() {
    let db = Db::new();
    leads(&db);
    db.error("ALTER TABLE leads DROP name").is("2BP01").says(&["by_view", "by_materialized"]);
    db.run("ALTER TABLE leads DROP name CASCADE, ADD kind text");
    assert_eq!(db.rows("SELECT name FROM etl.latest_views"), ["by_incremental"]);
    assert_eq!(db.table("by_incremental"), ["1|2|NULL", "2|1|NULL"]);
    db.run("ALTER TABLE leads ALTER at TYPE int USING -at");
    assert_eq!(db.table("by_incremental"), ["1|-1|NULL", "2|-1|NULL"]);
    db.run("ALTER TABLE leads ALTER id TYPE text USING 'k' || id; INSERT INTO leads VALUES ('k2', 5, 'new')");
    db.error("ALTER TABLE leads DROP at").is("ET204").says(&["\"at\"", "drop_latest_view('public.by_incremental')"]);
    assert_eq!(db.table("by_incremental"), ["k1|-1|NULL", "k2|5|new"]);
}

#[test]
fn widening_a_column_keeps_owners_grants_comments_and_indexes() {
    let db = Db::new();
    let (owner, reader) = (db.role("owner", &["etl_user"]), db.role("reader", &["etl_user"]));
    leads(&owner);
    owner.run(format!(
        "GRANT SELECT ON leads, by_incremental TO {0}; GRANT SELECT (name) ON by_materialized TO {0} WITH GRANT OPTION;
         COMMENT ON VIEW by_view IS 'Ours'; COMMENT ON COLUMN by_view.id IS 'Key'; CREATE INDEX names ON by_materialized (name);
         ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO PUBLIC",
        reader.user
    ));
    reader.run("SELECT etl.create_latest_view('theirs', 'leads', '{id}', 'at', 'materialized')");
    owner.run("SELECT etl._retype_column('leads', 'id', 'numeric(12,1)'); INSERT INTO leads VALUES (2.5, 'Cy', 1)");
    owner.run("SELECT etl._refresh_latest_views('leads')");
    let rows = ["1.0|Al|2", "2.0|Bob|1", "2.5|Cy|1"];
    assert_all(&owner, &rows);
    assert_eq!(reader.table("by_incremental"), rows);
    assert_eq!(reader.table("theirs"), rows);
    assert_eq!(reader.one("SELECT max(name) FROM by_materialized"), "Cy");
    reader.error("SELECT id FROM by_materialized").is("42501");
    reader.error("TABLE by_view").is("42501");
    owner.error("TABLE theirs").is("42501");
    let kept =
        "SELECT obj_description('by_view'::regclass), col_description('by_view'::regclass, 1), 'names'::regclass";
    assert_eq!(db.one(kept), "Ours|Key|names");
}

#[test]
fn a_materialized_view_that_others_depend_on_waits_for_its_new_column() {
    let db = Db::new();
    leads(&db);
    db.run("CREATE VIEW report AS TABLE by_materialized; ALTER TABLE leads ADD score int");
    db.notices()[0].says(&["by_materialized", "refresh_latest_view"]);
    db.run("INSERT INTO leads VALUES (2, 'Bo', 2, 7); SELECT etl._refresh_latest_views('leads')");
    assert_eq!(db.table("report"), ["1|Al|2", "2|Bo|2"]);
    db.error("SELECT etl.refresh_latest_view('by_materialized')").is("2BP01").says(&["report"]);
    db.run("DROP VIEW report");
    assert_all(&db, &["1|Al|2|NULL", "2|Bo|2|7"]);
}

#[test]
fn partitions_may_come_and_go() {
    let db = Db::new();
    partitioned(&db);
    let steps: [(&str, &[&str]); 8] = [
        (
            "CREATE TABLE t1 PARTITION OF t FOR VALUES FROM (10) TO (20) PARTITION BY HASH (id);
             CREATE TABLE t1a PARTITION OF t1 FOR VALUES WITH (MODULUS 1, REMAINDER 0);
             INSERT INTO t1a VALUES (1, 'leaf', 11); INSERT INTO t1 VALUES (3, 'middle', 11)",
            &["1|leaf|11", "2|b|1", "3|middle|11"],
        ),
        (
            "CREATE TABLE t2 (at int, name text, id int); INSERT INTO t2 VALUES (21, 'attached', 2), (21, 'attached', 4);
             ALTER TABLE t ATTACH PARTITION t2 FOR VALUES FROM (20) TO (30); UPDATE t2 SET name = 'd' WHERE id = 4",
            &["1|leaf|11", "2|attached|21", "3|middle|11", "4|d|21"],
        ),
        ("ALTER TABLE t DETACH PARTITION t2 CONCURRENTLY", &["1|leaf|11", "2|b|1", "3|middle|11"]),
        ("INSERT INTO t2 VALUES (22, 'outside', 1)", &["1|leaf|11", "2|b|1", "3|middle|11"]),
        ("TRUNCATE t1", &["1|a|1", "2|b|1"]),
        ("INSERT INTO t VALUES (2, 'c', 12); DROP TABLE t0", &["2|c|12"]),
        ("ALTER TABLE t DETACH PARTITION t1", &[]),
        ("ALTER TABLE t ATTACH PARTITION t1 DEFAULT", &["2|c|12"]),
    ];
    for (change, rows) in steps {
        db.run(change);
        assert_all(&db, rows);
    }
    db.run("SELECT etl.create_latest_view('of_leaf', 't1a', '{id}', 'at', 'materialized')");
    db.run("INSERT INTO t1a VALUES (5, 'e', 1); SELECT etl._refresh_latest_views('t1')");
    assert_eq!(db.table("of_leaf"), ["2|c|12", "5|e|1"]);
    assert_eq!(db.table("by_materialized"), ["2|c|12", "5|e|1"]);
}

#[test]
fn changes_that_would_hide_writes_are_refused_or_mended() {
    let db = Db::new();
    leads(&db);
    db.run("CREATE TABLE parent (LIKE leads) PARTITION BY RANGE (at)");
    db.error("ALTER TABLE parent ATTACH PARTITION leads DEFAULT").is("ET301").says(&["partition"]);
    db.error("CREATE TABLE child () INHERITS (leads)").is("ET301").says(&["child"]);
    db.error("ALTER TABLE leads SET UNLOGGED").is("ET301").says(&["unlogged"]);
    db.run("ALTER TABLE leads DISABLE TRIGGER ALL; INSERT INTO leads VALUES (3, 'Cy', 1); ALTER TABLE leads ENABLE TRIGGER ALL");
    let trigger = db.one("SELECT tgname FROM pg_trigger WHERE tgname ~ '^_by_.*delete'");
    db.run(format!("DROP TRIGGER {trigger} ON leads; DELETE FROM leads WHERE id = 2"));
    db.run("SET session_replication_role = replica; UPDATE leads SET at = 0 WHERE name = 'Al'");
    assert_all(&db, &["1|Alice|1", "3|Cy|1"]);
}

#[test]
fn refreshing_mends_a_storage_table_that_was_written_by_hand() {
    let db = Db::new();
    leads(&db);
    let storage = db.one("SELECT storage FROM etl.latest_views WHERE method = 'incremental'");
    db.run(format!("UPDATE {storage} SET id = id + 10; SELECT etl.refresh_latest_view('by_incremental')"));
    assert_all(&db, &["1|Al|2", "2|Bob|1"]);
}

#[test]
fn dropping_leaves_nothing_behind() {
    let db = Db::new();
    partitioned(&db);
    db.run("SELECT etl.drop_latest_view(name) FROM etl.latest_views; INSERT INTO t VALUES (1, 'c', 2)");
    assert_eq!(parts(&db), [""; 0]);
    create_all(&db, "'t', '{id}', 'at'");
    db.run("DROP VIEW by_incremental, by_view; DROP MATERIALIZED VIEW by_materialized; DELETE FROM t");
    assert_eq!(parts(&db), [""; 0]);
    for drop in ["DROP TABLE t CASCADE", "DROP SCHEMA public CASCADE"] {
        db.run("CREATE TABLE IF NOT EXISTS t (id int, at int)");
        create_all(&db, "'t', '{id}', 'at'");
        db.error("DROP TABLE t").is("2BP01").says(&["by_incremental"]);
        db.run(drop);
        assert_eq!(parts(&db), [""; 0]);
    }
}

#[test]
fn sources_stay_writable_and_views_current_without_the_extension() {
    let db = Db::new();
    leads(&db);
    db.run("DROP EXTENSION pg_etl; INSERT INTO leads VALUES (3, 'Cy', 1); DELETE FROM leads WHERE at = 2");
    assert_eq!(db.table("by_incremental"), ["1|Alice|1", "2|Bob|1", "3|Cy|1"]);
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{}", String::from_utf8_lossy(&output.stderr));
}

#[test]
fn restored_views_go_on_working() {
    let db = Db::new();
    let owner = db.role("owner", &["etl_user"]);
    partitioned(&owner);
    owner.run("ALTER TABLE t ADD n serial, ADD x json; ALTER TABLE t ADD PRIMARY KEY (n, at)");
    // The restore adds this after the definitions are back, and perhaps before the primary key is.
    owner.run("ALTER TABLE t0 ADD CHECK (id > 0) NOT VALID");
    owner.run("SELECT etl.create_latest_view('names', 't0', '{name}', 'at', 'view')");
    let folder = db.folder();
    let (plain, archive) = (folder.path("plain.sql"), folder.path("archive"));
    succeed(db.command("pg_dump").args(["-f", &plain]));
    succeed(db.command("pg_dump").args(["-Fd", "-j2", "-f", &archive]));
    for parallel in [false, true] {
        let copy = db.cluster().bare_database();
        if parallel {
            succeed(copy.command("pg_restore").args(["-j4", "-d", copy.name(), &archive]));
        } else {
            succeed(copy.command("psql").args(["-X", "-f", &plain]));
        }
        let owner = copy.connect_as(&owner.user);
        owner.run("CREATE TABLE t1 PARTITION OF t DEFAULT; INSERT INTO t1 VALUES (2, 'z', 11), (2, 'tie', 11)");
        owner.run("DELETE FROM t0 WHERE id = 1; ALTER TABLE t ADD y int");
        assert_all(&owner, &["2|tie|11|4|NULL|NULL"]);
        assert_eq!(owner.table("names"), ["2|b|1|2|NULL|NULL"]);
        owner.run("DROP TABLE t CASCADE");
        assert_eq!(parts(&copy), [""; 0]);
    }
}

#[test]
fn logical_replication_into_the_source_is_followed() {
    let cluster = Cluster::start(&["wal_level=logical"]);
    let (publisher, db) = (cluster.database(), cluster.database());
    publisher.run(
        "CREATE TABLE t (id int, name text, at int, PRIMARY KEY (id, at)); CREATE PUBLICATION everything FOR ALL TABLES;
         CREATE PUBLICATION leads FOR TABLE t; INSERT INTO t VALUES (1, 'copied', 2);
         SELECT etl.create_latest_view('published', 't', '{id}', 'at')",
    );
    publisher.run("SELECT pg_create_logical_replication_slot('leads', 'pgoutput')");
    partitioned(&db);
    db.run("ALTER TABLE t ADD PRIMARY KEY (id, at)");
    db.run(format!(
        "CREATE SUBSCRIPTION leads CONNECTION '{}' PUBLICATION leads WITH (create_slot = false)",
        publisher.url()
    ));
    let shows = |names: &str| {
        db.wait_for(format!(
            "SELECT array_to_string(ARRAY(SELECT name FROM by_incremental ORDER BY id), ' ') = '{names}'"
        ));
    };
    shows("copied b");
    for (write, names) in [
        ("INSERT INTO t VALUES (2, 'inserted', 3)", "copied inserted"),
        ("UPDATE t SET id = 3 WHERE id = 2", "copied b inserted"),
        ("DELETE FROM t WHERE id = 1", "a b inserted"),
        ("TRUNCATE t", ""),
    ] {
        publisher.run(write);
        shows(names);
    }
}
