//! What goes wrong with an API stores nothing, moves no watermark, and shows no secret.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;

const PAGED: &str = "'items', 'link', 'at', next => 'next'";

fn connect(api: &Api, server: &str, mapping: &str) {
    api.run(format!(
        "CREATE SERVER app FOREIGN DATA WRAPPER etl OPTIONS (url '{}'{}); CREATE USER MAPPING FOR PUBLIC SERVER app OPTIONS ({mapping})",
        api.http.url("/"),
        and(server)
    ));
}

#[test]
fn a_fault_on_a_later_page_fails_the_whole_run_and_names_its_cause() {
    let api = Api::new(1, |_, list| ok(json!({"items": list, "next": "/second"}))).with(PAGED, BY_ID);
    connect(&api, "", "token 'hunter2'");
    api.http.reply("/second", Reply::status(204));
    api.reload();
    api.list().push(item(2, 2));
    let whole = json!({"items": [item(3, 3)]}).to_string();
    for (reply, code, words) in [
        (Reply::status(401).body("token hunter2 has expired"), "ET103", "401"),
        (Reply::status(429).header("Retry-After", "86400").body("quota exceeded"), "ET102", "quota exceeded"),
        (Reply::status(404), "ET101", "404"),
        (Reply::status(304), "ET103", "304"),
        (ok(json!({"error": {"message": "bad token hunter2"}, "items": []})), "ET103", "bad token"),
        (ok(json!({"ok": false, "items": []})), "ET103", "status is 200"),
        (ok(json!({"message": "slow down"})), "ET103", "slow down"),
        (ok(json!({"items": [1]})), "ET103", "not an object"),
        (ok(json!({"items": "none"})), "ET103", "no array"),
        (Reply::ok("<html>Sign in</html>"), "ET103", "not JSON"),
        (Reply::ok(b"{\"items\": [{\"v\": \"\xff\"}]}"), "ET103", "UTF-8"),
        (Reply::ok(""), "ET102", "cut short"),
        (Reply::ok(&whole[..20]), "ET102", "cut short"),
        (Reply::ok(&whole).cut_after(20), "ET102", "cut short"),
        (ok(json!({"items": [{"id": "x", "at": at(3), "v": "\0"}]})), "ET202", "u0000"),
        (
            Reply::ok(format!(
                r#"{{"items": [{{"at": "{}", "v": {}{}}}]}}"#,
                at(3),
                "[".repeat(99_999),
                "]".repeat(99_999)
            )),
            "ET205",
            "deep",
        ),
    ] {
        api.http.reply("/second", reply);
        stops(&api).is(code).says(&[words]).hides("hunter2");
    }
    api.http.reply("/second", Reply::silence());
    api.run("SET etl.network_timeout = 200");
    stops(&api).is("ET102").says(&["silent"]);
    api.http.reply("/second", Reply::ok(format!("[{}]", " ".repeat(2000))));
    api.run("RESET etl.network_timeout; SET etl.max_row_size = 1");
    stops(&api).is("ET205").says(&["smaller pages"]);
    api.http.reply("/second", Reply::ok(whole));
    assert_eq!((api.reload(), api.count("etl.runs WHERE error ~ 'hunter2'")), ("2 inserted, 1 unchanged".into(), 0));
}

#[test]
fn a_busy_server_is_asked_again_and_a_wait_can_be_canceled() {
    let asked = AtomicUsize::new(0);
    let api = Api::new(1, move |_, list| match asked.fetch_add(1, Ordering::Relaxed) {
        0 => Reply::status(429).header("Retry-After", "0"),
        1 => Reply::status(503),
        2 => ok(json!(list)),
        _ => Reply::status(429).header("Retry-After", "100"),
    });
    let api = api.with("", BY_ID);
    assert_eq!(api.reload(), "1 inserted");
    api.error("SET statement_timeout = 300; SELECT etl.reload('p')").is("57014");
}

