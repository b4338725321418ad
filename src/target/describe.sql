SELECT c.oid::int8, format('%I.%I', n.nspname, c.relname) AS sql, c.relname AS name, n.nspname AS schema, c.relkind AS kind,
       (SELECT max(relpersistence::text) FROM pg_class WHERE oid = ANY (tree.leaves || c.oid)) AS persistence,
       EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.leaves || c.oid) AND tgdeferrable) AS has_deferred,
       row_security_active(c.oid) AS has_row_security,
       has_table_privilege(c.oid, 'SELECT') AS may_select,
       has_table_privilege(c.oid, 'INSERT') AS may_insert,
       has_table_privilege(c.oid, 'UPDATE') AS may_update,
       has_plain_leaves, has_plain_leaves AND c.relkind = 'r' AND NOT c.relispartition AS is_plain,
       c.relhasrules OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.leaves || c.oid) AND tgtype & 7 = 7) AS rewrites_rows,
       to_regclass('pg_catalog.pg_dist_partition') IS NOT NULL AS has_citus,
       tree.leaves::int8[],
       (SELECT coalesce(json_agg(json_build_object(
                   'name', attname, 'number', attnum, 'oid', atttypid::int8, 'typmod', atttypmod,
                   'collation', attcollation::int8, 'is_generated', attgenerated <> '', 'is_always_identity', attidentity = 'a',
                   'default', CASE
                       WHEN attidentity <> '' THEN format('nextval(%L)', pg_get_serial_sequence(c.oid::regclass::text, attname))
                       WHEN atthasdef THEN (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum))
                       ELSE (SELECT pg_get_expr(typdefaultbin, 0) FROM pg_type WHERE oid = atttypid)
                   END) ORDER BY attnum), '[]')
        FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
       (SELECT coalesce(json_agg(json_build_object(
                   'oid', indexrelid::int8, 'is_primary', indisprimary,
                   'is_searchable', NOT indcheckxmin AND (SELECT relam = 403 FROM pg_class WHERE oid = indexrelid),
                   'parts', ARRAY(SELECT pg_get_indexdef(indexrelid, k, false) FROM generate_series(1, indnkeyatts) k),
                   'numbers', (indkey::int2[])[0:indnkeyatts - 1])), '[]')
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL) AS unique_indexes
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
CROSS JOIN LATERAL (
    SELECT coalesce(array_agg(relid::oid), ARRAY[c.oid]) FROM pg_partition_tree(c.oid) WHERE isleaf
) tree(leaves)
CROSS JOIN LATERAL (SELECT NOT (
    c.relkind = 'r' AND c.relhassubclass OR c.relhasrules OR row_security_active(c.oid)
    OR EXISTS (SELECT FROM pg_class WHERE oid = ANY (tree.leaves) AND (relkind <> 'r' OR relam <> 2))
    OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = ANY (tree.leaves || c.oid))
    OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attgenerated = 'v')
    OR EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute p ON (p.attrelid, p.attname) = (c.oid, a.attname)
               WHERE c.relkind = 'p' AND a.attrelid = ANY (tree.leaves) AND a.attgenerated <> p.attgenerated)
)) p(has_plain_leaves)
WHERE c.oid = $1::oid
