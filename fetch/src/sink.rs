//! Handing on bytes as they come.

use std::io::{self, Read};

use crate::{Error, Result};

/// Takes a file's bytes, piece by piece.
pub type Sink<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// Reads to the end, in pieces of up to `piece` bytes.
pub fn pour(mut from: impl Read, piece: usize, sink: Sink, failed: impl Fn(io::Error) -> Error) -> Result<()> {
    let mut buffer = vec![0; piece];
    while let length @ 1.. = from.read(&mut buffer).map_err(&failed)? {
        sink(&buffer[..length])?;
    }
    Ok(())
}
