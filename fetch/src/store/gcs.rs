//! Google Cloud Storage, by its XML API, which is that of S3: `gs://bucket/key`.

use super::cloud::{OAUTH_MAPPING, OAUTH_SERVER};
use super::s3::S3;
use super::{Access, Kind, Place, Store};
use crate::Result;
use crate::http::{Service, Url};

pub const KIND: Kind = Kind {
    schemes: &["gs"],
    server: &[OAUTH_SERVER],
    mapping: &[OAUTH_MAPPING, &["service_account_key", "access_key_id", "secret_access_key"]],
    open,
};

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    // It would otherwise unpack what is stored compressed, which would then have neither the size nor the tag listed.
    let headers = vec![("Accept-Encoding", "gzip".into())];
    let service = Service { defaults: google("devstorage.read_only"), headers, ..Service::default() };
    S3::open(Place::new(url)?, "https://storage.googleapis.com", "auto", access, service)
}

/// How to sign in with Google.
pub fn google(scope: &str) -> Vec<(&'static str, String)> {
    let scope = format!("https://www.googleapis.com/auth/{scope}");
    vec![("token_url", "https://oauth2.googleapis.com/token".into()), ("scope", scope)]
}
