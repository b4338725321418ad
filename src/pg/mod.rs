//! PostgreSQL's C interface behind safe types. All of the extension's `unsafe` is in this module.
//!
//! PostgreSQL's errors arrive as panics. A type here that holds memory or a file leaves it to the aborting
//! (sub)transaction when it is dropped by one, and so must not outlive the [`attempt`] in which it was made.
#![allow(unsafe_code)]

mod call;
mod detached;
mod direct;
mod error;
mod held;
mod memory;
mod row_hash;
mod session;
mod shipped;
mod spool;
mod sql;
mod temp_file;
mod type_hash;
mod types;
mod value;
mod versions;
mod wal;
mod worker;

pub use call::Call;
pub use detached::{Detached, Job, Will, run_detached, run_detached_in, transaction, wait_for_workers};
pub use direct::{DirectInsert, DirectUpdate, LookUp, Router};
pub use error::{attempt, notice, storable, warn};
pub use held::Held;
pub use session::*;
pub use spool::{Numbers, Spool};
pub use sql::{Sql, sql};
pub use temp_file::TempFile;
pub use type_hash::TypeHash;
pub use types::{Codec, Column, column_number, oid, quote_if_needed};
pub use value::{Block, Val, is_utf8_database, recycle};
pub use worker::{Worker, leave_to_backend, offload};

/// Takes one row, whose values last for that call only.
pub type RowSink<'a> = &'a mut dyn FnMut(&[Val]) -> etl_fetch::Result<()>;

/// A sink from a function that cannot fail.
pub fn infallible(mut take: impl FnMut(&[Val])) -> impl FnMut(&[Val]) -> etl_fetch::Result<()> {
    move |row| {
        take(row);
        Ok(())
    }
}
