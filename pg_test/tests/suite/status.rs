//! The job centre: `etl.status`, `etl.retry`, `expect_every` and `etl.keep_runs`.

use pg_test::{Db, Http, Reply};

use crate::dashboards::heard;
use crate::schedules::*;
use crate::story::*;

const JUNE: &str = "since => date '2025-06-01', until => date '2025-07-01'";

fn age(db: &Db, by: &str) {
    db.run(format!("UPDATE etl._runs SET started_at = started_at - interval '{by}'"));
    db.run(format!("UPDATE etl._pipelines SET created_at = created_at - interval '{by}'"));
}

#[test]
fn a_failure_shows_with_its_cause_until_a_run_takes_all_that_is_new() {
    let s = Story::folder(KEYED, "", "");
    assert_eq!(status(&s, "p", "state, healthy, last_success, reason"), "new|t|NULL|NULL");
    s.add("a.csv", "id,v\n1,a\n").reload();
    let success = s.one("SELECT started_at FROM etl.runs");
    s.add_at("b.csv", "2025-08-01", "id,v\nx,b\n").fails();
    s.reload_with(JUNE);
    assert_eq!(status(&s, "p", "state, healthy, last_success"), format!("failing|f|{success}"));
    assert!(status(&s, "p", "reason").starts_with("run 2 failed: "));
    s.add_at("b.csv", "2025-08-01", "id,v\n2,b\n").reload();
    assert_eq!(status(&s, "p", "state, reason, last_run_id"), "ok|NULL|4");
}

#[test]
fn a_quiet_source_is_overdue_though_its_runs_succeed() {
    for files in ["", "import => 'all'"] {
        let s = Story::folder(KEYED, files, "expect_every => '1 day'");
        assert_eq!(s.one("SELECT expect_every FROM etl.pipelines"), "1 day");
        s.add("a.csv", "id,v\n1,a\n").reload();
        age(&s, "23 hours");
        assert_eq!(status(&s, "p", "state"), "ok");
        age(&s, "2 hours");
        s.reload();
        assert_eq!(status(&s, "p", "state, healthy, reason"), "overdue|f|no new data for more than 1 day");
        s.add("b.csv", "id,v\n2,b\n").reload();
        assert_eq!(status(&s, "p", "state"), "ok");
        s.error("SELECT etl.alter_pipeline('p', expect_every => '-1 hour')").is("22023").says(&["expect_every"]);
        age(&s, "1 year");
        s.run("SELECT etl.alter_pipeline('p', reset => '{expect_every}')");
        assert_eq!(status(&s, "p", "state"), "ok");
    }
}

#[test]
fn a_run_in_progress_shows_its_step_and_numbers_and_the_lock_that_it_waits_for() {
    let wait = trigger("wait", "BEFORE INSERT", "FOR EACH ROW", "PERFORM pg_advisory_xact_lock(1); RETURN NEW;");
    let s = Story::folder(&format!("{KEYED}; {wait}"), "", "");
    s.add("a.csv", "id,v\n1,a\n").add("b.csv", "id,v\n2,b\n3,c\n").run("SELECT pg_advisory_lock(1)");
    let (runner, monitor) = (s.connect(), s.role("monitor", &["pg_monitor"]));
    let run = runner.spawn("SELECT etl.reload('p')").blocked();
    let shown = status(&monitor, "p", "state, pid, step, files, bytes > 0, rows, reason");
    assert_eq!(shown, format!("running|{}|writing|2|t|3|the run waits for a lock of process {}", runner.pid, s.pid));
    assert_eq!(
        s.role("bob", &["etl_user"]).rows("SELECT pid FROM etl._running() UNION SELECT pid FROM etl.status"),
        [""; 0]
    );
    s.run("SELECT pg_advisory_unlock(1)");
    run.join().unwrap();
    assert_eq!(status(&monitor, "p", "state, step"), "ok|NULL");
}

