-- Which table a stored row is about. The extension hears of every DROP, and restores by name. A
-- client-only install does neither: its rows outlive their tables, and are dumped as they are.

-- `birth` names one CREATE TABLE on one server. Nothing else rewrites the row of a system column.
CREATE OR REPLACE FUNCTION bayes.identity(relation regclass) RETURNS jsonb
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    server bigint;
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_bayes') THEN
        RETURN NULL;
    ELSIF has_function_privilege('pg_control_system()', 'EXECUTE') THEN
        server := (pg_control_system()).system_identifier;
    END IF;
    RETURN (
        SELECT jsonb_build_object('oid', attrelid, 'name', relation, 'birth', concat(xmin, ' ', server))
        FROM pg_attribute WHERE attrelid = relation::oid AND attnum = -1
    );
END
$$;

-- Whether the model's table was created after it: by a restore, or as another with the same OID.
CREATE OR REPLACE FUNCTION bayes.predates(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN model.footprint #> '{identity,birth}' IS NULL THEN false
    ELSE (model.footprint -> 'identity') - 'name' IS DISTINCT FROM bayes.identity(model.relation) - 'name'
END;

-- Whether it is another's. A dump has a living table by its name, and a dropped one by its bare OID.
CREATE OR REPLACE FUNCTION bayes.is_orphan(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN NOT bayes.predates(model) THEN false
    ELSE model.footprint #> '{identity,oid}' = to_jsonb(model.relation::oid)
        AND model.footprint #> '{identity,name}' IS DISTINCT FROM bayes.identity(model.relation) -> 'name'
END;

-- Whether the rows under this OID are those of a table that has gone.
CREATE OR REPLACE FUNCTION bayes.vacated(relation regclass) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER
RETURN NOT EXISTS (SELECT FROM pg_class WHERE oid = relation::oid)
    OR EXISTS (SELECT FROM bayes.models m WHERE m.relation = vacated.relation AND bayes.is_orphan(m));

-- All else goes with the models.
CREATE OR REPLACE FUNCTION bayes.forget(dropped oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF dropped <> '{}' THEN
        DELETE FROM bayes.models WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.previous WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.schedules WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.runs WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.joins WHERE ARRAY[left_table, right_table]::oid[] && dropped;
    END IF;
END
$$;

-- Removes what dropped tables left, and notes the new names and OIDs of the others.
CREATE OR REPLACE FUNCTION bayes.tidy() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_bayes') THEN
        RETURN;
    END IF;
    PERFORM bayes.forget(ARRAY(
        SELECT relation::oid FROM (
            SELECT relation FROM bayes.models
            UNION SELECT relation FROM bayes.previous
            UNION SELECT relation FROM bayes.schedules
            UNION SELECT relation FROM bayes.runs
            UNION SELECT unnest(ARRAY[left_table, right_table]) FROM bayes.joins
        ) AS known
        WHERE bayes.vacated(relation)
    ));
    DELETE FROM bayes.previous p USING bayes.models m WHERE m.relation = p.relation AND bayes.predates(m);
    UPDATE bayes.models m
    SET footprint = footprint || jsonb_build_object('identity', bayes.identity(relation))
        || CASE WHEN bayes.predates(m) THEN '{"members": {}, "numbers": {}}'::jsonb ELSE '{}' END
    WHERE footprint -> 'identity' <> bayes.identity(relation);
END
$$;
