//! `etl._targets`.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::catalog;
use crate::target::Table;

#[derive(Default, Deserialize)]
pub struct Registered {
    /// `None` for a temporary table, which ends with no event that could remove its row.
    pub id: Option<i64>,
    pub is_ours: bool,
    pub chosen_types: BTreeMap<String, String>,
}

impl Registered {
    pub fn read(table: &Table) -> Self {
        catalog("SELECT * FROM etl._targets WHERE relation = $1::oid").arg(table.oid.to_u32()).row().unwrap_or_default()
    }

    /// Waits until no other run writes to the table, and all that have are seen.
    pub fn lock(table: &Table) -> Self {
        let lock = "INSERT INTO etl._targets AS t (relation) VALUES ($1::oid) ON CONFLICT (relation) DO UPDATE SET version = t.version RETURNING *";
        let locked = (table.persistence != 't').then(|| catalog(lock).arg(table.oid.to_u32()).row());
        if table.distribution.is_some() {
            crate::shards::await_commits();
        }
        locked.flatten().unwrap_or_default()
    }

    pub fn save(&self) {
        let save = catalog("UPDATE etl._targets SET is_ours = $2::bool, chosen_types = $3::jsonb WHERE id = $1::int8");
        save.arg(self.id).arg(self.is_ours).arg(&self.chosen_types).run();
    }
}

pub fn orders_latest_view(table: &Table, column: &str) -> bool {
    let is_order = "SELECT EXISTS (SELECT FROM etl._latest_views WHERE source = $1::oid AND order_by = $2::name)";
    catalog(is_order).arg(table.oid.to_u32()).arg(column).value()
}
