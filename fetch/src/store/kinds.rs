//! Which store a location is in, and the options that a connection to it may have.

use url::Url;

use super::{Access, KINDS, Store, local};
use crate::{Fault, Location, Result, require};

/// Each is a way to sign in. `user` goes with several.
const WAYS_IN: [&[&str]; 6] = [
    &["token"],
    &["client_id", "refresh_token"],
    &["service_account_key"],
    &["access_key_id"],
    &["account_key"],
    &["sas_token"],
];

pub struct Kind {
    pub schemes: &'static [&'static str],
    /// The options of a server, besides `url`.
    pub server: &'static [&'static [&'static str]],
    /// The options of a user mapping.
    pub mapping: &'static [&'static [&'static str]],
    pub(super) open: fn(&Url, Access) -> Result<Box<dyn Store>>,
}

impl Kind {
    pub fn of(url: &Url) -> Result<&'static Kind> {
        KINDS.iter().find(|kind| kind.schemes.contains(&url.scheme())).ok_or_else(|| {
            let schemes: Vec<_> = KINDS.iter().flat_map(|kind| kind.schemes).copied().collect();
            Fault::BadArgument
                .error(format!("cannot read files from \"{}://\"", url.scheme()))
                .hint(format!("Give an absolute path, or a URL that starts with one of: {}.", schemes.join(", ")))
        })
    }
}

/// What can be told from the values alone, wherever the options come from.
pub fn check_values<'a>(option: impl Fn(&str) -> Option<&'a str>) -> Result<()> {
    let holds = |name, rule: &dyn Fn(&str) -> bool| option(name).is_none_or(rule);
    let is_address = |text: &str| {
        Url::parse(&text.replace("{bucket}", "b")).is_ok_and(|url| {
            url.scheme().starts_with("http") && !url.authority().contains('@') && url.query().is_none()
        })
    };
    let is_word = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    let is_key = |text: &str| text.contains("SHA256:") || text.contains(" AAAA");
    let address = "Give an http:// or https:// URL with no user, password or query.";
    require(&[
        (holds("endpoint", &is_address), "invalid endpoint", address),
        (holds("token_url", &is_address), "invalid token_url", address),
        (holds("region", &is_word), "invalid region", "Give its code, such as eu-west-1."),
        (matches!(option("implicit_tls"), None | Some("true" | "false")), "invalid implicit_tls", "Use true or false."),
        (matches!(option("allow_http"), None | Some("true" | "false")), "invalid allow_http", "Use true or false."),
        (matches!(option("client_auth"), None | Some("body" | "basic")), "invalid client_auth", "Use body or basic."),
        (
            holds("host_key", &is_key),
            "invalid host_key",
            "Give a fingerprint, as SHA256:..., or a line of ssh-keyscan.",
        ),
    ])?;
    let ways: Vec<_> = WAYS_IN.iter().filter_map(|way| way.iter().find(|name| option(name).is_some())).collect();
    match ways[..] {
        [one, other, ..] => Err(Fault::BadArgument
            .error(format!("options {one} and {other} are two ways to sign in"))
            .hint("Keep one of them.")),
        _ => Ok(()),
    }
}

/// Touches neither the disk nor the network.
pub fn at(location: &Location, access: Access) -> Result<Box<dyn Store>> {
    let url = match location {
        Location::Path(path) => return Ok(Box::new(local::Local::new(path, access))),
        Location::Url(url) => url,
    };
    let kind = Kind::of(url)?;
    // A user mapping is made with no sight of its server, so only now can it be held to the kind of store.
    let valid = [kind.server.concat(), kind.mapping.concat()].concat();
    let mut given = access.connection.iter().flat_map(|connection| connection.options.keys());
    if let Some(name) = given.find(|name| *name != "url" && !valid.contains(&name.as_str())) {
        return Err(Fault::BadArgument
            .error(format!("option \"{name}\" means nothing for {}://", url.scheme()))
            .hint(format!("Its options are: {}.", valid.join(", "))));
    }
    check_values(|name| access.option(name))?;
    (kind.open)(url, access)
}
