//! The stores that are tested against mocks: their tokens, quotas and oddities.

use pg_test::stores::PASSWORD;
use pg_test::{Http, Reply};
use serde_json::json;

use super::*;

/// Each with a word in the target of a listing, and one in that of a download.
const MOCKS: [(Kind, &str, &str); 6] = [
    (Kind::Gcs, "list-type", ".csv"),
    (Kind::Drive, "q=", "alt=media"),
    (Kind::OneDrive, "children", "content"),
    (Kind::SharePoint, "children", "content"),
    (Kind::Box, "items", "content"),
    (Kind::Dropbox, "list_folder", "download"),
];
const WORKBOOK: &[u8] = include_bytes!("../../../../fetch/tests/files/leads.xlsx");

fn with_files(kind: Kind, count: usize) -> Visit {
    let v = Visit::to(kind);
    (0..count).for_each(|id| _ = v.site.put(&format!("{id}.csv"), row(id, "v")));
    v.watch("");
    v
}

fn trouble(v: &Visit, word: &'static str, reply: Reply, times: usize) {
    v.site.vendor().state().troubles = vec![(word, reply); times].into();
}

#[test]
fn a_token_that_runs_out_is_renewed_and_goes_to_no_other_host() {
    for (kind, ..) in MOCKS {
        let v = with_files(kind, 30);
        let vendor = v.site.vendor();
        {
            let mut state = vendor.state();
            (state.token_life, state.rotates) = (Some(25), true);
        }
        assert_eq!(v.reload(), "30 inserted", "{kind:?}");
        assert!((2..=3).contains(&vendor.state().grants.len()), "{kind:?}: {:?}", vendor.state().grants);
        let downloads = vendor.downloads.requests();
        assert_eq!(downloads.len(), if matches!(kind, Kind::OneDrive | Kind::SharePoint | Kind::Box) { 30 } else { 0 });
        assert!(!format!("{downloads:?}").contains(PASSWORD));
    }
}

#[test]
fn a_busy_server_is_waited_for_and_a_broken_answer_stores_nothing() {
    for (kind, listing, download) in MOCKS {
        let v = with_files(kind, 1);
        let complaint = json!({"error": {"code": "broken", "message": format!("no {PASSWORD}-access-1")}}).to_string();
        let busy = |seconds| Reply::status(429).header("Retry-After", seconds);
        for (word, reply, times, code, cause) in [
            (listing, Reply::ok(&complaint), 1, "ET103", "broken"),
            (listing, Reply::ok(&complaint).cut_after(9), 1, "ET102", "cut short"),
            (listing, busy("0"), 5, "ET102", "429"),
            (download, busy("86400"), 1, "ET102", "wait 86400 s"),
            (download, Reply::ok(&complaint), 1, "ET104", "0.csv"),
            (download, Reply::status(403), 1, "ET103", "0.csv"),
        ] {
            trouble(&v, word, reply, times);
            v.fails().is(code).says(&[cause]).hides(PASSWORD);
        }
        v.site.vendor().state().repeats = true;
        v.fails().is("ET103").says(&["repeats"]);
        v.site.vendor().state().repeats = false;
        trouble(&v, download, busy("0"), 3);
        assert_eq!(v.reload(), "1 inserted", "{kind:?}");
    }
}

