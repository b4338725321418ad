//! The SQL that an expert writes by hand: the baselines.

use crate::shape::Shape;

impl Shape {
    fn list(&self, with_key: bool, each: impl Fn(&str) -> String) -> String {
        let names = self.columns.iter().map(|c| c.name.as_str());
        names.filter(|name| with_key || !self.key.contains(name)).map(each).collect::<Vec<_>>().join(", ")
    }

    fn differs(&self, new: &str) -> String {
        let values = |row: &str| self.list(false, |c| format!("{row}.{c}"));
        format!("({}) IS DISTINCT FROM ({})", values("t"), values(new))
    }

    pub fn merge(&self, source: &str) -> String {
        format!(
            "MERGE INTO leads t USING {source} s ON {} WHEN MATCHED AND {} THEN UPDATE SET {} \
             WHEN NOT MATCHED THEN INSERT VALUES ({});",
            self.key.iter().map(|c| format!("t.{c} = s.{c}")).collect::<Vec<_>>().join(" AND "),
            self.differs("s"),
            self.list(false, |c| format!("{c} = s.{c}")),
            self.list(true, |c| format!("s.{c}")),
        )
    }

    pub fn on_conflict(&self, source: &str) -> String {
        format!(
            "INSERT INTO leads AS t SELECT * FROM {source} s ON CONFLICT ({}) DO UPDATE SET {} WHERE {};",
            self.key_list(),
            self.list(false, |c| format!("{c} = excluded.{c}")),
            self.differs("excluded"),
        )
    }

    /// Both ways to upsert `source` into `leads`, by name.
    pub fn upserts(&self, source: &str) -> [(&'static str, String); 2] {
        [("MERGE", self.merge(source)), ("ON CONFLICT", self.on_conflict(source))]
    }

    pub fn create_stage(&self) -> String {
        format!("CREATE TEMP TABLE stage ({});", self.definition())
    }
}

pub fn copy(table: &str, path: &str) -> String {
    format!("COPY {table} FROM '{path}' (FORMAT csv, HEADER);")
}

/// Reads each line as one jsonb value: JSON never holds these two control characters raw.
pub fn copy_json_lines(path: &str) -> String {
    format!(
        "CREATE TEMP TABLE lines (line jsonb); COPY lines FROM '{path}' (FORMAT csv, QUOTE e'\\x01', DELIMITER e'\\x02');"
    )
}
