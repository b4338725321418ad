//! A temporary file that counts towards `temp_file_limit`, and that other threads can read by its path.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use etl_fetch::{Fault, Result};
use pgrx::pg_sys;

use super::versions::{read_file, write_file};

const MOST_AT_ONCE: usize = 1 << 30;

/// It belongs to no transaction: it is removed when this is dropped, or the backend ends.
pub struct TempFile {
    file: pg_sys::File,
    len: u64,
}

impl TempFile {
    pub fn new() -> Self {
        // SAFETY: opens a file, or raises an error.
        Self { file: unsafe { pg_sys::OpenTemporaryFile(true) }, len: 0 }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    pub fn path(&self) -> PathBuf {
        // SAFETY: an open file has a name.
        OsStr::from_bytes(unsafe { CStr::from_ptr(pg_sys::FilePathName(self.file)) }.to_bytes()).into()
    }

    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        for piece in bytes.chunks(MOST_AT_ONCE) {
            // SAFETY: the file is open.
            if !unsafe { write_file(self.file, piece, self.len as i64) } {
                let cause = std::io::Error::last_os_error();
                return Err(Fault::Postgres(*b"53100").error(format!("could not write a temporary file: {cause}")));
            }
            self.len += piece.len() as u64;
        }
        Ok(())
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        for (piece, offset) in into.chunks_mut(MOST_AT_ONCE).zip((offset..).step_by(MOST_AT_ONCE)) {
            // SAFETY: the file is open.
            if !unsafe { read_file(self.file, piece, offset as i64) } {
                let cause = std::io::Error::last_os_error();
                return Err(Fault::Postgres(*b"58030").error(format!("could not read a temporary file: {cause}")));
            }
        }
        Ok(())
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        // SAFETY: closing a temporary file raises no error. An exiting backend has closed it already.
        unsafe {
            if !pg_sys::proc_exit_inprogress {
                pg_sys::FileClose(self.file);
            }
        }
    }
}
