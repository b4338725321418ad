//! The shortcut for a batch that is small beside a plain table: each row's key is looked up in the index.

use super::Merge;
use super::verdicts::has_repeats;
use crate::pg::{LookUp, Spool, Val};
use crate::target::Role;
use crate::write::can_update_directly;

/// Leaves in `rows` those of new keys, and gives the ones that differ from the stored row, each with its place. `None` if
/// SQL has to judge them.
pub fn probe(merge: Merge, rows: &mut Spool) -> Option<Spool> {
    let Merge { run, table, layout, .. } = merge;
    let numbers = layout.numbers().filter(|_| can_update_directly(merge) && table.is_plain && table.may_select)?;
    let in_key = |number: &i16| layout.key.iter().copied().find(|&at| numbers[at] == *number);
    let mut indexes = table.unique_indexes.iter().filter(|index| index.is_searchable);
    let (index, indexed) =
        indexes.find_map(|index| Some((index, index.numbers.iter().map(in_key).collect::<Option<Vec<_>>>()?)))?;
    let is_simple = layout.has_plain_key()
        && layout.key.iter().all(|&at| layout.fields[at].column.equals_bytewise())
        && layout.with_role(Role::SoftDelete).is_none();
    if !is_simple || rows.is_empty() || has_repeats(merge, rows) {
        return None;
    }
    let (mut look_up, mut changed, compared) =
        (LookUp::new(table.oid, index.oid.into()), layout.spool(), layout.compared());
    std::mem::replace(rows, layout.spool()).for_each(|row| {
        let is_same = |stored: &[Val], fields: &[usize]| {
            fields.iter().all(|&at| row[at].is_same(stored[numbers[at] as usize - 1]))
        };
        look_up.find(indexed.iter().map(|&at| row[at]), |found| {
            match found.filter(|found| is_same(found.1, &layout.key)) {
                None => rows.push(row),
                Some((_, stored)) if is_same(stored, &compared) => run.count(|counts| counts.unchanged += 1),
                Some((tid, _)) => {
                    changed.push_both(&row[..layout.follows_same()], &[Val::NULL, tid, Val::oid(table.oid)])
                }
            }
        })
    });
    Some(changed)
}
