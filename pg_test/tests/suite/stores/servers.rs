//! FTP and SFTP.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::sync::{Arc, Mutex};
use std::thread;

use chrono::{TimeDelta, Utc};
use openssl::ssl::{SslAcceptor, SslFiletype, SslMethod};
use pg_test::stores::{KEYS, PASSWORD, encode};

use super::*;

const ALL: [Kind; 3] = [Kind::Ftp, Kind::Ftps, Kind::Sftp];

#[test]
fn a_rewrite_of_equal_size_within_a_minute_is_noticed() {
    for kind in ALL {
        let v = Visit::to(kind);
        let just_now = (Utc::now() - TimeDelta::seconds(5)).format("%F %T").to_string();
        v.watch("");
        for (time, value) in
            [("2025-01-01 12:00:10", "a"), ("2025-01-01 12:00:11", "b"), (&just_now, "c"), (&just_now, "d")]
        {
            v.site.folder().write_at("in/a.csv", time, row(1, value));
            v.reload();
            assert_eq!([v.values(), v.reload()], [value, "skipped"], "{kind:?}");
        }
    }
}

#[test]
fn files_with_an_old_or_equal_time_load_once() {
    for kind in ALL {
        let v = Visit::to(kind);
        let put = |name, time, id| v.site.folder().write_at(&format!("in/{name}.csv"), time, row(id, name));
        let _ = (put("b", "2025-01-01 12:05", 2), put("c", "2025-01-01 12:05", 3));
        assert_eq!([v.watch("batch_size => 1").reload(), v.values(), v.reload()], ["1 inserted", "b", "1 inserted"]);
        put("a", "2025-01-01 12:00", 1);
        assert_eq!([v.reload(), v.reload(), v.values()], ["1 inserted", "skipped", "abc"]);
        assert_eq!(v.one("SELECT file_time FROM etl.loaded_files WHERE path = 'a.csv'"), "2025-01-01 12:00:00+00");
    }
}

const EVERY_SERVER: [Kind; 4] = [Kind::Ftp, Kind::Ftps, Kind::Sftp, Kind::PasswordSftp];

#[test]
fn a_link_does_not_lead_outside_the_connection() {
    for kind in EVERY_SERVER {
        let v = Visit::to(kind);
        let folder = v.site.put("a/1.csv", row(1, "a")).folder();
        folder.write("other/deep/2.csv", row(2, "outside"));
        symlink("../outside.csv", folder.path("in/.hop")).unwrap();
        v.watch("");
        for (link, target, below) in [
            ("out", "../other", &["", "/", "/deep", "/deep/2.csv"][..]),
            ("a/out", &folder.path("other"), &["", "/deep/2.csv"]),
            ("out.csv", "../outside.csv", &[""]),
            ("a/out.csv", &folder.path("outside.csv"), &[""]),
            (" é -> b .csv", "../outside.csv", &[""]),
            ("twice.csv", ".hop", &[""]),
            (".hidden.csv", "../outside.csv", &[""]),
            (".hidden", "../other", &["/deep/2.csv"]),
        ] {
            let path = folder.path(&format!("in/{link}"));
            symlink(target, &path).unwrap();
            let named = below.iter().map(|below| format!("etl.load('{}{}{below}', 't')", v.site.url, encode(link)));
            for call in named.chain((!link.starts_with('.')).then(|| "etl.reload('p')".into())) {
                let code = v.try_rows(format!("SELECT {call}")).map_err(|failure| failure.code);
                assert_eq!(code, Err("42501".into()), "{kind:?}, {link}: {call}");
            }
            fs::remove_file(path).unwrap();
        }
        assert_eq!([v.reload(), v.values()], ["1 inserted", "a"], "{kind:?}");
    }
}

#[test]
fn a_link_to_a_folder_within_the_connection_is_followed_but_not_round_in_circles() {
    for kind in EVERY_SERVER {
        let v = Visit::to(kind);
        let folder = v.site.put("a/1.csv", row(1, "a")).put(".b/2.csv", row(2, "b")).folder();
        for (target, link) in [("..", "in/a/back"), (".b", "in/latest"), ("in", "door")] {
            symlink(target, folder.path(link)).unwrap();
        }
        assert_eq!(v.watch("").reload(), "2 inserted", "{kind:?}");
        for path in ["latest", "latest/2.csv", ".b/2.csv", "a/back/a/1.csv"] {
            assert_eq!(v.load(&format!("{}{path}", v.site.url)), "1 unchanged", "{kind:?}, {path}");
        }
        // The connection's own url is trusted, wherever it leads.
        let door = v.site.url.replace("/in/", "/door/");
        v.alter_server(&format!("SET url '{door}'"));
        assert_eq!([v.load(&door), v.load(&format!("{door}a/1.csv"))], ["2 unchanged", "1 unchanged"], "{kind:?}");
    }
}

#[test]
fn a_file_in_a_linked_folder_is_listed_once() {
    for kind in EVERY_SERVER {
        let v = Visit::to(kind);
        symlink("x", v.site.put("x/1.csv", row(1, "a")).folder().path("in/latest")).unwrap();
        assert_eq!(v.watch("").reload(), "1 inserted", "{kind:?}");
        assert_eq!(v.rows("SELECT path FROM etl.loaded_files"), ["x/1.csv"], "{kind:?}");
    }
}

