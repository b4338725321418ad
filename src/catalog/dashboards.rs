//! `etl._dashboards`.

use pgrx::pg_sys::Oid;
use serde::Deserialize;

use super::catalog;
use crate::spec::TableName;

#[derive(Deserialize)]
pub struct Dashboard {
    pub name: String,
    pub view: Option<TableName>,
}

pub fn of(pipeline_id: i64) -> Vec<Dashboard> {
    let of = catalog(
        "SELECT name, CASE WHEN view_name IS NOT NULL THEN json_build_object('schema', view_schema, 'name', view_name) END AS view
         FROM etl._dashboards WHERE pipeline_id = $1::int8 ORDER BY id",
    );
    of.arg(pipeline_id).rows()
}

/// `false` if the name is taken.
pub fn add(pipeline_id: i64, Dashboard { name, view }: &Dashboard, fields: &[String]) -> bool {
    let add = catalog(
        "INSERT INTO etl._dashboards (pipeline_id, name, fields, view_schema, view_name) VALUES ($1::int8, $2, $3::jsonb, $4, $5)
         ON CONFLICT DO NOTHING",
    );
    let (schema, view) = view.as_ref().map(|view| (&view.schema, &view.name)).unzip();
    add.arg(pipeline_id).arg(name).arg(fields).arg(schema).arg(view).run() == 1
}

pub fn remove(pipeline_id: i64, name: &str) -> bool {
    catalog("DELETE FROM etl._dashboards WHERE pipeline_id = $1::int8 AND name = $2").arg(pipeline_id).arg(name).run()
        == 1
}

#[derive(Deserialize)]
pub struct View {
    pub oid: u32,
    pub is_materialized: bool,
    pub is_owned: bool,
    /// Whether it can be refreshed while it is read.
    pub is_concurrent: bool,
}

pub fn view(name: &TableName, role: Oid) -> Option<View> {
    let view = catalog(
        "SELECT c.oid::int8, relkind = 'm' AS is_materialized, pg_has_role($3::oid, relowner, 'USAGE') AS is_owned,
                relispopulated AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid
                                              AND indpred IS NULL AND indexprs IS NULL) AS is_concurrent
         FROM pg_class c WHERE c.oid = to_regclass(format('%I.%I', $1, $2))",
    );
    view.arg(&name.schema).arg(&name.name).arg(role.to_u32()).row()
}
