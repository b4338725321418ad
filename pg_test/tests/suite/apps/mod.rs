//! `etl.api` and the presets, against mocks on loopback.

mod cursors;
mod faults;
mod mocks;
mod paging;
mod presets;

use std::ops::Deref;
use std::sync::{Arc, Mutex, MutexGuard};

use pg_test::{Failure, Http, Reply, Request};
use serde_json::{Value, json};

use crate::story::*;

/// An API at `/items` with a list of records, and a database to load them into.
struct Api {
    story: Story,
    http: Http,
    list: Arc<Mutex<Vec<Value>>>,
}

impl Deref for Api {
    type Target = Story;

    fn deref(&self) -> &Story {
        &self.story
    }
}

/// Its time is so many minutes into March 2025.
fn item(id: usize, minute: usize) -> Value {
    json!({"id": id, "at": at(minute)})
}

fn at(minute: usize) -> String {
    format!("2025-03-01T{:02}:{:02}:00Z", minute / 60, minute % 60)
}

fn number(request: &Request, name: &str) -> Option<usize> {
    request.param(name).map(|text| text.parse().unwrap())
}

fn ok(value: Value) -> Reply {
    Reply::ok(value.to_string())
}

/// Up to three records from a place on.
fn three(list: &[Value], from: usize) -> &[Value] {
    &list[from.min(list.len())..(from + 3).min(list.len())]
}

impl Api {
    /// With records 1 to `count`, a minute apart.
    fn new(count: usize, answer: impl Fn(&Request, &mut Vec<Value>) -> Reply + Send + Sync + 'static) -> Api {
        let list = Arc::new(Mutex::new((1..=count).map(|id| item(id, id)).collect()));
        let (http, theirs) = (Http::start(), list.clone());
        http.on("/items", move |request| answer(request, &mut theirs.lock().unwrap()));
        Api { story: Story::new(""), http, list }
    }

    fn list(&self) -> MutexGuard<'_, Vec<Value>> {
        self.list.lock().unwrap()
    }

    fn source(&self, arguments: &str) -> String {
        format!("etl.api('{}'{})", self.http.url("/items"), and(arguments))
    }

    #[track_caller]
    fn with(self, arguments: &str, options: &str) -> Api {
        self.pipeline(&self.source(arguments), options);
        self
    }

    #[track_caller]
    fn ids(&self) -> String {
        self.one("SELECT string_agg(id::text, ' ' ORDER BY id) FROM t")
    }

    fn last_request(&self) -> Request {
        self.http.requests().pop().unwrap().0
    }
}

/// The error of a reload, which must leave the table and the watermark as they were.
#[track_caller]
fn stops(s: &Story) -> Failure {
    let before = s.one("SELECT etl.watermark('p')");
    let failure = s.fails();
    assert_eq!(s.one("SELECT etl.watermark('p')"), before);
    failure
}
