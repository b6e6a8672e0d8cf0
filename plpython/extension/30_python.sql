-- The doors into Python. Each reports a failure as data, which bayes.fail() then raises: an error
-- that PL/Python raises itself would reach the user with a prefix and a traceback.

-- Hands a model to this backend's cache, and nothing to the caller.
CREATE OR REPLACE FUNCTION bayes.load(relation oid, training text) RETURNS void
LANGUAGE plpython3u STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $python$
if "pg_bayes" in GD:
    GD["pg_bayes"].deliver(relation, training)
$python$;

-- Likewise the links or the sample that the backend is waiting for. The caller chooses nothing.
CREATE OR REPLACE FUNCTION bayes.load_joins() RETURNS void
LANGUAGE plpython3u STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $python$
if "pg_bayes" in GD:
    GD["pg_bayes"].deliver_joins()
$python$;

CREATE OR REPLACE FUNCTION bayes.estimate(
    relation oid, function text, expression text, filter text, max_error float8, fallback boolean
) RETURNS float8 LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].estimate(relation, function, expression, filter, max_error, fallback)
$python$;

CREATE OR REPLACE FUNCTION bayes.answer(query text, max_error float8, fallback boolean)
RETURNS json[] LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].answer(query, max_error, fallback)
$python$;

CREATE OR REPLACE FUNCTION bayes.explain(query text)
RETURNS text[] LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].explain(query)
$python$;

CREATE OR REPLACE FUNCTION bayes.infer(
    program text, query text[], given jsonb, OUT texts text[], OUT probabilities float8[]
)
LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].infer(program, query, given)
$python$;

CREATE OR REPLACE FUNCTION bayes.readings_query(program text, readings text)
RETURNS text LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].readings_query(program, readings)
$python$;

CREATE OR REPLACE FUNCTION bayes.track(
    program text, readings text[], smooth boolean,
    OUT steps bigint[], OUT texts text[], OUT probabilities float8[]
)
LANGUAGE plpython3u STABLE AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].track(program, readings, smooth)
$python$;

-- Why the last of those calls returned NULL: a failure, or an exact query that is to run instead.
CREATE OR REPLACE FUNCTION bayes.sequel(OUT state text, OUT message text, OUT hint text, OUT exact text)
LANGUAGE plpython3u AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
return GD["pg_bayes"].sequel()
$python$;

-- Raises the failure, if there was one, or else gives the exact query.
CREATE OR REPLACE FUNCTION bayes.fail() RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    sequel record := bayes.sequel();
BEGIN
    IF sequel.hint IS NOT NULL THEN
        RAISE USING ERRCODE = sequel.state, MESSAGE = sequel.message, HINT = sequel.hint;
    ELSIF sequel.state IS NOT NULL THEN
        RAISE USING ERRCODE = sequel.state, MESSAGE = sequel.message;
    END IF;
    RETURN sequel.exact;
END
$$;
