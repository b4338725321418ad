//! A column that a file lacks is NULL in a transform's `incoming`, and that NULL must not replace a stored value.
//!
//! The planner tells which outputs it reaches: with a constant in the column's place, they fold to a constant too.

use std::cell::RefCell;
use std::collections::BTreeMap;

use etl_fetch::Result;
use etl_fetch::names::match_key;
use regex::Regex;

use super::Shape;
use crate::pg::{self, Column, Val, sql};
use crate::run::Run;
use crate::statements::{column_definition, list, quoted, subquery};

/// Takes the place of the rows in a plan.
const STAND_IN: &str = "json_to_record";

/// Parts that lack the same columns of `incoming`, of which the transform uses some.
struct Gap {
    parts: Vec<u32>,
    inputs: Vec<usize>,
    /// The outputs that are sure to be NULL for that reason.
    outputs: Vec<usize>,
}

#[derive(Clone, Copy, Default)]
struct Seen {
    null: bool,
    value: bool,
}

pub struct Gaps<'a> {
    run: &'a Run<'a>,
    transform: &'a str,
    inputs: &'a [Column],
    outputs: &'a [Column],
    /// Whether each row of the result says which part it is from.
    is_traced: bool,
    /// Whether, besides, it is made of that one row of `incoming` alone.
    is_row_wise: bool,
    gaps: Vec<Gap>,
    /// For each part, and each output.
    seen: RefCell<BTreeMap<u32, Vec<Seen>>>,
}

