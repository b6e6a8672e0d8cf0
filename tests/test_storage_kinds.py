"""Tables whose pages tell nothing, or no longer what training saw: other storage, and restores."""

import pytest
from answers import (
    aqp,
    assert_exact_from_model,
    load_rows,
    modelled,
    same_rows,
    train,
    truth,
    values,
)
from databases import copy_database, empty_database
from psycopg import errors
from visits import SETUP, TOTAL, source

import pg_bayes
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.errors import InvalidInput

GROUPS = "SELECT tenant, count(*), sum(pages) FROM visits GROUP BY 1"
OTHER_METHOD = "CREATE ACCESS METHOD other TYPE TABLE HANDLER heap_tableam_handler"
REGISTER = """
INSERT INTO pg_extension (oid, extname, extowner, extnamespace, extrelocatable, extversion)
VALUES (4000000000, %s, 10, 11, false, '1')
"""
# An imitation of each extension's catalog, which lists another table, and how it takes `visits`.
KEEPERS = {
    "Citus": (
        "SET allow_system_table_mods = on;"
        " CREATE TABLE pg_catalog.pg_dist_partition AS SELECT 'pg_am'::regclass AS logicalrelid",
        "INSERT INTO pg_dist_partition VALUES ('visits')",
    ),
    "TimescaleDB": (
        """CREATE SCHEMA timescaledb_information;
        CREATE TABLE hypertables (
            hypertable_schema name, hypertable_name name, compression_enabled boolean
        );
        INSERT INTO hypertables VALUES ('public', 'visits', false), ('other', 'visits', true);
        CREATE VIEW timescaledb_information.hypertables AS TABLE public.hypertables""",
        "UPDATE hypertables SET compression_enabled = true",
    ),
}
CHANGES = {
    "all": "UPDATE {} SET pages = pages + 1",
    "one": "UPDATE {} SET pages = 4000000 WHERE ctid = '(3,1)'",
    "key": "UPDATE {} SET tenant = 'new' WHERE ctid = '(3,1)'",
    "insert": "INSERT INTO {} VALUES ('2024-01-01', 'new', 4000000)",
    "delete": "DELETE FROM {} WHERE ctid = '(3,1)'",
    "swap": "UPDATE {} SET tenant = CASE tenant WHEN 't0' THEN 't1' ELSE 't0' END"
    " WHERE tenant < 't2'",
}


def assert_only_within_max_age(db):
    assert source(db) == "exact"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="max_age"):
        modelled(db, TOTAL)
    assert fetch_value(db, "SELECT tracked FROM bn_models") is False
    db.execute("SET pg_bayes.max_age = '1 ms'")
    assert source(db) == "exact"
    db.execute("SET pg_bayes.max_age = '1 hour'")
    assert_exact_from_model(db, TOTAL)
    assert_exact_from_model(db, GROUPS)


@pytest.mark.parametrize(
    "storage",
    [
        "ALTER TABLE visits SET ACCESS METHOD other",
        """ALTER TABLE visits RENAME TO loaded;
        CREATE TABLE visits (LIKE loaded) PARTITION BY RANGE (day);
        CREATE TABLE cold PARTITION OF visits FOR VALUES FROM (MINVALUE) TO ('2024-02-01')
        USING other;
        CREATE TABLE hot PARTITION OF visits DEFAULT;
        INSERT INTO visits TABLE loaded""",
    ],
    ids=["table", "partition"],
)
def test_a_table_of_another_access_method_answers_only_within_max_age(db, dsn, storage):
    db.execute(f"{SETUP}; {OTHER_METHOD}; {storage}; DELETE FROM visits WHERE pages = 3")
    train(dsn, "visits")
    assert fetch_value(db, "SELECT rows FROM bn_models") == 9000
    assert_only_within_max_age(db)
    with db.transaction(force_rollback=True):
        db.execute("DELETE FROM visits WHERE day < '2024-02-01'")
        assert values(aqp(db, TOTAL)) == truth(db, TOTAL)
    db.execute("UPDATE visits SET pages = 1 WHERE pages = 2")
    with pg_bayes.connect(dsn) as client:
        assert [run.failure for run in client.retrain("visits")] == [None]
        assert client.query(TOTAL)[0]["_source"] == "exact"
    assert_exact_from_model(db, GROUPS)


def test_a_table_that_moves_to_another_access_method_is_no_longer_answered(db, dsn):
    db.execute(f"{SETUP}; {OTHER_METHOD}")
    train(dsn, "visits")
    assert source(db) == "model"
    db.execute("ALTER TABLE visits SET ACCESS METHOD other; SET pg_bayes.max_age = '1 hour'")
    assert source(db) == "exact"


@pytest.mark.parametrize("keeper", KEEPERS)
def test_a_table_that_an_extension_takes_over_stops_answering_and_is_not_trained(db, dsn, keeper):
    catalog, take_over = KEEPERS[keeper]
    db.execute(f"{SETUP}; {catalog}")
    db.execute(REGISTER, [keeper.lower()])
    train(dsn, "visits")
    with open_connection(dsn) as before:
        assert_exact_from_model(before, TOTAL)
    db.execute(take_over)
    assert_only_within_max_age(db)
    with pg_bayes.connect(dsn) as client:
        assert client.query(TOTAL)[0]["_source"] == "exact"
        with pytest.raises(InvalidInput, match=f"{keeper} keeps rows of public.visits") as refusal:
            client.train("visits")
        assert "materialized view" in refusal.value.hint
        assert keeper in str(client.retrain("visits")[0].failure)
        db.execute("CREATE MATERIALIZED VIEW copy AS TABLE visits; RESET pg_bayes.max_age")
        client.train("copy")
    assert_exact_from_model(db, TOTAL.replace("visits", "copy"))


@pytest.fixture(scope="module")
def restored(module_dsn, tmp_path_factory):
    """A restored database, with a trained table for each of the CHANGES."""
    with open_connection(module_dsn) as db:
        for name in CHANGES:
            db.execute(SETUP.replace("visits", f"visits_{name}"))
    train(module_dsn, [f"visits_{name}" for name in CHANGES])
    with empty_database(module_dsn) as target:
        copy_database(module_dsn, target, folder=tmp_path_factory.mktemp("dump"))
        with pg_bayes.connect(target) as client:
            yield client


@pytest.mark.parametrize("name", CHANGES)
def test_a_table_that_is_changed_after_its_restore_is_not_answered_wrongly(restored, name):
    table, warm = f"visits_{name}", restored.connection
    queries = [query.replace("visits", table) for query in (TOTAL, GROUPS)]
    warm.execute(f"VACUUM {table}")
    for query in queries:
        assert_exact_from_model(warm, query)
        assert restored.query(query)[0]["_source"] == "model"
    for statement in (CHANGES[name].format(table), f"VACUUM (FREEZE) {table}"):
        warm.execute(statement)
        with pg_bayes.connect(warm.info.dsn) as new:
            for query in queries:
                expected = truth(warm, query)
                assert same_rows(values(aqp(warm, query)), expected), query
                for client in (restored, new):
                    assert same_rows(values(load_rows(client.query_json(query))), expected), query
    assert [run.failure for run in restored.retrain(table)] == [None]
    for query in queries:
        assert_exact_from_model(warm, query)
