//! Between PostgreSQL's errors and ours.

use std::any::Any;
use std::borrow::Cow;
use std::cell::RefCell;
use std::ffi::CString;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use etl_fetch::{Error, Fault, Result};
use pgrx::pg_sys::{self, panic::CaughtError};

use super::value::{c_string, from_c_string, is_utf8_database};

/// What `Error` has no room for: context, schema, table, column, type and constraint.
type Fields = [Option<String>; 6];

thread_local! {
    /// The message and fields of the last error caught, to be given back if that error is raised again.
    static LAST_CAUGHT: RefCell<(String, Fields)> = RefCell::default();
}

/// Runs `work` in a subtransaction, which is rolled back if it returns or raises an error.
pub fn attempt<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    // SAFETY: the steps of a PL/pgSQL block with an exception handler.
    unsafe {
        let (memory, owner) = (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner);
        pg_sys::BeginInternalSubTransaction(ptr::null());
        pg_sys::CurrentMemoryContext = memory;
        let outcome = catch_unwind(AssertUnwindSafe(|| work().inspect(|_| pg_sys::ReleaseCurrentSubTransaction())));
        pg_sys::CurrentMemoryContext = memory;
        let outcome = outcome.unwrap_or_else(|panic| Err(caught(&*panic)));
        if outcome.is_err() {
            pg_sys::RollbackAndReleaseCurrentSubTransaction();
        }
        (pg_sys::CurrentMemoryContext, pg_sys::CurrentResourceOwner) = (memory, owner);
        outcome
    }
}

fn caught(panic: &(dyn Any + Send)) -> Error {
    if !matches!(panic.downcast_ref(), Some(CaughtError::PostgresError(_))) {
        let cause = panic.downcast_ref::<&str>().copied().or(panic.downcast_ref::<String>().map(String::as_str));
        return Fault::Postgres(*b"XX000").error(format!("fault in pg_etl itself: {}", cause.unwrap_or("a panic")));
    }
    // SAFETY: pgrx leaves such an error on PostgreSQL's stack. Its fields are C strings or null.
    unsafe {
        let copy = pg_sys::CopyErrorData();
        pg_sys::FlushErrorState();
        let e = &*copy;
        let code = std::array::from_fn(|i| ((e.sqlerrcode >> (6 * i)) & 0x3f) as u8 + b'0');
        let message = from_c_string(e.message).unwrap_or_default();
        let fields = [e.context, e.schema_name, e.table_name, e.column_name, e.datatype_name, e.constraint_name];
        LAST_CAUGHT.set((message.clone(), fields.map(|field| from_c_string(field))));
        let error = Error {
            fault: Fault::Postgres(code),
            message,
            detail: from_c_string(e.detail),
            hint: from_c_string(e.hint),
        };
        pg_sys::FreeErrorData(copy);
        error
    }
}

/// A message may quote what the database's encoding cannot hold.
pub fn storable(text: &str) -> Cow<'_, str> {
    match text.is_ascii() || is_utf8_database() || attempt(|| Ok(c_string(text))).is_ok() {
        true => text.into(),
        false => text.replace(|c: char| !c.is_ascii(), "?").into(),
    }
}

fn report(level: u32, error: &Error, fields: Fields) {
    let [message, detail, hint] =
        [Some(&error.message), error.detail.as_ref(), error.hint.as_ref()].map(|t| t.map(|t| c_string(&storable(t))));
    let fields = fields.map(|field| field.map(|field| c_string(&field)));
    let pointer = |text: &Option<CString>| text.as_ref().map_or(ptr::null_mut(), |text| text.as_ptr().cast_mut());
    let mut data = pg_sys::ErrorData {
        elevel: level as i32,
        filename: c"pg_etl".as_ptr(),
        sqlerrcode: error.fault.sqlstate().iter().rev().fold(0, |code, c| code << 6 | i32::from(c - b'0')),
        message: pointer(&message),
        detail: pointer(&detail),
        hint: pointer(&hint),
        context: pointer(&fields[0]),
        schema_name: pointer(&fields[1]),
        table_name: pointer(&fields[2]),
        column_name: pointer(&fields[3]),
        datatype_name: pointer(&fields[4]),
        constraint_name: pointer(&fields[5]),
        ..Default::default()
    };
    // SAFETY: the strings outlast the call, which copies them.
    unsafe { pg_sys::ThrowErrorData(&mut data) }
}

pub(super) fn raise(error: &Error) -> ! {
    let (message, mut fields) = LAST_CAUGHT.take();
    // The statement that we generated would bury the message. What lies above it, such as a trigger, is worth telling.
    fields[0] = fields[0]
        .as_deref()
        .and_then(|context| context.rsplit_once(super::sql::CONTEXT))
        .and_then(|(inner, _)| Some(inner.trim_end().to_owned()).filter(|inner| !inner.is_empty()));
    let same = matches!(error.fault, Fault::Postgres(_)) && message == error.message;
    report(pg_sys::PGERROR, error, if same { fields } else { Fields::default() });
    unreachable!("an error does not return")
}

pub fn notice(message: impl Into<String>) {
    report(pg_sys::NOTICE, &Fault::Postgres(*b"00000").error(message), Fields::default());
}

/// Reports an error as a warning.
pub fn warn(error: &Error) {
    report(pg_sys::WARNING, error, Fields::default());
}
