//! Promises 1 to 5, on small batches and on large ones.

use std::process::Command;

use pg_test::{Cluster, eventually};

use crate::story::*;

const TYPED: &str = "CREATE TABLE t (id int PRIMARY KEY, n smallint, day date, code varchar(3), price numeric(5,2))";

fn typed(rows: usize) -> String {
    csv("id,n,day,code,price", rows, |id| format!("{id},1,2025-03-01,abc,1.50"))
}

at_both_sizes! {
    fn a_bad_last_row_stores_nothing_and_the_repair_takes_everything(n) {
        let s = Story::folder(KEYED, "", "");
        s.add("a.csv", plain(n, &[])).add("b.csv", "id,v\n0,fine\noops,bad\n");
        s.fails().is("ET202").says(&["b.csv", "line 3", "\"id\"", "oops"]);
        assert_eq!(s.add("b.csv", "id,v\n0,fine\n").reload(), format!("{} inserted", n + 1));
        s.add("c.csv", csv("id,v", n, |id| format!("{id},changed")) + "oops,bad\n").fails().is("ET202");
        assert_eq!(s.count("t WHERE v = 'same'"), n);
    }

    fn a_value_that_cannot_be_stored_exactly_is_named_with_its_place(n) {
        let s = Story::file(TYPED, "");
        let line = format!("line {}", n + 2);
        for loaded in [false, true] {
            if loaded {
                s.put(typed(n)).reload();
            }
            for (bad, column, value) in [
                ("0,many,2025-03-01,abc,1", "\"n\"", "many"),
                ("0,1.5,2025-03-01,abc,1", "\"n\"", "1.5"),
                ("0,40000,2025-03-01,abc,1", "\"n\"", "40000"),
                ("0,1,2025-02-30,abc,1", "\"day\"", "2025-02-30"),
                ("0,1,2025-03-01 10:30,abc,1", "\"day\"", "10:30"),
                ("0,1,today,abc,1", "\"day\"", "today"),
                ("0,1,2025-03-01,abcd,1", "\"code\"", "abcd"),
                ("0,1,2025-03-01,abc,1000", "\"price\"", "1000"),
                (",1,2025-03-01,abc,1", "\"id\"", "null_keys"),
            ] {
                let failure = s.put(format!("{}{bad}\n", typed(n))).fails();
                assert_ne!(failure.is("ET202").says(&["data.csv", &line, column, value]).hint, "", "{failure}");
            }
        }
    }

    fn a_broken_file_is_named_with_its_line(n) {
        let s = Story::file(KEYED, "");
        let line = format!("line {}", n + 2);
        for bad in [&b"0,a,b\n"[..], b"0\n", b"0,\"open\n-1,b\n", b"0,\"a\"b\n", b"0,\xff\xfe\n", b"0,a\0b\n"] {
            let failure = s.put([plain(n, &[]).as_bytes(), bad].concat()).fails();
            assert_ne!(failure.is_one_of(&["ET201", "ET202"]).says(&["data.csv", &line]).hint, "", "{failure}");
        }
        s.put(csv("v", n, |id| id)).fails().is("ET204").says(&["data.csv", "\"id\""]);
        assert_eq!(s.put(plain(n, &[])).reload(), format!("{n} inserted"));
    }

    fn a_run_rolls_back_with_the_transaction_or_savepoint_around_it(n) {
        let s = Story::file(KEYED, "");
        let before = s.put(plain(n, &[])).state();
        s.run("BEGIN; SELECT etl.reload('p'); ROLLBACK");
        s.run("BEGIN; SAVEPOINT a; SELECT etl.reload('p'); ROLLBACK TO a; COMMIT");
        assert_eq!(s.state(), before);
        assert_eq!(s.reload(), format!("{n} inserted"));
        assert_eq!(s.one("SET enable_seqscan = off; SELECT count(*) FROM t WHERE id > 0"), n.to_string());
    }

    fn two_runs_in_one_transaction_see_each_other(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).run("BEGIN");
        assert_eq!([s.reload(), s.reload()], [format!("{n} inserted"), "skipped".into()]);
        assert_eq!(s.put(plain(n, &[(1, "new")])).reload(), format!("1 updated, {} unchanged", n - 1));
        s.run("COMMIT");
        assert_eq!(s.one("SELECT v FROM t WHERE id = 1"), "new");
    }

    fn nobody_sees_a_run_before_it_commits_and_readers_do_not_wait(n) {
        let s = Story::file(KEYED, "");
        let (reader, old) = (s.connect(), s.connect());
        // Only a large load into an empty table locks readers out.
        s.run("INSERT INTO t VALUES (0, 'there')");
        old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
        s.put(plain(n, &[])).run("BEGIN; SELECT etl.reload('p')");
        assert_eq!(reader.one("SET lock_timeout = '5s'; SELECT count(*) FROM t"), "1");
        s.run("COMMIT");
        assert_eq!([old.one("SELECT count(*) FROM t"), reader.one("SELECT count(*) FROM t")], ["1".into(), (n + 1).to_string()]);
    }

    fn runs_of_one_pipeline_take_turns(n) {
        for isolation in ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"] {
            let s = Story::file(KEYLESS, "");
            s.put(plain(n, &[])).run("BEGIN; SELECT etl.reload('p')");
            let other = s.connect();
            other.run(format!("SET default_transaction_isolation = '{isolation}'"));
            let second = other.spawn("SELECT status FROM etl.reload('p')").blocked();
            s.run("COMMIT");
            match second.join() {
                Ok(status) => assert_eq!(status, ["skipped"]),
                Err(failure) => assert!(failure.code == "40001" && isolation != "READ COMMITTED", "{failure}"),
            }
            assert_eq!(s.count("t"), n);
        }
    }

    fn a_key_that_another_writer_is_inserting_ends_up_once(n) {
        let s = Story::file(KEYED, "");
        let writer = s.connect();
        writer.run("BEGIN; INSERT INTO t VALUES (3, 'theirs')");
        let reload = s.put(plain(n, &[])).spawn(counts_query("etl.reload('p')")).blocked();
        writer.run("COMMIT");
        assert_eq!(told(&reload.join().unwrap()[0]), format!("{} inserted, 1 updated", n - 1));
        assert_eq!([s.count("t"), s.count("t WHERE v = 'same'")], [n, n]);
    }

    fn an_unchanged_row_is_not_rewritten_or_locked_and_fires_no_trigger(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        s.run("CREATE TABLE fired (id int); CREATE TABLE was AS SELECT id, ctid AS place, xmin AS made FROM t");
        s.run(trigger("log", "BEFORE UPDATE", "FOR EACH ROW", "INSERT INTO public.fired VALUES (NEW.id); RETURN NEW;"));
        let holder = s.connect();
        holder.run("BEGIN; SELECT FROM t WHERE id = 5 FOR UPDATE");
        s.put(plain(n, &[(2, "new")])).run("SET lock_timeout = '5s'; BEGIN");
        assert_eq!(s.reload(), format!("1 updated, {} unchanged", n - 1));
        holder.run("SELECT FROM t WHERE id <> 2 FOR UPDATE NOWAIT; COMMIT");
        s.run("COMMIT");
        assert_eq!(s.rows("SELECT id FROM t JOIN was USING (id) WHERE t.ctid <> place OR NOT t.xmin = made"), ["2"]);
        assert_eq!(s.table("fired"), ["2"]);
    }

    fn a_run_that_changes_nothing_adds_no_version(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        s.put(csv("v,id", n, |id| format!("\"same\",{}", n + 1 - id)));
        assert_eq!(s.one("SELECT status, unchanged, version FROM etl.reload('p')"), format!("loaded|{n}|NULL"));
        assert_eq!((s.reload(), s.count("etl.versions")), ("skipped".into(), 1));
    }

    fn every_difference_counts_however_slight(n) {
        let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, a text, b text, x numeric, f float8, doc json)", "");
        let file = |first: &[&str]| csv("id,a,b,x,f,doc", n, |id| format!("{id},{}", first.get(id - 1).unwrap_or(&"ab,,1.0,0,[]")));
        s.put(file(&[])).reload();
        let slight = ["a,b,1.0,0,[]", ",ab,1.0,0,[]", "ab,\"\",1.0,0,[]", "ab ,,1.0,0,[]", "ab,,1.00,0,[]", "ab,,1.0,-0,[]", "ab,,1.0,0,[ ]"];
        assert_eq!(s.put(file(&slight)).reload(), format!("7 updated, {} unchanged", n - 7));
        let stored = s.rows("SELECT concat(a, ',', CASE b WHEN '' THEN '\"\"' ELSE b END, ',', x, ',', f, ',', doc) FROM t ORDER BY id LIMIT 7");
        assert_eq!(stored, slight);
    }

    fn rows_that_others_changed_are_compared_as_they_are_now(n) {
        let s = Story::file(KEYED, "");
        s.put(plain(n, &[])).reload();
        s.run("UPDATE t SET v = 'edited' WHERE id = 1; DELETE FROM t WHERE id = 2");
        assert_eq!(s.put(plain(n + 1, &[])).reload(), format!("2 inserted, 1 updated, {} unchanged", n - 2));
        assert_eq!(s.count("t WHERE v = 'same'"), n + 1);
    }

    fn long_values_and_columns_added_or_dropped_since_compare_rightly(n) {
        let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, gone int, v text)", "");
        let mut rng = pg_test::Rng::with_seed(1);
        let (packed, noise) = ("ab".repeat(50_000), (0..50_000).map(|_| rng.alphanumeric()).collect::<String>());
        s.put(plain(n, &[(1, &packed), (2, &noise), (3, &noise)])).reload();
        s.run("ALTER TABLE t DROP gone, ADD w int DEFAULT 7");
        let v = |id| match id { 1 => packed.clone(), 2 => noise.clone(), 3 => format!("{noise}!"), _ => "same".into() };
        s.put(csv("id,v,w", n, |id| format!("{id},{},{}", v(id), if id == 4 { "" } else { "7" })));
        assert_eq!(s.reload(), format!("2 updated, {} unchanged", n - 2));
        assert_eq!(s.rows("SELECT length(v), w FROM t ORDER BY id LIMIT 4"), ["100000|7", "50000|7", "50001|7", "4|NULL"]);
    }

    fn an_older_row_never_overwrites_a_newer_one(n) {
        let s = Story::file(TIMED, "order_by => 'at'");
        s.put(csv("id,v,at", n, |id| format!("{id},stored,5"))).reload();
        s.put(csv("id,v,at", n, |id| format!("{id},incoming,{}", match id { 1 => 6, 2 => 5, _ => 4 })));
        assert_eq!(s.reload(), format!("2 updated, {} stale", n - 2));
        assert_eq!(s.rows("SELECT * FROM t ORDER BY id LIMIT 3"), ["1|incoming|6", "2|incoming|5", "3|stored|5"]);
    }

    fn an_older_file_that_would_change_rows_needs_force(n) {
        let s = Story::folder(KEYED, "", "");
        s.add_at("new.csv", "2025-08-02", plain(n, &[])).reload();
        s.add_at("old.csv", "2025-08-01", plain(n, &[(1, "old")]));
        s.fails().is("ET302").says(&["old.csv", "force"]);
        assert_eq!(s.reload_with("force => true"), format!("1 updated, {} unchanged", n - 1));
        assert_eq!(s.one("SELECT v FROM t WHERE id = 1"), "old");
    }
}

