-- What has happened to a table's rows since its model read them. Training counted the rows of each few
-- pages. Pages that the visibility map does not vouch for are counted again: the old rows that they lack
-- are gone, and the others are new. docs/architecture.md has the reasoning.

-- Some pages of a member, as ranges to count, each with the rows that training found there. Past the
-- `most` ranges, some are left out, and each of the others has the `weight` of several.
CREATE OR REPLACE FUNCTION bayes.ranges(pages int8multirange, was jsonb, counts bytea, most integer)
RETURNS jsonb LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
DECLARE
    width bigint := greatest((was ->> 'width')::bigint, 1);
    trained bigint := coalesce(was ->> 'pages', '0');
    zones bigint := (trained + width - 1) / width;
    first integer := was ->> 'first';
    digits integer := was ->> 'digits';
    block bigint := greatest(least(32, upper(pages) / 64) / width, 1);
BEGIN
    RETURN (
        SELECT jsonb_agg(jsonb_build_object(
            'low', low * width, 'high', least(high * width, 4294967295), 'weight', stride,
            'expected', CASE WHEN low >= zones THEN 0 WHEN first IS NULL THEN (was ->> 'rows')::bigint ELSE (
                SELECT sum(get_byte(counts, first + n)::bigint << 8 * (n % digits))
                FROM generate_series(low::integer * digits, least(high, zones)::integer * digits - 1) AS n
            ) END
        ))
        FROM (
            SELECT *, row_number() OVER (PARTITION BY low >= zones ORDER BY low) - 1 AS place,
                coalesce((count(*) OVER (PARTITION BY low >= zones) + most - 1) / most, 1) AS stride
            FROM (
                SELECT greatest(lower(run), n * block) AS low, least(upper(run), (n + 1) * block) AS high
                FROM unnest((
                    SELECT range_agg(int8range(lower(run) / width, (upper(run) + width - 1) / width))
                    FROM unnest(pages) AS run
                )) AS run, generate_series(lower(run) / block, (upper(run) - 1) / block) AS n
            ) AS cut
        ) AS numbered
        WHERE place % stride = stride / 2
    );
END
$$;

