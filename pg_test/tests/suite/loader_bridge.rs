//! `via_loader` sources, with `etl-loader stage`, `run` and `watch --allow` as processes.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::atomic::{AtomicBool, Ordering};

use pg_test::{Db, Http, Reply, Rng, quote};

use crate::loader_watch::{Watcher, loader};
use crate::schedules::*;
use crate::story::*;
use crate::sync::{APPEND, STAMPED, other_cluster};

/// A role with no right to server files or addresses, and a folder that only the loader's user may enter.
fn story(setup: &str, files: &str, options: &str) -> Story {
    let s = Story::on(Db::new().role("ana", &["etl_user"]), setup);
    fs::set_permissions(s.folder.to_string(), Permissions::from_mode(0o700)).unwrap();
    s.pipeline(&s.files(&format!("via_loader => true{}", and(files))), options);
    s
}

fn watch(s: &Story) -> Watcher {
    Watcher::start(s, &["--allow", &s.folder.to_string()])
}

/// Gives how many bytes were sent.
#[track_caller]
fn stage_from(db: &Db, allowed: &str) -> usize {
    let (code, text) = loader(db, &["stage", "p", "--json", "--allow", allowed]);
    assert_eq!(code, 0, "{text}");
    db.one(format!("SELECT {}::json ->> 'bytes'", quote(&text))).parse().unwrap()
}

#[track_caller]
fn stage(s: &Story) -> usize {
    stage_from(s, &s.folder.to_string())
}

/// The exit code, and what follows the run's number.
fn run(db: &Db, allowed: &str, more: &[&str]) -> (i32, String) {
    let (code, text) = loader(db, &[&["run", "p", "--allow", allowed], more].concat());
    (code, text.split_once(": ").map_or(&*text, |(_, rest)| rest).trim().into())
}

const STAGED: &str = "SELECT (SELECT count(*) FROM etl._transfers) + (SELECT count(*) FROM etl._questions) \
                      + (SELECT count(*) FROM etl._staging)";

fn is_staging_empty(db: &Db) -> bool {
    db.connect_as("postgres").one(STAGED) == "0"
}

#[test]
fn stage_sends_only_what_is_new_and_the_next_reload_takes_it_and_empties_staging() {
    let s = story(KEYLESS, "pattern => 'csv$'", "");
    assert_eq!(s.reload(), "skipped");
    s.noticed("nothing is staged");
    s.add("a.csv", "id,v\n1,a\n").add("notes.txt", "not wanted").add("empty.csv", "");
    assert_eq!((stage(&s), stage(&s)), (9, 0));
    s.add("b.csv", "id,v\n22,b\n");
    assert_eq!(stage(&s), 10);
    s.add("late.csv", "id,v\n3,c\n");
    assert_eq!((s.reload(), s.reload()), ("2 inserted".into(), "skipped".into()));
    assert!(is_staging_empty(&s));
    assert_eq!((stage(&s), s.reload()), (9, "1 inserted".into()));
    assert_eq!((stage(&s), s.reload()), (0, "skipped".into()));

    s.folder.rename("a.csv", "renamed.csv");
    s.folder.touch("b.csv", "2025-07-01");
    s.add("late.csv", "id,v\n3,c\n4,d\n");
    stage(&s);
    assert_eq!(s.reload(), "1 inserted");
    assert_eq!(s.t(), ["1|a", "3|c", "4|d", "22|b"]);
    s.add("e.csv", "id,v\n5,e\n");
    stage(&s);
    s.run("SELECT etl.drop_pipeline('p')");
    assert!(is_staging_empty(&s));
}

#[test]
fn what_is_staged_outlasts_a_failed_run_and_is_refused_once_it_is_out_of_date() {
    let s = story(KEYED, "", "");
    s.add("a.csv", "id,v\n1,a\n").run("SELECT etl.add_check('p', 'two', min_rows => 2)");
    stage(&s);
    s.fails().is("ET303");
    s.run("SELECT etl.drop_check('p', 'two')");
    assert_eq!(s.one("SELECT count(*) FROM etl.preview('p')"), "2");
    assert_eq!(s.reload(), "1 inserted");
    stage(&s);
    s.run("SELECT etl.forget_file('p', 'a.csv')");
    s.fails().is("ET102").says(&["not what this run needs", "stage it again"]);
    s.fails_with("since => date '2025-01-01'").is("ET102").says(&["no loader", "etl-loader run"]);
}

