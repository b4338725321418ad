-- Latest views: the functions that people and runs call, and who may call them.

CREATE FUNCTION etl._latest_create(def etl._latest_views, name text, default_schema name, caller regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    path text[] := parse_ident(name);
    schema text := CASE cardinality(path) WHEN 1 THEN default_schema WHEN 2 THEN path[1] END;
    relation text := path[cardinality(path)];
    problem text := CASE
        WHEN num_nulls(name, def.source, def.order_by, def.method) > 0 THEN 'name, source, order_by and method cannot be NULL'
        WHEN def.method NOT IN ('incremental', 'materialized', 'view') THEN
            format('unknown method %L: use ''incremental'', ''materialized'' or ''view''', def.method)
        WHEN array_ndims(def.key) IS DISTINCT FROM 1
            OR cardinality(def.key) <> (SELECT count(DISTINCT k) FROM unnest(def.key) k) THEN
            'key must name one or more columns, each once'
        WHEN schema IS NULL THEN format('cannot tell the schema of %s: write it as schema.name', name)
        WHEN octet_length(relation) > 63 THEN format('the name %s is longer than 63 bytes', name)
        WHEN schema LIKE 'pg\_temp%' OR (SELECT relpersistence = 't' FROM pg_class WHERE oid = def.source) THEN
            'a latest view and its source cannot be temporary' END;
    owner regrole := CASE def.method WHEN 'incremental' THEN etl._latest_owner(def) ELSE caller END;
    blank etl._latest_views;
BEGIN
    IF problem IS NOT NULL THEN RAISE invalid_parameter_value USING MESSAGE = problem; END IF;
    IF NOT has_table_privilege(caller, def.source, 'SELECT') THEN
        RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', def.source),
            HINT = 'A latest view needs SELECT on the whole of its source.';
    ELSIF NOT pg_has_role(caller, owner, 'USAGE') THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of table %s', def.source),
            DETAIL = 'An incremental latest view puts triggers and an index on its source.',
            HINT = 'Use method => ''materialized'' or ''view''.';
    END IF;
    name := format('%I.%I', schema, relation);
    -- Held to the end, so that two callers cannot both find the name free.
    PERFORM pg_advisory_xact_lock(hashtextextended('pg_etl latest view ' || name, 0));
    IF to_regclass(name) IS NOT NULL THEN
        RAISE duplicate_object USING MESSAGE = format('relation %s already exists', name);
    END IF;
    IF def.method = 'incremental' THEN EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', def.source); END IF;

    def.label := format('_%s_%s', left(regexp_replace(relation COLLATE "C", '[^a-z0-9_]', '', 'g'), 40),
        left(gen_random_uuid()::text, 8));
    SELECT NULL, NULL, '{}', '{}', '{}', '{columns}', true
    INTO def.view, def.storage, def.columns, def.primary_key, def.members, def.pending, def.busy;
    blank := def;
    def := etl._latest_observe(blank);
    PERFORM etl._latest_check(def);
    IF etl._key_expression('c', def.key_match) <> 'c' AND etl._latest_list('%I', def.key) =
        array_to_string((etl._latest_key(def, '')).expressions, ', ') THEN
        RAISE invalid_parameter_value USING MESSAGE = format('key_match %L needs a text column in the key', def.key_match);
    END IF;

    IF def.method = 'incremental' THEN
        -- Free space lets a row's next version stay on its page. A publication of all tables needs the replica identity.
        PERFORM etl._latest_run(owner, format(
            'CREATE TABLE %1$I.%2$I () WITH (fillfactor = 90); ALTER TABLE %1$I.%2$I REPLICA IDENTITY FULL', schema, def.label));
        def.storage := format('%I.%I', schema, def.label);
        PERFORM etl._latest_revoke(def.storage::text, relacl, owner) FROM pg_class WHERE oid = def.storage;
        PERFORM etl._latest_store(blank, def);
    END IF;
    def.view := etl._latest_put_up(def, name, owner, NULL);
    INSERT INTO etl._latest_views SELECT (def).*;
    PERFORM etl._latest_save(def);
END $$;
COMMENT ON FUNCTION etl._latest_create IS 'Checks a new definition, and builds its view.';

-- REFRESH runs with the rights of the view's owner. It takes its snapshot before it waits for another refresh, so the
-- wait happens on the definition instead.
CREATE FUNCTION etl._latest_refresh(view_label name) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    target regclass;
BEGIN
    UPDATE etl._latest_views SET busy = false WHERE label = view_label RETURNING view INTO target;
    IF NOT FOUND THEN RETURN; END IF;
    EXECUTE format('REFRESH MATERIALIZED VIEW %s %s',
        (SELECT 'CONCURRENTLY' FROM pg_class WHERE oid = target AND relispopulated), target);
END $$;
COMMENT ON FUNCTION etl._latest_refresh IS 'Refreshes a materialized latest view without blocking its readers.';

CREATE FUNCTION etl._latest_retype(target regclass, statement text, caller regrole) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    saved jsonb;
    down record;
BEGIN
    EXECUTE format('LOCK %s', target);
    -- An incremental view does not depend on its source's columns, and follows by itself.
    SELECT jsonb_object_agg(label, to_jsonb(etl._latest_take_down(d))) INTO saved
    FROM etl._latest_views d WHERE method <> 'incremental' AND source = ANY (etl._latest_tree(target));
    PERFORM etl._latest_run(caller, statement);
    FOR down IN SELECT etl._latest_observe(d) AS def, s.*
        FROM etl._latest_views d, jsonb_to_record(saved -> label) s(name text, owner regrole, belongings text)
        WHERE saved ? label
    LOOP
        PERFORM etl._latest_check(down.def), etl._latest_put_up(down.def, down.name, down.owner, down.belongings);
        PERFORM etl._latest_save(down.def);
        UPDATE etl._latest_views SET view = down.name::regclass WHERE label = (down.def).label;
    END LOOP;
END $$;
COMMENT ON FUNCTION etl._latest_retype IS 'Runs an ALTER TABLE while the latest views that would block it are down.';

-- A SECURITY DEFINER function cannot tell who called it. So requests are inserted here, where `caller` takes its default
-- from the inserting role, which has no right to set that column. No row is ever stored.
CREATE UNLOGGED TABLE etl._latest_requests (
    action         text,      -- create, refresh, drop, changed or retype
    relation       regclass,  -- the view, or for changed and retype the table
    argument       text,      -- the new view's name, or the ALTER TABLE statement
    def            etl._latest_views,
    default_schema name,
    caller         name DEFAULT current_user
);

CREATE FUNCTION etl._latest_serve() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    caller regrole := quote_ident(NEW.caller);
    def etl._latest_views;
BEGIN
    IF TG_RELID <> 'etl._latest_requests'::regclass THEN RAISE insufficient_privilege; END IF;
    IF NEW.action = 'create' THEN
        PERFORM etl._latest_create(NEW.def, NEW.argument, NEW.default_schema, caller);
    ELSIF NEW.action = 'changed' THEN
        FOR def IN SELECT * FROM etl._latest_views
            WHERE method = 'materialized' AND members && (SELECT etl._latest_tree(NEW.relation)) ORDER BY label
        LOOP
            IF NOT (has_table_privilege(caller, NEW.relation, 'DELETE, TRUNCATE')
                    OR has_any_column_privilege(caller, NEW.relation, 'INSERT, UPDATE')) THEN
                RAISE insufficient_privilege USING MESSAGE = format('permission denied for table %s', NEW.relation);
            END IF;
            BEGIN
                PERFORM etl._latest_refresh(def.label);
            EXCEPTION WHEN OTHERS THEN
                -- A role that may only read a table must not be able to stop its loads.
                IF SQLSTATE LIKE '40%' OR pg_has_role(caller, etl._latest_owner(def), 'USAGE') THEN RAISE; END IF;
                RAISE WARNING 'could not refresh the latest view % (SQLSTATE %)', def.view, SQLSTATE
                    USING HINT = 'Its owner can call etl.refresh_latest_view to see why.';
            END;
        END LOOP;
    ELSIF pg_has_role(caller, (SELECT relowner FROM pg_class WHERE oid = NEW.relation), 'USAGE') IS NOT TRUE THEN
        RAISE insufficient_privilege USING MESSAGE = format('must be owner of %s', coalesce(NEW.relation::text, 'a relation'));
    ELSIF NEW.action = 'retype' THEN
        PERFORM etl._latest_retype(NEW.relation, NEW.argument, caller);
    ELSE
        SELECT * INTO def FROM etl._latest_views WHERE view = NEW.relation;
        IF NOT FOUND THEN
            RAISE undefined_object USING MESSAGE = format('%s is not a latest view', NEW.relation),
                HINT = 'etl.latest_views lists them.';
        ELSIF NEW.action = 'drop' THEN
            EXECUTE format('DROP %s VIEW %s', CASE def.method WHEN 'materialized' THEN def.method END, def.view);
        ELSE
            IF def.method = 'incremental' THEN EXECUTE format('LOCK %s IN SHARE ROW EXCLUSIVE MODE', def.source); END IF;
            UPDATE etl._latest_views SET pending = '{parts,rows}' WHERE label = def.label;
            PERFORM etl._latest_follow(def.label);
            IF def.method = 'materialized' THEN PERFORM etl._latest_refresh(def.label); END IF;
        END IF;
    END IF;
    RETURN NULL;
END $$;
COMMENT ON FUNCTION etl._latest_serve IS 'Checks the caller''s rights, and carries out a request.';
CREATE TRIGGER serve BEFORE INSERT ON etl._latest_requests FOR EACH ROW EXECUTE FUNCTION etl._latest_serve();
ALTER TABLE etl._latest_requests ENABLE ALWAYS TRIGGER serve;

-- These bodies are bound when they are created, so the caller's search_path only says where a new view goes.
CREATE FUNCTION etl.create_latest_view(name text, source regclass, key text[], order_by text,
    method text DEFAULT 'incremental', key_match text DEFAULT 'exact', delete_marker text DEFAULT NULL) RETURNS void
BEGIN ATOMIC
    INSERT INTO etl._latest_requests (action, argument, default_schema, def)
    VALUES ('create', name, current_schema(), ROW(NULL, NULL, source, key, order_by, method, key_match, delete_marker,
        NULL, NULL, NULL, NULL, NULL, NULL)::etl._latest_views);
END;
COMMENT ON FUNCTION etl.create_latest_view IS 'Creates a view with one row per key: the one with the greatest order_by.';

CREATE FUNCTION etl.refresh_latest_view(name regclass) RETURNS void
BEGIN ATOMIC
    INSERT INTO etl._latest_requests (action, relation) VALUES ('refresh', name);
END;
COMMENT ON FUNCTION etl.refresh_latest_view IS 'Computes a latest view afresh from its source.';

CREATE FUNCTION etl.drop_latest_view(name regclass) RETURNS void
BEGIN ATOMIC
    INSERT INTO etl._latest_requests (action, relation) VALUES ('drop', name);
END;
COMMENT ON FUNCTION etl.drop_latest_view IS 'Drops a latest view with its storage, triggers and index. The source stays.';

CREATE FUNCTION etl._refresh_latest_views(target regclass) RETURNS void
BEGIN ATOMIC
    INSERT INTO etl._latest_requests (action, relation) VALUES ('changed', target);
END;
COMMENT ON FUNCTION etl._refresh_latest_views IS 'Refreshes the materialized latest views that hold a table''s rows.';

CREATE FUNCTION etl._retype_column(target regclass, column_name name, new_type text) RETURNS void
LANGUAGE sql SET search_path = pg_catalog, pg_temp AS $$
    -- The cast proves that the text is a type's name and nothing more.
    INSERT INTO etl._latest_requests (action, relation, argument)
    SELECT 'retype', target, format('ALTER TABLE %s ALTER COLUMN %I TYPE %s', target, column_name, new_type)
        -- The cast from a float to numeric keeps only 15 digits.
        || CASE WHEN atttypid IN ('float4'::regtype, 'float8'::regtype) AND new_type::regtype = 'numeric'::regtype
                THEN format(' USING %I::text::numeric', column_name) ELSE '' END
    FROM pg_attribute WHERE attrelid = target AND attname = column_name AND new_type::regtype IS NOT NULL
$$;
COMMENT ON FUNCTION etl._retype_column IS 'Changes a column''s type, and carries the latest views over its table along.';
