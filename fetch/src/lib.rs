//! Everything about sources that needs no PostgreSQL: listing, fetching, decoding and reading values.
//!
//! The extension runs this code on worker threads, and the loader runs it in its own process.

pub mod api;
pub mod bridge;
pub mod cancel;
pub mod error;
pub mod format;
pub mod http;
mod location;
pub mod names;
pub mod postgres;
pub mod store;
pub mod value;

pub use cancel::Cancel;
pub use error::{Error, Fault, Result};
pub use location::Location;
