-- The changes to the catalog that take more than one statement. Only the extension may call these.

CREATE FUNCTION etl._forget_source(pipeline bigint) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM etl._files WHERE pipeline_id = pipeline;
    DELETE FROM etl._partitions WHERE pipeline_id = pipeline;
    SELECT etl._rewind_watermark(pipeline, 0);
    UPDATE etl._pipelines SET target_id = NULL WHERE id = pipeline;
END;
COMMENT ON FUNCTION etl._forget_source IS 'Makes a pipeline take its source as new.';

-- A dropped table's OID may be given to another, and its history is a copy of data that was meant to go.
CREATE FUNCTION etl._forget_dropped_targets() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    gone record;
BEGIN
    FOR gone IN
        SELECT t.id, d.schema_name, d.object_name
        FROM pg_event_trigger_dropped_objects() d JOIN etl._targets t ON t.relation = d.objid
        WHERE d.classid = 'pg_class'::regclass AND d.objsubid = 0
    LOOP
        UPDATE etl._pipelines SET target_id = 0, target_schema = gone.schema_name, target_name = gone.object_name
        WHERE target_id = gone.id;
        DELETE FROM etl._history WHERE run_id IN (SELECT run_id FROM etl._versions WHERE target_id = gone.id);
        DELETE FROM etl._versions WHERE target_id = gone.id;
        DELETE FROM etl._tombstones WHERE target_id = gone.id;
        DELETE FROM etl._targets WHERE id = gone.id;
    END LOOP;
END $$;
COMMENT ON FUNCTION etl._forget_dropped_targets IS 'Removes the versions and history of dropped tables.';
CREATE EVENT TRIGGER etl_forget_dropped_targets ON sql_drop EXECUTE FUNCTION etl._forget_dropped_targets();
ALTER EVENT TRIGGER etl_forget_dropped_targets ENABLE ALWAYS;

CREATE FUNCTION etl._record_run(run json) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO etl._runs SELECT * FROM json_populate_record(NULL::etl._runs, run);
    PERFORM pg_notify('etl_runs', json_build_object('run_id', run -> 'run_id', 'status', run -> 'status')::text);
END $$;
COMMENT ON FUNCTION etl._record_run IS 'Logs a run, and announces it on the channel etl_runs.';

CREATE FUNCTION etl._remembers_source(pipeline bigint) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (SELECT FROM etl._files WHERE pipeline_id = pipeline AND status = 'loaded')
    OR EXISTS (SELECT FROM etl._current_watermarks WHERE pipeline_id = pipeline AND shown IS NOT NULL);
COMMENT ON FUNCTION etl._remembers_source IS 'Whether a pipeline has a ledger or a watermark.';

-- A table keeps as many versions as the run, or any pipeline that writes to it, asks for.
CREATE FUNCTION etl._add_version(
    target bigint, run bigint, pipeline bigint, owner oid, counts jsonb, has_rows boolean, history jsonb,
    is_undo boolean, keep integer
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    added bigint;
BEGIN
    UPDATE etl._targets SET version = version + 1 WHERE id = target RETURNING version INTO added;
    INSERT INTO etl._versions (target_id, version, run_id, pipeline_id, owner, inserted, updated, deleted, has_rows, history, is_undo)
    VALUES (target, added, run, pipeline, owner, (counts -> 'inserted')::bigint, (counts -> 'updated')::bigint,
            (counts -> 'deleted')::bigint, has_rows, history, is_undo);
    keep := greatest(keep, (SELECT max((shown_options -> 'keep_versions')::int) FROM etl._pipelines WHERE target_id = target));
    WITH pruned AS (
        UPDATE etl._versions v SET history = NULL
        WHERE v.target_id = target AND v.history IS NOT NULL AND v.version <= added - keep
        RETURNING v.run_id
    )
    DELETE FROM etl._history WHERE run_id = ANY (ARRAY(SELECT run_id FROM pruned));
    RETURN added;
END $$;
COMMENT ON FUNCTION etl._add_version IS 'Gives a table a new version, and prunes its history.';

-- `runs` are being undone, oldest first. The first one's files are skipped until they change; later ones are pending.
CREATE FUNCTION etl._rewind(pipeline bigint, target bigint, runs bigint[]) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE etl._versions SET undone = true WHERE run_id = ANY (runs);
    DELETE FROM etl._tombstones WHERE target_id = target AND (run_id = ANY (runs)
        OR run_id IN (SELECT run_id FROM etl._runs WHERE pipeline_id = _rewind.pipeline AND run_id > runs[1]));
    DELETE FROM etl._files WHERE pipeline_id = pipeline AND run_id > runs[1] AND status IN ('loaded', 'moved');
    UPDATE etl._files SET status = 'skipped' WHERE pipeline_id = pipeline AND run_id = runs[1] AND status = 'loaded';
    UPDATE etl._files SET rows = NULL WHERE pipeline_id = pipeline AND run_id = runs[1] AND status = 'moved';
    DELETE FROM etl._partitions WHERE pipeline_id = pipeline AND run_id >= runs[1];
    SELECT etl._rewind_watermark(pipeline, runs[1]);
    DELETE FROM etl._kept WHERE pipeline_id = pipeline;
END;
COMMENT ON FUNCTION etl._rewind IS 'Takes a pipeline''s memory back to before some runs.';

CREATE FUNCTION etl._row_hash(seed bigint, value record) RETURNS bigint
LANGUAGE c IMMUTABLE STRICT PARALLEL SAFE AS 'MODULE_PATHNAME', 'etl_row_hash';
COMMENT ON FUNCTION etl._row_hash IS 'A hash of a row as it is stored, by which the workers of Citus compare theirs.';

-- Citus leaves only an immutable function to its workers.
CREATE FUNCTION etl._unpack(shard bigint, parcel bytea) RETURNS SETOF record
LANGUAGE c IMMUTABLE STRICT ROWS 10 AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._unpack IS 'The rows that a run sent to a shard of Citus, unless the calling statement is on another.';
