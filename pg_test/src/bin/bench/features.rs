//! The named rows of the benchmark that hold each mode and option to the best SQL by hand.

use crate::by_hand::copy;
use crate::data::Content;
use crate::jobs::{Bench, Prepared, RELOAD};
use crate::measure::{Side, Way, Work};

impl Bench<'_> {
    /// A target that holds every lead, and the path of a file with `next`.
    fn stored_then(&self, next: Content) -> Result<String, String> {
        self.prepare(self.data.shape.create_bare("leads"))?;
        self.fill("leads", Content::First)?;
        self.prepare(self.data.shape.add_indexes())?;
        Ok(self.csv(next, "leads.csv"))
    }

    fn stage(&self, path: &str) -> String {
        format!("{} {} ANALYZE stage;", self.data.shape.create_stage(), copy("stage", path))
    }

    fn reload(&self, path: &str, options: &str) -> Way {
        Way::ours(RELOAD).after(self.pipeline(&format!("'{path}'"), options))
    }

    pub fn append(self) -> Prepared {
        self.prepare(self.data.shape.create_bare("leads"))?;
        self.fill("leads", Content::First)?;
        let path = self.csv(Content::Changed(1), "leads.csv");
        let ours = Way::ours(RELOAD).after(format!("SELECT etl.create_pipeline('leads', '{path}', 'leads')"));
        self.job("append to a table with rows and no index", 1.0, [ours, Way::baseline("COPY", copy("leads", &path))])
    }

    pub fn replace(self) -> Prepared {
        let path = self.stored_then(Content::Again)?;
        let by_hand = Way::baseline("TRUNCATE, COPY", format!("TRUNCATE leads; {}", copy("leads", &path)));
        let ours = self.reload(&path, ", mode => 'replace'");
        self.job("replace the table, 1% changed and 0.5% new", 1.0, [ours, by_hand])
    }

    pub fn transform(self) -> Prepared {
        let (path, shape) = (self.stored_then(Content::Again)?, &self.data.shape);
        let trimmed = |name: &str| if name == "email" { "btrim(email) AS email".into() } else { name.to_owned() };
        let select =
            format!("SELECT {}", shape.columns.iter().map(|c| trimmed(&c.name)).collect::<Vec<_>>().join(", "));
        let merge = shape.merge(&format!("({select} FROM stage WHERE score >= 0)"));
        let ours = self.reload(&path, &format!(", transform => '{select} FROM incoming WHERE score >= 0'"));
        let by_hand = Way::baseline("staged MERGE", self.stage(&path) + &merge);
        self.job("the whole file again, through a transform", 1.0, [ours, by_hand])
    }

    pub fn checks(self) -> Prepared {
        let path = self.stored_then(Content::Again)?;
        let mut ours = self.reload(&path, "");
        ours.before += "SELECT etl.add_check('leads', 'named', not_null => '{name}'), \
                        etl.add_check('leads', 'sane', condition => 'score >= 0')";
        let check = "SELECT count(*) FROM stage WHERE name IS NULL OR NOT score >= 0;";
        let by_hand = Way::baseline("staged MERGE", self.stage(&path) + check + &self.data.shape.merge("stage"));
        self.job("the whole file again, with two checks on its rows", 1.0, [ours, by_hand])
    }

    pub fn key_match(self) -> Prepared {
        let path = self.stored_then(Content::Again)?;
        self.prepare("ALTER TABLE leads ALTER id TYPE text; CREATE UNIQUE INDEX ON leads (lower(id))")?;
        let stage = self.stage(&path).replace("(id bigint", "(id text");
        let merge = self.data.shape.merge("stage").replace("t.id = s.id", "lower(t.id) = lower(s.id)");
        let ours = self.reload(&path, ", key_match => 'ignore_case'");
        self.job(
            "the whole file again, with keys in any case",
            1.0,
            [ours, Way::baseline("staged MERGE", stage + &merge)],
        )
    }

    /// With 1,000 statements, the seconds shown are also the milliseconds for one.
    pub fn small_runs(self) -> Prepared {
        let (paths, shape) = (self.data.many(&self.folder, 1000, 100), &self.data.shape);
        self.prepare(shape.create())?;
        let load = |path: &String| format!("SELECT status FROM etl.load('{path}', 'leads')");
        let stage = |path: &String| format!("{} {} DROP TABLE stage", self.stage(path), shape.on_conflict("stage"));
        let ways = [
            Way::new(Side::Ours, "pg_etl", Work::Sql(paths.iter().map(load).collect())),
            Way::new(Side::Baseline, "staged ON CONFLICT", Work::Sql(paths.iter().map(stage).collect())),
        ];
        self.job("1,000 runs of 100 new rows, each committed", 1.0, ways)
            .map(|job| crate::measure::Job { goal: None, ..job })
    }
}
