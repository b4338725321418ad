//! Values of the type `etl.source`.

use etl_fetch::format::Format;
use etl_fetch::{Fault, Location, Result};
use serde::{Deserialize, Serialize};

use super::{Api, choices, require};
use crate::source::files::NameFormat;
use crate::source::upload;

choices! {
    Import { Incremental, All, Once }
    Pick { All, Newest, Oldest }
    BasedOn { Modified, Created, Name, Arrival }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Files(Files),
    Query(Query),
    Api(Api),
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Files {
    pub location: String,
    pub pattern: Option<String>,
    pub import: Import,
    pub pick: Pick,
    pub based_on: BasedOn,
    pub name_format: Option<String>,
    pub start: Option<String>,
    pub batch_size: Option<usize>,
    pub min_age: Option<String>,
    pub format: Option<Format>,
    pub connection: Option<String>,
    pub via_loader: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Query {
    pub query: String,
    pub cursor: Option<String>,
    pub import: Import,
    pub start: Option<String>,
    pub lookback: Option<String>,
    pub connection: Option<String>,
    pub via_loader: bool,
}

impl Source {
    /// From the text of an `etl.source`, or a plain location.
    pub fn from_text(text: &str) -> Result<Source> {
        match serde_json::from_str(text) {
            Ok(value @ serde_json::Value::Object(_)) => super::parse(value),
            _ => Ok(Source::Files(Files { location: text.into(), ..Files::default() })),
        }
    }

    pub fn import(&self) -> Import {
        match self {
            Source::Files(files) => files.import,
            Source::Query(Query { import: Import::Incremental, cursor: None, .. }) => Import::All,
            Source::Query(query) => query.import,
            Source::Api(api) => Source::Query(api.as_query()).import(),
        }
    }

    /// What decides which of its rows are new, unless it is files.
    pub fn query(&self) -> Option<Query> {
        match self {
            Source::Files(_) => None,
            Source::Query(query) => Some(query.clone()),
            Source::Api(api) => Some(api.as_query()),
        }
    }

    pub fn is_via_loader(&self) -> bool {
        matches!(self, Source::Files(Files { via_loader: true, .. }) | Source::Query(Query { via_loader: true, .. }))
    }

    /// For `etl.pipelines`, with no secret in it.
    pub fn shown(&self) -> Result<Source> {
        Ok(match self.clone() {
            Source::Files(files) => {
                Source::Files(Files { location: Location::parse(&files.location)?.to_string(), ..files })
            }
            Source::Api(api) => Source::Api(Api { app: api.app.shown(), ..api }),
            query => query,
        })
    }

    /// Looks at the value alone, not at what it names.
    pub fn validate(&self) -> Result<()> {
        match self {
            Source::Files(files) => files.validate(),
            Source::Api(api) => api.validate(),
            Source::Query(query) => require(&[
                (!query.query.trim().is_empty(), "query cannot be empty", "Give a SELECT."),
                (
                    !query.query.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.')),
                    "query must be a SELECT, not the name of a table",
                    "Put SELECT * FROM before it.",
                ),
                (
                    query.cursor.is_some() || query.start.is_none(),
                    "start needs a cursor",
                    "Name the column that grows as cursor.",
                ),
                (
                    query.cursor.is_some() || query.lookback.is_none(),
                    "lookback needs a cursor",
                    "Name the column that grows as cursor.",
                ),
                (
                    query.import == Import::Incremental || query.lookback.is_none(),
                    "lookback needs import => 'incremental'",
                    "Leave it out.",
                ),
            ]),
        }
    }
}

impl Files {
    pub fn pattern(&self) -> Result<Option<regex::Regex>> {
        self.pattern.as_deref().map(regex::Regex::new).transpose().map_err(|error| {
            let error = Fault::BadArgument.error("pattern is not a regular expression").detail(error.to_string());
            error.hint(r"It is not a glob: write '\.csv$' for '*.csv'.")
        })
    }

    fn validate(&self) -> Result<()> {
        let location = Location::parse(&self.location)?;
        let is_relative = matches!(&location, Location::Path(path) if path.is_relative());
        require(&[
            (
                !location.is_database(),
                "a database has no files to read",
                "Use etl.query('SELECT ...', connection => 'name'), with a connection that has this url.",
            ),
            (
                !is_relative || upload::name_in(&self.location).is_some(),
                "location must be an absolute path or a URL",
                "The server reads it. For a file on another machine, use etl-loader load; for a SELECT, etl.query.",
            ),
            (
                !self.via_loader || self.connection.is_none(),
                "files that come via_loader cannot have a connection",
                "The loader signs in with its own --secrets.",
            ),
            (self.batch_size != Some(0), "batch_size must be at least 1", "Leave it out to take every file."),
            (
                self.batch_size.is_none() || self.pick == Pick::All,
                "batch_size needs pick => 'all'",
                "The others take one file.",
            ),
            (
                self.batch_size.is_none() || self.import == Import::Incremental,
                "batch_size needs import => 'incremental'",
                "Otherwise every run would take the same files, and never a complete snapshot.",
            ),
            (
                self.based_on == BasedOn::Name || self.name_format.is_none(),
                "name_format needs based_on => 'name'",
                "Set both.",
            ),
        ])?;
        self.pattern()?;
        NameFormat::new(self.name_format.as_deref())?;
        self.format.as_ref().map_or(Ok(()), Format::validate)
    }
}
