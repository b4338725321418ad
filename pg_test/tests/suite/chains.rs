//! `etl.schedule_after`.

use crate::schedules::*;
use crate::story::*;

/// A pipeline that copies the table `from` to a table of its own name.
fn copy(s: &Story, name: &str, from: &str) {
    s.run(format!("SELECT etl.create_pipeline('{name}', etl.query('TABLE {from}'), '{name}', key => '{{id}}')"));
    s.run(format!("SELECT etl.schedule_after('{name}', '{from}')"));
}

#[test]
fn a_new_version_runs_down_the_chain_and_a_run_without_one_starts_nothing() {
    let s = Story::file(NO_TABLE, BY_ID);
    copy(&s, "b", "t");
    copy(&s, "c", "b");
    schedule(&s, "p", "");
    for content in ["id,v\n1,a\n", "id,v\n1,a\n", "v,id\na,1\n"] {
        fell_due(&s, "p", "0");
        s.put(content).run(RUN_DUE);
    }
    assert_eq!(s.table("c"), ["1|a"]);
    assert_eq!(runs(&s, "p"), ["schedule loaded", "schedule skipped", "schedule loaded"]);
    assert_eq!([runs(&s, "b"), runs(&s, "c")], [["chain loaded"]; 2]);
    assert_eq!(s.rows("SELECT DISTINCT state FROM etl.status"), ["ok"]);
}

#[test]
fn only_a_committed_version_counts_and_several_make_one_run() {
    let s = Story::file(KEYED, "");
    copy(&s, "b", "t");
    s.put("id,v\n1,a\n").run("BEGIN; SELECT etl.reload('p'); ROLLBACK");
    s.reload_with("dry_run => true");
    assert_eq!(status(&s, "b", "next_run"), "NULL");
    s.reload();
    s.put("id,v\n2,b\n").run("BEGIN; SELECT etl.reload('p')");
    s.connect().run(RUN_DUE);
    s.run("COMMIT");
    assert_eq!(s.table("b"), ["1|a"]);
    s.put("id,v\n3,c\n").run(format!("SELECT etl.load({}, 't')", s.path()));
    s.run(RUN_DUE);
    assert_eq!(s.table("b"), ["1|a", "2|b", "3|c"]);
    assert_eq!(runs(&s, "b").len(), 2);
}

#[test]
fn a_watch_follows_a_table_that_is_dropped_and_made_again_or_renamed() {
    let s = Story::file(NO_TABLE, BY_ID);
    copy(&s, "b", "t");
    s.put("id,v\n1,a\n").reload();
    for (id, change) in [(2, "DROP TABLE t"), (3, "ALTER TABLE t RENAME TO u; CREATE VIEW t AS TABLE u")] {
        s.run(RUN_DUE);
        s.run(change);
        s.put(format!("id,v\n{id},a\n")).reload();
    }
    s.run(RUN_DUE);
    assert_eq!(s.table("b"), ["1|a", "2|a", "3|a"]);
    assert_eq!(s.one("SELECT watched FROM etl.schedules"), "{u}");
}

#[test]
fn a_cycle_is_refused_however_it_would_be_closed() {
    let s = Story::file(KEYED, "");
    copy(&s, "b", "t");
    copy(&s, "c", "b");
    for closing in ["schedule_after('p', 't')", "schedule_after('p', 'c')", "alter_pipeline('c', target => 't')"] {
        s.error(format!("SELECT etl.{closing}")).is("22023").says(&["cycle", "public.t"]);
    }
    s.run("SELECT etl.unschedule('c')");
    s.run("BEGIN; SELECT etl.schedule_after('p', 'c')");
    let other_half = s.connect().spawn("SELECT etl.schedule_after('c', 'b')").blocked();
    s.run("COMMIT");
    other_half.join().unwrap_err().says(&["cycle"]);
}

#[test]
fn what_can_never_get_a_version_or_may_not_be_read_cannot_be_watched() {
    let s = Story::new("CREATE TABLE secret (id int); CREATE VIEW v AS SELECT 1");
    let ana = s.role("ana", &["etl_user"]);
    ana.run("SELECT etl.create_pipeline('q', etl.query('SELECT 1 AS id'), 'q', key => '{id}')");
    for (table, code) in [("typo", "42P01"), ("v", "22023"), ("secret", "42501")] {
        ana.error(format!("SELECT etl.schedule_after('q', '{table}')")).is(code).says(&[table]);
    }
}
