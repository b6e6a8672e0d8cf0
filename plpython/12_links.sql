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

DROP POLICY IF EXISTS reader ON bayes.links;
CREATE POLICY reader ON bayes.links FOR SELECT USING (
    EXISTS (SELECT FROM bayes.models m WHERE m.relation = left_table)
    AND EXISTS (SELECT FROM bayes.models m WHERE m.relation = right_table)
);
DROP POLICY IF EXISTS writer ON bayes.links;
CREATE POLICY writer ON bayes.links FOR INSERT
WITH CHECK (bayes.owns(left_table) OR bayes.owns(right_table));
DROP POLICY IF EXISTS remover ON bayes.links;
CREATE POLICY remover ON bayes.links FOR DELETE
USING (bayes.owns(left_table) OR bayes.owns(right_table));

DROP POLICY IF EXISTS reader ON bayes.samples;
CREATE POLICY reader ON bayes.samples FOR SELECT
USING (path <@ ARRAY(SELECT m.relation FROM bayes.models m));
DROP POLICY IF EXISTS writer ON bayes.samples;
CREATE POLICY writer ON bayes.samples FOR INSERT WITH CHECK (bayes.owns(root));
DROP POLICY IF EXISTS remover ON bayes.samples;
CREATE POLICY remover ON bayes.samples FOR DELETE USING (bayes.owns(root));
