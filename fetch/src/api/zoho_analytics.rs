//! A table or view of Zoho Analytics, by an export job, which every kind and size of them allows.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use serde_json::json;
use url::Url;

use super::page::quoted;
use super::{Reader, Session, export, require_names, zoho};
use crate::cancel::Waiter;
use crate::format::Csv;
use crate::http::{Request, Response, Service};
use crate::{Access, Fault, Result};

const LONGEST_JOB: Duration = Duration::from_secs(3600);
/// A minute allows 40 calls about exports.
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    organization: String,
    workspace: String,
    view: String,
}

impl Reader for View {
    fn validate(&self, cursor: Option<&str>) -> Result<()> {
        require_names("id", [&*self.organization, &self.workspace, &self.view])?;
        match cursor.filter(|name| name.contains(['"', '\\'])) {
            Some(_) => Err(Fault::BadArgument.error("the name of the cursor cannot have a \" or a \\")),
            None => Ok(()),
        }
    }

    fn service(&self, _: &mut Access, base: &Url) -> Service {
        let is_busy = |response: &Response| {
            let answer: serde_json::Value = serde_json::from_slice(response.failure()).unwrap_or_default();
            answer["data"]["errorCode"] == 6045
        };
        Service { is_busy: Some(is_busy), ..zoho::service(base) }
    }

    fn time_pattern(&self) -> Option<&'static str> {
        Some("YYYY-MM-DD HH24:MI:SS")
    }

    fn is_untyped(&self) -> bool {
        true
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        // By default, a column that is hidden or holds personal data is left out in silence.
        let mut config = json!({"responseFormat": "csv", "showHiddenCols": true, "showPersonalCols": true});
        let criteria =
            zoho::criteria(session.wanted, &format!("\"{}\"", session.wanted.cursor.as_deref().unwrap_or_default()))?;
        if !criteria.is_empty() {
            config["criteria"] = criteria.join(" and ").into();
        }
        let started =
            session.page(&self.get(session, &["views", &self.view, "data"])?.param("CONFIG", &config.to_string()))?;
        let job = started.text("data.jobId");
        let job =
            job.ok_or_else(|| session.quoting(started.error(Fault::SourceRefused, "names no export job"), &started))?;
        self.wait(session, &job)?;
        let csv = Csv { delimiter: Some(",".into()), header: Some(true), ..Csv::default() };
        export::read(session, &self.get(session, &["exportjobs", &job, "data"])?, csv, &[], &|_, text| quoted(text))
    }
}

impl View {
    fn get(&self, session: &Session, path: &[&str]) -> Result<Request> {
        let request = session.get(&[&["restapi", "v2", "bulk", "workspaces", &self.workspace], path].concat());
        request.header("ZANALYTICS-ORGID", &self.organization)
    }

    fn wait(&self, session: &Session, job: &str) -> Result<()> {
        let began = Instant::now();
        let waiter = Waiter::new(session.cancel)?;
        loop {
            let page = session.page(&self.get(session, &["exportjobs", job])?)?;
            let why = match page.text("data.jobCode").as_deref() {
                Some("1004") => return Ok(()),
                Some("1001" | "1002") if began.elapsed() < LONGEST_JOB => {
                    waiter.sleep(began.elapsed().clamp(Duration::from_millis(100), LONGEST_PAUSE))?;
                    continue;
                }
                Some("1001" | "1002") => "says that the export has not ended in an hour",
                _ => "says that the export failed",
            };
            return Err(session.quoting(page.error(Fault::SourceUnavailable, why).hint("Run again."), &page));
        }
    }
}
