-- Retraining: what is due, what was done, and the way back to the previous model.

DROP POLICY IF EXISTS reader ON bayes.schedules;
CREATE POLICY reader ON bayes.schedules FOR SELECT USING (bayes.may_count(relation));
DROP POLICY IF EXISTS owner ON bayes.schedules;
CREATE POLICY owner ON bayes.schedules USING (bayes.owns(relation));
CREATE OR REPLACE TRIGGER guard BEFORE INSERT OR UPDATE OR DELETE ON bayes.schedules
FOR EACH ROW EXECUTE FUNCTION bayes.guard('bayes.owns(relation)');

-- A failure's message may quote the table's values.
CREATE OR REPLACE VIEW bayes.runs WITH (security_barrier) AS
SELECT * FROM bayes.stored_runs WHERE bayes.owns(relation) AND NOT bayes.vacated(relation)
WITH CHECK OPTION;
GRANT SELECT, INSERT, UPDATE, DELETE ON bayes.runs TO PUBLIC;

CREATE OR REPLACE VIEW bayes.previous WITH (security_barrier) AS
SELECT * FROM bayes.stored_previous
WHERE bayes.owns(relation) AND bayes.may_count(relation) AND NOT bayes.vacated(relation)
WITH CHECK OPTION;
GRANT SELECT, INSERT, DELETE ON bayes.previous TO PUBLIC;

-- A row with neither limit only keeps the options of a model that was erased.
CREATE OR REPLACE FUNCTION bayes.is_set(schedule bayes.schedules) RETURNS boolean LANGUAGE sql IMMUTABLE
RETURN schedule.every IS NOT NULL OR schedule.changed IS NOT NULL;

CREATE OR REPLACE FUNCTION bayes.require_owner(relation regclass) RETURNS void
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF relation IS NULL THEN
        RAISE null_value_not_allowed USING
            MESSAGE = 'relation must not be NULL', HINT = 'Pass a value for relation.';
    ELSIF NOT bayes.owns(relation) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('must be owner of table %s', (SELECT relname FROM pg_class WHERE oid = relation::oid)),
            HINT = 'Only a table''s owner trains, schedules or drops its model. Connect as that role.';
    END IF;
END
$$;

-- The options of a table's last training. Named columns are followed through a rename or a drop.
CREATE OR REPLACE FUNCTION bayes.options(relation regclass) RETURNS jsonb LANGUAGE sql STABLE
RETURN coalesce(
    (
        SELECT kept || CASE WHEN jsonb_typeof(kept -> 'columns') = 'array' THEN jsonb_build_object(
            'columns', ARRAY(
                SELECT attname FROM pg_attribute, jsonb_array_elements_text(kept -> 'columns') AS name
                WHERE attrelid = options.relation::oid AND NOT attisdropped
                  AND (attname = name OR m.footprint -> 'numbers' -> name = to_jsonb(attnum))
                GROUP BY attname, attnum ORDER BY attnum
            )
        ) ELSE '{}' END
        FROM (SELECT options.relation) AS t (relation)
        LEFT JOIN bayes.models m USING (relation) LEFT JOIN bayes.schedules s USING (relation),
        coalesce(m.options, s.options) AS kept
    ),
    '{}'
);

-- Whether a table's model is of format 1.
CREATE OR REPLACE FUNCTION bayes.predates_samples(relation regclass) RETURNS boolean LANGUAGE sql STABLE
RETURN EXISTS (
    SELECT FROM bayes.tensors t
    WHERE t.relation = predates_samples.relation AND name = 'header' AND substr(data, 5, 1) = '\x01'
);

-- Why a table is to be trained now, or NULL.
CREATE OR REPLACE FUNCTION bayes.due(schedule bayes.schedules) RETURNS text
LANGUAGE plpgsql STABLE SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    model bayes.models;
    changes jsonb;
    share float8;
