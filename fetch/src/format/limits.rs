//! The limits on what a file may hold, and the refusal for each.

use super::Decoding;
use crate::{Error, Fault};

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `etl.max_row_size`, which bounds a field too.
    pub row_bytes: usize,
    /// `etl.max_columns`
    pub columns: usize,
    /// `etl.max_json_depth`
    pub json_depth: usize,
    /// `etl.max_inflated_size`: what must be unpacked into memory at once.
    pub inflated_bytes: u64,
}

impl Limits {
    pub const DEFAULT: Limits = Limits { row_bytes: 64 << 20, columns: 1600, json_depth: 200, inflated_bytes: 1 << 30 };

    /// Whatever the setting, the text of a batch must stay within reach of 32-bit offsets.
    pub(super) fn row(&self) -> usize {
        self.row_bytes.min(1 << 30)
    }
}

fn size(bytes: u64) -> String {
    let units = [(30, "GB"), (20, "MB"), (10, "kB")];
    let (shift, unit) = units.into_iter().find(|(shift, _)| bytes.trailing_zeros() >= *shift).unwrap_or((0, " bytes"));
    format!("{}{unit}", bytes >> shift)
}

impl Decoding<'_> {
    pub(super) fn row_too_large(&self, line: u64) -> Error {
        Fault::TooLarge
            .error(format!("a row of file \"{}\" is larger than {}", self.name, size(self.limits.row() as u64)))
            .detail(format!("{} starts it.", self.at(line)))
            .hint("Look there for a quote or bracket that is never closed, or raise etl.max_row_size.")
    }

    pub(super) fn too_many_columns(&self) -> Error {
        Fault::TooLarge
            .error(format!("file \"{}\" has more than {} columns", self.name, self.limits.columns))
            .hint("Check the file's format, or raise etl.max_columns. A table can have 1600 columns.")
    }
}
