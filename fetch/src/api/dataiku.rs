//! A dataset of Dataiku DSS, as its own client reads one.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use url::Url;

use super::page::quoted;
use super::{Reader, Session, export, require_names};
use crate::format::Csv;
use crate::http::Service;
use crate::{Access, Fault, Result};

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Dataset {
    project: String,
    dataset: String,
    partitions: Option<String>,
}

impl Reader for Dataset {
    fn validate(&self, _: Option<&str>) -> Result<()> {
        require_names("name", [&*self.project, &self.dataset])
    }

    fn service(&self, access: &mut Access, _: &Url) -> Service {
        service(access)
    }

    fn read(&self, session: &mut Session) -> Result<()> {
        let root = ["dip", "publicapi", "projects", &self.project, "datasets", &self.dataset];
        let [schema, data, finish] = [&["schema"][..], &["data", ""], &["finish-streaming", ""]]
            .map(|path| session.get(&[&root, path].concat()));
        let schema = session.page(&schema)?;
        let columns = session.members(&schema, "columns")?;
        let [names, types] = ["name", "type"]
            .map(|member| columns.iter().map(|column| column.text(member).unwrap_or_default()).collect::<Vec<_>>());
        let mut id = [0; 16];
        openssl::rand::rand_bytes(&mut id)
            .map_err(|error| Fault::SourceUnavailable.error(format!("could not make an id: {error}")))?;
        let id = uuid::Builder::from_random_bytes(id).into_uuid().to_string();
        let data = data.param("format", "tsv-excel-noheader").param("readSessionId", &id);
        let data = self.partitions.iter().fold(data, |data, partitions| data.param("partitions", partitions));
        let csv = Csv { delimiter: Some("\t".into()), header: Some(false), ..Csv::default() };
        export::read(session, &data, csv, &names, &|column, text| {
            value(types.get(column).map_or("", String::as_str), text)
        })?;
        // Only this tells of a failure that came after the first rows.
        let finished = session.fetch(&finish.param("readSessionId", &id))?;
        match finished.status.is_success() {
            true => Ok(()),
            false => Err(session.quoting(
                finished.error(Fault::SourceUnavailable, "says that the export broke off").hint("Run again."),
                &finished,
            )),
        }
    }
}

/// A field as JSON, by the type of its column.
fn value(column_type: &str, text: &str) -> String {
    const BARE: [&str; 9] = ["tinyint", "smallint", "int", "bigint", "float", "double", "array", "map", "object"];
    if column_type == "boolean" && ["true", "false"].contains(&&*text.to_lowercase()) {
        text.to_lowercase()
    } else if BARE.contains(&column_type) && serde_json::from_str::<&RawValue>(text).is_ok() {
        text.into()
    } else {
        quoted(text)
    }
}

/// The key goes as the user of a basic sign-in. Under its other name it is still known as a secret.
pub fn service(access: &mut Access) -> Service {
    if let Some(options) = access.connection.as_mut().map(|connection| &mut connection.options)
        && let Some(key) = options.remove("api_key")
    {
        options.extend([("user".into(), key.clone()), ("key".into(), key)]);
    }
    Service::default()
}
