//! Rows as bytes that stay readable after a dump, a restore or an upgrade, and on another server.
//!
//! A piece is its length as four bytes, and then an LZ4 block of values, row after row. A value is 0 for NULL; or 1 and
//! eight bytes; or 2, a length as four bytes, and that many bytes; or, in the second row of an update, 3 for
//! the value that the first row has. All numbers are little-endian. Types whose stored form
//! holds no OID and no text are kept in that form; all others as their text, in UTF-8.

use std::sync::Arc;

use etl_fetch::{Fault, Result};
use lz4_flex::block::{compress_prepend_size, decompress_into, uncompressed_size};

use crate::pg::{self, Block, Codec, Column, RowSink, Val, Worker, oid};

const PIECE: usize = 1 << 20;
/// A piece ends with a whole row before and after, and PostgreSQL has no row of a gigabyte in memory.
const MOST_BYTES: usize = PIECE + (2 << 30);

enum Form {
    Word,
    Fixed,
    Varlena,
    Text,
    Other(Codec),
}

/// If `is_checkable`, a value is left in its stored form only where `is_valid` can tell a forged one.
fn forms(columns: &[Column], is_checkable: bool) -> Vec<Form> {
    let form = |column: &Column| match column.oid {
        oid::NUMERIC | oid::JSON if is_checkable => Form::Other(Codec::new(column)),
        oid::BOOL
        | oid::INT2
        | oid::INT4
        | oid::INT8
        | oid::FLOAT4
        | oid::FLOAT8
        | oid::MONEY
        | oid::DATE
        | oid::TIME
        | oid::TIMESTAMP
        | oid::TIMESTAMPTZ => Form::Word,
        oid::UUID => Form::Fixed,
        oid::NUMERIC | oid::BYTEA => Form::Varlena,
        oid::TEXT | oid::VARCHAR | oid::BPCHAR | oid::JSON => Form::Text,
        _ => Form::Other(Codec::new(column)),
    };
    columns.iter().map(form).collect()
}

/// The bounds are PostgreSQL's, in days or microseconds since 2000. The least and greatest numbers stand for infinity.
fn is_valid(column: &Column, val: Val) -> bool {
    match column.oid {
        _ if column.typmod != -1 => false,
        _ if val.is_null() => true,
        oid::BOOL => matches!(val.int(), 0 | 1),
        oid::DATE => matches!(i32::try_from(val.int()), Ok(i32::MIN | -2_451_545..2_145_031_949 | i32::MAX)),
        oid::TIME => matches!(val.int(), 0..=86_400_000_000),
        oid::TIMESTAMP | oid::TIMESTAMPTZ => {
            matches!(val.int(), i64::MIN | -211_813_488_000_000_000..9_223_371_331_200_000_000 | i64::MAX)
        }
        oid::UUID => val.size() == 16,
        oid::TEXT | oid::VARCHAR | oid::BPCHAR => val.is_valid_text(),
        _ => true,
    }
}

pub struct Packer<F> {
    forms: Vec<Form>,
    is_utf8: bool,
    bytes: Vec<u8>,
    /// Gives the piece before, which a thread compresses meanwhile.
    earlier: Option<Box<dyn FnOnce() -> Vec<u8>>>,
    store: F,
}

impl<F: FnMut(&[u8])> Packer<F> {
    pub fn new(columns: &[Column], store: F) -> Self {
        Self::with_forms(forms(columns, false), store)
    }

    /// For `Unpacker::checking`.
    pub fn checkable(columns: &[Column], store: F) -> Self {
        Self::with_forms(forms(columns, true), store)
    }

    fn with_forms(forms: Vec<Form>, store: F) -> Self {
        Self { forms, is_utf8: pg::is_utf8_database(), bytes: Vec::new(), earlier: None, store }
    }

    /// One row, or several that are to stay in one piece.
    #[inline]
    pub fn push(&mut self, rows: &[Val]) {
        for (at, (val, form)) in rows.iter().zip(self.forms.iter().cycle()).enumerate() {
            let mut add = |bytes: &[u8]| {
                self.bytes.push(2);
                self.bytes.extend_from_slice(&(bytes.len() as u32).to_le_bytes());
                self.bytes.extend_from_slice(bytes);
            };
            match form {
                _ if val.is_null() => self.bytes.push(0),
                _ if at.checked_sub(self.forms.len()).is_some_and(|above| val.is_same(rows[above])) => {
                    self.bytes.push(3)
                }
                Form::Word => {
                    self.bytes.push(1);
                    self.bytes.extend_from_slice(&val.int().to_le_bytes());
                }
                Form::Text if !self.is_utf8 => add(val.text().unwrap_or_default().as_bytes()),
                Form::Other(codec) => add(codec.output(*val).unwrap_or_default().as_bytes()),
                _ => add(val.bytes()),
            }
        }
        if self.bytes.len() >= PIECE {
            self.flush();
        }
    }

