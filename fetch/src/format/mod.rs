//! Formats: each decodes the bytes of a file into batches of rows.

mod batch;
mod csv;
mod layout;
mod limits;
mod text;

use std::io::{self, Read, Seek};

use serde::{Deserialize, Serialize};

pub use batch::{BadRecord, Batch, Cell, Kind};
pub use csv::{Csv, ShortRows};
pub use limits::Limits;

use crate::value::Spelling;
use crate::{Error, Fault, Result};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "snake_case")]
pub enum Format {
    Csv(Csv),
}

impl Format {
    pub fn validate(&self) -> Result<()> {
        match self {
            Format::Csv(csv) => csv.validate(),
        }
    }

    /// The date order and decimal mark, where the user set them.
    pub fn spelling(&self) -> Spelling {
        match self {
            Format::Csv(csv) => csv.spelling(),
        }
    }
}

/// A local file.
pub trait Input: Read + Seek + Send {}
impl<T: Read + Seek + Send> Input for T {}

#[derive(Clone, Copy)]
pub struct Decoding<'a> {
    /// Chooses decompression, and the format if none is given. It is the file's name in messages.
    pub name: &'a str,
    pub format: Option<&'a Format>,
    pub limits: Limits,
    /// The columns that the caller already knows, if any. They help to find the header and the delimiter, and name the
    /// columns of a file that has no header.
    pub expected: &'a [String],
}

type Emit<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

/// Calls `emit` for each batch, and at least once if the file has a header. An error from `emit` is returned as it is.
/// Formats that stream read `input` once, front to back.
pub fn decode(input: &mut dyn Input, how: &Decoding, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
    match how.format {
        Some(Format::Csv(csv)) => csv.decode(input, how, emit),
        None => Csv::default().decode(input, how, emit),
    }
}

/// Whether bytes added at the end of such a file leave its earlier rows as they were.
pub fn grows_by_lines(_name: &str, format: Option<&Format>) -> bool {
    match format {
        Some(Format::Csv(csv)) => csv.skip_footer.unwrap_or(0) == 0,
        None => true,
    }
}

impl Decoding<'_> {
    /// The start of a sentence that says where something is.
    fn at(&self, line: u64) -> String {
        format!("File \"{}\", line {line}", self.name)
    }

    /// The caller's own error comes back as it is.
    fn unreadable(&self, error: io::Error) -> Error {
        match error.downcast::<Error>() {
            Ok(own) => own,
            Err(error) => Fault::SourceUnavailable.error(format!("could not read file \"{}\": {error}", self.name)),
        }
    }
}

/// The start of a text that may be too long for a message.
fn excerpt(text: &str) -> String {
    let line = text.split(['\n', '\r']).next().unwrap_or_default();
    let start = &line[..line.floor_char_boundary(80)];
    if start.len() < text.trim_end().len() { format!("{start}...") } else { start.to_owned() }
}
