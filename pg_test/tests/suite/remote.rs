//! A query on another PostgreSQL server: the connection, its values, and its failures.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use pg_test::{Cluster, Db, eventually};

use crate::story::*;
use crate::sync::{SERIAL, STAMPED, Site, Sync, connect};

const ALL_OF_S: &str = "etl.query('SELECT * FROM s', cursor => 'id', connection => 'crm')";
const OURS: &str = "pg_stat_activity WHERE application_name = 'pg_etl' AND datname = current_database()";

#[test]
fn a_connection_refuses_unknown_options_and_misplaced_secrets() {
    let db = Db::new();
    for (options, words) in [
        ("url 'postgresql://db.test/crm', colour 'red'", "unknown option \"colour\""),
        ("url 'postgresql://db.test/crm', password 'hunter2'", "user mapping"),
        ("url 'postgresql://ann:hunter2@db.test/crm'", "user mapping"),
        ("url 'postgresql://db.test/crm?password=hunter2'", "user mapping"),
        ("url 'postgresql://db.test/crm', sslmode 'maybe'", "sslmode"),
        ("sslmode 'require'", "url"),
    ] {
        let create = format!("CREATE SERVER crm FOREIGN DATA WRAPPER etl OPTIONS ({options})");
        db.error(create).is("22023").says(&[words]).hides("hunter2");
    }
    db.run("CREATE SERVER crm FOREIGN DATA WRAPPER etl OPTIONS (url 'postgresql://db.test/crm')");
    db.error("CREATE USER MAPPING FOR PUBLIC SERVER crm OPTIONS (pasword 'hunter2')")
        .says(&["pasword"])
        .hides("hunter2");
}

#[test]
fn types_and_values_arrive_exactly_whatever_the_settings_there() {
    let s = Sync::at(
        Site::Remote,
        r#"CREATE TYPE mood AS ENUM ('glad');
        CREATE TABLE s (id int8, small int2, price numeric(12,2), exact numeric, single float4, double float8, flag bool, note text,
            code varchar(5), padded char(4), bytes bytea, day date, plain timestamp, zoned timestamptz(3), clock time, zoned_clock timetz,
            span interval, key uuid, doc json, tree jsonb, list int[], words text[], address inet, bits varbit, period tstzrange, cash money);
        INSERT INTO s VALUES
        (9223372036854775807, -32768, 1.50, 0.10000000000000000001000, 0.1, 0.30000000000000004, true, E'a\tb\nc\\N\r\\é😀', '007', 'a', '\x00ff5c',
         '0044-03-15 BC', '2025-03-30 02:30:00.000001', '2025-10-26 00:30:00.123+00', '24:00', '10:00+05:45', '-1 year 2 days -00:00:03.5',
         gen_random_uuid(), '{"a":  1.0, "a": 2}', '{"n": 4000000000000000001.10}', '[0:1]={1,NULL}', '{"a,b","",NULL}', '::1/64', '0101',
         '[2025-01-01,infinity)', 12.34),
        (2, 0, 'NaN', '-Infinity', 'NaN', '-0', false, '', ' a ', '', '', 'infinity', '-infinity', '12345-01-01', '00:00', '00:00-12', '0',
         NULL, 'null', '"text"', '{}', '{}', '10.0.0.1', '', 'empty', -1),
        (3, 1, 0, 1e-30, 1e-40, 1e308, NULL, '\N', 'NULL', 'NA', NULL, '0001-01-01', '0099-12-31', '1800-01-01', NULL, NULL, '25 hours',
         NULL, '"x"', 'true', NULL, NULL, NULL, NULL, NULL, NULL);
        INSERT INTO s (id) VALUES (4);"#,
    );
    let name = s.source.name();
    s.source.run(format!(
        "ALTER DATABASE {name} SET DateStyle = 'SQL, DMY'; ALTER DATABASE {name} SET extra_float_digits = -5; \
         ALTER DATABASE {name} SET IntervalStyle = sql_standard; ALTER DATABASE {name} SET TimeZone = 'Asia/Kolkata'; \
         ALTER DATABASE {name} SET bytea_output = escape"
    ));
    let columns = Story::on(s.source.clone(), "CREATE TABLE t (LIKE s)").columns();
    for options in [BY_ID, "mode => 'append'", "key => '{id}', timezone => 'Europe/Amsterdam'"] {
        s.pipeline(ALL_OF_S, options);
        s.sync();
        s.assert_equal();
        assert_eq!(s.columns(), columns);
        s.run("SELECT etl.drop_pipeline('p'); DROP TABLE t");
    }
    s.pipeline(&s.query("SELECT 1 AS id, 'glad'::mood, 's'::regclass", ""), BY_ID);
    s.sync();
    assert_eq!(
        (s.t(), s.columns().join(", ")),
        (vec!["1|glad|s".into()], "id integer, mood text, regclass text".into())
    );
}

