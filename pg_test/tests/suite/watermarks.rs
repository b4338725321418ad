//! A cursor loses no row and takes none twice, on this server and on another.

use crate::story::BY_ID;
use crate::sync::{APPEND, IDLE, SERIAL, STAMPED, Site, Sync, at_both_sites};

const EXACT: &str = "cursor => 'at', lookback => '0'";
const BY_SERIAL: &str = "cursor => 'id'";

at_both_sites! {
    fn a_late_commit_is_taken_once(site) {
        for (setup, cursor, first, second) in [
            (STAMPED, EXACT, "(1, '2025-03-01 10:00')", "(2, '2025-03-01 10:01')"),
            (STAMPED, EXACT, "(1)", "(2)"),
            (SERIAL, BY_SERIAL, "(DEFAULT)", "(DEFAULT)"),
        ] {
            for options in [BY_ID, APPEND] {
                let s = Sync::new(site, setup, cursor, options);
                let slow = s.source.connect();
                slow.run(format!("BEGIN; INSERT INTO s VALUES {first}"));
                assert_eq!(s.insert(second).sync(), "loaded +1 ~0 -0");
                assert_eq!(s.sync(), IDLE);
                slow.run("COMMIT");
                assert_eq!([s.sync(), s.sync(), s.sync()], ["loaded +1 ~0 -0", IDLE, IDLE]);
                assert_eq!(s.ids(), "1 2");
            }
        }
    }

    fn a_transaction_that_has_not_written_yet_holds_the_floor(site) {
        let s = Sync::new(site, STAMPED, EXACT, APPEND);
        let slow = s.source.connect();
        slow.run("BEGIN; SELECT pg_sleep(2.2)");
        s.insert("(2)").source.run("SELECT pg_sleep(2.2)");
        assert_eq!([s.sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        slow.run("INSERT INTO s VALUES (1); COMMIT");
        assert_eq!([s.sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        s.assert_equal();
    }

    fn an_id_that_was_drawn_early_is_waited_for(site) {
        let s = Sync::new(site, SERIAL, BY_SERIAL, BY_ID);
        s.insert("(DEFAULT)").sync();
        let slow = s.source.connect();
        slow.run("BEGIN; SELECT nextval('s_id_seq')");
        s.insert("(DEFAULT), (DEFAULT)");
        assert_eq!([s.sync(), s.sync()], ["loaded +2 ~0 -0", IDLE]);
        slow.run("INSERT INTO s VALUES (2); COMMIT");
        assert_eq!([s.sync(), s.watermark(), s.ids()], ["loaded +1 ~0 -0", "4", "1 2 3 4"]);
        assert_eq!(s.rows_read(), 1, "the floor has risen");
    }

    fn ties_twins_and_fractions_are_taken_once(site) {
        for (sql_type, at) in [("date", "2025-03-01"), ("timestamp", "2025-03-01 08:00:00.250777"), ("timestamptz", "2025-03-01 08:00:00.250777+00"), ("bigint", "7")] {
            let s = Sync::new(site, &format!("CREATE TABLE s (id int, at {sql_type})"), EXACT, APPEND);
            assert_eq!([s.insert(&format!("(1, '{at}'), (1, '{at}')")).sync(), s.sync(), s.sync()], ["loaded +2 ~0 -0", IDLE, IDLE]);
            assert_eq!([s.insert(&format!("(2, '{at}'), (1, '{at}')")).sync(), s.sync()], ["loaded +2 ~0 -0", IDLE]);
            assert_eq!([s.ids(), s.watermark()], ["1 1 1 2", at]);
        }
    }

    fn a_change_with_the_same_cursor_is_taken(site) {
        let s = Sync::new(site, "CREATE TABLE s (id int, at date, v text)", EXACT, BY_ID);
        s.insert("(1, '2025-03-01', 'open')").sync();
        s.source.run("UPDATE s SET v = 'paid'");
        assert_eq!([s.insert("(2, '2025-03-01', 'open')").sync(), s.sync()], ["loaded +1 ~1 -0", IDLE]);
        assert_eq!(s.t(), ["1|2025-03-01|paid", "2|2025-03-01|open"]);
        assert_eq!(s.count("etl.versions"), 2);
    }

    fn a_date_in_the_future_does_not_carry_the_watermark_off(site) {
        for options in [BY_ID, APPEND] {
            let s = Sync::new(site, STAMPED, EXACT, options);
            s.insert("(0, '2025-01-01'), (1, '2099-01-01'), (3, 'infinity'), (4, '-infinity')").sync();
            assert_eq!(s.watermark(), "2025-01-01 00:00:00+00");
            assert_eq!([s.insert("(2)").sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
            s.assert_equal();
        }
    }

    fn writers_in_any_zone_lose_nothing_to_a_cursor_without_one(site) {
        let s = Sync::new(site, "CREATE TABLE s (id int, at timestamp DEFAULT now())", EXACT, APPEND);
        for (id, zone) in ["Pacific/Kiritimati", "UTC", "Etc/GMT+12"].iter().enumerate() {
            s.source.run(format!("SET TimeZone = '{zone}'"));
            assert_eq!([s.insert(&format!("({id})")).sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        }
    }

    fn the_lookback_finds_what_an_application_stamped_late(site) {
        let s = Sync::new(site, STAMPED, "cursor => 'at'", APPEND);
        s.insert("(1, '2025-03-01 10:00')").sync();
        assert_eq!([s.insert("(2, '2025-03-01 09:50'), (3, '2025-03-01 09:49')").sync(), s.ids()], ["loaded +1 ~0 -0", "1 2"]);
        let s = Sync::new(site, SERIAL, "cursor => 'id', lookback => '10', start => 85", BY_ID);
        s.insert("(84), (90)").sync();
        s.insert("(85), (100)").sync();
        assert_eq!([s.insert("(91)").sync(), s.ids()], ["loaded +1 ~0 -0", "85 90 91 100"]);
    }

    fn a_null_or_missing_cursor_and_bad_arguments_are_refused(site) {
        let s = Sync::new(site, STAMPED, EXACT, BY_ID);
        s.insert("(1, '2025-03-01')").sync();
        s.stops("since => '2025-02-01', until => '2025-01-01'").is("22023").says(&["backwards"]);
        s.stops("since => 5").is("22023").says(&["since", "a time"]);
        s.insert("(2, NULL), (3, '2025-03-02')");
        s.stops("").is("ET202").says(&["\"at\" is NULL", "1 such row"]);
        s.source.run("DELETE FROM s WHERE id = 2; ALTER TABLE s RENAME at TO stamp");
        s.stops("").is("ET204").says(&["no column \"at\"", "stamp"]);
        s.run("SELECT etl.drop_pipeline('p')");
        for (arguments, options, words) in [
            ("cursor => 'v'", BY_ID, "type text"),
            ("cursor => 'stamp', lookback => '1000'", BY_ID, "10 minutes"),
            ("cursor => 'stamp', lookback => '-1 hour'", BY_ID, "lookback"),
            ("cursor => 'id', lookback => '1 hour'", BY_ID, "number of ids"),
            ("cursor => 'id', start => 'soon'", BY_ID, "start"),
            ("cursor => 'id'", "mode => 'replace'", "snapshot"),
            ("cursor => 'id'", "on_missing => 'delete'", "snapshot"),
        ] {
            s.refused(&s.query("SELECT * FROM s", arguments), options).is("22023").says(&[words]);
        }
    }

    fn idle_runs_store_nothing(site) {
        let rows = if site == crate::sync::Site::Local { 200_000 } else { 20_000 };
        let s = Sync::new(site, "CREATE TABLE s (id int, at date)", "cursor => 'at'", APPEND);
        s.source.run(format!("INSERT INTO s SELECT generate_series(1, {rows}), '2025-03-01'"));
        s.sync();
        // Not even a new version of a row.
        let state = || s.rows("SELECT ctid, xmin FROM etl._watermarks UNION ALL SELECT ctid, xmin FROM etl._taken");
        let before = state();
        (0..10).for_each(|_| assert_eq!(s.sync(), IDLE));
        assert_eq!((state(), s.count("t")), (before, rows));
        s.insert("(0, '2025-04-01')").sync();
        assert_eq!(s.one("SELECT sum(length(prints)) FROM etl._taken JOIN etl._current_watermarks USING (taken_id)"), "16");
    }

    fn an_idle_open_transaction_does_not_make_the_next_run_read_everything(site) {
        for cursor in ["at", "id"] {
            let s = Sync::new(site, STAMPED, &format!("cursor => '{cursor}'"), BY_ID);
            s.source.run("INSERT INTO s SELECT n, timestamptz '2025-01-01' + n * interval '1 day' FROM generate_series(1, 50) n");
            let idle = s.source.connect();
            idle.run("BEGIN; SELECT FROM s");
            assert_eq!([s.rows_read(), s.rows_read()], [50, 1]);
        }
    }

    fn an_appended_row_is_not_added_again_for_an_edit_or_a_new_column(site) {
        let s = Sync::new(site, SERIAL, BY_SERIAL, APPEND);
        s.insert("(1, 'a'), (2, 'b')").sync();
        s.source.run("UPDATE s SET v = 'edited'");
        assert_eq!([s.insert("(3, 'c')").sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        assert_eq!(s.t(), ["1|a", "2|b", "3|c"]);

        let s = Sync::new(site, "CREATE TABLE s (id int, at date, v text)", EXACT, APPEND);
        s.insert("(1, '2025-03-01', 'a')").sync();
        s.source.run("ALTER TABLE s ADD w int DEFAULT 5");
        assert_eq!([s.insert("(2, '2025-03-01', 'b')").sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        s.source.run("ALTER TABLE s DROP v");
        s.insert("(3, '2025-03-01')").stops("").is("ET302").says(&["cannot tell which rows", "2025-03-01"]);
        s.source.run("DELETE FROM s WHERE id = 3");
        assert_eq!([s.sync(), s.insert("(3, '2025-03-01')").sync(), s.ids()], [IDLE, "loaded +1 ~0 -0", "1 2 3"]);
    }

    fn ids_that_start_again_are_refused_but_deleting_the_newest_is_no_fault(site) {
        for (options, again, expected) in [(BY_ID, 2, 7), (APPEND, 2, 9), (APPEND, 20, 27)] {
            let s = Sync::new(site, SERIAL, BY_SERIAL, options);
            let add = |rows, v| s.source.run(format!("INSERT INTO s (v) SELECT '{v}' FROM generate_series(1, {rows})"));
            add(6, "old");
            s.sync();
            s.source.run("DELETE FROM s WHERE id > 3");
            assert_eq!([s.sync(), s.insert("(DEFAULT)").sync()], [IDLE, "loaded +1 ~0 -0"]);
            s.source.run("TRUNCATE s RESTART IDENTITY");
            add(again, "new");
            s.stops("").is("ET302").says(&["started again", "etl.reset('p')"]);
            s.run("SELECT etl.reset('p')");
            s.sync();
            assert_eq!((s.sync(), s.count("t"), s.count("t WHERE v = 'new'")), (IDLE.into(), expected, again));
        }
    }

    fn an_id_that_is_used_again_below_the_watermark_is_refused(site) {
        let s = Sync::new(site, SERIAL, BY_SERIAL, BY_ID);
        s.insert("(1), (2), (3), (4)").sync();
        s.source.run("DELETE FROM s WHERE id > 1");
        assert_eq!(s.sync(), IDLE);
        s.insert("(2, 'new')").stops("").is("ET302").says(&["new row with 2"]);
        assert_eq!([s.sync_with("force => true"), s.sync()], ["loaded +0 ~1 -0", IDLE]);
    }

    fn the_watermark_is_moved_by_hand_and_by_undo_but_not_by_a_range(site) {
        for options in [BY_ID, APPEND] {
            let s = Sync::new(site, STAMPED, "cursor => 'at'", options);
            s.insert("(1, '2025-03-01'), (2, '2025-03-01 23:59'), (3, '2025-03-02'), (4, '2025-03-04')");
            assert_eq!([s.sync_with("since => '2025-03-04'"), s.watermark()], ["loaded +1 ~0 -0", "NULL"]);
            s.run("SELECT etl.set_watermark('p', '2025-03-02')");
            assert_eq!([s.sync(), s.ids(), s.watermark()], ["loaded +1 ~0 -0", "3 4", "2025-03-04 00:00:00+00"]);
            s.insert("(5, '2025-03-05')").sync();
            let run = s.last_run();
            s.insert("(6, '2025-03-06')").sync();
            s.run(format!("SELECT etl.undo({run})"));
            assert_eq!([s.ids(), s.watermark()], ["3 4", "2025-03-04 00:00:00+00"]);
            assert_eq!([s.sync_with("dry_run => true"), s.sync()], ["loaded +2 ~0 -0"; 2]);
            s.run("SELECT etl.reset('p')");
            assert_eq!([s.watermark(), s.sync(), s.ids()], ["NULL", "loaded +2 ~0 -0", "1 2 3 4 5 6"]);
            s.run("TRUNCATE t; SELECT etl.reset('p')");
            assert_eq!(s.sync(), "loaded +6 ~0 -0");
            s.run("DROP TABLE t");
            assert_eq!(s.sync(), "loaded +6 ~0 -0");
            s.error("SELECT etl.set_watermark('p', '2099-01-01')").is("22023").says(&["future"]);
            s.run("SELECT etl.drop_pipeline('p')");
            assert_eq!(s.count("etl._watermarks") + s.count("etl._taken"), 0);
        }
    }

    fn a_watermark_that_is_set_before_the_target_is_made_holds(site) {
        let s = Sync::new(site, SERIAL, BY_SERIAL, APPEND);
        s.insert("(1), (2), (3)");
        for (first, ids) in [(3, "3"), (2, "2 3")] {
            s.run(format!("SELECT etl.set_watermark('p', {first})"));
            s.sync();
            assert_eq!(s.ids(), ids);
            s.run("DROP TABLE t");
        }
    }

    fn an_altered_query_keeps_the_watermark_and_says_so(site) {
        let s = Sync::at(site, STAMPED);
        s.pipeline(&s.query("SELECT * FROM s WHERE id > 1", EXACT), BY_ID);
        s.insert("(1, '2025-03-01'), (2, '2025-03-02')").sync();
        s.run(format!("SELECT etl.alter_pipeline('p', {})", s.query("SELECT * FROM s", EXACT)));
        s.noticed("etl.reset");
        assert_eq!([s.sync(), s.ids()], [IDLE, "2"]);
        s.run("SELECT etl.reset('p')");
        assert_eq!([s.sync(), s.ids()], ["loaded +1 ~0 -0", "1 2"]);
    }

    fn a_change_from_importing_all_to_appending_what_is_new_is_refused_while_it_could_double_rows(site) {
        for all in ["", "cursor => 'id', import => 'all'", "import => 'once'"] {
            let s = Sync::new(site, SERIAL, all, "mode => 'replace'");
            s.insert("(1), (2)").sync();
            s.run(format!("SELECT etl.alter_pipeline('p', {}, {APPEND})", s.query("SELECT * FROM s", BY_SERIAL)));
            s.insert("(3)").stops("").is("ET302").says(&["appended twice", "no watermark"]);
            s.run("SELECT etl.set_watermark('p', 3)");
            assert_eq!([s.sync_with("force => true"), s.sync(), s.ids()], ["loaded +1 ~0 -0", IDLE, "1 2 3"]);
        }
    }

    fn a_change_to_append_or_to_another_cursor_is_refused_while_it_could_double_rows(site) {
        let s = Sync::at(site, STAMPED);
        s.run("CREATE TABLE t (id int, at timestamptz, v text); CREATE UNIQUE INDEX i ON t (id)");
        s.pipeline(&s.query("SELECT * FROM s", EXACT), BY_ID);
        s.insert("(1, '2025-03-01')").sync();
        s.run(format!("SELECT etl.alter_pipeline('p', {})", s.query("SELECT * FROM s", BY_SERIAL)));
        assert_eq!([s.insert("(2, '2020-01-01')").sync(), s.watermark()], ["loaded +1 ~0 -0", "2"]);
        s.run("DROP INDEX i; SELECT etl.alter_pipeline('p', mode => 'append')");
        s.stops("").is("ET302").says(&["another mode", "etl.reset"]);
        s.run("TRUNCATE t; SELECT etl.reset('p')");
        assert_eq!([s.sync(), s.sync()], ["loaded +2 ~0 -0", IDLE]);
    }
}

#[test]
fn a_prepared_transaction_is_waited_for() {
    let s = Sync::new(crate::sync::Site::Remote, SERIAL, BY_SERIAL, APPEND);
    let slow = s.source.connect();
    slow.run("BEGIN; INSERT INTO s VALUES (DEFAULT)");
    s.insert("(DEFAULT)").sync();
    slow.run("PREPARE TRANSACTION 'slow'");
    assert_eq!([s.sync(), s.sync()], [IDLE; 2]);
    slow.run("COMMIT PREPARED 'slow'");
    assert_eq!([s.sync(), s.ids()], ["loaded +1 ~0 -0", "1 2"]);
}

#[test]
fn a_caller_with_an_old_snapshot_loses_nothing_and_still_moves_on() {
    let s = Sync::new(crate::sync::Site::Local, SERIAL, BY_SERIAL, BY_ID);
    let slow = s.source.connect();
    slow.run("BEGIN; INSERT INTO s VALUES (DEFAULT)");
    s.insert("(DEFAULT), (DEFAULT)").run("SET default_transaction_isolation = 'repeatable read'");
    s.run("BEGIN; SELECT FROM s");
    slow.run("COMMIT");
    assert_eq!([s.sync(), s.sync(), s.sync()], ["loaded +2 ~0 -0", IDLE, IDLE]);
    s.run("COMMIT");
    assert_eq!([s.sync(), s.sync(), s.ids()], ["loaded +1 ~0 -0", IDLE, "1 2 3"]);
    assert_eq!(s.rows_read(), 1);
}

#[test]
fn the_callers_own_transaction_is_waited_for() {
    let s = Sync::new(crate::sync::Site::Local, SERIAL, BY_SERIAL, APPEND);
    s.run("BEGIN; SELECT nextval('s_id_seq')");
    s.insert("(DEFAULT)").sync();
    s.run("INSERT INTO s VALUES (1); COMMIT");
    assert_eq!([s.sync(), s.ids()], ["loaded +1 ~0 -0", "1 2"]);
}

#[test]
fn an_id_that_commits_late_behind_a_foreign_table_is_taken_by_default() {
    for options in [BY_ID, APPEND] {
        let s = Sync::at(Site::Remote, SERIAL);
        let (there, name, user) = (s.source.cluster(), s.source.name(), &s.source.user);
        s.run(format!(
            "CREATE EXTENSION postgres_fdw;
             CREATE SERVER far FOREIGN DATA WRAPPER postgres_fdw OPTIONS (host '127.0.0.1', port '{}', dbname '{name}');
             CREATE USER MAPPING FOR PUBLIC SERVER far OPTIONS (user '{user}', password '{}');
             CREATE FOREIGN TABLE s (id int, v text) SERVER far",
            there.port, there.password
        ));
        s.pipeline("etl.query('SELECT * FROM s', cursor => 'id')", options);
        let slow = s.source.connect();
        slow.run("BEGIN; INSERT INTO s VALUES (DEFAULT)");
        assert_eq!([s.insert("(DEFAULT)").sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        slow.run("COMMIT");
        assert_eq!([s.sync(), s.sync(), s.ids()], ["loaded +1 ~0 -0", IDLE, "1 2"]);
    }
}
