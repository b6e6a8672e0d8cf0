-- What answering needs to know from the catalogs, in the server and in the client alike.

-- Which model a table has, and which of its columns still hold. This is little more than the system
-- catalogs tell everybody, and a role with only some of the columns needs it.
CREATE OR REPLACE FUNCTION bayes.registration(
    relation regclass, OUT training uuid, OUT intact text[], OUT age interval
)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT m.training, bayes.intact_columns(m), clock_timestamp() - m.trained_at INTO training, intact, age
    FROM bayes.models m WHERE m.relation = registration.relation AND NOT bayes.is_orphan(m);
END
$$;

-- What the calling role may do with a table. `layout` changes whenever its columns do.
CREATE OR REPLACE FUNCTION bayes.inspect(
    relation regclass,
    OUT may_count boolean, OUT readable text[], OUT unquoted text[], OUT layout text, OUT owns boolean
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT bayes.may_count(relation),
        array_agg(attname::text) FILTER (WHERE has_column_privilege(attrelid, attnum, 'SELECT')),
        array_agg(attname::text) FILTER (WHERE quote_ident(attname) = attname),
        concat(relation, array_agg((attname, atttypid::regtype, attcollation::regcollation))),
        bayes.owns(relation)
    INTO may_count, readable, unquoted, layout, owns
    FROM pg_attribute WHERE attrelid = relation::oid AND attnum > 0 AND NOT attisdropped;
END
$$;

-- For names of functions and operators: 'i' if all that they can mean is built in and immutable,
-- 's' if some is only stable, 'a' for built-in aggregate and window functions, and 'v' otherwise.
-- Overloads for an extension's own types (citext, vector) cannot apply to modelled columns.
CREATE OR REPLACE FUNCTION bayes.routines(names name[], schemas name[])
RETURNS TABLE (routine text, class text)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY
    SELECT r.name::text, max(CASE WHEN r.schema = 'pg_catalog'::regnamespace THEN r.class ELSE 'v' END)
    FROM (
        SELECT proname, pronamespace, proargtypes::oid[],
            CASE WHEN proretset THEN 'v' WHEN prokind <> 'f' THEN 'a' ELSE provolatile::text END
        FROM pg_proc WHERE proname = ANY (names)
        UNION ALL
        SELECT oprname, oprnamespace, ARRAY[oprleft, oprright], 'v'
        FROM pg_operator WHERE oprname = ANY (names) AND oid >= 16384
    ) AS r (name, schema, types, class)
    WHERE CASE WHEN r.schema = 'pg_catalog'::regnamespace THEN true ELSE
        (SELECT nspname FROM pg_namespace WHERE oid = r.schema) = ANY (schemas)
        AND NOT EXISTS (
            SELECT FROM pg_type t
            WHERE t.oid = ANY (r.types) AND t.oid >= 16384 AND t.typtype IN ('b', 'c')
              AND t.typcategory <> 'A'
        )
    END
    GROUP BY r.name;
END
$$;

-- EXPLAIN cannot run in a stable function, which those that answer are.
CREATE OR REPLACE FUNCTION bayes.plan(query text) RETURNS SETOF text LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY EXECUTE pg_catalog.concat('EXPLAIN (VERBOSE, COSTS OFF) ', query);
END
$$;

CREATE OR REPLACE VIEW bn_models WITH (security_invoker) AS
SELECT relation, version, trained_at, rows, bytes, error, (changes -> 'share')::float8 AS changed, columns,
    changes ->> 'doubt' IS NULL AS tracked
FROM (
    SELECT m.*, bayes.rough_changes(relation) AS changes FROM bayes.models m WHERE bayes.may_read(m) OFFSET 0
) AS m;
GRANT SELECT ON bn_models TO PUBLIC;