#[test]
fn each_kind_of_sign_in_reaches_every_page() {
    for (server, mapping, sent) in [
        ("api_key_header 'X-Key'", "api_key 'hunter2'", "hunter2"),
        ("api_key_param 'key'", "api_key 'hunter2'", "hunter2"),
        ("", "user 'ana', password 'hunter2'", "Basic YW5hOmh1bnRlcjI="),
        ("", "token 'hunter2'", "Bearer hunter2"),
    ] {
        let api = Api::new(2, move |request, list| {
            let key = request.param("key");
            match (request.header("X-Key").or(request.header("Authorization")).or(key.as_deref()), request.param("p")) {
                (given, _) if given != Some(sent) => Reply::status(401),
                (_, None) => ok(json!({"items": [list[0]], "next": "?p=2"})),
                _ => ok(json!({"items": [list[1]]})),
            }
        });
        connect(&api, server, mapping);
        assert_eq!(api.with(PAGED, "").reload(), "2 inserted", "{mapping}");
    }
}

#[test]
fn no_secret_follows_a_link_or_a_redirect_to_another_server_or_shows_in_a_view() {
    let other = Http::start();
    let elsewhere = other.reply("/more", ok(json!({"items": []})));
    let link = elsewhere.clone();
    let api = Api::new(1, move |_, list| ok(json!({"items": list, "next": link})));
    connect(&api, "", "token 'hunter2'");
    let source = api.source(&format!(r#"{PAGED}, headers => '{{"X-Key": "hunter3"}}'"#));
    api.pipeline(&source.replace("/items", "/items?key=hunter4"), "");
    stops(&api).is("ET103").says(&["another server"]).hides("hunter");
    assert_eq!(other.requests().len(), 0);
    api.http.reply("/items", Reply::redirect(&elsewhere));
    api.reload();
    assert!(!format!("{:?}", other.requests()).contains("hunter"));
    api.http.on("/items", |request| Reply::status(400).body(format!("{request:?}")));
    stops(&api).says(&["400"]).hides("hunter");
    assert_eq!(api.count("etl.pipelines p WHERE p::text ~ 'hunter'"), 0);
}

#[test]
fn a_role_reaches_only_the_url_of_a_connection_that_it_may_use() {
    let api = Api::new(1, |_, list| ok(json!({"items": list, "next": "/private"})));
    let ana = Story::on(api.role("ana", &["etl_user"]), "");
    ana.error(Story::create(&api.source(PAGED), "")).is("42501");
    api.run(format!("CREATE SERVER app FOREIGN DATA WRAPPER etl OPTIONS (url '{}')", api.http.url("/items")));
    ana.error(Story::create("etl.salesforce('Lead', 'app')", "")).is("42501");
    api.run("GRANT USAGE ON FOREIGN SERVER app TO PUBLIC");
    ana.refused(&api.source(PAGED), "").is("42501");
    assert_eq!(api.http.requests().len(), 1);
}

#[test]
fn arguments_that_would_be_ignored_or_make_no_sense_are_refused() {
    let api = Api::new(0, |_, _| Reply::status(500));
    for (arguments, words) in [
        ("paging => 'cursor'", "invalid paging"),
        ("paging => 'token', next => 'n'", "page_param"),
        ("next => 'n'", "next needs"),
        ("page_param => 'p'", "page_param needs"),
        ("cursor_param => 'since'", "need a cursor"),
        ("cursor_format => 'epoch'", "needs a cursor"),
        ("start => '2025-01-01'", "needs a cursor"),
        ("cursor => 'at', cursor_format => 'unix'", "invalid cursor_format"),
        ("cursor => 'at', cursor_param => 'body:since'", "needs a body"),
        (r#"cursor => 'at', cursor_param => 'body:a.b', body => '{"a": 1}'"#, "no object"),
        (r#"headers => '{"X-A": "1\r\nX-B: 2"}'"#, "forbidden character"),
        ("headers => '[1]'", "invalid headers"),
    ] {
        api.error(format!("SELECT {}", api.source(arguments))).is("22023").says(&[words]);
    }
    api.error("SELECT etl.api('/etc/passwd')").is("22023");
    api.error(Story::create(&api.source("cursor => 'at'"), "mode => 'replace'")).says(&["no complete snapshot"]);
}
