//! A source that only a loader can reach. The run goes about it as about any other, and puts each listing, download or
//! statement to the loader as a question. With no loader there, it finds the answers that `etl-loader stage` left.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::time::{Duration, Instant};

use chrono::{DateTime, Utc};
use etl_fetch::bridge::{Answer, Call, Question, Reply};
use etl_fetch::cancel::SLICE;
use etl_fetch::{Error, Fault, Location, Result};

use super::access;
use crate::catalog::staging::{self, Loader, Transfer};
use crate::pg::{self, TempFile};
use crate::run::Start;
use crate::settings;
use crate::spec::{Source, Spec, require};

/// Beyond the time that the loader gives the source, so that it is the loader which says what was silent.
const GRACE: Duration = Duration::from_secs(2);

pub struct Bridge {
    pipeline_id: i64,
    call: Call,
    /// `None` if only staged answers are to be had.
    loader: Option<Loader>,
    transfer: OnceCell<Transfer>,
    /// The id of each staged question, by its text.
    staged: HashMap<String, i64>,
    /// When the source was as the answers describe it.
    pub time: DateTime<Utc>,
}

/// An answer, and the bytes that go with it.
pub struct Received {
    pub answer: Answer,
    pub file: Option<TempFile>,
    pub piece_sizes: Vec<usize>,
}

/// Where the loader is to read. `None` leaves it the choice of its one database.
fn location(source: &Source) -> Result<Option<String>> {
    let text = match source {
        Source::Files(files) => files.location.clone(),
        Source::Api(_) => unreachable!("no API is via_loader"),
        Source::Query(query) => match &query.connection {
            None => return Ok(None),
            Some(url) if url.contains("://") => url.clone(),
            Some(name) => access::named(name)?.url.to_string(),
        },
    };
    let location = Location::parse(&text)?;
    require(&[
        (
            !matches!(&location, Location::Url(url) if url.password().is_some() || !url.username().is_empty()),
            "the URL of a via_loader source cannot have a user or a password",
            "They stay with the loader: see its --secrets.",
        ),
        (
            !matches!(&location, Location::Url(url) if location.is_database() && url.query().is_some()),
            "the URL of a via_loader database cannot have parameters",
            "They stay with the loader: see its --secrets.",
        ),
        (
            location.is_database() == matches!(source, Source::Query(_)),
            "a query needs a connection to PostgreSQL, and files need any other location",
            "Write a database as postgresql://host:5432/database.",
        ),
    ])?;
    Ok(Some(text))
}

pub fn validate(spec: &Spec) -> Result<()> {
    let hint = "For one file, use etl-loader load.";
    require(&[(spec.pipeline.is_some(), "via_loader needs a pipeline", hint)])?;
    location(&spec.source).map(drop)
}

fn call(pipeline: &str, source: &Source, timezone: &str) -> Result<Call> {
    Ok(Call {
        pipeline: pipeline.into(),
        location: location(source)?,
        timezone: timezone.into(),
        timeout: settings::network_timeout(),
        max_row_bytes: settings::limits().row_bytes,
        parallel_downloads: settings::parallel_downloads(),
    })
}

/// Under which of `allowed` a loader would answer the call.
fn root(call: &Call, allowed: &[String]) -> Result<Location> {
    call.among(&allowed.iter().map(|text| Location::parse(text)).collect::<Result<Vec<_>>>()?).cloned()
}

/// Notes that a loader is there, and which pipelines a watching one serves.
pub fn attend(allowed: &[String], serves: Option<i32>) -> Vec<(i64, Call)> {
    staging::attend(allowed, serves);
    if serves.is_none() {
        // A call that cannot be made, or is ambiguous, is left to the run to report.
        let is_served = |source: &Source| {
            let root = call("", source, "").map(|call| root(&call, allowed));
            !matches!(root, Ok(Err(Error { fault: Fault::Denied, .. })))
        };
        let served = staging::bridged().into_iter().filter(|pipeline| is_served(&pipeline.source));
        staging::watch(&served.map(|pipeline| pipeline.id).collect::<Vec<_>>());
    }
    staging::calls()
}

fn choose_loader(spec: &Spec, call: &Call) -> Result<Option<Loader>> {
    let mut chosen: Option<(Loader, Location)> = None;
    for loader in staging::loaders_for(spec.owner) {
        match (root(call, &loader.allowed), &chosen) {
            _ if loader.is_own => return Ok(Some(loader)),
            (Err(error), _) if error.fault == Fault::Ambiguous => return Err(error),
            (Ok(root), Some((_, other))) if call.location.is_none() && root != *other => {
                return Err(call.which_database());
            }
            (Ok(root), None) => chosen = Some((loader, root)),
            _ => {}
        }
    }
    Ok(chosen.map(|(loader, _)| loader))
}

