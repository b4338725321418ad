//! Files in stores. `every_store` holds each to the same behaviours, and the other modules test what is particular to some.

mod buckets;
mod connections;
mod every_store;
mod loader;
mod servers;
mod vendors;

use std::ops::Deref;

use pg_test::stores::{Kind, Site};
use pg_test::{Cluster, Db, Failure, quote};

use crate::story::*;

/// A role that may use the connection to a site and read nothing else, with a table `t`.
struct Visit {
    story: Story,
    site: Site,
    admin: Db,
}

impl Deref for Visit {
    type Target = Story;

    fn deref(&self) -> &Story {
        &self.story
    }
}

fn row(id: usize, v: &str) -> String {
    format!("id,v\n{id},{v}\n")
}

impl Visit {
    fn to(kind: Kind) -> Visit {
        let (admin, site) = (Db::new(), Site::new(kind, &Cluster::shared()));
        admin.run(site.connection());
        Visit { story: Story::on(admin.role("ana", &["etl_user"]), KEYED), site, admin }
    }

    /// The site's folder as a source.
    fn source(&self, arguments: &str) -> String {
        format!("etl.files({}{})", quote(&self.site.url), and(arguments))
    }

    /// Starts over, with a pipeline for the folder.
    fn watch(&self, arguments: &str) -> &Visit {
        self.run("SELECT etl.drop_pipeline(pipeline) FROM etl.status; TRUNCATE t");
        self.pipeline(&self.source(arguments), "");
        self
    }

    /// The target's values of `v`, as one word.
    fn values(&self) -> String {
        self.one("SELECT coalesce(string_agg(v, '' ORDER BY id), '') FROM t")
    }

    fn load(&self, url: &str) -> String {
        counts(self, format!("etl.load({}, 't')", quote(url)))
    }

    fn load_fails(&self, url: &str) -> Failure {
        self.error(format!("SELECT etl.load({}, 't')", quote(url)))
    }

    /// `change` is such as `SET region 'x'`.
    fn alter_server(&self, change: &str) {
        self.admin.run(format!("ALTER SERVER site OPTIONS ({change})"));
    }

    fn alter_mapping(&self, change: &str) {
        self.admin.run(format!("ALTER USER MAPPING FOR PUBLIC SERVER site OPTIONS ({change})"));
    }
}
