-- Who may see and change a model. A function here either pins its search_path or has a body that
-- is bound when it is created, so no caller can change its meaning.
-- Policies pass over the role that made a client-only install, so the views repeat their conditions.
-- Forcing them on it would break its pg_dump, and it could undo that anyway.

-- Whether the role may count all of a table's rows.
CREATE OR REPLACE FUNCTION bayes.may_count(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM pg_class c
        WHERE c.oid = relation::oid
          AND has_schema_privilege(c.relnamespace, 'USAGE')
          AND has_any_column_privilege(c.oid, 'SELECT')
          AND NOT row_security_active(c.oid)
    );
END
$$;

-- Whether it may also read every modelled column. A name can pass from one column to another, so
-- grants on columns count only for those that are as they were.
CREATE OR REPLACE FUNCTION bayes.may_read(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN bayes.may_count(model.relation) AND NOT bayes.is_orphan(model) AND (
    has_table_privilege(model.relation::oid, 'SELECT')
    OR model.columns <@ ARRAY(
        SELECT name FROM unnest(bayes.intact_columns(model)) AS name
        WHERE has_column_privilege(model.relation::oid, name, 'SELECT')
    )
);

CREATE OR REPLACE FUNCTION bayes.owns(relation regclass) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
    SELECT FROM pg_class c WHERE c.oid = relation::oid AND pg_has_role(c.relowner, 'USAGE')
);

DROP POLICY IF EXISTS reader ON bayes.models;
CREATE POLICY reader ON bayes.models FOR SELECT USING (bayes.may_read(models));
DROP POLICY IF EXISTS writer ON bayes.models;
CREATE POLICY writer ON bayes.models FOR INSERT WITH CHECK (bayes.owns(relation));
DROP POLICY IF EXISTS remover ON bayes.models;
CREATE POLICY remover ON bayes.models FOR DELETE USING (bayes.owns(relation));

DROP POLICY IF EXISTS reader ON bayes.tensors;
CREATE POLICY reader ON bayes.tensors FOR SELECT
USING (relation IN (SELECT relation FROM bayes.models));
DROP POLICY IF EXISTS writer ON bayes.tensors;
CREATE POLICY writer ON bayes.tensors FOR INSERT WITH CHECK (bayes.owns(relation));
