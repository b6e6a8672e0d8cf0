"""On tables that a model holds exactly, random queries give PostgreSQL's own answers."""

import os

import psycopg
import pytest
from answers import aqp, same_rows, train, truth, values
from random_sql import TYPES, DashboardQueries, Queries, table_sql

SEEDS = range(int(os.environ.get("PG_BAYES_TEST_SEEDS", "8")))
ZONES = ["UTC", "America/New_York", "Asia/Kathmandu"]


@pytest.fixture(scope="module")
def tables(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(TYPES)
        for seed in SEEDS:
            db.execute(table_sql(f"t{seed}", seed).encode())
            db.execute(f"CREATE VIEW t{seed}_view AS SELECT * FROM t{seed} WHERE v <> 'yy' OR b")
            assert train(module_dsn, f"t{seed}").exact
        yield db


def share_from_model(db, queries, table, count):
    """Check each answer, and give the share of them that a model gave."""
    answered = valid = 0
    for _ in range(count):
        query = queries.query(table)
        try:
            expected = truth(db, query)
        except (psycopg.DataError, psycopg.ProgrammingError):
            continue
        valid += 1
        try:
            rows = aqp(db, query, 0, False)
            answered += 1
        except psycopg.Error as refusal:
            assert refusal.sqlstate[:2] in ("0A", "22", "54", "55"), query
            print(refusal.diag.message_primary, query)
            rows = aqp(db, query, 0)
        assert same_rows(values(rows), expected, "LIMIT" in query), (query, values(rows), expected)
    assert valid > count * 0.8
    return answered / valid


@pytest.mark.parametrize("seed", SEEDS)
def test_counts_sums_and_averages(tables, seed):
    tables.execute(f"SET TimeZone = '{ZONES[seed % 3]}'")
    assert share_from_model(tables, Queries(seed), f"t{seed}", 200) > 0.93


@pytest.mark.parametrize("seed", SEEDS)
def test_all_that_dashboards_send(tables, seed):
    tables.execute(f"SET TimeZone = '{ZONES[seed % 3]}'")
    assert share_from_model(tables, DashboardQueries(seed), f"t{seed}", 200) > 0.9


@pytest.mark.parametrize("seed", SEEDS[1:])
def test_rows_added_since_training(tables, seed):
    """They are drawn anew, and so have new combinations, values and NULLs."""
    table = f"grown{seed}"
    tables.execute(
        f"CREATE TABLE {table} AS SELECT t.* FROM t{seed} t, generate_series(1, 200);"
        f" CREATE VIEW {table}_view AS SELECT * FROM {table} WHERE v <> 'yy' OR b;"
        " SELECT pg_stat_force_next_flush()".encode()
    )
    train(tables.info.dsn, table)
    tables.execute(f"INSERT INTO {table} SELECT * FROM t{SEEDS[seed - 1]} LIMIT 9".encode())
    queries = (DashboardQueries if seed % 2 else Queries)(seed)
    assert share_from_model(tables, queries, table, 100) > 0.2
