//! SFTP: `sftp://host/path`. It uses no key, agent or known_hosts of this machine. The id of a node is its real path.

use std::io;
use std::net::{Shutdown, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;

use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine};
use chrono::DateTime;
use ssh2::{ErrorCode, FileStat, KeyboardInteractivePrompt, MethodType, Prompt};

use super::login::{self, Login, join, outlast_second, path_of};
use super::pool::Pool;
use super::remote::{self, MAX_ENTRIES, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store, bad_name, changed_while_read, is_hidden, leads_outside};
use crate::cancel::{SLICE, Waiter};
use crate::http::Url;
use crate::{Cancel, Error, Fault, Result, pour};

pub const KIND: Kind = Kind {
    schemes: &["sftp"],
    server: &[&["host_key"]],
    mapping: &[&["user", "password", "private_key", "passphrase"]],
    open,
};

/// Each kind of host key with its algorithms, in OpenSSH's order, so that a fingerprint is the one that `ssh` shows.
const HOST_KEYS: [(&str, &str); 5] = [
    ("ssh-ed25519", "ssh-ed25519"),
    ("ecdsa-sha2-nistp256", "ecdsa-sha2-nistp256"),
    ("ecdsa-sha2-nistp384", "ecdsa-sha2-nistp384"),
    ("ecdsa-sha2-nistp521", "ecdsa-sha2-nistp521"),
    ("ssh-rsa", "rsa-sha2-512,rsa-sha2-256,ssh-rsa"),
];
/// How libssh2 says that a folder has no more entries, and that a server is silent.
const END_OF_FOLDER: ErrorCode = ErrorCode::Session(-16);
const TIMEOUT: ErrorCode = ErrorCode::Session(-9);

struct Sftp {
    login: Login,
    pool: Pool<Session>,
}

struct Session {
    sftp: ssh2::Sftp,
    socket: TcpStream,
}

impl Drop for Session {
    /// libssh2 would wait for the server to answer its farewell.
    fn drop(&mut self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let login = Login::new(Place::new(url)?, access)?;
    if login.user.is_none() || login.password.is_none() && login.access.option("private_key").is_none() {
        let error = login.place.invalid("it needs a user, and a password or a private_key");
        return Err(error.hint("Put them in the user mapping of a connection."));
    }
    remote::store(Sftp { login, pool: Pool::new() })
}

/// libssh2 blocks, so it is stopped by closing its socket.
fn until_canceled<T>(socket: &TcpStream, cancel: &Cancel, work: impl FnOnce() -> Result<T>) -> Result<T> {
    thread::scope(|scope| {
        let (_working, done) = channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(SLICE) == Err(RecvTimeoutError::Timeout) {
                if cancel.check().is_err() {
                    let _ = socket.shutdown(Shutdown::Both);
                }
            }
        });
        work().map_err(|error| cancel.check().err().unwrap_or(error))
    })
}

fn text(path: PathBuf) -> Result<String> {
    path.into_os_string().into_string().map_err(|name| bad_name(name.as_bytes()))
}

struct Answer<'a>(&'a str);

impl KeyboardInteractivePrompt for Answer<'_> {
    fn prompt(&mut self, _: &str, _: &str, prompts: &[Prompt]) -> Vec<String> {
        vec![self.0.into(); prompts.len()]
    }
}

impl Sftp {
    fn with<T>(&self, cancel: &Cancel, work: impl FnOnce(&ssh2::Sftp) -> Result<T>) -> Result<T> {
        let connect = || {
            let stream = self.login.connect(22, &Waiter::new(cancel)?)?;
            let socket = stream.into_std().map_err(|error| self.login.broke(&error))?;
            Ok(Session { sftp: until_canceled(&socket, cancel, || self.log_in(&socket))?, socket })
        };
        self.pool.with(cancel, connect, |session| until_canceled(&session.socket, cancel, || work(&session.sftp)))
    }

    fn log_in(&self, socket: &TcpStream) -> Result<ssh2::Sftp> {
        let Login { access, place, user, password, .. } = &self.login;
        let failed = |error| self.failed("", &error);
        let known: Vec<_> = access.option("host_key").unwrap_or_default().split([' ', ',', '\n', '\r']).collect();
        let mut kinds = HOST_KEYS;
        kinds.sort_by_key(|kind| !known.contains(&kind.0));
        let mut ssh = ssh2::Session::new().map_err(failed)?;
        ssh.set_timeout(access.timeout.as_millis().try_into().unwrap_or(u32::MAX));
        ssh.set_tcp_stream(socket.try_clone().map_err(|error| self.login.broke(&error))?);
        ssh.method_pref(MethodType::HostKey, &kinds.map(|kind| kind.1).join(",")).map_err(failed)?;
        ssh.handshake().map_err(failed)?;

        let key = ssh.host_key().ok_or_else(|| self.login.broke(&"the server has no host key"))?.0;
        let fingerprint = format!("SHA256:{}", BASE64_STANDARD_NO_PAD.encode(openssl::sha::sha256(key)));
        if !known.contains(&&*fingerprint) && !known.contains(&&*BASE64_STANDARD.encode(key)) {
            let why = match access.option("host_key") {
                Some(_) => "the server's host key is not the host_key of its connection",
                None => "it needs a connection with the server's host_key",
            };
            return Err(place
                .error(Fault::SourceRefused, why)
                .detail(format!("The server shows the key {fingerprint}."))
                .hint("If its keeper confirms that key, give it as the option host_key."));
        }

        let user = user.as_deref().unwrap_or_default();
        let mut outcome = Ok(());
        if let Some(key) = access.option("private_key") {
            outcome = ssh.userauth_pubkey_memory(user, None, key, access.option("passphrase"));
        }
        // Some servers want a key and then a password.
        if let Some(password) = password.as_ref().filter(|_| !ssh.authenticated()) {
            outcome = match ssh.auth_methods(user).map_err(failed)? {
                methods if methods.contains("password") => ssh.userauth_password(user, password),
                _ => ssh.userauth_keyboard_interactive(user, &mut Answer(password)),
            };
        }
        match outcome {
            Ok(()) => ssh.sftp().map_err(failed),
            // Those of a silent or lost server.
            Err(error) if matches!(error.code(), ErrorCode::Session(-7 | -9 | -13 | -43)) => Err(failed(error)),
            Err(error) => Err(place
                .error(Fault::SourceRefused, &format!("could not log in: {}", error.message()))
                .hint("Check the user, and the password or the private_key and its passphrase.")),
        }
    }

