//! Holds each fast path equal to the plain one, which `SET etl.fast_paths = off` forces.

use pg_test::Rng;

use crate::story::*;

/// For each type, spellings that PostgreSQL and a careful reader agree on. An empty one is NULL.
const TYPES: &[(&str, &[&str])] = &[
    ("smallint", &["0", "-0", "+7", " 7 ", "007", "32767", "-32768", ""]),
    ("bigint", &["1", "9223372036854775807", "-9223372036854775808", ""]),
    (
        "numeric",
        &["0", "0.0", "-0.00", "1.0", "1.00", ".5", "5.", "1e3", "1E-3", "10000", "NaN", "0.10000000000000000001", ""],
    ),
    ("numeric(7,2)", &["1", "1.005", "1.004", "-1.995", "99999.99", "0.001", "-0.001", ""]),
    ("real", &["0.1", "-0", "1e10", "3.4e38", "NaN", "-Infinity", ""]),
    ("float8", &["0.1", "0", "-0", "1e-300", "2.2250738585072014e-308", "Infinity", "NaN", ""]),
    ("boolean", &["true", "FALSE", "t", "f", "yes", "No", "1", "0", ""]),
    ("date", &["2024-02-29", "0001-01-01", "9999-12-31", "1999-12-31", "infinity", ""]),
    ("time", &["00:00", "23:59:59.999999", "24:00:00", "12:00:00.5", ""]),
    ("timestamp", &["2025-03-30 02:30:00", "2025-03-30T02:30", "1969-12-31 23:59:59.999999", "2025-01-01", ""]),
    ("timestamp(0)", &["2025-01-01 00:00:00.5", "1999-12-31 23:59:59.5", "2025-01-01 00:00:00.4", ""]),
    (
        "timestamptz",
        &[
            "2025-07-01 12:00",
            "2025-01-01T00:00:00Z",
            "2025-01-01 05:30+05:30",
            "1890-01-01 00:00",
            "2100-07-01 12:00",
            "",
        ],
    ),
    (
        "uuid",
        &[
            "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11",
            "A0EEBC999C0B4EF8BB6D6BB9BD380A11",
            "{00000000-0000-0000-0000-000000000000}",
            "",
        ],
    ),
    ("text", &["a", "a ", "\"\"", "\"a,\"\"b\"\"\nc\"", "é😀", "\\N", "NULL", ""]),
    ("varchar(3)", &["abc", "ééé", "a", "\"\"", ""]),
    ("char(3)", &["a", "a  ", "éé", ""]),
    ("jsonb", &["1.0", "1.00", "null", "[]", "\"{\"\"b\"\":1,\"\"a\"\":2}\"", "\"{\"\"a\"\":2, \"\"b\"\":1}\"", ""]),
    ("json", &["[]", "[ ]", "null", ""]),
    ("bytea", &["\\x00ff", "abc", ""]),
];

/// Spellings at the edge, which may be refused, but then by both paths.
const EDGES: &[&str] = &[
    "32768",
    "9223372036854775808",
    "1.0",
    "1e2",
    "1e400",
    "1e-400",
    "1e39",
    "0x10",
    "1_000",
    "--1",
    "+",
    ".",
    "-",
    "1 2",
    " ",
    "\"\"",
    "99999.995",
    "tru",
    "on",
    "2",
    "2025-02-29",
    "2025-1-2",
    "0000-01-01",
    "12025-01-01",
    "2025-01-01 24:00:00",
    "2025-01-01 23:59:60",
    "2025-01-01 00:00:00.1234565",
    "2025-01-01 00:00:00+16",
    "2025-01-01 00:00:00Z",
    "2025-03-30 02:30:00",
    "2025-10-26 02:30:00",
    "25:00",
    "epoch",
    "now",
    "abcd",
    "abc  ",
    "a0eebc99",
];

/// The same pipeline twice: with the fast paths, and without.
fn twins(setup: &str, options: &str) -> [Story; 2] {
    ["on", "off"].map(|fast| {
        let s = Story::file(setup, options);
        s.run(format!("SET etl.fast_paths = {fast}"));
        s
    })
}

#[test]
fn each_spelling_gives_the_same_value_or_is_refused_alike() {
    for (sql_type, plain) in TYPES {
        let twins = twins(
            &format!("CREATE TABLE t (id int PRIMARY KEY, v {sql_type})"),
            "timezone => 'Europe/Paris', max_rejects => 99",
        );
        let values = [plain, EDGES].concat();
        let [fast, slow] = twins.map(|s| {
            s.put(csv("id,v", values.len(), |id| format!("{id},{}", values[id - 1]))).reload();
            assert_eq!(
                s.count(&format!("t WHERE id <= {}", plain.len())),
                plain.len(),
                "{sql_type} refused a plain value"
            );
            s.t()
        });
        assert_eq!(fast, slow, "for {sql_type}, with {values:?}");
    }
}

