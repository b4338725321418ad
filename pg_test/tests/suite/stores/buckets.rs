//! S3, Google Cloud Storage and Azure.

use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use pg_test::stores::{AZURE_SAS, KEYS, PASSWORD, azurite_with_oauth, s3_endpoint};
use pg_test::{Http, Reply};
use serde_json::json;

use super::*;

#[test]
fn a_listing_is_paged_to_its_end_over_a_few_connections() {
    for kind in [Kind::S3, Kind::Azure] {
        let v = Visit::to(kind);
        // Hidden files fill the first page without having to be fetched.
        (0..1000).for_each(|n| _ = v.site.put(&format!(".{n}"), ""));
        (0..100).for_each(|id| _ = v.site.put(&format!("{id}.csv"), row(id, "v")));
        assert_eq!([v.watch("").reload(), v.one("SELECT sum(id) FROM t")], ["100 inserted", "4950"]);
        assert!(v.site.relay.connections() < 50, "{}", v.site.relay.connections());
    }
}

#[test]
fn gzip_members_all_load_and_a_cut_file_none() {
    let (v, member) = (Visit::to(Kind::S3), include_bytes!("../../../../fetch/tests/files/leads.csv.gz"));
    v.site.put("one.csv.gz", member).put("two.csv.gz", member.repeat(2)).put("cut.csv.gz", &member[..member.len() - 9]);
    let load = |name| format!("SELECT rows_read FROM etl.load('{}{name}.csv.gz', '{name}')", v.site.url);
    let [one, two] = ["one", "two"].map(|name| v.one(load(name)).parse::<u32>().unwrap());
    assert_eq!([one, two], [5, 10]);
    v.error(load("cut")).is("ET201");
}

#[test]
fn https_needs_a_certificate_that_is_trusted_and_for_the_host() {
    let v = Visit::to(Kind::S3);
    (0..40).for_each(|id| _ = v.site.put(&format!("{id}.csv"), row(id, "v")));
    v.alter_server(&format!("SET endpoint '{}'", s3_endpoint(true)));
    v.watch("").fails().is("ET103").says(&["certificate", "sslrootcert"]);
    v.alter_server(&format!("ADD sslrootcert '{}'", KEYS.folder.path("tls.crt")));
    assert_eq!(v.reload(), "40 inserted");
    v.alter_server(&format!("SET endpoint '{}'", s3_endpoint(true).replace("127.0.0.1", "localhost")));
    v.fails().is("ET103").says(&["certificate"]);
}

#[test]
fn a_public_file_needs_no_key_and_no_right_to_list() {
    let v = Visit::to(Kind::S3);
    v.alter_mapping("DROP access_key_id, DROP secret_access_key");
    v.load_fails(&v.site.url).is("ET103").says(&["AccessDenied"]);
    v.alter_server("SET url 's3://public'");
    assert_eq!([v.load("s3://public/ready.csv"), v.values()], ["1 inserted", "ready"]);
}

#[test]
fn a_missing_bucket_and_half_a_key_are_named() {
    let v = Visit::to(Kind::S3);
    v.alter_server("SET url 's3://nowhere/'");
    v.error("SELECT etl.test_connection('site')").is("ET101").says(&["NoSuchBucket"]);
    v.alter_mapping("DROP secret_access_key");
    v.error("SELECT etl.test_connection('site')").is("22023").says(&["secret_access_key"]);
}

#[test]
fn google_storage_takes_hmac_keys() {
    let v = Visit::to(Kind::S3);
    let url = v.site.put("a.csv", row(1, "a")).url.replace("s3:", "gs:");
    v.alter_server(&format!("SET url '{url}'"));
    assert_eq!(v.load(&url), "1 inserted");
}