    fn failed(&self, path: &str, error: &ssh2::Error) -> Error {
        let about = |fault, why| self.login.place.error(fault, why).detail(format!("The path is \"{path}\"."));
        match error.code() {
            TIMEOUT => self.login.silent(),
            ErrorCode::SFTP(2 | 10) => about(Fault::SourceMissing, "no such file or folder").hint("Check the URL."),
            ErrorCode::SFTP(_) => {
                about(Fault::SourceRefused, error.message()).hint("Let the connection's user read it.")
            }
            ErrorCode::Session(_) => self.login.broke(&error.message()),
        }
    }

    /// What is where `path` leads.
    fn follow(&self, sftp: &ssh2::Sftp, name: String, path: &str) -> Result<Option<Node>> {
        let real = |path: &str| sftp.realpath(Path::new(path)).map_err(|error| self.failed(path, &error));
        let found = real(path)?;
        if let Some(fence) = self.login.fence.as_deref().map(real).transpose()? {
            if !found.starts_with(&fence) {
                return Err(leads_outside(&path));
            }
            // Some servers only tidy a path, and leave its links in it.
            for step in found.ancestors().take_while(|step| *step != fence) {
                if sftp.lstat(step).map_err(|error| self.failed(path, &error))?.file_type().is_symlink() {
                    sftp.stat(step).map_err(|error| self.failed(path, &error))?;
                    return Err(login::blind_link(path));
                }
            }
        }
        let stat = sftp.stat(&found).map_err(|error| self.failed(path, &error))?;
        self.node(name, text(found)?, &stat)
    }

    fn node(&self, name: String, id: String, stat: &FileStat) -> Result<Option<Node>> {
        match (stat.size, stat.mtime.and_then(|time| DateTime::from_timestamp(time as i64, 0))) {
            _ if stat.is_dir() => Ok(Some(Node::Folder { name, id })),
            _ if stat.perm.is_some() && !stat.is_file() => Ok(None),
            (Some(size), Some(modified)) => Ok(Some(Node::File(login::entry(name, id, size, modified)))),
            _ => Err(self
                .login
                .place
                .error(Fault::SourceRefused, &format!("the server gives no size and time for \"{id}\""))),
        }
    }
}

impl Remote for Sftp {
    fn place(&self) -> &Place {
        &self.login.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        let found = self.with(cancel, |sftp| self.follow(sftp, self.place().name(), &path_of(self.place())))?;
        found.ok_or_else(|| self.place().invalid("it is not a file or a folder"))
    }

    fn page(&self, folder: &str, _: Option<&str>, cancel: &Cancel) -> Result<Page> {
        self.with(cancel, |sftp| {
            let mut opened = sftp.opendir(folder).map_err(|error| self.failed(folder, &error))?;
            let mut nodes = Vec::new();
            while nodes.len() <= MAX_ENTRIES {
                let (name, stat) = match opened.readdir() {
                    Err(error) if error.code() == END_OF_FOLDER => break,
                    found => found.map_err(|error| self.failed(folder, &error))?,
                };
                let name = text(name)?;
                let path = join(folder, &name);
                nodes.extend(match stat.file_type().is_symlink() {
                    _ if is_hidden(&name) || name.contains('/') => None,
                    true => match self.follow(sftp, name, &path) {
                        // A link to nothing.
                        Err(error) if error.fault == Fault::SourceMissing => None,
                        found => found?,
                    },
                    false => self.node(name, path, &stat)?,
                });
            }
            Ok(Page { nodes, next: None })
        })
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        entry.modified.inspect(|&modified| outlast_second(modified));
        self.with(cancel, |sftp| {
            let failed = |error| match self.failed(&entry.id, &error) {
                error if error.fault == Fault::SourceMissing => changed_while_read(&entry.path).detail("It is gone."),
                error => error,
            };
            // libssh2 asks ahead for several times as much as a piece holds.
            let piece = entry.size.unwrap_or(0).clamp(4 << 10, 512 << 10) as usize;
            pour(sftp.open(&entry.id).map_err(failed)?, piece, sink, |error| match error.kind() {
                io::ErrorKind::TimedOut => self.login.silent(),
                _ => self.login.broke(&error).detail("The download was cut short."),
            })?;
            let now = sftp.stat(Path::new(&entry.id)).map_err(failed)?;
            let is_same = now.size == entry.size && now.mtime == entry.modified.map(|time| time.timestamp() as u64);
            if is_same { Ok(()) } else { Err(changed_while_read(&entry.path)) }
        })
    }
}
