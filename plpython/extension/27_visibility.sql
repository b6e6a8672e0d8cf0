-- Reads visibility maps and row headers through pageinspect's library, which need not be installed as an
-- extension. It serves only superusers, and so only functions with the rights of pg_bayes's owner.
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

    CREATE OR REPLACE FUNCTION bayes.page_items(
        page bytea, OUT lp smallint, OUT lp_off smallint, OUT lp_flags smallint, OUT lp_len smallint,
        OUT t_xmin xid, OUT t_xmax xid, OUT t_field3 integer, OUT t_ctid tid, OUT t_infomask2 integer,
        OUT t_infomask integer, OUT t_hoff smallint, OUT t_bits text, OUT t_oid oid, OUT t_data bytea
    ) RETURNS SETOF record LANGUAGE c STRICT PARALLEL SAFE AS '$libdir/pageinspect', 'heap_page_items';

    -- The bits are XMIN_COMMITTED, XMIN_INVALID, XMAX_INVALID and XMAX_LOCK_ONLY, of htup_details.h.
    CREATE OR REPLACE FUNCTION bayes.row_headers(member oid, page bigint)
    RETURNS TABLE (xmin xid, there boolean, aborted boolean) LANGUAGE sql STABLE
    BEGIN ATOMIC
        SELECT t_xmin, t_infomask & 256 <> 0 AND t_infomask & (2048 + 128) <> 0, t_infomask & (256 + 512) = 512
        FROM bayes.page_items(bayes.raw_page(member::regclass::text, 'main', page)) WHERE lp_flags = 1;
    END;
EXCEPTION WHEN undefined_file THEN
    RAISE WARNING 'this server lacks pageinspect, so pg_bayes will count whole tables to find their changes'
        USING HINT = 'Install PostgreSQL''s contrib modules before pg_bayes.';
END
$visibility$;