#[test]
fn azure_takes_a_shared_access_signature() {
    let v = Visit::to(Kind::Azure);
    v.site.put("a.csv", row(1, "a"));
    v.alter_mapping(&format!("DROP account_key, ADD sas_token '?{AZURE_SAS}'"));
    assert_eq!([v.load(&v.site.url), v.load(&format!("{}a.csv", v.site.url))], ["1 inserted", "1 unchanged"]);
    v.alter_mapping(&format!("SET sas_token '{}'", AZURE_SAS.replace("2100", "2101")));
    v.load_fails(&v.site.url).is("ET103").says(&["403"]).hides("zkijXgrq");
}

#[test]
fn azure_takes_oauth_and_renews_a_token_that_has_run_out() {
    let (s, http, server) = (Story::new(KEYED), Http::start(), azurite_with_oauth(&row(1, "a")));
    let next_life = Mutex::new(0);
    let token_url = http.on("/token", move |request| {
        let field = |name| request.param(name).unwrap_or_default();
        if [field("grant_type"), field("client_id"), field("client_secret")] != ["client_credentials", "app", PASSWORD]
        {
            return Reply::status(401).body(json!({"error": "invalid_client"}).to_string());
        }
        let (now, mut next_life) = (chrono::Utc::now().timestamp(), next_life.lock().unwrap());
        let claims = json!({"aud": field("scope").strip_suffix("/.default"), "iss": "https://sts.windows.net/acme/",
            "iat": now - 60, "nbf": now - 60, "exp": now + 3600});
        // The first is good for one request.
        let life = std::mem::replace(&mut *next_life, 3600);
        let [head, claims] = [json!({"alg": "RS256", "typ": "JWT"}), claims].map(|part| {
            let text = openssl::base64::encode_block(part.to_string().as_bytes());
            text.replace('=', "").replace('+', "-").replace('/', "_")
        });
        Reply::ok(json!({"access_token": format!("{head}.{claims}.c2lnbmVk"), "expires_in": life}).to_string())
    });
    s.run(format!(
        "CREATE SERVER b FOREIGN DATA WRAPPER etl OPTIONS (url 'azure://acme/lake/', token_url '{token_url}', \
         endpoint 'https://127.0.0.1:{}/acme', sslrootcert '{}'); \
         CREATE USER MAPPING FOR PUBLIC SERVER b OPTIONS (client_id 'app', client_secret '{PASSWORD}')",
        server.port,
        KEYS.folder.path("tls.crt")
    ));
    s.pipeline("'azure://acme/lake/'", "");
    assert_eq!([s.reload(), counts(&s, "etl.load('azure://acme/lake/a.csv', 't')")], ["1 inserted", "1 unchanged"]);
    assert_eq!(http.requests().len(), 2);
    s.run("ALTER SERVER b OPTIONS (ADD scope 'https://other.test/.default')");
    s.fails().is("ET103").says(&["AuthenticationFailed"]).hides("eyJ");
    s.run("ALTER USER MAPPING FOR PUBLIC SERVER b OPTIONS (SET client_secret 'hunter3')");
    s.fails().is("ET103").says(&["invalid_client"]).hides("hunter");
}

/// A bucket on a server that answers as the test tells it to.
fn scripted() -> (Story, Http) {
    let (s, http) = (Story::new(KEYED), Http::start());
    s.run(format!(
        "CREATE SERVER b FOREIGN DATA WRAPPER etl OPTIONS (url 's3://b', endpoint '{}'); CREATE USER MAPPING FOR PUBLIC \
         SERVER b OPTIONS (access_key_id 'id', secret_access_key 'key', session_token '{PASSWORD}')",
        http.url("")
    ));
    s.pipeline("'s3://b/'", "");
    (s, http)
}

fn listing(files: usize, end: &str) -> String {
    let facts = "<Size>9</Size><ETag>\"t\"</ETag><LastModified>2025-01-01T00:00:00.000Z</LastModified>";
    let objects: String = (0..files).map(|id| format!("<Contents><Key>{id}.csv</Key>{facts}</Contents>")).collect();
    format!("<ListBucketResult>{objects}{end}</ListBucketResult>")
}

