//! What a reader may reach, and with whose credentials.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::tokens::TokenCache;
use crate::{Error, Fault, Location};

/// A foreign server and the caller's user mapping for it.
#[derive(Clone, Debug)]
pub struct Connection {
    pub url: Location,
    pub options: BTreeMap<String, String>,
    /// Where OAuth tokens are kept, and who hears of new ones.
    pub tokens: TokenCache,
}

impl Connection {
    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }
}

/// What a store or an app may do, and with whose credentials.
#[derive(Clone, Debug)]
pub struct Access {
    /// Its credentials go only to what is under its `url`.
    pub connection: Option<Connection>,
    /// Whether what is outside the connection's `url` may be read.
    pub anywhere: bool,
    /// How long a server may stay silent.
    pub timeout: Duration,
    /// Whether HTTP goes through the proxy that this process's environment names, and with its password.
    pub uses_proxy: bool,
}

impl Access {
    /// For a program that reads with the rights of its own user.
    pub const UNRESTRICTED: Access =
        Access { connection: None, anywhere: true, timeout: Duration::from_secs(120), uses_proxy: true };

    pub(crate) fn option(&self, name: &str) -> Option<&str> {
        self.connection.as_ref()?.option(name)
    }
}

pub(crate) fn leads_outside(from: &dyn std::fmt::Display) -> Error {
    Fault::Denied
        .error(format!("permission denied to read \"{from}\""))
        .detail("It leads outside the url of its connection.")
}
