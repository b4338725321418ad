use etl_fetch::format::Format;
use serde_json::json;

use crate::table::{bytes_of, csv, file, fixture};

const PAIR: &str = "id:Integer|city:Text";
const CITIES: [&str; 2] = ["1|Paris", "2|Köln"];

#[test]
fn the_sample_is_read() {
    fixture("leads.csv").gives_the_leads();
    assert_eq!(fixture("leads.csv").read().lines, [2, 3, 4, 6, 7]);
}

#[test]
fn any_usual_delimiter_and_line_end_needs_no_option() {
    for delimiter in [",", ";", "\t", "|"] {
        for end in ["\n", "\r\n", "\r", "\r\r\n"] {
            for last in ["", end] {
                csv(["id,city", "1,Paris", "2,Köln"].join(end).replace(',', delimiter) + last).gives(PAIR, &CITIES);
            }
        }
    }
}

#[test]
fn what_surrounds_the_table_is_passed_over() {
    for text in [
        "\u{feff}id,city\n1,Paris\n2,Köln\n",
        "sep=;\nid;city\n1;Paris\n2;Köln\n",
        "\u{feff}\"sep=~\"\r\nid~city\r\n1~Paris\r\n2~Köln\r\n",
        "Cities\nid,city\n1,Paris\n2,Köln\n",
        "Cities, by id\nid;city\n1;Paris\n2;Köln\n",
        "Cities,\nAs of May,\n,\nid,city\n1,Paris\n2,Köln\n",
        "# made by a program\n# on Monday\nid\tcity\n1\tParis\n2\tKöln\n",
        "\n\nid,city\n\n1,Paris\n,\n \n\"\",\"\"\n2,Köln\n\n\n\u{1a}",
        "id,city,,\n1,Paris,,\n2,Köln,,\n",
        "id,city,\n1,Paris\n2,Köln\n",
        "id,city\n1,Paris,\n2,Köln,\n",
        ",id,,city\n,1,,Paris\n,2,,Köln\n",
        " ID , \"City\" \n1,Paris\n2, \"Köln\" \n",
        "id, city\n1, Paris\n2, Köln\n",
        "id,city\n1,Paris\nid,city\n2,Köln\n",
    ] {
        csv(text).gives(PAIR, &CITIES);
    }
}

#[test]
fn a_preamble_of_labels_is_a_title() {
    csv("Account:,12345\nPeriod:,May\n\nday,text,amount\n2025-05-01,Rent,-900.00\n")
        .gives("day:Date|text:Text|amount:Numeric", &["2025-05-01|Rent|-900.00"]);
}

#[test]
fn a_byte_order_mark_names_utf16() {
    let text = format!("\u{feff}{}", String::from_utf8(bytes_of("leads.csv")).unwrap());
    csv(text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()).gives_the_leads();
    csv(text.encode_utf16().flat_map(u16::to_be_bytes).collect::<Vec<_>>()).gives_the_leads();
}

#[test]
fn another_encoding_is_never_guessed() {
    let latin = b"id,city\n1,Paris\n2,K\xf6ln\n";
    csv(latin).fails("ET201", &["t.csv", "line 3", "encoding"]);
    for name in ["windows-1252", "WIN1252", "LATIN1", "latin-1", "ISO_8859_15"] {
        csv(latin).with(json!({"encoding": name})).gives(PAIR, &CITIES);
    }
    csv(b"i\0d\0\n\0").fails("ET201", &["zero byte", "encoding"]);
    csv(b"i\0d\0\n\x001\0").with(json!({"encoding": "utf16le"})).gives("id:Integer", &["1"]);
    csv(b"id\nK\xc3").fails("ET201", &["line 2", "encoding"]);
}

#[test]
fn a_stray_semicolon_does_not_split_one_column() {
    csv("note\nhello\nsalt;pepper").gives("note:Text", &["hello", "salt;pepper"]);
    csv("tags\na;b\nc;d;e\nf\n").gives("tags:Text", &["a;b", "c;d;e", "f"]);
}

#[test]
fn a_title_or_one_column_is_settled_by_known_names_or_an_option() {
    let text = "people\nname;city\nBob;Paris\n";
    csv(text).fails("ET203", &["title", "skip_rows => 1", "delimiter"]);
    csv(text).expecting(&["name", "city"]).gives("name:Text|city:Text", &["Bob|Paris"]);
    csv(text).expecting(&["name"]).gives("name:Text|city:Text", &["Bob|Paris"]);
    csv(text).with(json!({"skip_rows": 1})).gives("name:Text|city:Text", &["Bob|Paris"]);
    csv(text).expecting(&["people"]).gives("people:Text", &["name;city", "Bob;Paris"]);
    csv(text).with(json!({"delimiter": "|"})).gives("people:Text", &["name;city", "Bob;Paris"]);
}