#[test]
fn stage_sends_again_just_the_files_that_a_partition_is_combined_from() {
    let s = story("", "", "mode => 'replace_partitions', partition_by => '{day}', on_overlap => 'combine'");
    let file = |id: usize, day: usize| format!("id,day\n{id},2025-01-0{day}\n");
    let size = file(1, 1).len();
    s.add("a.csv", file(1, 1)).add("b.csv", file(2, 2));
    assert_eq!((stage(&s), s.one("SELECT to_regclass('t') IS NULL")), (2 * size, "t".into()));
    assert_eq!(s.reload(), "2 inserted");
    s.add("c.csv", file(3, 1));
    assert_eq!((stage(&s), stage(&s), s.count("t"), runs(&s, "p").len()), (2 * size, 0, 2, 1));
    assert_eq!(s.reload(), "1 inserted, 1 unchanged");
    assert!(is_staging_empty(&s));

    // It is the run that reports a file which is gone, or a bad row.
    s.add("d.csv", file(4, 1)).folder.remove("a.csv");
    assert_eq!(stage(&s), 2 * size);
    s.fails().is("ET302").says(&["a.csv"]);
    s.reload_with("force => true");
    assert_eq!(s.t(), ["2|2025-01-02", "3|2025-01-01", "4|2025-01-01"]);
    stage(s.add("e.csv", file(5, 1) + "6,2025-01-01,too,many\n"));
    s.fails().is("ET202").says(&["e.csv"]);
}

#[test]
fn nothing_staged_is_no_empty_snapshot() {
    let s = story(KEYED, "import => 'all'", "mode => 'replace', max_delete => 1");
    s.put("id,v\n1,a\n");
    stage(&s);
    assert_eq!((s.reload(), s.reload(), s.t()), ("1 inserted".into(), "skipped".into(), vec!["1|a".into()]));
}

#[test]
fn a_file_that_was_too_young_to_stage_is_not_missed_by_a_later_reload() {
    let s = story(KEYLESS, "min_age => '1 hour'", "");
    s.add("old.csv", "id,v\n1,a\n");
    s.folder.write("young.csv", "id,v\n2,b\n");
    assert_eq!(stage(&s), 9);
    // Stands in for the passing of a day.
    s.connect_as("postgres").run(
        "UPDATE etl._transfers SET staged_at = staged_at - interval '1 day'; \
         UPDATE etl._questions SET reply = replace(reply, (now() AT TIME ZONE 'UTC')::date || 'T', (now() AT TIME ZONE 'UTC')::date - 1 || 'T')",
    );
    assert_eq!((s.reload(), s.t()), ("1 inserted".into(), vec!["1|a".into()]));
}

#[test]
fn run_takes_a_range_and_a_failure_is_logged_and_leaves_nothing() {
    let s = story(KEYED, "", "");
    let folder = s.folder.to_string();
    s.add_at("a.csv", "2025-01-01", "id,v\n1,a\n").add_at("b.csv", "2025-02-01", "id,v\n2,b\n");
    let one = "1 rows read, 1 inserted, 0 updated, 0 unchanged".to_owned();
    assert_eq!(run(&s, &folder, &["--since", "2025-01-01", "--until", "2025-01-15"]), (0, one.clone()));
    assert_eq!((run(&s, &folder, &[]), s.t()), ((0, one), vec!["1|a".into(), "2|b".into()]));
    s.add("c.csv", "id,v\nx,c\n");
    assert_eq!(run(&s, &folder, &[]).0, 1);
    assert_eq!(runs(&s, "p").last().unwrap(), "manual failed ET202");
    assert!(is_staging_empty(&s));
}

#[test]
fn the_loader_reads_only_under_what_it_allows() {
    let s = story(KEYED, "", "");
    let (folder, other) = (s.folder.to_string(), s.db.folder());
    let (code, text) = run(&s, &other.to_string(), &[]);
    assert!(code == 1 && text.contains("the loader may not read") && text.contains("--allow"), "{text}");
    symlink(other.write("private.csv", "id,v\n1,a\n"), s.folder.path("link.csv")).unwrap();
    assert!(run(&s, &folder, &[]).1.contains("permission denied"));
    let above = format!("{folder}/../{}", other.to_string().rsplit('/').next().unwrap());
    s.run(format!("SELECT etl.alter_pipeline('p', source => etl.files('{above}', via_loader => true))"));
    assert!(run(&s, &folder, &[]).1.contains("the loader may not read"));
    assert!(loader(&s, &["stage", "p"]).1.contains("--allow"));
    assert_eq!(s.count("t"), 0);
}