BEGIN
    SELECT * INTO model FROM bayes.models WHERE relation = schedule.relation;
    IF NOT FOUND THEN
        RETURN 'it has no model';
    END IF;
    -- A sample of the pages could miss so small a share.
    changes := CASE WHEN schedule.changed < 0.005
        THEN bayes.changes(model.relation, NULL, NULL) ELSE bayes.rough_changes(model.relation) END;
    share := changes -> 'share';
    RETURN CASE
        WHEN changes -> 'rewritten' = 'true' THEN 'it was rewritten'
        WHEN NOT model.columns <@ bayes.intact_columns(model) THEN 'a column was altered'
        WHEN bayes.predates_samples(model.relation) THEN 'its model has no sample'
        WHEN share > 0 AND share >= schedule.changed
            THEN format('%s%% of its rows changed', round(100 * share::numeric, 2))
        WHEN clock_timestamp() - model.trained_at >= schedule.every
            THEN format('its model is older than %s', schedule.every)
        WHEN model.footprint ? 'restored' THEN 'it was restored'
        WHEN changes ->> 'doubt' = 'untraced' THEN 'its new rows cannot be told from the old'
    END;
END
$$;

-- A table that keeps failing takes up a tenth of a watcher's time at most, and one pass a minute.
CREATE OR REPLACE FUNCTION bayes.resting(relation regclass) RETURNS boolean LANGUAGE sql
RETURN coalesce((
    SELECT failure IS NOT NULL AND finished_at IS NOT NULL
        AND clock_timestamp() < started_at + greatest(10 * (finished_at - started_at), '1 minute')
    FROM bayes.runs r WHERE r.relation = resting.relation ORDER BY started_at DESC LIMIT 1
), false);

CREATE OR REPLACE FUNCTION bayes.schedule(relation regclass, every interval, changed float8)
RETURNS void LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bayes.require_owner(relation);
    IF (SELECT relkind NOT IN ('r', 'p', 'm', 'f') OR relpersistence = 't' FROM pg_class WHERE oid = relation::oid)
    THEN
        RAISE wrong_object_type USING
            MESSAGE = format('%s is not a lasting table or a materialized view', relation),
            HINT = 'Schedule the tables that it reads, or a materialized view of it.';
    ELSIF every < '0' OR changed < 0 OR changed > 1 OR (every IS NULL AND changed IS NULL) THEN
        RAISE invalid_parameter_value USING
            MESSAGE = 'a schedule needs an interval from 0 up, a share from 0 to 1, or both',
            HINT = 'Write it as in: every => ''1 day'', changed => 0.05';
    END IF;
    PERFORM bayes.tidy();
    INSERT INTO bayes.schedules VALUES (relation, every, changed)
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE SET every = excluded.every, changed = excluded.changed;
END
$$;

CREATE OR REPLACE FUNCTION bn_schedule(
    relation regclass, every interval DEFAULT '1 day', changed float8 DEFAULT 0.01
) RETURNS void LANGUAGE sql
RETURN bayes.schedule(relation, every, changed);
COMMENT ON FUNCTION bn_schedule IS 'Has a table retrained when its model is this old, or this share has changed';

CREATE OR REPLACE FUNCTION bn_unschedule(relation regclass) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    SELECT bayes.require_owner(relation);
    DELETE FROM bayes.schedules s WHERE s.relation = bn_unschedule.relation;
END;
COMMENT ON FUNCTION bn_unschedule IS 'Takes back what bn_schedule asked for';

CREATE OR REPLACE VIEW bn_schedules WITH (security_invoker) AS
SELECT relation, every, changed, CASE WHEN bayes.owns(relation) THEN bayes.due(s) END AS due
FROM bayes.schedules s
WHERE bayes.is_set(s) AND (bayes.owns(relation) OR bayes.may_count(relation)) AND NOT bayes.vacated(relation);
GRANT SELECT ON bn_schedules TO PUBLIC;

-- Whoever changes a table's model holds the advisory lock on this key and the table's OID.
CREATE OR REPLACE FUNCTION bayes.lock_key() RETURNS integer LANGUAGE sql IMMUTABLE
RETURN hashtext('pg_bayes') & 2147483647;

CREATE OR REPLACE FUNCTION bayes.begin_run(relation regclass, action text, reason text) RETURNS void
LANGUAGE sql
BEGIN ATOMIC
    DELETE FROM bayes.runs r WHERE r.relation = begin_run.relation AND r.started_at < (
        SELECT started_at FROM bayes.runs k WHERE k.relation = begin_run.relation
        ORDER BY started_at DESC OFFSET 198 LIMIT 1
    );
    UPDATE bayes.runs r SET failure = 'interrupted'
    WHERE r.relation = begin_run.relation AND finished_at IS NULL AND failure IS NULL;
    INSERT INTO bayes.runs (relation, action, reason) VALUES (relation, action, reason);
