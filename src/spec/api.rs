//! A source that is an API, or a preset for one.

use etl_fetch::Result;
use etl_fetch::api::App;
use serde::{Deserialize, Serialize};

use super::{Import, Query, Source, require};
use crate::source::query::CursorFormat;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Api {
    pub app: App,
    pub cursor: Option<String>,
    pub cursor_format: Option<String>,
    #[serde(default)]
    pub import: Import,
    pub start: Option<String>,
    pub lookback: Option<String>,
    pub connection: Option<String>,
}

impl Api {
    /// The arguments that are not the app's own.
    pub const ARGUMENTS: [&str; 6] = ["cursor", "cursor_format", "import", "start", "lookback", "connection"];

    /// Once its records are fetched, what is new among them is decided as for this query.
    pub fn as_query(&self) -> Query {
        let Api { cursor, import, start, lookback, .. } = self.clone();
        Query { query: "SELECT * FROM fetched".into(), cursor, import, start, lookback, ..Query::default() }
    }

    pub fn validate(&self) -> Result<()> {
        let reader = self.app.reader();
        require(&[
            (
                self.connection.is_some() || reader.url().is_some(),
                "connection cannot be NULL",
                "Name the one that has the app's url and your credentials.",
            ),
            (
                self.cursor.is_some() || self.cursor_format.is_none(),
                "cursor_format needs a cursor",
                "Name the member of a record that grows as cursor.",
            ),
        ])?;
        CursorFormat::of(self)?;
        reader.validate(self.cursor.as_deref())?;
        Source::Query(self.as_query()).validate()
    }
}
