//! Rows that a query of this server gives. A value of another type than is wanted is read from its text, as a file's
//! would be, since a cast would round it or cut it short in silence.

use etl_fetch::Result;
use etl_fetch::format::{Cell, Kind};
use etl_fetch::names::match_key;
use etl_fetch::value::Spelling;

use super::convert::{Converter, kind_of};
use super::deliver::{Converted, Deliverer};
use super::names::{Namer, Origin};
use super::survey::pick_inside;
use super::{Feed, Offer, Offered, Place, Shape, Sink, Wanted};
use crate::pg::{Block, Codec, Column, Sql, Val, recycle};
use crate::run::Run;

const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 1 << 20;

/// From a row and its number.
type PlaceOf<'a> = Box<dyn Fn(&[Val], u64) -> Place + 'a>;

pub struct SqlFeed<'a> {
    run: &'a Run<'a>,
    query: Sql<'a>,
    namer: Namer,
    place_of: PlaceOf<'a>,
    columns: Vec<Column>,
    origins: Vec<Origin>,
    /// For each column of a transform, the parts that have no value for it.
    lacking: Vec<Vec<u32>>,
}

/// The offers of a source that says which types it has.
pub fn shape_of(run: &Run, columns: &[Column], namer: &Namer) -> Result<(Shape, Vec<Origin>)> {
    let names: Vec<_> = columns.iter().map(|column| column.name.clone()).collect();
    let origins = namer.origins(&names, "The query")?;
    let offer = |origin: &Origin| {
        let column = &columns[origin.column];
        let offered = if origin.path.is_some() {
            Offered::Inferred(Some(etl_fetch::value::Type::Text))
        } else {
            Offered::Known(column.clone())
        };
        let formats = run.spec.options.declared(&origin.name).map(|declared| declared.formats.clone());
        let spelling = Spelling { formats: formats.unwrap_or_default(), ..Spelling::default() };
        // Such a name is the user's own choice, and stays as it is.
        let is_ours = column.name.starts_with('_') && match_key(&column.name) == origin.key;
        Offer { spelling, ..Offer::new(if is_ours { &column.name } else { &origin.name }, &column.name, offered) }
    };
    Ok((Shape { offers: origins.iter().map(offer).collect(), has_rows: true, expected_rows: 0 }, origins))
}

impl<'a> SqlFeed<'a> {
    pub fn new(run: &'a Run<'a>, query: Sql<'a>) -> Self {
        let (columns, namer) = (query.columns(), Namer::new(&run.spec.options));
        let query = query.giving(&columns);
        let place_of = Box::new(|_: &[Val], line| Place { part: 0, line });
        Self { run, query, namer, place_of, columns, origins: Vec::new(), lacking: Vec::new() }
    }

    /// For a transform: `columns` has been applied already, and only `offered` of the query's columns are data. Each of
    /// those comes with the parts that lack it.
    pub fn after_transform(self, offered: Vec<Option<Vec<u32>>>, place_of: impl Fn(&[Val], u64) -> Place + 'a) -> Self {
        let hide = |(at, (column, offered)): (usize, (&Column, bool))| {
            if offered { column.clone() } else { column.named(&format!("{HIDDEN}{at}")) }
        };
        let columns = self.columns.iter().zip(offered.iter().map(Option::is_some)).enumerate().map(hide).collect();
        let lacking = offered.into_iter().map(Option::unwrap_or_default).collect();
        Self { namer: Namer::default(), place_of: Box::new(place_of), columns, lacking, ..self }
    }
}

const HIDDEN: &str = "_etl_hidden_";

impl Feed for SqlFeed<'_> {
    fn shape(&mut self) -> Result<Shape> {
        let (mut shape, origins) = shape_of(self.run, &self.columns, &self.namer)?;
        for (offer, origin) in shape.offers.iter_mut().zip(&origins) {
            offer.lacking = self.lacking.get(origin.column).cloned().unwrap_or_default();
        }
        let shown = shape.offers.into_iter().zip(origins).filter(|(offer, _)| !offer.name.starts_with(HIDDEN));
        (shape.offers, self.origins) = shown.unzip();
        Ok(shape)
    }

    fn read(&mut self, wanted: &[Wanted], sink: &mut dyn Sink) -> Result<()> {
        let (shape, run) = (self.shape()?, self.run);
        let converter = |wanted: &Wanted| {
            let (origin, to) = (&self.origins[wanted.offer], &wanted.column);
            let from = &self.columns[origin.column];
            let is_same = origin.path.is_none() && from.oid == to.oid && (to.typmod < 0 || to.typmod == from.typmod);
            let lenient = Wanted { is_chosen: false, ..wanted.clone() };
            (!is_same).then(|| {
                (
                    Converter::new(&lenient, &shape.offers[wanted.offer].spelling, &run.spec.options.timezone),
                    kind_of(from),
                )
            })
        };
        let converters: Vec<_> = wanted.iter().map(converter).collect();
        let mut line = 0;
        if converters.iter().all(Option::is_none) {
            let mut spare = Vec::new();
            return self
                .query
                .each(&mut |source| {
                    let mut row = recycle(std::mem::take(&mut spare));
                    row.extend(wanted.iter().map(|wanted| source[self.origins[wanted.offer].column]));
                    line += 1;
                    run.progress.read_row(line);
                    sink.accept(&row, (self.place_of)(source, line))?;
                    spare = recycle(row);
                    Ok(())
                })
                .map(drop);
        }

        let codecs: Vec<_> = self.columns.iter().map(Codec::new).collect();
        let (width, source_width) = (wanted.len(), self.columns.len());
        let mut deliverer = Deliverer::new(run, wanted, false);
        let (mut rows, mut sources, mut bytes, mut scratch) =
            (Converted::default(), Block::default(), 0, String::new());
        let mut deliver = |rows: &mut Converted, sources: &mut Block| {
            let raw = |row: usize| {
                crate::rejects::raw(
                    codecs.iter().zip(&sources.vals()[row * source_width..]).map(|(codec, val)| codec.output(*val)),
                )
            };
            deliverer.deliver(rows, &raw, sink)?;
            rows.reset(BATCH_ROWS * width);
            sources.reset(BATCH_ROWS * source_width);
            Ok(())
        };
        deliver(&mut rows, &mut sources)?;
        self.query.each(&mut |source| {
            let row = rows.places.len();
            line += 1;
            run.progress.read_row(line);
            rows.places.push((self.place_of)(source, line));
            for (at, val) in source.iter().enumerate() {
                sources.set(row * source_width + at, *val);
                bytes += val.size();
            }
            for (at, (wanted, converter)) in wanted.iter().zip(&converters).enumerate() {
                let origin = &self.origins[wanted.offer];
                let (val, at) = (source[origin.column], row * width + at);
                let Some((converter, kind)) = converter else {
                    rows.block.set(at, val);
                    continue;
                };
                let text = match kind {
                    Kind::Bool if !val.is_null() => Some(val.is_true().to_string()),
                    _ => codecs[origin.column].output(val),
                };
                let cell =
                    text.as_deref().map_or(Cell { kind: Kind::Null, text: "" }, |text| Cell { kind: *kind, text });
                rows.convert(converter, pick_inside(cell, origin, &mut scratch), at);
            }
            if rows.places.len() < BATCH_ROWS && bytes < BATCH_BYTES {
                return Ok(());
            }
            bytes = 0;
            deliver(&mut rows, &mut sources)
        })?;
        deliver(&mut rows, &mut sources)?;
        run.set_aside_blamed()
    }
}
