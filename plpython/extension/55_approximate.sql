-- What the module calls while pg_bayes.approximate is on. It runs with the caller's rights and
-- search_path, as bn_aqp() does.

CREATE OR REPLACE FUNCTION bayes.reply(
    query text, explaining boolean, OUT cells text[], OUT note text, OUT state text
)
LANGUAGE plpython3u STABLE STRICT AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
from pg_bayes.backend.approximate import reply
return reply(GD["pg_bayes"]._session, query, explaining)
$python$;

-- Whatever goes wrong, the query can still run exactly. Only a cancellation must end it.
CREATE OR REPLACE FUNCTION bayes.approximate(query text, explaining boolean, OUT cells text[], OUT note text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    reply record;
BEGIN
    reply := bayes.reply(query, explaining);
    IF reply.state OPERATOR(pg_catalog.=) '57014' THEN
        RAISE query_canceled USING MESSAGE = reply.note;
    END IF;
    cells := reply.cells;
    note := reply.note;
EXCEPTION WHEN OTHERS THEN
    note := SQLERRM;
END
$$;