#[test]
fn arguments_that_do_not_go_with_a_loader_are_refused() {
    let s = Story::new(KEYED);
    s.refused("etl.files('ftp://me:hunter2@a.test/in', via_loader => true)", "").says(&["--secrets"]).hides("hunter2");
    s.refused("etl.files('/in', connection => 'c', via_loader => true)", "").says(&["connection"]);
    s.refused("etl.query('SELECT 1', connection => 'https://a.test', via_loader => true)", "").says(&["PostgreSQL"]);
    s.error("SELECT etl.load(etl.files('/in', via_loader => true), 't')").says(&["needs a pipeline"]);
    s.pipeline(&s.files(""), "");
    assert!(loader(&s, &["stage", "p", "--allow", "/"]).1.contains("is not via_loader"));
}

#[test]
fn one_role_neither_sees_nor_feeds_nor_borrows_the_staging_and_loader_of_another() {
    let s = story(KEYED, "", "");
    s.put("id,v\n1,secret\n");
    stage(&s);
    let (bob, admin) = (s.role("bob", &["etl_user"]), s.connect_as("postgres"));
    for table in ["_staging", "_questions", "_transfers", "_loaders"] {
        bob.error(format!("TABLE etl.{table}")).is("42501");
    }
    bob.error("SELECT etl._stage('p')").is("42704");
    let open = admin.one("UPDATE etl._questions SET reply = NULL WHERE question ~ 'open' RETURNING transfer_id, id");
    let (transfer, question) = open.split_once('|').unwrap();
    assert_eq!(bob.one(format!("SELECT etl._loader_questions({transfer})")), "[]");
    bob.error(format!("SELECT etl._loader_send({question}, 'x')")).is("42704");
    bob.run(format!("SELECT etl._loader_reply({transfer}, NULL, 'x')"));
    assert_eq!(admin.one("SELECT count(*) FROM etl._questions WHERE reply IS NULL"), "1");

    let _watchers = [watch(&s), Watcher::start(&admin, &["--allow", &s.folder.to_string()])];
    bob.run(format!("SELECT etl.create_pipeline('bobs', {}, 'bobs')", s.files("via_loader => true")));
    assert_eq!(counts(&bob, "etl.reload('bobs')"), "skipped");
}

#[test]
fn with_a_watcher_every_kind_of_run_sees_the_source_as_it_is() {
    let s = story("CREATE TABLE t (day date, v text)", "", "mode => 'replace_partitions', partition_by => '{day}'");
    let _watcher = watch(&s);
    s.add("a.csv", "day,v\n2025-01-01,a\n2025-01-02,b\n");
    s.run("CALL etl.backfill('p', date '2025-01-01', date '2025-01-03')");
    assert_eq!(s.t(), ["2025-01-01|a", "2025-01-02|b"]);
    s.add("bad.csv", "day,v\nnever,c\n").fails().is("ET202");
    s.run("SELECT etl.skip_file('p', 'bad.csv')");
    s.add("b.csv", "day,v\n2025-01-03,c\n").reload();
    assert_eq!(s.count("t"), 3);
    s.error("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT etl.reload('p')").says(&["READ COMMITTED"]);
    s.run("ROLLBACK");
    s.connect_as("postgres").wait_for(format!("SELECT ({STAGED}) = 0"));
}

#[test]
fn a_folder_that_the_server_cannot_read_is_loaded_on_a_schedule_and_a_quiet_loader_is_overdue() {
    let s = story(KEYLESS, "", "");
    let admin = s.connect_as("postgres");
    s.add("a.csv", "id,v\n1,a\n");
    schedule(&s, "p", "");
    fell_due(&s, "p", "1 hour");
    s.run(RUN_DUE);
    assert_eq!(runs(&s, "p"), [""; 0]);
    assert_eq!(status(&s, "p", "state, reason ~ 'waits for a loader'"), "overdue|t");

    let watcher = watch(&s);
    wait_until(&s, "p", "state = 'ok'");
    drop(watcher);
    admin.wait_for("SELECT count(*) = 0 FROM etl._live_loaders");
    admin.run("UPDATE etl._watched SET heard_at = heard_at - interval '3 minutes'");
    assert_eq!(status(&s, "p", "state, reason ~ 'loader has been quiet'"), "overdue|t");

    s.add("b.csv", "id,v\n2,b\n");
    fell_due(&s, "p", "0");
    stage(&s);
    s.run(RUN_DUE);
    assert_eq!(status(&s, "p", "state"), "ok");
    assert_eq!((s.t(), runs(&s, "p")), (vec!["1|a".into(), "2|b".into()], vec!["schedule loaded".into(); 2]));
}

