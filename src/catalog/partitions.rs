//! `etl._partitions`.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::catalog;

/// The files whose rows a partition holds.
#[derive(Serialize, Deserialize)]
pub struct Feeders {
    pub value: String,
    pub paths: Vec<String>,
    /// Of the newest.
    pub file_time: DateTime<Utc>,
}

pub fn feeders<'a>(pipeline_id: Option<i64>, values: impl Iterator<Item = &'a String>) -> HashMap<String, Feeders> {
    let latest = "SELECT p.* FROM json_array_elements_text($2::json) v, LATERAL (
                      SELECT * FROM etl._partitions WHERE pipeline_id = $1::int8 AND value = v.value COLLATE \"C\" ORDER BY run_id DESC LIMIT 1) p";
    let found = pipeline_id.map(|id| catalog(latest).arg(id).arg(values.collect::<Vec<_>>()).rows::<Feeders>());
    found.into_iter().flatten().map(|feeders| (feeders.value.clone(), feeders)).collect()
}

pub fn remember(pipeline_id: i64, run_id: i64, feeders: &[Feeders]) {
    let add = "INSERT INTO etl._partitions SELECT $1::int8, $2::int8, n.value, n.paths, n.file_time
               FROM json_populate_recordset(NULL::etl._partitions, $3::json) n
               WHERE (n.paths, n.file_time) IS DISTINCT FROM (
                   SELECT (paths, file_time) FROM etl._partitions WHERE pipeline_id = $1::int8 AND value = n.value ORDER BY run_id DESC LIMIT 1)";
    catalog(add).arg(pipeline_id).arg(run_id).arg(feeders).run();
}