#[test]
fn the_filter_is_applied_there() {
    for (cursor, options) in [("id", BY_ID), ("at", BY_ID), ("id", "mode => 'append'"), ("at", "mode => 'append'")] {
        let add = |ids| {
            format!(
                "INSERT INTO s SELECT n, timestamptz '2020-01-01' + n * interval '1 hour' FROM generate_series({ids}) n"
            )
        };
        let setup = format!("{STAMPED}; {}; CREATE INDEX ON s ({cursor}); ANALYZE s", add("1, 20000"));
        let s = Sync::new(Site::Remote, &setup, &format!("cursor => '{cursor}'"), options);
        let touched = || {
            s.source.wait_for(format!("SELECT count(*) = 0 FROM {OURS}"));
            let sum =
                "SELECT seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes) FROM pg_stat_user_tables";
            s.source.run("SELECT pg_stat_force_next_flush()");
            s.source.one(sum).parse::<u64>().unwrap()
        };
        s.sync();
        s.source.run(add("20001, 20100"));
        let before = touched();
        assert_eq!(s.sync(), "loaded +100 ~0 -0");
        assert!((100..300).contains(&(touched() - before)), "by {cursor}: {}", touched() - before);
    }
}

#[test]
fn a_wrong_password_database_or_query_is_named_and_changes_nothing() {
    let s = Sync::new(Site::Remote, SERIAL, "cursor => 'id'", BY_ID);
    s.insert("(1)").sync();
    s.insert("(2)").source.run("ALTER TABLE s RENAME TO other");
    s.stops("").is("ET103").says(&["\"s\" does not exist", "42P01"]);
    s.run("ALTER USER MAPPING FOR PUBLIC SERVER crm OPTIONS (SET password 'hunter2')");
    s.stops("").is("ET103").says(&["password authentication failed", "user mapping"]).hides("hunter2");
    let Cluster { port, password, .. } = &**s.source.cluster();
    s.run(format!("ALTER USER MAPPING FOR PUBLIC SERVER crm OPTIONS (SET password '{password}')"));
    s.run(format!("ALTER SERVER crm OPTIONS (SET url 'postgresql://127.0.0.1:{port}/nowhere')"));
    s.stops("").is("ET101").says(&["nowhere"]).hides(password);
    assert_eq!(s.count(&format!("etl.runs r WHERE r::text ~ 'hunter2|{password}'")), 0);
}

#[test]
fn the_query_cannot_write_there() {
    let s = Sync::at(Site::Remote, SERIAL);
    s.refused(&s.query("SELECT nextval('s_id_seq') AS id", ""), BY_ID).says(&["read-only"]);
}

/// The source's rows wait at id 50,000 for the lock that `source` holds.
fn held_mid_stream(source: Db, options: &str) -> Story {
    source.run(
        "CREATE TABLE rows (id int, v text); INSERT INTO rows VALUES (0, 'first'); SELECT pg_advisory_lock(1);
         CREATE FUNCTION gate(id int) RETURNS text STABLE LANGUAGE sql RETURN CASE id WHEN 50000 THEN pg_advisory_xact_lock(1)::text END;
         CREATE VIEW s AS SELECT *, gate(id) FROM rows",
    );
    let s = Story::new("");
    connect(&s, &source, "");
    s.pipeline(ALL_OF_S, options);
    s.reload();
    source.run("INSERT INTO rows SELECT generate_series(1, 60000), 'later'");
    s
}

