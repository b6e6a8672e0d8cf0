-- Who reads a model's bytes. They may hold every row, also erased ones, so they are the owner's.
-- A client-only install has no trusted code to answer for other roles, so there an owner may share them.

CREATE OR REPLACE FUNCTION bayes.role_name(role regrole) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE WHEN role::oid = 0 THEN 'public' ELSE (SELECT rolname::text FROM pg_roles WHERE oid = role::oid) END;

-- Whether a share's role and table are still those that it was made for.
CREATE OR REPLACE FUNCTION bayes.stands(share bayes.shares) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN share.role_name IS NOT DISTINCT FROM bayes.role_name(share.role)
    AND bayes.identity(share.relation) IS NOT NULL
    AND NOT bayes.is_another(share.identity, share.relation);

-- A share opens no model that has a column which was dropped or altered since.
CREATE OR REPLACE FUNCTION bayes.may_load(relation regclass) RETURNS boolean
LANGUAGE plpgsql STABLE PARALLEL SAFE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM bayes.models m
        WHERE m.relation = may_load.relation AND bayes.may_read(m) AND CASE
            WHEN bayes.owns(m.relation) THEN true
            WHEN EXISTS (
                SELECT FROM bayes.shares s
                WHERE s.relation = m.relation AND bayes.acts_as(s.role) AND bayes.stands(s)
            ) THEN m.columns <@ bayes.intact_columns(m)
        END
    );
END
$$;

CREATE OR REPLACE VIEW bayes.tensors WITH (security_barrier) AS
SELECT * FROM bayes.stored_tensors WHERE bayes.may_load(relation);
GRANT SELECT, INSERT ON bayes.tensors TO PUBLIC;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT ON bayes.stored_tensors
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(relation)');

CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON bayes.shares
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(relation)');

CREATE OR REPLACE FUNCTION bayes.share(relation regclass, role text, shared boolean) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    grantee regrole := bayes.role(role);
BEGIN
    PERFORM bayes.require_owner(relation);
    IF bayes.identity(relation) IS NULL THEN
        RAISE feature_not_supported USING
            MESSAGE = 'with the extension, models are not shared',
            HINT = 'Grant SELECT on the table. The server then answers that role from the model.';
    END IF;
    PERFORM bayes.tidy();
    IF shared THEN
        INSERT INTO bayes.shares VALUES (relation, grantee, bayes.role_name(grantee), bayes.identity(relation))
        ON CONFLICT DO NOTHING;
    ELSE
        DELETE FROM bayes.shares s WHERE s.relation = share.relation AND s.role = grantee;
    END IF;
END
$$;

CREATE OR REPLACE FUNCTION bn_share(relation regclass, role text) RETURNS void LANGUAGE sql
RETURN bayes.share(relation, role, true);
COMMENT ON FUNCTION bn_share IS 'Lets a role, or public, read a table''s model in a client-only install';

CREATE OR REPLACE FUNCTION bn_unshare(relation regclass, role text) RETURNS void LANGUAGE sql
RETURN bayes.share(relation, role, false);
COMMENT ON FUNCTION bn_unshare IS 'Takes back what bn_share gave';
