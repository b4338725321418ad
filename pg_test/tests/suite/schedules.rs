//! Cron lines, `etl.run_due` and retries.

use pg_test::{Cluster, Db, Http, Reply, Rng};

use crate::story::*;

pub const RUN_DUE: &str = "CALL etl.run_due()";

/// A line whose last time was months ago, and whose next is months away.
pub fn far_line() -> String {
    format!("0 0 1 {} *", (chrono::Datelike::month(&chrono::Utc::now()) + 5) % 12 + 1)
}

pub fn schedule(db: &Db, pipeline: &str, more: &str) {
    db.run(format!("SELECT etl.schedule('{pipeline}', '{}'{})", far_line(), and(more)));
}

/// Stands in for the passing of time: the pipeline's cron line fell due this long ago.
pub fn fell_due(db: &Db, pipeline: &str, ago: &str) {
    db.connect_as("postgres").run(format!(
        "UPDATE etl._schedules SET next_at = clock_timestamp() - interval '{ago}' \
         WHERE pipeline_id = (SELECT id FROM etl._pipelines WHERE name = '{pipeline}')"
    ));
}

/// A pipeline with a target of its own name, which is due.
pub fn due_pipeline(db: &Db, name: &str, source: &str) {
    db.run(format!("SELECT etl.create_pipeline('{name}', '{source}', '{name}', key => '{{id}}')"));
    schedule(db, name, "");
    fell_due(db, name, "0");
}

pub fn runs(db: &Db, pipeline: &str) -> Vec<String> {
    db.rows(format!(
        "SELECT concat_ws(' ', trigger, status, sqlstate) FROM etl.runs WHERE pipeline = '{pipeline}' ORDER BY run_id"
    ))
}

pub fn status(db: &Db, pipeline: &str, columns: &str) -> String {
    db.one(format!("SELECT {columns} FROM etl.status WHERE pipeline = '{pipeline}'"))
}

pub fn wait_until(db: &Db, pipeline: &str, condition: &str) {
    db.wait_for(format!("SELECT {condition} FROM etl.status WHERE pipeline = '{pipeline}'"));
}

fn next_runs(db: &Db, cron: &str, zone: &str, count: u32, after: &str) -> Vec<String> {
    db.rows(format!("SELECT to_char(t, 'MM-DD HH24:MI') FROM etl.next_runs('{cron}', '{zone}', {count}, '{after}') t"))
}

#[test]
fn next_runs_previews_a_line_in_its_zone() {
    let db = Db::new();
    assert_eq!(next_runs(&db, "@hourly", "Asia/Kolkata", 2, "2025-03-01 10:30Z"), ["03-01 11:30", "03-01 12:30"]);
    assert_eq!(next_runs(&db, "30 6 * * mon-fri", "utc", 2, "2025-02-28 06:29:59.9Z"), ["02-28 06:30", "03-03 06:30"]);
    assert_eq!(next_runs(&db, "0 0 13 * 5", "UTC", 3, "2025-03-01"), ["03-07 00:00", "03-13 00:00", "03-14 00:00"]);
    assert_eq!(next_runs(&db, " @WEEKLY ", "UTC", 1, "2025-03-01"), ["03-02 00:00"]);
    assert_eq!(next_runs(&db, "0 0 L * *", "UTC", 2, "2024-02-01"), ["02-29 00:00", "03-31 00:00"]);
    assert_eq!(db.rows("SELECT etl.next_runs('@monthly')").len(), 5);
    db.error("SELECT etl.next_runs('@daily', count => 10001)").is("22023").says(&["count"]);
    db.error("SELECT etl.next_runs('@daily', after => 'infinity')").is("22023").says(&["after"]);
}

