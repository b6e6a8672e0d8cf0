-- What answering needs to know from the catalogs, in the server and in the client alike.

-- Which model a table has, and how much of it still holds. This is little more than the system
-- catalogs and statistics tell everybody, and a role with only some of the columns needs it.
CREATE OR REPLACE FUNCTION bayes.registration(
    relation regclass, OUT training uuid, OUT intact text[], OUT age interval,
    OUT added bigint, OUT removed bigint, OUT known boolean, OUT rewritten boolean,
    OUT moved bigint, OUT unseen boolean
)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT m.training, bayes.intact_columns(m), clock_timestamp() - m.trained_at, c.*
    INTO training, intact, age, added, removed, known, rewritten, moved, unseen
    FROM bayes.models m, bayes.changes(m) c WHERE m.relation = registration.relation AND NOT bayes.is_orphan(m);
END
$$;

-- The members that have been written to, and the place past which their rows are new to the model.
-- For one that the model never read, `guessed` is what bayes.changes() takes its rows to be.
-- Rows before that place are new too if the `snapshot` of training lacked them.
CREATE OR REPLACE FUNCTION bayes.written(relation regclass)
RETURNS TABLE (member oid, last text, guessed bigint, snapshot text)
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    seen jsonb := (SELECT footprint FROM bayes.models m WHERE m.relation = written.relation);
BEGIN
    RETURN QUERY
    SELECT c.member, format('(%s,%s)', coalesce(was #>> '{last,0}', '0'), coalesce(was #>> '{last,1}', '0')),
        CASE WHEN was IS NULL THEN bayes.rows_at_most(c.member) END, seen ->> 'snapshot'
    FROM bayes.counters(relation) c, jsonb_extract_path(seen, 'members', c.member::text) AS was
    WHERE CASE WHEN was IS NULL THEN pg_relation_size(c.member) > 0 ELSE was ->> 'file' = c.file::text
        AND c.inserted + c.updated <> (was -> 'inserted')::bigint + (was -> 'updated')::bigint
            + coalesce((was -> 'taken')::bigint, 0)
    END;
END
$$;

-- The same, with how the calling role may read each, by itself or through the table, if at all:
-- what follows FROM, up to a WHERE that more conditions may join.
CREATE OR REPLACE FUNCTION bayes.new_rows(relation regclass)
RETURNS TABLE (source text, last text, guessed bigint, snapshot text) LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT CASE
        WHEN has_table_privilege(member, 'SELECT') AND bayes.may_count(member)
            THEN format('ONLY %s WHERE true', member::regclass)
        WHEN has_table_privilege(relation::oid, 'SELECT')
            THEN format('%s WHERE tableoid OPERATOR(pg_catalog.=) %s', relation, member)
    END, last, guessed, snapshot
    FROM bayes.written(relation);
END;

-- What the calling role may do with a table. `layout` changes whenever its columns do.
CREATE OR REPLACE FUNCTION bayes.inspect(
    relation regclass,
    OUT may_count boolean, OUT readable text[], OUT unquoted text[], OUT layout text
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    SELECT bayes.may_count(relation),
        array_agg(attname::text) FILTER (WHERE has_column_privilege(attrelid, attnum, 'SELECT')),
        array_agg(attname::text) FILTER (WHERE quote_ident(attname) = attname),
        concat(relation, array_agg((attname, atttypid::regtype, attcollation::regcollation)))
    INTO may_count, readable, unquoted, layout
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

CREATE OR REPLACE FUNCTION bayes.changed(model bayes.models) RETURNS float8 LANGUAGE sql STABLE
RETURN (
    SELECT CASE WHEN rewritten THEN 1 ELSE greatest(added, removed)::float8 / greatest(model.rows, 1) END
    FROM bayes.changes(model)
);

CREATE OR REPLACE VIEW bn_models WITH (security_invoker) AS
SELECT relation, version, trained_at, rows, bytes, error, bayes.changed(m) AS changed, columns,
    (bayes.changes(m)).known AS tracked
FROM bayes.models m WHERE bayes.may_read(m);
GRANT SELECT ON bn_models TO PUBLIC;
