//! The options of a pipeline or a load, with their defaults.

use etl_fetch::names::match_key;
use etl_fetch::value::Spelling;
use etl_fetch::{Fault, Result};
use serde::{Deserialize, Deserializer, Serialize};

use super::{choices, require};

choices! {
    Mode { Upsert, InsertNew, Append, Replace, ReplacePartitions }
    KeyMatch { Exact, IgnoreCase, IgnoreSpace, IgnoreCaseAndSpace }
    OnOverlap { Fail, Supersede, Combine }
    OnMissing { Keep, Delete }
    OnEmpty { Skip, Fail, Reuse }
    OnNewColumn { Add, Ignore, Fail }
    OnBadFile { Fail, SetAside }
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// `None` stands for the target's primary key.
    pub key: Option<Vec<String>>,
    pub mode: Option<Mode>,
    pub order_by: Option<String>,
    pub key_match: KeyMatch,
    pub null_keys: bool,
    pub partition_by: Vec<String>,
    pub on_overlap: OnOverlap,
    pub columns: indexmap::IndexMap<String, Declared>,
    pub transform: Option<String>,
    pub timezone: String,
    pub loaded_at: Option<String>,
    pub file_column: Option<String>,
    pub delete_marker: Option<String>,
    pub on_missing: OnMissing,
    pub soft_delete: Option<String>,
    pub max_delete: f64,
    pub on_empty: OnEmpty,
    pub on_new_column: Option<OnNewColumn>,
    pub max_rejects: u64,
    pub on_bad_file: OnBadFile,
    pub expect_every: Option<String>,
    pub keep_versions: u32,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            key: None,
            mode: None,
            order_by: None,
            key_match: KeyMatch::Exact,
            null_keys: false,
            partition_by: Vec::new(),
            on_overlap: OnOverlap::Fail,
            columns: Default::default(),
            transform: None,
            timezone: "UTC".into(),
            loaded_at: None,
            file_column: None,
            delete_marker: None,
            on_missing: OnMissing::Keep,
            soft_delete: None,
            max_delete: 0.5,
            on_empty: OnEmpty::Skip,
            on_new_column: None,
            max_rejects: 0,
            on_bad_file: OnBadFile::Fail,
            expect_every: None,
            keep_versions: 3,
        }
    }
}

/// An entry of `columns`.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Declared {
    #[serde(deserialize_with = "one_or_more")]
    pub from: Vec<String>,
    #[serde(rename = "type")]
    pub sql_type: Option<String>,
    #[serde(deserialize_with = "one_or_more")]
    pub formats: Vec<String>,
}

fn one_or_more<'de, D: Deserializer<'de>>(input: D) -> std::result::Result<Vec<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a string or an array of strings")]
    enum Either {
        One(String),
        More(Vec<String>),
    }
    Ok(match Either::deserialize(input)? {
        Either::One(one) => vec![one],
        Either::More(more) => more,
    })
}

impl Options {
    pub fn declared(&self, name: &str) -> Option<&Declared> {
        let key = match_key(name);
        self.columns.iter().find(|(declared, _)| match_key(declared) == key).map(|(_, declared)| declared)
    }

    /// Whether it is a column that pg_etl fills itself.
    pub fn is_stamp(&self, name: &str) -> bool {
        [&self.loaded_at, &self.file_column, &self.soft_delete]
            .into_iter()
            .flatten()
            .any(|stamp| match_key(stamp) == match_key(name))
    }

    /// Whether stored rows go because the source as a whole does not have them.
    pub fn needs_snapshot(&self) -> bool {
        self.mode == Some(Mode::Replace) || self.on_missing == OnMissing::Delete
    }

    /// Looks at the options alone. What depends on the target is in `target::resolve_mode`.
    pub fn validate(&mut self) -> Result<()> {
        self.timezone = zone_name(&self.timezone)?.into();
        for declared in self.columns.values() {
            Spelling { formats: declared.formats.clone(), ..Spelling::default() }.validate()?;
        }
        let by_partition = self.mode == Some(Mode::ReplacePartitions);
        require(&[
            (
                by_partition != self.partition_by.is_empty(),
                "mode => 'replace_partitions' and partition_by need each other",
                "Set both.",
            ),
            (
                by_partition || self.on_overlap == OnOverlap::Fail,
                "on_overlap needs mode => 'replace_partitions'",
                "Leave it out.",
            ),
            (
                (0.0..=1.0).contains(&self.max_delete),
                "max_delete must be from 0 to 1",
                "It is a share: 0.1 is a tenth of the rows.",
            ),
            (
                self.transform.as_deref().is_none_or(|sql| !sql.trim().is_empty()),
                "transform cannot be empty",
                "Give a SELECT over incoming.",
            ),
        ])?;
        let key = self.key.iter().flatten();
        let stamps = self.loaded_at.iter().chain(&self.soft_delete);
        for names in [
            key.clone().chain(stamps.clone()).chain(&self.delete_marker).collect::<Vec<_>>(),
            stamps.chain(&self.file_column).collect(),
            self.partition_by.iter().collect(),
            self.columns.keys().collect(),
        ] {
            for (at, name) in names.iter().enumerate() {
                if name.trim().is_empty() {
                    return Err(Fault::BadArgument.error("the name of a column cannot be empty"));
                } else if names[..at].iter().any(|earlier| match_key(earlier) == match_key(name)) {
                    return Err(Fault::BadArgument.error(format!("column \"{name}\" is named twice in the options")));
                }
            }
        }
        Ok(())
    }
}

/// Only a zone's name will do: PostgreSQL takes `+02` or `UTC+2` too, but as two hours west.
pub fn zone_name(given: &str) -> Result<&'static str> {
    let found = chrono_tz::TZ_VARIANTS.iter().map(|zone| zone.name()).find(|name| name.eq_ignore_ascii_case(given));
    found.ok_or_else(|| {
        Fault::BadArgument
            .error(format!("unknown timezone \"{given}\""))
            .hint("Give a name from pg_timezone_names, such as 'Europe/Paris'.")
    })
}

impl KeyMatch {
    /// Whether a key's column is compared by anything but its own `=`.
    pub fn applies_to(self, column: &crate::pg::Column) -> bool {
        self != KeyMatch::Exact && column.is_string()
    }
}
