-- Which table a stored row is about. The extension hears of every DROP, and restores by name. A
-- client-only install does neither: its rows outlive their tables, and are dumped as they are.

-- `birth` names one CREATE TABLE on one server. Only a grant on it rewrites the row of cmin.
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
        FROM pg_attribute WHERE attrelid = relation::oid AND attnum = -3
    );
END
$$;

-- Whether a table was created after it `was` identified: by a restore, or as another with the same OID.
CREATE OR REPLACE FUNCTION bayes.is_newer(was jsonb, relation regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN was -> 'birth' IS NULL THEN false
    ELSE was - 'name' IS DISTINCT FROM bayes.identity(relation) - 'name'
END;

-- Whether it is another. A dump has a living table by its name, and a dropped one by its bare OID.
CREATE OR REPLACE FUNCTION bayes.is_another(was jsonb, relation regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN NOT bayes.is_newer(was, relation) THEN false
    ELSE was -> 'oid' = to_jsonb(relation::oid)
        AND was -> 'name' IS DISTINCT FROM bayes.identity(relation) -> 'name'
END;

CREATE OR REPLACE FUNCTION bayes.predates(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN bayes.is_newer(model.footprint -> 'identity', model.relation);

CREATE OR REPLACE FUNCTION bayes.is_orphan(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN bayes.is_another(model.footprint -> 'identity', model.relation);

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
        DELETE FROM bayes.stored_previous WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.schedules WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.stored_runs WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.shares WHERE relation::oid = ANY (dropped);
        DELETE FROM bayes.joins WHERE ARRAY[left_table, right_table]::oid[] && dropped;
    END IF;
END
$$;

-- Removes what dropped tables, columns and roles left, and notes the new names and OIDs of the tables.
CREATE OR REPLACE FUNCTION bayes.tidy() RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_extension WHERE extname = 'pg_bayes') THEN
        PERFORM bayes.forget(ARRAY(
            SELECT relation::oid FROM (
                SELECT relation FROM bayes.models
                UNION SELECT relation FROM bayes.stored_previous
                UNION SELECT relation FROM bayes.schedules
                UNION SELECT relation FROM bayes.stored_runs
                UNION SELECT unnest(ARRAY[left_table, right_table]) FROM bayes.joins
            ) AS known
            WHERE bayes.vacated(relation)
        ));
        DELETE FROM bayes.stored_previous p USING bayes.models m
        WHERE m.relation = p.relation AND bayes.predates(m);
        UPDATE bayes.models m
        SET footprint = footprint || jsonb_build_object('identity', bayes.identity(relation))
            || CASE WHEN bayes.predates(m) THEN '{"members": {}, "numbers": {}}'::jsonb ELSE '{}' END
        WHERE footprint -> 'identity' <> bayes.identity(relation);
        DELETE FROM bayes.shares s WHERE NOT bayes.stands(s);
        UPDATE bayes.shares SET identity = bayes.identity(relation) WHERE identity <> bayes.identity(relation);
    END IF;
    -- With the extension too: event triggers can be off, and miss a model that is newer than their snapshot.
    PERFORM bayes.erase_dropped(ARRAY(
        SELECT relation::oid FROM bayes.models UNION SELECT relation::oid FROM bayes.stored_previous
    ));
END
$$;
