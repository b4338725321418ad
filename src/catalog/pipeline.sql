SELECT p.owner::oid::int8, p.search_path, p.source, p.options, p.learned,
       json_build_object('id', p.id, 'name', p.name, 'has_target', c.oid IS NOT NULL,
                         'has_lost_target', c.oid IS NULL AND p.target_id IS NOT NULL) AS pipeline,
       json_build_object('schema', coalesce(n.nspname, p.target_schema), 'name', coalesce(c.relname, p.target_name)) AS target
FROM etl._pipelines p
LEFT JOIN etl._targets t ON t.id = p.target_id
LEFT JOIN pg_class c ON c.oid = t.relation
LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE etl._is_member($1::oid, p.owner::oid)
