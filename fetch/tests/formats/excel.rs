use serde_json::json;

use crate::packing::zip;
use crate::table::{File, bytes_of, file, fixture};

const KINDS: [&str; 3] = ["xlsx", "xls", "ods"];

/// A workbook of these sheets, each the XML of its rows.
pub fn ods(sheets: &[&str]) -> File {
    let sheet = |(at, rows)| format!("<table:table table:name=\"S{}\">{rows}</table:table>", at + 1);
    let sheets: String = sheets.iter().enumerate().map(sheet).collect();
    file(
        "t.ods",
        zip(&[("content.xml", format!("<office:document-content>{sheets}</office:document-content>").as_bytes())]),
    )
}

/// Rows of text cells, from lines of fields.
pub fn rows(lines: &str) -> String {
    let cell = |text| format!("<table:table-cell><text:p>{text}</text:p></table:table-cell>");
    let row = |line: &str| {
        format!(
            "<table:table-row>{}</table:table-row>",
            line.split(';').map(|text| cell(text.to_owned())).collect::<String>()
        )
    };
    lines.lines().map(row).collect()
}

#[test]
fn the_sample_is_the_same_in_every_kind_of_workbook() {
    for kind in KINDS {
        fixture(&format!("leads.{kind}")).gives_the_leads();
        file("misnamed.xls", bytes_of(&format!("leads.{kind}"))).gives_the_leads();
    }
}

#[test]
fn values_are_what_the_sheet_shows_in_both_date_systems() {
    for name in KINDS.iter().flat_map(|kind| [format!("shown.{kind}"), format!("shown_1904.{kind}")]) {
        fixture(&name).gives(
            "zip:Text|day:Date|due:Date|stamp:Timestamp|time:Time|span:Text|sum:Numeric|note:Text",
            &[
                "00501|2025-03-01|2025-03-31|2025-03-01 23:59:59|09:30:00|36:05:00|0.3|a   & b",
                "10001|1904-01-02|2024-02-29|2025-03-01 12:00:00|00:00:01|25:00:00|123456789012345|NULL",
            ],
        );
        assert_eq!(fixture(&name).read().lines, [4, 6]);
    }
}

#[test]
fn a_sheet_is_chosen_by_name_or_number_and_an_error_cell_is_a_bad_value() {
    for kind in KINDS {
        let with = |options| fixture(&format!("shown.{kind}")).format("excel", options);
        with(json!({"sheet": 2})).gives("code:Text", &["x"]);
        with(json!({"sheet": "2"})).gives("code:Text", &["x"]);
        with(json!({"sheet": "errors", "skip_footer": 1}))
            .gives("id:Integer|ratio:Numeric", &["1|0.5", "2|<the cell holds an error, not a value>"]);
        with(json!({"sheet": 4, "header": false, "skip_rows": 1, "skip_footer": 2}))
            .gives("column_1:Integer|column_2:Numeric", &["1|0.5"]);
        with(json!({"sheet": "Leads"})).fails("ET201", &["no sheet \"Leads\"", "\"Orders\""]);
        with(json!({"sheet": 5})).fails("ET201", &["no sheet 5"]);
    }
}

#[test]
fn a_sheet_of_notes_is_passed_over_only_for_known_columns() {
    let (notes, data) = (rows("Read me\nExported on Monday"), rows("id;city\n1;Paris"));
    ods(&[&notes, &data]).fails("ET203", &["sheet => ", "\"S2\""]);
    ods(&[&notes, &data]).expecting(&["id"]).gives("id:Integer|city:Text", &["1|Paris"]);
    ods(&[&data, &notes]).gives("id:Integer|city:Text", &["1|Paris"]);
    ods(&[&notes, ""]).gives("read_me:Text", &["Exported on Monday"]);
}

#[test]
fn numbers_stored_as_text_are_not_guessed_at() {
    let book = || ods(&[&rows("id;n\n1;1.200")]);
    book().fails("ET203", &["decimal_mark"]);
    book().format("excel", json!({"decimal_mark": ","})).gives("id:Integer|n:Integer", &["1|1200"]);
}

#[test]
fn a_note_beside_a_late_row_is_a_bad_record() {
    ods(&[&rows(&format!("id;city\n{}2;Rome;;call", "1;Paris\n".repeat(150)))])
        .fails("ET202", &["cell D152", "no name"]);
}

#[test]
fn a_formula_that_was_never_worked_out_is_not_null() {
    fixture("unworked.xlsx").fails("ET201", &["B2", "no saved value"]);
}

#[test]
fn what_is_no_workbook_is_refused() {
    file("t.xls", "<html><table>").fails("ET201", &["t.xls", "workbook", "format"]);
    for kind in KINDS {
        let bytes = bytes_of(&format!("leads.{kind}"));
        file("t.xlsx", &bytes[..bytes.len() / 2]).fails("ET201", &["cut short"]);
    }
}
