//! Faults at random moments, for every mode and kind of source, while runs overlap. `make soak` runs many more rounds.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use pg_test::stores::{self, Mishap, Site};
use pg_test::{Cluster, Db, Folder, Http, Pending, Reply, Rng, eventually};

use crate::loader_watch::Watcher;
use crate::schedules::{RUN_DUE, fell_due, schedule, status, wait_until};
use crate::sync::{connect, other_cluster};

const HEADER: &str = "id,day,v,rev\n";
const COLUMNS: &str = "id int, day date, v text, rev int";
const PAGE: usize = 2000;
const MODES: [&str; 5] = ["upsert", "insert_new", "append", "replace", "replace_partitions"];
/// Canceled, terminated, gone, the source's three, and the temporary space.
const EXPECTED: [&str; 7] = ["57014", "57P01", "", "ET101", "ET102", "ET104", "53400"];

pub fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Folder,
    Url,
    Local,
    Remote,
    Store,
    Api,
    /// A folder that `etl-loader watch` serves.
    Loader,
}

const KINDS: [Kind; 7] = [Kind::Folder, Kind::Url, Kind::Local, Kind::Remote, Kind::Store, Kind::Api, Kind::Loader];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Blow {
    Cancel,
    Terminate,
    Kill,
    Crash,
    CutSource,
    FillTemp,
}

/// Lines of CSV, by id.
type Rows = BTreeMap<u32, String>;

fn text(rows: &Rows) -> String {
    rows.values().map(String::as_str).collect()
}

/// A source, and the pipeline and table of the same name that follow it.
struct Case {
    name: String,
    kind: Kind,
    mode: &'static str,
    folder: Folder,
    site: Option<Site>,
    source: Rows,
    /// What the table is to hold.
    model: Rows,
    /// Counts the rows ever written.
    rev: u32,
}

impl Case {
    fn put(&self, name: &str, content: String) {
        match &self.site {
            Some(site) => _ = site.put(name, content),
            None => _ = self.folder.write(name, content),
        }
    }
}

struct Soak {
    cluster: Arc<Cluster>,
    db: Db,
    remote: Db,
    http: Http,
    rng: Rng,
    /// In seconds, about how long a round's runs take: for few rows, and for many.
    spans: [f64; 2],
}

impl Soak {
    fn begin(&mut self, kind: Kind, mode: &'static str, round: u64) -> Case {
        let (name, folder) = (format!("{mode}_{round}"), self.db.folder());
        let is_whole = mode.starts_with("replace");
        let pick = if is_whole { "newest" } else { "all" };
        let site = (kind == Kind::Store).then(|| Site::new(stores::Kind::Dropbox, &self.cluster));
        let source = match kind {
            Kind::Folder | Kind::Loader => {
                format!("etl.files('{folder}', pick => '{pick}', via_loader => {})", kind == Kind::Loader)
            }
            Kind::Store => {
                let site = site.as_ref().unwrap();
                self.db.run(site.connection().replace("SERVER site", &format!("SERVER {name}")));
                format!("etl.files('{}', pick => '{pick}', connection => '{name}')", site.url)
            }
            Kind::Api => {
                let cursor = if is_whole {
                    ""
                } else {
                    ", cursor => 'rev', cursor_param => 'since', cursor_format => 'integer'"
                };
                let url = self.http.url(&format!("/{name}"));
                format!(
                    "etl.api('{url}', records => 'data', paging => 'token', next => 'next', page_param => 'at'{cursor})"
                )
            }
            Kind::Url => format!("'{}'", self.http.url(&format!("/{name}.csv"))),
            Kind::Local | Kind::Remote => {
                self.database_of(kind).run(format!("CREATE TABLE s_{name} ({COLUMNS})"));
                let cursor = if is_whole { "" } else { ", cursor => 'rev'" };
                let connection = if kind == Kind::Remote { ", connection => 'crm'" } else { "" };
                format!("etl.query('TABLE s_{name}'{cursor}{connection})")
            }
        };
        let options = match mode {
            "append" => "",
            "replace_partitions" => ", partition_by => '{day}', on_overlap => 'supersede'",
            _ => ", key => '{id}'",
        };
        if self.rng.bool() {
            let key = if options.contains("key") { ", PRIMARY KEY (id)" } else { "" };
            self.db.run(format!("CREATE TABLE {name} ({COLUMNS}{key}); CREATE INDEX ON {name} (rev)"));
        }
        self.db.run(format!("SELECT etl.create_pipeline('{name}', {source}, '{name}', mode => '{mode}'{options})"));
        schedule(&self.db, &name, "");
        Case { name, kind, mode, folder, site, source: Rows::new(), model: Rows::new(), rev: 0 }
    }

