//! Every way of paging comes to every record once, even in a list that changes meanwhile.

use std::sync::atomic::{AtomicUsize, Ordering};

use pg_test::Rng;

use super::*;

const SEVEN: &str = "1 2 3 4 5 6 7";

#[track_caller]
fn loads_seven(arguments: &str, answer: impl Fn(&Request, &[Value]) -> Reply + Send + Sync + 'static) -> Api {
    let api = Api::new(7, move |request, list| answer(request, list)).with(arguments, "mode => 'append'");
    assert_eq!((api.reload(), api.ids()), ("7 inserted".into(), SEVEN.into()), "{arguments}");
    api
}

fn after(from: usize) -> Option<usize> {
    (from + 3 < 7).then_some(from + 3)
}

#[test]
fn a_link_is_followed_from_the_header_or_the_body() {
    loads_seven("", |request, list| {
        let from = number(request, "from").unwrap_or(0);
        let next = after(from).map(|next| format!(", </items?from={next}&a=1,2>; rel=\"next\"")).unwrap_or_default();
        ok(json!(three(list, from))).header("Link", &format!("</items>; rel=\"first\"{next}"))
    });
    loads_seven("'value', 'link', next => '@odata.nextLink'", |request, list| {
        let from = number(request, "from").unwrap_or(0);
        let page =
            json!({"value": three(list, from), "@odata.nextLink": after(from).map(|next| format!("?from={next}"))});
        Reply::ok(format!("\u{feff}\n{page:#}"))
    });
}

#[test]
fn the_next_page_is_found_in_any_spelling() {
    for parameters in ["REL=next", "rel=\"next\"; title=\"nächste Seite\""] {
        loads_seven("", move |request, list| {
            let from = number(request, "from").unwrap_or(0);
            let link = after(from).map(|next| format!("</items?from={next}>; {parameters}"));
            ok(json!(three(list, from))).header("Link", &link.unwrap_or_default())
        });
    }
    loads_seven("paging => 'token', next => 'header:X-Next', page_param => 'after'", |request, list| {
        let from = request.param("after").map_or(0, |token| token.strip_prefix("Köln ").unwrap().parse().unwrap());
        ok(json!(three(list, from))).header("X-Next", &after(from).map_or(String::new(), |next| format!("Köln {next}")))
    });
    loads_seven("'items', 'link', next => 'to'", |request, list| {
        let from = number(request, "from").unwrap_or(0);
        ok(json!({"\0": 1, "items": three(list, from), "to": after(from).map(|next| format!("?from={next}"))}))
    });
}

#[test]
fn pages_that_end_in_twins_are_not_taken_for_one() {
    for first in [0, 1] {
        let api = Api::new(0, move |request, _| {
            let list = [1, 2, 9, 3, 4, 9, 5].map(|id| item(id, 0));
            ok(json!(three(&list, (number(request, "page").unwrap_or(first) - first) * 3)))
        });
        let api = api.with("paging => 'page'", "mode => 'append'");
        assert_eq!((api.reload(), api.ids()), ("7 inserted".into(), "1 2 3 4 5 9 9".into()));
    }
}

#[test]
fn a_token_goes_back_as_text_in_a_parameter_a_header_or_the_body() {
    const ODD: &str = "&x=# +%\"";
    let from = |token: Option<&str>| token.map_or(0, |token| token.strip_suffix(ODD).unwrap().parse().unwrap());
    let token = |from| after(from).map(|next| format!("{next}{ODD}"));
    loads_seven("'a.items', 'token', next => 'a.token', page_param => 'after'", move |request, list| {
        let from = from(request.param("after").as_deref());
        ok(json!({"a": {"items": three(list, from), "token": token(from)}}))
    });
    loads_seven("paging => 'token', next => 'header:X-Next', page_param => 'header:X-From'", move |request, list| {
        let from = from(request.header("X-From"));
        ok(json!(three(list, from))).header("X-Next", &token(from).unwrap_or_default())
    });
    let in_body =
        r#"'items', 'token', next => 'end', more => 'more', page_param => 'body:page.after', body => '{"q": 1}'"#;
    loads_seven(in_body, move |request, list| {
        let body: Value = serde_json::from_slice(&request.body).unwrap();
        assert_eq!((&*request.method, &body["q"]), ("POST", &json!(1)));
        let from = from(body["page"]["after"].as_str());
        ok(json!({"items": three(list, from), "end": format!("{}{ODD}", from + 3), "more": after(from).is_some()}))
    });
}

