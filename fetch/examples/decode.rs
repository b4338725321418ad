//! Shows what pg_etl makes of a file, with no server: each column's name and type, then the values.
//!
//! `cargo run -p etl-fetch --example decode -- [--time] FILE ['{"format": "csv", "delimiter": ";"}']`
//!
//! With `--time` it prints how long decoding, profiling and reading the values take, in place of the values.

use std::fs::File;
use std::time::Instant;

use etl_fetch::format::{Batch, Decoding, Format, Limits, decode};
use etl_fetch::names::snake_case;
use etl_fetch::value::{Misfit, Profile, Spelling, Type, read_strict};

type Outcome = Result<(), Box<dyn std::error::Error>>;

fn pass(how: &Decoding, label: Option<&str>, mut each: impl FnMut(&Batch) -> etl_fetch::Result<()>) -> Outcome {
    let started = Instant::now();
    decode(&mut File::open(how.name)?, how, &mut |batch| match batch.bad.first() {
        Some(bad) => Err(bad.error.clone()),
        None => each(&batch),
    })?;
    if let Some(label) = label {
        println!("{label}: {:.3} s", started.elapsed().as_secs_f64());
    }
    Ok(())
}

fn run() -> Outcome {
    let mut arguments = std::env::args().skip(1).peekable();
    let timed = arguments.next_if_eq("--time").is_some();
    let name = arguments.next().ok_or("give a file")?;
    let format: Option<Format> = arguments.next().map(|json| serde_json::from_str(&json)).transpose()?;
    let how = Decoding { name: &name, format: format.as_ref(), limits: Limits::DEFAULT, expected: &[] };
    let known = format.as_ref().map(Format::spelling).unwrap_or_default();

    if timed {
        pass(&how, Some("decode"), |_| Ok(()))?;
    }
    let (mut names, mut profiles) = (Vec::new(), Vec::new());
    pass(&how, timed.then_some("decode and profile"), |batch| {
        names = batch.columns.to_vec();
        profiles.resize(names.len(), Profile::new(&known));
        for row in 0..batch.rows() {
            profiles.iter_mut().enumerate().for_each(|(column, profile)| profile.observe(batch.cell(row, column)));
        }
        Ok(())
    })?;
    let columns: Vec<(Type, Spelling)> =
        profiles.iter().map(|profile| (profile.narrowest().unwrap_or(Type::Text), profile.spelling())).collect();
    for (name, (found, _)) in names.iter().zip(&columns) {
        println!("{} {found:?}", snake_case(name));
    }
    pass(&how, timed.then_some("decode and read"), |batch| {
        for row in 0..batch.rows() {
            for (column, (to, spelling)) in columns.iter().enumerate().take(batch.columns.len()) {
                match read_strict(batch.cell(row, column), *to, spelling) {
                    Ok(value) if timed => _ = std::hint::black_box(&value),
                    Ok(value) => print!("{value:?}{}", if column + 1 == batch.columns.len() { "\n" } else { " " }),
                    Err(misfit) => return Err(refusal(misfit, &names[column], batch.lines[row])),
                }
            }
        }
        Ok(())
    })
}

fn refusal(misfit: Misfit, column: &str, line: u64) -> etl_fetch::Error {
    let error = match misfit {
        Misfit::Unsettled(doubt) => etl_fetch::Fault::Ambiguous.error(doubt.message(column)).hint(doubt.hint()),
        Misfit::Invalid(reason) => {
            etl_fetch::Fault::BadRow.error(format!("bad value in column \"{column}\": {reason}"))
        }
    };
    error.detail(format!("It is on line {line}."))
}

fn main() {
    if let Err(error) = run() {
        eprintln!("{error}");
        std::process::exit(1);
    }
}
