-- Roles belong to the cluster, so they may be there from another database, and stay when the extension is dropped.
DO $$
DECLARE
    role name;
BEGIN
    FOREACH role IN ARRAY '{etl_user, etl_fetch_anywhere}'::name[] LOOP
        BEGIN
            EXECUTE format('CREATE ROLE %I NOLOGIN', role);
        EXCEPTION WHEN duplicate_object OR unique_violation THEN
            NULL;
        END;
    END LOOP;
END $$;

CREATE FUNCTION etl._refuse_write() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE insufficient_privilege USING MESSAGE = 'only pg_etl itself may write to its tables';
END $$;
COMMENT ON FUNCTION etl._refuse_write IS 'Keeps all but pg_etl itself from writing to its tables.';

-- Everything starts closed, whatever the default privileges were.
DO $$
DECLARE
    object record;
BEGIN
    FOR object IN
        SELECT kind, name, ARRAY(SELECT DISTINCT grantee::regrole::text FROM aclexplode(acl) WHERE grantee NOT IN (0, owner)) AS others
        FROM (SELECT 'TABLE', oid::regclass::text, relacl, relowner FROM pg_class
              WHERE relnamespace = 'etl'::regnamespace AND relkind IN ('r', 'v', 'S')
              UNION ALL
              SELECT 'ROUTINE', oid::regprocedure::text, proacl, proowner FROM pg_proc WHERE pronamespace = 'etl'::regnamespace
        ) o(kind, name, acl, owner)
    LOOP
        EXECUTE format('REVOKE ALL ON %s %s FROM %s', object.kind, object.name, array_to_string(object.others || '{PUBLIC}', ', '));
    END LOOP;

    -- A function in C checks its caller. One in SQL has only its caller's rights, and the views need those that write nothing.
    FOR object IN
        SELECT p.oid::regprocedure AS name, is_helper
        FROM pg_proc p JOIN pg_language l ON l.oid = p.prolang,
             LATERAL (SELECT proname ^@ '_' AND lanname <> 'c' AND provolatile <> 'v') h(is_helper)
        WHERE pronamespace = 'etl'::regnamespace AND NOT prosecdef AND (is_helper OR lanname = 'c' OR NOT proname ^@ '_')
    LOOP
        EXECUTE format('GRANT EXECUTE ON ROUTINE %s TO %s', object.name, CASE WHEN object.is_helper THEN 'PUBLIC' ELSE 'etl_user' END);
    END LOOP;

    -- These tables say whose rights a run has, so even pg_write_all_data may not change them. Role 10 is the first superuser.
    FOR object IN
        SELECT oid::regclass AS name FROM pg_class
        WHERE relnamespace = 'etl'::regnamespace AND relkind = 'r' AND relname <> '_latest_requests'
    LOOP
        EXECUTE format($sql$CREATE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON %s
            WHEN (NOT pg_has_role(10::oid, 'USAGE')) EXECUTE FUNCTION etl._refuse_write()$sql$, object.name);
    END LOOP;
END $$;
CREATE TRIGGER guard BEFORE INSERT ON etl._latest_requests FOR EACH ROW
WHEN (NEW.caller IS DISTINCT FROM current_user) EXECUTE FUNCTION etl._refuse_write();

GRANT USAGE ON SCHEMA etl TO etl_user, pg_monitor;
GRANT SELECT ON etl.pipelines, etl.runs, etl.versions, etl.rejects, etl.loaded_files, etl.checks TO etl_user;
GRANT SELECT ON etl.schedules, etl.dashboards TO etl_user;
GRANT SELECT ON etl.status TO etl_user, pg_monitor;
GRANT EXECUTE ON FUNCTION etl._running TO pg_monitor;
GRANT SELECT ON etl.latest_views TO etl_user;
GRANT EXECUTE ON FUNCTION etl._refresh_latest_views, etl._retype_column TO etl_user;
GRANT INSERT (action, relation, argument, def, default_schema) ON etl._latest_requests TO etl_user;
