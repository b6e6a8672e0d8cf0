-- Models, joins, programs and schedules in a dump. A restore gives tables new OIDs, files and
-- column numbers, so a model goes by its table's name, and only while it still describes that table.

-- What a member is known by after a restore, which gives its rows new places and transactions.
CREATE OR REPLACE FUNCTION bayes.contents(model bayes.models, member oid) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    contents jsonb;
BEGIN
    EXECUTE format(
        $query$SELECT jsonb_build_object('rows', count(*), 'checksum', coalesce(sum(%s), 0)) FROM %s AND %L$query$,
        bayes.row_hash(model), bayes.member_source(model.relation, member), bayes.pages(member) > 0
    ) INTO contents;
    RETURN contents;
END
$$;

-- pg_dump turns row_security off, which makes policies raise an error. Here they apply.
CREATE OR REPLACE FUNCTION bayes.exports() RETURNS SETOF bayes.backup
LANGUAGE sql STABLE SET row_security = on SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT 'model' AS kind, to_jsonb(m) - 'footprint' || jsonb_build_object(
        'footprint', jsonb_build_object('added', c -> 'added', 'removed', c -> 'removed', 'members', (
            SELECT jsonb_object_agg(member::regclass, CASE
                WHEN c ->> 'doubt' IS NULL AND has_table_privilege(m.relation::oid, 'SELECT')
                THEN bayes.contents(m, member) ELSE m.footprint -> 'members' -> member::text -> 'rows'
            END)
            FROM bayes.members(m.relation)
        )),
        'tensors', bayes.dumped_tensors(m.relation)
    ) AS item
    FROM bayes.models m, bayes.changes(m.relation, NULL, NULL) AS c
    WHERE bayes.may_load(m.relation) AND m.columns <@ bayes.intact_columns(m)
        AND c -> 'rewritten' = 'false' AND coalesce(c ->> 'doubt', '') NOT IN ('untraced', 'barred')
    UNION ALL
    SELECT 'program', to_jsonb(p) || jsonb_build_object('tensors', bayes.dumped_program(p.name))
    FROM bayes.programs p WHERE bayes.may_run(p)
    UNION ALL
    -- After the models, which a link needs. Joins come only with a model that this role reads.
    SELECT 'join', to_jsonb(j) FROM bayes.joins j
    WHERE EXISTS (SELECT FROM bayes.models m WHERE m.relation IN (j.left_table, j.right_table))
    UNION ALL
    SELECT kind, item FROM bayes.dumped_joins()
    UNION ALL
    SELECT 'schedule', to_jsonb(s) || jsonb_build_object('options', bayes.options(s.relation))
    FROM bayes.schedules s WHERE bayes.may_count(s.relation) AND NOT bayes.vacated(s.relation);
END;

CREATE OR REPLACE FUNCTION bayes.restore_model(item jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model bayes.models;
BEGIN
    IF to_regclass(item ->> 'relation') IS NULL THEN
        RETURN;  -- its table was left out
    END IF;
    model := jsonb_populate_record(model, item);
    -- The rows may be loaded before this or after. A member that is missing has no OID, and counts as lost.
    model.footprint := bayes.footprint(model.relation) || model.footprint || jsonb_build_object(
        'restored', true,
        'members', (
            SELECT coalesce(jsonb_object_agg(
                coalesce(to_regclass(key)::oid::text, 'missing ' || key),
                CASE jsonb_typeof(value) WHEN 'object' THEN value ELSE jsonb_build_object('rows', value) END
            ), '{}')
            FROM jsonb_each(nullif(model.footprint -> 'members', 'null')) WHERE value <> 'null'
        )
    );
    DELETE FROM bayes.models WHERE relation = model.relation;
    INSERT INTO bayes.models SELECT model.*;
    INSERT INTO bayes.tensors
    SELECT model.relation, key, decode(value, 'base64') FROM jsonb_each_text(item -> 'tensors');
END
$$;

-- An owner that the new server lacks gives way to the restoring role, and such a grantee is dropped.
CREATE OR REPLACE FUNCTION bayes.restore_program(item jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored bayes.programs := jsonb_populate_record(NULL::bayes.programs, item - 'owner' - 'grantees');
BEGIN
    SELECT role INTO stored.owner
    FROM unnest(ARRAY[to_regrole(item ->> 'owner'), bayes.role(current_user)]) AS role
    WHERE bayes.acts_as(role) LIMIT 1;
    stored.grantees := array_remove(ARRAY(
        SELECT CASE role WHEN '-' THEN 0::regrole ELSE to_regrole(role) END
        FROM jsonb_array_elements_text(item -> 'grantees') AS role
    ), NULL);
    DELETE FROM bayes.programs WHERE name = stored.name;
    INSERT INTO bayes.programs SELECT stored.*;
    INSERT INTO bayes.program_tensors
    SELECT stored.name, key, decode(value, 'base64') FROM jsonb_each_text(item -> 'tensors');
END
$$;

CREATE OR REPLACE FUNCTION bayes.restore_join(kind text, item jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass(item ->> 'left_table') IS NULL OR to_regclass(item ->> 'right_table') IS NULL THEN
        RETURN;
    ELSIF kind = 'join' THEN
        INSERT INTO bayes.joins SELECT * FROM jsonb_populate_record(NULL::bayes.joins, item)
        ON CONFLICT DO NOTHING;
    ELSE
        INSERT INTO bayes.links
        SELECT link.* FROM jsonb_populate_record(NULL::bayes.links, item) AS link
        JOIN bayes.models l ON (l.relation, l.training) = (link.left_table, link.left_training)
        JOIN bayes.models r ON (r.relation, r.training) = (link.right_table, link.right_training)
        ON CONFLICT DO NOTHING;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION bayes.restore_sample(item jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM jsonb_array_elements_text(item -> 'path') t WHERE to_regclass(t) IS NULL) THEN
        RETURN;
    END IF;
    INSERT INTO bayes.samples
    SELECT part.* FROM jsonb_populate_record(NULL::bayes.samples, item) AS part
    JOIN bayes.models m USING (relation, training)
    -- A dump from before migration 006 has no such data.
    WHERE part.data IS NOT NULL AND (
        part.parent IS NULL
        OR EXISTS (SELECT FROM bayes.samples p WHERE (p.root, p.number) = (part.root, part.parent))
    )
    ON CONFLICT DO NOTHING;
END
$$;

CREATE OR REPLACE FUNCTION bayes.restore_schedule(item jsonb) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass(item ->> 'relation') IS NOT NULL THEN
        INSERT INTO bayes.schedules SELECT * FROM jsonb_populate_record(NULL::bayes.schedules, item)
        ON CONFLICT DO NOTHING;
    END IF;
END
$$;

-- A restore turns row_security off too.
CREATE OR REPLACE FUNCTION bayes.restore() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
BEGIN
    CASE NEW.kind
        WHEN 'model' THEN PERFORM bayes.restore_model(NEW.item);
        WHEN 'program' THEN PERFORM bayes.restore_program(NEW.item);
        WHEN 'join', 'link' THEN PERFORM bayes.restore_join(NEW.kind, NEW.item);
        WHEN 'sample' THEN PERFORM bayes.restore_sample(NEW.item);
        WHEN 'schedule' THEN PERFORM bayes.restore_schedule(NEW.item);
    END CASE;
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER restore BEFORE INSERT ON bayes.backup
FOR EACH ROW EXECUTE FUNCTION bayes.restore();
ALTER TABLE bayes.backup ENABLE ALWAYS TRIGGER restore;
