-- Whether a table is still the one that its model was learned from.

-- What holds a table's rows: itself, its partitions and its children.
CREATE OR REPLACE FUNCTION bayes.members(relation regclass) RETURNS TABLE (member oid, remote boolean)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    WITH RECURSIVE tree (member, kind, has_children) AS (
        SELECT oid, relkind, relhassubclass FROM pg_class WHERE oid = relation::oid
        UNION
        SELECT c.oid, c.relkind, c.relhassubclass
        FROM tree JOIN pg_inherits i ON i.inhparent = tree.member JOIN pg_class c ON c.oid = i.inhrelid
        WHERE has_children AND NOT i.inhdetachpending
          AND (c.relpersistence <> 't' OR c.relnamespace = pg_my_temp_schema())
    )
    SELECT member, kind = 'f' FROM tree WHERE kind <> 'p';
END;

-- All that gives a column's values their meaning: type, collation, an enum's labels, and the formula of
-- a virtual column, which can change without a row being written.
-- Its callers pin the search_path: doing so here for each column would take most of a call's checks.
CREATE OR REPLACE FUNCTION bayes.column_type(attribute pg_attribute) RETURNS text
LANGUAGE plpgsql STABLE PARALLEL SAFE AS $$
DECLARE
    declared text := concat_ws(
        ' ',
        format_type(attribute.atttypid, attribute.atttypmod),
        nullif(attribute.attcollation, 0)::regcollation
    );
BEGIN
    IF attribute.attgenerated = 'v' THEN
        declared := declared || (
            SELECT ' ' || pg_get_expr(adbin, adrelid) FROM pg_attrdef
            WHERE adrelid = attribute.attrelid AND adnum = attribute.attnum
        );
    END IF;
    IF attribute.atttypid < 16384 THEN
        RETURN declared;
    END IF;
    RETURN declared || coalesce((
        WITH RECURSIVE bases (type) AS (
            SELECT attribute.atttypid
            UNION
            SELECT t.typbasetype FROM bases JOIN pg_type t ON t.oid = bases.type
        )
        SELECT ' ' || encode(sha256(textsend(array_agg(enumlabel ORDER BY enumsortorder)::text)), 'hex')
        FROM bases JOIN pg_enum ON enumtypid = bases.type
    ), '');
END
$$;

-- A number that changes when a foreign table is pointed elsewhere.
CREATE OR REPLACE FUNCTION bayes.source(member oid) RETURNS oid LANGUAGE sql STABLE
RETURN (SELECT hashtext(concat(ftserver, ftoptions))::oid FROM pg_foreign_table WHERE ftrelid = member);

