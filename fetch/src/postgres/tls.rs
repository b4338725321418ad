//! How a connection to PostgreSQL is encrypted, and how far the server's certificate is checked.

use std::path::PathBuf;

use openssl::ssl::{SslFiletype, SslVerifyMode};
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use crate::tls::{blaming, is_loopback, trusting};
use crate::{Fault, Result};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

impl Mode {
    /// Unlike libpq, this verifies by default whatever leaves the machine.
    pub fn of(host: &str, sslmode: Option<&str>, has_authorities: bool) -> Result<Mode> {
        let mode = match sslmode {
            None if is_loopback(host) && !has_authorities => Mode::Prefer,
            None | Some("verify-full") => Mode::VerifyFull,
            Some("disable") => Mode::Disable,
            Some("allow" | "prefer") => Mode::Prefer,
            Some("require") if !has_authorities => Mode::Require,
            // Anyone can get a certificate from a public authority, so it proves nothing but its name.
            Some("verify-ca") if !has_authorities => {
                let error = Fault::BadArgument.error("sslmode=verify-ca needs sslrootcert");
                return Err(error.hint("Name the authority of the server's certificate, or use verify-full."));
            }
            Some("require" | "verify-ca") => Mode::VerifyCa,
            Some(_) => {
                let error = Fault::BadArgument.error("unknown sslmode");
                return Err(error.hint("Use verify-full, verify-ca, require, prefer or disable."));
            }
        };
        Ok(if host.starts_with('/') { Mode::Disable } else { mode })
    }

    pub fn negotiation(self) -> SslMode {
        match self {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }
}

pub struct Tls {
    pub mode: Mode,
    /// `None` trusts the system's authorities.
    pub authorities: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

impl Tls {
    pub fn connector(&self) -> Result<MakeTlsConnector> {
        let verifies = self.mode >= Mode::VerifyCa;
        let mut builder = trusting(self.authorities.as_deref().filter(|_| verifies))?;
        if !verifies {
            builder.set_verify(SslVerifyMode::NONE);
        }
        if let Some(certificate) = &self.certificate {
            builder.set_certificate_chain_file(certificate).map_err(blaming("sslcert"))?;
            let key = self.key.as_ref().unwrap_or(certificate);
            builder.set_private_key_file(key, SslFiletype::PEM).map_err(blaming("sslkey"))?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let checks_name = self.mode == Mode::VerifyFull;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(checks_name);
            Ok(())
        });
        Ok(connector)
    }
}

#[cfg(test)]
mod tests {
    use super::Mode;

    #[test]
    fn by_default_only_this_machine_goes_unverified() {
        let mode = |host| Mode::of(host, None, false).unwrap();
        assert_eq!(["db.test", "192.0.2.1", "localhost.test"].map(mode), [Mode::VerifyFull; 3]);
        assert_eq!(["localhost", "127.0.0.1", "::1"].map(mode), [Mode::Prefer; 3]);
        assert_eq!(mode("/var/run/postgresql"), Mode::Disable);
        assert_eq!(Mode::of("localhost", None, true), Ok(Mode::VerifyFull));
    }
}
