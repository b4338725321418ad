//! Stopping work that runs on another thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::{Fault, Result};

/// How long a wait goes on before it looks at its `Cancel` again.
pub const SLICE: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Fault::Postgres(*b"57014").error("canceled")) } else { Ok(()) }
    }
}

/// Waits for the network on the calling thread, in slices, so that a stalled server can be given up at once.
/// Its clones share their sockets and tasks, also between threads.
#[derive(Clone)]
pub struct Waiter {
    runtime: Arc<Runtime>,
    cancel: Cancel,
}

struct Runtime(Option<tokio::runtime::Runtime>);

impl Waiter {
    pub fn new(cancel: &Cancel) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(|e| Fault::SourceUnavailable.error(format!("could not use the network: {e}")))?;
        Ok(Self { runtime: Arc::new(Runtime(Some(runtime))), cancel: cancel.clone() })
    }

    /// From now on, waits end when `cancel` says so.
    pub fn heed(&mut self, cancel: &Cancel) {
        self.cancel = cancel.clone();
    }

    /// The task goes on during every wait.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> tokio::task::JoinHandle<()> {
        self.runtime.0.as_ref().expect("present until dropped").spawn(task)
    }

    pub fn sleep(&self, pause: Duration) -> Result<()> {
        self.wait(pause, std::future::pending::<()>()).map(drop)
    }

    /// `None` when `patience` has run out.
    pub fn wait<T>(&self, patience: Duration, future: impl Future<Output = T>) -> Result<Option<T>> {
        let began = Instant::now();
        self.runtime.0.as_ref().expect("present until dropped").block_on(async {
            let mut future = std::pin::pin!(future);
            while began.elapsed() < patience {
                self.cancel.check()?;
                if let Ok(done) = tokio::time::timeout(SLICE, &mut future).await {
                    return Ok(Some(done));
                }
            }
            Ok(None)
        })
    }
}

impl Drop for Runtime {
    /// A plain drop would wait for a name lookup that hangs.
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}
