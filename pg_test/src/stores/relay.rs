//! Stands between a client and a server on loopback, and does to their connections what a network might.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

pub enum Mishap {
    Cut,
    /// Passes nothing more on.
    Stall,
    /// Waits for the closure, and goes on.
    Pause(Box<dyn FnOnce() + Send>),
}

#[derive(Default)]
struct State {
    mishap: Mutex<Option<(usize, Mishap)>>,
    delay: Mutex<Duration>,
    bytes: AtomicUsize,
    connections: AtomicUsize,
}

#[derive(Clone, Default)]
pub struct Relay(Arc<State>);

impl Relay {
    /// Gives a port that leads to `port`.
    pub fn to(&self, port: u16) -> u16 {
        let (listener, relay) = (TcpListener::bind("127.0.0.1:0").unwrap(), self.clone());
        let own = listener.local_addr().unwrap().port();
        thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(relay.join(client, port))));
        own
    }

    /// It happens once, to the first connection on which the server sends more than this.
    pub fn after(&self, bytes: usize, mishap: Mishap) {
        *self.0.mishap.lock().unwrap() = Some((bytes, mishap));
    }

    pub fn has_happened(&self) -> bool {
        self.0.mishap.lock().unwrap().is_none()
    }

    /// Holds up all that a client sends.
    pub fn delay(&self, delay: Duration) {
        *self.0.delay.lock().unwrap() = delay;
    }

    /// How many bytes servers have sent since this was last asked.
    pub fn take_bytes(&self) -> usize {
        self.0.bytes.swap(0, Ordering::Relaxed)
    }

    pub fn connections(&self) -> usize {
        self.0.connections.load(Ordering::Relaxed)
    }

    fn join(&self, client: TcpStream, port: u16) -> io::Result<()> {
        self.0.connections.fetch_add(1, Ordering::Relaxed);
        let server = TcpStream::connect(("127.0.0.1", port))?;
        for (from, to, is_answer) in [(client.try_clone()?, server.try_clone()?, false), (server, client, true)] {
            let relay = self.clone();
            to.set_nodelay(true)?;
            thread::spawn(move || {
                // After a stall, the other direction ends the connection when the client does.
                if !matches!(relay.pass(&from, &to, is_answer), Ok(Mishap::Stall)) {
                    let _ = (to.shutdown(Shutdown::Both), from.shutdown(Shutdown::Both));
                }
            });
        }
        Ok(())
    }

    /// Gives how it ended.
    fn pass(&self, mut from: &TcpStream, mut to: &TcpStream, is_answer: bool) -> io::Result<Mishap> {
        let (mut buffer, mut passed) = (vec![0; 64 << 10], 0);
        while let length @ 1.. = from.read(&mut buffer)? {
            if !is_answer {
                let delay = *self.0.delay.lock().unwrap();
                thread::sleep(delay);
                to.write_all(&buffer[..length])?;
                continue;
            }
            passed += length;
            self.0.bytes.fetch_add(length, Ordering::Relaxed);
            let due = self.0.mishap.lock().unwrap().take_if(|(bytes, _)| passed > *bytes);
            match due {
                Some((_, Mishap::Pause(meanwhile))) => meanwhile(),
                Some((_, end)) => return Ok(end),
                None => {}
            }
            // An FTP server names the port of a transfer, which is to go through here too.
            let passive = str::from_utf8(&buffer[..length]).ok().filter(|reply| reply.starts_with("229 "));
            match passive.and_then(|reply| reply.split('|').nth(3)?.parse().ok()) {
                Some(port) => to.write_all(format!("229 Passive (|||{}|)\r\n", self.to(port)).as_bytes())?,
                None => to.write_all(&buffer[..length])?,
            }
        }
        Ok(Mishap::Cut)
    }
}
