-- Latest views: building one, and bringing it in line with a source that has changed.
--
-- These functions are called as the extension's owner. Whatever reads rows or may run a user's code (a domain's check,
-- an index expression) goes through _latest_run, with the rights of the view's owner.

-- Unlike SET ROLE, SECURITY DEFINER cannot be undone from inside. Filling a materialized view is a security-restricted
-- operation, so the role's code can leave no deferred trigger, setting or temporary object for this session to run into.
-- No other transaction ever sees either object, and no worker of Citus.
CREATE FUNCTION etl._latest_run(role regrole, script text) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET citus.enable_ddl_propagation = off AS $$
DECLARE
    runner text := format('etl.%I', '_run_' || translate(gen_random_uuid()::text, '-', ''));
    detail text;
    hint text;
BEGIN
    IF script = '' THEN RETURN; END IF;
    EXECUTE format($sql$
        CREATE FUNCTION %1$s(text) RETURNS bool LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
            SET row_security = off SET client_min_messages = warning SET citus.enable_ddl_propagation = on
            AS 'BEGIN EXECUTE $1; RETURN true; END';
        REVOKE ALL ON FUNCTION %1$s FROM PUBLIC;
        ALTER FUNCTION %1$s OWNER TO %2$s;
        CREATE MATERIALIZED VIEW %1$s AS SELECT %1$s(%3$L::text);
        DROP MATERIALIZED VIEW %1$s;
        DROP FUNCTION %1$s$sql$, runner, role, script);
EXCEPTION WHEN OTHERS THEN
    -- The context would quote the whole script, twice.
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL, hint = PG_EXCEPTION_HINT;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = SQLERRM, DETAIL = concat_ws(' ', 'A latest view was being built.',
        nullif(detail, ''), nullif(hint, ''));
END $$;
COMMENT ON FUNCTION etl._latest_run IS 'Runs statements with the rights of a role.';

