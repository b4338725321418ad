//! `etl._tombstones`. Keys and order values are text here, so that no type of a user's is involved.

use super::catalog;
use crate::pg::{self, Column, Spool};

pub fn exist(target_id: Option<i64>) -> bool {
    catalog("SELECT EXISTS (SELECT FROM etl._tombstones WHERE target_id = $1::int8)").arg(target_id).value()
}

/// The latest of each of `keys` that has one.
pub fn among(target_id: i64, keys: &Spool, columns: &[Column]) -> Spool {
    let latest = "SELECT k.key, d.order_value FROM (SELECT DISTINCT key FROM keys) k, LATERAL (
                      SELECT order_value FROM etl._tombstones WHERE target_id = $1::int8 AND key = k.key COLLATE \"C\"
                        AND (holder IS NULL OR holder = $2::oid) ORDER BY run_id DESC LIMIT 1) d";
    catalog(latest).arg(target_id).arg(pg::current_role().to_u32()).with("keys", keys).spool(columns)
}

/// `is_private` for a role that may not change every row, and so may not keep the rows of others out either.
pub fn add(target_id: i64, run_id: i64, is_private: bool, markers: &Spool) {
    let add = catalog(
        "INSERT INTO etl._tombstones SELECT $1::int8, $2::int8, key, order_value, $3::oid FROM markers ON CONFLICT DO NOTHING",
    );
    add.arg(target_id).arg(run_id).arg(is_private.then(|| pg::current_role().to_u32())).with("markers", markers).run();
}
