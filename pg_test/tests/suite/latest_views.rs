//! Latest views: which row each method shows.

use pg_test::Db;

pub const METHODS: [&str; 3] = ["incremental", "materialized", "view"];

/// Creates `by_incremental`, `by_materialized` and `by_view` from the arguments that follow the name.
pub fn create_all(db: &Db, arguments: &str) {
    for method in METHODS {
        db.run(format!("SELECT etl.create_latest_view('by_{method}', {arguments}, method => '{method}')"));
    }
}

#[track_caller]
pub fn assert_all(db: &Db, rows: &[&str]) {
    db.run("SELECT etl.refresh_latest_view('by_materialized')");
    for method in METHODS {
        assert_eq!(db.table(&format!("by_{method}")), rows, "by the method {method}");
    }
}

/// The table `leads`, in which Alice became Al.
pub fn leads(db: &Db) {
    db.run("CREATE TABLE leads (id int, name text, at int); INSERT INTO leads VALUES (1,'Alice',1), (2,'Bob',1), (1,'Al',2)");
    create_all(db, "'leads', '{id}', 'at'");
}

#[test]
fn appended_leads_show_as_their_latest_versions() {
    let db = Db::new();
    db.run("CREATE TABLE all_leads_raw (id int, name text, loaded_at timestamptz DEFAULT now())");
    db.run("INSERT INTO all_leads_raw VALUES (1, 'Alice'), (2, 'Bob')");
    create_all(&db, "'all_leads_raw', '{id}', 'loaded_at'");
    db.run("INSERT INTO all_leads_raw VALUES (1, 'Al'); SELECT etl._refresh_latest_views('all_leads_raw')");
    for method in METHODS {
        assert_eq!(db.rows(format!("SELECT id, name FROM by_{method} ORDER BY id")), ["1|Al", "2|Bob"]);
    }
    assert_eq!(
        db.rows("SELECT name, source, key, order_by, relkind FROM etl.latest_views JOIN pg_class ON oid = name ORDER BY method"),
        [
            "by_incremental|all_leads_raw|{id}|loaded_at|v",
            "by_materialized|all_leads_raw|{id}|loaded_at|m",
            "by_view|all_leads_raw|{id}|loaded_at|v"
        ]
    );
}

#[test]
fn every_kind_of_write_is_followed() {
    let db = Db::new();
    leads(&db);
    db.run("CREATE UNIQUE INDEX ON leads (id, at)");
    let steps: [(&str, &[&str]); 9] = [
        ("INSERT INTO leads VALUES (2, 'late', 0), (3, 'Cy', 1)", &["1|Al|2", "2|Bob|1", "3|Cy|1"]),
        ("COPY leads FROM PROGRAM 'echo 3,Cyd,2' CSV", &["1|Al|2", "2|Bob|1", "3|Cyd|2"]),
        ("UPDATE leads SET id = 4 WHERE name = 'Al'", &["1|Alice|1", "2|Bob|1", "3|Cyd|2", "4|Al|2"]),
        ("DELETE FROM leads WHERE name IN ('Bob', 'Al')", &["1|Alice|1", "2|late|0", "3|Cyd|2"]),
        (
            "INSERT INTO leads VALUES (1, 'Alicia', 1), (2, 'Bo', 5) ON CONFLICT (id, at) DO UPDATE SET name = excluded.name",
            &["1|Alicia|1", "2|Bo|5", "3|Cyd|2"],
        ),
        (
            "MERGE INTO leads USING (VALUES (1), (3), (5)) s(n) ON id = n WHEN MATCHED AND n = 3 THEN DELETE
             WHEN MATCHED THEN UPDATE SET at = 7 WHEN NOT MATCHED THEN INSERT VALUES (n, 'Eve', 1)",
            &["1|Alicia|7", "2|Bo|5", "5|Eve|1"],
        ),
        (
            "WITH gone AS (DELETE FROM leads WHERE at > 1 RETURNING id) INSERT INTO leads SELECT id, 'back', -1 FROM gone",
            &["1|back|-1", "2|late|0", "5|Eve|1"],
        ),
        ("BEGIN; DELETE FROM leads; ROLLBACK", &["1|back|-1", "2|late|0", "5|Eve|1"]),
        ("TRUNCATE leads", &[]),
    ];
    for (write, rows) in steps {
        db.run(write);
        assert_all(&db, rows);
    }
}

#[test]
fn a_row_that_another_trigger_removes_at_once_never_shows() {
    let db = Db::new();
    leads(&db);
    db.run(
        "CREATE FUNCTION no_spam() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN DELETE FROM leads WHERE name = ''spam''; RETURN NULL; END';
         CREATE TRIGGER no_spam AFTER INSERT ON leads FOR EACH ROW EXECUTE FUNCTION no_spam()",
    );
    db.run("INSERT INTO leads VALUES (1, 'spam', 9), (3, 'spam', 9)");
    assert_all(&db, &["1|Al|2", "2|Bob|1"]);
}

