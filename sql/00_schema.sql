\echo Use "CREATE EXTENSION pg_etl" to load this file. \quit

-- The extension calls functions in its schema with a superuser's rights, so nobody else may add any there.
DO $$
BEGIN
    IF EXISTS (
        SELECT FROM pg_namespace n, aclexplode(coalesce(n.nspacl, acldefault('n', n.nspowner))) a
        WHERE n.nspname = 'etl' AND (a.privilege_type = 'CREATE' OR a.grantee = n.nspowner)
          AND a.grantee NOT IN (SELECT oid FROM pg_roles WHERE rolsuper)
    ) THEN
        RAISE insufficient_privilege USING
            MESSAGE = 'cannot install pg_etl into a schema "etl" in which ordinary roles may create objects',
            HINT = 'Rename that schema, or revoke CREATE on it and give it to a superuser.';
    END IF;
END $$;
