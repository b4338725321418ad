//! The model of docs/rights.md, as ordinary roles meet it. The first tests go by the catalog, and so cover what is added.

use pg_test::{Cluster, Db, quote};

use crate::story::*;

const READER: &[&str] = &["etl_user", "pg_read_server_files"];

/// Each names the pipeline `p` of another role, its run 1, its table `t` or its latest view, and is refused.
const REFUSED: &[&str] = &[
    "SELECT etl._refresh_latest_views('t')",
    "SELECT etl._retype_column('t', 'id', 'bigint')",
    "SELECT etl._stage('p')",
    "SELECT etl._loader_send(1, 'x')",
    "SELECT etl.add_check('p', 'd', max_rows => 0)",
    "SELECT etl.add_dashboard('p', 'e', '{id}')",
    "SELECT etl.alter_pipeline('p', mode => 'replace')",
    "SELECT etl.as_of(NULL::t, 1)",
    "CALL etl.backfill('p', '2025-01-01', '2025-01-02')",
    "SELECT etl.changes(NULL::t, 1)",
    "SELECT etl.create_latest_view('mine', 't', '{id}', 'v')",
    "SELECT etl.create_pipeline('mine', etl.query('SELECT 1 AS id'), 't')",
    "SELECT etl.deduplicate('t', '{v}')",
    "SELECT etl.drop_check('p', 'c')",
    "SELECT etl.drop_dashboard('p', 'd')",
    "SELECT etl.drop_latest_view('latest')",
    "SELECT etl.drop_pipeline('p')",
    "SELECT etl.forget_file('p', 'data.csv')",
    "SELECT etl.load(etl.query('SELECT 9 AS id'), 't')",
    "SELECT etl.pause('p')",
    "SELECT etl.preview('p')",
    "SELECT etl.refresh_latest_view('latest')",
    "SELECT etl.reload('p')",
    "SELECT etl.replace_partitions('t', 't', '{v}')",
    "SELECT etl.reset('p')",
    "SELECT etl.resume('p')",
    "SELECT etl.retry(1)",
    "SELECT etl.schedule('p', '@daily')",
    "SELECT etl.schedule_after('p', 't')",
    "SELECT etl.set_watermark('p', 1)",
    "SELECT etl.skip_file('p', 'data.csv')",
    "SELECT etl.test_connection('theirs')",
    "SELECT etl.undo(1)",
    "SELECT etl.unschedule('p')",
    "SELECT etl.upsert('t', 't')",
    "SELECT etl.watermark('p')",
];

/// These work on their arguments alone, or on whatever is the caller's own. So does each that makes a source or a format.
const FOR_ANYONE: &[&str] = &[
    "_loader_calls",
    "_loader_questions",
    "_loader_reply",
    "_row_hash",
    "_running",
    "_unpack",
    "_validate_connection",
    "next_runs",
    "run_due",
    "since",
    "until",
    "upload",
];

/// Has a row in every view.
fn estate(admin: &Db) -> Story {
    let s = Story::on(admin.role("ana", READER), KEYED);
    admin.run("CREATE SERVER theirs FOREIGN DATA WRAPPER etl OPTIONS (url '/nowhere/')");
    s.pipeline(&s.path(), "max_rejects => 1");
    s.put("id,v\n1,a\nx,b\n").reload();
    s.run(
        "SELECT etl.add_check('p', 'c', max_rows => 9), etl.add_dashboard('p', 'd', '{id}'), etl.schedule('p', '@monthly'),
                etl.create_latest_view('latest', 't', '{id}', 'v', 'materialized')",
    );
    s
}

fn relations(db: &Db, condition: &str) -> Vec<String> {
    db.rows(format!(
        "SELECT oid::regclass FROM pg_class WHERE relnamespace = 'etl'::regnamespace AND {condition} ORDER BY 1"
    ))
}