#[test]
fn a_row_that_another_trigger_adds_during_truncate_stays() {
    let db = Db::new();
    leads(&db);
    db.run(
        "CREATE FUNCTION seed() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO leads VALUES (1, ''seed'', 0); RETURN NULL; END';
         CREATE TRIGGER \"Early\" AFTER TRUNCATE ON leads EXECUTE FUNCTION seed(); TRUNCATE leads",
    );
    assert_all(&db, &["1|seed|0"]);
}

#[test]
fn null_is_a_key_and_the_oldest_time() {
    let db = Db::new();
    db.run("CREATE TABLE t (a int, b text, at int)");
    create_all(&db, "'t', '{a,b}', 'at'");
    db.run("INSERT INTO t VALUES (1, NULL, NULL), (NULL, NULL, 1), (NULL, 'x', NULL), (1, 'x', 1)");
    db.run("INSERT INTO t VALUES (1, NULL, -5), (NULL, NULL, 2), (1, 'x', NULL)");
    assert_all(&db, &["1|NULL|-5", "1|x|1", "NULL|NULL|2", "NULL|x|NULL"]);
    db.run("DELETE FROM t WHERE at IN (-5, 2) OR b = 'x' AND a IS NULL");
    assert_all(&db, &["1|NULL|NULL", "1|x|1", "NULL|NULL|1"]);
}

#[test]
fn ties_go_by_content_whatever_the_order_of_arrival() {
    let rows = ["(1, 1, 9, '{}')", "(1, 1, 10.0, '[1]')", "(1, 1, 10.0, '[2]')", "(1, 1, NULL, '[3]')"];
    let db = Db::new();
    db.run("CREATE TABLE t (id int, at int, n numeric, j json)");
    create_all(&db, "'t', '{id}', 'at'");
    for first in 0..rows.len() {
        db.run("DELETE FROM t");
        for row in rows.iter().cycle().skip(first).take(rows.len()) {
            db.run(format!("INSERT INTO t VALUES {row}"));
        }
        assert_all(&db, &["1|1|10.0|[2]"]);
    }
}

#[test]
fn ties_go_by_the_primary_key_while_there_is_one() {
    let db = Db::new();
    db.run("CREATE TABLE t (id int, at int, name text, n int PRIMARY KEY); INSERT INTO t VALUES (1, 1, 'z', 1)");
    create_all(&db, "'t', '{id}', 'at'");
    db.run("INSERT INTO t VALUES (1, 1, 'a', 2)");
    assert_all(&db, &["1|1|a|2"]);
    db.run("ALTER TABLE t DROP CONSTRAINT t_pkey");
    assert_all(&db, &["1|1|z|1"]);
    db.run("ALTER TABLE t ADD PRIMARY KEY (n)");
    assert_all(&db, &["1|1|a|2"]);
}

#[test]
fn key_match_joins_spellings_of_text_columns() {
    let db = Db::new();
    db.run("CREATE TABLE t (shop int, mail varchar(20), at int); INSERT INTO t VALUES (1, 'a@x', 1), (2, 'a@x', 1)");
    create_all(&db, "'t', '{shop,mail}', 'at', key_match => 'ignore_case_and_space'");
    db.run("INSERT INTO t VALUES (1, ' A@X', 2)");
    assert_all(&db, &["1| A@X|2", "2|a@x|1"]);
    db.run("DELETE FROM t WHERE at = 2");
    assert_all(&db, &["1|a@x|1", "2|a@x|1"]);
}

#[test]
fn keys_compare_as_their_type_does() {
    let db = Db::new();
    db.run(
        "CREATE EXTENSION citext; CREATE DOMAIN mail AS citext; CREATE TYPE tier AS ENUM ('new', 'gold');
         CREATE DOMAIN rank AS tier; CREATE TYPE pair AS (a int, b int); CREATE TABLE t (m mail, p pair, n numeric, at rank)",
    );
    create_all(&db, "'t', '{m,p,n}', 'at'");
    db.run("INSERT INTO t VALUES ('a@x', '(,)', 1.0, 'new')");
    db.run("INSERT INTO t VALUES ('A@X', '(,)', 1.00, 'gold')");
    assert_all(&db, &["A@X|(,)|1.00|gold"]);
    db.run(
        "ALTER TYPE tier RENAME TO level; ALTER DOMAIN mail RENAME TO address; DELETE FROM t WHERE n::text = '1.00'",
    );
    assert_all(&db, &["a@x|(,)|1.0|new"]);
}

