//! CSV and JSON. The first two bytes choose the format and its options.

#![no_main]

#[path = "../../fetch/tests/formats/laws.rs"]
#[expect(dead_code, reason = "each target holds to some of the laws")]
mod laws;

use etl_fetch::format::{Cell, Decoding, Format, Kind, array_literal, pick};
use serde_json::json;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [choice, flags, bytes @ ..] = input else { return };
    let on = |bit: u8| flags >> bit & 1 == 1;
    let options = match choice % 8 {
        0 | 1 => json!({"format": "json", "records": on(0).then_some("a.0")}),
        2 => json!({"format": "csv"}),
        other => json!({
            "format": "csv",
            "delimiter": ([None, None, Some(" "), Some("||"), Some("§")][usize::from(other - 3)]),
            "quote": on(0).then_some(if on(1) { "" } else { "'" }),
            "header": on(2).then_some(on(1)),
            "skip_rows": on(3).then_some(1),
            "skip_footer": on(4).then_some(1),
            "trim": on(5),
            "short_rows": on(6).then_some("pad"),
            "null_values": on(5).then_some(["NA"]),
            "encoding": (on(7) && on(0)).then_some("shift_jis"),
        }),
    };
    let format: Format = serde_json::from_value(options).unwrap();
    let expected = if on(7) { vec!["id".to_owned(), "a".to_owned()] } else { Vec::new() };
    let name = if choice % 8 == 1 { "t.jsonl" } else { "t" };
    laws::reads_do_not_matter(bytes, &Decoding { expected: &expected, ..laws::how(name, Some(&format)) }, 3);
    if let (0, Ok(text)) = (choice % 8, str::from_utf8(bytes)) {
        laws::json_agrees_with_serde(text);
        pick(Cell { kind: Kind::Json, text }, "a.0.b", &mut String::new());
        array_literal(Cell { kind: Kind::Json, text }, on(1));
    }
});
