//! Formats: each decodes the bytes of a file into batches of rows.

mod batch;
mod copy;
mod csv;
mod excel;
mod json;
mod layout;
mod limits;
mod packing;
mod parquet;
mod spell;
mod text;
mod totals;

use std::io::{self, Read, Seek};
use std::panic::{AssertUnwindSafe, catch_unwind};

use serde::{Deserialize, Serialize};

pub(crate) use batch::BATCH_BYTES;
pub use batch::{BadRecord, Batch, Cell, Kind};
pub use copy::CopyText;
pub(crate) use csv::Csv;
pub(crate) use json::raw_at;
pub use json::{array_literal, pick};
pub use limits::Limits;

use crate::value::Spelling;
use crate::{Error, Fault, Result};
use packing::{Packing, Source};

/// Each line has a format's options, which are its [`Decoder`]; its name in SQL; and the extensions that stand for it.
macro_rules! formats {
    ($($format:ident($options:ty) = $name:literal, [$($extension:literal),*];)*) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
        #[serde(tag = "format", remote = "Self")]
        pub enum Format {
            $(#[serde(rename = $name)] $format($options),)*
        }

        impl Format {
            pub const NAMES: &[&str] = &[$($name),*];

            /// The format, with no options, that the extension of a name stands for.
            fn named_by(name: &str) -> Option<Format> {
                match packing::extension(name).as_str() {
                    $($($extension)|* => Some(Format::$format(Default::default())),)*
                    _ => None,
                }
            }

            fn decoder(&self) -> &dyn Decoder {
                match self {
                    $(Format::$format(options) => options,)*
                }
            }
        }
    };
}

formats! {
    Csv(csv::Csv) = "csv", ["csv", "tsv", "tab", "psv"];
    Json(json::Json) = "json", ["json", "jsonl", "ndjson"];
    Excel(excel::Excel) = "excel", ["xlsx", "xlsm", "xls", "xlsb", "ods"];
    Parquet(parquet::Parquet) = "parquet", ["parquet", "parq", "pq"];
}

impl Serialize for Format {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        Format::serialize(self, serializer)
    }
}

/// As derived, but an error names the option at fault.
impl<'de> Deserialize<'de> for Format {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let options = serde_json::Map::deserialize(deserializer)?;
        for (name, value) in &options {
            let alone = serde_json::json!({"format": options.get("format"), name: value});
            if let Err(error) = Format::deserialize(alone) {
                return Err(serde::de::Error::custom(format!("{name} cannot be {value}: {error}")));
            }
        }
        Format::deserialize(serde_json::Value::Object(options)).map_err(serde::de::Error::custom)
    }
}

/// What each format's options can do.
trait Decoder {
    fn validate(&self) -> Result<()> {
        Ok(())
    }

    fn spelling(&self) -> Spelling {
        Spelling::default()
    }

    fn grows_by_lines(&self) -> bool {
        false
    }

    fn decode(&self, source: Source, how: &Decoding, emit: Emit) -> Result<()>;
}

impl Format {
    fn choose(given: Option<&Format>, name: &str) -> Format {
        given.cloned().or_else(|| Format::named_by(name)).unwrap_or_else(|| Format::Csv(Csv::default()))
    }

    pub fn validate(&self) -> Result<()> {
        self.decoder().validate().and_then(|()| self.spelling().validate())
    }

    /// The date order and decimal mark, where the user set them.
    pub fn spelling(&self) -> Spelling {
        self.decoder().spelling()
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
/// CSV and JSON read `input` once, front to back, unless they are in a zip file.
pub fn decode(input: &mut dyn Input, how: &Decoding, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
    packing::unpack(input, how, |source| {
        let format = Format::choose(how.format, source.name);
        format.validate()?;
        format.decoder().decode(source, how, emit)
    })
}

/// Whether bytes added at the end of such a file leave its earlier rows as they were.
pub fn grows_by_lines(name: &str, format: Option<&Format>) -> bool {
    Packing::of(name).0 == Packing::None && Format::choose(format, name).decoder().grows_by_lines()
}

/// Shows `read` the bytes of a file, unpacked, if its format grows by lines.
pub fn read_lines(
    input: &mut dyn Input,
    how: &Decoding,
    read: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> Result<()> {
    packing::unpack(input, how, |source| match grows_by_lines(source.name, how.format) {
        true => read(source.stream()).map_err(|error| how.unreadable(error)),
        false => Ok(()),
    })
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
            Err(error) if error.raw_os_error().is_some() => {
                Fault::SourceUnavailable.error(format!("could not read file \"{}\": {error}", self.name))
            }
            Err(error) => self.damaged("what its name says", error),
        }
    }

    /// `what` is what the file should be, such as "a workbook".
    fn damaged(&self, what: &str, reason: impl std::fmt::Display) -> Error {
        Fault::BadFile
            .error(format!("file \"{}\" is cut short, damaged or not {what}", self.name))
            .detail(format!(
                "Reading it gave: {}.",
                excerpt(&reason.to_string().replace('\0', "")).trim_end_matches('.')
            ))
            .hint("Fetch or save the file again. If it is of another kind, name that, as in format => etl.csv().")
    }

    /// Runs a library's parser, some of which panic on a damaged file.
    fn parse<T, E: std::fmt::Display>(
        &self,
        what: &str,
        parser: impl FnOnce() -> std::result::Result<T, E>,
    ) -> Result<T> {
        match catch_unwind(AssertUnwindSafe(parser)) {
            Ok(result) => result.map_err(|error| self.damaged(what, error)),
            Err(_) => Err(self.damaged(what, "parts that contradict each other")),
        }
    }
}

/// The start of a text that may be too long for a message.
pub fn excerpt(text: &str) -> String {
    let line = text.split(['\n', '\r']).next().unwrap_or_default();
    let start = &line[..line.floor_char_boundary(120)];
    if start.len() < line.len() { format!("{start}...") } else { start.to_owned() }
}