-- What the statistics say of each member's writes, with this connection's own that they still lack.
-- `file` changes with TRUNCATE, a rewrite or a refresh.
CREATE OR REPLACE FUNCTION bayes.counters(relation regclass) RETURNS TABLE (
    member oid, remote boolean, file oid, inserted bigint, updated bigint, deleted bigint, live bigint
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none
SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT m, r,
        CASE WHEN r THEN bayes.source(m) ELSE pg_relation_filenode(m) END,
        pg_stat_get_tuples_inserted(m) + pg_stat_get_xact_tuples_inserted(m),
        pg_stat_get_tuples_updated(m) + pg_stat_get_xact_tuples_updated(m),
        pg_stat_get_tuples_deleted(m) + pg_stat_get_xact_tuples_deleted(m),
        pg_stat_get_live_tuples(m)
    FROM bayes.members(relation) AS members (m, r);
END
$$;

-- When the statistics began. A crash resets them all, and the background writer's record when.
CREATE OR REPLACE FUNCTION bayes.resets() RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none AS $$
BEGIN
    RETURN concat(
        extract(epoch FROM pg_stat_get_bgwriter_stat_reset_time()), ' ',
        extract(epoch FROM pg_stat_get_db_stat_reset_time(
            (SELECT oid FROM pg_database WHERE datname = current_database())
        ))
    );
END
$$;

-- Training adds to each member the `rows` that it read, and the place of the `last`. A refresh adds
-- how many of those rows it has `taken` in since.
CREATE OR REPLACE FUNCTION bayes.footprint(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'members', (
        SELECT coalesce(jsonb_object_agg(
            member, to_jsonb(c) - 'member' || jsonb_build_object(
                'bytes', pg_relation_size(member),
                'analyzed', (SELECT reltuples::bigint FROM pg_class WHERE oid = member)
            )
        ), '{}')
        FROM bayes.counters(relation) c
    ),
    'resets', bayes.resets(),
    'identity', bayes.identity(relation),
    'numbers', (
        SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute
        WHERE attrelid = relation::oid AND attnum > 0 AND NOT attisdropped
    )
);

-- A generous guess at the rows of a member that no model has read. Its statistics may be missing.
CREATE OR REPLACE FUNCTION bayes.rows_at_most(member oid) RETURNS bigint LANGUAGE sql STABLE
RETURN (
    SELECT pg_relation_size(oid) * CASE
        WHEN reltuples > 0 AND relpages > 0
        THEN 1.1 * reltuples / relpages / current_setting('block_size')::int
        ELSE 1 / 28.0
    END
    FROM pg_class WHERE oid = member
);

-- The rows that a member has gained and lost, from what it `was` and how far its counters have moved.
CREATE OR REPLACE FUNCTION bayes.member_changes(
    member oid, was jsonb, inserted bigint, updated bigint, deleted bigint, known boolean,
    OUT added bigint, OUT removed bigint
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    rows bigint := was ->> 'rows';
    taken bigint := coalesce(was ->> 'taken', '0');
    -- Rows that training read, less those that the statistics showed. Connections report late.
    unreported bigint := rows - taken - (was ->> 'inserted')::bigint + (was ->> 'deleted')::bigint;
    grown bigint := rows * (pg_relation_size(member)::float8 / nullif((was ->> 'bytes')::bigint, 0) - 1);
    counted bigint;
BEGIN
    -- What ANALYZE or VACUUM has found since outlives the counters, and reaches a standby.
    IF NOT known THEN
        SELECT reltuples::bigint - rows INTO counted FROM pg_class
        WHERE oid = member AND reltuples >= 0 AND abs(reltuples - rows) > rows / 50
          AND reltuples::bigint IS DISTINCT FROM (was -> 'analyzed')::bigint;
    END IF;
    inserted := inserted - taken;
    IF unreported > 0 AND inserted >= unreported THEN
        -- Statistics that were reset before training look the same, but then the file has grown.
        inserted := least(inserted, greatest(inserted - unreported, grown));
    ELSIF unreported < 0 AND deleted >= -unreported
        AND (was ->> 'live')::bigint = rows - taken - unreported
    THEN
        deleted := deleted + unreported;
    END IF;
    added := greatest(inserted + updated, 0, counted, CASE WHEN NOT known THEN grown END);
    removed := greatest(deleted + updated, -counted);
END
$$;

-- How many rows a table has gained and lost since its model read it. An update is both, and a
-- partition comes or goes with all of its rows, which are `moved`. Unless `known`, there may be more,
-- and if `unseen`, even of the caller's. If it is `rewritten`, nothing of the model holds.
CREATE OR REPLACE FUNCTION bayes.changes(
    model bayes.models, OUT added bigint, OUT removed bigint, OUT known boolean, OUT rewritten boolean,
    OUT moved bigint, OUT unseen boolean
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    members jsonb := CASE WHEN NOT bayes.predates(model) THEN model.footprint -> 'members' END;
    trusted boolean := current_setting('track_counts')::boolean AND NOT pg_is_in_recovery()
        AND bayes.resets() = model.footprint ->> 'resets';
    -- If no transaction has ended since, whatever the counters gained was reported late.
    quiet boolean := pg_current_xact_id_if_assigned() IS NULL
        AND pg_current_snapshot()::text = model.footprint ->> 'quiet';
    lost bigint := model.rows;
    now record;
    was jsonb;
    own record;
BEGIN
    added := coalesce(model.footprint ->> 'added', '0');
    removed := coalesce(model.footprint ->> 'removed', '0');
    known := trusted;
    moved := 0;
    unseen := NOT current_setting('track_counts')::boolean;
    FOR now IN SELECT * FROM bayes.counters(model.relation) LOOP
        was := members -> now.member::text;
        IF now.remote OR unseen THEN
            known := false;
            unseen := true;
            -- Nothing tells how much the caller's open transaction wrote, or a new foreign table holds.
            IF now.remote AND (was IS NULL OR was ->> 'file' <> now.file::text) OR EXISTS (
                SELECT FROM pg_locks
                WHERE relation = now.member AND pid = pg_backend_pid() AND mode = 'RowExclusiveLock'
            ) THEN
                added := added + greatest(model.rows, 1);
                CONTINUE;
            ELSIF now.remote THEN
                lost := lost - (was -> 'rows')::bigint;
                CONTINUE;
            END IF;
        END IF;
        IF was IS NULL OR was ->> 'file' <> now.file::text OR NOT trusted AND (
            -- A crash empties an unlogged table, and a restore may leave rows out. None is under 24 bytes.
            pg_relation_size(now.member) < 24 * (was -> 'rows')::bigint
            OR NOT was ? 'file' AND now.live BETWEEN 1 AND (was -> 'rows')::bigint / 2
        ) THEN
            added := added + bayes.rows_at_most(now.member);
            moved := moved + bayes.rows_at_most(now.member);
            CONTINUE;
        END IF;
        lost := lost - (was -> 'rows')::bigint;
        CONTINUE WHEN quiet OR trusted AND now.inserted = (was -> 'inserted')::bigint
            AND now.updated = (was -> 'updated')::bigint AND now.deleted = (was -> 'deleted')::bigint;
        IF now.inserted < (was -> 'inserted')::bigint OR now.updated < (was -> 'updated')::bigint
            OR now.deleted < (was -> 'deleted')::bigint
        THEN
            -- Counters that began again hold only later writes.
            known := false;
            was := was || jsonb_build_object('inserted', was -> 'rows', 'deleted', 0, 'taken', 0);
            own := bayes.member_changes(now.member, was, now.inserted, now.updated, now.deleted, false);
        ELSE
            own := bayes.member_changes(
                now.member, was, now.inserted - (was -> 'inserted')::bigint,
                now.updated - (was -> 'updated')::bigint, now.deleted - (was -> 'deleted')::bigint, trusted
            );
        END IF;
        added := added + own.added;
        removed := removed + own.removed;
    END LOOP;
    removed := removed + lost;
    moved := moved + lost;
    rewritten := lost > 0 AND lost = model.rows;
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
