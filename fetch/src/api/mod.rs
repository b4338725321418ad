//! Apps: each yields the records of an API, as JSON objects. What is new among them is not decided here.

mod dataiku;
mod export;
mod numbered;
mod page;
mod probe;
mod rest;
mod salesforce;
mod session;
mod zoho;
mod zoho_analytics;
mod zoho_creator;
mod zoho_crm;

use serde::{Deserialize, Serialize};
use url::Url;

use crate::format::{Limits, excerpt};
use crate::http::{Client, Service};
use crate::{Access, Cancel, Fault, Location, Result};
pub use probe::probe;
pub use session::Record;
use session::{Emit, Session};

/// The member that is true in the record of a deletion.
pub const DELETED: &str = "is_deleted";

/// Each line has an app's arguments, which are its [`Reader`], and the name of its function in SQL.
macro_rules! apps {
    ($($app:ident($arguments:ty) = $name:literal;)*) => {
        #[derive(Clone, Serialize, Deserialize)]
        pub enum App {
            $(#[serde(rename = $name)] $app(Box<$arguments>),)*
        }

        impl App {
            pub const NAMES: &[&str] = &[$($name),*];

            pub fn reader(&self) -> &dyn Reader {
                match self {
                    $(App::$app(arguments) => &**arguments,)*
                }
            }
        }
    };
}

apps! {
    Api(rest::Rest) = "api";
    Salesforce(salesforce::Salesforce) = "salesforce";
    ZohoCrm(zoho_crm::Module<false>) = "zoho_crm";
    ZohoBigin(zoho_crm::Module<true>) = "zoho_bigin";
    ZohoCreator(zoho_creator::Report) = "zoho_creator";
    ZohoAnalytics(zoho_analytics::View) = "zoho_analytics";
    Dataiku(dataiku::Dataset) = "dataiku";
}

/// What each app can do.
pub trait Reader {
    /// Looks at the arguments alone.
    fn validate(&self, cursor: Option<&str>) -> Result<()>;

    /// Where it is, unless that is the url of its connection.
    fn url(&self) -> Option<&str> {
        None
    }

    fn service(&self, _access: &mut Access, _base: &Url) -> Service {
        Service::default()
    }

    /// The member that tells one record from another.
    fn id(&self) -> Option<&str> {
        None
    }

    /// Unless the user gives another.
    fn cursor_format(&self) -> Option<&'static str> {
        None
    }

    /// The pattern in which it takes a time, whatever it writes them in.
    fn time_pattern(&self) -> Option<&'static str> {
        None
    }

    fn has_deletions(&self) -> bool {
        false
    }

    /// Whether its strings may spell any type, as the fields of a CSV file do.
    fn is_untyped(&self) -> bool {
        false
    }

    /// It may yield records outside the bounds too.
    fn read(&self, session: &mut Session) -> Result<()>;
}

impl App {
    /// With nothing that may be a secret.
    pub fn shown(&self) -> App {
        match self {
            App::Api(rest) => App::Api(rest.shown().into()),
            preset => preset.clone(),
        }
    }

    pub fn read(&self, wanted: &Wanted, mut access: Access, cancel: &Cancel, emit: Emit) -> Result<()> {
        let reader = self.reader();
        let base = match reader.url() {
            Some(text) => web_url(&Location::parse(text)?)?,
            None => web_url(&access.connection.as_ref().expect("a preset has one").url)?,
        };
        let service = reader.service(&mut access, &base);
        reader.read(&mut Session::new(Client::new(access, service), base, wanted, reader.id(), cancel, emit))
    }
}

pub fn web_url(location: &Location) -> Result<Url> {
    match location {
        Location::Url(url) if matches!(url.scheme(), "http" | "https") => Ok(url.clone()),
        _ => Err(Fault::BadArgument.error(format!("an API cannot be at \"{location}\"")).hint("Give an https:// URL.")),
    }
}

/// Which records a run needs at least.
pub struct Wanted {
    pub cursor: Option<String>,
    /// Values of the cursor, as the app takes them. Records at the bounds themselves are not needed.
    pub after: Option<String>,
    pub before: Option<String>,
    pub limits: Limits,
}

impl Wanted {
    /// Each bound that there is, with the operator that compares a cursor with it.
    fn comparisons(&self) -> impl Iterator<Item = (&str, &String)> {
        let bounds = [(">=", &self.after), ("<=", &self.before)];
        bounds.into_iter().filter_map(|(operator, value)| Some((operator, value.as_ref()?)))
    }
}

/// Refuses a name that an app's query language or a path would not take as just a name.
fn require_names<'a>(argument: &str, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
    let is_name = |name: &&str| {
        name.starts_with(char::is_alphanumeric) && name.chars().all(|c| c.is_alphanumeric() || "_.-@".contains(c))
    };
    match names.into_iter().find(|name| !is_name(name)) {
        Some(name) => Err(Fault::BadArgument
            .error(format!("invalid {argument} \"{}\"", excerpt(name)))
            .hint("Give its name in the API, which has no spaces, and not its label.")),
        None => Ok(()),
    }
}
