-- Reads visibility maps through pageinspect's library, which need not be installed as an extension. It
-- serves only superusers, so only the functions that have the rights of pg_bayes's owner get a map.
DO $visibility$
BEGIN
    CREATE OR REPLACE FUNCTION bayes.raw_page(relation text, fork text, page bigint) RETURNS bytea
    LANGUAGE c STRICT PARALLEL SAFE AS '$libdir/pageinspect', 'get_raw_page_fork_1_9';

    -- A VACUUM of an unlogged table leaves no LSN, so its map proves nothing.
    CREATE OR REPLACE FUNCTION bayes.visibility_map(member oid, OUT marks text[], OUT bits bytea)
    LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp SET plan_cache_mode = force_generic_plan AS $$
    BEGIN
        IF (SELECT relpersistence = 'p' AND relam = 2 FROM pg_class WHERE oid = member) THEN
            SELECT coalesce(array_agg(encode(substr(page, 1, 8), 'hex') ORDER BY n), '{}'),
                string_agg(substr(page, 25), '' ORDER BY n)
            INTO marks, bits
            FROM generate_series(0, pg_relation_size(member, 'vm') / current_setting('block_size')::int - 1) AS n,
                bayes.raw_page(member::regclass::text, 'vm', n) AS page;
        END IF;
    END
    $$;
EXCEPTION WHEN undefined_file THEN
    RAISE WARNING 'this server lacks pageinspect, so pg_bayes will count whole tables to find their changes'
        USING HINT = 'Install PostgreSQL''s contrib modules before pg_bayes.';
END
$visibility$;
