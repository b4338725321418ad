//! A pipeline's `transform`: the source's rows become the relation `incoming`, and the query's rows take their place.

use std::collections::HashMap;

use etl_fetch::names::match_key;
use etl_fetch::{Error, Result};
use regex::Regex;

use super::gaps::Gaps;
use super::{Feed, Offer, Offered, Place, Reject, Shape, Sink, SqlFeed, Wanted};
use crate::pg::{self, Block, Column, Spool, Val, oid, recycle, sql};
use crate::run::Run;
use crate::spec::SeenColumn;
use crate::statements::subquery;
use crate::target::{Table, types};

const FILE: &str = "_file";
const LINE: &str = "_line";
const PROVENANCE: [&str; 3] = [FILE, "_file_time", LINE];

/// Reads all of `source`, and gives `work` the transform's rows.
pub fn transformed<T>(
    run: &Run,
    source: &mut dyn Feed,
    target: Option<&Table>,
    transform: &str,
    work: impl FnOnce(&mut dyn Feed) -> Result<T>,
) -> Result<T> {
    let shape = source.shape()?;
    let (mut columns, wanted) = incoming_columns(run, &shape, target);
    let places = wanted.iter().map(|wanted| columns.iter().position(|column| column.name == wanted.column.name));
    let (places, width) = (places.flatten().collect(), columns.len());
    columns.extend(
        PROVENANCE.iter().zip([oid::TEXT, oid::TIMESTAMPTZ, oid::INT8]).map(|(name, oid)| Column::new(name, oid)),
    );
    let mut incoming =
        Incoming { run, spool: Spool::new(&columns), places, width, names: run.part_names(), spare: Vec::new() };
    source.read(&wanted, &mut incoming)?;

    let has_citus = target.is_some_and(|table| table.has_citus);
    let select = |transform: &str| {
        sql(format!("SELECT * FROM {}", subquery(transform))).with("incoming", &incoming.spool).shipped(has_citus)
    };
    // With no rows the columns have no types to go by, and the query may not make sense.
    if incoming.spool.is_empty() && pg::attempt(|| Ok(select(transform).columns())).is_err() {
        return work(&mut NoRows);
    }
    let traced = with_provenance(transform).filter(|traced| pg::attempt(|| Ok(select(traced).columns())).is_ok());
    let transform = traced.as_deref().unwrap_or(transform);
    let query = select(transform);
    let output = query.columns();
    let find = |names: [&str; 2], oid| {
        output.iter().position(|column| names.contains(&column.name.as_str()) && column.oid == oid)
    };
    let (file, line) = (find(["_etl_file", FILE], oid::TEXT), find(["_etl_line", LINE], oid::INT8));
    if file.is_none() && run.parts.len() > 1 && run.spec.options.file_column.is_some() {
        let error = etl_fetch::Fault::BadArgument
            .error("cannot fill file_column, as the transform does not say which file a row is from");
        return Err(error.hint("Select _file in the transform."));
    }
    let parts: HashMap<_, _> = incoming.names.vals().iter().zip(0..).map(|(name, part)| (name.bytes(), part)).collect();
    let last = run.parts.len().saturating_sub(1) as u32;
    let gaps = &Gaps::find(run, &shape, transform, (&columns, width), &output, file.is_some())?;
    let place_of = move |row: &[Val], number| {
        let part = file.and_then(|file| parts.get(row[file].bytes()).copied()).unwrap_or(last);
        gaps.observe(row, part);
        Place { part, line: line.map_or(number, |line| row[line].int() as u64) }
    };
    // `SELECT *` is not a wish for these in the table.
    let is_data = |column: &Column| match PROVENANCE.contains(&column.name.as_str()) {
        true => target.is_some_and(|table| table.columns.iter().any(|stored| stored.column.name == column.name)),
        false => !column.name.starts_with("_etl_"),
    };
    let offered = |(at, column): (usize, &Column)| {
        let lacking = gaps.lacking(at);
        // Parts that all have the same columns take the fast paths. A table that is yet to get the column needs its type.
        let is_stored = || target.is_some_and(|table| matches!(table.find(&column.name), Ok(Some(_))));
        (is_data(column) && !(lacking.len() > last as usize && is_stored())).then_some(lacking)
    };
    let offered = output.iter().enumerate().map(offered).collect();
    let done = work(&mut SqlFeed::new(run, query).after_transform(offered, place_of))?;
    if run.counts.get().updated > 0 {
        gaps.guard()?;
    }
    Ok(done)
}

