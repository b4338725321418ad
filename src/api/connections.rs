//! The validator of the foreign data wrapper `etl`.

use std::collections::BTreeMap;

use etl_fetch::{Fault, Location, http};
use pgrx::pg_sys;

use super::{Arguments, Reply};
use crate::source::access;
use crate::spec::require;

const OF_SERVER: [&[&str]; 2] = [&["url", "sslmode", "sslrootcert", "password_required"], http::SERVER_OPTIONS];
const OF_MAPPING: [&[&str]; 1] = [http::MAPPING_OPTIONS];
/// These use a file of the server, or its identity.
const FOR_SUPERUSERS: [&str; 2] = ["sslrootcert", "password_required"];

pub fn validate(mut given: Arguments) -> Reply {
    let options: Vec<String> = given.take::<Option<_>>("options")?.unwrap_or_default();
    let options: BTreeMap<_, _> = options.iter().filter_map(|option| option.split_once('=')).collect();
    let catalog = given.take::<String>("catalog")?.parse::<u32>().unwrap_or(0).into();
    let valid = match catalog {
        pg_sys::ForeignServerRelationId => OF_SERVER.concat(),
        pg_sys::UserMappingRelationId => OF_MAPPING.concat(),
        _ => Vec::new(),
    };
    if let Some(name) = options.keys().find(|name| !valid.contains(name)) {
        return Err(match OF_MAPPING.concat().contains(name) {
            true => Fault::BadArgument
                .error(format!("option \"{name}\" belongs in the user mapping"))
                .detail("Everyone can read the options of a server."),
            false => Fault::BadArgument
                .error(format!("unknown option \"{name}\""))
                .hint(format!("The options here are: {}.", valid.join(", "))),
        });
    } else if catalog != pg_sys::ForeignServerRelationId {
        return Ok(None);
    }
    let url = options.get("url").ok_or_else(|| Fault::BadArgument.error("a connection needs the option url"))?;
    let location = Location::parse(url)?;
    let (has_secret, is_known) = match &location {
        Location::Path(path) => (false, path.is_absolute()),
        Location::Url(url) => (
            url.password().is_some() || !url.username().is_empty() || url.query().is_some(),
            matches!(url.scheme(), "http" | "https" | "postgresql" | "postgres"),
        ),
    };
    let is_one_of = |name, values: &[&str]| options.get(name).is_none_or(|value| values.contains(value));
    require(&[
        (
            !has_secret,
            "the url of a connection cannot have a user, a password or a query",
            "Everyone can read it. Put secrets in the user mapping.",
        ),
        (
            is_known,
            "the url of a connection must be an absolute path, or start with http://, https:// or postgresql://",
            "Correct it.",
        ),
        (
            is_one_of("sslmode", &["disable", "prefer", "require", "verify-ca", "verify-full"]),
            "invalid sslmode",
            "Use disable, prefer, require, verify-ca or verify-full.",
        ),
        (is_one_of("password_required", &["true", "false"]), "invalid password_required", "Use true or false."),
    ])?;
    // Otherwise a role that may make connections could give itself any file, or any address.
    if !access::has_role(access::key_role(&location)) {
        let error = Fault::Denied.error(format!("permission denied to make a connection to \"{location}\""));
        return Err(error.hint(format!("It takes the role {}.", access::key_role(&location))));
    }
    match FOR_SUPERUSERS.iter().find(|name| options.contains_key(*name)) {
        Some(name) if !access::is_superuser() => Err(Fault::Denied.error(format!("only a superuser may set {name}"))),
        _ => Ok(None),
    }
}
