-- Models in pg_dump and pg_restore. A restore gives tables new OIDs, files and column numbers, so a
-- model goes by its table's name, and only while it still describes that table.

-- pg_dump turns row_security off, which makes policies raise an error. Here they apply.
CREATE OR REPLACE FUNCTION bayes.exports() RETURNS SETOF bayes.backup
LANGUAGE sql STABLE SET row_security = on
BEGIN ATOMIC
    SELECT 'model' AS kind, to_jsonb(m) - 'footprint' || jsonb_build_object(
        'footprint', jsonb_build_object('added', c.added, 'removed', c.removed),
        'tensors', (
            SELECT jsonb_object_agg(name, encode(data, 'base64'))
            FROM bayes.tensors t WHERE t.relation = m.relation
        )
    ) AS item
    FROM bayes.models m, bayes.changes(m) c
    WHERE NOT c.rewritten AND m.columns <@ bayes.intact_columns(m);
END;

CREATE OR REPLACE FUNCTION bayes.restore() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model bayes.models;
BEGIN
    IF to_regclass(NEW.item ->> 'relation') IS NULL THEN
        RETURN NULL;  -- its table was left out
    END IF;
    model := jsonb_populate_record(model, NEW.item);
    -- The table's rows may be loaded before this or after, and then count as reported late.
    model.footprint := bayes.footprint(model.relation) || model.footprint
        || '{"restored": true, "inserted": 0, "updated": 0, "deleted": 0, "bytes": 0}';
    DELETE FROM bayes.models WHERE relation = model.relation;
    INSERT INTO bayes.models SELECT model.*;
    INSERT INTO bayes.tensors
    SELECT model.relation, key, decode(value, 'base64') FROM jsonb_each_text(NEW.item -> 'tensors');
    RETURN NULL;
END
$$;

CREATE OR REPLACE TRIGGER restore BEFORE INSERT ON bayes.backup
FOR EACH ROW EXECUTE FUNCTION bayes.restore();
ALTER TABLE bayes.backup ENABLE ALWAYS TRIGGER restore;
