-- Joins that were declared at a training. They outlive retraining, so they refer to no model.
-- The policies of both tables are in plpython/12_links.sql.
CREATE TABLE bayes.joins (
    left_table regclass,
    left_columns text[],
    right_table regclass,
    right_columns text[],
    PRIMARY KEY (left_table, left_columns, right_table, right_columns)
);

-- What was measured on a join, for one training of each table. It goes when either model does.
ALTER TABLE bayes.models ADD UNIQUE (relation, training);
CREATE TABLE bayes.links (
    left_table regclass,
    left_columns text[],
    right_table regclass,
    right_columns text[],
    left_training uuid NOT NULL,
    right_training uuid NOT NULL,
    rows float8 NOT NULL,
    bias float8 NOT NULL,
    -- The column, level and number of bins of the left view, and then of the right.
    bridge integer[],
    -- Little-endian 4-byte floats, with a row for each bin of the left view.
    counts bytea,
    -- A left and a right column's number, and then their bias, for each pair that has any.
    biases float8[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (left_table, left_columns, right_table, right_columns),
    FOREIGN KEY (left_table, left_training)
        REFERENCES bayes.models (relation, training) ON DELETE CASCADE,
    FOREIGN KEY (right_table, right_training)
        REFERENCES bayes.models (relation, training) ON DELETE CASCADE
);

ALTER TABLE bayes.joins ENABLE ROW LEVEL SECURITY;
ALTER TABLE bayes.links ENABLE ROW LEVEL SECURITY;
GRANT SELECT, INSERT, DELETE ON bayes.joins, bayes.links TO PUBLIC;
