//! Moving a database: by a dump, a standby or pg_upgrade. Everything comes along, and goes on from where it was.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use pg_test::{Cluster, Db, Folder};

use crate::schedules::{RUN_DUE, far_line, fell_due};
use crate::story::{LARGE, counts, csv};
use crate::sync::{connect, other_cluster};

const PIPELINES: [&str; 7] = ["leads", "events", "days", "by_id", "by_time", "remote", "once"];
const BACKFILL: &str = "CALL etl.backfill('days', '2025-03-01', '2025-03-04')";
const SHOWN: [&str; 19] = [
    "etl.pipelines",
    "etl.loaded_files",
    "etl.runs",
    "etl.versions",
    "etl.rejects",
    "etl.checks",
    "etl.schedules",
    "etl.dashboards",
    "etl.latest_views",
    "etl.status",
    "leads",
    "events",
    "days",
    "by_id",
    "by_time",
    "remote",
    "latest",
    "totals",
    "etl.as_of(NULL::leads, 1)",
];

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(output.status.success(), "{command:?}:\n{out}\n{err}");
    out
}

/// The database `shop`, in which the ordinary role `ann` uses every kind of state.
struct Estate {
    db: Db,
    remote: Db,
    folder: Folder,
    shown: Vec<Vec<String>>,
    /// It drew an id of the remote source early, and is still open.
    slow: Db,
}

fn shown(db: &Db) -> Vec<Vec<String>> {
    SHOWN.map(|relation| db.rows(format!("SELECT r::text FROM {relation} r ORDER BY 1"))).into()
}

impl Estate {
    fn new() -> Estate {
        Estate::on(Cluster::start(&[]))
    }

    fn on(cluster: Arc<Cluster>) -> Estate {
        let remote = other_cluster().bare_database();
        cluster.connect("postgres").run("CREATE DATABASE shop");
        let (db, folder) = (cluster.connect("shop"), cluster.folder());
        // No transaction id here means the same as on a new cluster.
        db.run("CREATE EXTENSION pg_etl; CREATE ROLE ann LOGIN IN ROLE etl_user, pg_read_server_files; GRANT CREATE ON SCHEMA public TO ann");
        db.run("DO $$ BEGIN FOR n IN 1..3000 LOOP PERFORM txid_current(); COMMIT; END LOOP; END $$");
        connect(&db, &remote, "");
        remote.run("CREATE TABLE s (id serial, v text); INSERT INTO s (v) VALUES ('a')");
        let slow = remote.connect();
        slow.run("BEGIN; INSERT INTO s (v) VALUES ('late')");
        remote.run("INSERT INTO s (v) VALUES ('c')");

        folder.write_at(
            "leads/1.csv",
            "2025-01-01",
            csv("id,mood,moods,at,gone", LARGE, |id| format!("{id},glad,{{sad}},1,false")),
        );
        folder.write("events/1.csv", "id,at\n1,1\n1,2\n2,1\n");
        folder.write("days.csv", "id,day\n1,2025-03-01\n2,2025-03-02\n3,2025-03-03\n");
        let ann = db.connect_as("ann");
        ann.run(format!(
            "CREATE TYPE mood AS ENUM ('glad', 'sad'); CREATE TABLE leads (id int PRIMARY KEY, mood mood, moods mood[], at int);
             CREATE TABLE days (id int CONSTRAINT few CHECK (id < 3), day date);
             CREATE TABLE s (id serial, at timestamptz DEFAULT now(), mood mood DEFAULT 'sad'); INSERT INTO s VALUES (DEFAULT), (DEFAULT);
             SELECT etl.create_pipeline('leads', '{folder}/leads', 'leads', order_by => 'at', delete_marker => 'gone', max_rejects => 1, keep_versions => 5);
             SELECT etl.create_pipeline('events', '{folder}/events', 'events');
             SELECT etl.create_pipeline('days', '{folder}/days.csv', 'days', mode => 'replace_partitions', partition_by => '{{day}}');
             SELECT etl.create_pipeline('by_id', etl.query('TABLE s', cursor => 'id'), 'by_id');
             SELECT etl.create_pipeline('by_time', etl.query('TABLE s', cursor => 'at'), 'by_time');
             SELECT etl.create_pipeline('remote', etl.query('TABLE s', cursor => 'id', connection => 'crm'), 'remote');
             SELECT etl.create_pipeline('once', etl.query('TABLE s', import => 'once'), 'once', key => '{{id}}');
             SELECT etl.create_pipeline('chained', etl.query('SELECT count(*) FROM events'), 'chained', mode => 'replace', max_delete => 1)"
        ));
        PIPELINES
            .iter()
            .filter(|name| **name != "days")
            .for_each(|name| ann.run(format!("SELECT etl.reload('{name}')")));
        ann.error(BACKFILL).is("23514");
        folder.write_at(
            "leads/2.csv",
            "2025-01-02",
            "id,mood,moods,at,gone\n1,sad,{},2,false\n2,,,5,true\nx,,,1,false\n",
        );
        ann.run(format!(
            "SELECT etl.reload('leads'); ALTER TABLE days DROP CONSTRAINT few;
             SELECT etl.create_latest_view('latest', 'events', '{{id}}', 'at');
             CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM events;
             SELECT etl.add_dashboard('events', 'totals', '{{id}}', 'totals'), etl.add_check('events', 'few', max_rows => 5);
             SELECT etl.schedule('events', '{}'), etl.schedule_after('chained', 'events')",
            far_line()
        ));
        Estate { shown: shown(&ann), db, remote, folder, slow }
    }

