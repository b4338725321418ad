//! An install that was updated from an earlier version equals a fresh one. See sql/upgrade/README.md.

use std::fs;
use std::sync::Arc;

use pg_test::Cluster;

use crate::backups::succeed;

const VERSION: &str = env!("CARGO_PKG_VERSION");
const RELEASED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../sql/upgrade");

/// All that the extension consists of, once `version` has been installed and updated.
fn updated_from(cluster: &Arc<Cluster>, version: &str) -> Vec<String> {
    let db = cluster.bare_database();
    db.run(format!("CREATE EXTENSION pg_etl VERSION '{version}'; ALTER EXTENSION pg_etl UPDATE"));
    let mut lines = db.rows(
        "SELECT 'member ' || pg_describe_object(classid, objid, 0) FROM pg_depend WHERE deptype = 'e' UNION ALL
         SELECT format('dumped %s %s', state::regclass, filter) FROM pg_extension, unnest(extconfig, extcondition) c(state, filter) ORDER BY 1",
    );
    // Now pg_dump takes its parts for the user's.
    db.run("DELETE FROM pg_depend WHERE deptype = 'e'; DELETE FROM pg_init_privs WHERE privtype = 'e'");
    let dump = succeed(db.command("pg_dump").arg("--schema-only"));
    lines.extend(dump.lines().filter(|line| !line.starts_with('\\')).map(String::from));
    lines
}

fn first_difference(cluster: &Arc<Cluster>, version: &str) -> Option<(String, String)> {
    let [updated, fresh] =
        [version, VERSION].map(|version| updated_from(cluster, version).into_iter().chain(["the end".into()]));
    updated.zip(fresh).find(|(updated, fresh)| updated != fresh)
}

#[test]
fn each_released_version_upgrades_to_a_fresh_install_and_a_gap_would_show() {
    let cluster = Cluster::start(&[]);
    let scripts = cluster
        .connect("postgres")
        .one("SELECT setting || '/extension/pg_etl--' FROM pg_config WHERE name = 'SHAREDIR'");
    let current = fs::read_to_string(format!("{scripts}{VERSION}.sql")).unwrap();
    for file in fs::read_dir(RELEASED).unwrap().map(|entry| entry.unwrap().path()) {
        match file.file_stem().unwrap().to_str().unwrap().split("--").collect::<Vec<_>>()[..] {
            [_, VERSION] => {
                assert!(fs::read_to_string(&file).unwrap() == current, "{VERSION} is released: raise the version")
            }
            [_, version] => assert_eq!(first_difference(&cluster, version), None, "from {version}"),
            _ => {}
        }
    }

    // Made-up earlier versions, each of which lacks one thing: with a script that adds it, and with one that forgets to.
    let [from, to] =
        ["watermark", "set_watermark"].map(|name| current.find(&format!("CREATE FUNCTION etl.{name}")).unwrap());
    let rights =
        "REVOKE ALL ON FUNCTION etl.watermark FROM PUBLIC; GRANT EXECUTE ON FUNCTION etl.watermark TO etl_user";
    for (number, (lacking, added)) in [
        ("DROP FUNCTION etl.watermark", &*format!("{}{rights}", &current[from..to])),
        ("ALTER TABLE etl._runs ALTER files DROP NOT NULL", "ALTER TABLE etl._runs ALTER files SET NOT NULL"),
        ("REVOKE SELECT ON etl.runs FROM etl_user", "GRANT SELECT ON etl.runs TO etl_user"),
        (
            "SELECT pg_extension_config_dump('etl._files', 'WHERE false')",
            "SELECT pg_extension_config_dump('etl._files', '')",
        ),
    ]
    .into_iter()
    .enumerate()
    {
        let old = format!("old{number}");
        fs::write(format!("{scripts}{old}.sql"), format!("{current}\n{lacking};")).unwrap();
        for script in [added, ""] {
            fs::write(format!("{scripts}{old}--{VERSION}.sql"), script).unwrap();
            let difference = first_difference(&cluster, &old);
            assert_eq!(difference.is_some(), script.is_empty(), "{lacking}: {difference:?}");
        }
    }
}