#[test]
fn a_value_that_is_a_known_name_does_not_become_the_header() {
    csv("field,kind\nid,number\ncity,text\n")
        .expecting(&["id"])
        .gives("field:Text|kind:Text", &["id|number", "city|text"]);
    csv("id,label\nid,city\n").expecting(&["id", "city"]).gives("id:Text|label:Text", &["id|city"]);
}

#[test]
fn two_delimiters_that_fit_alike_are_refused() {
    let text = "name;price, net\nnail;1,5\n";
    csv(text).fails("ET203", &["delimiter"]);
    csv(text).expecting(&["name", "price_net"]).gives("name:Text|price_net:Numeric", &["nail|1.5"]);
}

#[test]
fn ragged_rows_are_bad_records() {
    let table = csv("id,city\n1,Paris,TX\n2\n3,Rome\n4,Oslo,\n").read();
    assert_eq!(table.rows, ["3|Rome"]);
    let bad: Vec<_> = table.bad.iter().map(|bad| (bad.line, bad.raw.as_str())).collect();
    assert_eq!(bad, [(2, "1,Paris,TX"), (3, "2"), (5, "4,Oslo,")]);
    csv("id,city\n1,Paris,TX\n2").fails("ET202", &["line 2", "3 fields", "quotes"]);
    csv("id,city\n1,Paris\n2").fails("ET202", &["line 3", "short_rows"]);
    csv("id,city\n1,Paris\n2").with(json!({"short_rows": "pad"})).gives(PAIR, &["1|Paris", "2|NULL"]);
    csv(format!("id,city,\n{}2,Paris,TX\n", "1,Rome,\n".repeat(200))).fails("ET202", &["line 202", "no name"]);
}

#[test]
fn a_column_with_values_and_no_name_is_kept() {
    csv(",city\n1,Paris\n2,Köln\n").gives("column_1:Integer|city:Text", &CITIES);
}

#[test]
fn an_empty_field_is_null_and_empty_quotes_are_text() {
    csv("id,c\n1,\n2,\"\"\n3,NA\n4,null").gives("id:Integer|c:Text", &["1|NULL", "2|", "3|NA", "4|null"]);
    csv("c\na\n\"\"\n\nb\n").gives("c:Text", &["a", "", "b"]);
}

#[test]
fn quoting_is_strict_but_an_inch_mark_is_text() {
    csv("id,city\n1,5\" nail\n2,a \"b\" c\n").gives(PAIR, &["1|5\" nail", "2|a \"b\" c"]);
    csv("id,city\n1,\"a\r\nb\"\n2,\"Paris\n3,Rome\n")
        .fails("ET201", &["t.csv", "line 4", "never closed", "quote => ''"]);
    csv("id,city\n1,\"Big\" Apple\n").fails("ET201", &["line 2", "after its closing quote"]);
    csv("id,city\n1,\"a \\\"b\\\" c\"\n").fails("ET201", &["line 2", "double each quote"]);
    csv("\"id,city\n1,Paris\n").fails("ET201", &["line 1"]);
}

#[test]
fn each_option_does_its_job() {
    csv("id||city\n1||a|b\n2||\"||\"\n").with(json!({"delimiter": "||"})).gives(PAIR, &["1|a|b", "2|||"]);
    csv("id§city\n1§Paris\n2§Köln\n").with(json!({"delimiter": "§"})).gives(PAIR, &CITIES);
    csv("id\tcity\n1\tParis\n2\tKöln\n").with(json!({"delimiter": "\\t"})).gives(PAIR, &CITIES);
    csv("id,city\n1,'a,''b'''\n").with(json!({"quote": "'"})).gives(PAIR, &["1|a,'b'"]);
    csv("id,city\n1,\"Big\" Apple\n").with(json!({"quote": ""})).gives(PAIR, &["1|\"Big\" Apple"]);
    csv("a,\"b\n\nc,d,e\nid,city\n1,Paris\n2,Köln\n").with(json!({"skip_rows": 3})).gives(PAIR, &CITIES);
    csv("id,city\n1,Paris\n2,Köln\n\n2 rows\nby \"me\n,\n").with(json!({"skip_footer": 2})).gives(PAIR, &CITIES);
    csv("id,city\nNA,\\N\n2,\"\"\n")
        .with(json!({"null_values": ["NA", "\\N", ""]}))
        .gives(PAIR, &["NULL|NULL", "2|NULL"]);
    csv("id,city\n1, Paris \n2,  \n").gives(PAIR, &["1| Paris ", "2|  "]);
    csv("id,city\n1, Paris \n2,  \n").with(json!({"trim": true})).gives(PAIR, &["1|Paris", "2|NULL"]);
    csv("day\n04/05/2025\n").with(json!({"date_order": "MDY"})).gives("day:Date", &["2025-04-05"]);
    csv("n\n1.234\n").with(json!({"decimal_mark": ","})).gives("n:Integer", &["1234"]);
}

