//! A report of a Zoho Creator application.

use serde::{Deserialize, Serialize};
use url::Url;

use super::{Reader, Session, require_names, zoho};
use crate::http::Service;
use crate::{Access, Fault, Result};

const CURSOR: &str = "record_cursor";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Report {
    owner: String,
    application: String,
    report: String,
}

impl Reader for Report {
    fn validate(&self, cursor: Option<&str>) -> Result<()> {
        require_names("link name", [&*self.owner, &self.application, &self.report].into_iter().chain(cursor))
    }

    fn service(&self, _: &mut Access, base: &Url) -> Service {
        zoho::service(base)
    }

    fn id(&self) -> Option<&str> {
        Some("ID")
    }

    fn cursor_format(&self) -> Option<&'static str> {
        Some("DD-Mon-YYYY HH24:MI:SS")
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        let request = session.get(&["creator", "v2.1", "data", &self.owner, &self.application, "report", &self.report]);
        let request = request.param("field_config", "all").param("max_records", "1000");
        let request = match zoho::criteria(session.wanted, session.wanted.cursor.as_deref().unwrap_or_default())? {
            criteria if criteria.is_empty() => request,
            criteria => request.param("criteria", &criteria.join(" && ")),
        };
        session.follow(request, |session, request| {
            let page = session.fetch(request)?;
            let failure = match page.text("code").as_deref() {
                Some("3000") => page.failure(),
                // No record matches, or the report has none.
                Some("3100" | "9220" | "9280") => return Ok((0, None)),
                Some("4000") => Some(
                    page.error(Fault::SourceUnavailable, "says that the day's quota is used up")
                        .hint("Run again later."),
                ),
                _ => page.failure().or_else(|| Some(page.error(Fault::SourceRefused, "reports an error"))),
            };
            failure.map_or(Ok(()), |error| Err(session.quoting(error, &page)))?;
            let records = session.records(&page, "data")?;
            session.give_json(&records)?;
            let next = page.header(CURSOR).find(|next| !next.is_empty());
            Ok((records.len(), next.map(|next| request.clone().header(CURSOR, &next)).transpose()?))
        })
    }
}
