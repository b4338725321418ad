//! One connection that runs for ever: nothing in it may grow. `make soak` makes many more runs.

use std::fs;

use pg_test::{Db, Http, Reply, eventually};

use crate::soak::variable;
use crate::story::*;
use crate::sync::{Site, Sync};

#[derive(Debug)]
struct Usage {
    /// What the process holds for itself.
    private_kb: u64,
    /// The part of that in PostgreSQL's memory contexts.
    contexts_kb: u64,
    open_files: u64,
    catalog_rows: u64,
    /// Of the extension's tables, but for those that keep an entry for each change: the ledger and the versions.
    state_rows: u64,
}

fn usage(db: &Db) -> Usage {
    let of_process = |field: &str| -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", db.pid)).unwrap();
        status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok()).unwrap()
    };
    eventually("only the backend's own thread is left", || of_process("Threads:") == 1);
    let number = |sql: &str| db.one(sql).parse().unwrap();
    let rows = |tables: &str| {
        let count = "(xpath('//count/text()', query_to_xml('SELECT count(*) FROM ' || oid::regclass, false, false, '')))[1]::text::int";
        db.connect()
            .one(format!("SELECT sum({count}) FROM pg_class WHERE relkind = 'r' AND NOT relisshared AND {tables}"))
            .parse()
            .unwrap()
    };
    Usage {
        contexts_kb: number("SELECT sum(used_bytes)::int / 1024 FROM pg_backend_memory_contexts"),
        private_kb: of_process("RssAnon:"),
        // PostgreSQL keeps the files of tables open, up to its own limit.
        open_files: (fs::read_dir(format!("/proc/{}/fd", db.pid)).unwrap())
            .filter(|file| !fs::read_link(file.as_ref().unwrap().path()).is_ok_and(|to| is_table(&to)))
            .count() as u64,
        catalog_rows: rows("relnamespace = 'pg_catalog'::regnamespace AND relname <> 'pg_statistic'"),
        state_rows: rows("relnamespace = 'etl'::regnamespace AND relname NOT IN ('_files', '_versions')"),
    }
}

fn is_table(file: &std::path::Path) -> bool {
    file.file_name().is_some_and(|name| name.to_string_lossy().starts_with(|c: char| c.is_ascii_digit()))
}

#[test]
fn thousands_of_runs_leave_a_connection_as_it_was() {
    let (s, http) = (Sync::at(Site::Remote, "CREATE TABLE s (id serial, v text)"), Http::start());
    s.run("SET etl.keep_runs = 5; CREATE TABLE here (id serial, v text); CREATE TABLE file (id int PRIMARY KEY, v text CHECK (v <> 'bad'))");
    // PostgreSQL's caches keep a kilobyte for each table that a backend creates, even if that is rolled back.
    s.run("CREATE TABLE slow (id int PRIMARY KEY, v text)");
    let sources = [
        ("file", s.path(), BY_ID),
        (
            "url",
            format!("'{}'", http.url("/a.csv")),
            "mode => 'replace', transform => 'SELECT id, upper(v) AS v FROM incoming'",
        ),
        ("local", "etl.query('TABLE here', cursor => 'id')".into(), "mode => 'append'"),
        ("remote", s.query("TABLE s", "cursor => 'id'"), BY_ID),
        ("slow", "etl.query('SELECT 1 AS id, pg_sleep(60)::text AS v')".into(), BY_ID),
    ];
    for (name, source, options) in &sources {
        s.run(format!("SELECT etl.create_pipeline('{name}', {source}, '{name}', {options})"));
    }
    let reload = |name: &str| format!("SELECT status FROM etl.reload('{name}')");
    // Ten runs, of which four fail.
    let cycle = |number: u64| {
        let content = plain(200, &[(1, &format!("v{number}"))]);
        s.folder.write("data.csv", format!("{content}{}", ["x,unreadable\n", "0,bad\n"][number as usize % 2]));
        s.error(reload("file")).is_one_of(&["ET202", "23514"]);
        http.reply("/a.csv", Reply::ok(&content).cut_after(100));
        s.error(reload("url")).is("ET102");
        s.source.run("ALTER TABLE s RENAME TO away");
        s.error(reload("remote")).is("ET103");
        s.error(format!("SET LOCAL statement_timeout = 10; {}", reload("slow"))).is("57014");

        s.folder.write("data.csv", &content);
        http.file("/a.csv", &content);
        s.source.run("ALTER TABLE away RENAME TO s; INSERT INTO s (v) VALUES ('a')");
        s.run("INSERT INTO here (v) VALUES ('a')");
        let statuses = ["file", "url", "local", "remote", "file", "local"].map(|name| s.one(reload(name)));
        assert_eq!(statuses.join(" "), "loaded loaded loaded loaded skipped skipped");
        s.notices();
    };
    let (warm_up, cycles) = (10, variable("RUNS", 200) / 10);
    (0..warm_up).for_each(cycle);
    let before = usage(&s);
    for number in 1..=cycles {
        cycle(warm_up + number);
        if number % 100 == 0 {
            println!("After {} more: {:?}", number * 10, usage(&s));
        }
    }
    let after = usage(&s);
    println!("After {} runs: {before:?}\nAfter {} more: {after:?}", warm_up * 10, cycles * 10);
    assert!(after.contexts_kb < before.contexts_kb + 256);
    // The process's size moves in steps of megabytes, which say little over a few runs. So only the soak judges it.
    assert!(cycles < 100 || after.private_kb < before.private_kb + 4096);
    assert_eq!(
        [after.open_files, after.catalog_rows, after.state_rows],
        [before.open_files, before.catalog_rows, before.state_rows]
    );
}
