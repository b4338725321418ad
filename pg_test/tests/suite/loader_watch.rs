//! `etl-loader watch` and `etl-loader status`, as processes.

use std::fs::{self, File};
use std::process::{Child, Command};

use pg_test::{Cluster, Db, Folder, Http, Reply, built, eventually, quote};

use crate::schedules::*;
use crate::story::*;

/// Writes what it prints to `out` and `err` in its folder.
pub struct Watcher {
    process: Child,
    folder: Folder,
}

impl Watcher {
    pub fn start(db: &Db, arguments: &[&str]) -> Watcher {
        let folder = db.folder();
        let [out, err] = ["out", "err"].map(|name| File::create(folder.path(name)).unwrap());
        let mut command = db.command(built("etl-loader"));
        command.arg("watch").args(arguments).current_dir(folder.to_string()).stdout(out).stderr(err);
        let watcher = Watcher { process: command.spawn().unwrap(), folder };
        watcher.lines("err", 1);
        watcher
    }

    /// Once the file has at least so many.
    fn lines(&self, name: &str, count: usize) -> Vec<String> {
        let read = || fs::read_to_string(self.folder.path(name)).unwrap_or_default();
        eventually(&format!("{name} has {count} lines"), || read().matches('\n').count() >= count);
        read().lines().map(String::from).collect()
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn watch_runs_what_is_due_and_after_a_restart_goes_on_and_reports_what_it_missed() {
    let cluster = Cluster::start(&[]);
    let s = Story::on(cluster.connect("postgres"), "CREATE EXTENSION pg_etl");
    s.put("id,v\n1,a\n");
    due_pipeline(&s, "p", &s.folder.path("data.csv"));
    let mut watcher = Watcher::start(&s, &[]);
    watcher.lines("out", 1);

    watcher.signal("STOP");
    cluster.restart("fast", || ());
    let db = cluster.connect("postgres");
    db.run("SELECT etl.reload('p')");
    s.put("id,v\n1,b\n");
    fell_due(&db, "p", "1 hour");
    watcher.signal("CONT");
    let expected = [
        "p: Run 1 loaded: 1 rows read, 1 inserted, 0 updated, 0 unchanged",
        "p: Run 2 skipped: 0 rows read, 0 inserted, 0 updated, 0 unchanged",
        "p: Run 3 loaded: 1 rows read, 0 inserted, 1 updated, 0 unchanged",
    ];
    assert_eq!(watcher.lines("out", 3), expected);
    assert_eq!(db.table("p"), ["1|b"]);
    watcher.signal("TERM");
    assert_eq!(watcher.process.wait().unwrap().code(), Some(0));
}

#[test]
fn the_notify_command_gets_the_run_as_data_and_its_failure_stops_nothing() {
    let s = Story::new(KEYED);
    let name = "$(touch ran) `touch ran`'; touch ran; \"";
    s.run(format!("SELECT etl.create_pipeline({}, {}, 't')", quote(name), s.path()));
    let command =
        r#"cat >> events; printf '%s|%s|%s\n' "$ETL_RUN_ID" "$ETL_PIPELINE" "$ETL_STATUS" >> variables; exit 3"#;
    let watcher = Watcher::start(&s, &["--json", "--notify", command]);
    s.put("id,v\n$(touch ran),a\n").error(format!("SELECT etl.reload({})", quote(name)));
    s.run(r#"NOTIFY etl_runs, 'noise'; NOTIFY etl_runs, '{"run_id": 1, "status": "loaded"}'"#);
    s.put("id,v\n1,a\n").run(format!("SELECT etl.reload({})", quote(name)));
    assert_eq!(watcher.lines("variables", 2), [format!("1|{name}|failed"), format!("2|{name}|loaded")]);
    let events = watcher.lines("events", 2);
    assert_eq!(events, watcher.lines("out", 2));
    assert_eq!(
        s.one(format!(
            "SELECT e ->> 'sqlstate', e ->> 'error' ~ 'touch ran' FROM CAST({} AS json) e",
            quote(&events[0])
        )),
        "ET202|t"
    );
    assert!(!fs::exists(watcher.folder.path("ran")).unwrap());
    assert!(watcher.lines("err", 2)[1].contains("--notify failed: exit status: 3"));
}

#[test]
fn only_problems_tells_of_what_is_overdue_and_of_a_failure_once_its_retries_are_spent() {
    let (db, http) = (Db::new(), Http::start());
    db.run(format!("ALTER DATABASE {0} SET etl.retries = 1; ALTER DATABASE {0} SET etl.retry_delay = '1h'", db.name()));
    let fine = http.file("/fine.csv", "id\n1\n");
    db.run(format!("SELECT etl.create_pipeline('quiet', '{fine}', 'quiet', expect_every => '1 microsecond')"));
    let watcher = Watcher::start(&db, &["--only-problems"]);
    assert_eq!(watcher.lines("out", 1), ["quiet: Overdue: no new data for more than 00:00:00.000001"]);
    due_pipeline(&db, "fine", &fine);
    wait_until(&db, "fine", "state = 'ok'");
    due_pipeline(&db, "down", &http.reply("/down.csv", Reply::status(503)));
    wait_until(&db, "down", "retry_at IS NOT NULL");
    due_pipeline(&db, "refused", &http.reply("/refused.csv", Reply::status(401)));
    assert!(watcher.lines("out", 2)[1].starts_with("refused: Run 3 failed: "));
    db.run("UPDATE etl._schedules SET retry_at = now() WHERE retry_at IS NOT NULL");
    assert!(watcher.lines("out", 3)[2].starts_with("down: Run 4 failed: "));
}

pub fn loader(db: &Db, arguments: &[&str]) -> (i32, String) {
    let output = db.command(built("etl-loader")).args(arguments).output().unwrap();
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn status_exits_with_1_while_a_pipeline_is_failing_or_overdue() {
    let s = Story::file(KEYED, "");
    let monitor = s.role("monitor", &["pg_monitor"]);
    let header = "pipeline  state  last_success  next_run  watermark  reason";
    assert_eq!(loader(&monitor, &["status"]), (0, format!("{header}\np         new\n")));
    s.put("id,v\nx,a\n").fails();
    let (code, text) = loader(&monitor, &["status"]);
    assert!(code == 1 && text.contains("failing") && text.ends_with("run 1 failed with SQLSTATE ET202\n"), "{text}");
    s.put("id,v\n1,a\n").reload();
    assert_eq!(loader(&monitor, &["status"]).0, 0);

    due_pipeline(&s, "late", &s.folder.path("data.csv"));
    fell_due(&s, "late", "1 hour");
    let (code, json) = loader(&monitor, &["status", "--json"]);
    let states = s.rows(format!("SELECT e ->> 'pipeline', e ->> 'state' FROM json_array_elements({}) e", quote(&json)));
    assert_eq!((code, states), (1, vec!["late|overdue".into(), "p|ok".into()]));
    assert_eq!(loader(&monitor, &["status", "p"]).0, 0);
    assert_eq!(loader(&monitor, &["status", "typo"]), (1, "ERROR:  pipeline \"typo\" does not exist\n".into()));
}

#[test]
fn watch_and_status_say_what_is_missing_and_end() {
    for (db, hint) in
        [(Cluster::shared().bare_database(), "CREATE EXTENSION"), (Db::new().role("bob", &[]), "etl_user")]
    {
        for command in ["watch", "status"] {
            let (code, text) = loader(&db, &[command]);
            assert!(code == 1 && text.contains(hint), "{command}: {text}");
        }
    }
}
