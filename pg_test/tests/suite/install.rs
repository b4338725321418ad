//! Creating and dropping the extension.

use pg_test::Cluster;

#[test]
fn the_extension_can_be_dropped_and_created_again() {
    let db = Cluster::shared().database();
    db.run("LOAD 'pg_etl'; DROP EXTENSION pg_etl; CREATE EXTENSION pg_etl");
    let installed = db.one("SELECT extversion, extnamespace::regnamespace FROM pg_extension WHERE extname = 'pg_etl'");
    assert_eq!(installed, format!("{}|etl", env!("CARGO_PKG_VERSION")));
}
