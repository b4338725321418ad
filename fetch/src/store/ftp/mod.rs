//! FTP, and FTP over TLS: `ftp://host/path` and `ftps://host/path`. The id of a node is its absolute path.
//!
//! It never reads LIST, whose times have no seconds, no zone and often no year.

mod session;
mod tls;

use std::path::Path;
use std::sync::OnceLock;

use chrono::{DateTime, NaiveDateTime, SubsecRound, Utc};

use super::remote::{self, Node, Page, Remote};
use super::sessions::{self, Login, Pool, join, outlast_second, path_of};
use super::{Access, Entry, Kind, Place, Sink, Store, changed_while_read, is_hidden, leads_outside};
use crate::http::Url;
use crate::{Cancel, Error, Fault, Result};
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
                return Ok(Node::File(sessions::entry(name, path, size, modified)));
            }
        }
        match self.enter(session, &path)? {
            Some(real) => Ok(Node::Folder { name, id: real }),
            None => Err(self.refused(&reply, &path)),
        }
    }

    /// `line` is a name, or one of MLSD: `type=file;size=5;modify=20250801120000; name`.
    fn node(&self, session: &mut Session, folder: &str, line: &str) -> Result<Option<Node>> {
        let (facts, name) = match session.has_facts {
            true => line.split_once(' ').unwrap_or(("", line)),
            false => ("", line),
        };
        let (facts, name) = (facts.to_ascii_lowercase(), name.rsplit('/').next().unwrap_or(name).to_owned());
        let fact = |wanted| facts.split(';').find_map(|fact| fact.strip_prefix(wanted)?.strip_prefix('='));
        let (path, size) = (join(folder, &name), fact("size").and_then(|size| size.parse().ok()));
        Ok(Some(match (fact("type").unwrap_or_default(), size, fact("modify").and_then(time)) {
            ("cdir" | "pdir", ..) => return Ok(None),
            _ if name.is_empty() || is_hidden(&name) => return Ok(None),
            ("dir", ..) => Node::Folder { name, id: path },
            ("file", Some(size), Some(modified)) => Node::File(sessions::entry(name, path, size, modified)),
            (kind, ..) => match self.inspect(session, name, path)? {
                // FTP does not tell where a link to a file leads.
                Node::File(entry) if kind.contains("link") && self.login.fence.is_some() => {
                    return Err(leads_outside(&entry.id)
                        .detail("It is a link, which may lead outside the url of its connection."));
                }
                node => node,
            },
        }))
    }

    fn lines(&self, session: &mut Session, folder: &str) -> Result<Vec<String>> {
        let mut text = Vec::new();
        let mut add = |bytes: &[u8]| {
            text.extend_from_slice(bytes);
            if text.len() > MAX_LIST_BYTES { Err(remote::too_many(self.place())) } else { Ok(()) }
        };
        match session.transfer(&self.login, if session.has_facts { "MLSD" } else { "NLST" }, &mut add)? {
            // Some servers say so of an empty folder.
            Some(reply) if !reply.text.to_ascii_lowercase().contains("no files") => Err(self.refused(&reply, folder)),
            _ => (text.split(|&byte| byte == b'\n').map(|line| line.strip_suffix(b"\r").unwrap_or(line)))
                .map(|line| String::from_utf8(line.into()).map_err(|_| self.login.bad_name(line)))
                .collect(),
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
            let (name, path) = (self.place().name(), session.absolute(&path_of(self.place())));
            if let Some(id) = self.enter(session, &path)? {
                return Ok(Node::Folder { name, id });
            }
            let is_fence = self.login.fence.as_ref().is_none_or(|fence| session.absolute(fence) == path);
            let parent = path.trim_end_matches(|c| c != '/');
            // The way to a file may have links too, and only its folder's list tells if it is one itself.
            if !is_fence && self.enter(session, parent)?.is_some() && session.has_facts {
                let lines = self.lines(session, parent)?;
                for line in lines.iter().filter(|line| line.split_once(' ').is_some_and(|split| split.1 == name)) {
                    self.node(session, parent, line)?;
                }
            }
            self.inspect(session, name, path)
        })
    }

    fn page(&self, folder: &str, _: Option<&str>, cancel: &Cancel) -> Result<Page> {
        self.with(cancel, |session| {
            let Some(real) = self.enter(session, folder)? else {
                return Err(self.place().error(Fault::SourceRefused, &format!("could not open folder \"{folder}\"")));
            };
            // A link back up.
            let is_above = real != folder && Path::new(folder).starts_with(&real);
            let lines = if is_above { Vec::new() } else { self.lines(session, &real)? };
            let nodes = lines.iter().filter_map(|line| self.node(session, &real, line).transpose());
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
