//! A mock of a vendor's service: its files, its OAuth server, and the second host that downloads come from.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard};

use chrono::{DateTime, Utc};
use openssl::{base64, hash::MessageDigest, pkey::PKey, pkey::Private, rsa::Rsa, sign::Verifier};
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::{Kind, Options, PASSWORD, Relay, vendor_apis};
use crate::{Http, Reply, Request};

static PRIVATE_KEY: LazyLock<PKey<Private>> = LazyLock::new(|| PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap());

/// The key file of a Google service account.
pub static SERVICE_ACCOUNT: LazyLock<String> = LazyLock::new(|| {
    let key = String::from_utf8(PRIVATE_KEY.private_key_to_pem_pkcs8().unwrap()).unwrap();
    json!({"type": "service_account", "client_email": "etl@acme.test", "private_key": key}).to_string()
});

#[derive(Clone)]
pub struct File {
    pub id: usize,
    pub path: String,
    pub content: Vec<u8>,
    pub created: DateTime<Utc>,
    pub modified: DateTime<Utc>,
    pub version: usize,
    /// For what is native to Google Drive, such as `spreadsheet`.
    pub native: Option<&'static str>,
}

#[derive(Default)]
pub struct State {
    pub files: Vec<File>,
    /// Each is sent in place of the answer to the next request whose target has the word.
    pub troubles: VecDeque<(&'static str, Reply)>,
    /// How many requests an access token serves, if not all.
    pub token_life: Option<usize>,
    /// Whether a refresh token can be used only once.
    pub rotates: bool,
    /// Whether every page names the same one as its next.
    pub repeats: bool,
    /// The grant type of each sign-in.
    pub grants: Vec<String>,
    /// Where the host for downloads is.
    pub(super) downloads: String,
    refresh_token: String,
    uses: HashMap<String, usize>,
    writes: usize,
}

pub struct Vendor {
    state: Arc<Mutex<State>>,
    pub api: Http,
    pub downloads: Http,
}

pub fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into()
}

pub fn fields(text: &str) -> HashMap<String, String> {
    text.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (decode(name), decode(value))).collect()
}

pub fn answer(status: u16, body: Value) -> Reply {
    Reply::status(status).header("Content-Type", "application/json").body(body.to_string())
}

