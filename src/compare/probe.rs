//! The shortcut for a batch that is small beside a plain table: each row's key is looked up in the index.

use etl_fetch::Result;
use pgrx::pg_sys::Oid;

use super::Merge;
use super::verdicts::has_repeats;
use crate::history::History;
use crate::pg::{LookUp, Spool, Val};
use crate::target::Role;
use crate::write::{Updater, can_update_directly};

/// The index to ask, and for each of its columns the field of the key.
fn index_of_key(Merge { table, layout, .. }: Merge, numbers: &[i16]) -> Option<(Oid, Vec<usize>)> {
    let in_key = |number: &i16| layout.key.iter().copied().find(|&at| numbers[at] == *number);
    let mut indexes = table.unique_indexes.iter().filter(|index| index.is_searchable);
    indexes.find_map(|index| Some((index.oid.into(), index.numbers.iter().map(in_key).collect::<Option<_>>()?)))
}

/// Updates the stored rows that differ as it finds them, so that the WAL is written meanwhile. Leaves in `rows` those of new keys,
/// and gives the ones in doubt, each with its place. `None` if nothing is written, and SQL has to judge them all.
pub fn probe(merge: Merge, history: &History, rows: &mut Spool) -> Result<Option<Spool>> {
    let Merge { run, table, layout, .. } = merge;
    let is_direct = can_update_directly(merge) && table.is_plain && table.may_select;
    let Some(numbers) = layout.numbers().filter(|_| is_direct) else { return Ok(None) };
    let Some((index, indexed)) = index_of_key(merge, &numbers) else { return Ok(None) };
    let is_simple = layout.has_plain_key()
        && layout.key.iter().all(|&at| layout.fields[at].column.equals_bytewise())
        && layout.with_role(Role::SoftDelete).is_none();
    if !is_simple || rows.is_empty() || has_repeats(merge, rows) {
        return Ok(None);
    }
    let ([mut new, mut doubtful], compared) = ([(); 2].map(|()| layout.spool()), layout.compared());
    let (mut unchanged, mut updated) = (0, 0);
    let outcome = history.attempt(|| {
        let (mut look_up, mut updater) = (LookUp::new(table.oid, index), Updater::new(merge, history));
        rows.for_each(|row| {
            let is_same = |stored: &[Val], fields: &[usize]| {
                fields.iter().all(|&at| row[at].is_same(stored[numbers[at] as usize - 1]))
            };
            look_up.find(indexed.iter().map(|&at| row[at]), |found| {
                match found.filter(|found| is_same(found.1, &layout.key)) {
                    None => new.push(row),
                    Some((_, stored)) if is_same(stored, &compared) => unchanged += 1,
                    Some((tid, _)) if updater.update(row, &[tid, Val::oid(table.oid)]) => updated += 1,
                    Some((tid, _)) => {
                        doubtful.push_both(&row[..layout.follows_same()], &[Val::NULL, tid, Val::oid(table.oid)])
                    }
                }
            })
        });
        drop(look_up);
        updater.finish();
        Ok(())
    });
    match outcome {
        Err(error) if error.fault.is_about_a_row() => return Ok(None),
        outcome => outcome?,
    }
    run.count(|counts| (counts.unchanged, counts.updated) = (counts.unchanged + unchanged, counts.updated + updated));
    *rows = new;
    Ok(Some(doubtful))
}
