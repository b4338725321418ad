-- What OAuth servers have handed out. Only the extension reads it. See src/source/tokens.rs.

CREATE TABLE etl._tokens (
    -- The role of the user mapping, or for a PUBLIC one the server's owner.
    holder regrole NOT NULL,
    origin text NOT NULL,
    -- A digest of the options under which the access token was got.
    options text NOT NULL,
    tokens json NOT NULL,
    kept_at timestamptz NOT NULL,
    PRIMARY KEY (holder, origin)
);

-- A rotated token stands in for the refresh token that the user gave, for as long as the mapping has that one.
CREATE VIEW etl._token_keys AS
SELECT m.oid AS mapping, coalesce(nullif(m.umuser, 0), s.srvowner) AS holder,
       encode(sha256(convert_to(coalesce(refresh_token, everything), 'UTF8')), 'hex') AS origin,
       encode(sha256(convert_to(CASE WHEN refresh_token IS NULL THEN everything ELSE but_url END, 'UTF8')), 'hex') AS options
FROM pg_user_mapping m JOIN pg_foreign_server s ON s.oid = m.umserver, LATERAL (
    SELECT min(option_value) FILTER (WHERE option_name = 'refresh_token') AS refresh_token,
           json_object_agg(option_name, option_value ORDER BY option_name)::text AS everything,
           (json_object_agg(option_name, option_value ORDER BY option_name) FILTER (WHERE option_name <> 'url'))::text AS but_url
    FROM pg_options_to_table(s.srvoptions || m.umoptions)
) o;

-- Those of a mapping that is gone stay for a day, in case it is made again, or has yet to be committed.
CREATE FUNCTION etl._keep_tokens(kept json) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO etl._tokens VALUES ((kept ->> 'holder')::oid, kept ->> 'origin', kept ->> 'options', kept -> 'tokens', now())
    ON CONFLICT (holder, origin) DO UPDATE SET options = excluded.options, tokens = excluded.tokens, kept_at = excluded.kept_at;
    DELETE FROM etl._tokens WHERE (holder, origin) IN (
        SELECT holder, origin FROM etl._tokens t
        WHERE kept_at < now() - interval '1 day'
          AND NOT EXISTS (SELECT FROM etl._token_keys k WHERE (k.holder, k.origin) = (t.holder::oid, t.origin))
        FOR UPDATE SKIP LOCKED);
END;
COMMENT ON FUNCTION etl._keep_tokens IS 'Stores the OAuth tokens of a user mapping.';
