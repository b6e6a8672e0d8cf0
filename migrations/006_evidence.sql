-- Links no longer measure biases. Those that did keep them, so that they give the same estimates.
ALTER TABLE bayes.links ALTER biases DROP NOT NULL, ALTER biases DROP DEFAULT;

-- A part now has its own rows, and for each row of its parent all those that it matches. Samples in the
-- earlier layout knew neither tails nor fan-outs, and are drawn again at the next training.
TRUNCATE bayes.samples;
ALTER TABLE bayes.samples RENAME states TO data;
ALTER TABLE bayes.samples ALTER data SET STORAGE EXTERNAL;
