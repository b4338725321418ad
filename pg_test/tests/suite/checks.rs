//! Checks, rejected rows and files that are set aside.

use crate::story::*;

const SCORED: &str = "CREATE TABLE t (id int PRIMARY KEY, email text, score int)";

fn scored(rows: usize, more: &str) -> String {
    csv("id,email,score", rows, |id| format!("{id},{id}@a.test,1")) + more
}

fn check(s: &Story, rule: &str) {
    s.run(format!("SELECT etl.add_check('p', 'my_rule', {rule})"));
}

at_both_sizes! {
    fn each_rule_stops_a_run_and_shows_the_evidence(n) {
        let limit = (n + 1).to_string();
        for (rule, more, evidence) in [
            ("not_null => '{email}'", "-7,,1\n-8,,1\n", &["email", "2", "-7"][..]),
            ("condition => 'score >= 0'", "-7,a,-5\n-8,b,-6\n", &["score >= 0", "2", "-7"]),
            ("unique_columns => '{email}'", "-7,1@a.test,1\n", &["1@a.test"]),
            (&format!("max_rows => {n}"), "-7,a,1\n", &[&limit]),
            ("query => 'SELECT id FROM t WHERE score > 50'", "-7,a,51\n", &["-7"]),
        ] {
            let s = Story::file(SCORED, "");
            check(&s, rule);
            s.put(scored(n, more)).fails().is("ET303").says(&["my_rule"]).says(evidence);
            assert_eq!(s.put(scored(n, "")).reload(), format!("{n} inserted"));
            s.put(scored(n, more)).fails().is("ET303");
        }
    }

    fn a_row_rule_also_judges_rows_that_are_stored_already(n) {
        let s = Story::file(SCORED, "");
        s.put(scored(n, "0,a,-1\n")).reload();
        check(&s, "condition => 'score >= 0'");
        s.put(scored(n + 1, "0,a,-1\n")).fails().is("ET303");
    }

    fn a_rule_that_rejects_sends_the_row_to_rejects(n) {
        let s = Story::file(SCORED, "max_rejects => 5");
        check(&s, "action => 'reject', condition => 'score >= 0'");
        assert_eq!(s.put(scored(n, "0,bad@a.test,-1\n")).reload(), format!("{n} inserted, 1 rejected"));
        assert_eq!(
            s.rows("SELECT pipeline, file, line, reason LIKE '%my_rule%', raw::text LIKE '%bad@a.test%' FROM etl.rejects"),
            [format!("p|data.csv|{}|t|t", n + 2)]
        );
        assert_eq!(s.count("t WHERE id = 0"), 0);
    }

    fn max_rejects_tolerates_that_many_bad_rows_and_no_more(n) {
        let s = Story::file(SCORED, "max_rejects => 3");
        let bad = "-1,a,high\n-2,b,1,extra\n,c,1\n";
        s.put(scored(n, &format!("{bad}-4,d,low\n"))).fails().is("ET202").says(&["max_rejects", "data.csv"]);
        assert_eq!(s.put(scored(n, bad)).reload(), format!("{n} inserted, 3 rejected"));
        assert_eq!(
            s.rows(format!("SELECT line - {n}, raw FROM etl.rejects WHERE run_id = {} AND reason <> '' ORDER BY 1", s.last_run())),
            ["2|-1,a,high", "3|-2,b,1,extra", "4|,c,1"]
        );
        assert_eq!((s.reload(), s.count("t")), ("skipped".into(), n));
    }

    fn a_bad_file_is_set_aside_whole_until_it_changes(n) {
        let s = Story::folder(KEYED, "", "on_bad_file => 'set_aside'");
        s.add("a.csv", "id,v\n-1,a\n").add("b.csv", plain(n, &[]) + "oops,bad\n").add("c.csv", "id,v\n-2,c\n");
        assert_eq!(s.one("SELECT inserted FROM etl.reload('p')"), "2");
        s.noticed("b.csv");
        assert_eq!((s.reload(), s.t()), ("skipped".into(), vec!["-2|c".to_owned(), "-1|a".into()]));
        assert_eq!(s.add("b.csv", plain(n, &[])).reload(), format!("{n} inserted"));
    }
}

