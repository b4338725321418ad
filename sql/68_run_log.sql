-- Finding a pipeline's last runs at a cost that does not grow with the log, and keeping that log short.

-- Whether a run took all that was new. Only such a run shows that a pipeline is up to date.
CREATE FUNCTION etl._is_plain(trigger text, since text, until text) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN trigger <> 'undo' AND since IS NULL AND until IS NULL;
COMMENT ON FUNCTION etl._is_plain IS 'Whether a run took all that was new.';

CREATE FUNCTION etl._outcome(status text, version bigint) RETURNS text LANGUAGE sql IMMUTABLE
RETURN CASE WHEN version IS NULL THEN status ELSE 'changed' END;
COMMENT ON FUNCTION etl._outcome IS 'How a run ended, as etl.status looks it up.';

CREATE INDEX ON etl._runs (pipeline_id, etl._outcome(status, version), run_id) WHERE etl._is_plain(trigger, since, until);
CREATE INDEX ON etl._runs (owner, run_id) WHERE pipeline_id IS NULL;
CREATE INDEX ON etl._runs (pipeline_id, run_id) WHERE rejected > 0 AND status = 'loaded';
CREATE INDEX ON etl._tombstones (run_id);

-- Each pipeline's last plain run of each outcome.
CREATE VIEW etl._last_runs AS
SELECT p.id AS pipeline_id, o.outcome, r.*
FROM etl._pipelines p, (VALUES ('changed'), ('loaded'), ('skipped'), ('failed')) o(outcome), LATERAL (
    SELECT run_id, started_at FROM etl._runs
    WHERE pipeline_id = p.id AND etl._is_plain(trigger, since, until) AND etl._outcome(status, version) = o.outcome
    ORDER BY run_id DESC LIMIT 1
) r;

-- Keeps the last keep_runs of the pipeline of `run`, or of its owner's runs that have no pipeline. Older ones stay while
-- etl.status or etl.undo needs them. Rejects may be the only copy of their rows, so a pipeline also keeps its last keep_runs
-- that have some. It waits for no lock, since it may be recording a failure for a process that waits.
CREATE FUNCTION etl._prune_runs(run json) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    pipeline_of_run CONSTANT bigint := run ->> 'pipeline_id';
    keep CONSTANT integer := run ->> 'keep_runs';
    -- A setting that was lowered is caught up with over several runs.
    most CONSTANT integer := 10000;
    old bigint[];
BEGIN
    -- With an older snapshot, meeting a row that another has pruned would fail the run.
    IF keep = 0 OR current_setting('transaction_isolation') <> 'read committed' THEN
        RETURN;
    ELSIF pipeline_of_run IS NULL THEN
        old := ARRAY(SELECT run_id FROM etl._runs WHERE pipeline_id IS NULL AND owner = (run ->> 'owner')::oid::regrole
                     ORDER BY run_id DESC OFFSET keep LIMIT most);
    ELSE
        old := ARRAY(
            (SELECT run_id FROM etl._runs WHERE pipeline_id = pipeline_of_run ORDER BY run_id DESC OFFSET keep LIMIT most)
            EXCEPT
            (SELECT run_id FROM etl._runs WHERE pipeline_id = pipeline_of_run AND rejected > 0 AND status = 'loaded'
             ORDER BY run_id DESC LIMIT keep));
    END IF;
    IF old = '{}' THEN
        RETURN;
    END IF;
    WITH pruned AS (
        DELETE FROM etl._runs WHERE run_id = ANY (ARRAY(
            SELECT run_id FROM etl._runs r
            WHERE run_id = ANY (old)
              AND run_id <> ALL (ARRAY(SELECT run_id FROM etl._last_runs WHERE pipeline_id = pipeline_of_run))
              AND (SELECT v.history FROM etl._versions v WHERE v.run_id = r.run_id) IS NULL
              AND NOT (EXISTS (SELECT FROM etl._tombstones t WHERE t.run_id = r.run_id) AND EXISTS (
                  SELECT FROM etl._pipelines p JOIN etl._versions v USING (target_id)
                  WHERE p.id = r.pipeline_id AND v.history IS NOT NULL AND v.run_id < r.run_id))
            FOR UPDATE SKIP LOCKED))
        RETURNING run_id
    )
    DELETE FROM etl._rejects WHERE run_id = ANY (ARRAY(SELECT run_id FROM pruned));
END $$;
COMMENT ON FUNCTION etl._prune_runs IS 'Removes the runs past etl.keep_runs.';

-- For a run whose process is being terminated, and which was described before it began.
CREATE FUNCTION etl._record_terminated(run json) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT etl._record_run(
        (run::jsonb || jsonb_build_object('duration', clock_timestamp() - (run ->> 'started_at')::timestamptz))::json);
END;
COMMENT ON FUNCTION etl._record_terminated IS 'Logs a run whose process is being terminated.';