/// Those that `db` may call and that are more than plain SQL with the caller's own rights.
fn callable(db: &Db, condition: &str) -> Vec<String> {
    db.rows(format!(
        "SELECT DISTINCT proname FROM pg_proc p JOIN pg_language l ON l.oid = prolang
         WHERE pronamespace = 'etl'::regnamespace AND has_function_privilege(p.oid, 'EXECUTE') AND {condition}
           AND (prosecdef OR lanname = 'c' OR provolatile = 'v' OR NOT proname ^@ '_') ORDER BY 1"
    ))
}

#[test]
fn no_function_reaches_what_is_another_roles() {
    let admin = Db::new();
    let (s, bob) = (estate(&admin), admin.role("bob", READER));
    let mut unlisted = callable(&bob, "prorettype <> ALL ('{etl.source, etl.format}'::regtype[])");
    unlisted.retain(|name| {
        !FOR_ANYONE.contains(&&**name) && !REFUSED.iter().any(|call| call.contains(&format!(".{name}(")))
    });
    assert_eq!(unlisted, [""; 0], "add each to REFUSED or FOR_ANYONE");
    let before = s.state();
    for grant in ["REVOKE ALL ON t FROM PUBLIC", "GRANT SELECT ON t TO PUBLIC"] {
        s.run(grant);
        REFUSED.iter().for_each(|call| _ = bob.error(call).is_one_of(&["42501", "42704"]));
    }
    assert_eq!(s.state(), before);
}

#[test]
fn each_view_shows_a_role_its_own_and_no_table_is_open_whatever_the_default_privileges() {
    let admin = Cluster::shared().bare_database();
    let bob = admin.role("bob", &[]);
    admin.run(format!(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {0}, PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON SEQUENCES TO {0};
         ALTER DEFAULT PRIVILEGES REVOKE ALL ON FUNCTIONS FROM PUBLIC; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {0};
         CREATE EXTENSION pg_etl",
        bob.user
    ));
    let is_readable = "relkind IN ('r', 'v', 'S') AND has_any_column_privilege(oid, 'SELECT')";
    assert_eq!([relations(&bob, is_readable), callable(&bob, "true")], [[""; 0]; 2]);
    admin.run(format!("GRANT etl_user TO {}", bob.user));
    let (s, readable) = (estate(&admin), relations(&bob, is_readable));
    assert_eq!(
        readable,
        relations(&bob, "relkind = 'v' AND NOT relname ^@ '_' AND reloptions = '{security_barrier=true}'")
    );
    let colleague = admin.role("cy", &[&s.user]);
    for view in readable {
        let any = format!("SELECT EXISTS (TABLE {view})");
        assert_eq!([colleague.one(&any), bob.one(&any)], ["t", "f"], "in {view}");
    }
    let is_writable = "relkind IN ('r', 'v') AND (has_any_column_privilege(oid, 'INSERT, UPDATE, REFERENCES')
                       OR has_table_privilege(oid, 'DELETE, TRUNCATE, TRIGGER'))";
    assert_eq!(relations(&bob, is_writable), ["etl._latest_requests"]);
}

#[test]
fn postgresqls_own_broad_roles_start_nothing_and_change_nothing() {
    let admin = Db::new();
    let s = estate(&admin);
    let broad = admin.role("broad", &["pg_monitor", "pg_read_all_data", "pg_write_all_data"]);
    assert_eq!(callable(&broad, "true"), ["_running"]);
    assert_eq!(broad.one("SELECT pipeline, state FROM etl.status"), "p|ok");
    for table in relations(&broad, "relkind = 'r' AND relname <> '_latest_requests'") {
        broad.error(format!("DELETE FROM {table}")).is("42501");
    }
    broad.error("UPDATE etl._pipelines SET owner = 'postgres'").is("42501");
    let request = "INSERT INTO etl._latest_requests (action, relation, caller) VALUES ('drop', 'latest', ";
    broad.error(format!("{request}'{}')", s.user)).is("42501");
}

