//! Which files a run takes, and the ledger that decides it.

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::symlink;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use pg_test::{Failure, eventually};

use crate::story::*;

fn row(id: u32) -> String {
    format!("id,v\n{id},x\n")
}

fn ids(s: &Story) -> String {
    s.one("SELECT string_agg(id::text, ' ' ORDER BY id) FROM t")
}

#[test]
fn a_folder_gives_each_file_once() {
    let s = Story::folder(KEYLESS, "", "");
    s.add("a.csv", row(1)).add("2025/06/b.csv", row(2));
    assert_eq!(s.one("SELECT status, files, rows_read, inserted FROM etl.reload('p')"), "loaded|2|2|2");
    assert_eq!(s.reload(), "skipped");
    assert_eq!(s.add("c.csv", row(3)).reload(), "1 inserted");
    assert_eq!(s.t(), ["1|x", "2|x", "3|x"]);
    assert_eq!(s.ledger(), ["a.csv", "b.csv", "c.csv"]);
}

#[test]
fn a_file_that_turns_up_with_an_old_time_loads_once() {
    let s = Story::folder(KEYED, "", "");
    s.add_at("b.csv", "2025-08-01 12:05", row(2)).reload();
    assert_eq!(s.add_at("a.csv", "2025-08-01 12:00", row(1)).reload(), "1 inserted");
    assert_eq!(s.reload(), "skipped");
    assert_eq!(ids(&s), "1 2");
}

#[test]
fn two_files_with_one_time_load_once_each_in_the_order_of_their_paths() {
    let s = Story::folder(KEYLESS, "batch_size => 1", "");
    s.add_at("b.csv", "2025-08-01", row(2)).add_at("a.csv", "2025-08-01", row(1));
    assert_eq!((s.reload(), ids(&s)), ("1 inserted".into(), "1".into()));
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
    assert_eq!(ids(&s), "1 2");
}

#[test]
fn a_file_that_was_only_touched_or_renamed_is_not_new() {
    let s = Story::folder(KEYLESS, "", "");
    s.add("a.csv", row(1)).reload();
    s.folder.touch("a.csv", "2025-09-01");
    assert_eq!(s.reload(), "skipped");
    s.folder.rename("a.csv", "done.csv");
    assert_eq!([s.reload(), s.reload()], ["skipped", "skipped"]);
    assert_eq!(s.t(), ["1|x"]);
}

#[test]
fn the_same_bytes_after_another_file_are_a_new_delivery_also_within_one_run() {
    let s = Story::folder(KEYED, "", "");
    s.add("a.csv", "id,v\n1,open\n").reload();
    s.folder.remove("a.csv");
    s.add("b.csv", "id,v\n1,closed\n").add("c.csv", "id,v\n1,open\n").reload();
    assert_eq!(s.t(), ["1|open"]);
}

/// As in a bucket, where a move is a copy.
#[test]
fn files_that_are_moved_and_get_new_times_leave_the_newest_values() {
    let s = Story::folder(KEYED, "", "");
    s.add("a.csv", "id,v\n1,old\n").add("b.csv", "id,v\n1,new\n").reload();
    ["a.csv", "b.csv"].into_iter().for_each(|name| s.folder.remove(name));
    s.add("done/a.csv", "id,v\n1,old\n").add("done/b.csv", "id,v\n1,new\n").reload();
    assert_eq!((s.t(), s.reload()), (vec!["1|new".into()], "skipped".into()));
}

#[test]
fn a_rename_does_not_make_a_file_the_last_that_was_loaded() {
    let s = Story::folder(KEYED, "", "");
    s.add("a.csv", "id,v\n1,open\n").add("b.csv", "id,v\n1,closed\n").reload();
    s.folder.rename("a.csv", "done.csv");
    assert_eq!(s.reload(), "skipped");
    s.folder.remove("done.csv");
    assert_eq!(s.add("c.csv", "id,v\n1,open\n").reload(), "1 updated");
}

