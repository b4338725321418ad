//! A handle on a cluster that scripts/cluster.sh runs.

use std::io::{BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock, OnceLock};

use crate::{Db, Folder};

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

const QUICK: &[&str] = &["fsync=off", "max_connections=300", "max_worker_processes=64", "jit=off"];

/// The path of something that make has built, such as `etl-loader`.
pub fn built(name: &str) -> PathBuf {
    std::env::var_os("ETL_BUILD").map_or_else(|| Path::new(PROJECT).join("target/debug"), PathBuf::from).join(name)
}

/// A cluster that is stopped and removed when its last handle goes, or when this process does.
pub struct Cluster {
    /// Holds the socket, `data/` and `server.log`.
    pub home: PathBuf,
    pub port: u16,
    /// Of `postgres` and of every role from [`Db::role`]. TCP on 127.0.0.1 needs it; the socket does not.
    pub password: String,
    /// If this is a coordinator of Citus. Each has every database of it.
    pub workers: Vec<Arc<Cluster>>,
    path: String,
    script: Child,
    template: OnceLock<()>,
    names: AtomicU32,
}

impl Cluster {
    /// The cluster that tests share.
    pub fn shared() -> Arc<Cluster> {
        static SHARED: LazyLock<Arc<Cluster>> = LazyLock::new(|| match std::env::var_os("ETL_CITUS") {
            Some(_) => Cluster::with_citus(&[QUICK, &["citus.shard_count=4"]].concat()),
            None => Cluster::start(&[]),
        });
        SHARED.clone()
    }

    /// A private cluster for a test, with settings such as `"wal_level=logical"`.
    pub fn start(settings: &[&str]) -> Arc<Cluster> {
        Cluster::with_only(&[QUICK, settings].concat())
    }

    /// A coordinator with two workers, each with PostgreSQL's defaults but for `settings`. Citus must be installed.
    pub fn with_citus(settings: &[&str]) -> Arc<Cluster> {
        let citus = ["shared_preload_libraries=citus", "citus.enable_statistics_collection=off"];
        let node = || Cluster::with_only(&[&citus, settings].concat());
        let mut coordinator = node();
        Arc::get_mut(&mut coordinator).expect("just made").workers = vec![node(), node()];
        coordinator
    }

    /// Runs a statement in the database `postgres`, here and on each worker.
    pub fn on_every_node(self: &Arc<Self>, statement: &str) {
        self.workers.iter().chain([self]).for_each(|node| node.connect("postgres").run(statement));
    }

    /// Makes a database with the extension, and with Citus if there are workers.
    pub fn create_database(self: &Arc<Self>, name: &str) -> Db {
        self.on_every_node(&format!("CREATE DATABASE {name}"));
        let db = self.connect(name);
        // The nodes meet on their sockets, which take no password.
        let address = |node: &Cluster| format!("'{}', {}", node.home.display(), node.port);
        if !self.workers.is_empty() {
            db.run(format!("CREATE EXTENSION citus; SELECT citus_set_coordinator_host({})", address(self)));
        }
        for worker in &self.workers {
            worker.connect(name).run("CREATE EXTENSION citus");
            db.run(format!("SELECT citus_add_node({})", address(worker)));
        }
        db.run("CREATE EXTENSION pg_etl");
        db
    }

    /// A database that anything is connected to cannot be copied, and Citus keeps a connection of its own.
    pub fn close_database(self: &Arc<Self>, name: &str) {
        self.on_every_node(&format!("ALTER DATABASE {name} ALLOW_CONNECTIONS false"));
        self.on_every_node(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'"));
    }

    /// A private cluster with PostgreSQL's defaults but for `settings`.
    pub fn with_only(settings: &[&str]) -> Arc<Cluster> {
        Cluster::in_environment(settings, &[])
    }

    /// Likewise, for a server that has these environment variables.
    pub fn in_environment(settings: &[&str], variables: &[(&str, &str)]) -> Arc<Cluster> {
        // `cat` ends when our end of its input closes, however this process ends.
        let mut script = Command::new(Path::new(PROJECT).join("scripts/cluster.sh"))
            .args(settings.iter().flat_map(|setting| ["-c", setting]))
            .args(["sh", "-c", "printenv ETL_CLUSTER PGPORT PGPASSWORD PATH; exec cat"])
            .envs(variables.iter().copied())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .expect("scripts/cluster.sh runs");
        let mut lines = BufReader::new(script.stdout.take().unwrap()).lines();
        let mut next = || lines.next().expect("the cluster starts").unwrap();
        let (home, port, password, path) = (next().into(), next().parse().unwrap(), next(), next());
        Arc::new(Cluster {
            home,
            port,
            password,
            workers: Vec::new(),
            path,
            script,
            template: OnceLock::new(),
            names: AtomicU32::new(1),
        })
    }

    /// A fresh database that has the extension, as a superuser.
    pub fn database(self: &Arc<Self>) -> Db {
        self.template.get_or_init(|| {
            self.create_database("with_etl");
            self.close_database("with_etl");
        });
        Db::create(self, "with_etl")
    }

    /// A fresh database without the extension, as a superuser.
    pub fn bare_database(self: &Arc<Self>) -> Db {
        Db::create(self, "template0")
    }

    /// A superuser's connection to a database that exists.
    pub fn connect(self: &Arc<Self>, database: &str) -> Db {
        Db::open(self, database)
    }

    /// An empty folder that the server can read.
    pub fn folder(&self) -> Folder {
        Folder::create(self.home.join(self.unique("files")))
    }

    /// Stops the server in a mode of pg_ctl's, calls `meanwhile`, and starts it again. `immediate` is a crash.
    pub fn restart(&self, mode: &str, meanwhile: impl FnOnce()) {
        let port = format!("-p {}", self.port);
        let pg_ctl = |arguments: &[&str]| {
            let mut command = self.as_owner("pg_ctl");
            command.args(arguments).env("PGDATA", self.home.join("data"));
            assert!(command.stdout(Stdio::null()).status().unwrap().success(), "{}", self.log());
        };
        pg_ctl(&["stop", "-m", mode]);
        meanwhile();
        pg_ctl(&["start", "-l", "server.log", "-o", &port]);
    }

    /// A program that runs in `home`, as the user of the server.
    pub fn as_owner(&self, program: &str) -> Command {
        let (mut command, owner) = (self.command(Path::new(program)), self.home.join("server.log").metadata().unwrap());
        command.current_dir(&self.home).uid(owner.uid()).gid(owner.gid());
        command
    }

    /// What the server has logged so far.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.home.join("server.log")).unwrap()).into_owned()
    }

    pub(crate) fn unique(&self, stem: &str) -> String {
        format!("{stem}_{}", self.names.fetch_add(1, Ordering::Relaxed))
    }

    pub(crate) fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"PG")) {
            command.env_remove(name);
        }
        command.env("PATH", &self.path).env("PGHOST", &self.home).env("PGPORT", self.port.to_string());
        command
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes the script's input first.
        let _ = self.script.wait();
    }
}
