//! The stored rows that a batch stands for: those that go if it does not have them.

use crate::pg::{Spool, Sql, sql};

pub struct Scope {
    /// On `t`. It may use the range as `$1` and `$2`, and the spool `scope`.
    pub condition: String,
    pub range: [Option<String>; 2],
    pub values: Option<Spool>,
}

impl Scope {
    pub fn whole_table() -> Self {
        Self { condition: "true".into(), range: [None, None], values: None }
    }

    pub fn query(&self, text: String) -> Sql<'_> {
        let query = sql(text).arg(&self.range[0]).arg(&self.range[1]);
        match &self.values {
            Some(values) => query.with("scope", values),
            None => query,
        }
    }
}
