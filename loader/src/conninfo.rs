//! Where to connect and as whom, found as libpq finds it: `-d`, then the `PG*` variables, then `.pgpass`.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use etl_fetch::postgres::{Mode, Tls};
use etl_fetch::{Error, Fault, Result};
use percent_encoding::percent_decode_str;
use regex::Regex;
use tokio_postgres::Config;

/// Every setting that the loader knows, and the variable that stands in for it.
const SETTINGS: &[(&str, &str)] = &[
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];

/// Going on without one of these could reach another server than the one meant.
const REFUSED: &[&str] = &["PGSERVICE", "PGSSLCRL", "PGSSLCRLDIR", "PGREQUIREPEER", "PGREQUIREAUTH"];

type Settings = BTreeMap<String, String>;

/// One server to try.
pub struct Server {
    /// As messages name it.
    pub name: String,
    pub config: Config,
    pub tls: Tls,
}

pub fn servers(given: &str) -> Result<Vec<Server>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
    if let Some(name) = REFUSED.iter().find(|name| variable(name).is_some()) {
        return Err(invalid(&format!("{name} is not supported")).hint("Unset it, and name the server with -d."));
    }
    let mut settings = parse(given)?;
    settings.retain(|_, value| !value.is_empty());
    for (keyword, name) in SETTINGS {
        if let Some(value) = variable(name) {
            settings.entry((*keyword).into()).or_insert(value);
        }
    }
    if !settings.contains_key("user") {
        let user = whoami::username().map_err(|_| invalid("no user is named").hint("Set PGUSER."))?;
        settings.insert("user".into(), user);
    }
    let user = settings["user"].clone();
    for (keyword, value) in [("dbname", user.as_str()), ("application_name", "etl-loader"), ("connect_timeout", "30")] {
        settings.entry(keyword.into()).or_insert(value.into());
    }

    let mut list = |keyword| settings.remove(keyword).unwrap_or_default().split(',').map(String::from).collect();
    let lists: [Vec<String>; 3] = [list("host"), list("hostaddr"), list("port")];
    let count = lists[0].len().max(lists[1].len());
    if lists.iter().any(|list| list.len() != 1 && list.len() != count) {
        return Err(invalid("the lists of hosts and ports differ in length"));
    }
    (0..count).map(|i| server(settings.clone(), lists.each_ref().map(|list| list[i % list.len()].as_str()))).collect()
}

