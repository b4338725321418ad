//! History: the rows that each run changed, kept so that versions can be read back and undone.
//!
//! A run into an empty table keeps no rows. All that undoing it needs is a digest, to tell whether they are still as
//! it left them.

mod digest;
mod images;
mod read;
mod undo;

use std::cell::Cell;

use etl_fetch::Result;
use serde::{Deserialize, Serialize};

use crate::catalog::versions;
use crate::compare::Merge;
use crate::pack::Packer;
use crate::pg::{self, Column, RowSink, Val};
use crate::spec::choices;
use digest::Digester;
pub use read::{as_of, changes};
pub use undo::undo;

choices! {
    Change { Insert, Update, Delete }
}

impl Change {
    pub const ALL: [Change; 3] = [Change::Insert, Change::Update, Change::Delete];
}

/// How to read a version's rows. It is stored as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Description {
    /// Names and types.
    pub columns: Vec<(String, String)>,
    /// Empty if the table had no unique key.
    pub key: Vec<String>,
    /// In which a later change of type from `timestamp` is taken to have been made.
    pub timezone: String,
    /// Set, in place of any rows, if the table was empty before.
    pub digest: Option<u64>,
}

pub struct History {
    pub was_empty: bool,
    run_id: i64,
    /// `None` if nothing is kept.
    description: Option<Description>,
    columns: Vec<Column>,
    pieces: Cell<i64>,
    hasher: Digester,
    digest: Cell<u64>,
}

impl History {
    /// To be made before anything is written.
    pub fn new(Merge { run, table, layout, target_id }: Merge, was_empty: bool) -> Self {
        let columns = table.all_columns();
        let key = layout.key.iter().map(|&at| layout.fields[at].column.name.clone()).collect::<Vec<_>>();
        let description = Description {
            columns: columns.iter().map(|column| (column.name.clone(), column.type_name())).collect(),
            key: if key.is_empty() { table.primary_key() } else { key },
            timezone: run.spec.options.timezone.clone(),
            digest: None,
        };
        // Rows can be returned only to a role that may read them all.
        let is_on =
            target_id.is_some() && run.spec.options.keep_versions > 0 && table.is_open() && !run.request.dry_run;
        let description = is_on.then_some(description);
        Self {
            was_empty,
            run_id: run.id,
            description,
            hasher: Digester::new(&columns),
            columns,
            pieces: Cell::new(0),
            digest: Cell::new(0),
        }
    }

    /// For a table whose key is not unique.
    pub fn without_key(mut self) -> Self {
        self.description.iter_mut().for_each(|description| description.key.clear());
        self
    }

    pub fn is_on(&self) -> bool {
        self.description.is_some()
    }

    /// Whoever fails while it is in use must roll back: by `attempt`, or by giving up the history.
    pub fn recorder(&self, change: Change) -> Recorder<'_> {
        let store = move |rows: &[u8]| {
            versions::add_piece(self.run_id, self.pieces.replace(self.pieces.get() + 1), change, rows)
        };
        let packer = (self.is_on() && !self.was_empty).then(|| Packer::new(&self.columns, Box::new(store) as _));
        Recorder { history: self, change, packer }
    }

    /// In a subtransaction, with which what is recorded is rolled back.
    pub fn attempt(&self, work: impl FnOnce() -> Result<()>) -> Result<()> {
        let sum = self.digest.get();
        pg::attempt(work).inspect_err(|_| self.digest.set(sum))
    }

    /// Attempts one statement, which gives the sink each row that it writes.
    pub fn record(&self, change: Change, statement: impl FnOnce(RowSink) -> Result<()>) -> Result<()> {
        self.attempt(|| {
            let mut recorder = self.recorder(change);
            statement(&mut pg::infallible(|images| recorder.push(images)))?;
            recorder.finish();
            Ok(())
        })
    }

    pub fn description(&self) -> Option<Description> {
        Some(Description { digest: self.was_empty.then(|| self.digest.get()), ..self.description.clone()? })
    }
}

type Store<'a> = Box<dyn FnMut(&[u8]) + 'a>;

pub struct Recorder<'a> {
    history: &'a History,
    change: Change,
    packer: Option<Packer<Store<'a>>>,
}

impl Recorder<'_> {
    /// A row before and after, as far as there is either.
    #[inline]
    pub fn push(&mut self, images: &[Val]) {
        let History { columns, hasher, digest, .. } = self.history;
        if let Some(packer) = &mut self.packer {
            packer.push(images);
        } else if self.history.is_on() {
            let (before, after) = images.split_at(if self.change == Change::Insert { 0 } else { columns.len() });
            let hash = |row: &[Val]| hasher.hash(row.iter().copied());
            digest.set(digest.get().wrapping_sub(hash(before)).wrapping_add(hash(after)));
        }
    }

    pub fn finish(self) {
        self.packer.into_iter().for_each(Packer::finish);
    }
}
