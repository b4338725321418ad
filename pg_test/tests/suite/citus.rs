//! Targets that Citus distributes over two workers. `make citus` runs these, and a `Story` distributes `t` by its first column.

use pg_test::Db;

use crate::story::*;

/// Enough rows to be staged on the workers.
const STAGED: usize = 52_000;

fn story(setup: &str, options: &str) -> Story {
    let s = Story::file(setup, options);
    assert_eq!(s.one("SELECT count(DISTINCT nodename) FROM citus_shards WHERE table_name = 't'::regclass"), "2");
    s
}

fn undo(s: &Story) {
    s.run(format!("SELECT etl.undo({})", s.last_run()));
}

fn workers(s: &Story) -> Vec<Db> {
    s.cluster().workers.iter().map(|worker| worker.connect(s.name())).collect()
}

#[test]
fn a_large_batch_is_compared_on_the_workers_and_only_differences_are_written() {
    let s = story(KEYED, "on_missing => 'delete'");
    assert_eq!(s.put(plain(STAGED, &[])).reload(), format!("{STAGED} inserted"));
    let (first, untouched) =
        (s.state()[0].clone(), "SELECT count(DISTINCT xmin::text), sum(xmax::text::int8) FROM t WHERE id > 9");
    let before = s.one(untouched);

    let again = plain(STAGED, &[(2, "new"), (3, "lost")]).replace("\n4,same", "") + "3,same\n0,more\n";
    assert_eq!(
        s.put(again).reload(),
        format!("1 inserted, 1 updated, {} unchanged, 1 duplicates, 1 deleted", STAGED - 2)
    );
    assert_eq!(s.rows("SELECT * FROM t WHERE id < 6 ORDER BY 1"), ["0|more", "1|same", "2|new", "3|same", "5|same"]);
    assert_eq!(s.one(untouched), before);
    let changes = format!("SELECT change, old, new FROM etl.changes(NULL::t, {}) ORDER BY 1", s.last_run());
    assert_eq!(s.rows(changes), ["delete|(4,same)|NULL", "insert|NULL|(0,more)", "update|(2,same)|(2,new)"]);
    undo(&s);
    assert_eq!(s.state()[0], first);

    assert_eq!(s.put(csv("id,v", STAGED, |id| format!("{id},all"))).reload(), format!("{STAGED} updated"));
    assert_eq!(s.count("t WHERE v = 'all'"), STAGED);
    for node in workers(&s).iter().chain([&s.db]) {
        node.run("SET citus.show_shards_for_app_name_prefixes = '*'");
        assert_eq!(node.one("SELECT count(*) FROM pg_class WHERE relname ^@ '_pg_etl_stage'"), "0");
    }
}

#[test]
fn a_key_of_tenant_and_id_with_nulls_domains_and_partitions() {
    let s = story(
        "CREATE DOMAIN word AS text NOT NULL; CREATE TYPE mood AS ENUM ('up', 'down'); \
         CREATE TABLE t (tenant text, id int, v word, m mood, tags int[], UNIQUE (tenant, id)) PARTITION BY LIST (id); \
         CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1); CREATE TABLE t2 PARTITION OF t DEFAULT",
        "key => '{tenant,id}', null_keys => true, mode => 'replace', max_delete => 1",
    );
    s.put("tenant,id,v,m,tags\no'b\\,1,a,up,{1}\no'b\\,2,b,up,\no'b\\,,c,up,\nx,1,d,up,\n").reload();
    assert_eq!(
        s.put("tenant,id,v,m,tags\no'b\\,1,a,up,{1}\no'b\\,,e,down,{2}\nx,1,d,up,\n").reload(),
        "1 updated, 2 unchanged, 1 deleted"
    );
    assert_eq!(s.t(), ["o'b\\|NULL|e|down|{2}", "o'b\\|1|a|up|{1}", "x|1|d|up|NULL"]);
    undo(&s);
    assert_eq!(s.rows("SELECT v FROM t ORDER BY 1"), ["a", "b", "c", "d"]);
    s.put("tenant,id,v,m,tags\n,1,a,up,\n").fails().is("ET202").says(&["\"tenant\" is NULL", "line 2"]);
}

