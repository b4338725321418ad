//! Files in every format, through SQL and the loader. `fetch/tests` goes into each format's details.

use std::io::Write;
use std::process::{Command, Stdio};

use pg_test::{Http, built, quote};

use crate::story::*;

const LEADS: [&str; 5] = [
    "1|Chloé Müller|00501|NA|87|1234.56|t|2025-03-25|2025-03-25 14:30:00|Acme, Inc.",
    "2|李明|10001|CN|-4|0.05|f|2025-04-05|2025-04-05 00:00:00|said \"yes\"; twice",
    "3|Bob O'Neil|02134|US|1200|-98765.43|t|2024-02-29|2024-12-31 23:59:59|two\nlines",
    "4|Anna Nowak|94105|PL|NULL|1000000.25|NULL|1999-12-31|2025-01-02 03:04:05|NULL",
    "5|Farid Haddad|60601|NO|0|NULL|f|NULL|NULL|5\" nail | tab",
];
const COLUMNS: &str = "id bigint, name text, zip text, country text, score bigint, revenue numeric, is_active boolean, \
                       signup_date date, updated_at timestamp without time zone, notes text";

/// As a German spreadsheet saves them.
const GERMAN: &str = "\u{feff}Leads im März;;;;;;;;;;\r\n;;;;;;;;;;\r\n\
    ID;Name;ZIP;Country;Score;Revenue;Is Active;Signup Date;Updated At;Notes;\r\n\
    1;Chloé Müller;00501;NA;87;1.234,56;WAHR;25.03.2025;25.03.2025 14:30;Acme, Inc.;\r\n\
    2;李明;10001;CN;-4;0,05;FALSCH;05.04.2025;05.04.2025 00:00;\"said \"\"yes\"\"; twice\";\r\n\
    3;Bob O'Neil;02134;US;1200;-98.765,43;WAHR;29.02.2024;31.12.2024 23:59:59;\"two\nlines\";\r\n\
    ;;;;;;;;;;\r\n\
    4;Anna Nowak;94105;PL;;1.000.000,25;;31.12.1999;02.01.2025 03:04:05;;\r\n\
    5;Farid Haddad;60601;NO;0;;FALSCH;;;\"5\"\" nail | tab\";\r\n";

/// As an American one saves them as Unicode text.
const AMERICAN: &str = "\u{feff}id\tname\tzip\tcountry\tscore\trevenue\tisActive\tsignupDate\tupdatedAt\tnotes\r\n\
    1\tChloé Müller\t00501\tNA\t87\t1,234.56\tYes\t3/25/2025\t3/25/2025 2:30 PM\tAcme, Inc.\r\n\
    2\t李明\t10001\tCN\t-4\t0.05\tNo\t4/5/2025\t4/5/2025 12:00 AM\tsaid \"yes\"; twice\r\n\
    3\tBob O'Neil\t02134\tUS\t1200\t(98,765.43)\tYes\t2/29/2024\t12/31/2024 11:59:59 PM\t\"two\nlines\"\r\n\
    4\tAnna Nowak\t94105\tPL\t\t1,000,000.25\t\t12/31/1999\t1/2/2025 3:04:05 AM\t\r\n\
    5\tFarid Haddad\t60601\tNO\t0\t\tNo\t\t\t5\" nail | tab";

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/../fetch/tests/files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn load(s: &Story, name: &str, content: impl AsRef<[u8]>, format: &str) -> String {
    format!("etl.load(etl.files({}, format => {format}), 't')", quote(&s.folder.write(name, content)))
}

/// The sample in every way, by name. The server itself writes the JSON.
fn every_way(s: &Story) -> Vec<(String, Vec<u8>)> {
    counts(s, load(s, "leads.csv", fixture("leads.csv"), "NULL"));
    let array = s.one("SELECT json_agg(t ORDER BY id) FROM t");
    let lines = s.rows("SELECT row_to_json(t) FROM t").join("\n");
    s.run("DROP TABLE t");
    let saved =
        ["csv", "csv.gz", "csv.zst", "zip", "xlsx", "xls", "ods", "snappy.parquet", "gzip.parquet", "zstd.parquet"];
    let mut ways: Vec<_> = saved.map(|kind| format!("leads.{kind}")).map(|name| (name.clone(), fixture(&name))).into();
    let written = [
        ("leads.json", array.into_bytes()),
        ("leads.jsonl", lines.into_bytes()),
        ("german.csv", GERMAN.into()),
        ("american.txt", AMERICAN.encode_utf16().flat_map(u16::to_le_bytes).collect()),
    ];
    ways.extend(written.map(|(name, bytes)| (name.into(), bytes)));
    ways
}

#[test]
fn one_table_saved_in_every_way_makes_the_same_table() {
    let s = Story::new(NO_TABLE);
    for (name, bytes) in every_way(&s) {
        assert_eq!(counts(&s, load(&s, &name, bytes, "NULL")), "5 inserted", "{name}");
        assert_eq!((s.columns().join(", "), s.t()), (COLUMNS.into(), LEADS.map(String::from).into()), "{name}");
        s.run("DROP TABLE t");
    }
}

