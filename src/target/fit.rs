//! Making the target fit the source: creating it, adding columns and widening them.

use std::collections::BTreeMap;

use etl_fetch::names::{match_key, snake_case};
use etl_fetch::{Fault, Result};

use super::{Table, demands, resolve_mode, types};
use crate::catalog::targets::{self, Registered};
use crate::decode::{Offer, Offered, Shape};
use crate::pg::{self, Column, oid, sql};
use crate::run::{Again, Run};
use crate::spec::{KeyMatch, Mode, OnNewColumn, SeenColumn, Source};
use crate::statements::{self, quoted};

/// What becomes of one offer.
pub enum Fit {
    /// It goes to this column. `is_chosen` is as in `Wanted`.
    Stored {
        column: Column,
        is_chosen: bool,
    },
    Widened {
        from: Column,
        to: Column,
    },
    Added {
        column: Column,
        is_chosen: bool,
    },
    Ignored,
    Refused,
    /// It is the delete marker, and the table has no such column.
    Marker,
}

impl Fit {
    pub fn column(&self) -> Option<&Column> {
        match self {
            Fit::Stored { column, .. } | Fit::Added { column, .. } | Fit::Widened { to: column, .. } => Some(column),
            _ => None,
        }
    }

    pub fn is_chosen(&self) -> bool {
        matches!(self, Fit::Stored { is_chosen: true, .. } | Fit::Added { is_chosen: true, .. } | Fit::Widened { .. })
    }
}

fn on_new_column(run: &Run, registered: Option<&Registered>) -> OnNewColumn {
    let is_ours = registered.is_none_or(|registered| registered.is_ours);
    run.spec.options.on_new_column.unwrap_or(if is_ours { OnNewColumn::Add } else { OnNewColumn::Ignore })
}

/// Whether rows would be ordered or matched otherwise if the column were text: '9' is above '10', and a date has many
/// spellings. An integer has only one, so it may be a key.
fn is_compared(run: &Run, table: &Table, column: &Column) -> Result<bool> {
    let (options, (_, key)) = (&run.spec.options, resolve_mode(run.spec, Some(table))?);
    let key = key.iter().filter(|_| !matches!(column.oid, oid::INT2 | oid::INT4 | oid::INT8));
    let mut names = key.chain(&options.order_by).chain(&options.partition_by);
    Ok(names.any(|name| match_key(name) == match_key(&column.name)) || targets::orders_latest_view(table, &column.name))
}

/// Text may be numbers or times with one bad value among them, or in a spelling that is not known.
fn refuse_order_by_text(run: &Run, shape: &Shape, fits: &[Fit]) -> Result<()> {
    let options = &run.spec.options;
    let Some(name) = &options.order_by else { return Ok(()) };
    // A transform may pass on a column of `incoming`, whose type was inferred too.
    let is_text = |seen: &SeenColumn| {
        match_key(&seen.name) == match_key(name) && seen.sql_type.as_ref().is_none_or(|seen| seen == "text")
    };
    let is_passed_on = options.transform.is_some()
        && !matches!(run.spec.source, Source::Query(_))
        && types::declared(options, name).is_none()
        && run.learned.borrow().incoming.iter().any(is_text);
    let is_it = |(offer, fit): (&Offer, &Fit)| {
        matches!(fit, Fit::Added { is_chosen: true, column } if column.is_string())
            && (is_passed_on || matches!(offer.offered, Offered::Inferred(_)))
            && match_key(&offer.name) == match_key(name)
    };
    if !shape.offers.iter().zip(fits).any(is_it) {
        return Ok(());
    } else if !run.is_thorough {
        return Err(run.start_over(Again::Thoroughly));
    }
    Err(Fault::Ambiguous
        .error(format!("cannot choose a type for order_by column \"{name}\""))
        .detail("Its values are neither all numbers nor all times, and as text '9' would be newer than '10'.")
        .hint(format!("Give its type, as in columns => '{{\"{name}\": {{\"type\": \"bigint\"}}}}'. That may be text.")))
}

