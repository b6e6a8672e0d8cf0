CREATE SCHEMA bayes;
GRANT USAGE ON SCHEMA bayes TO PUBLIC;

-- One row for each table that has a model. The policies are in plpython/10_privileges.sql.
CREATE TABLE bayes.models (
    relation regclass PRIMARY KEY,
    version integer NOT NULL,
    -- Names one training for ever, so that no cached model passes for its successor.
    training uuid NOT NULL DEFAULT pg_catalog.gen_random_uuid(),
    trained_at timestamptz NOT NULL,
    rows bigint NOT NULL,
    bytes bigint NOT NULL,
    columns text[] NOT NULL,
    types text[] NOT NULL,
    options jsonb NOT NULL,
    -- What the table's storage and statistics said when it was read.
    footprint jsonb NOT NULL,
    error float8
);

-- A model's header, columns and families, each compressed by itself.
CREATE TABLE bayes.tensors (
    relation regclass NOT NULL REFERENCES bayes.models ON DELETE CASCADE,
    name text NOT NULL,
    data bytea NOT NULL,
    PRIMARY KEY (relation, name)
);
ALTER TABLE bayes.tensors ALTER data SET STORAGE EXTERNAL;

ALTER TABLE bayes.models ENABLE ROW LEVEL SECURITY;
ALTER TABLE bayes.tensors ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, DELETE ON bayes.models TO PUBLIC;
GRANT SELECT, INSERT ON bayes.tensors TO PUBLIC;

-- Always empty. pg_dump refuses a table with row-level security unless it runs as a superuser, so it
-- is given this one, and a filter that brings in the rows. See plpython/25_backup.sql.
CREATE TABLE bayes.backup (kind text, item jsonb, CONSTRAINT never_stored CHECK (false));
GRANT SELECT, INSERT ON bayes.backup TO PUBLIC;
