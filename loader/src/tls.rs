//! How a connection is encrypted, and how far the server's certificate is checked.

use std::net::IpAddr;
use std::path::PathBuf;

use etl_fetch::Result;
use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::store::X509StoreBuilder;
use postgres_openssl::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use crate::conninfo::{Settings, in_home, invalid};

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

pub struct Tls {
    mode: Mode,
    /// `None` trusts the system's authorities.
    authorities: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

impl Tls {
    /// Unlike libpq, this verifies by default whatever leaves the machine.
    pub fn take_from(settings: &mut Settings, host: &str) -> Result<Tls> {
        let given = settings.remove("sslmode");
        let system = settings.get("sslrootcert").is_some_and(|value| value == "system");
        let named = settings.contains_key("sslrootcert");
        let mut file = |keyword, usual| settings.remove(keyword).map(PathBuf::from).or_else(|| in_home(usual));
        let authorities = file("sslrootcert", ".postgresql/root.crt").filter(|_| !system);
        let (certificate, key) =
            (file("sslcert", ".postgresql/postgresql.crt"), file("sslkey", ".postgresql/postgresql.key"));
        let local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        let mode = match given.as_deref() {
            None if local && !named => Mode::Prefer,
            None | Some("verify-full") => Mode::VerifyFull,
            // Anyone can get a certificate from a public authority, so it proves nothing but its name.
            Some(_) if system => return Err(invalid("sslrootcert=system needs sslmode=verify-full")),
            Some("verify-ca") if authorities.is_none() => return Err(invalid("sslmode=verify-ca needs sslrootcert")),
            Some("disable") => Mode::Disable,
            Some("allow" | "prefer") => Mode::Prefer,
            Some("require") if authorities.is_none() => Mode::Require,
            Some("require" | "verify-ca") => Mode::VerifyCa,
            Some(_) => {
                return Err(invalid("unknown sslmode").hint("Use verify-full, verify-ca, require, prefer or disable."));
            }
        };
        Ok(Tls { mode: if host.starts_with('/') { Mode::Disable } else { mode }, authorities, certificate, key })
    }

    pub fn negotiation(&self) -> SslMode {
        match self.mode {
            Mode::Disable => SslMode::Disable,
            Mode::Prefer => SslMode::Prefer,
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => SslMode::Require,
        }
    }

    /// `None` for no TLS, which spares reading the system's certificates.
    pub fn connector(&self) -> Result<Option<MakeTlsConnector>> {
        if self.mode == Mode::Disable {
            return Ok(None);
        }
        let unusable = |keyword: &'static str| {
            move |errors: ErrorStack| {
                let reason = errors.errors().iter().find_map(|error| error.reason()).unwrap_or("not a PEM file");
                invalid(&format!("cannot use {keyword}: {reason}"))
            }
        };
        let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(unusable("OpenSSL"))?;
        if self.mode < Mode::VerifyCa {
            builder.set_verify(SslVerifyMode::NONE);
        } else if let Some(authorities) = &self.authorities {
            builder.set_cert_store(X509StoreBuilder::new().map_err(unusable("OpenSSL"))?.build());
            builder.set_ca_file(authorities).map_err(unusable("sslrootcert"))?;
        }
        if let Some(certificate) = &self.certificate {
            builder.set_certificate_chain_file(certificate).map_err(unusable("sslcert"))?;
            let key = self.key.as_ref().unwrap_or(certificate);
            builder.set_private_key_file(key, SslFiletype::PEM).map_err(unusable("sslkey"))?;
        }
        let mut connector = MakeTlsConnector::new(builder.build());
        let check_name = self.mode == Mode::VerifyFull;
        connector.set_callback(move |connection, _| {
            connection.set_verify_hostname(check_name);
            Ok(())
        });
        Ok(Some(connector))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn by_default_only_this_machine_goes_unverified() {
        let mode = |host| Tls::take_from(&mut Settings::new(), host).unwrap().mode;
        assert_eq!(["db.test", "192.0.2.1", "localhost.test"].map(mode), [Mode::VerifyFull; 3]);
        assert_eq!(["localhost", "127.0.0.1", "::1"].map(mode), [Mode::Prefer; 3]);
        assert_eq!(mode("/var/run/postgresql"), Mode::Disable);
    }
}
