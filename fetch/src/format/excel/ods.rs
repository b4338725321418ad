//! ods. It is read as a stream, since one line of it can stand for a million rows.

use std::collections::HashSet;
use std::io::BufRead;

use quick_xml::events::{BytesStart, Event};

use super::grid::Grid;
use super::{Choice, WORKBOOK, shown};
use crate::Result;
use crate::format::layout::SHEET_COLUMNS;
use crate::format::{Decoding, Kind};

/// What a repeated cell counts for against the limit, besides its text.
const CELL_BYTES: u64 = 16;

struct Content<'a, R> {
    xml: quick_xml::Reader<R>,
    buffer: Vec<u8>,
    how: &'a Decoding<'a>,
    /// The size of the cells so far, with their repeats written out.
    inflated: u64,
}

/// A cell, and the columns that it is repeated in.
struct Run {
    columns: std::ops::Range<u32>,
    kind: Kind,
    text: String,
}

fn attribute(tag: &BytesStart, name: &str) -> Option<String> {
    let found = tag.try_get_attribute(name).ok()??;
    found.normalized_value(quick_xml::XmlVersion::default()).ok().map(String::from)
}

fn repeats(tag: &BytesStart, name: &str) -> u32 {
    attribute(tag, name).and_then(|count| count.parse().ok()).unwrap_or(1)
}

pub(super) fn read(input: impl BufRead, choice: &mut Choice, grid: &mut Grid, how: &Decoding) -> Result<()> {
    let mut content = Content { xml: quick_xml::Reader::from_reader(input), buffer: Vec::new(), how, inflated: 0 };
    content.xml.config_mut().expand_empty_elements = true;
    let (mut style, mut hidden_styles) = (None, HashSet::new());
    let mut is_taken = false;
    let mut row = 0u32;
    loop {
        let tag = match content.next()? {
            Event::Start(tag) => tag.into_owned(),
            Event::End(tag) if tag.name().as_ref() == "office:document-content" => return Ok(()),
            _ => continue,
        };
        match tag.name().as_ref() {
            "style:style" => style = attribute(&tag, "style:name"),
            "style:table-properties" if attribute(&tag, "table:display").as_deref() == Some("false") => {
                hidden_styles.extend(style.take());
            }
            "table:table" => {
                let is_hidden = attribute(&tag, "table:style-name").is_some_and(|style| hidden_styles.contains(&style));
                is_taken = choice.takes(&attribute(&tag, "table:name").unwrap_or_default(), !is_hidden, grid)?;
                row = 0;
            }
            "table:table-row" if is_taken => {
                let rows = row..row.saturating_add(repeats(&tag, "table:number-rows-repeated"));
                let runs = content.row(&rows)?;
                row = rows.end;
                for row in rows.take_while(|_| !runs.is_empty()) {
                    for run in &runs {
                        run.columns.clone().try_for_each(|column| grid.add(row, column, run.kind, &run.text))?;
                    }
                }
            }
            // Tables in drawings, and copies of linked data, are no sheets.
            "table:shapes" | "table:dde-links" | "table:tracked-changes" | "table:table-row" => content.skip(&tag)?,
            _ => {}
        }
    }
}

