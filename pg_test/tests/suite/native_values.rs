//! Values that pg_etl reads itself are stored just as PostgreSQL's input functions would store them.

use pg_test::Rng;

use crate::story::*;

const ROWS: usize = 1500;

fn pick(rng: &mut Rng, choices: &[&str]) -> String {
    choices[rng.usize(..choices.len())].into()
}

fn digits(rng: &mut Rng, counts: std::ops::RangeInclusive<usize>) -> String {
    // Zeros, fives and nines are where rounding and carrying go wrong.
    let alphabet = pick(rng, &["0123456789", "09", "05", "0"]);
    (0..rng.usize(counts)).map(|_| char::from(alphabet.as_bytes()[rng.usize(..alphabet.len())])).collect()
}

fn integer(rng: &mut Rng, most: usize) -> String {
    pick(rng, &["", "", "-", "+", " "]) + &digits(rng, 1..=most)
}

fn decimal(rng: &mut Rng, most: usize, exponents: i32) -> String {
    let fraction = if rng.bool() { format!(".{}", digits(rng, 0..=25)) } else { String::new() };
    let exponent = if rng.usize(..4) == 0 { format!("e{}", rng.i32(-exponents..=exponents)) } else { String::new() };
    if rng.usize(..50) == 0 { "NaN".into() } else { integer(rng, most) + &fraction + &exponent }
}

fn date(rng: &mut Rng) -> String {
    let (year, month, day) =
        (if rng.bool() { rng.u32(1..=9999) } else { rng.u32(1990..2040) }, rng.usize(1..=12), rng.u32(1..=28));
    let name = ["Jan", "February", "MAR", "Apr", "may", "June", "Jul", "Aug", "Sept", "Oct", "Nov", "Dec"][month - 1];
    match rng.usize(..8) {
        0 => format!("{year:04}/{month}/{day}"),
        1 => format!("{day} {name} {year:04}"),
        2 => format!("{name} {day}, {year:04}"),
        _ => format!("{year:04}-{month:02}-{day:02}"),
    }
}

fn time(rng: &mut Rng) -> String {
    let (minute, second) = (rng.u32(..60), rng.u32(..60));
    match rng.usize(..8) {
        0 => format!("{}:{minute:02} {}", rng.u32(1..=12), pick(rng, &["AM", "pm"])),
        1 => pick(rng, &["24:00:00", "23:59:60", "23:59:59.9999995", "00:00", "02:30:00"]),
        2..5 => format!("{:02}:{minute:02}:{second:02}", rng.u32(..24)),
        _ => format!("{:02}:{minute:02}:{second:02}.{}", rng.u32(..24), digits(rng, 1..=9)),
    }
}

fn timestamp(rng: &mut Rng, zones: &[&str]) -> String {
    // The clocks of New York went forward on the one day, and back on the other.
    let changing = ["2025-03-09 02:30:00", "2025-11-02T01:30:00", "2100-07-01 12:00"];
    match rng.usize(..20) {
        0 => pick(rng, &["infinity", "-infinity", "0044-03-15 10:00:00 BC", "12345-01-01 00:00:00"]),
        1 => date(rng),
        2 => pick(rng, &changing) + &pick(rng, zones),
        _ => format!("{} {}{}", date(rng), time(rng), pick(rng, zones)),
    }
}

fn json(rng: &mut Rng, depth: usize) -> String {
    let string = |rng: &mut Rng| {
        let piece = |_| pick(rng, &["a", "b", "ab", " ", "é", "😀", "\\n", "\\\"", "\\u0061", "\\ud83d\\ude00", "\\/"]);
        format!("\"{}\"", (0..depth).map(piece).collect::<String>())
    };
    // The stored form changes its ways at every 32nd entry.
    let count = if depth == 2 && rng.usize(..4) == 0 { rng.usize(..80) } else { rng.usize(..4) };
    match rng.usize(if depth == 0 { 0..4 } else { 0..8 }) {
        0 => pick(rng, &["null", "true", "false", "0", "-0", "-0.00", "1e3", "1.5E-2", "0.0001", "10000"]),
        1 | 2 => format!("{}{}{}", pick(rng, &["1", "-9"]), digits(rng, 0..=20), pick(rng, &["", ".50", ".000012"])),
        3 => string(rng),
        4 | 5 => format!(" [{}]", (0..count).map(|_| json(rng, depth - 1)).collect::<Vec<_>>().join(" ,")),
        _ => {
            let pairs = (0..count).map(|_| format!("{} : {}", string(rng), json(rng, depth - 1)));
            format!("{{{}}} ", pairs.collect::<Vec<_>>().join(", "))
        }
    }
}

