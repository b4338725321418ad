//! What all stores on a server share: walking folders, paging, and hiding names. Each only has to be a [`Remote`].

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use super::{Download, Entry, Listing, Place, Sink, Store, in_parallel, is_hidden, mark_aliases};
use crate::{Cancel, Error, Fault, Result};

/// Of files and folders together, and of pages.
pub const MAX_ENTRIES: usize = 1_000_000;
const MAX_DEPTH: usize = 64;

pub enum Node {
    /// Its `path` is below the folder that lists it.
    File(Entry),
    Folder {
        name: String,
        id: String,
    },
}

impl Node {
    fn name(&self) -> &str {
        let (Node::Folder { name, .. } | Node::File(Entry { path: name, .. })) = self;
        name
    }

    fn is_shown(&self) -> bool {
        !self.name().split('/').any(is_hidden)
    }
}

pub struct Page {
    pub nodes: Vec<Node>,
    pub next: Option<String>,
}

pub trait Remote: Send + Sync + 'static {
    const HAS_CREATED_TIME: bool = false;
    /// How many requests it may be sent at a time.
    const WIDTH: usize = 8;

    fn place(&self) -> &Place;
    /// What is at the location.
    fn top(&self, cancel: &Cancel) -> Result<Node>;
    fn page(&self, folder: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page>;
    /// Ends in an error unless the bytes are one whole version of the file.
    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()>;

    /// All that a folder lists.
    fn children(&self, folder: &str, cancel: &Cancel) -> Result<Vec<Node>> {
        let mut nodes = Vec::new();
        let mut seen = HashSet::new();
        let mut next = None;
        loop {
            let page = self.page(folder, next.as_deref(), cancel)?;
            nodes.extend(page.nodes);
            next = page.next.filter(|next| !next.is_empty());
            match &next {
                _ if nodes.len().max(seen.len()) > MAX_ENTRIES => return Err(too_many(self.place())),
                None => return Ok(nodes),
                Some(next) if seen.insert(xxhash_rust::xxh3::xxh3_128(next.as_bytes())) => {}
                Some(_) => {
                    return Err(self.place().error(Fault::SourceRefused, "the server repeats a page of its list"));
                }
            }
        }
    }

    /// Finds the way down by names, for a store that knows only ids.
    fn descend(&self, from: Node, names: &[&str], cancel: &Cancel) -> Result<Node> {
        names.iter().try_fold(from, |node, wanted| {
            let mut found = match node {
                Node::Folder { id, .. } => self.children(&id, cancel)?,
                Node::File(_) => Vec::new(),
            };
            found.retain(|node| node.name() == *wanted);
            match (found.pop(), found.len()) {
                (None, _) => Err(self.place().missing(&format!("there is no \"{wanted}\""))),
                (Some(only), 0) => Ok(only),
                _ => Err(self
                    .place()
                    .error(Fault::Ambiguous, &format!("several items are named \"{wanted}\""))
                    .hint("Rename one, or start the location with the id of the one that is meant.")),
            }
        })
    }
}

pub fn store(remote: impl Remote) -> Result<Box<dyn Store>> {
    Ok(Box::new(Arc::new(remote)))
}

pub fn too_many(place: &Place) -> Error {
    let why = format!("it has more than {MAX_ENTRIES} entries, or folders more than {MAX_DEPTH} deep");
    place.error(Fault::TooLarge, &why).hint("Name a folder further down.")
}

/// A folder that is still to be listed.
struct Pending {
    /// Empty, or ending in a slash.
    path: String,
    /// Of the folders on the way to it and then its own, so that a link back is not followed for ever.
    ids: Vec<String>,
}

#[derive(Default)]
struct Found {
    files: Vec<Entry>,
    folders: Vec<Pending>,
    /// Hidden ones too.
    entries: usize,
}

