//! What most tests start from: a folder, a pipeline `p` that reads it, and its target `t`.

use std::cell::Cell;
use std::fmt::Display;
use std::ops::Deref;

use pg_test::{Db, Failure, Folder, quote};

pub const KEYED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text)";
pub const TIMED: &str = "CREATE TABLE t (id int PRIMARY KEY, v text, at int)";
pub const KEYLESS: &str = "CREATE TABLE t (id int, v text)";
pub const NO_TABLE: &str = "";
pub const BY_ID: &str = "key => '{id}'";

/// Enough rows for every fast path.
pub const LARGE: usize = 12_000;

const COUNTS: [&str; 7] = ["inserted", "updated", "unchanged", "stale", "duplicates", "rejected", "deleted"];

/// Makes a test of a function of the batch size, once for a small batch and once for a large one.
macro_rules! at_both_sizes {
    ($(fn $name:ident($size:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn story($size: usize) $body

            #[test]
            fn small() {
                story(10)
            }

            #[test]
            fn large() {
                story(crate::story::LARGE)
            }
        }
    )*};
}
pub(crate) use at_both_sizes;

/// A header, and a line for each id from 1 to `rows`.
pub fn csv<T: Display>(header: &str, rows: usize, line: impl Fn(usize) -> T) -> String {
    (1..=rows).fold(format!("{header}\n"), |text, id| text + &format!("{}\n", line(id)))
}

/// `id,v`, where `v` is `same` but for the ids in `other`.
pub fn plain(rows: usize, other: &[(usize, &str)]) -> String {
    csv("id,v", rows, |id| format!("{id},{}", other.iter().find(|row| row.0 == id).map_or("same", |row| row.1)))
}

pub fn counts_query(call: &str) -> String {
    format!("SELECT status, rows_read, {} FROM {call}", COUNTS.join(", "))
}

/// A row of [`counts_query`] as `2 inserted, 1 unchanged`, or as its status if every count is 0.
#[track_caller]
pub fn told(row: &str) -> String {
    let (status, numbers) = row.split_once('|').unwrap();
    let numbers: Vec<u64> = numbers.split('|').map(|n| n.parse().expect("no count is NULL")).collect();
    let [read, accounted @ .., deleted] = &numbers[..] else { unreachable!() };
    // A delete may come from a row that was read, or from a row's absence.
    let accounted: u64 = accounted.iter().sum();
    assert!((accounted..=accounted + deleted).contains(read), "the counts do not account for every row read: {row}");
    let parts = numbers[1..].iter().zip(COUNTS).filter(|(n, _)| **n > 0).map(|(n, name)| format!("{n} {name}"));
    let parts: Vec<_> = parts.collect();
    assert!(status == "loaded" || parts.is_empty(), "a run that read rows is not `loaded`: {row}");
    if parts.is_empty() { status.into() } else { parts.join(", ") }
}

/// What a call such as `etl.load(...)` did, as [`told`] puts it.
#[track_caller]
pub fn counts(db: &Db, call: impl AsRef<str>) -> String {
    told(&db.one(counts_query(call.as_ref())))
}

/// Further arguments of a call, if there are any.
pub fn and(arguments: &str) -> String {
    if arguments.is_empty() { String::new() } else { format!(", {arguments}") }
}

pub struct Story {
    pub db: Db,
    pub folder: Folder,
    clock: Cell<u32>,
}

impl Deref for Story {
    type Target = Db;

    fn deref(&self) -> &Db {
        &self.db
    }
}

impl Story {
    /// Runs `setup`, and makes no pipeline yet. Under Citus, the target is distributed by its first column.
    #[track_caller]
    pub fn on(db: Db, setup: &str) -> Story {
        db.run(setup);
        if !db.cluster().workers.is_empty() {
            db.run(
                "SELECT create_distributed_table(attrelid, attname) FROM pg_attribute WHERE attrelid = to_regclass('t') \
                 AND attnum = 1 AND attrelid NOT IN (SELECT logicalrelid FROM pg_dist_partition)",
            );
        }
        Story { folder: db.folder(), db, clock: Cell::new(0) }
    }

    #[track_caller]
    pub fn new(setup: &str) -> Story {
        Story::on(Db::new(), setup)
    }

    /// The pipeline reads the one file that [`Story::put`] writes.
    #[track_caller]
    pub fn file(setup: &str, options: &str) -> Story {
        let story = Story::new(setup);
        story.pipeline(&story.path(), options);
        story
    }

    /// The pipeline reads the folder, with `files` as further arguments of `etl.files`.
    #[track_caller]
    pub fn folder(setup: &str, files: &str, options: &str) -> Story {
        let story = Story::new(setup);
        story.pipeline(&story.files(files), options);
        story
    }

