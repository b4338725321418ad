//! FTP, and FTP over TLS: `ftp://host/path` and `ftps://host/path`. The id of a node is its absolute path.
//!
//! LIST is read only to find links. Its times have no seconds, no zone and often no year.

mod long_list;
mod session;
mod tls;

use std::path::Path;
use std::sync::OnceLock;

use chrono::{DateTime, NaiveDateTime, SubsecRound, Utc};

use super::login::{self, Login, join, outlast_second, path_of};
use super::pool::Pool;
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store, bad_name, changed_while_read, is_hidden, leads_outside};
use crate::http::Url;
use crate::{Cancel, Error, Fault, Result};
use long_list::{LongList, lines};
use session::{Reply, Session};
use tls::Tls;

pub const PLAIN: Kind = Kind { schemes: &["ftp"], server: &[], mapping: &[&["user", "password"]], open };
pub const SECURE: Kind = Kind { schemes: &["ftps"], server: &[&["sslrootcert", "implicit_tls"]], ..PLAIN };

const MAX_LIST_BYTES: usize = 256 << 20;

struct Ftp {
    login: Login,
    tls: OnceLock<Result<Tls>>,
    pool: Pool<Session>,
}

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    remote::store(Ftp { login: Login::new(Place::new(url)?, access)?, tls: OnceLock::new(), pool: Pool::new() })
}

fn time(text: &str) -> Option<DateTime<Utc>> {
    Some(NaiveDateTime::parse_from_str(text.trim(), "%Y%m%d%H%M%S%.f").ok()?.and_utc().trunc_subsecs(6))
}

impl Ftp {
    fn with<T>(&self, cancel: &Cancel, work: impl FnOnce(&mut Session) -> Result<T>) -> Result<T> {
        let tls = (self.place().url.scheme() == "ftps").then(|| self.tls.get_or_init(|| Tls::new(&self.login)).clone());
        let connect = || Session::open(&self.login, tls.clone().transpose()?, cancel);
        self.pool.with(cancel, connect, |session| work(session.heed(cancel)))
    }

    fn refused(&self, reply: &Reply, path: &str) -> Error {
        reply.error(&self.login).detail(format!("The path is \"{path}\"."))
    }

    /// Goes into a folder, and gives the path that the server has for it. `None` if it cannot.
    fn enter(&self, session: &mut Session, path: &str) -> Result<Option<String>> {
        let fence = match &self.login.fence {
            Some(fence) => session.enter(&self.login, fence)?.or(Some(session.absolute(fence))),
            None => None,
        };
        match (session.enter(&self.login, path)?, fence) {
            (Some(real), Some(fence)) if !Path::new(&real).starts_with(&fence) => Err(leads_outside(&path)),
            (real, _) => Ok(real),
        }
    }

    /// Asks about one name.
    fn inspect(&self, session: &mut Session, name: String, path: String) -> Result<Node> {
        let mut reply = session.ask(&self.login, &format!("SIZE {path}"))?;
        if let Some(size) = reply.value().and_then(|size| size.parse().ok()) {
            reply = session.ask(&self.login, &format!("MDTM {path}"))?;
            if let Some(modified) = reply.value().and_then(time) {
                return Ok(Node::File(login::entry(name, path, size, modified)));
            }
        }
        match self.enter(session, &path)? {
            Some(real) => Ok(Node::Folder { name, id: real }),
            None => Err(self.refused(&reply, &path)),
        }
    }

    /// Asks about a name that is likelier a folder.
    fn find(&self, session: &mut Session, name: String, path: String) -> Result<Node> {
        match self.enter(session, &path)? {
            Some(id) => Ok(Node::Folder { name, id }),
            None => self.inspect(session, name, path),
        }
    }

    /// FTP tells where a link leads only if that is a folder, and not every server does even then.
    fn follow(&self, session: &mut Session, name: String, path: String) -> Result<Node> {
        match self.find(session, name, path.clone())? {
            Node::Folder { name, id } if id != path => Ok(Node::Folder { name, id }),
            _ => Err(login::blind_link(&path)),
        }
    }

    /// One step on the way down from the fence. Only a folder's list tells which names are links, and it may leave some out.
    fn step(&self, session: &mut Session, from: Node, name: &str) -> Result<Node> {
        let Node::Folder { id: folder, .. } = from else {
            return Err(self.place().missing(&format!("there is no \"{name}\"")));
        };
        let command = if name.starts_with('.') { "LIST -a" } else { "LIST" };
        let text = self.text(session, command, &folder)?;
        let list = LongList::new(&text);
        let look = if list.has_other(name) && !list.has_link(name) { Self::find } else { Self::follow };
        look(self, session, name.into(), join(&folder, name))
    }