type Spell = fn(&mut Rng) -> String;

const ZONES: [&str; 9] = ["", "", " Z", "+00", " -08", "+05:30", " -0330", " EST", " Europe/Paris"];
const TYPES: [(&str, Spell); 18] = [
    ("jsonb", |rng| json(rng, 3)),
    ("smallint", |rng| integer(rng, 4)),
    ("integer", |rng| integer(rng, 9)),
    ("bigint", |rng| integer(rng, 18)),
    ("numeric", |rng| decimal(rng, 30, 500)),
    ("numeric(14,2)", |rng| decimal(rng, 8, 3)),
    ("numeric(12,-2)", |rng| decimal(rng, 8, 3)),
    ("real", |rng| decimal(rng, 8, 5)),
    ("double precision", |rng| decimal(rng, 20, 200)),
    ("boolean", |rng| pick(rng, &["t", "F", "true", "FALSE", "yes", "No", "y", "n", "on", "off", "1", " 0 "])),
    ("date", date),
    ("time", time),
    ("time(2)", time),
    ("timestamp", |rng| timestamp(rng, &[""])),
    ("timestamp(0)", |rng| timestamp(rng, &[""])),
    ("timestamptz", |rng| timestamp(rng, &ZONES)),
    ("timestamptz(3)", |rng| timestamp(rng, &ZONES)),
    ("uuid", |rng| format!("{:08x}-{:04X}-4ef8-bb6d-{:012x}", rng.u32(..), rng.u16(..), rng.u64(..1 << 48))),
];

#[test]
fn random_values_equal_those_of_the_input_functions() {
    let s = Story::new("SET TimeZone = 'America/New_York'; SET DateStyle = 'ISO, YMD'");
    let rng = &mut Rng::with_seed(6);
    for (name, spell) in TYPES {
        let texts: Vec<String> = (0..ROWS).map(|_| spell(rng).replace('"', "\"\"")).collect();
        let file =
            s.folder.write("values.csv", csv("v,spelled", ROWS, |row| format!("\"{0}\",\"{0}\"", texts[row - 1])));
        s.run(format!("CREATE TABLE t (v {name}, spelled text)"));
        assert_eq!(
            counts(&s, format!("etl.load('{file}', 't', timezone => 'America/New_York')")),
            format!("{ROWS} inserted")
        );
        // Unlike =, this tells 1.0 from 1.00 and 0 from -0.
        let differing = format!(
            "SELECT spelled, v, spelled::{name} FROM t WHERE NOT record_image_eq(ROW(v), ROW(spelled::{name})) LIMIT 5"
        );
        assert_eq!(s.rows(differing), [""; 0], "{name}");
        s.run("DROP TABLE t");
    }
}

#[test]
fn what_the_input_functions_refuse_is_refused() {
    let s = Story::new(NO_TABLE);
    for (name, texts) in [
        ("smallint", &["32768", "-32769"][..]),
        ("integer", &["2147483648", "2.6"]),
        ("bigint", &["9223372036854775808", "NaN"]),
        ("numeric(4,2)", &["100", "99.995", "Infinity"]),
        ("numeric", &["1e200000", "1..2"]),
        ("real", &["1e39", "1e-50"]),
        ("double precision", &["1e309", "1e-400"]),
        ("date", &["2025-02-29", "0000-01-01"]),
        ("time", &["24:00:01", "10:60"]),
        ("timestamptz", &["2025-03-01 10:00+16", "2025-03-01 10:00:00 Mars/Olympus", "300000-01-01 00:00:00"]),
        ("uuid", &["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a1"]),
        ("jsonb", &["01", "[1", "[1] 2", "nul", r#"["\u0000"]"#, r#"["\ud83d"]"#, r#"{"\u0000":1}"#]),
    ] {
        s.run(format!("CREATE TABLE t (id int, v {name})"));
        for text in texts {
            s.error(format!("SELECT '{text}'::{name}"));
            let file = s.folder.write("values.csv", format!("id,v\n1,{text}\n"));
            s.error(format!("SELECT etl.load('{file}', 't')")).is("ET202").says(&[text, "line 2"]);
        }
        s.run("DROP TABLE t");
    }
}
