-- Imports pg_bayes into this backend.
CREATE OR REPLACE FUNCTION bayes.start() RETURNS text LANGUAGE plpython3u STABLE AS $python$
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a backend must not start threads
if @library@ not in sys.path:
    sys.path.insert(0, @library@)
import pg_bayes.backend.entry
GD["pg_bayes"] = pg_bayes.backend.entry
return pg_bayes.__version__
$python$;
