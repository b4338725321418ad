//! The gate on server files and addresses, and connections.

use std::collections::BTreeMap;

use etl_fetch::tokens::TokenCache;
use etl_fetch::{Access, Connection, Fault, Location, Result, postgres};
use serde::Deserialize;

use super::tokens::TokenKey;
use crate::pg::{self, sql};
use crate::settings;

const MAKE_ONE: &str = "Make it with CREATE SERVER name FOREIGN DATA WRAPPER etl OPTIONS (url '...').";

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

fn grant_usage(name: &str) -> String {
    format!("The connection's owner can run: GRANT USAGE ON FOREIGN SERVER {} TO ...;", pg::quote_if_needed(name))
}

pub fn named(name: &str) -> Result<Connection> {
    match servers().into_iter().find(|server| server.name == name) {
        Some(server) if server.is_usable => connection(server),
        Some(_) => {
            Err(Fault::Denied.error(format!("permission denied for connection \"{name}\"")).hint(grant_usage(name)))
        }
        // It may have a password in it.
        None if name.contains("://") || name.contains('=') => {
            Err(Fault::BadArgument.error("connection takes a name, not a URL").hint(MAKE_ONE))
        }
        None => Err(Fault::Unknown.error(format!("connection \"{name}\" does not exist")).hint(MAKE_ONE)),
    }
}

/// The PostgreSQL server of a connection, as the current role may use it.
pub fn database(name: &str, timezone: &str) -> Result<postgres::Server> {
    Ok(postgres::Server {
        name: name.into(),
        connection: named(name)?,
        is_superuser: is_superuser(),
        timezone: timezone.into(),
        timeout: settings::network_timeout(),
        max_row_bytes: settings::limits().row_bytes,
    })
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
        let is_above = |url: &String| Location::parse(url).is_ok_and(|url| location.is_under(&url));
        let hint = match servers().iter().find(|server| server.options.get("url").is_some_and(is_above)) {
            Some(server) => grant_usage(&server.name),
            None => format!(
                "A superuser can make a connection whose url it is under (CREATE SERVER ... FOREIGN DATA WRAPPER etl) \
                 and grant USAGE on that, or grant {}. etl-loader load needs neither.",
                key_role(location)
            ),
        };
        return Err(Fault::Denied.error(format!("permission denied to read \"{location}\"")).hint(hint));
    }
    // Whoever can write to a folder can put a link there, and must not get to read with the rights of this role.
    let anywhere = anywhere && matches!(location, Location::Url(url) if !url.scheme().contains("ftp"));
    Ok(Access { connection, anywhere, timeout: settings::network_timeout(), uses_proxy: settings::use_proxy() })
}

pub fn is_superuser() -> bool {
    sql("SELECT rolsuper FROM pg_roles WHERE oid = $1::oid").privileged().arg(pg::current_role().to_u32()).value()
}
