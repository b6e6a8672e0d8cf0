-- Taking a table's data out of all that is stored. A column's codes are data too, and they run through
-- the whole model, so the model goes. Its links and samples go with it.

-- A column whose number is not known, as after a client-only restore, goes by its name.
CREATE OR REPLACE FUNCTION bayes.holds_dropped(model bayes.models) RETURNS boolean
LANGUAGE sql STABLE PARALLEL SAFE
RETURN EXISTS (
    SELECT FROM unnest(model.columns) AS held
    WHERE NOT EXISTS (
        SELECT FROM pg_attribute
        WHERE attrelid = model.relation::oid AND NOT attisdropped
          AND coalesce(model.footprint -> 'numbers' -> held = to_jsonb(attnum), attname = held)
    )
);

-- Removes the present model. Its options stay, or the next training would take in columns that were left out.
CREATE OR REPLACE FUNCTION bayes.discard(relation regclass) RETURNS void LANGUAGE sql
BEGIN ATOMIC
    INSERT INTO bayes.schedules (relation, options)
    SELECT m.relation, bayes.options(m.relation) FROM bayes.models m WHERE m.relation = discard.relation
    ON CONFLICT ON CONSTRAINT schedules_pkey DO UPDATE SET options = excluded.options;
    DELETE FROM bayes.models m WHERE m.relation = discard.relation;
END;

-- Removes those of some tables' models, present and previous, that hold a dropped column.
CREATE OR REPLACE FUNCTION bayes.erase_dropped(tables oid[]) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    held record;
BEGIN
    FOR held IN
        SELECT relation, true AS present FROM bayes.models m
        WHERE relation::oid = ANY (tables) AND bayes.holds_dropped(m)
        UNION ALL
        SELECT relation, false FROM bayes.stored_previous
        WHERE relation::oid = ANY (tables) AND bayes.holds_dropped(bayes.previous_model(relation, model))
    LOOP
        UPDATE bayes.stored_runs SET failure = 'erased' WHERE relation = held.relation AND failure IS NOT NULL;
        IF held.present THEN
            PERFORM bayes.discard(held.relation);
            RAISE NOTICE USING
                MESSAGE = format('the model of %s held a dropped column, and was removed', held.relation),
                DETAIL = 'Queries run exactly until the table is trained again, with the same options.',
                HINT = format('Wait for its schedule, if it has one, or run: pg-bayes retrain %s', held.relation);
        ELSE
            DELETE FROM bayes.stored_previous WHERE relation = held.relation;
            RAISE NOTICE 'the previous model of % held a dropped column, and was removed', held.relation;
        END IF;
    END LOOP;
END
$$;

-- A training holds no lock between reading its table and storing the model.
CREATE OR REPLACE FUNCTION bayes.refuse_dropped() RETURNS trigger
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF NEW.footprint -> 'numbers' ?& NEW.columns AND NOT bayes.predates(NEW) AND bayes.holds_dropped(NEW) THEN
        RAISE object_not_in_prerequisite_state USING
            MESSAGE = format('a column of %s was dropped while its model was being trained', NEW.relation),
            HINT = 'Train it again.';
    END IF;
    RETURN NEW;
END
$$;

CREATE OR REPLACE TRIGGER refuse_dropped BEFORE INSERT ON bayes.models
FOR EACH ROW EXECUTE FUNCTION bayes.refuse_dropped();

CREATE OR REPLACE FUNCTION bayes.erase(relation regclass) RETURNS void
LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM bayes.require_owner(relation);
    -- In either case, some of what is stored could be hidden from these statements, and stay.
    IF NOT (bayes.may_count(relation) AND has_table_privilege(relation::oid, 'SELECT')) THEN
        RAISE insufficient_privilege USING
            MESSAGE = format('permission denied to read all of table %s', relation),
            HINT = 'Connect as a superuser, or as an owner with SELECT whom no row-level security binds.';
    ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE invalid_transaction_state USING
            MESSAGE = 'bn_erase() must see the latest model', HINT = 'Call it in a READ COMMITTED transaction.';
    END IF;
    -- A training that is under way may have read the erased rows.
    PERFORM pg_advisory_xact_lock(bayes.lock_key(), relation::oid::integer);
    PERFORM bayes.tidy();
    PERFORM bayes.discard(relation);
    DELETE FROM bayes.previous p WHERE p.relation = erase.relation;
    UPDATE bayes.runs r SET failure = 'erased' WHERE r.relation = erase.relation AND failure IS NOT NULL;
END
$$;

CREATE OR REPLACE FUNCTION bn_erase(relation regclass) RETURNS void LANGUAGE sql
RETURN bayes.erase(relation);
COMMENT ON FUNCTION bn_erase IS 'Removes all that is stored of a table''s rows, and keeps its options and schedule';
