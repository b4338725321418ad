//! `etl-loader load`, run as a process by a role with no right to server files or addresses.

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use pg_test::{Cluster, Db, Http, Reply, built, eventually, quote};

use crate::files::while_growing;
use crate::story::*;

fn story(setup: &str) -> Story {
    Story::on(Db::new().role("ana", &["etl_user"]), setup)
}

/// Loads `source` into `t`, from the story's folder, which is also the user's home.
fn loader(s: &Story, source: &str, arguments: &[&str]) -> Command {
    let mut command = s.command(built("etl-loader"));
    command.args(["load", source, "--into", "t"]).args(arguments);
    command.current_dir(s.folder.to_string()).env("HOME", s.folder.to_string());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
struct Ended {
    code: i32,
    out: String,
    err: String,
}

impl Ended {
    fn of(child: Child) -> Ended {
        let output = child.wait_with_output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { code: output.status.code().expect("an exit code"), out, err }
    }

    #[track_caller]
    fn with(&self, code: i32, words: &[&str]) -> &Ended {
        let text = if code == 0 { &self.out } else { &self.err };
        assert!(
            self.code == code && words.iter().all(|word| text.contains(word)),
            "expected {code}, {words:?}: {self:#?}"
        );
        self
    }
}

fn run(command: &mut Command) -> Ended {
    Ended::of(command.spawn().unwrap())
}

fn load(s: &Story, source: &str, arguments: &[&str]) -> Ended {
    run(&mut loader(s, source, arguments))
}

#[test]
fn a_file_that_only_the_user_can_read_is_merged() {
    let s = story(NO_TABLE);
    fs::set_permissions(s.folder.write("data.csv", "shop,id,v\nn,1,02\nn,2,NA\n"), Permissions::from_mode(0o600))
        .unwrap();
    assert_eq!(load(&s, "data.csv", &["--key", "shop,id"]).with(0, &["2 rows read, 2 inserted"]).err, "");
    s.put("shop,id,v\nn,1,02\nn,2,EU\ns,1,x\n");
    let json = quote(&load(&s, "data.csv", &["--key", "shop", "--key", "id", "--json"]).with(0, &[]).out);
    let counts =
        format!("SELECT * FROM json_to_record({json}) r (status text, inserted int, updated int, unchanged int)");
    assert_eq!(s.one(counts), "loaded|1|1|1");
    assert_eq!(s.t(), ["n|1|02", "n|2|EU", "s|1|x"]);
}

#[test]
fn many_chunks_arrive_whole_and_in_order_from_a_file_a_url_and_a_pipe() {
    let file = csv("id,v", 3_000, |id| format!("{id},{}", format!("{id}é").repeat(700)));
    let http = Http::start();
    for source in ["data.csv", &http.file("/export.csv", &file), "-", "/dev/stdin"] {
        let s = story(KEYED);
        let mut child = loader(s.put(&file), source, &[]).spawn().unwrap();
        if ["-", "/dev/stdin"].contains(&source) {
            // If the loader has failed, its own error is the one to show.
            let _ = child.stdin.take().unwrap().write_all(file.as_bytes());
        }
        Ended::of(child).with(0, &["3000 inserted"]);
        assert_eq!(s.count("t WHERE v = repeat(id || 'é', 700)"), 3_000);
    }
}

#[test]
fn each_option_reaches_the_server() {
    let s = story("CREATE TABLE t (id int PRIMARY KEY, at timestamptz)");
    s.add("a.txt", "id|at\n1|02/01/2025 09:00\n1|01/01/2025 09:00\n2|01/01/2025 09:00\n");
    let format = ["--format", "csv", "--format-option", "delimiter=|", "--format-option", "date_order=DMY"];
    load(&s, "a.txt", &[&format[..], &["--order-by", "at", "--timezone", "Asia/Tokyo"]].concat())
        .with(0, &["1 duplicates"]);
    assert_eq!(s.t(), ["1|2025-01-02 00:00:00+00", "2|2025-01-01 00:00:00+00"]);
    load(s.put("id\n1\n"), "data.csv", &["--option", "on_missing=delete"]).with(0, &["1 deleted"]);
    load(s.put("id\n"), "data.csv", &["--mode", "replace"]).with(1, &["force"]);
    load(&s, "data.csv", &["--mode", "replace", "--force"]).with(0, &["1 deleted"]);
    load(&s, "data.csv", &["--option", "colour=red"]).with(1, &["colour"]);
    load(&s, "data.csv", &["--format", "xml"]).with(2, &["csv"]);
}

#[test]
fn a_bad_row_gives_the_servers_whole_error_and_a_failed_run() {
    let s = story(KEYED);
    let ended = load(s.put("id,v\n1,a\noops,b\n"), "data.csv", &["--json"]);
    ended.with(1, &["ERROR:  ", "DETAIL:  ", "HINT:  ", "\"data.csv\"", "line 3", "oops"]);
    let json = quote(&ended.out);
    assert_eq!(
        s.one(format!("SELECT j ->> 'status', j #>> '{{error,sqlstate}}' FROM CAST({json} AS json) j")),
        "failed|ET202"
    );
    assert_eq!((s.count("t"), s.rows("SELECT status FROM etl.runs")), (0, vec!["failed".to_owned()]));
}

#[test]
fn the_servers_notices_are_shown() {
    let s = story(KEYED);
    let ended = load(s.put("id,v,extra\n1,a,x\n"), "data.csv", &[]);
    assert!(ended.with(0, &[]).err.contains("NOTICE:  ") && ended.err.contains("extra"), "{ended:?}");
}

#[test]
fn an_empty_file_changes_nothing() {
    let s = story(&format!("{KEYED}; INSERT INTO t VALUES (1, 'kept')"));
    let ended = load(s.put(""), "data.csv", &["--mode", "replace"]);
    assert!(ended.code == 1 && !ended.err.contains("upload"), "{ended:?}");
    assert_eq!(s.t(), ["1|kept"]);
}

#[test]
fn a_source_that_cannot_be_read_whole_loads_nothing() {
    let (s, http) = (story(KEYLESS), Http::start());
    let file = csv("id,v", 3_000, |id| format!("{id:04},{}", "x".repeat(994)));
    for (source, code, word) in [
        ("absent.csv", 1, "absent.csv"),
        (".", 1, "folder"),
        (&http.url("/absent.csv?token=hunter2"), 1, "404"),
        (&http.reply("/private.csv", Reply::status(401)), 1, "401"),
        (&http.reply("/busy.csv", Reply::status(503)), 75, "503"),
        (&http.reply("/cut.csv", Reply::ok(&file).cut_after(2_500_005)), 75, "cut short"),
    ] {
        assert!(!load(&s, source, &[]).with(code, &[word]).err.contains("hunter2"));
    }
    assert_eq!(s.count("t"), 0);
}

#[test]
fn a_file_that_changes_while_it_is_read_loads_nothing() {
    let s = story(KEYLESS);
    let ended = while_growing(&s.folder.write("data.csv", plain(LARGE, &[])), || {
        s.run("TRUNCATE t");
        Some(load(&s, "data.csv", &[])).filter(|ended| ended.code != 0)
    });
    ended.with(75, &["data.csv", "changed"]);
    assert_eq!(s.count("t"), 0);
}

fn interrupt(child: Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    Ended::of(child).with(130, &["nothing was loaded"]);
}

#[test]
fn ctrl_c_cancels_the_servers_statement() {
    let s = story(KEYED);
    let holder = s.connect();
    holder.run("BEGIN; LOCK t");
    let child = loader(s.put("id,v\n1,a\n"), "data.csv", &[]).spawn().unwrap();
    let backend = "FROM pg_stat_activity WHERE application_name = 'etl-loader' AND datname = current_database()";
    s.wait_for(format!("SELECT wait_event_type = 'Lock' {backend}"));
    interrupt(child);
    s.wait_for(format!("SELECT count(*) = 0 {backend}"));
    holder.run("COMMIT");
    assert_eq!(s.count("t"), 0);
}

#[test]
fn ctrl_c_ends_a_stalled_download() {
    let (s, http) = (story(KEYED), Http::start());
    let child =
        loader(&s, &http.reply("/slow.csv", Reply::ok("id,v\n1,a\n2,b\n").stall_after(9)), &[]).spawn().unwrap();
    eventually("the request arrives", || !http.requests().is_empty());
    interrupt(child);
    assert_eq!(s.count("t"), 0);
}

#[test]
fn a_database_without_the_extension_or_a_role_without_the_grant_is_told_what_to_do() {
    let s = Story::on(Cluster::shared().bare_database(), "");
    load(s.put("id\n1\n"), "data.csv", &[]).with(1, &["CREATE EXTENSION pg_etl"]);
    let s = Story::on(Db::new().role("stranger", &[]), "");
    load(s.put("id\n1\n"), "data.csv", &[]).with(1, &["etl_user"]);
}

#[test]
fn the_password_comes_from_the_url_a_variable_or_a_private_pgpass() {
    let s = story(KEYED);
    let password = &s.put("id,v\n1,a\n").cluster().password;
    let over_tcp = || loader(&s, "data.csv", &["-d", "host=127.0.0.1"]);
    run(loader(&s, "data.csv", &["-d", &s.url()]).env("PGDATABASE", "other")).with(0, &["1 inserted"]);
    run(over_tcp().env("PGPASSWORD", password)).with(0, &[]);
    run(&mut over_tcp()).with(1, &["password"]);
    assert!(!run(over_tcp().env("PGPASSWORD", "hunter2")).with(1, &["password"]).err.contains("hunter2"));
    let pgpass = s
        .folder
        .write(".pgpass", format!("127.0.0.1:*:*:other:wrong\n127.0.0.1:*:{}:{}:{password}\n", s.name(), s.user));
    run(&mut over_tcp()).with(1, &["chmod"]);
    fs::set_permissions(pgpass, Permissions::from_mode(0o600)).unwrap();
    run(&mut over_tcp()).with(0, &[]);
    run(over_tcp().env("PGSERVICE", "crm")).with(1, &["PGSERVICE"]);
}

#[test]
fn hosts_are_tried_in_turn() {
    let s = story(KEYED);
    let nowhere = s.put("id,v\n1,a\n").folder.to_string();
    run(loader(&s, "data.csv", &[]).env("PGHOST", &nowhere)).with(75, &["could not connect", &nowhere]);
    run(loader(&s, "data.csv", &[]).env("PGHOST", format!("{nowhere},{}", s.cluster().home.display()))).with(0, &[]);
}

#[test]
fn tls_verifies_the_servers_certificate_and_name() {
    let s = Story::on(Cluster::start(&[]).database(), KEYED);
    s.put("id,v\n1,a\n");
    let connect = |host: &str, settings: &str| {
        let settings = format!("host={host} hostaddr=127.0.0.1 password={} {settings}", s.cluster().password);
        load(&s, "data.csv", &["-d", &settings])
    };
    connect("db.test", "sslmode=require").with(1, &["TLS"]);

    for name in ["server", "other"] {
        let mut openssl = Command::new("openssl");
        openssl.args("req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=db.test".split(' '));
        openssl.args(["-keyout", &format!("{name}.key"), "-out", &format!("{name}.crt")]);
        assert!(openssl.current_dir(s.folder.to_string()).output().unwrap().status.success());
    }
    // The server takes a key only from a private file of its own.
    let [key, certificate] = ["server.key", "server.crt"].map(|name| s.folder.path(name));
    fs::set_permissions(&key, Permissions::from_mode(0o644)).unwrap();
    s.run(format!("COPY (SELECT) TO PROGRAM 'cat && cp {key} {certificate} . && chmod 600 server.key'"));
    s.run("ALTER SYSTEM SET ssl = on");
    s.run("SELECT pg_reload_conf()");
    eventually("the server offers TLS", || s.connect().one("SHOW ssl") == "on");

    connect("db.test", "sslrootcert=server.crt").with(0, &["1 inserted"]);
    connect("db.test", "sslrootcert=other.crt").with(1, &["certificate"]);
    connect("db.test", "sslmode=verify-full").with(1, &["certificate"]);
    connect("db.test", "sslmode=require sslrootcert=other.crt").with(1, &["certificate"]);
    connect("wrong.test", "sslrootcert=server.crt").with(1, &["certificate"]);
    connect("wrong.test", "sslmode=verify-ca sslrootcert=server.crt").with(0, &[]);
    connect("wrong.test", "sslmode=require").with(0, &[]);
}