fn waits_there(source: &Db) {
    source.wait_for(format!("SELECT count(*) = 1 FROM {OURS} AND wait_event = 'advisory' AND query LIKE 'COPY%'"));
}

#[test]
fn a_cancel_a_time_out_or_a_terminate_reaches_the_other_side() {
    let source = crate::sync::other_cluster().bare_database();
    let s = held_mid_stream(source.clone(), BY_ID);
    for (stop, code) in [("pg_cancel_backend", "57014"), ("pg_terminate_backend", "57P01"), ("", "ET102")] {
        let runner = s.connect();
        runner.run(if stop.is_empty() { "SET etl.network_timeout = '3s'" } else { "" });
        let reload = runner.spawn("SELECT etl.reload('p')");
        if !stop.is_empty() {
            waits_there(&source);
            s.run(format!("SELECT {stop}({})", runner.pid));
        }
        reload.join().unwrap_err().is_one_of(&[code, ""]);
        source.wait_for(format!("SELECT count(*) = 0 FROM {OURS}"));
        assert_eq!(s.one("SELECT count(*), etl.watermark('p') FROM t"), "1|0");
    }
}

#[test]
fn a_server_that_goes_away_mid_stream_changes_nothing() {
    let cluster = Cluster::start(&[]);
    for options in [BY_ID, "mode => 'append'"] {
        let source = cluster.bare_database();
        let s = held_mid_stream(source.clone(), options);
        let reload = s.connect().spawn("SELECT etl.reload('p')");
        waits_there(&source);
        source.run("CHECKPOINT");
        cluster.restart("immediate", || {
            reload.join().unwrap_err().is("ET102").says(&["could not read from \"crm\""]);
        });
        assert_eq!(s.one("SELECT count(*), etl.watermark('p') FROM t"), "1|0");
        assert_eq!(s.one("SELECT inserted FROM etl.reload('p')"), "60000");
    }
}

#[test]
fn tls_is_used_and_verified_and_a_server_that_asks_for_no_password_is_for_superusers() {
    let (s, source) = (Story::new(""), Cluster::start(&[]).bare_database());
    let fetch = "SELECT etl.load(etl.query('SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()', connection => 'crm'), 't', mode => 'replace')";
    let with = |options: &str| {
        s.run("DROP SERVER IF EXISTS crm CASCADE; DROP TABLE IF EXISTS t");
        connect(&s, &source, options);
        s.try_rows(fetch).map(|_| s.one("TABLE t"))
    };
    with("sslmode 'require'").unwrap_err().is("ET103").says(&["TLS"]);
    for (name, host) in [("server", "IP:127.0.0.1"), ("other", "IP:127.0.0.1"), ("misnamed", "DNS:db.test")] {
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test -addext".split(' '));
        openssl.args([
            &format!("subjectAltName={host}"),
            "-keyout",
            &format!("{name}.key"),
            "-out",
            &format!("{name}.crt"),
        ]);
        assert!(openssl.current_dir(s.folder.to_string()).output().unwrap().status.success());
        fs::set_permissions(s.folder.path(&format!("{name}.key")), Permissions::from_mode(0o644)).unwrap();
    }
    let serve = |name: &str| {
        let path = s.folder.path(name);
        // The server takes a key only from a private file of its own.
        source.run(format!("COPY (SELECT) TO PROGRAM 'cat && cp {path}.key {path}.crt . && chmod 600 {name}.key'"));
        for setting in
            ["ssl = on".into(), format!("ssl_key_file = '{name}.key'"), format!("ssl_cert_file = '{name}.crt'")]
        {
            source.run(format!("ALTER SYSTEM SET {setting}"));
        }
        source.run("SELECT pg_reload_conf()");
        eventually("the server has the certificate", || {
            source.connect().one("SHOW ssl_cert_file") == format!("{name}.crt") && source.one("SHOW ssl") == "on"
        });
    };
    let trusting = |name: &str| format!("sslrootcert '{}.crt'", s.folder.path(name));
    serve("server");
    assert_eq!(
        ["", "sslmode 'require'", &trusting("server"), "sslmode 'disable'"].map(|options| with(options).unwrap()),
        ["t", "t", "t", "f"]
    );
    for options in ["sslmode 'verify-full'", &trusting("other")] {
        with(options).unwrap_err().is("ET103").says(&["certificate"]);
    }
    with("sslmode 'verify-ca'").unwrap_err().is("22023").says(&["needs sslrootcert"]);
    serve("misnamed");
    with(&trusting("misnamed")).unwrap_err().is("ET103").says(&["certificate"]);
    assert_eq!(with(&format!("sslmode 'verify-ca', {}", trusting("misnamed"))).unwrap(), "t");

    with("").unwrap();
    let ann = s.role("ann", &["etl_user"]);
    s.run("DROP TABLE t");
    ann.run(fetch);
    fs::write(source.cluster().home.join("data/pg_hba.conf"), "local all all trust\nhost all all 127.0.0.1/32 trust\n")
        .unwrap();
    source.run("SELECT pg_reload_conf()");
    eventually("the server trusts", || ann.try_rows(fetch).is_err());
    ann.error(fetch).is("42501").says(&["asks for no password"]);
    s.run("ALTER SERVER crm OPTIONS (ADD password_required 'false')");
    ann.run(fetch);
}

