-- The functions that users call. They run with the caller's rights and the caller's search_path,
-- which the query needs, so every name in their bodies is qualified.

CREATE OR REPLACE FUNCTION bn_aqp(
    query text, max_error float8 DEFAULT NULL, fallback boolean DEFAULT true
) RETURNS SETOF json LANGUAGE plpgsql STABLE AS $$
DECLARE
    answer pg_catalog.json[] := bayes.answer(query, max_error, fallback);
    line pg_catalog.json;
BEGIN
    IF answer IS NULL THEN
        RETURN QUERY SELECT r[1]::pg_catalog.json FROM bayes.read_only(bayes.fail()) AS r;
    ELSE
        FOREACH line IN ARRAY answer LOOP
            RETURN NEXT line;
        END LOOP;
    END IF;
END
$$;
COMMENT ON FUNCTION bn_aqp IS 'Answers a query from a model, or else exactly: one JSON object a row';

CREATE OR REPLACE FUNCTION bn_rows(
    query text, max_error float8 DEFAULT NULL, fallback boolean DEFAULT true
) RETURNS SETOF record LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].records(query, max_error, fallback)
$python$;
COMMENT ON FUNCTION bn_rows IS 'Like bn_aqp, as typed columns that are matched by position';

-- What follows a call of bayes.estimate() that gave NULL: an error, the exact query, or just NULL.
CREATE OR REPLACE FUNCTION bayes.exact_number() RETURNS float8 LANGUAGE plpgsql STABLE AS $$
DECLARE
    query pg_catalog.text := bayes.fail();
BEGIN
    IF query IS NULL THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT r[1]::pg_catalog.float8 FROM bayes.read_only(query) AS r);
END
$$;

CREATE OR REPLACE FUNCTION bn_count(
    relation regclass, filter text DEFAULT NULL,
    max_error float8 DEFAULT NULL, fallback boolean DEFAULT true
) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(bayes.estimate(relation, 'count', NULL, filter, max_error, fallback), bayes.exact_number());
END
$$;
COMMENT ON FUNCTION bn_count(regclass, text, float8, boolean) IS 'The count that bn_aqp gives, as a number';

CREATE OR REPLACE FUNCTION bn_sum(
    relation regclass, expression text, filter text DEFAULT NULL,
    max_error float8 DEFAULT NULL, fallback boolean DEFAULT true
) RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(bayes.estimate(relation, 'sum', expression, filter, max_error, fallback), bayes.exact_number());
END
$$;
COMMENT ON FUNCTION bn_sum(regclass, text, text, float8, boolean) IS 'The sum that bn_aqp gives, as a number';

CREATE OR REPLACE FUNCTION bn_avg(
    relation regclass, expression text, filter text DEFAULT NULL,
    max_error float8 DEFAULT NULL, fallback boolean DEFAULT true
) RETURNS float8 LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(bayes.estimate(relation, 'avg', expression, filter, max_error, fallback), bayes.exact_number());
END
$$;
COMMENT ON FUNCTION bn_avg(regclass, text, text, float8, boolean) IS 'The average that bn_aqp gives, as a number';

CREATE OR REPLACE FUNCTION bn_explain(query text) RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
DECLARE
    lines pg_catalog.text[] := coalesce(bayes.explain(query), ARRAY[bayes.fail()]);
BEGIN
    RETURN QUERY SELECT pg_catalog.unnest(lines);
END
$$;
COMMENT ON FUNCTION bn_explain IS 'Says how bn_aqp would answer a query, and why';

CREATE OR REPLACE FUNCTION bn_infer(program text, query text[] DEFAULT NULL, given jsonb DEFAULT '{}')
RETURNS TABLE (value text, probability float8) LANGUAGE plpgsql STABLE ROWS 10 AS $$
DECLARE
    answer record := bayes.infer(program, query, given);
BEGIN
    IF answer.texts IS NULL THEN
        PERFORM bayes.fail();
    END IF;
    FOR n IN 1 .. pg_catalog.cardinality(answer.texts) LOOP
        value := answer.texts[n];
        probability := answer.probabilities[n];
        RETURN NEXT;
    END LOOP;
END
$$;
COMMENT ON FUNCTION bn_infer IS 'Runs a stored program or network, given some evidence';

CREATE OR REPLACE FUNCTION bayes.steps(program text, readings text, smooth boolean)
RETURNS TABLE (step bigint, value text, probability float8) LANGUAGE plpgsql STABLE AS $$
DECLARE
    query pg_catalog.text := coalesce(bayes.readings_query(program, readings), bayes.fail());
    answer record;
BEGIN
    -- PL/Python would run the query in a subtransaction, which bayes.read_only() avoids on a standby.
    answer := bayes.track(program, ARRAY(SELECT r[1] FROM bayes.read_only(query) AS r), smooth);
    IF answer.texts IS NULL THEN
        PERFORM bayes.fail();
    END IF;
    RETURN QUERY SELECT * FROM ROWS FROM (
        pg_catalog.unnest(answer.steps),
        pg_catalog.unnest(answer.texts),
        pg_catalog.unnest(answer.probabilities)
    );
END
$$;

CREATE OR REPLACE FUNCTION bn_filter(program text, readings text)
RETURNS TABLE (step bigint, value text, probability float8) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM bayes.steps(program, readings, false);
END;
COMMENT ON FUNCTION bn_filter IS 'A dynamic network''s state at each step, given the readings so far';

CREATE OR REPLACE FUNCTION bn_smooth(program text, readings text)
RETURNS TABLE (step bigint, value text, probability float8) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT * FROM bayes.steps(program, readings, true);
END;
COMMENT ON FUNCTION bn_smooth IS 'A dynamic network''s state at each step, given all the readings';

CREATE OR REPLACE PROCEDURE bn_retrain() LANGUAGE plpython3u AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
if obstacle := GD.get("pg_bayes_obstacle"):
    from pg_bayes.backend.records import fail
    fail(obstacle)
from pg_bayes.backend.retrain import retrain
retrain()
$python$;
COMMENT ON PROCEDURE bn_retrain IS 'Retrains the scheduled tables that are due, inside the server';
