WITH given AS (
    SELECT * FROM json_populate_recordset(NULL::etl._files, $2::json)
), replaced AS (
    UPDATE etl._files f SET status = g.status, modified = g.modified, tag = g.tag, rows = g.rows
    FROM given g WHERE f.pipeline_id = $1::int8 AND f.id = g.id
)
INSERT INTO etl._files
    (pipeline_id, run_id, path, status, size, file_time, modified, tag, hash, rows, last_line, loaded_as, error)
SELECT $1::int8, run_id, path, status, size, file_time, modified, tag, hash, rows, last_line, loaded_as, error
FROM given WHERE id IS NULL
