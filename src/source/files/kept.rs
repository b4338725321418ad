//! The copy of a pipeline's last files.

use std::io::Read;

use etl_fetch::Result;
use etl_fetch::store::LocalFile;

use super::listing::{Found, Listing};
use crate::catalog::kept::{self, Piece};
use crate::pg::TempFile;

const PIECE: u64 = 4 << 20;

pub fn keep<'a>(pipeline_id: i64, files: impl Iterator<Item = (&'a Found, &'a LocalFile)>) -> Result<()> {
    kept::discard(pipeline_id);
    for (part, (found, file)) in (0..).zip(files) {
        file.read(|opened| {
            loop {
                let mut bytes = Vec::new();
                opened.take(PIECE).read_to_end(&mut bytes).map_err(|error| file.unreadable(&error))?;
                kept::add(pipeline_id, Piece { part, name: &found.entry.name(), time: found.time, bytes: &bytes });
                if (bytes.len() as u64) < PIECE {
                    return Ok(());
                }
            }
        })?;
    }
    Ok(())
}

pub fn restore(pipeline_id: Option<i64>) -> Result<Option<Listing>> {
    let Some(pipeline_id) = pipeline_id else { return Ok(None) };
    let mut files = Vec::new();
    kept::each(pipeline_id, |piece| {
        if piece.part as usize == files.len() {
            files.push((piece.name.to_owned(), piece.time, TempFile::new()));
        }
        files[piece.part as usize].2.append(piece.bytes)
    })?;
    let files: Vec<_> = files.into_iter().map(|(name, time, copy)| Found::copied(&name, time, copy.into())).collect();
    Ok((!files.is_empty()).then(|| Listing::of(files)))
}
