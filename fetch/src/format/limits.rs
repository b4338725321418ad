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

const NAME_BYTES: usize = 4 << 10;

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

    /// Names are kept for as long as the file is read, and copied often.
    pub(super) fn may_name(&self, name: &str) -> crate::Result<()> {
        if name.len() <= NAME_BYTES {
            return Ok(());
        }
        Err(Fault::TooLarge
            .error(format!("a column name in file \"{}\" is longer than {}", self.name, size(NAME_BYTES as u64)))
            .detail(format!("It starts: {}", super::excerpt(name)))
            .hint("Check that the file has a header, and is of the format that its name says."))
    }

    pub(super) fn too_deep(&self) -> Error {
        Fault::TooLarge
            .error(format!("file \"{}\" nests values more than {} deep", self.name, self.limits.json_depth))
            .hint("Raise etl.max_json_depth.")
    }

    pub(super) fn may_inflate(&self, bytes: u64) -> crate::Result<()> {
        if bytes > self.limits.inflated_bytes { Err(self.inflates_too_far()) } else { Ok(()) }
    }

    pub(super) fn inflates_too_far(&self) -> Error {
        Fault::TooLarge
            .error(format!("file \"{}\" unpacks to more than {}", self.name, size(self.limits.inflated_bytes)))
            .detail("A workbook, a packed Parquet file and a Parquet row group must each fit in that.")
            .hint("Save it as CSV or in smaller parts, or raise etl.max_inflated_size.")
    }

    pub(super) fn too_many_columns(&self) -> Error {
        Fault::TooLarge
            .error(format!("file \"{}\" has more than {} columns", self.name, self.limits.columns))
            .hint("Check the file's format, or raise etl.max_columns. A table can have 1600 columns.")
    }
}