#[test]
fn required_columns_judges_each_file() {
    let s = Story::folder(SCORED, "", "");
    check(&s, "required_columns => '{email,score}'");
    s.add("a.csv", "id,Email,score\n1,,\n").add("b.csv", "id,email\n2,b\n");
    s.fails().is("ET303").says(&["my_rule", "score", "b.csv"]);
    assert_eq!(s.add("b.csv", "id,email,score\n2,b,1\n").reload(), "2 inserted");
}

#[test]
fn table_rules_judge_the_table_as_it_would_be() {
    let s = Story::file(SCORED, "");
    check(&s, "min_rows => 3");
    s.put(scored(2, "")).fails().is("ET303").says(&["my_rule", "2", "3"]);
    s.put(scored(3, "")).reload();
    s.run("SELECT etl.add_check('p', 'one_each', unique_columns => '{email}')");
    s.put("id,email,score\n4,1@a.test,1\n").fails().is("ET303").says(&["one_each"]);
    assert_eq!(s.put("id,email,score\n4,1@a.test,1\n1,moved,1\n").reload(), "1 inserted, 1 updated");
}

#[test]
fn a_rule_that_warns_lets_the_rows_in() {
    let s = Story::file(SCORED, "");
    check(&s, "action => 'warn', condition => 'score >= 0'");
    s.put(scored(0, "1,a,-1\n")).reload();
    s.noticed("my_rule");
    assert_eq!(s.t(), ["1|a|-1"]);
}

#[test]
fn a_dropped_check_no_longer_applies_and_force_does_not_lift_one() {
    let s = Story::file(SCORED, "");
    check(&s, "max_rows => 1");
    s.put(scored(2, "")).fails_with("force => true").is("ET303");
    s.fails_with("dry_run => true").is("ET303");
    s.run("SELECT etl.drop_check('p', 'my_rule')");
    assert_eq!(s.reload(), "2 inserted");
    s.error("SELECT etl.drop_check('p', 'my_rule')").is("42704");
}

#[test]
fn a_check_takes_exactly_one_rule_that_suits_its_action() {
    let s = Story::file(SCORED, "");
    for rule in [
        "action => 'fail'",
        "min_rows => 1, max_rows => 2",
        "action => 'reject', min_rows => 1",
        "action => 'x', min_rows => 1",
    ] {
        s.error(format!("SELECT etl.add_check('p', 'my_rule', {rule})")).is("22023");
    }
    check(&s, "min_rows => 1");
    s.error("SELECT etl.add_check('p', 'my_rule', max_rows => 1)").is("42710");
}

#[test]
fn nobody_sees_rows_while_they_are_being_checked() {
    let s = Story::file(SCORED, "");
    check(&s, "query => 'SELECT id FROM t WHERE pg_advisory_xact_lock(1)::text = '''''");
    let other = s.connect();
    other.run("SELECT pg_advisory_lock(1)");
    let reload = s.put(scored(3, "")).spawn("SELECT etl.reload('p')").blocked();
    assert_eq!(other.one("SELECT count(*) FROM t"), "0");
    other.run("SELECT pg_advisory_unlock(1)");
    reload.join().unwrap_err().is("ET303");
    assert_eq!(s.count("t"), 0);
}

#[test]
fn a_mistyped_check_is_pointed_out_when_it_is_added() {
    let s = Story::file(KEYED, "");
    for (name, rule) in [("a", "condition => 'w > 0'"), ("b", "not_null => '{w}'"), ("c", "query => 'SELECT w FROM t'")]
    {
        s.run(format!("SELECT etl.add_check('p', '{name}', {rule})"));
        s.notices()[0].says(&["would fail every run", "\"w\""]);
    }
    s.run("SELECT etl.add_check('p', 'd', condition => 'id > 0')");
    assert!(s.notices().is_empty());
}

#[test]
fn a_mistake_in_the_sql_of_a_check_names_the_check_though_the_table_is_yet_to_come() {
    for (broken, mistyped) in
        [("condition => 'id >'", "condition => 'w > 0'"), ("query => 'SELEC 1'", "query => 'SELECT w FROM t'")]
    {
        let s = Story::file(NO_TABLE, BY_ID);
        s.error(format!("SELECT etl.add_check('p', 'c', {broken})")).is("42601").says(&["check \"c\""]);
        s.run(format!("SELECT etl.add_check('p', 'c', {mistyped})"));
        s.put("id,v\n1,a\n").fails().is("42703").says(&["check \"c\" cannot run", "\"w\""]);
    }
}
