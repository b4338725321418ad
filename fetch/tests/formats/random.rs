//! Seeded property tests.

use etl_fetch::format::{Cell, Format, Kind};
use etl_fetch::value::{DateOrder, Spelling};
use fastrand::Rng;
use serde_json::json;

use crate::laws::{self, Record, how, records};
use crate::table::bytes_of;

fn pick<'a>(rng: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[rng.usize(..choices.len())]
}

fn text(rng: &mut Rng, pieces: &[&str], most: usize) -> String {
    (0..rng.usize(..=most)).map(|_| pick(rng, pieces)).collect()
}

/// Longer than a batch, and dense with what is hard to split, so that each kind of boundary is met.
fn table(rng: &mut Rng, width: usize) -> Vec<Vec<Option<String>>> {
    let pieces =
        ["a", "word ", "é", "😀", "\"", "\\", ",", ";", "\t", "|", "\n", "\r\n", "\r", " ", "some longer plain text"];
    let row = |rng: &mut Rng, id: usize| {
        let most = if rng.usize(..2000) == 0 { 30_000 } else { 12 };
        let rest: Vec<_> = (1..width).map(|_| (rng.usize(..8) > 0).then(|| text(rng, &pieces, most))).collect();
        [vec![Some(id.to_string())], rest].concat()
    };
    (0..16_000 / width).map(|id| row(rng, id)).collect()
}

fn lines_in(text: &str) -> u64 {
    text.replace("\r\n", "\n").matches(['\n', '\r']).count() as u64
}

fn encode(rng: &mut Rng, text: &str) -> Vec<u8> {
    match rng.usize(..4) {
        0 => format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
        _ => text.into(),
    }
}

#[test]
fn random_tables_come_back_from_csv_wherever_the_reads_fall() {
    for seed in 0..24 {
        let rng = &mut Rng::with_seed(seed);
        let (width, delimiter, end) =
            (rng.usize(2..7), pick(rng, &[",", ";", "\t", "|", "§§"]), pick(rng, &["\n", "\r\n", "\r"]));
        let mut file = (0..width).map(|column| format!("c{column}")).collect::<Vec<_>>().join(delimiter) + end;
        let (mut wanted, mut line) = (Vec::<Record>::new(), 2);
        for row in table(rng, width) {
            let field = |cell: &Option<String>| match cell {
                None => String::new(),
                Some(text) => {
                    let must = text.is_empty() || text.contains(['\n', '\r']) || text.contains(delimiter);
                    let quoted = must || text.trim_start_matches(' ').starts_with('"') || rng.usize(..4) == 0;
                    if quoted { format!("\"{}\"", text.replace('"', "\"\"")) } else { text.clone() }
                }
            };
            let record = row.iter().map(field).collect::<Vec<_>>().join(delimiter) + end;
            wanted.push((line, Some(row)));
            line += lines_in(&record);
            file += &record;
        }
        let footer = rng.bool();
        file += if footer { "made by \"me" } else { "" };
        let given = (delimiter.len() > 1).then_some(delimiter);
        let format: Format =
            serde_json::from_value(json!({"format": "csv", "delimiter": given, "skip_footer": u8::from(footer)}))
                .unwrap();
        let found = records(&encode(rng, &file), &how("t.csv", Some(&format)), rng.usize(1..200));
        assert!(found.unwrap() == wanted, "seed {seed}");
    }
}

#[test]
fn random_tables_come_back_from_json_wherever_the_reads_fall() {
    for seed in 0..12 {
        let rng = &mut Rng::with_seed(seed);
        let (name, path, open, between, close) = [
            ("t.jsonl", "", "", "\r\n", ""),
            ("t.json", "", "[\r\n", " ,\r\n ", "]"),
            ("t.json", "a.b", "{\"z\":[{\"b\":1}],\"a\":{\"b\":[", ",", "],\"c\":\"]\"}}"),
        ][seed as usize % 3];
        let (width, mut file) = (rng.usize(2..7), open.to_owned());
        let (mut wanted, mut line) = (Vec::<Record>::new(), 1 + lines_in(open));
        for row in table(rng, width) {
            let mut members: Vec<_> =
                row.iter().enumerate().map(|(column, cell)| format!("\"c{column}\":{}", json!(cell))).collect();
            if !wanted.is_empty() {
                members.retain(|member| !member.ends_with(":null") || rng.bool());
                rng.shuffle(&mut members);
                file += between;
            }
            file += &format!("{{{}}}", members.join(","));
            wanted.push((line, Some(row)));
            line += lines_in(between);
        }
        let format: Format = serde_json::from_value(json!({"format": "json", "records": path})).unwrap();
        let found = records(&encode(rng, &(file + close)), &how(name, Some(&format)), rng.usize(1..200));
        assert!(found.unwrap() == wanted, "seed {seed}");
    }
}

#[test]
fn random_text_is_read_alike_in_any_pieces() {
    let rng = &mut Rng::with_seed(1);
    let pieces = [
        "{", "}", "[", "]", "\"", "\"a\"", ":", ",", ",", ";", "1", "-0.5e3", "null", " ", "\n", "\r", "\\", "\\u00e9",
        "é",
    ];
    for _ in 0..2000 {
        let text = text(rng, &pieces, 10);
        laws::json_agrees_with_serde(&text);
        laws::reads_do_not_matter(text.as_bytes(), &how(pick(rng, &["t.csv", "t.json", "t.jsonl"]), None), 1);
    }
}

#[test]
fn a_damaged_file_is_read_or_refused() {
    let rng = &mut Rng::with_seed(2);
    for name in
        ["types.parquet", "leads.none.parquet", "leads.gzip.parquet", "leads.brotli.parquet", "shown.xls", "shown.xlsx"]
    {
        let whole = bytes_of(name);
        let refused = (0..150).filter(|_| {
            let mut bytes = whole.clone();
            (0..rng.usize(1..4)).for_each(|_| bytes[rng.usize(..whole.len())] = rng.u8(..));
            records(&bytes, &how(name, None), usize::MAX).is_err()
        });
        assert!(refused.count() > 0, "{name}");
    }
}

#[test]
fn a_profile_holds_random_columns() {
    let rng = &mut Rng::with_seed(3);
    let numbers = ["1", "0", "12", "234", ".", ",", " ", "-", "e", "(", ")", "'"];
    let dates =
        ["04/05/2025", "25/05/2025", "5/25/2025", "5.5.2025", "4/5/25", "2025-03-01", "1 Mar 25", "Sun25/5/2025", "x"];
    let times = ["", "", " 10:00", "T00:00:00Z", " 9:30 pm", " 10:00:00.1234567", " 10:00 EST"];
    for _ in 0..10_000 {
        let family = rng.usize(..3);
        let texts: Vec<String> = (0..rng.usize(1..5))
            .map(|_| match if rng.usize(..10) == 0 { rng.usize(..3) } else { family } {
                0 => text(rng, &numbers, 5),
                1 => [pick(rng, &dates), pick(rng, &times)].concat(),
                _ => pick(rng, &["true", "no", "Y", "yes", "09:30", "9:30", "", "1", "NaN"]).into(),
            })
            .collect();
        let kind = [Kind::Typed, Kind::Regional, Kind::Text][rng.usize(..3)];
        let known = Spelling {
            date_order: [None, None, Some(DateOrder::Dmy), Some(DateOrder::Ymd)][rng.usize(..4)],
            decimal_mark: [None, None, Some('.'), Some(',')][rng.usize(..4)],
            ..Spelling::default()
        };
        laws::profile_holds(&texts.iter().map(|text| Cell { kind, text }).collect::<Vec<_>>(), &known);
    }
}
