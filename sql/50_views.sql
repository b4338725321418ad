-- What users read. A role sees the pipelines and runs of the roles that it is a member of.

-- Since PostgreSQL 16 a membership may give neither the role's rights nor SET ROLE. Such a one does not count.
CREATE FUNCTION etl._is_member(member oid, owner oid) RETURNS boolean LANGUAGE sql STABLE
RETURN pg_has_role(member, owner, 'USAGE')
    OR pg_has_role(member, owner, CASE WHEN current_setting('server_version_num')::int < 160000 THEN 'MEMBER' ELSE 'SET' END);
COMMENT ON FUNCTION etl._is_member IS 'Whether a role may act as another.';

CREATE FUNCTION etl._is_mine(owner regrole) RETURNS boolean LANGUAGE sql STABLE
RETURN etl._is_member(quote_ident(current_user)::regrole, owner);
COMMENT ON FUNCTION etl._is_mine IS 'Whether the caller is a member of a role.';

CREATE VIEW etl.pipelines WITH (security_barrier) AS
SELECT p.name, p.owner, p.shown_source AS source,
       coalesce(t.relation::text, planned_name) AS target, o.*, p.created_at
FROM etl._pipelines p
LEFT JOIN etl._targets t ON t.id = p.target_id
CROSS JOIN LATERAL (
    SELECT CASE WHEN p.target_schema = current_schema() THEN '' ELSE quote_ident(p.target_schema) || '.' END
        || quote_ident(p.target_name)
) n(planned_name)
CROSS JOIN jsonb_populate_record(NULL::etl._options, p.shown_options) o
WHERE etl._is_mine(p.owner);
COMMENT ON VIEW etl.pipelines IS 'Each pipeline with the arguments of etl.create_pipeline. URLs are shown without their secrets.';

CREATE VIEW etl.runs WITH (security_barrier) AS
SELECT run_id, pipeline, target, trigger, status, started_at, duration, since, until, files, rows_read, inserted,
       updated, unchanged, deleted, stale, duplicates, rejected, version, warnings, sqlstate,
       error || coalesce(E'\nDETAIL:  ' || detail, '') || coalesce(E'\nHINT:  ' || hint, '') AS error
FROM etl._runs
WHERE etl._is_mine(owner);
COMMENT ON VIEW etl.runs IS 'Each run that has ended, failed ones too.';

CREATE VIEW etl.versions WITH (security_barrier) AS
SELECT t.relation::text AS target, v.version, v.run_id, v.created_at, v.inserted, v.updated, v.deleted,
       v.history IS NOT NULL AS kept
FROM etl._versions v JOIN etl._targets t ON t.id = v.target_id
WHERE etl._is_mine(v.owner);
COMMENT ON VIEW etl.versions IS 'One row for each run that changed a table.';

CREATE VIEW etl.rejects WITH (security_barrier) AS
SELECT x.run_id, r.pipeline, x.file, x.line, x.reason, x.raw
FROM etl._rejects x JOIN etl._runs r USING (run_id)
WHERE etl._is_mine(r.owner);
COMMENT ON VIEW etl.rejects IS 'The rows that runs left out under max_rejects, or for a check that rejects.';

CREATE VIEW etl.loaded_files WITH (security_barrier) AS
SELECT p.name AS pipeline, f.path, f.size, f.file_time, regexp_replace(f.tag, ' @[0-9a-f]{8}$', '') AS etag,
       f.hash AS content_hash, f.rows, f.run_id, f.status, f.error
FROM etl._pipelines p
CROSS JOIN LATERAL (
    SELECT DISTINCT ON (path) * FROM etl._files WHERE pipeline_id = p.id AND status <> 'seen' ORDER BY path, id DESC
) f
WHERE etl._is_mine(p.owner) AND f.status IN ('loaded', 'skipped', 'set_aside');
COMMENT ON VIEW etl.loaded_files IS 'The ledger: each file that was loaded, skipped or set aside, as it was then.';

CREATE VIEW etl.checks WITH (security_barrier) AS
SELECT p.name AS pipeline, c.name, c.action, c.rule
FROM etl._checks c JOIN etl._pipelines p ON p.id = c.pipeline_id
WHERE etl._is_mine(p.owner);
COMMENT ON VIEW etl.checks IS 'The checks of each pipeline.';
