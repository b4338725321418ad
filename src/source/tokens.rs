//! Keeps a connection's OAuth tokens from run to run. Some servers void a refresh token when it is used, and revoke
//! everything if it is used again. So backends renew in turn, and what they get is committed at once, by another process.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use etl_fetch::cancel::SLICE;
use etl_fetch::tokens::{Keeper, Renew, Tokens};
use etl_fetch::{Cancel, Fault, Result};
use serde::{Deserialize, Serialize};

use crate::pg::{self, sql};

/// How long a cancel waits for a server that may be voiding the old token just now.
const PATIENCE: Duration = Duration::from_secs(5);

/// A row of `etl._token_keys`.
#[derive(Clone, Serialize, Deserialize)]
pub struct TokenKey {
    holder: u32,
    origin: String,
    options: String,
}

impl Keeper for TokenKey {
    fn in_turn(&self, renew: Renew, cancel: &Cancel) -> Result<Tokens> {
        let (give_kept, kept) = channel();
        let (give_new, new) = channel();
        let key = self.clone();
        pg::leave_to_backend(move || key.take_turn(&give_kept, &new));
        let hear = || loop {
            match kept.recv_timeout(SLICE) {
                Ok(heard) => return heard,
                Err(RecvTimeoutError::Timeout) => cancel.check()?,
                // The backend has raised an error of its own.
                Err(RecvTimeoutError::Disconnected) => return Err(Fault::Postgres(*b"57014").error("canceled")),
            }
        };
        let tokens = renew(hear()?)?;
        drop(give_new.send(tokens.clone()));
        hear().map(|_| tokens)
    }
}

impl TokenKey {
    /// Tells the thread what is kept, and again once what it got is.
    fn take_turn(&self, tell: &Sender<Result<Option<Tokens>>>, new: &Receiver<Tokens>) {
        if sql("SELECT pg_is_in_recovery()").privileged().value() {
            let error =
                Fault::Postgres(*b"25006").error("cannot sign in by OAuth on a standby, which could keep no token");
            return drop(tell.send(Err(error.hint("Do it on the primary."))));
        }
        pg::in_turn_for_mapping(xxhash_rust::xxh3::xxh3_64(self.origin.as_bytes()) as u32, || {
            drop(tell.send(Ok(self.kept())));
            let began = Instant::now();
            loop {
                match new.recv_timeout(SLICE) {
                    Ok(tokens) => return drop(tell.send(Ok(self.keep(tokens)))),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) if began.elapsed() > PATIENCE => pg::check_for_interrupts(),
                    Err(RecvTimeoutError::Timeout) => {}
                }
            }
        });
    }

    fn kept(&self) -> Option<Tokens> {
        let read = sql(
            "SELECT json_build_array(tokens, options = $3) FROM etl._tokens WHERE holder = $1::oid AND origin = $2",
        );
        let read = read.privileged().same_snapshot(true).arg(self.holder).arg(&self.origin).arg(&self.options);
        let (tokens, is_for_these_options): (Tokens, bool) = pg::with_latest_snapshot(|| read.values().pop())?;
        Some(if is_for_these_options { tokens } else { tokens.expired() })
    }

    fn keep(&self, tokens: Tokens) -> Option<Tokens> {
        const KEEP: &str = "SELECT etl._keep_tokens($1::json)";
        let mut row = serde_json::to_value(self).expect("plain data");
        row["tokens"] = serde_json::to_value(&tokens).expect("plain data");
        if !pg::run_detached(KEEP, &row.to_string()) && tokens.refresh_token.is_some() {
            let warning =
                Fault::Postgres(*b"53000").error("a new refresh token is lost unless this transaction commits");
            pg::warn(
                &warning.hint("Keeping it takes a background worker: see max_worker_processes, and the server's log."),
            );
            sql(KEEP).privileged().arg(row).run();
        }
        Some(tokens)
    }
}
