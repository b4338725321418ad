-- Constructors of etl.source. `start` takes any type, so that a string with no zone is read in the pipeline's.

CREATE FUNCTION etl.files(
    location text, pattern text DEFAULT NULL, import text DEFAULT 'incremental', pick text DEFAULT 'all',
    based_on text DEFAULT 'modified', name_format text DEFAULT NULL, start anycompatible DEFAULT NULL,
    batch_size integer DEFAULT NULL, min_age interval DEFAULT '0', format etl.format DEFAULT NULL,
    connection text DEFAULT NULL, via_loader boolean DEFAULT false
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.files IS 'A source: one file, or the files in a folder, at a path on the server or at a URL.';

CREATE FUNCTION etl.upload(name text, bytes bytea) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.upload IS
    'Adds bytes to a file that lasts until the end of the transaction, and returns its location for etl.load.';
