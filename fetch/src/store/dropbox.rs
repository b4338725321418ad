//! Dropbox: `dropbox://root/path`, or the id of a namespace, such as a team's space, in place of `root`.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::{Value, json};

use super::cloud::{Cloud, OAUTH_MAPPING, OAUTH_SERVER, api_url, micros, require_sign_in};
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Method, Request, Service, Url};
use crate::{Cancel, Result};

pub const KIND: Kind = Kind { schemes: &["dropbox"], server: &[OAUTH_SERVER], mapping: &[OAUTH_MAPPING], open };

struct Dropbox {
    cloud: Cloud,
    download: Url,
}

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    let headers = match &*place.host {
        "root" => Vec::new(),
        id if id.chars().all(|c| c.is_ascii_digit()) => {
            vec![("Dropbox-API-Path-Root", json!({".tag": "namespace_id", "namespace_id": id}).to_string())]
        }
        _ => return Err(place.invalid("it starts with neither root nor an id").hint("Write dropbox://root/folder.")),
    };
    require_sign_in(&place, &access)?;
    let at = |usual| api_url(&place, access.option("endpoint").unwrap_or(usual));
    let (api, content) = (at("https://api.dropboxapi.com/2")?, at("https://content.dropboxapi.com/2")?);
    let download = content.join("files/download").expect("a plain path");
    let defaults = vec![("token_url", "https://api.dropboxapi.com/oauth2/token".into())];
    let service = Service { roots: vec![content], defaults, headers, ..Service::default() };
    remote::store(Dropbox { cloud: Cloud::new(place, api, access, service), download })
}

#[derive(Deserialize)]
struct List {
    entries: Vec<Item>,
    cursor: String,
    has_more: bool,
}

/// The time that the uploading client claims is not to be trusted, so it is the server's that counts.
#[derive(Deserialize)]
#[serde(tag = ".tag", rename_all = "snake_case")]
enum Item {
    File {
        name: String,
        rev: String,
        size: u64,
        server_modified: DateTime<Utc>,
        is_downloadable: Option<bool>,
        symlink_info: Option<IgnoredAny>,
    },
    Folder {
        name: String,
        id: String,
    },
    #[serde(other)]
    Other,
}

impl Item {
    fn node(self) -> Option<Node> {
        match self {
            Item::File { name, rev, size, server_modified, is_downloadable: None | Some(true), symlink_info: None } => {
                let id = format!("rev:{rev}");
                let size = Some(size);
                let modified = micros(server_modified);
                Some(Node::File(Entry { path: name, id, size, modified, tag: Some(rev), ..Entry::default() }))
            }
            Item::Folder { name, id } => Some(Node::Folder { name, id }),
            _ => None,
        }
    }
}

impl Dropbox {
    fn call<T: DeserializeOwned>(&self, route: &str, argument: Value, cancel: &Cancel) -> Result<T> {
        self.cloud.json(Request { method: Method::POST, ..self.cloud.get(route) }.json(&argument), cancel)
    }
}

impl Remote for Dropbox {
    fn place(&self) -> &Place {
        &self.cloud.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        let path: String = self.place().names().iter().flat_map(|name| ["/", name]).collect();
        if path.is_empty() {
            return Ok(Node::Folder { name: String::new(), id: path });
        }
        let item: Item = self.call("files/get_metadata", json!({"path": path}), cancel)?;
        item.node().ok_or_else(|| self.place().missing("it is no file that can be downloaded"))
    }

    fn page(&self, folder: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        let list: List = match next {
            None => self.call("files/list_folder", json!({"path": folder, "limit": 2000}), cancel)?,
            Some(cursor) => self.call("files/list_folder/continue", json!({"cursor": cursor}), cancel)?,
        };
        let nodes = list.entries.into_iter().filter_map(Item::node).collect();
        Ok(Page { nodes, next: list.has_more.then_some(list.cursor) })
    }

    /// Asks for the very revision that was listed.
    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        let request = Request::new(Method::POST, self.download.clone());
        let request = request.header("Dropbox-API-Arg", &json!({"path": entry.id}).to_string())?;
        self.cloud.download(request, entry, None, sink, cancel)
    }
}
