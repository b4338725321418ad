//! A connection whose results are text.

use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use postgres::{Client, Config, NoTls, SimpleQueryMessage};

use crate::{Cluster, Failure, Folder};

/// `text` as an SQL literal.
pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// Waits until `holds` does. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(120), "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

struct Database {
    cluster: Arc<Cluster>,
    name: String,
    throwaway: bool,
}

fn config(cluster: &Cluster, database: &str, user: &str) -> Config {
    let mut config = Config::new();
    config.host_path(&cluster.home).port(cluster.port).user(user).dbname(database);
    config
}

impl Drop for Database {
    fn drop(&mut self) {
        // This only frees disk early: whatever is left goes with the cluster.
        for node in self.cluster.workers.iter().chain([&self.cluster]).filter(|_| self.throwaway) {
            if let Ok(mut client) = config(node, "postgres", "postgres").connect(NoTls) {
                let _ = client.batch_execute(&format!("DROP DATABASE {} WITH (FORCE)", self.name));
            }
        }
    }
}

/// One connection. A clone is the same connection; [`Db::connect`] makes another.
#[derive(Clone)]
pub struct Db {
    client: Arc<Mutex<Client>>,
    notices: Arc<Mutex<Vec<Failure>>>,
    database: Arc<Database>,
    /// The role that logged in.
    pub user: String,
    /// The backend's process.
    pub pid: i32,
}

impl Db {
    /// A fresh database with the extension on the shared cluster, as a superuser.
    #[expect(clippy::new_without_default, reason = "making a database is too much for a default")]
    pub fn new() -> Db {
        Cluster::shared().database()
    }

    pub(crate) fn create(cluster: &Arc<Cluster>, template: &str) -> Db {
        let name = cluster.unique("test");
        cluster.on_every_node(&format!("CREATE DATABASE {name} TEMPLATE {template}"));
        Db::log_in(Arc::new(Database { cluster: cluster.clone(), name, throwaway: true }), "postgres")
    }

    pub(crate) fn open(cluster: &Arc<Cluster>, name: &str) -> Db {
        Db::log_in(Arc::new(Database { cluster: cluster.clone(), name: name.into(), throwaway: false }), "postgres")
    }

    fn log_in(database: Arc<Database>, user: &str) -> Db {
        let notices = Arc::new(Mutex::new(Vec::new()));
        let heard = notices.clone();
        let mut config = config(&database.cluster, &database.name, user);
        config.notice_callback(move |notice| heard.lock().unwrap().push(Failure::from(&notice)));
        let mut client = None;
        eventually("the server is out of recovery", || match config.connect(NoTls) {
            Err(error) if error.code().is_some_and(|code| code.code() == "57P03") => false,
            other => client.replace(other.expect("the cluster takes connections")).is_none(),
        });
        let mut client = client.unwrap();
        let pid = client.query_one("SELECT pg_backend_pid()", &[]).unwrap().get(0);
        Db { client: Arc::new(Mutex::new(client)), notices, database, user: user.into(), pid }
    }

    /// Another connection, as the same role.
    pub fn connect(&self) -> Db {
        self.connect_as(&self.user)
    }

    pub fn connect_as(&self, user: &str) -> Db {
        Db::log_in(self.database.clone(), user)
    }

    /// A connection as a new ordinary role, which may create in `public` and is a member of `roles`. Roles belong to
    /// the whole cluster, so its name, in `user`, is `stem` with a number.
    pub fn role(&self, stem: &str, roles: &[&str]) -> Db {
        let name = self.cluster().unique(stem);
        let admin = self.connect_as("postgres");
        admin.run(format!("CREATE ROLE {name} LOGIN PASSWORD '{}'", self.cluster().password));
        admin.run(format!("GRANT CREATE ON SCHEMA public TO {name}"));
        for role in roles {
            admin.run(format!("GRANT {role} TO {name}"));
        }
        self.connect_as(&name)
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.database.cluster
    }

    pub fn name(&self) -> &str {
        &self.database.name
    }

