//! Who may read which source, and who may see and run which pipeline.

use pg_test::{Db, Http, Reply, quote};

use crate::story::*;

const READER: &[&str] = &["etl_user", "pg_read_server_files"];

fn load(location: &str) -> String {
    format!("SELECT inserted FROM etl.load({}, 't')", quote(location))
}

/// A role that may use only a connection to `url`.
fn connected(admin: &Db, url: &str, secrets: &str) -> Db {
    let ana = admin.role("ana", &["etl_user"]);
    admin.run(format!(
        "CREATE SERVER drop_zone FOREIGN DATA WRAPPER etl OPTIONS (url '{url}'); \
         CREATE USER MAPPING FOR {0} SERVER drop_zone {secrets}; GRANT USAGE ON FOREIGN SERVER drop_zone TO {0}",
        ana.user
    ));
    ana
}

#[test]
fn a_role_needs_etl_user() {
    let s = Story::new("");
    let stranger = s.put("id\n1\n").role("stranger", &["pg_read_server_files"]);
    for sql in [&load(&s.folder.path("data.csv")), &Story::create(&s.path(), ""), "TABLE etl.pipelines"] {
        stranger.error(sql).is("42501");
    }
}

#[test]
fn a_server_file_needs_pg_read_server_files() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", &["etl_user", "etl_fetch_anywhere"]), "");
    let path = s.put("id\n1\n").folder.path("data.csv");
    for location in [path.clone(), format!("file://{path}"), s.folder.to_string(), s.folder.path("absent.csv")] {
        s.error(load(&location)).is("42501").says(&["pg_read_server_files"]);
    }
    s.refused(&s.path(), "").is("42501");
    admin.run(format!("GRANT pg_read_server_files TO {}", s.user));
    assert_eq!(s.one(load(&path)), "1");
}

#[test]
fn an_address_needs_etl_fetch_anywhere() {
    let (admin, http) = (Db::new(), Http::start());
    let (ana, url) = (admin.role("ana", READER), http.file("/leads.csv", "id\n1\n"));
    ana.error(load(&url)).is("42501").says(&["etl_fetch_anywhere"]);
    assert_eq!(http.requests().len(), 0);
    admin.run(format!("GRANT etl_fetch_anywhere TO {}", ana.user));
    assert_eq!(ana.one(load(&url)), "1");
}

#[test]
fn a_redirect_never_leads_to_a_server_file() {
    let (s, http) = (Story::new(""), Http::start());
    let url =
        http.reply("/leads.csv", Reply::redirect(&format!("file://{}", s.put("id\n1\n").folder.path("data.csv"))));
    s.role("ana", &["etl_user", "etl_fetch_anywhere"]).error(load(&url)).is_one_of(&["42501", "ET103"]);
}

#[test]
fn a_connection_opens_only_its_own_folder() {
    let s = Story::new("");
    let (inside, outside) = (s.folder.write("in/a.csv", "id\n1\n"), s.folder.write("inner/b.csv", "id\n2\n"));
    let ana = connected(&s, &format!("file://{}/in/", s.folder), "");
    assert_eq!(ana.one(load(&inside)), "1");
    std::os::unix::fs::symlink(&outside, s.folder.path("in/link.csv")).unwrap();
    for name in ["inner/b.csv", "in/../inner/b.csv", "in/link.csv", "in"] {
        ana.error(load(&s.folder.path(name))).is("42501");
    }
    s.role("bob", &["etl_user"]).error(load(&inside)).is("42501");
    assert_eq!(ana.table("t"), ["1"]);
}

#[test]
fn a_link_leads_not_even_a_superuser_out_of_a_folder() {
    let s = Story::new("");
    s.folder.write("in/a.csv", "id\n1\n");
    std::os::unix::fs::symlink(s.folder.write("other/b.csv", "id\n2\n"), s.folder.path("in/link.csv")).unwrap();
    let refused =
        |word| ["in", "in/link.csv"].map(|name| _ = s.error(load(&s.folder.path(name))).is("42501").says(&[word]));
    refused("out of its folder");
    connected(&s, &s.folder.path("in"), "");
    refused("url of its connection");
    s.run(format!("ALTER SERVER drop_zone OPTIONS (SET url '{}')", s.folder));
    assert_eq!(s.one(load(&s.folder.path("in"))), "2");
}