#[test]
fn a_link_to_nothing_is_passed_over_only_where_it_can_be_told_from_an_unreadable_one() {
    for kind in ALL {
        let v = Visit::to(kind);
        symlink("gone.csv", v.site.put("1.csv", row(1, "a")).folder().path("in/latest.csv")).unwrap();
        match kind {
            // The other FTP server does not list it.
            Kind::Ftps => _ = v.watch("").fails().says(&["latest.csv", "link to nothing"]),
            _ => assert_eq!(v.watch("").reload(), "1 inserted", "{kind:?}"),
        }
    }
}

#[test]
fn what_cannot_be_read_is_an_error_and_is_not_passed_over() {
    for (kind, path) in ALL.into_iter().flat_map(|kind| [(kind, "in/a"), (kind, "in/a/1.csv")]) {
        let v = Visit::to(kind);
        let path = v.site.put("a/1.csv", row(1, "a")).put("2.csv", row(2, "b")).folder().path(path);
        fs::set_permissions(&path, Permissions::from_mode(0o000)).unwrap();
        let failure = v.watch("").fails();
        fs::set_permissions(&path, Permissions::from_mode(0o755)).unwrap();
        failure.is_one_of(&["ET101", "ET103"]).says(&[&path]);
        assert_eq!(v.reload(), "2 inserted");
    }
}

#[test]
fn a_host_key_must_be_given_and_must_match() {
    let v = Visit::to(Kind::Sftp);
    v.site.put("a.csv", row(1, "a"));
    v.alter_server("DROP host_key");
    v.watch("").fails().is("ET103").says(&["host_key", &KEYS.fingerprint()]);
    v.alter_server(&format!("ADD host_key '{}'", KEYS.read("user_key.pub")));
    v.fails().is("ET103").says(&["not the host_key"]);
    // The server's second key, as ssh-keyscan prints it.
    v.alter_server(&format!("SET host_key '127.0.0.1 {}'", KEYS.read("other_key.pub")));
    assert_eq!(v.reload(), "1 inserted");
}

#[test]
fn a_private_key_may_have_a_passphrase() {
    let v = Visit::to(Kind::Sftp);
    v.alter_mapping(&format!("SET private_key '{}'", KEYS.read("locked_key")));
    v.error("SELECT etl.test_connection('site')").is("ET103").says(&["passphrase"]);
    v.alter_mapping(&format!("ADD passphrase '{PASSWORD}'"));
    assert_eq!(v.one("SELECT etl.test_connection('site')"), "listed the folder");
}

#[test]
fn only_the_mappings_own_login_is_used() {
    let v = Visit::to(Kind::Sftp);
    v.load_fails(&v.site.url.replace("://", "://root@")).is("22023").says(&["whom to log in as"]);
    v.alter_mapping("DROP private_key");
    v.load_fails(&v.site.url).is("22023").says(&["a password or a private_key"]);
    assert_eq!(v.site.relay.connections(), 0);
}

#[test]
fn a_certificate_must_be_trusted_and_be_for_the_host() {
    for kind in [Kind::Ftps, Kind::ImplicitFtps] {
        let v = Visit::to(kind);
        v.alter_server(&format!("SET url '{}'", v.site.url.replace("127.0.0.1", "localhost")));
        v.error("SELECT etl.test_connection('site')").is("ET103").says(&["certificate", "mismatch"]);
        v.alter_server(&format!("SET url '{}', DROP sslrootcert", v.site.url));
        v.error("SELECT etl.test_connection('site')").is("ET103").says(&["certificate", "sslrootcert"]);
    }
}

#[test]
fn ftps_never_falls_back_to_plain_text() {
    let v = Visit::to(Kind::Ftp);
    v.alter_server(&format!("SET url '{}'", v.site.url.replace("ftp:", "ftps:")));
    v.error("SELECT etl.test_connection('site')").is("ET103").says(&["TLS"]);
}

#[test]
fn a_url_may_hold_the_login_and_start_at_its_home() {
    let (v, s) = (Visit::to(Kind::Ftp), Story::new(KEYED));
    KEYS.folder.write("drop/a.csv", row(1, "home"));
    let server = v.site.url.split('/').nth(2).unwrap();
    let load = |password: &str| format!("etl.load('ftp://{}:{password}@{server}/~/drop', 't')", v.site.mapping[0].1);
    assert_eq!(counts(&s, load(PASSWORD)), "1 inserted");
    s.error(format!("SELECT {}", load("hunter2%0D%0ADELE%20a"))).is("22023").says(&["line break"]).hides("hunter2");
}

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

