//! Finding which columns a run's parts have, and the types that hold their values.

use std::sync::Arc;

use etl_fetch::format::{Batch, Cell, Kind, excerpt, pick};
use etl_fetch::value::{Profile, Spelling};
use etl_fetch::{Cancel, Error, Fault, Result};
use indexmap::IndexMap;

use super::names::{Namer, Origin};
use super::{Offer, Offered, Parts, Shape};

/// How many rows a quick survey looks at, at least.
const SAMPLE: u64 = 1000;

pub struct Survey {
    pub shape: Shape,
    pub is_complete: bool,
    pub bad_parts: Vec<(u32, Error)>,
}

struct Seen {
    offer: Offer,
    profile: Profile,
    parts: Vec<u32>,
}

#[inline]
pub fn pick_inside<'a>(cell: Cell<'a>, origin: &Origin, scratch: &'a mut String) -> Cell<'a> {
    match &origin.path {
        None => cell,
        Some(path) => pick(cell, path, scratch),
    }
}

/// Whether an error is the fault of the file that was being read, and of no other.
pub fn is_bad_file(error: &Error) -> bool {
    matches!(error.fault, Fault::BadFile | Fault::BadRow | Fault::Ambiguous | Fault::ColumnMismatch | Fault::TooLarge)
}

/// `known` gives the spelling that is set or settled for a column, by its key.
pub fn survey(
    parts: &dyn Parts,
    namer: &Namer,
    known: &dyn Fn(&str) -> Spelling,
    thorough: bool,
    cancel: &Cancel,
) -> Result<Survey> {
    let enough = Fault::NothingNew.error("the sample is large enough");
    let mut columns: IndexMap<String, Seen> = IndexMap::new();
    let (mut with_rows, mut bad_parts, mut rows, mut bytes) = (Vec::new(), Vec::new(), 0, 0);
    let (mut names, mut origins, mut scratch) = (Arc::default(), Vec::new(), String::new());
    let mut is_complete = true;
    for part in 0..parts.count() {
        let outcome = parts.decode(part, cancel, &mut |batch| {
            if batch.columns != names {
                (origins, names) = (namer.origins(&batch.columns, &parts.whose(part))?, batch.columns.clone());
            }
            for origin in &origins {
                let seen =
                    columns.entry(origin.key.clone()).or_insert_with(|| Seen::new(origin, &batch, &known(&origin.key)));
                if seen.parts.last() != Some(&part) {
                    seen.parts.push(part);
                }
                for row in 0..batch.rows() {
                    let cell = pick_inside(batch.cell(row, origin.column), origin, &mut scratch);
                    if seen.offer.sample.is_none() && cell.kind != Kind::Null {
                        seen.offer.sample = Some(excerpt(cell.text));
                    }
                    seen.profile.observe(cell);
                }
            }
            if batch.rows() + batch.bad.len() > 0 && with_rows.last() != Some(&part) {
                with_rows.push(part);
            }
            (rows, bytes) = (rows + batch.rows() as u64, bytes + batch.bytes() as u64);
            if thorough || (rows < SAMPLE && bytes < 1 << 20) { cancel.check() } else { Err(enough.clone()) }
        });
        columns.values_mut().for_each(|seen| seen.profile.end_file());
        match outcome {
            Ok(()) => {}
            Err(error) if error == enough => {
                is_complete = false;
                break;
            }
            Err(error) if is_bad_file(&error) => bad_parts.push((part, error)),
            Err(error) => return Err(error),
        }
    }
    let offers = columns.into_values().map(|Seen { offer, profile, parts }| Offer {
        offered: Offered::Inferred(profile.narrowest()),
        spelling: profile.spelling(),
        lacking: with_rows.iter().copied().filter(|part| parts.binary_search(part).is_err()).collect(),
        ..offer
    });
    let expected_rows =
        if is_complete { rows } else { rows.max((parts.bytes() as f64 * rows as f64 / bytes.max(1) as f64) as u64) };
    let shape = Shape { offers: offers.collect(), has_rows: !with_rows.is_empty(), expected_rows };
    Ok(Survey { shape, is_complete, bad_parts })
}

impl Seen {
    fn new(origin: &Origin, batch: &Batch, known: &Spelling) -> Self {
        let spelled = [Some(&batch.columns[origin.column]), origin.path.as_ref()].into_iter().flatten().cloned();
        let offer = Offer::new(&origin.name, &spelled.collect::<Vec<_>>().join("."), Offered::Inferred(None));
        Self { offer, profile: Profile::new(known), parts: Vec::new() }
    }
}