#[test]
fn without_a_key_twins_pair_off_and_a_corrected_file_replaces_its_rows() {
    let s = story(KEYLESS, "mode => 'replace'");
    s.put("id,v\n1,a\n1,a\n1,a\n2,\n3,c\n").reload();
    assert_eq!(s.put("id,v\n1,a\n2,\n2,\n1,a\n").reload(), "1 inserted, 3 unchanged, 2 deleted");
    assert_eq!(s.t(), ["1|a", "1|a", "2|NULL", "2|NULL"]);
    undo(&s);
    assert_eq!(s.t(), ["1|a", "1|a", "1|a", "2|NULL", "3|c"]);

    let s = Story::folder("CREATE TABLE t (id int, v text, file text)", "", "file_column => 'file'");
    s.add("a.csv", "id,v\n1,a\n2,b\n").add("b.csv", "id,v\n1,a\n").reload();
    assert_eq!(s.add("a.csv", "id,v\n2,b\n3,c\n").reload(), "1 inserted, 1 unchanged, 1 deleted");
    assert_eq!(s.rows("SELECT id, right(file, 5) FROM t ORDER BY 1"), ["1|b.csv", "2|a.csv", "3|a.csv"]);
}

#[test]
fn defaults_and_ranges_go_by_the_coordinator_and_the_pipelines_zone() {
    let s = Story::folder("CREATE TABLE t (id int PRIMARY KEY, v text, n bigserial, w text DEFAULT 'unset')", "", "");
    s.add("a.csv", "id,v,n\n1,a,-1\n").add("b.csv", "id,v\n2,b\n3,c\n").reload();
    assert_eq!(
        s.add("c.csv", "id,v,n\n1,a,-1\n").add("d.csv", "id,v\n2,B\n4,d\n").reload(),
        "1 inserted, 1 updated, 1 unchanged"
    );
    assert_eq!(s.one("SELECT count(DISTINCT n), max(n), min(w) FROM t"), "4|3|unset");

    let s = story(
        "CREATE TABLE t (id int PRIMARY KEY, at timestamptz)",
        "mode => 'replace_partitions', partition_by => '{at}', timezone => 'Asia/Tokyo'",
    );
    s.run("INSERT INTO t VALUES (1, '2025-01-01 00:30+09'), (2, '2025-01-02 00:30+09')");
    assert_eq!(
        s.put("id,at\n3,2025-01-01 12:00\n").reload_with("since => date '2025-01-01', until => date '2025-01-02'"),
        "1 inserted, 1 deleted"
    );
    assert_eq!(s.rows("SELECT id FROM t ORDER BY 1"), ["2", "3"]);
}

#[test]
fn rows_and_state_commit_together_or_not_at_all() {
    let s = story("CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'bad'))", "");
    s.put(plain(20, &[])).reload();
    s.put(plain(40, &[(1, "x"), (33, "bad")])).fails().is("23514").says(&["line 34"]);
    s.run("SELECT etl.add_check('p', 'few', max_rows => 30)");
    s.put(plain(40, &[(1, "x")])).fails().is("ET303");
    assert_eq!(s.count("etl.runs WHERE status = 'failed'"), 2);

    // A worker that cannot prepare takes the ledger back with it.
    s.run("SELECT etl.drop_check('p', 'few')");
    let (before, other) = (s.state(), s.connect());
    other.run("BEGIN");
    assert_eq!(counts(&other, "etl.reload('p')"), "20 inserted, 1 updated, 19 unchanged");
    let writers = "FROM pg_stat_activity WHERE backend_xid IS NOT NULL AND datname = current_database()";
    assert_eq!(workers(&s)[0].one(format!("SELECT bool_or(pg_terminate_backend(pid, 10000)) {writers}")), "t");
    other.error("COMMIT");
    assert_eq!(s.state(), before);

    s.run("SELECT etl.alter_pipeline('p', max_rejects => 2)");
    assert_eq!(
        s.put(plain(40, &[(1, "bad"), (2, "x"), (33, "bad")])).reload(),
        "19 inserted, 1 updated, 18 unchanged, 2 rejected"
    );
}