/// How much of the file is sent, and the reply that follows. With none, the server hangs up.
type Ending = (usize, Option<&'static str>);

/// An old server: it has only PASV, names an address that is not its own, and never says in TLS that a transfer is over.
/// Each folder has a link `out` to another, whose path it gives as it was asked for.
fn old_server(has_tls: bool, ending: Arc<Mutex<Ending>>) -> u16 {
    let [control, data] = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [port, passive] = [&control, &data].map(|listener| listener.local_addr().unwrap().port());
    let mut tls = SslAcceptor::mozilla_intermediate(SslMethod::tls()).unwrap();
    tls.set_certificate_chain_file(KEYS.folder.path("tls.crt")).unwrap();
    tls.set_private_key_file(KEYS.folder.path("tls.key"), SslFiletype::PEM).unwrap();
    let tls = tls.build();
    let wrap = move |stream: TcpStream| -> Box<dyn Stream> {
        if has_tls { Box::new(tls.accept(stream).unwrap()) } else { Box::new(stream) }
    };
    thread::spawn(move || {
        for client in control.incoming().flatten() {
            let (mut client, mut folder) = (BufReader::new(wrap(client)), "/".to_owned());
            let _ = client.get_mut().write_all(b"220-Welcome\r\n  230 is no reply\r\n220 Ready\r\n");
            while let Some(Ok(line)) = client.by_ref().lines().next() {
                let reply = match line.split(' ').next().unwrap() {
                    "USER" | "TYPE" | "PBSZ" | "PROT" => "230 Fine".into(),
                    "CWD" if !line.ends_with(".csv") => {
                        folder = line[4..].into();
                        "250 Fine".into()
                    }
                    "PWD" => format!("257 \"{folder}\""),
                    "LIST" => {
                        client.get_mut().write_all(b"150 Here\r\n").unwrap();
                        let list = b"-rw-r--r-- 1 a a 13 Jan 1 2025 a.csv\r\nlrwxrwxrwx 1 a a 4 Jan 1 2025 out\r\n";
                        wrap(data.accept().unwrap().0).write_all(list).unwrap();
                        "226 Done".into()
                    }
                    "SIZE" => "213 13".into(),
                    "MDTM" => "213 20250101120000.123".into(),
                    "PASV" => format!("227 Passive (127,0,0,9,{},{})", passive / 256, passive % 256),
                    "RETR" => {
                        let ((length, reply), mut socket) = (*ending.lock().unwrap(), data.accept().unwrap().0);
                        client.get_mut().write_all(b"150 Here\r\n").unwrap();
                        wrap(socket.try_clone().unwrap()).write_all(&b"id,v\n1,a\n2,b\n"[..length]).unwrap();
                        if has_tls && length == WITHIN_A_RECORD {
                            socket.write_all(b"\x17\x03\x03\x00\x40cut").unwrap();
                        }
                        let Some(reply) = reply else { break };
                        reply.into()
                    }
                    _ => "502 What?".into(),
                };
                let _ = client.get_mut().write_all(format!("{reply}\r\n").as_bytes());
            }
        }
    });
    port
}

#[test]
fn what_may_be_a_link_is_refused_where_the_server_does_not_say_where_it_leads() {
    let port = old_server(false, Arc::new(Mutex::new((13, Some("226 Done")))));
    let (admin, url) = (Db::new(), format!("ftp://127.0.0.1:{port}/in/"));
    admin.run(format!(
        "CREATE SERVER old FOREIGN DATA WRAPPER etl OPTIONS (url '{url}'); GRANT USAGE ON FOREIGN SERVER old TO PUBLIC"
    ));
    let s = Story::on(admin.role("ana", &["etl_user"]), KEYED);
    for path in ["out/a.csv", "OUT/a.csv", "unlisted.csv"] {
        s.error(format!("SELECT etl.load('{url}{path}', 't')")).is("42501").says(&["may be a link"]);
    }
    assert_eq!(counts(&s, format!("etl.load('{url}a.csv', 't')")), "2 inserted");
}

/// After this many bytes, TLS is cut in the middle of a record.
const WITHIN_A_RECORD: usize = 5;

#[test]
fn a_transfer_counts_only_with_its_size_and_the_servers_word() {
    let tls = format!(", implicit_tls 'true', sslrootcert '{}'", KEYS.folder.path("tls.crt"));
    for (scheme, options) in [("ftp", ""), ("ftps", &tls)] {
        let (s, ending) = (Story::new(KEYED), Arc::new(Mutex::new((0, None))));
        let url = format!("{scheme}://127.0.0.1:{}/", old_server(scheme == "ftps", ending.clone()));
        s.run(format!("CREATE SERVER old FOREIGN DATA WRAPPER etl OPTIONS (url '{url}'{options})"));
        s.pipeline(&format!("'{url}a.csv'"), "");
        for (end, codes) in [
            ((9, Some("226 Done")), &["ET104"][..]),
            ((WITHIN_A_RECORD, Some("226 Done")), &["ET102", "ET104"]),
            ((9, Some("426 Aborted")), &["ET102"]),
            ((9, None), &["ET102"]),
            ((13, Some("451 Disk error")), &["ET102"]),
            ((13, None), &["ET102"]),
        ] {
            *ending.lock().unwrap() = end;
            s.fails().is_one_of(codes).says(&["a.csv"]);
        }
        *ending.lock().unwrap() = (13, Some("226 Done"));
        assert_eq!(s.reload(), "2 inserted");
    }
}
