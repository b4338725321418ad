//! Work in a background worker, whose transactions are its own: it outlives a rollback of the caller's, or runs beside it.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::Once;
use std::time::Duration;
use std::{ptr, slice};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};
use serde::{Deserialize, Serialize};

use super::{check_for_interrupts, database, sql, with_settings};
use crate::schedule::{self, Errand};

#[derive(Serialize, Deserialize)]
pub enum Job {
    /// Each with the argument as `$1` and the extension's rights, for as long as each gives a row.
    Statements(Vec<String>, String),
    Scheduled(Errand),
}

/// A worker that has been asked for. Dropping this does not stop one that has begun.
pub struct Detached {
    /// One byte for the outcome, and then the job.
    segment: *mut pg_sys::dsm_segment,
    handle: *mut pg_sys::BackgroundWorkerHandle,
}

impl Detached {
    /// `None` if every slot for a worker is taken. An invalid `login` is the bootstrap superuser.
    pub fn start(database: Oid, login: Oid, job: &Job) -> Option<Self> {
        let job = serde_json::to_vec(&(database.to_u32(), login.to_u32(), job)).expect("plain data");
        let mut worker = pg_sys::BackgroundWorker {
            bgw_flags: (pg_sys::BGWORKER_SHMEM_ACCESS | pg_sys::BGWORKER_BACKEND_DATABASE_CONNECTION) as i32,
            bgw_start_time: pg_sys::BgWorkerStartTime::BgWorkerStart_RecoveryFinished,
            bgw_restart_time: pg_sys::BGW_NEVER_RESTART,
            ..Default::default()
        };
        for field in [&mut worker.bgw_name[..], &mut worker.bgw_type, &mut worker.bgw_library_name] {
            fill(field, c"pg_etl");
        }
        fill(&mut worker.bgw_function_name, c"etl_detached_main");
        // SAFETY: the segment is as large as what is written. It and the handle belong to no transaction, and are freed
        // when this is dropped.
        unsafe {
            let segment = pg_sys::dsm_create(1 + job.len(), 0);
            pg_sys::dsm_pin_mapping(segment);
            let mut this = Self { segment, handle: ptr::null_mut() };
            let outcome = pg_sys::dsm_segment_address(segment).cast::<u8>();
            outcome.write(0);
            outcome.add(1).copy_from_nonoverlapping(job.as_ptr(), job.len());
            worker.bgw_main_arg = (job.len() << 32 | pg_sys::dsm_segment_handle(segment) as usize).into();
            worker.bgw_notify_pid = pg_sys::MyProcPid;
            let memory = pg_sys::MemoryContextSwitchTo(pg_sys::TopMemoryContext);
            let has_slot = pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut this.handle);
            pg_sys::MemoryContextSwitchTo(memory);
            has_slot.then_some(this)
        }
    }

    /// Once the worker has ended: whether it did its job.
    pub fn outcome(&self) -> Option<bool> {
        // SAFETY: both are live, and nothing writes the byte once the worker has stopped.
        unsafe {
            let has_ended =
                pg_sys::GetBackgroundWorkerPid(self.handle, &mut 0) == pg_sys::BgwHandleStatus::BGWH_STOPPED;
            has_ended.then(|| pg_sys::dsm_segment_address(self.segment).cast::<u8>().read_volatile() == 1)
        }
    }
}

impl Drop for Detached {
    fn drop(&mut self) {
        // SAFETY: both were made in `start`, and nothing else frees them.
        unsafe {
            pg_sys::dsm_detach(self.segment);
            if !self.handle.is_null() {
                pg_sys::pfree(self.handle.cast());
            }
        }
    }
}

/// Sleeps until one of this backend's workers starts or ends, or for `at_most`.
pub fn wait_for_workers(at_most: Duration) {
    let events = pg_sys::WL_LATCH_SET | pg_sys::WL_TIMEOUT | pg_sys::WL_EXIT_ON_PM_DEATH;
    // SAFETY: the usual wait on the backend's own latch.
    unsafe {
        pg_sys::WaitLatch(pg_sys::MyLatch, events as i32, at_most.as_millis() as _, pg_sys::PG_WAIT_EXTENSION);
        pg_sys::ResetLatch(pg_sys::MyLatch);
    }
    check_for_interrupts();
}

/// Runs `statement`, with `argument` as `$1`, in a short-lived background worker with the extension's rights, and waits
/// for it to end. Gives whether it committed, and gave a row.
pub fn run_detached(statement: &'static str, argument: &str) -> bool {
    run_detached_in(database(), &[statement], argument)
}

