-- Imports pg_bayes into this backend.
CREATE OR REPLACE FUNCTION bayes.start() RETURNS text
LANGUAGE plpython3u STABLE SET search_path = pg_catalog, pg_temp AS $python$
import os, sys
if "pg_bayes" not in GD:
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a backend must not start threads
    # The library comes first only for our own package. start() decides on the others in it.
    sys.path.insert(0, @library@)
    try:
        from pg_bayes.backend.start import start
    finally:
        sys.path.remove(@library@)
    GD["pg_bayes"], GD["pg_bayes_obstacle"] = start(@library@)
return sys.modules["pg_bayes"].__version__
$python$;

-- Why this connection can use no model or program, or else NULLs.
CREATE OR REPLACE FUNCTION bayes.obstacle(OUT message text, OUT hint text)
LANGUAGE plpython3u STABLE AS $python$
plpy.execute("SELECT bayes.start()")
error = GD.get("pg_bayes_obstacle")
return (error.message, error.hint) if error else (None, None)
$python$;
