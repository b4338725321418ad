//! Google Drive: `gdrive://root/path`, or the id of a folder, a shared drive or a file in place of `root`.

use std::io::Cursor;
use std::sync::OnceLock;

use chrono::{DateTime, Utc};
use serde::Deserialize;
use zip::{ZipArchive, ZipWriter, result::ZipResult};

use super::cloud::{Cloud, OAUTH_MAPPING, OAUTH_SERVER, api_url, micros, require_sign_in};
use super::gcs::google;
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Response, Service, Url, encode};
use crate::{Cancel, Fault, Result};

pub const KIND: Kind =
    Kind { schemes: &["gdrive"], server: &[OAUTH_SERVER], mapping: &[OAUTH_MAPPING, &["service_account_key"]], open };

const FIELDS: &str = "id,name,mimeType,size,createdTime,modifiedTime,sha1Checksum,headRevisionId,driveId,trashed";
/// Google itself stops at 10 MB.
const MAX_EXPORT_BYTES: usize = 32 << 20;
const WORKBOOK: &str = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet";

struct Drive {
    cloud: Cloud,
    /// Set if the location is in a shared drive.
    shared: OnceLock<String>,
}

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    require_sign_in(&place, &access)?;
    let api = api_url(&place, access.option("endpoint").unwrap_or("https://www.googleapis.com/drive/v3"))?;
    let defaults = google("drive.readonly");
    let is_busy = Some(is_throttled as _);
    let service = Service { defaults, is_busy, redirects_elsewhere: true, ..Service::default() };
    remote::store(Drive { cloud: Cloud::new(place, api, access, service), shared: OnceLock::new() })
}

/// It says so with 403.
fn is_throttled(response: &Response) -> bool {
    String::from_utf8_lossy(response.failure()).to_ascii_lowercase().contains("ratelimitexceeded")
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct List {
    files: Vec<Item>,
    next_page_token: Option<String>,
    #[serde(default)]
    incomplete_search: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Item {
    id: String,
    name: String,
    mime_type: String,
    size: Option<String>,
    created_time: DateTime<Utc>,
    modified_time: DateTime<Utc>,
    sha1_checksum: Option<String>,
    head_revision_id: Option<String>,
    drive_id: Option<String>,
    #[serde(default)]
    trashed: bool,
}

impl Item {
    /// `None` for documents, forms, shortcuts and the like.
    fn node(self) -> Option<Node> {
        let (modified, created) = (micros(self.modified_time), micros(self.created_time));
        let entry = Entry { path: self.name, id: self.id, modified, created, ..Entry::default() };
        match self.mime_type.strip_prefix("application/vnd.google-apps.") {
            _ if self.trashed => None,
            Some("folder") => Some(Node::Folder { name: entry.path, id: entry.id }),
            Some("spreadsheet") => {
                let tag = Some(format!("{} {}", entry.id, self.modified_time));
                Some(Node::File(Entry { tag, extension: Some("xlsx".into()), ..entry }))
            }
            Some(_) => None,
            None => {
                let tag = self.sha1_checksum.map(|sum| format!("sha1:{sum}")).or(self.head_revision_id);
                Some(Node::File(Entry { tag, size: self.size.and_then(|size| size.parse().ok()), ..entry }))
            }
        }
    }
}

impl Remote for Drive {
    const HAS_CREATED_TIME: bool = true;

    fn place(&self) -> &Place {
        &self.cloud.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        let request = self.cloud.get(&format!("files/{}", encode(&self.place().host)));
        let item: Item = self.cloud.json(request.param("supportsAllDrives", "true").param("fields", FIELDS), cancel)?;
        if let Some(drive) = &item.drive_id {
            self.shared.get_or_init(|| drive.clone());
        }
        let node =
            item.node().ok_or_else(|| self.place().missing("it is in the trash, or is no file, folder or sheet"))?;
        self.descend(node, &self.place().names(), cancel)
    }

    fn page(&self, folder: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        let query = format!("'{}' in parents and trashed = false", folder.replace('\\', "\\\\").replace('\'', "\\'"));
        let fields = format!("nextPageToken,incompleteSearch,files({FIELDS})");
        let mut params = vec![("q", &*query), ("fields", &fields), ("pageSize", "1000")];
        params.extend([("supportsAllDrives", "true"), ("includeItemsFromAllDrives", "true")]);
        params.extend(self.shared.get().into_iter().flat_map(|drive| [("corpora", "drive"), ("driveId", drive)]));
        params.extend(next.map(|next| ("pageToken", next)));
        let list: List = self.cloud.json(self.cloud.get("files").params(params), cancel)?;
        if list.incomplete_search {
            let error = self.place().error(Fault::SourceUnavailable, "the server says that its list is incomplete");
            return Err(error.hint("Run again later."));
        }
        Ok(Page { nodes: list.files.into_iter().filter_map(Item::node).collect(), next: list.next_page_token })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        let file = format!("files/{}", encode(&entry.id));
        if entry.extension.is_none() {
            let request = self.cloud.get(&file).param("alt", "media").param("supportsAllDrives", "true");
            let sha1 = entry.tag.as_ref().and_then(|tag| tag.strip_prefix("sha1:"));
            return self.cloud.download(request, entry, sha1, sink, cancel);
        }
        let request = self.cloud.get(&format!("{file}/export")).param("mimeType", WORKBOOK);
        let mut export = Vec::new();
        let refuse =
            |fault, why| self.place().error(fault, &format!("the export of sheet \"{}\" is {why}", entry.path));
        let mut keep = |bytes: &[u8]| {
            export.extend_from_slice(bytes);
            if export.len() > MAX_EXPORT_BYTES { Err(refuse(Fault::TooLarge, "too large")) } else { Ok(()) }
        };
        self.cloud.download(request, entry, None, &mut keep, cancel)?;
        sink(&timeless(&export).map_err(|_| refuse(Fault::SourceRefused, "no workbook"))?)
    }
}

/// Each part of an export has the time at which it was made. Without that, a sheet that was only renamed is seen to have
/// the content that was loaded before.
fn timeless(workbook: &[u8]) -> ZipResult<Vec<u8>> {
    let (mut from, mut to) = (ZipArchive::new(Cursor::new(workbook))?, ZipWriter::new(Cursor::new(Vec::new())));
    for part in 0..from.len() {
        to.raw_copy_file_touch(from.by_index_raw(part)?, zip::DateTime::default(), None)?;
    }
    Ok(to.finish()?.into_inner())
}