#[test]
fn options_that_make_no_sense_are_refused() {
    for (option, value) in
        [("delimiter", ""), ("delimiter", "\""), ("quote", "ab"), ("encoding", "x"), ("decimal_mark", ";")]
    {
        csv("a\n").with(json!({option: value})).fails("22023", &[value]);
    }
    let error = serde_json::from_value::<Format>(json!({"format": "csv", "trim": true, "skip_rows": -1})).unwrap_err();
    assert!(error.to_string().starts_with("skip_rows cannot be -1"), "{error}");
    assert!(serde_json::from_value::<Format>(json!({"format": "csv", "sheet": 1})).is_err());
    assert!(serde_json::from_value::<Format>(json!({"format": "parquet", "header": true})).is_err());
}

#[test]
fn a_stored_format_comes_back() {
    for options in [
        json!({"format": "csv", "date_order": "dmy"}),
        json!({"format": "excel", "sheet": 2}),
        json!({"format": "parquet"}),
    ] {
        let format: Format = serde_json::from_value(options).unwrap();
        assert_eq!(serde_json::from_str::<Format>(&serde_json::to_string(&format).unwrap()).unwrap(), format);
    }
}

#[test]
fn a_first_row_of_data_is_never_taken_for_the_header() {
    let text = "1,Paris\n2,Köln\n";
    csv(text).fails("ET203", &["header => false"]);
    csv(text).with(json!({"header": false})).gives("column_1:Integer|column_2:Text", &CITIES);
    csv(text).with(json!({"header": false})).expecting(&["id", "city"]).gives(PAIR, &CITIES);
    csv(text).with(json!({"header": true})).gives("1:Integer|paris:Text", &["2|Köln"]);
    csv("city,2024,2025\nParis,1,2\n").gives("city:Text|2024:Integer|2025:Integer", &["Paris|1|2"]);
    csv("city,2025-01-01\nParis,1\n").gives("city:Text|2025_01_01:Integer", &["Paris|1"]);
}

#[test]
fn a_row_of_totals_or_units_is_not_loaded_unasked() {
    let totals = "city,n\nParis,1\nRome,2\nTotal,3\n";
    csv(totals).fails("ET203", &["line 4", "skip_footer => 1"]);
    csv(totals).with(json!({"skip_footer": 1})).gives("city:Text|n:Integer", &["Paris|1", "Rome|2"]);
    assert_eq!(csv(totals).with(json!({"skip_footer": 0})).read().rows.len(), 3);
    csv("firm,land\nShell,NL\nTotal,FR\n").gives("firm:Text|land:Text", &["Shell|NL", "Total|FR"]);
    csv("city,rain\n,(mm)\nParis,1\nRome,2\n").fails("ET203", &["line 2", "units", "header => true"]);
    csv("a,b\nNA,NA\n1,2\n3,4\n").gives("a:Text|b:Text", &["NA|NA", "1|2", "3|4"]);
}

#[test]
fn a_point_is_in_doubt_only_where_commas_may_be_decimal_marks() {
    csv("a,b\nx,1.234\n").gives("a:Text|b:Numeric", &["x|1.234"]);
    csv("a;b\nx;1.234\n").fails("ET203", &["\"b\"", "decimal_mark"]);
    csv("a\tb\n0,5\t1.234\n").fails("ET203", &["\"b\"", "decimal_mark"]);
    csv("a;b\n0.5;1.234\n").gives("a:Numeric|b:Numeric", &["0.5|1.234"]);
    csv("a;b\nx;1.234\ny;7,50\n").gives("a:Text|b:Numeric", &["x|1234", "y|7.50"]);
}

#[test]
fn a_file_with_no_rows_gives_its_header_or_nothing() {
    csv("id,city\n").gives("id:Text|city:Text", &[]);
    for nothing in ["", "\u{feff}", "\n \r\n", ",,\n"] {
        csv(nothing).gives("", &[]);
    }
}

#[test]
fn a_web_page_or_json_is_not_taken_for_csv() {
    csv("\n<!DOCTYPE html>\n<html>\n").fails("ET201", &["HTML"]);
    file("export", "[\n  {\"id\": 1}\n]").fails("ET201", &["etl.json"]);
}
