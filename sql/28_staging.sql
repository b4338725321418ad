-- The bridge. A run asks a loader questions, and the loader puts the answers here. See src/source/bridge.rs.
-- What is staged can be fetched again, so it is not logged, and no dump has it.

CREATE UNLOGGED TABLE etl._loaders (
    pid integer PRIMARY KEY,
    backend_start timestamptz NOT NULL,
    role oid NOT NULL,
    -- The one backend that it works for. NULL: any run of its role's own pipelines.
    serves integer,
    allowed jsonb NOT NULL,
    heard_at timestamptz NOT NULL
);

CREATE VIEW etl._live_loaders AS
SELECT * FROM etl._loaders l
WHERE heard_at > clock_timestamp() - interval '2 minutes'
  AND EXISTS (SELECT FROM pg_stat_get_activity(l.pid) a WHERE a.backend_start = l.backend_start);

-- The pipelines that etl-loader watch has been serving. It is logged, since etl.status must work on a standby.
CREATE TABLE etl._watched (
    pipeline_id bigint PRIMARY KEY,
    pid integer NOT NULL,
    heard_at timestamptz NOT NULL
);

-- All that one transaction asks about one source. It goes when that ends, unless it was staged for a later run.
CREATE UNLOGGED TABLE etl._transfers (
    id bigint PRIMARY KEY,
    pipeline_id bigint NOT NULL,
    asker xid8 NOT NULL,
    loader integer NOT NULL,
    role oid NOT NULL,
    call text NOT NULL,
    staged_at timestamptz
);

CREATE UNLOGGED TABLE etl._questions (
    id bigint PRIMARY KEY,
    transfer_id bigint NOT NULL REFERENCES etl._transfers ON DELETE CASCADE,
    question text COLLATE "C" NOT NULL,
    reply text
);
CREATE INDEX ON etl._questions (transfer_id);

CREATE UNLOGGED TABLE etl._staging (
    question_id bigint NOT NULL REFERENCES etl._questions ON DELETE CASCADE,
    piece bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (question_id, piece)
);
ALTER TABLE etl._staging ALTER bytes SET STORAGE EXTERNAL;

CREATE FUNCTION etl._is_via_loader(source jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN jsonb_path_exists(source, '$.*.via_loader ? (@ == true)');
COMMENT ON FUNCTION etl._is_via_loader IS 'Whether a source is fetched by etl-loader.';

-- A run that is due is held back until it could get at its source, so that it takes place as soon as it can.
CREATE FUNCTION etl._awaits_loader(pipeline bigint, source jsonb) RETURNS boolean LANGUAGE sql
RETURN etl._is_via_loader(source)
   AND NOT EXISTS (SELECT FROM etl._watched JOIN etl._live_loaders USING (pid) WHERE pipeline_id = pipeline)
   AND NOT EXISTS (SELECT FROM etl._transfers WHERE pipeline_id = pipeline AND staged_at IS NOT NULL)
   AND NOT (source @? '$.*.import ? (@ == "once")' AND EXISTS (SELECT FROM etl._kept WHERE pipeline_id = pipeline));
COMMENT ON FUNCTION etl._awaits_loader IS 'Whether a pipeline needs a loader, and has none.';

-- Another process runs this for the asker, so that the loader sees it.
CREATE FUNCTION etl._ask_loader(asked json) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO etl._transfers SELECT * FROM json_populate_record(NULL::etl._transfers, asked -> 'transfer') ON CONFLICT DO NOTHING;
    INSERT INTO etl._questions SELECT (q ->> 0)::bigint, (asked -> 'transfer' ->> 'id')::bigint, q ->> 1
    FROM json_array_elements(asked -> 'questions') q;
    SELECT pg_notify('etl_loaders', '');
END;
COMMENT ON FUNCTION etl._ask_loader IS 'Puts a question to a loader.';

-- Removes what ended runs and dead loaders left. It waits for nobody.
CREATE FUNCTION etl._sweep_staging() RETURNS void LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM etl._transfers WHERE id IN (
        SELECT id FROM etl._transfers WHERE staged_at IS NULL AND pg_xact_status(asker) IS DISTINCT FROM 'in progress'
        FOR UPDATE SKIP LOCKED);
    DELETE FROM etl._loaders WHERE pid IN (
        SELECT pid FROM etl._loaders WHERE heard_at < clock_timestamp() - interval '2 minutes' FOR UPDATE SKIP LOCKED);
END;
COMMENT ON FUNCTION etl._sweep_staging IS 'Removes what ended runs and dead loaders left in staging.';

CREATE FUNCTION etl._stage(pipeline text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._stage IS 'For etl-loader: asks for what the next run will need, and keeps the answers.';

CREATE FUNCTION etl._loader_calls(allowed text[], serves integer) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._loader_calls IS 'For etl-loader: says that it is there, and gives the transfers that it is to serve.';

CREATE FUNCTION etl._loader_questions(transfer bigint) RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._loader_questions IS 'For etl-loader: the questions of a transfer that have no reply.';

CREATE FUNCTION etl._loader_send(question bigint, bytes bytea) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._loader_send IS 'For etl-loader: adds to the bytes that answer a question.';

CREATE FUNCTION etl._loader_reply(transfer bigint, question bigint, reply text) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl._loader_reply IS 'For etl-loader: ends the answer to a question, or with NULL to all that are open.';
