-- What starts a pipeline with nobody there: a time, a new version of a table, or a failure that may pass.

-- No run holds its row while it works, so a pipeline that hangs can still be paused or unscheduled.
CREATE TABLE etl._schedules (
    pipeline_id bigint PRIMARY KEY,
    cron text,
    timezone text,
    missed text,
    next_at timestamptz,
    paused boolean NOT NULL DEFAULT false,
    resumed_at timestamptz,
    -- The retry that is planned, the run that it is for, and how many came before it.
    retry_at timestamptz,
    failed_run bigint,
    retries integer NOT NULL DEFAULT 0,
    -- The worker that has taken the due time. It commits this first, so that its death can be seen.
    claimed_by integer,
    claimed_at timestamptz,
    claimed_for text
);

CREATE TABLE etl._watches (
    pipeline_id bigint NOT NULL,
    -- As in _pipelines, the name counts while there is no row in _targets.
    target_id bigint,
    target_schema text NOT NULL,
    target_name text NOT NULL
);
CREATE INDEX ON etl._watches (pipeline_id);

-- A row for each version that a pipeline has yet to follow. A run only adds rows, and so waits for nobody.
CREATE TABLE etl._wakes (
    pipeline_id bigint NOT NULL,
    at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX ON etl._wakes (pipeline_id, at);

CREATE FUNCTION etl._table_name(target bigint, schema text, name text) RETURNS text LANGUAGE sql STABLE
RETURN coalesce(
    (SELECT format('%I.%I', n.nspname, c.relname)
     FROM etl._targets t JOIN pg_class c ON c.oid = t.relation JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE t.id = target),
    format('%I.%I', schema, name));
COMMENT ON FUNCTION etl._table_name IS 'A table''s name, with its schema.';

-- A table that the pipeline watches, and its target, if new versions lead from that back to the first.
CREATE FUNCTION etl._cycle(pipeline bigint) RETURNS text[] LANGUAGE sql
BEGIN ATOMIC
    WITH RECURSIVE link AS MATERIALIZED (
        SELECT p.id, etl._table_name(w.target_id, w.target_schema, w.target_name) AS watched,
               etl._table_name(p.target_id, p.target_schema, p.target_name) AS target
        FROM etl._watches w JOIN etl._pipelines p ON p.id = w.pipeline_id
    ), reached AS (
        SELECT watched AS start, target FROM link WHERE id = pipeline
        UNION
        SELECT r.start, l.target FROM reached r JOIN link l ON l.watched = r.target
    )
    SELECT ARRAY[l.watched, l.target] FROM reached r JOIN link l ON l.id = pipeline AND l.watched = r.start
    WHERE r.start = r.target LIMIT 1;
END;
COMMENT ON FUNCTION etl._cycle IS 'Finds a cycle of pipelines that start each other.';

CREATE FUNCTION etl._wake_watchers(run bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    target bigint;
    name text;
BEGIN
    SELECT v.target_id, etl._table_name(v.target_id, '', '') INTO target, name FROM etl._versions v WHERE v.run_id = run;
    UPDATE etl._watches w SET target_id = target
    WHERE NOT EXISTS (SELECT FROM etl._targets t WHERE t.id = w.target_id)
      AND format('%I.%I', w.target_schema, w.target_name) = name;
    INSERT INTO etl._wakes SELECT DISTINCT pipeline_id FROM etl._watches WHERE target_id = target;
END $$;
COMMENT ON FUNCTION etl._wake_watchers IS 'Makes the pipelines that watch a run''s target due.';

CREATE FUNCTION etl._unschedule(pipeline bigint) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE etl._schedules SET cron = NULL, timezone = NULL, missed = NULL, next_at = NULL, retry_at = NULL
    WHERE pipeline_id = pipeline;
    DELETE FROM etl._watches WHERE pipeline_id = pipeline;
    DELETE FROM etl._wakes WHERE pipeline_id = pipeline;
END;
COMMENT ON FUNCTION etl._unschedule IS 'Removes a pipeline''s schedule.';

CREATE VIEW etl._scheduled AS
SELECT s.pipeline_id, p.owner FROM etl._schedules s JOIN etl._pipelines p ON p.id = s.pipeline_id
WHERE s.cron IS NOT NULL OR s.pipeline_id IN (SELECT pipeline_id FROM etl._watches);

-- When each pipeline is next to run. Any success since a failure, a manual one too, calls its retry off.
CREATE VIEW etl._agenda AS
SELECT s.pipeline_id, s.cron, s.timezone, s.missed, s.next_at, s.paused, s.resumed_at, s.retries, s.claimed_by,
       s.claimed_at, s.claimed_for, w.woken_at, r.retry_at,
       CASE WHEN NOT s.paused AND num_nonnulls(s.next_at, w.woken_at, r.retry_at) > 0
            THEN greatest(least(s.next_at, w.woken_at, r.retry_at), s.resumed_at) END AS due_at
FROM etl._schedules s
LEFT JOIN (SELECT pipeline_id, min(at) AS woken_at FROM etl._wakes GROUP BY pipeline_id) w USING (pipeline_id)
CROSS JOIN LATERAL (
    SELECT CASE WHEN s.retry_at IS NOT NULL AND coalesce(
        (SELECT status = 'failed' FROM etl._runs WHERE pipeline_id = s.pipeline_id AND run_id >= s.failed_run
           AND etl._is_plain(trigger, since, until) ORDER BY run_id DESC LIMIT 1), true) THEN s.retry_at END
) r(retry_at);

-- The claim is read again last, since a worker that has ended well is gone too.
CREATE FUNCTION etl._is_lost(pipeline bigint, worker integer, since timestamptz) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    PERFORM pg_stat_clear_snapshot();
    IF EXISTS (SELECT FROM pg_stat_get_activity(worker) WHERE backend_start <= since) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (SELECT FROM etl._schedules WHERE pipeline_id = pipeline AND claimed_at = since);
END $$;
COMMENT ON FUNCTION etl._is_lost IS 'Whether the worker of a scheduled run died.';

CREATE FUNCTION etl.schedule(pipeline text, cron text, timezone text DEFAULT NULL, missed text DEFAULT 'catch_up')
RETURNS timestamptz LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.schedule IS 'Runs a pipeline at the times of a cron line, in place of any earlier line. Gives the next of them.';

CREATE FUNCTION etl.schedule_after(pipeline text, watched text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.schedule_after IS 'Runs a pipeline whenever the table gets a new version. A pipeline may watch several.';

CREATE FUNCTION etl.unschedule(pipeline text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.unschedule IS 'Removes a pipeline''s cron line, and its watch on every table.';

CREATE FUNCTION etl.pause(pipeline text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.pause IS 'Keeps a pipeline from starting by itself, and from raising an alarm. etl.reload still runs it.';

CREATE FUNCTION etl.resume(pipeline text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.resume IS 'Ends a pause. Times that passed during it count as missed.';

CREATE FUNCTION etl.next_runs(cron text, timezone text DEFAULT 'UTC', count integer DEFAULT 5, after timestamptz DEFAULT now())
RETURNS SETOF timestamptz STABLE ROWS 5 LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.next_runs IS 'The next times of a cron line.';

CREATE PROCEDURE etl.run_due() LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON PROCEDURE etl.run_due IS 'Runs the caller''s pipelines that are due, side by side, and returns when none is left.';

CREATE FUNCTION etl.retry(run_id bigint, force boolean DEFAULT false) RETURNS SETOF etl.run_result ROWS 1
LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.retry IS 'Runs the pipeline of an earlier run again, with the same range.';

CREATE VIEW etl.schedules WITH (security_barrier) AS
SELECT p.name AS pipeline, s.cron, s.timezone, s.missed,
       (SELECT array_agg(coalesce(t.relation::text, format('%I.%I', w.target_schema, w.target_name)) ORDER BY w.target_name)
        FROM etl._watches w LEFT JOIN etl._targets t ON t.id = w.target_id WHERE w.pipeline_id = p.id) AS watched,
       s.paused
FROM etl._scheduled JOIN etl._schedules s USING (pipeline_id) JOIN etl._pipelines p ON p.id = pipeline_id
WHERE etl._is_mine(p.owner);
COMMENT ON VIEW etl.schedules IS 'What starts each pipeline that runs by itself.';
COMMENT ON COLUMN etl.schedules.pipeline IS 'The pipeline''s name.';
COMMENT ON COLUMN etl.schedules.cron IS 'The cron line, if it has one.';
COMMENT ON COLUMN etl.schedules.timezone IS 'The zone in which that line is read.';
COMMENT ON COLUMN etl.schedules.missed IS 'What becomes of times that passed with no scheduler there: catch_up or skip.';
COMMENT ON COLUMN etl.schedules.watched IS 'The tables whose new versions start it.';
COMMENT ON COLUMN etl.schedules.paused IS 'Whether etl.pause holds it.';
