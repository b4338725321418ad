//! Signing in with the options of a connection: a key, a password, a token, or OAuth.

use std::collections::BTreeMap;
use std::sync::Mutex;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use chrono::{TimeDelta, Utc};
use openssl::{hash::MessageDigest, pkey::PKey, sign::Signer};
use serde_json::{Value, json};

use super::{Client, Method, Request, Url, encode};
use crate::tls::is_loopback;
use crate::tokens::{TokenCache, Tokens};
use crate::{Cancel, Connection, Fault, Location, Result};

/// `token_scheme` is the word before a token, `Bearer` unless set. `client_auth` is `body` unless set to `basic`.
pub const SERVER_OPTIONS: &[&str] =
    &["api_key_header", "api_key_param", "token_url", "token_scheme", "scope", "client_auth", "allow_http"];
pub const MAPPING_OPTIONS: &[&str] =
    &["user", "password", "token", "api_key", "client_id", "client_secret", "refresh_token", "service_account_key"];

pub struct SignIn {
    options: BTreeMap<String, String>,
    pub tokens: TokenCache,
    /// Everything that has been sent as a secret.
    secrets: Mutex<Vec<String>>,
}

impl SignIn {
    pub fn new(connection: Option<&Connection>, defaults: &[(&str, String)]) -> Self {
        let mut options: BTreeMap<_, _> =
            defaults.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        options.extend(connection.into_iter().flat_map(|connection| connection.options.clone()));
        let is_secret = |name: &str| {
            let is_public = SERVER_OPTIONS.contains(&name);
            !is_public && ["password", "token", "secret", "key", "passphrase"].iter().any(|word| name.contains(word))
        };
        let secrets = options.iter().filter(|(name, _)| is_secret(name)).map(|(_, value)| value.clone()).collect();
        let tokens = connection.map(|connection| connection.tokens.clone()).unwrap_or_default();
        Self { options, tokens, secrets: Mutex::new(secrets) }
    }

    fn option(&self, name: &str) -> Option<&str> {
        self.options.get(name).map(String::as_str)
    }

