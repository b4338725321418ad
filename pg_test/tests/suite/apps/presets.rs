//! One suite of behaviours for every preset, and what is particular to each.

use super::mocks::{self, App, App::*, Org};
use super::*;

const EVERY: [App; 6] = [Salesforce, Crm, Bigin, Creator, Analytics, Dataiku];
const HOUR: i64 = 3600;

struct Preset {
    story: Story,
    http: Http,
    app: App,
    org: Arc<Mutex<Org>>,
}

impl Deref for Preset {
    type Target = Story;

    fn deref(&self) -> &Story {
        &self.story
    }
}

impl Preset {
    /// With leads 1 to `count`, so many seconds apart, and the connection `app`.
    fn new(app: App, count: usize, apart: i64) -> Preset {
        let (story, http, org) = (Story::new(""), Http::start(), Arc::new(Mutex::new(Org::default())));
        let theirs = org.clone();
        http.on("*", move |request| mocks::answer(app, &mut theirs.lock().unwrap(), request));
        let (server, mapping) = match app {
            Dataiku => (String::new(), "api_key 'hunter2'"),
            Salesforce => (String::new(), "client_id 'id', refresh_token 'hunter2'"),
            _ => (format!(", token_url '{}'", http.url("/oauth/v2/token")), "client_id 'id', refresh_token 'hunter2'"),
        };
        story.run(format!(
            "CREATE SERVER app FOREIGN DATA WRAPPER etl OPTIONS (url '{}'{server}); \
             CREATE USER MAPPING FOR PUBLIC SERVER app OPTIONS ({mapping})",
            http.url("")
        ));
        (1..=count).for_each(|id| org.lock().unwrap().put(id, &format!("lead {id}"), id as i64 * apart));
        Preset { story, http, app, org }
    }

    fn source(&self, arguments: &str) -> String {
        let start = match self.app {
            Salesforce => "salesforce('Lead', 'app'",
            Crm => "zoho_crm('Leads', 'app'",
            Bigin => "zoho_bigin('Leads', 'app'",
            Creator => "zoho_creator('ana', 'sales', 'All_Leads', 'app'",
            Analytics => "zoho_analytics('10', '20', '30', 'app', 'Modified On'",
            Dataiku => "dataiku('SALES', 'leads', 'app', cursor => 'modified'",
        };
        format!("etl.{start}{})", and(arguments))
    }

    #[track_caller]
    fn with(self, arguments: &str, options: &str) -> Preset {
        self.pipeline(&self.source(arguments), options);
        self
    }

    fn org(&self) -> MutexGuard<'_, Org> {
        self.org.lock().unwrap()
    }

    fn leads(&self) -> Vec<String> {
        self.rows("SELECT id, name FROM t ORDER BY id::int, name")
    }

    #[track_caller]
    fn assert_equal(&self) {
        let live = self.org().leads.clone().into_iter().filter(|(_, lead)| !lead.is_deleted);
        assert_eq!(
            self.leads(),
            live.map(|(id, lead)| format!("{id}|{}", lead.name)).collect::<Vec<_>>(),
            "{:?}",
            self.app
        );
    }
}

#[test]
fn import_all_takes_every_page_and_may_delete_what_is_gone() {
    for app in EVERY {
        let s = Preset::new(app, 2100, 1).with("import => 'all'", &format!("{BY_ID}, on_missing => 'delete'"));
        s.org().put(1, "Zoë \"Z\",\tO'Neil\nsecond line", 1);
        assert_eq!(s.reload(), "2100 inserted", "{app:?}");
        s.org().leads.remove(&2);
        assert_eq!(s.reload(), "2099 unchanged, 1 deleted", "{app:?}");
        s.assert_equal();
    }
}

