//! Sessions with a server that are kept between files.

use std::sync::{Condvar, Mutex};

use crate::cancel::SLICE;
use crate::{Cancel, Result};

pub struct Pool<S> {
    state: Mutex<State<S>>,
    freed: Condvar,
}

struct State<S> {
    idle: Vec<S>,
    /// Idle or in use.
    open: usize,
    /// Whether the server has turned a further one down.
    is_full: bool,
}

impl<S> Pool<S> {
    pub fn new() -> Self {
        Self { state: Mutex::new(State { idle: Vec::new(), open: 0, is_full: false }), freed: Condvar::new() }
    }

    /// A session whose work fails is in no known state, and is closed.
    pub fn with<T>(
        &self,
        cancel: &Cancel,
        connect: impl Fn() -> Result<S>,
        work: impl FnOnce(&mut S) -> Result<T>,
    ) -> Result<T> {
        let lock = || self.state.lock().expect("held only to count");
        let mut session = loop {
            cancel.check()?;
            let mut state = lock();
            if let Some(session) = state.idle.pop() {
                break session;
            } else if state.is_full && state.open > 0 {
                drop(self.freed.wait_timeout(state, SLICE));
                continue;
            }
            drop(state);
            match (connect(), lock()) {
                (Ok(session), mut state) => {
                    state.open += 1;
                    break session;
                }
                // Many servers let a client in only so many times.
                (Err(_), mut state) if state.open > 0 => state.is_full = true,
                (Err(error), _) => return Err(error),
            }
        };
        let outcome = work(&mut session);
        match outcome {
            Ok(_) => lock().idle.push(session),
            Err(_) => lock().open -= 1,
        }
        self.freed.notify_one();
        outcome
    }
}
