//! `etl._backfills`.

use super::catalog;

/// How many of these windows an unfinished backfill has committed.
pub fn done(pipeline_id: i64, windows: &str) -> usize {
    let done = catalog("SELECT done FROM etl._backfills WHERE pipeline_id = $1::int8 AND windows = $2");
    done.arg(pipeline_id).arg(windows).values().pop().unwrap_or(0)
}

/// `None` once all are, so that the next call runs them again.
pub fn set_done(pipeline_id: i64, windows: &str, done: Option<usize>) {
    let statement = match done {
        Some(_) => {
            "INSERT INTO etl._backfills VALUES ($1::int8, $2, $3::int8) ON CONFLICT (pipeline_id, windows) DO UPDATE SET done = excluded.done"
        }
        None => "DELETE FROM etl._backfills WHERE pipeline_id = $1::int8 AND windows = $2",
    };
    catalog(statement).arg(pipeline_id).arg(windows).arg(done).run();
}
