-- What training needs to read foreign tables. Both run with the caller's own rights.

-- A cursor's next rows, so that a query can aggregate them.
CREATE OR REPLACE FUNCTION bayes.next_rows(cursor_name text, count integer) RETURNS SETOF record
LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE pg_catalog.format('FETCH %s FROM %I', count, cursor_name);
END
$$;

-- Whether all of a query is sent to another server, and that server has what it names.
CREATE OR REPLACE FUNCTION bayes.runs_remotely(query text) RETURNS boolean
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    plan jsonb;
BEGIN
    EXECUTE 'EXPLAIN (FORMAT JSON) ' || query INTO plan;
    IF plan #>> '{0, Plan, Node Type}' <> 'Foreign Scan' THEN
        RETURN false;
    END IF;
    EXECUTE query;
    RETURN true;
EXCEPTION WHEN syntax_error_or_access_rule_violation OR feature_not_supported OR too_many_columns THEN
    RETURN false;
END
$$;