#[test]
fn no_way_changes_a_row_that_another_way_loaded() {
    let s = Story::new(NO_TABLE);
    let ways = every_way(&s);
    s.run(format!("CREATE TABLE t ({}, PRIMARY KEY (id))", COLUMNS.replace("numeric", "numeric(12,2)")));
    let http = Http::start();
    assert_eq!(
        counts(&s, format!("etl.load('{}', 't')", http.file("/leads.xlsx", fixture("leads.xlsx")))),
        "5 inserted"
    );
    for (name, bytes) in ways {
        assert_eq!(counts(&s, load(&s, &name, bytes, "NULL")), "5 unchanged", "{name}");
    }
    assert_eq!(s.t(), LEADS);
}

#[test]
fn the_loader_takes_every_format_by_name_or_from_a_pipe() {
    let s = Story::new(NO_TABLE);
    let loader = |source: &str| {
        let mut command: Command = s.command(built("etl-loader"));
        command.args(["load", source, "--into", "t"]).stdin(Stdio::piped()).stdout(Stdio::null());
        command
    };
    for (name, bytes) in every_way(&s) {
        assert!(loader(&s.folder.write(&name, bytes)).status().unwrap().success(), "{name}");
        assert_eq!(s.t(), LEADS, "{name}");
        s.run("DROP TABLE t");
    }
    for (name, options) in
        [("leads.ods", &["excel", "--format-option", "sheet=1"][..]), ("leads.lz4.parquet", &["parquet"])]
    {
        let mut child = loader("-").arg("--format").args(options).spawn().unwrap();
        child.stdin.take().unwrap().write_all(&fixture(name)).unwrap();
        assert!(child.wait().unwrap().success(), "{name}");
        assert_eq!(s.t(), LEADS, "{name}");
        s.run("DROP TABLE t");
    }
}

#[test]
fn every_option_of_csv_reaches_the_reader() {
    let s = Story::new("CREATE TABLE t (id int, city text, day date, amount numeric)");
    let format = "etl.csv(delimiter => '~', quote => '''', header => false, skip_rows => 1, skip_footer => 1, \
                  encoding => 'WIN1252', null_values => '{-}', \"trim\" => true, date_order => 'MDY', \
                  decimal_mark => ',', short_rows => 'pad')";
    counts(&s, load(&s, "export.dat", b"title\n1~' K\xf6ln~'~04/05/2025~1.234\n2~ - \nend\n", format));
    assert_eq!(s.t(), ["1|Köln~|2025-04-05|1234", "2|NULL|NULL|NULL"]);
}

#[test]
fn an_option_that_makes_no_sense_is_refused_at_once() {
    let s = Story::new(NO_TABLE);
    for (call, word) in [
        ("csv(delimiter => '')", "delimiter"),
        ("csv(encoding => 'klingon')", "klingon"),
        ("csv(date_order => 'DYM')", "date_order"),
        ("csv(decimal_mark => 'comma')", "decimal_mark"),
        ("csv(short_rows => 'drop')", "short_rows"),
        ("csv(skip_rows => -1)", "skip_rows"),
        ("csv(null_values => '{NULL}')", "null_values"),
        ("json(records => 'a.')", "records"),
        ("excel(sheet => 0)", "sheet"),
    ] {
        s.error(format!("SELECT etl.{call}")).is("22023").says(&[word]);
    }
}

#[test]
fn a_pipeline_remembers_what_a_file_has_settled() {
    for setup in [NO_TABLE, "CREATE TABLE t (id int PRIMARY KEY, day date, n numeric)"] {
        let s = Story::file(setup, BY_ID);
        s.put("id;day;n\n1;04/05/2025;1\n").fails().is("ET203").says(&["day", "line 2", "date_order"]);
        s.put("id;day;n\n1;04/05/2025;1.234\n2;25/05/2025;0,5\n").reload();
        s.put("id;day;n\n3;06/05/2025;2.500\n").reload();
        assert_eq!(s.t(), ["1|2025-05-04|1234", "2|2025-05-25|0.5", "3|2025-05-06|2500"]);
        s.put("id;day;n\n4;05/25/2025;1\n").fails().says(&["05/25/2025", "date_order"]);
        s.put("id;day;n\n4;25/05/2025;1.5\n").fails().says(&["1.5", "decimal_mark"]);
    }
}

#[test]
fn a_boolean_column_outlasts_a_file_with_one_answer() {
    let s = Story::file(NO_TABLE, BY_ID);
    s.put("id,paid\n1,yes\n2,no\n").reload();
    s.put("id,paid\n3,no\n").reload();
    assert_eq!(s.t(), ["1|t", "2|f", "3|f"]);
}

