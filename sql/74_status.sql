-- The job centre. pg_monitor sees every pipeline, but errors and watermarks may quote rows, so only members see those.

CREATE FUNCTION etl._running()
RETURNS TABLE (pipeline_id bigint, pid integer, is_lost boolean, step text, files bigint, bytes bigint, rows bigint, blocked_by integer[])
ROWS 10 LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._running IS 'The runs in progress that the caller may see, and the scheduled ones whose process is gone.';

CREATE VIEW etl.status WITH (security_barrier) AS
WITH history AS MATERIALIZED (
    -- Most often the last run answers every question, and no other is looked up.
    SELECT p.id, p.name, p.owner, p.created_at, etl._is_via_loader(p.source) AS via_loader, etl._is_mine(p.owner) AS is_mine, l.run_id, l.started_at,
           (p.shown_options ->> 'expect_every')::interval AS expect_every,
           CASE WHEN l.status = 'failed' THEN l.run_id WHEN NOT l.is_plain THEN (
               SELECT CASE WHEN status = 'failed' THEN run_id END FROM etl._runs
               WHERE pipeline_id = p.id AND etl._is_plain(trigger, since, until) ORDER BY run_id DESC LIMIT 1
           ) END AS failed_run,
           CASE WHEN l.is_plain AND l.status <> 'failed' THEN l.started_at ELSE (
               SELECT max(started_at) FROM etl._last_runs WHERE pipeline_id = p.id AND outcome <> 'failed'
           ) END AS last_success,
           CASE WHEN l.is_plain AND l.version IS NOT NULL THEN l.started_at ELSE (
               -- A source that is read whole each time has news only if the table changed.
               SELECT max(started_at) FROM etl._last_runs
               WHERE pipeline_id = p.id AND (outcome = 'changed' OR outcome = 'loaded' AND NOT p.repeats_rows)
           ) END AS last_data
    FROM etl._pipelines p
    LEFT JOIN LATERAL (
        SELECT run_id, status, started_at, version, etl._is_plain(trigger, since, until) AS is_plain
        FROM etl._runs WHERE pipeline_id = p.id AND trigger <> 'undo' ORDER BY run_id DESC LIMIT 1
    ) l ON true
    WHERE etl._is_mine(p.owner) OR pg_has_role('pg_monitor', 'USAGE')
), judged AS MATERIALIZED (
    SELECT h.*, a.due_at, a.retry_at, a.paused, r.step, r.files, r.bytes, r.rows, r.blocked_by,
           CASE WHEN h.is_mine THEN w.shown END AS watermark, w.state #>> '{floor,waiting,held_by}' AS held_by,
           CASE WHEN NOT r.is_lost THEN r.pid END AS pid,
           CASE WHEN r.is_lost THEN 'the process of the last run ended before the run did'
                WHEN h.failed_run IS NOT NULL THEN (
                    SELECT format('run %s failed', run_id)
                        || CASE WHEN h.is_mine THEN ': ' || error ELSE ' with SQLSTATE ' || sqlstate END
                    FROM etl._runs WHERE run_id = h.failed_run)
           END AS failure,
           CASE WHEN l.heard_at < statement_timestamp() - interval '2 minutes'
                THEN 'its loader has been quiet since ' || date_trunc('second', l.heard_at)
                WHEN h.via_loader AND l.heard_at IS NULL AND r.pid IS NULL AND a.due_at < statement_timestamp() - interval '2 minutes'
                THEN 'the run that is due waits for a loader: run etl-loader watch with --allow, as the pipeline''s owner'
                WHEN r.pid IS NULL AND a.due_at < statement_timestamp() - interval '2 minutes'
                THEN 'no scheduler has started the run that is due: see cron.job_run_details, or run etl-loader watch'
                WHEN a.due_at < statement_timestamp() - interval '1 hour'
                THEN 'the run has not ended, and the next was due over an hour ago'
                WHEN statement_timestamp() - greatest(h.last_data, h.created_at) > h.expect_every
                THEN 'no new data for more than ' || h.expect_every
           END AS delay
    FROM history h
    LEFT JOIN etl._agenda a ON a.pipeline_id = h.id
    LEFT JOIN etl._current_watermarks w ON w.pipeline_id = h.id
    LEFT JOIN etl._watched l ON l.pipeline_id = h.id
    LEFT JOIN etl._running() r ON r.pipeline_id = h.id
)
SELECT name AS pipeline,
       CASE WHEN pid IS NOT NULL THEN 'running' WHEN paused THEN 'paused' WHEN failure IS NOT NULL THEN 'failing'
            WHEN delay IS NOT NULL THEN 'overdue' WHEN run_id IS NULL THEN 'new' ELSE 'ok' END AS state,
       paused IS TRUE OR num_nonnulls(failure, delay) = 0 AS healthy,
       last_success, due_at AS next_run, watermark,
       nullif(concat_ws('; ',
           'the run waits for a lock of process ' || nullif(array_to_string(blocked_by, ', '), ''),
           failure, CASE WHEN paused IS NOT TRUE THEN delay END,
           'runs read rows again until a transaction of the source ends: ' || held_by), '') AS reason,
       paused IS NOT TRUE AND delay IS NOT NULL AS overdue,
       owner, run_id AS last_run_id, last_data, CASE WHEN NOT paused THEN retry_at END AS retry_at,
       pid, step, files, bytes, rows
FROM judged;

COMMENT ON VIEW etl.status IS 'How each pipeline is doing.';
COMMENT ON COLUMN etl.status.pipeline IS 'The pipeline''s name.';
COMMENT ON COLUMN etl.status.state IS 'The first that applies of running, paused, failing, overdue, new and ok.';
COMMENT ON COLUMN etl.status.healthy IS 'False if it is failing or overdue, even while it runs again. True while it is paused.';
COMMENT ON COLUMN etl.status.last_success IS 'When the last run began that had no range and did not fail.';
COMMENT ON COLUMN etl.status.next_run IS 'When it is next due, by its cron line, a watched table or a retry.';
COMMENT ON COLUMN etl.status.watermark IS 'How far its cursor has been read. Only members of its owner see it.';
COMMENT ON COLUMN etl.status.reason IS 'What holds it back: a failure, a lock, a missing scheduler, a quiet source or an open transaction there.';
COMMENT ON COLUMN etl.status.overdue IS 'Whether a run or new data is late, whatever the state.';
COMMENT ON COLUMN etl.status.owner IS 'The role with whose rights it runs.';
COMMENT ON COLUMN etl.status.last_run_id IS 'Its last run in etl.runs, other than an undo.';
COMMENT ON COLUMN etl.status.last_data IS 'When the last run began that had no range and found new data.';
COMMENT ON COLUMN etl.status.retry_at IS 'When a failure that may pass is tried again.';
COMMENT ON COLUMN etl.status.pid IS 'The process of the run in progress, for pg_cancel_backend.';
COMMENT ON COLUMN etl.status.step IS 'What that run is doing: starting, fetching, reading, writing or checking.';
COMMENT ON COLUMN etl.status.files IS 'The files that it has come to so far.';
COMMENT ON COLUMN etl.status.bytes IS 'The bytes that it has read so far.';
COMMENT ON COLUMN etl.status.rows IS 'The rows that it has read so far.';
