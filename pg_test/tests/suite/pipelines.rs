//! Making, changing and running pipelines, and the records of their runs.

use pg_test::quote;
use postgres::fallible_iterator::FallibleIterator;

use crate::story::*;

#[test]
fn a_run_returns_the_contracts_columns_and_is_recorded() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,v\n1,a\n2,b\n");
    assert_eq!(
        s.rows("SELECT json_object_keys(row_to_json(r)) FROM etl.reload('p') r").join(" "),
        "run_id status files rows_read inserted updated unchanged deleted stale duplicates rejected version duration"
    );
    s.put("id,v\n1,a\n2,c\n3,d\n");
    assert_eq!(s.one("SELECT version, duration > '0' FROM etl.reload('p')"), "2|t");
    assert_eq!(s.one("SELECT status, files, version FROM etl.reload('p')"), "skipped|0|NULL");
    assert_eq!(
        s.rows("SELECT pipeline, status, inserted, updated, unchanged, error, started_at < now() FROM etl.runs ORDER BY run_id"),
        ["p|loaded|2|0|0|NULL|t", "p|loaded|1|1|1|NULL|t", "p|skipped|0|0|0|NULL|t"]
    );
    assert_eq!(
        s.rows(
            "SELECT v.target::text::regclass, v.version, v.inserted, v.updated, r.rows_read \
             FROM etl.versions v JOIN etl.runs r USING (run_id) ORDER BY 2"
        ),
        ["t|1|2|0|2", "t|2|1|1|3"]
    );
}

#[test]
fn expanding_the_result_runs_once() {
    let s = Story::file(KEYED, "");
    s.put("id,v\n1,a\n").run("SELECT (etl.reload('p')).*");
    assert_eq!(s.rows("SELECT status FROM etl.runs"), ["loaded"]);
}

#[test]
fn a_failed_run_is_recorded_although_it_rolled_back() {
    let s = Story::file(KEYED, "");
    s.put("id,v\nx,a\n").fails();
    assert_eq!(s.rows("SELECT pipeline, status, error LIKE '%id%' FROM etl.runs"), ["p|failed|t"]);
    s.run("BEGIN");
    s.error("SELECT etl.reload('p')").is("ET202");
    s.run("ROLLBACK");
    s.error(format!("SELECT etl.load({}, 't')", s.path())).is("ET202");
    assert_eq!(s.count("etl.runs WHERE status = 'failed'"), 3);
}

#[test]
fn the_end_of_each_run_is_announced_with_nothing_but_its_id_and_status() {
    let s = Story::file(KEYED, "");
    let listener = s.connect();
    listener.run("LISTEN etl_runs");
    s.put("id,v\n1,a\n").reload();
    s.put("id,v\nx,a\n").fails();
    for run in s.rows("SELECT jsonb_build_object('run_id', run_id, 'status', status) FROM etl.runs ORDER BY run_id") {
        let heard = listener.client().notifications().timeout_iter(std::time::Duration::from_secs(60)).next().unwrap();
        assert_eq!(s.one(format!("SELECT {}::jsonb", quote(heard.expect("a notification").payload()))), run);
    }
    assert_eq!(s.count("etl.runs"), 2);
}

#[test]
fn a_dry_run_counts_and_leaves_no_trace() {
    let s = Story::file(NO_TABLE, BY_ID);
    let before = s.state();
    assert_eq!(s.put("id,v\n1,a\n2,b\n").reload_with("dry_run => true"), "2 inserted");
    assert_eq!((s.state(), s.count("etl.runs")), (before, 0));
    s.reload();
    let before = s.state();
    assert_eq!(s.put("id,v,w\n1,z,\n3,c,1\n").reload_with("dry_run => true"), "1 inserted, 1 updated");
    assert_eq!((s.state(), s.count("etl.runs")), (before, 1));
    assert_eq!(s.reload(), "1 inserted, 1 updated");
}

#[test]
fn load_needs_no_pipeline_and_keeps_no_ledger() {
    let s = Story::new("CREATE SCHEMA \"Sales Dept\"");
    s.put("id,v\n1,a\n");
    let load = format!("etl.load({}, '\"Sales Dept\".Leads', key => '{{id}}')", s.path());
    assert_eq!([counts(&s, &load), counts(&s, &load)], ["1 inserted", "1 unchanged"]);
    assert_eq!(s.table("\"Sales Dept\".leads"), ["1|a"]);
    assert_eq!([s.count("etl.pipelines"), s.count("etl.loaded_files"), s.count("etl.runs")], [0, 0, 2]);
}