impl Vendor {
    pub(super) fn start(kind: Kind, relay: &Relay) -> (Arc<Vendor>, &'static str, Options, Options) {
        let (api, downloads) = (Http::start(), Http::start());
        let [origin, elsewhere] = [&api, &downloads].map(|http| format!("http://127.0.0.1:{}", relay.to(http.port)));
        let state = State { downloads: elsewhere, refresh_token: format!("{PASSWORD}-0"), ..State::default() };
        let state = Arc::new(Mutex::new(state));
        let (one, other) = (state.clone(), state.clone());
        api.on("*", move |request| one.lock().unwrap().serve(kind, request));
        downloads.on("*", move |request| {
            let files = &other.lock().unwrap().files;
            let file = files.iter().find(|file| request.path() == format!("/{}", file.id));
            file.map_or(Reply::status(404), |file| Reply::ok(&file.content))
        });
        let (url, path) = match kind {
            Kind::Gcs => ("gs://lake/in/", ""),
            Kind::Drive => ("gdrive://root/in/", "/drive/v3"),
            Kind::SharedDrive => ("gdrive://0AShared/in/", "/drive/v3"),
            Kind::OneDrive => ("onedrive://ana%40acme.test/in/", "/v1.0"),
            Kind::SharePoint => ("sharepoint://acme.sharepoint.test/sites/Sales/Shared Documents/in/", "/v1.0"),
            Kind::Box => ("box://root/in/", "/2.0"),
            _ => ("dropbox://root/in/", "/2"),
        };
        let mut server = vec![("endpoint", format!("{origin}{path}")), ("token_url", format!("{origin}/token"))];
        let mut mapping = vec![("client_id", "app".into()), ("client_secret", PASSWORD.into())];
        match kind {
            Kind::Gcs | Kind::SharedDrive => mapping = vec![("service_account_key", SERVICE_ACCOUNT.clone())],
            Kind::SharePoint => {}
            Kind::Box => server.extend([("box_subject_type", "enterprise".into()), ("box_subject_id", "7".into())]),
            _ => mapping.push(("refresh_token", format!("{PASSWORD}-0"))),
        }
        (Arc::new(Vendor { state, api, downloads }), url, server, mapping)
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub(super) fn put(&self, path: &str, content: &[u8], time: DateTime<Utc>) {
        let mut state = self.state();
        state.writes += 1;
        let (version, path, content) = (state.writes, path.to_owned(), content.to_vec());
        match state.files.iter_mut().find(|file| file.path == path) {
            Some(file) => (file.content, file.modified, file.version) = (content, time, version),
            None => state.files.push(File {
                id: version,
                path,
                content,
                created: time,
                modified: time,
                version,
                native: None,
            }),
        }
    }
}

/// Whether the service account signed it, for this server.
fn is_genuine(assertion: &str, request: &Request) -> bool {
    let bytes = |part: &str| {
        base64::decode_block(&(part.replace('-', "+").replace('_', "/") + &"==="[..(4 - part.len() % 4) % 4])).unwrap()
    };
    let (text, signature) = assertion.rsplit_once('.').unwrap();
    let claims: Value = serde_json::from_slice(&bytes(text.split_once('.').unwrap().1)).unwrap();
    let mut verifier = Verifier::new(MessageDigest::sha256(), &PRIVATE_KEY).unwrap();
    verifier.verify_oneshot(&bytes(signature), text.as_bytes()).unwrap()
        && claims["iss"] == "etl@acme.test"
        && claims["aud"] == format!("http://{}/token", request.header("Host").unwrap())
        && claims["scope"].as_str().is_some_and(|scope| scope.ends_with("only"))
        && claims["exp"].as_i64() > Some(Utc::now().timestamp())
}

impl State {
    fn serve(&mut self, kind: Kind, request: &Request) -> Reply {
        if let Some((_, reply)) = self.troubles.pop_front_if(|(word, _)| request.target.contains(*word)) {
            return reply;
        } else if request.path() == "/token" {
            return self.sign_in(kind, request);
        }
        let token = request.header("Authorization").and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
        match self.uses.get_mut(token).filter(|uses| self.token_life.is_none_or(|life| **uses < life)) {
            Some(uses) => *uses += 1,
            None => {
                return answer(401, json!({"error": {"code": "InvalidToken", "message": format!("{token} is void")}}));
            }
        }
        vendor_apis::serve(kind, self, request)
    }

    fn sign_in(&mut self, kind: Kind, request: &Request) -> Reply {
        let form = fields(str::from_utf8(&request.body).unwrap());
        let field = |name| form.get(name).map_or("", String::as_str);
        let is_client = (field("client_id"), field("client_secret")) == ("app", PASSWORD);
        let is_valid = match field("grant_type") {
            "refresh_token" => is_client && field("refresh_token") == self.refresh_token,
            "client_credentials" if kind == Kind::Box => is_client && field("box_subject_id") == "7",
            "client_credentials" => is_client && field("scope").ends_with("/.default"),
            "urn:ietf:params:oauth:grant-type:jwt-bearer" => is_genuine(field("assertion"), request),
            _ => false,
        };
        if request.method != "POST" || !is_valid {
            let words =
                format!("Not known: {} {} {}", field("client_secret"), field("refresh_token"), field("assertion"));
            return answer(400, json!({"error": "invalid_grant", "error_description": words}));
        }
        self.grants.push(field("grant_type").into());
        let token = format!("{PASSWORD}-access-{}", self.grants.len());
        self.uses.insert(token.clone(), 0);
        let mut reply = json!({"access_token": token, "token_type": "Bearer", "expires_in": 3600});
        if self.rotates {
            self.refresh_token = format!("{PASSWORD}-{}", self.grants.len());
            reply["refresh_token"] = self.refresh_token.clone().into();
        }
        answer(200, reply)
    }
}
