//! Threads beside the backend. They never call PostgreSQL, and never get its signals.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::sync::{Mutex, Once};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, ptr};

use etl_fetch::cancel::SLICE;
use etl_fetch::{Cancel, Fault, Result};
use pgrx::pg_sys;

use super::check_for_interrupts;

/// The threads that may still run.
static STARTED: Mutex<Vec<(Cancel, JoinHandle<()>)>> = Mutex::new(Vec::new());

/// What threads have left to the backend.
static CHORES: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());

/// For a thread that needs PostgreSQL. The backend does it while it waits for a worker.
pub fn leave_to_backend(chore: impl FnOnce() + Send + 'static) {
    CHORES.lock().expect("held only to add or take").push(Box::new(chore));
}

/// A thread that hands over items. Dropping this tells it to stop, and does not wait for it.
pub struct Worker<T> {
    /// `Ok(None)` says that the work is done. A thread that panics just hangs up.
    items: Receiver<Result<Option<T>>>,
    cancel: Cancel,
}

impl<T: Send + 'static> Worker<T> {
    /// `work` gets ahead of the backend by at most `depth` items.
    pub fn start(
        depth: usize,
        work: impl FnOnce(&(dyn Fn(T) -> Result<()> + Sync), &Cancel) -> Result<()> + Send + 'static,
    ) -> Result<Self> {
        static AT_EXIT: Once = Once::new();
        // SAFETY: registers a function that needs no argument.
        AT_EXIT.call_once(|| unsafe { pg_sys::before_shmem_exit(Some(stop_all), 0.into()) });
        let (sender, items) = sync_channel(depth);
        let cancel = Cancel::default();
        let theirs = cancel.clone();
        let body = move || {
            // Nobody listens only once the worker has been dropped, and so canceled.
            let hand_over = |item| sender.send(Ok(Some(item))).or_else(|_| theirs.check());
            drop(sender.send(work(&hand_over, &theirs).map(|()| None)));
        };
        let thread = without_signals(|| thread::Builder::new().name("pg_etl".into()).stack_size(8 << 20).spawn(body));
        let thread = thread.map_err(|e| Fault::Postgres(*b"53000").error(format!("could not start a thread: {e}")))?;
        let mut started = STARTED.lock().expect("only the backend's thread comes here");
        started.retain(|(_, thread)| !thread.is_finished());
        started.push((cancel.clone(), thread));
        Ok(Self { items, cancel })
    }

    /// Not to be called again after `None` or an error.
    pub fn next(&self) -> Result<Option<T>> {
        loop {
            check_for_interrupts();
            let chores = mem::take(&mut *CHORES.lock().expect("held only to add or take"));
            chores.into_iter().for_each(|chore| chore());
            match self.items.recv_timeout(SLICE) {
                Ok(item) => return item,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    return Err(Fault::Postgres(*b"XX000")
                        .error("fault in pg_etl itself: a thread panicked")
                        .hint("See the server's log."));
                }
            }
        }
    }
}

impl<T> Drop for Worker<T> {
    fn drop(&mut self) {
        self.cancel.cancel();
    }
}

/// Does `work` on a thread, so that the backend can be canceled while it waits.
pub fn offload<T: Send + 'static>(work: impl FnOnce(&Cancel) -> Result<T> + Send + 'static) -> Result<T> {
    let worker = Worker::start(1, |hand_over, cancel| hand_over(work(cancel)?))?;
    Ok(worker.next()?.expect("one item"))
}

/// A thread starts with the signal mask of the one that made it.
fn without_signals<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the sets are plain data, filled in before they are read.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let result = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        result
    }
}

/// A terminated backend exits without unwinding. A thread that still used OpenSSL while that is torn down could crash
/// the process, and with it the cluster.
extern "C-unwind" fn stop_all(code: i32, _: pg_sys::Datum) {
    let Ok(started) = STARTED.try_lock() else { return };
    started.iter().for_each(|(cancel, _)| cancel.cancel());
    let began = Instant::now();
    while started.iter().any(|(_, thread)| !thread.is_finished()) && began.elapsed() < 10 * SLICE {
        thread::sleep(Duration::from_millis(1));
    }
    if started.iter().any(|(_, thread)| !thread.is_finished()) {
        EXIT_CODE.store(code, Ordering::Relaxed);
        // SAFETY: registers a function that needs no argument. The last one to be registered is the first to run.
        unsafe { libc::atexit(skip_teardown) };
    }
}

static EXIT_CODE: AtomicI32 = AtomicI32::new(0);

/// Runs once PostgreSQL has cleaned up, and ends the process before any library does.
extern "C" fn skip_teardown() {
    // SAFETY: needs nothing.
    unsafe { libc::_exit(EXIT_CODE.load(Ordering::Relaxed)) }
}
