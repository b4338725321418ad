//! Telling a source whose ids started again from one that merely lost its newest rows.

use etl_fetch::Result;
use serde::{Deserialize, Serialize};

use super::Reader;
use super::cursor::{ALL, Cursor, Span};
use super::fingerprint::Basis;

/// Any one of this many rows shows that the source is the same.
const ANCHORS: usize = 16;

/// What a run saw of a source with an integer cursor.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Landmarks {
    lowest: Vec<Anchor>,
    basis: Basis,
    greatest: Option<i64>,
    /// The files of its tables, which TRUNCATE replaces.
    storage: Vec<[u32; 2]>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Anchor {
    position: i64,
    hash: i64,
}

fn lowest(reader: &Reader, cursor: &Cursor, basis: &Basis) -> Result<Vec<Anchor>> {
    let (column, rows) = (cursor.sql(), reader.select("*", &cursor.within(ALL)));
    reader.database.rows(&format!(
        "SELECT {column}::int8 AS position, {} AS hash FROM ({rows} ORDER BY {column} LIMIT {ANCHORS}) q ORDER BY 1, 2",
        basis.hash()
    ))
}

impl Landmarks {
    pub fn new(reader: &Reader, cursor: &Cursor, greatest: Option<i64>, storage: Vec<[u32; 2]>) -> Result<Self> {
        Ok(Self { lowest: lowest(reader, cursor, &reader.basis)?, basis: reader.basis.clone(), greatest, storage })
    }

    /// The evidence that ids have started again, if there is any. No new row is expected in `passed`.
    pub fn restart_since(
        &self,
        before: &Self,
        reader: &Reader,
        cursor: &Cursor,
        passed: Span,
    ) -> Result<Option<String>> {
        let (Some(first), Some(greatest)) = (self.lowest.first(), self.greatest) else { return Ok(None) };
        let above_last = before.greatest.map_or(i64::MIN, |last| last.saturating_add(1));
        let vacant = Span { from: above_last.max(passed.from), ..passed };
        if !vacant.is_empty() && greatest >= vacant.from {
            let least = format!("min({})::int8", cursor.sql());
            if let Some(id) = reader.database.number(&reader.select(&least, &cursor.within(vacant)))? {
                return Ok(Some(format!("It has a new row with {id}, which is below the watermark.")));
            }
        }
        let (Some(bottom), Some(top)) = (before.lowest.first(), before.lowest.last()) else { return Ok(None) };
        let was_rewritten =
            |[table, file]: &[u32; 2]| self.storage.iter().any(|now| now[0] == *table && now[1] != *file);
        let is_suspect = first.position < bottom.position.min(passed.until)
            || first.position <= top.position
                && (self.greatest < before.greatest || before.storage.iter().any(was_rewritten));
        if !is_suspect {
            return Ok(None);
        }
        let is_same = match before.basis.is_within(&self.basis) {
            true => lowest(reader, cursor, &before.basis)?.iter().any(|anchor| before.lowest.contains(anchor)),
            // With other columns there is only the order to go by.
            false => first.position >= bottom.position && self.greatest >= before.greatest,
        };
        let evidence =
            format!("They now run from {} to {greatest}, and the lowest rows are other ones.", first.position);
        Ok((!is_same).then_some(evidence))
    }
}
