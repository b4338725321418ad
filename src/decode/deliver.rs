//! Finishing converted rows in the backend, and handing them to the sink.

use std::collections::BTreeMap;

use etl_fetch::format::{Cell, excerpt};
use etl_fetch::value::{Misfit, Type};
use etl_fetch::{Error, Fault, Result};

use super::convert::{Converter, Unfinished};
use super::{Place, Reject, Sink, Wanted};
use crate::pg::{self, Block, Codec, Column, Val, oid};
use crate::run::{Again, Run};

/// Rows as far as a `Converter` got them.
#[derive(Default)]
pub struct Converted {
    pub block: Block,
    pub places: Vec<Place>,
    /// By place in `block`.
    deferred: Vec<(usize, Option<String>)>,
    misfits: Vec<(usize, Misfit, String)>,
}

impl Converted {
    pub fn reset(&mut self, values: usize) {
        self.block.reset(values);
        self.places.clear();
        self.deferred.clear();
        self.misfits.clear();
    }

    pub fn convert(&mut self, converter: &Converter, cell: Cell, at: usize) {
        self.convert_as(converter.to, converter, cell, at);
    }

    /// Each cell with its place. The usual types get a loop of their own, in which all that is not for them falls away.
    pub fn convert_all<'a>(&mut self, converter: &Converter, cells: impl Iterator<Item = (Cell<'a>, usize)>) {
        macro_rules! loop_for_each_of {
            ($($to:ident),*) => {
                match converter.to {
                    $(Type::$to => cells.for_each(|(cell, at)| self.convert_as(Type::$to, converter, cell, at)),)*
                    _ => cells.for_each(|(cell, at)| self.convert(converter, cell, at)),
                }
            };
        }
        loop_for_each_of!(Text, Integer, Numeric, Bool, Date, Timestamp, TimestampTz)
    }

    #[inline(always)]
    fn convert_as(&mut self, to: Type, converter: &Converter, cell: Cell, at: usize) {
        match converter.convert(to, cell, &mut self.block, at) {
            Ok(()) => {}
            Err(Unfinished::Deferred(text)) => self.deferred.push((at, text)),
            Err(Unfinished::Misfit(misfit)) => self.misfits.push((at, misfit, cell.text.into())),
        }
    }
}

pub struct Deliverer<'a> {
    run: &'a Run<'a>,
    wanted: &'a [Wanted],
    codecs: Vec<Option<Inputs>>,
    /// Whether types and spellings come from the first rows only.
    is_sampled: bool,
}

/// The input function of `timestamp` drops an offset. So such text is read as `timestamptz`, and then written on the
/// pipeline's clock.
struct Inputs {
    own: Codec,
    zoned: Option<Codec>,
}

impl Inputs {
    fn new(column: &Column) -> Self {
        let zoned = (column.base().oid == oid::TIMESTAMP).then(|| Codec::new(&Column::new("", oid::TIMESTAMPTZ)));
        Self { own: Codec::new(column), zoned }
    }

    fn input(&self, text: Option<&str>, block: &mut Block, at: usize) {
        let names_zone = |text: &&str| {
            text.split_once(':').is_some_and(|(_, rest)| rest.contains(|c: char| c.is_alphabetic() || "+-".contains(c)))
        };
        match (&self.zoned, text.filter(names_zone)) {
            (Some(zoned), Some(text)) => {
                zoned.input(Some(text), block, at);
                let on_our_clock = zoned.output(block.vals()[at]);
                self.own.input(on_our_clock.as_deref(), block, at);
            }
            _ => self.own.input(text, block, at),
        }
    }
}

impl<'a> Deliverer<'a> {
    pub fn new(run: &'a Run<'a>, wanted: &'a [Wanted], is_sampled: bool) -> Self {
        Self { run, wanted, codecs: wanted.iter().map(|_| None).collect(), is_sampled }
    }

