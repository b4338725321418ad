-- How two spellings of a key are matched.

-- Built-in functions only: an index on such an expression must outlive the extension.
CREATE FUNCTION etl._key_expression(column_sql text, key_match text) RETURNS text
LANGUAGE plpgsql IMMUTABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    spaceless text := format('pg_catalog.regexp_replace(%s, %L, %L, %L)', column_sql, E'\\s+', '', 'g');
BEGIN
    CASE key_match
        WHEN 'exact' THEN RETURN column_sql;
        WHEN 'ignore_case' THEN RETURN format('pg_catalog.lower(%s)', column_sql);
        WHEN 'ignore_space' THEN RETURN spaceless;
        WHEN 'ignore_case_and_space' THEN RETURN format('pg_catalog.lower(%s)', spaceless);
        ELSE RAISE invalid_parameter_value USING
            MESSAGE = format('unknown key_match %s', quote_nullable(key_match)),
            HINT = 'Use ''exact'', ''ignore_case'', ''ignore_space'' or ''ignore_case_and_space''.';
    END CASE;
END $$;
COMMENT ON FUNCTION etl._key_expression IS 'The SQL by which a string-typed key column is compared under a key_match.';