#[test]
fn a_rewrite_with_the_same_size_and_time_is_noticed() {
    let s = Story::file(KEYED, "");
    for v in ["a", "b", "a"] {
        s.add_at("data.csv", "2025-08-01", format!("id,v\n1,{v}\n")).reload();
        assert_eq!(s.t(), [format!("1|{v}")]);
    }
}

#[test]
fn hidden_and_temporary_names_are_not_picked_up() {
    let s = Story::folder(KEYLESS, "", "");
    for (id, name) in (1..).zip(["a.csv", ".b.csv", "~$c.csv", "d.csv.tmp", "e.csv.part"]) {
        s.add(name, row(id));
    }
    s.reload();
    assert_eq!(ids(&s), "1");
    s.folder.rename("e.csv.part", "e.csv");
    s.reload();
    assert_eq!(ids(&s), "1 5");
}

#[test]
fn a_pattern_matches_the_path_below_the_folder() {
    let s = Story::folder(KEYLESS, r"pattern => '^eu/leads_\d+\.csv$'", "");
    s.add("eu/leads_1.csv", row(1)).add("us/leads_2.csv", row(2)).add("eu/notes.txt", "not a table").reload();
    assert_eq!(ids(&s), "1");
}

#[test]
fn import_all_reads_everything_in_every_run() {
    let s = Story::folder(KEYED, "import => 'all'", "");
    s.add("a.csv", row(1)).add("b.csv", row(2)).reload();
    s.run("UPDATE t SET v = 'edited' WHERE id = 1");
    assert_eq!(s.reload(), "1 updated, 1 unchanged");
    assert_eq!(s.t(), ["1|x", "2|x"]);
}

#[test]
fn import_once_reuses_the_first_fetch() {
    let s = Story::folder(KEYED, "import => 'once'", "");
    s.add("a.csv", row(1)).reload();
    s.add("a.csv", "id,v\n1,rewritten\n").add("b.csv", row(2));
    s.run("UPDATE t SET v = 'edited'");
    assert_eq!(s.reload(), "1 updated");
    assert_eq!(s.t(), ["1|x"]);
}

#[test]
fn a_source_that_repeats_rows_appends_only_if_the_mode_says_so() {
    let s = Story::new(KEYLESS);
    s.add("a.csv", row(1));
    for (files, options) in [("import => 'all'", ""), ("import => 'once'", ""), ("", "on_empty => 'reuse'")] {
        s.refused(&s.files(files), options).is("22023").says(&["mode"]);
    }
    s.pipeline(&s.files("import => 'all'"), "mode => 'append'");
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "1 inserted"]);
    assert_eq!(ids(&s), "1 1");
}

#[test]
fn pick_newest_passes_over_the_rest() {
    let s = Story::folder(KEYLESS, "pick => 'newest'", "");
    s.add_at("z.csv", "2025-08-01", row(1)).add_at("a.csv", "2025-08-03", row(3));
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
    assert_eq!(s.add_at("late.csv", "2025-08-02", row(2)).reload(), "skipped");
    s.add_at("m.csv", "2025-08-04", row(4)).reload();
    assert_eq!(ids(&s), "3 4");
}

#[test]
fn a_file_from_the_future_does_not_hide_later_ones_from_pick_newest() {
    for (based_on, name, time) in [("modified", "x.csv", "2099-01-01"), ("name", "2099-01-01.csv", "2025-08-01")] {
        let s = Story::folder(KEYED, &format!("pick => 'newest', based_on => '{based_on}'"), "");
        assert_eq!([s.add_at(name, time, "id,v\n1,old\n").reload(), s.reload()], ["1 inserted", "skipped"]);
        s.add_at("2025-08-02.csv", "2025-08-02", "id,v\n1,new\n");
        s.fails().is("ET302").says(&[name, "future", "2025-08-02.csv", "etl.forget_file"]);
        s.run(format!("SELECT etl.forget_file('p', '{name}'); SELECT etl.skip_file('p', '{name}')"));
        assert_eq!([s.reload(), s.reload()], ["1 updated", "skipped"]);
    }
}

