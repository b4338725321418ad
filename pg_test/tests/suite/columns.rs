//! How a file's columns meet the target's, and the types of a target that pg_etl creates.

use crate::story::*;

#[test]
fn a_created_table_has_snake_case_names_exact_types_and_an_index_on_its_key() {
    let s = Story::file(NO_TABLE, "key => '{lead_id}'");
    s.put(
        "Lead ID,Zip,Code,Continent,Unit Price ($),Paid,Day,Seen At\n\
         1,00501,1E2,NA,0.10000000000000000001,true,2025-03-01,2025-03-01T10:00:00.250777+02:00\n\
         4000000000000000001,10001,7B1,EU,12,false,2025-12-31,\n",
    );
    s.reload();
    assert_eq!(
        s.columns(),
        [
            "lead_id bigint",
            "zip text",
            "code text",
            "continent text",
            "unit_price numeric",
            "paid boolean",
            "day date",
            "seen_at timestamp with time zone"
        ]
    );
    assert_eq!(
        s.t(),
        [
            "1|00501|1E2|NA|0.10000000000000000001|t|2025-03-01|2025-03-01 08:00:00.250777+00",
            "4000000000000000001|10001|7B1|EU|12|f|2025-12-31|NULL"
        ]
    );
    s.error("INSERT INTO t (lead_id) VALUES (1)").is("23505");
}

#[test]
fn types_hold_every_value_of_the_batch_and_not_a_sample() {
    let s = Story::folder(NO_TABLE, "", BY_ID);
    s.add(
        "a.csv",
        csv("id,n,day,code", 30_000, |id| format!("{id},{id},2025-03-01,{id}")) + "0,2.6,2025-03-01 10:30,1\n",
    );
    s.add("b.csv", "id,n,day,code\n-1,1,2025-03-02,02\n").reload();
    assert_eq!(
        s.rows("SELECT id, n, day::timestamp, code FROM t WHERE id < 2 ORDER BY id"),
        ["-1|1|2025-03-02 00:00:00|02", "0|2.6|2025-03-01 10:30:00|1", "1|1|2025-03-01 00:00:00|1"]
    );
}

#[test]
fn later_batches_widen_a_created_column_and_never_narrow_it() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,n,day,blank\n1,7,2025-03-01,\n").reload();
    s.put("id,n,day,blank\n2,2.6,2025-03-01 10:30,x\n").reload();
    assert_eq!(
        s.rows("SELECT n, day::timestamp FROM t ORDER BY id"),
        ["7|2025-03-01 00:00:00", "2.6|2025-03-01 10:30:00"]
    );
    s.put("id,n,day,blank\n3,007,2025-03-02,1\n").reload();
    let wide = s.columns();
    s.put("id,n,day,blank\n4,1,2025-03-03,1\n").reload();
    assert_eq!(s.columns(), wide);
    assert_eq!(s.rows("SELECT n, blank FROM t ORDER BY id"), ["7|NULL", "2.6|x", "007|1", "1|1"]);
}

#[test]
fn a_table_of_the_users_is_never_widened() {
    let s = Story::file("CREATE TABLE t (id int PRIMARY KEY, n int)", "");
    s.put("id,n\n1,2.6\n").fails().is("ET202").says(&["2.6"]);
    assert_eq!(s.columns(), ["id integer", "n integer"]);
}

#[test]
fn columns_match_by_name_whatever_their_order_case_or_punctuation() {
    let s = Story::folder("CREATE TABLE t (low_value int, \"High Value\" int)", "", "");
    s.add("a.csv", "Low Value,high_value\n1,9\n").add("b.csv", "HIGH-VALUE, lowValue \n8,2\n").reload();
    assert_eq!(s.t(), ["1|9", "2|8"]);
}

#[test]
fn two_columns_that_collapse_into_one_are_refused() {
    let s = Story::file(NO_TABLE, "");
    s.put("cost $,cost %\n1,2\n").fails().is_one_of(&["ET203", "ET204"]).says(&["cost $", "cost %"]);
}

