-- What the extension remembers. Only its own code reads and writes these tables; users get the views.
-- No foreign keys: a failure is recorded by another process, which must not wait for the failing run's locks.

CREATE SEQUENCE etl._ids;
CREATE SEQUENCE etl._run_ids;

-- A table that runs write to. Its row is locked by each run that writes, so they take turns.
CREATE TABLE etl._targets (
    id bigint PRIMARY KEY DEFAULT nextval('etl._ids'),
    relation regclass NOT NULL UNIQUE,
    is_ours boolean NOT NULL DEFAULT false,
    -- The type that pg_etl chose for a column, by name. It may be widened while the column still has it.
    chosen_types jsonb NOT NULL DEFAULT '{}',
    version bigint NOT NULL DEFAULT 0
);

CREATE TABLE etl._pipelines (
    id bigint PRIMARY KEY DEFAULT nextval('etl._ids'),
    name text NOT NULL UNIQUE,
    owner regrole NOT NULL,
    search_path text NOT NULL,
    source jsonb NOT NULL,
    shown_source jsonb NOT NULL,
    -- The name counts while there is no row in _targets. Before the table exists the id is NULL, and once it is gone 0.
    target_id bigint,
    target_schema text NOT NULL,
    target_name text NOT NULL,
    -- The options that were given, and all of them with their defaults.
    options json NOT NULL,
    shown_options jsonb NOT NULL,
    repeats_rows boolean NOT NULL,
    learned jsonb NOT NULL DEFAULT '{}',
    created_at timestamptz NOT NULL DEFAULT now()
);

-- The ledger. A path has one entry for each thing that happened to it; the last one counts.
CREATE TABLE etl._files (
    pipeline_id bigint NOT NULL,
    id bigint NOT NULL DEFAULT nextval('etl._ids'),
    run_id bigint,
    path text COLLATE "C" NOT NULL,
    status text NOT NULL,
    size bigint,
    file_time timestamptz NOT NULL,
    modified timestamptz NOT NULL,
    tag text,
    hash text,
    rows bigint,
    last_line bigint,
    -- The paths under which its rows were loaded. NULL for its own alone.
    loaded_as text[],
    error text,
    PRIMARY KEY (pipeline_id, id)
);

-- Which files fed which values of partition_by.
CREATE TABLE etl._partitions (
    pipeline_id bigint NOT NULL,
    run_id bigint NOT NULL,
    value text COLLATE "C" NOT NULL,
    paths text[] NOT NULL,
    file_time timestamptz NOT NULL,
    PRIMARY KEY (pipeline_id, value, run_id)
);

-- The last fetch, for import => 'once' and on_empty => 'reuse'.
CREATE TABLE etl._kept (
    pipeline_id bigint NOT NULL,
    part integer NOT NULL,
    piece bigint NOT NULL,
    name text NOT NULL,
    file_time timestamptz NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (pipeline_id, part, piece)
);

-- Keys that a delete marker removed, so that an older row cannot bring them back.
CREATE TABLE etl._tombstones (
    target_id bigint NOT NULL,
    run_id bigint NOT NULL,
    key text COLLATE "C" NOT NULL,
    order_value text,
    -- The one role whose runs it holds for. NULL: all.
    holder regrole,
    PRIMARY KEY (target_id, key, run_id)
);

CREATE TABLE etl._checks (
    id bigint NOT NULL DEFAULT nextval('etl._ids'),
    pipeline_id bigint NOT NULL,
    name text NOT NULL,
    action text NOT NULL,
    rule jsonb NOT NULL,
    PRIMARY KEY (pipeline_id, name)
);

CREATE TABLE etl._runs (
    run_id bigint PRIMARY KEY,
    pipeline_id bigint,
    pipeline text,
    owner regrole NOT NULL,
    target text NOT NULL,
    trigger text NOT NULL,
    status text NOT NULL,
    started_at timestamptz NOT NULL,
    duration interval NOT NULL,
    since text,
    until text,
    files bigint NOT NULL,
    rows_read bigint NOT NULL,
    inserted bigint NOT NULL,
    updated bigint NOT NULL,
    unchanged bigint NOT NULL,
    deleted bigint NOT NULL,
    stale bigint NOT NULL,
    duplicates bigint NOT NULL,
    rejected bigint NOT NULL,
    version bigint,
    warnings text[],
    sqlstate text,
    error text,
    detail text,
    hint text
);
CREATE INDEX ON etl._runs (pipeline_id, run_id);

CREATE TABLE etl._rejects (
    run_id bigint NOT NULL,
    file text,
    line bigint,
    reason text NOT NULL,
    raw text
);
CREATE INDEX ON etl._rejects (run_id);

CREATE TABLE etl._versions (
    target_id bigint NOT NULL,
    version bigint NOT NULL,
    run_id bigint NOT NULL UNIQUE,
    pipeline_id bigint,
    owner regrole NOT NULL,
    created_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    inserted bigint NOT NULL,
    updated bigint NOT NULL,
    deleted bigint NOT NULL,
    -- Whether the table had rows afterwards.
    has_rows boolean NOT NULL,
    -- How to read this version's rows in _history. NULL once they are no longer kept.
    history jsonb,
    is_undo boolean NOT NULL,
    undone boolean NOT NULL DEFAULT false,
    PRIMARY KEY (target_id, version)
);
CREATE INDEX ON etl._versions (target_id, version) WHERE history IS NOT NULL;

-- The rows that a run changed, packed and compressed by src/history/pack.rs.
CREATE TABLE etl._history (
    run_id bigint NOT NULL,
    piece bigint NOT NULL,
    change text NOT NULL,
    rows bytea NOT NULL,
    PRIMARY KEY (run_id, piece)
);
ALTER TABLE etl._history ALTER rows SET STORAGE EXTERNAL;
