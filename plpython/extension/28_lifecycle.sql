-- What only a superuser's extension can do: hear of dropped tables and columns, and shape its part of a dump.

-- A dropped table's OID may be given to another, and must not reach a dump.
-- In the role of a replica, foreign keys would not take a model's bytes along.
CREATE OR REPLACE FUNCTION bayes.forget_dropped() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET session_replication_role = origin AS $$
BEGIN
    PERFORM bayes.forget(ARRAY(
        SELECT objid FROM pg_event_trigger_dropped_objects()
        WHERE classid = 'pg_class'::regclass AND objsubid = 0
    ));
    PERFORM bayes.erase_dropped(ARRAY(
        SELECT objid FROM pg_event_trigger_dropped_objects()
        WHERE classid = 'pg_class'::regclass AND objsubid > 0
    ));
END
$$;

DROP EVENT TRIGGER IF EXISTS pg_bayes_forget_dropped;
CREATE EVENT TRIGGER pg_bayes_forget_dropped ON sql_drop EXECUTE FUNCTION bayes.forget_dropped();
ALTER EVENT TRIGGER pg_bayes_forget_dropped ENABLE ALWAYS;

-- An earlier version kept dropped columns.
SELECT bayes.tidy();

SELECT pg_catalog.pg_extension_config_dump(
    'bayes.backup', 'WHERE false UNION ALL SELECT kind, item FROM bayes.exports()'
);
