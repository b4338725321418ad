//! The vendors' APIs, as their documents describe them. A page has two items, and the second page is always empty.

use std::collections::{BTreeSet, HashMap};

use openssl::sha::sha1;
use serde_json::{Value, json};

use super::Kind;
use super::vendor::{File, State, answer, decode, fields};
use crate::{Reply, Request};

type Query = HashMap<String, String>;

#[derive(Clone)]
enum Item<'a> {
    /// Its path, which is empty for the root.
    Folder(String),
    File(&'a File),
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl Item<'_> {
    fn path(&self) -> &str {
        match self {
            Item::Folder(path) | Item::File(File { path, .. }) => path,
        }
    }

    fn name(&self) -> &str {
        self.path().rsplit('/').next().unwrap()
    }

    fn id(&self) -> String {
        match self {
            Item::Folder(path) => format!("0{}", hex(path.as_bytes())),
            Item::File(file) => file.id.to_string(),
        }
    }
}

impl State {
    fn items(&self) -> impl Iterator<Item = Item<'_>> {
        let above = self.files.iter().flat_map(|file| file.path.match_indices('/').map(|(at, _)| &file.path[..at]));
        let folders: BTreeSet<_> = above.chain([""]).collect();
        folders.into_iter().map(|path| Item::Folder(path.into())).chain(self.files.iter().map(Item::File))
    }

    fn by_id(&self, id: &str) -> Option<Item<'_>> {
        self.items().find(|item| item.id() == id)
    }

    fn by_path(&self, path: &str) -> Option<Item<'_>> {
        self.items().find(|item| item.path() == path.trim_start_matches('/'))
    }

    fn file(&self, id: &str) -> Option<&File> {
        self.files.iter().find(|file| file.id.to_string() == id)
    }

    fn children(&self, folder: &Item) -> Vec<Item<'_>> {
        let parent = |item: &Item| item.path().rsplit_once('/').map_or("", |split| split.0).to_owned();
        self.items().filter(|item| !item.path().is_empty() && parent(item) == folder.path()).collect()
    }

    /// A token has characters that must be encoded.
    fn page<T: Clone>(&self, all: Vec<T>, token: Option<&str>) -> (Vec<T>, Option<String>) {
        let number: usize = token.map_or(0, |token| token.strip_prefix("a+b/=").unwrap().parse().unwrap());
        let [start, end] = [number, number + 1].map(|n| (2 * (n - usize::from(n > 1))).min(all.len()));
        let next = if self.repeats { Some(0) } else { (end < all.len()).then_some(number + 1) };
        (all[start..end].into(), next.map(|next| format!("a+b/={next}")))
    }

    fn redirect(&self, file: &File) -> Reply {
        Reply::redirect(&format!("{}/{}?signed=yes", self.downloads, file.id))
    }
}

pub fn serve(kind: Kind, state: &State, request: &Request) -> Reply {
    let (path, query) = (decode(request.path()), fields(request.target.split_once('?').map_or("", |split| split.1)));
    let missing = |body| answer(404, body);
    match kind {
        Kind::Gcs => storage(state, request, &path, &query)
            .unwrap_or(Reply::status(404).body("<Error><Code>NoSuchKey</Code><Message>No such key.</Message></Error>")),
        Kind::Drive | Kind::SharedDrive => drive(state, kind == Kind::SharedDrive, &path, &query).unwrap_or(missing(
            json!({"error": {"code": 404, "message": "File not found", "errors": [{"reason": "notFound"}]}}),
        )),
        Kind::OneDrive | Kind::SharePoint => graph(state, request, &path, &query).unwrap_or(missing(
            json!({"error": {"code": "itemNotFound", "message": "The resource could not be found."}}),
        )),
        Kind::Box => box_com(state, &path, &query)
            .unwrap_or(missing(json!({"type": "error", "status": 404, "code": "not_found", "message": "Not Found"}))),
        _ => dropbox(state, request, &path)
            .unwrap_or(answer(409, json!({"error_summary": "path/not_found/..", "error": {".tag": "path"}}))),
    }
}