#[test]
fn a_delete_marker_hides_its_key_until_a_newer_row_comes() {
    let db = Db::new();
    db.run("CREATE TABLE t (id int, at int, gone bool); INSERT INTO t VALUES (1, 1, false), (2, 1, NULL)");
    create_all(&db, "'t', '{id}', 'at', delete_marker => 'gone'");
    db.run("INSERT INTO t VALUES (1, 3, true)");
    db.run("INSERT INTO t VALUES (1, 2, false)");
    assert_all(&db, &["2|1|NULL"]);
    db.run("INSERT INTO t VALUES (1, 4, false)");
    assert_all(&db, &["1|4|f", "2|1|NULL"]);
}

#[test]
fn odd_names_work() {
    let db = Db::new();
    let table = r#""My ""S"".x"."100%s $$ 'T\""#;
    db.run(format!(
        r#"CREATE SCHEMA "My ""S"".x";
           CREATE TABLE {table} ("K%1$s'\" int, "order" int, done int, changed int, r int, k1 int, excluded int, new int, latest int)"#
    ));
    for method in METHODS {
        let view = format!(r#""My ""S"".x"."{}{}""#, &method[..1], "É".repeat(31));
        db.run(format!(
            r#"SELECT etl.create_latest_view($n${view}$n$, $n${table}$n$, ARRAY[$n$K%1$s'\$n$, 'done'], 'order', '{method}')"#
        ));
        db.run(format!("TRUNCATE {table}; INSERT INTO {table} VALUES (1,1,1,1,1,1,1,1,1), (1,2,1,2,2,2,2,2,2)"));
        db.run(format!("UPDATE {table} SET r = 7; ALTER TABLE {table} ADD \"{method} %\" int"));
        db.run(format!("SELECT etl._refresh_latest_views($n${table}$n$)"));
        assert_eq!(db.rows(format!(r#"SELECT "order", r, "{method} %" FROM {view}"#)), ["2|7|NULL"]);
        db.run(format!("SELECT etl.drop_latest_view($n${view}$n$)"));
    }
}

#[test]
fn bad_definitions_are_refused() {
    let db = Db::new();
    leads(&db);
    db.run("CREATE UNLOGGED TABLE scratch (LIKE leads); CREATE TEMP TABLE brief (LIKE leads)");
    for (arguments, code, words) in [
        ("'v', 'leads', '{ID}', 'at'", "ET204", "\"ID\""),
        ("'v', 'leads', '{id}', 'when'", "ET204", "id, name, at"),
        ("'v', 'leads', '{}', 'at'", "22023", "key"),
        ("'v', 'leads', '{id,id}', 'at'", "22023", "each once"),
        ("'v', 'leads', '{id}', NULL", "22023", "order_by"),
        ("'v', 'leads', '{id}', 'at', 'fast'", "22023", "materialized"),
        ("'v', 'leads', '{id}', 'at', key_match => 'loose'", "22023", "ignore_case"),
        ("'v', 'leads', '{id}', 'at', key_match => 'ignore_case'", "22023", "text column"),
        ("'v', 'leads', '{id}', 'at', delete_marker => 'name'", "22023", "boolean"),
        ("repeat('v', 64), 'leads', '{id}', 'at'", "22023", "63 bytes"),
        ("'by_view', 'leads', '{id}', 'at', 'view'", "42710", "by_view"),
        ("'v', 'scratch', '{id}', 'at'", "ET301", "unlogged"),
        ("'v', 'brief', '{id}', 'at', 'view'", "22023", "temporary"),
        ("'v', 'by_view', '{id}', 'at'", "ET301", "method => 'view'"),
    ] {
        db.error(format!("SELECT etl.create_latest_view({arguments})")).is(code).says(&[words]);
    }
    db.error("SELECT etl.drop_latest_view('leads')").is("42704").says(&["leads", "not a latest view"]);
    db.error("DELETE FROM by_incremental").is("55000");
    assert_all(&db, &["1|Al|2", "2|Bob|1"]);
}

#[test]
fn a_write_reads_only_the_rows_of_its_keys() {
    let db = Db::new();
    db.run(
        "CREATE TABLE t (n int PRIMARY KEY, id int, at int);
         INSERT INTO t SELECT n, CASE WHEN n > 20000 THEN n % 5000 END, n FROM generate_series(1, 40000) n;
         SELECT etl.create_latest_view('latest', 't', '{id}', 'at'); ANALYZE t",
    );
    let db = db.connect();
    db.run("BEGIN; INSERT INTO t VALUES (0, 1, 0); DELETE FROM t WHERE n IN (20000, 40000); UPDATE t SET id = 9 WHERE n = 39999");
    let read =
        db.one("SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables WHERE schemaname = 'public'");
    assert!(read.parse::<u32>().unwrap() < 100, "{read} rows were read");
    let rows = db.rows("SELECT id, at FROM latest WHERE id IN (0, 9, 4999) OR id IS NULL ORDER BY id");
    assert_eq!(rows, ["0|35000", "9|39999", "4999|34999", "NULL|19999"]);
}
