//! An object of Salesforce, by SOQL over its REST API.

use serde::{Deserialize, Serialize};
use url::Url;

use super::page::{Members, Page};
use super::{DELETED, Reader, Session, require_names};
use crate::http::{Request, Service};
use crate::{Access, Error, Fault, Result};

const ROOT: [&str; 3] = ["services", "data", "v62.0"];

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Salesforce {
    object: String,
    fields: Option<Vec<String>>,
    #[serde(default)]
    deletions: bool,
}

impl Reader for Salesforce {
    fn validate(&self, cursor: Option<&str>) -> Result<()> {
        require_names("object", [&*self.object])?;
        require_names("field", self.fields.iter().flatten().map(String::as_str).chain(cursor))?;
        match cursor.filter(|cursor| self.deletions && !cursor.eq_ignore_ascii_case("SystemModstamp")) {
            Some(_) => {
                Err(Fault::BadArgument.error("deletions need cursor => 'SystemModstamp', which a deletion moves"))
            }
            None => Ok(()),
        }
    }

    fn service(&self, _: &mut Access, base: &Url) -> Service {
        service(base)
    }

    fn id(&self) -> Option<&str> {
        Some("Id")
    }

    fn has_deletions(&self) -> bool {
        self.deletions
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        let resource = if self.deletions { "queryAll" } else { "query" };
        let first = session.get(&[&ROOT[..], &[resource]].concat()).param("q", &self.query(session)?);
        session.follow(first, |session, request| {
            let page = page(session, request)?;
            let plain = |mut members: Members| {
                members.remove("attributes");
                if let Some(is_deleted) = members.remove("IsDeleted") {
                    members.set(DELETED, is_deleted);
                }
                members.json()
            };
            let records: Vec<_> = session.members(&page, "records")?.into_iter().map(plain).collect();
            session.give_json(&records)?;
            let next = match (page.says("done"), page.text("nextRecordsUrl")) {
                (Some(true), _) => None,
                (_, Some(link)) => Some(session.linked(request, &link)?),
                (_, None) => {
                    return Err(page.error(Fault::SourceRefused, "is neither the last page, nor leads to another"));
                }
            };
            Ok((records.len(), next))
        })
    }
}

impl Salesforce {
    fn query(&self, session: &Session) -> Result<String> {
        let wanted = session.wanted;
        let mut fields = vec!["Id".to_owned()];
        let asked = self.fields.clone().map_or_else(|| self.all_fields(session), Ok)?;
        for field in asked.into_iter().chain(wanted.cursor.clone()).chain(self.deletions.then(|| "IsDeleted".into())) {
            if !fields.iter().any(|known| known.eq_ignore_ascii_case(&field)) {
                fields.push(field);
            }
        }
        let cursor = wanted.cursor.as_deref().unwrap_or_default();
        let bounds: Vec<_> =
            wanted.comparisons().map(|(operator, time)| format!("{cursor} {operator} {time}")).collect();
        let condition = if bounds.is_empty() { String::new() } else { format!(" WHERE {}", bounds.join(" AND ")) };
        Ok(format!("SELECT {} FROM {}{condition}", fields.join(","), self.object))
    }

    /// An address or a location only repeats other fields, and a binary one would make each page a single record.
    fn all_fields(&self, session: &Session) -> Result<Vec<String>> {
        let page = page(session, &session.get(&[&ROOT[..], &["sobjects", &self.object, "describe"]].concat()))?;
        let fields = session.members(&page, "fields")?;
        let is_plain =
            |field: &&Members| !matches!(field.text("type").as_deref(), Some("address" | "location" | "base64"));
        let names: Vec<_> = fields.iter().filter(is_plain).filter_map(|field| field.text("name")).collect();
        require_names("field", names.iter().map(String::as_str)).map(|()| names)
    }
}

fn page(session: &Session, request: &Request) -> Result<Page> {
    let page = session.fetch(request)?;
    let Some(error) = page.failure() else { return Ok(page) };
    let (fault, hint) = match page.text("0.errorCode").as_deref() {
        Some("REQUEST_LIMIT_EXCEEDED") => {
            (Fault::SourceUnavailable, "The org's API quota is used up. Run again later.")
        }
        Some("INVALID_QUERY_LOCATOR" | "QUERY_TIMEOUT") => {
            (Fault::SourceUnavailable, "Run again, or backfill by windows.")
        }
        Some("NOT_FOUND" | "INVALID_TYPE") => {
            (Fault::SourceMissing, "Check the object's API name, and the user's rights.")
        }
        Some("INVALID_FIELD") => {
            (Fault::SourceRefused, "Check fields and cursor. Some objects have no SystemModstamp.")
        }
        _ if matches!(page.status.as_u16(), 414 | 431) => {
            (Fault::SourceRefused, "The query is too long. Name fewer fields.")
        }
        _ => return Err(session.quoting(error, &page)),
    };
    Err(session.quoting(Error { fault, ..error.hint(hint) }, &page))
}

pub fn service(base: &Url) -> Service {
    let token_url = base.join("/services/oauth2/token").expect("a path").into();
    Service { defaults: vec![("token_url", token_url)], ..Service::default() }
}
