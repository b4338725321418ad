//! Backfill: its windows, going on after a failure, and mixing it with reloads.

use pg_test::{Cluster, Db, Http, Rng};

use crate::story::*;
use crate::sync::{APPEND, IDLE, STAMPED, Site, Sync, at_both_sites};

const BY_DAY: &str = "mode => 'replace_partitions', partition_by => '{day}'";
const DAILY: &str = "CREATE TABLE t (id int, day date)";
const MARCH: &str = "CALL etl.backfill('p', date '2025-03-01', date '2025-03-06')";

/// The counts of each window so far.
fn inserted(db: &Db) -> String {
    db.one("SELECT string_agg(inserted::text, ' ' ORDER BY run_id) FROM etl.runs WHERE trigger = 'backfill' AND status <> 'failed'")
}

/// `rows` rows for each of the first five days of March.
fn march(rows: usize) -> String {
    csv("id,day", 5 * rows, |id| format!("{id},2025-03-0{}", id % 5 + 1))
}

fn every_hour(from: &str, to: &str) -> String {
    format!(
        "{STAMPED}; INSERT INTO s SELECT row_number() OVER (), at FROM generate_series(timestamptz '{from}', '{to}', '1 hour') at"
    )
}

at_both_sites! {
    fn windows_follow_the_calendar_of_the_pipelines_zone(site) {
        for (since, until, step, hours) in [
            ("2025-03-29", "2025-04-01", "1 day", "24 23 24"),
            ("2025-10-25", "2025-10-28", "1 day", "24 25 24"),
            ("2025-10-26", "2025-10-26 04:00", "1 hour", "1 1 1 1 1"),
            ("2025-03-20", "2025-04-05", "1 week", "168 167 48"),
            ("2025-01-31", "2025-05-31", "1 month", "672 743 720 744"),
        ] {
            let options = "mode => 'append', timezone => 'Europe/Paris'";
            let s = Sync::new(site, &every_hour("2025-01-01", "2025-11-01"), "cursor => 'at'", options);
            s.run("SET TimeZone = 'Asia/Tokyo'");
            s.run(format!("CALL etl.backfill('p', '{since}', '{until}', '{step}')"));
            assert_eq!([inserted(&s), s.watermark()], [hours, "NULL"]);
            assert_eq!(s.notices().iter().filter(|notice| notice.message.starts_with("window ")).count(), hours.split(' ').count());
            s.run("RESET TimeZone");
            s.sync();
            s.assert_equal();
        }
    }

    fn any_mix_of_backfills_ranges_and_plain_runs_takes_each_row_once(site) {
        for (seed, options) in [APPEND, APPEND, APPEND, BY_ID, "key => '{id}', mode => 'insert_new'"].into_iter().enumerate() {
            let s = Sync::new(site, &every_hour("2025-03-01", "2025-03-10"), "cursor => 'at'", options);
            let (mut rng, mut last) = (Rng::with_seed(seed as u64), 9 * 24);
            for _ in 0..10 {
                let time = |hour: u32| format!("timestamptz '2025-03-01' + interval '{hour} hours'");
                let since = rng.u32(..last + 24);
                let range = format!("since => {}, until => {}", time(since), time(since + rng.u32(..72)));
                match rng.u8(..6) {
                    0 => drop(s.sync()),
                    1 => drop(s.sync_with(&range)),
                    2 | 3 => s.run(format!("CALL etl.backfill('p', {range}, step => '{} hours')", rng.u8(12..40))),
                    // With a twin.
                    _ => {
                        last += rng.u32(..30);
                        s.insert(&format!("({0}, {1}), ({0}, {1})", 1000 + last, time(last)));
                    }
                }
            }
            s.sync();
            let mut source = s.source.table("s");
            if options != APPEND {
                source.dedup();
            }
            assert_eq!((s.sync(), s.t()), (IDLE.into(), source), "seed {seed}");
        }
    }

    fn a_window_that_the_source_lost_ends_up_empty(site) {
        let s = Sync::new(site, "CREATE TABLE s (id int, day date)", "", BY_DAY);
        s.insert("(1, '2025-03-02'), (2, '2025-03-02'), (3, '2025-03-04'), (4, '2025-03-06')").run(MARCH);
        assert_eq!(s.ids(), "1 2 3");
        for (gone, left) in [(2, "1 3"), (1, "3")] {
            s.source.run(format!("DELETE FROM s WHERE id = {gone}"));
            s.run(MARCH);
            assert_eq!(s.ids(), left);
        }
    }

    fn the_query_and_the_transform_know_the_window(site) {
        let s = Sync::at(site, &every_hour("2025-03-01", "2025-03-02 05:00"));
        let query = "SELECT count(*) AS hours, 'etl.since()' AS text FROM s WHERE at >= etl.since() AND at < etl.until()";
        let transform = "transform => 'SELECT etl.since() AS since, etl.until() AS until, hours, text FROM incoming'";
        s.pipeline(&s.query(query, ""), &format!("key => '{{since}}', {transform}"));
        s.run("CALL etl.backfill('p', '2025-03-01', '2025-03-03')");
        s.sync();
        assert_eq!(s.t(), [
            "-infinity|infinity|30|etl.since()",
            "2025-03-01 00:00:00+00|2025-03-02 00:00:00+00|24|etl.since()",
            "2025-03-02 00:00:00+00|2025-03-03 00:00:00+00|6|etl.since()",
        ]);
    }
}