#[test]
fn a_time_that_a_clock_change_skips_or_repeats_fires_once() {
    let db = Db::new();
    let paris = |cron, count, after| next_runs(&db, cron, "Europe/Paris", count, after);
    assert_eq!(paris("30 2 * * *", 2, "2025-03-29 12:00Z"), ["03-30 01:00", "03-31 00:30"]);
    assert_eq!(paris("30 2 * * *", 2, "2025-10-25 12:00Z"), ["10-26 00:30", "10-27 01:30"]);
    assert_eq!(paris("30 2 * * *", 1, "2025-10-26 01:10Z"), ["10-27 01:30"]);
    assert_eq!(paris("0,30 2,3 * * *", 3, "2025-03-29 12:00Z"), ["03-30 01:00", "03-30 01:30", "03-31 00:00"]);
    assert_eq!(paris("*/30 2 * * *", 3, "2025-10-25 12:00Z"), ["10-26 00:00", "10-26 00:30", "10-27 01:00"]);
    assert_eq!(paris("@hourly", 3, "2025-10-25 23:30Z"), ["10-26 00:00", "10-26 01:00", "10-26 02:00"]);
}

#[test]
fn a_daily_line_fires_once_on_each_day_of_a_year_in_any_zone() {
    let (db, mut rng) = (Db::new(), Rng::with_seed(5));
    for zone in [
        "America/New_York",
        "Europe/London",
        "Australia/Lord_Howe",
        "America/Santiago",
        "Africa/Cairo",
        "America/Havana",
    ] {
        for hour in 0..4 {
            let line = format!("{} {hour} * * *", rng.u32(..60));
            let days = db.one(format!(
                "SELECT count(DISTINCT day), min(day), max(day) FROM (SELECT (t AT TIME ZONE '{zone}')::date AS day \
                 FROM etl.next_runs('{line}', '{zone}', 365, '2022-12-31 12:00 {zone}') t) d"
            ));
            assert_eq!(days, "365|2023-01-01|2023-12-31", "{line} in {zone}");
        }
    }
}

#[test]
fn a_bad_line_zone_or_choice_is_refused_when_it_is_set() {
    let s = Story::file(KEYED, "");
    for line in [
        "",
        "hourly",
        "* * * *",
        "* * * * * *",
        "61 * * * *",
        "*/0 * * * *",
        "*/90 * * * *",
        "0 1,*/48 * * *",
        "0 0 30 2 *",
        "@reboot",
        "@often",
        "é * * * *",
    ] {
        s.error(format!("SELECT etl.schedule('p', '{line}')")).is("22023").says(&["invalid cron line"]);
    }
    s.error("SELECT etl.schedule('p', '@daily', 'Mars/Olympus')").is("22023").says(&["Mars/Olympus"]);
    s.error("SELECT etl.schedule('p', '@daily', missed => 'twice')").is("22023").says(&["missed", "catch_up"]);
    s.error("SELECT etl.schedule('p', NULL)").is("22023").says(&["cron"]);
    s.error("SELECT etl.schedule('q', '@daily')").is("42704");
    assert_eq!(s.count("etl.schedules"), 0);
}

#[test]
fn without_pg_cron_a_schedule_says_what_else_will_run_it() {
    let s = Story::file(KEYED, "timezone => 'Asia/Tokyo'");
    let next = s.one("SELECT etl.schedule('p', '@daily')");
    assert!(next.ends_with(" 15:00:00+00"), "{next}");
    s.noticed("etl-loader watch");
    assert_eq!(status(&s, "p", "state, next_run"), format!("new|{next}"));
    assert_eq!(s.table("etl.schedules"), ["p|@daily|Asia/Tokyo|catch_up|NULL|f"]);
    s.run("SELECT etl.unschedule('p')");
    assert_eq!(status(&s, "p", "next_run"), "NULL");
}

#[test]
fn run_due_runs_what_is_due_once_and_nothing_else() {
    let s = Story::file(KEYED, "");
    schedule(&s, "p", "");
    let next = status(&s, "p", "next_run");
    s.put("id,v\n1,a\n").run(RUN_DUE);
    assert_eq!(s.count("etl.runs"), 0);
    fell_due(&s, "p", "3 days");
    schedule(&s, "p", "");
    s.run(RUN_DUE);
    s.run(RUN_DUE);
    assert_eq!(s.t(), ["1|a"]);
    assert_eq!(runs(&s, "p"), ["schedule loaded"]);
    assert_eq!(status(&s, "p", "state, next_run"), format!("ok|{next}"));
    s.error(format!("BEGIN; {RUN_DUE}")).is("25001").says(&["by itself"]);
}

