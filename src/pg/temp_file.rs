//! A temporary file that counts towards `temp_file_limit`, and that other threads can read by its path.

use std::ffi::{CStr, OsStr};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use etl_fetch::{Fault, Result};
use pgrx::pg_sys;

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
        for piece in bytes.chunks(1 << 30) {
            let (start, length) = (piece.as_ptr().cast_mut().cast(), piece.len() as i32);
            // SAFETY: the file is open, and the bytes are only read.
            if unsafe { pg_sys::FileWrite(self.file, start, length, self.len as i64, pg_sys::PG_WAIT_EXTENSION) }
                != length
            {
                let cause = std::io::Error::last_os_error();
                return Err(Fault::Postgres(*b"53100").error(format!("could not write a temporary file: {cause}")));
            }
            self.len += length as u64;
        }
        Ok(())
    }

    pub fn read(&self, offset: u64, into: &mut [u8]) -> Result<()> {
        let (start, length) = (into.as_mut_ptr().cast(), i32::try_from(into.len()).expect("a piece under 2 GB"));
        // SAFETY: the file is open, and `into` has room for `length` bytes.
        if unsafe { pg_sys::FileRead(self.file, start, length, offset as i64, pg_sys::PG_WAIT_EXTENSION) } != length {
            let cause = std::io::Error::last_os_error();
            return Err(Fault::Postgres(*b"58030").error(format!("could not read a temporary file: {cause}")));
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
