-- Who may see and change what is known about a join.

-- A declared join is only names, which the system catalogs tell everybody.
DROP POLICY IF EXISTS reader ON bayes.joins;
CREATE POLICY reader ON bayes.joins FOR SELECT USING (true);
DROP POLICY IF EXISTS writer ON bayes.joins;
CREATE POLICY writer ON bayes.joins FOR INSERT
WITH CHECK (bayes.owns(left_table) OR bayes.owns(right_table));
DROP POLICY IF EXISTS remover ON bayes.joins;
CREATE POLICY remover ON bayes.joins FOR DELETE
USING (bayes.owns(left_table) OR bayes.owns(right_table));
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON bayes.joins
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(left_table) OR bayes.owns(right_table)');

-- Writing needs the bytes of every table too: a made-up link could tie a hidden column to a readable one.
CREATE OR REPLACE VIEW bayes.links WITH (security_barrier) AS
SELECT * FROM bayes.stored_links WHERE bayes.may_load(left_table) AND bayes.may_load(right_table)
WITH CHECK OPTION;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR DELETE ON bayes.stored_links
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(left_table) OR bayes.owns(right_table)');

CREATE OR REPLACE VIEW bayes.samples WITH (security_barrier) AS
SELECT * FROM bayes.stored_samples
WHERE bayes.may_load(relation)
  AND NOT EXISTS (SELECT FROM unnest(path) AS step WHERE step <> relation AND NOT bayes.may_load(step))
WITH CHECK OPTION;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR DELETE ON bayes.stored_samples
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(root)');

GRANT SELECT, INSERT, DELETE ON bayes.links, bayes.samples TO PUBLIC;