const COMPLETE: &str = "<IsTruncated>false</IsTruncated>";

#[test]
fn a_listing_that_is_not_whole_is_an_error() {
    let (s, http) = scripted();
    http.reply("*", Reply::ok(row(0, "a")));
    let (whole, again) =
        (listing(1, COMPLETE), "<IsTruncated>true</IsTruncated><NextContinuationToken>t</NextContinuationToken>");
    let complaint =
        |code| format!("<Error><Code>{code}</Code><Message>No {PASSWORD}</Message><Token>{PASSWORD}</Token></Error>");
    for (reply, code, word) in [
        (Reply::ok(&whole).cut_after(60), "ET102", "cut short"),
        (Reply::ok(&whole[..whole.len() - 19]), "ET103", "not a list"),
        (Reply::ok("<html><body>Please log in</body></html>"), "ET103", "not a list"),
        (Reply::ok(complaint("InternalError")), "ET103", "InternalError"),
        (Reply::ok(listing(1, "<IsTruncated>true</IsTruncated>")), "ET103", "cuts its list"),
        (Reply::ok(listing(1, again)), "ET103", "repeats"),
        (Reply::status(400).body(complaint("ExpiredToken")), "ET103", "ExpiredToken"),
        (Reply::status(503).header("Retry-After", "0").body(complaint("SlowDown")), "ET102", "SlowDown"),
        (Reply::status(301).header("x-amz-bucket-region", "eu-west-1"), "ET103", "region 'eu-west-1'"),
    ] {
        http.reply("/b/", reply);
        s.fails().is(code).says(&["s3://b/", word]).hides(PASSWORD);
    }
    http.reply("/b/", Reply::ok(whole));
    for reply in [Reply::status(412), Reply::status(404), Reply::ok(row(0, "longer"))] {
        http.reply("/b/0.csv", reply);
        s.fails().is("ET104").says(&["0.csv"]);
    }
    http.reply("/b/0.csv", Reply::ok(row(0, "a")));
    assert_eq!(s.reload(), "1 inserted");
    assert!(http.requests().iter().all(|(request, _)| request.header("x-amz-security-token") == Some(PASSWORD)));
}

#[test]
fn a_key_does_not_follow_a_redirect() {
    let ((s, http), other) = (scripted(), Http::start());
    http.reply("/b/", Reply::ok(listing(1, COMPLETE)));
    http.reply("/b/0.csv", Reply::redirect(&other.file("/0.csv", row(0, "a"))));
    assert_eq!(s.reload(), "1 inserted");
    let names: Vec<_> = other.requests()[0].0.headers.iter().map(|header| header.0.clone()).collect();
    assert!(names.iter().all(|name| ["host", "accept", "user-agent"].contains(&name.as_str())), "{names:?}");
}

#[test]
fn files_are_fetched_several_at_a_time_and_one_failure_ends_all() {
    let (s, http) = scripted();
    http.reply("/b/", Reply::ok(listing(10, COMPLETE)));
    http.reply("*", Reply::silence());
    http.reply("/b/7.csv", Reply::status(403));
    s.fails().is("ET103").says(&["7.csv"]);

    // No file comes until all ten have been asked for.
    let asked = Arc::new((Mutex::new(0), Condvar::new()));
    let (s, http) = scripted();
    http.reply("/b/", Reply::ok(listing(10, COMPLETE)));
    http.on("*", move |request| {
        *asked.0.lock().unwrap() += 1;
        asked.1.notify_all();
        let waited = asked.1.wait_timeout_while(asked.0.lock().unwrap(), Duration::from_secs(20), |count| *count < 10);
        if waited.unwrap().1.timed_out() {
            Reply::status(400)
        } else {
            Reply::ok(row(request.path()[3..4].parse().unwrap(), "a"))
        }
    });
    assert_eq!(s.reload(), "10 inserted");
}
