//! The uses of `etl.query`, in every mode.

use crate::story::BY_ID;
use crate::sync::{APPEND, IDLE, SERIAL, STAMPED, Sync, at_both_sites};

at_both_sites! {
    fn import_all_reads_everything_each_time_and_may_delete(site) {
        for (arguments, options) in [("", "mode => 'replace'"), ("cursor => 'id', import => 'all'", "key => '{id}', on_missing => 'delete'")] {
            let s = Sync::new(site, SERIAL, arguments, options);
            s.insert("(1, 'a'), (2, 'b'), (3, 'c')").sync();
            s.source.run("DELETE FROM s WHERE id = 2; UPDATE s SET v = 'new' WHERE id = 1");
            assert_eq!((s.rows_read(), s.watermark()), (2, "NULL".into()));
            s.assert_equal();
        }
    }

    fn a_query_that_repeats_its_rows_appends_only_if_told_to(site) {
        let s = Sync::at(site, SERIAL);
        s.insert("(1, 'a')").refused(&s.query("SELECT * FROM s", ""), "").says(&["mode"]);
        s.pipeline(&s.query("SELECT * FROM s", ""), APPEND);
        assert_eq!([s.sync(), s.sync(), s.ids()], ["loaded +1 ~0 -0", "loaded +1 ~0 -0", "1 1"]);
    }

    fn once_reuses_the_first_fetch_until_a_reset(site) {
        let s = Sync::new(site, SERIAL, "import => 'once'", BY_ID);
        s.insert("(1, 'a')").sync();
        s.insert("(2, 'b')").run("UPDATE t SET v = 'edited'");
        s.source.run("ALTER TABLE s RENAME TO away");
        assert_eq!((s.sync(), s.t()), ("loaded +0 ~1 -0".into(), vec!["1|a".into()]));
        s.source.run("ALTER TABLE away RENAME TO s");
        s.run("SELECT etl.reset('p')");
        assert_eq!([s.sync(), s.ids()], ["loaded +1 ~0 -0", "1 2"]);
    }

    fn a_created_time_takes_only_new_rows_from_the_start_on(site) {
        let s = Sync::new(site, STAMPED, "cursor => 'at', start => date '2025-03-01'", "key => '{id}', mode => 'insert_new'");
        s.insert("(1, '2025-02-28', 'a'), (2, '2025-03-01', 'a')").sync();
        s.source.run("UPDATE s SET v = 'edited'");
        assert_eq!([s.insert("(3, '2025-03-02', 'a')").sync(), s.sync()], ["loaded +1 ~0 -0", IDLE]);
        assert_eq!(s.rows("SELECT id, v FROM t ORDER BY 1"), ["2|a", "3|a"]);
    }

    fn a_cursor_replaces_each_partition_that_it_touches_from_all_its_rows(site) {
        let options = "mode => 'replace_partitions', partition_by => '{v}'";
        let s = Sync::new(site, SERIAL, "cursor => 'id'", options);
        s.insert("(1, 'a'), (2, 'a'), (3, NULL), (4, NULL), (5, 'b'), (6, 'c')").sync();
        s.source.run("DELETE FROM s WHERE id IN (2, 4, 5)");
        assert_eq!([s.insert("(7, 'a'), (8, NULL)").sync(), s.sync(), s.ids()], ["loaded +2 ~0 -2", IDLE, "1 3 5 6 7 8"]);
    }

    fn with_nothing_new_a_run_fails_or_reuses_as_on_empty_says(site) {
        let s = Sync::new(site, SERIAL, "cursor => 'id'", "key => '{id}', on_empty => 'fail'");
        s.insert("(1, 'a')").sync();
        s.stops("").is("ET105");
        s.run("SELECT etl.alter_pipeline('p', on_empty => 'reuse')");
        s.insert("(2, 'b'), (3, 'c')").sync();
        s.run("DELETE FROM t WHERE id > 1");
        assert_eq!([s.sync(), s.ids()], ["loaded +2 ~0 -0", "1 2 3"]);
    }

    fn the_watermark_commits_with_the_rows_and_shows_in_the_status_to_members(site) {
        let s = Sync::new(site, SERIAL, "cursor => 'id'", APPEND);
        s.insert("(1, 'a')").sync();
        s.insert("(2, 'b')").run("BEGIN; SELECT etl.reload('p'); ROLLBACK");
        s.run("SELECT etl.add_check('p', 'few', max_rows => 1)");
        s.stops("").is("ET303");
        s.run("SELECT etl.drop_check('p', 'few')");
        assert_eq!([s.watermark(), s.sync(), s.one("SELECT watermark FROM etl.status")], ["1", "loaded +1 ~0 -0", "2"]);
        let monitor = s.role("monitor", &["pg_monitor"]);
        assert_eq!(monitor.one("SELECT watermark FROM etl.status"), "NULL");
        monitor.error("SELECT etl.watermark('p')").is("42501");
    }

    fn the_status_names_the_transaction_that_holds_the_watermark_back(site) {
        let s = Sync::new(site, SERIAL, "cursor => 'id'", BY_ID);
        let (slow, status) = (s.source.connect(), || s.one("SELECT state, reason FROM etl.status"));
        s.insert("(DEFAULT)").sync();
        slow.run("BEGIN; INSERT INTO s VALUES (DEFAULT)");
        s.insert("(DEFAULT)").sync();
        assert_eq!(status(), "ok|NULL", "a busy source always has some");
        s.sync();
        assert_eq!(status(), format!("ok|runs read rows again until a transaction of the source ends: process {}", slow.pid));
        slow.run("COMMIT");
        assert_eq!([s.sync(), status()], ["loaded +1 ~0 -0", "ok|NULL"]);
    }
}
