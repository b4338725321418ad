//! The rows that a run leaves out.

use std::collections::HashMap;

use etl_fetch::{Error, Result};

use crate::decode::Reject;
use crate::pg::{Block, Codec, Column, Spool, Val, oid};
use crate::run::Run;
use crate::statements::list;
use crate::target::Layout;

/// How many offending rows an error shows.
pub const EXAMPLES: usize = 3;

pub struct Rejects {
    /// File, line, reason and raw row.
    pub rows: Spool,
    /// Whether one of them could stand for any stored row.
    pub has_unreadable_key: bool,
    /// By part: those that count towards `max_rejects`.
    bad: HashMap<u32, u64>,
    total: u64,
    examples: Vec<String>,
}

impl Rejects {
    pub fn new() -> Self {
        let columns = [("file", oid::TEXT), ("line", oid::INT8), ("reason", oid::TEXT), ("raw", oid::TEXT)];
        let rows = Spool::with_memory(&columns.map(|(name, oid)| Column::new(name, oid)), 1 << 20);
        Self { rows, has_unreadable_key: false, bad: HashMap::new(), total: 0, examples: Vec::new() }
    }
}

impl Run<'_> {
    /// For a bad row. One too many is an error, or has its file set aside.
    pub fn reject(&self, reject: Reject) -> Result<()> {
        let (part, most) = (reject.place.part, self.spec.options.max_rejects);
        if self.is_blamed(part) {
            return Ok(());
        }
        let mut rejects = self.rejects.borrow_mut();
        *rejects.bad.entry(part).or_default() += 1;
        rejects.total += 1;
        if rejects.examples.len() < EXAMPLES {
            rejects.examples.push(reason(&reject.error));
        }
        if rejects.total <= most {
            drop(rejects);
            return {
                self.leave_out(&reject);
                Ok(())
            };
        }
        let too_many = Error {
            message: format!(
                "{} bad rows so far, more than max_rejects ({most}): {}",
                rejects.total, reject.error.message
            ),
            detail: Some(list(
                reject.error.detail.iter().cloned().chain(rejects.examples.iter().take(most as usize).cloned()),
                "\n",
            )),
            hint: Some("Correct the rows, or raise max_rejects.".into()),
            ..reject.error
        };
        rejects.total -= rejects.bad.remove(&part).unwrap_or_default();
        self.blame(part, if most == 0 { reject.error } else { too_many })
    }

    /// For a row that goes to `etl.rejects` however many do.
    pub fn leave_out(&self, reject: &Reject) {
        let mut row = Block::default();
        row.reset(4);
        if self.has_files() {
            row.set_text(0, &self.parts[reject.place.part as usize].name);
        }
        row.set(1, Val::word(reject.place.line as i64));
        row.set_text(2, &crate::pg::storable(&reason(&reject.error)));
        row.set_text(3, &crate::pg::storable(&reject.raw));
        self.rejects.borrow_mut().rows.push(row.vals());
        self.count(|counts| counts.rejected += 1);
    }
}

pub fn reason(error: &Error) -> String {
    list([Some(error.message.clone()), error.detail.clone()].into_iter().flatten(), ". ")
}

/// A row as a line of CSV.
pub fn raw<T: AsRef<str>>(values: impl Iterator<Item = Option<T>>) -> String {
    let field = |text: &str| match text.is_empty() || text.contains([',', '"', '\n', '\r']) {
        true => format!("\"{}\"", text.replace('"', "\"\"")),
        false => text.into(),
    };
    list(values.map(|value| value.map(|text| field(text.as_ref())).unwrap_or_default()), ",")
}

/// As `raw`, for the fields that the source filled.
pub fn raw_fields(layout: &Layout, row: &[Val]) -> String {
    raw(layout.wanted.iter().zip(row).map(|(wanted, val)| Codec::new(&wanted.column).output(*val)))
}
