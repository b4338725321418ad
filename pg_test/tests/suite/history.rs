//! What a run did, the table as it was, and undo.

use crate::story::*;

fn changes(s: &Story, run: &str) -> Vec<String> {
    s.rows(format!("SELECT change, old, new FROM etl.changes(NULL::t, {run}) ORDER BY 1, 2, 3"))
}

fn as_of(s: &Story, version: u32) -> Vec<String> {
    s.table(&format!("etl.as_of(NULL::t, {version})"))
}

fn undo(run: &str) -> String {
    format!("SELECT etl.undo({run})")
}

at_both_sizes! {
    fn each_version_can_be_read_back_and_undone(n) {
        let s = Story::file(KEYED, "on_missing => 'delete'");
        s.put(plain(n, &[])).reload();
        let (first, one) = (s.last_run(), s.t());
        s.put(plain(n - 1, &[(1, "new")]) + "0,added\n").reload();
        let (second, two) = (s.last_run(), s.t());
        assert_eq!(
            changes(&s, &second),
            [format!("delete|({n},same)|NULL"), "insert|NULL|(0,added)".into(), "update|(1,same)|(1,new)".into()]
        );
        assert_eq!(s.count(&format!("etl.changes(NULL::t, {first}) WHERE change = 'insert' AND (new).v = 'same'")), n);
        assert_eq!([as_of(&s, 1), as_of(&s, 2)], [one.clone(), two.clone()]);

        s.run(undo(&second));
        assert_eq!(s.one("SELECT max(version) FROM etl.versions"), "3");
        assert_eq!([s.t(), as_of(&s, 2)], [one, two]);
        assert_eq!(s.reload(), "skipped");
        assert_eq!(s.put(plain(n, &[(1, "mended")])).reload(), format!("1 updated, {} unchanged", n - 1));
    }

    fn undoing_a_first_load_leaves_the_table_empty(n) {
        let s = Story::file(NO_TABLE, BY_ID);
        s.put(plain(n, &[])).reload();
        s.run(undo(&s.last_run()));
        assert_eq!(s.count("t"), 0);
    }

    fn undoing_a_first_load_is_refused_if_someone_changed_its_rows(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        let run = s.last_run();
        s.run("UPDATE t SET v = 'theirs' WHERE id = 1");
        s.error(undo(&run)).is("ET304");
        assert_eq!(s.count("t"), n);
    }

    fn undoing_a_first_load_never_takes_rows_that_others_added(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        let run = s.last_run();
        s.run("INSERT INTO t VALUES (0, 'theirs')");
        s.run(undo(&run));
        assert_eq!(s.t(), ["0|theirs"]);
    }

    fn undoing_an_append_removes_as_many_twins_as_it_added(n) {
        let s = Story::folder(KEYLESS, "", "");
        s.add("a.csv", "id,v\n1,same\n1,same\n").reload();
        s.add("b.csv", plain(n, &[])).reload();
        assert_eq!(as_of(&s, 1), ["1|same", "1|same"]);
        s.run(undo(&s.last_run()));
        assert_eq!(s.t(), ["1|same", "1|same"]);
    }
}

#[test]
fn undoing_an_earlier_run_makes_later_files_pending_again() {
    let s = Story::folder(KEYED, "", "");
    s.add("a.csv", "id,v\n1,a\n2,a\n").reload();
    s.add("b.csv", "id,v\n1,wrong\n2,wrong\n").reload();
    let wrong = s.last_run();
    s.add("c.csv", "id,v\n2,c\n3,c\n").reload();
    s.run(undo(&wrong));
    assert_eq!(s.t(), ["1|a", "2|a"]);
    assert_eq!(s.reload(), "1 inserted, 1 updated");
    assert_eq!(s.t(), ["1|a", "2|c", "3|c"]);
}

#[test]
fn undo_is_refused_only_if_someone_else_changed_those_rows() {
    for (theirs, left) in [
        ("UPDATE t SET v = 'theirs' WHERE id = 1", None),
        ("DELETE FROM t WHERE id = 1", None),
        ("INSERT INTO t VALUES (3, 'theirs')", None),
        ("UPDATE t SET v = 'theirs' WHERE id = 2", Some(["1|same", "2|theirs", "3|same"])),
    ] {
        let s = Story::file(KEYED, "on_missing => 'delete'");
        s.put(plain(3, &[])).reload();
        s.put(plain(2, &[(1, "new")])).reload();
        let run = s.last_run();
        s.run(theirs);
        let before = s.state();
        if let Some(left) = left {
            s.run(undo(&run));
            assert_eq!(s.t(), left);
        } else {
            s.error(undo(&run)).is("ET304");
            assert_eq!(s.state(), before);
        }
    }
}