fn server(mut settings: Settings, [host, address, port]: [&str; 3]) -> Result<Server> {
    let usual_socket = if Path::new("/var/run/postgresql").is_dir() { "/var/run/postgresql" } else { "/tmp" };
    let host = [host, address].into_iter().find(|name| !name.is_empty()).unwrap_or(usual_socket);
    let port = if port.is_empty() { "5432" } else { port };
    let tls = take_tls(&mut settings, if address.is_empty() { host } else { address })?;

    let passfile = settings.remove("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
    if let Some(passfile) = passfile.filter(|_| !settings.contains_key("password")) {
        let wanted =
            [if host == usual_socket { "localhost" } else { host }, port, &settings["dbname"], &settings["user"]];
        let password = password_in(&read_private(&passfile), wanted);
        settings.extend(password.map(|password| ("password".into(), password)));
    }

    let place = [("host", host), ("hostaddr", address), ("port", port)].into_iter().filter(|pair| !pair.1.is_empty());
    let pairs = settings.iter().map(|(keyword, value)| (keyword.as_str(), value.as_str())).chain(place);
    let text: String = pairs
        .map(|(keyword, value)| format!("{keyword}='{}' ", value.replace('\\', r"\\").replace('\'', r"\'")))
        .collect();
    let mut config: Config = text.parse().map_err(|error| invalid(&crate::session::cause(&error)))?;
    config.ssl_mode(tls.mode.negotiation());
    Ok(Server { name: format!("\"{host}\", port {port}"), config, tls })
}

fn take_tls(settings: &mut Settings, host: &str) -> Result<Tls> {
    let sslmode = settings.remove("sslmode");
    let named = settings.get("sslrootcert").cloned();
    let is_system = named.as_deref() == Some("system");
    let mut file = |keyword, usual| settings.remove(keyword).map(PathBuf::from).or_else(|| in_home(usual));
    let authorities = file("sslrootcert", ".postgresql/root.crt").filter(|_| !is_system);
    let mode = match sslmode.as_deref() {
        // A file that only lies in the home folder does not change the default.
        None => Mode::of(host, None, named.is_some())?,
        // Anyone can get a certificate from a public authority, so it proves nothing but its name.
        Some(mode) if is_system && mode != "verify-full" => {
            return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        given => Mode::of(host, given, authorities.is_some())?,
    };
    let certificate = file("sslcert", ".postgresql/postgresql.crt");
    Ok(Tls { mode, authorities, certificate, key: file("sslkey", ".postgresql/postgresql.key") })
}

/// A file in the user's home folder, if it is there.
fn in_home(name: &str) -> Option<PathBuf> {
    Some(std::env::home_dir()?.join(name)).filter(|path| path.exists())
}

/// The text may hold a password, so no message repeats a value from it.
fn invalid(why: &str) -> Error {
    Fault::BadArgument.error(format!("invalid connection settings: {why}"))
}

fn parse(text: &str) -> Result<Settings> {
    let settings = match text.split_once("://").filter(|(scheme, _)| !scheme.contains('=')) {
        Some(("postgresql" | "postgres", rest)) => parse_url(rest)?,
        Some(_) => return Err(invalid("a URL must start with postgresql://")),
        None if text.contains('=') => parse_keywords(text)?,
        None => Settings::from([("dbname".into(), text.into())]),
    };
    match settings.keys().find(|keyword| SETTINGS.iter().all(|known| known.0 != *keyword)) {
        Some(keyword) => {
            let known: Vec<_> = SETTINGS.iter().map(|known| known.0).collect();
            Err(invalid(&format!("\"{keyword}\" is not supported")).hint(format!("Use only {}.", known.join(", "))))
        }
        None => Ok(settings),
    }
}

fn parse_url(rest: &str) -> Result<Settings> {
    let url = Regex::new(r"(?s)^(?:([^:/]*)(?::([^/]*))?@)?([^/?@]*)(?:/([^?@]*))?(?:\?(.*))?$").unwrap();
    let host_and_port = Regex::new(r"^(?:\[(.*)\]|([^:]*))(?::(\d*))?$").unwrap();
    let malformed = || invalid("the URL is malformed").hint("Write / ? @ in a password as %2F %3F %40.");
    let parts = url.captures(rest).ok_or_else(malformed)?;
    let part = |i| parts.get(i).map_or("", |part| part.as_str());

    let (mut hosts, mut ports) = (Vec::new(), Vec::new());
    for place in part(3).split(',') {
        let place = host_and_port.captures(place).ok_or_else(malformed)?;
        hosts.push(place.get(1).or(place.get(2)).map_or("", |host| host.as_str()));
        ports.push(place.get(3).map_or("", |port| port.as_str()));
    }
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let mut pairs =
        vec![("user", part(1)), ("password", part(2)), ("host", &hosts), ("port", &ports), ("dbname", part(4))];
    for pair in part(5).split('&').filter(|pair| !pair.is_empty()) {
        pairs.push(pair.split_once('=').ok_or_else(malformed)?);
    }
    let decode = |text| percent_decode_str(text).decode_utf8().map(String::from).map_err(|_| malformed());
    pairs.into_iter().map(|(keyword, value)| Ok((decode(keyword)?, decode(value)?))).collect()
}

fn parse_keywords(mut text: &str) -> Result<Settings> {
    let pair = Regex::new(r"(?s)^\s*(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s'\\]|\\.)(?:[^\s\\]|\\.)*|$))").unwrap();
    let mut settings = Settings::new();
    while !text.trim().is_empty() {
        let found = pair.captures(text).ok_or_else(|| invalid("expected keyword=value"))?;
        let (whole, [keyword, value]) = found.extract();
        settings.insert(keyword.into(), unescape(value));
        text = &text[whole.len()..];
    }
    Ok(settings)
}

fn unescape(text: &str) -> String {
    let mut characters = text.chars();
    std::iter::from_fn(|| characters.next().map(|c| if c == '\\' { characters.next().unwrap_or(c) } else { c }))
        .collect()
}

fn read_private(passfile: &Path) -> String {
    if passfile.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 != 0) {
        eprintln!("WARNING:  password file \"{}\" is not used, since others may read it", passfile.display());
        eprintln!("HINT:  Run chmod 600 on it.");
        return String::new();
    }
    String::from_utf8_lossy(&std::fs::read(passfile).unwrap_or_default()).into_owned()
}

/// `wanted` is host, port, database and user.
fn password_in(passfile: &str, wanted: [&str; 4]) -> Option<String> {
    let line = Regex::new(&format!("^{}", [r"((?:[^:\\]|\\.)*)"; 5].join(":"))).unwrap();
    passfile.lines().filter(|text| !text.starts_with('#')).find_map(|text| {
        let (_, [fields @ .., password]) = line.captures(text)?.extract::<5>();
        let matches = fields.iter().zip(wanted).all(|(field, wanted)| *field == "*" || unescape(field) == wanted);
        matches.then(|| unescape(password))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(text: &str) -> String {
        let settings = parse(text).unwrap().into_iter().filter(|(_, value)| !value.is_empty());
        settings.map(|(keyword, value)| format!("{keyword}={value};")).collect()
    }

    #[test]
    fn each_form_that_psql_takes_is_read() {
        assert_eq!(parsed("crm"), "dbname=crm;");
        assert_eq!(parsed("postgresql://"), "");
        assert_eq!(parsed("postgres:///crm?host=%2Ftmp&port=6"), "dbname=crm;host=/tmp;port=6;");
        assert_eq!(
            parsed("postgresql://me:p%2F+:@w@a.test:1,[::1]/crm?sslmode=require"),
            "dbname=crm;host=a.test,::1;password=p/+:@w;port=1,;sslmode=require;user=me;"
        );
        assert_eq!(
            parsed(r"user = me password='it\'s a://b' dbname=a\ b port="),
            "dbname=a b;password=it's a://b;user=me;"
        );
    }

    #[test]
    fn what_cannot_be_read_is_refused_without_its_password() {
        for text in [
            "mysql://me:hunter2@a.test",
            "postgresql://me:hunter2/x@a.test/crm",
            "postgresql://me:12/hunter2@a.test/crm",
            "postgresql://me:hunter2@a.test?sslmod=require",
            "password='hunter2",
            "password=one hunter2",
        ] {
            let error = parse(text).unwrap_err();
            assert_eq!(error.fault, Fault::BadArgument);
            assert!(!error.to_string().contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn the_first_matching_line_of_a_password_file_wins() {
        let file = "#*:*:*:*:no\nshort:line\na.test:5432:crm:you:theirs\n\\:\\:1:*:*:me:a\\:b\\\\\r\n*:*:*:me:any\n";
        assert_eq!(password_in(file, ["::1", "5432", "crm", "me"]).unwrap(), r"a:b\");
        assert_eq!(password_in(file, ["a.test", "5432", "crm", "me"]).unwrap(), "any");
        assert_eq!(password_in(file, ["a.test", "5433", "crm", "you"]), None);
    }
}