#[test]
fn pages_may_count_from_0_or_from_1_and_be_smaller_than_asked_for() {
    for first in [0, 1] {
        loads_seven("paging => 'page'", move |request, list| {
            ok(json!(three(list, (number(request, "page").unwrap_or(first) - first) * 3)))
        });
    }
    loads_seven("'results', 'page', page_param => 'p', more => 'next'", |request, list| {
        let from = (number(request, "p").unwrap_or(1) - 1) * 3;
        if from < 7 { ok(json!({"results": three(list, from), "next": after(from)})) } else { Reply::status(404) }
    });
    let api = loads_seven("paging => 'offset'", |request, list| {
        ok(json!(three(list, number(request, "offset").unwrap_or(0))))
    });
    assert_eq!(api.http.requests().len(), 4);
    loads_seven("paging => 'offset'", |request, list| {
        ok(json!(list.get(number(request, "offset").unwrap_or(0)).as_slice()))
    });
}

#[test]
fn an_offset_that_counts_from_1_is_refused_until_the_url_says_so() {
    let api = Api::new(7, |request, list| ok(json!(three(list, number(request, "offset").unwrap_or(1).max(1) - 1))));
    api.refused(&api.source("paging => 'offset'"), BY_ID).says(&["first value in the URL"]);
    api.pipeline(&api.source("paging => 'offset'").replace("/items", "/items?offset=1"), "mode => 'append'");
    assert_eq!((api.reload(), api.ids()), ("7 inserted".into(), SEVEN.into()));
}

fn numbered(request: &Request, list: &[Value]) -> Reply {
    let from = number(request, "offset").or(number(request, "page").map(|page| (page - 1) * 3));
    ok(json!(three(list, from.unwrap_or(0))))
}

#[test]
fn a_row_that_slides_back_when_another_is_edited_between_two_pages_is_not_lost() {
    for paging in ["offset", "page"] {
        let api = Api::new(7, |request, list| {
            if (number(request, "offset") > Some(0) || number(request, "page") == Some(2)) && list[0]["id"] == 1 {
                list.remove(0);
                list.push(item(1, 30));
            }
            numbered(request, list)
        });
        let api = api.with(&format!("paging => '{paging}', cursor => 'at'"), BY_ID);
        api.reload();
        assert_eq!((api.ids(), api.one("SELECT etl.watermark('p')")), (SEVEN.into(), "2025-03-01 00:30:00+00".into()));
    }
}

#[test]
fn whatever_changes_between_pages_each_record_that_stays_is_taken_once() {
    let api = Api::new(0, |_, _| Reply::status(500));
    for seed in 0..60 {
        let paging = ["offset", "page"][seed as usize % 2];
        *api.list() = (1..=20).map(|id| item(id, id)).collect();
        let (list, random, added) = (api.list.clone(), Mutex::new(Rng::with_seed(seed)), AtomicUsize::new(100));
        api.http.on("/items", move |request| {
            let (mut list, mut random) = (list.lock().unwrap(), random.lock().unwrap());
            for _ in 0..if random.u8(..5) == 0 { random.usize(1..5) } else { 0 } {
                let place = random.usize(..list.len());
                match seed % 4 < 2 {
                    true if list.len() > 4 => drop(list.remove(place)),
                    true => {}
                    false => list.insert(place, item(added.fetch_add(1, Ordering::Relaxed), 0)),
                }
            }
            numbered(request, &list)
        });
        api.run(format!(
            "DROP TABLE IF EXISTS t; SELECT etl.load({}, 't')",
            api.source(&format!("paging => '{paging}'"))
        ));
        let taken: Vec<u64> = api.rows("SELECT id FROM t ORDER BY id").iter().map(|id| id.parse().unwrap()).collect();
        let stayed: Vec<_> =
            api.list().iter().filter_map(|record| record["id"].as_u64()).filter(|id| *id <= 20).collect();
        assert!(
            stayed.iter().all(|id| taken.contains(id)) && taken.is_sorted_by(|a, b| a < b),
            "seed {seed}: {taken:?}"
        );
    }
}