#[test]
fn a_file_that_links_give_several_paths_is_loaded_once() {
    for (pattern, paths) in [("", ["x/1.csv", "y/2.csv"]), ("^(a|latest)", ["a.csv", "latest/2.csv"])] {
        let s = Story::folder(NO_TABLE, &format!("pattern => '{pattern}'"), "file_column => 'file'");
        s.add("x/1.csv", row(1));
        symlink("x", s.folder.path("latest")).unwrap();
        symlink("x/1.csv", s.folder.path("a.csv")).unwrap();
        assert_eq!(s.reload(), "1 inserted");
        s.add("y/2.csv", row(2)).folder.remove("latest");
        symlink("y", s.folder.path("latest")).unwrap();
        assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
        assert_eq!(s.rows("SELECT file FROM t ORDER BY id"), paths);
    }
}

#[test]
fn pick_oldest_leaves_the_rest_pending() {
    let s = Story::folder(KEYLESS, "pick => 'oldest'", "");
    s.add("z.csv", row(1)).add("a.csv", row(2)).reload();
    assert_eq!(ids(&s), "1");
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
    assert_eq!(ids(&s), "1 2");
}

#[test]
fn the_date_in_a_name_orders_and_selects_files() {
    let s = Story::folder(KEYED, "based_on => 'name', name_format => 'DD-MM-YYYY', start => '2025-07-01'", "");
    s.add("leads_01-08-2025.csv", "id,v\n1,august\n").add("leads_31-07-2025.csv", "id,v\n1,july\n2,july\n");
    s.add("leads_30-06-2025.csv", "id,v\n3,june\n").reload();
    assert_eq!(s.t(), ["1|august", "2|july"]);
}

#[test]
fn by_arrival_the_file_seen_last_is_the_newest() {
    let s = Story::folder(KEYED, "based_on => 'arrival'", "");
    s.add_at("b.csv", "2025-08-02", "id,v\n1,first\n").reload();
    assert_eq!(s.add_at("a.csv", "2025-08-01", "id,v\n1,second\n").reload(), "1 updated");
    assert_eq!(s.t(), ["1|second"]);
}

#[test]
fn start_ignores_earlier_files_in_the_pipelines_zone() {
    let s = Story::folder(KEYLESS, "start => '2025-08-01'", "timezone => 'Asia/Tokyo'");
    s.add_at("a.csv", "2025-07-31 14:59", row(1)).add_at("b.csv", "2025-07-31 15:00", row(2)).reload();
    assert_eq!(ids(&s), "2");
}

#[test]
fn min_age_leaves_a_young_file_for_a_later_run() {
    let s = Story::folder(KEYLESS, "min_age => '1 hour'", "");
    s.folder.write("young.csv", row(2));
    s.add("old.csv", row(1)).reload();
    assert_eq!(ids(&s), "1");
    s.folder.touch("young.csv", "2025-08-01");
    s.reload();
    assert_eq!(ids(&s), "1 2");
}

#[test]
fn a_range_under_batch_size_goes_on_where_it_stopped() {
    let s = Story::folder(KEYED, "batch_size => 5", "");
    let times = ["07-31 23:59", "08-01 00:00", "08-01 09:00", "08-01 23:00", "08-02 01:00", "08-02 02:00"];
    for (id, time) in (0..).zip(times.into_iter().chain(["08-02 03:00", "08-02 23:59", "08-03 00:00"])) {
        s.add_at(&format!("{}.csv", 9 - id), &format!("2025-{time}"), row(id));
    }
    let days = "since => date '2025-08-01', until => date '2025-08-03'";
    assert_eq!((s.reload_with(days), ids(&s)), ("5 inserted".into(), "1 2 3 4 5".into()));
    assert_eq!((s.reload_with(days), ids(&s)), ("2 inserted".into(), "1 2 3 4 5 6 7".into()));
    assert_eq!(s.reload_with(days), "skipped");
    assert_eq!(s.reload(), "2 inserted");
}

