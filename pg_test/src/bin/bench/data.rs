//! The benchmark's files: generated once, kept beside the build, and linked to where the server can read them.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use chrono::Datelike;
use pg_test::{Folder, Rng, built};

use crate::shape::{Lead, Shape};

#[derive(Clone, Copy, Debug, Hash)]
pub enum Content {
    /// Every lead, in random key order.
    First,
    /// The same, with 1% changed and 0.5% new.
    Again,
    /// Only changed and new leads: 15,000, or 1.5% of a table of under 1,000,000.
    Delta,
    /// Every lead, changed this many times.
    Changed(u64),
    /// The leads of 2021, which are a third, with 1% changed.
    Year,
}

#[derive(Clone, Copy, Debug, Hash, PartialEq)]
pub enum Style {
    Csv,
    /// Semicolons, decimal commas and day-first dates.
    Messy,
    JsonLines,
}

pub struct Data {
    pub shape: Shape,
    pub rows: u64,
}

impl Data {
    fn leads(&self, content: Content) -> Vec<Lead> {
        let rows = self.rows;
        let mut ids: Vec<u64> = (1..=rows).collect();
        if !self.shape.sorted {
            let is_in_new_order = self.shape.name == "shuffled" && !matches!(content, Content::First);
            Rng::with_seed(1 + u64::from(is_in_new_order)).shuffle(&mut ids);
        }
        let (one_in, new) = match content {
            Content::Again => (100, rows / 200),
            Content::Delta => (100.max(rows / 10_000), 5_000.min(rows / 200)),
            _ => (100, 0),
        };
        let stored = ids.into_iter().filter_map(|id| {
            let lead = Lead::new(id, u64::from(id % one_in == 0));
            match content {
                Content::First => Some(Lead::new(id, 0)),
                Content::Changed(version) => Some(Lead::new(id, version)),
                Content::Again => Some(lead),
                Content::Delta => (lead.version == 1).then_some(lead),
                Content::Year => (lead.signup_date().year() == 2021).then_some(lead),
            }
        });
        stored.chain((rows + 1..=rows + new).map(|id| Lead::new(id, 0))).collect()
    }

    fn write(&self, path: &Path, style: Style, leads: impl IntoIterator<Item = Lead>) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 20, File::create(path)?);
        let columns = &self.shape.columns;
        let delimiter = if style == Style::Messy { ";" } else { "," };
        if style != Style::JsonLines {
            writeln!(out, "{}", columns.iter().map(|c| c.name.as_str()).collect::<Vec<_>>().join(delimiter))?;
        }
        let mut value = String::new();
        for mut lead in leads {
            for (i, column) in columns.iter().enumerate() {
                value.clear();
                (column.generate)(&mut lead, &mut value).expect("a string takes any text");
                if i > 0 {
                    out.write_all(delimiter.as_bytes())?;
                }
                let number = column.sql_type.starts_with("numeric");
                if style == Style::JsonLines {
                    write!(out, "{}\"{}\":", if i == 0 { "{" } else { "" }, column.name)?;
                    match column.sql_type {
                        _ if value.is_empty() => write!(out, "null"),
                        "text" | "uuid" | "date" | "timestamptz" => write!(out, "\"{}\"", value.replace('"', "\\\"")),
                        _ => write!(out, "{value}"),
                    }
                } else if style == Style::Messy && number {
                    write!(out, "{}", value.replace('.', ","))
                } else if style == Style::Messy && column.sql_type == "date" {
                    write!(out, "{}/{}/{}", &value[8..], &value[5..7], &value[..4])
                } else if value.contains('"') || value.contains(delimiter) {
                    write!(out, "\"{}\"", value.replace('"', "\"\""))
                } else {
                    out.write_all(value.as_bytes())
                }?;
            }
            out.write_all(if style == Style::JsonLines { b"}\n" } else { b"\n" })?;
        }
        out.flush()?;
        fs::set_permissions(path, Permissions::from_mode(0o644))
    }

    /// The kept file or folder for `what`, which `make` writes if need be. A changed generator gives new names.
    pub fn kept(&self, what: impl Hash, make: impl FnOnce(&Path) -> io::Result<()>) -> PathBuf {
        let mut hasher = DefaultHasher::new();
        (include_str!("data.rs"), include_str!("shape.rs"), what).hash(&mut hasher);
        let path = built("bench-data").join(format!("{}-{}-{:x}", self.shape.name, self.rows, hasher.finish()));
        if !path.exists() {
            let unfinished = path.with_extension(std::process::id().to_string());
            fs::create_dir_all(built("bench-data")).unwrap();
            make(&unfinished).and_then(|()| fs::rename(&unfinished, &path)).expect("the data can be written");
        }
        path
    }

    pub fn file(&self, content: Content, style: Style) -> PathBuf {
        self.kept((content, style), |path| self.write(path, style, self.leads(content)))
    }

    /// Fills `folder` with `count` CSV files of `each` leads, and returns their paths.
    pub fn many(&self, folder: &Folder, count: u64, each: u64) -> Vec<String> {
        let name = |i| format!("leads_{i:06}.csv");
        let kept = self.kept((count, each), |path| {
            fs::create_dir(path)?;
            let mut ids: Vec<u64> = (1..=count * each).collect();
            Rng::with_seed(1).shuffle(&mut ids);
            ids.chunks(each as usize).zip(0..).try_for_each(|(ids, i)| {
                self.write(&path.join(name(i)), Style::Csv, ids.iter().map(|&id| Lead::new(id, 0)))
            })
        });
        (0..count).map(|i| place(&kept.join(name(i)), folder, &name(i))).collect()
    }
}

/// Puts a kept file into `folder`, in place of any of that name, and returns its path there.
pub fn place(kept: &Path, folder: &Folder, name: &str) -> String {
    let path = folder.path(name);
    if Path::new(&path).exists() {
        folder.remove(name);
    }
    fs::hard_link(kept, &path).or_else(|_| fs::copy(kept, &path).map(drop)).expect("the file can be placed");
    path
}
