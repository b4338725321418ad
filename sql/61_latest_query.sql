-- Latest views: the query that picks each key's latest row. All three methods are built from it, so they agree.

CREATE FUNCTION etl._latest_list(template text, items anyarray, separator text DEFAULT ', ') RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT string_agg(format(template, items[place], place), separator ORDER BY place) FROM generate_subscripts(items, 1) place
$$;
COMMENT ON FUNCTION etl._latest_list IS 'Joins format(template, item, place) for each item; NULL if there is none.';

-- The operators of a type such as citext are not on our search_path, where "=" would quietly compare as text.
CREATE FUNCTION etl._latest_compare(left_sql text, operator text, right_sql text, type oid) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('%1$s::%4$s %2$s %3$s::%4$s', left_sql, coalesce(
        (SELECT format('OPERATOR(%s.%s)', o.oprnamespace::regnamespace, o.oprname)
         FROM pg_opclass c
         JOIN pg_am am ON am.oid = c.opcmethod AND am.amname = 'btree'
         JOIN pg_amop m ON (m.amopfamily, m.amoplefttype, m.amoprighttype) = (c.opcfamily, type, type)
         JOIN pg_operator o ON o.oid = m.amopopr
         WHERE c.opcdefault AND c.opcintype = type AND m.amopstrategy = array_position('{<,<=,=,>=,>}', operator)),
        operator), right_sql, format_type(type, -1))
$$;
COMMENT ON FUNCTION etl._latest_compare IS 'A comparison by the operator that ORDER BY and indexes use for the type.';

CREATE FUNCTION etl._latest_key(def etl._latest_views, prefix text, OUT expressions text[], OUT types oid[])
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT array_agg(etl._key_expression(prefix || quote_ident(name), match) ORDER BY k.place),
           array_agg(CASE match WHEN 'exact' THEN base_type ELSE 'text'::regtype::oid END ORDER BY k.place)
    FROM unnest(def.key) WITH ORDINALITY k(name, place)
    JOIN etl._latest_columns(def.source) USING (name)
    JOIN pg_type t ON t.oid = base_type,
    LATERAL (SELECT CASE t.typcategory WHEN 'S' THEN def.key_match ELSE 'exact' END) m(match)
$$;
COMMENT ON FUNCTION etl._latest_key IS 'The expressions by which keys are compared, and their types.';

-- Content is compared by value where the type is a plain one. What is left (json, 1.0 against 1.00) is compared as
-- stored bytes, which needs no operator and depends on no setting.
CREATE FUNCTION etl._latest_order(def etl._latest_views) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT concat_ws(', ',
        array_to_string((etl._latest_key(def, 'r.')).expressions, ', '),
        format('r.%I DESC NULLS LAST', def.order_by),
        etl._latest_list('r.%I DESC', def.primary_key),
        string_agg(format('r.%I%s DESC NULLS LAST', name, CASE WHEN is_text THEN ' COLLATE "C"' END), ', ' ORDER BY place)
            FILTER (WHERE is_text OR is_exact OR base_type = ANY ('{numeric,float4,float8}'::regtype[])),
        'ROW(' || string_agg(format('r.%I', name), ', ' ORDER BY place) FILTER (WHERE NOT (is_text OR is_exact))
            || ') USING *>')
    FROM etl._latest_columns(def.source) JOIN pg_type t ON t.oid = base_type,
    LATERAL (SELECT base_type = ANY ('{text,varchar}'::regtype[]),
                    base_type = ANY ('{bool,int2,int4,int8,date,timestamp,timestamptz,uuid}'::regtype[])
                        OR t.typtype = 'e') kind(is_text, is_exact)
    WHERE def.primary_key = '{}'
$$;
COMMENT ON FUNCTION etl._latest_order IS 'The ORDER BY list over the alias r: by key, and in each key the latest row first.';

CREATE FUNCTION etl._latest_select(def etl._latest_views, relation text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format('SELECT DISTINCT ON (%s) %s FROM %s r ORDER BY %s',
        array_to_string((etl._latest_key(def, 'r.')).expressions, ', '), etl._latest_list('r.%I', def.columns),
        relation, etl._latest_order(def))
$$;
COMMENT ON FUNCTION etl._latest_select IS 'The query for the latest row of each key in a relation, deleted keys included.';

-- The subquery keeps an incremental view from being updatable, and the constant makes it depend on its source.
CREATE FUNCTION etl._latest_view_sql(def etl._latest_views, name text) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT format(CASE def.method
        WHEN 'view' THEN 'CREATE OR REPLACE VIEW %s WITH (security_invoker) AS %s;'
        WHEN 'incremental' THEN 'CREATE OR REPLACE VIEW %s AS %s;'
        ELSE 'CREATE MATERIALIZED VIEW %s AS %s; CREATE UNIQUE INDEX %I ON %1$s (%4$s); ANALYZE %1$s;' END,
        name,
        format('SELECT * FROM (%s) latest%s',
            CASE def.method
                WHEN 'incremental' THEN format('SELECT %s FROM %s WHERE %L::regclass IS NOT NULL',
                    etl._latest_list('%I', def.columns), def.storage, def.source)
                ELSE etl._latest_select(def, def.source::text) END,
            ' WHERE ' || quote_ident(def.delete_marker) || ' IS NOT TRUE'),
        def.label || '_key', etl._latest_list('%I', def.key))
$$;
COMMENT ON FUNCTION etl._latest_view_sql IS 'The statements that create the view that people read.';
