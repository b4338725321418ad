//! One login to an FTP server: commands, replies and passive transfers.

use std::io;
use std::net::{IpAddr, SocketAddr};

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use super::tls::Tls;
use crate::cancel::Waiter;
use crate::store::login::Login;
use crate::{Cancel, Error, Fault, Result, Sink};

const MAX_REPLY_BYTES: u64 = 1 << 20;

pub trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Socket for T {}

pub struct Reply {
    code: u16,
    /// All of its lines, with their codes.
    pub text: String,
}

impl Reply {
    /// What SIZE or MDTM gave.
    pub fn value(&self) -> Option<&str> {
        self.text.strip_prefix("213 ").map(str::trim)
    }

    pub fn error(&self, login: &Login) -> Error {
        let mut words = self.text.lines().last().unwrap_or_default().replace(char::is_control, " ");
        if let Some(password) = login.password.as_deref().filter(|password| !password.is_empty()) {
            words = words.replace(password, "...");
        }
        let (fault, hint) = match self.code {
            400..500 => (Fault::SourceUnavailable, "Run again later."),
            530 => (Fault::SourceRefused, "Check the user and password, and whether the server wants ftps://."),
            550 if words.to_ascii_lowercase().contains("denied") => {
                (Fault::SourceRefused, "Let the connection's user read it.")
            }
            550 => (Fault::SourceMissing, "Check the URL, and that the connection's user may read it."),
            _ => (
                Fault::SourceRefused,
                "The server must offer passive mode, MLSD or SIZE and MDTM, and for ftps:// TLS.",
            ),
        };
        let words: String = words.chars().take(300).collect();
        login.place.error(fault, &format!("the server answered {}", words.trim_end_matches([' ', '.']))).hint(hint)
    }
}

pub struct Session {
    control: BufReader<Box<dyn Socket>>,
    /// Transfers go there too, whatever address the server names.
    server: IpAddr,
    tls: Option<Tls>,
    waiter: Waiter,
    home: String,
    has_epsv: bool,
    /// Whether the server has MLSD.
    pub has_facts: bool,
}

async fn reply(from: &mut (impl AsyncBufReadExt + Unpin)) -> io::Result<Reply> {
    let mut text = Vec::new();
    let mut from = from.take(MAX_REPLY_BYTES);
    loop {
        let start = text.len();
        if from.read_until(b'\n', &mut text).await? == 0 {
            return Err(io::Error::other("the server hung up"));
        }
        let code = text.get(..3).and_then(|code| str::from_utf8(code).ok()?.parse().ok());
        let code = code.ok_or_else(|| io::Error::other("the server does not speak FTP"))?;
        if text[start..].starts_with(&text[..3]) && text.get(start + 3) != Some(&b'-') {
            return Ok(Reply { code, text: String::from_utf8_lossy(&text).into() });
        }
    }
}

impl Session {
    pub fn open(login: &Login, tls: Option<Tls>, cancel: &Cancel) -> Result<Self> {
        let waiter = Waiter::new(cancel)?;
        let mut tls = tls.map(Tls::for_new_login);
        let is_implicit =
            login.access.option("implicit_tls").map_or(login.place.url.port() == Some(990), |on| on == "true");
        let mut stream = login.connect(if tls.is_some() && is_implicit { 990 } else { 21 }, &waiter)?;
        let server = stream.peer_addr().map_err(|error| login.broke(&error))?.ip();
        let expect = |reply: Reply| if reply.code / 100 == 2 { Ok(reply) } else { Err(reply.error(login)) };
        let is_greeted = tls.is_some() && !is_implicit;
        if is_greeted {
            // Whatever else came in the clear is dropped with this buffer.
            let mut plain = BufReader::new(&mut stream);
            expect(login.wait(&waiter, reply(&mut plain))?)?;
            login.wait(&waiter, plain.write_all(b"AUTH TLS\r\n"))?;
            expect(login.wait(&waiter, reply(&mut plain))?)?;
        }
        let control = BufReader::new(Tls::wrap(tls.as_mut(), stream, login, &waiter)?);
        let mut session = Self { control, server, tls, waiter, home: String::new(), has_epsv: true, has_facts: false };
        if !is_greeted {
            expect(session.reply(login)?)?;
        }
        match session.ask(login, &format!("USER {}", login.user.as_deref().unwrap_or("anonymous")))? {
            Reply { code: 331, .. } => {
                expect(session.ask(login, &format!("PASS {}", login.password.as_deref().unwrap_or("pg_etl@")))?)?
            }
            other => expect(other)?,
        };
        for command in if session.tls.is_some() { &["PBSZ 0", "PROT P", "TYPE I"][..] } else { &["TYPE I"] } {
            expect(session.ask(login, command)?)?;
        }
        let features = session.ask(login, "FEAT")?.text.to_ascii_uppercase();
        if features.contains("UTF8") {
            session.ask(login, "OPTS UTF8 ON")?;
        }
        session.has_facts = features.contains("MLST");
        session.home = session.folder(login)?;
        Ok(session)
    }

