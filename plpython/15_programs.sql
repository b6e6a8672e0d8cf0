-- Who may run and change a stored program. Any role may store one under a name that is free.

CREATE OR REPLACE FUNCTION bayes.may_run(program bayes.programs) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (SELECT FROM unnest(program.grantees || program.owner) AS role WHERE bayes.acts_as(role));

DROP POLICY IF EXISTS runner ON bayes.programs;
CREATE POLICY runner ON bayes.programs FOR SELECT USING (bayes.may_run(programs));
DROP POLICY IF EXISTS owner ON bayes.programs;
CREATE POLICY owner ON bayes.programs USING (owner::oid <> 0 AND bayes.acts_as(owner));
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON bayes.programs
FOR EACH ROW EXECUTE FUNCTION bayes.guard('owner::oid <> 0 AND bayes.acts_as(owner)');

CREATE OR REPLACE VIEW bayes.program_tensors WITH (security_barrier) AS
SELECT * FROM bayes.stored_program_tensors
WHERE EXISTS (SELECT FROM bayes.programs p WHERE p.name = program AND bayes.may_run(p));
GRANT SELECT, INSERT ON bayes.program_tensors TO PUBLIC;
CREATE OR REPLACE TRIGGER guard BEFORE INSERT ON bayes.stored_program_tensors
FOR EACH ROW EXECUTE FUNCTION bayes.guard(
    'EXISTS (SELECT FROM bayes.programs p WHERE p.name = program AND bayes.acts_as(p.owner))'
);

-- Names are no secret, as those of functions are none.
CREATE OR REPLACE FUNCTION bayes.program_exists(program text) RETURNS boolean
LANGUAGE sql STABLE SECURITY DEFINER
RETURN EXISTS (SELECT FROM bayes.programs WHERE name = program);

-- A program's row, if the role may run it, or if it `must_own` it and does.
CREATE OR REPLACE FUNCTION bayes.program(program text, must_own boolean) RETURNS bayes.programs
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    stored bayes.programs;
BEGIN
    SELECT * INTO stored FROM bayes.programs p WHERE name = program AND bayes.may_run(p);
    IF NOT bayes.program_exists(program) THEN
        RAISE undefined_object USING
            MESSAGE = format('program "%s" does not exist', program),
            HINT = 'See bn_programs, or store it with: pg-bayes compile FILE --name NAME';
    ELSIF must_own AND NOT coalesce(bayes.acts_as(stored.owner), false) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of program "%s"', program),
            HINT = 'Connect as its owner, or choose another name.';
    ELSIF stored.name IS NULL THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied for program "%s"', program),
            HINT = 'Ask its owner to call bn_grant() for your role.';
    END IF;
    RETURN stored;
END
$$;

-- A role by its name as stored, or as SQL spells it.
CREATE OR REPLACE FUNCTION bayes.role(role text) RETURNS regrole
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    named regrole := to_regrole(quote_ident(role));
BEGIN
    IF lower(role) = 'public' THEN
        RETURN 0;
    -- to_regrole() takes digits for an OID, and a dash for 0, which here means public.
    ELSIF named IS NULL AND role !~ '^(-|[0-9]+)$' THEN
        BEGIN
            named := to_regrole(role);
        EXCEPTION WHEN invalid_name THEN  -- PostgreSQL 15 raises this where 18 gives NULL
            named := NULL;
        END;
    END IF;
    IF named IS NULL THEN
        RAISE undefined_object USING
            MESSAGE = format('role "%s" does not exist', role), HINT = 'Name a role, or public.';
    END IF;
    RETURN named;
END
$$;

CREATE OR REPLACE FUNCTION bn_grant(program text, role text) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT bayes.program(program, true);
    UPDATE bayes.programs SET grantees = array_remove(grantees, bayes.role(role)) || bayes.role(role)
    WHERE name = program;
END;
COMMENT ON FUNCTION bn_grant IS 'Lets a role, or public, run a stored program';

CREATE OR REPLACE FUNCTION bn_revoke(program text, role text) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT bayes.program(program, true);
    UPDATE bayes.programs SET grantees = array_remove(grantees, bayes.role(role)) WHERE name = program;
END;
COMMENT ON FUNCTION bn_revoke IS 'Takes back what bn_grant gave';

CREATE OR REPLACE FUNCTION bn_drop_program(program text) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT bayes.program(program, true);
    DELETE FROM bayes.programs WHERE name = program;
END;
COMMENT ON FUNCTION bn_drop_program IS 'Removes a stored program';

CREATE OR REPLACE VIEW bn_programs WITH (security_invoker) AS
SELECT name, owner,
    ARRAY(
        SELECT CASE WHEN role::oid = 0 THEN 'public' ELSE rolname::text END
        FROM unnest(grantees) AS role LEFT JOIN pg_roles ON oid = role::oid
        WHERE role::oid = 0 OR rolname IS NOT NULL
    ) AS grantees,
    compiled_at, dynamic, variables, bytes
FROM bayes.programs p WHERE bayes.may_run(p);
GRANT SELECT ON bn_programs TO PUBLIC;
