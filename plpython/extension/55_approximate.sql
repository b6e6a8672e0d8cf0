-- What the module calls while pg_bayes.approximate is on. It runs with the caller's rights and
-- search_path, as bn_aqp() does.

CREATE OR REPLACE FUNCTION bayes.reply(
    query text, explaining boolean, OUT cells text[], OUT note text, OUT state text
)
LANGUAGE plpython3u STABLE STRICT AS $python$
if "pg_bayes" not in GD:
    plpy.execute("SELECT bayes.start()")
if obstacle := GD.get("pg_bayes_obstacle"):
    return None, obstacle.message, None
from pg_bayes.backend.approximate import reply
return reply(GD["pg_bayes"]._session, query, explaining)
$python$;

-- Whatever goes wrong, the query can still run exactly. Only a cancellation must end it, and a
-- conflict with recovery is one.
CREATE OR REPLACE FUNCTION bayes.approximate(query text, explaining boolean, OUT cells text[], OUT note text)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    standby boolean := pg_catalog.pg_is_in_recovery();
    reply record;
BEGIN
    -- A conflict inside this block would end the connection, so a standby only starts Python in it.
    BEGIN
        IF standby THEN
            PERFORM bayes.start();
        ELSE
            reply := bayes.reply(query, explaining);
        END IF;
    EXCEPTION
        WHEN serialization_failure THEN RAISE;
        WHEN OTHERS THEN
            note := SQLERRM;
            RETURN;
    END;
    IF standby THEN
        reply := bayes.reply(query, explaining);
    END IF;
    IF reply.state OPERATOR(pg_catalog.=) ANY ('{57014,40001}') THEN
        RAISE USING ERRCODE = reply.state, MESSAGE = reply.note;
    END IF;
    cells := reply.cells;
    note := reply.note;
END
$$;
