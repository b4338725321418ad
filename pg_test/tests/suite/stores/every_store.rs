//! One suite of behaviours, for every store.

use std::sync::Arc;

use pg_test::stores::{KEYS, Mishap, PASSWORD, SERVICE_ACCOUNT, encode};
use pg_test::{Rng, eventually};

use super::*;

macro_rules! for_every_store {
    ($($module:ident $kind:ident),*) => {$(
        mod $module {
            for_every_store!(@tests $kind:
                each_file_loads_once every_option_works names_stay_text wrong_credentials_are_named_and_not_shown
                nothing_outside_the_connection_is_read a_bad_network_loses_nothing);
        }
    )*};
    (@tests $kind:ident: $($test:ident)*) => {$(
        #[test]
        fn $test() {
            super::$test(super::Visit::to(super::Kind::$kind));
        }
    )*};
}

for_every_store!(
    s3 S3, gcs Gcs, azure Azure, ftp Ftp, ftps Ftps, implicit_ftps ImplicitFtps, sftp Sftp, password_sftp PasswordSftp,
    drive Drive, shared_drive SharedDrive, onedrive OneDrive, sharepoint SharePoint, box_com Box, dropbox Dropbox
);

fn each_file_loads_once(v: Visit) {
    assert_eq!(v.watch("").reload(), "skipped");
    for (id, name) in (1..).zip(["a.csv", "b.csv", "c.csv", "d/a.csv", "d/e/a.csv", "f.csv", "g.csv"]) {
        v.site.put(name, row(id, &id.to_string()));
    }
    for name in [".x.csv", "~$x.csv", "x.csv.part", ".y/x.csv"] {
        v.site.put(name, row(99, "hidden"));
    }
    assert_eq!([v.reload(), v.reload(), v.values()], ["7 inserted", "skipped", "1234567"]);
    assert_eq!(v.rows("SELECT path FROM etl.loaded_files WHERE path LIKE 'd%' ORDER BY 1"), ["d/a.csv", "d/e/a.csv"]);

    v.site.put("g.csv", row(7, "x"));
    assert_eq!([v.reload(), v.values()], ["1 updated", "123456x"], "a rewrite of equal size");
    v.site.put("g.csv", row(7, "x"));
    assert_eq!(v.reload(), "skipped", "the same bytes again");
    v.site.put("h.csv", row(7, "x")).remove("g.csv");
    assert_eq!(v.reload(), "skipped", "a rename");

    v.site.put("large.csv", plain(20_000, &[]));
    assert_eq!(v.reload(), "19993 inserted, 7 updated");
    v.site.relay.take_bytes();
    assert_eq!(v.reload(), "skipped");
    assert!(v.site.relay.take_bytes() < 100_000, "a file that was loaded is not fetched again");
}

fn every_option_works(v: Visit) {
    let names = ["a_2025-03-01.csv", "b_2025-01-01.csv", "c_2025-02-01.csv"];
    for (id, name) in (1..).zip(names) {
        v.site.put(name, row(id, &name[..1]));
    }
    let after_a_run = |arguments: &str| {
        v.watch(arguments).reload();
        v.values()
    };
    for (arguments, values) in [
        ("pattern => '^[ab]_', connection => 'site'", "ab"),
        ("pick => 'newest'", "c"),
        ("pick => 'oldest'", "a"),
        ("pick => 'newest', based_on => 'name'", "a"),
        ("based_on => 'name', name_format => 'YYYY-MM', start => '2025-02-01'", "ac"),
        ("start => now() + '1 hour'", ""),
        ("start => now() - interval '1 hour', based_on => 'modified'", "abc"),
        ("min_age => '1 hour'", ""),
        ("based_on => 'arrival', batch_size => 2", "ab"),
    ] {
        assert_eq!(after_a_run(arguments), values, "{arguments}");
    }
    assert_eq!(v.reload(), "1 inserted");
    assert_eq!([v.watch("import => 'all'").reload(), v.reload()], ["3 inserted", "3 unchanged"]);
    v.watch("import => 'once'").reload();
    v.site.put(names[0], row(1, "z"));
    assert_eq!(v.reload(), "3 unchanged");

    use Kind::*;
    let created = "based_on => 'created', pick => 'newest'";
    if matches!(v.site.kind, Drive | SharedDrive | OneDrive | SharePoint | Box) {
        assert_eq!([after_a_run(created), after_a_run("pick => 'newest'")], ["c", "z"]);
    } else if v.site.kind == Azure {
        assert_eq!(after_a_run("based_on => 'created', start => now() - interval '1 hour'"), "zbc");
    } else {
        v.run("SELECT etl.drop_pipeline('p')");
        v.refused(&v.source(created), "").is("22023").says(&["created", "no such time"]);
    }
    v.site.put("export", "[{\"id\": 4, \"v\": \"json\"}]");
    assert_eq!(after_a_run("pattern => 'export', format => etl.json()"), "json");
}

