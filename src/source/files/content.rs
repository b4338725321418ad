//! Reading the files of a run, and hashing their content on the way.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::sync::Mutex;

use etl_fetch::format::{self, Batch, Decoding, Format, Limits};
use etl_fetch::store::LocalFile;
use etl_fetch::{Cancel, Result};
use xxhash_rust::xxh3::Xxh3;

use crate::decode::Parts;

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
            let hash = input.hash_up_to(u64::MAX).map_err(|error| file.unreadable(&error))?;
            Ok(Summary { hash, size: input.hashed, rows, last_line })
        })?;
        self.summaries.lock().expect("held only to read or assign")[part as usize] = Some(summary);
        Ok(())
    }
}

pub fn hash(file: &LocalFile, cancel: &Cancel) -> Result<String> {
    file.read(|opened| Hashing::new(opened, cancel).hash_up_to(u64::MAX).map_err(|error| file.unreadable(&error)))
}

/// Whether the file is one that had this size and hash, with whole lines added.
pub fn has_grown_from(file: &LocalFile, size: u64, hash: &str, cancel: &Cancel) -> Result<bool> {
    let check = |opened: &mut File| {
        let is_same = Hashing::new(opened, cancel).hash_up_to(size)? == hash;
        let mut around = Vec::new();
        opened.seek(SeekFrom::Start(size.saturating_sub(1)))?;
        opened.take(2).read_to_end(&mut around)?;
        Ok(is_same && around.iter().any(|byte| b"\r\n".contains(byte)))
    };
    file.read(|opened| check(opened).map_err(|error| file.unreadable(&error)))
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

    fn hash_up_to(&mut self, size: u64) -> io::Result<String> {
        self.seek(SeekFrom::Start(self.hashed))?;
        let rest = size - self.hashed;
        io::copy(&mut io::BufReader::with_capacity(64 << 10, self.by_ref().take(rest)), &mut io::sink())?;
        Ok(format!("{:032x}", self.hasher.digest128()))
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
