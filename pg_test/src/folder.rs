//! Files for the server to read.

use std::fmt;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chrono::{NaiveDate, NaiveDateTime};

/// A folder that goes with its cluster. It displays as its path.
pub struct Folder(PathBuf);

impl Folder {
    pub(crate) fn create(path: PathBuf) -> Folder {
        make_readable_folder(&path);
        Folder(path)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{self}/{name}")
    }

    /// Writes a file, and any folders in its name. Returns its path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path(name);
        make_readable_folder(Path::new(&path).parent().unwrap());
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
        path
    }

    /// Writes a file with a modified time, as [`Folder::touch`] takes it.
    pub fn write_at(&self, name: &str, time: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.write(name, content);
        self.touch(name, time);
        path
    }

    /// Sets a file's modified time, in UTC: `2025-08-01`, `2025-08-01 12:05` or `2025-08-01 12:05:30.25`.
    pub fn touch(&self, name: &str, time: &str) {
        let time = NaiveDateTime::parse_from_str(time, "%F %T%.f")
            .or_else(|_| NaiveDateTime::parse_from_str(time, "%F %R"))
            .or_else(|_| NaiveDate::parse_from_str(time, "%F").map(NaiveDateTime::from))
            .expect("a date, perhaps with a time");
        File::open(self.path(name)).unwrap().set_modified(SystemTime::from(time.and_utc())).unwrap();
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    pub fn remove(&self, name: &str) {
        fs::remove_file(self.path(name)).unwrap();
    }
}

/// The server may run as another user, so the umask must have no say.
fn make_readable_folder(path: &Path) {
    if !path.exists() {
        make_readable_folder(path.parent().unwrap());
        fs::create_dir(path).unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o755)).unwrap();
    }
}

impl fmt::Display for Folder {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.display().fmt(f)
    }
}
