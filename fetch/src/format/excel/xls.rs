//! xls, which is read whole.

use std::collections::HashMap;
use std::io::{Read, Seek};

use calamine::{Data, DataRef, Reader, SheetType, SheetVisible, Xls, XlsError, XlsOptions};

use super::grid::Grid;
use super::shown::{self, Look};
use super::{Choice, WORKBOOK};
use crate::Result;
use crate::format::Decoding;

/// What the library takes for each cell of a sheet's rectangle: a value, a formula, and a copy of the value.
const CELL_BYTES: u64 = 96;

pub(super) fn read(mut input: impl Read + Seek, choice: &mut Choice, grid: &mut Grid, how: &Decoding) -> Result<()> {
    let stream = workbook_stream(&mut input, how)?;
    let survey = Survey::of(&stream);
    survey.check_size(&stream, how)?;
    let mut options = XlsOptions::default();
    options.max_cells = usize::try_from(how.limits.inflated_bytes / CELL_BYTES).unwrap_or(usize::MAX);
    let opened = how.parse(WORKBOOK, || match Xls::new_with_options(input, options) {
        Err(XlsError::CellLimitExceeded { .. }) => Ok(None),
        opened => opened.map(Some),
    })?;
    let mut book = opened.ok_or_else(|| how.inflates_too_far())?;
    let is_1904 = book.has_1904_epoch();
    for (number, sheet) in book.sheets_metadata().to_vec().into_iter().enumerate() {
        let is_visible = sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet;
        if !choice.takes(&sheet.name, is_visible, grid)? {
            continue;
        }
        let range = how.parse(WORKBOOK, || book.worksheet_range(&sheet.name))?;
        let (top, left) = range.start().unwrap_or_default();
        let looks = survey.looks(number, &stream);
        let plain = Look::default();
        let mut text = String::new();
        for (row, column, value) in range.used_cells() {
            let place = (top + row as u32, left + column as u32);
            text.clear();
            let kind = shown::cell(&borrow(value), looks.get(&place).copied().unwrap_or(&plain), is_1904, &mut text);
            grid.add(place.0, place.1, kind, &text)?;
        }
    }
    Ok(())
}

fn borrow(value: &Data) -> DataRef<'_> {
    match value {
        Data::Int(value) => DataRef::Int(*value),
        Data::Float(value) => DataRef::Float(*value),
        Data::String(text) | Data::DateTimeIso(text) | Data::DurationIso(text) => DataRef::SharedString(text),
        Data::Bool(value) => DataRef::Bool(*value),
        Data::DateTime(value) => DataRef::DateTime(*value),
        Data::Error(error) => DataRef::Error(error.clone()),
        Data::Empty => DataRef::Empty,
    }
}

fn workbook_stream(input: impl Read + Seek, how: &Decoding) -> Result<Vec<u8>> {
    let mut file = how.parse(WORKBOOK, || cfb::CompoundFile::open(input))?;
    if file.is_stream("EncryptedPackage") {
        return Err(how.damaged(WORKBOOK, "a workbook that needs a password").hint("Save it without the password."));
    }
    let mut bytes = Vec::new();
    let most = how.limits.inflated_bytes.saturating_add(1);
    let name = if file.is_stream("Workbook") { "Workbook" } else { "Book" };
    how.parse(WORKBOOK, || file.open_stream(name)?.take(most).read_to_end(&mut bytes))?;
    how.may_inflate(bytes.len() as u64)?;
    Ok(bytes)
}

/// What the library does not tell: the number formats of cells.
#[derive(Default)]
struct Survey {
    formats: HashMap<u16, Look>,
    /// The number format of each cell style.
    styles: Vec<u16>,
    /// Where each sheet starts in the stream.
    sheets: Vec<usize>,
}

const FORMULA: u16 = 0x06;
const MORE: u16 = 0x3c;
const STRINGS: u16 = 0xfc;
const SHARED_STRING: u16 = 0xfd;
const END: u16 = 0x0a;
const SHEET: u16 = 0x85;
const NUMBERS: u16 = 0xbd;
const STYLE: u16 = 0xe0;
const NUMBER: u16 = 0x203;
const SHORT_NUMBER: u16 = 0x27e;
const FORMAT: u16 = 0x41e;

fn word(bytes: &[u8], at: usize) -> u16 {
    bytes.get(at..at + 2).map_or(0, |pair| u16::from_le_bytes([pair[0], pair[1]]))
}