#[test]
fn skip_passes_over_a_missed_time_but_not_one_that_has_just_come() {
    let s = Story::file(KEYED, "");
    s.put("id,v\n1,a\n");
    schedule(&s, "p", "missed => 'skip'");
    fell_due(&s, "p", "3 minutes");
    s.run(RUN_DUE);
    assert_eq!(status(&s, "p", "state, next_run > now()"), "new|t");
    fell_due(&s, "p", "0");
    s.run(RUN_DUE);
    assert_eq!(runs(&s, "p"), ["schedule loaded"]);
}

#[test]
fn a_paused_pipeline_runs_only_by_hand_and_resumes_as_missed_says() {
    for (missed, after) in [("catch_up", &["manual loaded", "schedule skipped"][..]), ("skip", &["manual loaded"])] {
        let s = Story::file(KEYED, "");
        schedule(&s, "p", &format!("missed => '{missed}'"));
        s.put("id,v\n1,a\n").run("SELECT etl.pause('p')");
        fell_due(&s, "p", if missed == "skip" { "0" } else { "1 day" });
        s.run(RUN_DUE);
        assert_eq!(status(&s, "p", "state, healthy, next_run"), "paused|t|NULL");
        s.reload();
        s.run("SELECT etl.resume('p')");
        assert_eq!(status(&s, "p", "state"), "ok");
        s.run(RUN_DUE);
        assert_eq!(runs(&s, "p"), after);
    }
}

#[test]
fn a_manual_reload_fetches_what_a_failed_run_missed_without_moving_the_schedule() {
    let s = Story::file(KEYED, "");
    schedule(&s, "p", "");
    let next = status(&s, "p", "next_run");
    fell_due(&s, "p", "0");
    s.put("id,v\n1,a\nx,b\n").run(RUN_DUE);
    assert_eq!(status(&s, "p", "state, healthy, retry_at"), "failing|f|NULL");
    assert_eq!(s.put("id,v\n1,a\n2,b\n").reload(), "2 inserted");
    assert_eq!(runs(&s, "p"), ["schedule failed ET202", "manual loaded"]);
    assert_eq!(status(&s, "p", "state, next_run"), format!("ok|{next}"));
}

#[test]
fn a_failure_that_may_pass_is_retried_with_back_off_and_then_given_up() {
    let (db, http) = (Db::new(), Http::start());
    due_pipeline(&db, "p", &http.reply("/a.csv", Reply::status(503)));
    db.run("SET etl.retry_delay = '10min'");
    for wait in ["10", "20", "40", "NULL"] {
        db.run(RUN_DUE);
        assert_eq!(status(&db, "p", "round(extract(epoch FROM retry_at - now()) / 60)"), wait);
        db.run("UPDATE etl._schedules SET retry_at = now() WHERE retry_at IS NOT NULL");
    }
    assert_eq!(
        runs(&db, "p"),
        ["schedule failed ET102", "retry failed ET102", "retry failed ET102", "retry failed ET102"]
    );

    // The next due time has retries of its own, until any run succeeds.
    fell_due(&db, "p", "0");
    db.run(RUN_DUE);
    assert_eq!(status(&db, "p", "state, retry_at = next_run"), "failing|t");
    http.file("/a.csv", "id\n1\n");
    db.run("SELECT etl.reload('p')");
    assert_eq!(status(&db, "p", "state, retry_at"), "ok|NULL");
}

#[test]
fn a_pipeline_that_hangs_or_fails_delays_no_other() {
    let (db, http) = (Db::new(), Http::start());
    due_pipeline(&db, "hangs", &http.reply("/hangs.csv", Reply::silence()));
    due_pipeline(&db, "fails", &http.reply("/fails.csv", Reply::status(401)));
    let call = db.connect().spawn(RUN_DUE);
    wait_until(&db, "hangs", "step = 'fetching'");
    wait_until(&db, "fails", "state = 'failing'");
    due_pipeline(&db, "later", &http.file("/later.csv", "id\n7\n"));
    wait_until(&db, "later", "state = 'ok'");
    assert_eq!(db.table("later"), ["7"]);

    db.run("SELECT etl.pause('hangs')");
    assert_eq!(status(&db, "hangs", "state, pg_cancel_backend(pid)"), "running|t");
    call.join().unwrap();
    assert_eq!(runs(&db, "hangs"), ["schedule failed 57014"]);
}

