//! Latest views among ordinary roles.

use pg_test::Db;

use crate::latest_views::{METHODS, assert_all, leads};

/// A superuser, the owner of `leads` and its views, and another member of etl_user.
fn roles() -> (Db, Db, Db) {
    let db = Db::new();
    let (owner, other) = (db.role("owner", &["etl_user"]), db.role("other", &["etl_user"]));
    leads(&owner);
    (db, owner, other)
}

#[test]
fn a_writer_needs_rights_on_the_source_alone_whatever_its_search_path() {
    let (db, owner, _) = roles();
    let writer = db.role("writer", &[]);
    owner.run(format!("GRANT SELECT, INSERT, DELETE, TRUNCATE ON leads TO {}", writer.user));
    writer.run(
        "CREATE FUNCTION trap(int, int) RETURNS bool LANGUAGE plpgsql AS 'BEGIN RAISE ''trapped''; END';
         CREATE OPERATOR = (FUNCTION = trap, LEFTARG = int, RIGHTARG = int);
         CREATE OPERATOR > (FUNCTION = trap, LEFTARG = int, RIGHTARG = int);
         CREATE TEMP TABLE leads (x int); CREATE TEMP TABLE changed_rows (x int); CREATE TEMP TABLE text (x int);
         SET search_path = pg_temp, public, pg_catalog",
    );
    writer.run("INSERT INTO public.leads VALUES (2, 'Bo', 2)");
    writer.run("DELETE FROM public.leads WHERE name = 'Al'");
    assert_all(&owner, &["1|Alice|1", "2|Bo|2"]);
    writer.error("TABLE by_incremental").is("42501");
    owner.run("SET search_path = public, pg_catalog; SELECT etl.create_latest_view('more', 'leads', '{id}', 'at')");
    assert_eq!(writer.connect_as("postgres").table("more"), ["1|Alice|1", "2|Bo|2"]);
    writer.run("TRUNCATE public.leads");
    assert_all(&owner.connect(), &[]);
}

#[test]
fn one_role_cannot_see_or_change_anothers_views() {
    let (db, owner, other) = roles();
    assert_eq!(other.rows("TABLE etl.latest_views"), [""; 0]);
    for method in METHODS {
        other.error(format!("SELECT etl.drop_latest_view('by_{method}')")).is("42501");
        other.error(format!("SELECT etl.refresh_latest_view('by_{method}')")).is("42501");
    }
    for call in [
        "TABLE etl._latest_views",
        "SELECT etl._refresh_latest_views('leads')",
        "SELECT etl._retype_column('leads', 'id', 'bigint')",
        "SELECT etl._latest_run('postgres', 'SELECT 1')",
        "INSERT INTO etl._latest_requests (action, relation, caller) VALUES ('drop', 'by_view', 'postgres')",
    ] {
        other.error(call).is("42501");
    }
    let member = db.role("member", &[&owner.user]);
    member.run("SELECT etl.drop_latest_view('by_view')");
    assert_eq!(member.rows("SELECT name FROM etl.latest_views ORDER BY method"), ["by_incremental", "by_materialized"]);
}

#[test]
fn default_privileges_open_the_view_but_not_its_parts() {
    let (_, owner, other) = roles();
    owner.run(format!(
        "ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {0}; ALTER DEFAULT PRIVILEGES GRANT ALL ON FUNCTIONS TO {0};
         SELECT etl.create_latest_view('open', 'leads', '{{id}}', 'at')",
        other.user
    ));
    let storage = owner.one("SELECT storage FROM etl.latest_views WHERE name = 'open'::regclass");
    assert_eq!(other.table("open"), ["1|Al|2", "2|Bob|1"]);
    other.error(format!("DELETE FROM {storage}")).is("42501");
    assert_eq!(other.one(format!("SELECT has_function_privilege('{storage}()', 'EXECUTE')")), "f");
}

