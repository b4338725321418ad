//! Runs the examples of README.md and of each page in docs/, in order, in one session on a cluster of the page's own.
//!
//! The words after a block's opening fence say what it is:
//!
//! | Fence | The block is |
//! |---|---|
//! | `sql` | run, a statement at a time. A statement ends with the line on which it has its `;`. |
//! | `sql signature` | no example, and not run |
//! | `sql elsewhere` | run by a test that has the other servers that it needs, through [`run_elsewhere`] |
//! | `text result` | what the last statement gave, as psql prints it. `...` stands for any text within a cell. |
//! | `text error` | how the last statement failed, as psql prints it. Lines may be left out, and `...` is any text. |
//! | `csv /data/leads.csv` | written to that file, from there on. Any language will do in place of `csv`. |
//! | `csv https://example.com/leads.csv` | served at that URL, from there on |
//! | `copy /data/leads.xlsx` | the path, in this project, of a file to put there |
//!
//! `/data` stands for a folder and `https://example.com` for a server on loopback. A block inside `<!--` and `-->` counts
//! too, for what the reader need not see. A page that does not create the extension has it already. pg_cron can be
//! created, but starts no job. `PAGE=tutorial make test T=manual` runs one page.

use std::fs;
use std::path::{Path, PathBuf};

use pg_test::{Cluster, Db, Failure, Folder, Http};
use postgres::SimpleQueryMessage;

const PROJECT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const SITE: &str = "https://example.com";

struct Block<'a> {
    line: usize,
    fence: Vec<&'a str>,
    text: String,
}

fn blocks(page: &str) -> Vec<Block<'_>> {
    let (mut lines, mut blocks) = (page.lines().zip(1..), Vec::new());
    while let Some((opening, line)) = lines.find(|(text, _)| text.trim_start().starts_with("```")) {
        let inside = lines.by_ref().map(|(text, _)| text).take_while(|text| text.trim() != "```");
        let text = inside.flat_map(|text| [text, "\n"]).collect();
        blocks.push(Block { line, fence: opening.trim_start()[3..].split_whitespace().collect(), text });
    }
    blocks
}

fn statements(sql: &str) -> Vec<String> {
    let (mut all, mut open) = (Vec::new(), String::new());
    for line in sql.lines() {
        let code = line.split("-- ").next().unwrap_or_default().trim_end();
        open.extend([code, "\n"]);
        if code.ends_with(';') && ["$$", "'"].iter().all(|quote| open.matches(quote).count().is_multiple_of(2)) {
            all.push(std::mem::take(&mut open));
        }
    }
    assert!(open.trim().is_empty(), "this statement has no end: {open}");
    all
}

fn fits(shown: &str, actual: &str) -> bool {
    let Some((start, rest)) = shown.split_once("...") else { return shown == actual };
    actual
        .strip_prefix(start)
        .is_some_and(|tail| (0..=tail.len()).any(|at| tail.get(at..).is_some_and(|end| fits(rest, end))))
}

/// The header, and then each row.
type Table = Vec<Vec<String>>;

fn execute(db: &Db, statement: &str) -> Result<Table, Failure> {
    let messages = db.client().simple_query(statement)?;
    let lines = messages.iter().filter_map(|message| match message {
        SimpleQueryMessage::RowDescription(columns) => Some(columns.iter().map(|c| c.name().into()).collect()),
        SimpleQueryMessage::Row(row) => Some((0..row.len()).map(|i| row.get(i).unwrap_or_default().into()).collect()),
        _ => None,
    });
    Ok(lines.collect())
}

fn shows_table(shown: &str, actual: &Table) -> bool {
    let is_frame = |line: &&str| line.starts_with("--") || line.starts_with('(') || line.is_empty();
    let shown: Vec<Vec<_>> =
        shown.lines().filter(|line| !is_frame(line)).map(|line| line.split('|').collect()).collect();
    let same_row = |(shown, actual): (&Vec<&str>, &Vec<String>)| {
        shown.len() == actual.len() && shown.iter().zip(actual).all(|(shown, cell)| fits(shown.trim(), cell.trim()))
    };
    shown.len() == actual.len() && shown.iter().zip(actual).all(same_row)
}

fn shows_error(shown: &str, failure: &Failure) -> bool {
    let actual = failure.to_string().replacen(&format!("{}: ", failure.code), "ERROR:  ", 1);
    shown.lines().all(|shown| actual.lines().any(|line| fits(shown, line)))
}

struct Stage {
    folder: Folder,
    http: Http,
}

