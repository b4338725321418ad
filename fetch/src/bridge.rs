//! What a run and a loader say to each other. The run decides what it needs, and asks; the loader only answers.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::store::Entry;
use crate::{Fault, Location, Result};

/// What all questions of one run are about.
#[derive(Clone, Serialize, Deserialize)]
pub struct Call {
    pub pipeline: String,
    /// `None` for a query that names no connection.
    pub location: Option<String>,
    pub timezone: String,
    /// How long the source may stay silent.
    pub timeout: Duration,
    pub max_row_bytes: usize,
    pub parallel_downloads: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Question {
    List,
    /// The bytes of a file that was listed with `tag`, unless it has the tag `unless`.
    Open {
        path: String,
        tag: Option<String>,
        unless: Option<String>,
    },
    /// The names and types of a query's columns.
    Columns(String),
    /// The first column of each of a query's rows.
    Texts(String),
    /// A query's rows as COPY writes them, in pieces of whole lines.
    Copy(String),
}

/// It comes after the bytes that belong to it, and says that they are all there.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Listed { is_folder: bool, has_created_time: bool, files: Vec<Entry> },
    Opened(Entry),
    Unchanged,
    Columns(Vec<(String, String)>),
    Texts(Vec<String>),
    Copied,
}

/// An answer with the number of bytes that went before it, or why there is none.
pub type Reply = Result<(Answer, u64)>;

impl Call {
    /// Which of the locations that a loader may read the call is for: the longest that it is under.
    pub fn among<'a>(&self, allowed: impl IntoIterator<Item = &'a Location>) -> Result<&'a Location> {
        let Some(text) = &self.location else {
            return match allowed.into_iter().filter(|root| root.is_database()).collect::<Vec<_>>()[..] {
                [only] => Ok(only),
                [] => Err(Fault::Denied
                    .error("the loader may not read any database")
                    .hint("Start it with --allow postgresql://host:5432/database.")),
                _ => Err(self.which_database()),
            };
        };
        let location = Location::parse(text)?;
        let roots = allowed.into_iter().filter(|root| location.is_under(root));
        roots.max_by_key(|root| root.to_string().len()).ok_or_else(|| {
            Fault::Denied
                .error(format!("the loader may not read \"{location}\""))
                .hint("If it should, start it with --allow and that location.")
        })
    }

    pub fn which_database(&self) -> crate::Error {
        Fault::Ambiguous
            .error(format!("cannot tell which database pipeline \"{}\" is to read", self.pipeline))
            .detail("Its query names no connection, and loaders offer several.")
            .hint("Give etl.query a connection, such as 'postgresql://host:5432/database'.")
    }
}
