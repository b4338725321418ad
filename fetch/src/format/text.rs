//! A window of text that slides over a file.

use std::io::Read;

use encoding_rs::{Decoder, DecoderResult, Encoding};

use super::Decoding;
use crate::{Error, Fault, Result};

const READ_BYTES: usize = 64 << 10;

pub(super) struct Text<'a> {
    input: &'a mut dyn Read,
    how: &'a Decoding<'a>,
    decoder: Decoder,
    bytes: Vec<u8>,
    buffer: String,
    start: usize,
    /// The line on which the window starts.
    pub line: u64,
    /// The window reaches the end of the file.
    pub ended: bool,
}

impl<'a> Text<'a> {
    /// A byte order mark overrides `encoding`.
    pub fn new(input: &'a mut dyn Read, encoding: &'static Encoding, how: &'a Decoding) -> Self {
        let decoder = encoding.new_decoder();
        Text { input, how, decoder, bytes: Vec::new(), buffer: String::new(), start: 0, line: 1, ended: false }
    }

    #[inline]
    pub fn window(&self) -> &str {
        &self.buffer[self.start..]
    }

    pub fn consume(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    /// Makes the window at least this long, or takes it to the end of the file, where it ends in a line end.
    pub fn fill(&mut self, bytes: usize) -> Result<()> {
        if self.window().len() >= bytes || self.ended {
            return Ok(());
        }
        self.buffer.drain(..self.start);
        self.start = 0;
        while self.buffer.len() < bytes && !self.ended {
            self.read()?;
        }
        Ok(())
    }

    /// Lengthens a window that does not hold all of the row that it starts with.
    pub fn grow(&mut self) -> Result<()> {
        let length = self.window().len();
        let most = self.how.limits.row() + READ_BYTES;
        if length > most {
            return Err(self.how.row_too_large(self.line));
        }
        self.fill((length * 2).clamp(1, most + 1))
    }

    /// The length of the window's first line, with its end. `None` at the end of the file.
    pub fn first_line(&mut self) -> Result<Option<usize>> {
        loop {
            let bytes = self.window().as_bytes();
            match memchr::memchr2(b'\n', b'\r', bytes) {
                Some(at) if at + 1 < bytes.len() || self.ended => {
                    return Ok(Some(at + 1 + usize::from(bytes[at..].starts_with(b"\r\n"))));
                }
                None if self.ended => return Ok(None),
                _ => self.grow()?,
            }
        }
    }

    fn read(&mut self) -> Result<()> {
        self.bytes.resize(READ_BYTES, 0);
        let count = loop {
            match self.input.read(&mut self.bytes) {
                Err(error) if error.kind() == std::io::ErrorKind::Interrupted => {}
                result => break result.map_err(|error| self.how.unreadable(error))?,
            }
        };
        self.ended = count == 0;
        let before = self.buffer.len();
        let mut bytes = &self.bytes[..count];
        let result = loop {
            self.buffer.reserve(bytes.len() + 16);
            let (result, read) = self.decoder.decode_to_string_without_replacement(bytes, &mut self.buffer, self.ended);
            bytes = &bytes[read..];
            if result != DecoderResult::OutputFull {
                break result;
            }
        };
        if let Some(at) = memchr::memchr(0, &self.buffer.as_bytes()[before..]) {
            return Err(self.not_text(before + at, "a zero byte, which text cannot hold"));
        }
        if result != DecoderResult::InputEmpty {
            return Err(self.not_text(self.buffer.len(), "bytes that are no character in that encoding"));
        }
        if self.ended && !self.window().is_empty() && !self.buffer.ends_with('\n') {
            self.buffer.push('\n');
        }
        Ok(())
    }

    fn not_text(&self, at: usize, what: &str) -> Error {
        let line = self.line + count_lines(&self.buffer[self.start..at]);
        Fault::BadFile
            .error(format!("file \"{}\" is not valid {} text", self.how.name, self.decoder.encoding().name()))
            .detail(format!("{} has {what}.", self.how.at(line)))
            .hint(
                "Save the file as UTF-8, or name its encoding, as in format => etl.csv(encoding => 'windows-1252') or \
                 'utf-16le'. If it is not text, name its format, or give it the extension of its packing. \
                 In a folder, pattern leaves a file out.",
            )
    }
}

/// A line ends in LF, CR LF or CR.
pub(super) fn count_lines(text: &str) -> u64 {
    let bytes = text.as_bytes();
    memchr::memchr2_iter(b'\n', b'\r', bytes).filter(|&at| !bytes[at..].starts_with(b"\r\n")).count() as u64
}