#[test]
fn a_connection_opens_only_its_own_url_and_sends_its_secret_only_there() {
    let (admin, http, elsewhere) = (Db::new(), Http::start(), Http::start());
    let ana = connected(&admin, &http.url("/in/"), "OPTIONS (token 'hunter2')");
    assert_eq!(ana.one(load(&http.file("/in/a.csv", "id\n1\n"))), "1");
    assert_eq!(http.requests()[0].0.header("Authorization"), Some("Bearer hunter2"));
    let away = http.reply("/in/away.csv", Reply::redirect(&elsewhere.file("/b.csv", "id\n2\n")));
    for url in [&http.file("/inner/b.csv", "id\n2\n"), &http.url("/in/../inner/b.csv"), &away] {
        ana.error(load(url)).is("42501").hides("hunter2");
    }
    assert_eq!((http.requests().len(), elsewhere.requests().len()), (2, 0));
    admin.run(format!("GRANT etl_fetch_anywhere TO {}", ana.user));
    assert_eq!(ana.one(load(&away)), "1");
    assert_eq!(elsewhere.requests()[0].0.header("Authorization"), None);
}

#[test]
fn a_right_that_was_revoked_stops_the_next_run() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), KEYED);
    s.put("id,v\n1,a\n").pipeline(&s.path(), "");
    admin.run(format!("REVOKE pg_read_server_files FROM {}", s.user));
    s.fails().is("42501");
    admin.error("SELECT etl.reload('p')").is("42501");
    s.error("SELECT * FROM etl.preview('p')").is("42501");
}

#[test]
fn only_the_owners_members_see_and_run_a_pipeline() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), KEYED);
    s.pipeline(&s.path(), "max_rejects => 1");
    s.put("id,v\n1,a\nx,b\n").reload();
    let (bob, colleague) = (admin.role("bob", READER), admin.role("cy", &[&s.user]));
    for view in ["pipelines", "runs", "versions", "loaded_files", "rejects"] {
        let count = format!("SELECT count(*) FROM etl.{view}");
        assert_eq!([bob.one(&count), colleague.one(&count)], ["0", "1"], "in etl.{view}");
    }
    let run = s.last_run();
    for call in [
        "reload('p')",
        "preview('p')",
        "alter_pipeline('p', mode => 'replace')",
        "drop_pipeline('p')",
        "skip_file('p', 'data.csv')",
        "forget_file('p', 'data.csv')",
        "add_check('p', 'c', max_rows => 0)",
        &format!("undo({run})"),
        &format!("changes(NULL::t, {run})"),
        "as_of(NULL::t, 1)",
    ] {
        bob.error(format!("SELECT * FROM etl.{call}")).is_one_of(&["42501", "42704"]);
    }
    s.put("id,v\n1,b\n");
    assert_eq!(counts(&colleague, "etl.reload('p')"), "1 updated");
}

#[test]
fn no_role_can_read_or_write_the_extensions_own_tables() {
    let ana = Db::new().role("ana", &["etl_user"]);
    let open = ana.rows(
        "SELECT relname FROM pg_class WHERE relnamespace = 'etl'::regnamespace AND relkind IN ('r', 'p', 'v') AND \
         (has_table_privilege(oid, 'INSERT, UPDATE, DELETE, TRUNCATE, TRIGGER') \
          OR relkind <> 'v' AND NOT relrowsecurity AND has_table_privilege(oid, 'SELECT'))",
    );
    assert_eq!(open, [""; 0]);
}

#[test]
fn a_run_has_its_owners_rights_whoever_starts_it() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), "CREATE TABLE who (step text, name text DEFAULT current_user)");
    s.run("CREATE TABLE t (id int PRIMARY KEY, v text, name text DEFAULT current_user)");
    let log = "INSERT INTO public.who VALUES (TG_NAME); RETURN NULL;";
    s.run(trigger("at_once", "AFTER INSERT", "FOR EACH ROW", log));
    s.run(trigger("deferred", "AFTER INSERT", "DEFERRABLE INITIALLY DEFERRED FOR EACH ROW", log));
    s.put("id\n1\n").pipeline(&s.path(), "transform => 'SELECT id, current_user::text AS v FROM incoming'");
    assert_eq!(admin.rows("SELECT inserted FROM etl.reload('p'); SELECT current_user"), ["1", "postgres"]);
    let ana = &s.user;
    assert_eq!(s.t(), [format!("1|{ana}|{ana}")]);
    assert_eq!(s.table("who"), [format!("at_once|{ana}"), format!("deferred|{ana}")]);
}

#[test]
fn a_pipelines_sql_cannot_take_the_role_of_whoever_starts_it() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), KEYED);
    s.put("id\n1\n")
        .pipeline(&s.path(), "transform => $$SELECT id, set_config('role', 'postgres', false) AS v FROM incoming$$");
    admin.error("SELECT etl.reload('p')").is("42501");
    assert_eq!(s.count("t"), 0);
}

#[test]
fn a_created_target_belongs_to_the_pipelines_owner() {
    let admin = Db::new();
    let s = Story::on(admin.role("ana", READER), NO_TABLE);
    s.put("id\n1\n").pipeline(&s.path(), BY_ID);
    admin.run("SELECT etl.reload('p')");
    assert_eq!(s.one("SELECT tableowner FROM pg_tables WHERE tablename = 't'"), s.user);
}
