//! From the names in a source to the names of offers, through the pipeline's `columns`.

use std::collections::HashMap;

use etl_fetch::names::{match_key, snake_case};
use etl_fetch::{Fault, Result};

use crate::spec::Options;

/// Where an offer's values are in a source's row.
#[derive(Clone)]
pub struct Origin {
    pub name: String,
    pub key: String,
    pub column: usize,
    /// For a value inside a nested one.
    pub path: Option<String>,
}

/// The declared columns, each with the names that it may come from.
#[derive(Clone, Default)]
pub struct Namer(Vec<(String, Vec<String>)>);

impl Namer {
    pub fn new(options: &Options) -> Self {
        let from = |name: &String, from: &[String]| if from.is_empty() { vec![name.clone()] } else { from.to_vec() };
        Self(options.columns.iter().map(|(name, declared)| (name.clone(), from(name, &declared.from))).collect())
    }

    pub fn declared_sources(&self) -> impl Iterator<Item = &String> {
        self.0.iter().flat_map(|(_, from)| from)
    }

    /// `whose` starts a sentence, as in `File "a.csv"`.
    pub fn origins(&self, names: &[String], whose: &str) -> Result<Vec<Origin>> {
        let mut origins = Vec::new();
        for (column, spelled) in names.iter().enumerate() {
            let (key, before) = (match_key(spelled), origins.len());
            for (name, from) in &self.0 {
                let origin = |path| Origin { name: name.clone(), key: match_key(name), column, path };
                let inside = |from: &String| {
                    let dot = from.match_indices('.').map(|(at, _)| at).find(|&at| match_key(&from[..at]) == key)?;
                    Some(from[dot + 1..].to_owned())
                };
                if from.iter().any(|from| match_key(from) == key) {
                    origins.push(origin(None));
                } else if let Some(path) = from.iter().find_map(inside) {
                    origins.push(origin(Some(path)));
                }
            }
            if origins[before..].iter().all(|origin| origin.path.is_some() && origin.key != key) {
                let name = self.0.iter().map(|(name, _)| name).find(|name| match_key(name) == key);
                origins.insert(
                    before,
                    Origin { name: name.cloned().unwrap_or_else(|| snake_case(spelled)), key, column, path: None },
                );
            }
        }
        // Two long names may differ only past the 63 bytes that a column's name keeps.
        let mut seen = HashMap::new();
        for origin in &origins {
            if let Some(other) = seen.insert(match_key(&origin.name), origin.column) {
                let (first, second) = (&names[other], &names[origin.column]);
                return Err(Fault::ColumnMismatch
                    .error(format!("columns \"{first}\" and \"{second}\" would both be \"{}\"", origin.name))
                    .detail(format!("{whose} has both, and case, spacing and punctuation do not count in a name."))
                    .hint("Rename one of them in the source."));
            }
        }
        origins.iter_mut().for_each(|origin| origin.key = match_key(&origin.name));
        Ok(origins)
    }
}
