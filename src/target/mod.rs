//! The target: what it is like, making it fit the source, and which of its columns a run fills.

mod demands;
mod fit;
mod layout;
mod table;
pub mod types;

pub use demands::resolve_mode;
pub use fit::{Fit, fit, plan_columns};
pub use layout::{Layout, Role};
pub use table::{Stored, Table};
