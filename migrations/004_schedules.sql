-- When each table is to be trained again. The policies of these tables are in plpython/22_schedules.sql.
CREATE TABLE bayes.schedules (
    relation regclass PRIMARY KEY,
    every interval,
    changed float8,
    -- Only after a restore: the options of a model that was too old to come along.
    options jsonb
);

-- Each table's latest trainings, refreshes and rollbacks. A run that never ends has no `finished_at`.
CREATE TABLE bayes.runs (
    relation regclass,
    started_at timestamptz DEFAULT pg_catalog.clock_timestamp(),
    finished_at timestamptz,
    action text NOT NULL,
    reason text NOT NULL,
    version integer,
    rows bigint,
    error float8,
    failure text,
    PRIMARY KEY (relation, started_at)
);

-- The model that the present one replaced: its row of bayes.models, and its tensors.
CREATE TABLE bayes.previous (
    relation regclass PRIMARY KEY,
    model jsonb NOT NULL,
    names text[] NOT NULL,
    tensors bytea[] NOT NULL
);
ALTER TABLE bayes.previous ALTER tensors SET STORAGE EXTERNAL;

ALTER TABLE bayes.schedules ENABLE ROW LEVEL SECURITY;
ALTER TABLE bayes.runs ENABLE ROW LEVEL SECURITY;
ALTER TABLE bayes.previous ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, UPDATE, DELETE ON bayes.schedules, bayes.runs TO PUBLIC;
GRANT SELECT, INSERT, DELETE ON bayes.previous TO PUBLIC;
