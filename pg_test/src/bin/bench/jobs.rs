//! The twelve numbered rows of the benchmark.

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use pg_test::{Cluster, Db, Failure, Folder, built};

use crate::by_hand::{copy, copy_json_lines};
use crate::data::{Content, Data, Style, place};
use crate::measure::{Job, Side, Way, Work, blank, run};

pub const RELOAD: &str = "SELECT status, inserted, updated, unchanged, deleted FROM etl.reload('leads')";

/// How the leads reach the server.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    Csv,
    JsonLines,
    Parquet,
    Loader,
}

impl Route {
    fn said(self) -> &'static str {
        match self {
            Route::Csv => "",
            Route::JsonLines => ", as JSON Lines",
            Route::Parquet => ", as Parquet",
            Route::Loader => ", by etl-loader",
        }
    }
}

/// What one job is prepared with.
pub struct Bench<'a> {
    pub data: &'a Data,
    pub db: Db,
    pub folder: Folder,
}

pub type Prepared = Result<Job, String>;

impl<'a> Bench<'a> {
    pub fn new(cluster: &Arc<Cluster>, data: &'a Data) -> Self {
        Bench { data, db: blank(cluster), folder: cluster.folder() }
    }

    pub fn prepare(&self, sql: impl AsRef<str>) -> Result<(), String> {
        self.db.try_rows(sql).map(drop).map_err(|failure: Failure| failure.to_string())
    }

    pub fn job(self, title: &str, goal: f64, ways: impl IntoIterator<Item = Way>) -> Prepared {
        let ways = ways.into_iter().collect();
        Ok(Job { title: title.into(), goal: Some(goal), start: self.db, ways, result: "leads" })
    }

    pub fn csv(&self, content: Content, name: &str) -> String {
        place(&self.data.file(content, Style::Csv), &self.folder, name)
    }

    /// Fills a table with COPY.
    pub fn fill(&self, table: &str, content: Content) -> Result<(), String> {
        self.prepare(copy(table, &self.csv(content, "fill.csv")))
    }

    pub fn pipeline(&self, source: &str, options: &str) -> String {
        let key = self.data.shape.key_list();
        format!("SELECT etl.create_pipeline('leads', {source}, 'leads', key => '{{{key}}}'{options});")
    }

    /// Makes the empty target. Where the load is to make it, returns what a baseline must run instead.
    pub fn target(&self) -> Result<String, String> {
        let shape = &self.data.shape;
        let create = shape.create() + &self.distribute("leads").unwrap_or_default();
        if shape.created { Ok(create) } else { self.prepare(create).map(|()| String::new()) }
    }

    /// `None` without Citus.
    fn distribute(&self, table: &str) -> Option<String> {
        let statement = format!("SELECT create_distributed_table('{table}', '{}');", self.data.shape.key[0]);
        (!self.db.cluster().workers.is_empty()).then_some(statement)
    }

    fn deliver(&self, route: Route, content: Content) -> Result<String, String> {
        Ok(match route {
            Route::Csv | Route::Loader => self.csv(content, "leads.csv"),
            Route::JsonLines => place(&self.data.file(content, Style::JsonLines), &self.folder, "leads.jsonl"),
            Route::Parquet => place(&self.parquet(content)?, &self.folder, "leads.parquet"),
        })
    }

    fn parquet(&self, content: Content) -> Result<PathBuf, String> {
        run(duckdb("SELECT 1"))
            .map_err(|why| format!("DuckDB writes this row's files, so it must be on the PATH: {why}"))?;
        let csv = self.data.file(content, Style::Csv);
        Ok(self.data.kept((content, "parquet"), |path| {
            let (columns, csv, path) =
                (self.data.shape.definition().replace("jsonb", "json"), csv.display(), path.display());
            let sql = format!(
                "CREATE TABLE t ({columns}); COPY t FROM '{csv}' (HEADER); COPY t TO '{path}' (FORMAT parquet)"
            );
            run(duckdb(&sql)).map_err(std::io::Error::other)
        }))
    }

