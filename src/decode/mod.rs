//! The decode step: a source's rows, as values of the types that are wanted.

mod cells;
mod convert;
mod deliver;
mod gaps;
mod job;
mod jsonb;
mod names;
mod numeric;
mod survey;
mod transform;
mod typed;

use etl_fetch::value::{Spelling, Type};
use etl_fetch::{Error, Result};

use crate::pg::{Column, Val};
pub use cells::{CellFeed, Parts};
pub use convert::{kind_of, read_as, sql_type_of};
pub use names::Namer;
pub use survey::is_bad_file;
pub use transform::transformed;
pub use typed::SqlFeed;

/// Rows that can be read any number of times.
pub trait Feed {
    /// Unless the run is thorough, this may look at the first rows only. `read` then starts the run over at the first
    /// row that would have made a difference.
    fn shape(&mut self) -> Result<Shape>;
    fn read(&mut self, wanted: &[Wanted], sink: &mut dyn Sink) -> Result<()>;
}

pub trait Sink {
    /// Is shown some of the rows that come next, one after the other.
    fn look_ahead(&self, _rows: &[Val], _width: usize) {}
    fn accept(&mut self, row: &[Val], place: Place) -> Result<()>;
    /// `readable` is the row with NULL for what could not be read, if it has columns at all.
    fn reject(&mut self, reject: Reject, readable: Option<&[Val]>) -> Result<()>;
}

#[derive(Clone, Copy)]
pub struct Place {
    /// Which of the run's parts.
    pub part: u32,
    pub line: u64,
}

pub struct Reject {
    pub place: Place,
    pub error: Error,
    pub raw: String,
}

#[derive(Clone, Default)]
pub struct Shape {
    pub offers: Vec<Offer>,
    pub has_rows: bool,
    /// A guess; 0 if there is none.
    pub expected_rows: u64,
}

/// A column of the source.
#[derive(Clone)]
pub struct Offer {
    /// What a new column would be called.
    pub name: String,
    /// As the source spells it.
    pub spelled: String,
    pub offered: Offered,
    pub spelling: Spelling,
    pub sample: Option<String>,
    /// The parts with rows that do not have it, in order.
    pub lacking: Vec<u32>,
}

#[derive(Clone)]
pub enum Offered {
    /// `None` if every value is NULL.
    Inferred(Option<Type>),
    Known(Column),
}

/// A value of each row that the sink gets.
#[derive(Clone)]
pub struct Wanted {
    /// Which of the offers.
    pub offer: usize,
    pub column: Column,
    /// Whether pg_etl chose the type, and so would choose a wider one before it bent a value to fit.
    pub is_chosen: bool,
    /// Whether the type was chosen just now, for want of any value to go by.
    pub awaits_values: bool,
}

impl Offer {
    pub fn new(name: &str, spelled: &str, offered: Offered) -> Self {
        let (name, spelled, spelling) = (name.into(), spelled.into(), Spelling::default());
        Self { name, spelled, offered, spelling, sample: None, lacking: Vec::new() }
    }
}
