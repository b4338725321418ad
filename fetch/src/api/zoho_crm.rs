//! A module of Zoho CRM, or of Bigin, whose API is the same under another path.

use std::collections::HashMap;

use chrono::{DateTime, FixedOffset, SecondsFormat, TimeDelta};
use serde::{Deserialize, Serialize};
use url::Url;

use super::numbered::{self, Unit};
use super::page::{Members, quoted};
use super::{DELETED, Reader, Session, require_names, zoho};
use crate::http::{Request, Service};
use crate::{Access, Fault, Result};

const MODIFIED: &str = "Modified_Time";
const CREATED: &str = "Created_Time";
const PER_PAGE: usize = 200;
const FIELDS_PER_CALL: usize = 50;
const IDS_PER_CALL: usize = 100;
/// How many records one chain of page tokens reaches.
const REACH: usize = 100_000;

type Time = DateTime<FixedOffset>;

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module<const IS_BIGIN: bool> {
    module: String,
    fields: Option<Vec<String>>,
    #[serde(default)]
    deletions: bool,
}

impl<const IS_BIGIN: bool> Reader for Module<IS_BIGIN> {
    fn validate(&self, cursor: Option<&str>) -> Result<()> {
        require_names("module", [&*self.module])?;
        require_names("field", self.fields.iter().flatten().map(String::as_str))?;
        match cursor {
            Some(CREATED) if self.deletions => {
                Err(Fault::BadArgument.error("deletions need cursor => 'Modified_Time'"))
            }
            None | Some(MODIFIED | CREATED) => Ok(()),
            Some(other) => Err(Fault::BadArgument
                .error(format!("\"{other}\" cannot be the cursor"))
                .hint("Give 'Modified_Time' for new and modified records, or 'Created_Time' for only new ones.")),
        }
    }

    fn service(&self, _: &mut Access, base: &Url) -> Service {
        zoho::service(base)
    }

    fn id(&self) -> Option<&str> {
        Some("id")
    }

    fn has_deletions(&self) -> bool {
        self.deletions
    }

    /// A record that was created after a time was also modified after it, so both cursors take the same listing.
    fn read(&self, session: &mut Session) -> Result<()> {
        let [after, before] =
            [&session.wanted.after, &session.wanted.before].map(|bound| bound.as_deref().and_then(time));
        if self.deletions {
            // First, so that a record which has been restored since comes later.
            self.read_deletions(session, after)?;
        }
        self.read_records(session, after, before.filter(|_| session.wanted.cursor.as_deref() == Some(MODIFIED)))
    }
}

fn time(text: &str) -> Option<Time> {
    DateTime::parse_from_rfc3339(text).ok()
}

fn since(request: Request, after: Option<Time>) -> Result<Request> {
    let Some(after) = after else { return Ok(request) };
    request.header("If-Modified-Since", &after.to_rfc3339_opts(SecondsFormat::Secs, false))
}

impl<const IS_BIGIN: bool> Module<IS_BIGIN> {
    fn get(&self, session: &Session, path: &[&str]) -> Request {
        session.get(&[if IS_BIGIN { &["bigin", "v2"] } else { &["crm", "v8"] }, path].concat())
    }

    fn listing(&self, session: &Session, fields: &[String]) -> Request {
        let request = self.get(session, &[&self.module]).param("fields", &fields.join(","));
        // A lead would otherwise vanish, as it was, when it is converted.
        if self.module == "Leads" { request.param("converted", "both") } else { request }
    }

    fn fields(&self, session: &Session) -> Result<Vec<String>> {
        let all = || {
            let page = session.page(&self.get(session, &["settings", "fields"]).param("module", &self.module))?;
            Ok(session.members(&page, "fields")?.iter().filter_map(|field| field.text("api_name")).collect())
        };
        let first = [MODIFIED.to_owned()].into_iter().chain(session.wanted.cursor.clone());
        let fields: indexmap::IndexSet<_> = first.chain(self.fields.clone().map_or_else(all, Ok)?).collect();
        Ok(fields.into_iter().filter(|field| field != "id").collect())
    }

