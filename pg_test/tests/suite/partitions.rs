//! The mode `replace_partitions`.

use crate::story::*;

const BY_DAY: &str = "mode => 'replace_partitions', partition_by => '{day}'";
const PLAIN: &str = "CREATE TABLE t (id int, day date)";
const WITH_KEY: &str = "CREATE TABLE t (id int PRIMARY KEY, day date)";
const PARTITIONED: &str = "CREATE TABLE t (id int, day date) PARTITION BY RANGE (day); \
    CREATE TABLE first PARTITION OF t FOR VALUES FROM ('2025-08-01') TO ('2025-08-02'); \
    CREATE TABLE rest PARTITION OF t DEFAULT";
const SECOND: &str = "since => date '2025-08-02', until => date '2025-08-03'";

#[test]
fn without_a_range_each_value_in_the_batch_is_replaced_null_included() {
    for table in [PLAIN, WITH_KEY, PARTITIONED] {
        let s = Story::file(table, BY_DAY);
        s.put("id,day\n1,2025-08-01\n2,2025-08-01\n3,2025-08-02\n4,\n").reload();
        assert_eq!(s.put("id,day\n2,2025-08-01\n5,\n").reload(), "1 inserted, 1 unchanged, 2 deleted");
        assert_eq!(s.t(), ["2|2025-08-01", "3|2025-08-02", "5|NULL"]);
    }
}

#[test]
fn a_range_ends_up_equal_to_the_sources_rows_in_it_even_if_there_are_none() {
    for table in [PLAIN, WITH_KEY, PARTITIONED] {
        let s = Story::file(table, BY_DAY);
        s.put("id,day\n1,2025-08-02\n2,2025-08-02\n8,2025-08-01\n9,2025-08-03\n").reload();
        s.put("id,day\n1,2025-08-02\n7,2025-08-03\n").reload_with(SECOND);
        assert_eq!(s.t(), ["1|2025-08-02", "8|2025-08-01", "9|2025-08-03"]);
        s.put("id,day\n7,2025-08-03\n").reload_with(SECOND);
        assert_eq!(s.t(), ["8|2025-08-01", "9|2025-08-03"]);
    }
}

#[test]
fn a_file_that_a_range_took_only_in_part_is_still_pending() {
    let s = Story::file(PLAIN, BY_DAY);
    s.put("id,day\n1,2025-08-01\n2,2025-08-02\n").reload_with(SECOND);
    assert_eq!(s.t(), ["2|2025-08-02"]);
    s.reload();
    assert_eq!(s.t(), ["1|2025-08-01", "2|2025-08-02"]);
}

#[test]
fn a_range_of_times_is_in_the_pipelines_zone() {
    let s = Story::file("CREATE TABLE t (id int, day timestamptz)", &format!("{BY_DAY}, timezone => 'Asia/Tokyo'"));
    s.put("id,day\n1,2025-08-01 14:59Z\n2,2025-08-01 15:00Z\n3,2025-08-02 23:59\n4,2025-08-03 00:00\n")
        .reload_with(SECOND);
    assert_eq!(s.rows("SELECT id FROM t ORDER BY id"), ["2", "3"]);
}

#[test]
fn clearing_a_range_for_which_no_file_was_found_needs_force() {
    let s = Story::folder(PLAIN, "based_on => 'name', name_format => 'YYYY-MM-DD'", BY_DAY);
    s.add("2025-08-01.csv", "id,day\n1,2025-08-01\n").add("2025-08-02.csv", "id,day\n2,2025-08-02\n").reload();
    s.folder.remove("2025-08-02.csv");
    s.fails_with(SECOND).is("ET302").says(&["force"]);
    assert_eq!(s.reload_with(&format!("{SECOND}, force => true")), "1 deleted");
    assert_eq!(s.t(), ["1|2025-08-01"]);
}

#[test]
fn two_files_that_feed_one_partition_follow_on_overlap_however_they_fall_into_runs() {
    for batch in ["", "batch_size => 1"] {
        for (on_overlap, left) in [("fail", &[][..]), ("supersede", &["2", "3"]), ("combine", &["1", "2", "3"])] {
            let s = Story::folder(PLAIN, batch, &format!("{BY_DAY}, on_overlap => '{on_overlap}'"));
            s.add("a.csv", "id,day\n1,2025-08-01\n3,2025-08-02\n").add("b.csv", "id,day\n2,2025-08-01\n");
            if !batch.is_empty() {
                s.reload();
            }
            if on_overlap == "fail" {
                s.fails().says(&["a.csv", "b.csv", "2025-08-01", "on_overlap"]);
            } else {
                s.reload();
                assert_eq!(s.rows("SELECT id FROM t ORDER BY id"), left, "with {on_overlap} and {batch:?}");
            }
        }
    }
}

at_both_sizes! {
    fn only_the_differences_in_a_range_are_written(n) {
        let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, day date, v text)", BY_DAY);
        let file = |rows, first| csv("id,day,v", rows, |id| format!("{id},2025-08-02,{}", if id == 1 { first } else { "same" }));
        s.put(file(n, "old") + "0,2025-08-01,outside\n").reload();
        assert_eq!(s.put(file(n - 1, "new")).reload_with(SECOND), format!("1 updated, {} unchanged, 1 deleted", n - 2));
        assert_eq!(s.rows("SELECT v FROM t ORDER BY id LIMIT 3"), ["outside", "new", "same"]);
    }
}

#[test]
fn shrinking_a_range_by_over_max_delete_needs_force() {
    let s = Story::file(PLAIN, BY_DAY);
    s.run("INSERT INTO t SELECT id, '2025-08-01' FROM generate_series(1, 1000) id");
    s.put(csv("id,day", 100, |id| format!("{id},2025-08-02"))).reload();
    s.put(csv("id,day", 49, |id| format!("{id},2025-08-02"))).fails_with(SECOND).is("ET302").says(&["max_delete"]);
    assert_eq!(s.reload_with(&format!("{SECOND}, force => true")), "49 unchanged, 51 deleted");
}

#[test]
fn a_row_that_moves_to_a_vacant_partition_is_updated_beside_a_bad_one() {
    let s = Story::file(
        "CREATE TABLE t (id int PRIMARY KEY, day int, v text CHECK (v <> 'bad')); INSERT INTO t VALUES (2, 1, 'a')",
        "mode => 'replace_partitions', partition_by => '{day}', max_rejects => 5",
    );
    assert_eq!(s.put("id,day,v\n1,2,bad\n2,2,b\n3,2,c\n").reload(), "1 inserted, 1 updated, 1 rejected");
    assert_eq!(s.t(), ["2|2|b", "3|2|c"]);
}