impl Bridge {
    /// `None` if there is no loader and nothing is staged, which to a plain run by hand is nothing new.
    pub fn open(start: &Start) -> Result<Option<Self>> {
        let (spec, request) = (start.spec, start.request);
        let pipeline = spec.pipeline.as_ref().expect("validated");
        let call = call(&pipeline.name, &spec.source, &spec.options.timezone)?;
        let loader = choose_loader(spec, &call)?;
        let is_same = |before: &Call| (&before.location, &before.timezone) == (&call.location, &call.timezone);
        let staged = staging::staged(pipeline.id).filter(|staged| is_same(&staged.call));
        // An older snapshot would never see the answers.
        let is_blind = loader.is_some() && !pg::is_read_committed();
        let time = match (&loader, &staged) {
            (Some(_), _) if !is_blind => start.started,
            (_, Some(staged)) if !request.is_ranged() => staged.staged_at,
            (Some(_), _) => {
                return Err(Fault::Postgres(*b"25000")
                    .error("cannot wait for a loader in this transaction, which would not see what it sends")
                    .hint("Use READ COMMITTED, or run etl-loader stage first."));
            }
            (None, _) if request.is_ranged() || request.is_unattended || start.id == 0 => return Err(absent(&call)),
            (None, _) => {
                pg::notice(format!("nothing is staged for pipeline \"{}\", and no loader is watching", pipeline.name));
                return Ok(None);
            }
        };
        if loader.as_ref().is_some_and(|loader| loader.is_own) {
            staging::unwatch(pipeline.id);
        }
        let loader = loader.filter(|_| !is_blind);
        let staged = staged.map(|staged| staged.questions).unwrap_or_default();
        Ok(Some(Self { pipeline_id: pipeline.id, call, loader, transfer: OnceCell::new(), staged, time }))
    }

    pub fn ask_one(&self, question: Question) -> Result<Received> {
        Ok(self.ask(&[question], &|_, _| {})?.remove(0))
    }

    /// `progress` is told of each piece: which question it answers, and its size.
    pub fn ask(&self, questions: &[Question], progress: &dyn Fn(usize, usize)) -> Result<Vec<Received>> {
        let texts: Vec<_> = questions.iter().map(|one| serde_json::to_string(one).expect("plain data")).collect();
        // A file that still has its tag is not sent again.
        let lasts =
            |question: &Question| self.loader.is_none() || matches!(question, Question::Open { tag: Some(_), .. });
        let known = |at: usize| self.staged.get(&texts[at]).copied().filter(|_| lasts(&questions[at]));
        let (old, new): (Vec<_>, Vec<_>) = (0..texts.len()).partition(|&at| known(at).is_some());
        let mut asked = match &self.loader {
            Some(loader) => {
                let transfer = self.transfer.get_or_init(|| Transfer::new(self.pipeline_id, loader, &self.call));
                let ids = transfer.ask(&new.iter().map(|&at| &texts[at]).collect::<Vec<_>>())?;
                transfer.adopt(&old.into_iter().filter_map(known).collect::<Vec<_>>());
                ids.into_iter()
            }
            None if new.is_empty() => Vec::new().into_iter(),
            None => {
                return Err(Fault::SourceUnavailable
                    .error(format!("what is staged for pipeline \"{}\" is not what this run needs", self.call.pipeline))
                    .detail(
                        "The pipeline or what it remembers has changed since, or the run needs more than what is new.",
                    )
                    .hint("Stage it again, or use etl-loader run, or keep etl-loader watch running."));
            }
        };
        let ids = (0..texts.len()).map(|at| known(at).or_else(|| asked.next()).expect("asked just now"));
        ids.enumerate().map(|(at, id)| self.receive(id, &|bytes| progress(at, bytes))).collect()
    }

    /// Takes the bytes as they come. They count only with the reply that follows the last of them.
    fn receive(&self, question_id: i64, progress: &dyn Fn(usize)) -> Result<Received> {
        let (mut file, mut piece_sizes, mut last) = (None, Vec::new(), 0);
        let (mut heard, mut is_alive) = (Instant::now(), true);
        loop {
            let reply = staging::reply(question_id);
            let pieces = staging::each_piece(question_id, &mut last, &mut |bytes| {
                piece_sizes.push(bytes.len());
                progress(bytes.len());
                file.get_or_insert_with(TempFile::new).append(bytes)
            })?;
            if let Some(reply) = reply {
                let (answer, size) = serde_json::from_str::<Reply>(&reply).map_err(|_| garbled())??;
                let is_whole = size == file.as_ref().map_or(0, TempFile::len);
                return if is_whole {
                    Ok(Received { answer, file, piece_sizes })
                } else {
                    Err(self.cut("it left some out"))
                };
            } else if pieces > 0 {
                heard = Instant::now();
            } else if !is_alive {
                return Err(self.cut("it has gone"));
            } else if heard.elapsed() > self.call.timeout + GRACE {
                return Err(self.cut(&format!("it was silent for {:?}", self.call.timeout)));
            }
            pg::wait_for_workers((heard.elapsed() / 4).clamp(Duration::from_millis(2), SLICE));
            is_alive = heard.elapsed() < SLICE || self.loader.as_ref().is_some_and(|one| staging::is_alive(one.pid));
        }
    }

    fn cut(&self, why: &str) -> Error {
        Fault::SourceUnavailable
            .error(format!("could not get all that pipeline \"{}\" needs from the loader: {why}", self.call.pipeline))
            .hint("Start etl-loader again, or raise etl.network_timeout if the source is slow.")
    }
}

fn absent(call: &Call) -> Error {
    Fault::SourceUnavailable.error(format!("no loader is there for pipeline \"{}\"", call.pipeline)).hint(
        "Where its source is, use etl-loader run, or keep etl-loader watch running as the pipeline's owner, with --allow.",
    )
}

pub fn garbled() -> Error {
    Fault::SourceRefused
        .error("the loader's answer is not to the question")
        .hint("Use an etl-loader of the same version as the extension.")
}
