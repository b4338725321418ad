//! Throwaway clusters and servers for the tests and the benchmark. Every helper panics when it fails.
//!
//! ```no_run
//! use pg_test::Db;
//!
//! let db = Db::new();
//! let file = db.folder().write("leads.csv", "id,name\n1,Alice\n2,\n");
//! db.run(format!("SELECT etl.load('{file}', 'leads', key => '{{id}}')"));
//! assert_eq!(db.table("leads"), ["1|Alice", "2|NULL"]);
//! db.error("SELECT etl.reload('nope')").is("42704").says(&["nope"]);
//! ```

#![expect(clippy::result_large_err, reason = "a failure is for reading, and none is on a hot path")]

mod cluster;
mod db;
mod failure;
mod folder;
mod http;
pub mod stores;

pub use cluster::{Cluster, built};
pub use db::{Db, Pending, eventually, quote};
pub use failure::Failure;
pub use fastrand::Rng;
pub use folder::Folder;
pub use http::{Http, Reply, Request};