#[test]
fn a_monitor_sees_every_state_and_no_row_data() {
    let s = Story::file(KEYED, "");
    s.put("id,v\nhunter2,a\n").fails();
    let monitor = s.role("monitor", &["pg_monitor"]);
    assert_eq!(status(&monitor, "p", "state, reason"), "failing|run 1 failed with SQLSTATE ET202");
    monitor.error("TABLE etl.runs").is("42501");
    monitor.error("SELECT etl.retry(1)").is("42501");
}

#[test]
fn a_terminated_run_is_logged_as_failed_and_announced() {
    let (db, http) = (Db::new(), Http::start());
    db.run(format!(
        "SELECT etl.create_pipeline('p', '{}', 't'); LISTEN etl_runs",
        http.reply("/a.csv", Reply::silence())
    ));
    let run = db.connect().spawn("SELECT etl.reload('p')");
    wait_until(&db, "p", "state = 'running'");
    status(&db, "p", "pg_terminate_backend(pid, 60000)");
    run.join().unwrap_err();
    assert_eq!(runs(&db, "p"), ["manual failed 57P01"]);
    assert_eq!(status(&db, "p", "state"), "failing");
    assert_eq!(heard(&db), [r#"{"run_id" : 1, "status" : "failed"}"#]);
}

#[test]
fn retry_runs_the_same_range_again() {
    let s = Story::folder(KEYED, "", "");
    s.add("june.csv", "id,v\nx,a\n").add_at("august.csv", "2025-08-01", "id,v\n8,b\n").fails_with(JUNE);
    s.add("june.csv", "id,v\n6,a\n");
    assert_eq!(counts(&s, "etl.retry(1)"), "1 inserted");
    assert_eq!(s.t(), ["6|a"]);
    assert_eq!(s.one("SELECT trigger, since, until FROM etl.runs WHERE run_id = 2"), "retry|2025-06-01|2025-07-01");
    s.run("SELECT etl.undo(2); SELECT etl.upsert('t', 't')");
    s.error("SELECT etl.retry(3)").is("22023").says(&["undo"]);
    s.error("SELECT etl.retry(4)").is("22023").says(&["no pipeline"]);
    s.error("SELECT etl.retry(99)").is("42704");
}

#[test]
fn rejects_outlast_the_runs_that_have_none() {
    let s = Story::file(KEYED, "max_rejects => 1, keep_versions => 0");
    s.run("SET etl.keep_runs = 2");
    for bad in ["x", "y", "z"] {
        s.put(format!("id,v\n{bad},a\n")).reload();
        for id in 1..=3 {
            s.put(format!("id,v\n{id},{bad}\n")).reload();
            assert_eq!(s.reload(), "skipped");
        }
    }
    assert_eq!(s.rows("SELECT left(raw, 1) FROM etl.rejects ORDER BY run_id"), ["y", "z"]);
}

#[test]
fn pruning_leaves_the_ledger_the_status_and_what_can_be_undone() {
    let s = Story::folder(KEYLESS, "", "max_rejects => 1, keep_versions => 2");
    s.run("SET etl.keep_runs = 2");
    for id in 1..=3 {
        s.add(&format!("{id}.csv"), format!("id,v\n{id},a\nx,b\n")).reload();
    }
    let data = status(&s, "p", "last_data");
    (0..4).for_each(|_| assert_eq!(s.reload(), "skipped"));
    s.add("4.csv", "id,v\nx,a\ny,b\n");
    (0..4).for_each(|_| drop(s.fails()));
    assert_eq!(s.rows("SELECT run_id FROM etl.runs ORDER BY 1"), ["2", "3", "7", "10", "11"]);
    assert_eq!(s.rows("SELECT run_id FROM etl._rejects ORDER BY 1"), ["2", "3"]);
    assert_eq!(s.ledger(), ["1.csv", "2.csv", "3.csv"]);
    assert_eq!(status(&s, "p", "last_data"), data);
    s.run("SELECT etl.undo(2)");
    assert_eq!(s.t(), ["1|a"]);

    s.run(
        "SELECT etl.drop_pipeline('p'); DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY); SELECT etl.upsert('t', 't')",
    );
    assert_eq!(s.rows("SELECT run_id FROM etl.runs ORDER BY 1"), ["12", "13"]);
}
