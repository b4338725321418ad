//! What must hold for any input at all. The seeded tests and the fuzz targets share these.

use std::io::{Cursor, Read, Seek, SeekFrom};

use etl_fetch::format::{Cell, Decoding, Format, Kind, Limits, decode};
use etl_fetch::value::{Misfit, Profile, Spelling, Type, read, read_strict};

/// Gives at most `step` bytes at a time.
struct Trickle<'a> {
    bytes: Cursor<&'a [u8]>,
    step: usize,
}

impl Read for Trickle<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        let count = buffer.len().min(self.step);
        self.bytes.read(&mut buffer[..count])
    }
}

impl Seek for Trickle<'_> {
    fn seek(&mut self, to: SeekFrom) -> std::io::Result<u64> {
        self.bytes.seek(to)
    }
}

/// The line of a record, and its cells unless it is bad.
pub type Record = (u64, Option<Vec<Option<String>>>);

pub fn how<'a>(name: &'a str, format: Option<&'a Format>) -> Decoding<'a> {
    Decoding {
        name,
        format,
        limits: Limits { row_bytes: 1 << 20, inflated_bytes: 4 << 20, ..Limits::DEFAULT },
        expected: &[],
    }
}

/// Decodes a file, and holds each batch to its promises. It stops a file that stands for very many rows.
pub fn records(bytes: &[u8], how: &Decoding, step: usize) -> etl_fetch::Result<Vec<Record>> {
    let (mut records, mut columns, mut line) = (Vec::<Record>::new(), Vec::new(), 0);
    let mut size = 0;
    decode(&mut Trickle { bytes: Cursor::new(bytes), step }, how, &mut |batch| {
        assert!(batch.columns.starts_with(&columns) && batch.columns.iter().all(|name| !name.contains('\0')));
        columns = batch.columns.to_vec();
        for (row, &own) in batch.lines.iter().enumerate() {
            assert!(own >= std::mem::replace(&mut line, own).max(1));
            let cells = (0..columns.len()).map(|column| batch.cell(row, column)).inspect(|cell| {
                assert!(!cell.text.contains('\0'));
                size += 32 + cell.text.len();
            });
            records.push((own, Some(cells.map(|cell| (cell.kind != Kind::Null).then(|| cell.text.into())).collect())));
        }
        for bad in &batch.bad {
            assert!(!bad.raw.contains('\0') && !bad.error.to_string().contains('\0'));
            size += 256 + bad.raw.len();
            records.push((bad.line, None));
        }
        if size > 16 << 20 { Err(etl_fetch::Fault::TooLarge.error("enough")) } else { Ok(()) }
    })
    .inspect_err(|error| assert!(!error.to_string().contains('\0')))?;
    records.sort_by_key(|(line, cells)| (*line, cells.is_some()));
    Ok(records)
}

pub fn reads_do_not_matter(bytes: &[u8], how: &Decoding, step: usize) {
    assert_eq!(records(bytes, how, usize::MAX).ok(), records(bytes, how, step).ok());
}

/// What is taken for a JSON value is one, and what is one is taken.
pub fn json_agrees_with_serde(value: &str) {
    let text = format!("[{{\"v\":[{value}]}}]");
    let ours = records(text.as_bytes(), &how("t.json", None), usize::MAX);
    match serde_json::from_str::<serde::de::IgnoredAny>(&text) {
        Ok(_) => assert!(ours.as_ref().err().is_none_or(|error| error.fault == etl_fetch::Fault::TooLarge), "{text}"),
        // Several arrays may follow each other.
        Err(error) => assert!(ours.is_err() || error.to_string().starts_with("trailing characters"), "{text}"),
    }
}

/// A profile ignores order, its type holds every value, and strict reading is a part of generous reading.
pub fn profile_holds(cells: &[Cell], known: &Spelling) {
    let profile = |cells: &mut dyn Iterator<Item = &Cell>| {
        let mut profile = Profile::new(known);
        cells.for_each(|cell| profile.observe(*cell));
        (profile.narrowest(), profile.spelling())
    };
    let (narrowest, spelling) = profile(&mut cells.iter());
    assert_eq!((narrowest, spelling.clone()), profile(&mut cells.iter().rev()), "{cells:?}");
    for &cell in cells {
        let held = read_strict(cell, narrowest.unwrap_or(Type::Integer), &spelling);
        let is_contrary = |reason: &str| reason.contains("set or settled") && *known != Spelling::default();
        assert!(
            !matches!(&held, Err(Misfit::Invalid(reason)) if !is_contrary(reason)),
            "{cell:?} of {cells:?} as {narrowest:?}, {spelling:?}: {held:?}"
        );
        use Type::*;
        for to in [Bool, Integer, Numeric, Float, Date, Time, Timestamp, TimestampTz, Uuid, Bytes, Json] {
            let generous = read(cell, to, &spelling);
            if let Ok(strict) = read_strict(cell, to, &spelling) {
                assert_eq!(Ok(strict), generous, "{cell:?} as {to:?}");
            }
        }
    }
}