    /// This database and role over TCP, with the password.
    pub fn url(&self) -> String {
        let Cluster { password, port, .. } = &**self.cluster();
        format!("postgresql://{}:{password}@127.0.0.1:{port}/{}", self.user, self.name())
    }

    /// A program such as `psql` or `pg_dump`, whose `PG*` variables lead to this database and role.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.cluster().command(program.as_ref());
        command.env("PGUSER", &self.user).env("PGDATABASE", self.name());
        command
    }

    /// An empty folder that the server can read.
    pub fn folder(&self) -> Folder {
        self.cluster().folder()
    }

    /// The client itself, for parameters, COPY and notifications.
    pub fn client(&self) -> MutexGuard<'_, Client> {
        self.client.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs one or more statements. Each row is its values joined by `|`, with `NULL` for a null.
    pub fn try_rows(&self, sql: impl AsRef<str>) -> Result<Vec<String>, Failure> {
        let messages = self.client().simple_query(sql.as_ref())?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|i| row.get(i).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    #[track_caller]
    pub fn rows(&self, sql: impl AsRef<str>) -> Vec<String> {
        match self.try_rows(&sql) {
            Ok(rows) => rows,
            Err(failure) if failure.code.is_empty() => {
                let log = self.cluster().log();
                let last: Vec<_> = log.lines().rev().take(30).collect();
                let last: Vec<_> = last.into_iter().rev().collect();
                panic!("{}\n{failure}\nThe server's log ends:\n{}", sql.as_ref(), last.join("\n"))
            }
            Err(failure) => panic!("{}\n{failure}", sql.as_ref()),
        }
    }

    #[track_caller]
    pub fn run(&self, sql: impl AsRef<str>) {
        self.rows(sql);
    }

    /// The only row.
    #[track_caller]
    pub fn one(&self, sql: impl AsRef<str>) -> String {
        let mut rows = self.rows(&sql);
        assert_eq!(rows.len(), 1, "{} gave {rows:?}", sql.as_ref());
        rows.remove(0)
    }

    /// Every row of a table or view, ordered by its first column and then by its text.
    #[track_caller]
    pub fn table(&self, name: &str) -> Vec<String> {
        self.rows(format!("SELECT * FROM {name} AS _row ORDER BY 1, _row::text"))
    }

    /// The error that `sql` must raise.
    #[track_caller]
    pub fn error(&self, sql: impl AsRef<str>) -> Failure {
        match self.try_rows(&sql) {
            Ok(rows) => panic!("{} should fail, but gave {rows:?}", sql.as_ref()),
            Err(failure) => failure,
        }
    }

    /// The notices and warnings since the last call.
    pub fn notices(&self) -> Vec<Failure> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }

    /// Starts `sql` on this connection, and returns at once.
    pub fn spawn(&self, sql: impl Into<String>) -> Pending {
        let (db, sql) = (self.clone(), sql.into());
        Pending { db: self.clone(), thread: thread::spawn(move || db.try_rows(sql)) }
    }

    /// Waits until `sql` gives true.
    #[track_caller]
    pub fn wait_for(&self, sql: impl AsRef<str>) {
        eventually(sql.as_ref(), || self.rows(&sql) == ["t"]);
    }
}

/// A statement that is under way.
pub struct Pending {
    db: Db,
    thread: JoinHandle<Result<Vec<String>, Failure>>,
}

impl Pending {
    /// Waits until the statement waits for a lock.
    #[track_caller]
    pub fn blocked(self) -> Pending {
        let watcher = self.db.connect_as("postgres");
        eventually("the statement waits for a lock", || {
            self.thread.is_finished() || watcher.one(format!("SELECT pg_blocking_pids({})", self.db.pid)) != "{}"
        });
        if self.thread.is_finished() {
            panic!("the statement did not wait: {:?}", self.join());
        }
        self
    }

    pub fn is_finished(&self) -> bool {
        self.thread.is_finished()
    }

    #[track_caller]
    pub fn join(self) -> Result<Vec<String>, Failure> {
        eventually("the statement ends", || self.thread.is_finished());
        self.thread.join().unwrap()
    }
}
