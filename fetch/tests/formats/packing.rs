use std::io::{Cursor, Write};

use etl_fetch::format::{Format, grows_by_lines};
use serde_json::json;

use crate::table::{bytes_of, file};

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut writer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut writer = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in members {
        writer.start_file(*name, zip::write::SimpleFileOptions::default()).unwrap();
        writer.write_all(bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

#[test]
fn every_format_may_be_packed() {
    for name in ["leads.csv", "leads.xlsx", "leads.snappy.parquet"] {
        let bytes = bytes_of(name);
        file(&format!("{name}.gz"), gzip(&bytes)).gives_the_leads();
        file(&format!("https://example.com/{name}.ZST?v=1.json"), zstd(&bytes)).gives_the_leads();
        let beside = format!("__MACOSX/._{name}");
        file("export.zip", zip(&[("README.txt", b"hello"), (name, &bytes), (&beside, b"x")])).gives_the_leads();
    }
}

#[test]
fn all_members_of_a_stream_are_read_and_a_cut_one_is_an_error() {
    for (name, pack) in [("t.csv.gz", gzip as fn(&[u8]) -> Vec<u8>), ("t.csv.zst", zstd)] {
        let (first, second) = (pack(b"id\n1\n"), pack(b"2\n"));
        let both = [&first[..], &second].concat();
        file(name, &both).gives("id:Integer", &["1", "2"]);
        for length in (0..both.len()).filter(|length| *length != first.len()) {
            file(name, &both[..length]).fails("ET201", &[name, "cut short"]);
        }
    }
}

#[test]
fn a_zip_file_must_hold_one_file_of_data() {
    let two = zip(&[("a.csv", b"id\n1\n"), ("b.json", b"[{\"id\":2}]")]);
    file("t.zip", &two).fails("ET203", &["a.csv", "b.json"]);
    file("t.zip", &two).format("json", json!({})).gives("id:Integer", &["2"]);
    for packed in ["b.csv.gz", "b.csv.zst", "b.zip", "b.parquet.gzip"] {
        file("t.zip", zip(&[("a.csv", b"id\n1\n"), (packed, b"")])).fails("ET203", &["a.csv", packed]);
    }
    file("t.zip", zip(&[])).fails("ET201", &["no file"]);
    file("t.zip", &two[..two.len() - 30]).fails("ET201", &["cut short"]);
}

#[test]
fn only_plain_text_grows_by_lines() {
    let names = ["a.csv", "a", "a.jsonl", "a.csv.gz", "a.xlsx", "a.parquet"];
    assert_eq!(names.map(|name| grows_by_lines(name, None)), [true, true, true, false, false, false]);
    let footed: Format = serde_json::from_value(json!({"format": "csv", "skip_footer": 1})).unwrap();
    assert!(!grows_by_lines("a.csv", Some(&footed)));
}
