//! Keys, and the write modes.

use crate::story::*;

at_both_sizes! {
    fn upsert_adds_new_keys_replaces_known_ones_and_keeps_the_rest(n) {
        let s = Story::file(&format!("{KEYED}; INSERT INTO t VALUES (0, 'other')"), "");
        assert_eq!(s.put(plain(n, &[(1, "red")])).reload(), format!("{n} inserted"));
        for (v, stored) in [("blue", "blue"), ("", "NULL")] {
            assert_eq!(s.put(plain(n, &[(1, v)])).reload(), format!("1 updated, {} unchanged", n - 1));
            assert_eq!(s.rows("SELECT v FROM t ORDER BY id LIMIT 3"), ["other", stored, "same"]);
        }
    }

    fn the_later_line_wins_on_a_first_load(n) {
        for table in [NO_TABLE, KEYED] {
            let s = Story::file(table, BY_ID);
            assert_eq!(s.put(plain(n, &[(7, "old")]) + "7,new\n").reload(), format!("{n} inserted, 1 duplicates"));
            assert_eq!(s.rows("SELECT v FROM t WHERE id = 7"), ["new"]);
        }
    }

    fn a_later_unchanged_line_beats_an_earlier_changed_one(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        s.put(plain(n, &[(1, "early")]) + "1,same\n2,late\n3,same\n");
        assert_eq!(s.reload(), format!("1 updated, {} unchanged, 3 duplicates", n - 1));
        assert_eq!(s.rows("SELECT * FROM t WHERE v <> 'same'"), ["2|late"]);
    }

    fn the_greatest_order_by_wins_then_the_later_file_then_the_later_line(n) {
        let s = Story::folder(TIMED, "", "order_by => 'at'");
        s.add("z.csv", csv("id,v,at", n, |id| format!("{id},first,10")) + "3,line,10\n");
        s.add("a.csv", "id,v,at\n1,lesser,9\n2,file,10\n4,undated,\n");
        assert_eq!(s.reload(), format!("{n} inserted, 4 duplicates"));
        assert_eq!(s.rows("SELECT v FROM t ORDER BY id LIMIT 4"), ["first", "file", "line", "first"]);
    }

    fn keys_compare_as_their_types_do_column_by_column(n) {
        let s = Story::file("CREATE TABLE t (a text, b text, x numeric, v text, PRIMARY KEY (a, b, x))", "");
        let bulk = csv("a,b,x,v", n, |id| format!("z,z,{id},same"));
        assert_eq!(s.put(format!("{bulk}ab,c,1,one\na,bc,1.0,lost\na,bc,1.00,two\n")).reload(), format!("{} inserted, 1 duplicates", n + 2));
        s.put(format!("{bulk}a,bc,1.0,lost\na,bc,1.00,two\nab,c,1.000,three\nAB,c,1,four\n")).reload();
        assert_eq!(s.rows("SELECT a, b, v FROM t WHERE a <> 'z' ORDER BY 1"), ["AB|c|four", "a|bc|two", "ab|c|three"]);
    }

    fn a_key_of_a_type_that_ignores_case_is_one_key(n) {
        let s = Story::file("CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, v text)", "");
        s.put(plain(n, &[]) + "Ann,a\nANN,b\n").reload();
        s.put(plain(n, &[]) + "ann,c\nANN,b\n").reload();
        assert_eq!(s.rows("SELECT v FROM t WHERE id = 'ann'"), ["b"]);
    }

    fn insert_new_leaves_known_keys_alone(n) {
        let s = Story::file(KEYED, "mode => 'insert_new'");
        s.put(plain(n, &[])).reload();
        assert_eq!(s.put(plain(n + 1, &[(1, "new"), (n + 1, "new")])).reload(), format!("1 inserted, {n} unchanged"));
        assert_eq!(s.rows("SELECT id FROM t WHERE v = 'new'"), [(n + 1).to_string()]);
    }

    fn append_keeps_every_version_and_identical_twins(n) {
        let s = Story::folder(NO_TABLE, "", "mode => 'append'");
        s.add("a.csv", plain(n, &[]) + "1,same\n").reload();
        assert_eq!(s.add("b.csv", plain(n, &[(1, "new")])).reload(), format!("{n} inserted"));
        assert_eq!(s.rows("SELECT v FROM t WHERE id = 1 ORDER BY v"), ["new", "same", "same"]);
    }

    fn replace_writes_only_the_differences(n) {
        let s = Story::file(KEYED, "mode => 'replace'");
        s.put(plain(n, &[]) + "0,gone\n").reload();
        let place = s.one("SELECT ctid, xmin FROM t WHERE id = 2");
        s.put(plain(n, &[]) + "oops,bad\n").fails().is("ET202");
        assert_eq!(s.put(plain(n + 1, &[(1, "new")])).reload(), format!("1 inserted, 1 updated, {} unchanged, 1 deleted", n - 1));
        assert_eq!(s.rows("SELECT * FROM t ORDER BY id LIMIT 2"), ["1|new", "2|same"]);
        assert_eq!(s.one("SELECT ctid, xmin FROM t WHERE id = 2"), place);
    }

    fn replace_without_a_key_counts_twins(n) {
        let s = Story::file(KEYLESS, "mode => 'replace'");
        s.put(plain(n, &[]) + "1,same\n1,same\n,x\n").reload();
        assert_eq!(s.put(plain(n, &[]) + "1,same\n2,same\n,x\n").reload(), format!("1 inserted, {} unchanged, 1 deleted", n + 2));
        assert_eq!(s.rows("SELECT id, count(*) FROM t GROUP BY 1 HAVING count(*) > 1 OR id IS NULL ORDER BY 1"), ["1|2", "2|2", "NULL|1"]);
    }

    fn loaded_at_and_file_column_never_make_a_row_count_as_changed(n) {
        let s = Story::folder(NO_TABLE, "", "key => '{id}', loaded_at => 'stamp', file_column => 'source'");
        s.add("a.csv", plain(n, &[])).reload();
        assert_eq!(s.add("b.csv", plain(n, &[(1, "new")])).reload(), format!("1 updated, {} unchanged", n - 1));
        assert_eq!(
            s.rows("SELECT source, count(*) FROM t WHERE stamp BETWEEN now() - interval '1 hour' AND now() GROUP BY stamp, source ORDER BY stamp"),
            [format!("a.csv|{}", n - 1), "b.csv|1".into()]
        );
    }
}

