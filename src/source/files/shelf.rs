//! What a backfill carries from one window to the next, so that a file which serves many is fetched and parsed once.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use etl_fetch::Result;
use etl_fetch::store::Entry;

use super::listing::{Found, Listing};
use super::parsed::Parsed;
use crate::pg::TempFile;
use crate::spec::Spec;

pub struct Shelf {
    /// The start of each window, and the end of the last.
    pub(super) bounds: Vec<String>,
    /// The source and options that the rest was made under.
    definition: RefCell<String>,
    /// The files that the last window downloaded, by path.
    copies: RefCell<HashMap<String, (Entry, Rc<TempFile>)>>,
    /// The pipeline's own copy, for import => 'once'.
    kept: RefCell<Option<Vec<Found>>>,
    pub(super) parsed: RefCell<Option<Parsed>>,
}

impl Shelf {
    pub fn new(bounds: Vec<String>) -> Self {
        let (definition, copies, kept, parsed) = Default::default();
        Self { bounds, definition, copies, kept, parsed }
    }

    /// The pipeline may be altered between two windows.
    pub(super) fn begin_window(&self, spec: &Spec) {
        let now = serde_json::to_string(&(&spec.source, &spec.options)).expect("plain data");
        if self.definition.replace(now.clone()) != now {
            drop((self.copies.take(), self.kept.take(), self.parsed.take()));
        }
    }

    /// Gives the file its copy, unless the store's listing says that it has changed.
    pub(super) fn lend(&self, file: &mut Found) -> bool {
        let copies = self.copies.borrow();
        let is_same = |(entry, _): &&(Entry, _)| file.entry.modified.is_none() || file.entry.tag == entry.tag;
        let Some((entry, copy)) = copies.get(&file.entry.path).filter(is_same) else { return false };
        file.set_copy(entry.clone(), copy.clone());
        true
    }

    pub(super) fn keep_copies(&self, listing: &Listing) {
        let copy = |file: &Found| Some((file.entry.path.clone(), (file.entry.clone(), file.copy.clone()?)));
        self.copies.replace(listing.files.iter().filter_map(copy).collect());
    }

    pub(super) fn kept(&self, restore: impl FnOnce() -> Result<Option<Listing>>) -> Result<Option<Listing>> {
        if self.kept.borrow().is_none() {
            self.kept.replace(restore()?.map(|listing| listing.files));
        }
        Ok(self.kept.borrow().clone().map(Listing::of))
    }
}