#[test]
fn a_row_that_someone_changes_meanwhile_is_compared_again() {
    let s = story(TIMED, "order_by => 'at'");
    s.put("id,v,at\n1,a,1\n2,a,1\n").reload();
    let other = s.connect();
    other.run("BEGIN; UPDATE t SET v = 'newer', at = 3 WHERE id = 1");
    s.put("id,v,at\n1,b,2\n2,b,2\n");
    let run = s.spawn(counts_query("etl.reload('p')"));
    s.connect().wait_for("SELECT count(*) > 0 FROM citus_lock_waits");
    other.run("COMMIT");
    assert_eq!(told(&run.join().unwrap()[0]), "1 updated, 1 stale");
    assert_eq!(s.t(), ["1|newer|3", "2|b|2"]);
}

#[test]
fn a_run_waits_for_a_commit_that_a_worker_has_yet_to_make() {
    let s = story(KEYED, "");
    s.put("id,v\n1,a\n").reload();
    let place = s.one(
        "SELECT nodename, shard_name FROM citus_shards WHERE shardid = get_shard_id_for_distribution_column('t', 1)",
    );
    let (home, shard) = place.split_once('|').unwrap();
    let worker = workers(&s).into_iter().find(|worker| worker.cluster().home.to_str() == Some(home)).unwrap();
    worker.run("SET citus.enable_manual_changes_to_shards = on");
    worker.run(format!("BEGIN; UPDATE {shard} SET v = 'b'; PREPARE TRANSACTION '{}'", s.name()));
    s.run(format!("INSERT INTO pg_dist_transaction (groupid, gid) VALUES (-5, '{}')", s.name()));

    s.put("id,v\n1,a\n2,a\n");
    let run = s.spawn(counts_query("etl.reload('p')"));
    s.connect().wait_for(format!("SELECT wait_event = 'PgSleep' FROM pg_stat_activity WHERE pid = {}", s.pid));
    worker.run(format!("COMMIT PREPARED '{}'", s.name()));
    assert_eq!(told(&run.join().unwrap()[0]), "1 inserted, 1 updated");
    assert_eq!(s.t(), ["1|a", "2|a"]);
}

#[test]
fn an_ordinary_role_loads_through_a_transform_that_reads_a_distributed_table() {
    let s = Story::on(
        Db::new().role("ana", &["etl_user", "pg_read_server_files"]),
        "CREATE TABLE t (id int PRIMARY KEY, v text, gone timestamptz); CREATE TABLE names (id int, name text); \
         SELECT create_distributed_table('names', 'id'); INSERT INTO names VALUES (1, 'one'), (2, 'two')",
    );
    s.pipeline(
        &s.path(),
        "transform => 'SELECT id, name AS v FROM incoming JOIN names USING (id)', on_missing => 'delete', soft_delete => 'gone'",
    );
    assert_eq!(s.put("id\n1\n2\n").reload(), "2 inserted");
    assert_eq!(s.put("id\n2\n").reload(), "1 unchanged, 1 deleted");
    assert_eq!(s.rows("SELECT id, v, gone IS NULL FROM t ORDER BY 1"), ["1|one|f", "2|two|t"]);
    assert_eq!(s.put("id\n2\n1\n").reload(), "1 updated, 1 unchanged");
}

#[test]
fn a_column_that_a_file_lacks_is_not_cleared_by_a_transform_that_reads_a_distributed_table() {
    let names =
        "CREATE TABLE names (id int); SELECT create_distributed_table('names', 'id'); INSERT INTO names VALUES (1)";
    let s = Story::file(
        &format!("{TIMED}; {names}"),
        "transform => 'SELECT id, v, at FROM incoming JOIN names USING (id)'",
    );
    s.put("id,v,at\n1,a,1\n").reload();
    s.put("id,at\n1,2\n").fails().is("ET302").says(&["\"v\""]);
    s.run("SELECT etl.alter_pipeline('p', transform => 'SELECT id, v, at FROM incoming')");
    assert_eq!((s.reload(), s.t()), ("1 updated".into(), vec!["1|a|2".into()]));
}

#[test]
fn a_table_that_pg_etl_made_may_be_distributed_and_still_grows() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,n\n1,1\n2,2\n").reload();
    s.run("SELECT create_distributed_table('t', 'id')");
    assert_eq!(s.put("id,n,more\n1,1.5,x\n3,3,y\n").reload(), "1 inserted, 1 updated");
    assert_eq!(s.t(), ["1|1.5|x", "2|2|NULL", "3|3|y"]);
    undo(&s);
    assert_eq!(s.t(), ["1|1|NULL", "2|2|NULL"]);
}