fn double_word(bytes: &[u8], at: usize) -> usize {
    usize::from(word(bytes, at)) | usize::from(word(bytes, at + 2)) << 16
}

/// The type and content of each record.
fn records(mut stream: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let record = stream.split_off(..4 + usize::from(word(stream, 2)))?;
        Some((word(record, 0), &record[4..]))
    })
}

/// The length of each shared string.
fn string_lengths(stream: &[u8]) -> Vec<u16> {
    let table = records(stream).skip_while(|(kind, _)| *kind != STRINGS).enumerate();
    let mut parts = table.take_while(|(at, (kind, _))| *at == 0 || *kind == MORE).map(|(_, (_, record))| record);
    let mut rest = parts.next().and_then(|first| first.get(8..)).unwrap_or_default();
    let mut lengths = Vec::new();
    while let Some(length) = skip_string(&mut rest, &mut parts) {
        lengths.push(length);
    }
    lengths
}

/// Passes over a shared string, which may go on in the next `parts`, and gives its length in characters.
fn skip_string<'a>(rest: &mut &'a [u8], parts: &mut impl Iterator<Item = &'a [u8]>) -> Option<u16> {
    if rest.is_empty() {
        *rest = parts.next()?;
    }
    let (length, mut flags) = (word(rest, 0), *rest.get(2)?);
    *rest = &rest[3..];
    let mut trailer = 0;
    if flags & 8 != 0 {
        trailer += 4 * usize::from(word(rest.split_off(..2)?, 0));
    }
    if flags & 4 != 0 {
        trailer += u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize;
    }
    // Each part says anew whether its characters take one byte or two.
    let mut characters = usize::from(length);
    while rest.split_off(..characters << (flags & 1)).is_none() {
        characters -= rest.len() >> (flags & 1);
        (flags, *rest) = parts.next()?.split_first().map(|(flags, rest)| (*flags, rest))?;
    }
    while rest.split_off(..trailer).is_none() {
        trailer -= rest.len();
        *rest = parts.next()?;
    }
    Some(length)
}

impl Survey {
    fn of(stream: &[u8]) -> Survey {
        let mut survey = Survey::default();
        for (kind, record) in records(stream).take_while(|(kind, _)| *kind != END) {
            match kind {
                STYLE => survey.styles.push(word(record, 2)),
                SHEET => survey.sheets.push(double_word(record, 0)),
                FORMAT => {
                    // Only ASCII matters in a format, so both widths of character can be read alike.
                    let code: String =
                        record.iter().skip(5).filter(|byte| **byte != 0).map(|byte| char::from(*byte)).collect();
                    survey.formats.insert(word(record, 0), Look::of(&code));
                }
                _ => {}
            }
        }
        survey
    }

    fn sheet<'a>(&self, number: usize, stream: &'a [u8]) -> impl Iterator<Item = (u16, &'a [u8])> {
        let rest = self.sheets.get(number).and_then(|start| stream.get(*start..)).unwrap_or_default();
        records(rest).take_while(|(kind, _)| *kind != END)
    }

    /// The library reads every sheet, and copies a shared string into each cell that shows it.
    fn check_size(&self, stream: &[u8], how: &Decoding) -> Result<()> {
        let lengths = string_lengths(stream);
        let mut size = 0;
        (0..self.sheets.len()).flat_map(|number| self.sheet(number, stream)).try_for_each(|(kind, record)| {
            let shared = lengths.get(double_word(record, 6)).filter(|_| kind == SHARED_STRING);
            size += 4 + record.len() as u64 + shared.map_or(0, |length| 2 * u64::from(*length));
            how.may_inflate(size)
        })
    }

    /// The looks of a sheet's numbers, where they have a format of the workbook's own.
    fn looks(&self, sheet: usize, stream: &[u8]) -> HashMap<(u32, u32), &Look> {
        let mut looks = HashMap::new();
        for (kind, record) in self.sheet(sheet, stream) {
            let count = match kind {
                NUMBER | SHORT_NUMBER | FORMULA => 1,
                NUMBERS => record.len().saturating_sub(6) / 6,
                _ => 0,
            };
            for at in 0..count {
                let format = self.styles.get(usize::from(word(record, 4 + 6 * at)));
                if let Some(look) = format.and_then(|format| self.formats.get(format)) {
                    looks.insert((u32::from(word(record, 0)), u32::from(word(record, 2)) + at as u32), look);
                }
            }
        }
        looks
    }
}