#[test]
fn load_takes_a_temporary_target_and_a_pipeline_does_not() {
    for kind in ["TEMP", "UNLOGGED"] {
        let s = Story::new(&KEYED.replace("TABLE", &format!("{kind} TABLE")));
        s.put("id,v\n1,a\n").refused(&s.path(), "").is("ET301").says(&[kind]);
        s.run(format!("SELECT etl.load({}, 't')", s.path()));
        assert_eq!(s.t(), ["1|a"]);
    }
}

#[test]
fn altering_changes_only_what_is_named_and_keeps_the_ledger() {
    let s = Story::file(TIMED, "order_by => 'at'");
    s.put("id,v,at\n1,a,5\n").reload();
    s.run("SELECT etl.alter_pipeline('p', on_empty => 'fail')");
    s.fails().is("ET105");
    assert_eq!(s.put("id,v,at\n1,b,4\n").reload(), "1 stale");
    s.run("SELECT etl.alter_pipeline('p', reset => '{on_empty,order_by}')");
    assert_eq!(s.reload(), "skipped");
    assert_eq!(s.put("id,v,at\n1,c,3\n").reload(), "1 updated");
    s.error("SELECT etl.alter_pipeline('p', reset => '{colour}')").is("22023").says(&["colour"]);
}

#[test]
fn dropping_a_pipeline_keeps_its_target_and_forgets_its_files() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,v\n1,a\n").reload();
    s.error(Story::create(&s.path(), "")).is("42710").says(&["\"p\""]);
    s.run("SELECT etl.drop_pipeline('p')");
    assert_eq!((s.t(), s.count("etl.pipelines")), (vec!["1|a".to_owned()], 0));
    for call in ["reload('p')", "drop_pipeline('p')", "alter_pipeline('p', mode => 'append')", "skip_file('p', 'a')"] {
        s.error(format!("SELECT etl.{call}")).is("42704").says(&["\"p\""]);
    }
    s.pipeline(&s.path(), "");
    assert_eq!(s.reload(), "1 unchanged");
}

#[test]
fn on_empty_reuse_applies_the_last_fetch_again() {
    let s = Story::folder(KEYED, "", "on_empty => 'reuse'");
    s.add("a.csv", "id,v\n1,a\n").reload();
    s.add("b.csv", "id,v\n2,b\n").reload();
    s.folder.remove("b.csv");
    s.run("UPDATE t SET v = 'edited'");
    assert_eq!(s.reload(), "1 updated");
    assert_eq!(s.t(), ["1|edited", "2|b"]);
}

#[test]
fn an_argument_that_makes_no_sense_is_refused_by_name() {
    let s = Story::new(TIMED);
    s.put("id,v,at\n1,a,1\n");
    for (options, word) in [
        ("mode => 'merge'", "upsert"),
        ("on_empty => 'x'", "on_empty"),
        ("on_new_column => 'x'", "on_new_column"),
        ("key_match => 'x'", "key_match"),
        ("timezone => 'Mars/Olympus'", "Mars/Olympus"),
        ("max_delete => 2", "max_delete"),
        ("max_rejects => -1", "max_rejects"),
        ("keep_versions => -1", "keep_versions"),
        ("mode => 'replace_partitions'", "partition_by"),
        ("mode => 'append', on_missing => 'delete'", "on_missing"),
    ] {
        s.refused(&s.path(), options).is("22023").says(&[word]);
    }
    for (files, word) in [
        ("import => 'x'", "import"),
        ("pick => 'x'", "pick"),
        ("based_on => 'x'", "based_on"),
        ("batch_size => 0", "batch_size"),
        ("pattern => '('", "pattern"),
        ("name_format => 'YYYY'", "name_format"),
    ] {
        s.refused(&s.files(files), "").is("22023").says(&[word]);
    }
    for options in ["key => '{nope}'", "order_by => 'nope'", "delete_marker => 'nope'"] {
        s.refused(&s.path(), options).says(&["nope"]);
    }
}

