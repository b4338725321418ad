//! Makes a row of each object, and a column of each name that any of them has.

use std::collections::HashMap;

use super::scan::Token;
use crate::format::batch::{Batcher, Span};
use crate::format::{Decoding, Emit, Kind, excerpt};
use crate::{Fault, Result};

pub(super) struct Records<'a> {
    pub out: Batcher<'a>,
    how: &'a Decoding<'a>,
    names: Vec<String>,
    numbers: HashMap<String, usize>,
    /// The column of each member of the latest record, which the next will most likely share.
    order: Vec<usize>,
    /// The record in which each column was last seen.
    seen: Vec<u64>,
    count: u64,
}

impl<'a> Records<'a> {
    pub fn new(how: &'a Decoding, emit: Emit<'a>) -> Self {
        let out = Batcher::new(emit);
        Records { out, how, names: vec![], numbers: HashMap::new(), order: vec![], seen: vec![], count: 0 }
    }

    /// `members` lie in `record`.
    #[inline]
    pub fn add(&mut self, record: &str, members: &[(Token, Token)], line: u64) -> Result<()> {
        const UNFIT: &str = "has \\u0000 or half a surrogate pair, which text cannot hold";
        if members.is_empty() {
            return Ok(());
        }
        self.count += 1;
        self.order.resize(self.order.len().max(members.len()), 0);
        for (at, (key, _)) in members.iter().enumerate() {
            let Some(name) = key.string(record) else { return self.reject(record, line, UNFIT) };
            if self.names.get(self.order[at]).is_none_or(|likely| *likely != name) {
                self.order[at] = self.number(&name)?;
            }
            if std::mem::replace(&mut self.seen[self.order[at]], self.count) == self.count {
                return self.reject(record, line, &format!("has the name \"{}\" twice", excerpt(&name)));
            }
        }
        if self.names.len() > self.out.batch.columns.len() {
            self.out.set_columns(self.names.as_slice().into())?;
        }
        let batch = &mut self.out.batch;
        let (base, first) = (batch.text.len(), batch.cells.len());
        batch.text.push_str(record);
        batch.cells.resize(first + self.names.len(), Span::NULL);
        for ((_, value), column) in members.iter().zip(&self.order) {
            let Span { start, end, kind } = value.span;
            batch.cells[first + column] = Span::new(base + start as usize, base + end as usize, kind);
            if value.escaped {
                let start = batch.text.len();
                if value.unescape(record, &mut batch.text).is_none() {
                    batch.text.truncate(base);
                    batch.cells.truncate(first);
                    return self.reject(record, line, UNFIT);
                }
                batch.cells[first + column] = Span::new(start, batch.text.len(), Kind::Text);
            }
        }
        self.out.end_row(line)
    }

    fn number(&mut self, name: &str) -> Result<usize> {
        if let Some(number) = self.numbers.get(name) {
            return Ok(*number);
        }
        if self.names.len() >= self.how.limits.columns {
            return Err(self.how.too_many_columns());
        }
        self.how.may_name(name)?;
        self.numbers.insert(name.to_owned(), self.names.len());
        self.names.push(name.to_owned());
        self.seen.push(0);
        Ok(self.names.len() - 1)
    }

    #[cold]
    pub fn reject(&mut self, record: &str, line: u64, fault: &str) -> Result<()> {
        let error = Fault::BadRow
            .error(format!("the record on line {line} of file \"{}\" {fault}", self.how.name))
            .detail(format!("{} has: {}", self.how.at(line), excerpt(record)))
            .hint("Make each record one JSON object, such as {\"id\": 1}, with each name once and whole characters.");
        self.out.reject(line, error, record)
    }
}
