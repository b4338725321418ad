//! The shortcut for new rows into a plain table, or into its plain partitions: they go in page by page.

use std::collections::BTreeMap;

use crate::compare::Merge;
use crate::pg::{DirectInsert, Router, Val, recycle};
use crate::settings;

/// Each one that is written to holds on to some rows and a page.
const MOST_PARTITIONS: u64 = 400;

/// Whether INSERT would do nothing but store the rows. A partition may have other defaults than its parent, so a row for one must
/// need none.
pub fn can_insert_directly(Merge { table, layout, .. }: Merge) -> bool {
    let is_routed = || {
        table.is_partitioned()
            && table.has_plain_leaves
            && table.partitions() <= MOST_PARTITIONS
            && layout.whole_row(table).is_some()
    };
    settings::fast_paths() && table.may_insert && layout.numbers().is_some() && (table.is_plain || is_routed())
}

pub struct Inserter<'a> {
    merge: Merge<'a>,
    is_empty: bool,
    /// For a partitioned table, with the field of each of its columns.
    router: Option<(Router, Vec<usize>)>,
    leaves: BTreeMap<u32, DirectInsert>,
    spare: Vec<Val<'static>>,
}

impl<'a> Inserter<'a> {
    /// If `is_empty`, this transaction has locked the table and its partitions exclusively, and indexes are built afterwards.
    pub fn new(merge: Merge<'a>, is_empty: bool) -> Self {
        let Merge { table, layout, .. } = merge;
        let whole = layout.whole_row(table).filter(|_| table.is_partitioned());
        let router = whole.map(|whole| (Router::new(table.oid, &layout.numbers_in(table.oid)), whole));
        Self { merge, is_empty, router, leaves: BTreeMap::new(), spare: Vec::new() }
    }

    /// Shows `record` the row as it is stored.
    #[inline]
    pub fn insert(&mut self, row: &[Val], record: impl FnOnce(&[Val])) {
        let Merge { table, layout, .. } = self.merge;
        let oid = self.router.as_mut().map_or(table.oid, |(router, _)| router.partition_for(row));
        let open = || {
            let is_empty = self.is_empty && table.leaves.contains(&oid.to_u32());
            DirectInsert::new(oid, &layout.numbers_in(oid), is_empty, table.partitions() as usize)
        };
        let stored = self.leaves.entry(oid.to_u32()).or_insert_with(open).insert(row);
        let Some((_, whole)) = &self.router else { return record(stored) };
        let mut image = recycle(std::mem::take(&mut self.spare));
        image.extend(whole.iter().map(|&at| row[at]));
        record(&image);
        self.spare = recycle(image);
    }

    /// Whoever does not call this must roll back.
    pub fn finish(self) {
        drop(self.router);
        self.leaves.into_values().for_each(DirectInsert::finish);
    }
}