#[test]
fn the_last_row_of_a_large_file_can_settle_or_widen_a_column() {
    let s = Story::file(NO_TABLE, BY_ID);
    let row = |id| {
        if id < 30_000 {
            format!("{id};04/05/2025;1.234;7;2025-03-01")
        } else {
            format!("{id};25/05/2025;0,5;2.6;2025-03-01 10:30")
        }
    };
    s.put(csv("id;day;n;widened;at", 30_000, row)).reload();
    assert_eq!(
        s.rows("SELECT * FROM t WHERE id IN (1, 30000) ORDER BY id"),
        ["1|2025-05-04|1234|7|2025-03-01 00:00:00", "30000|2025-05-25|0.5|2.6|2025-03-01 10:30:00"]
    );
}

#[test]
fn json_keeps_every_digit_and_its_nested_values() {
    let s = Story::new(NO_TABLE);
    let text = r#"{"data":{"items":[{"id":4000000000000000001,"amt":0.10000000000000000001},{"id":2,"tags":["a"],"at":{"city":"Köln"}}]}}"#;
    s.error(format!("SELECT {}", load(&s, "page.json", text, "NULL"))).is("ET203").says(&["records => 'data.items'"]);
    counts(&s, load(&s, "page.json", text, "etl.json('data.items')"));
    assert_eq!(s.columns(), ["id bigint", "amt numeric", "tags jsonb", "at jsonb"]);
    assert_eq!(s.t(), [r#"2|NULL|["a"]|{"city": "Köln"}"#, "4000000000000000001|0.10000000000000000001|NULL|NULL"]);

    s.run("DROP TABLE t; CREATE TABLE t (id bigint, tags text[], city text)");
    let source = format!("etl.files('{}', format => etl.json('data.items'))", s.folder.path("page.json"));
    counts(&s, format!(r#"etl.load({source}, 't', columns => '{{"city": {{"from": "at.city"}}}}')"#));
    assert_eq!(s.t(), ["2|{a}|Köln", "4000000000000000001|NULL|NULL"]);
    s.error(format!("SELECT {}", load(&s, "cost.json", r#"{"cost $":1,"cost %":2}"#, "NULL")))
        .says(&["cost $", "cost %"]);
}

#[test]
fn a_workbook_gives_what_its_sheet_shows() {
    let s = Story::new(
        "CREATE TABLE t (zip text, day date, due date, stamp timestamp, time time, span interval, sum numeric)",
    );
    counts(&s, load(&s, "orders.xls", fixture("shown_1904.xls"), "etl.excel(sheet => 'Orders')"));
    assert_eq!(s.t()[0], "00501|2025-03-01|2025-03-31|2025-03-01 23:59:59|09:30:00|36:05:00|0.3");
    s.run("DROP TABLE t; CREATE TABLE t (id int, ratio text)");
    let errors = load(&s, "orders.xlsx", fixture("shown.xlsx"), "etl.excel(4, skip_footer => 1)");
    s.error(format!("SELECT {errors}")).is("ET202").says(&["#DIV/0!", "ratio", "line 3"]);
}

#[test]
fn parquet_types_become_postgresql_types() {
    let s = Story::new("SET TimeZone = 'UTC'");
    counts(&s, load(&s, "types.bin", fixture("types.parquet"), "etl.parquet()"));
    assert_eq!(
        s.columns().join(", "),
        "big numeric, amount numeric, huge numeric, single double precision, double double precision, \
         local timestamp without time zone, zoned timestamp with time zone, time time without time zone, uuid uuid, \
         bytes bytea, tags jsonb, items jsonb, counts jsonb"
    );
    assert_eq!(
        s.rows(
            "SELECT big, single, double, zoned, bytes, items #> '{0,sizes}' FROM t WHERE big IS NOT NULL ORDER BY 1"
        ),
        [
            r"0|NaN|-Infinity|1969-12-31 23:59:59.999+00|\x|[]",
            r"18446744073709551615|0.1|0.30000000000000004|2025-03-01 12:00:00.250777+00|\x00ff|[1, 2]"
        ]
    );
}

#[test]
fn each_limit_is_a_setting() {
    let s = Story::new(NO_TABLE);
    for (setting, value, name, content) in [
        ("etl.max_row_size", "1MB", "long.parquet", fixture("long.parquet")),
        ("etl.max_inflated_size", "1MB", "long.parquet", fixture("long.parquet")),
        ("etl.max_columns", "5", "leads.csv", fixture("leads.csv")),
        ("etl.max_json_depth", "2", "deep.json", b"{\"a\":[[[1]]]}".into()),
    ] {
        let call = load(&s, name, content, "NULL");
        s.run(format!("SET {setting} = '{value}'"));
        s.error(format!("SELECT {call}")).is("ET205").says(&[setting, value]);
        s.run(format!("RESET {setting}"));
        assert!(counts(&s, call).ends_with(" inserted"));
        s.run("DROP TABLE t");
    }
}

#[test]
fn floats_that_meet_exact_numbers_keep_every_digit() {
    let s = Story::folder(NO_TABLE, "", "key => '{big}', null_keys => true");
    s.add("a.parquet", fixture("types.parquet")).reload();
    s.add("b.csv", "big,double\n1,0.10000000000000000001\n").reload();
    assert_eq!(
        s.rows("SELECT double FROM t WHERE big > 0 ORDER BY big"),
        ["0.10000000000000000001", "0.30000000000000004"]
    );
}