    fn goes_on_in(self, cluster: &Arc<Cluster>) {
        let ann = cluster.connect("shop").connect_as("ann");
        for ((relation, now), before) in SHOWN.iter().zip(shown(&ann)).zip(&self.shown) {
            assert!(now == *before, "{relation} has {:?}", now.iter().zip(before).find(|(now, before)| now != before));
        }
        ann.run(BACKFILL);
        assert!(ann.notices()[0].message.contains("from window 3 of 3"));
        let changes = || {
            PIPELINES
                .map(|name| ann.one(format!("SELECT inserted + updated + deleted FROM etl.reload('{name}')")))
                .join(" ")
        };
        assert_eq!(changes(), "0 0 0 0 0 0 0");

        self.slow.run("COMMIT");
        self.folder.write("events/2.csv", "id,at\n2,7\n");
        fell_due(&ann, "events", "0");
        ann.run(RUN_DUE);
        assert_eq!(["latest", "totals", "chained"].map(|name| ann.table(name).join(" ")), ["1|2 2|7", "4", "4"]);
        ann.run("INSERT INTO s VALUES (DEFAULT); DELETE FROM once WHERE id = 1");
        assert_eq!([changes(), changes()], ["0 0 0 1 1 1 1", "0 0 0 0 0 0 0"]);
        assert_eq!(
            ["by_id", "by_time", "remote"].map(|name| ann.table(name)),
            [ann.table("s"), ann.table("s"), self.remote.table("s")]
        );
        self.folder.write("events/3.csv", "id,at\n3,1\n4,1\n");
        ann.error("SELECT etl.reload('events')").is("ET303");

        self.folder.write("leads/3.csv", "id,mood,moods,at,gone\n2,glad,{},4,false\n3,sad,{},4,false\n");
        assert_eq!(counts(&ann, "etl.reload('leads')"), "1 updated, 1 stale");
        assert_eq!([ann.one("SELECT version FROM etl.undo(1)"), ann.one("SELECT count(*) FROM leads")], ["4", "0"]);
    }

    /// Into a new cluster that has the roles.
    fn restored(self, dump: &[&str], restore: &[&str]) {
        let (cluster, [roles, file]) = (Cluster::start(&[]), ["roles.sql", "dump"].map(|name| self.folder.path(name)));
        succeed(self.db.command("pg_dumpall").args(["--roles-only", "-f", &roles]));
        succeed(self.db.command("pg_dump").args(dump).args(["-f", &file]));
        succeed(cluster.connect("postgres").command("psql").args(["-X", "-f", &roles, "-c", "CREATE DATABASE shop"]));
        succeed(cluster.connect("shop").command(restore[0]).args(&restore[1..]).arg(file));
        self.goes_on_in(&cluster);
    }
}

#[test]
fn a_plain_dump_keeps_everything() {
    Estate::new().restored(&[], &["psql", "-X", "-v", "ON_ERROR_STOP=1", "-f"]);
}

#[test]
fn a_parallel_dump_keeps_everything() {
    Estate::new().restored(&["-Fd", "-j3"], &["pg_restore", "-j4", "--exit-on-error", "-d", "shop"]);
}