    /// The path of `data.csv`, as SQL.
    pub fn path(&self) -> String {
        quote(&self.folder.path("data.csv"))
    }

    /// The folder as a source.
    pub fn files(&self, arguments: &str) -> String {
        format!("etl.files('{}'{})", self.folder, and(arguments))
    }

    pub fn create(source: &str, options: &str) -> String {
        format!("SELECT etl.create_pipeline('p', {source}, 't'{})", and(options))
    }

    #[track_caller]
    pub fn pipeline(&self, source: &str, options: &str) {
        self.run(Story::create(source, options));
    }

    /// Writes a file that is a second newer than the last one.
    pub fn add(&self, name: &str, content: impl AsRef<[u8]>) -> &Story {
        let second = self.clock.replace(self.clock.get() + 1);
        self.add_at(name, &format!("2025-06-01 00:{:02}:{:02}", second / 60, second % 60), content)
    }

    pub fn add_at(&self, name: &str, time: &str, content: impl AsRef<[u8]>) -> &Story {
        self.folder.write_at(name, time, content);
        self
    }

    pub fn put(&self, content: impl AsRef<[u8]>) -> &Story {
        self.add("data.csv", content)
    }

    #[track_caller]
    pub fn reload(&self) -> String {
        self.reload_with("")
    }

    #[track_caller]
    pub fn reload_with(&self, arguments: &str) -> String {
        counts(self, format!("etl.reload('p'{})", and(arguments)))
    }

    #[track_caller]
    pub fn fails(&self) -> Failure {
        self.fails_with("")
    }

    /// The error of a reload, which must leave the table, the ledger and the versions as they were.
    #[track_caller]
    pub fn fails_with(&self, arguments: &str) -> Failure {
        let before = self.state();
        let failure = self.error(format!("SELECT * FROM etl.reload('p'{})", and(arguments)));
        assert_eq!(self.state(), before, "a failed run left something behind: {failure}");
        failure
    }

    /// The error for a pipeline that cannot work, whether it comes at its creation or at its first run.
    #[track_caller]
    pub fn refused(&self, source: &str, options: &str) -> Failure {
        self.try_rows(Story::create(source, options)).err().unwrap_or_else(|| {
            let failure = self.fails();
            self.run("SELECT etl.drop_pipeline('p')");
            failure
        })
    }

    /// A digest of the table, the ledger and the versions.
    pub fn state(&self) -> Vec<String> {
        let digest = |of| format!("SELECT '{of}', count(*), sum(hashtext(r::text)) FROM {of} r");
        ["t", "etl.loaded_files", "etl.versions"]
            .into_iter()
            .filter(|relation| self.one(format!("SELECT to_regclass('{relation}') IS NOT NULL")) == "t")
            .map(|relation| self.one(digest(relation)))
            .collect()
    }

    /// The rows of the target.
    #[track_caller]
    pub fn t(&self) -> Vec<String> {
        self.table("t")
    }

    #[track_caller]
    pub fn count(&self, rows: &str) -> usize {
        self.one(format!("SELECT count(*) FROM {rows}")).parse().unwrap()
    }

    /// The target's columns and their types.
    pub fn columns(&self) -> Vec<String> {
        self.rows(
            "SELECT attname || ' ' || format_type(atttypid, atttypmod) FROM pg_attribute \
             WHERE attrelid = 't'::regclass AND attnum > 0 AND NOT attisdropped ORDER BY attnum",
        )
    }

    /// The names of the files in the ledger.
    pub fn ledger(&self) -> Vec<String> {
        self.rows("SELECT DISTINCT regexp_replace(path, '.*/', '') FROM etl.loaded_files ORDER BY 1")
    }

    pub fn last_run(&self) -> String {
        self.one("SELECT max(run_id) FROM etl.runs")
    }

    #[track_caller]
    pub fn noticed(&self, word: &str) {
        let notices = self.notices();
        assert!(notices.iter().any(|notice| notice.to_string().contains(word)), "no notice has {word:?}: {notices:?}");
    }
}

/// A PL/pgSQL trigger on `t`, such as `trigger("log", "AFTER UPDATE", "FOR EACH ROW", "...; RETURN NULL;")`.
pub fn trigger(name: &str, when: &str, each: &str, body: &str) -> String {
    let kind = if each.contains("DEFERRABLE") { "CONSTRAINT TRIGGER" } else { "TRIGGER" };
    format!(
        "CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {body} END $$; \
         CREATE {kind} {name} {when} ON t {each} EXECUTE FUNCTION {name}();"
    )
}
