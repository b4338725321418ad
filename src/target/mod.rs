//! The target: what it is like, making it fit the source, and which of its columns a run fills.

mod fit;
mod layout;
mod table;
pub mod types;

pub use fit::{Fit, fit, plan_columns};
pub use layout::{Layout, Role, resolve_mode};
pub use table::{Stored, Table};