#[test]
fn plain_spellings_give_what_copy_gives() {
    let columns: Vec<_> = TYPES.iter().enumerate().map(|(i, (sql_type, _))| format!("c{i} {sql_type}")).collect();
    let s = Story::file(
        &format!("CREATE TABLE t (id int PRIMARY KEY, {})", columns.join(", ")),
        "timezone => 'Europe/Paris'",
    );
    let header: Vec<_> = (0..TYPES.len()).map(|i| format!("c{i}")).collect();
    let line =
        |id: usize| TYPES.iter().fold(id.to_string(), |line, (_, values)| line + "," + values[id % values.len()]);
    s.put(csv(&format!("id,{}", header.join(",")), LARGE, line)).reload();
    s.run(format!(
        "SET TimeZone = 'Europe/Paris'; CREATE TABLE copied (LIKE t); COPY copied FROM {} CSV HEADER",
        s.path()
    ));
    assert_eq!(s.rows("SELECT t::text FROM t EXCEPT SELECT c::text FROM copied c LIMIT 3"), [""; 0]);
    assert_eq!(s.count("t"), LARGE);
}

fn random_loads_agree(seed: u64, key_type: &str, options: &str) {
    let mut rng = Rng::with_seed(seed);
    let types: Vec<_> = (0..4).map(|_| TYPES[rng.usize(..TYPES.len())]).collect();
    let columns: String = types.iter().enumerate().map(|(i, (sql_type, _))| format!(", c{i} {sql_type}")).collect();
    let twins = twins(&format!("CREATE TABLE t (id {key_type}, at int{columns})"), options);
    let random_row = |rng: &mut Rng| {
        let id = rng.u32(..20_000);
        // Two spellings of one number, which are two keys only as text.
        let id = if rng.u8(..10) == 0 && !key_type.starts_with("int") { format!("{id}.0") } else { id.to_string() };
        let values: String =
            types.iter().map(|(_, values)| format!(",{}", values[rng.usize(..values.len())])).collect();
        format!("{id},{}{values},{}", rng.u8(..3), rng.u8(..50) == 0)
    };
    let mut rows: Vec<String> = (0..LARGE).map(|_| random_row(&mut rng)).collect();
    for changes in [0, 100, 5_000] {
        for _ in 0..changes {
            rows.swap_remove(rng.usize(..rows.len()));
            rows.push(random_row(&mut rng));
        }
        let file = csv("id,at,c0,c1,c2,c3,gone", rows.len(), |line| &rows[line - 1]);
        let [fast, slow] = twins.each_ref().map(|s| (s.put(&file).reload(), s.t()));
        assert_eq!(fast.0, slow.0, "after {changes} changes to {types:?}");
        assert_eq!(fast.1.iter().zip(&slow.1).find(|(fast, slow)| fast != slow), None, "after {changes} changes");
        assert!(fast.1.len() == slow.1.len() && fast.1.len() > 5_000);
    }
}

#[test]
fn upserts_agree() {
    for (seed, key_type) in (0..).zip(["int PRIMARY KEY", "text PRIMARY KEY", "numeric PRIMARY KEY"]) {
        random_loads_agree(seed, key_type, "");
    }
}

#[test]
fn upserts_by_order_agree() {
    random_loads_agree(3, "int PRIMARY KEY", "order_by => 'at'");
    random_loads_agree(4, "text PRIMARY KEY", "order_by => 'at', delete_marker => 'gone'");
}

#[test]
fn deletes_by_absence_agree() {
    random_loads_agree(5, "numeric PRIMARY KEY", "on_missing => 'delete'");
    random_loads_agree(6, "int PRIMARY KEY", "mode => 'replace_partitions', partition_by => '{at}'");
    random_loads_agree(7, "int", "mode => 'replace'");
}

#[test]
fn a_missing_key_is_deleted_though_postgres_hashes_it_like_another() {
    for (sql_type, kept, gone) in [
        ("numeric", "5", "-5"),
        ("numeric", "1e300", "-1e300"),
        ("numeric", "NaN", "Infinity"),
        ("numeric", "Infinity", "-Infinity"),
        ("numeric[]", "{5}", "{-5}"),
        ("jsonb", "5", "-5"),
    ] {
        let table = format!("CREATE TABLE t (id {sql_type} PRIMARY KEY, v text)");
        let s = Story::file(&table, "on_missing => 'delete'");
        s.put(format!("id,v\n{kept},a\n{gone},a\n")).reload();
        assert_eq!(s.put(format!("id,v\n{kept},a\n")).reload(), "1 unchanged, 1 deleted", "{gone}");
        assert_eq!(s.put(format!("id,v\n{gone},a\n")).reload_with("force => true"), "1 inserted, 1 deleted", "{gone}");
    }
}