#[test]
fn a_first_load_is_undone_only_while_the_table_holds_just_that() {
    let s = story(KEYED, "");
    s.put(plain(10, &[])).reload();
    s.run("INSERT INTO t VALUES (0, 'mine')");
    s.error("SELECT etl.undo(1)").is("ET304");
    s.run("DELETE FROM t WHERE id = 0; SELECT etl.undo(1)");
    assert_eq!(s.count("t"), 0);
}

#[test]
fn what_cannot_work_is_refused_with_the_way_out() {
    let s = story(KEYLESS, "mode => 'replace'");
    s.put("id,v\n1,a\n").reload();
    s.put("v\nb\n").fails().is("ET301").says(&["distribution column \"id\""]);
    s.error("SELECT etl.as_of(NULL::t, 1)").is("ET304").says(&["etl.changes"]);

    s.error("SELECT etl.create_latest_view('latest', 't', '{id}', 'v')")
        .is("ET301")
        .says(&["Citus", "method => 'view'"]);
    for method in ["view", "materialized"] {
        s.run(format!("SELECT etl.create_latest_view('by_{method}', 't', '{{id}}', 'v', '{method}')"));
    }
    s.put("id,v\n1,a\n1,b\n").reload();
    assert_eq!([s.table("by_view"), s.table("by_materialized")], [["1|b"], ["1|b"]]);

    s.run("CREATE TABLE copied (id int PRIMARY KEY, v text); SELECT create_reference_table('copied')");
    s.error("SELECT etl.upsert('copied', 't')").is("ET301").says(&["undistribute_table('public.copied')"]);
    assert_eq!(counts(&s, "etl.load(etl.query('TABLE t'), 'plain')"), "2 inserted");
}

#[test]
fn an_enum_is_compared_by_its_label_though_each_node_has_other_oids() {
    let s = Story::new("");
    // This uses up OIDs on the coordinator alone.
    s.run("CREATE TEMP TABLE other (v text)");
    s.run("CREATE TYPE mood AS ENUM ('up', 'down'); CREATE DOMAIN number AS int; CREATE TABLE t (id number, m mood, ms mood[])");
    s.run("SELECT create_distributed_table('t', 'id')");
    let oids = "SELECT min(oid) FROM pg_enum WHERE enumtypid = 'mood'::regtype";
    assert_ne!(s.one(oids), workers(&s)[0].one(oids));
    s.pipeline(&s.path(), "mode => 'replace'");
    s.put("id,m,ms\n1,up,{up}\n2,up,\n3,,{down}\n").reload();
    assert_eq!(s.put("id,m,ms\n1,up,{up}\n2,down,\n3,,{down}\n").reload(), "1 inserted, 2 unchanged, 1 deleted");
}

#[test]
fn a_key_that_is_only_spelled_differently_is_unchanged_and_new_rows_need_no_right_to_update() {
    let s = story("CREATE TABLE t (id numeric PRIMARY KEY, v text)", "");
    s.put("id,v\n1.0,a\n").reload();
    assert_eq!(s.put("id,v\n1.00,a\n").reload(), "1 unchanged");
    let ana = s.role("ana", &["etl_user"]);
    s.run(format!("GRANT SELECT, INSERT ON t TO {}", ana.user));
    assert_eq!(counts(&ana, "etl.load(etl.query('SELECT 2 AS id, ''b'' AS v'), 't')"), "1 inserted");
}

#[test]
fn values_reach_the_workers_as_they_are_whatever_the_sessions_settings() {
    let columns = "id numeric(9,2) PRIMARY KEY, v varchar(9), c char(3), b bit(2), j json, u uuid, d date, at timestamp(0), \
                   i interval, m money, f float4, a text[], y bytea";
    let s = story(&format!("CREATE TABLE t ({columns}); CREATE TABLE local ({columns})"), "");
    s.run("INSERT INTO t (id) SELECT generate_series(1, 20)");
    s.run(
        r#"INSERT INTO local SELECT n, 'é€ "x"', 'a', '01', '{"a": 1.0}', gen_random_uuid(), 'infinity', '0044-03-15 12:00 BC',
               '-1 day 2 hours', n, 0.1, '{"é,",NULL}', '\x00ff' FROM generate_series(11, 30) n"#,
    );
    let other = s.connect();
    other.run("SET client_encoding = LATIN9; SET DateStyle = German; SET IntervalStyle = sql_standard");
    assert_eq!(counts(&other, "etl.upsert('t', 'local')"), "10 inserted, 10 updated");
    assert_eq!(s.table("(SELECT * FROM t WHERE id > 10)"), s.table("local"));
    assert_eq!(counts(&other, "etl.upsert('t', 'local')"), "20 unchanged");
    let written = format!("(SELECT (new).* FROM etl.changes(NULL::t, {}))", s.one("SELECT min(run_id) FROM etl.runs"));
    assert_eq!(s.table(&written), s.table("local"));
}

