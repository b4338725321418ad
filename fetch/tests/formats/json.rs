use etl_fetch::format::{Cell, Kind, array_literal, pick};
use serde_json::json;

use crate::table::{File, file};

fn json(text: &str) -> File {
    file("t.json", text)
}

#[test]
fn an_array_lines_and_a_run_of_objects_give_the_same_rows() {
    for text in [
        r#"[{"id":1,"name":"a\"b"},{"name":"\u00e9\ud83d\ude00","id":2}]"#,
        "\u{feff}[\r\n  {\r\n \"id\" : 1, \"name\" : \"a\\\"b\" },\r\n {\"id\": 2, \"n\\u0061me\": \"é😀\"}\r\n]\r\n",
        "{\"id\":1,\"name\":\"a\\\"b\"}\n\n{}\n{\"id\":2,\"name\":\"é😀\"}",
        "{\n\"id\":1,\n\"name\":\"a\\\"b\"\n}\n{\n\"id\":2,\"name\":\"é😀\"\n}\n",
    ] {
        for name in ["t.json", "t.JSONL"] {
            file(name, text).gives("id:Integer|name:Text", &["1|a\"b", "2|é😀"]);
        }
    }
    for nothing in ["", " \n", "[]", "[ ]\n"] {
        json(nothing).gives("", &[]);
    }
}

#[test]
fn numbers_keep_every_digit() {
    json(r#"{"id":4000000000000000001,"amt":0.10000000000000000001,"e":1E2,"big":12345678901234567890}"#).gives(
        "id:Integer|amt:Numeric|e:Numeric|big:Numeric",
        &["4000000000000000001|0.10000000000000000001|100|12345678901234567890"],
    );
}

#[test]
fn a_string_is_text_unless_it_is_an_iso_date() {
    json(r#"{"a":"12","b":"true","c":"2025-03-01","d":"2025-03-01T10:00:00+01:00","e":"25/03/2025","f":""}"#).gives(
        "a:Text|b:Text|c:Date|d:TimestampTz|e:Text|f:Text",
        &["12|true|2025-03-01|2025-03-01 09:00:00Z|25/03/2025|"],
    );
}

#[test]
fn names_may_come_late_and_nested_values_stay_json() {
    json("{\"id\":1}\n{\"id\":2,\"v\":{\"a\": [1.50]}}\n{\"v\":\"x\",\"id\":3}\n{\"v\":null}")
        .gives("id:Integer|v:Json", &["1|NULL", "2|{\"a\": [1.50]}", "3|\"x\"", "NULL|NULL"]);
}

#[test]
fn records_are_found_at_a_path() {
    let page = r#"{"meta":{"items":[{"id":9}]},"data":{"n":2,"items":[{"id":1},{"id":2}],"more":[]},"next":null}"#;
    let at = |text: &str, path: &str| json(text).format("json", json!({"records": path}));
    at(page, "data.items").gives("id:Integer", &["1", "2"]);
    at(&format!("{page}\n{page}"), "meta.items").gives("id:Integer", &["9", "9"]);
    at(r#"{"a.b":[{"rows":[{"id":0}]},{"rows":[{"id":1}]}]}"#, "a.b.1.rows").gives("id:Integer", &["1"]);
    at(r#"{"data":null}"#, "data").gives("", &[]);
    at(page, "data.rows").fails("ET201", &["data.rows"]);
    at(&page[..page.len() - 1], "data.items").fails("ET201", &["ends in the middle"]);
}

#[test]
fn one_object_around_an_array_asks_where_the_rows_are() {
    let text = r#"{"id":7,"data":{"items":[{"id":1}]}}"#;
    json(text).expecting(&["id"]).fails("ET203", &["records => 'data.items'"]);
    for whole in
        [json(text).format("json", json!({"records": ""})), json(text).expecting(&["data"]), file("t.jsonl", text)]
    {
        whole.gives("id:Integer|data:Json", &[r#"7|{"items":[{"id":1}]}"#]);
    }
}

#[test]
fn a_broken_line_spoils_no_other() {
    let text = "{\"id\":1,\n{\"id\":2}\n[3]\n{\"id\":4,\"id\":4}\n{\"id\":\"\\u0000\"}\n{\"id\":\"\\ud800\"}\r\n{\"id\":NaN}\n{\"id\":8}";
    let table = file("t.jsonl", text).read();
    assert_eq!((table.rows, table.lines), (vec!["2".to_owned(), "8".to_owned()], vec![2, 8]));
    assert_eq!(table.bad.iter().map(|bad| bad.line).collect::<Vec<_>>(), [1, 3, 4, 5, 6, 7]);
    assert_eq!(table.bad[0].raw, "{\"id\":1,");
}

#[test]
fn a_broken_array_is_refused_with_its_line() {
    json("[\n{\"id\":1},\n{\"id\":2,}\n]").fails("ET201", &["line 3", "a name in double quotes"]);
    json("[{\"id\":1},\n]").fails("ET201", &["line 2"]);
    json("[{\"id\":1}\n{\"id\":2}]").fails("ET201", &["line 2", "a comma"]);
    json("[{\"id\":01}]").fails("ET201", &["line 1"]);
    json("[{\"id\":1},").fails("ET201", &["ends in the middle"]);
    json("[1, 2]").fails("ET202", &["not an object"]);
}

#[test]
fn values_are_picked_from_inside() {
    let cell = Cell {
        kind: Kind::Json,
        text: r#"{"\u0000":0,"a":{"city":"K\u00f6ln","zip":50667},"tags":["x",{"b":[]}],"a.b":1.10}"#,
    };
    let picked = |path| {
        let mut scratch = String::new();
        let cell = pick(cell, path, &mut scratch);
        format!("{:?} {}", cell.kind, cell.text)
    };
    let paths = ["a.city", "a.zip", "tags.0", "tags.1.b", "a.b", "a.zip.x", "tags.2"];
    assert_eq!(paths.map(picked), ["Text Köln", "Number 50667", "Text x", "Json []", "Number 1.10", "Null ", "Null "]);
}

#[test]
fn a_list_is_spelled_as_an_array() {
    let spell = |text, as_json| array_literal(Cell { kind: Kind::Json, text }, as_json);
    assert_eq!(spell(r#"["a\"\\", null, "NULL", 1]"#, false).unwrap(), r#"{"a\"\\",NULL,"NULL","1"}"#);
    assert_eq!(spell("[[1],[2]]", false).unwrap(), r#"{{"1"},{"2"}}"#);
    assert_eq!(spell(r#"[[1],"a"]"#, true).unwrap(), r#"{"[1]","\"a\""}"#);
    assert_eq!(spell("{}", false), None);
}
