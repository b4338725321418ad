//! `etl._checks`.

use super::catalog;
use crate::check::Check;

/// With one for the fields of each dashboard.
pub fn of(pipeline_id: i64) -> Vec<Check> {
    let of = catalog(
        "SELECT id, name, action, rule, false AS is_dashboard FROM etl._checks WHERE pipeline_id = $1::int8
         UNION ALL
         SELECT id, name, 'fail', jsonb_build_object('required_columns', fields), true FROM etl._dashboards WHERE pipeline_id = $1::int8
         ORDER BY id",
    );
    of.arg(pipeline_id).rows()
}

/// `false` if the name is taken.
pub fn add(pipeline_id: i64, check: &Check) -> bool {
    let add = catalog(
        "INSERT INTO etl._checks (pipeline_id, name, action, rule) VALUES ($1::int8, $2, $3, $4::jsonb) ON CONFLICT DO NOTHING",
    );
    add.arg(pipeline_id).arg(&check.name).arg(check.action).arg(&check.rule).run() == 1
}

pub fn remove(pipeline_id: i64, name: &str) -> bool {
    catalog("DELETE FROM etl._checks WHERE pipeline_id = $1::int8 AND name = $2").arg(pipeline_id).arg(name).run() == 1
}
