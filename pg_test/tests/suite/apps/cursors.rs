//! Watermarks, ranges and kept copies over an API.

use chrono::{SecondsFormat, TimeDelta, Utc};

use super::*;

const SINCE: &str = "paging => 'none', cursor => 'at', cursor_param => 'since', until_param => 'until'";

/// Neither bound is included.
fn filtered(count: usize) -> Api {
    Api::new(count, |request, list| {
        let [since, until] = ["since", "until"].map(|name| request.param(name));
        let is_wanted =
            |at: Option<&str>| at > since.as_deref() && until.as_deref().is_none_or(|until| at < Some(until));
        ok(list.iter().filter(|record| is_wanted(record["at"].as_str()) || record["at"].is_null()).cloned().collect())
    })
}

#[test]
fn a_run_asks_from_the_watermark_less_the_lookback_and_loses_no_tie_or_late_record() {
    let api = filtered(30).with(SINCE, BY_ID);
    assert_eq!((api.reload(), api.last_request().param("since")), ("30 inserted".into(), None));
    api.list().extend([item(31, 30), item(32, 20)]);
    api.list()[29]["v"] = "edited".into();
    assert_eq!(api.reload(), "2 inserted, 1 updated, 10 unchanged");
    assert_eq!(api.last_request().param("since").unwrap(), "2025-03-01T00:19:59Z");
    assert_eq!(api.one("SELECT status, etl.watermark('p') FROM etl.reload('p')"), "skipped|2025-03-01 00:30:00+00");
    api.list().push(json!({"id": 33, "at": null}));
    stops(&api).is("ET202").says(&["\"at\"", "cursor"]);
}

#[test]
fn an_id_that_turns_up_late_is_not_lost() {
    let api = Api::new(0, |request, list| {
        let after = number(request, "after").unwrap_or(0) as u64;
        ok(list.iter().filter(|record| record["id"].as_u64() > Some(after)).cloned().collect())
    });
    let api = api.with("cursor => 'id', cursor_format => 'integer', cursor_param => 'after'", "");
    for id in [5, 3, 5000, 4100] {
        api.list().push(item(id, 0));
        assert_eq!(api.reload(), "1 inserted");
    }
    assert_eq!((api.ids(), api.last_request().param("after").unwrap()), ("3 5 4100 5000".into(), "3999".into()));
}

#[test]
fn a_record_from_the_future_moves_no_watermark() {
    let api = filtered(1).with(SINCE, BY_ID);
    api.list().push(json!({"id": 2, "at": "2099-01-01T00:00:00Z"}));
    api.reload();
    api.list().push(item(3, 5));
    api.reload();
    assert_eq!(api.ids(), "1 2 3");
}

#[test]
fn a_record_that_changes_on_an_early_page_during_a_run_is_taken_by_the_next() {
    let now = |seconds| (Utc::now() + TimeDelta::seconds(seconds)).to_rfc3339_opts(SecondsFormat::Micros, true);
    let api = Api::new(2, move |request, list| match request.param("second") {
        None => ok(json!([list[0]])).header("Link", "<?second=1>; rel=next"),
        Some(_) => {
            if list[0]["v"].is_null() {
                *list = vec![json!({"id": 1, "at": now(0), "v": "new"}), json!({"id": 2, "at": now(1)})];
            }
            ok(json!([list[1]]))
        }
    });
    let api = api.with("cursor => 'at', lookback => '0'", BY_ID);
    api.reload();
    api.reload();
    assert_eq!(api.one("SELECT v FROM t WHERE id = 1"), "new");
}

#[test]
fn no_mix_of_plain_ranged_and_backfill_runs_appends_a_record_twice_and_twins_are_kept() {
    let api = filtered(200).with(SINCE, "");
    api.list().push(item(200, 200));
    assert_eq!(api.reload_with(&format!("since => '{}', until => '{}'", at(60), at(120))), "60 inserted");
    assert_eq!(api.last_request().param("until").unwrap(), "2025-03-01T02:00:01Z");
    assert_eq!(api.one("SELECT etl.watermark('p')"), "NULL");
    assert_eq!(api.reload(), "141 inserted");
    api.run(format!("CALL etl.backfill('p', '{}', '{}', '1 hour')", at(0), at(240)));
    // The same record, as another day's server might write it.
    api.list()[199] = json!({"at": at(200), "note": null, "id": 200});
    api.list().push(item(201, 195));
    assert_eq!((api.reload(), api.reload()), ("1 inserted".into(), "skipped".into()));
    assert_eq!(api.one("SELECT count(*), count(DISTINCT id) FROM t"), "202|201");
}

