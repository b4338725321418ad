//! What `make package` builds works with no checkout.

use std::process::Command;

use pg_test::Cluster;

use crate::backups::succeed;

const SCRIPTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts");

/// `$1` is the loader's prefix.
const JOB: &str = r#"
    set -e; cd "$ETL_CLUSTER"; printf 'id,v\n1,a\n2,b\n' >leads.csv
    psql -XAtq -v ON_ERROR_STOP=1 -c 'CREATE EXTENSION pg_etl' \
        -c "SELECT etl.create_pipeline('leads', '$PWD/leads.csv', 'leads', key => '{id}')" -c "SELECT etl.reload('leads')" >&2
    printf 'id,v\n2,c\n' | "root$1/bin/etl-loader" load - --into leads --format csv >&2
    psql -XAtc 'SELECT * FROM leads ORDER BY id'
    grep -c order.-by "root$1/share/man/man1/etl-loader-load.1" >&2
    bash -n "root$1/share/bash-completion/completions/etl-loader""#;

#[test]
fn the_main_job_runs_from_the_debs_and_from_the_tarball() {
    let folder = Cluster::shared().folder();
    succeed(Command::new(format!("{SCRIPTS}/package.sh")).arg(folder.to_string()));
    for (unpack, prefix) in [
        (r#"for deb in "$PACKAGES"/*.deb; do dpkg-deb -x "$deb" .; done"#, "/usr"),
        (r#"tar -xzf "$PACKAGES"/*.tar.gz"#, "/usr/local"),
    ] {
        let mut cluster = Command::new(format!("{SCRIPTS}/cluster.sh"));
        cluster.env("PACKAGES", folder.to_string()).env("ETL_UNPACK", unpack).env("ETL_BUILD", "/nowhere");
        assert_eq!(succeed(cluster.args(["sh", "-c", JOB, "job", prefix])), "1|a\n2|c\n");
    }
    let depends =
        succeed(Command::new("sh").args(["-c", r#"dpkg-deb -f "$0"/postgresql-*.deb Depends"#, &folder.to_string()]));
    assert!(["libc6", "libssl", "postgresql-1"].iter().all(|name| depends.contains(name)), "{depends}");
}
