-- The runs of a dropped pipeline stay, and are then pruned with its owner's.

CREATE FUNCTION etl._drop_pipeline(pipeline bigint) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT etl._unschedule(pipeline);
    SELECT etl._forget_source(pipeline);
    DELETE FROM etl._schedules WHERE pipeline_id = pipeline;
    DELETE FROM etl._dashboards WHERE pipeline_id = pipeline;
    DELETE FROM etl._kept WHERE pipeline_id = pipeline;
    DELETE FROM etl._checks WHERE pipeline_id = pipeline;
    UPDATE etl._runs SET pipeline_id = NULL WHERE pipeline_id = _drop_pipeline.pipeline;
    DELETE FROM etl._pipelines WHERE id = pipeline;
END;
COMMENT ON FUNCTION etl._drop_pipeline IS 'Removes a pipeline and all that it remembers.';
