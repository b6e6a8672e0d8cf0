-- What identifies a table as training read it. 06_changes.sql compares that with the table now.

-- What holds a table's rows: itself, its partitions and its children. The rows of a `remote` one lie
-- in no pages that we understand, so only a plain query reads them.
CREATE OR REPLACE FUNCTION bayes.members(relation regclass) RETURNS TABLE (member oid, remote boolean)
LANGUAGE sql STABLE PARALLEL SAFE ROWS 1
BEGIN ATOMIC
    WITH RECURSIVE tree (member, kind, method, has_children) AS (
        SELECT oid, relkind, relam, relhassubclass FROM pg_class WHERE oid = relation::oid
        UNION
        SELECT c.oid, c.relkind, c.relam, c.relhassubclass
        FROM tree JOIN pg_inherits i ON i.inhparent = tree.member JOIN pg_class c ON c.oid = i.inhrelid
        WHERE has_children AND NOT i.inhdetachpending
          AND (c.relpersistence <> 't' OR c.relnamespace = pg_my_temp_schema())
    )
    SELECT member, method <> 2 FROM tree WHERE kind <> 'p';  -- 2 is the heap
END;

-- How the calling role may read a member with its system columns, by itself or through the table, if
-- at all: what follows FROM, up to a WHERE that more conditions may join.
CREATE OR REPLACE FUNCTION bayes.member_source(relation regclass, member oid) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    placed boolean := has_column_privilege(relation::oid, 'tableoid', 'SELECT')
        AND has_column_privilege(relation::oid, 'ctid', 'SELECT') AND has_column_privilege(relation::oid, 'xmin', 'SELECT');
BEGIN
    RETURN CASE
        WHEN CASE WHEN member = relation::oid THEN placed ELSE has_table_privilege(member, 'SELECT') END
            AND bayes.may_count(member)
        THEN format('ONLY %s WHERE true', member::regclass)
        WHEN placed AND bayes.may_count(relation)
        THEN format('%s WHERE tableoid OPERATOR(pg_catalog.=) %L', relation, member)
    END;
END
$$;

-- The extension that may keep a table's rows where neither its pages nor its members show them.
CREATE OR REPLACE FUNCTION bayes.keeper(relation regclass) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'citus') THEN
        IF EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = relation) THEN
            RETURN 'Citus';
        END IF;
    END IF;
    IF EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb') THEN
        IF EXISTS (
            SELECT FROM timescaledb_information.hypertables
            WHERE compression_enabled AND format('%I.%I', hypertable_schema, hypertable_name) = relation::text
        ) THEN
            RETURN 'TimescaleDB';
        END IF;
    END IF;
    RETURN NULL;
END
$$;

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

-- A number that changes with TRUNCATE, a rewrite or a refresh, or when a foreign table is pointed elsewhere.
CREATE OR REPLACE FUNCTION bayes.file(member oid) RETURNS oid LANGUAGE sql STABLE
RETURN coalesce(
    pg_relation_filenode(member),
    (SELECT hashtext(concat(ftserver, ftoptions))::oid FROM pg_foreign_table WHERE ftrelid = member)
);

CREATE OR REPLACE FUNCTION bayes.pages(member oid) RETURNS bigint LANGUAGE sql
RETURN pg_relation_size(member) / current_setting('block_size')::int;

-- A member's visibility map: two `bits` a page, of which a write clears the first, and for each of the
-- map's own pages the LSN of the last VACUUM that set any. It takes a superuser to read, so this gives
-- NULL until extension/27_visibility.sql replaces it.
CREATE OR REPLACE FUNCTION bayes.visibility_map(member oid, OUT marks text[], OUT bits bytea)
LANGUAGE plpgsql STABLE AS 'BEGIN END';

-- Likewise the headers of a page's rows: who wrote each, and whether it is surely there, or surely never was.
CREATE OR REPLACE FUNCTION bayes.row_headers(member oid, page bigint)
RETURNS TABLE (xmin xid, there boolean, aborted boolean) LANGUAGE plpgsql STABLE AS 'BEGIN END';

-- Of so many pages, those that a map does not show to be as they were when it had the marks `before`.
CREATE OR REPLACE FUNCTION bayes.unvouched(pages bigint, marks text[], bits bytea, before text[])
RETURNS int8multirange LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    visible CONSTANT bytea := '\xff5557755d5f777d7fd5d7dddff5f7fd';
    mapped bigint := least(pages, 4 * coalesce(length(bits), 0));
    covered bigint := 4 * length(bits) / nullif(cardinality(marks), 0);
    first integer := length(bits) - length(ltrim(bits, visible));
