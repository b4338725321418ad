//! The check step. Column and row rules judge what comes in; the others judge the table as it would be.

use etl_fetch::format::excerpt;
use etl_fetch::names::match_key;
use etl_fetch::{Error, Fault, Result};
use serde::{Deserialize, Serialize};

use crate::catalog;
use crate::compare::Merge;
use crate::decode::{Reject, Shape};
use crate::pg::{self, Numbers, Spool, Sql, Val, sql};
use crate::rejects::{self, EXAMPLES};
use crate::run::Run;
use crate::spec::choices;
use crate::statements::{self, list, quoted};
use crate::target::Table;

choices! {
    Action { Fail, Warn, Reject }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    RequiredColumns(Vec<String>),
    NotNull(Vec<String>),
    UniqueColumns(Vec<String>),
    MinRows(u64),
    MaxRows(u64),
    Condition(String),
    Query(String),
}

#[derive(Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub action: Action,
    pub rule: Rule,
    pub is_dashboard: bool,
}

impl Rule {
    pub fn judges_rows(&self) -> bool {
        matches!(self, Rule::NotNull(_) | Rule::Condition(_))
    }

    /// Finds a name or a syntax that is wrong, and runs nothing.
    pub fn try_on(&self, table: Option<&Table>) -> Result<()> {
        match self {
            Rule::NotNull(names) | Rule::UniqueColumns(names) => {
                return names
                    .iter()
                    .try_for_each(|name| table.map(|table| table.require(name, "the check")).transpose().map(drop));
            }
            Rule::Condition(condition) => {
                let rows = table.map_or("(SELECT)", |table| &table.sql);
                drop(sql(format!("SELECT FROM {rows} incoming WHERE ({condition}\n)")).columns())
            }
            Rule::Query(query) => drop(sql(format!("SELECT FROM {}", statements::subquery(query))).columns()),
            Rule::RequiredColumns(_) | Rule::MinRows(_) | Rule::MaxRows(_) => {}
        }
        Ok(())
    }
}

impl Check {
    /// Says which check it is, if its SQL has a mistake.
    fn planned<'a>(&self, query: Sql<'a>) -> Result<Sql<'a>> {
        let named = |error: Error| match error.fault.sqlstate() {
            [b'4', b'2', ..] => {
                Error { message: format!("check \"{}\" cannot run: {}", self.name, error.message), ..error }
            }
            _ => error,
        };
        pg::attempt(|| Ok(query.columns())).map_err(named).map(|_| query)
    }

    /// `found` completes "check ... failed:".
    fn failed(&self, run: &Run, found: String, examples: Vec<String>) -> Result<()> {
        if self.is_dashboard {
            let error = Fault::CheckFailed.error(format!("dashboard \"{}\" cannot be served: {found}", self.name));
            let hint = "Nothing was stored. Correct the source and run again, or change the dashboard.";
            return Err(error.detail(list(examples, "\n")).hint(hint));
        }
        let rule = match serde_json::to_value(&self.rule).expect("plain data") {
            serde_json::Value::Object(rule) => {
                list(rule.iter().map(|(name, value)| format!("The rule is {name} => {value}.")), "")
            }
            _ => unreachable!("every rule has a value"),
        };
        let error = Fault::CheckFailed
            .error(format!("check \"{}\" failed: {found}", self.name))
            .detail(list([rule].into_iter().chain(examples), "\n"));
        match self.action {
            Action::Warn => {
                run.warn(error);
                Ok(())
            }
            _ => Err(error.hint("Nothing was stored. Correct the source and run again, or change the check.")),
        }
    }
}

fn rows(count: u64) -> String {
    format!("{count} {}", if count == 1 { "row" } else { "rows" })
}

pub struct Checks(Vec<Check>);

impl Checks {
    pub fn of(run: &Run) -> Self {
        Self(run.spec.pipeline_id().map(catalog::checks::of).unwrap_or_default())
    }

    pub fn judge_rows(&self) -> bool {
        self.0.iter().any(|check| check.rule.judges_rows())
    }

    pub fn columns(&self, run: &Run, shape: &Shape) -> Result<()> {
        for check in &self.0 {
            let Rule::RequiredColumns(names) = &check.rule else { continue };
            let lacks =
                |name: &String| match shape.offers.iter().find(|offer| match_key(&offer.name) == match_key(name)) {
                    Some(offer) => Some((*offer.lacking.first()?, format!("\"{name}\""))),
                    None => Some((0, format!("\"{name}\""))).filter(|_| !shape.offers.is_empty()),
                };
            let (parts, lacking): (Vec<_>, Vec<_>) = names.iter().filter_map(lacks).unzip();
            if let Some(&part) = parts.first() {
                let example = format!("{} has no column {}.", run.whose(part), lacking[0]);
                check
                    .failed(run, format!("the source lacks {}", lacking.join(", ")), vec![example])
                    .or_else(|error| run.blame(part, error))?;
            }
        }
        run.set_aside_blamed()
    }

