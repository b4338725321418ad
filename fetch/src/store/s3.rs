//! Amazon S3, and the servers that speak its API: `s3://bucket/key`.

use chrono::{DateTime, Utc};
use openssl::sha::sha256;
use serde::Deserialize;

use super::bucket::{self, hmac};
use super::cloud::{Cloud, api_url, hex, micros};
use super::remote::{self, Node, Page, Remote};
use super::{Access, Entry, Kind, Place, Sink, Store};
use crate::http::{Request, Service, Signer, Url};
use crate::{Cancel, Fault, Result};

pub const KIND: Kind = Kind {
    schemes: &["s3"],
    server: &[&["endpoint", "sslrootcert", "region"]],
    mapping: &[&["access_key_id", "secret_access_key", "session_token"]],
    open,
};

pub struct S3(Cloud);

fn open(url: &Url, access: Access) -> Result<Box<dyn Store>> {
    let place = Place::new(url)?;
    let region = access.option("region").unwrap_or("us-east-1").to_owned();
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    // Amazon's certificate does not cover a bucket whose name has dots.
    let is_host_name = place.host.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-');
    let amazon = format!("https://{}s3.{region}.{domain}", if is_host_name { "{bucket}." } else { "" });
    S3::open(place, &amazon, &region, access, Service::default())
}

impl S3 {
    /// The bucket goes where the endpoint says `{bucket}`, or else at its end.
    pub fn open(place: Place, usual: &str, region: &str, access: Access, service: Service) -> Result<Box<dyn Store>> {
        let endpoint = access.option("endpoint").unwrap_or(usual).trim_end_matches('/');
        let api = match endpoint.contains("{bucket}") {
            _ if place.host.contains(['@', '!']) => return Err(place.invalid("that is not the name of a bucket")),
            true => api_url(&place, &endpoint.replace("{bucket}", &place.host))?,
            false => api_url(&place, &format!("{endpoint}/{}", place.host))?,
        };
        let option = |name| access.option(name).map(String::from);
        let signer = match (option("access_key_id"), option("secret_access_key"), option("session_token")) {
            (Some(id), Some(secret), session) => {
                let key = Key { id, secret, session, region: region.into() };
                Some(Box::new(move |request| key.sign(request, Utc::now())) as Signer)
            }
            (None, None, None) => None,
            _ => return Err(place.invalid("its connection needs both access_key_id and secret_access_key")),
        };
        remote::store(S3(Cloud::new(place, api, access, Service { signer, ..service })))
    }

    fn list(&self, prefix: &str, next: Option<&str>, most: &str, cancel: &Cancel) -> Result<Page> {
        let mut request = self.0.get("").param("list-type", "2").param("prefix", prefix).param("max-keys", most);
        if let Some(next) = next {
            request = request.param("continuation-token", next);
        }
        let list: List = self.0.xml(request, cancel)?;
        let next = list.next_continuation_token.filter(|next| list.is_truncated && !next.is_empty());
        if list.is_truncated && next.is_none() {
            return Err(self
                .0
                .place
                .error(Fault::SourceRefused, "the server cuts its list short, with no way to go on"));
        }
        let node = |Object { key, size, last_modified, e_tag }| {
            let entry = Entry { size: Some(size), modified: micros(last_modified), ..Entry::default() };
            bucket::object(prefix, key, &e_tag, entry)
        };
        Ok(Page { nodes: list.contents.into_iter().filter_map(node).collect(), next })
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct List {
    is_truncated: bool,
    next_continuation_token: Option<String>,
    #[serde(default)]
    contents: Vec<Object>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Object {
    key: String,
    size: u64,
    last_modified: DateTime<Utc>,
    #[serde(default)]
    e_tag: String,
}

impl Remote for S3 {
    const WIDTH: usize = 16;

    fn place(&self) -> &Place {
        &self.0.place
    }

    fn top(&self, cancel: &Cancel) -> Result<Node> {
        bucket::top(&self.0, &self.0.place.path, cancel, |prefix| self.list(prefix, None, "2", cancel))
    }

    fn page(&self, prefix: &str, next: Option<&str>, cancel: &Cancel) -> Result<Page> {
        self.list(prefix, next, "1000", cancel)
    }

    fn read(&self, entry: &Entry, sink: Sink, cancel: &Cancel) -> Result<()> {
        bucket::read(&self.0, entry, sink, cancel)
    }
}

struct Key {
    id: String,
    secret: String,
    session: Option<String>,
    region: String,
}

impl Key {
    /// Signature Version 4, for a request with no body whose URL is encoded as that asks.
    fn sign(&self, request: Request, now: DateTime<Utc>) -> Result<Request> {
        let time = now.format("%Y%m%dT%H%M%SZ").to_string();
        let no_body = hex(&sha256(b""));
        let url = request.url.clone();
        let scope = format!("{}/{}/s3/aws4_request", &time[..8], self.region);
        let mut headers = vec![("host", url.authority()), ("x-amz-content-sha256", &no_body), ("x-amz-date", &time)];
        headers.extend(self.session.as_deref().map(|token| ("x-amz-security-token", token)));
        let names = headers.iter().map(|header| header.0).collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let mut query: Vec<_> = url.query().unwrap_or_default().split('&').collect();
        query.sort_by_key(|pair| pair.split_once('='));
        let canonical = [request.method.as_str(), url.path(), &query.join("&"), &lines, &names, &no_body].join("\n");
        let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(&sha256(canonical.as_bytes())));
        let key = format!("AWS4{}", self.secret).into_bytes();
        let signature = hex(&scope.split('/').chain([&*text]).try_fold(key, |key, part| hmac(&key, part))?);
        let proof =
            format!("AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={signature}", self.id);
        headers
            .iter()
            .try_fold(request.header("Authorization", &proof)?, |request, (name, value)| request.header(name, value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_signed_as_in_amazons_example() {
        let (id, secret) = ("AKIAIOSFODNN7EXAMPLE".into(), "wJalrXUtnFEMI/K7MDENG/bPxRfiCYEXAMPLEKEY".into());
        let key = Key { id, secret, session: None, region: "us-east-1".into() };
        let request = Request::get("https://examplebucket.s3.amazonaws.com/?prefix=J&max-keys=2".parse().unwrap());
        let signed = key.sign(request, "2013-05-24T00:00:00Z".parse().unwrap()).unwrap();
        let proof = signed.headers["authorization"].to_str().unwrap();
        assert!(proof.ends_with("=34b48302e7b5fa45bde8084f4b7868a86f0a534bc59db6670ed5711ef69dc6f7"), "{proof}");
    }
}