#[test]
fn a_membership_counts_if_it_gives_the_roles_rights_or_set_role() {
    let admin = Db::new();
    let (s, bob) = (estate(&admin), admin.role("bob", READER));
    admin
        .run(format!("ALTER ROLE {0} NOINHERIT; GRANT {1} TO {0}; GRANT USAGE ON SCHEMA etl TO {0}", bob.user, s.user));
    let is_member = format!("SELECT etl._is_mine('{}')", s.user);
    assert_eq!(bob.one(&is_member), "t");
    // PostgreSQL 15 has no weaker membership.
    if admin.one("SELECT current_setting('server_version_num')::int >= 160000") == "t" {
        admin.run(format!("GRANT {} TO {} WITH SET FALSE", s.user, bob.user));
        assert_eq!(bob.one(&is_member), "f");
        bob.error("SELECT etl.reload('p')").is("42704");
    }
}

at_both_sizes! {
    fn nothing_of_a_users_stands_in_for_the_catalog(n) {
        let admin = Db::new();
        let s = Story::on(admin.role("ana", READER), "");
        admin.run(format!("{KEYLESS}; GRANT SELECT, DELETE ON t TO {}", s.user));
        let load = format!("SELECT etl.load({}, 't')", s.put(plain(n, &[])).path());
        s.run("CREATE FUNCTION public.has_table_privilege(oid, text) RETURNS bool RETURN true; SET search_path = public, pg_catalog");
        s.error(&load).is("42501");
        admin.run(format!("GRANT INSERT ON t TO {}", s.user));
        admin.run(trigger("stop", "BEFORE INSERT", "FOR EACH ROW", "RAISE 'stopped';"));
        s.run("CREATE TEMP VIEW pg_trigger AS SELECT * FROM pg_catalog.pg_trigger WHERE false");
        s.error(&load).says(&["stopped"]);
        assert_eq!(s.count("t"), 0);
    }

    fn a_trigger_that_is_newer_than_the_snapshot_fires(n) {
        let s = Story::file(KEYLESS, "");
        s.put(plain(n, &[])).run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        s.connect().run(trigger("stop", "BEFORE INSERT", "FOR EACH ROW", "RAISE 'stopped';"));
        s.error("SELECT etl.reload('p')").says(&["stopped"]);
    }

    fn errors_rejects_and_history_show_no_column_that_the_role_may_not_read(n) {
        let admin = Db::new();
        let s = Story::on(admin.role("ana", READER), "");
        admin.run(format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'bad'), pay text DEFAULT 'hunter2'); INSERT INTO t VALUES (1, 'old');
             GRANT SELECT (id, v, ctid, tableoid), INSERT, UPDATE ON t TO {}",
            s.user
        ));
        s.pipeline(&s.path(), "");
        for bad in [1, 2] {
            s.put(plain(n, &[(bad, "bad")])).error("SELECT etl.reload('p')").is("23514").hides("hunter2");
        }
        s.run("SELECT etl.alter_pipeline('p', max_rejects => 2)");
        assert_eq!(s.put(plain(n, &[(2, "bad")])).reload(), format!("{} inserted, 1 updated, 1 rejected", n - 2));
        assert!(!s.one("SELECT concat(ARRAY(SELECT r FROM etl.runs r), ARRAY(SELECT r FROM etl.rejects r))").contains("hunter2"));
        s.error("SELECT etl.as_of(NULL::t, 1)").is("42501");
        s.error(format!("SELECT etl.changes(NULL::t, {})", s.last_run())).is("42501");
        assert_eq!(admin.one("SELECT count(*) FROM etl._history"), "0");
    }

    fn odd_names_work_everywhere(n) {
        let name = |stem: &str| format!("{:_<61}é", format!("{stem} \"A\".b'c\\%s$1$$;--"));
        let ident = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let admin = Db::new();
        let [role, schema, table, key, order, pipeline, view] = [admin.name(), "S", "T", "K", "O", "P", "V"].map(name);
        let [t, v] = [&table, &view].map(|name| format!("{}.{}", ident(&schema), ident(name)));
        let (k, o, p, keys) = (ident(&key), ident(&order), quote(&pipeline), format!("ARRAY[{}]", quote(&key)));
        admin.run(format!(
            "CREATE ROLE {0} LOGIN IN ROLE etl_user, pg_read_server_files; CREATE SCHEMA {1} AUTHORIZATION {0}",
            ident(&role),
            ident(&schema)
        ));
        let setup = format!("SET search_path = {}; CREATE TABLE {t} ({k} text PRIMARY KEY, {o} int)", ident(&schema));
        let s = Story::on(admin.connect_as(&role), &setup);
        let [t_text, v_text, o_text] = [&t, &v, &order].map(|name| quote(name));
        s.run(format!(
            "SELECT etl.create_pipeline({p}, {}, {t_text}, order_by => {o_text}, on_missing => 'delete');
             SELECT etl.create_pipeline('copy', etl.query({}, cursor => {o_text}), {}, key => {keys}, key_match => 'ignore_case');
             SELECT etl.create_latest_view({v_text}, {t_text}, {keys}, {o_text}), etl.schedule_after('copy', {t_text});
             SELECT etl.add_check({p}, {p}, not_null => {keys}), etl.add_check({p}, 'u', unique_columns => {keys}), etl.add_dashboard({p}, {p}, {keys})",
            s.path(),
            quote(&format!("SELECT * FROM {}", ident(&table))),
            quote(&ident(&name("C"))),
        ));
        let (header, reload) = (format!("{k},{o}"), format!("etl.reload({p})"));
        s.put(csv(&header, n, |id| format!("{id},1")));
        assert_eq!(counts(&admin, &reload), format!("{n} inserted"));
        s.put(csv(&header, n - 1, |id| format!("{id},{}", if id == 1 { 2 } else { 1 })));
        assert_eq!(counts(&s, &reload), format!("1 updated, {} unchanged, 1 deleted", n - 2));
        let run = s.last_run();
        s.run("CALL etl.run_due()");
        assert_eq!([s.table(&v), s.table(&ident(&name("C")))], [s.table(&t), s.table(&t)]);
        assert_eq!(s.rows(format!("SELECT change, old FROM etl.changes(NULL::{t}, {run}) ORDER BY 1")), [format!("delete|({n},1)"), "update|(1,1)".into()]);
        assert_eq!(s.count(&format!("etl.as_of(NULL::{t}, 1) WHERE {o} = 1")), n);
        s.run(format!("SELECT etl.undo({run}), etl.preview({p}), etl.refresh_latest_view({v_text})"));
        assert_eq!(counts(&s, format!("etl.upsert({t_text}, {v_text})")), format!("{n} unchanged"));
        assert_eq!(counts(&s, format!("etl.replace_partitions({t_text}, {v_text}, ARRAY[{o_text}])")), format!("{n} unchanged"));
        assert_eq!(s.one(format!("SELECT deleted FROM etl.deduplicate({t_text}, ARRAY[{o_text}], {})", quote(&key))), (n - 1).to_string());
        assert_eq!(s.rows("SELECT state FROM etl.status"), ["ok", "ok"]);
        s.run(format!("SELECT etl.drop_latest_view({v_text}), etl.drop_pipeline({p})"));
    }
}

