//! What the tests of queries start from: a table `s`, here or on a second cluster, and a pipeline `p` from it into `t`.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use pg_test::{Cluster, Db, Failure, quote};

use crate::story::{Story, and};

pub const STAMPED: &str = "CREATE TABLE s (id int, at timestamptz DEFAULT now(), v text)";
pub const SERIAL: &str = "CREATE TABLE s (id serial, v text)";
pub const APPEND: &str = "mode => 'append'";

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Local,
    Remote,
}

/// Makes a test of a function of the site, once for each.
macro_rules! at_both_sites {
    ($(fn $name:ident($site:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn story($site: crate::sync::Site) $body

            #[test]
            fn local() {
                story(crate::sync::Site::Local)
            }

            #[test]
            fn remote() {
                story(crate::sync::Site::Remote)
            }
        }
    )*};
}
pub(crate) use at_both_sites;

/// It does not have the extension.
pub fn other_cluster() -> Arc<Cluster> {
    static OTHER: LazyLock<Arc<Cluster>> = LazyLock::new(|| Cluster::start(&["max_prepared_transactions=8"]));
    OTHER.clone()
}

/// Makes the connection `crm` to `source`, as its role, for everyone.
pub fn connect(db: &Db, source: &Db, options: &str) {
    let (Cluster { port, password, .. }, name, user) = (&**source.cluster(), source.name(), &source.user);
    db.run(format!(
        "CREATE SERVER crm FOREIGN DATA WRAPPER etl OPTIONS (url 'postgresql://127.0.0.1:{port}/{name}'{}); \
         CREATE USER MAPPING FOR PUBLIC SERVER crm OPTIONS (user '{user}', password '{password}'); \
         GRANT USAGE ON FOREIGN SERVER crm TO PUBLIC",
        and(options)
    ));
}

pub struct Sync {
    pub story: Story,
    /// A connection of its own to the database of `s`.
    pub source: Db,
    site: Site,
}

impl Deref for Sync {
    type Target = Story;

    fn deref(&self) -> &Story {
        &self.story
    }
}

impl Sync {
    /// Makes no pipeline yet.
    pub fn at(site: Site, setup: &str) -> Sync {
        let story = Story::new("");
        let source = if site == Site::Local { story.connect() } else { other_cluster().bare_database() };
        if site == Site::Remote {
            connect(&story, &source, "");
        }
        source.run(setup);
        Sync { story, source, site }
    }

    /// `arguments` are further ones of `etl.query`.
    #[track_caller]
    pub fn new(site: Site, setup: &str, arguments: &str, options: &str) -> Sync {
        let sync = Sync::at(site, setup);
        sync.pipeline(&sync.query("SELECT * FROM s", arguments), options);
        sync
    }

    pub fn query(&self, query: &str, arguments: &str) -> String {
        let connection = if self.site == Site::Remote { ", connection => 'crm'" } else { "" };
        format!("etl.query({}{}{connection})", quote(query), and(arguments))
    }

    #[track_caller]
    pub fn insert(&self, values: &str) -> &Sync {
        self.source.run(format!("INSERT INTO s VALUES {values}"));
        self
    }

    /// The status, and how many rows were inserted, updated and deleted: `loaded +2 ~1 -0`.
    #[track_caller]
    pub fn sync_with(&self, arguments: &str) -> String {
        let told = "format('%s +%s ~%s -%s', status, inserted, updated, deleted)";
        self.one(format!("SELECT {told} FROM etl.reload('p'{})", and(arguments)))
    }

    #[track_caller]
    pub fn sync(&self) -> String {
        self.sync_with("")
    }

    #[track_caller]
    pub fn rows_read(&self) -> usize {
        self.one("SELECT rows_read FROM etl.reload('p')").parse().unwrap()
    }

    pub fn watermark(&self) -> String {
        self.one("SELECT etl.watermark('p')")
    }

    /// The error of a reload, which must leave the table and the watermark as they were.
    #[track_caller]
    pub fn stops(&self, arguments: &str) -> Failure {
        let before = self.table("etl._watermarks");
        let failure = self.fails_with(arguments);
        assert_eq!(self.table("etl._watermarks"), before);
        failure
    }

    #[track_caller]
    pub fn ids(&self) -> String {
        self.one("SELECT string_agg(id::text, ' ' ORDER BY id) FROM t")
    }

    #[track_caller]
    pub fn assert_equal(&self) {
        assert_eq!(self.t(), self.source.table("s"));
    }
}

pub const IDLE: &str = "skipped +0 ~0 -0";
