//! Keeps OAuth tokens in a file beside the secrets, since a server may void the refresh token that those have.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use etl_fetch::tokens::{Keeper, Renew, Tokens};
use etl_fetch::{Cancel, Connection, Fault, Result};

pub struct TokenFile {
    secrets: PathBuf,
    /// A digest of what the tokens were first got with.
    origin: String,
}

impl TokenFile {
    pub fn new(secrets: &Path, Connection { url, options, .. }: &Connection) -> Self {
        let origin = options.get("refresh_token").cloned().unwrap_or_else(|| format!("{url} {options:?}"));
        let origin = openssl::sha::sha256(origin.as_bytes()).map(|byte| format!("{byte:02x}")).concat();
        Self { secrets: secrets.into(), origin }
    }
}

impl Keeper for TokenFile {
    fn in_turn(&self, renew: Renew, _: &Cancel) -> Result<Tokens> {
        let [path, draft] = ["tokens", "tokens.new"].map(|extension| self.secrets.with_added_extension(extension));
        let failed = |error: io::Error| {
            let error = Fault::SourceRefused.error(format!("could not keep tokens in \"{}\": {error}", path.display()));
            error.hint("The loader must be able to write in the folder of --secrets.")
        };
        let turn = File::open(&self.secrets).map_err(failed)?;
        turn.lock().map_err(failed)?;
        let mut all: BTreeMap<String, Tokens> = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            read => {
                serde_json::from_slice(&read.map_err(failed)?).map_err(|_| failed(io::ErrorKind::InvalidData.into()))?
            }
        };
        // Before the old token is spent.
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft).map_err(failed)?;
        let tokens = renew(all.remove(&self.origin))?;
        all.insert(self.origin.clone(), tokens.clone());
        let written = file.write_all(&serde_json::to_vec(&all).expect("plain data")).and_then(|()| file.sync_all());
        written.and_then(|()| fs::rename(&draft, &path)).map(|()| tokens).map_err(failed)
    }
}