#[test]
fn a_range_reads_files_that_were_loaded_before() {
    let s = Story::folder(KEYED, "", "timezone => 'America/New_York'");
    s.add_at("a.csv", "2025-08-02 03:59", row(1)).add_at("b.csv", "2025-08-02 04:00", row(2)).reload();
    s.run("UPDATE t SET v = 'edited'");
    assert_eq!(s.reload_with("since => '2025-08-02'"), "1 updated");
    assert_eq!(s.t(), ["1|edited", "2|x"]);
    assert_eq!(s.reload_with("since => now() - interval '100 years', until => now()"), "1 updated, 1 unchanged");
    s.fails_with("since => date '2025-08-02', until => date '2025-08-01'").is("22023").says(&["since", "until"]);
}

#[test]
fn no_mix_of_plain_and_ranged_runs_appends_a_row_twice() {
    let s = Story::folder(KEYLESS, "", "");
    s.add_at("a.csv", "2025-08-01", row(1)).add_at("b.csv", "2025-08-02", row(2)).add_at("c.csv", "2025-08-03", row(3));
    assert_eq!(s.reload_with("since => date '2025-08-02', until => date '2025-08-03'"), "1 inserted");
    assert_eq!(s.reload(), "2 inserted");
    // It may pass over the loaded files, or refuse.
    if let Err(failure) = s.try_rows("SELECT etl.reload('p', since => date '2025-08-01')") {
        failure.is("ET302");
    }
    assert_eq!(ids(&s), "1 2 3");
}

#[test]
fn a_skipped_file_waits_until_it_is_forgotten() {
    let s = Story::folder(KEYLESS, "", "");
    s.add("a.csv", row(1)).add("b.csv", row(2));
    s.run("SELECT etl.skip_file('p', 'b.csv')");
    s.reload();
    assert_eq!(ids(&s), "1");
    s.run("SELECT etl.forget_file('p', 'b.csv')");
    assert_eq!(s.reload(), "1 inserted");
    assert_eq!(ids(&s), "1 2");
    s.error("SELECT etl.forget_file('p', 'typo.csv')").says(&["typo.csv"]);
}

#[test]
fn a_forgotten_file_loads_again() {
    let s = Story::file(KEYED, "");
    s.put(row(1)).reload();
    s.run("UPDATE t SET v = 'edited'; SELECT etl.forget_file(pipeline, path) FROM etl.loaded_files");
    assert_eq!(s.reload(), "1 updated");
    assert_eq!(s.t(), ["1|x"]);
}

#[test]
fn appending_a_rewritten_file_needs_force() {
    let s = Story::file(KEYLESS, "");
    s.put("id,v\n1,a\n").reload();
    s.put("id,v\n1,b\n2,c\n").fails().is("ET302").says(&["data.csv", "file_column", "force"]);
    assert_eq!(s.reload_with("force => true"), "2 inserted");
    assert_eq!(s.t(), ["1|a", "1|b", "2|c"]);
}

#[test]
fn with_a_file_column_a_corrected_file_replaces_its_earlier_rows() {
    let s = Story::folder("CREATE TABLE t (id int, v text, source text)", "", "file_column => 'source'");
    s.add("a.csv", "id,v\n1,wrong\n2,right\n").add("b.csv", "id,v\n3,other\n").reload();
    s.add("a.csv", "id,v\n2,right\n4,mended\n").reload();
    assert_eq!(s.t(), ["2|right|a.csv", "3|other|b.csv", "4|mended|a.csv"]);
}