#[test]
fn appends_agree_and_can_be_undone() {
    let setup = "CREATE TABLE t (gone int, id int, v text CHECK (v <> 'bad'), n int DEFAULT 7); ALTER TABLE t DROP gone; \
                 CREATE INDEX ON t (v); INSERT INTO t VALUES (0, 'first', 0)";
    for s in twins(setup, "max_rejects => 1") {
        assert_eq!(s.put(plain(LARGE, &[])).reload(), format!("{LARGE} inserted"));
        assert_eq!(s.one("SELECT count(*), sum(n) FROM t WHERE v = 'same'"), format!("{LARGE}|{}", 7 * LARGE));
        s.run("SELECT etl.undo(max(run_id)) FROM etl.runs");
        assert_eq!(s.t(), ["0|first|0"]);
        assert_eq!(s.put(plain(LARGE, &[(9000, "bad")])).reload(), format!("{} inserted, 1 rejected", LARGE - 1));
    }
}

#[test]
fn many_changes_agree_whatever_comes_last() {
    const ROWS: usize = 22_000;
    for last in ["", "1,old,1\n", "2,newer,3\n", "3,older,0\n", "0,bad,2\n"] {
        let setup = format!(
            "CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'bad'), at int); \
             INSERT INTO t SELECT id, 'old', CASE id WHEN 21000 THEN 9 ELSE 1 END FROM generate_series(0, {ROWS}) id"
        );
        let [fast, slow] = twins(&setup, "order_by => 'at', max_rejects => 1").map(|s| {
            let before = s.t();
            let after = (s.put(csv("id,v,at", ROWS, |id| format!("{id},{id:0>60},2")) + last).reload(), s.t());
            s.run("SELECT etl.undo(max(run_id)) FROM etl.runs");
            assert!(s.t() == before, "undone after {last}");
            after
        });
        assert_eq!(fast.0, slow.0, "{last}");
        assert!(fast.1 == slow.1 && fast.0.starts_with("21999 updated, 1 stale"), "{last}");
    }
}

#[test]
fn loose_keys_agree() {
    let spellings = ["a{}é", "A{}É", "a {}é", " A{}\té ", "a{}\u{2003}é", "\u{212a}{}", "k{}", "K {}"];
    for (seed, key_match) in (0..).zip(["ignore_case", "ignore_space", "ignore_case_and_space"]) {
        let mut rng = Rng::with_seed(seed);
        let twins = twins(NO_TABLE, &format!("{BY_ID}, key_match => '{key_match}', on_missing => 'delete'"));
        let row = |rng: &mut Rng| rng.choice(spellings).unwrap().replace("{}", &rng.u32(..5000).to_string()) + ",x";
        let mut rows: Vec<_> = (0..LARGE).map(|_| row(&mut rng)).collect();
        for _ in 0..3 {
            let file = csv("id,v", LARGE, |line| &rows[line - 1]);
            let [fast, slow] = twins.each_ref().map(|s| (s.put(&file).reload(), s.t()));
            assert_eq!(fast.0, slow.0, "{key_match}");
            assert!(fast.1 == slow.1 && fast.0.contains("duplicates"), "{key_match}");
            (0..500).for_each(|at| rows[at * 20] = row(&mut rng));
        }
    }
}

#[test]
fn inserts_of_new_keys_agree() {
    random_loads_agree(8, "int PRIMARY KEY", "mode => 'insert_new'");
}

#[test]
fn deduplicate_keeps_the_same_rows_whatever_the_ties() {
    for (seed, key) in ["int", "text", "numeric"].into_iter().enumerate() {
        let mut rng = Rng::with_seed(seed as u64);
        let mut value = |most: u32| if rng.u8(..20) == 0 { "NULL".into() } else { rng.u32(..most).to_string() };
        let rows: Vec<_> = (0..3000).map(|_| format!("({}, {}, {})", value(2000), value(4), value(3))).collect();
        let setup = format!("CREATE TABLE t (id {key}, at int, v int); INSERT INTO t VALUES {}", rows.join(", "));
        let [fast, slow] = ["on", "off"].map(|fast| {
            let s = Story::new(&format!("{setup}; SET etl.fast_paths = {fast}"));
            s.run("SELECT etl.deduplicate('t', '{id}', 'at')");
            assert_eq!(
                s.count("t WHERE id IS NOT NULL"),
                s.count("(SELECT DISTINCT id FROM t WHERE id IS NOT NULL) r")
            );
            s.t()
        });
        assert_eq!(fast, slow, "for a key of type {key}");
    }
}

