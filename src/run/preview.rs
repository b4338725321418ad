//! `etl.preview`: how the columns of the source would go with those of the target.

use chrono::Utc;
use etl_fetch::{Fault, Result};

use super::{Progress, Retry, Run, Start, as_owner};
use crate::catalog::targets::Registered;
use crate::decode::{self, Feed, Offered, Place, Reject, Sink, Wanted, sql_type_of};
use crate::pg::{self, Codec, Column, Val};
use crate::source::{Fetch, Purpose};
use crate::spec::{OnBadFile, Request, Spec};
use crate::target::{self, Fit, Table};

/// Source column and type, target column and type, a sample, and what is amiss.
pub type Line = [Option<String>; 6];

pub fn preview(mut spec: Spec) -> Result<Vec<Line>> {
    (spec.options.on_bad_file, spec.options.max_rejects) = (OnBadFile::Fail, u64::MAX);
    let (spec, request, mut lines) = (&spec, &Request { force: true, dry_run: true, ..Request::default() }, None);
    let start = &Start { spec, request, id: 0, started: Utc::now(), progress: Progress::new(None, 0) };
    let look = || {
        let table = Table::open(&spec.target, false)?;
        let fetch = Fetch::new(start, table.as_ref(), Purpose::Preview)?;
        let (parts, retry) = (fetch.parts(), Retry::default());
        let run = &Run { is_thorough: true, ..Run::new(start, &parts, &retry) };
        let mut feed = fetch
            .feed(run, table.as_ref())?
            .ok_or_else(|| Fault::SourceMissing.error("the source has no file to preview"))?;
        match &spec.options.transform {
            Some(transform) => decode::transformed(run, &mut *feed, table.as_ref(), transform, |feed| {
                compare(run, feed, table.as_ref())
            }),
            None => compare(run, &mut *feed, table.as_ref()),
        }
    };
    // A transform may write, and a preview leaves nothing.
    let outcome = pg::attempt(|| {
        lines = Some(as_owner(spec, look)?);
        Err::<(), _>(Fault::NothingNew.error("a preview is rolled back"))
    });
    pg::end_progress();
    lines.ok_or_else(|| outcome.expect_err("always"))
}

fn compare(run: &Run, feed: &mut dyn Feed, table: Option<&Table>) -> Result<Vec<Line>> {
    let shape = feed.shape()?;
    let registered = table.map(Registered::read);
    let fits = target::plan_columns(run, &shape, table.zip(registered.as_ref()))?;
    let mut lines = Vec::new();
    for (at, (offer, fit)) in shape.offers.iter().zip(&fits).enumerate() {
        let source_type = match &offer.offered {
            Offered::Known(column) => Some(column.clone()),
            Offered::Inferred(inferred) => inferred.map(|inferred| Column::new("", sql_type_of(inferred))),
        };
        let mut look = Look::default();
        // Text holds anything, and a chosen type is one that holds these values.
        let is_sure = |column: &Column| {
            offer.sample.is_some()
                && (fit.is_chosen() && !column.is_time() && column.oid != pg::oid::NUMERIC
                    || column.oid == pg::oid::TEXT)
        };
        if let Some(column) = fit.column().or(source_type.as_ref()).filter(|column| !is_sure(column)) {
            look.codec = Some(Codec::new(column));
            let wanted = Wanted { offer: at, column: column.clone(), is_chosen: false, awaits_values: false };
            match pg::attempt(|| feed.read(&[wanted], &mut look)) {
                Err(error) if error.fault == Fault::Ambiguous => look.misfit = Some(crate::rejects::reason(&error)),
                other => other?,
            }
        }
        let change = match fit {
            Fit::Stored { .. } | Fit::Marker => None,
            Fit::Added { .. } if table.is_none() => None,
            Fit::Added { .. } => Some("the target has no such column: it will be added".into()),
            Fit::Widened { from, to } => {
                Some(format!("it will be widened from {} to {}", from.type_name(), to.type_name()))
            }
            Fit::Ignored => Some("the target has no such column: it will be ignored".into()),
            Fit::Refused => Some("the target has no such column: the run will fail".into()),
        };
        let [name, sql_type] = [fit.column().map(|column| column.name.clone()), fit.column().map(Column::type_name)];
        let source_type = source_type.as_ref().map(Column::type_name);
        lines.push([
            Some(offer.spelled.clone()),
            source_type,
            name,
            sql_type,
            offer.sample.clone().or(look.sample),
            look.misfit.or(change),
        ]);
    }
    for stored in table.iter().flat_map(|table| &table.columns) {
        if !fits.iter().filter_map(Fit::column).any(|column| column.name == stored.column.name) {
            let is_filled = stored.is_generated || run.spec.options.is_stamp(&stored.column.name);
            let mismatch =
                (!is_filled).then(|| "the source has no such column: it keeps its value, or gets its default".into());
            lines.push([None, None, Some(stored.column.name.clone()), Some(stored.column.type_name()), None, mismatch]);
        }
    }
    Ok(lines)
}

/// Takes the values of one column.
#[derive(Default)]
struct Look {
    codec: Option<Codec>,
    sample: Option<String>,
    misfit: Option<String>,
}

impl Sink for Look {
    fn accept(&mut self, row: &[Val], _: Place) -> Result<()> {
        if self.sample.is_none() {
            self.sample = self.codec.as_ref().and_then(|codec| codec.output(row[0]));
        }
        Ok(())
    }

    fn reject(&mut self, reject: Reject, readable: Option<&[Val]>) -> Result<()> {
        if readable.is_some() {
            self.misfit.get_or_insert_with(|| crate::rejects::reason(&reject.error));
        }
        Ok(())
    }
}
