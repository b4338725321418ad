//! `columns`, `transform` and `etl.preview`.

use pg_test::quote;

use crate::story::*;

fn transform(select: &str) -> String {
    format!("transform => {}", quote(select))
}

#[test]
fn columns_gives_a_column_its_other_names_and_its_type() {
    let columns = r#"{"lat": {"from": ["Lat", "Latitude"], "type": "numeric(6,3)"}, "zip": {"type": "text"}}"#;
    let s = Story::folder(NO_TABLE, "", &format!("{BY_ID}, columns => '{columns}'"));
    s.add("a.csv", "id,Lat,zip\n1,48.85,75001\n").add("b.csv", "id,Latitude,zip\n2,-33,10001\n").reload();
    assert_eq!(
        s.rows("SELECT id, lat, zip, pg_typeof(zip) FROM t ORDER BY id"),
        ["1|48.850|75001|text", "2|-33.000|10001|text"]
    );
    s.add("c.csv", "id,Latitude,zip\n3,north,1\n").fails().is("ET202").says(&["c.csv", "line 2", "north"]);
    s.add("c.csv", "id,Lat,Latitude\n3,1,2\n").fails().is_one_of(&["ET203", "ET204"]).says(&["Lat", "Latitude"]);
}

#[test]
fn formats_say_how_a_columns_dates_are_written() {
    let columns = r#"{"day": {"type": "date", "formats": ["DD/MM/YYYY", "YYYYMMDD"]}}"#;
    let s = Story::file(NO_TABLE, &format!("{BY_ID}, columns => '{columns}'"));
    s.put("id,day\n1,04/05/2025\n2,20251231\n").reload();
    assert_eq!(s.t(), ["1|2025-05-04", "2|2025-12-31"]);
    s.put("id,day\n3,31/02/2025\n").fails().is("ET202").says(&["line 2", "day", "31/02/2025"]);
}