#[test]
fn a_run_cannot_change_the_types_that_it_goes_by() {
    let s = Story::new(KEYED);
    s.run("CREATE FUNCTION retype() RETURNS text LANGUAGE plpgsql AS $$ BEGIN ALTER TABLE t ALTER v TYPE numeric USING 0; RETURN 'x'; END $$");
    let load = "SELECT etl.load(etl.query('SELECT 1 AS id, retype() AS v'), 't'";
    s.error(format!("{load})")).is("55006");
    s.error(format!("{load}, transform => 'SELECT id, v FROM incoming')")).is("40001").says(&["columns changed"]);

    s.run("CREATE TABLE u (id int PRIMARY KEY, gone bool); CREATE DOMAIN pg_temp.text AS name");
    s.error("SELECT etl.load(etl.query('SELECT 1 AS id, true AS gone'), 'u', delete_marker => 'gone')").is("42804");
    assert_eq!([s.count("t"), s.count("u")], [0, 0]);
}

#[test]
fn reading_or_undoing_a_run_lends_its_maker_no_rights() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), "");
    s.run(format!(
        "CREATE FUNCTION is_ana() RETURNS bool RETURN current_user = '{}'; CREATE DOMAIN hers AS text CHECK (is_ana());
         CREATE TABLE t (id int PRIMARY KEY, v hers)",
        s.user
    ));
    for v in ["a", "b"] {
        s.run(format!("SELECT etl.load({}, 't')", s.put(format!("id,v\n1,{v}\n")).path()));
    }
    assert_eq!(admin.one("SELECT * FROM etl.changes(NULL::t, 2)"), "update|(1,a)|(1,b)");
    assert_eq!(admin.one("SELECT * FROM etl.as_of(NULL::t, 1)"), "1|a");
    assert_eq!(admin.one("SELECT updated FROM etl.undo(2)"), "1");
    assert_eq!(s.t(), ["1|a"]);
}

