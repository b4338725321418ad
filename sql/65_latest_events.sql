-- Latest views: the event triggers by which they follow DDL. The first two note what can only be seen while a command
-- runs, and the third acts when it has ended.

CREATE FUNCTION etl._latest_note_rewrite() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    -- Reason 2 is a new column's default, and 4 a column's new values.
    UPDATE etl._latest_views SET pending = pending || '{rows}'
    WHERE pg_event_trigger_table_rewrite_reason() & 6 <> 0 AND pg_event_trigger_table_rewrite_oid() = ANY (members)
        AND NOT busy AND 'rows' <> ALL (pending);
END $$;
COMMENT ON FUNCTION etl._latest_note_rewrite IS 'Notes that ALTER TABLE changes the rows of a latest view''s source.';

CREATE FUNCTION etl._latest_note_drop() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM etl._latest_views) THEN RETURN; END IF;
    WITH dropped AS (
        SELECT objsubid > 0 AS is_column, CASE classid WHEN 'pg_class'::regclass THEN objid::regclass
            ELSE to_regclass(format('%I.%I', address_names[1], address_names[2])) END AS relation
        FROM pg_event_trigger_dropped_objects()
        WHERE NOT is_temporary AND (classid = 'pg_class'::regclass OR object_type IN ('table constraint', 'trigger')))
    UPDATE etl._latest_views
    SET pending = pending || '{parts}' || ARRAY(SELECT 'columns' FROM dropped WHERE is_column AND relation = source)
    WHERE NOT busy AND members || view && ARRAY(SELECT relation FROM dropped);
END $$;
COMMENT ON FUNCTION etl._latest_note_drop IS 'Notes that a latest view, or a part of its source, was dropped.';

CREATE FUNCTION etl._latest_forget(def etl._latest_views) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET client_min_messages = warning AS $$
BEGIN
    DELETE FROM etl._latest_views WHERE label = def.label;
    EXECUTE concat(
        (SELECT string_agg(format('DROP FUNCTION %s CASCADE;', oid::regprocedure), '') FROM pg_proc WHERE proname = def.label),
        (SELECT format('DROP INDEX %s;', indexrelid::regclass) FROM pg_index JOIN pg_class c ON c.oid = indexrelid
         WHERE indrelid = def.source AND relname = def.label || '_source'),
        (SELECT format('DROP TABLE %s;', def.storage) FROM pg_class WHERE oid = def.storage));
END $$;
COMMENT ON FUNCTION etl._latest_forget IS 'Removes what a dropped latest view has left behind.';

CREATE FUNCTION etl._latest_after_ddl() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    -- These can change a name that a generated function spells out.
    renames boolean := TG_TAG IN ('ALTER SCHEMA', 'ALTER TYPE', 'ALTER DOMAIN', 'ALTER EXTENSION');
    touched regclass[];
    view_label name;
    def etl._latest_views;
    concerned boolean;
BEGIN
    IF NOT EXISTS (SELECT FROM etl._latest_views) THEN RETURN; END IF;
    touched := ARRAY(
        SELECT unnest(etl._latest_tree(objid) || ARRAY(SELECT inhparent::regclass FROM pg_inherits WHERE inhrelid = objid))
        FROM pg_event_trigger_ddl_commands()
        WHERE classid = 'pg_class'::regclass AND command_tag ~ '^(ALTER|CREATE (FOREIGN )?TABLE$)');
    FOR view_label IN SELECT label FROM etl._latest_views
        WHERE renames OR pending <> '{}' OR members || view || storage && touched ORDER BY label
    LOOP
        -- Read again, since the DDL for one view fires this trigger for the others.
        SELECT * INTO def FROM etl._latest_views WHERE label = view_label AND NOT busy;
        CONTINUE WHEN NOT FOUND;
        IF NOT EXISTS (SELECT FROM pg_class WHERE oid = def.view) THEN
            PERFORM etl._latest_forget(def);
            CONTINUE;
        END IF;
        concerned := def.pending <> '{}' OR def.members || def.view || def.storage && touched;
        IF concerned THEN PERFORM etl._latest_check(etl._latest_observe(def)); END IF;
        BEGIN
            PERFORM etl._latest_follow(view_label);
        EXCEPTION WHEN OTHERS THEN
            -- The other methods stay right in the columns they have, and may belong to a role that can only read the table.
            IF concerned AND def.method = 'incremental' OR SQLSTATE LIKE '40%' THEN RAISE; END IF;
            UPDATE etl._latest_views SET pending = '{}' WHERE label = view_label;
            RAISE WARNING 'latest view % could not follow this change (SQLSTATE %)', def.view, SQLSTATE
                USING HINT = 'Its owner can call etl.refresh_latest_view to see why, and to try again.';
        END;
    END LOOP;
END $$;
COMMENT ON FUNCTION etl._latest_after_ddl IS 'Has each latest view follow the command that just ended.';

CREATE EVENT TRIGGER etl_latest_rewrite ON table_rewrite EXECUTE FUNCTION etl._latest_note_rewrite();
CREATE EVENT TRIGGER etl_latest_drop ON sql_drop EXECUTE FUNCTION etl._latest_note_drop();
CREATE EVENT TRIGGER etl_latest_follow ON ddl_command_end EXECUTE FUNCTION etl._latest_after_ddl();
ALTER EVENT TRIGGER etl_latest_rewrite ENABLE ALWAYS;
ALTER EVENT TRIGGER etl_latest_drop ENABLE ALWAYS;
ALTER EVENT TRIGGER etl_latest_follow ENABLE ALWAYS;
