//! The named rows of the benchmark: costs that are promised beside the twelve numbered ones.

use pg_test::{Db, built};

use crate::data::{Content, Style, place};
use crate::jobs::{Bench, Prepared, RELOAD, reload_year};
use crate::measure::{Job, Side, Way, Work};

impl Bench<'_> {
    pub fn upsert_table(self, title: &str, content: Content) -> Prepared {
        let shape = &self.data.shape;
        self.prepare(shape.create_bare("leads") + &shape.create_bare("source"))?;
        self.fill("leads", Content::First)?;
        self.fill("source", content)?;
        self.prepare(shape.add_indexes())?;
        let ours = Way::ours("SELECT status, inserted, updated, unchanged FROM etl.upsert('leads', 'source')");
        let by_hand = shape.upserts("source").map(|(name, sql)| Way::baseline(name, sql));
        self.job(title, 1.0, [ours].into_iter().chain(by_hand))
    }

    pub fn deduplicate(self) -> Prepared {
        let key = self.data.shape.key_list();
        self.prepare(self.data.shape.create_bare("leads"))?;
        self.fill("leads", Content::First)?;
        self.prepare(
            "INSERT INTO leads SELECT later.* FROM leads l, \
             jsonb_populate_record(l, '{\"updated_at\": \"2030-01-01\"}') later WHERE l.score < 10",
        )?;
        let same_key: String = self.data.shape.key.iter().map(|c| format!("a.{c} = b.{c} AND ")).collect();
        let ways = [
            Way::ours(format!("SELECT status, deleted FROM etl.deduplicate('leads', '{{{key}}}', 'updated_at')")),
            Way::baseline(
                "row_number",
                format!(
                    "DELETE FROM leads WHERE ctid = ANY (ARRAY(SELECT ctid FROM (SELECT ctid, row_number() \
                     OVER (PARTITION BY {key} ORDER BY updated_at DESC) AS n FROM leads) ranked WHERE n > 1))"
                ),
            ),
            Way::baseline(
                "self-join",
                format!(
                    "DELETE FROM leads a WHERE EXISTS \
                     (SELECT FROM leads b WHERE {same_key} (a.updated_at, a.ctid) < (b.updated_at, b.ctid))"
                ),
            ),
        ];
        self.job("etl.deduplicate, a tenth of the keys twice", 1.0, ways)
    }

    /// With 1,000 statements, the seconds shown are also the milliseconds for one.
    pub fn one_row_inserts(self) -> Prepared {
        self.prepare(self.data.shape.create_bare("raw"))?;
        self.fill("raw", Content::First)?;
        let mut statements = self.db.rows(
            "SELECT format('INSERT INTO raw SELECT (r).* FROM (SELECT %L::raw AS r OFFSET 0) s', \
             jsonb_populate_record(r, jsonb_build_object('updated_at', '2030-01-01'))) FROM raw r LIMIT 1000",
        );
        // Waiting for the disk would hide the difference.
        statements.insert(0, "SET synchronous_commit = off".into());
        let ways = [
            Way::new(Side::Ours, "with the view", Work::Sql(statements.clone())).after(self.latest_view_of_raw()),
            Way::new(Side::Baseline, "with no view", Work::Sql(statements)),
        ];
        Ok(Job { goal: None, result: "raw", ..self.job("1,000 one-row INSERTs under an incremental view", 0.0, ways)? })
    }

    pub fn cursor(self) -> Prepared {
        let synced = |rows: u64| {
            format!(
                "CREATE TABLE source AS SELECT id, timestamptz '2025-01-01' - id * interval '1 min' AS updated_at \
                 FROM generate_series(1, {rows}) id; CREATE INDEX ON source (updated_at); ANALYZE source; \
                 SELECT etl.create_pipeline('leads', etl.query('SELECT * FROM source', cursor => 'updated_at'), \
                 'leads', key => '{{id}}'); COMMIT; {RELOAD}; COMMIT; {RELOAD}; COMMIT; \
                 INSERT INTO source SELECT -id, '2025-01-02' FROM generate_series(1, 100) id"
            )
        };
        let (large, small) = (self.data.rows * 10, self.data.rows / 10);
        let ways = [
            Way { name: format!("among {large}"), ..Way::ours(RELOAD) }.after(synced(large)),
            Way::baseline(&format!("among {small}"), RELOAD).after(synced(small)),
        ];
        let job = self.job("100 new rows by an indexed cursor", 0.8, ways)?;
        Ok(Job { result: "(SELECT * FROM leads WHERE id < 0)", ..job })
    }

    pub fn backfill(self) -> Prepared {
        self.prepare(self.data.shape.create() + "CREATE INDEX ON leads (signup_date)")?;
        self.prepare(self.by_date_pipeline(&self.csv(Content::Year, "2021.csv")))?;
        let ways = [
            Way::ours("CALL etl.backfill('leads', date '2021-01-01', date '2022-01-01')"),
            Way::baseline("one load", reload_year()),
        ];
        self.job("a backfill of 365 windows from one file", 1.0 / 3.0, ways)
    }

    /// The log is filled directly. A tenth of the runs changed their table, and the others found nothing new.
    pub fn long_log(self, statement: &str) -> Prepared {
        self.prepare(format!(
            "SELECT etl.create_pipeline('p' || n, '{}', 'p' || n, expect_every => '1 year'), etl.schedule('p' || n, '@yearly') \
             FROM generate_series(1, 1000) n",
            self.folder
        ))?;
        let way = |side, runs_each: u32| {
            Way::new(side, &format!("after {runs_each},000 runs"), Work::Sql(vec![statement.into(); 100])).after(format!(
                "INSERT INTO etl._runs SELECT nextval('etl._run_ids'), id, name, owner, name, 'schedule', \
                 CASE WHEN ago % 10 = 5 THEN 'loaded' ELSE 'skipped' END, now() - ago * interval '1 hour', '1 s', NULL, NULL, \
                 0, 0, 0, 0, 0, 0, 0, 0, 0, CASE WHEN ago % 10 = 5 THEN 1000 - ago END \
                 FROM generate_series(1, {runs_each}) ago, etl._pipelines ORDER BY ago DESC, id"
            ))
        };
        let title = format!("100 times {statement}, with 1,000 pipelines and none due");
        let job = self.job(&title, 0.5, [way(Side::Ours, 1000), way(Side::Baseline, 1)])?;
        Ok(Job { result: "(SELECT pipeline, state, next_run FROM etl.status)", ..job })
    }

    pub fn bridge(self) -> Prepared {
        self.target()?;
        let (path, folder) = (self.csv(Content::First, "leads.csv"), self.folder.to_string());
        let run = move |db: &Db| {
            let mut loader = db.command(built("etl-loader"));
            loader.args(["run", "leads", "--allow", &folder]);
            loader
        };
        let ways = [
            Way::new(Side::Ours, "etl-loader run", Work::Program(Box::new(run)))
                .after(self.pipeline(&format!("etl.files('{path}', via_loader => true)"), "")),
            Way::baseline("from disk", RELOAD).after(self.pipeline(&format!("'{path}'"), "")),
        ];
        self.job("first load through the bridge", 0.5, ways)
    }

    pub fn messy(self) -> Prepared {
        self.target()?;
        let pipeline = |style, name| {
            self.pipeline(&format!("'{}'", place(&self.data.file(Content::First, style), &self.folder, name)), "")
        };
        let ways = [
            Way::ours(RELOAD).after(pipeline(Style::Messy, "messy.csv")),
            Way::baseline("the clean file", RELOAD).after(pipeline(Style::Csv, "clean.csv")),
        ];
        self.job("semicolons, decimal commas and day-first dates", 1.0 / 1.5, ways)
    }
}
