//! gzip, zstd and zip, which the extension of a file's name calls for.

use std::io::{BufReader, Cursor, Read};

use zip::ZipArchive;

use super::{Decoding, Format, Input};
use crate::{Fault, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Packing {
    None,
    Gzip,
    Zstd,
    Zip,
}

/// In lower case.
pub(super) fn extension(name: &str) -> String {
    path(name).rsplit_once('.').map_or(String::new(), |(_, extension)| extension.to_ascii_lowercase())
}

fn path(name: &str) -> &str {
    if name.contains("://") { name.split(['?', '#']).next().unwrap_or(name) } else { name }
}

impl Packing {
    /// Also gives the name of what is inside.
    pub fn of(name: &str) -> (Packing, &str) {
        let inner = path(name).rsplit_once('.').map_or(name, |(inner, _)| inner);
        match extension(name).as_str() {
            // By the custom of pandas, this names the codec inside a Parquet file.
            "gzip" | "zstd" if extension(inner) == "parquet" => (Packing::None, inner),
            "gz" | "gzip" => (Packing::Gzip, inner),
            "zst" | "zstd" => (Packing::Zstd, inner),
            "zip" => (Packing::Zip, inner),
            _ => (Packing::None, name),
        }
    }
}

/// The bytes of a file, unpacked.
pub(super) struct Source<'a> {
    /// The name that they have inside any packing.
    pub name: &'a str,
    bytes: Bytes<'a>,
}

enum Bytes<'a> {
    File(&'a mut dyn Input),
    Stream(&'a mut dyn Read),
}

impl<'a> Source<'a> {
    pub fn stream(self) -> &'a mut dyn Read {
        match self.bytes {
            Bytes::File(file) => file,
            Bytes::Stream(stream) => stream,
        }
    }

    /// For a format that must seek. What was packed is unpacked into memory.
    pub fn seekable(self, how: &Decoding) -> Result<Box<dyn Input + 'a>> {
        match self.bytes {
            Bytes::File(file) => Ok(Box::new(file)),
            Bytes::Stream(stream) => {
                let mut bytes = Vec::new();
                let most = how.limits.inflated_bytes.saturating_add(1);
                stream.take(most).read_to_end(&mut bytes).map_err(|error| how.unreadable(error))?;
                how.may_inflate(bytes.len() as u64)?;
                Ok(Box::new(Cursor::new(bytes)))
            }
        }
    }
}

pub(super) fn unpack(input: &mut dyn Input, how: &Decoding, then: impl FnOnce(Source) -> Result<()>) -> Result<()> {
    let (packing, name) = Packing::of(how.name);
    match packing {
        Packing::None => then(Source { name, bytes: Bytes::File(input) }),
        Packing::Gzip => then(Source { name, bytes: Bytes::Stream(&mut flate2::read::MultiGzDecoder::new(input)) }),
        Packing::Zstd => {
            let mut stream =
                zstd::Decoder::with_buffer(BufReader::new(input)).map_err(|error| how.unreadable(error))?;
            then(Source { name, bytes: Bytes::Stream(&mut stream) })
        }
        Packing::Zip => {
            let mut archive = how.parse("a zip file", || ZipArchive::new(BufReader::new(input)))?;
            let names = how.parse("a zip file", || {
                archive.file_names().map(|name| name.map(String::from)).collect::<std::result::Result<Vec<_>, _>>()
            })?;
            let at = member(&names, how)?;
            let mut stream = archive.by_index(at).map_err(|error| how.damaged("a plain zip file", error))?;
            then(Source { name: &names[at], bytes: Bytes::Stream(&mut stream) })
        }
    }
}

/// The one file of data in a zip file. Notes, and what macOS adds, may lie beside it.
fn member(names: &[String], how: &Decoding) -> Result<usize> {
    let is_file = |at: &usize| {
        let base = names[*at].rsplit(['/', '\\']).next().unwrap_or_default();
        !(base.is_empty() || base.starts_with(['.']) || base.starts_with("~$") || names[*at].starts_with("__MACOSX/"))
    };
    let is_data = |at: &usize| match (Format::named_by(&names[*at]), how.format) {
        // It may hold rows too, so it is not passed over as a note.
        _ if Packing::of(&names[*at]).1 != names[*at] => true,
        (Some(own), Some(wanted)) => std::mem::discriminant(&own) == std::mem::discriminant(wanted),
        (own, _) => own.is_some(),
    };
    let files: Vec<usize> = (0..names.len()).filter(is_file).collect();
    let data: Vec<usize> = files.iter().copied().filter(is_data).collect();
    match &(if data.is_empty() { files } else { data })[..] {
        [only] => Ok(*only),
        [] => Err(Fault::BadFile.error(format!("zip file \"{}\" holds no file", how.name)).hint("Pack it again.")),
        several => {
            let some: Vec<_> = several.iter().take(5).map(|at| format!("\"{}\"", names[*at].escape_debug())).collect();
            Err(Fault::Ambiguous
                .error(format!("zip file \"{}\" holds {} files of data", how.name, several.len()))
                .detail(format!("Among them are {}.", some.join(", ")))
                .hint("Unpack it into a folder and load that, or pack each file alone."))
        }
    }
}