#[test]
fn with_an_id_a_record_is_not_appended_again_for_a_member_that_always_differs() {
    let api = Api::new(2, |_, list| {
        ok(list.iter().map(|one| json!({"id": one["id"], "at": one["at"], "seen": Utc::now()})).collect())
    });
    let api = api.with("cursor => 'at', id => 'id'", "");
    assert_eq!((api.reload(), api.reload()), ("2 inserted".into(), "skipped".into()));
}

#[test]
fn each_format_of_a_cursor_is_read_and_sent_back() {
    for (format, value, sent) in [
        ("'integer'", json!(4_000_000_000_000_000_001i64), "4000000000000000000"),
        ("'epoch'", json!(1740823200.5), "1740823199"),
        ("'epoch_ms'", json!("1740823200500"), "1740823199500"),
        ("'http'", json!("2025-03-01T11:00:00+01:00"), "Sat, 01 Mar 2025 09:59:59 GMT"),
        ("'DD.MM.YYYY HH24:MI'", json!("01.03.2025 10:00"), "01.03.2025 09:59"),
        ("'YYYY-MM-DD'", json!("2025-03-01T23:30:00Z"), "2025-03-01"),
        ("NULL", json!("2025-03-01T10:00:00.250777+0000"), "2025-03-01T09:59:59Z"),
    ] {
        let api = Api::new(0, move |_, _| ok(json!([{"id": 1, "meta": {"at": value}}])));
        let cursor = "cursor => 'meta.at', cursor_param => 'header:X-Since'";
        if !["NULL", "'http'", "'YYYY-MM-DD'"].contains(&format) {
            api.refused(&api.source(cursor), "").is("ET202").says(&["cursor_format"]);
        }
        let api =
            api.with(&format!("{cursor}, lookback => '0', cursor_format => {format}"), "timezone => 'Europe/Paris'");
        assert_eq!((api.reload(), api.reload()), ("1 inserted".into(), "skipped".into()), "{format}");
        assert_eq!(api.last_request().header("X-Since").unwrap(), sent);
    }
}

#[test]
fn start_set_watermark_reset_and_undo_say_where_the_next_run_asks_from() {
    let api = filtered(60).with(&format!("{SINCE}, start => '{}', lookback => '0'", at(51)), BY_ID);
    assert_eq!(api.reload(), "10 inserted");
    api.run(format!("SELECT etl.set_watermark('p', '{}')", at(41)));
    assert_eq!(api.reload(), "10 inserted, 10 unchanged");
    api.run(format!("SELECT etl.undo({})", api.last_run()));
    assert_eq!(api.reload(), "10 inserted, 10 unchanged");
    api.run("DELETE FROM t WHERE id = 55; SELECT etl.reset('p')");
    assert_eq!(api.reload(), "1 inserted, 9 unchanged");
}

#[test]
fn import_once_asks_once_and_import_all_is_a_snapshot() {
    let api = filtered(3).with(&format!("{SINCE}, import => 'once'"), BY_ID);
    assert_eq!(api.reload_with(&format!("since => '{}'", at(3))), "1 inserted");
    api.list().remove(0);
    assert_eq!((api.reload(), api.http.requests().len()), ("2 inserted, 1 unchanged".into(), 1));
    api.run(format!("SELECT etl.alter_pipeline('p', source => {}, on_missing => 'delete')", api.source("")));
    assert_eq!((api.reload(), api.ids()), ("2 unchanged, 1 deleted".into(), "2 3".into()));
    api.list().clear();
    stops(&api).is("ET302");
}

#[test]
fn a_partition_is_replaced_from_all_of_its_records() {
    let api = filtered(0).with(SINCE, "mode => 'replace_partitions', partition_by => '{shop}'");
    let sale = |id, minute| json!({"id": id, "at": at(minute), "shop": "north"});
    api.list().extend([sale(1, 1), sale(2, 100)]);
    api.reload();
    api.list().push(sale(3, 200));
    assert_eq!((api.reload(), api.ids()), ("1 inserted, 2 unchanged".into(), "1 2 3".into()));
}

#[test]
fn values_keep_every_digit_and_a_preview_spends_few_requests() {
    let api = Api::new(0, |request, _| {
        let page = number(request, "p").unwrap_or(0);
        let record =
            r#"{"id": 4000000000000000001, "amt": 0.10000000000000000001, "zip": "00501", "to": {"city": "Köln"}}"#;
        let reply = Reply::ok(format!("[{}]", [record; 100].join(",\n")));
        if page < 30 { reply.header("Link", &format!("<?p={}>; rel=next", page + 1)) } else { reply }
    });
    let api = api.with("", &format!(r#"{BY_ID}, columns => '{{"city": {{"from": "to.city"}}}}'"#));
    assert_eq!(api.one("SELECT count(*) FROM etl.preview('p')"), "5");
    assert!(api.http.requests().len() < 6);
    api.reload();
    assert_eq!(api.one("SELECT id, amt, zip, city FROM t"), "4000000000000000001|0.10000000000000000001|00501|Köln");
}