#[test]
fn a_null_in_a_key_is_refused_unless_null_keys() {
    for table in [NO_TABLE, "CREATE TABLE t (shop text, aisle text, n int, UNIQUE NULLS NOT DISTINCT (shop, aisle))"] {
        let s = Story::file(table, "key => '{shop,aisle}'");
        s.put("shop,aisle,n\nnorth,,4\n").fails().is("ET202").says(&["aisle", "line 2", "null_keys"]);
        s.run("SELECT etl.alter_pipeline('p', null_keys => true)");
        s.reload();
        assert_eq!(
            s.put("shop,aisle,n\nnorth,,5\nnorth,,6\nnorth,\"\",7\n").reload(),
            "1 inserted, 1 updated, 1 duplicates"
        );
        assert_eq!(s.rows("SELECT * FROM t ORDER BY n"), ["north|NULL|6", "north||7"]);
    }
}

#[test]
fn a_target_with_no_unique_index_on_the_key_is_refused_with_the_statement_that_adds_one() {
    let s = Story::new(&format!("{KEYLESS}; CREATE INDEX ON t (id); CREATE UNIQUE INDEX ON t (id) WHERE v = 'x'"));
    let failure = s.put("id,v\n1,a\n").refused(&s.path(), BY_ID);
    let statement = &failure.hint[failure.is("ET301").hint.find("CREATE UNIQUE INDEX").expect("the statement")..];
    s.run(&statement[..=statement.rfind(')').unwrap()]);
    s.pipeline(&s.path(), BY_ID);
    assert_eq!(s.reload(), "1 inserted");
}

#[test]
fn a_key_may_be_another_unique_column_than_the_primary_key() {
    let s = Story::file("CREATE TABLE t (no serial PRIMARY KEY, email text UNIQUE, v text)", "key => '{email}'");
    s.put("email,v\na@a.test,old\n").reload();
    s.put("email,v\na@a.test,new\n").reload();
    assert_eq!(s.t(), ["1|a@a.test|new"]);
}

#[test]
fn a_table_of_nothing_but_its_key_is_upserted() {
    let s = Story::file("CREATE TABLE t (id int PRIMARY KEY)", "");
    s.put("id\n1\n").reload();
    assert_eq!(s.put("id\n1\n2\n").reload(), "1 inserted, 1 unchanged");
    assert_eq!(s.t(), ["1", "2"]);
}

#[test]
fn key_match_says_which_spellings_are_one_key() {
    for (key_match, left) in [
        ("exact", &["1", "2", "3", "4"][..]),
        ("ignore_case", &["2", "3", "4"]),
        ("ignore_space", &["2", "3", "4"][..]),
        ("ignore_case_and_space", &["4"]),
    ] {
        let s = Story::file(NO_TABLE, &format!("key => '{{name}}', key_match => '{key_match}'"));
        s.put("name,n\nAnn,1\n").reload();
        s.put("name,n\nANN,2\nAnn ,3\n").reload();
        s.put("name,n\n  ann,4\n").reload();
        assert_eq!(s.rows("SELECT n FROM t ORDER BY n"), left, "with {key_match}");
    }
}

#[test]
fn six_snapshots_at_one_path_merge_alike_from_a_file_and_a_url() {
    let region = |id: usize, renamed: usize| {
        format!("{id},{:02},NA,\"Region {id}{}\"", id % 20, if id <= renamed { ", new" } else { "" })
    };
    let snapshot = |rows, renamed| csv("\"id\",\"local_code\",\"continent\",\"name\"", rows, |id| region(id, renamed));
    let (s, http) = (Story::file(NO_TABLE, BY_ID), pg_test::Http::start());
    s.run(format!("SELECT etl.create_pipeline('web', '{}', 'from_web', {BY_ID})", http.url("/regions.csv")));
    for (file, expected) in [
        (snapshot(100, 0), "100 inserted"),
        (snapshot(112, 38), "12 inserted, 38 updated, 62 unchanged"),
        (snapshot(116, 45), "4 inserted, 7 updated, 105 unchanged"),
        (snapshot(0, 0), "loaded"),
        (snapshot(116, 45), "116 unchanged"),
        (snapshot(90, 50), "5 updated, 85 unchanged"),
    ] {
        http.file("/regions.csv", &file);
        assert_eq!([s.put(file).reload(), counts(&s, "etl.reload('web')")], [expected; 2]);
    }
    assert_eq!((s.count("t"), &s.t()[1]), (116, &"2|02|NA|Region 2, new".to_owned()));
    assert_eq!(s.table("from_web"), s.t());
}
