//! Whom a TLS client trusts: the system's authorities, or those in a connection's `sslrootcert` alone.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;

use openssl::error::ErrorStack;
use openssl::ssl::{SslConnector, SslConnectorBuilder, SslMethod, SslVersion};
use openssl::x509::store::X509StoreBuilder;

use crate::{Error, Fault, Result};

/// Whether what is sent there stays on this machine.
pub(crate) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

fn unusable(option: &str, why: impl Display) -> Error {
    Fault::BadArgument.error(format!("cannot use {option}: {why}"))
}

/// For an error of OpenSSL's about the file that an option names.
pub fn blaming(option: &str) -> impl Fn(ErrorStack) -> Error {
    move |stack| unusable(option, stack.errors().iter().find_map(|error| error.reason()).unwrap_or("not a PEM file"))
}

pub fn trusting(sslrootcert: Option<&Path>) -> Result<SslConnectorBuilder> {
    let mut builder = SslConnector::builder(SslMethod::tls_client()).map_err(blaming("OpenSSL"))?;
    builder.set_min_proto_version(Some(SslVersion::TLS1_2)).map_err(blaming("OpenSSL"))?;
    if let Some(path) = sslrootcert {
        builder.set_cert_store(X509StoreBuilder::new().map_err(blaming("OpenSSL"))?.build());
        builder.set_ca_file(path).map_err(blaming("sslrootcert"))?;
    }
    Ok(builder)
}

/// The same, in the only form that the HTTP library takes.
pub fn for_https(sslrootcert: Option<&str>) -> Result<native_tls::TlsConnector> {
    let mut builder = native_tls::TlsConnector::builder();
    if let Some(path) = sslrootcert {
        let pem = std::fs::read(path).map_err(|error| unusable("sslrootcert", error))?;
        for authority in
            native_tls::Certificate::stack_from_pem(&pem).map_err(|error| unusable("sslrootcert", error))?
        {
            builder.add_root_certificate(authority);
        }
        builder.disable_built_in_roots(true);
    }
    builder.build().map_err(|error| unusable("OpenSSL", error))
}
