-- pg_dump takes along all that the extension remembers.
DO $$
DECLARE
    state regclass;
BEGIN
    FOR state IN
        SELECT c.oid FROM pg_class c, pg_extension e
        WHERE c.relnamespace = 'etl'::regnamespace AND c.relkind IN ('r', 'S') AND c.relpersistence = 'p' AND e.extname = 'pg_etl'
          AND (c.tableoid, c.oid, e.oid) IN (SELECT classid, objid, refobjid FROM pg_depend WHERE deptype = 'e')
        ORDER BY c.relname
    LOOP
        -- A role that was dropped is dumped as its number, which another role may have after the restore.
        PERFORM pg_extension_config_dump(state, CASE WHEN state::text ~ '_(pipelines|runs)$'
            THEN 'WHERE owner::pg_catalog.oid IN (SELECT oid FROM pg_catalog.pg_roles)' ELSE '' END);
        -- A publication FOR ALL TABLES has these too, and forbids deleting from one that has no identity.
        IF EXISTS (SELECT FROM pg_class WHERE oid = state AND relkind = 'r')
           AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = state AND indisprimary) THEN
            EXECUTE format('ALTER TABLE %s REPLICA IDENTITY FULL', state);
        END IF;
    END LOOP;
END $$;
