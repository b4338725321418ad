//! The rows of the benchmark that read from an S3 server on loopback.

use std::fs;
use std::time::Duration;

use pg_test::quote;
use pg_test::stores::{Kind, Site};

use crate::data::Content;
use crate::jobs::{Bench, Prepared, RELOAD};
use crate::measure::Way;

impl Bench<'_> {
    pub fn s3_load(self) -> Prepared {
        let (site, path) = (Site::new(Kind::S3, self.db.cluster()), self.csv(Content::First, "leads.csv"));
        site.put("leads.csv", fs::read(&path).unwrap());
        self.target()?;
        self.prepare(site.connection())?;
        self.prepare(format!("ALTER SERVER site OPTIONS (SET endpoint '{}')", pg_test::stores::s3_endpoint(false)))?;
        let ways = [
            Way::ours(RELOAD).after(self.pipeline(&quote(&format!("{}leads.csv", site.url)), "")),
            Way::baseline("from disk", RELOAD).after(self.pipeline(&quote(&path), "")),
        ];
        self.job("first load from S3", 1.0 / 1.3, ways)
    }

    pub fn distant_files(self) -> Prepared {
        let site = Site::new(Kind::S3, self.db.cluster());
        for path in self.data.many(&self.folder, 1000, 100) {
            site.put(path.rsplit('/').next().unwrap(), fs::read(&path).unwrap());
        }
        site.relay.delay(Duration::from_millis(20));
        self.target()?;
        self.prepare(site.connection() + &self.pipeline(&quote(&site.url), ""))?;
        let ways =
            [Way::ours(RELOAD), Way::baseline("one at a time", format!("SET etl.parallel_downloads = 1; {RELOAD}"))];
        self.job("1,000 files of 100 rows from S3, 20 ms away", 8.0, ways)
    }
}
