//! The route to a managed cloud: targets published by logical replication, to a server without the extension.

use pg_test::{Cluster, eventually};

use crate::story::*;
use crate::sync::other_cluster;

const PLAIN: &str = "(id bigint, v text, day date)";
const KEYED: &str = "(id bigint PRIMARY KEY, v text, day date)";
const BY_DAY: &str = "mode => 'replace_partitions', partition_by => '{day}'";

/// The name, how the publisher has the table if it does, and the options.
const TARGETS: [(&str, &str, &str); 10] = [
    ("upserted", KEYED, "on_missing => 'delete'"),
    ("replaced", KEYED, "mode => 'replace'"),
    ("only_new", KEYED, "mode => 'insert_new'"),
    (
        "parted",
        "(id bigint PRIMARY KEY, v text, day date) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parted DEFAULT",
        "mode => 'replace'",
    ),
    ("made", "", "key => '{id}', mode => 'replace'"),
    ("made_with_null_keys", "", "key => '{id}', null_keys => true, mode => 'replace'"),
    ("made_ignoring_case", "", "key => '{v}', key_match => 'ignore_case', mode => 'replace'"),
    ("made_keyless", "", "mode => 'replace'"),
    ("made_by_day", "", BY_DAY),
    ("appended", "", "mode => 'append', transform => 'SELECT id, v, day FROM incoming WHERE id < 5'"),
];

at_both_sizes! {
    fn every_path_reaches_the_subscriber(n) {
        let (s, cloud) = (Story::on(Cluster::start(&["wal_level=logical"]).database(), ""), other_cluster().bare_database());
        // A publication of everything covers the extension's own tables too, which must not stop a run.
        s.run("CREATE PUBLICATION everything FOR ALL TABLES; CREATE PUBLICATION targets FOR TABLES IN SCHEMA public WITH (publish_via_partition_root)");
        let put = |rows: usize, changed: usize| {
            let line = |id| format!("{id},v{id},2025-03-0{}", if id <= changed { 3 } else { id % 2 + 1 });
            s.put(csv("id,v,day", rows, line));
        };
        put(1, 0);
        for (name, table, options) in TARGETS {
            s.run(if table.is_empty() { String::new() } else { format!("CREATE TABLE {name} {table}") });
            cloud.run(format!("CREATE TABLE {name} {}", if name == "appended" { PLAIN } else { KEYED }));
            s.run(format!("SELECT etl.create_pipeline('{name}', etl.files({}, import => 'all'), '{name}', {options})", s.path()));
            // A subscription follows only the tables that are there when it is made.
            s.run(format!("SELECT etl.reload('{name}'); TRUNCATE {name}; SELECT etl.reset('{name}')"));
        }
        let shown = "host=etl.example.com dbname=shop user=replicator password=...";
        crate::manual::run_elsewhere(&cloud, "operations.md", &[(shown, &s.url()), (";", " WITH (copy_data = false, streaming = on);")]);
        let arrives = || {
            let digest = |db: &pg_test::Db| TARGETS.map(|(name, ..)| db.one(format!("SELECT count(*), sum(hashtext(r::text)) FROM {name} r")));
            eventually("the subscriber has the same rows", || digest(&s) == digest(&cloud));
        };
        let reload = || TARGETS.map(|(name, ..)| s.one(format!("SELECT run_id FROM etl.reload('{name}') WHERE version IS NOT NULL")));
        put(n, 0);
        let first = reload();
        arrives();
        assert_eq!(cloud.one("SELECT count(*) FROM made"), n.to_string());
        put(n + 2, 3);
        reload();
        arrives();
        put(n - 1, 4);
        s.run("SELECT etl.reload(name, dry_run => true), etl.reload(name) FROM etl.pipelines");
        s.run("CALL etl.backfill('made_by_day', '2025-03-01', '2025-03-04')");
        arrives();
        s.run("SELECT etl.deduplicate('appended', '{id}', 'day')");
        arrives();
        first[..TARGETS.len() - 1].iter().for_each(|run| s.run(format!("SELECT etl.undo({run})")));
        arrives();
        assert_eq!(cloud.one("SELECT count(*) FROM made"), "0");
        s.run("SELECT etl.drop_pipeline(name) FROM etl.pipelines");
        cloud.run("DROP SUBSCRIPTION targets");
    }
}
