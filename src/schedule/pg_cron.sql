-- pg_settings has only the settings of libraries that are loaded.
SELECT d.oid::int8 AS home, s.home_name, s.host, current_database() AS database,
       -- pg_cron cuts names to 63 bytes.
       format('pg_etl %s %s', left(current_database(), 11), left(encode(sha256(textsend(current_database())), 'hex'), 8)) AS job,
       coalesce((SELECT rolname FROM pg_roles WHERE oid = $1::oid AND rolcanlogin), session_user) AS role,
       ARRAY(SELECT DISTINCT owner::oid::int8 FROM etl._scheduled) AS owners
FROM (
    SELECT min(setting) FILTER (WHERE name = 'cron.database_name') AS home_name,
           CASE WHEN bool_or(name = 'cron.use_background_workers' AND setting = 'off')
                THEN min(setting) FILTER (WHERE name = 'cron.host') END AS host
    FROM pg_settings WHERE name LIKE 'cron.%'
) s
LEFT JOIN pg_database d ON d.datname = s.home_name