    fn hide<'a>(&self, secret: &'a str) -> &'a str {
        let mut secrets = self.secrets.lock().expect("held only to read or add");
        if !secrets.iter().any(|known| known == secret) {
            secrets.push(secret.into());
        }
        secret
    }

    pub fn scrub(&self, words: &str) -> String {
        let mut secrets = self.secrets.lock().expect("held only to read or add").clone();
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        secrets
            .iter()
            .fold(words.into(), |words: String, secret| words.replace(secret, "...").replace(&encode(secret), "..."))
    }

    fn basic(&self, user: &str, password: &str) -> String {
        format!("Basic {}", self.hide(&BASE64_STANDARD.encode(format!("{user}:{password}"))))
    }

    pub fn require_private(&self, url: &Url) -> Result<()> {
        let host = url.host_str().unwrap_or_default();
        if url.scheme() == "https" || is_loopback(host) || self.option("allow_http") == Some("true") {
            return Ok(());
        }
        Err(Fault::BadArgument
            .error(format!("cannot send credentials to \"{host}\" over http://, which is not encrypted"))
            .hint(
                "Use https://. On a network that you trust, give the connection's server the option allow_http 'true'.",
            ))
    }

    pub fn sign(&self, mut request: Request, access_token: Option<&str>) -> Result<Request> {
        if access_token.is_some() || ["api_key", "token", "user"].iter().any(|name| self.option(name).is_some()) {
            self.require_private(&request.url)?;
        }
        if let Some(key) = self.option("api_key") {
            request = match (self.option("api_key_header"), self.option("api_key_param")) {
                (Some(name), None) => request.header(name, key)?,
                (None, Some(name)) => request.param(name, key),
                _ => {
                    return Err(Fault::BadArgument
                        .error("the connection does not say where its api_key goes")
                        .hint("Give its server one of the options api_key_header and api_key_param."));
                }
            };
        }
        let authorization = match (access_token.or(self.option("token")), self.option("user")) {
            (Some(token), _) => format!("{} {}", self.option("token_scheme").unwrap_or("Bearer"), self.hide(token)),
            (None, Some(user)) => self.basic(user, self.option("password").unwrap_or_default()),
            (None, None) => return Ok(request),
        };
        request.header("Authorization", &authorization)
    }

    /// `None` for a connection that does not use OAuth.
    pub fn access_token(&self, client: &Client, cancel: &Cancel) -> Result<Option<String>> {
        if ["refresh_token", "client_id", "service_account_key"].iter().all(|name| self.option(name).is_none()) {
            return Ok(None);
        }
        self.tokens.access_token(|rotated| self.renew(rotated, client, cancel), cancel).map(Some)
    }

    fn renew(&self, rotated: Option<String>, client: &Client, cancel: &Cancel) -> Result<Tokens> {
        let refresh_token = rotated.as_deref().or(self.option("refresh_token")).map(|token| self.hide(token));
        let request = self.token_request(refresh_token)?;
        let shown = Location::Url(request.url.clone());
        let asked = Utc::now();
        let response = client.persist(&|| Ok(request.clone()), &shown, cancel)?;
        let (status, is_busy) = (response.status(), response.is_busy());
        let reply: Value = serde_json::from_slice(&response.bytes(1 << 20)?).unwrap_or_default();
        let text = |name: &str| reply[name].as_str().filter(|text| !text.is_empty());
        // Some servers send a refusal as 200.
        let Some(access_token) = text("access_token").filter(|_| status.is_success()) else {
            let words = [text("error"), text("error_description")].into_iter().flatten().collect::<Vec<_>>().join(": ");
            let (fault, hint) = match is_busy || words.contains("too many requests") {
                true => (Fault::SourceUnavailable, "Run again later."),
                false => (Fault::SourceRefused, "Check the credentials in the user mapping of its connection."),
            };
            let why = if words.is_empty() {
                format!("the server answered {status}, with no token")
            } else {
                client.quote(&words)
            };
            return Err(fault.error(format!("could not sign in at \"{shown}\": {why}")).hint(hint));
        };
        let seconds = reply["expires_in"].as_i64().or_else(|| text("expires_in")?.parse().ok());
        // Given up early, so that it does not run out on its way.
        let life = seconds.map(|seconds| TimeDelta::seconds(seconds.clamp(0, 1 << 25)) * 9 / 10);
        let new = text("refresh_token").filter(|new| refresh_token.is_some_and(|old| old != *new));
        Ok(Tokens {
            access_token: self.hide(access_token).into(),
            expires_at: life.map(|life| asked + life),
            refresh_token: new.map(|new| self.hide(new).into()).or(rotated),
        })
    }

    fn token_request(&self, refresh_token: Option<&str>) -> Result<Request> {
        let url = self.option("token_url").and_then(|url| url.parse().ok()).ok_or_else(|| {
            Fault::BadArgument
                .error("the connection has no valid token_url, which OAuth needs")
                .hint("Add it with ALTER SERVER ... OPTIONS (ADD token_url 'https://...').")
        })?;
        self.require_private(&url)?;
        let mut request = Request::new(Method::POST, url).header("Accept", "application/json")?;
        let assertion =
            self.option("service_account_key").map(|key| self.assertion(key, request.url.as_str())).transpose()?;
        let mut form = match (&assertion, refresh_token) {
            (Some(jwt), _) => {
                vec![("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer"), ("assertion", self.hide(jwt))]
            }
            (None, Some(token)) => vec![("grant_type", "refresh_token"), ("refresh_token", token)],
            // A refresh token has its scope already.
            (None, None) => [("grant_type", "client_credentials")].into_iter().chain(self.pair("scope")).collect(),
        };
        if self.option("client_auth") == Some("basic") {
            let [id, secret] = ["client_id", "client_secret"].map(|name| encode(self.option(name).unwrap_or_default()));
            request = request.header("Authorization", &self.basic(&id, &secret))?;
        } else {
            form.extend(["client_id", "client_secret"].into_iter().chain(TENANT).filter_map(|name| self.pair(name)));
        }
        let form: Vec<_> = form.iter().map(|(name, value)| format!("{name}={}", encode(value))).collect();
        Ok(request.body("application/x-www-form-urlencoded", form.join("&")))
    }

    fn pair(&self, name: &'static str) -> Option<(&'static str, &str)> {
        Some((name, self.option(name)?))
    }

    /// The signed claim of RFC 7523, from the JSON key of a Google service account.
    fn assertion(&self, key: &str, audience: &str) -> Result<String> {
        let signed = || {
            let key: Value = serde_json::from_str(key).ok()?;
            let now = Utc::now().timestamp();
            let issuer = key["client_email"].as_str()?;
            let scope = self.option("scope");
            let claims = json!({"iss": issuer, "scope": scope, "aud": audience, "iat": now, "exp": now + 3600});
            let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims];
            let text = parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
            // With no passphrase at all, OpenSSL would ask for one on the terminal.
            let key = PKey::private_key_from_pem_passphrase(key["private_key"].as_str()?.as_bytes(), b"").ok()?;
            let signature =
                Signer::new(MessageDigest::sha256(), &key).ok()?.sign_oneshot_to_vec(text.as_bytes()).ok()?;
            Some(format!("{text}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
        };
        signed().ok_or_else(|| {
            Fault::BadArgument
                .error("invalid service_account_key")
                .hint("Give the whole text of the JSON key file, with its client_email and private_key.")
        })
    }
}

/// What Box wants to know besides a client's credentials.
const TENANT: [&str; 2] = ["box_subject_type", "box_subject_id"];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_this_machine_in_the_clear_only_where_that_is_allowed() {
        let are_sent = |url: &str, allow_http: &str| {
            let options = [("token", "secret"), ("token_url", url), ("allow_http", allow_http)];
            let sign_in = SignIn::new(None, &options.map(|(name, value)| (name, value.into())));
            [sign_in.sign(Request::get(url.parse().unwrap()), None).is_ok(), sign_in.token_request(None).is_ok()]
        };
        assert_eq!(are_sent("http://a.test/", "false"), [false; 2]);
        assert_eq!(are_sent("http://a.test/", "true"), [true; 2]);
        for url in ["https://a.test/", "http://localhost:8080/", "http://127.0.0.1/", "http://[::1]/"] {
            assert_eq!(are_sent(url, "false"), [true; 2], "{url}");
        }
        assert!(SignIn::new(None, &[]).sign(Request::get("http://a.test/".parse().unwrap()), None).is_ok());
    }
}
