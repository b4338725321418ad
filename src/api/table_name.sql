SELECT n.nspname AS schema, coalesce(c.relname, p.parts[pg_catalog.cardinality(p.parts)]::pg_catalog.name) AS name
FROM (SELECT pg_catalog.parse_ident($1)) p(parts)
LEFT JOIN pg_catalog.pg_class c ON c.oid OPERATOR(pg_catalog.=) pg_catalog.to_regclass($1)
JOIN pg_catalog.pg_namespace n ON CASE
    WHEN c.oid IS NOT NULL THEN n.oid OPERATOR(pg_catalog.=) c.relnamespace
    ELSE n.nspname OPERATOR(pg_catalog.=) coalesce(
        p.parts[pg_catalog.cardinality(p.parts) OPERATOR(pg_catalog.-) 1]::pg_catalog.name, pg_catalog.current_schema())
END