#[test]
fn new_and_modified_records_are_asked_for_from_the_watermark_on() {
    for app in [Salesforce, Crm, Bigin, Creator, Analytics] {
        let s = Preset::new(app, 0, 0).with("", BY_ID);
        assert_eq!(s.reload(), "skipped", "{app:?}");
        (1..=10).for_each(|id| s.org().put(id, "old", id as i64 * 2 * HOUR));
        assert_eq!(s.reload(), "10 inserted", "{app:?}");
        // Were it fetched, it would be seen to differ.
        s.org().leads.get_mut(&1).unwrap().name = "unstamped".into();
        s.org().put(2, "edited", 21 * HOUR);
        s.org().put(11, "late", 20 * HOUR - 60);
        s.org().token += 1;
        assert_eq!(s.reload(), "1 inserted, 1 updated, 1 unchanged", "{app:?}");
        assert!(s.one("SELECT etl.watermark('p')").starts_with("2025-03-01 21:00:00"));
        let (last, _) =
            s.http.requests().into_iter().rfind(|(request, _)| !request.path().contains("exportjobs")).unwrap();
        assert!(format!("{last:?}").contains("2025"), "{last:?}");
        s.org().leads.clear();
        assert_eq!(s.reload(), "skipped", "{app:?}");
        assert_eq!(s.http.requests().iter().filter(|(request, _)| request.method == "POST").count(), 2);
    }
}

#[test]
fn only_new_records_are_appended_once_however_they_are_edited() {
    for (app, cursor) in
        [(Salesforce, "CreatedDate"), (Crm, "Created_Time"), (Bigin, "Created_Time"), (Creator, "Added_Time")]
    {
        let s = Preset::new(app, 2, 5 * HOUR).with(&format!("cursor => '{cursor}'"), "");
        s.reload();
        (1..=3).for_each(|id| s.org().put(id, "edited", 10 * HOUR + 1));
        assert_eq!((s.reload(), s.reload()), ("1 inserted".into(), "skipped".into()), "{app:?}");
        assert_eq!(s.leads(), ["1|lead 1", "2|lead 2", "3|edited"]);
    }
}

#[test]
fn each_takes_start_import_once_and_a_range() {
    for app in EVERY {
        let s = Preset::new(app, 5, HOUR).with("start => '2025-03-01 03:00', import => 'once'", BY_ID);
        assert_eq!(s.reload(), "3 inserted", "{app:?}");
        let calls = s.http.requests().len();
        assert_eq!((s.reload(), s.http.requests().len()), ("3 unchanged".into(), calls), "{app:?}");
        s.run(format!("SELECT etl.alter_pipeline('p', source => {})", s.source("")));
        assert_eq!(s.reload_with("since => '2025-03-01 01:00', until => '2025-03-01 02:00'"), "1 inserted", "{app:?}");
    }
}

#[test]
fn a_quota_that_runs_out_on_the_way_wrong_credentials_and_a_wrong_name_store_nothing() {
    for app in EVERY {
        let s = Preset::new(app, 2100, 1).with("", BY_ID);
        s.org().quota = Some(if app == Creator { 1 } else { 2 });
        stops(&s).is("ET102").says(&["limit"]).hides("hunter");
        s.org().quota = None;
        let misnamed = s.source("").replace("Lead", "Nope").replace("'leads'", "'nope'").replace("'30'", "'31'");
        s.error(format!("SELECT etl.load({misnamed}, 't')")).is_one_of(&["ET101", "ET103"]).says(&["It said"]);
        let option = if app == Dataiku { "api_key" } else { "refresh_token" };
        s.run(format!("ALTER USER MAPPING FOR PUBLIC SERVER app OPTIONS (SET {option} 'hunter3')"));
        stops(&s).is("ET103").says(&["credentials"]).hides("hunter");
    }
}

#[test]
fn deletions_remove_rows_and_a_restored_record_comes_back() {
    for app in [Salesforce, Crm, Bigin] {
        let s = Preset::new(app, 700, 1);
        s.error(Story::create(&s.source("deletions => true"), BY_ID)).says(&["delete_marker => 'is_deleted'"]);
        let s = s.with("deletions => true", &format!("{BY_ID}, delete_marker => 'is_deleted'"));
        s.org().delete(700, 701);
        s.reload();
        (1..=250).for_each(|id| s.org().delete(id, HOUR));
        assert!(s.reload().ends_with("250 deleted"), "{app:?}");
        s.org().put(7, "restored", 2 * HOUR);
        s.reload();
        s.assert_equal();
    }
}

