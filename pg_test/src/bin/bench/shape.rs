//! The tables that the benchmark loads, and the seeded values of their rows.

use std::fmt::{self, Write};

use chrono::{Days, NaiveDate, TimeDelta};
use pg_test::Rng;

/// One version of one lead. Its values depend on nothing else.
pub struct Lead {
    pub id: u64,
    pub version: u64,
    rng: Rng,
}

impl Lead {
    pub fn new(id: u64, version: u64) -> Lead {
        Lead { id, version, rng: Rng::with_seed(id) }
    }

    /// A day in 2020, 2021 or 2022.
    pub fn signup_date(&self) -> NaiveDate {
        NaiveDate::from_ymd_opt(2020, 1, 1).unwrap() + Days::new(Rng::with_seed(!self.id).u64(..1096))
    }

    fn pick(&mut self, words: &[&'static str]) -> &'static str {
        words[self.rng.usize(..words.len())]
    }

    fn prose(&mut self, words: usize, out: &mut String) -> fmt::Result {
        (0..words).try_for_each(|i| write!(out, "{}{}", if i == 0 { "" } else { " " }, self.pick(WORDS)))
    }
}

const FIRST: &[&str] = &["Ana", "Bruno", "Chloé", "Dmitri", "Emma", "Farid", "Grace", "Hiro", "Ines", "Jamal", "Kofi"];
const LAST: &[&str] = &["Silva", "Müller", "Okafor", "Nguyen", "Smith", "Rossi", "Kowalski", "Haddad", "O'Brien"];
const FIRMS: &[&str] = &["Acme", "Globex", "Initech", "Northwind", "Contoso", "Fabrikam", "Tailspin", "Litware"];
const FORMS: &[&str] = &[" Ltd", " GmbH", " Group", " Labs", " SA", " Corp", ", Inc.", " \"Plus\""];
const WORDS: &[&str] = &["call", "back", "asked", "for", "demo", "price", "next", "week", "sent", "offer", "met", "at"];

/// Writes a value as PostgreSQL would print it; nothing stands for NULL.
type Generate = fn(&mut Lead, &mut String) -> fmt::Result;

pub struct Column {
    pub name: String,
    pub sql_type: &'static str,
    pub generate: Generate,
}

fn column(name: &str, sql_type: &'static str, generate: Generate) -> Column {
    Column { name: name.into(), sql_type, generate }
}

fn leads() -> Vec<Column> {
    vec![
        column("id", "bigint", |l, out| write!(out, "{}", l.id)),
        column("name", "text", |l, out| write!(out, "{} {}", l.pick(FIRST), l.pick(LAST))),
        column("email", "text", |l, out| write!(out, "{}{}@{}.test", l.pick(WORDS), l.rng.u32(..), l.pick(FIRMS))),
        column("company", "text", |l, out| write!(out, "{}{}", l.pick(FIRMS), l.pick(FORMS))),
        column("country", "text", |l, out| out.write_str(l.pick(&["US", "DE", "FR", "BR", "IN", "JP", "NA", "GB"]))),
        column("status", "text", |l, out| out.write_str(l.pick(&["new", "contacted", "qualified", "won", "lost"]))),
        column("score", "int", |l, out| write!(out, "{}", l.rng.u64(..100) + l.version)),
        column("revenue", "numeric(12,2)", |l, out| write!(out, "{}.{:02}", l.rng.u32(..1_000_000), l.rng.u8(..100))),
        column("is_active", "bool", |l, out| write!(out, "{}", l.rng.bool())),
        column("signup_date", "date", |l, out| write!(out, "{}", l.signup_date())),
        column("updated_at", "timestamptz", |l, out| {
            let day = l.signup_date() + Days::new(30 * l.version);
            write!(
                out,
                "{}+00",
                day.and_hms_opt(0, 0, 0).unwrap() + TimeDelta::seconds(l.rng.i64(..).rem_euclid(86_400))
            )
        }),
        column("notes", "text", |l, out| {
            let words = l.rng.usize(..8).saturating_sub(1);
            l.prose(words, out)
        }),
    ]
}

pub struct Shape {
    pub name: &'static str,
    pub columns: Vec<Column>,
    pub key: &'static [&'static str],
    /// The columns with an index of their own.
    indexed: &'static [&'static str],
    /// The file is in key order.
    pub sorted: bool,
    /// The load makes the table.
    pub created: bool,
    /// Shapes with big rows have this many times fewer.
    pub thinning: u64,
}