#[test]
fn killed_in_the_middle_it_goes_on_from_the_first_unfinished_window() {
    let cluster = Cluster::start(&[]);
    for (is_query, is_crash) in [(false, false), (true, false), (false, true), (true, true)] {
        let mut s = Story::on(cluster.database(), DAILY);
        s.put(march(3)).run(format!("CREATE TABLE s (LIKE t); COPY s FROM {} CSV HEADER", s.path()));
        match is_query {
            true => s.pipeline("etl.query('TABLE s', cursor => 'day')", APPEND),
            false => s.pipeline(&s.path(), BY_DAY),
        }
        let wait = "IF NEW.day = '2025-03-03' THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NEW;";
        s.run(trigger("wait", "BEFORE INSERT", "FOR EACH ROW", wait) + "SELECT pg_advisory_lock(1)");
        let runner = s.connect();
        let backfill = runner.spawn(MARCH).blocked();
        // This also waits for the two windows to reach the disk.
        s.run("CHECKPOINT");
        match is_crash {
            true => cluster.restart("immediate", || ()),
            false => s.run(format!("SELECT pg_terminate_backend({}, 60000), pg_advisory_unlock(1)", runner.pid)),
        }
        backfill.join().unwrap_err();
        s.db = s.connect();
        assert_eq!(s.count("t"), 6);
        s.run(MARCH);
        s.noticed("going on from window 3 of 5");
        assert_eq!((inserted(&s), s.t()), ("3 3 3 3 3".into(), s.table("s")));
        s.run(MARCH);
        assert_eq!((inserted(&s), s.t()), ("3 3 3 3 3 0 0 0 0 0".into(), s.table("s")));
    }
}

#[test]
fn a_failure_names_its_window_and_keeps_the_ones_before() {
    let s = Story::file("CREATE TABLE t (id int, day date CONSTRAINT early CHECK (day < '2025-03-04'))", BY_DAY);
    s.put(march(2)).error(MARCH).is("23514").says(&["window 4 of 5", "2025-03-04"]);
    assert_eq!(s.one("SELECT since, sqlstate FROM etl.runs WHERE status = 'failed'"), "2025-03-04 00:00:00+00|23514");
    s.run("ALTER TABLE t DROP CONSTRAINT early");
    s.run(MARCH);
    assert_eq!((inserted(&s), s.count("t")), ("2 2 2 2 2".into(), 10));
}

#[test]
fn files_fall_into_windows_by_their_time_and_are_appended_once() {
    let s = Story::folder(KEYLESS, "based_on => 'name', name_format => 'YYYY-MM-DD'", "");
    for day in [1, 2, 4, 7] {
        s.add(&format!("2025-03-0{day}.csv"), format!("id,v\n{day},a\n{day},a\n"));
    }
    assert_eq!(s.reload_with("since => '2025-03-02', until => '2025-03-03'"), "2 inserted");
    s.run(MARCH);
    assert_eq!([inserted(&s), s.reload()], ["2 0 0 2 0", "2 inserted"]);
    s.run(MARCH);
    assert_eq!(s.one("SELECT string_agg(id::text, '' ORDER BY id) FROM t"), "11224477");
}