#[test]
fn a_record_that_jumps_to_the_front_is_not_taken_for_deleted() {
    let api = Api::new(9, |request, list| {
        if number(request, "offset") > Some(3) && list[0]["id"] == 1 {
            list.rotate_right(1);
        }
        numbered(request, list)
    });
    let api = api.with("paging => 'offset'", "mode => 'replace'");
    assert_eq!((api.reload(), api.ids()), ("9 inserted".into(), format!("{SEVEN} 8 9")));
}

#[test]
fn paging_goes_on_past_a_page_of_known_rows_or_of_none() {
    let api = Api::new(6, |request, list| match number(request, "from").unwrap_or(0) {
        0 => ok(json!({"items": three(list, 0), "next": 1})),
        1 => ok(json!({"items": [], "next": 3})),
        from => ok(json!({"items": list[from..]})),
    });
    let api = api.with("'items', 'token', 'at', next => 'next', page_param => 'from'", "");
    api.reload();
    api.list().push(item(7, 7));
    assert_eq!((api.reload(), api.ids()), ("1 inserted".into(), SEVEN.into()));
}

#[test]
fn a_server_that_never_comes_to_an_end_is_given_up_soon() {
    for arguments in ["'token', next => 'next', page_param => 'from'", "'link', next => 'next'", "'page'", "'offset'"] {
        let api = Api::new(3, |_, list| ok(json!({"items": list, "next": "?same"})))
            .with(&format!("'items', {arguments}"), BY_ID);
        stops(&api).is_one_of(&["ET103", "ET104"]).says(&["page_param"]);
        assert!(api.http.requests().len() < 15, "{arguments}");
    }
    let api = Api::new(0, |request, _| ok(json!({"items": [], "next": number(request, "from").unwrap_or(0) + 1})));
    stops(&api.with("'items', 'token', next => 'next', page_param => 'from'", BY_ID)).says(&["1000 empty pages"]);
}

#[test]
fn a_first_page_is_not_taken_for_all_there_is() {
    for (sign, value) in [("has_more", json!(true)), ("next_cursor", json!("abc")), ("total", json!(7))] {
        let api = Api::new(3, move |_, list| ok(json!({"items": list, "meta": {sign: value}})));
        api.refused(&api.source(""), BY_ID).is("ET203").says(&["records => 'items'"]);
        api.refused(&api.source("'items'"), BY_ID).is("ET203").says(&[&format!("meta.{sign}"), "paging => 'none'"]);
        api.refused(&api.source("'items', 'link', next => 'misspelt'"), BY_ID).is("ET203");
        assert_eq!(api.with("'items', 'none'", BY_ID).reload(), "3 inserted");
    }
    let api = Api::new(0, |_, _| ok(json!({"id": 1, "total": 25}))).with("''", BY_ID);
    assert_eq!((api.reload(), api.t()), ("1 inserted".into(), vec!["1|25".into()]));
}

#[test]
fn a_full_page_that_says_nothing_of_more_is_not_taken_for_all_there_is() {
    let api = Api::new(3, |_, list| ok(json!(list)).header("X-Total-Count", "7"));
    api.refused(&api.source(""), BY_ID).is("ET203").says(&["X-Total-Count"]);
    let api = Api::new(100, |request, list| ok(json!(list[..number(request, "limit").unwrap_or(50)])));
    api.refused(&api.source("").replace("/items", "/items?limit=7"), BY_ID).is("ET203").says(&["exactly 7"]);
    api.refused(&api.source(""), BY_ID).is("ET203").says(&["exactly 50", "paging => 'none'"]);
    assert_eq!(api.with("paging => 'none'", BY_ID).reload(), "50 inserted");
    let api = Api::new(50, |_, list| ok(json!({"items": list, "onward": null})));
    api.refused(&api.source("'items', 'link', next => 'misspelt'"), BY_ID).is("ET203").says(&["exactly 50"]);
    assert_eq!(api.with("'items', 'link', next => 'onward'", BY_ID).reload(), "50 inserted");
    let api = Api::new(50, |_, list| ok(json!({"items": list, "total": 50})));
    assert_eq!(api.with("'items'", BY_ID).reload(), "50 inserted");
}
