//! The real pg_cron. It fires by the minute, so every story is set up first, and they wait for it together.

use std::sync::Arc;

use pg_test::{Cluster, Db, Http, Reply};

use crate::schedules::*;

const ANYWHERE: &[&str] = &["etl_user", "etl_fetch_anywhere"];

fn cluster(setting: &str) -> Arc<Cluster> {
    let cluster = Cluster::start(&["shared_preload_libraries=pg_cron", setting]);
    cluster.connect("postgres").run("CREATE EXTENSION pg_cron; CREATE EXTENSION pg_etl");
    cluster
}

fn jobs(cluster: &Arc<Cluster>) -> Vec<String> {
    cluster.connect("postgres").rows("SELECT username, database, schedule, command FROM cron.job ORDER BY jobid")
}

/// pg_cron lives in another database, the roles are ordinary, and it logs in as a client does.
fn in_another_database() {
    let (cluster, http) = (cluster("cron.use_background_workers=off"), Http::start());
    let rules = cluster.home.join("data/pg_hba.conf");
    std::fs::write(rules, "local all all trust\nhost all all 127.0.0.1/32 trust\n").unwrap();
    let db = cluster.database();
    db.run("SELECT pg_reload_conf()");
    let (ana, gone) = (db.role("ana", ANYWHERE), db.role("gone", ANYWHERE));
    let url = http.file("/leads.csv", "id,v\n1,old\n");
    ana.run(format!(
        "SELECT etl.create_pipeline('leads', '{url}', 'leads', key => '{{id}}'); SELECT etl.reload('leads')"
    ));
    http.file("/leads.csv", "id,v\n1,new\n");
    due_pipeline(&ana, "hangs", &http.reply("/hangs.csv", Reply::silence()));
    due_pipeline(&ana, "refused", &http.reply("/refused.csv", Reply::status(401)));
    due_pipeline(&ana, "bad_row", &http.file("/bad.csv", "id,v\n1,a\n,b\n"));
    ana.run("SELECT etl.schedule('leads', '* * * * *')");
    gone.run(format!("SELECT etl.create_pipeline('locked_out', '{url}', 'locked_out')"));
    schedule(&gone, "locked_out", "");
    db.run(format!("ALTER ROLE {} NOLOGIN", gone.user));
    fell_due(&db, "locked_out", "3 minutes");
    assert_eq!(jobs(&cluster), [&ana, &gone].map(|role| format!("{}|{}|* * * * *|{RUN_DUE}", role.user, db.name())));
    drop((ana, gone));

    db.wait_for("SELECT v = 'new' FROM leads");
    db.wait_for("SELECT count(*) = 2 FROM etl.status WHERE state = 'failing'");
    assert_eq!([runs(&db, "refused"), runs(&db, "bad_row")], [["schedule failed ET103"], ["schedule failed ET202"]]);
    // pg_cron's one call has not returned, and still starts what falls due.
    http.file("/leads.csv", "id,v\n1,newer\n");
    fell_due(&db, "leads", "0");
    db.wait_for("SELECT v = 'newer' FROM leads");
    assert_eq!(status(&db, "hangs", "state"), "running");
    cluster.connect("postgres").wait_for("SELECT count(*) > 0 FROM cron.job_run_details WHERE status = 'failed'");
    assert_eq!(status(&db, "locked_out", "state, reason ~ 'cron.job_run_details'"), "overdue|t");
}

/// pg_cron lives beside pg_etl and uses background workers. The server was down over three due times.
fn after_downtime() {
    let cluster = cluster("cron.use_background_workers=on");
    let db = cluster.connect("postgres");
    let file = db.folder().write("a.csv", "id\n1\n");
    for missed in ["catch_up", "skip"] {
        db.run(format!("SELECT etl.create_pipeline('{missed}', '{file}', '{missed}')"));
        db.run(format!("SELECT etl.schedule('{missed}', extract(minute FROM now() - interval '20 min') || ' * * * *', missed => '{missed}')"));
    }
    db.run(format!("SELECT etl.create_pipeline('by_hand', '{file}', 'by_hand')"));
    db.run("SELECT cron.schedule('* * * * *', $$SELECT etl.reload('by_hand')$$)");
    db.run("UPDATE etl._schedules SET next_at = next_at - interval '3 hours'");
    cluster.restart("fast", || ());

    let db = cluster.connect("postgres");
    db.wait_for("SELECT count(*) = 2 FROM etl.status WHERE next_run > now() AND state <> 'running'");
    db.wait_for("SELECT count(DISTINCT jobid) = 2 FROM cron.job_run_details WHERE status = 'succeeded'");
    assert_eq!(status(&db, "skip", "state"), "new");
    assert_eq!(db.one("SELECT count(*) FROM etl.runs WHERE trigger = 'schedule' AND status <> 'failed'"), "1");
    assert_eq!([db.table("catch_up"), db.table("by_hand")], [["1"]; 2]);
}

#[test]
fn pg_cron_keeps_tables_up_to_date_with_nobody_there() {
    std::thread::scope(|scope| {
        scope.spawn(in_another_database);
        scope.spawn(after_downtime);
    });
}

#[test]
fn a_role_has_one_job_in_each_database_for_as_long_as_it_has_a_schedule() {
    let cluster = Cluster::start(&["shared_preload_libraries=pg_cron", "cron.max_running_jobs=0"]);
    let (home, other) = (cluster.connect("postgres"), cluster.database());
    home.run("CREATE EXTENSION pg_etl");
    let create = |db: &Db| {
        db.run("SELECT etl.create_pipeline(n, etl.query('SELECT 1 AS id'), n, key => '{id}') FROM unnest('{a,b}'::text[]) n")
    };
    let roles = [home.role("ana", &["etl_user"]), other.role("bob", &["etl_user"])];
    for role in &roles {
        create(role);
        schedule(role, "a", "");
        assert!(role.notices().iter().any(|notice| notice.message.contains("CREATE EXTENSION pg_cron")));
    }
    home.run("CREATE EXTENSION pg_cron");
    for role in &roles {
        role.run("SELECT etl.schedule('a', '@daily'), etl.schedule_after('b', 'a')");
        assert_eq!(jobs(&cluster), [format!("{}|{}|* * * * *|{RUN_DUE}", role.user, role.name())]);
        role.run("SELECT etl.unschedule('a')");
        role.run("BEGIN; SELECT etl.unschedule('b'); ROLLBACK");
        assert_eq!(jobs(&cluster).len(), 1);
        role.run("SELECT etl.drop_pipeline('b')");
        assert_eq!(jobs(&cluster), [""; 0]);
    }
}