#[test]
fn a_sign_in_that_is_refused_with_200_is_an_error() {
    let v = with_files(Kind::Drive, 1);
    trouble(&v, "/token", Reply::ok(r#"{"error": "invalid_code"}"#), 1);
    v.fails().is("ET103").says(&["sign in", "invalid_code"]);
    let other = Http::start();
    trouble(&v, "/token", Reply::status(307).header("Location", &other.url("/token")), 1);
    v.fails().is("ET103").says(&["307"]);
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn drive_tells_of_its_limits_with_403() {
    let v = with_files(Kind::Drive, 1);
    let limit = |reason| Reply::status(403).body(json!({"error": {"errors": [{"reason": reason}]}}).to_string());
    trouble(&v, "alt=media", limit("downloadQuotaExceeded"), 1);
    v.fails().is("ET102").says(&["downloadQuotaExceeded"]);
    trouble(&v, "q=", Reply::ok(r#"{"files": [], "incompleteSearch": true}"#), 1);
    v.fails().is("ET102").says(&["incomplete"]);
    trouble(&v, "alt=media", Reply::ok(row(0, "x")), 1);
    v.fails().is("ET104").says(&["checksum"]);
    trouble(&v, "q=", limit("userRateLimitExceeded"), 1);
    assert_eq!(v.reload(), "1 inserted");
}

#[test]
fn a_google_sheet_is_read_as_a_workbook_and_other_documents_are_left_out() {
    let v = Visit::to(Kind::Drive);
    v.site.put("Leads 2.0", WORKBOOK).put("Notes", "text").put("link.csv", "");
    let kinds = ["spreadsheet", "document", "shortcut"];
    v.site.vendor().state().files[2..].iter_mut().zip(kinds).for_each(|(file, kind)| file.native = Some(kind));
    v.run("DROP TABLE t");
    v.pipeline(&v.source(""), "");
    assert_eq!([v.reload(), v.reload()], ["5 inserted", "skipped"]);
    v.site.put("Leads 2.0", WORKBOOK);
    assert_eq!([v.reload(), v.ledger().concat()], ["skipped", "Leads 2.0"]);

    // Renamed, and exported later: each part has its time in two headers.
    let mut later = WORKBOOK.to_vec();
    for (mark, offset) in [(b"PK\x03\x04", 10), (b"PK\x01\x02", 12)] {
        WORKBOOK.windows(4).enumerate().filter(|(_, bytes)| bytes == mark).for_each(|(at, _)| later[at + offset] ^= 1);
    }
    v.site.put("Leads 2.0", later).vendor().state().files[2].path = "in/Leads 3.0".into();
    assert_eq!(v.reload(), "skipped");

    v.alter_server("SET url 'gdrive://3'");
    assert_eq!(v.one("SELECT rows_read FROM etl.load('gdrive://3', 'by_id')"), "5");
}

#[test]
fn drive_files_that_share_a_name_all_load_once() {
    let v = with_files(Kind::Drive, 3);
    v.site.vendor().state().files[2..].iter_mut().for_each(|file| file.path = "in/x.csv".into());
    assert_eq!([v.reload(), v.reload()], ["3 inserted", "skipped"]);
    assert_eq!(v.rows("SELECT path FROM etl.loaded_files ORDER BY file_time"), ["x.csv", "x (4).csv", "x (5).csv"]);
    v.load_fails(&format!("{}x.csv", v.site.url)).is("ET203");
    v.site.vendor().state().files.remove(2);
    assert_eq!(v.reload(), "skipped");
}

#[test]
fn sharepoint_may_send_a_workbook_of_another_size_than_it_listed() {
    let v = Visit::to(Kind::SharePoint);
    v.site.put("leads.xlsx", WORKBOOK);
    assert_eq!(v.one(format!("SELECT rows_read FROM etl.load({}, 'leads')", v.source(""))), "5");
}

#[test]
fn a_next_page_on_another_host_is_not_asked_for() {
    let (v, other) = (with_files(Kind::OneDrive, 1), Http::start());
    trouble(&v, "children", Reply::ok(json!({"value": [], "@odata.nextLink": other.url("/v1.0/next")}).to_string()), 1);
    v.fails().is("ET103").says(&["another server"]);
    assert_eq!(other.requests().len(), 0);
}

#[test]
fn box_is_asked_again_for_a_file_that_is_not_ready() {
    let v = with_files(Kind::Box, 1);
    trouble(&v, "content", Reply::status(202).header("Retry-After", "0"), 2);
    assert_eq!(v.reload(), "1 inserted");
}

#[test]
fn a_location_may_start_at_the_top_or_at_an_id() {
    for (kind, url, counts) in [
        (Kind::OneDrive, "onedrive://me", "2 inserted"),
        (Kind::OneDrive, "onedrive://b!docs/in", "1 inserted"),
        (Kind::SharePoint, "sharepoint://acme.sharepoint.test/sites/Sales/Shared%20Documents", "2 inserted"),
        (Kind::Box, "box://0696e", "1 inserted"),
        (Kind::Drive, "gdrive://0696e", "1 inserted"),
        (Kind::Gcs, "gs://lake", "2 inserted"),
        (Kind::Dropbox, "dropbox://42", "2 inserted"),
    ] {
        let v = Visit::to(kind);
        v.site.put("a.csv", row(1, "a"));
        v.alter_server(&format!("SET url '{url}'"));
        assert_eq!(v.load(url), counts, "{url}");
        let last = v.site.vendor().api.requests().pop().unwrap().0;
        let namespace = r#"{".tag":"namespace_id","namespace_id":"42"}"#;
        assert_eq!(last.header("Dropbox-API-Path-Root"), (kind == Kind::Dropbox).then_some(namespace));
    }
}
