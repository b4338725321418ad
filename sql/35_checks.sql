-- Checks, which run before a run commits.

CREATE FUNCTION etl.add_check(
    pipeline text, name text, action text DEFAULT 'fail',
    required_columns text[] DEFAULT NULL, not_null text[] DEFAULT NULL, unique_columns text[] DEFAULT NULL,
    min_rows bigint DEFAULT NULL, max_rows bigint DEFAULT NULL, condition text DEFAULT NULL, query text DEFAULT NULL
) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.add_check IS 'Adds one rule that each run must meet, and says what happens if not: fail, warn or reject.';

CREATE FUNCTION etl.drop_check(pipeline text, name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.drop_check IS 'Removes a check.';
