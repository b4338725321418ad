//! Reads a file as a load into a new table would, and shows the result as text.

use std::io::Cursor;

use etl_fetch::Error;
use etl_fetch::format::{BadRecord, Decoding, Format, Limits, decode};
use etl_fetch::names::snake_case;
use etl_fetch::value::{Misfit, Profile, Type, Value, read_strict};
use serde_json::{Value as Json, json};

pub struct File {
    name: String,
    bytes: Vec<u8>,
    format: Option<Format>,
    expected: Vec<String>,
    limits: Limits,
}

#[derive(Debug)]
pub struct Table {
    /// Such as `id:Integer|name:Text`.
    pub columns: String,
    /// The values of each row, joined by `|`.
    pub rows: Vec<String>,
    pub lines: Vec<u64>,
    pub bad: Vec<BadRecord>,
}

pub fn file(name: &str, bytes: impl AsRef<[u8]>) -> File {
    File { name: name.into(), bytes: bytes.as_ref().into(), format: None, expected: vec![], limits: Limits::DEFAULT }
}

pub fn csv(text: impl AsRef<[u8]>) -> File {
    file("t.csv", text)
}

pub fn bytes_of(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn fixture(name: &str) -> File {
    file(name, bytes_of(name))
}

pub fn show(value: Value) -> String {
    let stamp =
        |micros: i64| chrono::DateTime::from_timestamp_micros(micros + 946_684_800_000_000).unwrap().naive_utc();
    match value {
        Value::Null => "NULL".into(),
        Value::Bool(value) => value.to_string(),
        Value::Integer(value) => value.to_string(),
        Value::Numeric(number) => {
            let (sign, point) =
                (if number.negative { "-" } else { "" }, if number.fraction.is_empty() { "" } else { "." });
            format!("{sign}{:0>1}{point}{}", number.whole, number.fraction)
        }
        Value::Date(days) => stamp(i64::from(days) * 86_400_000_000).date().to_string(),
        Value::Time(micros) => stamp(micros).time().to_string(),
        Value::Timestamp { micros, offset: None } => stamp(micros).to_string(),
        Value::Timestamp { micros, offset: Some(east) } => format!("{}Z", stamp(micros - i64::from(east) * 1_000_000)),
        Value::Uuid(bytes) => uuid::Uuid::from_bytes(bytes).to_string(),
        Value::Text(text) => text.into(),
        Value::Float(text) | Value::Input(text) => text.into(),
    }
}

impl File {
    pub fn format(self, name: &str, mut options: Json) -> File {
        options["format"] = json!(name);
        File { format: Some(serde_json::from_value(options).unwrap()), ..self }
    }

    pub fn with(self, csv_options: Json) -> File {
        self.format("csv", csv_options)
    }

    pub fn expecting(self, columns: &[&str]) -> File {
        File { expected: columns.iter().map(|name| name.to_string()).collect(), ..self }
    }

    pub fn within(self, limits: Limits) -> File {
        File { limits, ..self }
    }

    fn try_read(&self) -> Result<Table, Error> {
        let how =
            Decoding { name: &self.name, format: self.format.as_ref(), limits: self.limits, expected: &self.expected };
        let mut batches = Vec::new();
        decode(&mut Cursor::new(&self.bytes), &how, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        let names = batches.last().map(|batch| batch.columns.to_vec()).unwrap_or_default();
        let lines: Vec<u64> = batches.iter().flat_map(|batch| batch.lines.clone()).collect();
        let (mut columns, mut rows) = (Vec::new(), vec![Vec::new(); lines.len()]);
        for (column, name) in names.iter().enumerate() {
            let cells = batches.iter().flat_map(|batch| {
                (0..batch.rows()).map(move |row| (column < batch.columns.len()).then(|| batch.cell(row, column)))
            });
            let mut profile = Profile::new(&self.format.as_ref().map(Format::spelling).unwrap_or_default());
            cells.clone().flatten().for_each(|cell| profile.observe(cell));
            let (found, spelling) = (profile.narrowest().unwrap_or(Type::Text), profile.spelling());
            columns.push(format!("{}:{found:?}", snake_case(name)));
            for (row, cell) in rows.iter_mut().zip(cells) {
                row.push(match cell.map_or(Ok(Value::Null), |cell| read_strict(cell, found, &spelling)) {
                    Ok(value) => show(value),
                    Err(Misfit::Invalid(reason)) => format!("<{reason}>"),
                    Err(Misfit::Unsettled(doubt)) => {
                        return Err(etl_fetch::Fault::Ambiguous.error(doubt.message(name)).hint(doubt.hint()));
                    }
                });
            }
        }
        let rows = rows.iter().map(|row| row.join("|")).collect();
        Ok(Table {
            columns: columns.join("|"),
            rows,
            lines,
            bad: batches.into_iter().flat_map(|batch| batch.bad).collect(),
        })
    }

    #[track_caller]
    pub fn read(&self) -> Table {
        match self.try_read() {
            Ok(table) => table,
            Err(error) => panic!("{error}"),
        }
    }

    /// Asserts the whole result.
    #[track_caller]
    pub fn gives(&self, columns: &str, rows: &[&str]) {
        let table = self.read();
        assert!(table.bad.is_empty(), "{}", table.bad[0].error);
        assert_eq!(table.columns, columns, "{}", String::from_utf8_lossy(&self.bytes[..self.bytes.len().min(300)]));
        assert_eq!(table.rows, rows);
    }

    #[track_caller]
    pub fn gives_the_leads(&self) {
        self.gives(
            "id:Integer|name:Text|zip:Text|country:Text|score:Integer|revenue:Numeric|is_active:Bool|signup_date:Date|\
             updated_at:Timestamp|notes:Text",
            &[
                "1|Chloé Müller|00501|NA|87|1234.56|true|2025-03-25|2025-03-25 14:30:00|Acme, Inc.",
                "2|李明|10001|CN|-4|0.05|false|2025-04-05|2025-04-05 00:00:00|said \"yes\"; twice",
                "3|Bob O'Neil|02134|US|1200|-98765.43|true|2024-02-29|2024-12-31 23:59:59|two\nlines",
                "4|Anna Nowak|94105|PL|NULL|1000000.25|NULL|1999-12-31|2025-01-02 03:04:05|NULL",
                "5|Farid Haddad|60601|NO|0|NULL|false|NULL|NULL|5\" nail | tab",
            ],
        );
    }

    /// Asserts the SQLSTATE of the file's error, or else of its first bad record, and words in it.
    #[track_caller]
    pub fn fails(&self, sqlstate: &str, words: &[&str]) {
        let error = match self.try_read() {
            Ok(table) if table.bad.is_empty() => panic!("it gave {table:?}"),
            Ok(table) => table.bad[0].error.clone(),
            Err(error) => error,
        };
        assert_eq!(str::from_utf8(&error.fault.sqlstate()), Ok(sqlstate), "{error}");
        assert!(words.iter().all(|word| error.to_string().contains(word)), "{error}\nlacks one of {words:?}");
    }
}