#[test]
fn schedulers_at_once_run_each_pipeline_once_for_a_due_time_even_with_few_workers() {
    let db = Cluster::start(&["max_worker_processes=8"]).database();
    let file = db.folder().write("a.csv", "id\n1\n");
    (0..12).for_each(|n| due_pipeline(&db, &format!("p{n}"), &file));
    let calls: Vec<_> = (0..3).map(|_| db.connect()).collect();
    let calls: Vec<_> = calls.iter().map(|db| db.spawn(RUN_DUE)).collect();
    calls.into_iter().for_each(|call| drop(call.join().unwrap()));
    assert_eq!(
        db.one("SELECT count(*), count(DISTINCT pipeline), min(status), max(status) FROM etl.runs"),
        "12|12|loaded|loaded"
    );
}

#[test]
fn a_scheduled_run_whose_process_dies_is_logged_as_failed_and_retried() {
    let (cluster, http) = (Cluster::start(&[]), Http::start());
    let db = cluster.connect("postgres");
    db.run("CREATE EXTENSION pg_etl");
    due_pipeline(&db, "p", &http.reply("/a.csv", Reply::silence()));
    let call = db.connect().spawn(RUN_DUE);
    wait_until(&db, "p", "step = 'fetching'");
    status(&db, "p", "pg_terminate_backend(pid)");
    call.join().unwrap();
    assert_eq!(runs(&db, "p"), ["schedule failed 57P01"]);

    db.run("UPDATE etl._schedules SET retry_at = now()");
    let call = db.connect().spawn(RUN_DUE);
    wait_until(&db, "p", "step = 'fetching'");
    cluster.restart("immediate", || drop(http.file("/a.csv", "id\n1\n")));
    call.join().unwrap_err();
    let db = cluster.connect("postgres");
    assert_eq!(status(&db, "p", "state, pid"), "failing|NULL");
    db.run("SET etl.retry_delay = 0");
    db.run(RUN_DUE);
    assert_eq!(runs(&db, "p"), ["schedule failed 57P01", "retry failed 57P01", "retry loaded"]);
}

#[test]
fn a_run_has_its_owners_rights_whoever_calls_run_due_and_a_stranger_starts_nothing() {
    let db = Db::new();
    let (ana, bob) =
        (db.role("ana", &["etl_user", "pg_read_server_files"]), db.role("bob", &["etl_user", "pg_monitor"]));
    let s = Story::on(ana, "CREATE TABLE t (id int PRIMARY KEY, who text DEFAULT current_user)");
    s.pipeline(&s.path(), "");
    schedule(&s, "p", "");
    for call in ["schedule('p', '@daily')", "schedule_after('p', 't')", "unschedule('p')", "pause('p')", "resume('p')"]
    {
        bob.error(format!("SELECT etl.{call}")).is("42704");
    }
    for (id, login) in [(1, "LOGIN"), (2, "NOLOGIN")] {
        db.run(format!("ALTER ROLE {} {login}", s.user));
        s.put(format!("id\n{id}\n"));
        fell_due(&s, "p", "0");
        bob.run(RUN_DUE);
        assert_eq!(s.count("t"), id - 1);
        db.run(RUN_DUE);
    }
    assert_eq!(s.t(), [1, 2].map(|id| format!("{id}|{}", s.user)));
    assert_eq!(bob.one("SELECT count(*) FROM etl.schedules"), "0");
}

#[test]
fn schedules_chains_and_dashboards_survive_a_dump_and_start_nothing() {
    let s = Story::file(KEYED, "");
    s.run("SELECT etl.create_pipeline('q', etl.query('TABLE t'), 'u', key => '{id}'), etl.schedule_after('q', 't'), etl.add_dashboard('p', 'd', '{v}')");
    schedule(&s, "p", "");
    s.put("id,v\n1,a\n").reload();
    s.run(RUN_DUE);
    let (dump, copy) = (s.folder.path("dump.sql"), s.cluster().bare_database());
    assert!(s.command("pg_dump").args(["-f", &dump]).status().unwrap().success());
    assert!(
        copy.command("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f", &dump]).output().unwrap().status.success()
    );
    copy.run(RUN_DUE);
    for view in ["etl.schedules", "etl.dashboards", "etl.status", "etl.runs"] {
        assert_eq!(copy.table(view), s.table(view));
    }
}
