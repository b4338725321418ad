-- Pipelines and loads. An option that is NULL has its default, which src/spec/options.rs holds.

CREATE TYPE etl._options AS (
    key text[], mode text, order_by text, key_match text, null_keys boolean, partition_by text[], on_overlap text,
    columns jsonb, transform text, timezone text, loaded_at text, file_column text, delete_marker text,
    on_missing text, soft_delete text, max_delete float8, on_empty text, on_new_column text, max_rejects bigint,
    on_bad_file text, expect_every interval, keep_versions integer
);
COMMENT ON TYPE etl._options IS 'The options: arguments of etl.create_pipeline and the like, and columns of etl.pipelines.';

DO $$
DECLARE
    call CONSTANT text := 'force boolean DEFAULT false, dry_run boolean DEFAULT false';
    range CONSTANT text := 'since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL';
    -- With a plain composite, SELECT (etl.load(...)).* would run once for each column.
    result CONSTANT text := 'SETOF etl.run_result ROWS 1';
    f record;
BEGIN
    FOR f IN
        SELECT * FROM (VALUES
            ('create_pipeline', 'name text, source etl.source, target text', '{}'::text[], NULL, 'void'),
            ('alter_pipeline', 'name text, source etl.source DEFAULT NULL, target text DEFAULT NULL', '{}',
                'reset text[] DEFAULT NULL', 'void'),
            ('load', 'source etl.source, target text', '{expect_every}', concat_ws(', ', range, call), result),
            ('upsert', 'target regclass, source regclass',
                '{mode, partition_by, on_overlap, file_column, on_empty, on_bad_file, expect_every}', call, result),
            ('replace_partitions', 'target regclass, source regclass, partition_by text[], ' || range,
                '{mode, partition_by, on_overlap, file_column, on_empty, on_bad_file, on_missing, expect_every}', call, result)
        ) AS f(name, first, without, last, returns)
    LOOP
        EXECUTE format(
            $sql$CREATE FUNCTION etl.%I(%s) RETURNS %s LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call'$sql$, f.name,
            concat_ws(', ', f.first, (
                SELECT string_agg(format('%I %s DEFAULT NULL', attname, atttypid::regtype), ', ' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = 'etl._options'::regclass AND attname <> ALL (f.without)
            ), f.last), f.returns);
    END LOOP;
END $$;
COMMENT ON FUNCTION etl.create_pipeline IS 'Names a source, a target and how to merge the one into the other. Loads nothing yet.';
COMMENT ON FUNCTION etl.alter_pipeline IS 'Changes the arguments given, and puts those in reset back to their defaults.';
COMMENT ON FUNCTION etl.load IS 'Loads a source once, with no pipeline and no ledger.';
COMMENT ON FUNCTION etl.upsert IS 'Merges a table or view into a table, by key.';
COMMENT ON FUNCTION etl.replace_partitions IS 'Makes a range, or each value that the source has, of partition_by equal to the source.';

CREATE FUNCTION etl.drop_pipeline(name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.drop_pipeline IS 'Removes a pipeline and its ledger. The target stays.';

CREATE FUNCTION etl.reload(
    pipeline text, since anycompatible DEFAULT NULL, until anycompatible DEFAULT NULL,
    force boolean DEFAULT false, dry_run boolean DEFAULT false
) RETURNS SETOF etl.run_result ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.reload IS 'Fetches what is new, or what is in a range, merges it into the target and checks it.';

CREATE FUNCTION etl.deduplicate(
    target regclass, key text[], order_by text DEFAULT NULL, key_match text DEFAULT 'exact',
    null_keys boolean DEFAULT false, keep_versions integer DEFAULT NULL, dry_run boolean DEFAULT false
) RETURNS SETOF etl.run_result ROWS 1 LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.deduplicate IS 'Deletes all but the row with the greatest order_by of each key.';

CREATE FUNCTION etl.preview(pipeline text)
RETURNS TABLE (source_column text, source_type text, target_column text, target_type text, sample text, mismatch text)
LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.preview IS 'Shows each source column beside its target column. Changes nothing.';

CREATE FUNCTION etl.since(type anyelement DEFAULT NULL::timestamptz) RETURNS anyelement
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.since IS 'In a transform or source query: the start of the range, or -infinity. The argument gives the type.';

CREATE FUNCTION etl.until(type anyelement DEFAULT NULL::timestamptz) RETURNS anyelement
LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.until IS 'In a transform or source query: the end of the range, or infinity. The argument gives the type.';

CREATE FUNCTION etl.skip_file(pipeline text, path text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.skip_file IS 'Passes over a file until its content changes.';

CREATE FUNCTION etl.forget_file(pipeline text, path text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.forget_file IS 'Makes the next run take a file as new.';

CREATE FUNCTION etl.reset(pipeline text, force boolean DEFAULT false) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.reset IS 'Makes the next run read the source from its start. The target stays as it is.';