#[test]
fn a_few_rows_into_a_large_table_end_alike() {
    let table = "CREATE TABLE t (gone int, shop varchar, id int, v text, at int, UNIQUE (id, shop)); ALTER TABLE t DROP gone; \
                 INSERT INTO t SELECT 's' || n % 3, n / 3, repeat('v', n % 2 * 3000), n % 3 FROM generate_series(0, 2999) n; ANALYZE t";
    for (seed, order) in ["", ", order_by => 'at'"].into_iter().enumerate() {
        let (twins, mut rng) = (twins(table, &format!("key => '{{shop,id}}'{order}")), Rng::with_seed(seed as u64));
        for _ in 0..30 {
            let mut line = || {
                format!(
                    "s{},{},{},{}\n",
                    rng.u8(..3),
                    rng.u32(970..1030),
                    "v".repeat(rng.usize(..2) * 3000),
                    rng.u8(..3)
                )
            };
            let file: String = ["shop,id,v,at\n".into()].into_iter().chain((0..8).map(|_| line())).collect();
            let [fast, slow] = twins.each_ref().map(|s| (s.put(&file).reload(), s.state()[0].clone()));
            assert_eq!(fast, slow);
        }
    }
}

#[test]
fn updates_of_partitions_and_under_triggers_end_alike() {
    // One partition numbers its columns otherwise.
    let partitioned = "CREATE TABLE t (id int, part int, v text, UNIQUE (id, part)) PARTITION BY LIST (part); \
                       CREATE TABLE a PARTITION OF t FOR VALUES IN (0); \
                       CREATE TABLE b (gone int, v text, part int, id int); ALTER TABLE b DROP gone; \
                       ALTER TABLE t ATTACH PARTITION b DEFAULT; CREATE INDEX ON t (v)";
    let skipping = trigger("skip", "BEFORE UPDATE", "FOR EACH ROW", "RETURN CASE WHEN NEW.id % 7 > 0 THEN NEW END;");
    let triggered = format!("CREATE TABLE t (id int, part int, v text, UNIQUE (id, part)); {skipping}");
    for (table, rows) in [(partitioned, 50), (partitioned, 45_000), (&triggered, 50), (&triggered, LARGE)] {
        let file = |version: usize| csv("id,part,v", rows, |id| format!("{id},{},{}", id % 2, version * (id % 3)));
        let [fast, slow] = twins(table, "key => '{id,part}'").map(|s| {
            s.put(file(0)).reload();
            let (before, counts) = (s.state()[0].clone(), s.put(file(1)).reload());
            let by_index = s.one("SET enable_seqscan = off; SELECT count(*) FROM t WHERE v = '2'");
            let after = s.state()[0].clone();
            s.run(format!("RESET enable_seqscan; SELECT etl.undo({})", s.last_run()));
            assert_eq!(s.state()[0], before);
            (counts, by_index, after)
        });
        assert_eq!(fast, slow);
    }
}

#[test]
fn inserts_into_partitions_of_partitions_end_alike() {
    let table = "CREATE TABLE t (id int, part text, v text CHECK (v <> 'bad'), PRIMARY KEY (id, part)) PARTITION BY LIST (part); \
                 CREATE TABLE a (v text CONSTRAINT t_v_check CHECK (v <> 'bad'), part text NOT NULL, id int NOT NULL) PARTITION BY HASH ((id)); \
                 CREATE TABLE a0 PARTITION OF a FOR VALUES WITH (MODULUS 2, REMAINDER 0); \
                 CREATE TABLE a1 PARTITION OF a FOR VALUES WITH (MODULUS 2, REMAINDER 1); \
                 ALTER TABLE t ATTACH PARTITION a FOR VALUES IN ('p0'); CREATE TABLE b PARTITION OF t FOR VALUES IN ('p1'); \
                 CREATE TABLE unused PARTITION OF t FOR VALUES IN ('p2'); CREATE INDEX ON t (v)";
    for odd_rows in ["", "1,p1,again\n", "0,nowhere,a\n0,p0,bad\n"] {
        let [fast, slow] = twins(table, "max_rejects => 2").map(|s| {
            let mut seen = Vec::new();
            for rows in [LARGE, LARGE + 100] {
                seen.push(
                    s.put(csv("id,part,v", rows, |id| format!("{id},p{},v{}", id % 3 % 2, id % 5)) + odd_rows).reload(),
                );
                seen.extend(s.rows(
                    "SELECT tableoid::regclass::text, count(*), sum(hashtext(t::text)) FROM t GROUP BY 1 ORDER BY 1",
                ));
                seen.push(s.one("SET LOCAL enable_seqscan = off; SELECT count(*) FROM t WHERE v = 'v1'"));
            }
            s.run("SELECT etl.undo(1)");
            assert_eq!(s.count("t"), 0);
            assert!(s.notices().iter().all(|notice| notice.code != "01000"), "PostgreSQL warns of a leak");
            seen
        });
        assert_eq!(fast, slow, "with {odd_rows:?}");
    }
}