END;

CREATE OR REPLACE FUNCTION bayes.end_run(relation regclass, action text, reason text, failure text)
RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE bayes.runs r
    SET finished_at = clock_timestamp(), action = end_run.action, reason = end_run.reason,
        failure = end_run.failure,
        (version, rows, error) = (
            SELECT m.version, m.rows, m.error FROM bayes.models m
            WHERE m.relation = r.relation AND end_run.failure IS NULL
        )
    WHERE r.relation = end_run.relation AND r.finished_at IS NULL AND r.failure IS NULL;
END;

CREATE OR REPLACE FUNCTION bayes.prolong_run(relation regclass) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    UPDATE bayes.runs r SET finished_at = clock_timestamp()
    WHERE r.relation = prolong_run.relation
      AND r.started_at = (SELECT max(started_at) FROM bayes.runs k WHERE k.relation = prolong_run.relation);
END;

CREATE OR REPLACE VIEW bn_runs WITH (security_invoker) AS
SELECT relation, started_at, finished_at - started_at AS duration, action, reason, version, rows, error,
    CASE WHEN finished_at IS NULL AND NOT EXISTS (
        SELECT FROM pg_locks
        WHERE locktype = 'advisory' AND granted AND classid = bayes.lock_key()::oid AND objid = r.relation::oid
          AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
    ) THEN 'interrupted' ELSE failure END AS failure
FROM bayes.runs r;
GRANT SELECT ON bn_runs TO PUBLIC;

-- Makes the present model the previous one, and gives the highest version so far.
CREATE OR REPLACE FUNCTION bayes.retire(relation regclass) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    before integer;
    present integer;
BEGIN
    DELETE FROM bayes.previous p WHERE p.relation = relation RETURNING p.model ->> 'version' INTO before;
    INSERT INTO bayes.previous
    SELECT relation, to_jsonb(m) - 'relation', t.names, t.tensors FROM bayes.models m, (
        SELECT array_agg(name) AS names, array_agg(data) AS tensors
        FROM bayes.tensors t WHERE t.relation = relation HAVING count(*) > 0
    ) AS t
    WHERE m.relation = relation;
    DELETE FROM bayes.models m WHERE m.relation = relation RETURNING m.version INTO present;
    RETURN greatest(before, present, 0);
END
$$;

CREATE OR REPLACE FUNCTION bayes.previous_model(relation regclass, model jsonb) RETURNS bayes.models
LANGUAGE sql STABLE
RETURN jsonb_populate_record(NULL::bayes.models, model || jsonb_build_object('relation', relation::oid));

CREATE OR REPLACE FUNCTION bayes.roll_back(relation regclass) RETURNS integer
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
#variable_conflict use_variable
DECLARE
    previous bayes.previous;
    model bayes.models;
BEGIN
    PERFORM bayes.require_owner(relation);
    PERFORM pg_advisory_xact_lock(bayes.lock_key(), relation::oid::integer);
    PERFORM bayes.tidy();
    SELECT * INTO previous FROM bayes.previous p WHERE p.relation = relation;
    IF NOT FOUND THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('table %s has no previous model', relation),
            HINT = 'One is kept from the second training on. See bn_runs.';
    END IF;
    EXECUTE format('SELECT FROM %s LIMIT 0', relation);  -- no column is dropped while the two change places
    PERFORM bayes.begin_run(relation, 'rollback', 'requested');
    PERFORM bayes.retire(relation);
    model := bayes.previous_model(relation, previous.model);
    INSERT INTO bayes.models SELECT model.*;
    INSERT INTO bayes.tensors SELECT relation, t.* FROM unnest(previous.names, previous.tensors) AS t;
    PERFORM bayes.end_run(relation, 'rollback', 'requested', NULL);
    RETURN model.version;
END
$$;

-- A body that is bound makes it go with DROP SCHEMA bayes CASCADE, as all bn_ names here do.
CREATE OR REPLACE FUNCTION bn_rollback(relation regclass) RETURNS integer LANGUAGE sql
RETURN bayes.roll_back(relation);
COMMENT ON FUNCTION bn_rollback IS 'Puts a table''s previous model in the place of the present one';
