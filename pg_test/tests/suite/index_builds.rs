//! The indexes of a first load, whose entries may be put in order by their bytes before PostgreSQL sorts them.

use pg_test::Rng;

use crate::story::*;

/// Both ways: each index is in order, and has every row.
fn assert_sound(s: &Story) {
    s.run("CREATE EXTENSION IF NOT EXISTS amcheck");
    s.run("SELECT bt_index_parent_check(indexrelid, true, true) FROM pg_index WHERE indrelid = 't'::regclass");
    assert!(s.notices().iter().all(|notice| notice.code != "01000"), "PostgreSQL warns of a leak");
}

/// An order that is not that of the bytes, as a collation's is. Not every server has such a collation.
const FOLDED: &str = "CREATE FUNCTION folded(text, text) RETURNS int LANGUAGE sql IMMUTABLE RETURN bttextcmp(lower($1), lower($2)); \
                      CREATE OPERATOR CLASS folded FOR TYPE text USING btree AS OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 folded(text, text);";

/// The numbers below `LARGE`, out of order.
fn scattered(line: usize) -> usize {
    line * 7919 % LARGE
}

#[test]
fn every_kind_of_entry_is_indexed() {
    let s = Story::file(
        "CREATE DOMAIN code AS varchar(40); CREATE TYPE mood AS ENUM ('sad', 'glad'); \
         CREATE TABLE t (id code PRIMARY KEY, v text, n smallint, big bigint, u uuid, c char(3), f real, m mood, long text); \
         CREATE INDEX ON t (v); CREATE INDEX ON t (n, v); CREATE INDEX ON t (c, big); CREATE UNIQUE INDEX ON t (u, id); \
         CREATE INDEX ON t (v, f); CREATE INDEX ON t (m, v); CREATE INDEX ON t (long); CREATE INDEX ON t (v DESC); \
         CREATE INDEX ON t (v NULLS FIRST); CREATE INDEX ON t (v) INCLUDE (n); CREATE INDEX ON t (lower(id)) WHERE n > 0; \
         CREATE INDEX ON t (v COLLATE \"C\"); CREATE INDEX ON t (v text_pattern_ops); \
         CREATE INDEX ON t (id) WHERE false; INSERT INTO t VALUES ('dead'); DELETE FROM t",
        "",
    );
    s.run(format!("{FOLDED} CREATE INDEX ON t (v folded)"));
    let mut rng = Rng::with_seed(1);
    let lines: Vec<_> = (0..LARGE)
        .map(|line| {
            let v: String =
                (0..rng.usize(..20)).map(|_| rng.choice(['a', 'a', 'B', ' ', 'é', '😀']).unwrap()).collect();
            let values = [
                format!("\"{v}\""),
                rng.i16(-3..3).to_string(),
                rng.i64(..).to_string(),
                format!("{:032x}", rng.u128(..) >> rng.u8(..128)),
                rng.u8(..).to_string(),
                rng.i8(..).to_string(),
                rng.choice(["sad", "glad"]).unwrap().into(),
                "x".repeat(if rng.u8(..50) == 0 { 9000 } else { 9 }) + &rng.u8(..).to_string(),
            ];
            let values = values.map(|value| if rng.u8(..10) == 0 { String::new() } else { value });
            format!("Order-{},{}", scattered(line), values.join(","))
        })
        .collect();
    s.put(csv("id,v,n,big,u,c,f,m,long", LARGE, |line| &lines[line - 1]));
    assert_eq!(s.reload(), format!("{LARGE} inserted"));
    assert_sound(&s);
}

#[test]
fn keys_in_the_order_of_their_bytes_take_about_one_comparison_each() {
    let s = Story::file(
        "CREATE SEQUENCE comparisons; \
         CREATE FUNCTION counted(text, text) RETURNS int LANGUAGE sql IMMUTABLE \
             AS 'SELECT bttextcmp($1, $2) + 0 * nextval(''public.comparisons'')::int'; \
         CREATE OPERATOR CLASS counted FOR TYPE text USING btree AS OPERATOR 1 <, OPERATOR 3 =, FUNCTION 1 counted(text, text); \
         CREATE TABLE t (id int PRIMARY KEY, v text, pad text); CREATE INDEX ON t (v counted)",
        "",
    );
    s.put(csv("id,v,pad", LARGE, |id| format!("{id},invoice number {},{id:99}", scattered(id)))).reload();
    let comparisons: usize = s.one("SELECT last_value FROM comparisons").parse().unwrap();
    assert!((LARGE..3 * LARGE).contains(&comparisons), "{comparisons}");
}

/// With the least memory, there is room for 64 MB of entries.
#[test]
fn entries_that_outgrow_their_room_are_all_indexed() {
    let s = Story::new(
        "SET maintenance_work_mem = '1MB'; CREATE TABLE t (id int PRIMARY KEY, v text); CREATE INDEX ON t (v); \
         CREATE VIEW next AS SELECT id, id * 7919 % 10007 || repeat('x', CASE WHEN id > 10000 THEN 40000 ELSE 0 END) AS v \
         FROM generate_series(1, 12000) id",
    );
    assert_eq!(counts(&s, "etl.upsert('t', 'next')"), "12000 inserted");
    assert_sound(&s);
}

#[test]
fn what_the_first_pages_do_not_show_is_still_sorted_and_checked() {
    let table = format!("{FOLDED} CREATE TABLE t (id int PRIMARY KEY, v text); CREATE UNIQUE INDEX ON t (v folded)");
    let file = |last: &str| {
        let line = |id| format!("{id},{}{}", if id > LARGE - 500 { "B" } else { "a" }, scattered(id));
        csv("id,v", LARGE, line) + last
    };
    let s = Story::file(&table, "");
    assert_eq!(s.put(file("0,a7919\n")).fails().code, "23505");
    assert_eq!(s.put(file("")).reload(), format!("{LARGE} inserted"));
    assert_sound(&s);
    // The table has its own methods back.
    s.run("REINDEX TABLE t");
    assert_sound(&s);
}
