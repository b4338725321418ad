//! Files that gain lines in `append`, and may be rotated as logs are.

use std::process::Command;

use pg_test::Rng;

use crate::story::*;

fn gzip(s: &Story, name: &str) {
    assert!(Command::new("gzip").args(["-f", &s.folder.path(name)]).status().unwrap().success());
}

#[test]
fn a_file_that_grows_gives_only_its_new_lines() {
    let s = Story::file(KEYLESS, "");
    s.put("id,v\n1,a\n").reload();
    assert_eq!(s.put("id,v\n1,a\n1,a\n2,b\n").reload(), "2 inserted");
    s.put("id,v\n1,a\n1,a\n2,b\nx,c\n").fails().is("ET202").says(&["line 5"]);
    assert_eq!(s.put("id,v\n1,a\n1,a\n2,b\n3,c\n").reload(), "1 inserted");
    assert_eq!(s.t(), ["1|a", "1|a", "2|b", "3|c"]);
}

#[test]
fn a_last_line_that_grows_is_a_rewrite() {
    let s = Story::file(KEYLESS, "");
    s.put("id,v\n1,ab").reload();
    s.put("id,v\n1,abc\n2,d\n").fails().is("ET302").says(&["data.csv"]);
}

#[test]
fn a_file_may_grow_and_be_renamed_between_two_runs() {
    let s = Story::folder(NO_TABLE, "", "file_column => 'source'");
    s.add("log.csv", "id\n1\n").reload();
    s.add("monday.csv", "id\n1\n2\n").add("log.csv", "id\n3\n");
    assert_eq!([s.reload(), s.reload()], ["2 inserted", "skipped"]);
    s.noticed("file \"monday.csv\" starts with all of file \"log.csv\"");
    assert_eq!(s.t(), ["1|log.csv", "2|monday.csv", "3|log.csv"]);
}

#[test]
fn a_renamed_file_whose_last_line_grew_is_a_rewrite() {
    let s = Story::folder(KEYLESS, "", "");
    s.add("log.csv", "id,v\n1,a\n2,b").reload();
    s.folder.remove("log.csv");
    s.add("monday.csv", "id,v\n1,a\n2,bc\n").fails().is("ET302").says(&["monday.csv"]);
}

#[test]
fn a_file_with_no_whole_row_of_an_earlier_one_is_new() {
    let s = Story::folder(NO_TABLE, "", "file_column => 'source'");
    s.add("a.csv", "id,v\n1,2").reload();
    s.folder.remove("a.csv");
    s.add("b.csv", "id,v\n1,25\n").reload();
    assert_eq!(s.t(), ["1|2|a.csv", "1|25|b.csv"]);
}

#[test]
fn logs_may_move_up_by_one_name_and_be_compressed_a_turn_later() {
    for files in ["", "batch_size => 1"] {
        let s = Story::folder(KEYLESS, files, "");
        for day in 0..5 {
            s.add("log.csv", format!("id,v\n{day},early\n"));
            (0..4).for_each(|_| drop(s.reload()));
            if day % 3 == 2 {
                s.add("log.csv", format!("id,v\n{day},early\n{day},late\n"));
            }
            (2..=day).rev().for_each(|n| s.folder.rename(&format!("log.{n}.csv.gz"), &format!("log.{}.csv.gz", n + 1)));
            if day > 0 {
                s.folder.rename("log.1.csv", "log.2.csv");
                gzip(&s, "log.2.csv");
            }
            s.folder.rename("log.csv", "log.1.csv");
        }
        assert_eq!(s.t(), ["0|early", "1|early", "2|early", "2|late", "3|early", "4|early"], "{files}");
    }
}

#[test]
fn a_file_goes_on_from_the_run_before_an_undone_one_whenever_it_was_renamed() {
    for is_renamed_first in [true, false] {
        let s = Story::folder(KEYLESS, "", "");
        s.add("log.csv", "id,v\n1,a\n").reload();
        s.add("log.csv", "id,v\n1,a\n2,wrong\n").reload();
        let undo = format!("SELECT etl.undo({})", s.last_run());
        for renames in [is_renamed_first, !is_renamed_first] {
            if renames {
                s.folder.rename("log.csv", "monday.csv")
            } else {
                s.run(&undo)
            }
            assert_eq!(s.reload(), "skipped");
        }
        assert_eq!(s.add("log.csv", "id,v\n3,c\n").reload(), "1 inserted");
        s.add("monday.csv", "id,v\n1,a\n2,b\n").reload();
        assert_eq!(s.t(), ["1|a", "2|b", "3|c"]);
    }
}

#[test]
fn a_rotated_file_that_is_set_aside_goes_on_when_it_is_mended() {
    let s = Story::folder(KEYLESS, "", "on_bad_file => 'set_aside'");
    s.add("log.csv", "id,v\n1,a\n").reload();
    s.folder.remove("log.csv");
    gzip(s.add("monday.csv", "id,v\n1,a\nbad,b\n"), "monday.csv");
    s.add("cut.csv.gz", "no gzip").reload();
    assert_eq!(s.count("etl.loaded_files WHERE status = 'set_aside'"), 2);
    gzip(s.add("monday.csv", "id,v\n1,a\n2,b\n"), "monday.csv");
    assert_eq!(s.reload(), "1 inserted");
    assert_eq!(s.t(), ["1|a", "2|b"]);
}

#[test]
fn a_file_that_starts_like_another_is_new_if_that_is_still_there_or_is_of_another_day() {
    for (files, is_removed) in [("", false), ("based_on => 'name', name_format => 'YYYY-MM-DD'", true)] {
        let s = Story::folder(KEYLESS, files, "");
        s.add("2025-01-01.csv", "id,v\n1,a\n").reload();
        if is_removed {
            s.folder.remove("2025-01-01.csv");
        }
        assert_eq!(s.add("2025-01-02.csv", "id,v\n1,a\n2,b\n").reload(), "2 inserted");
    }
}

#[test]
fn however_a_log_is_rotated_each_line_is_loaded_once() {
    for (seed, files) in (0..).zip(["", "", "batch_size => 1", "based_on => 'arrival'"]) {
        let (s, mut rng) = (Story::folder(KEYLESS, files, ""), Rng::with_seed(seed));
        let (mut log, mut lines, mut plain) = (String::new(), 0, Vec::new());
        for step in 0..60 {
            match rng.u8(..8) {
                0..3 => {
                    lines += 1;
                    log += &format!("{lines},x\n");
                    s.add("log.csv", format!("id,v\n{log}"));
                }
                3 if !std::mem::take(&mut log).is_empty() => {
                    plain.push(format!("{step:02}.csv"));
                    s.folder.rename("log.csv", &plain[plain.len() - 1]);
                }
                4 | 5 => plain.pop().into_iter().for_each(|name| gzip(&s, &name)),
                _ => drop(s.reload()),
            }
        }
        (0..20).for_each(|_| drop(s.reload()));
        assert_eq!(s.one("SELECT count(*), count(DISTINCT id) FROM t"), format!("{lines}|{lines}"), "seed {seed}");
    }
}