pub const SHAPES: &[&str] = &[
    "leads",
    "text",
    "uuid",
    "composite",
    "wide",
    "long",
    "jsonb",
    "index",
    "indexes",
    "created",
    "sorted",
    "shuffled",
    "partitioned",
    "trigger",
];

impl Shape {
    pub fn named(name: &'static str) -> Shape {
        let mut shape =
            Shape { name, columns: leads(), key: &["id"], indexed: &[], sorted: false, created: false, thinning: 1 };
        match name {
            "text" => shape.columns[0] = column("id", "text", |l, out| write!(out, "lead-{}-{}", l.pick(FIRMS), l.id)),
            "uuid" => {
                shape.columns[0] = column("id", "uuid", |l, out| {
                    let hex = format!("{:032x}", l.rng.u128(..));
                    write!(out, "{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
                })
            }
            "composite" => {
                shape.columns[0] = column("id", "int", |l, out| write!(out, "{}", l.id / 50));
                shape.columns.insert(0, column("shop", "text", |l, out| write!(out, "shop {}", l.id % 50)));
                shape.key = &["shop", "id"];
            }
            "wide" => {
                let more = (shape.columns.len()..200).map(|i| {
                    let like = leads().swap_remove([6, 5, 7, 8, 1, 9][i % 6]);
                    Column { name: format!("{}_{i}", like.name), ..like }
                });
                shape.columns.extend(more);
                shape.thinning = 10;
            }
            "long" => {
                shape.columns[11] = column("notes", "text", |l, out| {
                    let words = l.rng.usize(100..1500);
                    l.prose(words, out)
                });
                shape.thinning = 20;
            }
            "jsonb" => shape.columns.push(column("extra", "jsonb", |l, out| {
                let (visits, first, second) = (l.rng.u16(..500), l.pick(WORDS), l.pick(WORDS));
                write!(out, r#"{{"visits":{visits},"tags":["{first}","{second}"],"paid":{}}}"#, l.rng.bool())
            })),
            "index" => shape.indexed = &["email"],
            "indexes" => shape.indexed = &["email", "signup_date", "country", "updated_at"],
            "sorted" => shape.sorted = true,
            "created" => shape.created = true,
            _ => {}
        }
        shape
    }

    pub fn key_list(&self) -> String {
        self.key.join(",")
    }

    /// The columns, as CREATE TABLE lists them.
    pub fn definition(&self) -> String {
        self.columns.iter().map(|c| format!("{} {}", c.name, c.sql_type)).collect::<Vec<_>>().join(", ")
    }

    pub fn create_bare(&self, table: &str) -> String {
        let create = format!("CREATE TABLE {table} ({})", self.definition());
        match self.name {
            "partitioned" if table == "leads" => (0..8).fold(create + " PARTITION BY HASH (id);", |sql, n| {
                sql + &format!("CREATE TABLE leads_{n} PARTITION OF leads FOR VALUES WITH (MODULUS 8, REMAINDER {n});")
            }),
            "trigger" if table == "leads" => {
                create
                    + "; CREATE OR REPLACE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END'; \
                       CREATE TRIGGER keep BEFORE INSERT OR UPDATE ON leads FOR EACH ROW EXECUTE FUNCTION keep();"
            }
            _ => create + ";",
        }
    }

    pub fn add_indexes(&self) -> String {
        let second: String = self.indexed.iter().map(|column| format!("CREATE INDEX ON leads ({column});")).collect();
        format!("ALTER TABLE leads ADD PRIMARY KEY ({}); {second}", self.key_list())
    }

    pub fn create(&self) -> String {
        self.create_bare("leads") + &self.add_indexes()
    }
}
