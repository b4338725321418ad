//! The gate on server files and addresses, and connections.

use std::collections::BTreeMap;

use etl_fetch::http::TokenCache;
use etl_fetch::store::{Access, Connection};
use etl_fetch::{Fault, Location, Result};
use serde::Deserialize;

use super::tokens::TokenKey;
use crate::pg::{self, sql};
use crate::settings;

#[derive(Deserialize)]
struct Server {
    name: String,
    is_usable: bool,
    options: BTreeMap<String, String>,
    token_key: Option<TokenKey>,
}

/// The servers of our wrapper, each with the current role's user mapping added to its options.
fn servers() -> Vec<Server> {
    sql(include_str!("servers.sql")).privileged().arg(pg::current_role().to_u32()).rows()
}

fn connection(server: Server) -> Result<Connection> {
    Ok(Connection {
        url: Location::parse(server.options.get("url").map_or("", String::as_str))?,
        options: server.options,
        tokens: server.token_key.map(TokenCache::new).unwrap_or_default(),
    })
}

pub fn named(name: &str) -> Result<Connection> {
    match servers().into_iter().find(|server| server.name == name) {
        Some(server) if server.is_usable => connection(server),
        Some(_) => Err(Fault::Denied
            .error(format!("permission denied for connection \"{name}\""))
            .hint(format!("Its owner can run: GRANT USAGE ON FOREIGN SERVER {} TO ...;", pg::quote_if_needed(name)))),
        None => Err(Fault::Unknown
            .error(format!("connection \"{name}\" does not exist"))
            .hint("Make it with CREATE SERVER ... FOREIGN DATA WRAPPER etl OPTIONS (url '...').")),
    }
}

/// The role that lets its members read any location of this kind.
pub fn key_role(location: &Location) -> &'static str {
    if matches!(location, Location::Path(_)) { "pg_read_server_files" } else { "etl_fetch_anywhere" }
}

pub fn has_role(role: &str) -> bool {
    sql("SELECT pg_catalog.pg_has_role($1::pg_catalog.name, 'USAGE')").arg(role).value()
}

/// What the current role may do at `location`. It looks at nothing there, so a refusal tells nothing about it.
pub fn to(location: &Location, connection_name: Option<&str>) -> Result<Access> {
    let connection = match connection_name {
        Some(name) => match named(name)? {
            found if location.is_under(&found.url) => Some(found),
            found => {
                return Err(Fault::Denied.error(format!(
                    "\"{location}\" is not under \"{}\", the url of connection \"{name}\"",
                    found.url
                )));
            }
        },
        None => {
            let usable =
                servers().into_iter().filter(|server| server.is_usable).filter_map(|server| connection(server).ok());
            usable.filter(|found| location.is_under(&found.url)).max_by_key(|found| found.url.to_string().len())
        }
    };
    let anywhere = has_role(key_role(location));
    if connection.is_none() && !anywhere {
        return Err(Fault::Denied.error(format!("permission denied to read \"{location}\"")).hint(format!(
            "A superuser can grant {}, or a connection whose url it is under. etl-loader load needs neither.",
            key_role(location)
        )));
    }
    Ok(Access { connection, anywhere, timeout: settings::network_timeout(), uses_proxy: settings::use_proxy() })
}

pub fn is_superuser() -> bool {
    sql("SELECT rolsuper FROM pg_roles WHERE oid = $1::oid").privileged().arg(pg::current_role().to_u32()).value()
}
