-- Who may see and change a model. These bodies are bound when they are created, so no caller's
-- search_path can change their meaning.

-- Whether the role may count all of a table's rows.
CREATE OR REPLACE FUNCTION bayes.may_count(relation regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
    SELECT FROM pg_catalog.pg_class c
    WHERE c.oid = relation::oid
      AND pg_catalog.has_schema_privilege(c.relnamespace, 'USAGE')
      AND pg_catalog.has_any_column_privilege(c.oid, 'SELECT')
      AND NOT pg_catalog.row_security_active(c.oid)
);

-- Those of the named columns that the role may read in full.
CREATE OR REPLACE FUNCTION bayes.readable(relation regclass, columns text[]) RETURNS text[]
LANGUAGE sql STABLE PARALLEL SAFE
RETURN ARRAY(
    SELECT a.attname::text FROM pg_catalog.pg_attribute a
    WHERE a.attrelid = relation::oid AND a.attname::text = ANY (columns) AND NOT a.attisdropped
      AND pg_catalog.has_column_privilege(a.attrelid, a.attnum, 'SELECT')
    ORDER BY a.attnum
);

CREATE OR REPLACE FUNCTION bayes.owns(relation regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
    SELECT FROM pg_catalog.pg_class c
    WHERE c.oid = relation::oid AND pg_catalog.pg_has_role(c.relowner, 'USAGE')
);

DROP POLICY IF EXISTS reader ON bayes.models;
CREATE POLICY reader ON bayes.models FOR SELECT USING (bayes.may_count(relation));

DROP POLICY IF EXISTS owner ON bayes.models;
CREATE POLICY owner ON bayes.models USING (bayes.owns(relation) AND bayes.may_count(relation));

-- Names can pass from one column to another, so only a grant on the whole table opens the tensors.
DROP POLICY IF EXISTS reader ON bayes.tensors;
CREATE POLICY reader ON bayes.tensors FOR SELECT
USING (bayes.may_count(relation) AND pg_catalog.has_table_privilege(relation::oid, 'SELECT'));

DROP POLICY IF EXISTS writer ON bayes.tensors;
CREATE POLICY writer ON bayes.tensors FOR INSERT WITH CHECK (bayes.owns(relation));