    /// `raw` describes a row, by its number, for `etl.rejects`.
    pub fn deliver(&mut self, rows: &mut Converted, raw: &dyn Fn(usize) -> String, sink: &mut dyn Sink) -> Result<()> {
        let width = self.wanted.len();
        let mut bad = BTreeMap::new();
        for (at, misfit, text) in &rows.misfits {
            if self.is_sampled && !self.is_final(*at, misfit) {
                return Err(self.run.start_over(Again::Thoroughly));
            }
            let (column, place) = (&self.wanted[at % width].column, rows.places[at / width]);
            match misfit {
                Misfit::Invalid(reason) => {
                    bad.entry(at / width).or_insert_with(|| self.invalid(column, place, Some(text), reason));
                }
                // Not a bad row: with the option set, it is a good one.
                Misfit::Unsettled(doubt) => {
                    let detail = format!(
                        "{} has \"{}\", and no other value settles it.",
                        self.run.describe(place),
                        excerpt(text)
                    );
                    self.run.blame(
                        place.part,
                        Fault::Ambiguous.error(doubt.message(&column.name)).detail(detail).hint(doubt.hint()),
                    )?;
                }
            }
        }
        self.call_input_functions(rows, &mut bad)?;
        let vals = rows.block.vals();
        for (number, &place) in rows.places.iter().enumerate() {
            if number % 128 == 0 {
                sink.look_ahead(&vals[number * width..rows.places.len().min(number + 128) * width], width);
            }
            let row: &[Val] = &vals[number * width..][..width];
            match if bad.is_empty() { None } else { bad.remove(&number) } {
                Some(error) => sink.reject(Reject { place, error, raw: raw(number) }, Some(row))?,
                None if self.run.is_blamed(place.part) => {}
                None => sink.accept(row, place)?,
            }
        }
        Ok(())
    }

    /// Whether a look at the whole column could not make the value a good one.
    fn is_final(&self, at: usize, misfit: &Misfit) -> bool {
        let wanted = &self.wanted[at % self.wanted.len()];
        let has_one_spelling =
            !wanted.column.is_time() && !matches!(wanted.column.base().oid, oid::NUMERIC | oid::FLOAT4 | oid::FLOAT8);
        matches!(misfit, Misfit::Invalid(_)) && !wanted.is_chosen && has_one_spelling
    }

    /// One subtransaction serves all values up to the next bad one.
    fn call_input_functions(&mut self, rows: &mut Converted, bad: &mut BTreeMap<usize, Error>) -> Result<()> {
        let width = self.wanted.len();
        for (at, _) in &rows.deferred {
            self.codecs[at % width].get_or_insert_with(|| Inputs::new(&self.wanted[at % width].column));
        }
        let mut next = 0;
        while next < rows.deferred.len() {
            let outcome = pg::attempt(|| {
                for (at, text) in &rows.deferred[next..] {
                    self.codecs[at % width].as_ref().expect("made above").input(text.as_deref(), &mut rows.block, *at);
                    next += 1;
                }
                Ok(())
            });
            match outcome {
                Ok(()) => {}
                Err(error) if error.fault.is_about_a_row() || error.fault.sqlstate() == *b"42601" => {
                    let (at, text) = &rows.deferred[next];
                    let (column, place) = (&self.wanted[at % width].column, rows.places[at / width]);
                    rows.block.set(*at, Val::NULL);
                    bad.entry(at / width)
                        .or_insert_with(|| self.invalid(column, place, text.as_deref(), &excerpt(&error.message)));
                    next += 1;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn invalid(&self, column: &Column, place: Place, text: Option<&str>, reason: &str) -> Error {
        let value = text.map_or("no value".into(), |text| format!("\"{}\"", excerpt(text)));
        Fault::BadRow
            .error(format!("invalid value for column \"{}\" of type {}", column.name, column.type_name()))
            .detail(format!("{} has {value}: {reason}.", self.run.describe(place)))
            .hint("Correct the value or the column's type, or let bad rows go to etl.rejects with max_rejects.")
    }
}
