//! Creating and dropping the extension.

use pg_test::{Cluster, Db};

#[test]
fn the_extension_can_be_dropped_and_created_again() {
    let db = Cluster::shared().database();
    db.run("LOAD 'pg_etl'; DROP EXTENSION pg_etl; CREATE EXTENSION pg_etl");
    let installed = db.one("SELECT extversion, extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_etl'");
    assert_eq!(installed, format!("{}|etl", env!("CARGO_PKG_VERSION")));
}

#[test]
fn every_function_view_and_column_has_a_comment() {
    let bare = Db::new().rows(
        "SELECT oid::regproc::text FROM pg_proc \
         WHERE pronamespace = 'etl'::regnamespace AND obj_description(oid, 'pg_proc') IS NULL \
         UNION ALL SELECT concat_ws('.', relname, attname) FROM pg_class c, \
         LATERAL (SELECT NULL, 0 UNION SELECT attname, attnum FROM pg_attribute WHERE attrelid = c.oid) a(attname, attnum) \
         WHERE relnamespace = 'etl'::regnamespace AND relkind = 'v' AND relname !~ '^_' AND col_description(c.oid, attnum) IS NULL",
    );
    assert_eq!(bare, [""; 0]);
}

#[test]
fn the_reference_names_every_function_view_setting_and_sqlstate() {
    let db = Db::new();
    db.run("LOAD 'pg_etl'");
    let mut names = db.rows(
        "SELECT proname FROM pg_proc WHERE pronamespace = 'etl'::regnamespace AND proname !~ '^_' \
         UNION SELECT 'etl.' || viewname FROM pg_views WHERE schemaname = 'etl' AND viewname !~ '^_' \
         UNION SELECT name FROM pg_settings WHERE name LIKE 'etl.%'",
    );
    let faults = include_str!("../../../fetch/src/error.rs").split('"');
    names.extend(faults.filter(|word| word.len() == 5 && word.starts_with("ET")).map(String::from));
    assert!(["reload", "etl.runs", "etl.retries", "ET101"].iter().all(|known| names.contains(&known.to_string())));
    names.retain(|name| !include_str!("../../../docs/reference.md").contains(&format!("`{name}`")));
    assert_eq!(names, [""; 0]);
}