/// A plain `SELECT ... FROM incoming` with each row's file and line put before its columns, so that errors can name
/// them and the later of two rows wins whatever order a join gives. The result may not be valid SQL.
fn with_provenance(transform: &str) -> Option<String> {
    let start = Regex::new(r"(?i)^\s*select\s").expect("valid").find(transform)?.end();
    let counts_columns = Regex::new(r"(?is)\b(order|group)\s+by\b(.*,)?\s*\d").expect("valid").is_match(transform);
    (!counts_columns).then(|| format!("SELECT {FILE} AS _etl_file, {LINE} AS _etl_line, {}", &transform[start..]))
}

/// Every column that was seen before, is offered now, or is declared.
fn incoming_columns(run: &Run, shape: &Shape, target: Option<&Table>) -> (Vec<Column>, Vec<Wanted>) {
    let options = &run.spec.options;
    let mut seen = run.spec.learned.incoming.clone();
    for name in shape.offers.iter().map(|offer| &offer.name).chain(options.columns.keys()) {
        if !seen.iter().any(|column| match_key(&column.name) == match_key(name)) {
            seen.push(SeenColumn { name: name.clone(), sql_type: None });
        }
    }
    let (mut columns, mut wanted) = (Vec::new(), Vec::new());
    for SeenColumn { name, sql_type } in &mut seen {
        let offer = shape.offers.iter().position(|offer: &Offer| match_key(&offer.name) == match_key(name));
        let before = sql_type.as_deref().map(|sql_type| Column::of_type(name, sql_type));
        let chosen = match offer.map(|offer| &shape.offers[offer].offered) {
            Some(Offered::Known(column)) => Some(column.named(name)),
            Some(offered) => types::holding(name, before.as_ref(), offered),
            None => before,
        };
        *sql_type = chosen.as_ref().map(Column::type_name);
        let declared = types::declared(options, name);
        let (is_chosen, awaits_values) = (declared.is_none(), declared.is_none() && chosen.is_none());
        let stored = || Some(target?.find(name).ok()??.column.base().named(name));
        let column = declared.or(chosen).or_else(stored).unwrap_or_else(|| Column::new(name, oid::TEXT));
        wanted.extend(offer.map(|offer| Wanted { offer, column: column.clone(), is_chosen, awaits_values }));
        columns.push(column);
    }
    run.learned.borrow_mut().incoming = seen;
    (columns, wanted)
}

struct Incoming<'a> {
    run: &'a Run<'a>,
    spool: Spool,
    /// For each wanted value, its column.
    places: Vec<usize>,
    width: usize,
    names: Block,
    spare: Vec<Val<'static>>,
}

impl Sink for Incoming<'_> {
    fn accept(&mut self, values: &[Val], place: Place) -> Result<()> {
        let mut row = recycle(std::mem::take(&mut self.spare));
        row.resize(self.width, Val::NULL);
        self.places.iter().zip(values).for_each(|(&at, val)| row[at] = *val);
        let time = self.run.parts[place.part as usize].time;
        row.extend([self.names.vals()[place.part as usize], Val::time(time), Val::word(place.line as i64)]);
        self.spool.push(&row);
        self.spare = recycle(row);
        Ok(())
    }

    /// What the transform would have made its key is unknown.
    fn reject(&mut self, reject: Reject, _: Option<&[Val]>) -> std::result::Result<(), Error> {
        self.run.count(|counts| counts.rows_read += 1);
        self.run.rejects.borrow_mut().has_unreadable_key = true;
        self.run.reject(reject)
    }
}

pub struct NoRows;

impl Feed for NoRows {
    fn shape(&mut self) -> Result<Shape> {
        Ok(Shape::default())
    }

    fn read(&mut self, _: &[Wanted], _: &mut dyn Sink) -> Result<()> {
        Ok(())
    }
}
