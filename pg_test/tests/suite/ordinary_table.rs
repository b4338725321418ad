//! Promise 6: everything about the target works as it does for INSERT, on small batches and on large ones.

use pg_test::{Cluster, Db};

use crate::story::*;

at_both_sizes! {
    fn constraints_hold_on_first_and_later_loads(n) {
        let s = Story::file(
            "CREATE TABLE owners AS SELECT 1 AS id; ALTER TABLE owners ADD PRIMARY KEY (id); \
             CREATE TABLE t (id int PRIMARY KEY, email text NOT NULL UNIQUE, score int CONSTRAINT sane CHECK (score >= 0), \
                             owner int REFERENCES owners, span int4range, EXCLUDE USING gist (span WITH &&))",
            "",
        );
        let good = csv("id,email,score,owner,span", n, |id| format!("{id},{id}@a.test,1,1,{}", if id == 1 { "\"[1,5)\"" } else { "" }));
        for loaded in [false, true] {
            if loaded {
                assert_eq!(s.put(&good).reload(), format!("{n} inserted"));
            }
            for (bad, codes, name) in [
                ("0,,1,1,", &["23502", "ET202"][..], "email"),
                ("0,1@a.test,1,1,", &["23505"], "t_email_key"),
                ("0,x,-1,1,", &["23514", "ET202"], "sane"),
                ("0,x,1,2,", &["23503"], "t_owner_fkey"),
                ("0,x,1,1,\"[4,9)\"", &["23P01"], "t_span_excl"),
            ] {
                s.put(format!("{good}{bad}\n")).fails().is_one_of(codes).says(&[name]);
            }
        }
    }

    fn each_constraint_holds_when_it_is_the_only_one(n) {
        for (column, bad, code) in
            [("v text NOT NULL", "", "23502"), ("v text UNIQUE", "1", "23505"), ("v text CHECK (v <> 'x')", "x", "23514")]
        {
            let s = Story::file(&format!("CREATE TABLE t (id int PRIMARY KEY, {column})"), "");
            s.put(csv("id,v", n, |id| format!("{id},{id}")) + &format!("0,{bad}\n")).fails().is_one_of(&[code, "ET202"]);
        }
    }

    fn an_update_cannot_take_a_unique_value_that_another_updated_row_keeps(n) {
        for (taker, keeper) in [(1, n), (n, 1)] {
            let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE, at int)", "");
            s.put(csv("id,v,at", n, |id| format!("{id},{id},1"))).reload();
            s.put(csv("id,v,at", n, |id| format!("{id},{},2", if id == taker { keeper } else { id }))).fails().is("23505");
        }
    }

    fn every_kind_of_index_finds_inserted_and_updated_rows(n) {
        let s = Story::file(
            "CREATE EXTENSION amcheck; CREATE TABLE t (id int PRIMARY KEY, v text UNIQUE, at int); \
             CREATE INDEX ON t (at DESC, v) INCLUDE (id); CREATE INDEX ON t (upper(v)); \
             CREATE INDEX ON t (at) WHERE id % 2 = 0; CREATE INDEX hashed ON t USING hash (v); INSERT INTO t VALUES (0, '', 0)",
            "",
        );
        assert_eq!(s.put(csv("id,v,at", n, |id| format!("{id},a{id},1"))).reload(), format!("{n} inserted"));
        let changed = csv("id,v,at", 2 * n, |id| format!("{id},{}{id},2", if id % 3 == 0 { "b" } else { "a" }));
        assert_eq!(s.put(changed).reload(), format!("{n} inserted, {n} updated"));
        s.run("SELECT bt_index_parent_check(indexrelid, true) FROM pg_index WHERE indrelid = 't'::regclass AND indexrelid <> 'hashed'::regclass");
        s.run("SET enable_seqscan = off; ALTER TABLE t DROP CONSTRAINT t_v_key");
        assert_eq!(s.rows("SELECT id, at FROM t WHERE v = 'b3' OR v = 'a3'"), ["3|2"]);
    }

    fn a_deferred_constraint_waits_for_the_commit(n) {
        let s = Story::file(
            "CREATE TABLE owners (name text PRIMARY KEY); \
             CREATE TABLE t (id int PRIMARY KEY, v text REFERENCES owners DEFERRABLE INITIALLY DEFERRED)",
            "",
        );
        s.put(plain(n, &[])).fails().is("23503");
        s.run("BEGIN; SELECT etl.reload('p'); INSERT INTO owners VALUES ('same'); COMMIT");
        assert_eq!(s.count("t"), n);
    }

    fn defaults_identities_and_generated_columns_are_filled(n) {
        let s = Story::file(
            "CREATE TABLE t (id int PRIMARY KEY, v text, kind text DEFAULT 'lead', token uuid DEFAULT gen_random_uuid(), \
                             no bigint GENERATED ALWAYS AS IDENTITY, loud text GENERATED ALWAYS AS (upper(v)) STORED)",
            "",
        );
        s.put(plain(n, &[])).reload();
        assert_eq!(s.one("SELECT count(DISTINCT no), count(DISTINCT token), min(kind), min(loud) FROM t"), format!("{n}|{n}|lead|SAME"));
        let first = s.one("SELECT no, token FROM t WHERE id = 1");
        assert_eq!(s.put(plain(n + 1, &[(1, "new")])).reload(), format!("1 inserted, 1 updated, {} unchanged", n - 1));
        assert_eq!(s.one("SELECT no, token, loud FROM t WHERE id = 1"), format!("{first}|NEW"));
        assert_eq!(s.one(format!("SELECT no > {n}, kind, loud FROM t WHERE id = {}", n + 1)), "t|lead|SAME");
    }

    fn an_empty_field_is_null_and_not_the_default(n) {
        let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, v text DEFAULT 'usual')", "");
        s.put(plain(n, &[(1, "")])).reload();
        assert_eq!(s.one("SELECT v FROM t WHERE id = 1"), "NULL");
    }

    fn a_before_trigger_may_change_or_drop_a_row(n) {
        let s = Story::file(KEYED, "");
        let body = "IF NEW.id = 2 THEN RETURN NULL; END IF; NEW.v := upper(NEW.v); RETURN NEW;";
        s.run(trigger("tidy", "BEFORE INSERT OR UPDATE", "FOR EACH ROW", body));
        assert!(s.put(plain(n, &[])).reload().starts_with(&format!("{} inserted", n - 1)));
        s.put(plain(n, &[(1, "new")])).reload();
        assert_eq!(s.rows("SELECT * FROM t ORDER BY id LIMIT 2"), ["1|NEW", "3|SAME"]);
    }

    fn after_triggers_see_each_written_row_once(n) {
        let s = Story::file(&format!("{KEYED}; CREATE TABLE fired (what text, id int)"), "");
        let log = "INSERT INTO public.fired VALUES (TG_OP, NEW.id); RETURN NULL;";
        s.run(trigger("each_row", "AFTER INSERT OR UPDATE", "FOR EACH ROW", log));
        let log = "INSERT INTO public.fired SELECT 'STATEMENT', id FROM added; RETURN NULL;";
        s.run(trigger("whole", "AFTER INSERT", "REFERENCING NEW TABLE AS added FOR EACH STATEMENT", log));
        s.put(plain(n, &[])).reload();
        s.put(plain(n + 1, &[(1, "new")])).reload();
        assert_eq!(
            s.rows("SELECT what, count(*) FROM fired GROUP BY 1 ORDER BY 1"),
            [format!("INSERT|{}", n + 1), format!("STATEMENT|{}", n + 1), "UPDATE|1".into()]
        );
    }

    fn rows_go_to_their_partitions(n) {
        let s = Story::file(
            "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); \
             CREATE TABLE low PARTITION OF t FOR VALUES FROM (1) TO (6); \
             CREATE TABLE high (v text, id int NOT NULL); ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (6) TO (MAXVALUE)",
            "",
        );
        s.put(plain(n, &[]) + "0,nowhere\n").fails().is("23514");
        s.put(plain(n, &[])).reload();
        assert_eq!(s.put(plain(n, &[(1, "new"), (7, "new")])).reload(), format!("2 updated, {} unchanged", n - 2));
        assert_eq!([s.count("low"), s.count("high")], [5, n - 5]);
        assert_eq!(s.rows("SELECT tableoid::regclass, id FROM t WHERE v = 'new' ORDER BY id"), ["low|1", "high|7"]);
    }

    fn a_partition_as_the_target_keeps_its_bounds(n) {
        let s = Story::file(
            "CREATE TABLE whole (id int PRIMARY KEY, v text) PARTITION BY RANGE (id); \
             CREATE TABLE t PARTITION OF whole FOR VALUES FROM (1) TO (MAXVALUE)",
            "",
        );
        s.put(plain(n, &[]) + "0,outside\n").fails().is("23514");
        s.put(plain(n, &[])).reload();
        assert_eq!(s.count("whole"), n);
    }

    fn row_security_applies(n) {
        let admin = Db::new();
        let s = Story::on(admin.role("ana", &["etl_user", "pg_read_server_files"]), "");
        admin.run(format!(
            "{KEYED}; GRANT SELECT, INSERT, UPDATE ON t TO {}; ALTER TABLE t ENABLE ROW LEVEL SECURITY; \
             CREATE POLICY own ON t USING (v <> 'secret')",
            s.user
        ));
        s.pipeline(&s.path(), "");
        s.put(plain(n, &[(2, "secret")])).fails().is("42501").says(&["row-level security"]);
        s.put(plain(n, &[])).reload();
        admin.run("UPDATE t SET v = 'secret' WHERE id = 2");
        // Were the hidden row compared, `unchanged` would confirm a guess at its content.
        s.put(plain(n, &[(2, "secret")])).fails().is_one_of(&["42501", "23505"]);
        s.put(plain(n, &[(2, "mine")])).fails().is_one_of(&["42501", "23505"]).hides("secret");
        assert_eq!(admin.one("SELECT v FROM t WHERE id = 2"), "secret");
    }

    fn grants_apply(n) {
        let admin = Db::new();
        let s = Story::on(admin.role("ana", &["etl_user", "pg_read_server_files"]), "");
        let load = format!("SELECT etl.load({}, 't')", s.put(plain(n, &[])).path());
        admin.run(format!("{KEYED}; GRANT SELECT, INSERT (id) ON t TO {}", s.user));
        s.error(&load).is("42501");
        admin.run(format!("GRANT INSERT, UPDATE ON t TO {}", s.user));
        s.run(&load);
        admin.run(format!("REVOKE UPDATE ON t FROM {}", s.user));
        s.put(plain(n, &[(1, "new")])).error(&load).is("42501");
        admin.run(format!("REVOKE SELECT ON t FROM {0}; GRANT UPDATE ON t TO {0}", s.user));
        s.put(plain(n, &[])).error(&load).is("42501");
        assert_eq!(admin.one("SELECT count(*) FROM t WHERE v = 'same'"), n.to_string());
    }

    fn every_index_is_right_afterwards(n) {
        let s = Story::file(
            &format!("{KEYED}; CREATE EXTENSION amcheck; CREATE INDEX ON t (lower(v) DESC) WHERE id > 1; CREATE INDEX ON t USING hash (v)"),
            "",
        );
        let indexes = "SELECT indexrelid, indisvalid, indisready FROM pg_index WHERE indrelid = 't'::regclass ORDER BY 1";
        let before = s.rows(indexes);
        for v in ["first", "second"] {
            s.put(csv("id,v", n, |id| format!("{},{v}{}", n + 1 - id, n + 1 - id))).reload();
            s.run("SELECT bt_index_parent_check(i, true) FROM unnest('{t_pkey,t_lower_idx}'::regclass[]) i");
            assert_eq!(s.one(format!("SET enable_seqscan = off; SELECT id FROM t WHERE v = '{v}3'")), "3");
        }
        assert_eq!(s.rows(indexes), before);
    }

    fn a_view_an_index_and_a_grant_survive_replace(n) {
        let s = Story::file(&format!("{KEYED}; CREATE VIEW shown AS TABLE t; CREATE INDEX by_v ON t (v); GRANT SELECT ON t TO PUBLIC"), "mode => 'replace'");
        let identity = "SELECT oid, relacl, 'by_v'::regclass::oid FROM pg_class WHERE oid = 't'::regclass";
        let before = s.one(identity);
        s.put(plain(n, &[])).reload();
        s.put(plain(n - 1, &[(1, "new")])).reload();
        assert_eq!(s.one(identity), before);
        assert_eq!(s.one("SELECT count(*), min(v) FROM shown"), format!("{}|new", n - 1));
    }

    fn logical_decoding_sees_exactly_the_changes(n) {
        let s = Story::on(Cluster::start(&["wal_level=logical"]).database(), KEYED);
        s.pipeline(&s.path(), "mode => 'replace'");
        s.run("SELECT pg_create_logical_replication_slot('slot', 'test_decoding', temporary => true)");
        s.put(plain(n, &[])).reload();
        s.put(plain(n - 1, &[(1, "new")])).reload();
        assert_eq!(
            s.rows(
                "SELECT split_part(data, ': ', 2), count(*) FROM pg_logical_slot_get_changes('slot', NULL, NULL) \
                 WHERE data LIKE 'table public.t:%' GROUP BY 1 ORDER BY 1"
            ),
            ["DELETE|1".into(), format!("INSERT|{n}"), "UPDATE|1".into()]
        );
    }

    fn a_read_only_transaction_writes_nothing(n) {
        let s = Story::new(KEYED);
        s.put(plain(n, &[])).run("SET default_transaction_read_only = on");
        s.error(format!("SELECT etl.load({}, 't')", s.path())).is("25006");
        assert_eq!(s.count("t"), 0);
    }
}

#[test]
fn a_trigger_that_a_partition_gains_during_a_run_is_not_passed_over() {
    let s =
        Story::new("CREATE TABLE t (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE a PARTITION OF t DEFAULT");
    s.pipeline("etl.query('SELECT 1 AS id FROM pg_advisory_xact_lock(7)')", "");
    let other = s.connect();
    other.run("SELECT pg_advisory_lock(7)");
    let run = s.spawn("SELECT etl.reload('p')").blocked();
    other.run(
        trigger("negate", "BEFORE INSERT", "FOR EACH ROW", "NEW.id := -NEW.id; RETURN NEW;").replace("ON t", "ON a"),
    );
    other.run("SELECT pg_advisory_unlock(7)");
    run.join().unwrap_err().is("40001");
    s.reload();
    assert_eq!(s.t(), ["-1"]);
}
