//! Living with a server: its locks, limits, encodings and poolers, and tables that change under a pipeline.

use pg_test::stores::pgbouncer;
use pg_test::{Cluster, Db, Http, Reply, built};

use crate::backups::succeed;
use crate::story::*;

/// What the open transaction of `db` holds on relations outside the catalogs.
fn locks(db: &Db) -> Vec<String> {
    db.rows(
        "SELECT DISTINCT mode FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
         WHERE pid = pg_backend_pid() AND relnamespace = 'public'::regnamespace AND mode <> 'AccessShareLock' ORDER BY 1",
    )
}

at_both_sizes! {
    fn no_mode_locks_a_table_with_rows_more_than_insert_does(n) {
        let s = Story::new("");
        let load = |options: &str| format!("etl.load({}, 't', max_delete => 1, {options})", s.path());
        s.put(plain(n, &[])).run(format!("SELECT {}", load(BY_ID)));
        s.put(plain(n - 1, &[(1, "new")]) + "0,same\n");
        for call in [
            load("mode => 'upsert'"),
            load("mode => 'insert_new'"),
            load("mode => 'replace'"),
            load("mode => 'replace_partitions', partition_by => '{v}'"),
            load("mode => 'append', transform => 'SELECT -1 - id AS id, v FROM incoming'"),
            "etl.deduplicate('t', '{v}')".into(),
            "etl.undo(1)".into(),
        ] {
            assert_eq!(s.one(format!("BEGIN; SELECT version FROM {call}")), "2");
            assert_eq!(locks(&s), ["RowExclusiveLock"], "after {call}");
            s.run("ROLLBACK");
        }
        // Others still see the rows that this transaction has deleted.
        s.run(format!("BEGIN; DELETE FROM t; SELECT {}", load(BY_ID)));
        assert_eq!(locks(&s), ["RowExclusiveLock"]);
    }

    fn a_time_limit_ends_a_run_that_waits_and_the_next_takes_everything(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        s.put(plain(n, &[(n, "new")]));
        let holder = s.connect();
        for held in ["LOCK t IN SHARE MODE", "SELECT FROM t FOR UPDATE", "SELECT etl.reload('p')"] {
            holder.run(format!("BEGIN; {held}"));
            for (limit, code) in [("lock_timeout", "55P03"), ("statement_timeout", "57014")] {
                s.run(format!("BEGIN; SET LOCAL {limit} = '300ms'"));
                s.error("SELECT etl.reload('p')").is(code);
                s.run("ROLLBACK");
                assert_eq!(s.one("SELECT sqlstate FROM etl.runs ORDER BY run_id DESC LIMIT 1"), code, "under {held}");
            }
            holder.run("ROLLBACK");
        }
        assert_eq!(s.reload(), format!("1 updated, {} unchanged", n - 1));
    }

    fn a_database_that_is_not_utf8_gets_what_it_can_hold_and_refuses_the_rest(n) {
        for (encoding, word, stranger) in [("LATIN1", "größe", "日本"), ("EUC_JP", "日本", "😀"), ("WIN1251", "цена", "é")] {
            let (cluster, admin) = (Cluster::shared(), Db::new());
            let name = format!("{}_{}", admin.name(), encoding.to_lowercase());
            admin.run(format!("CREATE DATABASE {name} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"));
            let s = Story::on(cluster.connect(&name), "CREATE EXTENSION pg_etl");
            s.run(format!("CREATE TABLE t (id text PRIMARY KEY, {word} varchar(6), doc jsonb, list text[])"));
            s.pipeline(&s.files(""), "");
            let file = |first: &str| {
                let line = |id| format!(r#"{word}{id},{},"{{""{word}"": 1}}",{{{word}}}"#, if id == 1 { first } else { word });
                csv(&format!("id,{word},doc,list"), n, line)
            };
            assert_eq!(s.add(&format!("{word}.csv"), file(word)).reload(), format!("{n} inserted"));
            assert_eq!(s.add("b.csv", file("plain")).reload(), format!("1 updated, {} unchanged", n - 1));
            assert_eq!(s.one("SELECT (old).* FROM etl.changes(NULL::t, 2)"), format!(r#"{word}1|{word}|{{"{word}": 1}}|{{{word}}}"#));
            s.add("c.csv", file(stranger)).fails().is("ET202").says(&["c.csv", "line 2", word]);
            s.run("SELECT etl.alter_pipeline('p', max_rejects => 1)");
            assert_eq!(s.reload(), format!("{} unchanged, 1 rejected", n - 1));
            s.run("SELECT etl.undo(2)");
            assert_eq!(s.count(&format!("t WHERE {word} = '{word}' AND doc ? '{word}'")), n);
            assert!(s.ledger().contains(&format!("{word}.csv")));
            assert_eq!(s.count("etl.runs WHERE status = 'failed'"), 1);

            // A name that cannot be stored would keep the ledger from knowing its file.
            s.run("SELECT etl.skip_file('p', 'c.csv')");
            s.add(&format!("{stranger}.csv"), file("plain")).fails().is("22P05");
        }
    }

    fn a_pipeline_follows_its_target_through_renames_and_alterations(n) {
        let s = Story::folder(KEYED, "", "");
        s.add("a.csv", plain(n, &[])).reload();
        s.run(format!("CREATE SCHEMA crm; ALTER TABLE t SET SCHEMA crm; ALTER TABLE crm.t RENAME TO u; {KEYED}"));
        assert_eq!(s.add("b.csv", plain(n, &[(1, "b")])).reload(), format!("1 updated, {} unchanged", n - 1));
        s.run("ALTER SCHEMA crm RENAME TO sales; ALTER TABLE sales.u ALTER id TYPE bigint, ADD w int DEFAULT 7; CLUSTER sales.u USING t_pkey");
        assert_eq!(s.add("c.csv", plain(n, &[(1, "c")])).reload(), format!("1 updated, {} unchanged", n - 1));
        assert_eq!(s.one("SELECT target FROM etl.pipelines"), "sales.u");
        assert_eq!(s.one("SELECT v FROM etl.as_of(NULL::sales.u, 2) WHERE id = 1"), "b");
        s.run("ALTER TABLE sales.u RENAME id TO no");
        s.add("d.csv", plain(n, &[(1, "d")])).fails().is("ET204").says(&["\"no\""]);
        s.run(r#"SELECT etl.alter_pipeline('p', columns => '{"no": {"from": ["id"]}}')"#);
        assert_eq!(s.reload(), format!("1 updated, {} unchanged", n - 1));
        assert_eq!((s.one("SELECT * FROM sales.u WHERE no = 1"), s.count("t")), ("1|d|7".into(), 0));
    }

    fn a_run_that_waited_for_a_change_of_its_target_writes_to_the_table_as_it_is_then(n) {
        let s = Story::file(KEYED, "");
        let during = |change| {
            let changer = s.connect();
            changer.run(format!("BEGIN; {change}"));
            let reload = s.spawn("SELECT inserted FROM etl.reload('p')").blocked();
            changer.run("COMMIT");
            reload.join()
        };
        s.put(plain(n, &[]));
        assert_eq!(during("ALTER TABLE t ALTER id TYPE numeric, ADD w int DEFAULT 7").unwrap(), [n.to_string()]);
        s.put(plain(n, &[(1, "new")]));
        during("ALTER TABLE t RENAME TO u; CREATE TABLE t (LIKE u INCLUDING ALL)").unwrap_err().is("40001");
        assert_eq!(s.reload(), format!("1 updated, {} unchanged", n - 1));
        assert_eq!((s.one("SELECT * FROM u WHERE id = 1"), s.count("t")), ("1|new|7".into(), 0));
    }

    fn a_domain_may_refuse_the_null_of_a_column_that_the_source_lacks(n) {
        let s = Story::file("CREATE DOMAIN due AS int NOT NULL; CREATE TABLE t (id int PRIMARY KEY, v text, w due)", "");
        s.put(plain(n, &[])).fails().is("23502");
    }

    fn an_index_that_summarizes_pages_finds_updated_rows(n) {
        let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, v text) WITH (fillfactor = 40); CREATE INDEX ON t USING brin (v)", "");
        s.put(plain(n, &[])).reload();
        s.run("SELECT brin_summarize_new_values('t_v_idx')");
        s.put(plain(n, &[(3, "zebra")])).reload();
        assert_eq!(s.rows("SET enable_seqscan = off; SELECT id FROM t WHERE v = 'zebra'; SELECT v FROM t WHERE id = 3"), ["3", "zebra"]);
    }

    fn the_newest_kind_of_generated_column_is_checked_and_undone(n) {
        let s = Story::new("");
        let kind = s.one("SELECT CASE WHEN current_setting('server_version_num')::int < 180000 THEN 'STORED' ELSE 'VIRTUAL' END");
        s.run(format!("CREATE TABLE t (id int PRIMARY KEY, v text, loud text NOT NULL GENERATED ALWAYS AS (upper(v)) {kind})"));
        s.pipeline(&s.path(), "");
        s.put(plain(n, &[])).reload();
        s.put(plain(n, &[(1, "new")])).reload();
        assert_eq!(s.one("SELECT old, new FROM etl.changes(NULL::t, 2)"), "(1,same,SAME)|(1,new,NEW)");
        s.put(plain(n, &[(1, "")])).fails().is("23502");
        s.run("SELECT etl.undo(1)");
        assert_eq!(s.count("t"), 0);
    }
}

#[test]
fn an_empty_table_is_locked_only_for_a_role_that_could_lock_it_and_only_if_nobody_reads_it() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", &["etl_user", "pg_read_server_files"]), "");
    admin.run(format!("{KEYED}; GRANT SELECT, INSERT ON t TO {}", s.user));
    s.put(plain(LARGE, &[])).pipeline(&s.path(), "");
    let is_exclusive = || {
        s.run("BEGIN; SELECT etl.reload('p')");
        (locks(&s).contains(&"AccessExclusiveLock".into()), s.run("ROLLBACK")).0
    };
    assert!(!is_exclusive());
    admin.run(format!("GRANT UPDATE ON t TO {}", s.user));
    assert!(is_exclusive());
    admin.run("BEGIN; TABLE t");
    assert!(!is_exclusive());
}

#[test]
fn temp_file_limit_holds_for_downloads_uploads_and_rows_put_aside() {
    let (s, http) = (Story::new(KEYED), Http::start());
    let file = csv("id,v", 30_000, |id| format!("{id},{}", "x".repeat(400)));
    let url = http.reply("/a.csv", Reply::ok(&file));
    s.put(&file).run("SET temp_file_limit = '1MB'; SET maintenance_work_mem = '1MB'");
    for call in [
        format!("load('{url}', 't')"),
        format!("load({}, 't', transform => 'SELECT * FROM incoming')", s.path()),
        "upload('a.csv', repeat('x', 2000000)::bytea)".into(),
    ] {
        s.error(format!("SELECT etl.{call}")).is("53400");
    }
    assert_eq!([s.count("t"), s.count("etl.runs WHERE sqlstate = '53400'")], [0, 2]);
    s.run("RESET temp_file_limit");
    assert_eq!(counts(&s, format!("etl.load('{url}', 't')")), "30000 inserted");
}

#[test]
fn calls_the_loader_and_a_remote_query_work_through_a_pooler_in_transaction_mode() {
    let s = Story::on(Db::new().role("ana", &["etl_user", "pg_read_server_files"]), KEYED);
    let (_pooler, url) = pgbouncer(&s);
    let psql = |sql: &str| succeed(s.command("psql").args(["-XAtq", "-d", &url, "-c", sql])).trim().to_owned();
    let loader = |arguments: &[&str]| succeed(s.command(built("etl-loader")).args(["-d", &url]).args(arguments));
    psql(&Story::create(&s.files(""), ""));
    for round in 1..=4 {
        s.add(&format!("{round}.csv"), format!("id,v\n{round},a\n"));
        assert_eq!(psql("SELECT inserted FROM etl.reload('p')"), "1");
        let file = s.folder.path(&format!("{round}.csv"));
        loader(&["load", &file, "--into", "u", "--key", "id", "--format", "csv", "--format-option", "trim=true"]);
        assert!(loader(&["status"]).contains("ok"));
    }
    psql("CALL etl.backfill('p', '2025-06-01', '2025-06-03')");
    psql("CALL etl.run_due()");

    let (login, place) = url.split_once('@').unwrap();
    s.connect_as("postgres").run(format!(
        "CREATE SERVER pooled FOREIGN DATA WRAPPER etl OPTIONS (url 'postgresql://{place}'); GRANT USAGE ON FOREIGN SERVER pooled TO {0};
         CREATE USER MAPPING FOR {0} SERVER pooled OPTIONS (user '{0}', password '{1}')",
        s.user,
        login.rsplit(':').next().unwrap()
    ));
    s.run("SELECT etl.create_pipeline('q', etl.query('TABLE t', cursor => 'id', connection => 'pooled'), 'w')");
    assert_eq!([counts(&s, "etl.reload('q')"), counts(&s, "etl.reload('q')")], ["4 inserted", "skipped"]);
    assert_eq!([s.table("u"), s.table("w")], [s.t(), s.t()]);
}