#[test]
fn a_type_that_the_table_contradicts_is_refused_and_an_unused_entry_is_pointed_out() {
    let s = Story::file(NO_TABLE, r#"columns => '{"V": {"type": "date"}, "w": {"type": "int"}}'"#);
    s.put("id,v\n1,2025-03-01\n").run(KEYED);
    s.fails().is("22023").says(&["\"v\" the type date", "it is text", "ALTER TABLE"]);
    s.error(r#"SELECT etl.alter_pipeline('p', columns => '{"id": {"type": "bigint"}}')"#).says(&["it is integer"]);
    s.run("ALTER TABLE t ALTER v TYPE date USING NULL");
    assert_eq!(s.reload(), "1 inserted");
    s.noticed("columns names \"w\"");
}

#[test]
fn a_mistake_in_columns_is_refused() {
    let s = Story::new(NO_TABLE);
    s.put("id,v\n1,a\n");
    for (columns, word) in [
        (r#"{"v": {"form": ["x"]}}"#, "form"),
        (r#"{"v": {"type": "texd"}}"#, "texd"),
        (r#"{"v": {"type": "text); CREATE TABLE extra (a int"}}"#, "syntax error"),
        ("[1]", "columns"),
    ] {
        s.refused(&s.path(), &format!("columns => '{columns}'")).says(&[word]);
    }
    assert_eq!(s.one("SELECT to_regclass('extra')"), "NULL");
}

at_both_sizes! {
    fn a_transform_shapes_filters_and_joins(n) {
        let s = Story::file(
            "CREATE TABLE rates AS SELECT 'EUR' AS currency, 2 AS rate",
            &format!("{BY_ID}, {}", transform("SELECT id, amount * rate AS usd FROM incoming JOIN rates USING (currency) WHERE id > 1")),
        );
        let file = |third| csv("id,amount,currency", n, |id| format!("{id},{},EUR", if id == 3 { third } else { "1.5" }));
        assert_eq!(s.put(file("1.5")).one("SELECT inserted FROM etl.reload('p')"), (n - 1).to_string());
        assert_eq!(s.put(file("4.0")).one("SELECT updated, unchanged FROM etl.reload('p')"), format!("1|{}", n - 2));
        assert_eq!(s.rows("SELECT * FROM t ORDER BY id LIMIT 2"), ["2|3.0", "3|8.0"]);
    }

    fn rows_are_compared_after_the_transform(n) {
        let s = Story::file(KEYED, &transform("SELECT id, v || '!' AS v FROM incoming"));
        s.put(plain(n, &[])).reload();
        assert_eq!(s.put(plain(n, &[(1, "same!")]) + "2,early\n2,late\n").one("SELECT updated FROM etl.reload('p')"), "2");
        assert_eq!(s.rows("SELECT v FROM t ORDER BY id LIMIT 3"), ["same!!", "late!", "same!"]);
    }
}

#[test]
fn a_transform_may_aggregate() {
    let s = Story::file(
        NO_TABLE,
        &format!("key => '{{shop}}', {}", transform("SELECT shop, sum(n) AS total FROM incoming GROUP BY shop;")),
    );
    s.put("shop,n\nnorth,1\nsouth,5\nnorth,2\n").run("SELECT etl.reload('p')");
    assert_eq!(s.t(), ["north|3", "south|5"]);
}

#[test]
fn incoming_has_each_rows_place_and_every_column_seen_before() {
    let select = "SELECT id, note, _file AS file, _file_time AS at, _line AS line FROM incoming";
    let s = Story::folder(NO_TABLE, "", &transform(select));
    s.add_at("a.csv", "2025-08-01", "id,note\n1,\"two\nlines\"\n2,x\n").reload();
    s.add_at("b.csv", "2025-08-02", "id\n3\n").reload();
    assert_eq!(
        s.t(),
        [
            "1|two\nlines|a.csv|2025-08-01 00:00:00+00|2",
            "2|x|a.csv|2025-08-01 00:00:00+00|4",
            "3|NULL|b.csv|2025-08-02 00:00:00+00|2"
        ]
    );
}

#[test]
fn a_transform_is_told_the_range() {
    let s =
        Story::folder(NO_TABLE, "", &transform("SELECT id, etl.since() AS since, etl.until() AS until FROM incoming"));
    s.add_at("a.csv", "2025-08-01", "id\n1\n").add_at("b.csv", "2025-08-02", "id\n2\n");
    s.reload_with("since => date '2025-08-01', until => date '2025-08-02'");
    s.reload();
    assert_eq!(s.t(), ["1|2025-08-01 00:00:00+00|2025-08-02 00:00:00+00", "2|-infinity|infinity"]);
    assert_eq!(s.one("SELECT etl.since(), etl.until()"), "-infinity|infinity");
}

#[test]
fn a_transform_that_fails_or_is_no_select_changes_nothing() {
    let s = Story::new(&format!("{KEYED}; INSERT INTO t VALUES (9, 'kept')"));
    s.put("id,v\n0,a\n");
    s.refused(&s.path(), &transform("SELECT 1 / id AS id, v FROM incoming")).is("22012");
    s.refused(&s.path(), &transform("SELECT id, nope FROM incoming")).says(&["nope"]);
    s.refused(&s.path(), &transform("SELECT id + 0.5 AS id, v FROM incoming")).is_one_of(&["ET202", "ET204"]);
    s.refused(&s.path(), &transform("DELETE FROM t RETURNING *"));
    s.refused(&s.path(), &transform("TABLE incoming; DELETE FROM t"));
    assert_eq!(s.t(), ["9|kept"]);
}

#[test]
fn preview_shows_how_columns_match_and_loads_nothing() {
    let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, full_name text, score int, unfed date)", "");
    let before = s.put("ID,Full Name,score,extra\n1,Alice,high,x\n").state();
    let rows = s.rows("SELECT * FROM etl.preview('p')");
    for words in
        [&["ID", "id", "integer"][..], &["Full Name", "full_name", "Alice"], &["score", "high"], &["extra"], &["unfed"]]
    {
        assert!(rows.iter().any(|row| words.iter().all(|word| row.contains(word))), "no row has {words:?}: {rows:#?}");
    }
    assert_eq!((s.state(), s.count("etl.runs")), (before, 0));
}

const STORED: &str = "CREATE TABLE t (id int PRIMARY KEY, a text DEFAULT 'usual', b text)";

#[test]
fn a_column_that_a_file_lacks_keeps_its_value_through_a_transform() {
    for select in
        ["SELECT * FROM incoming", "SELECT id, lower(a) AS a, b || '' AS b FROM incoming WHERE id > 0 ORDER BY id"]
    {
        for batch in ["batch_size => 1", ""] {
            let s = Story::folder(STORED, batch, &transform(select));
            s.add("0.csv", "id,a,b\n1,a0,b0\n2,a0,b0\n5,a0,b0\n").reload();
            s.add("1.csv", "id,a\n1,a1\n3,a1\n5,\n").add("2.csv", "id,b\n2,b2\n3,b2\n4,b2\n").reload();
            s.reload();
            assert_eq!(s.t(), ["1|a1|b0", "2|a0|b2", "3|a1|b2", "4|usual|b2", "5|NULL|b0"], "{select}, {batch}");
        }
    }
}

#[test]
fn a_transform_may_make_up_for_a_column_that_a_file_lacks() {
    let s =
        Story::folder(STORED, "", &transform("SELECT id, coalesce(a, new) AS a, coalesce(b, '-') AS b FROM incoming"));
    s.add("0.csv", "id,a,new,b\n1,a0,,b0\n2,a0,,b0\n").reload();
    s.add("1.csv", "id,new\n1,a1\n").add("2.csv", "id,new\n2,\n").reload();
    assert_eq!(s.t(), ["1|a1|-", "2|NULL|-"]);
}

#[test]
fn a_null_that_may_be_for_a_lacking_column_is_refused_where_it_cannot_be_left_out() {
    for select in [
        "SELECT id, max(a) AS a, max(b) AS b FROM incoming GROUP BY id",
        "SELECT id, a, b FROM (SELECT *, rank() OVER (PARTITION BY id ORDER BY _line) FROM incoming) r WHERE rank = 1",
        "SELECT id, a, name AS b FROM incoming LEFT JOIN names ON code = b",
    ] {
        for other in ["", "id,a,b\n2,a2,b0\n"] {
            let setup = format!("{STORED}; CREATE TABLE names AS SELECT 'b0' AS code, 'b0' AS name");
            let s = Story::folder(&setup, "", &transform(select));
            s.add("0.csv", "id,a,b\n1,a0,b0\n").reload();
            s.add("1.csv", "id,a\n1,a1\n");
            if !other.is_empty() {
                s.add("2.csv", other);
            }
            s.fails().is("ET302").says(&["\"b\"", "1.csv"]);
            s.run("SELECT etl.reload('p', force => true)");
            assert_eq!(s.t()[0], "1|a1|NULL", "{select}");
        }
    }
}

#[test]
fn required_columns_and_the_key_are_missed_through_a_transform() {
    let s = Story::file(STORED, &transform("SELECT id, upper(a) AS a, b FROM incoming"));
    s.put("id,a,b\n1,a,b\n").reload();
    s.run("SELECT etl.add_check('p', 'whole', required_columns => '{a}')");
    s.put("id,b\n2,b\n").fails().says(&["whole", "lacks \"a\"", "data.csv"]);
    s.put("a,b\nx,y\n").fails().is("ET204").says(&["\"id\" for key"]);
}

#[test]
fn a_window_that_fills_only_some_rows_of_a_lacking_column_is_refused_too() {
    let s = Story::folder(STORED, "", &transform("SELECT id, max(a) OVER (PARTITION BY id) AS a, b FROM incoming"));
    s.add("0.csv", "id,a,b\n1,a0,b0\n").reload();
    s.add("1.csv", "id,b\n1,b1\n2,b1\n")
        .add("2.csv", "id,a,b\n2,a2,b2\n")
        .fails()
        .is("ET302")
        .says(&["\"a\"", "1.csv"]);
    assert_eq!(s.t(), ["1|a0|b0"]);
}

#[test]
fn a_branch_that_no_row_takes_may_divide_by_a_lacking_column() {
    let select = "SELECT id, CASE WHEN b = 'pack' THEN (100 / coalesce(n, 0))::text ELSE b END AS a FROM incoming";
    let s = Story::folder(STORED, "", &transform(select));
    s.add("0.csv", "id,b,n\n1,pack,4\n2,pack,5\n").reload();
    s.add("1.csv", "id,b\n1,single\n").reload();
    assert_eq!(s.t(), ["1|single|NULL", "2|20|NULL"]);
}
