-- Constructors of etl.format.

CREATE FUNCTION etl.csv() RETURNS etl.format LANGUAGE sql STABLE RETURN etl._format('{"format": "csv"}'::jsonb);
