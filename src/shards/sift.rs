//! What the sieve does for a local table, in one join on the workers. Only each row's key and hash go there.

use std::hash::{BuildHasher, RandomState};

use etl_fetch::Result;

use super::key_spool;
use super::stage::Stage;
use crate::compare::{KeyHasher, Merge, RowHasher, Scope, Seen};
use crate::pg::{Block, Codec, Column, Numbers, Spool, Val, oid, recycle};
use crate::statements;

/// Gives the rows that are not stored already. Adds to `missing`, if given, the stored rows in `scope` that matched none of
/// `rows` and none of `present`.
pub fn sift(
    merge: Merge,
    rows: &Spool,
    present: &Spool,
    scope: &Scope,
    mut missing: Option<&mut Spool>,
) -> Result<Spool> {
    let Merge { run, table, layout, .. } = merge;
    let (seeds, compared) = ([0, 1].map(|n| RandomState::new().hash_one(n) as i64), layout.compared());
    let hashers = seeds.map(|seed| RowHasher::new(compared.len(), seed as u64));
    let (mut prints, key) =
        key_spool(layout, &["_number", "_hash", "_second_hash"].map(|name| Column::new(name, oid::INT8)));
    let mut keys = KeyHasher::new(layout).map(|hasher| (hasher, Seen::new(rows.len())));
    // Each node has its own OIDs, so a value that holds any counts as its text.
    let codec =
        |&at: &usize| layout.fields[at].column.holds_oids().then(|| (at, Codec::new(&layout.fields[at].column)));
    let codecs: Vec<_> = compared.iter().filter_map(codec).collect();
    let (mut spare, mut texts) = (Vec::new(), Block::default());
    rows.for_each(|row| {
        keys.take_if(|(hasher, seen)| !seen.insert(hasher.key(row, &layout.key)));
        if !codecs.is_empty() {
            texts.reset(row.len());
            codecs
                .iter()
                .for_each(|(at, codec)| codec.output(row[*at]).into_iter().for_each(|text| texts.set_text(*at, &text)));
        }
        let value = |&at: &usize| texts.vals().get(at).copied().filter(|text| !text.is_null()).unwrap_or(row[at]);
        let hash = |hasher: &RowHasher| Val::word(hasher.hash(compared.iter().map(value)) as i64);
        let mut print = recycle(std::mem::take(&mut spare));
        print.extend(key.iter().map(|&at| row[at]).chain([Val::word(layout.number(row) as i64)]));
        // A marker, or a row that lacks a column, is not what would be stored.
        match layout.key.is_empty() {
            true => print.extend(hashers.iter().map(hash)),
            false if layout.is_mixed() || layout.marker.is_some_and(|at| row[at].is_true()) => {}
            false => print.push(hash(&hashers[0])),
        }
        prints.push(&print);
        spare = recycle(print);
    });
    present.for_each(|row| prints.push(&key.iter().map(|&at| row[at]).collect::<Vec<_>>()));

    let differences =
        statements::differences(table, layout, &scope.condition, seeds, keys.is_none(), missing.is_some());
    let mut differing = Numbers::default();
    let mut take = |row: &[Val]| match &mut missing {
        Some(missing) if row[0].is_null() => merge.push_place(missing, &row[1..]),
        _ => differing.insert(row[0].int() as u64),
    };
    Stage::with(merge, &prints, |stage| Ok(stage.read_by(scope.query(differences)).for_each(&mut take)))?;
    let passed = rows.filter(|row| Ok(differing.contains(layout.number(row))))?;
    run.count(|counts| counts.unchanged += rows.len() - passed.len());
    Ok(passed)
}
