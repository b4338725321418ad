//! What this loader may read, and with which secrets. Neither comes from the database, and no secret goes there.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use clap::Args;
use etl_fetch::bridge::{Call, is_database};
use etl_fetch::http::TokenCache;
use etl_fetch::store::{Access, Connection};
use etl_fetch::{Fault, Location, Result};
use percent_encoding::percent_decode_str;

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
        for section in sections(secrets)? {
            for one in allowed.iter_mut().filter(|one| one.url.is_under(&section.url)) {
                one.options.extend(section.options.clone());
                one.tokens = TokenCache::new(TokenFile::new(secrets, one));
            }
        }
        Ok(Allowed(allowed))
    }
}

/// For a location that the user names, and so needs no leave to read.
pub fn access(location: &Location, secrets: Option<&Path>) -> Result<Access> {
    let Some(secrets) = secrets else { return Ok(Access::UNRESTRICTED) };
    let above = sections(secrets)?.into_iter().filter(|section| location.is_under(&section.url));
    match above
        .reduce(|wider, own| Connection { options: wider.options.into_iter().chain(own.options).collect(), ..own })
    {
        None => {
            Err(Fault::BadArgument.error(format!("\"{location}\" is under no [LOCATION] of \"{}\"", secrets.display())))
        }
        Some(mut connection) => {
            connection.tokens = TokenCache::new(TokenFile::new(secrets, &connection));
            Ok(Access { connection: Some(connection), ..Access::UNRESTRICTED })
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
    let (location, mut options) = (Location::parse(text)?, BTreeMap::new());
    let has_options = is_database(&location);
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
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            options.extend(
                Some(url.username()).filter(|user| !user.is_empty()).map(|user| ("user".into(), decoded(user))),
            );
            options.extend(url.password().map(|password| ("password".into(), decoded(password))));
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