#[test]
fn a_new_column_is_added_to_a_created_table() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,v\n1,a\n2,b\n").reload();
    assert_eq!(s.put("id,v,Zip Code\n1,a,\n2,b,02\n").reload(), "1 updated, 1 unchanged");
    assert_eq!(s.rows("SELECT id, zip_code FROM t ORDER BY id"), ["1|NULL", "2|02"]);
}

#[test]
fn a_new_column_for_a_table_of_the_users_is_ignored_with_a_notice_or_as_told() {
    let s = Story::file(KEYED, "");
    s.put("id,v,extra\n1,a,7\n").reload();
    s.noticed("extra");
    assert_eq!(s.t(), ["1|a"]);
    s.run("SELECT etl.alter_pipeline('p', on_new_column => 'fail')");
    s.put("id,v,extra\n2,b,8\n").fails().is("ET204").says(&["extra", "data.csv", "on_new_column"]);
    s.run("SELECT etl.alter_pipeline('p', on_new_column => 'add')");
    s.reload();
    assert_eq!(s.t(), ["1|a|NULL", "2|b|8"]);
}

#[test]
fn a_file_with_none_of_the_targets_columns_is_refused() {
    Story::file(KEYLESS, "").put("a,b\n1,2\n").fails().is("ET204").says(&["data.csv"]);
}

#[test]
fn a_column_that_a_file_lacks_keeps_its_value_however_files_fall_into_runs() {
    for batch in ["batch_size => 1", ""] {
        let s = Story::folder("CREATE TABLE t (id int PRIMARY KEY, a text DEFAULT 'usual', b text)", batch, "");
        s.run("INSERT INTO t VALUES (1, 'a0', 'b0'), (2, 'a0', 'b0')");
        s.add("1.csv", "id,a\n1,a1\n3,a1\n").add("2.csv", "id,b\n2,b2\n3,b2\n4,b2\n");
        s.reload();
        s.reload();
        assert_eq!(s.t(), ["1|a1|b0", "2|a0|b2", "3|a1|b2", "4|usual|b2"], "with {batch:?}");
    }
}

#[test]
fn an_empty_field_is_null_and_everything_else_is_text() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,c\n1,\n2,\"\"\n3,NA\n4,null\n5, padded \n6,\"two\nlines, \"\"quoted\"\"\"\n").reload();
    assert_eq!(
        s.rows("SELECT quote_nullable(c) FROM t ORDER BY id"),
        ["NULL", "''", "'NA'", "'null'", "' padded '", "'two\nlines, \"quoted\"'"]
    );
}

#[test]
fn a_file_with_only_a_header_changes_nothing() {
    let s = Story::file(KEYED, "");
    s.put("id,v\n1,a\n").reload();
    s.put("id,v\n").reload();
    assert_eq!((s.t(), s.count("etl.versions")), (vec!["1|a".to_owned()], 1));
}

#[test]
fn types_with_no_native_reader_go_through_their_input_functions() {
    let s = Story::file(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN positive AS int CHECK (VALUE > 0); \
         CREATE TABLE t (id positive PRIMARY KEY, m mood, tags text[], net inet, doc json, span interval, p point)",
        "",
    );
    let file = "id,m,tags,net,doc,span,p\n1,glad,\"{a,b}\",192.0.2.0/24,\"{\"\"a\"\":  1}\",90 min,\"(1,2)\"\n";
    s.put(file).reload();
    assert_eq!(s.t(), ["1|glad|{a,b}|192.0.2.0/24|{\"a\":  1}|01:30:00|(1,2)"]);
    assert_eq!(s.put(format!("{file}2,sad,,,,,\n")).reload(), "1 inserted, 1 unchanged");
    s.put(format!("{file}3,cross,,,,,\n")).fails().is("ET202").says(&["line 3", "\"m\"", "cross"]);
    s.put(format!("{file}0,sad,,,,,\n")).fails().is_one_of(&["ET202", "23514"]).says(&["positive"]);
}

