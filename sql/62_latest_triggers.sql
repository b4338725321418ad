-- Incremental latest views: the generated function and triggers that keep the storage table current.
--
-- The storage table has one row per key, and that row is the key's lock. Every change to a key writes it, even when the
-- latest row stays the same. So under READ COMMITTED a writer that holds it sees every other settled change to the key,
-- and under REPEATABLE READ a writer whose snapshot misses one gets a serialization failure.
--
-- The generated code names nothing in this extension: writers need no right to it, and it outlives DROP EXTENSION.

-- The block reads the variable `changed`, a query for source rows that may use OLD and NEW as $1 and $2. It locks their
-- keys in order, then looks up each key's latest row on a new snapshot. IS NOT DISTINCT FROM cannot use an index, so
-- there is one MERGE for each pattern of NULLs among the keys: nearly always just one.
CREATE FUNCTION etl._latest_settle_sql(def etl._latest_views) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($block$
    DECLARE
        keys text := %1$L || changed || ') r';
        patterns text[];
        same_key text;
    BEGIN
        EXECUTE %4$L || changed || ') r)' INTO patterns USING OLD, NEW;
        IF current_setting('transaction_isolation') NOT LIKE 'read %%' THEN
            -- ON CONFLICT passes over a row that was deleted after the snapshot; this does not.
            FOREACH same_key IN ARRAY patterns LOOP
                EXECUTE %9$L || keys || ') k ON ' || same_key || %10$L USING OLD, NEW;
            END LOOP;
        END IF;
        EXECUTE %2$L || changed || %3$L USING OLD, NEW;
        FOREACH same_key IN ARRAY patterns LOOP
            EXECUTE %5$L || keys || %6$L || same_key || %7$L || same_key || %8$L USING OLD, NEW;
        END LOOP;
    END;$block$,
        format('SELECT DISTINCT %s FROM (', etl._latest_list('%s AS k%s', k.expressions)),
        format('INSERT INTO %s (%s) SELECT DISTINCT ON (%s) %s FROM (',
            def.storage, etl._latest_list('%I', def.columns), key, etl._latest_list('r.%I', def.columns)),
        format(') r ORDER BY %s ON CONFLICT (%s) DO UPDATE SET %3$I = excluded.%3$I WHERE false',
            key, etl._latest_list('(%s)', (etl._latest_key(def, '')).expressions), def.order_by),
        format('SELECT ARRAY(SELECT DISTINCT concat_ws('' AND '', %s) FROM (', (
            SELECT string_agg(format('CASE WHEN %s IS NOT DISTINCT FROM NULL THEN %L ELSE %L END', e,
                format('%s IS NOT DISTINCT FROM NULL AND k.k%s IS NOT DISTINCT FROM NULL', e, place),
                etl._latest_compare(e, '=', 'k.k' || place, type)), ', ')
            FROM unnest(k.expressions, k.types) WITH ORDINALITY part(e, type, place))),
        format('MERGE INTO %s r USING (SELECT * FROM (', def.storage),
        format(') k LEFT JOIN LATERAL (SELECT true AS found, %s FROM %s r WHERE ',
            etl._latest_list('r.%I AS c%s', def.columns), def.source),
        format(' ORDER BY %s LIMIT 1) latest ON true) k ON ', etl._latest_order(def)),
        format(' WHEN MATCHED AND k.found THEN UPDATE SET %s WHEN MATCHED THEN DELETE',
            etl._latest_list('%I = k.c%s', def.columns)),
        format('SELECT count(*) FROM (SELECT FROM %s r JOIN (', def.storage),
        format(' ORDER BY %s FOR NO KEY UPDATE OF r) locked', key))
    FROM etl._latest_key(def, 'r.') k, array_to_string(k.expressions, ', ') key
$$;
COMMENT ON FUNCTION etl._latest_settle_sql IS 'A PL/pgSQL block that stores the latest row of each changed key afresh.';

