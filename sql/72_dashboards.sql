-- Dashboards: the fields that a report needs, and what to tell it when they have changed.

CREATE TABLE etl._dashboards (
    id bigint NOT NULL DEFAULT nextval('etl._ids'),
    pipeline_id bigint NOT NULL,
    name text NOT NULL,
    fields jsonb NOT NULL,
    -- By name, since a materialized view is changed by dropping it and creating it again.
    view_schema text,
    view_name text,
    PRIMARY KEY (pipeline_id, name)
);

CREATE FUNCTION etl.add_dashboard(pipeline text, name text, fields text[] DEFAULT '{}', refresh regclass DEFAULT NULL) RETURNS void
LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.add_dashboard IS
    'Makes each run require these fields. One that changes the table refreshes the materialized view and notifies etl_dashboards.';

CREATE FUNCTION etl.drop_dashboard(pipeline text, name text) RETURNS void LANGUAGE c AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.drop_dashboard IS 'Removes a dashboard. Its materialized view stays.';

CREATE VIEW etl.dashboards WITH (security_barrier) AS
SELECT p.name AS pipeline, d.name, ARRAY(SELECT jsonb_array_elements_text(d.fields)) AS fields,
       quote_ident(d.view_schema) || '.' || quote_ident(d.view_name) AS refresh
FROM etl._dashboards d JOIN etl._pipelines p ON p.id = d.pipeline_id
WHERE etl._is_mine(p.owner);
COMMENT ON VIEW etl.dashboards IS 'The dashboards of each pipeline.';
COMMENT ON COLUMN etl.dashboards.pipeline IS 'The pipeline''s name.';
COMMENT ON COLUMN etl.dashboards.name IS 'What is sent on the channel etl_dashboards.';
COMMENT ON COLUMN etl.dashboards.fields IS 'The columns that incoming data must have.';
COMMENT ON COLUMN etl.dashboards.refresh IS 'The materialized view that is refreshed, if any.';
