-- APIs as sources: any that gives JSON, and presets for some apps.

CREATE FUNCTION etl.api(
    url text, records text DEFAULT NULL, paging text DEFAULT NULL, cursor text DEFAULT NULL, next text DEFAULT NULL,
    more text DEFAULT NULL, page_param text DEFAULT NULL, cursor_param text DEFAULT NULL, until_param text DEFAULT NULL,
    cursor_format text DEFAULT NULL, id text DEFAULT NULL, headers jsonb DEFAULT NULL, body jsonb DEFAULT NULL,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL, connection text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.api IS 'A source: the records of a JSON API, from all of its pages. With a cursor, only what is new.';

CREATE FUNCTION etl.salesforce(
    object text, connection text, fields text[] DEFAULT NULL, cursor text DEFAULT 'SystemModstamp', deletions boolean DEFAULT false,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.salesforce IS 'A source: the records of a Salesforce object.';

CREATE FUNCTION etl.zoho_crm(
    module text, connection text, fields text[] DEFAULT NULL, cursor text DEFAULT 'Modified_Time', deletions boolean DEFAULT false,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.zoho_crm IS 'A source: the records of a module of Zoho CRM.';

CREATE FUNCTION etl.zoho_bigin(
    module text, connection text, fields text[] DEFAULT NULL, cursor text DEFAULT 'Modified_Time', deletions boolean DEFAULT false,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.zoho_bigin IS 'A source: the records of a module of Zoho Bigin.';

CREATE FUNCTION etl.zoho_creator(
    owner text, application text, report text, connection text, cursor text DEFAULT 'Modified_Time', cursor_format text DEFAULT NULL,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.zoho_creator IS 'A source: the records of a report of a Zoho Creator application.';

CREATE FUNCTION etl.zoho_analytics(
    organization text, workspace text, view text, connection text, cursor text DEFAULT NULL, cursor_format text DEFAULT NULL,
    import text DEFAULT 'incremental', start anycompatible DEFAULT NULL, lookback text DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.zoho_analytics IS 'A source: the rows of a table or view of Zoho Analytics, each named by its id.';

CREATE FUNCTION etl.dataiku(
    project text, dataset text, connection text, partitions text DEFAULT NULL, cursor text DEFAULT NULL,
    cursor_format text DEFAULT NULL, import text DEFAULT 'all', start anycompatible DEFAULT NULL
) RETURNS etl.source LANGUAGE c STABLE AS 'MODULE_PATHNAME', 'etl_call';
COMMENT ON FUNCTION etl.dataiku IS 'A source: the rows of a Dataiku dataset. Every run fetches all of them.';
