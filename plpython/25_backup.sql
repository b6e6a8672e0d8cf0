-- Models, joins, programs and schedules in a dump. A restore gives tables new OIDs, files and
-- column numbers, so a model goes by its table's name, and only while it still describes that table.

-- pg_dump turns row_security off, which makes policies raise an error. Here they apply.
CREATE OR REPLACE FUNCTION bayes.exports() RETURNS SETOF bayes.backup
LANGUAGE sql STABLE SET row_security = on SET search_path = pg_catalog, pg_temp
BEGIN ATOMIC
    SELECT 'model' AS kind, to_jsonb(m) - 'footprint' || jsonb_build_object(
        'footprint', jsonb_build_object('added', c.added, 'removed', c.removed, 'members', (
            SELECT jsonb_object_agg(member::regclass, was -> 'rows')
            FROM bayes.members(m.relation), jsonb_extract_path(m.footprint, 'members', member::text) AS was
            WHERE was IS NOT NULL
        )),
        'tensors', bayes.dumped_tensors(m.relation)
    ) AS item
    FROM bayes.models m, bayes.changes(m) c
    WHERE bayes.may_load(m.relation) AND NOT c.rewritten AND m.columns <@ bayes.intact_columns(m)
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
    -- The rows may be loaded before this or after, into other files, and then count as reported late.
    model.footprint := bayes.footprint(model.relation) || model.footprint || jsonb_build_object(
        'resets', 'restored',
        'members', (
            SELECT jsonb_object_agg(
                to_regclass(key)::oid,
                jsonb_build_object('rows', value, 'inserted', 0, 'updated', 0, 'deleted', 0)
            )
            FROM jsonb_each(nullif(model.footprint -> 'members', 'null')) WHERE to_regclass(key) IS NOT NULL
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
