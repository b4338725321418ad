//! Another kind of database, through its foreign data wrapper: a real MariaDB, and mysql_fdw.

use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::process::{Child, Command, Stdio};

use pg_test::{Cluster, Folder, eventually};

use crate::story::*;

struct MariaDb {
    process: Child,
    folder: Folder,
    port: u16,
}

impl MariaDb {
    /// It runs as the user of `cluster`, and has that one's password for `etl`.
    fn start(cluster: &Cluster) -> MariaDb {
        let (folder, owner) = (cluster.folder(), cluster.home.metadata().unwrap());
        chown(folder.to_string(), Some(owner.uid()), None).unwrap();
        let command = |program: &str| {
            let mut command = cluster.as_owner(program);
            command.args(["--no-defaults", &format!("--datadir={folder}/data"), "--innodb-log-file-size=4M"]);
            command.stdout(Stdio::null()).stderr(Stdio::null());
            command
        };
        assert!(command("mariadb-install-db").arg("--skip-test-db").status().unwrap().success());
        let setup = format!("CREATE DATABASE crm;\nGRANT ALL ON *.* TO etl IDENTIFIED BY '{}';\n", cluster.password);
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut server = command("/usr/sbin/mariadbd");
        server.args(["--bind-address=127.0.0.1", &format!("--port={port}"), &format!("--socket={folder}/socket")]);
        server.args(["--skip-name-resolve", &format!("--init-file={}", folder.write("setup.sql", setup))]);
        folder.write(
            "client.cnf",
            format!("[client]\nuser=etl\npassword={}\nsocket={folder}/socket\n", cluster.password),
        );
        let maria = MariaDb { process: server.spawn().unwrap(), folder, port };
        eventually("MariaDB is up", || maria.client("SELECT 1").output().unwrap().status.success());
        maria
    }

    fn client(&self, sql: &str) -> Command {
        let mut client = Command::new("mariadb");
        client.args([&format!("--defaults-file={}/client.cnf", self.folder), "-NBe", sql, "crm"]);
        client
    }

    fn run(&self, sql: &str) -> String {
        let output = self.client(sql).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    fn rows_sent(&self) -> u64 {
        self.run("SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'ROWS_SENT'")
            .parse()
            .unwrap()
    }
}

impl Drop for MariaDb {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}

#[test]
fn the_cursors_filter_reaches_mariadb_and_late_rows_are_found() {
    let s = Story::new("CREATE EXTENSION mysql_fdw");
    let maria = MariaDb::start(s.cluster());
    let add = |ids: &str| {
        maria.run(&format!(
            "INSERT INTO leads SELECT seq, CONCAT('lead ', seq), seq / 100, at, at, at \
             FROM (SELECT seq, TIMESTAMP '2000-01-01 00:00:00.25' + INTERVAL seq * 6 HOUR AS at FROM seq_{ids}) times"
        ))
    };
    maria.run("CREATE TABLE leads (id int PRIMARY KEY, name text, revenue decimal(12,2), plain datetime(6), zoned timestamp(6), day date)");
    add("1_to_5000");
    s.run(format!(
        "CREATE SERVER maria FOREIGN DATA WRAPPER mysql_fdw OPTIONS (host '127.0.0.1', port '{}');
         CREATE USER MAPPING FOR PUBLIC SERVER maria OPTIONS (username 'etl', password '{}');
         CREATE FOREIGN TABLE leads (id int, name text, revenue numeric(12,2), plain timestamp, zoned timestamptz, day date)
             SERVER maria OPTIONS (dbname 'crm')",
        maria.port,
        s.cluster().password
    ));
    let mut names = Vec::new();
    for cursor in ["id", "plain", "zoned", "day"] {
        for (mode, options) in [("upsert", BY_ID), ("append", "mode => 'append'")] {
            let (name, lookback) = (format!("{mode}_{cursor}"), if cursor == "id" { ", lookback => '10'" } else { "" });
            let source = format!("etl.query('SELECT * FROM leads', cursor => '{cursor}'{lookback})");
            s.run(format!("SELECT etl.create_pipeline('{name}', {source}, '{name}', {options})"));
            assert_eq!(counts(&s, format!("etl.reload('{name}')")), "5000 inserted");
            names.push(name);
        }
    }
    let sync = |new: &str| {
        for name in &names {
            let before = maria.rows_sent();
            assert_eq!(
                s.one(format!("SELECT inserted, updated FROM etl.reload('{name}')")),
                format!("{new}|0"),
                "{name}"
            );
            let sent = maria.rows_sent() - before;
            assert!(sent < 200, "MariaDB sent {name} {sent} rows");
            assert_eq!(s.table(name), s.table("leads"), "{name}");
        }
    };
    add("5001_to_5099");
    add("5101_to_5101");
    sync("100");
    maria.run(
        "INSERT INTO leads SELECT 5100, 'late', 0, plain - INTERVAL 5 MINUTE, zoned - INTERVAL 5 MINUTE, day FROM leads WHERE id = 5101",
    );
    sync("1");
    sync("0");
    assert_eq!(s.one("SELECT revenue, plain FROM upsert_id WHERE id = 1"), "0.01|2000-01-01 06:00:00.25");
}

#[test]
fn the_manuals_example_works() {
    let s = Story::new("");
    let maria = MariaDb::start(s.cluster());
    maria.run("CREATE TABLE orders AS SELECT 1 AS id, 2.5 AS total, TIMESTAMP '2025-01-01 12:00:00' AS updated_at");
    let address = format!("'127.0.0.1', port '{}'", maria.port);
    let local =
        [("'db.example.com'", &*address), ("reader", "etl"), ("secret", &s.cluster().password), ("'shop'", "'crm'")];
    crate::manual::run_elsewhere(&s, "databases.md", &local);
    assert_eq!(counts(&s, "etl.reload('orders')"), "1 inserted");
    assert_eq!(s.table("orders"), ["1|2.5|2025-01-01 12:00:00"]);
}
