//! Deleting by absence and by marker, and the guards on it.

use crate::story::*;

const MIRROR: &str = "on_missing => 'delete'";
const MARKED: &str = "order_by => 'at', delete_marker => 'gone'";

at_both_sizes! {
    fn keys_that_a_snapshot_no_longer_has_are_deleted(n) {
        let s = Story::file(KEYED, MIRROR);
        s.put(plain(n, &[])).reload();
        assert_eq!(s.put(plain(n - 2, &[(1, "new")])).reload(), format!("1 updated, {} unchanged, 2 deleted", n - 3));
        assert_eq!(s.one("SELECT count(*), max(id) FROM t"), format!("{0}|{0}", n - 2));
    }

    fn an_outage_that_leaves_only_the_header_is_refused(n) {
        for options in [MIRROR, "mode => 'replace'"] {
            let s = Story::file(KEYED, options);
            s.put(plain(n, &[])).reload();
            s.put("id,v\n").fails().is("ET302").says(&["force"]);
            assert_eq!(s.put(plain(n, &[])).reload(), "skipped");
            assert_eq!(s.put("id,v\n").reload_with("force => true"), format!("{n} deleted"));
            assert_eq!(s.count("t"), 0);
        }
    }

    fn a_marker_deletes_its_key(n) {
        let s = Story::file(KEYED, "delete_marker => 'gone'");
        let file = |first: &str| csv("id,v,gone", n, |id| if id == 1 { first.into() } else { format!("{id},same,") });
        assert_eq!(s.put(file("1,same,false") + "0,absent,true\n").reload(), format!("{n} inserted, 1 unchanged"));
        assert_eq!(s.put(file("1,same,true")).reload(), format!("{} unchanged, 1 deleted", n - 1));
        assert_eq!(s.one("SELECT min(id), count(*) FROM t"), format!("2|{}", n - 1));
    }

    fn a_rejected_rows_key_counts_as_present(n) {
        let s = Story::file(TIMED, "on_missing => 'delete', max_rejects => 1");
        let file = |rows, first: &str| csv("id,v,at", rows, |id| if id == 1 { first.into() } else { format!("{id},same,1") });
        s.put(file(n, "1,kept,1")).reload();
        assert_eq!(s.put(file(n - 1, "1,lost,oops")).reload(), format!("{} unchanged, 1 rejected, 1 deleted", n - 2));
        assert_eq!(s.put(file(n - 2, "oops,lost,1")).reload(), format!("{} unchanged, 1 rejected", n - 3));
        assert_eq!((s.count("t"), s.one("SELECT v FROM t WHERE id = 1")), (n - 1, "kept".into()));
    }

    fn a_soft_delete_stamps_once_and_a_return_clears_it(n) {
        let s = Story::file(NO_TABLE, "key => '{id}', on_missing => 'delete', soft_delete => 'deleted_at'");
        s.put(plain(n, &[])).reload();
        assert_eq!(s.put(plain(n - 1, &[])).reload(), format!("{} unchanged, 1 deleted", n - 1));
        let stamped = "SELECT id, v, deleted_at FROM t WHERE deleted_at <= now()";
        let once = s.one(stamped);
        assert!(once.starts_with(&format!("{n}|same|")));
        assert_eq!(s.put(plain(n - 1, &[(1, "new")])).reload(), format!("1 updated, {} unchanged", n - 2));
        assert_eq!(s.one(stamped), once);
        s.put(plain(n, &[])).reload();
        assert_eq!(s.count("t WHERE deleted_at IS NULL"), n);
    }
}

#[test]
fn max_delete_guards_tables_of_100_rows_or_more() {
    let s = Story::file(KEYED, MIRROR);
    s.put(plain(200, &[])).reload();
    s.put(plain(99, &[])).fails().is("ET302").says(&["101", "200", "max_delete", "force"]);
    assert_eq!(s.put(plain(100, &[])).reload(), "100 unchanged, 100 deleted");
    s.run("SELECT etl.alter_pipeline('p', max_delete => 0.01)");
    s.put(plain(98, &[])).fails().is("ET302");
    assert_eq!(s.put(plain(99, &[])).reload(), "99 unchanged, 1 deleted");
    assert_eq!(s.put(plain(1, &[])).reload(), "1 unchanged, 98 deleted");
    s.run("SELECT etl.alter_pipeline('p', max_delete => 1)");
    assert_eq!(s.put("id,v\n").reload(), "1 deleted");
}

