//! The copy of a query's last result.

use etl_fetch::Result;

use crate::catalog::kept::{self, Piece};
use crate::pack::{Packer, Unpacker};
use crate::pg::{self, Column, Spool, TempFile};
use crate::run::Start;

/// The first piece has no rows, and the columns for a name.
pub fn keep(start: &Start, pipeline_id: i64, rows: &Spool) {
    let add = |name: &str, bytes: &[u8]| kept::add(pipeline_id, Piece { part: 0, name, time: start.started, bytes });
    let columns: Vec<_> = rows.columns().iter().map(|column| (&column.name, column.type_name())).collect();
    kept::discard(pipeline_id);
    add(&serde_json::to_string(&columns).expect("plain data"), &[]);
    let mut packer = Packer::new(rows.columns(), |bytes| add("", bytes));
    rows.for_each(|row| packer.push(row));
    packer.finish();
}

pub fn restore(pipeline_id: i64) -> Result<Option<Spool>> {
    // Unpacking runs the functions of users' types, which must not happen with the catalog's rights.
    let (mut file, mut sizes) = (TempFile::new(), Vec::new());
    let mut columns: Option<Vec<(String, String)>> = None;
    kept::each(pipeline_id, |piece| {
        match columns {
            None => columns = serde_json::from_str(piece.name).ok(),
            Some(_) => sizes.push(piece.bytes.len()),
        }
        file.append(piece.bytes)
    })?;
    let Some(columns) = columns else { return Ok(None) };
    let columns: Vec<_> = columns.iter().map(|(name, sql_type)| Column::of_type(name, sql_type)).collect();
    let (mut rows, unpacker) = (Spool::new(&columns), Unpacker::new(&columns));
    let mut offset = 0;
    for size in sizes {
        let mut piece = vec![0; size];
        file.read(offset, &mut piece)?;
        unpacker.each(&piece, 1, &mut pg::infallible(|row| rows.push(row)))?;
        offset += size as u64;
    }
    Ok(Some(rows))
}