/// A level at a time, so that many small folders are listed side by side.
fn walk<R: Remote>(remote: &R, top: String, cancel: &Cancel) -> Result<Vec<Entry>> {
    let mut found = Found { folders: vec![Pending { path: String::new(), ids: vec![top] }], ..Found::default() };
    for _ in 0..MAX_DEPTH {
        let level = std::mem::take(&mut found.folders);
        let found = Mutex::new(&mut found);
        in_parallel(R::WIDTH, level, cancel, |Pending { path, ids }, cancel| {
            let children = remote.children(ids.last().expect("its own"), cancel)?;
            let mut found = found.lock().expect("held only to add");
            found.entries += children.len();
            for node in children.into_iter().filter(Node::is_shown) {
                match node {
                    Node::File(entry) => found.files.push(Entry { path: format!("{path}{}", entry.path), ..entry }),
                    Node::Folder { id, .. } if ids.contains(&id) => {}
                    Node::Folder { name, id } => {
                        found.folders.push(Pending { path: format!("{path}{name}/"), ids: [&ids[..], &[id]].concat() })
                    }
                }
            }
            if found.entries > MAX_ENTRIES { Err(too_many(remote.place())) } else { Ok(()) }
        })?;
    }
    if found.folders.is_empty() { Ok(with_own_paths(found.files)) } else { Err(too_many(remote.place())) }
}

/// A file may be listed on two pages, and Google Drive lets files share a name. The oldest keeps it.
fn with_own_paths(mut files: Vec<Entry>) -> Vec<Entry> {
    files.sort_by(|a, b| (&a.path, a.created, &a.id).cmp(&(&b.path, b.created, &b.id)));
    files.dedup_by(|a, b| a.path == b.path && a.id == b.id);
    for at in (1..files.len()).rev() {
        if files[at].path == files[at - 1].path {
            let Entry { path, id, .. } = &mut files[at];
            let name = path.rfind('/').map_or(0, |slash| slash + 1);
            let stem = path[name..].find('.').map_or(path.len(), |dot| name + dot);
            path.insert_str(stem, &format!(" ({id})"));
        }
    }
    files
}

impl<R: Remote> Store for Arc<R> {
    fn list(&self, cancel: &Cancel) -> Result<Listing> {
        Ok(match self.top(cancel)? {
            Node::File(entry) => Listing { is_folder: false, entries: vec![entry] },
            Node::Folder { id, .. } => {
                let mut entries = walk(&**self, id.clone(), cancel)?;
                mark_aliases(&mut entries, &id);
                Listing { is_folder: true, entries }
            }
        })
    }

    fn open(&self, entry: &Entry, unless: Option<&str>, cancel: &Cancel) -> Result<Option<Box<dyn Download>>> {
        let file = || Box::new(File { remote: self.clone(), entry: entry.clone(), cancel: cancel.clone() }) as _;
        Ok((!entry.has_tag(unless)).then(file))
    }

    fn has_created_time(&self) -> bool {
        R::HAS_CREATED_TIME
    }

    fn width(&self) -> usize {
        R::WIDTH
    }

    fn probe(&self, cancel: &Cancel) -> Result<String> {
        let nodes = match self.top(cancel)? {
            Node::Folder { id, .. } => self.page(&id, None, cancel)?.nodes.into_iter().filter(Node::is_shown).collect(),
            file => vec![file],
        };
        let file = |node| if let Node::File(entry) = node { Some(entry) } else { None };
        let Some(entry) = nodes.into_iter().find_map(file) else { return Ok("listed the folder".into()) };
        let enough = Fault::NothingNew.error("");
        match self.read(&entry, &mut |_| Err(enough.clone()), cancel) {
            Err(error) if error != enough => Err(error),
            _ => Ok(format!("opened file \"{}\"", entry.path)),
        }
    }
}

struct File<R> {
    remote: Arc<R>,
    entry: Entry,
    cancel: Cancel,
}

impl<R: Remote> Download for File<R> {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn copy_to(self: Box<Self>, sink: Sink) -> Result<()> {
        let mut size = 0;
        let mut counted = |bytes: &[u8]| {
            size += bytes.len() as u64;
            sink(bytes)
        };
        self.remote.read(&self.entry, &mut counted, &self.cancel)?;
        match self.entry.size {
            Some(listed) if listed != size => Err(super::changed_while_read(&self.entry.path)
                .detail(format!("It was listed with {listed} bytes, and {size} came."))),
            _ => Ok(()),
        }
    }
}