#[test]
fn max_delete_says_so_where_nothing_deletes() {
    let s = Story::file(KEYED, "max_delete => 0.1");
    s.noticed("on_missing");
    s.run("SELECT etl.alter_pipeline('p', on_missing => 'delete')");
    assert!(s.notices().is_empty());
}

#[test]
fn max_delete_also_guards_soft_deletes() {
    let s = Story::file(NO_TABLE, "key => '{id}', on_missing => 'delete', soft_delete => 'deleted_at'");
    s.put(plain(200, &[])).reload();
    s.put(plain(10, &[])).fails().is("ET302");
}

#[test]
fn deleting_by_absence_needs_a_complete_snapshot() {
    for options in [MIRROR, "mode => 'replace'"] {
        let s = Story::new(&format!("{KEYED}; INSERT INTO t VALUES (1, 'a'), (2, 'b')"));
        s.add("a.csv", "id,v\n1,a\n").add("b.csv", "id,v\n2,b\n");
        for files in ["", "import => 'all', batch_size => 1"] {
            s.refused(&s.files(files), options).says(&["snapshot"]);
        }
        s.pipeline(&s.files("import => 'all', min_age => '1 hour'"), options);
        s.fails_with("since => timestamptz '2025-06-01 00:00:01Z'").says(&["snapshot"]);
        assert_eq!(s.reload(), "2 unchanged");
        // A file that is too young is held back. The run may wait or refuse, but its rows stay.
        s.folder.write("b.csv", "id,v\n2,b\n");
        let _ = s.try_rows("SELECT etl.reload('p')");
        assert_eq!(s.t(), ["1|a", "2|b"]);
    }
}

#[test]
fn a_file_that_was_set_aside_deletes_nothing() {
    let s = Story::folder(KEYED, "import => 'all'", "on_missing => 'delete', on_bad_file => 'set_aside'");
    s.add("a.csv", "id,v\n1,a\n").add("b.csv", "id,v\n2,b\n").reload();
    let _ = s.add("b.csv", "id,v\n2,\"b\n").try_rows("SELECT etl.reload('p')");
    assert_eq!(s.t(), ["1|a", "2|b"]);
}

#[test]
fn the_newest_file_of_a_folder_is_a_snapshot() {
    let s = Story::folder(KEYED, "pick => 'newest'", MIRROR);
    s.add("a.csv", "id,v\n1,a\n2,a\n").reload();
    s.add("b.csv", "id,v\n2,b\n").reload();
    assert_eq!((s.reload(), s.t()), ("skipped".into(), vec!["2|b".to_owned()]));
}

#[test]
fn an_older_row_cannot_revive_a_deleted_key() {
    let s = Story::file(TIMED, MARKED);
    let feed = |rows: &str| s.put(format!("id,v,at,gone\n{rows}\n")).reload();
    feed("1,a,5,f\n9,other,1,f");
    assert_eq!(feed("1,,4,t"), "1 stale");
    assert_eq!(feed("1,,7,t\n2,,7,t"), "1 unchanged, 1 deleted");
    assert_eq!(feed("1,late,6,f\n2,late,6,f"), "2 stale");
    assert_eq!(s.t(), ["9|other|1"]);
    assert_eq!(feed("1,back,8,f\n2,tied,7,f"), "2 inserted");
    assert_eq!(s.t(), ["1|back|8", "2|tied|7", "9|other|1"]);
}

#[test]
fn a_marker_and_a_row_for_one_key_in_a_batch_go_by_order() {
    let s = Story::file(NO_TABLE, &format!("{BY_ID}, {MARKED}"));
    s.put("id,v,at,gone\n1,,2,true\n1,a,1,false\n2,,1,true\n2,b,2,false\n").reload();
    assert_eq!(s.rows("SELECT id, v FROM t"), ["2|b"]);
}

#[test]
fn a_marker_needs_only_its_key() {
    let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)", "delete_marker => 'gone'");
    s.put("id,v,gone\n1,a,\n2,b,\n").reload();
    assert_eq!(s.put("id,v,gone\n1,,true\n").reload(), "1 deleted");
    s.put("id,v,gone\n2,b,perhaps\n").fails().is("ET202").says(&["gone", "perhaps"]);
    assert_eq!(s.t(), ["2|b"]);
}

#[test]
fn a_delete_obeys_foreign_keys() {
    let s = Story::file(&format!("{KEYED}; CREATE TABLE orders (lead int REFERENCES t)"), MIRROR);
    s.put(plain(3, &[])).reload();
    s.run("INSERT INTO orders VALUES (3)");
    s.put(plain(2, &[])).fails().is("23503");
}
