-- A footprint no longer has the statistics' counters. Each member's rows are counted again instead: here
-- as one zone, which ends at the last row that was read. A refresh may have missed new rows, and rows
-- that have gone could hide that, so after both there is no horizon, and the model is due.
WITH stored (present, relation, footprint) AS (
    SELECT true, relation, footprint FROM bayes.models
    UNION ALL
    SELECT false, relation, model -> 'footprint' FROM bayes.previous
), migrated AS (
    SELECT present, relation, footprint - '{resets, quiet, snapshot}'::text[] || CASE
        WHEN footprint ->> 'resets' = 'restored' THEN pg_catalog.jsonb_build_object(
            'restored', true, 'horizon', pg_catalog.pg_snapshot_xmin(pg_catalog.pg_current_snapshot())::text
        )
        WHEN footprint ? 'learned' AND lost_rows THEN '{}'
        ELSE pg_catalog.jsonb_build_object('horizon', pg_catalog.split_part(footprint ->> 'snapshot', ':', 1))
    END || pg_catalog.jsonb_build_object('members', coalesce(members, '{}')) AS footprint
    FROM stored, LATERAL (
        SELECT pg_catalog.jsonb_object_agg(key, pg_catalog.jsonb_strip_nulls(pg_catalog.jsonb_build_object(
                'file', value -> 'file', 'rows', value -> 'rows', 'pages', pages, 'width', pages
            ))) AS members,
            pg_catalog.bool_or(
                pg_catalog.pg_stat_get_tuples_updated(key::oid) <> (value ->> 'updated')::bigint
                OR pg_catalog.pg_stat_get_tuples_deleted(key::oid) <> (value ->> 'deleted')::bigint
            ) AS lost_rows
        FROM pg_catalog.jsonb_each(
            CASE pg_catalog.jsonb_typeof(footprint -> 'members') WHEN 'object' THEN footprint -> 'members' END
        ),
            LATERAL (SELECT (value #>> '{last,0}')::bigint + 1 AS pages) AS last
    ) AS own
), previous AS (
    UPDATE bayes.previous p SET model = pg_catalog.jsonb_set(model, '{footprint}', m.footprint)
    FROM migrated m WHERE NOT present AND m.relation = p.relation AND m.footprint IS NOT NULL
)
UPDATE bayes.models p SET footprint = m.footprint FROM migrated m WHERE present AND m.relation = p.relation;