fn storage(state: &State, request: &Request, path: &str, query: &Query) -> Option<Reply> {
    let (key, tag) = (path.strip_prefix("/lake/")?, |file: &File| format!("\"v{}\"", file.version));
    if !key.is_empty() {
        let file = state.files.iter().find(|file| file.path == key)?;
        return Some(match request.header("If-Match") {
            Some(wanted) if wanted != tag(file) => Reply::status(412),
            _ => {
                Reply::ok(&file.content).header("ETag", &tag(file)).header("Last-Modified", &file.modified.to_rfc2822())
            }
        });
    }
    query.get("list-type").filter(|version| *version == "2")?;
    let all = state.files.iter().filter(|file| file.path.starts_with(&query["prefix"])).collect();
    let (files, next) = state.page(all, query.get("continuation-token").map(String::as_str));
    let object = |file: &File| {
        let (key, time) = (file.path.replace('&', "&amp;").replace('<', "&lt;"), file.modified.to_rfc3339());
        let (tag, size) = (tag(file), file.content.len());
        format!(
            "<Contents><Key>{key}</Key><LastModified>{time}</LastModified><ETag>{tag}</ETag><Size>{size}</Size></Contents>"
        )
    };
    let more = next.as_ref().map(|next| format!("<NextContinuationToken>{next}</NextContinuationToken>"));
    Some(Reply::ok(format!(
        "<?xml version='1.0' encoding='UTF-8'?><ListBucketResult xmlns='http://doc.s3.amazonaws.com/2006-03-01'>\
         <Name>lake</Name>{}<IsTruncated>{}</IsTruncated>{}</ListBucketResult>",
        more.unwrap_or_default(),
        next.is_some(),
        files.into_iter().map(object).collect::<String>()
    )))
}

fn drive(state: &State, is_shared: bool, path: &str, query: &Query) -> Option<Reply> {
    let param = |name: &str| query.get(name).map(String::as_str);
    let describe = |item: &Item| {
        let epoch = "1970-01-01T00:00:00.000Z";
        let mut all = json!({"id": item.id(), "name": item.name(), "createdTime": epoch, "modifiedTime": epoch});
        all["mimeType"] = "application/vnd.google-apps.folder".into();
        all["driveId"] = is_shared.then_some("0AShared").into();
        if let Item::File(file) = item {
            all["mimeType"] =
                file.native.map_or("text/csv".into(), |kind| format!("application/vnd.google-apps.{kind}")).into();
            (all["createdTime"], all["modifiedTime"]) =
                (file.created.to_rfc3339().into(), file.modified.to_rfc3339().into());
            all["size"] = file.native.map_or(file.content.len(), |_| 1024).to_string().into();
            all["sha1Checksum"] = file.native.is_none().then(|| hex(&sha1(&file.content))).into();
        }
        // Only what is asked for comes.
        all.as_object_mut().unwrap().retain(|name, value| !value.is_null() && param("fields").unwrap().contains(name));
        all
    };
    let is_visible = !is_shared || param("supportsAllDrives") == Some("true");
    Some(match path.strip_prefix("/drive/v3/")?.split('/').collect::<Vec<_>>()[..] {
        ["files", id, "export"] => {
            param("mimeType").filter(|kind| kind.ends_with("spreadsheetml.sheet"))?;
            Reply::ok(&state.file(id).filter(|file| file.native == Some("spreadsheet"))?.content)
        }
        _ if !is_visible => return None,
        ["files", id] if param("alt") == Some("media") => {
            Reply::ok(&state.file(id).filter(|file| file.native.is_none())?.content)
        }
        ["files", "root" | "0AShared"] => answer(200, describe(&state.by_path("")?)),
        ["files", id] => answer(200, describe(&state.by_id(id)?)),
        ["files"] => {
            let folder =
                state.by_id(param("q")?.strip_prefix('\'')?.strip_suffix("' in parents and trashed = false")?)?;
            let scope = ["includeItemsFromAllDrives", "corpora", "driveId"].map(param);
            let is_searched = !is_shared || scope == ["true", "drive", "0AShared"].map(Some);
            let (items, next) =
                state.page(if is_searched { state.children(&folder) } else { Vec::new() }, param("pageToken"));
            let next = next.filter(|_| param("fields").unwrap().contains("nextPageToken"));
            answer(200, json!({"files": items.iter().map(describe).collect::<Value>(), "nextPageToken": next}))
        }
        _ => return None,
    })
}

