//! How a connection to another PostgreSQL is encrypted, and how far its certificate is checked.

use std::net::IpAddr;

use native_tls::{Certificate, TlsConnector};
use postgres_native_tls::MakeTlsConnector;
use tokio_postgres::config::SslMode;

use crate::{Fault, Result};

/// Whatever leaves the machine is verified, unless the connection says otherwise.
fn mode<'a>(host: &str, given: Option<&'a str>, has_authorities: bool) -> &'a str {
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    match given {
        None if is_local && !has_authorities => "prefer",
        None => "verify-full",
        Some("require") if has_authorities => "verify-ca",
        Some(given) => given,
    }
}

pub fn connector(host: &str, sslmode: Option<&str>, sslrootcert: Option<&str>) -> Result<(SslMode, MakeTlsConnector)> {
    let mode = mode(host, sslmode, sslrootcert.is_some());
    let unusable = |cause: &dyn std::fmt::Display| Fault::BadArgument.error(format!("cannot use sslrootcert: {cause}"));
    let (mut builder, verifies) = (TlsConnector::builder(), mode.starts_with("verify"));
    builder.danger_accept_invalid_certs(!verifies).danger_accept_invalid_hostnames(mode != "verify-full");
    builder.disable_built_in_roots(!verifies || sslrootcert.is_some());
    if let Some(path) = sslrootcert {
        let pem = std::fs::read(path).map_err(|error| unusable(&error))?;
        for authority in Certificate::stack_from_pem(&pem).map_err(|error| unusable(&error))? {
            builder.add_root_certificate(authority);
        }
    }
    let negotiation = match mode {
        "disable" => SslMode::Disable,
        "prefer" => SslMode::Prefer,
        _ => SslMode::Require,
    };
    Ok((negotiation, MakeTlsConnector::new(builder.build().map_err(|error| unusable(&error))?)))
}

#[cfg(test)]
mod tests {
    use super::mode;

    #[test]
    fn by_default_only_this_machine_goes_unverified() {
        assert_eq!(["db.test", "192.0.2.1", "localhost.test"].map(|host| mode(host, None, false)), ["verify-full"; 3]);
        assert_eq!(["localhost", "127.0.0.1", "::1"].map(|host| mode(host, None, false)), ["prefer"; 3]);
        assert_eq!(mode("localhost", None, true), "verify-full");
    }
}
