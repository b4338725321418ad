//! What S3 and Azure share: keys in a bucket, where a folder is only the start of some keys.

use chrono::Utc;
use openssl::{hash::MessageDigest, pkey::PKey, sign::Signer};

use super::cloud::{Cloud, encode_path};
use super::remote::{Node, Page};
use super::{Entry, Sink};
use crate::http::{Method, Request, StatusCode, header, http_time};
use crate::{Cancel, Fault, Result};

pub fn hmac(key: &[u8], text: &str) -> Result<Vec<u8>> {
    PKey::hmac(key)
        .and_then(|key| Signer::new(MessageDigest::sha256(), &key)?.sign_oneshot_to_vec(text.as_bytes()))
        .map_err(|_| Fault::BadArgument.error("cannot sign a request with the key of the connection"))
}

/// `None` for a key that only marks a folder.
pub fn object(prefix: &str, key: String, etag: &str, entry: Entry) -> Option<Node> {
    let path = key.strip_prefix(prefix).filter(|path| !path.is_empty() && !path.ends_with('/'))?.into();
    let tag = Some(etag.trim_matches('"').to_owned()).filter(|tag| !tag.is_empty());
    Some(Node::File(Entry { path, id: key, tag, ..entry }))
}

/// With a slash at its end, `key` is a folder, if only an empty one. Else it is a file, or a folder that has files.
pub fn top(cloud: &Cloud, key: &str, cancel: &Cancel, first_page: impl Fn(&str) -> Result<Page>) -> Result<Node> {
    let folder = |id| Node::Folder { name: String::new(), id };
    if key.is_empty() || key.ends_with('/') {
        return Ok(folder(key.into()));
    }
    let head = cloud.try_send(Request { method: Method::HEAD, ..cloud.get(&encode_path(key)) }, cancel)?;
    let entry = Entry {
        size: head.header(header::CONTENT_LENGTH).and_then(|length| length.parse().ok()),
        modified: head.header(header::LAST_MODIFIED).and_then(http_time).or(Some(Utc::now())),
        created: head.header("x-ms-creation-time").and_then(http_time),
        ..Entry::default()
    };
    // Some servers keep a folder as an empty object.
    let may_be_folder = entry.size.unwrap_or(0) == 0;
    let parent = key.trim_end_matches(|c| c != '/');
    let file = object(parent, key.into(), head.header(header::ETAG).unwrap_or_default(), entry);
    let prefix = format!("{key}/");
    let has_keys =
        || first_page(&prefix).map(|page| !page.nodes.is_empty() || page.next.is_some_and(|next| !next.is_empty()));
    let is_marked = head.header("x-ms-meta-hdi_isfolder").is_some()
        || head.header(header::CONTENT_TYPE).is_some_and(|kind| kind.contains("directory"));
    match file.filter(|_| head.status() == StatusCode::OK) {
        Some(_) if is_marked || may_be_folder && has_keys().unwrap_or(false) => Ok(folder(prefix)),
        Some(file) => Ok(file),
        // The answer to HEAD has no body, so it is the listing that can name a cause.
        None if !head.is_busy() && has_keys()? => Ok(folder(prefix)),
        None => Err(cloud.refusal(&head).hint("Check the URL. End that of a folder with a slash.")),
    }
}

pub fn read(cloud: &Cloud, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
    let mut request = cloud.get(&encode_path(&entry.id));
    if let Some(tag) = &entry.tag {
        request = request.header("If-Match", &format!("\"{tag}\""))?;
    }
    cloud.download(request, entry, None, sink, cancel)
}
