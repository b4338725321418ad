//! xlsx. A sheet streams; only the workbook's shared strings and styles are held.

use std::io::{Read, Seek};

use calamine::{DataRef, Reader, SheetType, SheetVisible, Xlsx};

use super::grid::{Grid, cell_name};
use super::shown::{self, Look};
use super::{Choice, WORKBOOK};
use crate::format::Decoding;
use crate::{Fault, Result};

pub(super) fn read(input: impl Read + Seek, choice: &mut Choice, grid: &mut Grid, how: &Decoding) -> Result<()> {
    let mut book = how.parse(WORKBOOK, || Xlsx::new(input))?;
    let is_1904 = book.has_1904_epoch();
    for sheet in book.sheets_metadata().to_vec() {
        let is_visible = sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet;
        if !choice.takes(&sheet.name, is_visible, grid)? {
            continue;
        }
        let mut cells = how.parse(WORKBOOK, || book.worksheet_cells_reader(&sheet.name))?;
        let look = |style: &calamine::Style| style.number_format.as_ref().map(|format| Look::of(&format.format_code));
        let looks: Vec<Look> = cells.styles().iter().map(|style| look(style).unwrap_or_default()).collect();
        let plain = Look::default();
        let mut text = String::new();
        let mut has_blanks = false;
        while let Some((cell, style)) = how.parse(WORKBOOK, || cells.next_cell_with_style_id())? {
            text.clear();
            has_blanks |= *cell.get_value() == DataRef::Empty;
            let kind = shown::cell(cell.get_value(), looks.get(style).unwrap_or(&plain), is_1904, &mut text);
            let (row, column) = cell.get_position();
            grid.add(row, column, kind, &text)?;
        }
        drop(cells);
        if has_blanks {
            refuse_unworked_formulas(&mut book, &sheet.name, how)?;
        }
    }
    Ok(())
}

/// Some programs write formulas without working them out. Such a cell looks blank, but would not in a spreadsheet.
fn refuse_unworked_formulas(book: &mut Xlsx<impl Read + Seek>, sheet: &str, how: &Decoding) -> Result<()> {
    let mut cells = how.parse(WORKBOOK, || book.worksheet_cells_reader(sheet))?;
    while let Some(cell) = how.parse(WORKBOOK, || cells.next_cell_with_formula_metadata())? {
        if cell.formula.is_some() && cell.value == DataRef::Empty {
            let place = cell_name(cell.pos.0, cell.pos.1 as usize);
            return Err(Fault::BadFile
                .error(format!("the formula in cell {place} of file \"{}\" has no saved value", how.name))
                .hint("Open the file in a spreadsheet program, and save it."));
        }
    }
    Ok(())
}