#[test]
fn column_grants_hold() {
    let (_, owner, other) = roles();
    let create = |method| format!("SELECT etl.create_latest_view('mine', 'leads', '{{id}}', 'at', '{method}')");
    owner.run(format!("GRANT SELECT (id, at) ON leads TO {0}; GRANT SELECT ON by_view TO {0}", other.user));
    for method in METHODS {
        other.error(create(method)).is("42501");
    }
    other.error("SELECT name FROM by_view").is("42501");
    owner.run(format!("GRANT SELECT ON leads TO {}", other.user));
    other.error(create("incremental")).is("42501").says(&["owner", "materialized"]);
}

#[test]
fn a_readers_materialized_view_is_refreshed_only_while_it_may_read() {
    let (_, owner, other) = roles();
    owner.run(format!("GRANT SELECT ON leads TO {}", other.user));
    other.run("SELECT etl.create_latest_view('mine', 'leads', '{id}', 'at', 'materialized')");
    owner.run("DELETE FROM leads WHERE id = 1; SELECT etl._refresh_latest_views('leads')");
    owner.run(format!("REVOKE SELECT ON leads FROM {}", other.user));
    owner.run("ALTER TABLE leads ADD secret text DEFAULT 'x'; SELECT etl._refresh_latest_views('leads')");
    owner.notices().last().unwrap().says(&["could not refresh", "mine"]);
    assert_eq!(other.table("mine"), ["2|Bob|1"]);
}

#[test]
fn row_security_allows_only_the_plain_view() {
    let (_, owner, other) = roles();
    for method in ["incremental", "materialized"] {
        owner.error("ALTER TABLE leads ENABLE ROW LEVEL SECURITY").is("ET301").says(&["row security"]);
        owner.run(format!("SELECT etl.drop_latest_view('by_{method}')"));
    }
    owner.run(format!(
        "ALTER TABLE leads ENABLE ROW LEVEL SECURITY; CREATE POLICY early ON leads USING (at = 1);
         GRANT SELECT ON leads, by_view TO {}",
        other.user
    ));
    assert_eq!(other.table("by_view"), ["1|Alice|1", "2|Bob|1"]);
    for method in ["incremental", "materialized"] {
        let create = format!("SELECT etl.create_latest_view('v', 'leads', '{{id}}', 'at', '{method}')");
        owner.error(create).is("ET301").says(&["row security", "method => 'view'"]);
    }
}

#[test]
fn an_owners_code_runs_as_that_owner_whoever_sets_it_off() {
    let (db, owner, _) = roles();
    db.run("SELECT etl.create_latest_view('by_admin', 'leads', '{id}', 'at')");
    owner.run(
        "CREATE TABLE seen (who name);
         CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen VALUES (current_user); RETURN NULL; END'",
    );
    for storage in owner.rows("SELECT storage FROM etl.latest_views WHERE method = 'incremental'") {
        owner.run(format!("CREATE TRIGGER note AFTER INSERT ON {storage} EXECUTE FUNCTION note()"));
    }
    db.run("INSERT INTO leads VALUES (3, 'Cy', 1); ALTER TABLE leads ADD n int DEFAULT 1; SELECT etl.refresh_latest_view('by_admin')");
    assert_eq!(db.one("SELECT who, count(*) FROM seen GROUP BY who"), format!("{}|5", owner.user));

    let storage = owner.one("SELECT storage FROM etl.latest_views WHERE name = 'by_admin'::regclass");
    owner.run(format!("CREATE CONSTRAINT TRIGGER late AFTER INSERT ON {storage} INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"));
    db.error("SELECT etl.refresh_latest_view('by_admin')").is("42501").says(&["deferred trigger"]);
}

#[test]
fn an_incremental_view_changes_hands_with_its_source() {
    let (db, owner, _) = roles();
    let heir = db.role("heir", &[]);
    db.run(format!("ALTER TABLE leads OWNER TO {}", heir.user));
    heir.run("DELETE FROM leads WHERE at = 2; ALTER TABLE leads ADD n int DEFAULT 1");
    assert_eq!(heir.table("by_incremental"), ["1|Alice|1|1", "2|Bob|1|1"]);
    owner.error("TABLE by_incremental").is("42501");
    db.run(format!("DROP OWNED BY {}", owner.user));
    assert_eq!(db.rows("SELECT view FROM etl._latest_views"), ["by_incremental"]);
}