BEGIN
    RETURN multirange(int8range(0, pages)) * (
        SELECT range_agg(part) FROM (
            SELECT int8range(mapped, pages)
            UNION ALL
            SELECT int8range((n - 1) * covered, n * covered) FROM generate_subscripts(marks, 1) AS n
            WHERE marks[n] IS DISTINCT FROM before[n]
            UNION ALL
            SELECT int8range(page, page + step)
            FROM (
                SELECT 32 * n::bigint AS low, word, CASE WHEN word = '\x0000000000000000' THEN 32 ELSE 1 END AS step
                FROM generate_series(first / 8, (mapped::integer - 1) / 32) AS n, substr(bits, 8 * n + 1, 8) AS word
                WHERE ltrim(word, visible) <> '' OFFSET 0
            ) AS words, generate_series(low, low + 31, step) AS page
            WHERE get_bit(word, 2 * (page - low)) = 0
        ) AS parts (part)
    );
END
$$;

-- The map's marks, and whether a VACUUM could make it vouch for more.
CREATE OR REPLACE FUNCTION bayes.map_marks(member oid, OUT marks text[], OUT partial boolean)
LANGUAGE sql STABLE SECURITY DEFINER
BEGIN ATOMIC
    SELECT m.marks, m.marks IS NOT NULL
        AND NOT isempty(bayes.unvouched(bayes.pages(member), m.marks, m.bits, m.marks))
    FROM bayes.visibility_map(member) AS m;
END;

-- Training adds to each member the `rows` that it read, and where its pages' counts lie: see learn/page_counts.py.
-- No transaction before the `horizon` was still running. Training lists the later ones that it has `seen`.
CREATE OR REPLACE FUNCTION bayes.footprint(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN jsonb_build_object(
    'members', (
        SELECT coalesce(jsonb_object_agg(member, jsonb_build_object(
            'file', bayes.file(member), 'pages', bayes.pages(member), 'marks', (bayes.map_marks(member)).marks
        )), '{}')
        FROM bayes.members(relation)
    ),
    'horizon', pg_snapshot_xmin(pg_current_snapshot())::text,
    'identity', bayes.identity(relation),
    'numbers', (
        SELECT jsonb_object_agg(attname, attnum) FROM pg_attribute
        WHERE attrelid = relation::oid AND attnum > 0 AND NOT attisdropped
    )
);

-- SQL for whether a row was written after a footprint was taken. Where the numbers of transactions
-- have wrapped around, an old row can pass for one that was updated, but never a new row for an old.
CREATE OR REPLACE FUNCTION bayes.is_new(footprint jsonb) RETURNS text LANGUAGE sql STABLE
RETURN format(
    'pg_catalog.age(xmin) OPERATOR(pg_catalog.<=) (SELECT pg_catalog.age(%L::pg_catalog.xid8::pg_catalog.xid))'
    ' AND pg_catalog.age(xmin) OPERATOR(pg_catalog.>=) (SELECT CASE'
    ' WHEN pg_catalog.pg_current_xact_id_if_assigned() IS NULL'
    ' THEN pg_catalog.age(pg_catalog.pg_snapshot_xmax(pg_catalog.pg_current_snapshot())::pg_catalog.xid)'
    ' ELSE ''-2147483648'' END) AND NOT xmin OPERATOR(pg_catalog.=) ANY (%L::pg_catalog.xid[])',
    footprint ->> 'horizon', coalesce(footprint ->> 'seen', '{}')
);

-- Summed over some rows, this tells whether they are still the same ones.
CREATE OR REPLACE FUNCTION bayes.version_hash(place tid, writer xid) RETURNS bigint LANGUAGE sql STABLE
RETURN hashtid(place) # ((age('3'::xid)::bigint - age(writer)) & 4294967295);

-- SQL for a hash of the modelled columns of a row, which is the same after a restore.
CREATE OR REPLACE FUNCTION bayes.row_hash(model bayes.models) RETURNS text LANGUAGE sql STABLE
RETURN (
    SELECT format('hash_record_extended(ROW(%s), 0)', coalesce(string_agg(
        quote_ident(attname) || CASE WHEN typcategory IN ('E', 'S') THEN '::text COLLATE "C"' ELSE '' END,
        ', ' ORDER BY place
    ), '0'))
    FROM unnest(model.columns) WITH ORDINALITY AS modelled (name, place)
    JOIN pg_attribute ON attrelid = model.relation::oid AND NOT attisdropped
        AND to_jsonb(attnum) = model.footprint -> 'numbers' -> name
    JOIN pg_type t ON t.oid = atttypid
);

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
