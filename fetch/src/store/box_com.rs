//! Box: `box://root/path`, or the id of a folder in place of `root`.

use chrono::{DateTime, Utc};
use serde::Deserialize;

use super::cloud::{Cloud, OAUTH_MAPPING, OAUTH_SERVER, api_url, micros, require_sign_in};
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Response, Service, StatusCode, Url, encode};
use crate::{Cancel, Result};

pub const KIND: Kind = Kind {
    schemes: &["box"],
    server: &[OAUTH_SERVER, &["box_subject_type", "box_subject_id"]],
    mapping: &[OAUTH_MAPPING],
    open,
};

struct BoxCom(Cloud);

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    require_sign_in(&place, &access)?;
    let api = api_url(&place, access.option("endpoint").unwrap_or("https://api.box.com/2.0"))?;
    let service = Service {
        defaults: vec![("token_url", "https://api.box.com/oauth2/token".into())],
        // A file that was just uploaded is not ready yet.
        is_busy: Some(|response: &Response| response.status() == StatusCode::ACCEPTED),
        redirects_elsewhere: true,
        ..Service::default()
    };
    remote::store(BoxCom(Cloud::new(place, api, access, service)))
}

#[derive(Deserialize)]
struct List {
    entries: Vec<Item>,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item {
    File {
        id: String,
        name: String,
        size: u64,
        sha1: Option<String>,
        created_at: DateTime<Utc>,
        modified_at: DateTime<Utc>,
    },
    Folder {
        id: String,
        name: String,
    },
    #[serde(other)]
    Other,
}

impl Remote for BoxCom {
    const HAS_CREATED_TIME: bool = true;

    fn place(&self) -> &Place {
        &self.0.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        let id = if self.place().host == "root" { "0" } else { &self.place().host };
        self.descend(Node::Folder { name: String::new(), id: id.into() }, &self.place().names(), cancel)
    }

    fn page(&self, folder: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        let params =
            [("usemarker", "true"), ("limit", "1000"), ("fields", "type,id,name,size,sha1,created_at,modified_at")];
        let params = params.into_iter().chain(next.map(|next| ("marker", next)));
        let request = self.0.get(&format!("folders/{}/items", encode(folder)));
        let list: List = self.0.json(request.params(params), cancel)?;
        let node = |item| match item {
            Item::File { id, name, size, sha1, created_at, modified_at } => {
                let (size, tag) = (Some(size), sha1.filter(|sum| !sum.is_empty()));
                let (modified, created) = (micros(modified_at), micros(created_at));
                Some(Node::File(Entry { path: name, id, size, modified, created, tag, ..Entry::default() }))
            }
            Item::Folder { id, name } => Some(Node::Folder { name, id }),
            Item::Other => None,
        };
        Ok(Page { nodes: list.entries.into_iter().filter_map(node).collect(), next: list.next_marker })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        let request = self.0.get(&format!("files/{}/content", encode(&entry.id)));
        self.0.download(request, entry, entry.tag.as_deref(), sink, cancel)
    }
}