    fn database_of(&self, kind: Kind) -> &Db {
        if kind == Kind::Remote { &self.remote } else { &self.db }
    }

    /// Adds, changes and deletes rows of the source, as far as the mode can follow that.
    fn change(&mut self, case: &mut Case, rows: u32) {
        let (name, last, mut delta) = (&case.name, case.source.keys().last().map_or(0, |id| *id), Rows::new());
        let changed = (0..rows).filter(|_| case.mode != "append" && last > 0).map(|_| self.rng.u32(1..=last));
        for id in changed.chain(last + 1..=last + rows).collect::<Vec<_>>() {
            case.rev += 1;
            delta.insert(id, format!("{id},2025-03-0{},text {},{}\n", id % 3 + 1, self.rng.u64(..), case.rev));
        }
        let is_whole = case.mode.starts_with("replace");
        let gone = if is_whole { self.rng.u32(10..20) } else { u32::MAX };
        case.source.retain(|id, _| id % gone != 0);
        case.source.extend(delta.clone());
        case.model = match case.mode {
            "insert_new" => case.source.clone().into_iter().chain(std::mem::take(&mut case.model)).collect(),
            _ => case.source.clone(),
        };
        match case.kind {
            Kind::Folder | Kind::Store | Kind::Loader if is_whole => {
                case.put(&format!("{:07}.csv", case.rev), self.whole(case))
            }
            Kind::Folder | Kind::Store | Kind::Loader => {
                let lines: Vec<_> = delta.values().map(String::as_str).collect();
                for (number, lines) in lines.chunks(lines.len().div_ceil(3)).enumerate() {
                    case.put(&format!("{:07}_{number}.csv", case.rev), HEADER.to_owned() + &lines.concat());
                }
            }
            Kind::Url | Kind::Api => self.serve(case, None),
            Kind::Local | Kind::Remote => {
                let file = case.folder.write("delta.csv", text(&delta));
                self.database_of(case.kind).run(format!(
                    "CREATE TEMP TABLE delta ({COLUMNS}) ON COMMIT DROP; COPY delta FROM '{file}' CSV; \
                     DELETE FROM s_{name} WHERE id IN (SELECT id FROM delta) OR id % {gone} = 0; \
                     INSERT INTO s_{name} TABLE delta"
                ));
            }
        }
    }

    fn whole(&self, case: &Case) -> String {
        HEADER.to_owned() + &text(&case.source)
    }

