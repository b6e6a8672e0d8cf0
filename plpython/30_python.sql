CREATE OR REPLACE FUNCTION bayes.start() RETURNS text LANGUAGE plpython3u AS $python$
import os, sys
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a backend must not start threads
if @library@ not in sys.path:
    sys.path.insert(0, @library@)
import pg_bayes.backend
return pg_bayes.__version__
$python$;
