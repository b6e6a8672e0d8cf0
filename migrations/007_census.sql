-- How many rows training found in each zone of a table's pages. See plpython/06_changes.sql.
ALTER TABLE bayes.models ADD census jsonb;