impl<R: BufRead> Content<'_, R> {
    fn next(&mut self) -> Result<Event<'_>> {
        self.buffer.clear();
        match self.xml.read_event_into(&mut self.buffer) {
            Ok(Event::Eof) => Err(self.how.damaged(WORKBOOK, "an early end")),
            event => event.map_err(|error| self.how.damaged(WORKBOOK, error)),
        }
    }

    fn skip(&mut self, tag: &BytesStart) -> Result<()> {
        let skipped = self.xml.read_to_end_into(tag.name(), &mut self.buffer);
        skipped.map(|_| ()).map_err(|error| self.how.damaged(WORKBOOK, error))
    }

    fn row(&mut self, rows: &std::ops::Range<u32>) -> Result<Vec<Run>> {
        let mut runs = Vec::new();
        let mut column = 0u32;
        loop {
            let tag = match self.next()? {
                Event::Start(tag) => tag.into_owned(),
                Event::End(_) => return Ok(runs),
                _ => continue,
            };
            let columns = column..column.saturating_add(repeats(&tag, "table:number-columns-repeated"));
            column = columns.end;
            let shown = self.paragraphs(u64::from(rows.start) + 1)?;
            let mut text = String::new();
            let kind = value(&tag, &shown, &mut text);
            if text.is_empty() || columns.is_empty() {
                continue;
            }
            let cells = (columns.len().min(SHEET_COLUMNS) * rows.len().max(1)) as u64;
            self.inflated = self.inflated.saturating_add(cells.saturating_mul(CELL_BYTES + text.len() as u64));
            self.how.may_inflate(self.inflated)?;
            runs.push(Run { columns, kind, text });
        }
    }

    /// Reads to the end of a cell, and gives the text that it shows.
    fn paragraphs(&mut self, line: u64) -> Result<String> {
        let mut text = String::new();
        let mut depth = 0usize;
        let mut is_first = true;
        let how = self.how;
        loop {
            match self.next()? {
                Event::Start(tag) if depth == 0 && tag.name().as_ref() != "text:p" => {
                    let comment_or_drawing = tag.into_owned();
                    self.skip(&comment_or_drawing)?;
                }
                Event::Start(tag) => {
                    depth += 1;
                    match tag.name().as_ref() {
                        "text:p" if std::mem::take(&mut is_first) => {}
                        "text:p" | "text:line-break" => text.push('\n'),
                        "text:tab" => text.push('\t'),
                        "text:s" => {
                            let spaces = (repeats(&tag, "text:c") as usize).min(how.limits.row() + 1);
                            text.extend(std::iter::repeat_n(' ', spaces));
                        }
                        _ => {}
                    }
                }
                Event::End(_) if depth == 0 => return Ok(text),
                Event::End(_) => depth -= 1,
                Event::Text(part) if depth > 0 => text.push_str(&part.xml10_content()),
                Event::CData(part) if depth > 0 => text.push_str(&part.xml10_content()),
                Event::GeneralRef(name) if depth > 0 => {
                    let entity = format!("&{};", name.xml10_content());
                    text.push_str(&quick_xml::escape::unescape(&entity).map_err(|error| how.damaged(WORKBOOK, error))?);
                }
                _ => {}
            }
            if text.len() > how.limits.row() {
                return Err(how.row_too_large(line));
            }
        }
    }
}

/// Writes the value of a cell to `out`, given the text that it shows.
fn value(cell: &BytesStart, text: &str, out: &mut String) -> Kind {
    let (mut stored, mut is_error) = (None, false);
    for found in cell.attributes().with_checks(false).flatten() {
        match found.key.as_ref() {
            "calcext:value-type" | "office:value-type" => is_error |= found.value == "error",
            name @ ("office:value" | "office:date-value" | "office:time-value" | "office:boolean-value") => {
                stored = Some((name.to_owned(), found.value.into_owned()));
            }
            _ => {}
        }
    }
    let (kind, text) = match stored.as_ref().map(|(name, value)| (name.as_str(), value.as_str())) {
        _ if is_error => (Kind::Error, if text.is_empty() { "#N/A" } else { text }),
        Some(("office:value", value)) if !is_code(text, value) => {
            return shown::number(value.parse().unwrap_or(f64::NAN), out);
        }
        Some(("office:date-value", value)) => return shown::iso(value, out),
        Some(("office:time-value", value)) if let Some(seconds) = duration(value) => return shown::span(seconds, out),
        Some(("office:boolean-value", value)) => {
            (Kind::Bool, if value.eq_ignore_ascii_case("true") { "true" } else { "false" })
        }
        _ if text.is_empty() => {
            out.extend(attribute(cell, "office:string-value"));
            return Kind::Regional;
        }
        _ => (Kind::Regional, text),
    };
    out.push_str(text);
    kind
}

/// Whether a whole number is shown with leading zeros or hyphens, as 00501 is.
fn is_code(text: &str, value: &str) -> bool {
    text != value
        && text.starts_with(|c: char| c.is_ascii_digit())
        && value.bytes().all(|byte| byte.is_ascii_digit())
        && text.replace('-', "").trim_start_matches('0') == value.trim_start_matches('0')
}

/// The seconds in a text such as PT36H05M00.5S.
fn duration(text: &str) -> Option<f64> {
    let unsigned = text.strip_prefix('-');
    let (days, time) = unsigned.unwrap_or(text).strip_prefix('P')?.split_once('T')?;
    let mut seconds = 0.0;
    for part in days.split_inclusive('D').chain(time.split_inclusive(['H', 'M', 'S'])) {
        let units = [('D', 86_400.0), ('H', 3600.0), ('M', 60.0), ('S', 1.0)];
        let (count, unit) = units.into_iter().find_map(|(letter, unit)| Some((part.strip_suffix(letter)?, unit)))?;
        seconds += count.parse::<f64>().ok()? * unit;
    }
    Some(if unsigned.is_some() { -seconds } else { seconds }).filter(|seconds| seconds.is_finite())
}