/// As `run_detached`. It stops at a statement that gives no row.
pub fn run_detached_in(database: Oid, statements: &[&'static str], argument: &str) -> bool {
    let job = Job::Statements(statements.iter().map(|&statement| statement.into()).collect(), argument.into());
    // Every slot for a worker may be taken, by parallel queries or by other failures.
    for _ in 0..250 {
        if let Some(worker) = Detached::start(database, Oid::INVALID, &job) {
            // SAFETY: the handle is live. Interrupts are held, so that a cancel does not lose the job.
            unsafe {
                pg_sys::InterruptHoldoffCount += 1;
                pg_sys::WaitForBackgroundWorkerShutdown(worker.handle);
                pg_sys::InterruptHoldoffCount -= 1;
            }
            return worker.outcome() == Some(true);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    false
}

thread_local! {
    static WILLS: RefCell<Vec<(&'static str, String)>> = RefCell::default();
}

/// A statement for `run_detached`, should the backend be terminated while this lives.
pub struct Will(());

impl Will {
    pub fn new(statement: &'static str, argument: String) -> Self {
        static AT_EXIT: Once = Once::new();
        // SAFETY: registers a function that needs no argument. It runs before those that shut the backend down.
        AT_EXIT.call_once(|| unsafe { pg_sys::before_shmem_exit(Some(execute_wills), 0.into()) });
        WILLS.with_borrow_mut(|wills| wills.push((statement, argument)));
        Self(())
    }
}

impl Drop for Will {
    fn drop(&mut self) {
        WILLS.with_borrow_mut(Vec::pop);
    }
}

#[pg_guard]
extern "C-unwind" fn execute_wills(_code: i32, _argument: pg_sys::Datum) {
    for (statement, argument) in WILLS.take() {
        run_detached(statement, &argument);
    }
}

/// For a background worker, which is in none otherwise. An error ends the worker.
pub fn transaction<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: the steps of a transaction in a background worker.
    unsafe {
        pg_sys::SetCurrentStatementStartTimestamp();
        (pg_sys::DefaultXactIsoLevel, pg_sys::DefaultXactReadOnly) = (pg_sys::XACT_READ_COMMITTED as i32, false);
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        let result = work();
        pg_sys::PopActiveSnapshot();
        pg_sys::CommitTransactionCommand();
        result
    }
}

fn fill(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
}

fn run_statements(statements: &[String], argument: &str) -> bool {
    // A synchronous standby that is down may not keep the caller waiting.
    // SAFETY: sets a variable.
    unsafe {
        pg_sys::synchronous_commit =
            pg_sys::synchronous_commit.min(pg_sys::SyncCommitLevel::SYNCHRONOUS_COMMIT_LOCAL_FLUSH as i32);
    }
    let run_all = || statements.iter().all(|statement| sql(statement).privileged().arg(argument).run() > 0);
    // The caller waits for us where no deadlock can be seen, and may hold a lock that we need.
    transaction(|| with_settings(&[(c"lock_timeout", "5s")], run_all))
}

unsafe extern "C" {
    /// A backend's handler of SIGTERM. That of a background worker exits on the spot, wherever it is.
    fn die(signal: c_int);
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn etl_detached_main(argument: pg_sys::Datum) {
    // SAFETY: the life of a background worker. The segment is laid out by `Detached::start`.
    unsafe {
        libc::signal(libc::SIGTERM, die as *const () as libc::sighandler_t);
        pg_sys::BackgroundWorkerUnblockSignals();
        let segment = pg_sys::dsm_attach(argument.value() as u32);
        if segment.is_null() {
            return;
        }
        let outcome = pg_sys::dsm_segment_address(segment).cast::<u8>();
        let job = slice::from_raw_parts(outcome.add(1), argument.value() >> 32);
        let (database, login, job): (u32, u32, Job) = serde_json::from_slice(job).expect("our own job");
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database.into(), login.into(), 0);
        outcome.write_volatile(u8::from(match job {
            Job::Statements(statements, argument) => run_statements(&statements, &argument),
            Job::Scheduled(errand) => {
                pg_sys::pgstat_report_activity(
                    pg_sys::BackendState::STATE_RUNNING,
                    c"a scheduled run of pg_etl".as_ptr(),
                );
                schedule::work(&errand)
            }
        }));
    }
}
