//! What this loader may read, and with which secrets. Neither comes from the database, and no secret goes there.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use etl_fetch::bridge::Call;
use etl_fetch::tokens::TokenCache;
use etl_fetch::{Access, Connection, Fault, Location, Result, percent_decoded};

use crate::tokens::TokenFile;

#[derive(Args)]
pub struct Allow {
    /// A folder, file, URL or postgresql:// database that via_loader pipelines may read under. Repeatable
    #[arg(long, value_name = "LOCATION")]
    allow: Vec<String>,

    /// A file with a line [LOCATION] for each that needs a sign-in, and under it lines such as password = ...
    #[arg(long, value_name = "FILE", requires = "allow")]
    secrets: Option<PathBuf>,
}

pub struct Allowed(Vec<Connection>);

impl Allow {
    pub fn read(&self) -> Result<Allowed> {
        let mut allowed = self.allow.iter().map(|text| connection(text)).collect::<Result<Vec<_>>>()?;
        let Some(secrets) = &self.secrets else { return Ok(Allowed(allowed)) };
        let sections = sections(secrets)?;
        allowed.iter_mut().for_each(|connection| add_secrets(connection, &sections, secrets));
        Ok(Allowed(allowed))
    }
}

/// For a location that the user names, and so needs no leave to read.
pub fn access(location: &Location, secrets: Option<&Path>) -> Result<Access> {
    let Some(secrets) = secrets else { return Ok(Access::UNRESTRICTED) };
    let sections = sections(secrets)?;
    let Some(mut connection) = sections.iter().rfind(|section| location.is_under(&section.url)).cloned() else {
        let error = format!("\"{location}\" is under no [LOCATION] of \"{}\"", secrets.display());
        return Err(Fault::BadArgument.error(error));
    };
    add_secrets(&mut connection, &sections, secrets);
    Ok(Access { connection: Some(connection), ..Access::UNRESTRICTED })
}

/// From each section that the connection is under, the narrowest last.
fn add_secrets(connection: &mut Connection, sections: &[Connection], secrets: &Path) {
    for section in sections {
        if connection.url.is_under(&section.url) {
            connection.options.extend(section.options.clone());
            connection.tokens = TokenCache::new(TokenFile::new(secrets, connection));
        }
    }
}

impl Allowed {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// With no secret.
    pub fn locations(&self) -> Vec<String> {
        self.0.iter().map(|one| one.url.to_string()).collect()
    }

    pub fn connection(&self, call: &Call) -> Result<&Connection> {
        let root = call.among(self.0.iter().map(|one| &one.url))?;
        Ok(self.0.iter().find(|one| one.url == *root).expect("one of them"))
    }
}

/// A URL's user and password become options, and so do the parameters of a database's.
fn connection(text: &str) -> Result<Connection> {
    let location = Location::parse(text)?;
    let mut options = BTreeMap::new();
    let has_options = location.is_database();
    let url = match location {
        Location::Path(path) => Location::Path(
            std::path::absolute(&path)
                .map_err(|error| Fault::BadArgument.error(format!("cannot allow \"{}\": {error}", path.display())))?,
        ),
        Location::Url(url) if url.query().is_some() && !has_options => {
            return Err(Fault::BadArgument
                .error(format!("cannot allow \"{}\", which has a query", Location::Url(url)))
                .hint("Leave the query out: any is allowed."));
        }
        Location::Url(mut url) => {
            if !url.username().is_empty() {
                options.insert("user".into(), percent_decoded(url.username()));
            }
            options.extend(url.password().map(|password| ("password".into(), percent_decoded(password))));
            options.extend(url.query_pairs().into_owned());
            let _ = (url.set_username(""), url.set_password(None));
            url.set_query(None);
            Location::Url(url)
        }
    };
    Ok(Connection { url, options, tokens: Default::default() })
}

/// Those for shorter locations come first. No message quotes a line.
fn sections(path: &Path) -> Result<Vec<Connection>> {
    let unusable = |why: String| Fault::BadArgument.error(format!("cannot use \"{}\": {why}", path.display()));
    let text = std::fs::read_to_string(path).map_err(|error| unusable(error.to_string()))?;
    if path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        return Err(unusable("others may read it".into()).hint("Run chmod 600 on it."));
    }
    let mut sections: Vec<Connection> = Vec::new();
    for (line, number) in
        text.lines().map(str::trim).zip(1..).filter(|line| !line.0.is_empty() && !line.0.starts_with('#'))
    {
        let heading = line.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        match (heading, line.split_once('='), sections.last_mut()) {
            (Some(location), ..) => sections.push(connection(location)?),
            (_, Some((name, value)), Some(section)) => {
                // A key has several lines, so private_key_file = PATH stands for private_key.
                let (name, value) = match name.trim().strip_suffix("_file") {
                    Some(name) => (name, std::fs::read_to_string(value.trim())),
                    None => (name.trim(), Ok(value.into())),
                };
                let value = value.map_err(|error| unusable(format!("line {number}: {error}")))?;
                section.options.insert(name.into(), value.trim().into());
            }
            _ => return Err(unusable(format!("line {number} is neither [LOCATION] nor name = value under one"))),
        }
    }
    sections.sort_by_key(|section| section.url.to_string().len());
    Ok(sections)
}
