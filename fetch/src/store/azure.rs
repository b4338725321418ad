//! Azure Blob Storage: `azure://account/container/name`.

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::Utc;
use serde::Deserialize;

use super::bucket::{self, hmac};
use super::cloud::{Cloud, OAUTH_MAPPING, OAUTH_SERVER, api_url};
use super::graph::microsoft;
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Request, Service, Signer, Url, encode, http_time};
use crate::{Cancel, Result, percent_decoded};

pub const KIND: Kind = Kind {
    schemes: &["azure"],
    server: &[OAUTH_SERVER, &["tenant"]],
    mapping: &[OAUTH_MAPPING, &["account_key", "sas_token"]],
    open,
};

const VERSION: &str = "2021-08-06";

struct Azure {
    cloud: Cloud,
    /// Within the container.
    key: String,
}

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    let account = place.host.clone();
    let (container, key) = place.path.split_once('/').unwrap_or((&place.path, ""));
    if container.is_empty() || !account.chars().all(|c| c.is_ascii_alphanumeric()) {
        return Err(place.invalid("it names no account and container").hint("Write azure://account/container/path."));
    }
    let usual = format!("https://{account}.blob.core.windows.net");
    let endpoint = access.option("endpoint").unwrap_or(&usual).trim_end_matches('/');
    let api = api_url(&place, &format!("{endpoint}/{}", encode(container)))?;
    let key = key.into();
    let signer = match (access.option("account_key"), access.option("sas_token")) {
        (Some(key), _) => {
            let key = BASE64_STANDARD.decode(key).map_err(|_| place.invalid("the account_key is not in base64"))?;
            Some(Box::new(move |request| sign(request, &account, &key)) as Signer)
        }
        (None, Some(token)) => {
            let pairs = token.trim_start_matches('?').split('&').filter_map(|pair| pair.split_once('='));
            let pairs: Vec<_> = pairs.map(|(name, value)| (percent_decoded(name), percent_decoded(value))).collect();
            Some(Box::new(move |request: Request| {
                Ok(request.params(pairs.iter().map(|(name, value)| (&**name, &**value))))
            }) as Signer)
        }
        (None, None) => None,
    };
    let defaults = microsoft(&access, "https://storage.azure.com");
    let service = Service { signer, defaults, headers: vec![("x-ms-version", VERSION.into())], ..Service::default() };
    remote::store(Azure { cloud: Cloud::new(place, api, access, service), key })
}

/// Shared Key, for a request with no body.
fn sign(request: Request, account: &str, key: &[u8]) -> Result<Request> {
    let (method, path, date) =
        (&request.method, request.url.path(), Utc::now().format("%a, %d %b %Y %T GMT").to_string());
    let tag = request.headers.get("if-match").and_then(|tag| tag.to_str().ok()).unwrap_or_default();
    let mut query: Vec<_> = request.url.query_pairs().map(|(name, value)| format!("\n{name}:{value}")).collect();
    query.sort();
    // The empty lines are those of the standard headers that are never sent.
    let text =
        format!("{method}\n\n\n\n\n\n\n\n{tag}\n\n\n\nx-ms-date:{date}\nx-ms-version:{VERSION}\n/{account}{path}");
    let signature = BASE64_STANDARD.encode(hmac(key, &(text + &query.concat()))?);
    request.header("x-ms-date", &date)?.header("Authorization", &format!("SharedKey {account}:{signature}"))
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct List {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(rename = "Blob", default)]
    all: Vec<Blob>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Blob {
    name: Name,
    properties: Properties,
}

#[derive(Deserialize)]
struct Name {
    #[serde(rename = "$text")]
    text: String,
    #[serde(rename = "@Encoded", default)]
    is_encoded: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Properties {
    #[serde(rename = "Creation-Time")]
    created: Option<String>,
    #[serde(rename = "Last-Modified")]
    modified: String,
    #[serde(rename = "Content-Length")]
    size: u64,
    etag: String,
    resource_type: Option<String>,
}

impl Remote for Azure {
    const HAS_CREATED_TIME: bool = true;
    const WIDTH: usize = 16;

    fn place(&self) -> &Place {
        &self.cloud.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        bucket::top(&self.cloud, &self.key, cancel, |prefix| self.page(prefix, None, cancel))
    }

    fn page(&self, prefix: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        let mut request = self.cloud.get("");
        request.url.path_segments_mut().expect("it has a host").pop_if_empty();
        let params = [("restype", "container"), ("comp", "list"), ("maxresults", "1000"), ("prefix", prefix)];
        let params = params.into_iter().chain(next.map(|next| ("marker", next))).filter(|param| !param.1.is_empty());
        let list: List = self.cloud.xml(request.params(params), cancel)?;
        let node = |Blob { name, properties: it }| {
            let (modified, created) =
                (http_time(&it.modified).or(Some(Utc::now())), it.created.as_deref().and_then(http_time));
            let entry = Entry { size: Some(it.size), modified, created, ..Entry::default() };
            let key = if name.is_encoded { percent_decoded(&name.text) } else { name.text };
            bucket::object(prefix, key, &it.etag, entry).filter(|_| it.resource_type.as_deref() != Some("directory"))
        };
        Ok(Page { nodes: list.blobs.all.into_iter().filter_map(node).collect(), next: list.next_marker })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        bucket::read(&self.cloud, entry, sink, cancel)
    }
}
