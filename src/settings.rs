//! The `etl.*` settings.

use std::time::Duration;

use chrono::TimeDelta;
use etl_fetch::format::Limits;
use pgrx::{GucContext, GucFlags, GucRegistry, GucSetting};

type Int = GucSetting<i32>;

static FAST_PATHS: GucSetting<bool> = GucSetting::<bool>::new(true);
static USE_PROXY: GucSetting<bool> = GucSetting::<bool>::new(false);
static NETWORK_TIMEOUT: Int = Int::new(120_000);
static PARALLEL_DOWNLOADS: Int = Int::new(16);
static MAX_ROW_SIZE: Int = Int::new((Limits::DEFAULT.row_bytes >> 10) as i32);
static MAX_COLUMNS: Int = Int::new(Limits::DEFAULT.columns as i32);
static MAX_JSON_DEPTH: Int = Int::new(Limits::DEFAULT.json_depth as i32);
static MAX_INFLATED_SIZE: Int = Int::new((Limits::DEFAULT.inflated_bytes >> 10) as i32);
static KEEP_RUNS: Int = Int::new(1000);
static RETRIES: Int = Int::new(3);
static RETRY_DELAY: Int = Int::new(30_000);
static MAX_SCHEDULED_RUNS: Int = Int::new(8);

pub fn define() {
    use GucContext::{Suset, Userset};
    let plain = GucFlags::empty();
    let about = c"Takes the shortcuts that make a run fast. The result is the same without them.";
    GucRegistry::define_bool_guc(c"etl.fast_paths", about, c"", &FAST_PATHS, Userset, plain);
    let about = c"Sends HTTP requests through the proxy that the server's environment names.";
    GucRegistry::define_bool_guc(c"etl.use_proxy", about, c"", &USE_PROXY, Suset, plain);
    for (name, about, setting, most, context, unit) in [
        (
            c"etl.network_timeout",
            c"How long a source may stay silent.",
            &NETWORK_TIMEOUT,
            i32::MAX,
            Userset,
            GucFlags::UNIT_MS,
        ),
        (
            c"etl.max_row_size",
            c"The largest row or field of a file.",
            &MAX_ROW_SIZE,
            256 << 10,
            Suset,
            GucFlags::UNIT_KB,
        ),
        (c"etl.parallel_downloads", c"The most files fetched at a time.", &PARALLEL_DOWNLOADS, 16, Userset, plain),
        (c"etl.max_columns", c"The most columns of a file.", &MAX_COLUMNS, 100_000, Suset, plain),
        (c"etl.max_json_depth", c"The deepest nesting of JSON.", &MAX_JSON_DEPTH, 1000, Suset, plain),
        (
            c"etl.max_inflated_size",
            c"The most that a file which cannot stream may unpack to.",
            &MAX_INFLATED_SIZE,
            i32::MAX,
            Suset,
            GucFlags::UNIT_KB,
        ),
    ] {
        GucRegistry::define_int_guc(name, about, c"", setting, 1, most, context, unit);
    }
    for (name, about, setting, least, most, context, unit) in [
        (
            c"etl.keep_runs",
            c"How many runs of each pipeline are kept. 0 keeps all.",
            &KEEP_RUNS,
            0,
            i32::MAX,
            Suset,
            plain,
        ),
        (c"etl.retries", c"How often a scheduled run is tried again.", &RETRIES, 0, 100, Userset, plain),
        (
            c"etl.retry_delay",
            c"The wait before the first retry.",
            &RETRY_DELAY,
            0,
            86_400_000,
            Userset,
            GucFlags::UNIT_MS,
        ),
        (
            c"etl.max_scheduled_runs",
            c"The most runs of a scheduler at once.",
            &MAX_SCHEDULED_RUNS,
            1,
            1000,
            Suset,
            plain,
        ),
    ] {
        GucRegistry::define_int_guc(name, about, c"", setting, least, most, context, unit);
    }
}

pub fn fast_paths() -> bool {
    FAST_PATHS.get()
}

pub fn use_proxy() -> bool {
    USE_PROXY.get()
}

pub fn network_timeout() -> Duration {
    Duration::from_millis(NETWORK_TIMEOUT.get() as u64)
}

pub fn parallel_downloads() -> usize {
    PARALLEL_DOWNLOADS.get() as usize
}

pub fn limits() -> Limits {
    Limits {
        row_bytes: (MAX_ROW_SIZE.get() as usize) << 10,
        columns: MAX_COLUMNS.get() as usize,
        json_depth: MAX_JSON_DEPTH.get() as usize,
        inflated_bytes: (MAX_INFLATED_SIZE.get() as u64) << 10,
    }
}

pub fn keep_runs() -> u32 {
    KEEP_RUNS.get() as u32
}

pub fn retries() -> u32 {
    RETRIES.get() as u32
}

pub fn retry_delay() -> TimeDelta {
    TimeDelta::milliseconds(RETRY_DELAY.get().into())
}

/// Leaves a worker each to pg_cron, to logical replication's launcher, and to the recording of a failure.
pub fn max_scheduled_runs() -> usize {
    (MAX_SCHEDULED_RUNS.get() as usize).min(crate::pg::max_worker_processes().saturating_sub(3)).max(1)
}
