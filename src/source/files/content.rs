//! Reading the files of a run, and hashing their content on the way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::sync::Mutex;

use etl_fetch::format::{self, Batch, Decoding, Format, Limits};
use etl_fetch::store::LocalFile;
use etl_fetch::{Cancel, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::decode::{Parts, is_bad_file};

const BUFFER: usize = 64 << 10;

/// What a whole reading of a file found.
#[derive(Clone)]
pub struct Summary {
    pub hash: String,
    pub size: u64,
    pub rows: u64,
    pub last_line: u64,
}

pub struct FileParts {
    /// Each with the name that chooses its format.
    pub files: Vec<(String, LocalFile)>,
    pub bytes: u64,
    pub format: Option<Format>,
    pub limits: Limits,
    pub expected: Vec<String>,
    pub summaries: Mutex<Vec<Option<Summary>>>,
}

impl Parts for FileParts {
    fn count(&self) -> u32 {
        self.files.len() as u32
    }

    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn whose(&self, part: u32) -> String {
        format!("File \"{}\"", self.files[part as usize].0)
    }

    fn decode(&self, part: u32, cancel: &Cancel, emit: &mut dyn FnMut(Batch) -> Result<()>) -> Result<()> {
        let (name, file) = &self.files[part as usize];
        let how = Decoding { name, format: self.format.as_ref(), limits: self.limits, expected: &self.expected };
        let summary = file.read(|opened| {
            let mut input = Hashing::new(opened, cancel);
            let (mut rows, mut last_line) = (0, 0);
            format::decode(&mut input, &how, &mut |batch| {
                rows += (batch.rows() + batch.bad.len()) as u64;
                let last_bad = batch.bad.last().map_or(0, |bad| bad.line);
                last_line = last_line.max(batch.lines.last().copied().unwrap_or(0)).max(last_bad);
                emit(batch)
            })?;
            let hash = input.hash_all().map_err(|error| file.unreadable(&error))?;
            Ok(Summary { hash, size: input.hashed, rows, last_line })
        })?;
        self.summaries.lock().expect("held only to read or assign")[part as usize] = Some(summary);
        Ok(())
    }
}

pub fn hash(file: &LocalFile, cancel: &Cancel) -> Result<String> {
    file.read(|opened| Hashing::new(opened, cancel).hash_all().map_err(|error| file.unreadable(&error)))
}

/// For each of the rising `sizes` that the file reaches once it is unpacked, gives the hash of so many bytes, and whether they end
/// a line. Gives nothing for a format that does not grow by lines.
pub fn each_start(
    file: &LocalFile,
    how: &Decoding,
    sizes: impl Iterator<Item = u64>,
    cancel: &Cancel,
    mut take: impl FnMut(u64, &str, bool),
) -> Result<()> {
    let hash_starts = |lines: &mut dyn Read| {
        let (mut lines, mut hasher, mut hashed, mut last) =
            (BufReader::with_capacity(BUFFER, lines), Xxh3::new(), 0, 0);
        for size in sizes {
            while hashed < size {
                cancel.check().map_err(io::Error::other)?;
                let bytes = lines.fill_buf()?;
                let length = bytes.len().min((size - hashed) as usize);
                let Some(&end) = bytes[..length].last() else { return Ok(()) };
                hasher.update(&bytes[..length]);
                (hashed, last) = (hashed + length as u64, end);
                lines.consume(length);
            }
            let next = lines.fill_buf()?.first().unwrap_or(&b'\n');
            take(size, &spelled(&hasher), [last, *next].iter().any(|byte| b"\r\n".contains(byte)));
        }
        Ok(())
    };
    file.read(|opened| match format::read_lines(opened, how, hash_starts) {
        // Decoding it will say so.
        Err(error) if is_bad_file(&error) => Ok(()),
        outcome => outcome,
    })
}

fn spelled(hasher: &Xxh3) -> String {
    format!("{:032x}", hasher.digest128())
}

/// Hashes each byte the first time that it is read in order, so a format that streams costs no second reading.
struct Hashing<'a> {
    file: &'a mut File,
    cancel: &'a Cancel,
    hasher: Xxh3,
    position: u64,
    hashed: u64,
}

impl<'a> Hashing<'a> {
    fn new(file: &'a mut File, cancel: &'a Cancel) -> Self {
        Self { file, cancel, hasher: Xxh3::new(), position: 0, hashed: 0 }
    }

    fn hash_all(&mut self) -> io::Result<String> {
        self.seek(SeekFrom::Start(self.hashed))?;
        io::copy(&mut BufReader::with_capacity(BUFFER, self.by_ref()), &mut io::sink())?;
        Ok(spelled(&self.hasher))
    }
}

impl Read for Hashing<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.cancel.check().map_err(io::Error::other)?;
        let length = self.file.read(buffer)?;
        if self.position == self.hashed {
            self.hasher.update(&buffer[..length]);
            self.hashed += length as u64;
        }
        self.position += length as u64;
        Ok(length)
    }
}

impl Seek for Hashing<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = self.file.seek(to)?;
        Ok(self.position)
    }
}
