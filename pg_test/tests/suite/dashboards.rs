//! `etl.add_dashboard`.

use pg_test::Db;
use postgres::fallible_iterator::FallibleIterator;

use crate::story::*;

/// The payloads that have come to a connection that listens.
pub fn heard(db: &Db) -> Vec<String> {
    db.run("SELECT");
    db.client().notifications().iter().map(|note| Ok(note.payload().to_owned())).collect().unwrap()
}

fn story(view: &str) -> Story {
    let s = Story::file(&format!("{KEYED}; CREATE MATERIALIZED VIEW m AS {view}"), "");
    s.run("SELECT etl.add_dashboard('p', 'sales', '{id,V}', refresh => 'm'); LISTEN etl_dashboards");
    s
}

#[test]
fn a_change_refreshes_the_view_and_notifies_and_no_change_does_neither() {
    let s = story("SELECT count(*), clock_timestamp() FROM t WITH NO DATA");
    s.put("id,v\n1,a\n2,b\n").reload();
    assert_eq!((s.one("SELECT count FROM m"), heard(&s)), ("2".into(), vec!["sales".into()]));
    let before = s.table("m");
    s.put("id,v\n1,a\n").reload();
    s.put("id,v\n3,c\n").reload_with("dry_run => true");
    assert_eq!((s.table("m"), heard(&s)), (before, vec![]));
    s.reload();
    s.run(format!("SELECT etl.undo({})", s.last_run()));
    assert_eq!((s.one("SELECT count FROM m"), heard(&s).len()), ("2".into(), 2));
}

#[test]
fn data_without_a_field_is_not_applied_nor_is_data_that_the_view_fails_on() {
    let s = story("SELECT 1 / (id - 9) FROM t");
    s.put("id\n1\n").fails().is("ET303").says(&["dashboard \"sales\"", "\"V\"", "data.csv"]);
    s.put("id,v\n9,a\n").fails().is("22012");
    s.run("DROP MATERIALIZED VIEW m");
    s.fails().is("42704").says(&["sales", "etl.drop_dashboard"]);
    assert_eq!(heard(&s), [""; 0]);
    s.run("SELECT etl.drop_dashboard('p', 'sales')");
    assert_eq!(s.put("id\n1\n").reload(), "1 inserted");
}

#[test]
fn a_view_with_a_unique_index_is_refreshed_beside_its_readers_as_its_owner() {
    let db = Db::new();
    let s = Story::on(db.role("ana", &["etl_user", "pg_read_server_files"]), KEYED);
    s.pipeline(&s.path(), "");
    s.run("CREATE MATERIALIZED VIEW m AS SELECT id, current_user, current_setting('TimeZone') FROM t; CREATE UNIQUE INDEX ON m (id)");
    s.put("id,v\n1,a\n").run("SELECT etl.add_dashboard('p', 'sales', '{id}', 'm')");
    s.run("BEGIN; TABLE m");
    db.run("SET TimeZone = 'Asia/Tokyo'; SET lock_timeout = '30s'; SELECT etl.reload('p')");
    assert_eq!(s.table("m"), [format!("1|{}|UTC", s.user)]);
}

#[test]
fn two_pipelines_that_refresh_one_view_at_once_both_show_in_it() {
    let s = Story::file(
        &format!("{KEYED}; CREATE TABLE u (LIKE t INCLUDING ALL); CREATE MATERIALIZED VIEW m AS TABLE t UNION TABLE u"),
        "",
    );
    s.run("SELECT etl.create_pipeline('q', etl.query($$SELECT 2 AS id, 'b' AS v$$), 'u')");
    s.run("SELECT etl.add_dashboard(name, 'both', '{id}', 'm') FROM etl.pipelines");
    s.put("id,v\n1,a\n").run("BEGIN; SELECT etl.reload('p')");
    let second = s.connect().spawn("SELECT etl.reload('q')").blocked();
    s.run("COMMIT");
    second.join().unwrap();
    assert_eq!(s.table("m"), ["1|a", "2|b"]);
}

#[test]
fn a_dashboard_that_cannot_work_is_refused_and_goes_with_its_pipeline() {
    let s = story("SELECT 1");
    assert_eq!(s.table("etl.dashboards"), ["p|sales|{id,V}|public.m"]);
    s.error("SELECT etl.add_dashboard('p', 'sales', '{id}')").is("42710");
    s.error("SELECT etl.add_dashboard('p', 'x', '{id}', 't')").is("22023").says(&["not a materialized view"]);
    s.error("SELECT etl.add_dashboard('p', 'x', '{id,NULL}')").is("22023").says(&["fields"]);
    s.error("SELECT etl.drop_dashboard('p', 'x')").is("42704");
    let ana = s.role("ana", &["etl_user"]);
    ana.run("SELECT etl.create_pipeline('q', etl.query('SELECT 1 AS id'), 'q', key => '{id}')");
    ana.error("SELECT etl.add_dashboard('q', 'x', '{id}', 'm')").is("42501");
    assert_eq!(ana.table("etl.dashboards"), [""; 0]);
    s.run("SELECT etl.drop_pipeline('p')");
    assert_eq!(s.count("etl._dashboards"), 0);
}

#[test]
fn a_dashboard_needs_no_fields() {
    let s = Story::file(&format!("{KEYED}; CREATE MATERIALIZED VIEW m AS SELECT count(*) FROM t"), "");
    s.run("SELECT etl.add_dashboard('p', 'sales', refresh => 'm')");
    s.put("id,v\n1,a\n").reload();
    assert_eq!(s.table("m"), ["1"]);
}
