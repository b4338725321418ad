//! OneDrive and SharePoint, through Microsoft Graph: `onedrive://me/path`, with a user's address or a drive's id in place
//! of `me`, and `sharepoint://host/sites/site/library/path`. The id of a node is its path in the API.

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::cloud::{Cloud, OAUTH_MAPPING, OAUTH_SERVER, api_url, encode_path, micros, require_sign_in};
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Request, Service, Url, encode};
use crate::{Cancel, Fault, Result, percent_decoded};

pub const KIND: Kind = Kind {
    schemes: &["onedrive", "sharepoint"],
    server: &[OAUTH_SERVER, &["tenant"]],
    mapping: &[OAUTH_MAPPING],
    open,
};

const FIELDS: &str = "id,name,size,createdDateTime,lastModifiedDateTime,cTag,eTag,file,folder";

struct Graph(Cloud);

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    if place.path.contains([':', '\\']) {
        return Err(place.invalid("a name there cannot have a colon or a backslash"));
    }
    require_sign_in(&place, &access)?;
    let api = api_url(&place, access.option("endpoint").unwrap_or("https://graph.microsoft.com/v1.0"))?;
    let defaults = microsoft(&access, &api.origin().ascii_serialization());
    let service = Service { defaults, redirects_elsewhere: true, ..Service::default() };
    remote::store(Graph(Cloud::new(place, api, access, service)))
}

/// How to sign in with Microsoft.
pub fn microsoft(access: &Access, resource: &str) -> Vec<(&'static str, String)> {
    let tenant = encode(access.option("tenant").unwrap_or("common"));
    let token_url = format!("https://login.microsoftonline.com/{tenant}/oauth2/v2.0/token");
    vec![("token_url", token_url), ("scope", format!("{resource}/.default"))]
}

#[derive(Deserialize)]
struct List<T> {
    value: Vec<T>,
    #[serde(rename = "@odata.nextLink")]
    next: Option<String>,
}

/// A site, or one of its libraries.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Web {
    id: String,
    web_url: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: String,
    name: String,
    size: Option<u64>,
    created_date_time: DateTime<Utc>,
    last_modified_date_time: DateTime<Utc>,
    c_tag: Option<String>,
    e_tag: Option<String>,
    file: Option<IgnoredAny>,
    folder: Option<IgnoredAny>,
}

impl Item {
    /// `near` is any id in the same drive. `None` for notebooks and shortcuts.
    fn node(self, near: &str) -> Option<Node> {
        let drive = near.strip_suffix("/root").or(near.rsplit_once("/items/").map(|split| split.0))?;
        let id = format!("{drive}/items/{}", encode(&self.id));
        if self.folder.is_some() {
            return Some(Node::Folder { name: self.name, id });
        }
        // SharePoint writes its own properties into an Office file as it hands it out.
        let size = self.size.filter(|_| !self.name.to_ascii_lowercase().contains(".xls"));
        let (modified, created) = (micros(self.last_modified_date_time), micros(self.created_date_time));
        let entry =
            Entry { path: self.name, id, size, modified, created, tag: self.c_tag.or(self.e_tag), ..Entry::default() };
        self.file.map(|_| Node::File(entry))
    }
}

impl Remote for Graph {
    const HAS_CREATED_TIME: bool = true;

    fn place(&self) -> &Place {
        &self.0.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        let names = self.place().names();
        let host = encode(&self.place().host);
        let (root, below) = match self.place().url.scheme() {
            "onedrive" if host == "me" => ("me/drive/root".into(), &names[..]),
            "onedrive" if host.contains("%40") => (format!("users/{host}/drive/root"), &names[..]),
            "onedrive" => (format!("drives/{host}/root"), &names[..]),
            _ => {
                let (site, below) = match &names[..] {
                    [kind @ ("sites" | "teams" | "personal"), site, below @ ..] => {
                        (format!(":/{kind}/{}", encode(site)), below)
                    }
                    below => (String::new(), below),
                };
                let site: Web = self.0.json(self.0.get(&format!("sites/{host}{site}")), cancel)?;
                let site =
                    Node::Folder { name: String::new(), id: format!("sites/{}", encode(&site.id).replace("%2C", ",")) };
                match self.descend(site, &below[..below.len().min(1)], cancel)? {
                    Node::Folder { id, .. } if below.len() > 1 => (id, &below[1..]),
                    site_or_library => return Ok(site_or_library),
                }
            }
        };
        if below.is_empty() {
            return Ok(Node::Folder { name: String::new(), id: root });
        }
        let request = self.0.get(&format!("{root}:/{}", encode_path(&below.join("/")))).param("$select", FIELDS);
        self.0.json::<Item>(request, cancel)?.node(&root).ok_or_else(|| self.place().missing("it is no file or folder"))
    }

    fn page(&self, folder: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        let is_site = folder.starts_with("sites/");
        let request = match next.map(Url::parse) {
            None if is_site => self.0.get(&format!("{folder}/drives")),
            None => self.0.get(&format!("{folder}/children")).param("$top", "999").param("$select", FIELDS),
            Some(Ok(next)) if self.0.client.is_inside(&next) => Request::get(next),
            Some(_) => return Err(self.place().error(Fault::SourceRefused, "its next page is on another server")),
        };
        if is_site {
            let list: List<Web> = self.0.json(request, cancel)?;
            // A library goes by the name that it has in a browser's address.
            let library = |Web { id, web_url }| Node::Folder {
                name: percent_decoded(web_url.rsplit('/').next().unwrap_or_default()),
                id: format!("drives/{}/root", encode(&id)),
            };
            return Ok(Page { nodes: list.value.into_iter().map(library).collect(), next: list.next });
        }
        let list: List<Item> = self.0.json(request, cancel)?;
        Ok(Page { nodes: list.value.into_iter().filter_map(|item| item.node(folder)).collect(), next: list.next })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        self.0.download(self.0.get(&format!("{}/content", entry.id)), entry, None, sink, cancel)
    }
}
