//! OAuth tokens: keeping them, and taking turns to renew them.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::{Cancel, Result};

/// What an OAuth server last gave.
#[derive(Clone, Deserialize, Serialize)]
pub struct Tokens {
    pub access_token: String,
    pub expires_at: Option<DateTime<Utc>>,
    /// Set once the server has rotated it. The connection's own option may then be void.
    pub refresh_token: Option<String>,
}

impl Tokens {
    pub fn expired(self) -> Self {
        Self { expires_at: Some(DateTime::UNIX_EPOCH), ..self }
    }

    fn is_valid(&self) -> bool {
        self.expires_at.is_none_or(|end| Utc::now() < end)
    }
}

/// From the tokens that were kept to valid ones.
pub type Renew<'a> = &'a dyn Fn(Option<Tokens>) -> Result<Tokens>;

/// Where tokens outlast a process.
pub trait Keeper: Send + Sync {
    /// Calls `renew` while no other process does, and keeps what it gives before that is used.
    fn in_turn(&self, renew: Renew, cancel: &Cancel) -> Result<Tokens>;
}

/// The tokens of a connection. Its clones share them, and only one at a time asks for new ones.
#[derive(Clone, Default)]
pub struct TokenCache {
    current: Arc<Mutex<Option<Tokens>>>,
    keeper: Option<Arc<dyn Keeper>>,
}

impl TokenCache {
    pub fn new(keeper: impl Keeper + 'static) -> Self {
        Self { current: Arc::default(), keeper: Some(Arc::new(keeper)) }
    }

    fn lock(&self) -> MutexGuard<'_, Option<Tokens>> {
        self.current.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A token that another thread has got meanwhile stays.
    pub(crate) fn expire(&self, refused: &str) {
        let mut current = self.lock();
        *current = current.take().map(|tokens| if tokens.access_token == refused { tokens.expired() } else { tokens });
    }

    /// `renew` gets new tokens from the server, given the refresh token if that has been rotated.
    pub(crate) fn access_token(
        &self,
        renew: impl Fn(Option<String>) -> Result<Tokens>,
        cancel: &Cancel,
    ) -> Result<String> {
        // Held throughout, since some servers revoke everything when a refresh token is used twice.
        let mut current = self.lock();
        if let Some(tokens) = current.as_ref().filter(|tokens| tokens.is_valid()) {
            return Ok(tokens.access_token.clone());
        }
        let spent = current.as_ref().map(|tokens| &tokens.access_token);
        let valid = |kept: Option<Tokens>| match kept.or_else(|| current.clone()) {
            Some(kept) if kept.is_valid() && spent != Some(&kept.access_token) => Ok(kept),
            kept => renew(kept.and_then(|kept| kept.refresh_token)),
        };
        let tokens = self.keeper.as_ref().map_or_else(|| valid(None), |keeper| keeper.in_turn(&valid, cancel))?;
        Ok(current.insert(tokens).access_token.clone())
    }
}

impl fmt::Debug for TokenCache {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("TokenCache")
    }
}
