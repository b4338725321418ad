//! Runs that start by themselves. `dispatch` finds what is due and starts a `worker` for each; `pg_cron` has it called.

mod dispatch;
mod line;
pub mod pg_cron;
mod worker;

use serde::{Deserialize, Serialize};

use crate::spec::choices;
pub use dispatch::run_due;
pub use line::Line;
pub use worker::{Errand, work};

choices! {
    Missed { CatchUp, Skip }
}