CREATE FUNCTION etl._latest_append_sql(def etl._latest_views, relation text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($sql$
            WITH arrived AS (%s), stored AS (
                INSERT INTO %s AS r (%s) SELECT * FROM arrived
                ON CONFLICT (%s) DO UPDATE SET %s WHERE %s RETURNING true)
            SELECT (SELECT count(*) FROM arrived) = (SELECT count(*) FROM stored) INTO done;$sql$,
        etl._latest_select(def, relation), def.storage, etl._latest_list('%I', def.columns),
        etl._latest_list('(%s)', (etl._latest_key(def, '')).expressions),
        etl._latest_list('%1$I = excluded.%1$I', def.columns),
        etl._latest_compare(format('excluded.%I', name), '>', format('r.%I', name), base_type))
    FROM etl._latest_columns(def.source) WHERE name = def.order_by
$$;
COMMENT ON FUNCTION etl._latest_append_sql IS 'The short way for inserted rows that are all newer than the stored ones.';

CREATE FUNCTION etl._latest_body(def etl._latest_views) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format($body$#variable_conflict use_column
DECLARE
    sees_commits constant boolean := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    this_statement constant text := extract(epoch FROM statement_timestamp());
    done boolean;
    changed text;
    bounds text;
BEGIN
    IF NOT sees_commits AND NOT EXISTS (SELECT FROM pg_class
        WHERE oid = %1$L::regclass AND relfilenode = pg_relation_filenode(oid)) THEN
        -- The table is newer than this snapshot, so it holds no trace of keys that were deleted in between.
        RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent rebuild';
    END IF;

    IF TG_OP <> 'INSERT' THEN
        -- Another trigger may be removing rows whose insert is yet to be reported.
        PERFORM set_config('pg_etl_latest.removed_in', this_statement, true);
    ELSIF sees_commits AND this_statement IS DISTINCT FROM current_setting('pg_etl_latest.removed_in', true) THEN
        IF TG_LEVEL = 'STATEMENT' THEN %3$s
        ELSE %4$s
        END IF;
        IF done THEN RETURN NULL; END IF;
    END IF;

    IF TG_OP = 'TRUNCATE' THEN
        IF pg_relation_size(%1$L::text::regclass) = 0 THEN RETURN NULL; END IF;
        IF %2$s THEN
            -- Another partition may gain rows while this waits.
            LOCK %1$s;
            IF %2$s THEN
                TRUNCATE %1$s;
                RETURN NULL;
            END IF;
        END IF;
        -- A partition of the source: only keys whose latest row lay within its bounds can change.
        bounds := coalesce(pg_get_partition_constraintdef(TG_RELID), 'true');
        changed := 'SELECT * FROM ' || %1$L || ' WHERE ' || bounds;
    ELSIF TG_LEVEL = 'ROW' THEN
        changed := concat_ws(' UNION ALL ',
            CASE WHEN TG_OP <> 'INSERT' THEN 'SELECT ($1).*' END, CASE WHEN TG_OP <> 'DELETE' THEN 'SELECT ($2).*' END);
    ELSIF EXISTS (SELECT FROM changed_rows) THEN
        changed := 'TABLE changed_rows' || CASE TG_OP WHEN 'UPDATE' THEN ' UNION ALL TABLE former_rows' ELSE '' END;
    ELSE
        RETURN NULL;
    END IF;
%5$s

    IF TG_OP = 'TRUNCATE' AND NOT sees_commits THEN
        -- TRUNCATE also removed rows that this snapshot cannot see. A new constraint is checked against those too.
        BEGIN
            EXECUTE format('ALTER TABLE %%s ADD CONSTRAINT truncated CHECK (NOT (%%s))', %1$L, bounds);
            ALTER TABLE %1$s DROP CONSTRAINT truncated;
        EXCEPTION WHEN check_violation THEN
            RAISE serialization_failure USING MESSAGE = 'could not serialize access due to concurrent insert';
        END;
    END IF;
    RETURN NULL;
END$body$,
        def.storage,
        format('NOT EXISTS (SELECT FROM unnest(%1$L::text::regclass
            || ARRAY(SELECT relid FROM pg_partition_tree(%1$L::text))) t WHERE pg_relation_size(t) > 0)', def.source),
        etl._latest_append_sql(def, 'changed_rows'), etl._latest_append_sql(def, '(SELECT NEW.*)'),
        etl._latest_settle_sql(def))
