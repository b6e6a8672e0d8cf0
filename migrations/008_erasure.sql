-- A role with BYPASSRLS passes every policy, so what may hold a table's values is granted to nobody.
-- Views take these names. Row-level security stays on, with no policy, against pg_read_all_data.
ALTER TABLE bayes.tensors RENAME TO stored_tensors;
ALTER TABLE bayes.previous RENAME TO stored_previous;
ALTER TABLE bayes.links RENAME TO stored_links;
ALTER TABLE bayes.samples RENAME TO stored_samples;
ALTER TABLE bayes.runs RENAME TO stored_runs;
ALTER TABLE bayes.program_tensors RENAME TO stored_program_tensors;
REVOKE ALL ON bayes.stored_tensors, bayes.stored_previous, bayes.stored_links, bayes.stored_samples,
    bayes.stored_runs, bayes.stored_program_tensors FROM PUBLIC;

-- ANALYZE would keep copies of short values in pg_statistic, which no erasure reaches.
DO $$
DECLARE
    secret record;
BEGIN
    FOR secret IN VALUES
        ('tensors', 'data', 'bytea', 'EXTERNAL'), ('previous', 'tensors', 'bytea[]', 'EXTERNAL'),
        ('samples', 'data', 'bytea', 'EXTERNAL'), ('links', 'counts', 'bytea', 'EXTENDED'),
        ('runs', 'failure', 'text', 'EXTENDED'), ('program_tensors', 'data', 'bytea', 'EXTERNAL')
    LOOP
        BEGIN
            -- The same type again: this rewrites nothing, and removes the statistics so far.
            EXECUTE pg_catalog.format(
                'ALTER TABLE bayes.stored_%s ALTER %s TYPE %s', secret.column1, secret.column2, secret.column3
            );
        EXCEPTION WHEN feature_not_supported THEN
            NULL;  -- a user's view rests on the column
        END;
        EXECUTE pg_catalog.format(
            'ALTER TABLE bayes.stored_%s ALTER %2$s SET STATISTICS 0, ALTER %2$s SET STORAGE %3$s',
            secret.column1, secret.column2, secret.column4
        );
    END LOOP;
END
$$;

-- Who else may read a table's model in a client-only install. Like any grant, that is no secret.
CREATE TABLE bayes.shares (
    relation regclass,
    -- Role 0 is PUBLIC.
    role regrole,
    -- An OID can pass to another role or table, so each comes with what tells them apart.
    role_name text NOT NULL,
    identity jsonb NOT NULL,
    PRIMARY KEY (relation, role)
);
GRANT SELECT, INSERT, DELETE ON bayes.shares TO PUBLIC;