    /// The ways by hand to merge the file at `path`, each in one transaction that begins with `create`.
    fn by_hand(&self, route: Route, path: &str, create: &str) -> Vec<Way> {
        let shape = &self.data.shape;
        let stage = shape.create_stage();
        let staged = |way: &dyn Fn(&str, String) -> Way| {
            Vec::from(shape.upserts("stage").map(|(name, upsert)| way(name, format!("ANALYZE stage; {upsert}"))))
        };
        match route {
            Route::Csv => {
                let load = copy("stage", path);
                let mut ways = staged(&|name, upsert| {
                    Way::baseline(&format!("staged {name}"), format!("{create} {stage} {load} {upsert}"))
                });
                if let Some(distribute) = self.distribute("stage") {
                    // Citus cannot merge from a local table.
                    ways.retain(|way| !way.name.ends_with("MERGE"));
                    let stage = stage.replace("TEMP", "UNLOGGED") + &distribute;
                    ways.extend(shape.upserts("stage").map(|(name, upsert)| {
                        Way::baseline(
                            &format!("sharded {name}"),
                            format!("{create} {stage} {load} {upsert} DROP TABLE stage"),
                        )
                    }));
                }
                ways
            }
            Route::Loader => staged(&|name, upsert| {
                let steps = [format!("{create} {stage}"), copy("stage", path).replace("COPY", "\\copy"), upsert];
                let psql = move |db: &Db| {
                    let mut psql = db.command("psql");
                    psql.args(["-Xq1", "-v", "ON_ERROR_STOP=1"]).args(steps.iter().flat_map(|step| ["-c", step]));
                    psql
                };
                Way::new(Side::Baseline, &format!("\\copy, {name}"), Work::Program(Box::new(psql)))
            }),
            Route::JsonLines => {
                let read = format!("{create} {}", copy_json_lines(path));
                let records = "(SELECT r.* FROM lines, jsonb_populate_record(NULL::leads, line) r)";
                let typed = format!("CREATE TEMP TABLE stage AS {records}; ANALYZE stage; {}", shape.merge("stage"));
                vec![
                    Way::baseline("jsonb, MERGE", format!("{read} ANALYZE lines; {}", shape.merge(records))),
                    Way::baseline("jsonb, staged MERGE", format!("{read} {typed}")),
                ]
            }
            Route::Parquet => {
                let (stage, merge) = (stage.replace("TEMP", "UNLOGGED"), shape.merge("stage"));
                let sql = format!(
                    "LOAD postgres; ATTACH '' AS pg (TYPE postgres); CALL postgres_execute('pg', '{create} {stage}'); \
                     CALL pg_clear_cache(); INSERT INTO pg.stage SELECT * FROM '{path}'; \
                     CALL postgres_execute('pg', 'ANALYZE stage; {merge}')"
                );
                let work = match run(duckdb("LOAD postgres")) {
                    Err(_) => {
                        Work::Missing("DuckDB lacks its postgres extension: run duckdb -c 'INSTALL postgres'".into())
                    }
                    Ok(()) => Work::Program(Box::new(move |db| {
                        let mut command = db.command("duckdb");
                        command.args(duckdb(&sql).get_args());
                        command
                    })),
                };
                vec![Way::new(Side::Baseline, "DuckDB, MERGE", work)]
            }
        }
    }

    fn with_etl(&self, route: Route, path: &str) -> Way {
        if route != Route::Loader {
            return Way::ours(RELOAD);
        }
        let (path, key) = (path.to_owned(), self.data.shape.key_list());
        let loader = move |db: &Db| {
            let mut loader = db.command(built("etl-loader"));
            loader.args(["load", &path, "--into", "leads", "--key", &key]);
            loader
        };
        Way::new(Side::Ours, "etl-loader", Work::Program(Box::new(loader)))
    }

