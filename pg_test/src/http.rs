//! A loopback HTTP server that answers as a test tells it to.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The path and the query, as sent.
    pub target: String,
    pub headers: Vec<(String, String)>,
    pub body: Vec<u8>,
}

impl Request {
    pub fn path(&self) -> &str {
        self.target.split('?').next().unwrap()
    }

    /// From the query, or from a body that is a form.
    pub fn param(&self, name: &str) -> Option<String> {
        let (query, form) =
            (self.target.split_once('?').map_or("", |parts| parts.1), String::from_utf8_lossy(&self.body));
        let value =
            query.split('&').chain(form.split('&')).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))?;
        Some(percent_encoding::percent_decode_str(&value.replace('+', " ")).decode_utf8_lossy().into())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }
}

#[derive(Clone, Copy)]
enum End {
    Whole,
    Cut(usize),
    Stall(usize),
    Silent,
}

#[derive(Clone)]
pub struct Reply {
    status: u16,
    headers: String,
    body: Vec<u8>,
    end: End,
}

impl Reply {
    pub fn status(status: u16) -> Reply {
        Reply { status, headers: String::new(), body: Vec::new(), end: End::Whole }
    }

    pub fn ok(body: impl AsRef<[u8]>) -> Reply {
        Reply::status(200).body(body)
    }

    pub fn redirect(to: &str) -> Reply {
        Reply::status(302).header("Location", to)
    }

    /// Sends nothing, until the client hangs up.
    pub fn silence() -> Reply {
        Reply { end: End::Silent, ..Reply::status(200) }
    }

    pub fn body(self, body: impl AsRef<[u8]>) -> Reply {
        Reply { body: body.as_ref().into(), ..self }
    }

    pub fn header(self, name: &str, value: &str) -> Reply {
        Reply { headers: format!("{}{name}: {value}\r\n", self.headers), ..self }
    }

    /// Promises the whole body, and hangs up after this many bytes of it.
    pub fn cut_after(self, bytes: usize) -> Reply {
        Reply { end: End::Cut(bytes), ..self }
    }

    /// Sends this many bytes of the body, then nothing until the client hangs up.
    pub fn stall_after(self, bytes: usize) -> Reply {
        Reply { end: End::Stall(bytes), ..self }
    }
}

type Handler = Arc<dyn Fn(&Request) -> Reply + Send + Sync>;

#[derive(Default)]
struct State {
    routes: HashMap<String, Handler>,
    log: Vec<(Request, u16)>,
}

/// Answers 404 for a path that it was told nothing about. Telling it again replaces the answer.
pub struct Http {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl Http {
    pub fn start() -> Http {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let http = Http { port: listener.local_addr().unwrap().port(), state: Arc::default() };
        let state = http.state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let state = state.clone();
                thread::spawn(move || answer(stream, &state));
            }
        });
        http
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://127.0.0.1:{}{path}", self.port)
    }

    /// Answers `path`, whatever the query, by calling `handler`. `*` stands for all other paths. Returns the URL.
    pub fn on(&self, path: &str, handler: impl Fn(&Request) -> Reply + Send + Sync + 'static) -> String {
        self.state.lock().unwrap().routes.insert(path.into(), Arc::new(handler));
        self.url(path)
    }

    pub fn reply(&self, path: &str, reply: Reply) -> String {
        self.on(path, move |_| reply.clone())
    }

    /// Serves a file as a web server does: with an ETag, and 304 for a client that has it.
    pub fn file(&self, path: &str, content: impl AsRef<[u8]>) -> String {
        let mut hasher = DefaultHasher::new();
        content.as_ref().hash(&mut hasher);
        let tag = format!("\"{:x}\"", hasher.finish());
        let whole = Reply::ok(content);
        self.on(path, move |request| {
            let known = request.header("If-None-Match") == Some(&tag);
            if known { Reply::status(304) } else { whole.clone() }.header("ETag", &tag)
        })
    }

    /// Each request so far, with the status that it got.
    pub fn requests(&self) -> Vec<(Request, u16)> {
        self.state.lock().unwrap().log.clone()
    }
}

fn read_request(stream: &TcpStream) -> io::Result<Request> {
    let mut reader = BufReader::new(stream);
    let mut lines = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let first = lines.next().ok_or(io::ErrorKind::UnexpectedEof)?;
    let mut words = first.split(' ').map(String::from);
    let headers = lines.filter_map(|line| line.split_once(':').map(|(k, v)| (k.into(), v.trim().into()))).collect();
    let (method, target) = words.next().zip(words.next()).ok_or(io::ErrorKind::InvalidData)?;
    let mut request = Request { method, target, headers, body: Vec::new() };
    request.body = vec![0; request.header("Content-Length").map_or(0, |length| length.parse().unwrap())];
    reader.read_exact(&mut request.body)?;
    Ok(request)
}

fn answer(mut stream: TcpStream, state: &Mutex<State>) -> io::Result<()> {
    let request = read_request(&stream)?;
    let handler = [request.path(), "*"].iter().find_map(|path| state.lock().unwrap().routes.get(*path).cloned());
    let Reply { status, headers, body, end } = handler.map_or(Reply::status(404), |handler| handler(&request));
    let sent = match end {
        _ if request.method == "HEAD" => 0,
        End::Cut(bytes) | End::Stall(bytes) => bytes,
        End::Whole | End::Silent => body.len(),
    };
    state.lock().unwrap().log.push((request, status));
    if !matches!(end, End::Silent) {
        let length = body.len();
        let head = format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
        stream.write_all(head.as_bytes())?;
        stream.write_all(&body[..sent])?;
    }
    if matches!(end, End::Stall(_) | End::Silent) {
        io::copy(&mut stream, &mut io::sink())?;
    }
    Ok(())
}
