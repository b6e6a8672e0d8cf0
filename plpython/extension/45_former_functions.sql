-- bn_count, bn_sum and bn_avg once had no max_error and no fallback. An upgrade leaves such a function
-- where a user's view rests on it, or its privileges were changed, and every call would then be
-- ambiguous. So its privileges pass to the new one, and it is dropped or becomes the user's own.
DO $$
DECLARE
    old record;
    new text;
    grantee text;
BEGIN
    FOR old IN
        SELECT p.oid::regprocedure::text AS signature, p.pronamespace::regnamespace AS schema, p.*
        FROM pg_proc p JOIN pg_depend d ON (d.classid, d.objid) = (p.tableoid, p.oid)
        JOIN pg_extension e ON e.oid = d.refobjid AND e.extname = 'pg_bayes' AND d.deptype = 'e'
        WHERE proname IN ('bn_count', 'bn_sum', 'bn_avg') AND NOT 'fallback' = ANY (proargnames)
    LOOP
        new := rtrim(old.signature, ')') || ',float8,boolean)';
        IF old.proacl IS NOT NULL THEN
            EXECUTE format('REVOKE ALL ON FUNCTION %s FROM PUBLIC', new);
            FOR grantee IN
                SELECT CASE a.grantee WHEN 0 THEN 'PUBLIC' ELSE a.grantee::regrole::text END
                    || CASE WHEN a.is_grantable THEN ' WITH GRANT OPTION' ELSE '' END
                FROM aclexplode(old.proacl) a
            LOOP
                EXECUTE format('GRANT EXECUTE ON FUNCTION %s TO %s', new, grantee);
            END LOOP;
        END IF;
        BEGIN
            EXECUTE format('DROP FUNCTION %s', old.signature);
        EXCEPTION WHEN dependent_objects_still_exist THEN
            EXECUTE format(
                'CREATE OR REPLACE FUNCTION %s.%I(%s) RETURNS %s LANGUAGE sql STABLE AS %L',
                old.schema, old.proname, pg_get_function_arguments(old.oid), old.prorettype::regtype,
                format('SELECT %s.%I(%s, max_error => NULL)',
                    old.schema, old.proname, array_to_string(old.proargnames, ', '))
            );
            EXECUTE format('ALTER EXTENSION pg_bayes DROP FUNCTION %s', old.signature);
            EXECUTE format('ALTER FUNCTION %s RENAME TO %I', old.signature, old.proname || '_0_1');
        END;
    END LOOP;
END
$$;