#[test]
fn long_rows_go_in_several_loads_also_after_a_shard_was_split() {
    let s = story(KEYED, "");
    s.put(plain(300, &[])).reload();
    s.run(format!("SET citus.local_hostname = '{}'", s.cluster().home.display()));
    s.run(
        "SELECT citus_split_shard_by_split_points(shardid, ARRAY[(shardminvalue::int + 500000000)::text], \
             ARRAY(SELECT nodeid FROM pg_dist_node WHERE groupid > 0), 'block_writes') \
         FROM pg_dist_shard WHERE logicalrelid = 't'::regclass ORDER BY shardid LIMIT 1",
    );
    let long = |id: usize| format!("{id},{}", id.to_string().repeat(20_000));
    assert_eq!(s.put(csv("id,v", 310, long)).reload(), "10 inserted, 300 updated");
    assert_eq!(s.count("t WHERE v = repeat(id::text, 20000)"), 310);
}

#[test]
fn the_manuals_example_works() {
    let s = Story::new("");
    let folder = s.cluster().folder();
    let file = folder.write("leads.csv", "id,name\n1,Alice\n2,Bob\n");
    crate::manual::run_elsewhere(&s, "citus.md", &[("/data/leads.csv", &file)]);
    assert_eq!(s.table("leads"), ["1|Alice", "2|Bob"]);
}

#[test]
fn the_coordinator_may_hold_shards_too() {
    let s = Story::new("");
    s.run("SELECT citus_set_node_property(nodename, nodeport, 'shouldhaveshards', true) FROM pg_dist_node WHERE groupid = 0");
    s.run("CREATE TABLE t (id int PRIMARY KEY, v text); SELECT create_distributed_table('t', 'id')");
    assert_eq!(s.one("SELECT count(DISTINCT nodename) FROM citus_shards"), "3");
    s.pipeline(&s.path(), "on_missing => 'delete'");
    s.put(plain(40, &[])).reload();
    let changed = csv("id,v", 45, |id| format!("{},{}", id + 1, if id < 30 { "new" } else { "same" }));
    assert_eq!(s.put(changed).reload(), "6 inserted, 29 updated, 10 unchanged, 1 deleted");
    undo(&s);
    assert_eq!(s.one("SELECT count(*), min(v), max(id) FROM t"), "40|same|40");
}

#[test]
fn rows_of_one_tenant_go_in_one_load_and_keep_their_collation() {
    let s = story(
        "CREATE TABLE t (tenant int, code text COLLATE \"C\", place int, v text, UNIQUE (tenant, place) DEFERRABLE); \
         CREATE UNIQUE INDEX ON t (tenant, lower(code))",
        "key => '{tenant,code}', key_match => 'ignore_case'",
    );
    let rows = |code: &str, place: usize| -> String {
        (1..=40).map(|tenant| format!("{tenant},{code},{place},{}\n", "x".repeat(100_000))).collect()
    };
    s.put(format!("tenant,code,place,v\n{}{}", rows("Éa", 1), rows("b", 2))).reload();
    assert_eq!(s.put(format!("tenant,code,place,v\n{}{}", rows("ÉA", 2), rows("b", 1))).reload(), "80 updated");
    assert_eq!(s.rows("SELECT DISTINCT code, place FROM t ORDER BY 2"), ["b|1", "ÉA|2"]);
}

#[test]
fn a_large_first_load_may_follow_a_write_in_its_transaction() {
    let s = story(KEYED, "");
    s.put(plain(2 * STAGED, &[])).run("BEGIN; INSERT INTO t VALUES (0, 'a'), (1, 'b')");
    assert_eq!(s.reload(), format!("{} inserted, 1 updated", 2 * STAGED - 1));
    s.run("COMMIT");
}