-- For a role that may not count some ranges, the most that can have gone from them and come to them.
CREATE OR REPLACE FUNCTION bayes.worst_changes(member oid, ranges jsonb, is_new text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET jit = off AS $$
DECLARE
    changed jsonb;
BEGIN
    EXECUTE format(
        $query$
        SELECT jsonb_agg(jsonb_build_object(
            'low', low, 'high', high, 'hash', 0, 'places', NULL,
            'gone', weight * (expected - old), 'added', weight * new
        ))
        FROM jsonb_to_recordset($1) AS r (low bigint, high bigint, expected bigint, weight bigint), LATERAL (
            SELECT count(*) FILTER (WHERE there AND NOT (%1$s)) AS old,
                count(*) FILTER (WHERE NOT aborted AND %1$s) AS new
            FROM generate_series(low, least(high, $3) - 1) AS page, bayes.row_headers($2, page)
        ) AS counted
        WHERE new > 0 OR old <> expected
        $query$,
        is_new
    ) INTO changed USING ranges, member, bayes.pages(member);
    RETURN coalesce(changed, '[]');
END
$$;

-- Whether this transaction may have written to a foreign table, which leaves no other trace here.
CREATE OR REPLACE FUNCTION bayes.is_writing(member oid) RETURNS boolean LANGUAGE sql
RETURN EXISTS (SELECT FROM pg_locks WHERE relation = member AND pid = pg_backend_pid() AND mode = 'RowExclusiveLock');

-- What bayes.changes() has to count, and what `since` still tells of the rest. The map and the counts
-- need other rights than the caller's. No table is queried with those, as planning can run its owner's code.
-- For a `barred` caller this goes by the rows' headers, which is slow, and so only for some pages.
CREATE OR REPLACE FUNCTION bayes.suspects(relation regclass, since jsonb, most integer, barred boolean)
RETURNS jsonb
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp
SET plan_cache_mode = force_generic_plan SET jit = off AS $$
#variable_conflict use_variable
DECLARE
    model bayes.models := (SELECT m FROM bayes.models m WHERE m.relation = relation);
    trained jsonb := coalesce(CASE WHEN NOT bayes.predates(model) THEN model.footprint -> 'members' END, '{}');
    holder record;
    members jsonb[] := '{}';
    kept text[] := '{}';
    doubt text;
    counts bytea;
    was jsonb;
    before jsonb;
    map record;
    extent bigint;
    pages int8multirange;
    standing jsonb;
    suspects jsonb;
    affordable bigint := 4096;
BEGIN
    since := CASE WHEN since @> jsonb_build_object('training', model.training, 'barred', barred)
        THEN since -> 'members' END;
    since := (SELECT jsonb_object_agg(own ->> 'member', own) FROM jsonb_array_elements(since) AS own);
    FOR holder IN
        SELECT member, remote, bayes.file(member)::text AS file, count(*) OVER () AS count FROM bayes.members(relation)
    LOOP
        was := trained -> holder.member::text;
        IF was ->> 'file' <> holder.file THEN
            was := NULL;
        ELSIF was IS NOT NULL THEN
            kept := kept || holder.member::text;
        END IF;
        IF holder.remote THEN
            doubt := CASE WHEN doubt = 'untraced' OR was IS NULL OR bayes.is_writing(holder.member)
                THEN 'untraced' ELSE 'remote' END;
            CONTINUE;
        ELSIF NOT was ?| '{file, checksum}' THEN
            doubt := coalesce(doubt, 'restored');
        END IF;
        before := CASE WHEN since #>> ARRAY[holder.member::text, 'file'] = holder.file
            THEN since -> holder.member::text ELSE was END;
        map := bayes.visibility_map(holder.member);
        extent := greatest(bayes.pages(holder.member), (before ->> 'pages')::bigint, (was ->> 'pages')::bigint);
        pages := bayes.unvouched(
            extent, map.marks, map.bits, ARRAY(SELECT jsonb_array_elements_text(nullif(before -> 'marks', 'null')))
        );
        IF NOT was ? 'file' THEN  -- a restored member is known only as a whole
            was := was || '{"pages": 4294967295, "width": 4294967295}';
            pages := CASE WHEN isempty(pages) AND extent > 0 THEN pages ELSE '{[0, 1)}' END;
        END IF;
        CONTINUE WHEN isempty(pages) AND NOT coalesce(before ? 'ranges', false);
        -- A range that was counted before stands, or else is counted again as a whole.
        SELECT jsonb_agg(own) FILTER (WHERE NOT run && pages),
            pages + coalesce(range_agg(run) FILTER (WHERE run && pages), '{}')
        INTO standing, pages
        FROM jsonb_array_elements(before -> 'ranges') AS own,
            int8range((own ->> 'low')::bigint, (own ->> 'high')::bigint) AS run;
        IF counts IS NULL AND was ? 'first' AND NOT isempty(pages) THEN
            counts := (SELECT data || '' FROM bayes.stored_tensors t WHERE t.relation = relation AND name = 'pages');
        END IF;
        suspects := CASE WHEN NOT isempty(pages) THEN bayes.ranges(
            pages, was, counts, CASE WHEN most IS NOT NULL THEN greatest(most / holder.count, 16)::integer END
        ) END;
        IF barred AND suspects IS NOT NULL AND map.marks IS NOT NULL THEN
            affordable := affordable - (SELECT sum(high - low) FROM jsonb_to_recordset(suspects) AS r (low bigint, high bigint));
            IF affordable >= 0 THEN
                standing := coalesce(standing, '[]') || bayes.worst_changes(
                    holder.member, suspects, CASE WHEN was IS NULL THEN 'true' ELSE bayes.is_new(model.footprint) END
                );
                suspects := NULL;
            END IF;
        END IF;
        members := members || jsonb_build_object(
            'member', holder.member::text, 'file', holder.file, 'pages', extent, 'marks', map.marks,
            'fresh', was IS NULL, 'restored', NOT was ? 'file', 'checksum', was -> 'checksum',
            'ranges', coalesce(standing, '[]'),
            'suspects', suspects
        );
    END LOOP;
    RETURN jsonb_build_object(
        'training', model.training, 'rows', model.rows, 'barred', barred, 'members', members,
        -- A row's age tells of 2^31 transactions at most.
        'doubt', CASE WHEN pg_snapshot_xmax(pg_current_snapshot())::text::numeric
            - (model.footprint ->> 'horizon')::numeric BETWEEN 0 AND 2e9 AND trained <> '{}' OR model.rows = 0
            THEN doubt ELSE 'untraced' END,
        'is_new', bayes.is_new(model.footprint), 'restored', model.footprint ? 'restored',
        'row_hash', CASE WHEN model.footprint ? 'restored' THEN bayes.row_hash(model) END,
        'unread', coalesce(model.footprint -> 'added', '0'),
        'lost', (SELECT coalesce(jsonb_object_agg(key, value -> 'rows'), '{}') FROM jsonb_each(trained - kept))
            || jsonb_build_object('', coalesce(model.footprint -> 'removed', '0'))
    );
END
$$;

-- Counts some ranges of a member's pages, and gives those that have changed.
CREATE OR REPLACE FUNCTION bayes.recount(member jsonb, source text, is_new text, row_hash text) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp
SET enable_tidscan = on SET enable_seqscan = off SET jit = off AS $$
DECLARE
    altered text := 'false';
    changed jsonb;
BEGIN
    IF member -> 'restored' = 'true' THEN
        is_new := 'false';
        altered := 'count(*) <> bayes_range.expected' || CASE WHEN member ->> 'checksum' IS NULL THEN ''
            ELSE format(' OR coalesce(sum(%s), 0) <> %L', row_hash, member ->> 'checksum') END;
    END IF;
    -- Where new rows are few, their places are quicker to read than their pages.
    EXECUTE format(
        $query$
        SELECT jsonb_agg(jsonb_build_object(
            'low', bayes_range.low, 'high', bayes_range.high, 'hash', coalesce(hash, 0),
            'gone', weight * CASE WHEN altered THEN expected ELSE expected - rows + new END,
            'added', weight * CASE WHEN altered THEN rows ELSE new END,
            'places', CASE WHEN new * 8 < rows THEN array_to_string(places, ' ') END
        ))
        FROM jsonb_to_recordset($1) AS bayes_range (low bigint, high bigint, expected bigint, weight bigint),
        LATERAL (
            SELECT *, coalesce(cardinality(places), 0) AS new FROM (
                SELECT count(*) AS rows, %3$s AS altered, array_agg(ctid) FILTER (WHERE %2$s) AS places,
                    sum(bayes.version_hash(ctid, xmin)) FILTER (WHERE %2$s) AS hash
                FROM %1$s AND %4$L AND ctid >= format('(%%s,0)', bayes_range.low)::tid
                    AND ctid < format('(%%s,0)', bayes_range.high)::tid
            ) AS own
        ) AS counted
        WHERE altered OR new > 0 OR rows <> expected
        $query$,
        source, is_new, altered,
        bayes.pages((member ->> 'member')::oid) > 0  -- a materialized view may not be populated
    ) INTO changed USING member -> 'suspects';
    RETURN coalesce(changed, '[]');
END
$$;

-- A table's changes, as store/changes.py describes them. What this gave before, if it had no `most` and
-- no doubt, can be passed as `since`, and saves counting. With `most`, some ranges stand for all.
CREATE OR REPLACE FUNCTION bayes.changes(relation regclass, since jsonb, most integer) RETURNS jsonb
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    barred boolean := bayes.member_source(relation, relation) IS NULL;
    changes jsonb := bayes.suspects(relation, since, most, barred);
    elsewhere boolean := bayes.keeper(relation) IS NOT NULL;
    doubt text := changes ->> 'doubt';
    members jsonb[] := '{}';
    member jsonb;
    source text;
    is_new text;
    lost numeric := (SELECT sum(value::numeric) FROM jsonb_each_text(changes -> 'lost'));
    added numeric;
    removed numeric;
    surplus boolean;
BEGIN
    IF elsewhere AND doubt IS DISTINCT FROM 'untraced' THEN
        doubt := 'remote';
    END IF;
    FOR member IN SELECT jsonb_array_elements(changes -> 'members') WHERE NOT elsewhere LOOP
        source := CASE WHEN NOT barred THEN bayes.member_source(relation, (member ->> 'member')::oid) END;
        is_new := CASE WHEN member -> 'fresh' = 'true' THEN 'true' ELSE changes ->> 'is_new' END;
        IF member -> 'suspects' = 'null' THEN
            NULL;
        ELSIF source IS NULL OR member -> 'restored' = 'true' AND NOT has_table_privilege(relation::oid, 'SELECT') THEN
            doubt := 'barred';
        ELSE
            member := jsonb_set(
                member, '{ranges}', (member -> 'ranges') || bayes.recount(member, source, is_new, changes ->> 'row_hash')
            );
        END IF;
        members := members || (member - 'suspects' || jsonb_build_object(
            'source', CASE WHEN member -> 'restored' IS DISTINCT FROM 'true' THEN source || ' AND ' || is_new END
        ));
    END LOOP;
    SELECT coalesce(sum(r.added), 0) + (changes -> 'unread')::numeric, coalesce(sum(gone), 0) + lost, min(gone) < 0
    INTO added, removed, surplus
    FROM unnest(members) AS own, jsonb_to_recordset(own -> 'ranges') AS r (added bigint, gone bigint);
    RETURN changes - 'row_hash' || jsonb_build_object(
        'members', members, 'added', added, 'removed', removed,
        'snapshot', CASE WHEN pg_current_xact_id_if_assigned() IS NULL THEN pg_current_snapshot()::text END,
        'doubt', CASE WHEN surplus THEN 'untraced' ELSE doubt END,
        'rewritten', lost > 0 AND lost >= (changes -> 'rows')::numeric,
        'share', greatest(added, removed) / greatest((changes -> 'rows')::numeric, 1)
    );
END
$$;

-- The same for the views and the scheduler, in a bounded time. It is exact up to 512 ranges.
CREATE OR REPLACE FUNCTION bayes.rough_changes(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN bayes.changes(relation, NULL, 512);

-- What a connection goes by, in query/changes/tracker.py, to tell whether to look at a table again. The
-- `writes` are those that the statistics show, as they do at once for the connection's own.
CREATE OR REPLACE FUNCTION bayes.moment(
    relation regclass, OUT snapshot text, OUT files text, OUT writes bigint, OUT writing boolean,
    OUT began text, OUT elapsed float8
)
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET stats_fetch_consistency = none
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now pg_snapshot := pg_current_snapshot();
    start timestamptz := CASE current_setting('transaction_isolation')
        WHEN 'read committed' THEN statement_timestamp() ELSE transaction_timestamp() END;
BEGIN
    -- A standby's snapshot does not list the transactions that are running.
    IF pg_snapshot_xmin(now) = pg_snapshot_xmax(now) OR NOT pg_is_in_recovery() THEN
        snapshot := now;
    END IF;
    writing := pg_current_xact_id_if_assigned() IS NOT NULL;
    began := extract(epoch FROM start);
    elapsed := greatest(date_part('epoch', clock_timestamp() - start), 0);
    SELECT concat(
            sum(hashoid(CASE WHEN remote THEN bayes.file(m) ELSE pg_relation_filenode(m) END)), ' ',
            bool_or(CASE WHEN remote THEN bayes.is_writing(m) END),
            has_column_privilege(relation::oid, 'xmin', 'SELECT')
        ),
        CASE WHEN current_setting('track_counts')::boolean THEN coalesce(sum(
            pg_stat_get_tuples_inserted(m) + pg_stat_get_xact_tuples_inserted(m)
            + pg_stat_get_tuples_updated(m) + pg_stat_get_xact_tuples_updated(m)
            + pg_stat_get_tuples_deleted(m) + pg_stat_get_xact_tuples_deleted(m)
        ), 0) END
    INTO files, writes FROM bayes.members(relation) AS members (m, remote);
END
$$;