#[test]
fn undo_forgets_a_delete_by_marker() {
    let s = Story::file(TIMED, "order_by => 'at', delete_marker => 'gone'");
    s.put("id,v,at,gone\n1,a,1,f\n2,a,1,f\n").reload();
    s.put("id,v,at,gone\n1,,9,t\n3,,9,t\n").reload();
    s.run(undo(&s.last_run()));
    s.put("id,v,at,gone\n1,b,2,f\n3,b,2,f\n").reload();
    assert_eq!(s.t(), ["1|b|2", "2|a|1", "3|b|2"]);
}

#[test]
fn undo_restores_identity_and_generated_columns() {
    let s = Story::file(
        "CREATE TABLE t (id int PRIMARY KEY, v text, no int GENERATED ALWAYS AS IDENTITY, \
         loud text GENERATED ALWAYS AS (upper(v)) STORED)",
        "mode => 'replace'",
    );
    s.put(plain(3, &[])).reload();
    let before = s.t();
    s.put(plain(2, &[(1, "new")])).reload();
    s.run(undo(&s.last_run()));
    assert_eq!(s.t(), before);
}

#[test]
fn history_outlives_a_new_or_widened_column() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,n\n1,1\n2,2\n").reload();
    s.put("id,n\n1,5\n").reload();
    let second = s.last_run();
    s.put("id,n,w\n2,2.5,x\n").reload();
    assert_eq!(as_of(&s, 1), ["1|1|NULL", "2|2|NULL"]);
    s.run(undo(&second));
    assert_eq!(s.t(), ["1|1|NULL", "2|2|NULL"]);
}

#[test]
fn keep_versions_bounds_what_can_be_read_back() {
    let s = Story::file(KEYED, "keep_versions => 2");
    let runs = ["a", "b", "c", "d", "e"].map(|v| {
        s.put(format!("id,v\n1,{v}\n")).reload();
        s.last_run()
    });
    assert_eq!(as_of(&s, 4), ["1|d"]);
    assert_eq!(changes(&s, &runs[3]), ["update|(1,c)|(1,d)"]);
    s.error("SELECT * FROM etl.as_of(NULL::t, 1)").is("ET304").says(&["keep_versions"]);
    s.error(format!("SELECT * FROM etl.changes(NULL::t, {})", runs[1])).is("ET304");
    s.error(undo(&runs[1])).is("ET304");
    s.error("SELECT * FROM etl.as_of(NULL::t, 99)").is_one_of(&["42704", "ET304"]);
    s.error(undo("99999")).is("42704");
    assert_eq!(s.t(), ["1|e"]);
}

#[test]
fn a_load_with_no_pipeline_can_be_undone() {
    let s = Story::new(&format!("{KEYED}; INSERT INTO t VALUES (1, 'mine')"));
    s.put("id,v\n1,a\n2,b\n");
    s.run(undo(&s.one(format!("SELECT run_id FROM etl.load({}, 't')", s.path()))));
    assert_eq!(s.t(), ["1|mine"]);
}

#[test]
fn a_first_load_keeps_no_second_copy_of_the_table() {
    let s = Story::file(KEYED, "");
    let size = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relkind = 'r' AND relpersistence = 'p' \
                AND relnamespace <> 'pg_catalog'::regnamespace AND relname <> 't'";
    let before: u64 = s.one(size).parse().unwrap();
    let mut rng = pg_test::Rng::with_seed(1);
    let values: Vec<String> = (0..=LARGE).map(|_| (0..400).map(|_| rng.alphanumeric()).collect()).collect();
    s.put(csv("id,v", LARGE, |id| format!("{id},{}", values[id]))).reload();
    let grown = s.one(size).parse::<u64>().unwrap() - before;
    assert!(grown < s.one("SELECT pg_table_size('t') / 5").parse().unwrap(), "pg_etl's tables grew by {grown} bytes");
}

#[test]
fn undo_gives_a_key_its_old_spelling_back() {
    let s = Story::file(
        "CREATE TABLE t (id text, v text); CREATE UNIQUE INDEX ON t (lower(id))",
        "key => '{id}', key_match => 'ignore_case'",
    );
    s.put("id,v\nAnn,a\n").reload();
    assert_eq!(s.put("id,v\nANN,b\n").reload(), "1 updated");
    s.run(format!("SELECT etl.undo({})", s.last_run()));
    assert_eq!(s.t(), ["Ann|a"]);
}
