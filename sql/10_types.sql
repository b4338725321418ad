-- etl.source and etl.format are JSON, stored as text. They are base types because only those take a plain string.

CREATE TYPE etl.source;
CREATE FUNCTION etl._source_in(source cstring) RETURNS etl.source LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._source_in IS 'Reads a source: its JSON, or the location of files.';
CREATE FUNCTION etl._source_out(etl.source) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
COMMENT ON FUNCTION etl._source_out IS 'A source''s JSON.';
CREATE FUNCTION etl._source_send(etl.source) RETURNS bytea LANGUAGE internal STABLE STRICT AS 'textsend';
COMMENT ON FUNCTION etl._source_send IS 'A source''s JSON, for a client that asks for binary.';
CREATE TYPE etl.source (INPUT = etl._source_in, OUTPUT = etl._source_out, SEND = etl._source_send, LIKE = text);
CREATE CAST (text AS etl.source) WITH INOUT AS IMPLICIT;
CREATE CAST (varchar AS etl.source) WITH INOUT AS IMPLICIT;
COMMENT ON TYPE etl.source IS 'Where rows come from. A plain string stands for etl.files(that string).';

CREATE TYPE etl.format;
CREATE FUNCTION etl._format_in(format cstring) RETURNS etl.format LANGUAGE c STABLE STRICT AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._format_in IS 'Reads a format''s JSON.';
CREATE FUNCTION etl._format_out(etl.format) RETURNS cstring LANGUAGE internal IMMUTABLE STRICT AS 'textout';
COMMENT ON FUNCTION etl._format_out IS 'A format''s JSON.';
CREATE FUNCTION etl._format_send(etl.format) RETURNS bytea LANGUAGE internal STABLE STRICT AS 'textsend';
COMMENT ON FUNCTION etl._format_send IS 'A format''s JSON, for a client that asks for binary.';
CREATE TYPE etl.format (INPUT = etl._format_in, OUTPUT = etl._format_out, SEND = etl._format_send, LIKE = text);
COMMENT ON TYPE etl.format IS 'How the bytes of a file become rows.';

CREATE FUNCTION etl._format(options jsonb) RETURNS etl.format LANGUAGE sql STABLE
RETURN jsonb_strip_nulls(options)::text::etl.format;
COMMENT ON FUNCTION etl._format IS 'The format with these options, one of which is "format". NULLs are left out.';

CREATE TYPE etl.run_result AS (
    run_id bigint, status text, files bigint, rows_read bigint, inserted bigint, updated bigint, unchanged bigint,
    deleted bigint, stale bigint, duplicates bigint, rejected bigint, version bigint, duration interval
);
COMMENT ON TYPE etl.run_result IS 'What a run did. The columns are those of etl.runs.';
