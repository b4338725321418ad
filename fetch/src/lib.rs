//! Everything about sources that needs no PostgreSQL: listing, fetching, decoding and reading values.
//!
//! The extension runs this code on worker threads, and the loader runs it in its own process.

pub mod error;
pub mod format;
pub mod value;

pub use error::{Error, Fault, Result};
