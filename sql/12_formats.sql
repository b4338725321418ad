-- Formats: how the bytes of a file become rows. An option left NULL is found from the file itself.

CREATE FUNCTION etl.csv(
    delimiter text DEFAULT NULL, quote text DEFAULT NULL, header boolean DEFAULT NULL, skip_rows integer DEFAULT NULL,
    skip_footer integer DEFAULT NULL, encoding text DEFAULT NULL, null_values text[] DEFAULT NULL,
    "trim" boolean DEFAULT NULL, date_order text DEFAULT NULL, decimal_mark text DEFAULT NULL,
    short_rows text DEFAULT NULL
) RETURNS etl.format LANGUAGE sql STABLE
RETURN etl._format(jsonb_build_object(
    'format', 'csv', 'delimiter', delimiter, 'quote', quote, 'header', header, 'skip_rows', skip_rows,
    'skip_footer', skip_footer, 'encoding', encoding, 'null_values', null_values, 'trim', "trim",
    'date_order', date_order, 'decimal_mark', decimal_mark, 'short_rows', short_rows));
COMMENT ON FUNCTION etl.csv IS 'A format: text split by commas, semicolons, tabs or any other delimiter.';

CREATE FUNCTION etl.json(records text DEFAULT NULL, date_order text DEFAULT NULL, decimal_mark text DEFAULT NULL)
RETURNS etl.format LANGUAGE sql STABLE
RETURN etl._format(jsonb_build_object(
    'format', 'json', 'records', records, 'date_order', date_order, 'decimal_mark', decimal_mark));
COMMENT ON FUNCTION etl.json IS 'A format: an array of objects, JSON Lines, or the array at a path such as data.items.';

-- `sheet` takes a name or a number. A body in quotes is the only kind that such an argument allows.
CREATE FUNCTION etl.excel(
    sheet anycompatible DEFAULT NULL::text, header boolean DEFAULT NULL, skip_rows integer DEFAULT NULL,
    skip_footer integer DEFAULT NULL, date_order text DEFAULT NULL, decimal_mark text DEFAULT NULL
) RETURNS etl.format LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT etl._format(jsonb_build_object(
        'format', 'excel', 'sheet', sheet, 'header', header, 'skip_rows', skip_rows, 'skip_footer', skip_footer,
        'date_order', date_order, 'decimal_mark', decimal_mark))
$$;
COMMENT ON FUNCTION etl.excel IS 'A format: one sheet, by name or number, of an xlsx, xls or ods workbook.';

CREATE FUNCTION etl.parquet() RETURNS etl.format LANGUAGE sql STABLE
RETURN etl._format('{"format": "parquet"}'::jsonb);
COMMENT ON FUNCTION etl.parquet IS 'A format: Parquet.';
