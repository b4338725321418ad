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

GRANT USAGE ON SCHEMA etl TO etl_user, pg_monitor;
GRANT SELECT ON etl.pipelines, etl.runs, etl.versions, etl.rejects, etl.loaded_files, etl.checks TO etl_user;
GRANT SELECT ON etl.schedules, etl.dashboards TO etl_user;
GRANT SELECT ON etl.status TO etl_user, pg_monitor;