#[test]
fn a_corrected_file_replaces_the_rows_that_it_gave_under_each_of_its_names() {
    let s = Story::folder(NO_TABLE, "", "file_column => 'source'");
    s.add("a.csv", "id\n1\n").reload();
    for (from, to, grown) in [("a.csv", "b.csv", "id\n1\n2\n"), ("b.csv", "c.csv", "id\n1\n2\n3\n")] {
        s.folder.rename(from, to);
        assert_eq!([s.reload(), s.add(to, grown).reload()], ["skipped", "1 inserted"]);
    }
    s.add("c.csv", "id\n2\n3\n4\n").reload();
    assert_eq!(s.t(), ["2|c.csv", "3|c.csv", "4|c.csv"]);
}

#[test]
fn a_corrected_file_does_not_replace_the_rows_of_another_that_had_its_name() {
    for corrected in ["today.csv", "monday.csv"] {
        let s = Story::folder(NO_TABLE, "", "file_column => 'source'");
        s.add("today.csv", "id\n1\n").reload();
        s.folder.rename("today.csv", "monday.csv");
        assert_eq!(s.add("today.csv", "id\n2\n").reload(), "1 inserted");
        s.add(corrected, "id\n3\n").fails().is("ET302").says(&["today.csv", "monday.csv", "etl.forget_file"]);
        s.run("SELECT etl.forget_file(pipeline, path) FROM etl.loaded_files");
        s.reload();
        assert_eq!(ids(&s), if corrected == "today.csv" { "1 3" } else { "2 3" });
    }
}

#[test]
fn a_file_stays_skipped_while_the_target_is_yet_to_be_made() {
    let s = Story::folder(NO_TABLE, "", "");
    s.add("a.csv", row(1)).add("b.csv", row(2));
    for _ in 0..2 {
        s.run("SELECT etl.skip_file('p', 'b.csv')");
        assert_eq!((s.reload(), ids(&s)), ("1 inserted".into(), "1".into()));
        s.run("DROP TABLE t");
    }
}

#[test]
fn a_file_ages_from_its_arrival_while_the_target_is_yet_to_be_made() {
    let s = Story::folder(NO_TABLE, "based_on => 'arrival', min_age => '1 millisecond'", "");
    assert_eq!(s.add("a.csv", row(1)).reload(), "skipped");
    s.run("SELECT pg_sleep(0.002)");
    assert_eq!(s.reload(), "1 inserted");
}

/// Adds rows to the file at `path` until `attempt` fails, and returns that failure.
pub fn while_growing<T>(path: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let stopped = AtomicBool::new(false);
    let mut file = OpenOptions::new().append(true).open(path).unwrap();
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                file.write_all(b"0,more\n").unwrap();
                thread::sleep(std::time::Duration::from_micros(200));
            }
        });
        let mut failure = None;
        eventually("a read meets a write", || {
            failure = attempt();
            failure.is_some()
        });
        failure.unwrap()
    })
}

#[test]
fn a_file_that_changes_while_it_is_read_stays_pending() {
    let s = Story::file(KEYLESS, "");
    let path = s.folder.write("data.csv", plain(LARGE, &[]));
    let failure: Failure = while_growing(&path, || {
        s.run("BEGIN");
        let outcome = s.try_rows("SELECT etl.reload('p')");
        s.run("ROLLBACK");
        outcome.err()
    });
    failure.is("ET104").says(&["data.csv"]);
    let lines = std::fs::read_to_string(path).unwrap().lines().count();
    assert_eq!(s.reload(), format!("{} inserted", lines - 1));
    assert_eq!(s.count("t WHERE v = 'same'"), LARGE);
}

#[test]
fn a_missing_path_is_an_error_and_an_empty_folder_is_not() {
    let s = Story::file(KEYED, "");
    s.fails().is("ET101").says(&["data.csv"]);
    assert_eq!(Story::folder(KEYED, "", "").reload(), "skipped");
}