/// Changes nothing.
pub fn plan_columns(run: &Run, shape: &Shape, target: Option<(&Table, &Registered)>) -> Result<Vec<Fit>> {
    let options = &run.spec.options;
    target.iter().try_for_each(|(table, _)| types::require_declared(options, table))?;
    let plan = |offer: &Offer| {
        // A table may have both "Id" and "id".
        let name = if match_key(&offer.spelled) == match_key(&offer.name) { &offer.spelled } else { &offer.name };
        let stored = target.map_or(Ok(None), |(table, _)| table.find(name))?;
        let Some((stored, (table, registered))) = stored.zip(target) else {
            // With a transform, `columns` describes what goes into it.
            let declared = types::declared(options, &offer.name).filter(|_| options.transform.is_none());
            let (is_chosen, column) =
                (declared.is_none(), declared.or(types::holding(&offer.name, None, &offer.offered)));
            let column = column.unwrap_or_else(|| Column::new(&offer.name, oid::TEXT));
            return Ok(match on_new_column(run, target.map(|target| target.1)) {
                _ if options
                    .delete_marker
                    .as_ref()
                    .is_some_and(|marker| match_key(marker) == match_key(&offer.name)) =>
                {
                    Fit::Marker
                }
                _ if target.is_none() => Fit::Added { column, is_chosen },
                OnNewColumn::Add if shape.has_rows => Fit::Added { column, is_chosen },
                OnNewColumn::Add | OnNewColumn::Ignore => Fit::Ignored,
                OnNewColumn::Fail => Fit::Refused,
            });
        };
        let column = stored.column.clone();
        let is_declared = options.transform.is_none() && types::declared(options, &offer.name).is_some();
        let is_chosen = !is_declared && registered.chosen_types.get(&column.name) == Some(&column.type_name());
        let wider = is_chosen.then(|| types::holding(&column.name, Some(&column), &offer.offered)).flatten();
        Ok(match wider.filter(|to| (to.oid, to.typmod) != (column.oid, column.typmod)) {
            Some(to) if to.is_string() && !column.is_string() && is_compared(run, table, &column)? => {
                Fit::Stored { column, is_chosen: false }
            }
            Some(to) => Fit::Widened { from: column, to },
            None => Fit::Stored { column, is_chosen },
        })
    };
    shape.offers.iter().map(plan).collect()
}

/// The columns that pg_etl fills itself, with the options that name them.
fn stamps<'a>(run: &'a Run) -> impl Iterator<Item = (&'static str, &'a String, Column)> {
    let options = &run.spec.options;
    let all = [
        ("loaded_at", &options.loaded_at, oid::TIMESTAMPTZ),
        ("file_column", &options.file_column, oid::TEXT),
        ("soft_delete", &options.soft_delete, oid::TIMESTAMPTZ),
    ];
    all.into_iter().filter_map(|(option, name, oid)| name.as_ref().map(|name| (option, name, oid))).map(
        |(option, name, oid)| {
            let is_plain = name.chars().all(|c| c == '_' || c.is_ascii_lowercase() || c.is_ascii_digit());
            (option, name, Column::new(&if is_plain { name.clone() } else { snake_case(name) }, oid))
        },
    )
}

/// Gives the target as it is afterwards, with what became of each offer. `None` if there is neither a table nor a row
/// to choose its types by.
pub fn fit(
    run: &Run,
    shape: &Shape,
    target: Option<(Table, Registered)>,
) -> Result<Option<(Table, Registered, Vec<Fit>)>> {
    if target.is_none() && !shape.has_rows {
        pg::notice(format!("table \"{}\" is not created yet, as the source has no rows", run.spec.target.name));
        return Ok(None);
    }
    let fits = plan_columns(run, shape, target.as_ref().map(|(table, registered)| (table, registered)))?;
    let mut added: Vec<_> =
        fits.iter().filter(|fit| matches!(fit, Fit::Added { .. })).filter_map(Fit::column).cloned().collect();
    for (option, name, column) in stamps(run) {
        if let Some(offer) = shape.offers.iter().find(|offer| match_key(&offer.name) == match_key(name)) {
            let error = Fault::ColumnMismatch
                .error(format!("the source has a column \"{}\", which {option} would overwrite", offer.spelled));
            return Err(error.hint(format!("Choose another name for {option}.")));
        }
        let may_add = on_new_column(run, target.as_ref().map(|target| &target.1)) == OnNewColumn::Add;
        if target.as_ref().map_or(Ok(true), |(table, _)| table.find(name).map(|found| found.is_none() && may_add))? {
            added.push(column);
        }
    }
    refuse_new_columns(run, shape, &fits)?;
    refuse_order_by_text(run, shape, &fits)?;
    point_out_unused(run, shape);
    let chosen =
        fits.iter().filter(|fit| fit.is_chosen() && !matches!(fit, Fit::Stored { .. })).filter_map(Fit::column);
    let chosen: BTreeMap<_, _> = chosen.map(|column| (column.name.clone(), column.type_name())).collect();
    let (table, mut registered) = match target {
        Some((table, registered)) if added.is_empty() && chosen.is_empty() => {
            return Ok(Some((table, registered, fits)));
        }
        Some((table, registered)) => (alter(run, &table, &added, &fits)?, registered),
        None => {
            demands::require_offered(run, shape, run.spec.options.key.as_deref().unwrap_or_default())?;
            let table = create(run, &added)?;
            let registered = Registered { is_ours: true, ..Registered::lock(&table) };
            (table, registered)
        }
    };
    registered.chosen_types.extend(chosen);
    registered.save();
    Ok(Some((table, registered, fits)))
}