#[test]
fn history_closes_when_row_security_begins() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), "");
    admin.run(format!("{KEYED}; GRANT ALL ON t TO {}", s.user));
    s.pipeline(&s.path(), "");
    for v in ["hunter2", "b"] {
        s.put(format!("id,v\n1,{v}\n")).reload();
    }
    admin.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    for call in ["changes(NULL::t, 2)", "as_of(NULL::t, 1)", "undo(2)"] {
        s.error(format!("SELECT * FROM etl.{call}")).is_one_of(&["42501", "ET304"]).hides("hunter2");
    }
    assert_eq!(admin.table("t"), ["1|b"]);
}

#[test]
fn under_row_security_one_roles_delete_marker_keeps_out_no_row_of_another() {
    let admin = Db::new();
    let [ana, bob] = ["ana", "bob"].map(|name| admin.role(name, &["etl_user"]));
    admin.run(
        "CREATE TABLE t (id int PRIMARY KEY, at int, who text DEFAULT current_user); GRANT ALL ON t TO PUBLIC;
         ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY own ON t USING (who = current_user)",
    );
    let load = |at, gone| {
        format!(
            "etl.load(etl.query('SELECT 1 AS id, {at} AS at, {gone} AS gone'), 't', order_by => 'at', delete_marker => 'gone')"
        )
    };
    counts(&ana, load(9, true));
    assert_eq!([counts(&ana, load(1, false)), counts(&bob, load(1, false))], ["1 stale", "1 inserted"]);
}

#[test]
fn another_roles_pipeline_cannot_read_the_callers_upload() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", &["etl_user"]), "");
    s.pipeline("etl.query($$SELECT rows_read FROM etl.load('upload:mine.csv', 'taken')$$)", "mode => 'append'");
    admin.error("SELECT etl.upload('mine.csv', 'id\n1\n'); SELECT etl.reload('p')").is("ET101");
}

#[test]
fn a_parcel_gives_no_value_that_its_type_would_refuse() {
    let user = Db::new().role("ana", &["etl_user"]);
    // An LZ4 block of up to 14 bytes that are not compressed.
    let unpack = |hex: &str, sql_type: &str| {
        format!("SELECT * FROM etl._unpack(1, '\\x{0:02x}000000{0:x}0{hex}') t(v {sql_type})", hex.len() / 2)
    };
    assert_eq!(user.rows(unpack("02020000006162", "text")), ["ab"]);
    assert_eq!(user.rows(unpack("010100000000000000", "date")), ["2000-01-02"]);
    for (hex, sql_type) in [
        ("020200000061", "text"),
        ("02020000006100", "text"),
        ("020200000061ff", "text"),
        ("02020000006162", "varchar(1)"),
        ("02020000006162", "uuid"),
        ("02020000006162", "int"),
        ("010200000000000000", "bool"),
        ("010200000000000000", "text"),
        ("01feffff7f00000000", "date"),
        ("01ffffffffffffffff", "time"),
        ("01feffffffffffff7f", "timestamptz"),
    ] {
        user.error(unpack(hex, sql_type)).is("XX001");
    }
    for sql_type in ["numeric", "json"] {
        user.error(unpack("02020000006162", sql_type)).is("22P02");
    }
    user.error("SELECT * FROM etl._unpack(1, '\\xffffffff00') t(v text)").is("XX001");
}