    /// In the order of modification. Where it costs little, a page is asked for by the time at which the last one ended:
    /// that has no limit, and no record can slide past it.
    fn read_records(&self, session: &mut Session, after: Option<Time>, before: Option<Time>) -> Result<()> {
        let fields = self.fields(session)?;
        let (first_fields, other_fields) = fields.split_at(fields.len().min(FIELDS_PER_CALL));
        let listing = self.listing(session, first_fields).param("per_page", &PER_PAGE.to_string());
        let listing = listing.param("sort_by", MODIFIED).param("sort_order", "asc");
        // From when the present chain of tokens lists, and how many records it has given.
        let (mut began, mut read) = (after, 0);
        session.follow(since(listing.clone(), after)?, |session, request| {
            let page = session.page(request)?;
            let records = session.members(&page, "data")?;
            let times: Vec<_> = records.iter().filter_map(|record| time(&record.text(MODIFIED)?)).collect();
            let count = records.len();
            read += count;
            self.give_whole(session, records, other_fields)?;
            if page.says("info.more_records") != Some(true) || before.is_some() && times.last() > before.as_ref() {
                return Ok((count, None));
            }
            // It is not documented whether the header's own second is included.
            let restart =
                times.last().map(|last| *last - TimeDelta::seconds(1)).filter(|&restart| Some(restart) > began);
            let is_cheap = |restart: &Time| times.iter().filter(|time| *time >= restart).count() <= PER_PAGE / 10;
            let token = page.text("info.next_page_token").filter(|_| read + PER_PAGE <= REACH);
            let next = match (restart.filter(|restart| token.is_none() || is_cheap(restart)), token) {
                (Some(restart), _) => {
                    (began, read) = (Some(restart), 0);
                    since(listing.clone(), began)?
                }
                (None, Some(token)) => request.clone().param("page_token", &token),
                (None, None) => {
                    return Err(
                        page.error(Fault::SourceRefused, "has more records of one second than can be paged through")
                    );
                }
            };
            Ok((count, Some(next)))
        })
    }

    /// Fetches the fields that one call has no room for. A record that is gone by then is left out.
    fn give_whole(&self, session: &mut Session, records: Vec<Members>, fields: &[String]) -> Result<()> {
        let ids: Vec<_> = records.iter().filter_map(|record| record.text("id")).collect();
        let ask = |fields| {
            let pages = ids
                .chunks(IDS_PER_CALL)
                .map(|ids| session.page(&self.listing(session, fields).param("ids", &ids.join(","))));
            pages.collect::<Result<Vec<_>>>()
        };
        let groups = fields.chunks(FIELDS_PER_CALL).map(ask).collect::<Result<Vec<_>>>()?;
        let mut records = records;
        for pages in &groups {
            let mut rests = HashMap::new();
            for page in pages {
                rests.extend(session.members(page, "data")?.into_iter().map(|rest| (rest.text("id"), rest)));
            }
            records.retain_mut(|record| rests.remove(&record.text("id")).map(|rest| record.complete(rest)).is_some());
        }
        records.iter_mut().filter(|_| self.deletions).for_each(|record| record.set(DELETED, "false"));
        session.give_json(records.iter().map(Members::json))
    }

    fn read_deletions(&self, session: &mut Session, after: Option<Time>) -> Result<()> {
        let request =
            self.get(session, &[&self.module, "deleted"]).param("type", "all").param("per_page", &PER_PAGE.to_string());
        let request = since(request, after)?;
        numbered::walk(session, Unit::Page, Some(1), &|session, at| {
            let page = session.page(&request.clone().param("page", &at.unwrap_or(1).to_string()))?;
            let marker = |deleted: &Members| {
                let mut marker = Members::default();
                for (name, own) in [("id", "id"), (MODIFIED, "deleted_time")] {
                    marker.set(name, quoted(&deleted.text(own).unwrap_or_default()));
                }
                marker.set(DELETED, "true");
                marker.json()
            };
            Ok((
                session.describe_all(session.members(&page, "data")?.iter().map(marker))?,
                page.says("info.more_records"),
            ))
        })
    }
}