/// An entry of `columns` may be for a column that is yet to come, so this is no error.
fn point_out_unused(run: &Run, shape: &Shape) {
    let options = &run.spec.options;
    let is_unused = |name: &&String| shape.offers.iter().all(|offer| match_key(&offer.name) != match_key(name));
    for name in options.columns.keys().filter(|_| shape.has_rows && options.transform.is_none()).filter(is_unused) {
        run.notice(format!("columns names \"{name}\", which the source does not have"));
    }
}

fn refuse_new_columns(run: &Run, shape: &Shape, fits: &[Fit]) -> Result<()> {
    let Some((offer, _)) = shape.offers.iter().zip(fits).find(|(_, fit)| matches!(fit, Fit::Refused)) else {
        return Ok(());
    };
    let part = (0..).find(|part| offer.lacking.binary_search(part).is_err()).expect("an endless range");
    let error = Fault::ColumnMismatch
        .error(format!("table \"{}\" has no column for \"{}\"", run.spec.target.name, offer.spelled))
        .detail(format!("{} has it, and on_new_column is 'fail'.", run.whose(part)))
        .hint("Add the column, or set on_new_column => 'add' or 'ignore'.");
    run.blame(part, error)?;
    run.set_aside_blamed()
}

fn create(run: &Run, columns: &[Column]) -> Result<Table> {
    let (options, name) = (&run.spec.options, statements::qualified(&run.spec.target));
    let list: Vec<_> = columns.iter().map(statements::column_definition).collect();
    pg::attempt(|| Ok(sql(format!("CREATE TABLE {name} ({})", list.join(", "))).run())).map_err(|error| {
        let hint = format!("Table {name} does not exist yet. Create it, or grant CREATE on its schema.");
        if error.fault.sqlstate() == *b"42501" { error.hint(hint) } else { error }
    })?;
    let table = Table::open(&run.spec.target, true)?.expect("just created");
    let find = |names: &[String], option| {
        names.iter().map(|name| Ok(table.require(name, option)?.column.clone())).collect::<Result<Vec<_>>>()
    };
    let (key, partition) =
        (find(options.key.as_deref().unwrap_or_default(), "key")?, find(&options.partition_by, "partition_by")?);
    let plain_index = |columns: &[Column]| format!("CREATE INDEX ON {name} ({})", statements::names(columns));
    if !key.is_empty() {
        sql(match options.mode {
            Some(Mode::Append) => plain_index(&key),
            _ if options.key_match == KeyMatch::Exact && !options.null_keys => {
                format!("ALTER TABLE {name} ADD PRIMARY KEY ({})", statements::names(&key))
            }
            _ => statements::unique_index(&table, &key, options),
        })
        .run();
    }
    if !partition.is_empty() && !key.starts_with(&partition) {
        sql(plain_index(&partition)).run();
    }
    if Table::describe(table.oid)?.primary_key().is_empty() {
        // Or else, once it is in a publication, no row of it could be updated or deleted.
        sql(format!("ALTER TABLE {name} REPLICA IDENTITY FULL")).run();
    }
    Table::describe(table.oid)
}

fn alter(run: &Run, table: &Table, added: &[Column], fits: &[Fit]) -> Result<Table> {
    for column in added {
        sql(format!("ALTER TABLE {} ADD COLUMN {}", table.sql, statements::column_definition(column))).run();
    }
    for fit in fits {
        let Fit::Widened { from, to } = fit else { continue };
        let retype = sql("SELECT etl._retype_column($1::regclass, $2::name, $3)")
            .arg(&table.sql)
            .arg(&to.name)
            .arg(to.type_name());
        pg::attempt(|| Ok(retype.run())).map_err(|error| match &error.fault.sqlstate() {
            b"0A000" | b"42804" | b"42501" => Fault::BadTarget
                .error(format!(
                    "cannot widen column \"{}\" from {} to {}, which the new values need",
                    to.name,
                    from.type_name(),
                    to.type_name()
                ))
                .detail(format!("{}: {}", error.message, error.detail.unwrap_or_default()))
                .hint(format!(
                    "Drop what is in the way, and run: ALTER TABLE {} ALTER {} TYPE {};",
                    table.sql,
                    quoted(&to.name),
                    to.type_name()
                )),
            _ => error,
        })?;
        run.notice(format!("column \"{}\" is widened from {} to {}", to.name, from.type_name(), to.type_name()));
    }
    Table::describe(table.oid)
}

/// Whether the type of a new column was chosen for want of any value.
pub fn awaits_values(fit: &Fit, offer: &Offer) -> bool {
    matches!((fit, &offer.offered), (Fit::Added { is_chosen: true, .. }, Offered::Inferred(None)))
}