impl<'a> Gaps<'a> {
    /// The first `width` of `inputs` are the source's.
    pub fn find(
        run: &'a Run<'a>,
        shape: &Shape,
        transform: &'a str,
        (inputs, width): (&'a [Column], usize),
        outputs: &'a [Column],
        is_traced: bool,
    ) -> Result<Self> {
        let offer = |input: &Column| shape.offers.iter().find(|offer| match_key(&offer.name) == match_key(&input.name));
        let offers: Vec<_> = inputs[..width].iter().map(offer).collect();
        let mut lacking: BTreeMap<Vec<usize>, Vec<u32>> = BTreeMap::new();
        for part in 0..run.parts.len().max(1) as u32 {
            let lacks = |&at: &usize| offers[at].is_none_or(|offer| offer.lacking.binary_search(&part).is_ok());
            lacking.entry((0..width).filter(lacks).collect()).or_default().push(part);
        }
        let is_traced = is_traced || lacking.len() == 1;
        let mut all = Self {
            run,
            transform,
            inputs,
            outputs,
            is_traced,
            is_row_wise: false,
            gaps: Vec::new(),
            seen: RefCell::default(),
        };
        lacking.remove(&Vec::new());
        if lacking.is_empty() || !shape.has_rows {
            return Ok(all);
        }
        let whole = all.plan("*", &[])?.unwrap_or_default();
        // Where `incoming` is read twice, a row may get its value from another file.
        let is_own = whole.matches(&format!("\"Function Name\": \"{STAND_IN}\"")).count() <= 1;
        all.is_row_wise = is_traced && is_own && !whole.contains("WindowAgg") && !whole.contains("\"Aggregate\"");
        let always = null_outputs(&whole);
        for (inputs, parts) in lacking {
            let plan = all.plan("*", &inputs)?.unwrap_or_default();
            if plan != whole {
                let is_sure = is_traced && is_own || parts.len() >= run.parts.len();
                let outputs = null_outputs(&plan).into_iter().filter(|at| is_sure && !always.contains(at)).collect();
                all.gaps.push(Gap { parts, inputs, outputs });
            }
        }
        Ok(all)
    }

    /// The parts that have no value for an output.
    pub fn lacking(&self, output: usize) -> Vec<u32> {
        let gaps = self.gaps.iter().filter(|gap| gap.outputs.contains(&output));
        let mut parts: Vec<_> = gaps.flat_map(|gap| &gap.parts).copied().collect();
        parts.sort_unstable();
        parts
    }

    /// Is shown each row of the result.
    #[inline]
    pub fn observe(&self, row: &[Val], part: u32) {
        if !self.gaps.is_empty() {
            let mut seen = self.seen.borrow_mut();
            let seen = seen.entry(part).or_insert_with(|| vec![Seen::default(); row.len()]);
            for (seen, val) in seen.iter_mut().zip(row) {
                *if val.is_null() { &mut seen.null } else { &mut seen.value } = true;
            }
        }
    }

    /// Refuses the NULLs that may come from a gap by a way that the planner does not fold, such as an aggregate.
    pub fn guard(&self) -> Result<()> {
        let seen = self.seen.borrow();
        for gap in &self.gaps {
            let is_suspect = |&at: &usize| {
                let mut parts =
                    seen.iter().filter(|(part, _)| !self.is_traced || gap.parts.binary_search(part).is_ok());
                !gap.outputs.contains(&at)
                    && parts.any(|(_, seen)| seen[at].null && !(self.is_row_wise && seen[at].value))
            };
            for at in (0..self.outputs.len()).filter(is_suspect) {
                // A join on NULL leaves a filter that is never true.
                let traces = |plan: String| plan.matches("NULL::").count() + plan.matches("One-Time Filter").count();
                let traces =
                    |nulls: &[usize]| self.plan(&format!("c{at}"), nulls).map(|plan| plan.map_or(usize::MAX, traces));
                if traces(&gap.inputs)? > traces(&[])? {
                    let lacked = list(gap.inputs.iter().map(|&at| format!("\"{}\"", self.inputs[at].name)), ", ");
                    self.run.request.guard(
                        format!(
                            "the transform gives NULL for \"{}\" where the source lacks a column, which may replace stored values",
                            self.outputs[at].name
                        ),
                        format!("{} has no {lacked}.", self.run.whose(gap.parts[0])),
                        "correct the source, name the column's other spelling in columns, or give it a value with coalesce",
                    )?;
                }
            }
        }
        Ok(())
    }

    /// For some of the outputs, which are named `c0`, `c1` and so on, if the inputs `nulls` are NULL. `None` if the planner
    /// fails on a value that it folds, and that no row need ever reach.
    fn plan(&self, outputs: &str, nulls: &[usize]) -> Result<Option<String>> {
        let input = |(at, column): (usize, &Column)| match nulls.contains(&at) {
            true => format!("NULL::{} AS {}", column.base().type_name(), quoted(&column.name)),
            false => quoted(&column.name),
        };
        let explain = format!(
            "EXPLAIN (VERBOSE, COSTS OFF, FORMAT JSON) WITH incoming AS NOT MATERIALIZED \
             (SELECT {} FROM pg_catalog.{STAND_IN}('{{}}') incoming({})) SELECT {outputs} FROM {}({})",
            list(self.inputs.iter().enumerate().map(input), ", "),
            list(self.inputs.iter().map(|column| column_definition(&column.base())), ", "),
            subquery(self.transform),
            list((0..self.outputs.len()).map(|at| format!("c{at}")), ", "),
        );
        let mut plan = String::new();
        match pg::attempt(|| Ok(sql(explain).for_each(|row| plan.push_str(&row[0].text().unwrap_or_default())))) {
            Err(error) if error.fault.is_about_a_row() => Ok(None),
            outcome => outcome.map(|_| Some(plan)),
        }
    }
}

/// Which outputs of a plan are the constant NULL.
fn null_outputs(plan: &str) -> Vec<usize> {
    let is_null = Regex::new(r#"^\(*NULL::("[^"]*"|[a-z0-9_ .,()\[\]])+$"#).expect("valid");
    let plan: serde_json::Value = serde_json::from_str(plan).unwrap_or_default();
    let outputs = plan[0]["Plan"]["Output"].as_array().into_iter().flatten().enumerate();
    outputs.filter(|(_, output)| output.as_str().is_some_and(|text| is_null.is_match(text))).map(|(at, _)| at).collect()
}
