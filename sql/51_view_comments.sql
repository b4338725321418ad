-- Comments on the columns of the views in 50_views.sql, most of which stand in several.

DO $$
DECLARE
    statement text;
BEGIN
    FOR statement IN
        SELECT format('COMMENT ON COLUMN %s.%I IS %L', attrelid::regclass, attname, said)
        FROM pg_attribute JOIN (VALUES
            ('name', 'Its name.'),
            ('pipeline', 'The pipeline; NULL for a load that has none.'),
            ('owner', 'The role with whose rights it runs.'),
            ('source', 'Where the rows come from, without secrets.'),
            ('target', 'The table that the rows go to.'),
            ('created_at', 'When it was made.'),
            -- The options of a pipeline.
            ('key', 'The columns that identify a row; NULL for the primary key.'),
            ('mode', 'upsert, insert_new, append, replace or replace_partitions; NULL goes by the key.'),
            ('order_by', 'The column that says which of two rows is newer.'),
            ('key_match', 'How two spellings of a text key are matched.'),
            ('null_keys', 'Whether NULL is a key value like any other.'),
            ('partition_by', 'The columns by which replace_partitions replaces.'),
            ('on_overlap', 'fail, supersede or combine, when two files feed one partition.'),
            ('columns', 'The names, types and formats that are declared for columns.'),
            ('transform', 'A SELECT over the relation incoming, whose rows are loaded.'),
            ('timezone', 'For values, ranges and windows that name no zone.'),
            ('loaded_at', 'The column that is stamped with the time of the run.'),
            ('file_column', 'The column that is filled with the row''s file.'),
            ('delete_marker', 'The incoming column that deletes the row''s key when it is true.'),
            ('on_missing', 'keep or delete, for stored keys that a complete snapshot lacks.'),
            ('soft_delete', 'The column that is stamped in place of deleting.'),
            ('max_delete', 'The largest share of rows that a run may remove.'),
            ('on_empty', 'skip, fail or reuse, when nothing is new.'),
            ('on_new_column', 'add, ignore or fail, for a column that the target lacks.'),
            ('max_rejects', 'How many bad rows a run may leave out.'),
            ('on_bad_file', 'fail or set_aside.'),
            ('expect_every', 'With no new data for this long, the pipeline is overdue.'),
            ('keep_versions', 'How many versions can be read back and undone.'),
            -- Runs and versions.
            ('run_id', 'The run, as in etl.runs.'),
            ('trigger', 'What started the run.'),
            ('status', 'Of a run: loaded, skipped or failed. Of a file: loaded, skipped or set_aside.'),
            ('started_at', 'When the run got its turn.'),
            ('duration', 'How long the run took.'),
            ('since', 'The start of the run''s range, if it had one.'),
            ('until', 'The end of the run''s range, which is not part of it.'),
            ('files', 'The files that were read.'),
            ('rows_read', 'The rows that were read. The counts after this one account for each.'),
            ('inserted', 'The rows that were added.'),
            ('updated', 'The stored rows that were changed.'),
            ('unchanged', 'The rows that were stored already.'),
            ('deleted', 'The stored rows that were deleted.'),
            ('stale', 'The rows that were older than the stored ones.'),
            ('duplicates', 'The rows that lost to another of their key in the run.'),
            ('rejected', 'The rows that went to etl.rejects.'),
            ('version', 'The version that the run gave the table; NULL if it changed nothing.'),
            ('warnings', 'What the run warned of.'),
            ('sqlstate', 'The SQLSTATE of the error.'),
            ('error', 'Why the run failed, or the file was set aside.'),
            ('kept', 'Whether the version can still be read back and undone.'),
            -- Rejects, files and checks.
            ('file', 'The file that the row is from.'),
            ('line', 'The line on which the row starts, or its number.'),
            ('reason', 'Why the row was left out.'),
            ('raw', 'The row, as a line of CSV.'),
            ('path', 'The path below the folder, or the name of a single file.'),
            ('size', 'In bytes.'),
            ('file_time', 'The time that orders the file, as based_on chooses it.'),
            ('etag', 'What the store says of the content, which changes with it.'),
            ('content_hash', 'The XXH3 hash of the bytes, of 128 bits.'),
            ('rows', 'The rows in the file.'),
            ('action', 'fail, warn or reject.'),
            ('rule', 'The rule, by the name of its argument.')
        ) comment(name, said) ON attname = name
        WHERE attrelid = ANY (
            '{etl.pipelines, etl.runs, etl.run_result, etl.versions, etl.rejects, etl.loaded_files, etl.checks}'::regclass[])
    LOOP
        EXECUTE statement;
    END LOOP;
END $$;
