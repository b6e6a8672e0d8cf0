-- The exact query, where no model answers.

-- Runs a query that gives one array of text for each row. STABLE would not stop a function in it
-- from writing, so the block is read-only, and is always rolled back.
CREATE OR REPLACE FUNCTION bayes.read_only(query text) RETURNS SETOF text[]
LANGUAGE plpgsql AS $$
BEGIN
    -- A standby is read-only already. There, a conflict with recovery ends the whole connection if
    -- it comes in a subtransaction, which a block with EXCEPTION is.
    IF pg_catalog.pg_is_in_recovery() THEN
        RETURN QUERY EXECUTE query;
        RETURN;
    END IF;
    BEGIN
        SET LOCAL transaction_read_only = on;
        RETURN QUERY EXECUTE query;
        RAISE SQLSTATE 'BN000';
    EXCEPTION
        WHEN SQLSTATE 'BN000' THEN RETURN;
        WHEN read_only_sql_transaction THEN
            RAISE read_only_sql_transaction USING
                MESSAGE = SQLERRM, HINT = 'pg_bayes only reads. Run a statement that writes by itself.';
    END;
END
$$;
