-- A connection is a foreign server, so grants and dumps are PostgreSQL's own.

CREATE FUNCTION etl._validate_connection(options text[], catalog oid) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._validate_connection IS 'Refuses unknown options and misplaced secrets.';
CREATE FOREIGN DATA WRAPPER etl VALIDATOR etl._validate_connection;
COMMENT ON FOREIGN DATA WRAPPER etl IS 'Connections of pg_etl: a url in the server, and its secrets in the user mapping.';

CREATE FUNCTION etl.test_connection(name text) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.test_connection IS
    'Signs in with a connection and tries to read at its url. Says what worked, or raises the error that a run would.';
