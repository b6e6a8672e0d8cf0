-- The stored bytes that the dumping role may read, for bayes.exports().

CREATE OR REPLACE FUNCTION bayes.dumped_tensors(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN (
    SELECT jsonb_object_agg(name, encode(data, 'base64'))
    FROM bayes.tensors t WHERE t.relation = dumped_tensors.relation
);

CREATE OR REPLACE FUNCTION bayes.dumped_program(program text) RETURNS jsonb LANGUAGE sql STABLE
RETURN (
    SELECT jsonb_object_agg(name, encode(data, 'base64'))
    FROM bayes.program_tensors t WHERE t.program = dumped_program.program
);

CREATE OR REPLACE FUNCTION bayes.dumped_joins() RETURNS SETOF bayes.backup LANGUAGE sql STABLE
BEGIN ATOMIC
    SELECT 'link' AS kind, to_jsonb(l) AS item FROM bayes.links l
    UNION ALL
    (SELECT 'sample', to_jsonb(s) FROM bayes.samples s ORDER BY s.root, s.number);
END;

-- From 15.8 on, pg_dump turns views off, lest a user swap one in for a table. These read only
-- our own and TimescaleDB's, and all else in a dump keeps that protection.
DO $$
DECLARE
    name text;
BEGIN
    IF pg_catalog.current_setting('restrict_nonsystem_relation_kind', true) IS NOT NULL THEN
        FOREACH name IN ARRAY ARRAY['dumped_tensors', 'dumped_program', 'dumped_joins', 'keeper'] LOOP
            EXECUTE pg_catalog.format(
                'ALTER FUNCTION bayes.%s SET restrict_nonsystem_relation_kind = ''foreign-table''', name
            );
        END LOOP;
    END IF;
END
$$;
