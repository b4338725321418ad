use etl_fetch::format::Limits;

use crate::excel::{ods, rows};
use crate::packing::gzip;
use crate::table::{bytes_of, csv, file, fixture};

const SMALL: Limits = Limits { row_bytes: 1 << 20, columns: 12, json_depth: 3, inflated_bytes: 8 << 20 };

#[test]
fn a_row_may_be_as_large_as_the_limit_and_no_larger() {
    let (fits, over) = ("x".repeat((1 << 20) - 20), "x".repeat(1 << 20));
    csv(format!("id,v\n1,\"{fits}\"\n")).within(SMALL).gives("id:Integer|v:Text", &[&format!("1|{fits}")]);
    file("t.json", format!("[{{\"v\":\"{fits}\"}}]")).within(SMALL).gives("v:Text", &[&fits]);
    for too_large in [
        csv(format!("id,v\n1,{over}\n")),
        csv(format!("id,v\n1,\"never closed\n{}", "2,b\n".repeat(1 << 19))),
        csv(over.repeat(2)),
        file("t.jsonl", format!("{{\"v\":\"{over}\"}}")),
        ods(&[&rows("id;v\n1;<text:s text:c=\"4000000000\"/>")]),
        fixture("long.parquet").within(Limits { inflated_bytes: 1 << 30, ..SMALL }),
    ] {
        too_large.within(Limits { inflated_bytes: 1 << 30, ..SMALL }).fails("ET205", &["1MB", "etl.max_row_size"]);
    }
}

#[test]
fn an_array_larger_than_a_row_streams() {
    let text = format!("{{\"data\":[{}{{\"id\":2}}]}}", "{\"id\":1},".repeat(150_000));
    file("t.json", &text).within(SMALL).fails("ET205", &["records"]);
    let table = file("t.json", &text).within(SMALL).format("json", serde_json::json!({"records": "data"})).read();
    assert_eq!((table.rows.len(), table.rows[150_000].as_str()), (150_001, "2"));
}

#[test]
fn columns_are_limited() {
    let names: Vec<String> = (0..13).map(|number| format!("c{number}")).collect();
    let lines: String = names.iter().map(|name| format!("{{\"{name}\":1}}\n")).collect();
    for wide in [
        csv(names.join(",")),
        csv(format!("a,b\n1,2\n{}", ",".repeat(100_000))),
        file("t.jsonl", lines),
        ods(&[&rows(&names.join(";"))]),
        fixture("types.parquet").within(SMALL),
    ] {
        wide.within(Limits { json_depth: 200, ..SMALL }).fails("ET205", &["12 columns", "etl.max_columns"]);
    }
    csv(format!("a{0}\n1{0}\n", ",".repeat(16_383))).within(SMALL).gives("a:Integer", &["1"]);
    csv("x".repeat(5000)).fails("ET205", &["column name"]);
}

#[test]
fn nesting_is_limited() {
    file("t.json", "{\"v\":[[[1]]]}").within(SMALL).gives("v:Json", &["[[[1]]]"]);
    file("t.json", "{\"v\":[[[[1]]]]}").within(SMALL).fails("ET205", &["etl.max_json_depth"]);
    file("t.json", "[".repeat(1_000_000)).fails("ET205", &["200 deep"]);
    fixture("types.parquet").within(SMALL).fails("ET205", &["etl.max_json_depth"]);
}

#[test]
fn what_cannot_stream_is_limited() {
    let repeated =
        rows("a;b").replace("<table:table-row", "<table:table-row table:number-rows-repeated=\"1000000000\"");
    for inflating in [fixture("long.parquet"), file("t.parquet.gz", gzip(&vec![0; 2 << 20])), ods(&[&repeated])] {
        inflating
            .within(Limits { inflated_bytes: 1 << 20, ..Limits::DEFAULT })
            .fails("ET205", &["etl.max_inflated_size"]);
    }
    for name in ["leads.xlsx", "leads.xls", "leads.ods"] {
        file(name, bytes_of(name)).within(Limits { inflated_bytes: 1 << 10, ..SMALL }).fails("ET205", &["1kB"]);
    }
}
