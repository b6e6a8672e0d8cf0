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

CREATE OR REPLACE FUNCTION bayes.acts_as(role regrole) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN role::oid = 0 OR coalesce(pg_has_role(role::oid, 'USAGE'), false);

-- Lets a role write only the rows that meet the trigger's argument. It acts as a policy does, but also
-- on a role with BYPASSRLS, and behind a view.
CREATE OR REPLACE FUNCTION bayes.guard() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    test text := format('SELECT (%s) IS TRUE FROM (SELECT ($1).*) AS written', TG_ARGV[0]);
    allowed boolean;
BEGIN
    IF NOT bayes.owns(TG_RELID) THEN
        IF TG_OP <> 'INSERT' THEN
            EXECUTE test INTO allowed USING OLD;
            IF NOT allowed THEN
                RETURN NULL;
            END IF;
        END IF;
        IF TG_OP <> 'DELETE' THEN
            EXECUTE test INTO allowed USING NEW;
            IF NOT allowed THEN
                RAISE insufficient_privilege USING
                    MESSAGE = format('permission denied for this row of %s', TG_RELID::regclass),
                    HINT = 'Connect as the owner of the table or program that it is about.';
            END IF;
        END IF;
    END IF;
    IF TG_OP = 'DELETE' THEN
        RETURN OLD;
    END IF;
    RETURN NEW;
END
$$;

DROP POLICY IF EXISTS reader ON bayes.models;
CREATE POLICY reader ON bayes.models FOR SELECT USING (bayes.may_read(models));
DROP POLICY IF EXISTS writer ON bayes.models;
CREATE POLICY writer ON bayes.models FOR INSERT WITH CHECK (bayes.owns(relation));
DROP POLICY IF EXISTS remover ON bayes.models;
CREATE POLICY remover ON bayes.models FOR DELETE USING (bayes.owns(relation));
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON bayes.models
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(relation)');
