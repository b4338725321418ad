-- The open transactions of this database. Any role may see their locks, and only some when they began.
WITH locks AS (SELECT * FROM pg_locks WHERE mode <> 'SIReadLock'),
here AS (SELECT oid FROM pg_database WHERE datname = current_database()),
-- Having run the source's query, this transaction holds a lock on each table that it reads.
held AS (
    SELECT DISTINCT c.oid, c.relkind, c.relfilenode
    FROM locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE l.pid = pg_backend_pid() AND n.nspname NOT IN ('pg_catalog', 'etl') AND c.relkind IN ('r', 'p', 'S', 'f')
),
open AS (
    SELECT pid, CASE WHEN pid IS NULL THEN min(transactionid::text) ELSE virtualtransaction END AS id,
           bool_or(locktype = 'transactionid' OR locktype = 'relation' AND mode <> 'AccessShareLock') AS has_written,
           bool_or(mode NOT IN ('AccessShareLock', 'RowShareLock', 'ShareUpdateExclusiveLock')
                   AND relation IN (SELECT oid FROM held WHERE relkind <> 'S')) IS TRUE AS writes_source,
           bool_or(database = (SELECT oid FROM here)) AS is_here
    FROM locks
    GROUP BY pid, virtualtransaction
    HAVING bool_or(locktype IN ('virtualxid', 'transactionid') AND mode = 'ExclusiveLock')
)
SELECT o.id, coalesce('process ' || o.pid, 'prepared transaction ' || o.id) AS name,
       o.pid IS NULL AS is_prepared, is_own, (extract(epoch FROM a.xact_start) * 1000000)::int8 AS began,
       -- What this transaction has written so far, it sees.
       CASE WHEN is_own THEN EXISTS (SELECT FROM held WHERE relkind = 'S') ELSE has_written END AS may_hold_id,
       writes_source AND NOT is_own AS writes_source,
       is_own AND (pg_is_in_recovery() OR EXISTS (SELECT FROM held WHERE relkind = 'f')) AS has_unseen_writers,
       ARRAY(SELECT ARRAY[oid::int8, relfilenode::int8] FROM held WHERE is_own AND relkind = 'r' ORDER BY oid) AS storage
FROM open o
LEFT JOIN pg_stat_activity a ON a.pid = o.pid
CROSS JOIN LATERAL (SELECT o.pid IS NOT DISTINCT FROM pg_backend_pid()) own(is_own)
-- Autovacuum has no user.
WHERE o.pid IS NULL AND is_here OR a.datid = (SELECT oid FROM here) AND a.usesysid IS NOT NULL
ORDER BY o.id