    fn flush(&mut self) {
        let bytes = Arc::new(std::mem::replace(&mut self.bytes, Vec::with_capacity(PIECE + PIECE / 8)));
        let theirs = bytes.clone();
        let worker = Worker::start(1, move |hand_over, _| hand_over(compress_prepend_size(&theirs)));
        let piece = move || worker.and_then(|worker| worker.next()).ok().flatten();
        let earlier = self.earlier.replace(Box::new(move || piece().unwrap_or_else(|| compress_prepend_size(&bytes))));
        earlier.into_iter().for_each(|piece| (self.store)(&piece()));
    }

    pub fn finish(mut self) {
        self.earlier.into_iter().for_each(|piece| (self.store)(&piece()));
        if !self.bytes.is_empty() {
            (self.store)(&compress_prepend_size(&self.bytes));
        }
    }
}

pub struct Unpacker {
    forms: Vec<Form>,
    /// Empty if the bytes are trusted.
    checked: Vec<Column>,
}

impl Unpacker {
    pub fn new(columns: &[Column]) -> Self {
        Self { forms: forms(columns, false), checked: Vec::new() }
    }

    /// For bytes that anyone may have made.
    pub fn checking(columns: &[Column]) -> Self {
        Self { forms: forms(columns, true), checked: columns.to_vec() }
    }

    /// Gives `together` rows at a time, as one.
    pub fn each(&self, piece: &[u8], together: usize, sink: RowSink) -> Result<()> {
        let damaged = || Fault::Postgres(*b"XX001").error("packed rows of pg_etl are damaged");
        let bytes = decompress(piece).ok_or_else(damaged)?;
        let (mut rest, mut row, width) = (&bytes[..], Block::default(), self.forms.len());
        while !rest.is_empty() {
            pg::check_for_interrupts();
            row.reset(width * together);
            for (at, form) in self.forms.iter().cycle().take(width * together).enumerate() {
                rest = match (rest, at.checked_sub(width)) {
                    ([3, rest @ ..], Some(above)) => {
                        row.repeat(above, at);
                        rest
                    }
                    _ => read_value(rest, form, &mut row, at).ok_or_else(damaged)?,
                };
            }
            if !self.checked.iter().zip(row.vals()).all(|(column, &val)| is_valid(column, val)) {
                return Err(damaged());
            }
            sink(row.vals())?;
        }
        Ok(())
    }
}

/// The size that a piece claims is not taken on trust: LZ4 makes nothing more than 255 times smaller, and an allocation that
/// fails would end the process.
fn decompress(piece: &[u8]) -> Option<Vec<u8>> {
    let (size, block) = uncompressed_size(piece).ok().filter(|(size, _)| *size <= MOST_BYTES.min(piece.len() * 255))?;
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(size).ok()?;
    bytes.resize(size, 0);
    (decompress_into(block, &mut bytes).ok()? == size).then_some(bytes)
}

fn read_value<'a>(bytes: &'a [u8], form: &Form, row: &mut Block, at: usize) -> Option<&'a [u8]> {
    match (bytes.split_first()?, form) {
        ((0, rest), _) => Some(rest),
        ((1, rest), Form::Word) => {
            let (word, rest) = rest.split_first_chunk()?;
            row.set(at, Val::word(i64::from_le_bytes(*word)));
            Some(rest)
        }
        ((2, rest), _) => {
            let (length, rest) = rest.split_first_chunk()?;
            let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            match form {
                Form::Word => return None,
                Form::Fixed => row.set_fixed(at, value),
                Form::Varlena => row.set_varlena(at, value),
                Form::Text if pg::is_utf8_database() => row.set_varlena(at, value),
                Form::Text => row.set_text(at, str::from_utf8(value).ok()?),
                Form::Other(codec) => codec.input(Some(str::from_utf8(value).ok()?), row, at),
            }
            Some(rest)
        }
        _ => None,
    }
}
