-- Compiled programs and networks. The policies are in plpython/15_programs.sql.
CREATE TABLE bayes.programs (
    name text PRIMARY KEY,
    owner regrole NOT NULL,
    -- Role 0 is PUBLIC, as in PostgreSQL's own privileges.
    grantees regrole[] NOT NULL DEFAULT '{}',
    -- Names one compilation for ever, so that no cached program passes for its successor.
    compilation uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    compiled_at timestamptz NOT NULL DEFAULT pg_catalog.now(),
    dynamic boolean NOT NULL,
    variables integer NOT NULL,
    bytes bigint NOT NULL
);

-- A program's structure, its tables, and its plan.
CREATE TABLE bayes.program_tensors (
    program text NOT NULL REFERENCES bayes.programs ON DELETE CASCADE,
    name text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (program, name)
);
ALTER TABLE bayes.program_tensors ALTER data SET STORAGE EXTERNAL;

ALTER TABLE bayes.programs ENABLE ROW LEVEL SECURITY;
ALTER TABLE bayes.program_tensors ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE (grantees), DELETE ON bayes.programs TO PUBLIC;
GRANT SELECT, INSERT ON bayes.program_tensors TO PUBLIC;
