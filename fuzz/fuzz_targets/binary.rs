//! Parquet and workbooks, told apart by their first byte. XML is taken for the content of an ods file.

#![no_main]

#[path = "../../fetch/tests/formats/laws.rs"]
#[expect(dead_code, reason = "each target holds to some of the laws")]
mod laws;

use std::io::{Cursor, Write};

/// A library's panic is caught and reported as a damaged file. One that gets out of the decoder still ends the run.
fn let_panics_unwind() {
    std::panic::set_hook(Box::new(|panic| {
        if panic.location().is_some_and(|place| place.file().contains("fetch/")) {
            eprintln!("{panic}");
            std::process::abort();
        }
    }));
}

libfuzzer_sys::fuzz_target!(init: let_panics_unwind(), |bytes: &[u8]| {
    let name = if bytes.starts_with(b"PA") { "t.parquet" } else { "t.xls" };
    let mut packed = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let stored = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    packed.start_file("content.xml", stored).unwrap();
    packed.write_all(bytes).unwrap();
    let ods = packed.finish().unwrap().into_inner();
    let _ = laws::records(if bytes.starts_with(b"<") { &ods } else { bytes }, &laws::how(name, None), usize::MAX);
});