#[test]
fn a_pipeline_starts_afresh_if_its_target_was_dropped() {
    let s = Story::folder(NO_TABLE, "", BY_ID);
    s.add("a.csv", "id,v\n1,a\n").reload();
    s.run("DROP TABLE t");
    assert_eq!(s.add("b.csv", "id,v\n2,b\n").reload(), "2 inserted");
    assert_eq!(s.t(), ["1|a", "2|b"]);
}

#[test]
fn a_pipeline_that_is_altered_after_the_drop_of_its_target_still_starts_afresh() {
    let s = Story::file(KEYED, BY_ID);
    s.put("id,v\n1,a\n").reload();
    for remade in [KEYED, NO_TABLE] {
        s.run(format!("DROP TABLE t; {remade}; SELECT etl.alter_pipeline('p', max_rejects => 1)"));
        assert_eq!((s.reload(), s.t()), ("1 inserted".into(), vec!["1|a".into()]));
    }
    s.run("SELECT etl.alter_pipeline('p', target => 'other')");
    assert_eq!((s.reload(), s.table("other")), ("1 inserted".into(), vec!["1|a".into()]));
}

#[test]
fn a_pipeline_warns_if_its_target_was_emptied() {
    let s = Story::file(KEYED, "");
    s.put("id,v\n1,a\n").reload();
    s.run("TRUNCATE t");
    assert_eq!(s.reload(), "skipped");
    s.noticed("empt");
}

#[test]
fn results_do_not_depend_on_the_callers_settings() {
    let s = Story::file(
        "CREATE TABLE t (id int PRIMARY KEY, day date, at timestamptz, x float8)",
        "timezone => 'Europe/Paris'",
    );
    s.put("id,day,at,x\n1,2025-03-04,2025-07-01 12:00,0.1234567890123456\n2,2025-12-31,2025-01-01T00:00:00Z,1\n");
    let odd = s.connect();
    odd.run("CREATE SCHEMA mine; CREATE TABLE mine.t (LIKE t); SET search_path = mine");
    odd.run("SET TimeZone = 'Asia/Tokyo'; SET DateStyle = 'German, DMY'; SET extra_float_digits = -5");
    assert_eq!(counts(&odd, "etl.reload('p')"), "2 inserted");
    assert_eq!(odd.rows("SHOW TimeZone; SHOW search_path; TABLE mine.t"), ["Asia/Tokyo", "mine"]);
    assert_eq!(
        s.t(),
        ["1|2025-03-04|2025-07-01 10:00:00+00|0.1234567890123456", "2|2025-12-31|2025-01-01 00:00:00+00|1"]
    );
}

#[test]
fn names_and_values_stay_text() {
    let s = Story::new(r#"CREATE TABLE "it's ""t""; --" ("k'%s" int PRIMARY KEY, "select" text)"#);
    let path = s.folder.write("o'brien %s.csv", "k'%s,select\n1,'); DROP TABLE x; --\\.\n");
    s.run(format!(r#"SELECT etl.create_pipeline('a''b "c"', {}, '"it''s ""t""; --"')"#, quote(&path)));
    assert_eq!(counts(&s, r#"etl.reload('a''b "c"')"#), "1 inserted");
    assert_eq!(s.table(r#""it's ""t""; --""#), [r"1|'); DROP TABLE x; --\."]);
}

#[test]
fn all_state_survives_a_dump_and_restore() {
    let s = Story::folder(NO_TABLE, "", "");
    s.add("a.csv", "id,v\n1,a\n").reload();
    let (dump, other) = (s.folder.path(".dump"), s.cluster().bare_database());
    assert!(s.command("pg_dump").args(["-f", &dump]).status().unwrap().success());
    let restore = other.command("psql").args(["-Xq", "-v", "ON_ERROR_STOP=1", "-f", &dump]).output().unwrap();
    assert!(restore.status.success(), "{}", String::from_utf8_lossy(&restore.stderr));
    for view in ["etl.pipelines", "etl.loaded_files", "etl.runs", "etl.versions"] {
        assert_eq!(other.table(view), s.table(view));
    }
    assert_eq!(counts(&other, "etl.reload('p')"), "skipped");
    s.add("b.csv", "id,v,w\n2.5,b,c\n");
    assert_eq!(other.one("SELECT inserted, version FROM etl.reload('p')"), "1|2");
    assert_eq!(other.table("t"), ["1|a|NULL", "2.5|b|c"]);
}