    /// `line` is a name, or one of MLSD: `type=file;size=5;modify=20250801120000; name`. `list` is there if a fence is.
    fn node(&self, session: &mut Session, folder: &str, line: &[u8], list: Option<&LongList>) -> Result<Option<Node>> {
        let line = str::from_utf8(line).map_err(|_| bad_name(line))?;
        let (facts, name) = match session.has_facts {
            true => line.split_once(' ').unwrap_or(("", line)),
            false => ("", line),
        };
        let facts = facts.to_ascii_lowercase();
        let name = name.rsplit('/').next().unwrap_or(name).to_owned();
        let fact = |wanted| facts.split(';').find_map(|fact| fact.strip_prefix(wanted)?.strip_prefix('='));
        let path = join(folder, &name);
        let size = fact("size").and_then(|size| size.parse().ok());
        Ok(Some(match (fact("type").unwrap_or_default(), size, fact("modify").and_then(time)) {
            ("cdir" | "pdir", ..) => return Ok(None),
            _ if name.is_empty() || is_hidden(&name) => return Ok(None),
            (kind, ..) if list.is_some_and(|list| kind.contains("link") || list.has_link(&name)) => {
                // FTP answers alike for a link to nothing and for one to rows that may not be read.
                self.follow(session, name, path).map_err(|error| match error.fault {
                    Fault::SourceMissing | Fault::SourceRefused => error.hint(
                        "It is a link to nothing, or to something that this user may not read. Remove it, or name a folder that does not have it.",
                    ),
                    _ => error,
                })?
            }
            ("dir", ..) => Node::Folder { name, id: path },
            ("file", Some(size), Some(modified)) => Node::File(login::entry(name, path, size, modified)),
            _ => self.inspect(session, name, path)?,
        }))
    }

    /// Lists the folder that the session is in.
    fn text(&self, session: &mut Session, command: &str, folder: &str) -> Result<Vec<u8>> {
        let mut text = Vec::new();
        let mut add = |bytes: &[u8]| {
            text.extend_from_slice(bytes);
            if text.len() > MAX_LIST_BYTES { Err(remote::too_many(self.place())) } else { Ok(()) }
        };
        match session.transfer(&self.login, command, &mut add)? {
            // Some servers say so of an empty folder.
            Some(reply) if !reply.text.to_ascii_lowercase().contains("no files") => Err(self.refused(&reply, folder)),
            _ => Ok(text),
        }
    }
}

impl Remote for Ftp {
    const WIDTH: usize = 4;

    fn place(&self) -> &Place {
        &self.login.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        self.with(cancel, |session| {
            let name = self.place().name();
            let path = session.absolute(&path_of(self.place()));
            let Some(fence) = self.login.fence.as_ref().map(|fence| session.absolute(fence)) else {
                return self.find(session, name, path);
            };
            let below = Path::new(&path).strip_prefix(&fence).map_err(|_| leads_outside(&path))?;
            let from = self.find(session, name, fence)?;
            below.iter().try_fold(from, |from, name| self.step(session, from, &name.to_string_lossy()))
        })
    }

    fn page(&self, folder: &str, _: Option<&str>, cancel: &Cancel) -> Result<Page> {
        self.with(cancel, |session| {
            let Some(real) = self.enter(session, folder)? else {
                return Err(self.place().error(Fault::SourceRefused, &format!("could not open folder \"{folder}\"")));
            };
            // A link back up.
            if real != folder && Path::new(folder).starts_with(&real) {
                return Ok(Page { nodes: Vec::new(), next: None });
            }
            let text = self.text(session, if session.has_facts { "MLSD" } else { "NLST" }, &real)?;
            // Second, so that it knows of every name in the first.
            let list = self.login.fence.as_ref().map(|_| self.text(session, "LIST", &real)).transpose()?;
            let list = list.as_deref().map(LongList::new);
            let nodes = lines(&text).filter_map(|line| self.node(session, &real, line, list.as_ref()).transpose());
            Ok(Page { nodes: nodes.collect::<Result<_>>()?, next: None })
        })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        self.with(cancel, |session| {
            let stamp = |session: &mut Session| {
                let reply = session.ask(&self.login, &format!("MDTM {}", entry.id))?;
                Ok::<_, Error>(reply.value().and_then(time))
            };
            let before = stamp(session)?.inspect(|&modified| outlast_second(modified));
            if let Some(reply) = session.transfer(&self.login, &format!("RETR {}", entry.id), sink)? {
                return Err(self.refused(&reply, &entry.id));
            }
            if stamp(session)? == before { Ok(()) } else { Err(changed_while_read(&entry.path)) }
        })
    }
}