#[test]
fn a_loader_that_is_killed_during_a_transfer_and_started_again_brings_each_row_once() {
    let s = story(KEYLESS, "", "");
    let (admin, holder) = (s.connect_as("postgres"), s.connect_as("postgres"));
    let rows = 30_000;
    s.add("a.csv", "id,v\n0,a\n").add("b.csv", csv("id,v", rows, |id| format!("{id},{}", "v".repeat(100))));
    // The transfer stops in the second file, with some of it in staging.
    admin.run(format!(
        "ALTER DATABASE {} SET etl.retry_delay = 0; \
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
         IF count(*) = 2 FROM etl._staging THEN PERFORM pg_advisory_xact_lock(7); END IF; RETURN NEW; END $$; \
         CREATE TRIGGER hold BEFORE INSERT ON etl._staging FOR EACH ROW EXECUTE FUNCTION hold()",
        s.name()
    ));
    holder.run("SELECT pg_advisory_lock(7)");
    schedule(&s, "p", "");
    fell_due(&s, "p", "0");
    let watcher = watch(&s);
    admin.wait_for(format!(
        "SELECT count(*) = 1 FROM pg_stat_activity WHERE {} = ANY (pg_blocking_pids(pid))",
        holder.pid
    ));
    drop(watcher);
    wait_until(&s, "p", "state = 'failing'");
    assert_eq!((s.count("t"), s.ledger().len()), (0, 0));
    holder.run("SELECT pg_advisory_unlock(7)");

    let _watcher = watch(&s);
    wait_until(&s, "p", "state = 'ok'");
    assert_eq!(runs(&s, "p"), ["schedule failed ET102", "retry loaded"]);
    assert_eq!(s.one("SELECT count(*), count(DISTINCT id) FROM t"), format!("{0}|{0}", rows + 1));
    admin.wait_for(format!("SELECT ({STAGED}) = 0"));
}

#[test]
fn a_url_is_fetched_with_the_loaders_own_secrets_and_a_cut_download_is_never_staged() {
    static IS_CUT: AtomicBool = AtomicBool::new(true);
    let (s, http) = (Story::on(Db::new().role("ana", &["etl_user"]), KEYLESS), Http::start());
    let url =
        http.on("/in/a.csv", |request| match (request.header("Authorization"), request.header("If-None-Match")) {
            (Some("Bearer hunter2"), Some("\"1\"")) => Reply::status(304),
            (Some("Bearer hunter2"), _) if IS_CUT.load(Ordering::Relaxed) => Reply::ok("id,v\n1,a\n2,b\n").cut_after(9),
            (Some("Bearer hunter2"), _) => Reply::ok("id,v\n1,a\n2,b\n").header("ETag", "\"1\""),
            _ => Reply::status(401),
        });
    s.pipeline(&format!("etl.files('{url}', via_loader => true)"), "");
    let (root, secrets) =
        (http.url("/in"), s.folder.write("secrets", format!("[{}]\ntoken = hunter2\n", http.url("/"))));
    assert!(run(&s, &root, &[]).1.contains("401"));
    assert!(run(&s, &root, &["--secrets", &secrets]).1.contains("chmod 600"));
    fs::set_permissions(&secrets, Permissions::from_mode(0o600)).unwrap();
    assert_eq!(loader(&s, &["stage", "p", "--allow", &root, "--secrets", &secrets]).0, 75);
    assert!(is_staging_empty(&s) && s.reload() == "skipped");
    IS_CUT.store(false, Ordering::Relaxed);
    for _ in 0..2 {
        assert_eq!(run(&s, &root, &["--secrets", &secrets]).0, 0);
    }
    assert_eq!((s.t(), http.requests().pop().unwrap().1), (vec!["1|a".into(), "2|b".into()], 304));
    assert_eq!(s.connect_as("postgres").one("SELECT count(*) FROM etl._loaders l WHERE l::text ~ 'hunter2'"), "0");
}

