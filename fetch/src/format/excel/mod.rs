//! Workbooks: xlsx, xls and ods. Each kind gives the cells of one sheet, in order, to a [`Grid`].

mod grid;
mod ods;
mod shown;
mod xls;
mod xlsx;

use std::io::{BufReader, Read, Seek};

use serde::{Deserialize, Serialize};
use zip::ZipArchive;

use super::{Decoder, Decoding, Emit, Source, totals};
use crate::value::{DateOrder, Spelling};
use crate::{Error, Fault, Result};
use grid::Grid;

const FUNCTION: &str = "etl.excel";
const SHEET_HINT: &str = "Give a name or a number, as in format => etl.excel(sheet => 'Leads') or sheet => 2.";
const WORKBOOK: &str = "a workbook";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Excel {
    /// By default, the first that is neither hidden nor empty, nor notes before a sheet with the expected columns.
    pub sheet: Option<Sheet>,
    pub header: Option<bool>,
    /// Rows to pass over at the top.
    pub skip_rows: Option<u32>,
    /// Rows to pass over at the end, besides empty ones.
    pub skip_footer: Option<u32>,
    /// These two are for cells of text.
    pub date_order: Option<DateOrder>,
    pub decimal_mark: Option<char>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "a sheet is given by its name, or by its number from 1")]
pub enum Sheet {
    Number(std::num::NonZeroU32),
    /// In any case, as spreadsheets themselves take it.
    Name(String),
}

impl Decoder for Excel {
    fn spelling(&self) -> Spelling {
        Spelling { date_order: self.date_order, decimal_mark: self.decimal_mark, ..Spelling::default() }
    }

    fn decode(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()> {
        totals::refuse(self.skip_footer, FUNCTION, how, emit, |emit| self.read(source, how, emit))
    }
}

impl Excel {
    fn read(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()> {
        let mut input = BufReader::new(source.seekable(how)?);
        let mut grid = Grid::new(self, how, emit);
        let mut choice = read_sheet(&mut input, self.sheet.clone(), &mut grid, how)?;
        // A command line cannot tell a number from a name.
        if let Some(Sheet::Name(name)) = &self.sheet
            && let (false, Ok(number)) = (choice.made, name.parse())
        {
            choice = read_sheet(&mut input, Some(Sheet::Number(number)), &mut grid, how)?;
        }
        match &self.sheet {
            Some(sheet) if !choice.made => Err(choice.missing(sheet, how)),
            None if grid.is_in_doubt() => Err(Fault::Ambiguous
                .error(format!("cannot tell which sheet of file \"{}\" to load", how.name))
                .detail(format!("The first looks like notes. {}", choice.list()))
                .hint(SHEET_HINT)),
            _ => grid.finish(),
        }
    }
}

/// The kind of workbook goes by its content, since programs name all of them xls.
fn read_sheet(mut input: impl Read + Seek, wanted: Option<Sheet>, grid: &mut Grid, how: &Decoding) -> Result<Choice> {
    let mut magic = Vec::new();
    let started = input.rewind().and_then(|()| input.by_ref().take(4).read_to_end(&mut magic));
    started.and_then(|_| input.rewind()).map_err(|error| how.unreadable(error))?;
    let mut choice = Choice { wanted, names: Vec::new(), made: false };
    if magic == b"\xd0\xcf\x11\xe0" {
        xls::read(input, &mut choice, grid, how)?;
    } else if magic.starts_with(b"PK") {
        let mut archive = how.parse(WORKBOOK, || ZipArchive::new(&mut input))?;
        how.may_inflate(inflated_size(&mut archive, how)?)?;
        if archive.index_for_name("xl/workbook.bin").is_some() {
            return Err(how.damaged(WORKBOOK, "the binary xlsb format").hint("Save it as xlsx."));
        }
        match archive.index_for_name("content.xml") {
            Some(at) => {
                let content = archive.by_index(at).map_err(|error| how.damaged(WORKBOOK, error))?;
                ods::read(BufReader::new(content), &mut choice, grid, how)?;
            }
            None => xlsx::read(input, &mut choice, grid, how)?,
        }
    } else {
        return Err(how.damaged(WORKBOOK, "a start that no xlsx, xls or ods file has"));
    }
    grid.end_sheet().map(|()| choice)
}

/// What reading the workbook may take. The zip library holds each part to the size that it declares.
fn inflated_size(archive: &mut ZipArchive<impl Read + Seek>, how: &Decoding) -> Result<u64> {
    /// How many times their size these parts can take in memory.
    const GROWTH: [(&[u8], u64); 2] = [(b"styles.xml", 48), (b"sharedstrings.xml", 4)];
    (0..archive.len()).try_fold(0u64, |sum, at| {
        let part = archive.by_index_raw(at).map_err(|error| how.damaged(WORKBOOK, error))?;
        let name = part.name_raw().to_ascii_lowercase();
        let growth = GROWTH.iter().find(|(end, _)| name.ends_with(end)).map_or(1, |(_, growth)| *growth);
        Ok(sum.saturating_add(part.size().saturating_mul(growth)))
    })
}

/// Picks the sheet as the workbook's sheets go by.
struct Choice {
    wanted: Option<Sheet>,
    names: Vec<String>,
    made: bool,
}

impl Choice {
    /// Whether to read this sheet, which is the next one.
    fn takes(&mut self, name: &str, is_visible: bool, grid: &mut Grid) -> Result<bool> {
        self.names.push(super::excerpt(name));
        let takes = match &self.wanted {
            None => is_visible && grid.takes_another_sheet()?,
            Some(_) if self.made => false,
            Some(Sheet::Number(number)) => number.get() as usize == self.names.len(),
            Some(Sheet::Name(wanted)) => wanted.trim().to_lowercase() == name.trim().to_lowercase(),
        };
        self.made |= takes;
        Ok(takes)
    }

    fn list(&self) -> String {
        let names: Vec<_> = self.names.iter().take(20).map(|name| format!("\"{}\"", name.replace('\0', ""))).collect();
        format!("Its sheets are {}.", names.join(", "))
    }

    fn missing(&self, sheet: &Sheet, how: &Decoding) -> Error {
        let sheet = match sheet {
            Sheet::Number(number) => number.to_string(),
            Sheet::Name(name) => format!("\"{name}\""),
        };
        Fault::BadFile.error(format!("file \"{}\" has no sheet {sheet}", how.name)).detail(self.list()).hint(SHEET_HINT)
    }
}
