//! `etl._files`: the ledger.

use std::collections::HashMap;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::catalog;
use crate::spec::{choices, spelled};

choices! {
    /// `Seen` only notes a time of arrival. `Moved` has since been found under another name; it has `rows` if it is loaded.
    Status { Loaded, Skipped, SetAside, Seen, Forgotten, Moved }
}

#[derive(Clone, Default, Serialize)]
pub struct Entry {
    /// `None` until it is stored.
    pub id: Option<i64>,
    pub run_id: Option<i64>,
    pub path: String,
    pub status: Status,
    pub size: Option<u64>,
    pub file_time: DateTime<Utc>,
    pub modified: DateTime<Utc>,
    pub tag: Option<String>,
    pub hash: Option<String>,
    pub rows: Option<u64>,
    pub last_line: Option<u64>,
    /// The paths under which its rows were loaded. Empty for its own alone.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub loaded_as: Vec<String>,
    pub error: Option<String>,
}

impl Entry {
    /// Files are applied in this order.
    pub fn order(&self) -> (DateTime<Utc>, &str) {
        (self.file_time, &self.path)
    }

    /// What `file_column` has for its rows.
    pub fn names(&self) -> &[String] {
        if self.loaded_as.is_empty() { std::slice::from_ref(&self.path) } else { &self.loaded_as }
    }
}

/// What the ledger knows of one path.
#[derive(Default)]
pub struct History {
    /// What happened to it last, other than being seen.
    pub last: Option<Entry>,
    /// Its last load, if that is not `last`.
    earlier_load: Option<Box<Entry>>,
    /// Loads whose rows the target has, of files that have left this path for nobody knows where.
    pub displaced: Vec<Entry>,
    /// When content was first seen that is still pending.
    pub seen: Option<Box<Entry>>,
}

impl History {
    /// `entry` is later than all before, or says that one of them has moved.
    pub fn add(&mut self, entry: Entry) {
        if entry.id.is_some() && self.displaced.extract_if(.., |load| load.id == entry.id).count() > 0 {
            return;
        }
        // Another file has moved here, or this one has left in a later state that is not loaded.
        let displaces = !entry.names().contains(&entry.path) || entry.status == Status::Moved && entry.rows.is_none();
        if let Some(load) = self.load().filter(|load| displaces && load.id != entry.id) {
            self.displaced.push(load.clone());
            (self.last, self.earlier_load) = (None, None);
        }
        self.seen = None;
        match entry.status {
            Status::Seen => self.seen = Some(entry.into()),
            Status::Loaded | Status::Forgotten | Status::Moved => (self.last, self.earlier_load) = (Some(entry), None),
            Status::Skipped | Status::SetAside => {
                self.earlier_load = self.load().cloned().map(Box::new);
                self.last = Some(entry);
            }
        }
    }

    /// The load whose rows the target has.
    pub fn load(&self) -> Option<&Entry> {
        self.last.as_ref().filter(|last| last.status == Status::Loaded).or(self.earlier_load.as_deref())
    }
}

pub type Ledger = HashMap<String, History>;

pub fn read(pipeline_id: Option<i64>) -> Ledger {
    let statuses = [Status::Loaded, Status::Skipped, Status::SetAside, Status::Seen, Status::Forgotten, Status::Moved]
        .map(|status| (spelled(status), status));
    let mut ledger = Ledger::new();
    let entries =
        "SELECT id, run_id, path, status, size, file_time, modified, tag, hash, rows, last_line, to_json(loaded_as)
                   FROM etl._files WHERE pipeline_id = $1::int8 ORDER BY id";
    catalog(entries).arg(pipeline_id).for_each(|row| {
        let text = |at: usize| row[at].text().map(String::from);
        let int = |at: usize| (!row[at].is_null()).then(|| row[at].int());
        let entry = Entry {
            id: int(0),
            run_id: int(1),
            path: text(2).unwrap_or_default(),
            status: statuses.iter().find(|(name, _)| name.as_bytes() == row[3].bytes()).expect("one of ours").1,
            size: int(4).map(|size| size as u64),
            file_time: row[5].as_time(),
            modified: row[6].as_time(),
            tag: text(7),
            hash: text(8),
            rows: int(9).map(|rows| rows as u64),
            last_line: int(10).map(|line| line as u64),
            loaded_as: text(11).map_or(Vec::new(), |names| serde_json::from_str(&names).expect("an array of text")),
            error: None,
        };
        ledger.entry(entry.path.clone()).or_default().add(entry);
    });
    ledger
}

/// Adds the entries that have no id, and replaces the others.
pub fn write(pipeline_id: i64, entries: &[Entry]) {
    for some in entries.chunks(10_000) {
        catalog(include_str!("write_ledger.sql")).arg(pipeline_id).arg(some).run();
    }
}

/// Forgets one path, or all. Gives how many entries that was.
pub fn forget(pipeline_id: i64, path: Option<&str>) -> u64 {
    let forget = "UPDATE etl._files SET status = 'forgotten' WHERE pipeline_id = $1::int8 AND ($2 IS NULL OR path = $2) AND status <> 'seen'";
    catalog(forget).arg(pipeline_id).arg(path).run()
}
