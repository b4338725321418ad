//! The validator of the foreign data wrapper `etl`, and `etl.test_connection`.

use std::collections::BTreeMap;

use etl_fetch::store::{self, KINDS, Kind};
use etl_fetch::{Fault, Location, Result};
use pgrx::pg_sys;

use super::{Arguments, Reply};
use crate::pg;
use crate::source::access;
use crate::spec::require;

const OF_DATABASE: [&str; 3] = ["sslmode", "sslrootcert", "password_required"];
/// These use a file of the server, or its identity.
const FOR_SUPERUSERS: [&str; 2] = ["sslrootcert", "password_required"];

fn of_mapping() -> Vec<&'static str> {
    let all: indexmap::IndexSet<_> = KINDS.iter().flat_map(|kind| kind.mapping.concat()).collect();
    all.into_iter().collect()
}

fn of_server(location: &Location) -> Result<Vec<&'static str>> {
    let own = match location {
        Location::Path(_) => Vec::new(),
        _ if location.is_database() => OF_DATABASE.into(),
        Location::Url(url) => {
            let hint = |error: etl_fetch::Error| format!("{} Or use postgresql://.", error.hint.unwrap_or_default());
            let unknown =
                Fault::BadArgument.error(format!("the url of a connection cannot start with {}://", url.scheme()));
            Kind::of(url).map_err(|error| unknown.hint(hint(error)))?.server.concat()
        }
    };
    Ok([vec!["url"], own].concat())
}

pub fn validate(mut given: Arguments) -> Reply {
    let options: Vec<String> = given.take::<Option<_>>("options")?.unwrap_or_default();
    let options: BTreeMap<_, _> = options.iter().filter_map(|option| option.split_once('=')).collect();
    let catalog = given.take::<String>("catalog")?.parse::<u32>().unwrap_or(0).into();
    let location = options.get("url").map(|url| Location::parse(url)).transpose()?;
    let valid = match (catalog, &location) {
        (pg_sys::ForeignServerRelationId, Some(location)) => of_server(location)?,
        (pg_sys::ForeignServerRelationId, None) => {
            return Err(Fault::BadArgument
                .error("a connection needs the option url")
                .hint("Give one such as 'postgresql://host:5432/database', 'https://host/path/' or '/folder/'."));
        }
        (pg_sys::UserMappingRelationId, _) => of_mapping(),
        _ => Vec::new(),
    };
    if let Some(name) = options.keys().find(|name| !valid.contains(name)) {
        return Err(match of_mapping().contains(name) {
            true => Fault::BadArgument
                .error(format!("option \"{name}\" belongs in the user mapping"))
                .detail("Everyone can read the options of a server."),
            false => Fault::BadArgument
                .error(format!("unknown option \"{name}\""))
                .hint(format!("The options here are: {}.", valid.join(", "))),
        });
    }
    store::check_values(|name| options.get(name).copied())?;
    let Some(location) = location else { return Ok(None) };
    let (has_secret, is_known) = match &location {
        Location::Path(path) => (false, path.is_absolute()),
        Location::Url(url) => {
            (url.password().is_some() || !url.username().is_empty() || url.query().is_some(), url.has_host())
        }
    };
    let is_one_of = |name, values: &[&str]| options.get(name).is_none_or(|value| values.contains(value));
    require(&[
        (
            !has_secret,
            "the url of a connection cannot have a user, a password or a query",
            "Everyone can read it. Put secrets in the user mapping.",
        ),
        (is_known, "the url of a connection must be an absolute path, or name a server or a bucket", "Correct it."),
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

/// Does what a pipeline of the current role would do first, and so fails as that would.
pub fn test(mut given: Arguments) -> Reply {
    let name: String = given.take("name")?;
    let connection = access::named(&name)?;
    if !connection.url.is_database() {
        let access = access::to(&connection.url, Some(&name))?;
        let store = store::at(&connection.url, access.clone())?;
        return pg::offload(move |cancel| {
            etl_fetch::api::probe(access, cancel)?.map_or_else(|| store.probe(cancel), Ok)
        })
        .map(Some);
    }
    let server = access::database(&name, "UTC")?;
    pg::offload(move |cancel| server.connect(cancel).map(|_| Some("logged in".into())))
}
