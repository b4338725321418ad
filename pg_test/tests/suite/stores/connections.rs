//! The options of connections to stores, and `etl.test_connection`.

use pg_test::{Http, Reply};

use super::*;

fn server(options: &str) -> String {
    format!("CREATE SERVER c FOREIGN DATA WRAPPER etl OPTIONS ({options});")
}

#[test]
fn an_option_that_is_secret_wrong_or_of_no_use_is_refused() {
    let db = Db::new();
    for (options, word) in [
        ("url 's3://b', secret_access_key 'x'", "belongs in the user mapping"),
        ("url 'azure://a/c', sas_token 'x'", "belongs in the user mapping"),
        ("url 's3://b', endpoint 'http://me:x@127.0.0.1'", "invalid endpoint"),
        ("url 's3://b', region 'x.test/'", "invalid region"),
        ("url 's3://b', host_key 'SHA256:x'", "region"),
        ("url 'ftp://127.0.0.1', implicit_tls 'true'", "unknown option"),
        ("url 'sftp://127.0.0.1', host_key 'any'", "invalid host_key"),
        ("url 'webdav://127.0.0.1'", "sftp"),
    ] {
        db.error(server(options)).is("22023").says(&[word]);
    }
    db.run(server("url 's3://b', endpoint 'http://127.0.0.1:1'"));
    let mapping = |options| format!("CREATE USER MAPPING FOR PUBLIC SERVER c OPTIONS ({options})");
    db.error(mapping("account_key 'x', sas_token 'y'")).is("22023").says(&["two ways"]);
    db.run(mapping("password 'x'"));
    db.error("SELECT etl.test_connection('c')").is("22023").says(&["\"password\" means nothing for s3://"]);
}

#[test]
fn only_a_superuser_lets_a_connection_use_a_file_of_the_server() {
    let admin = Db::new();
    admin.run("GRANT USAGE ON FOREIGN DATA WRAPPER etl TO PUBLIC");
    let (plain, trusted) = (admin.role("ana", &["etl_user"]), admin.role("bo", &["etl_user", "etl_fetch_anywhere"]));
    plain.error(server("url 's3://b'")).is("42501");
    trusted.error(server("url 'ftps://127.0.0.1', sslrootcert '/x.crt'")).is("42501").says(&["superuser"]);
}

#[test]
fn a_connection_of_any_kind_can_be_tested() {
    let (s, http, test) = (Story::new(NO_TABLE), Http::start(), "SELECT etl.test_connection('c')");
    let again = |url: &str, mapping: &str| {
        let server = server(&format!("url '{url}'"));
        s.run(format!("DROP SERVER IF EXISTS c CASCADE; {server} CREATE USER MAPPING FOR PUBLIC SERVER c {mapping}"));
    };
    s.error(test).is("42704");
    again(&s.folder.to_string(), "");
    assert_eq!(s.one(test), "listed the folder");
    s.role("ana", &["etl_user"]).error(test).is("42501");
    again(&s.folder.path("nothing"), "");
    s.error(test).is("ET101");

    let url = http
        .on("/", |request| Reply::status(if request.header("Authorization") == Some("Bearer t") { 200 } else { 401 }));
    again(&url, "OPTIONS (token 't')");
    assert_eq!(s.one(test), "the server answered 200 OK");
    again(&url, "OPTIONS (token 'wrong')");
    s.error(test).is("ET103").says(&["401"]);

    let url = format!("postgresql://127.0.0.1:{}/postgres", s.cluster().port);
    again(&url, &format!("OPTIONS (user 'postgres', password '{}')", s.cluster().password));
    assert_eq!(s.one(test), "logged in");
    again(&url, "OPTIONS (user 'postgres', password 'hunter2')");
    s.error(test).says(&["password"]).hides("hunter2");
}

#[test]
fn the_servers_environment_gives_no_key_and_no_proxy_unless_a_superuser_says_so() {
    let (http, proxy) = (Http::start(), Http::start());
    let keys = [("AWS_ACCESS_KEY_ID", "own"), ("AWS_SECRET_ACCESS_KEY", "own")];
    let address = proxy.url("");
    let variables = [("HTTP_PROXY", &*address), ("NO_PROXY", ""), ("no_proxy", ""), keys[0], keys[1]];
    let db = Cluster::in_environment(&["fsync=off"], &variables).database();
    http.reply("*", Reply::status(403));
    proxy.reply("*", Reply::status(407));
    db.run(server(&format!("url 's3://b/', endpoint '{}'", http.url(""))));
    db.error("SELECT etl.test_connection('c')").says(&["403"]);
    assert_eq!((http.requests()[0].0.header("Authorization"), proxy.requests().len()), (None, 0));
    db.run("SET etl.use_proxy = on");
    db.error("SELECT etl.test_connection('c')").says(&["407"]);
}