    pub fn first_load(self, route: Route, goal: f64) -> Prepared {
        let path = self.deliver(route, Content::First)?;
        let create = self.target()?;
        let mut ways = vec![self.with_etl(route, &path).after(self.pipeline(&format!("'{path}'"), ""))];
        ways.extend(self.by_hand(route, &path, &create));
        if route == Route::Csv && self.distribute("leads").is_none() {
            let shape = &self.data.shape;
            let bare = format!("{} {} {}", shape.create_bare("leads"), copy("leads", &path), shape.add_indexes());
            let bare = Way::baseline("bare COPY, then key", format!("DROP TABLE IF EXISTS leads; {bare}"));
            ways.push(Way { side: Side::Reference, ..bare });
        }
        self.job(&format!("first load{}", route.said()), goal, ways)
    }

    /// Loads every lead through the pipeline, then puts `next` at the same path.
    fn loaded_then(&self, route: Route, next: Content) -> Result<String, String> {
        let path = self.deliver(route, Content::First)?;
        self.target()?;
        self.prepare(self.pipeline(&format!("'{path}'"), ""))?;
        self.prepare(RELOAD)?;
        self.deliver(route, next)
    }

    pub fn later_load(self, title: &str, route: Route, content: Content, goal: f64) -> Prepared {
        let path = self.loaded_then(route, content)?;
        let mut ways = vec![self.with_etl(route, &path)];
        ways.extend(self.by_hand(route, &path, ""));
        self.job(&format!("{title}{}", route.said()), goal, ways)
    }

    pub fn same_file(self) -> Prepared {
        let path = self.loaded_then(Route::Csv, Content::Again)?;
        let mut ways = vec![Way::ours(RELOAD).after(RELOAD)];
        ways.extend(self.by_hand(Route::Csv, &path, ""));
        self.job("nothing new in one file", 200.0, ways)
    }

    pub fn same_folder(self) -> Prepared {
        let (count, folder) = (100_000.min(self.data.rows / 10), self.folder.to_string());
        self.data.many(&self.folder, count, 1);
        self.target()?;
        self.prepare(self.pipeline(&format!("'{folder}'"), ""))?;
        self.prepare(RELOAD)?;
        let find = move |_: &Db| {
            let mut find = Command::new("find");
            find.args([&folder, "-type", "f", "-printf", "%P %s %T@\\n"]);
            find
        };
        let find = Way::new(Side::Baseline, "find -printf", Work::Program(Box::new(find)));
        self.job(&format!("nothing new among {count} files"), 0.2, [Way::ours(RELOAD), find])
    }

    pub fn small_files(self) -> Prepared {
        let paths = self.data.many(&self.folder, 1000, 100);
        let (create, shape) = (self.target()?, &self.data.shape);
        let mut ways = vec![Way::ours(RELOAD).after(self.pipeline(&format!("'{}'", self.folder), ""))];
        ways.extend(shape.upserts("stage").map(|(name, upsert)| {
            let each = |path: &String| format!("TRUNCATE stage; {} ANALYZE stage; {upsert}", copy("stage", path));
            let first = format!("BEGIN; {create} {}", shape.create_stage());
            let steps = [first].into_iter().chain(paths.iter().map(each)).chain(["COMMIT".into()]);
            Way::new(Side::Baseline, &format!("staged {name}"), Work::Sql(steps.collect()))
        }));
        self.job("1,000 files of 100 rows", 8.0, ways)
    }

    pub fn latest_view_of_raw(&self) -> String {
        let key = self.data.shape.key_list();
        format!("SELECT etl.create_latest_view('latest', 'raw', key => '{{{key}}}', order_by => 'updated_at')")
    }

