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

-- What the statistics say of a table's writes, with this connection's own that they still lack.
-- `files` changes with TRUNCATE, a rewrite or a refresh, and `members` with the partitions.
CREATE OR REPLACE FUNCTION bayes.counters(
    relation regclass,
    OUT inserted bigint, OUT updated bigint, OUT deleted bigint, OUT live bigint,
    OUT members text, OUT files text, OUT resets text, OUT tracked boolean
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none AS $$
BEGIN
    SELECT sum(pg_stat_get_tuples_inserted(m) + pg_stat_get_xact_tuples_inserted(m)),
        sum(pg_stat_get_tuples_updated(m) + pg_stat_get_xact_tuples_updated(m)),
        sum(pg_stat_get_tuples_deleted(m) + pg_stat_get_xact_tuples_deleted(m)),
        sum(pg_stat_get_live_tuples(m)),
        string_agg(m::text, ',' ORDER BY m),
        coalesce(string_agg(pg_relation_filenode(m)::text, ',' ORDER BY m), ''),
        -- A crash resets all statistics, and the background writer's record when.
        concat(
            extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), ' ',
            extract(epoch FROM pg_stat_get_db_stat_reset_time(
                (SELECT oid FROM pg_database WHERE datname = current_database())
            ))
        ),
        current_setting('track_counts')::boolean AND NOT pg_is_in_recovery()
            AND bool_and((SELECT relkind <> 'f' FROM pg_class WHERE oid = m))
    INTO inserted, updated, deleted, live, members, files, resets, tracked
    FROM bayes.members(relation) AS m;
END
$$;

CREATE OR REPLACE FUNCTION bayes.bytes(relation regclass) RETURNS bigint LANGUAGE sql STABLE
RETURN (SELECT sum(pg_relation_size(m)) FROM bayes.members(relation) AS m);

CREATE OR REPLACE FUNCTION bayes.footprint(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN to_jsonb(bayes.counters(relation)) || jsonb_build_object(
    'bytes', bayes.bytes(relation),
    'numbers', (
        SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute
        WHERE attrelid = relation::oid AND attnum > 0 AND NOT attisdropped
    )
);

-- How many rows a table has gained and lost since its model read it. An update is both. Unless
-- `known`, there may be more. If it is `rewritten`, nothing of the model holds.
CREATE OR REPLACE FUNCTION bayes.changes(
    model bayes.models, OUT added bigint, OUT removed bigint, OUT known boolean, OUT rewritten boolean
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    was jsonb := model.footprint;
    now record := bayes.counters(model.relation);
    inserted bigint := now.inserted - (was ->> 'inserted')::bigint;
    updated bigint := now.updated - (was ->> 'updated')::bigint;
    deleted bigint := now.deleted - (was ->> 'deleted')::bigint;
    -- Rows that training read, less those that the statistics showed. Connections report late.
    unreported bigint := model.rows - (was ->> 'inserted')::bigint + (was ->> 'deleted')::bigint;
BEGIN
    rewritten := now.members <> was ->> 'members' OR now.files <> was ->> 'files';
    IF was ? 'restored' THEN
        -- Its files were not yet final. No row takes less than 24 bytes.
        rewritten := now.members <> was ->> 'members' OR bayes.bytes(model.relation) < 24 * model.rows
            OR now.live BETWEEN 1 AND model.rows / 2;
    END IF;
    known := now.tracked AND NOT was ? 'restored';
    IF now.resets <> was ->> 'resets' OR least(inserted, updated, deleted) < 0 THEN
        known := false;
        -- Counters that began again hold only later writes.
        IF least(inserted, updated, deleted) < 0 THEN
            inserted := now.inserted; updated := now.updated; deleted := now.deleted;
            unreported := 0;
        END IF;
    END IF;
    IF pg_current_xact_id_if_assigned() IS NULL
        AND pg_current_snapshot()::text = was ->> 'quiet'
    THEN
        -- No transaction has ended since, so whatever the counters gained was reported late.
        inserted := 0; updated := 0; deleted := 0;
    ELSIF unreported > 0 AND inserted >= unreported THEN
        -- Statistics that were reset before training look the same, but then the table has grown.
        inserted := least(inserted, greatest(
            inserted - unreported,
            model.rows * (bayes.bytes(model.relation)::float8 / nullif((was ->> 'bytes')::bigint, 0) - 1)
        ));
    ELSIF unreported < 0 AND deleted >= -unreported
        AND (was ->> 'live')::bigint = model.rows - unreported
    THEN
        deleted := deleted + unreported;
    END IF;
    added := inserted + updated + coalesce((was ->> 'added')::bigint, 0);
    removed := deleted + updated + coalesce((was ->> 'removed')::bigint, 0);
END
$$;

-- The modelled columns that still have their name, place and type.
CREATE OR REPLACE FUNCTION bayes.intact_columns(model bayes.models) RETURNS text[]
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN ARRAY(
        SELECT a.attname::text FROM pg_attribute a
        WHERE a.attrelid = model.relation::oid AND NOT a.attisdropped
          AND model.footprint -> 'numbers' -> a.attname::text = to_jsonb(a.attnum)
          AND bayes.column_type(a)
              = model.types[array_position(model.columns, a.attname::text COLLATE "default")]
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