#[test]
fn terminating_a_backend_whose_thread_is_busy_in_openssl_does_not_crash_the_server() {
    let s = Story::on(Cluster::start(&[]).database(), "");
    // Reading so many authorities takes seconds, and cannot be canceled.
    let authorities = fs::read("/etc/ssl/certs/ca-certificates.crt").unwrap().repeat(100);
    connect(&s, &s, &format!("sslrootcert '{}'", s.folder.write("many.crt", authorities)));
    for _ in 0..5 {
        let runner = s.connect();
        let load = runner.spawn("SELECT etl.load(etl.query('SELECT 1 AS id', connection => 'crm'), 't')");
        eventually("the thread runs", || fs::read_dir(format!("/proc/{}/task", runner.pid)).unwrap().count() > 1);
        s.run(format!("SELECT pg_terminate_backend({}, 60000)", runner.pid));
        load.join().unwrap_err();
    }
    assert_eq!(s.cluster().log().lines().find(|line| line.contains("terminated by signal")), None);
}

#[test]
fn a_step_that_was_forgotten_is_named() {
    let admin = Db::new();
    admin.run("CREATE SERVER web FOREIGN DATA WRAPPER etl OPTIONS (url 'http://127.0.0.1:1/in/')");
    admin.error("CREATE SERVER crm FOREIGN DATA WRAPPER etl OPTIONS (host 'db.test')").says(&["postgresql://host"]);
    admin.run("CREATE SCHEMA closed; GRANT USAGE ON SCHEMA closed TO PUBLIC");
    let ana = admin.role("ana", &["etl_user"]);
    for (source, code, words) in [
        ("'postgresql://ana:hunter2@db.test/crm'", "22023", "etl.query"),
        ("etl.query('SELECT 1', connection => 'postgresql://ana:hunter2@db.test/crm')", "22023", "CREATE SERVER"),
        ("etl.query('public.leads')", "22023", "SELECT * FROM"),
        ("'http://127.0.0.1:1/in/a.csv'", "42501", "GRANT USAGE ON FOREIGN SERVER web"),
        ("etl.query('SELECT 1 AS id')", "42501", "grant CREATE"),
    ] {
        ana.error(format!("SELECT etl.load({source}, 'closed.t')")).is(code).says(&[words]).hides("hunter2");
    }
}