fn names_stay_text(v: Visit) {
    let (mut rng, letters) = (Rng::with_seed(7), "aZ é+%&=#?'\";,$@()[]{}!~*<>-日".chars().collect::<Vec<_>>());
    let mut name = || format!("x{}y", (0..6).map(|_| letters[rng.usize(..letters.len())]).collect::<String>());
    let folder = name();
    let mut names: Vec<_> = (0..8).map(|_| format!("{folder}/{}.csv", name())).collect();
    names.extend(["a  b+c%20d.csv", "-l.csv", " x & y .csv"].map(String::from));
    for (id, name) in names.iter().enumerate() {
        v.site.put(name, row(id, "v"));
    }
    assert_eq!(v.watch("").reload(), "11 inserted");
    let url = |path: &str| format!("{}{}", v.site.url, encode(path));
    assert_eq!(
        [&folder, &names[0], &names[8]].map(|path| v.load(&url(path))),
        ["8 unchanged", "1 unchanged", "1 unchanged"]
    );
    names.sort();
    assert_eq!(v.rows("SELECT path FROM etl.loaded_files ORDER BY path COLLATE \"C\""), names);
    v.load_fails(&url("nothing.csv")).is("ET101").says(&["nothing.csv"]);
    v.load_fails(&format!("{}a.csv?version=2", v.site.url)).is("22023").says(&["%3F"]);
    v.load_fails(&url("a.csv\r\nDELE b.csv")).is("22023").says(&["control"]);
}

fn wrong_credentials_are_named_and_not_shown(v: Visit) {
    v.site.put("a.csv", row(1, "a"));
    let said = v.one("SELECT etl.test_connection('site')");
    assert_eq!(said, "opened file \"a.csv\"");
    v.watch("");
    let (option, right) = v.site.mapping.last().unwrap();
    let (wrong, cause) = match *option {
        "private_key" => (KEYS.read("other_key"), "could not log in"),
        "service_account_key" => (SERVICE_ACCOUNT.replace("etl@", "eve@"), "invalid_grant"),
        "account_key" => ("aHVudGVyMg==".into(), "Authorization"),
        "secret_access_key" => (format!("{PASSWORD}!"), "SignatureDoesNotMatch"),
        "password" if v.site.kind == Kind::PasswordSftp => (format!("{PASSWORD}!"), "could not log in"),
        "password" => (format!("{PASSWORD}!"), "530"),
        _ => (format!("{PASSWORD}!"), "invalid_grant"),
    };
    v.alter_mapping(&format!("SET {option} {}", quote(&wrong)));
    for failure in [v.fails(), v.error("SELECT etl.test_connection('site')")] {
        failure.is("ET103").says(&[cause]).hides(PASSWORD).hides(&wrong).hides("eyJ");
    }
    v.alter_mapping(&format!("SET {option} {}", quote(right)));
    assert_eq!(v.reload(), "1 inserted");
}

fn nothing_outside_the_connection_is_read(v: Visit) {
    let url = &v.site.url;
    for outside in ["../outside.csv", "%2E%2E/outside.csv", "..%2Foutside.csv", "../"] {
        v.load_fails(&format!("{url}{outside}")).is("42501");
    }
    assert_eq!(v.site.relay.connections(), 0);
    // A store that has no folders must not take a name for the start of others.
    v.site.put("a/1.csv", row(1, "a")).put("ab/2.csv", row(2, "b")).put("a.csv", row(3, "c"));
    assert_eq!([v.load(&format!("{url}a")), v.values()], ["1 inserted", "a"]);
}

fn a_bad_network_loses_nothing(v: Visit) {
    let all = |letter: &str| csv("id,v", 3000, |id| format!("{id},{}", letter.repeat(200)));
    let letters = |v: &Story| v.one("SELECT count(*) || coalesce(string_agg(DISTINCT left(v, 1), ''), '') FROM t");
    v.site.put("a.csv", all("a"));
    v.watch("");
    let Visit { story: v, site, .. } = v;
    // The transfers of FTP over TLS pass the relay by, so there it is the login that suffers.
    let (site, is_relayed) = (Arc::new(site), |kind| !matches!(kind, Kind::Ftps | Kind::ImplicitFtps));
    let midway = if is_relayed(site.kind) { 200_000 } else { 500 };

    site.relay.after(midway, Mishap::Cut);
    v.fails().is_one_of(&["ET102", "ET104"]).hides(PASSWORD);
    site.relay.after(midway, Mishap::Stall);
    let reload = v.spawn("SELECT etl.reload('p')");
    eventually("the download stalls", || site.relay.has_happened() || reload.is_finished());
    v.connect().run(format!("SELECT pg_cancel_backend({})", v.pid));
    reload.join().unwrap_err().is("57014");
    site.relay.after(0, Mishap::Stall);
    v.run("SET etl.network_timeout = '200ms'");
    v.fails().is("ET102").says(&["silent"]);
    v.run("RESET etl.network_timeout");

    // A store either gives one whole version, or says that the file changed.
    let (theirs, newer) = (site.clone(), all("b"));
    site.relay.after(midway, Mishap::Pause(Box::new(move || _ = theirs.put("a.csv", newer))));
    match v.try_rows("SELECT etl.reload('p')") {
        Ok(_) => assert!(["3000a", "3000b"].contains(&&*letters(&v))),
        Err(failure) => assert_eq!((&*failure.code, &*letters(&v)), ("ET104", "0")),
    }
    v.reload();
    assert_eq!([letters(&v), v.reload()], ["3000b", "skipped"]);
}