    /// With `cut`, the file or the API's last page breaks off after that share of it.
    fn serve(&self, case: &Case, cut: Option<f64>) {
        let reply = move |body: String, is_last: bool| match cut.filter(|_| is_last) {
            Some(share) => Reply::ok(&body).cut_after((share * body.len() as f64) as usize),
            None => Reply::ok(body),
        };
        if case.kind == Kind::Url {
            self.http.reply(&format!("/{}.csv", case.name), reply(self.whole(case), true));
            return;
        }
        let record = |line: &String| {
            let [id, day, v, rev] = line.trim().split(',').collect::<Vec<_>>()[..] else { unreachable!() };
            (rev.parse::<i64>().unwrap(), format!(r#"{{"id": {id}, "day": "{day}", "v": "{v}", "rev": {rev}}}"#))
        };
        let records: Vec<_> = case.source.values().map(record).collect();
        self.http.on(&format!("/{}", case.name), move |request| {
            let number =
                |name| request.target.split(['?', '&']).find_map(|pair| pair.strip_prefix(name)?.parse::<i64>().ok());
            let (since, at) = (number("since=").unwrap_or(0), number("at=").unwrap_or(0) as usize);
            let mut left = records.iter().filter(|record| record.0 >= since).skip(at).map(|record| &*record.1);
            let page = left.by_ref().take(PAGE).collect::<Vec<_>>().join(",");
            let next = left.next().map(|_| format!("\"{}\"", at + PAGE));
            reply(format!(r#"{{"data": [{page}], "next": {}}}"#, next.as_deref().unwrap_or("null")), next.is_none())
        });
    }

    fn stored(&self, case: &Case) -> String {
        let lines = format!(
            "SELECT coalesce(string_agg(format(E'%s,%s,%s,%s\\n', id, day, v, rev), '' ORDER BY id), '') FROM {}",
            case.name
        );
        self.db.try_rows(lines).map_or_else(|failure| failure.is("42P01").detail.clone(), |mut rows| rows.remove(0))
    }

    /// What overlaps with the first reload, and whether it takes all or nothing.
    fn rival(&mut self, case: &Case) -> (String, bool) {
        let (name, has_cursor) = (
            &case.name,
            matches!(case.kind, Kind::Local | Kind::Remote | Kind::Api) && !case.mode.starts_with("replace"),
        );
        match self.rng.u8(..4) {
            0 => {
                fell_due(&self.db, name, "0");
                (RUN_DUE.into(), true)
            }
            1 if case.mode == "replace_partitions" => {
                (format!("CALL etl.backfill('{name}', '2025-03-01', '2025-03-04')"), false)
            }
            1 if has_cursor => (format!("SELECT etl.reload('{name}', since => {})", self.rng.u32(..case.rev)), false),
            _ => (format!("SELECT etl.reload('{name}')"), true),
        }
    }

    fn strike(&mut self, blow: Blow, case: &Case, runners: &[Db], loader: &mut Option<Watcher>) {
        let is_ours = "(backend_type = 'pg_etl' AND pid IN (SELECT pid FROM etl.status) OR pid = ANY (ARRAY";
        let pids: Vec<_> = runners.iter().map(|runner| runner.pid).collect();
        let signal = |function: &str| {
            self.db.run(format!("SELECT {function}(pid) FROM pg_stat_activity WHERE {is_ours}{pids:?})) ORDER BY wait_event_type = 'Lock' NULLS FIRST LIMIT 2"))
        };
        match (blow, case.kind) {
            (Blow::Cancel, _) | (Blow::CutSource, Kind::Local) => signal("pg_cancel_backend"),
            (Blow::Terminate, _) => signal("pg_terminate_backend"),
            (Blow::Kill, _) => {
                let starts = || self.cluster.log().matches("ready to accept connections").count();
                let before = starts();
                assert!(Command::new("sh").args(["-c", &format!("kill -9 {}", pids[0])]).status().unwrap().success());
                eventually("the server has recovered", || starts() > before);
            }
            (Blow::Crash, _) => self.cluster.restart("immediate", || ()),
            (Blow::CutSource, Kind::Remote) => self.remote.run(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'pg_etl' AND datname = current_database()",
            ),
            (Blow::CutSource, Kind::Folder) => std::fs::rename(case.folder.to_string(), format!("{}.away", case.folder)).unwrap(),
            (Blow::CutSource, Kind::Loader) => *loader = None,
            // These lie in wait from before the runs.
            (Blow::CutSource, Kind::Url | Kind::Store | Kind::Api) | (Blow::FillTemp, _) => {}
        }
    }

    fn loader_for(&self, case: &Case) -> Option<Watcher> {
        (case.kind == Kind::Loader).then(|| Watcher::start(&self.db, &["--allow", &case.folder.to_string()]))
    }

    /// Gives whether the blow cut a run short.
    fn round(&mut self, case: &mut Case, blow: Blow) -> bool {
        let (before, is_large) = (text(&case.model), blow == Blow::FillTemp || self.rng.u8(..3) == 0);
        let rows = if is_large { self.rng.u32(5_000..8_000) } else { self.rng.u32(3..300) };
        self.change(case, rows);
        let (name, after) = (&case.name, text(&case.model));
        let mut calls = vec![(format!("SELECT etl.reload('{name}')"), true)];
        calls.extend((0..self.rng.u8(1..3)).map(|_| self.rival(case)));
        let runners: Vec<_> = calls.iter().map(|_| self.db.connect()).collect();
        if blow == Blow::FillTemp {
            let limit = format!(
                "SET temp_file_limit = {}; SET work_mem = 64; SET maintenance_work_mem = 1024",
                self.rng.u32(..1000)
            );
            runners.iter().for_each(|runner| runner.run(&limit));
        } else if blow == Blow::CutSource && matches!(case.kind, Kind::Url | Kind::Api) {
            let share = self.rng.f64();
            self.serve(case, Some(share));
            // A page is tried again only after pauses that are shorter than this.
            runners.iter().for_each(|runner| runner.run("SET etl.network_timeout = '300ms'"));
        } else if let Some(site) = case.site.as_ref().filter(|_| blow == Blow::CutSource) {
            site.relay.after(self.rng.usize(..30 * rows as usize), Mishap::Cut);
        }
        let mut loader = self.loader_for(case);
        let runs: Vec<_> = runners.iter().zip(&calls).map(|(runner, call)| runner.spawn(&call.0)).collect();
        let span = &mut self.spans[usize::from(is_large || case.source.len() > 5000)];
        sleep(Duration::from_secs_f64(self.rng.f64() * *span));
        *span *= if runs.iter().all(Pending::is_finished) { 0.7 } else { 1.04 };
        self.strike(blow, case, &runners, &mut loader);
        let outcomes: Vec<_> = runs.into_iter().map(Pending::join).collect();
        for failure in outcomes.iter().filter_map(|outcome| outcome.as_ref().err()) {
            failure.is_one_of(&EXPECTED);
        }

        // With no loader there, a run finds nothing staged, which is no failure.
        let is_served = (blow, case.kind) != (Blow::CutSource, Kind::Loader);
        drop((runners, loader));
        self.db = self.db.connect();
        wait_until(&self.db, name, "state <> 'running'");
        let stored = self.stored(case);
        assert!(outcomes[0].is_err() || !is_served || stored == after, "a run that succeeded left other rows");
        assert!(calls.iter().any(|call| !call.1) || stored == before || stored == after, "a run was applied in part");
        match (blow, case.kind) {
            (Blow::CutSource, Kind::Url | Kind::Api) => self.serve(case, None),
            (Blow::CutSource, Kind::Folder) => {
                std::fs::rename(format!("{}.away", case.folder), case.folder.to_string()).unwrap()
            }
            _ => {}
        }
        case.site.iter().for_each(|site| site.relay.after(usize::MAX, Mishap::Cut));
        let _loader = self.loader_for(case);
        self.db.run(RUN_DUE);
        self.db.run(format!("SELECT etl.reload('{name}')"));
        self.check(case, &after);
        outcomes.iter().any(Result::is_err)
    }

    fn check(&self, case: &Case, expected: &str) {
        let (name, stored) = (&case.name, self.stored(case));
        let difference = || stored.lines().zip(expected.lines()).find(|(stored, expected)| stored != expected);
        assert!(
            stored == expected,
            "{} rows for {}, and first {:?}",
            stored.lines().count(),
            case.model.len(),
            difference()
        );
        wait_until(&self.db, name, "state <> 'running'");
        assert_eq!(status(&self.db, name, "state"), "ok");
        for counts in
            [format!("runs WHERE pipeline = '{name}'"), format!("versions WHERE target::regclass = '{name}'::regclass")]
        {
            assert_eq!(
                self.db.one(format!("SELECT sum(inserted - deleted) FROM etl.{counts}")),
                case.model.len().to_string()
            );
        }
        self.db
            .run(format!("SELECT bt_index_check(indexrelid, true) FROM pg_index WHERE indrelid = '{name}'::regclass"));
        self.db.wait_for("SELECT count(*) = 0 FROM pg_ls_tmpdir()");
    }
}

#[test]
fn no_fault_loses_or_doubles_a_row() {
    let (seed, rounds) = (variable("SEED", 1), variable("ROUNDS", 70));
    // Recovery has little to replay.
    let cluster = Cluster::start(&["max_wal_size=32MB", "min_wal_size=32MB"]);
    let (db, remote) = (cluster.database(), other_cluster().bare_database());
    db.run("CREATE EXTENSION amcheck");
    connect(&db, &remote, "");
    let mut soak = Soak { cluster, db, remote, http: Http::start(), rng: Rng::with_seed(seed), spans: [0.05, 0.2] };
    let blows = [Blow::Cancel, Blow::Terminate, Blow::Kill, Blow::Crash, Blow::CutSource, Blow::FillTemp];
    let (mut cases, mut tally) = (BTreeMap::<u64, Case>::new(), BTreeMap::<_, [u32; 2]>::new());
    for round in 0..rounds {
        let (kind, mode) = (KINDS[round as usize / MODES.len() % KINDS.len()], MODES[round as usize % MODES.len()]);
        let number = round % (KINDS.len() * MODES.len()) as u64;
        let mut case = match cases.remove(&number) {
            Some(case) if case.source.len() < 12_000 && soak.rng.u8(..6) > 0 => case,
            old => {
                old.inspect(|old| soak.db.run(format!("SELECT etl.drop_pipeline('{0}'); DROP TABLE {0}", old.name)));
                soak.begin(kind, mode, round)
            }
        };
        let blow = soak.rng.choice(blows).unwrap();
        println!("SEED={seed}, round {round}: {blow:?} in {mode} from {kind:?}");
        let (has_struck, [all, struck]) = (soak.round(&mut case, blow), tally.entry(blow).or_default());
        (*all, *struck) = (*all + 1, *struck + u32::from(has_struck));
        cases.insert(number, case);
    }
    println!("No row lost or doubled. Rounds, and those in which a run was cut short: {tally:?}");
    assert!(u64::from(tally.values().map(|[_, struck]| struck).sum::<u32>()) > rounds / 4, "the faults came too late");
    let log = soak.cluster.log();
    let is_ours = |line: &&str| {
        line.contains("terminated by signal") && !line.contains("signal 9")
            || line.contains("panicked")
            || line.contains(" leak")
    };
    assert_eq!(log.lines().find(is_ours), None);
}
