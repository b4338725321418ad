//! One statement in a transaction of its own, which outlives a rollback of the caller's.

use std::ffi::{CStr, c_char};
use std::time::Duration;
use std::{ptr, slice};

use pgrx::pg_guard;
use pgrx::pg_sys::{self, Oid};

use super::{sql, with_settings};

/// Runs `statement`, with `argument` as `$1`, in a short-lived background worker with the extension's rights, and waits
/// for it to end. Gives whether it committed.
pub fn run_detached(statement: &'static str, argument: &str) -> bool {
    // SAFETY: reads a variable.
    let job = serde_json::to_vec(&(unsafe { pg_sys::MyDatabaseId }.to_u32(), statement, argument)).expect("plain data");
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
    // SAFETY: the segment has one byte for the outcome, and then the job. It stays attached until the worker has
    // ended, since interrupts are held.
    unsafe {
        let segment = pg_sys::dsm_create(1 + job.len(), 0);
        let outcome = pg_sys::dsm_segment_address(segment).cast::<u8>();
        outcome.write(0);
        outcome.add(1).copy_from_nonoverlapping(job.as_ptr(), job.len());
        worker.bgw_main_arg = (job.len() << 32 | pg_sys::dsm_segment_handle(segment) as usize).into();
        worker.bgw_notify_pid = pg_sys::MyProcPid;
        pg_sys::InterruptHoldoffCount += 1;
        let mut handle = ptr::null_mut();
        // Every slot for a worker may be taken, by parallel queries or by other failures.
        for _ in 0..250 {
            if pg_sys::RegisterDynamicBackgroundWorker(&mut worker, &mut handle) {
                pg_sys::WaitForBackgroundWorkerShutdown(handle);
                break;
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        pg_sys::InterruptHoldoffCount -= 1;
        let committed = outcome.read_volatile() == 1;
        pg_sys::dsm_detach(segment);
        committed
    }
}

fn fill(field: &mut [c_char], text: &CStr) {
    field.iter_mut().zip(text.to_bytes()).for_each(|(to, &byte)| *to = byte as c_char);
}

#[pg_guard]
#[unsafe(no_mangle)]
extern "C-unwind" fn etl_detached_main(argument: pg_sys::Datum) {
    // SAFETY: the life of a background worker. The segment is laid out by `run_detached`.
    unsafe {
        pg_sys::BackgroundWorkerUnblockSignals();
        let segment = pg_sys::dsm_attach(argument.value() as u32);
        if segment.is_null() {
            return;
        }
        let outcome = pg_sys::dsm_segment_address(segment).cast::<u8>();
        let job = slice::from_raw_parts(outcome.add(1), argument.value() >> 32);
        let (database, statement, argument): (u32, String, String) = serde_json::from_slice(job).expect("our own job");
        pg_sys::BackgroundWorkerInitializeConnectionByOid(database.into(), Oid::INVALID, 0);
        pg_sys::SetCurrentStatementStartTimestamp();
        (pg_sys::DefaultXactIsoLevel, pg_sys::DefaultXactReadOnly) = (pg_sys::XACT_READ_COMMITTED as i32, false);
        pg_sys::StartTransactionCommand();
        pg_sys::PushActiveSnapshot(pg_sys::GetTransactionSnapshot());
        // The caller waits for us where no deadlock can be seen, and may hold a lock that we need.
        with_settings(&[(c"lock_timeout", "5s")], || sql(statement).privileged().arg(argument).run());
        pg_sys::PopActiveSnapshot();
        // Nor may a synchronous standby that is down keep it waiting.
        pg_sys::synchronous_commit =
            pg_sys::synchronous_commit.min(pg_sys::SyncCommitLevel::SYNCHRONOUS_COMMIT_LOCAL_FLUSH as i32);
        pg_sys::CommitTransactionCommand();
        outcome.write_volatile(1);
    }
}
