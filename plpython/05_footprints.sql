-- Whether a table is still the one that its model was learned from.

-- A table and all that is read with it: its partitions and children.
CREATE OR REPLACE FUNCTION bayes.members(relation regclass) RETURNS SETOF oid
LANGUAGE sql STABLE PARALLEL SAFE
BEGIN ATOMIC
    WITH RECURSIVE tree (member) AS (
        SELECT relation::oid
        UNION
        SELECT i.inhrelid FROM tree JOIN pg_inherits i ON i.inhparent = tree.member
    )
    SELECT member FROM tree;
END;

-- All that gives a column's values their meaning: type, collation, and an enum's labels.
CREATE OR REPLACE FUNCTION bayes.column_type(attribute pg_attribute) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN concat_ws(
        ' ',
        format_type(attribute.atttypid, attribute.atttypmod),
        nullif(attribute.attcollation, 0)::regcollation
    ) || CASE WHEN attribute.atttypid < 16384 THEN '' ELSE coalesce((
        WITH RECURSIVE bases (type) AS (
            SELECT attribute.atttypid
            UNION
            SELECT t.typbasetype FROM bases JOIN pg_type t ON t.oid = bases.type
        )
        SELECT ' ' || encode(sha256(textsend(array_agg(enumlabel ORDER BY enumsortorder)::text)), 'hex')
        FROM bases JOIN pg_enum ON enumtypid = bases.type
    ), '') END;
END
$$;

-- The files that hold a table's rows. TRUNCATE, a rewrite, a refresh, and an attached or detached
-- partition all change them.
CREATE OR REPLACE FUNCTION bayes.files(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (
        SELECT string_agg(pg_relation_filenode(member)::text, ',' ORDER BY member)
        FROM bayes.members(relation) AS member
    );
END
$$;

CREATE OR REPLACE FUNCTION bayes.footprint(relation regclass) RETURNS jsonb
LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'oid', relation::oid::bigint,
    'files', bayes.files(relation),
    'numbers', (
        SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute
        WHERE attrelid = relation::oid AND attnum > 0 AND NOT attisdropped
    )
);

-- The modelled columns that still have their name and type. A restore renumbers columns, so their
-- numbers count only while the table has the OID that it had.
CREATE OR REPLACE FUNCTION bayes.intact_columns(model bayes.models) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT a.attname::text FROM pg_attribute a
        WHERE a.attrelid = model.relation::oid AND a.attnum > 0 AND NOT a.attisdropped
          AND bayes.column_type(a) = model.types[array_position(model.columns, a.attname::text COLLATE "default")]
          AND (
              model.footprint -> 'oid' <> to_jsonb(a.attrelid::bigint)
              OR model.footprint -> 'numbers' -> a.attname::text = to_jsonb(a.attnum)
          )
    );
END
$$;

-- A dropped table's OID may be given to another, and must not reach a dump.
CREATE OR REPLACE FUNCTION bayes.forget_dropped() RETURNS event_trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF to_regclass('bayes.models') IS NOT NULL THEN
        DELETE FROM bayes.models WHERE relation::oid IN (
            SELECT objid FROM pg_event_trigger_dropped_objects()
            WHERE classid = 'pg_class'::regclass AND objsubid = 0
        );
    END IF;
END
$$;

DROP EVENT TRIGGER IF EXISTS pg_bayes_forget_dropped;
CREATE EVENT TRIGGER pg_bayes_forget_dropped ON sql_drop EXECUTE FUNCTION bayes.forget_dropped();
