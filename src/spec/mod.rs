//! What a run is asked to do. Pipelines store `Source` and `Options` as JSON, so names and spellings here are for good.

mod api;
mod options;
mod source;

use std::collections::BTreeMap;

use etl_fetch::value::Spelling;
use etl_fetch::{Fault, Result};
use pgrx::pg_sys::Oid;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use api::Api;
pub use etl_fetch::require;
pub use options::*;
pub use source::*;

pub struct Spec {
    /// `None` for a load with no pipeline.
    pub pipeline: Option<PipelineId>,
    pub owner: Oid,
    /// `None` leaves the caller's.
    pub search_path: Option<String>,
    pub source: Source,
    pub target: TableName,
    pub options: Options,
    pub learned: Learned,
}

#[derive(Clone, Default, Deserialize)]
pub struct PipelineId {
    pub id: i64,
    pub name: String,
    /// False before the target exists, and after it was dropped.
    pub has_target: bool,
    /// Whether what it remembers of its source is about a table that is gone.
    pub has_lost_target: bool,
}

impl Spec {
    /// With no pipeline, and the caller's rights.
    pub fn new(source: Source, target: TableName, options: Options) -> Self {
        let owner = crate::pg::current_role();
        Self { pipeline: None, owner, search_path: None, source, target, options, learned: Learned::default() }
    }

    /// For a run that has no source.
    pub fn for_table(target: TableName) -> Self {
        Self::new(Source::Query(Query::default()), target, Options::default())
    }

    pub fn pipeline_id(&self) -> Option<i64> {
        self.pipeline.as_ref().map(|pipeline| pipeline.id)
    }

    /// Whether the pipeline applies the same source rows again and again.
    pub fn repeats_rows(&self) -> bool {
        self.pipeline.is_some()
            && (self.source.import() != Import::Incremental || self.options.on_empty == OnEmpty::Reuse)
    }

    /// Whether a copy of the last fetch is kept.
    pub fn keeps_fetch(&self) -> bool {
        self.pipeline.is_some() && (self.source.import() == Import::Once || self.options.on_empty == OnEmpty::Reuse)
    }
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

/// What earlier runs found out about the source.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Learned {
    /// By `match_key` of the column.
    pub spellings: BTreeMap<String, Spelling>,
    /// The columns of a transform's `incoming`.
    pub incoming: Vec<SeenColumn>,
    /// Whether the source has ever had the column that `delete_marker` names.
    pub has_seen_marker: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct SeenColumn {
    pub name: String,
    /// `None` while it has had no value.
    pub sql_type: Option<String>,
}

/// What one call adds to the spec.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Request {
    pub since: Option<String>,
    pub until: Option<String>,
    pub force: bool,
    pub dry_run: bool,
    pub trigger: Trigger,
    /// In a window of a backfill.
    #[serde(skip)]
    pub shelf: Option<std::rc::Rc<crate::source::files::Shelf>>,
    /// Whether the transaction is the run's own, and commits even if the run fails.
    #[serde(skip)]
    pub is_unattended: bool,
}

impl Request {
    pub fn is_ranged(&self) -> bool {
        self.since.is_some() || self.until.is_some()
    }

    /// A refusal that `force => true` lifts. `way_out` completes "Or ...".
    pub fn guard(&self, message: String, detail: String, way_out: &str) -> Result<()> {
        let hint = format!("If that is meant, run once with force => true. Or {way_out}.");
        if self.force { Ok(()) } else { Err(Fault::Guarded.error(message).detail(detail).hint(hint)) }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Trigger {
    #[default]
    Manual,
    Undo,
    Backfill,
    Schedule,
    Chain,
    Retry,
}

/// Names the argument that is wrong.
pub fn parse<T: DeserializeOwned>(value: serde_json::Value) -> Result<T> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let (path, cause) = (error.path().to_string(), error.inner().to_string().replace('`', "'"));
        match cause.strip_prefix("missing field ").filter(|_| path == ".") {
            Some(name) => Fault::BadArgument.error(format!("{} cannot be NULL", name.trim_matches('\''))),
            None if path == "." => Fault::BadArgument.error(format!("invalid argument: {cause}")),
            None => {
                Fault::BadArgument.error(format!("invalid {path}: {}", cause.replace("unknown variant", "there is no")))
            }
        }
    })
}

/// Declares enums whose values are spelled in snake_case, the first being the default.
macro_rules! choices {
    ($($(#[$about:meta])* $name:ident { $first:ident $(, $other:ident)* })*) => {$(
        $(#[$about])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { #[default] $first $(, $other)* }
    )*};
}
pub(crate) use choices;

/// A choice as users spell it.
pub fn spelled(choice: impl Serialize) -> String {
    serde_json::to_value(choice).ok().and_then(|value| value.as_str().map(String::from)).expect("a choice")
}