    pub fn heed(&mut self, cancel: &Cancel) -> &mut Self {
        self.waiter.heed(cancel);
        self
    }

    fn reply(&mut self, login: &Login) -> Result<Reply> {
        match login.wait(&self.waiter, reply(&mut self.control))? {
            closing @ Reply { code: 421, .. } => Err(closing.error(login)),
            reply => Ok(reply),
        }
    }

    pub fn ask(&mut self, login: &Login, command: &str) -> Result<Reply> {
        if command.contains(['\r', '\n', '\0']) {
            return Err(login.place.invalid("a name, the user or the password has a line break"));
        }
        login.wait(&self.waiter, self.control.write_all(format!("{command}\r\n").as_bytes()))?;
        self.reply(login)
    }

    fn folder(&mut self, login: &Login) -> Result<String> {
        let reply = self.ask(login, "PWD")?;
        let quoted =
            reply.text.split_once('"').and_then(|split| split.1.rsplit_once('"')).filter(|_| reply.code == 257);
        quoted.map(|split| split.0.replace("\"\"", "\"")).ok_or_else(|| reply.error(login))
    }

    pub fn absolute(&self, path: &str) -> String {
        path.strip_prefix('.').map_or(path.into(), |below| {
            format!("{}/{}", self.home.trim_end_matches('/'), below.trim_start_matches('/'))
        })
    }

    /// Gives the path that the server has for the folder. `None` if it is none that can be entered.
    pub fn enter(&mut self, login: &Login, path: &str) -> Result<Option<String>> {
        let reply = self.ask(login, &format!("CWD {}", self.absolute(path)))?;
        (reply.code / 100 == 2).then(|| self.folder(login)).transpose()
    }

    fn passive_port(&mut self, login: &Login) -> Result<u16> {
        let reply = self.ask(login, if self.has_epsv { "EPSV" } else { "PASV" })?;
        let numbers: Vec<u16> =
            reply.text.split(|c: char| !c.is_ascii_digit()).filter_map(|n| n.parse().ok()).collect();
        match (reply.code, &numbers[..]) {
            (229, [_, .., port]) => Ok(*port),
            (227, [_, .., high @ 0..256, low @ 0..256]) => Ok(high * 256 + low),
            (500.., _) if std::mem::take(&mut self.has_epsv) => self.passive_port(login),
            _ => Err(reply.error(login)),
        }
    }

    /// Gives the server's reply if it will not begin.
    pub fn transfer(&mut self, login: &Login, command: &str, sink: Sink) -> Result<Option<Reply>> {
        let address = SocketAddr::new(self.server, self.passive_port(login)?);
        let stream = login.wait(&self.waiter, TcpStream::connect(address))?;
        let reply = self.ask(login, command)?;
        if reply.code / 100 != 1 {
            return Ok(Some(reply));
        }
        let mut data = Tls::wrap(self.tls.as_mut(), stream, login, &self.waiter)?;
        let mut buffer = vec![0; 256 << 10];
        let cut_short = |error: Error| error.detail("The download was cut short.");
        while let length @ 1.. = login.wait(&self.waiter, data.read(&mut buffer)).map_err(cut_short)? {
            sink(&buffer[..length])?;
        }
        // The server may have closed its end already. It is its reply that says whether all was sent.
        let _ = login.wait(&self.waiter, data.shutdown());
        drop(data);
        match self.reply(login).map_err(cut_short)? {
            // vsftpd sends an empty list for a folder that it cannot read, and says so only in these words.
            reply if reply.code / 100 == 2 && !reply.text.contains("failed to open") => Ok(None),
            reply => Err(cut_short(reply.error(login))),
        }
    }
}
