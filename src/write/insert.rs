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

/// Puts the fields of a row in the order of the table's columns, where there is one for each.
pub struct WholeRow {
    fields: Vec<usize>,
    spare: Vec<Val<'static>>,
}

impl WholeRow {
    pub fn new(Merge { table, layout, .. }: Merge) -> Option<Self> {
        layout.whole_row(table).map(|fields| Self { fields, spare: Vec::new() })
    }

    #[inline]
    pub fn show<T>(&mut self, row: &[Val], record: impl FnOnce(&[Val]) -> T) -> T {
        let mut image = recycle(std::mem::take(&mut self.spare));
        image.extend(self.fields.iter().map(|&at| row[at]));
        let result = record(&image);
        self.spare = recycle(image);
        result
    }
}

pub struct Inserter<'a> {
    merge: Merge<'a>,
    is_empty: bool,
    /// For a partitioned table, whose partitions may have their columns in another order.
    router: Option<(Router, WholeRow)>,
    leaves: BTreeMap<u32, DirectInsert>,
}

impl<'a> Inserter<'a> {
    /// If `is_empty`, this transaction has locked the table and its partitions exclusively, and indexes are built afterwards.
    pub fn new(merge: Merge<'a>, is_empty: bool) -> Self {
        let Merge { table, layout, .. } = merge;
        let whole = WholeRow::new(merge).filter(|_| table.is_partitioned());
        let router = whole.map(|whole| (Router::new(table.oid, &layout.numbers_in(table.oid)), whole));
        Self { merge, is_empty, router, leaves: BTreeMap::new() }
    }

    /// Shows `record` the row as it is stored.
    #[inline]
    pub fn insert<T>(&mut self, row: &[Val], record: impl FnOnce(&[Val]) -> T) -> T {
        let Merge { table, layout, .. } = self.merge;
        let oid = self.router.as_mut().map_or(table.oid, |(router, _)| router.partition_for(row));
        let open = || {
            let is_empty = self.is_empty && table.leaves.contains(&oid.to_u32());
            DirectInsert::new(oid, &layout.numbers_in(oid), is_empty, table.partitions() as usize)
        };
        let stored = self.leaves.entry(oid.to_u32()).or_insert_with(open).insert(row);
        match &mut self.router {
            Some((_, whole)) => whole.show(row, record),
            None => record(stored),
        }
    }

    /// Whoever does not call this must roll back.
    pub fn finish(self) {
        drop(self.router);
        self.leaves.into_values().for_each(DirectInsert::finish);
    }
}
