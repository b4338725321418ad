//! Files at HTTP addresses.

use pg_test::{Http, Reply, eventually, quote};

use crate::story::*;

fn served() -> (Story, Http) {
    let (s, http) = (Story::new(KEYED), Http::start());
    s.pipeline(&quote(&http.url("/leads.csv")), "");
    (s, http)
}

#[test]
fn a_url_is_asked_conditionally() {
    let (s, http) = served();
    http.file("/leads.csv", "id,v\n1,a\n");
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
    http.file("/leads.csv", "id,v\n1,b\n");
    assert_eq!([s.reload(), s.reload()], ["1 updated", "skipped"]);
    assert_eq!(http.requests().iter().map(|request| request.1).collect::<Vec<_>>(), [200, 304, 200, 304]);
    assert_eq!(s.t(), ["1|b"]);
}

#[test]
fn a_url_with_only_a_date_is_asked_by_that_date() {
    const DATE: &str = "Fri, 01 Aug 2025 12:00:00 GMT";
    let (s, http) = served();
    http.on("/leads.csv", |request| match request.header("If-Modified-Since") {
        Some(DATE) => Reply::status(304),
        _ => Reply::ok("id,v\n1,a\n").header("Last-Modified", DATE),
    });
    assert_eq!([s.reload(), s.reload()], ["1 inserted", "skipped"]);
    assert_eq!(http.requests().last().unwrap().1, 304);
}

#[test]
fn unchanged_content_adds_no_version_whatever_its_etag() {
    let (s, http) = served();
    for tag in ["\"1\"", "\"2\""] {
        http.reply("/leads.csv", Reply::ok("id,v\n1,a\n").header("ETag", tag));
        s.reload();
    }
    http.reply("/leads.csv", Reply::ok("id,v\n1,a\n"));
    assert_eq!(s.reload(), "skipped");
    assert_eq!(s.count("etl.versions"), 1);
}

#[test]
fn a_redirect_is_followed() {
    let (s, http) = served();
    http.reply("/leads.csv", Reply::redirect(&http.file("/v2/export", "id,v\n1,a\n")));
    s.reload();
    assert_eq!(s.t(), ["1|a"]);
}

#[test]
fn a_failed_fetch_loses_nothing() {
    let (s, http) = served();
    s.run("SELECT etl.alter_pipeline('p', mode => 'replace')");
    http.file("/leads.csv", "id,v\n1,old\n");
    s.reload();
    let whole = "id,v\n1,new\n2,new\n";
    for (reply, code, word) in [
        (Reply::status(404), "ET101", "404"),
        (Reply::status(401), "ET103", "401"),
        (Reply::status(500).body("id,v\n"), "ET102", "500"),
        (Reply::ok(whole).header("ETag", "\"new\"").cut_after(11), "ET102", "cut"),
        (Reply::redirect("/leads.csv"), "ET103", "redirect"),
    ] {
        http.reply("/leads.csv", reply);
        s.fails().is(code).says(&["leads.csv", word]);
    }
    http.reply("/leads.csv", Reply::ok(whole).header("ETag", "\"new\""));
    s.reload();
    assert_eq!(s.t(), ["1|new", "2|new"]);
}

#[test]
fn a_file_that_failed_is_fetched_again_although_it_has_not_changed() {
    let (s, http) = served();
    s.run("ALTER TABLE t ADD CONSTRAINT strict CHECK (v <> 'a')");
    http.file("/leads.csv", "id,v\n1,a\n");
    s.fails().is("23514");
    s.run("ALTER TABLE t DROP CONSTRAINT strict");
    assert_eq!(s.reload(), "1 inserted");
}

#[test]
fn a_stalled_server_can_be_cancelled() {
    let (s, http) = served();
    for (asked, stall) in [Reply::silence(), Reply::ok("id,v\n1,a\n2,b\n").stall_after(9)].into_iter().enumerate() {
        http.reply("/leads.csv", stall);
        let reload = s.spawn("SELECT etl.reload('p')");
        eventually("the request arrives", || http.requests().len() > asked || reload.is_finished());
        s.connect().run(format!("SELECT pg_cancel_backend({})", s.pid));
        reload.join().unwrap_err().is("57014");
    }
    http.file("/leads.csv", "id,v\n1,a\n");
    assert_eq!(s.reload(), "1 inserted");
}

#[test]
fn created_time_is_refused_for_a_store_that_has_none() {
    let (s, url) = (Story::new(KEYED), Http::start().file("/leads.csv", "id,v\n1,a\n"));
    s.refused(&format!("etl.files('{url}', based_on => 'created')"), "").is("22023").says(&["created"]);
}

#[test]
fn no_secret_in_a_url_is_shown_or_logged() {
    let (s, http) = (Story::new(KEYED), Http::start());
    let url = http.url("/leads.csv?token=hunter2").replace("://", "://ana:hunter2@");
    s.pipeline(&quote(&url), "");
    s.fails().is("ET101").hides("hunter2");
    http.file("/leads.csv", "id,v\nx,a\n");
    s.fails().is("ET202").hides("hunter2");
    http.file("/leads.csv", "id,v\n1,a\n");
    s.reload();
    assert_eq!(http.requests().last().unwrap().0.target, "/leads.csv?token=hunter2");
    for view in s.rows(r"SELECT 'etl.' || viewname FROM pg_views WHERE schemaname = 'etl' AND viewname NOT LIKE '\_%'")
    {
        assert_eq!(s.count(&format!("{view} r WHERE r::text LIKE '%hunter2%'")), 0, "{view} shows the secret");
    }
}
