//! `etl._kept`: a copy of a pipeline's last fetch.

use chrono::{DateTime, Utc};
use etl_fetch::Result;

use super::catalog;

pub struct Piece<'a> {
    pub part: i64,
    pub name: &'a str,
    pub time: DateTime<Utc>,
    pub bytes: &'a [u8],
}

pub fn discard(pipeline_id: i64) {
    catalog("DELETE FROM etl._kept WHERE pipeline_id = $1::int8").arg(pipeline_id).run();
}

pub fn add(pipeline_id: i64, Piece { part, name, time, bytes }: Piece) {
    let add = catalog("INSERT INTO etl._kept VALUES ($1::int8, $2::int, nextval('etl._ids'), $3, $4::timestamptz, $5)");
    add.arg(pipeline_id).arg(part).arg(name).arg(time).bytes(bytes).run();
}

/// In the order in which they were added.
pub fn each(pipeline_id: i64, mut take: impl FnMut(Piece) -> Result<()>) -> Result<()> {
    let pieces =
        catalog("SELECT part, name, file_time, bytes FROM etl._kept WHERE pipeline_id = $1::int8 ORDER BY part, piece")
            .arg(pipeline_id);
    let sink = &mut |row: &[crate::pg::Val]| {
        take(Piece {
            part: row[0].int(),
            name: &row[1].text().unwrap_or_default(),
            time: row[2].as_time(),
            bytes: row[3].bytes(),
        })
    };
    pieces.each(sink).map(drop)
}