CREATE FUNCTION etl._latest_revoke(object text, acl aclitem[], owner regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    EXECUTE format('REVOKE ALL ON %s FROM %s CASCADE', object, array_to_string(
        ARRAY(SELECT grantee::regrole::text FROM aclexplode(acl) WHERE grantee NOT IN (0, owner) UNION SELECT 'PUBLIC'),
        ', '));
END $$;
COMMENT ON FUNCTION etl._latest_revoke IS 'Takes back what default privileges gave to others on a new object.';

-- PostgreSQL cannot drop or retype a view's column, nor add one to a materialized view.
CREATE FUNCTION etl._latest_take_down(def etl._latest_views, OUT name text, OUT owner regrole, OUT belongings text)
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    kind text := CASE def.method WHEN 'materialized' THEN 'MATERIALIZED VIEW' ELSE 'VIEW' END;
BEGIN
    name := def.view;
    owner := etl._latest_owner(def);
    WITH part(column_name, number, acl) AS (
        SELECT NULL, 0, relacl FROM pg_class WHERE oid = def.view
        UNION ALL SELECT quote_ident(attname), attnum, attacl FROM pg_attribute
        WHERE attrelid = def.view AND attname = ANY (def.columns))
    SELECT concat(
        (SELECT string_agg(format('GRANT %s %s ON %s TO %s %s;', privilege_type, '(' || column_name || ')', name,
             CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
             CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END), '')
         FROM part, aclexplode(acl)),
        (SELECT string_agg(format('COMMENT ON %s IS %L;',
             coalesce('COLUMN ' || name || '.' || column_name, kind || ' ' || name), description), '')
         FROM part JOIN pg_description ON (objoid, classoid, objsubid) = (def.view, 'pg_class'::regclass, number)),
        (SELECT string_agg(pg_get_indexdef(indexrelid) || ';', '')
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid WHERE indrelid = def.view AND c.relname <> def.label || '_key'))
    INTO belongings;
    UPDATE etl._latest_views SET busy = true WHERE label = def.label;
    EXECUTE format('DROP %s %s', kind, name);
END $$;
COMMENT ON FUNCTION etl._latest_take_down IS 'Drops a view, and returns the SQL for its grants, comments and indexes.';

CREATE FUNCTION etl._latest_put_up(def etl._latest_views, name text, owner regrole, belongings text) RETURNS regclass
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM etl._latest_run(owner, etl._latest_view_sql(def, name));
    IF belongings IS NOT NULL THEN
        PERFORM etl._latest_revoke(name, relacl, owner) FROM pg_class WHERE oid = name::regclass;
        PERFORM etl._latest_run(owner, belongings);
    END IF;
    RETURN name::regclass;
END $$;
COMMENT ON FUNCTION etl._latest_put_up IS 'Creates a view: a new one, or one that _latest_take_down dropped.';

CREATE FUNCTION etl._latest_save(def etl._latest_views) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    UPDATE etl._latest_views
    SET (view, key, order_by, delete_marker, columns, primary_key, members, pending, busy) =
        (def.view, def.key, def.order_by, def.delete_marker, def.columns, def.primary_key, def.members, '{}', false)
    WHERE label = def.label
$$;
COMMENT ON FUNCTION etl._latest_save IS 'Records that a view is in line with its source.';

-- The caller has locked the source against writers.
CREATE FUNCTION etl._latest_store(was etl._latest_views, def etl._latest_views) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := etl._latest_owner(def);
    key text := etl._latest_list('(%s)', (etl._latest_key(def, '')).expressions);
    reshape boolean := 'columns' = ANY (def.pending);
    refill boolean := reshape OR 'rows' = ANY (def.pending) OR def.primary_key <> was.primary_key OR EXISTS (
        SELECT FROM pg_attribute WHERE attrelid = ANY (def.members) AND atthasmissing AND attname <> ALL (was.columns));
    -- The rows of partitions that were attached or detached.
    moved text := (
        SELECT string_agg(format('SELECT %s FROM %s', etl._latest_list('%I', def.columns), m), ' UNION ALL ')
        FROM (SELECT m FROM unnest(was.members || def.members) m GROUP BY m HAVING count(*) = 1) once
        WHERE pg_relation_size(m) > 0);
BEGIN
    IF (refill OR moved IS NOT NULL) AND current_setting('transaction_isolation') NOT LIKE 'read %' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = format('cannot fill an incremental latest view over %s at isolation level %s',
                def.source, current_setting('transaction_isolation')),
            DETAIL = 'Rows committed since this transaction began would be missed.',
            HINT = 'Run this command after BEGIN ISOLATION LEVEL READ COMMITTED.';
    END IF;
    PERFORM etl._latest_run(owner, concat(
        CASE WHEN reshape THEN format('TRUNCATE %s;', def.storage)
             WHEN refill THEN format('DELETE FROM %s;', def.storage) END,
        -- A key that has become text is indexed by another expression.
        (SELECT string_agg(format('DROP INDEX %s;', indexrelid::regclass), '')
         FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         WHERE reshape AND (indrelid = def.storage AND relname = def.label || '_key'
             OR indrelid = def.source AND relname = def.label || '_source' AND def.key_match <> 'exact')),
        (SELECT format('ALTER TABLE %s ', def.storage) || string_agg(CASE
                WHEN s.place IS NULL THEN format('DROP %I', name)
                WHEN t.place IS NULL THEN format('ADD %I %s DEFAULT NULL', name, s.declaration)
                ELSE format('ALTER %1$I DROP DEFAULT, ALTER %1$I TYPE %2$s USING NULL', name, s.declaration) END,
            -- Columns of fixed size come first, where a scan finds them without reading through the others.
            ', ' ORDER BY greatest((SELECT typlen FROM pg_type WHERE oid = s.base_type), 0) DESC, s.place) || ';'
         FROM etl._latest_columns(def.source) s FULL JOIN etl._latest_columns(def.storage) t USING (name)
         WHERE s.declaration IS DISTINCT FROM t.declaration),
        CASE WHEN refill THEN format($sql$
            INSERT INTO %1$s (%2$s) %3$s;
            CREATE UNIQUE INDEX IF NOT EXISTS %4$I ON %1$s (%5$s) NULLS NOT DISTINCT;
            CREATE INDEX IF NOT EXISTS %6$I ON %7$s (%5$s, %8$I DESC NULLS LAST);
            ANALYZE %1$s;$sql$,
            def.storage, etl._latest_list('%I', def.columns), etl._latest_select(def, def.source::text),
            def.label || '_key', key, def.label || '_source', def.source, def.order_by)
        WHEN moved IS NOT NULL THEN format('DO %L;', format(
            'DECLARE changed text := %L; old record; new record; BEGIN %s END', moved, etl._latest_settle_sql(def)))
        END,
        etl._latest_triggers_sql(was, def)));
    PERFORM etl._latest_revoke('FUNCTION ' || oid::regprocedure, proacl, owner)
    FROM pg_proc WHERE oid = etl._latest_function(def)::regprocedure;
END $$;
COMMENT ON FUNCTION etl._latest_store IS 'Brings an incremental view''s storage table and triggers in line with its source.';

-- Its triggers run with their owner's rights on rows and types that the source's owner controls, so the two are one role.
CREATE FUNCTION etl._latest_hand_over(def etl._latest_views) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    owner regrole := etl._latest_owner(def);
BEGIN
    IF EXISTS (SELECT FROM pg_class CROSS JOIN unnest('{USAGE,CREATE}'::text[]) privilege
               WHERE oid IN (def.view, def.storage) AND NOT has_schema_privilege(owner, relnamespace, privilege)) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('role %s cannot take over the latest view %s along with its source', owner, def.view),
            HINT = 'Grant it USAGE and CREATE on the view''s schema.';
    END IF;
    EXECUTE format('ALTER VIEW %2$s OWNER TO %1$s; ALTER TABLE %3$s OWNER TO %1$s; ALTER FUNCTION %4$s OWNER TO %1$s',
        owner, def.view, def.storage, etl._latest_function(def));
    RAISE NOTICE 'latest view % belongs to %, the owner of its source', def.view, owner;
END $$;
COMMENT ON FUNCTION etl._latest_hand_over IS 'Gives an incremental view to the owner of its source.';

CREATE FUNCTION etl._latest_follow(view_label name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was etl._latest_views := (SELECT d FROM etl._latest_views d WHERE label = view_label);
    def etl._latest_views := etl._latest_observe(was);
    stored boolean := def.method = 'incremental';
    astray boolean := stored AND EXISTS (
        SELECT FROM pg_class WHERE oid IN (def.view, def.storage) AND relowner <> etl._latest_owner(def));
    requery boolean;
    old_name name;
    new_name name;
    down record;
BEGIN
    -- No lock is taken when there is nothing to do, so the workers of a parallel restore cannot deadlock here.
    IF def = was AND def.pending = '{}' AND NOT astray THEN
        IF NOT stored THEN RETURN; END IF;
        IF etl._latest_triggers_sql(was, def) = '' THEN RETURN; END IF;
    END IF;
    IF stored THEN EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', def.source); END IF;
    UPDATE etl._latest_views SET busy = true WHERE label = view_label RETURNING * INTO was;
    IF NOT FOUND THEN RETURN; END IF;
    def := etl._latest_observe(was);

    IF astray THEN PERFORM etl._latest_hand_over(def); END IF;
    FOR old_name, new_name IN SELECT * FROM etl._latest_renames(was, def.columns) LOOP
        EXECUTE format('ALTER TABLE %s RENAME %I TO %I', def.view, old_name, new_name);
        IF stored THEN EXECUTE format('ALTER TABLE %s RENAME %I TO %I', def.storage, old_name, new_name); END IF;
        was.columns := array_replace(was.columns, old_name, new_name);
        was.primary_key := array_replace(was.primary_key, old_name, new_name);
    END LOOP;

    requery := def.columns <> was.columns OR def.primary_key <> was.primary_key AND NOT stored;
    IF 'columns' = ANY (def.pending) OR requery AND def.method = 'materialized' THEN
        down := etl._latest_take_down(def);
        IF stored THEN PERFORM etl._latest_store(was, def); END IF;
        def.view := etl._latest_put_up(def, down.name, down.owner, down.belongings);
    ELSE
        IF stored THEN PERFORM etl._latest_store(was, def); END IF;
        IF requery THEN PERFORM etl._latest_run(etl._latest_owner(def), etl._latest_view_sql(def, def.view::text)); END IF;
    END IF;
    PERFORM etl._latest_save(def);
END $$;
COMMENT ON FUNCTION etl._latest_follow IS 'Brings a latest view in line with its source''s columns, key, partitions and owner.';
