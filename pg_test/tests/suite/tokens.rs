//! OAuth tokens, against a server that voids each refresh token when it is used, and everything if one is used again.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use pg_test::{Db, Http, Reply, eventually};

use crate::loader_watch::loader;
use crate::story::*;

#[derive(Default)]
struct State {
    /// `refresh-N` is the one valid refresh token, and `access-N` the access token.
    issued: u32,
    is_expired: bool,
    is_revoked: bool,
    delay: Duration,
}

struct Rotating {
    http: Http,
    state: Arc<Mutex<State>>,
}

impl Rotating {
    fn start() -> Self {
        let (http, state) = (Http::start(), Arc::new(Mutex::new(State::default())));
        let (for_tokens, for_files) = (state.clone(), state.clone());
        http.on("/token", move |request| {
            let mut state = for_tokens.lock().unwrap();
            let valid = format!("refresh_token=refresh-{}", state.issued);
            state.is_revoked |= !String::from_utf8_lossy(&request.body).split('&').any(|pair| pair == valid);
            if state.is_revoked {
                return Reply::status(400).body(r#"{"error": "invalid_grant"}"#);
            }
            (state.issued, state.is_expired) = (state.issued + 1, false);
            let (number, delay) = (state.issued, state.delay);
            drop(state);
            std::thread::sleep(delay);
            Reply::ok(format!(
                r#"{{"access_token": "access-{number}", "refresh_token": "refresh-{number}", "expires_in": 3600}}"#
            ))
        });
        http.on("/in/a.csv", move |request| {
            let state = for_files.lock().unwrap();
            match request.header("Authorization") == Some(&format!("Bearer access-{}", state.issued)) {
                true if !state.is_expired && !state.is_revoked => Reply::ok("id,v\n1,a\n"),
                _ => Reply::status(401),
            }
        });
        Self { http, state }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Gives a role that may use the connection, and a statement that loads through it.
    fn connect(&self) -> (Db, String) {
        let (admin, [url, token_url]) = (Db::new(), ["/in", "/token"].map(|path| self.http.url(path)));
        let ana = admin.role("ana", &["etl_user"]);
        admin.run(format!(
            "CREATE SERVER app FOREIGN DATA WRAPPER etl OPTIONS (url '{url}', token_url '{token_url}'); \
             GRANT USAGE ON FOREIGN SERVER app TO PUBLIC; \
             CREATE USER MAPPING FOR {} SERVER app OPTIONS (client_id 'id', client_secret 'one', refresh_token 'refresh-0')",
            ana.user
        ));
        ana.run(KEYED);
        (ana, format!("SELECT status FROM etl.load('{url}/a.csv', 't')"))
    }
}

#[test]
fn a_rotated_token_outlives_a_failed_run_a_rollback_and_an_old_snapshot() {
    let server = Rotating::start();
    let (ana, load) = server.connect();
    ana.run("CREATE TABLE numbers (id int, v int)");
    ana.error(load.replace("'t'", "'numbers'")).is("ET202");
    ana.run(&load);
    assert_eq!(server.state().issued, 1, "an access token serves for as long as it is valid");
    let old = ana.connect();
    old.run("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    server.state().is_expired = true;
    ana.run(format!("BEGIN; {load}; ROLLBACK"));
    server.state().is_expired = true;
    old.run(format!("{}; COMMIT", load.replace("'t'", "'other'")));
    ana.run("ALTER USER MAPPING FOR CURRENT_USER SERVER app OPTIONS (SET client_secret 'two')");
    ana.run(&load);
    assert_eq!((server.state().issued, ana.table("t")), (4, vec!["1|a".into()]));

    server.state().issued = 70;
    ana.error(&load).is("ET103").says(&["invalid_grant"]).hides("refresh-");
    server.state().is_revoked = false;
    ana.run("ALTER USER MAPPING FOR CURRENT_USER SERVER app OPTIONS (SET refresh_token 'refresh-70')");
    ana.run(&load);
    assert!(!ana.cluster().log().contains("refresh-71"));
}

#[test]
fn runs_renew_in_turn_and_a_cancel_loses_no_token() {
    let server = Rotating::start();
    let (ana, load) = server.connect();
    server.state().delay = Duration::from_millis(300);
    let runs = ["a", "b", "c"].map(|table| ana.connect().spawn(load.replace("'t'", &format!("'{table}'"))));
    assert_eq!(runs.map(|run| run.join().unwrap()), [["loaded"]; 3]);
    assert_eq!(server.state().issued, 1);

    server.state().is_expired = true;
    let run = ana.spawn(&load);
    eventually("the token is rotated", || server.state().issued == 2);
    ana.connect().run(format!("SELECT pg_cancel_backend({})", ana.pid));
    drop(run.join());
    ana.connect().run(&load);
    assert!(!server.state().is_revoked);
}

#[test]
fn no_other_role_gets_at_a_token_even_with_the_one_that_it_came_from() {
    let server = Rotating::start();
    let (ana, load) = server.connect();
    ana.run(&load);
    let bob = ana.role("bob", &["etl_user", "pg_monitor"]);
    for relation in ["_tokens", "_token_keys"] {
        bob.error(format!("TABLE etl.{relation}")).is("42501");
    }
    bob.error("SELECT etl._keep_tokens('{}')").is("42501");
    bob.run("CREATE USER MAPPING FOR CURRENT_USER SERVER app OPTIONS (client_id 'id', client_secret 'one', refresh_token 'refresh-0')");
    bob.error(load.replace("'t'", "'bobs'")).says(&["invalid_grant"]);
}

#[test]
fn a_loader_keeps_its_own_tokens_beside_its_secrets() {
    let (server, s) = (Rotating::start(), Story::new(KEYED));
    let [url, token_url] = ["/in", "/token"].map(|path| server.http.url(path));
    s.pipeline(&format!("etl.files('{url}/a.csv', via_loader => true)"), "");
    let secrets = s.folder.write("secrets", format!("[{url}]\ntoken_url = {token_url}\nrefresh_token = refresh-0\n"));
    fs::set_permissions(&secrets, Permissions::from_mode(0o600)).unwrap();
    let file = format!("{url}/a.csv");
    let (run, load) = (["run", "p", "--allow", &url], ["load", &file, "--into", "t"]);
    for (command, is_expired) in [(load, false), (run, false), (run, true), (load, false), (load, true), (run, false)] {
        server.state().is_expired = is_expired;
        let (code, text) = loader(&s, &[&command[..], &["--secrets", &secrets]].concat());
        assert_eq!(code, 0, "{text}");
    }
    assert_eq!((server.state().issued, s.count("etl._tokens")), (3, 0));
    assert_eq!(fs::metadata(secrets + ".tokens").unwrap().permissions().mode() & 0o777, 0o600);
}
