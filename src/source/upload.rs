//! Files that a client sends over its connection. They last until the end of its transaction, and a run with another
//! role's rights does not see them.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use etl_fetch::{Fault, Result};
use pgrx::pg_sys::Oid;

use crate::pg::{self, TempFile};

const SCHEME: &str = "upload:";

struct Upload {
    file: Rc<TempFile>,
    /// More bytes under the same name then start a new file.
    was_read: bool,
}

thread_local! {
    static UPLOADS: RefCell<HashMap<(Oid, String), Upload>> = RefCell::default();
}

fn key(name: &str) -> (Oid, String) {
    (pg::current_role(), name.into())
}

pub fn name_in(location: &str) -> Option<&str> {
    location.strip_prefix(SCHEME)
}

/// Gives the file's location.
pub fn append(name: &str, bytes: &[u8]) -> Result<String> {
    // Taken out first, so that a failed write leaves no file with a hole.
    let open = UPLOADS.with_borrow_mut(|uploads| uploads.remove(&key(name))).filter(|upload| !upload.was_read);
    let mut file = open.and_then(|upload| Rc::into_inner(upload.file)).unwrap_or_else(TempFile::new);
    file.append(bytes)?;
    UPLOADS.with_borrow_mut(|uploads| uploads.insert(key(name), Upload { file: file.into(), was_read: false }));
    Ok(format!("{SCHEME}{name}"))
}

pub fn open(name: &str) -> Result<Rc<TempFile>> {
    UPLOADS.with_borrow_mut(|uploads| {
        let missing = || {
            Fault::SourceMissing
                .error(format!("no file \"{name}\" was uploaded"))
                .hint("Call etl.upload in the same transaction.")
        };
        let upload = uploads.get_mut(&key(name)).ok_or_else(missing)?;
        upload.was_read = true;
        Ok(upload.file.clone())
    })
}

pub fn discard_all() {
    // The variable may be gone already when an exiting backend aborts its transaction.
    drop(UPLOADS.try_with(RefCell::take));
}
