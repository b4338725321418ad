-- Reading history back. The first argument gives the table, as in NULL::leads.

CREATE FUNCTION etl.changes(target anyelement, run_id bigint) RETURNS TABLE (change text, old anyelement, new anyelement)
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.changes IS 'The rows that a run inserted, updated or deleted, before and after.';

CREATE FUNCTION etl.as_of(target anyelement, version bigint) RETURNS SETOF anyelement
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.as_of IS 'A table as it was at one of its kept versions.';

CREATE FUNCTION etl.undo(run_id bigint) RETURNS SETOF etl.run_result ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.undo IS 'Puts table, ledger and watermark back to before a run, as a new version.';
