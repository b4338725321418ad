-- How far each pipeline has read its query. See src/source/query/watermark.rs.

-- A run that changes the target adds a row, so that etl.undo finds the one before. Any other changes the last.
CREATE TABLE etl._watermarks (
    pipeline_id bigint NOT NULL,
    run_id bigint NOT NULL,
    state jsonb NOT NULL,
    shown text,
    taken_id bigint,
    PRIMARY KEY (pipeline_id, run_id)
);

-- The position and hash of each appended row that a later run may read again.
CREATE TABLE etl._taken (
    pipeline_id bigint NOT NULL,
    taken_id bigint NOT NULL,
    piece integer NOT NULL,
    prints bytea NOT NULL,
    PRIMARY KEY (pipeline_id, taken_id, piece)
);

CREATE VIEW etl._current_watermarks AS
SELECT DISTINCT ON (pipeline_id) * FROM etl._watermarks ORDER BY pipeline_id, run_id DESC;

-- A backfill that has not finished, with the number of windows that have.
CREATE TABLE etl._backfills (
    pipeline_id bigint NOT NULL,
    -- A digest of the bounds of all its windows.
    windows text NOT NULL,
    done bigint NOT NULL,
    PRIMARY KEY (pipeline_id, windows)
);

-- Goes back to before a run.
CREATE FUNCTION etl._rewind_watermark(pipeline bigint, run bigint) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM etl._watermarks WHERE pipeline_id = pipeline AND run_id >= run;
    DELETE FROM etl._taken t WHERE pipeline_id = pipeline
        AND NOT EXISTS (SELECT FROM etl._watermarks w WHERE (w.pipeline_id, w.taken_id) = (pipeline, t.taken_id));
    DELETE FROM etl._backfills WHERE pipeline_id = pipeline;
END;
COMMENT ON FUNCTION etl._rewind_watermark IS 'Takes a watermark back to before a run.';

CREATE FUNCTION etl._save_watermark(pipeline bigint, run bigint, new_state jsonb, new_shown text, taken bigint)
RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO etl._watermarks
    SELECT pipeline, coalesce(run, w.run_id, 0), new_state, new_shown, coalesce(taken, w.taken_id)
    FROM (SELECT) one LEFT JOIN etl._current_watermarks w ON w.pipeline_id = pipeline
    ON CONFLICT (pipeline_id, run_id) DO UPDATE SET state = excluded.state, shown = excluded.shown, taken_id = excluded.taken_id;
    -- No undo goes further back than to before the oldest version that is kept.
    DELETE FROM etl._watermarks WHERE pipeline_id = pipeline AND run_id < (
        SELECT max(w.run_id) FROM etl._watermarks w WHERE w.pipeline_id = pipeline
          AND w.run_id < ALL (SELECT v.run_id FROM etl._versions v WHERE v.pipeline_id = pipeline AND v.history IS NOT NULL));
    DELETE FROM etl._taken t WHERE pipeline_id = pipeline
        AND NOT EXISTS (SELECT FROM etl._watermarks w WHERE (w.pipeline_id, w.taken_id) = (pipeline, t.taken_id));
END;
COMMENT ON FUNCTION etl._save_watermark IS 'Stores a pipeline''s watermark.';
