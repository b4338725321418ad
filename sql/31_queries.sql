-- Queries as sources, their watermarks, and backfill.

CREATE FUNCTION etl.query(
    query text, cursor text DEFAULT NULL, import text DEFAULT 'incremental', start anycompatible DEFAULT NULL,
    lookback text DEFAULT NULL, connection text DEFAULT NULL, via_loader boolean DEFAULT false
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.query IS 'A source: a SELECT, here or on the server of a connection. With a cursor, only what is new.';

CREATE FUNCTION etl.watermark(pipeline text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.watermark IS 'The greatest cursor that plain runs have taken, or NULL.';

CREATE FUNCTION etl.set_watermark(pipeline text, value anycompatible) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.set_watermark IS 'Makes the next run read the rows whose cursor is this value or greater.';

CREATE PROCEDURE etl.backfill(
    pipeline text, since anycompatible, until anycompatible, step interval DEFAULT '1 day', force boolean DEFAULT false
) LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON PROCEDURE etl.backfill IS 'Runs a pipeline for each window of time, oldest first, and commits each. Resumes after a failure.';