at_both_sizes! {
    fn a_file_that_serves_every_window_is_fetched_once(n) {
        for table in [NO_TABLE, DAILY] {
            let (s, http) = (Story::new(table), Http::start());
            s.pipeline(&format!("'{}'", http.file("/all.csv", march(n))), BY_DAY);
            s.run(MARCH);
            assert_eq!(inserted(&s), vec![n.to_string(); 5].join(" "));
            assert_eq!(http.requests().iter().filter(|(request, status)| request.method == "GET" && *status == 200).count(), 1);
            assert_eq!(s.reload(), format!("{} unchanged", 5 * n));
        }
    }
}

#[test]
fn a_key_that_comes_again_in_an_empty_window_is_still_one_row() {
    let s =
        Story::file("CREATE TABLE t (id int PRIMARY KEY, day date, at int)", &format!("{BY_DAY}, order_by => 'at'"));
    s.put("id,day,at\n1,2025-03-01,5\n2,2025-03-01,5\n1,2025-03-02,6\n2,2025-03-03,4\n3,2025-03-04,2\n3,2025-03-04,1\n4,2025-03-05,1\n");
    s.run(MARCH);
    assert_eq!(s.t(), ["1|2025-03-02|6", "2|2025-03-01|5", "3|2025-03-04|2", "4|2025-03-05|1"]);
    assert_eq!(s.one("SELECT sum(inserted), sum(updated), sum(stale), sum(duplicates) FROM etl.runs"), "4|1|1|1");
}

#[test]
fn a_file_that_changes_between_two_windows_is_read_again() {
    let wait = "IF NEW.day = '2025-03-02' THEN PERFORM pg_advisory_xact_lock(1); END IF; RETURN NEW;";
    let s = Story::file(&format!("{DAILY}; {}", trigger("wait", "BEFORE INSERT", "FOR EACH ROW", wait)), BY_DAY);
    s.put(march(1)).run("SELECT pg_advisory_lock(1)");
    let backfill = s.connect().spawn(MARCH).blocked();
    s.put(march(2)).run("SELECT pg_advisory_unlock(1)");
    backfill.join().unwrap();
    assert_eq!(inserted(&s), "1 1 2 2 2");
}

#[test]
fn what_cannot_be_a_backfill_is_refused_before_any_window() {
    let s = Sync::new(Site::Local, STAMPED, "cursor => 'at'", APPEND);
    for (arguments, code, words) in [
        ("'2025-03-02', '2025-03-01'", "22023", "backwards"),
        ("'2025-03-01', NULL", "22023", "both since and until"),
        ("'2025-03-01', 'infinity'", "22023", "finite"),
        ("1, 100", "22023", "windows of time"),
        ("'2025-03-01', '2025-03-02', '0'", "22023", "positive"),
        ("'2025-03-01', '2025-06-02', '1 month -29 days'", "22023", "positive"),
        ("'2025-03-01', '2025-03-09', '1 second'", "ET205", "100000 windows"),
    ] {
        s.error(format!("CALL etl.backfill('p', {arguments})")).is(code).says(&[words]);
    }
    s.error(format!("BEGIN; {MARCH}")).is("2D000").says(&["alone"]);
    assert_eq!(s.one("ROLLBACK; SELECT count(*) FROM etl.runs"), "0");
}

#[test]
fn a_backfill_whose_windows_could_not_select_rows_is_refused() {
    for (table, options, words) in [
        (DAILY, APPEND, "single file"),
        (NO_TABLE, BY_ID, "single file"),
        ("CREATE TABLE t (id int, day text)", BY_DAY, "\"day\" is of type text"),
        (DAILY, "mode => 'replace_partitions', partition_by => '{id}'", "\"id\" is of type integer"),
        (NO_TABLE, &format!(r#"{BY_DAY}, columns => '{{"day": {{"type": "text"}}}}'"#), "is of type text"),
    ] {
        Story::file(table, options).put(march(1)).error(MARCH).is("22023").says(&[words]).hides("goes on");
    }
}