impl Stage {
    fn localize(&self, text: &str) -> String {
        let text = ["'", "\"", " "].iter().fold(text.replace(SITE, &self.http.url("")), |text, before| {
            text.replace(&format!("{before}/data"), &format!("{before}{}", self.folder))
        });
        let is_local = text.matches("http://").count() == text.matches("http://127.0.0.1:").count();
        assert!(is_local && !text.contains("https://"), "an example may name no site but {SITE}:\n{text}");
        text
    }

    fn put(&self, place: &str, content: &[u8]) {
        match (place.strip_prefix("/data/"), place.strip_prefix(SITE)) {
            (Some(name), _) => self.folder.write(name, content),
            (_, Some(path)) => self.http.file(path, content),
            _ => panic!("{place} is under neither /data nor {SITE}"),
        };
    }
}

fn run_page(path: &Path, with_add_ons: bool) -> Result<(), String> {
    let page = fs::read_to_string(path).unwrap();
    let blocks = blocks(&page);
    let is_run = |block: &&Block| block.fence == ["sql"];
    let creates = |name| blocks.iter().filter(is_run).any(|block| block.text.contains(&format!("EXTENSION {name}")));
    if !blocks.iter().any(|block| is_run(&block)) || with_add_ons != (creates("pg_cron") || creates("mysql_fdw")) {
        return Ok(());
    }
    let pg_cron = ["shared_preload_libraries=pg_cron", "cron.max_running_jobs=0"];
    let db = Cluster::start(if with_add_ons { &pg_cron } else { &[] }).connect("postgres");
    if !creates("pg_etl") {
        db.run("CREATE EXTENSION pg_etl");
    }
    let stage = Stage { folder: db.folder(), http: Http::start() };
    let mut last = Ok(Table::new());
    for (at, Block { line, fence, text }) in blocks.iter().enumerate() {
        let fault = |what: String| Err(format!("{}:{line}: {what}", path.file_name().unwrap().display()));
        match (&fence[..], &last) {
            (["sql"], _) => {
                let must_fail = blocks.get(at + 1).is_some_and(|next| next.fence == ["text", "error"]);
                let statements = statements(&stage.localize(text));
                for (statement, number) in statements.iter().zip(1..) {
                    last = execute(&db, statement);
                    if let Some(failure) = last.as_ref().err().filter(|_| !must_fail || number < statements.len()) {
                        return fault(format!("{statement}{failure}"));
                    }
                }
            }
            (["text", "result"], Ok(table)) if shows_table(&stage.localize(text), table) => {}
            (["text", "error"], Err(failure)) if shows_error(&stage.localize(text), failure) => {}
            (["text", "result" | "error"], Ok(table)) => {
                let rows: Vec<_> = table.iter().map(|row| row.join(" | ")).collect();
                return fault(format!("the statement gave\n{}", rows.join("\n")));
            }
            (["text", "result" | "error"], Err(failure)) => return fault(format!("the statement gave\n{failure}")),
            (["copy", place], _) => stage.put(place, &fs::read(Path::new(PROJECT).join(text.trim())).unwrap()),
            (["sql", "signature" | "elsewhere"] | [_] | [], _) => {}
            ([_, place], _) => stage.put(place, text.as_bytes()),
            _ => return fault("this fence means nothing".into()),
        }
    }
    Ok(())
}

/// Runs the page's `sql elsewhere` block, with each text that it must have replaced.
pub fn run_elsewhere(db: &Db, page: &str, replacements: &[(&str, &str)]) {
    let page = fs::read_to_string(Path::new(PROJECT).join("docs").join(page)).unwrap();
    let block = blocks(&page).into_iter().find(|block| block.fence == ["sql", "elsewhere"]).unwrap();
    let text = replacements.iter().fold(block.text, |text, (shown, local)| {
        assert!(text.contains(shown), "the example has no {shown}");
        text.replace(shown, local)
    });
    assert!(!text.contains("example.com"), "{text}");
    statements(&text).iter().for_each(|statement| db.run(statement));
}

#[test]
fn every_example_works_as_its_page_says() {
    run_pages(false);
}

#[test]
fn so_does_each_on_a_page_that_needs_pg_cron_or_mysql_fdw() {
    run_pages(true);
}

fn run_pages(with_add_ons: bool) {
    let only = std::env::var("PAGE").unwrap_or_default();
    let pages = [PROJECT.into(), Path::new(PROJECT).join("docs")].map(|folder: PathBuf| fs::read_dir(folder).unwrap());
    let pages = pages.into_iter().flatten().map(|entry| entry.unwrap().path());
    let is_wanted = |name: &str| name.ends_with(".md") && name.contains(&only);
    let pages: Vec<_> = pages.filter(|page| is_wanted(&page.file_name().unwrap().to_string_lossy())).collect();
    assert!(!pages.is_empty(), "no page has {only:?} in its name");
    let faults: Vec<_> = pages.iter().filter_map(|page| run_page(page, with_add_ons).err()).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}
