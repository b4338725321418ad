//! Formats: each decodes the bytes of a file into batches of rows.

mod batch;

pub use batch::{BadRecord, Batch, Cell, Kind};
