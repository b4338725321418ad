//! `etl._watermarks` and `etl._taken`.

use etl_fetch::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{catalog, new_ids};
use crate::pg;

/// A megabyte.
const PRINTS_PER_PIECE: usize = 1 << 16;

pub fn read<T: DeserializeOwned>(pipeline_id: i64) -> Option<T> {
    catalog("SELECT state FROM etl._current_watermarks WHERE pipeline_id = $1::int8").arg(pipeline_id).values().pop()
}

/// It is a value of the source, so only for members of the pipeline's owner.
pub fn shown(pipeline: &str) -> Result<Option<String>> {
    let shown = catalog(
        "SELECT w.shown FROM etl._pipelines p LEFT JOIN etl._current_watermarks w ON w.pipeline_id = p.id
         WHERE p.name = $1 AND etl._is_member($2::oid, p.owner::oid)",
    );
    let found = shown.arg(pipeline).arg(pg::current_role().to_u32()).values().pop();
    found.ok_or_else(|| super::pipelines::unknown(pipeline))
}

pub fn prints(pipeline_id: i64) -> Vec<[i64; 2]> {
    let pieces = catalog(
        "SELECT t.prints FROM etl._current_watermarks w JOIN etl._taken t USING (pipeline_id, taken_id)
         WHERE pipeline_id = $1::int8 ORDER BY t.piece",
    );
    let mut prints = Vec::new();
    pieces.arg(pipeline_id).for_each(|piece| {
        let (numbers, _) = piece[0].bytes().as_chunks();
        prints.extend(numbers.as_chunks().0.iter().map(|print: &[[u8; 8]; 2]| print.map(i64::from_le_bytes)));
    });
    prints
}

/// With no `run_id`, in place of the present state. With no `prints`, they stay.
pub fn write(
    pipeline_id: i64,
    run_id: Option<i64>,
    state: impl Serialize,
    shown: Option<String>,
    prints: Option<&[[i64; 2]]>,
) {
    let taken_id = prints.map(|prints| {
        let taken_id = new_ids(1)[0];
        for (number, piece) in prints.chunks(PRINTS_PER_PIECE).enumerate() {
            let bytes: Vec<_> = piece.as_flattened().iter().flat_map(|number| number.to_le_bytes()).collect();
            let add = catalog("INSERT INTO etl._taken VALUES ($1::int8, $2::int8, $3::int, $4)");
            add.arg(pipeline_id).arg(taken_id).arg(number).bytes(&bytes).run();
        }
        taken_id
    });
    let save = catalog("SELECT etl._save_watermark($1::int8, $2::int8, $3::jsonb, $4, $5::int8)");
    save.arg(pipeline_id).arg(run_id).arg(state).arg(shown).arg(taken_id).run();
}