    pub fn latest_view(self) -> Prepared {
        let (shape, key) = (&self.data.shape, self.data.shape.key_list());
        self.prepare(shape.create_bare("raw") + &shape.create_bare("delta"))?;
        for content in [Content::First, Content::Changed(1), Content::Changed(2)] {
            self.fill("raw", content)?;
        }
        self.fill("delta", Content::Delta)?;
        self.prepare("UPDATE delta SET updated_at = updated_at + '1 year'")?;
        let (insert, sum) = ("INSERT INTO raw TABLE delta;", "SELECT sum(score) FROM latest");
        let ways = [
            Way::ours(format!("{insert} {sum}")).after(self.latest_view_of_raw()),
            Way::baseline("REFRESH", format!("{insert} REFRESH MATERIALIZED VIEW latest; {sum}")).after(format!(
                "CREATE MATERIALIZED VIEW latest AS SELECT DISTINCT ON ({key}) * FROM raw ORDER BY {key}, updated_at DESC"
            )),
            // What is left if keeping the view current costs nothing.
            Way::new(Side::Reference, "INSERT and sum alone", Work::Sql(vec![format!("{insert} {sum}")])).after(format!(
                "CREATE TABLE latest AS SELECT DISTINCT ON ({key}) * FROM (TABLE raw UNION ALL TABLE delta) r \
                 ORDER BY {key}, updated_at DESC"
            )),
        ];
        Ok(Job { result: "latest", ..self.job("add to three versions of each lead, sum the latest", 20.0, ways)? })
    }

    pub fn by_date_pipeline(&self, path: &str) -> String {
        self.pipeline(&format!("'{path}'"), ", mode => 'replace_partitions', partition_by => '{signup_date}'")
    }

    pub fn replace_year(self) -> Prepared {
        self.prepare(self.data.shape.create_bare("leads"))?;
        self.fill("leads", Content::First)?;
        self.prepare(self.data.shape.add_indexes() + "CREATE INDEX ON leads (signup_date)")?;
        let path = self.csv(Content::Year, "2021.csv");
        let delete = "DELETE FROM leads WHERE signup_date >= '2021-01-01' AND signup_date < '2022-01-01';";
        let ways = [
            Way::ours(reload_year()).after(self.by_date_pipeline(&path)),
            Way::baseline("DELETE, COPY", format!("{delete} {}", copy("leads", &path))),
        ];
        self.job("replace a third by date, 1% changed", 2.0, ways)
    }

    /// `remote` is an empty database on another cluster.
    pub fn other_server(self, remote: &Db) -> Prepared {
        let shape = &self.data.shape;
        remote.run(shape.create_bare("leads") + &copy("leads", &self.csv(Content::First, "leads.csv")));
        remote.run("VACUUM ANALYZE");
        remote.run("CHECKPOINT");
        let create = self.target()?;
        let (port, name) = (remote.cluster().port, remote.name());
        let mapping = format!(
            "CREATE USER MAPPING FOR postgres SERVER crm OPTIONS (user 'postgres', password '{}');",
            remote.cluster().password
        );
        let ways = [
            Way::ours(RELOAD).after(format!(
                "CREATE SERVER crm FOREIGN DATA WRAPPER etl OPTIONS (url 'postgresql://127.0.0.1:{port}/{name}'); \
                 {mapping} {}",
                self.pipeline("etl.query('SELECT * FROM leads', connection => 'crm')", "")
            )),
            Way::baseline("postgres_fdw", create + &shape.on_conflict("remote")).after(format!(
                "CREATE EXTENSION postgres_fdw; CREATE SERVER crm FOREIGN DATA WRAPPER postgres_fdw \
                 OPTIONS (host '127.0.0.1', port '{port}', dbname '{name}', fetch_size '10000'); {mapping} \
                 CREATE FOREIGN TABLE remote ({}) SERVER crm OPTIONS (table_name 'leads')",
                shape.definition()
            )),
        ];
        self.job("first load from another server", 3.0, ways)
    }
}

pub fn reload_year() -> String {
    RELOAD.replace("'leads'", "'leads', since => date '2021-01-01', until => date '2022-01-01'")
}

/// DuckDB's command line, told never to download an extension by itself.
fn duckdb(sql: &str) -> Command {
    let mut command = Command::new("duckdb");
    command.args(["-bail", "-c", &format!("SET autoinstall_known_extensions = false; {sql}")]);
    command
}