#[test]
fn a_three_file_append_that_dies_at_any_step_gives_each_row_once() {
    let cluster = Cluster::start(&[]);
    let mut s = Story::on(cluster.database(), KEYLESS);
    s.pipeline(&s.files(""), "");
    s.add("a.csv", "id,v\n1,a\n").add("b.csv", "id,v\n2,b\n").add("c.csv", "id,v\n3,c\n");
    let stop = "IF current_setting('test.stop', true) = TG_NAME || NEW.id THEN PERFORM pg_advisory_lock(1); END IF; RETURN NEW;";
    s.run(trigger("write", "BEFORE INSERT", "FOR EACH ROW", stop));
    s.run(trigger("commit", "AFTER INSERT", "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW", stop));
    for step in ["write1", "write2", "write3", "commit3", "afterwards"] {
        let holder = s.connect();
        holder.run("SELECT pg_advisory_lock(1)");
        let last = if step == "afterwards" { "COMMIT; SELECT pg_advisory_lock(1)" } else { "COMMIT" };
        let reload = s.spawn(format!("SET test.stop = '{step}'; BEGIN; SELECT etl.reload('p'); {last}")).blocked();
        let starts = || cluster.log().matches("ready to accept connections").count();
        let before = starts();
        assert!(Command::new("sh").args(["-c", &format!("kill -9 {}", s.pid)]).status().unwrap().success());
        assert_eq!(reload.join().unwrap_err().code, "");
        eventually("the server has recovered", || starts() > before);
        s.db = s.connect();
        assert_eq!([s.count("t"), s.ledger().len()], if step == "afterwards" { [3, 3] } else { [0, 0] }, "at {step}");
    }
    assert_eq!(s.reload(), "skipped");
    assert_eq!(s.t(), ["1|a", "2|b", "3|c"]);
}