fn graph(state: &State, request: &Request, path: &str, query: &Query) -> Option<Reply> {
    let describe = |item: &Item| match item {
        Item::Folder(_) => json!({"id": item.id(), "name": item.name(), "folder": {"childCount": 1}, "size": 0,
            "createdDateTime": "2020-01-01T00:00:00Z", "lastModifiedDateTime": "2020-01-01T00:00:00Z"}),
        Item::File(file) => json!({"id": item.id(), "name": item.name(), "file": {"mimeType": "text/csv"},
            "size": file.content.len() - if file.path.ends_with(".xlsx") { 7 } else { 0 },
            "cTag": format!("\"c:{{{}}},{}\"", file.id, file.version),
            "createdDateTime": file.created.to_rfc3339(), "lastModifiedDateTime": file.modified.to_rfc3339()}),
    };
    let site = "https://acme.sharepoint.test/sites/Sales";
    let within = match path.strip_prefix("/v1.0/")? {
        "sites/acme.sharepoint.test:/sites/Sales" => {
            return Some(answer(200, json!({"id": "acme.sharepoint.test,1,2", "webUrl": site})));
        }
        "sites/acme.sharepoint.test,1,2/drives" => {
            let library = |id, name, path| json!({"id": id, "name": name, "webUrl": format!("{site}/{path}")});
            let libraries =
                [library("b!other", "Other", "Other"), library("b!docs", "Documents", "Shared%20Documents")];
            return Some(answer(200, json!({"value": libraries})));
        }
        other => ["me/drive/", "users/ana@acme.test/drive/", "drives/b!docs/"]
            .iter()
            .find_map(|drive| other.strip_prefix(drive))?,
    };
    if let Some(path) = within.strip_prefix("root:") {
        return Some(answer(200, describe(&state.by_path(path)?)));
    }
    let folder = match within.split('/').collect::<Vec<_>>()[..] {
        ["items", id, "content"] => return Some(state.redirect(state.file(id)?)),
        ["items", id, "children"] => state.by_id(id)?,
        ["root", "children"] => state.by_path("")?,
        _ => return None,
    };
    let (items, next) = state.page(state.children(&folder), query.get("$skiptoken").map(String::as_str));
    let link = |next: String| {
        format!("http://{}{}?$skiptoken={}", request.header("Host").unwrap(), request.path(), super::encode(&next))
    };
    Some(answer(
        200,
        json!({"value": items.iter().map(describe).collect::<Value>(), "@odata.nextLink": next.map(link)}),
    ))
}

fn box_com(state: &State, path: &str, query: &Query) -> Option<Reply> {
    let describe = |item: &Item| match item {
        Item::Folder(_) => json!({"type": "folder", "id": item.id(), "name": item.name(), "created_at": null}),
        Item::File(file) => {
            let time =
                |time: chrono::DateTime<_>| (time - chrono::TimeDelta::hours(8)).format("%FT%T-08:00").to_string();
            json!({"type": "file", "id": item.id(), "name": item.name(), "size": file.content.len(),
                "sha1": hex(&sha1(&file.content)), "created_at": time(file.created), "modified_at": time(file.modified)})
        }
    };
    match path.strip_prefix("/2.0/")?.split('/').collect::<Vec<_>>()[..] {
        ["files", id, "content"] => Some(state.redirect(state.file(id)?)),
        ["folders", id, "items"] if query.get("usemarker")? == "true" => {
            let (items, next) = state.page(state.children(&state.by_id(id)?), query.get("marker").map(String::as_str));
            let link = json!({"type": "web_link", "id": "9999", "name": "bookmark.csv"});
            let entries: Value = items.iter().map(describe).chain(next.is_none().then_some(link)).collect();
            Some(answer(200, json!({"entries": entries, "limit": 2, "next_marker": next})))
        }
        _ => None,
    }
}

fn dropbox(state: &State, request: &Request, path: &str) -> Option<Reply> {
    let describe = |item: &Item| match item {
        Item::Folder(_) => json!({".tag": "folder", "id": format!("id:{}", item.id()), "name": item.name()}),
        Item::File(file) => json!({".tag": "file", "id": format!("id:{}", item.id()), "name": item.name(),
            "rev": format!("{:09x}", file.version), "size": file.content.len(), "is_downloadable": true,
            "client_modified": "1999-01-01T00:00:00Z", "server_modified": file.modified.format("%FT%TZ").to_string()}),
    };
    let text = request.header("Dropbox-API-Arg").map_or(&request.body[..], str::as_bytes);
    let argument: Value = serde_json::from_slice(text).ok().filter(|_| request.method == "POST")?;
    let named = argument["path"].as_str().unwrap_or_default();
    let find = || named.strip_prefix("id:").map_or_else(|| state.by_path(named), |id| state.by_id(id));
    let (folder, token) = match path.strip_prefix("/2/files/")? {
        "download" => {
            return Some(Reply::ok(
                &state.files.iter().find(|file| named == format!("rev:{:09x}", file.version))?.content,
            ));
        }
        "get_metadata" if !named.is_empty() => return Some(answer(200, describe(&find()?))),
        "list_folder" => (find()?, None),
        "list_folder/continue" => {
            let (id, token) = argument["cursor"].as_str()?.split_once(' ')?;
            (state.by_id(id)?, Some(token))
        }
        _ => return None,
    };
    let (items, next) = state.page(state.children(&folder), token);
    let cursor = format!("{} {}", folder.id(), next.as_deref().unwrap_or("end"));
    Some(answer(
        200,
        json!({"entries": items.iter().map(describe).collect::<Value>(), "cursor": cursor, "has_more": next.is_some()}),
    ))
}
