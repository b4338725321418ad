-- src/run/progress.rs fills these slots. A scheduled run that waits for its turn has only its claim.
SELECT DISTINCT ON (p.id) p.id, r.pid, r.is_lost, r.step, r.files, r.bytes, r.rows, pg_blocking_pids(r.pid)
FROM (
    SELECT param18, pid, false, ('{fetching, reading, writing, checking}'::text[])[param8 + 1], param9, param1, param3
    FROM pg_stat_get_progress_info('COPY') i JOIN pg_database d ON d.oid = i.datid
    WHERE param20 = x'65746c'::int8 AND d.datname = current_database()
    UNION ALL
    SELECT pipeline_id, claimed_by, is_lost, CASE WHEN NOT is_lost THEN 'starting' END, NULL, NULL, NULL
    FROM etl._schedules, etl._is_lost(pipeline_id, claimed_by, claimed_at) is_lost WHERE claimed_by IS NOT NULL
) r(pipeline_id, pid, is_lost, step, files, bytes, rows)
JOIN etl._pipelines p ON p.id = r.pipeline_id
WHERE etl._is_member($1::oid, p.owner::oid) OR pg_has_role($1::oid, 'pg_monitor', 'USAGE')
ORDER BY p.id, r.rows IS NULL