#[test]
fn files_of_one_run_that_spell_a_column_in_two_ways_are_refused_as_in_two_runs() {
    let (comma, point) = ("id;v\n1;1.234,50\n", "id,v\n2,13.5\n");
    let (day_first, month_first) = ("id,v\n1,25/03/2026\n", "id,v\n2,03/26/2026\n");
    for (first, second, option) in
        [(comma, point, "decimal_mark"), (point, comma, "decimal_mark"), (day_first, month_first, "date_order")]
    {
        let s = Story::folder(NO_TABLE, "", BY_ID);
        s.add("a.csv", first).add("b.csv", second).fails().is("ET202").says(&["b.csv", option]);
    }
}

#[test]
fn a_target_that_is_no_name_in_sql_is_refused_with_the_way_out() {
    let s = Story::new(NO_TABLE);
    for name in ["Raw Data", "a.b.c.d", "\"open"] {
        s.error(format!("SELECT etl.load({}, '{name}')", s.path()))
            .is("22023")
            .says(&["invalid target", "double quotes"]);
    }
}

#[test]
fn a_column_that_orders_or_matches_rows_is_not_widened_to_text() {
    let through = "key => '{id}', order_by => 'n', transform => 'SELECT * FROM incoming'";
    for (options, bad) in [
        ("key => '{id}', order_by => 'n'", "2,N/A,2025-03-01"),
        (through, "2,N/A,2025-03-01"),
        ("key => '{id,day}'", "2,1,N/A"),
        ("mode => 'replace_partitions', partition_by => '{day}'", "2,1,N/A"),
    ] {
        let s = Story::file(NO_TABLE, options);
        s.put("id,n,day\n1,9,2025-03-01\n").reload();
        s.put(format!("id,n,day\n1,10,2025-03-01\n{bad}\n")).fails().is("ET202").says(&["line 3", "N/A"]);
        s.run("SELECT etl.alter_pipeline('p', max_rejects => 1); SELECT etl.reload('p')");
        assert_eq!(s.one("SELECT max(id), max(n), pg_typeof(max(day)) FROM t"), "1|10|date", "{options}");
    }
    let s = Story::file(NO_TABLE, "");
    s.put("id,n\n1,9\n").reload();
    s.run("SELECT etl.create_latest_view('latest', 't', '{id}', 'n')");
    s.put("id,n\n1,9\n1,N/A\n").fails().is("ET202").says(&["line 3", "N/A"]);
}

#[test]
fn an_integer_key_may_become_text() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,v\n1,a\n").reload();
    assert_eq!(s.put("id,v\n1,a\nA7,b\n").reload(), "1 inserted, 1 unchanged");
    s.noticed("\"id\" is widened from bigint to text");
}

#[test]
fn order_by_is_created_as_text_only_if_that_is_declared() {
    for transform in ["NULL", "'SELECT id, n FROM incoming'"] {
        let s = Story::file(NO_TABLE, &format!("{BY_ID}, order_by => 'n', transform => {transform}"));
        s.put("id,n\n1,9\n1,10\n2,N/A\n").fails().is("ET203").says(&["order_by", "columns =>"]);
        s.run(r#"SELECT etl.alter_pipeline('p', columns => '{"n": {"type": "text"}}')"#);
        s.reload();
        assert_eq!(s.t(), ["1|9", "2|N/A"]);
    }
}

#[test]
fn a_member_that_a_file_has_only_far_down_is_stored() {
    let s = Story::folder(KEYED, "", "");
    let bare: String = (2..60_000).map(|id| format!("{{\"id\": {id}}}\n")).collect();
    s.add("a.jsonl", r#"{"id": 1, "v": "a"}"#).add("b.jsonl", bare + r#"{"id": 0, "v": "b"}"#).reload();
    assert_eq!(s.rows("SELECT * FROM t WHERE v IS NOT NULL ORDER BY id"), ["0|b", "1|a"]);
}