fn from_database(query: &str, options: &str) -> (Story, Db) {
    let (s, source) = (Story::on(Db::new().role("ana", &["etl_user"]), ""), other_cluster().bare_database());
    source.run(STAMPED);
    s.pipeline(&format!("etl.query('SELECT * FROM s', via_loader => true{})", and(query)), options);
    (s, source)
}

#[test]
fn a_staged_query_sends_only_new_rows_and_loses_none_to_a_late_commit() {
    let (s, source) = from_database("cursor => 'at', lookback => '0'", APPEND);
    source.run(
        "INSERT INTO s SELECT -id, timestamptz '2025-01-01' - id * interval '1 s' FROM generate_series(1, 1000) id",
    );
    assert!(stage_from(&s, &source.url()) > 20_000);
    assert_eq!((s.reload(), s.reload()), ("1000 inserted".into(), "skipped".into()));
    let late = source.connect();
    late.run("BEGIN; INSERT INTO s VALUES (1, now(), e'tab\\there')");
    source.run("INSERT INTO s VALUES (2)");
    assert!(stage_from(&s, &source.url()) < 200);
    late.run("COMMIT");
    assert_eq!(s.reload(), "1 inserted");
    assert_eq!(run(&s, &source.url(), &[]).0, 0);
    assert_eq!(s.t(), source.table("s"));
    assert!(is_staging_empty(&s));
}

#[test]
fn a_query_runs_only_where_it_is_allowed_and_cannot_write_there() {
    let (s, source) = from_database("", BY_ID);
    let (other, url) = (other_cluster().bare_database(), source.url());
    source.run("INSERT INTO s VALUES (1); CREATE SEQUENCE n");
    assert!(run(&s, "/in", &[]).1.contains("may not read any database"));
    assert!(run(&s, &url, &["--allow", &other.url()]).1.contains("cannot tell which database"));
    let (code, text) = run(&s, &url.replace(&source.cluster().password, "hunter2"), &[]);
    assert!(code == 1 && text.contains("password authentication failed") && !text.contains("hunter2"), "{text}");
    let connection = format!("postgresql://{}", url.split_once('@').unwrap().1);
    let alter = |query| {
        let source = format!("etl.query({}, connection => '{connection}', via_loader => true)", quote(query));
        s.run(format!("SELECT etl.alter_pipeline('p', source => {source})"));
    };
    alter("SELECT nextval('n') AS id");
    assert!(run(&s, &url, &[]).1.contains("read-only"));
    alter("SELECT id FROM s");
    assert!(run(&s, &other.url(), &[]).1.contains("the loader may not read"));
    let _watcher = Watcher::start(&s, &["--allow", &other.url(), "--allow", &url]);
    assert_eq!((s.reload(), s.t()), ("1 inserted".into(), vec!["1".into()]));
}

#[test]
fn a_password_in_the_connection_of_a_query_is_refused_and_not_shown() {
    let s = Story::new("");
    for connection in
        ["postgresql://me:hunter2@127.0.0.1/db", "postgresql://127.0.0.1/db?password=hunter2", "password=hunter2"]
    {
        let source = format!("etl.query('SELECT 1 AS id', connection => '{connection}', via_loader => true)");
        s.error(Story::create(&source, BY_ID)).is("22023").hides("hunter2");
    }
}

#[test]
fn whatever_happens_to_a_folder_the_bridge_loads_what_the_server_itself_would() {
    let mut random = Rng::with_seed(7);
    for (files, options) in [("batch_size => 2", "file_column => 'file'"), ("pick => 'newest'", BY_ID)] {
        let s = Story::new("");
        s.pipeline(&s.files(&format!("via_loader => true, {files}")), options);
        s.run(format!("SELECT etl.create_pipeline('direct', {}, 'direct', {options})", s.files(files)));
        s.add("0.csv", "id,v\n0,0\n");
        for step in 0..12 {
            for _ in 0..random.usize(..3) {
                let (name, content) = (format!("{}.csv", random.u8(..5)), format!("id,v\n{},{step}\n", random.u8(..4)));
                match random.u8(..4) {
                    0 if fs::exists(s.folder.path(&name)).unwrap() => {
                        s.folder.rename(&name, &format!("as_{step}_{name}"))
                    }
                    1 => drop(stage(s.add(&name, content))),
                    _ => drop(s.add(&name, content)),
                }
            }
            stage(&s);
            assert_eq!((s.reload(), s.t()), (counts(&s, "etl.reload('direct')"), s.table("direct")), "step {step}");
        }
    }
}
