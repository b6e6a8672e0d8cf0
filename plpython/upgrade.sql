-- Begins every install and upgrade: clears away the definitions of another version, and applies the
-- migrations that the database lacks. pg_bayes/client/scripts.py fills in the blanks.
DO $upgrade$
DECLARE
    migrations text[] := @migrations@;
    wanted jsonb := @installation@;
    present jsonb := '{"migrations": 0}';
    extension oid := (SELECT oid FROM pg_extension WHERE extname = 'pg_bayes');
    names text[];
    statement text;
    progress boolean;
BEGIN
    IF to_regnamespace('bayes') IS NULL THEN
        NULL;
    ELSIF extension IS NOT NULL AND NOT EXISTS (
        SELECT FROM pg_depend
        WHERE classid = 'pg_namespace'::regclass AND objid = to_regnamespace('bayes')::oid
          AND refobjid = extension AND deptype = 'e'
    ) THEN
        -- Its owner could have put anything in it, so a superuser's extension must not take it over.
        RAISE duplicate_schema USING
            MESSAGE = 'schema "bayes" exists already, and is not the extension''s',
            HINT = 'If pg-bayes install --client-only made it, see docs/operations.md for how to move its models.';
    ELSIF to_regprocedure('bayes.installation()') IS NULL THEN
        -- Version 0.1.0 did not record its migrations.
        present := '{"migrations": 3}';
    ELSE
        present := bayes.installation();
    END IF;
    IF (present -> 'migrations')::integer > cardinality(migrations) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('this database has pg_bayes %s, which is newer than %s',
                present ->> 'version', wanted ->> 'version'),
            HINT = 'Upgrade the pg-bayes package, and install again.';
    END IF;

    -- What a user's object rests on, or has been revoked from PUBLIC, stays and is replaced in place.
    names := ARRAY(SELECT jsonb_array_elements_text(coalesce(present -> 'names', '[]') || (wanted -> 'names')));
    progress := to_regnamespace('bayes') IS NOT NULL AND present -> 'version' IS DISTINCT FROM wanted -> 'version';
    WHILE progress LOOP
        progress := false;
        FOR statement IN
            SELECT format('DROP %s %s', i.type, i.identity)
            FROM (
                SELECT 1, tableoid, oid, evtname, NULL::oid FROM pg_event_trigger
                UNION ALL
                SELECT 2, t.tableoid, t.oid, tgname, relnamespace FROM pg_trigger t JOIN pg_class c ON c.oid = tgrelid
                UNION ALL
                SELECT 2, p.tableoid, p.oid, polname, relnamespace FROM pg_policy p JOIN pg_class c ON c.oid = polrelid
                UNION ALL
                SELECT 3, tableoid, oid, relname, relnamespace FROM pg_class WHERE relkind = 'v'
                UNION ALL
                SELECT 4, tableoid, oid, proname, pronamespace FROM pg_proc
                WHERE pronamespace <> 'pg_catalog'::regnamespace AND has_function_privilege('public', oid, 'EXECUTE')
            ) AS o (turn, class, id, name, schema), pg_identify_object(class, id, 0) i
            WHERE CASE
                WHEN turn = 2 THEN o.schema = to_regnamespace('bayes')::oid AND o.name = ANY (names)
                WHEN extension IS NOT NULL THEN EXISTS (
                    SELECT FROM pg_depend
                    WHERE classid = class AND objid = id AND refobjid = extension AND deptype = 'e'
                )
                ELSE i.schema = 'bayes' AND 'bayes.' || o.name = ANY (names)
                    OR i.schema = quote_ident(current_schema()) AND o.name ^@ 'bn_' AND o.name = ANY (names)
            END
            ORDER BY turn, id DESC
        LOOP
            BEGIN
                EXECUTE statement;
                progress := true;
            EXCEPTION WHEN dependent_objects_still_exist THEN
                NULL;
            END;
        END LOOP;
    END LOOP;

    FOREACH statement IN ARRAY migrations[(present -> 'migrations')::integer + 1:] LOOP
        EXECUTE statement;
    END LOOP;
END
$upgrade$;

-- A function and not a table, so that a dump without data keeps it.
CREATE OR REPLACE FUNCTION bayes.installation() RETURNS jsonb LANGUAGE sql STABLE
RETURN @installation@::jsonb;
