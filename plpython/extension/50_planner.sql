-- What the planner hook asks for row counts. docs/planner.md describes the request and the result.
CREATE OR REPLACE FUNCTION bayes.plan_rows(planning bigint, request text) RETURNS float8[]
LANGUAGE plpython3u STABLE STRICT AS $python$
if "rows" not in SD:
    if "pg_bayes" not in GD:
        plpy.execute("SELECT bayes.start()")
    if GD.get("pg_bayes_obstacle"):
        return None
    from pg_bayes.backend.planner import Planner
    SD["rows"] = Planner(GD["pg_bayes"]._session).rows
return SD["rows"](planning, request)
$python$;
