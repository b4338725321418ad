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
        PERFORM pg_extension_config_dump(state, '');
    END LOOP;
END $$;
