-- Latest views: their definitions, and how a definition compares with its source as that is now.

-- Nothing here changes meaning in a dump: relations are regclass, and columns are names.
CREATE TABLE etl._latest_views (
    label         name PRIMARY KEY,  -- unique prefix of the storage table, function, triggers and indexes
    view          regclass,          -- its owner owns the definition
    source        regclass NOT NULL,
    key           name[] NOT NULL,
    order_by      name NOT NULL,
    method        text NOT NULL,
    key_match     text NOT NULL,
    delete_marker name,
    storage       regclass,
    -- The source as the view last followed it.
    columns       name[] NOT NULL,
    primary_key   name[] NOT NULL,
    members       regclass[] NOT NULL,  -- the source and every table below it
    -- Work that the running command has left to do: 'parts' (a trigger or constraint was dropped), 'rows' (rows changed
    -- and fired no trigger), 'columns' (one was dropped or retyped).
    pending       text[] NOT NULL,
    busy          boolean NOT NULL   -- keeps the event triggers from acting on our own DDL
);

CREATE VIEW etl.latest_views WITH (security_barrier) AS
SELECT d.view AS name, d.source, d.key::text[], d.order_by::text, d.method, d.key_match, d.delete_marker::text,
       c.relowner::regrole AS owner, d.storage
FROM etl._latest_views d JOIN pg_class c ON c.oid = d.view
WHERE pg_has_role(c.relowner, 'USAGE');
COMMENT ON VIEW etl.latest_views IS 'The latest views of the roles that you are a member of.';
COMMENT ON COLUMN etl.latest_views.name IS 'The view to read.';
COMMENT ON COLUMN etl.latest_views.source IS 'The relation that holds every version of each key.';
COMMENT ON COLUMN etl.latest_views.key IS 'The columns that identify a row.';
COMMENT ON COLUMN etl.latest_views.order_by IS 'The column whose greatest value marks the latest row.';
COMMENT ON COLUMN etl.latest_views.method IS 'incremental, materialized or view.';
COMMENT ON COLUMN etl.latest_views.key_match IS 'How two spellings of a text key are matched.';
COMMENT ON COLUMN etl.latest_views.delete_marker IS 'The column that hides a key when it is true in the latest row.';
COMMENT ON COLUMN etl.latest_views.owner IS 'The role with whose rights the view is kept current.';
COMMENT ON COLUMN etl.latest_views.storage IS 'The table behind an incremental view; further indexes go on it.';

CREATE FUNCTION etl._latest_columns(relation regclass)
RETURNS TABLE (place bigint, name name, base_type oid, declaration text)
LANGUAGE sql STABLE ROWS 20 SET search_path = pg_catalog, pg_temp AS $$
    SELECT row_number() OVER (ORDER BY a.attnum), a.attname,
           (WITH RECURSIVE under(type, base) AS (
                SELECT t.oid, t.typbasetype
                UNION ALL SELECT oid, typbasetype FROM pg_type JOIN under ON oid = base)
            SELECT type FROM under WHERE base = 0),
           format_type(a.atttypid, a.atttypmod) || coalesce(' COLLATE ' || nullif(a.attcollation, 0)::regcollation, '')
    FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
    WHERE a.attrelid = relation AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attnum
$$;
COMMENT ON FUNCTION etl._latest_columns IS 'A relation''s columns, each with the type under its domains.';

CREATE FUNCTION etl._latest_tree(root regclass) RETURNS regclass[]
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    WITH RECURSIVE tree(member) AS (
        SELECT root
        UNION SELECT inhrelid::regclass FROM pg_inherits JOIN tree ON inhparent = member WHERE NOT inhdetachpending)
    SELECT array_agg(member ORDER BY member) FROM tree
$$;
COMMENT ON FUNCTION etl._latest_tree IS 'A table with its partitions or children, at any depth.';

CREATE FUNCTION etl._latest_owner(def etl._latest_views) RETURNS regrole
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT relowner::regrole FROM pg_class
    WHERE oid = CASE def.method WHEN 'incremental' THEN def.source ELSE def.view END
$$;
COMMENT ON FUNCTION etl._latest_owner IS 'Who keeps a latest view current: for an incremental one, the source''s owner.';

-- A restore brings the definitions back before keys and triggers, and runs ALTER TABLE in between. So a missing part
-- counts as gone only when it was seen to be dropped, and a restored definition comes back from here unchanged.
CREATE FUNCTION etl._latest_observe(was etl._latest_views) RETURNS etl._latest_views
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    def etl._latest_views := was;
    old_name name;
    new_name name;
