//! Holds every mode equal to a small model, under random files, repeats, failures, orders of arrival and undo.

use std::collections::BTreeMap;

use pg_test::Rng;

use crate::story::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Row {
    id: u8,
    v: Option<char>,
    at: u8,
    gone: bool,
}

impl Row {
    fn part(&self) -> Option<u8> {
        Some(self.id % 3).filter(|part| *part > 0)
    }

    fn text(&self, delimiter: &str, null: &str) -> String {
        let (v, part) = (self.v.map(String::from), self.part().map(|part| part.to_string()));
        [Some(self.id.to_string()), v, Some(self.at.to_string()), part]
            .map(|x| x.unwrap_or(null.into()))
            .join(delimiter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Upsert,
    InsertNew,
    Append,
    Replace,
    ReplacePartitions,
}

#[derive(Clone, Copy, Debug)]
struct Rules {
    mode: Mode,
    /// Else one file is rewritten again and again.
    folder: bool,
    ordered: bool,
    markers: bool,
    mirror: bool,
}

impl Rules {
    fn options(&self) -> String {
        let mode = match self.mode {
            Mode::Upsert => "'upsert'",
            Mode::InsertNew => "'insert_new'",
            Mode::Append => "'append'",
            Mode::Replace => "'replace'",
            Mode::ReplacePartitions => "'replace_partitions', partition_by => '{part}'",
        };
        let deletes = self.markers || self.mirror || matches!(self.mode, Mode::Replace | Mode::ReplacePartitions);
        let more = [
            (self.ordered, ", order_by => 'at'"),
            (self.markers, ", delete_marker => 'gone'"),
            (self.mirror, ", on_missing => 'delete'"),
            (deletes, ", max_delete => 1"),
        ];
        let more: String = more.into_iter().filter(|option| option.0).map(|option| option.1).collect();
        format!("keep_versions => 100, mode => {mode}{more}")
    }
}

#[derive(Clone, Default)]
struct Table {
    rows: Vec<Row>,
    /// The `at` of the marker that deleted each key.
    buried: BTreeMap<u8, u8>,
}

#[derive(Debug, Default)]
struct Counts {
    inserted: usize,
    updated: usize,
    deleted: usize,
    duplicates: usize,
    /// Unchanged or stale.
    unwritten: usize,
}

impl Table {
    fn apply(&mut self, rules: Rules, batch: &[Row]) -> Counts {
        if rules.mode == Mode::Append {
            self.rows.extend(batch);
            return Counts { inserted: batch.len(), ..Counts::default() };
        }
        let mut winners = BTreeMap::<u8, Row>::new();
        for row in batch {
            if winners.get(&row.id).is_none_or(|winner| !rules.ordered || row.at >= winner.at) {
                winners.insert(row.id, *row);
            }
        }
        let mut counts = Counts { duplicates: batch.len() - winners.len(), ..Counts::default() };
        let before = self.rows.len();
        self.rows.retain(|stored| {
            let replaced = match rules.mode {
                Mode::ReplacePartitions => batch.iter().any(|row| row.part() == stored.part()),
                mode => mode == Mode::Replace || rules.mirror,
            };
            !replaced || winners.contains_key(&stored.id)
        });
        counts.deleted = before - self.rows.len();
        for row in winners.into_values() {
            let place = self.rows.iter().position(|stored| stored.id == row.id);
            let newest = place.map(|i| self.rows[i].at).or(self.buried.get(&row.id).copied());
            if rules.ordered && newest > Some(row.at) {
                counts.unwritten += 1;
                continue;
            }
            if row.gone {
                self.buried.insert(row.id, row.at);
            }
            match place {
                Some(i) if row.gone => {
                    self.rows.remove(i);
                    counts.deleted += 1;
                }
                Some(i) if rules.mode != Mode::InsertNew && self.rows[i] != row => {
                    self.rows[i] = row;
                    counts.updated += 1;
                }
                None if !row.gone => {
                    self.rows.push(row);
                    counts.inserted += 1;
                }
                _ => counts.unwritten += 1,
            }
        }
        counts
    }
}

struct File {
    name: String,
    second: u32,
    rows: Vec<Row>,
    /// The run that loaded it, or whose undo made it skipped.
    run: Option<u64>,
}

struct World {
    story: Story,
    rules: Rules,
    batch_size: usize,
    rng: Rng,
    table: Table,
    files: Vec<File>,
    /// The runs since the last undo that changed rows, each with the table before it.
    undoable: Vec<(u64, Table)>,
    step: u32,
}

impl World {
    fn arrive(&mut self) {
        let (rng, rules) = (&mut self.rng, self.rules);
        let row = |rng: &mut Rng| Row {
            id: rng.u8(..9),
            v: [None, Some('a'), Some('b')][rng.usize(..3)],
            at: if rules.ordered { rng.u8(..4) + (self.step / 8) as u8 } else { 0 },
            gone: rules.markers && rng.u8(..4) == 0,
        };
        let rows: Vec<Row> = (0..rng.usize(1..9)).map(|_| row(rng)).collect();
        // Without an order, a late file is refused.
        let late = rules.ordered || rules.mode == Mode::Append;
        let second = if late { rng.u32(..20) } else { self.step };
        let name = if rules.folder { format!("{}{}.csv", rng.lowercase(), self.step) } else { "data.csv".into() };
        // The target has no column `serial`; it keeps any two files from being equal.
        let lines = rows.iter().map(|row| format!("{},{},{}\n", row.text(",", ""), row.gone, self.step));
        let content = format!("id,v,at,part,gone,serial\n{}", lines.collect::<String>());
        let time = format!("2025-06-01 00:00:{second:02}");

        self.files.retain(|file| file.name != name);
        self.files.push(File { name: name.clone(), second, rows, run: None });
        self.files.sort_by(|a, b| (a.second, &a.name).cmp(&(b.second, &b.name)));
        if self.rng.u8(..4) == 0 && self.batch().iter().any(|&i| self.files[i].name == name) {
            self.story.add_at(&name, &time, format!("{content}oops,a,0,,false,0\n")).fails().is("ET202").says(&[&name]);
        }
        self.story.add_at(&name, &time, content);
    }

    fn batch(&self) -> Vec<usize> {
        (0..self.files.len()).filter(|&i| self.files[i].run.is_none()).take(self.batch_size).collect()
    }

    /// Returns the run's id, once its counts are found equal to the model's.
    fn run(&self, arguments: &str, table: &mut Table) -> (String, bool) {
        let batch: Vec<Row> = self.batch().into_iter().flat_map(|i| self.files[i].rows.clone()).collect();
        let (status, counts) =
            if batch.is_empty() { ("skipped", Counts::default()) } else { ("loaded", table.apply(self.rules, &batch)) };
        let Counts { inserted, updated, deleted, duplicates, unwritten } = counts;
        let row = self.story.one(format!(
            "SELECT run_id, status, rows_read, inserted, updated, deleted, duplicates, unchanged + stale \
             FROM etl.reload('p'{arguments})"
        ));
        let (run, row) = row.split_once('|').unwrap();
        let expected = format!("{status}|{}|{inserted}|{updated}|{deleted}|{duplicates}|{unwritten}", batch.len());
        assert_eq!(row, expected, "for {batch:?}");
        (run.into(), inserted + updated + deleted > 0)
    }

    fn reload(&mut self) {
        let mut table = self.table.clone();
        let (run, changed) = self.run("", &mut table);
        let (run, before) = (run.parse().unwrap(), std::mem::replace(&mut self.table, table));
        for i in self.batch() {
            self.files[i].run = Some(run);
        }
        if changed {
            self.undoable.push((run, before));
        }
    }

    fn undo(&mut self) {
        let back = self.rng.usize(1..=self.undoable.len().min(3));
        let (run, before) = self.undoable.swap_remove(self.undoable.len() - back);
        println!("  undo {back} back");
        self.story.run(format!("SELECT etl.undo({run})"));
        self.table = before;
        self.undoable.clear();
        for file in &mut self.files {
            file.run = file.run.filter(|loaded| *loaded <= run);
        }
    }

    fn act(&mut self) {
        let action = if self.files.is_empty() { 0 } else { self.rng.u8(..12) };
        println!("step {}: action {action}", self.step);
        match action {
            0..=4 => self.arrive(),
            5 => drop(self.run(", dry_run => true", &mut self.table.clone())),
            6 => {
                self.story.run("BEGIN");
                self.run("", &mut self.table.clone());
                self.story.run("ROLLBACK");
            }
            7 if !self.undoable.is_empty() => self.undo(),
            _ => self.reload(),
        }
        let mut expected: Vec<String> = self.table.rows.iter().map(|row| row.text("|", "NULL")).collect();
        let mut stored = self.story.t();
        expected.sort();
        stored.sort();
        assert_eq!(stored, expected);
    }
}

fn holds(rules: Rules) {
    for seed in 0..4 {
        println!("seed {seed}");
        let key = if rules.mode == Mode::Append { "" } else { "PRIMARY KEY" };
        let story = Story::new(&format!("CREATE TABLE t (id int {key}, v text, at int, part int)"));
        let batch_size = [100, 2, 100, 1][seed];
        let source = if rules.folder { story.files(&format!("batch_size => {batch_size}")) } else { story.path() };
        story.pipeline(&source, &rules.options());
        let (rng, table) = (Rng::with_seed(seed as u64), Table::default());
        let mut world = World { story, rules, batch_size, rng, table, files: vec![], undoable: vec![], step: 0 };
        while world.step < 50 {
            world.act();
            world.step += 1;
        }
    }
}

const UPSERT: Rules = Rules { mode: Mode::Upsert, folder: true, ordered: false, markers: false, mirror: false };
const SNAPSHOTS: Rules = Rules { folder: false, ..UPSERT };

#[test]
fn upsert() {
    holds(UPSERT);
}

#[test]
fn upsert_by_order() {
    holds(Rules { ordered: true, ..UPSERT });
}

#[test]
fn upsert_with_markers() {
    holds(Rules { markers: true, ..UPSERT });
}

#[test]
fn upsert_by_order_with_markers() {
    holds(Rules { ordered: true, markers: true, ..UPSERT });
}

#[test]
fn upsert_of_snapshots_that_deletes_missing_keys() {
    holds(Rules { mirror: true, ..SNAPSHOTS });
}

#[test]
fn upsert_of_snapshots_by_order_that_deletes_missing_keys() {
    holds(Rules { mirror: true, ordered: true, ..SNAPSHOTS });
}

#[test]
fn insert_new() {
    holds(Rules { mode: Mode::InsertNew, ..SNAPSHOTS });
}

#[test]
fn append() {
    holds(Rules { mode: Mode::Append, ..UPSERT });
}

#[test]
fn replace() {
    holds(Rules { mode: Mode::Replace, ..SNAPSHOTS });
}

#[test]
fn replace_partitions() {
    holds(Rules { mode: Mode::ReplacePartitions, ..SNAPSHOTS });
}
