use crate::table::{bytes_of, file, fixture};

#[test]
fn the_sample_is_the_same_under_every_codec() {
    for codec in ["none", "snappy", "gzip", "zstd", "lz4", "brotli"] {
        fixture(&format!("leads.{codec}.parquet")).gives_the_leads();
    }
    file("leads.parquet.gzip", bytes_of("leads.gzip.parquet")).gives_the_leads();
    assert_eq!(fixture("leads.none.parquet").read().lines, [1, 2, 3, 4, 5]);
}

#[test]
fn every_type_keeps_its_value() {
    let first = [
        "18446744073709551615|-0.05",
        &format!("-{}.5", "9".repeat(60)),
        "0.1|0.30000000000000004|2025-03-01 12:00:00.250777|2025-03-01 12:00:00.250777Z|12:00:00.250777",
        r#"a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11|\x00ff|["a",null,"say \"b\""]"#,
        r#"[{"sku":"x","sizes":[1,2],"at":"2025-03-01T12:00:00.250777+00:00"},null]|{"1":0.5,"2":null}"#,
    ];
    let second = [
        "0|123456789012345678901234567890123456.78|1.0|NaN|-Infinity|0001-01-01 00:00:00|1969-12-31 23:59:59.999Z|00:00:00",
        r#"00000000-0000-0000-0000-000000000000|\x|[]|[{"sku":null,"sizes":[],"at":null}]|{}"#,
    ];
    fixture("types.parquet").gives(
        "big:Numeric|amount:Numeric|huge:Numeric|single:Float|double:Float|local:Timestamp|zoned:TimestampTz|time:Time|\
         uuid:Uuid|bytes:Bytes|tags:Json|items:Json|counts:Json",
        &[&first.join("|"), &second.join("|"), &["NULL"; 13].join("|")],
    );
    fixture("int96.parquet").gives("at:TimestampTz", &["2025-03-01 12:00:00.250777Z"]);
}

#[test]
fn a_string_with_a_zero_byte_spoils_only_its_row() {
    fixture("zero_byte.parquet").fails("ET202", &["row 1", "zero byte"]);
    assert_eq!(fixture("zero_byte.parquet").read().rows, ["2|c"]);
}

#[test]
fn a_cut_file_is_refused() {
    let bytes = bytes_of("leads.snappy.parquet");
    for part in [&bytes[..0], &bytes[..5], &bytes[..bytes.len() - 1], &bytes[100..]] {
        file("t.parquet", part).fails("ET201", &["t.parquet", "cut short"]);
    }
}

#[test]
fn delta_strings_come_back_and_a_false_count_among_them_is_refused() {
    let rows = fixture("delta.parquet").read().rows;
    assert_eq!(rows, (0..150).map(|number| format!("{0}{number}|{0}", "ab".repeat(number % 7))).collect::<Vec<_>>());
    // Each run of lengths starts with 128 to a block, 4 parts to a block, and its count.
    let bytes = bytes_of("delta.parquet");
    let runs: Vec<usize> = memchr::memmem::find_iter(&bytes, b"\x80\x01\x04\x96\x01").collect();
    assert_eq!(runs.len(), 3);
    for run in runs {
        let mut bytes = bytes.clone();
        bytes[run + 3..run + 11].copy_from_slice(b"\xff\xff\xff\xff\xff\xff\xff\x01");
        file("t.parquet", bytes).fails("ET201", &["damaged"]);
    }
}
