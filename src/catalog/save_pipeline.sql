INSERT INTO etl._pipelines AS p
    (id, name, owner, search_path, source, shown_source, target_id, target_schema, target_name, options, shown_options,
     repeats_rows)
VALUES (coalesce(nullif($1::int8, 0), nextval('etl._ids')), $2, $3::oid, $4, $5::jsonb, $6::jsonb, $7::int8, $8, $9,
        $10::json, $11::jsonb, $12::bool)
ON CONFLICT (name) DO UPDATE
SET source = excluded.source, shown_source = excluded.shown_source,
    target_id = coalesce(excluded.target_id, CASE WHEN p.target_id IS NOT NULL THEN 0 END),
    target_schema = excluded.target_schema, target_name = excluded.target_name, options = excluded.options,
    shown_options = excluded.shown_options, repeats_rows = excluded.repeats_rows
WHERE p.id = excluded.id
