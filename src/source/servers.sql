SELECT s.srvname AS name, has_server_privilege($1::oid, s.oid, 'USAGE') AS is_usable,
       (SELECT coalesce(json_object_agg(option_name, option_value), '{}')
        FROM pg_options_to_table(s.srvoptions || m.umoptions)) AS options,
       (SELECT json_build_object('holder', holder::int8, 'origin', origin, 'options', options)
        FROM etl._token_keys WHERE mapping = m.oid) AS token_key
FROM pg_foreign_server s JOIN pg_foreign_data_wrapper w ON w.oid = s.srvfdw
LEFT JOIN LATERAL (
    SELECT oid, umoptions FROM pg_user_mapping WHERE umserver = s.oid AND umuser IN ($1::oid, 0) ORDER BY umuser DESC LIMIT 1
) m ON true
WHERE w.fdwname = 'etl'
ORDER BY s.srvname
