//! A table that an app sends as delimited text, however long, as records.

use std::io::{self, Read, Seek, SeekFrom};

use bytes::{Buf, Bytes};

use super::Session;
use super::page::{Members, Page};
use crate::format::{self, Csv, Decoding, Format, Kind};
use crate::http::{Request, Response, header};
use crate::{Fault, Result};

/// `names` are for text with no header. `json` gives the value of a field, from its column and its text.
pub fn read(
    session: &mut Session,
    request: &Request,
    csv: Csv,
    names: &[String],
    json: &dyn Fn(usize, &str) -> String,
) -> Result<()> {
    let response = session.client.send(request, session.cancel)?;
    let limits = session.wanted.limits;
    let is_other =
        response.header(header::CONTENT_TYPE).is_some_and(|media| media.contains("json") || media.contains("html"));
    if response.status() != 200 || is_other {
        let page = Page::read(response, request, limits.row_bytes)?;
        let error = page.failure().unwrap_or_else(|| page.error(Fault::SourceRefused, "is not the export"));
        return Err(session.quoting(error, &page));
    }
    // A program wrote it, so nothing is to be guessed.
    let format = Format::Csv(Csv { skip_rows: Some(0), skip_footer: Some(0), ..csv });
    let how = Decoding { name: "export", format: Some(&format), limits, expected: names };
    format::decode(&mut Stream { response, chunk: Bytes::new() }, &how, &mut |batch| {
        batch.bad.first().map_or(Ok(()), |bad| Err(bad.error.clone().hint("The export is damaged. Run again.")))?;
        session.give_json((0..batch.rows()).map(|row| {
            let mut members = Members::default();
            for (column, name) in batch.columns.iter().enumerate() {
                let cell = batch.cell(row, column);
                members.set(name, if cell.kind == Kind::Null { "null".into() } else { json(column, cell.text) });
            }
            members.json()
        }))
    })
}

struct Stream {
    response: Response,
    chunk: Bytes,
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.chunk.is_empty() {
            let Some(chunk) = self.response.chunk().map_err(io::Error::other)? else { return Ok(0) };
            self.chunk = chunk;
        }
        (&mut self.chunk).reader().read(buffer)
    }
}

/// Delimited text is read front to back.
impl Seek for Stream {
    fn seek(&mut self, _: SeekFrom) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
