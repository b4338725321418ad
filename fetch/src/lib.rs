//! Everything about sources that needs no PostgreSQL: listing, fetching, decoding and reading values.
//!
//! The extension runs this code on worker threads, and the loader runs it in its own process.

mod access;
pub mod api;
pub mod bridge;
pub mod cancel;
mod error;
pub mod format;
mod http;
mod location;
pub mod names;
pub mod postgres;
mod sink;
pub mod store;
mod tls;
pub mod tokens;
pub mod value;

pub use access::{Access, Connection};
pub use cancel::Cancel;
pub use error::{Error, Fault, Result, require};
pub use location::{Location, percent_decoded};
pub use sink::{Sink, pour};
