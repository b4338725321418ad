//! TLS for FTP. Most servers take a transfer only if it resumes the session of its login. native-tls cannot do that, and
//! hyper-openssl can, so that is what shakes hands here, though no HTTP follows.

use std::future::{Ready, ready};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::task::{Context, Poll};

use http::Uri;
use hyper_openssl::client::legacy::HttpsLayer;
use hyper_util::rt::TokioIo;
use openssl::ssl::SslOptions;
use tokio::net::TcpStream;
use tower_layer::Layer;
use tower_service::Service;

use super::session::Socket;
use crate::cancel::Waiter;
use crate::store::login::Login;
use crate::{Result, tls};

/// Some servers close a transfer without saying so in TLS. Their reply and the file's size show whether it is whole.
const IGNORE_UNEXPECTED_EOF: SslOptions = SslOptions::from_bits_retain(0x80);

#[derive(Clone)]
pub struct Tls {
    layer: Arc<HttpsLayer>,
    /// Sessions are kept by host and port, so each login has a number that stands in for the port.
    login: u16,
}

impl Tls {
    pub fn new(login: &Login) -> Result<Self> {
        let mut builder = tls::trusting(login.access.option("sslrootcert").map(Path::new))?;
        builder.set_options(IGNORE_UNEXPECTED_EOF);
        let layer = HttpsLayer::with_connector(builder).map_err(tls::blaming("OpenSSL"))?;
        Ok(Self { layer: layer.into(), login: 0 })
    }

    pub fn for_new_login(self) -> Self {
        static LOGINS: AtomicU16 = AtomicU16::new(1);
        Self { login: LOGINS.fetch_add(1, Ordering::Relaxed), ..self }
    }

    pub fn wrap(tls: Option<&mut Tls>, stream: TcpStream, login: &Login, waiter: &Waiter) -> Result<Box<dyn Socket>> {
        let Some(tls) = tls else { return Ok(Box::new(stream)) };
        let uri = format!("https://{}:{}", login.place.host, tls.login).parse().map_err(|error| login.broke(&error))?;
        match login.wait(waiter, async { Ok(tls.layer.layer(Connected(Some(stream))).call(uri).await) })? {
            Ok(stream) => Ok(Box::new(TokioIo::new(stream))),
            Err(error) => Err(match error.to_string() {
                words if words.contains("certificate verify failed") => {
                    let why = words.rsplit(": ").next().unwrap_or_default();
                    login.place.shown().untrusted(format!("its certificate is not trusted: {why}"))
                }
                words => login.broke(&words),
            }),
        }
    }
}

/// Hands over a socket that is open already.
struct Connected(Option<TcpStream>);

impl Service<Uri> for Connected {
    type Response = TokioIo<TcpStream>;
    type Error = io::Error;
    type Future = Ready<io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, _: Uri) -> Self::Future {
        ready(Ok(TokioIo::new(self.0.take().expect("called once"))))
    }
}