BEGIN
    def.columns := ARRAY(SELECT name FROM etl._latest_columns(def.source));
    FOR old_name, new_name IN SELECT * FROM etl._latest_renames(was, def.columns) LOOP
        def.key := array_replace(def.key, old_name, new_name);
        def.primary_key := array_replace(def.primary_key, old_name, new_name);
        IF def.order_by = old_name THEN def.order_by := new_name; END IF;
        IF def.delete_marker = old_name THEN def.delete_marker := new_name; END IF;
    END LOOP;

    def.members := etl._latest_tree(def.source);
    IF def.members @> was.members AND def.members <@ was.members THEN
        def.members := was.members;
    ELSIF EXISTS (SELECT FROM unnest(was.members) m WHERE NOT EXISTS (SELECT FROM pg_class WHERE oid = m)) THEN
        def.pending := def.pending || '{rows}';
    END IF;

    def.primary_key := CASE
        -- A primary key does not reach into the children of plain inheritance.
        WHEN cardinality(def.members) > 1 AND pg_partition_root(def.source) IS NULL THEN '{}'
        ELSE coalesce(
            (SELECT array_agg(a.attname ORDER BY k.place)
             FROM pg_constraint c, unnest(c.conkey) WITH ORDINALITY k(attnum, place), pg_attribute a
             WHERE c.conrelid = def.source AND c.contype = 'p' AND (a.attrelid, a.attnum) = (c.conrelid, k.attnum)),
            CASE WHEN 'parts' = ANY (def.pending) THEN '{}' ELSE def.primary_key END) END;

    IF EXISTS (SELECT FROM etl._latest_columns(def.source) s JOIN etl._latest_columns(def.storage) t USING (name)
               WHERE s.declaration <> t.declaration) THEN
        def.pending := def.pending || '{columns}';
    END IF;
    RETURN def;
END $$;
COMMENT ON FUNCTION etl._latest_observe IS 'A definition, brought in line with its source as that is now.';

CREATE FUNCTION etl._latest_renames(was etl._latest_views, columns name[]) RETURNS TABLE (old_name name, new_name name)
LANGUAGE sql IMMUTABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT a, b FROM unnest(was.columns, columns) pair(a, b) WHERE a <> ALL (columns) AND 'columns' <> ALL (was.pending)
$$;
COMMENT ON FUNCTION etl._latest_renames IS 'The columns that kept their place in the source under another name.';

CREATE FUNCTION etl._latest_check(def etl._latest_views) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    culprit text;
    reason text;
    distributed regclass[];
BEGIN
    IF to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL THEN
        distributed := ARRAY(SELECT logicalrelid FROM pg_dist_partition);
    END IF;
    SELECT c INTO culprit FROM unnest(def.key || def.order_by || def.delete_marker) c WHERE c <> ALL (def.columns);
    IF FOUND THEN
        RAISE USING ERRCODE = 'ET204',
            MESSAGE = format('a latest view needs the column "%s" in %s', culprit, def.source),
            DETAIL = format('The other columns are %s.', etl._latest_list('%I', def.columns)),
            HINT = CASE WHEN def.view IS NULL THEN 'Spell it as the table does, without quotes.'
                        ELSE format('Call etl.drop_latest_view(%L) first.', def.view) END;
    END IF;
    IF EXISTS (SELECT FROM etl._latest_columns(def.source) WHERE name = def.delete_marker AND base_type <> 'bool'::regtype) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = format('the delete_marker "%s" of a latest view must be boolean', def.delete_marker);
    END IF;

    SELECT c.oid::regclass, why INTO culprit, reason
    FROM pg_class c, LATERAL (SELECT CASE
        WHEN def.method = 'view' THEN NULL
        WHEN c.oid = def.source AND c.relrowsecurity THEN 'has row security, which a stored copy would get around'
        WHEN c.relkind NOT IN ('r', 'p') AND (c.oid = def.source OR def.method = 'incremental') THEN 'is not a local table'
        WHEN def.method = 'materialized' THEN NULL
        WHEN c.oid = ANY (distributed) THEN 'is managed by Citus, so its writes fire no trigger here'
        WHEN c.relpersistence <> 'p' THEN 'is unlogged, so a crash empties it and fires no trigger'
        WHEN c.oid = def.source AND c.relispartition THEN 'is a partition, so writes to its parent would be missed'
        WHEN NOT c.relispartition AND EXISTS (SELECT FROM pg_inherits WHERE inhrelid = c.oid) THEN 'inherits from a table'
        WHEN EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT attisdropped) THEN
            'has a virtual generated column, which triggers cannot read'
        END) r(why)
    WHERE c.oid = ANY (def.members) AND why IS NOT NULL;
    IF FOUND THEN
        RAISE USING ERRCODE = 'ET301',
            MESSAGE = format('cannot keep a latest view over %s by the method "%s"', def.source, def.method),
            DETAIL = format('%s %s.', culprit, reason),
            HINT = CASE WHEN def.view IS NULL THEN 'Use method => ''view''.'
                        ELSE 'Drop the latest view first, and create it again with method => ''view''.' END;
    END IF;
END $$;
COMMENT ON FUNCTION etl._latest_check IS 'Refuses a definition that its source cannot serve.';