#[test]
fn a_promoted_standby_keeps_everything() {
    let standby = Cluster::start(&[]);
    let estate = Estate::new();
    standby.restart("immediate", || {
        let (data, primary) = (standby.home.join("data"), estate.db.url());
        let settings = fs::read(data.join("postgresql.conf")).unwrap();
        fs::remove_dir_all(&data).unwrap();
        succeed(standby.as_owner("pg_basebackup").args([
            "-D",
            "data",
            "-R",
            "-c",
            "fast",
            "--no-sync",
            "-d",
            &primary,
        ]));
        fs::write(data.join("postgresql.conf"), settings).unwrap();
    });
    // The primary fails in the middle of a run, whose rows have reached the standby.
    let (copy, runner) = (standby.connect("shop"), estate.db.connect());
    estate.folder.write("events/2.csv", "id,at\n2,7\n");
    runner.run("BEGIN; SELECT etl.reload('events')");
    estate.folder.remove("events/2.csv");
    copy.wait_for(format!("SELECT pg_last_wal_replay_lsn() >= '{}'", estate.db.one("SELECT pg_switch_wal()")));
    copy.error("SELECT etl.reload('events')").is("25006");
    assert_eq!(copy.one("SELECT count(*) FROM etl.status"), "8");
    let primary = estate.db.cluster().clone();
    primary.restart("immediate", || {
        assert_eq!(copy.one("SELECT pg_promote()"), "t");
        estate.goes_on_in(&standby);
    });
}

/// From this same server, or from that of `OLD_PG_CONFIG` with the build in the folder `OLD_BUILD`.
#[test]
fn pg_upgrade_keeps_everything() {
    let given = |(ours, theirs)| Some((theirs, std::env::var(ours).ok()?));
    let older: Vec<_> =
        [("OLD_PG_CONFIG", "PG_CONFIG"), ("OLD_BUILD", "ETL_BUILD")].into_iter().filter_map(given).collect();
    let older: Vec<_> = older.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let (estate, new) = (Estate::on(Cluster::in_environment(&["fsync=off"], &older)), Cluster::start(&[]));
    if estate.db.one("SHOW data_checksums") != new.connect("postgres").one("SHOW data_checksums") {
        new.restart("fast", || drop(succeed(new.as_owner("pg_checksums").args(["--disable", "data"]))));
    }
    let old = estate.db.cluster().clone();
    let bin =
        |cluster: &Arc<Cluster>| cluster.connect("postgres").one("SELECT setting FROM pg_config WHERE name = 'BINDIR'");
    let mut upgrade = new.as_owner("pg_upgrade");
    upgrade
        .args(["-b", &bin(&old), "-B", &bin(&new), "-U", "postgres", "--no-sync", "-D", "data", "-d"])
        .arg(old.home.join("data"));
    upgrade.args(["-p", &old.port.to_string(), "-P", &new.port.to_string()]).env_remove("PGHOST");
    old.restart("fast", || new.restart("fast", || drop(succeed(&mut upgrade))));
    estate.goes_on_in(&new);
}

#[test]
fn dropping_the_extension_leaves_the_targets() {
    let Estate { db, .. } = &Estate::new();
    let (ann, targets) = (db.connect_as("ann"), || PIPELINES.map(|name| db.table(name)));
    let before = targets();
    db.error("DROP EXTENSION pg_etl").is("2BP01").says(&["server crm"]);
    db.run("DROP EXTENSION pg_etl CASCADE; DROP SCHEMA etl");
    assert!(targets() == before);
    ann.run(
        "INSERT INTO events VALUES (1, 9); UPDATE leads SET at = 3; REFRESH MATERIALIZED VIEW totals; DROP TABLE days",
    );
    assert_eq!(ann.table("latest"), ["1|9", "2|1"]);
    db.run("CREATE EXTENSION pg_etl");
    assert_eq!(counts(&ann, "etl.upsert('once', 's')"), "2 unchanged");
}

#[test]
fn the_pipeline_of_a_dropped_role_is_not_restored_to_whoever_has_its_number() {
    let db = Db::new();
    let gone = db.role("gone", &["etl_user"]);
    gone.run("SELECT etl.create_pipeline('p', etl.query('SELECT 1 / 0 AS id'), 't', key => '{id}'), etl.schedule('p', '@daily')");
    gone.error("SELECT etl.reload('p')");
    db.run(format!("DROP OWNED BY {0}; DROP ROLE {0}", gone.user));
    let (dump, copy) = (db.folder().path("dump"), db.cluster().bare_database());
    succeed(db.command("pg_dump").args(["-f", &dump]));
    succeed(copy.command("psql").args(["-X", "-v", "ON_ERROR_STOP=1", "-f", &dump]));
    copy.run(RUN_DUE);
    assert_eq!(copy.one("SELECT (SELECT count(*) FROM etl._pipelines), count(*) FROM etl._runs"), "0|0");
}