    /// Gives the rows that no check rejects, and shows the others to `rejected`. Rules that reject come first, so the
    /// others judge only what will be stored.
    pub fn rows(&self, merge: Merge, mut incoming: Spool, rejected: &mut dyn FnMut(&[Val])) -> Result<Spool> {
        let Merge { run, table, layout, .. } = merge;
        let mut checks: Vec<_> = self.0.iter().filter(|check| check.rule.judges_rows()).collect();
        checks.sort_by_key(|check| check.action != Action::Reject);
        for check in checks {
            let condition = match &check.rule {
                Rule::Condition(condition) => condition.clone(),
                Rule::NotNull(names) => {
                    let name = |name: &String| {
                        Ok(quoted(&table.require(name, &format!("check \"{}\"", check.name))?.column.name))
                    };
                    format!("num_nulls({}) = 0", names.iter().map(name).collect::<Result<Vec<_>>>()?.join(", "))
                }
                _ => unreachable!("not a row rule"),
            };
            let (mut numbers, mut examples, mut count) = (Numbers::default(), Vec::new(), 0);
            check.planned(sql(statements::offending(table, layout, &condition)).with("incoming", &incoming))?.each(
                &mut |row| {
                    let place = layout.place(row);
                    count += 1;
                    if check.action == Action::Reject {
                        let error = Fault::CheckFailed.error(format!("check \"{}\" failed", check.name));
                        run.leave_out(&Reject { place, error, raw: rejects::raw_fields(layout, row) });
                        numbers.insert(layout.number(row));
                        rejected(row);
                    } else if examples.len() < EXAMPLES {
                        examples.push((
                            place.part,
                            format!("{}: {}", run.describe(place), excerpt(&rejects::raw_fields(layout, row))),
                        ));
                    }
                    Ok(())
                },
            )?;
            if check.action == Action::Reject && count > 0 {
                incoming = incoming.filter(|row| Ok(!numbers.contains(layout.number(row))))?;
            } else if let Some(&(part, _)) = examples.first() {
                let examples = examples.into_iter().map(|example| example.1).collect();
                check
                    .failed(run, format!("it does not hold for {}", rows(count)), examples)
                    .or_else(|error| run.blame(part, error))?;
                run.set_aside_blamed()?;
            }
        }
        Ok(incoming)
    }

    pub fn table(&self, run: &Run, table: &Table) -> Result<()> {
        let live = match &run.spec.options.soft_delete {
            Some(name) => {
                format!("{} t WHERE t.{} IS NULL", table.sql, quoted(&table.require(name, "soft_delete")?.column.name))
            }
            None => table.sql.clone(),
        };
        let count = |most: Option<u64>| {
            sql(format!("SELECT count(*) FROM (SELECT 1 FROM {live} LIMIT $1::int8) r")).arg(most).value::<u64>()
        };
        for check in &self.0 {
            let (query, what) = match &check.rule {
                Rule::MinRows(least) if count(Some(*least)) < *least => (None, ""),
                Rule::MaxRows(most) if count(Some(most.saturating_add(1))) > *most => (None, ""),
                Rule::Query(query) => (Some(query.clone()), "its query gives"),
                Rule::UniqueColumns(names) => {
                    let column =
                        |name: &String| Ok(table.require(name, &format!("check \"{}\"", check.name))?.column.clone());
                    let names = statements::names(&names.iter().map(column).collect::<Result<Vec<_>>>()?);
                    // As for a unique index, NULL equals nothing.
                    let repeated = format!(
                        "SELECT {names}, count(*) AS rows FROM {live} GROUP BY {names} HAVING count(*) > 1 AND num_nulls({names}) = 0"
                    );
                    (Some(repeated), "values would be repeated in")
                }
                _ => continue,
            };
            let Some(query) = query else {
                check.failed(run, format!("table \"{}\" would have {}", table.name, rows(count(None))), Vec::new())?;
                continue;
            };
            let weight = if matches!(check.rule, Rule::Query(_)) { "1" } else { "q.rows" };
            let found = format!(
                "SELECT sum({weight}) OVER () AS count, to_json(q.*)::text AS example FROM {} LIMIT {EXAMPLES}",
                statements::subquery(&query)
            );
            let found: Vec<Offending> = check.planned(sql(found))?.rows();
            if let Some(count) = found.first().map(|first| first.count) {
                check.failed(
                    run,
                    format!("{what} {}", rows(count)),
                    found.iter().map(|row| excerpt(&row.example)).collect(),
                )?;
            }
        }
        Ok(())
    }
}

#[derive(Deserialize)]
struct Offending {
    count: u64,
    example: String,
}
