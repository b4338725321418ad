//! Reads a file, a URL or a pipe on a thread of its own, and hands it over in chunks.

use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::{mem, thread};

use etl_fetch::store::{self, Download, Entry};
use etl_fetch::{Cancel, Fault, Location, Result, Sink, pour};
use tokio::sync::{mpsc, oneshot};

const CHUNK: usize = 1 << 20;

pub struct Source {
    pub entry: Entry,
    pieces: mpsc::Receiver<Result<Option<Vec<u8>>>>,
}

impl Source {
    pub async fn open(location: &str, secrets: Option<PathBuf>) -> Result<Source> {
        let (opened, entry) = oneshot::channel();
        let (sender, pieces) = mpsc::channel(2);
        let location = location.to_owned();
        // Nothing waits for this thread, so a stalled source cannot hold up the exit. Sending fails only then.
        thread::spawn(move || match download(&location, secrets.as_deref()) {
            Err(error) => drop(opened.send(Err(error))),
            Ok(download) => {
                let _ = opened.send(Ok(download.entry().clone()));
                let send =
                    |chunk| sender.blocking_send(Ok(Some(chunk))).map_err(|_| crate::session::INTERRUPTED.error(""));
                let _ = sender.blocking_send(in_chunks(download, send).map(|()| None));
            }
        });
        Ok(Source { entry: entry.await.expect("the reader says how opening went")?, pieces })
    }

    /// Gives at least one chunk, and `None` only once the whole source is known to have been read intact.
    pub async fn next_chunk(&mut self) -> Result<Option<Vec<u8>>> {
        self.pieces.recv().await.expect("the reader says how reading ended")
    }
}

pub fn in_chunks(download: Box<dyn Download>, mut send: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
    let mut chunk = Vec::new();
    download.copy_to(&mut |bytes| {
        chunk.extend_from_slice(bytes);
        if chunk.len() < CHUNK { Ok(()) } else { send(mem::take(&mut chunk)) }
    })?;
    send(chunk)
}

fn download(text: &str, secrets: Option<&Path>) -> Result<Box<dyn Download>> {
    let pipe = |path: &str, reader| Box::new(Pipe { entry: Entry { path: path.into(), ..Entry::default() }, reader });
    if text == "-" {
        return Ok(pipe("stdin", Box::new(io::stdin())));
    }
    if Path::new(text).metadata().is_ok_and(|metadata| metadata.file_type().is_fifo()) {
        return Ok(pipe(text, Box::new(File::open(text).map_err(|error| unreadable(text, &error))?)));
    }
    if Path::new(text).is_dir() {
        return Err(Fault::BadArgument.error(format!("\"{text}\" is a folder")).hint("Name one file in it."));
    }
    let location = Location::parse(text)?;
    let store = store::at(&location, crate::allow::access(&location, secrets)?)?;
    let cancel = Cancel::default();
    match store.list(&cancel)? {
        listing if listing.is_folder => {
            Err(Fault::BadArgument.error("the URL names a folder").hint("Name one file in it."))
        }
        listing => Ok(store.open(&listing.entries[0], None, &cancel)?.expect("no tag was given")),
    }
}

fn unreadable(name: &str, error: &io::Error) -> etl_fetch::Error {
    Fault::SourceRefused.error(format!("could not read \"{name}\": {error}"))
}

struct Pipe {
    entry: Entry,
    reader: Box<dyn Read>,
}

impl Download for Pipe {
    fn entry(&self) -> &Entry {
        &self.entry
    }

    fn copy_to(self: Box<Self>, sink: Sink) -> Result<()> {
        pour(self.reader, CHUNK, sink, |error| unreadable(&self.entry.path, &error))
    }
}
