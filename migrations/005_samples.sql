-- A link's bias is the largest of its `biases`.
ALTER TABLE bayes.links DROP bias;

-- A sample of the root's rows. Each part has their matches in one table, and goes with its model.
CREATE TABLE bayes.samples (
    root regclass,
    number integer,
    parent integer,
    relation regclass NOT NULL,
    training uuid NOT NULL,
    -- The tables from the root to this one.
    path regclass[] NOT NULL,
    own_columns text[] NOT NULL,
    parent_columns text[] NOT NULL,
    -- A byte a row for whether it has a match, and then each column's states, little-endian.
    states bytea NOT NULL,
    PRIMARY KEY (root, number),
    FOREIGN KEY (root, parent) REFERENCES bayes.samples ON DELETE CASCADE,
    FOREIGN KEY (relation, training)
        REFERENCES bayes.models (relation, training) ON DELETE CASCADE
);

ALTER TABLE bayes.samples ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, DELETE ON bayes.samples TO PUBLIC;