#[test]
fn a_zoho_module_of_2201_rows_and_60_fields_comes_whole() {
    for apart in [0, 1] {
        let s = Preset::new(Crm, 2201, apart).with("", "");
        s.org().extra_fields = 56;
        assert_eq!((s.reload(), s.columns().len()), ("2201 inserted".into(), 60));
        assert_eq!(s.count("t WHERE f1 = 'F1 of ' || id AND f56 = 'F56 of ' || id"), 2201);
    }
}

#[test]
fn a_zoho_module_comes_whole_and_once_past_the_100_000_rows_that_page_tokens_reach() {
    // So many in each second that a page is asked for by its token, and not by its time.
    let s = Preset::new(Crm, 0, 0).with("fields => '{Name}'", "");
    (1..=100_450).for_each(|id| s.org().put(id, "lead", id as i64 / 70));
    assert_eq!([s.reload(), s.one("SELECT count(DISTINCT id) FROM t")], ["100450 inserted", "100450"]);
    let starts = s.http.requests().into_iter().filter(|(request, _)| request.param("page_token").is_none());
    assert_eq!(starts.filter(|(request, _)| request.param("sort_by").is_some()).count(), 2);
}

#[test]
fn more_zoho_records_of_one_second_than_can_be_reached_are_an_error() {
    let s = Preset::new(Crm, 201, 0).with("", BY_ID);
    s.org().withholds_page_tokens = true;
    stops(&s).is("ET103").says(&["one second"]);
}

#[test]
fn a_zoho_record_that_is_edited_between_pages_lets_no_other_slide_past() {
    let s = Preset::new(Crm, 450, 1).with("fields => '{Name}'", BY_ID);
    s.org().meanwhile = Some(|org, request| {
        if request.header("If-Modified-Since").is_some() || request.param("page_token").is_some() {
            (1..=5).for_each(|id| org.put(id, "edited", HOUR));
        }
    });
    s.reload();
    s.assert_equal();
    assert_eq!(s.columns(), ["id text", "modified_time timestamp with time zone", "name text"]);
}

#[test]
fn an_export_that_breaks_off_is_not_taken_for_the_whole() {
    for app in [Analytics, Dataiku] {
        let s = Preset::new(app, 3, 1).with("import => 'all'", "mode => 'replace'");
        s.reload();
        let columns = s.columns().join(", ");
        assert_eq!(
            columns,
            match app {
                Analytics => "id bigint, name text, modified_on timestamp without time zone",
                _ => "id bigint, name text, modified timestamp with time zone, is_won boolean, zip text",
            }
        );
        s.org().breaks_exports = true;
        stops(&s).is("ET102").says(&["export"]);
    }
}

#[test]
fn a_name_stays_a_name_in_a_query_or_a_path() {
    let s = Preset::new(Salesforce, 1, 1);
    for source in [
        "salesforce('Lead WHERE 1=1', 'app')",
        "salesforce('Lead', 'app', fields => '{\"Id FROM User\"}')",
        "salesforce('Lead', 'app', cursor => 'a OR b')",
        "zoho_crm('../users', 'app')",
        "zoho_crm('Leads', 'app', cursor => 'Name')",
        "zoho_creator('ana', 'sales', 'r', 'app', cursor => 'ID > 0 || a')",
        "zoho_analytics('1', '2', '3', 'app', 'a\" or \"b')",
        "dataiku('..', 'leads', 'app')",
        "dataiku('SALES', 'leads', NULL)",
    ] {
        s.error(format!("SELECT etl.{source}")).is("22023");
    }
    s.refused(&s.source("start => ''' OR Id != '''"), "").is("22023");
    s.refused(&s.source("fields => '{Typo}'"), "").says(&["No such column", "fields"]);
    assert_eq!(s.with("", "").reload(), "1 inserted");
}

#[test]
fn test_connection_tries_a_dataiku_key() {
    let s = Preset::new(Dataiku, 0, 0);
    assert_eq!(s.one("SELECT etl.test_connection('app')"), "signed in");
    s.run("ALTER USER MAPPING FOR PUBLIC SERVER app OPTIONS (SET api_key 'hunter3')");
    s.error("SELECT etl.test_connection('app')").is("ET103").says(&["401"]).hides("hunter");
}