$$;
COMMENT ON FUNCTION etl._latest_body IS 'The body of an incremental view''s trigger function.';

CREATE FUNCTION etl._latest_function(def etl._latest_views) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%s.%I()', relnamespace::regnamespace, def.label) FROM pg_class WHERE oid = def.storage
$$;
COMMENT ON FUNCTION etl._latest_function IS 'The name of an incremental view''s trigger function.';

-- A statement trigger fires only on the table that the statement names, so every partition has its own. Logical
-- replication fires none but TRUNCATE, so row triggers stand in for them there.
CREATE FUNCTION etl._latest_triggers_sql(was etl._latest_views, def etl._latest_views) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH function AS MATERIALIZED (
        SELECT name, body, p.oid, p.prosrc
        FROM etl._latest_function(def) name CROSS JOIN etl._latest_body(def) body
        LEFT JOIN pg_proc p ON p.oid = to_regprocedure(name)
    ), kind(suffix, event, level, enabled, enable) AS (VALUES
        ('_insert', 'INSERT', 'REFERENCING NEW TABLE changed_rows', 'O', ''),
        ('_update', 'UPDATE', 'REFERENCING NEW TABLE changed_rows OLD TABLE former_rows', 'O', ''),
        ('_delete', 'DELETE', 'REFERENCING OLD TABLE changed_rows', 'O', ''),
        ('_truncate', 'TRUNCATE', '', 'A', 'ALWAYS'),
        ('_replica', 'INSERT OR UPDATE OR DELETE', 'FOR EACH ROW', 'R', 'REPLICA')
    ), trigger AS (
        SELECT c.oid::regclass AS member, def.label || suffix AS name, kind.*, t.tgenabled, t.tgfoid
        FROM pg_class c JOIN kind ON c.relkind = 'r' OR suffix <> '_replica'
        LEFT JOIN pg_trigger t ON (t.tgrelid, t.tgname) = (c.oid, def.label || suffix)
        WHERE c.oid = ANY (def.members || was.members)
    )
    SELECT concat(
        (SELECT format($sql$CREATE OR REPLACE FUNCTION %s RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
                    SET search_path = pg_catalog, pg_temp SET row_security = off SET jit = off
                    SET DateStyle = ISO SET extra_float_digits = 1 AS %L;$sql$, name, body)
         FROM function WHERE prosrc IS DISTINCT FROM body),
        (SELECT string_agg(format('DROP TRIGGER IF EXISTS %I ON %s;', name, member), '')
         FROM trigger WHERE member <> ALL (def.members)),
        (SELECT string_agg(concat(
                    CASE WHEN missing THEN format('CREATE OR REPLACE TRIGGER %I AFTER %s ON %s %s EXECUTE FUNCTION %s;',
                        t.name, event, member, level, f.name) END,
                    CASE WHEN missing AND enabled <> 'O' OR tgenabled::text <> enabled THEN
                        format('ALTER TABLE %s ENABLE %s TRIGGER %I;', member, enable, t.name) END), '')
         FROM trigger t, function f, LATERAL (SELECT f.oid IS NULL
             OR tgfoid IS DISTINCT FROM f.oid AND (member <> ALL (was.members) OR 'parts' = ANY (def.pending))) m(missing)
         WHERE member = ANY (def.members)))
$$;
COMMENT ON FUNCTION etl._latest_triggers_sql IS 'The statements that put an incremental view''s function and triggers right.';
