"""Joins of tables that gain rows: answered meanwhile, and carried over by a refresh."""

import numpy as np
import pytest
from answers import aqp, assert_exact_from_model, modelled, truth, values, worst_error

import pg_bayes
from pg_bayes.client.database import ClientDatabase
from pg_bayes.learn import fit
from pg_bayes.learn.joins import measure
from pg_bayes.store.links import read_links

ORDERS = """
INSERT INTO orders SELECT n, date '2020-01-01' + n / 20, abs(hashint4(n)) % 5
FROM generate_series({}, {}) n
"""
LINES = """
INSERT INTO lines SELECT id, placed + k, {} + region * 10 + abs(hashint4(id + k)) % 5, '{}'
FROM orders, generate_series(1, {}) k WHERE {}
"""
JOIN = "FROM lines JOIN orders ON id = order_id"
QUERIES = [
    f"SELECT count(*) {JOIN}",
    f"SELECT region, sum(quantity) {JOIN} GROUP BY 1",
    f"SELECT count(*) {JOIN} WHERE placed > '2021-05-16'",
    f"SELECT avg(quantity) {JOIN} WHERE kind = 'late' AND region < 3",
    "SELECT count(*) FROM lines LEFT JOIN orders ON id = order_id WHERE id IS NULL",
    "SELECT count(*) FROM orders"
    " WHERE EXISTS (SELECT FROM lines WHERE order_id = id AND kind = 'late')",
]


@pytest.fixture
def client(db, dsn):
    db.execute(
        "CREATE TABLE orders (id int PRIMARY KEY, placed date, region int); CREATE TABLE lines"
        " (order_id int REFERENCES orders, shipped date, quantity int, kind text)"
    )
    db.execute(f"{ORDERS.format(1, 10000)}; {LINES.format(0, 'usual', 3, 'true')}".encode())
    with pg_bayes.connect(dsn) as connected:
        yield connected


@pytest.fixture
def large(client, monkeypatch):
    """Trained as large tables are: their keys have spans, and a sample vouches for their join."""
    monkeypatch.setattr(fit, "FAMILY_CELLS", 5000)
    monkeypatch.setattr(fit, "EXACT_CELLS", 1000)
    monkeypatch.setattr(fit, "MAX_STATES", 1000)
    client.train(["orders", "lines"], max_size="100kB")


def grow(db, share=1):
    """New orders with their lines, and more lines for old orders."""
    db.execute(ORDERS.format(10001, 10000 + 400 * share).encode())
    db.execute(LINES.format(0, "usual", 3, "id > 10000").encode())
    db.execute(LINES.format(40, "late", 1, f"id % 10 < {share}").encode())


def assert_within_bounds(db, query):
    true = {tuple(row[:-1]): row[-1] for row in truth(db, query)}
    for row in aqp(db, query, 100, False):
        ((low, high),) = row["_bounds"].values()
        assert float(low) - 1e-9 <= true[tuple(row.values())[:-3]] <= float(high) + 1e-9, query


def test_new_rows_on_both_sides_are_joined_exactly(db, client):
    client.train(["orders", "lines"])
    grow(db)
    for query in QUERIES[:5]:
        assert_exact_from_model(db, query)


def test_old_rows_that_match_new_ones_are_counted_until_they_go(db, client):
    db.execute("ALTER TABLE lines DROP CONSTRAINT lines_order_id_fkey")
    db.execute("INSERT INTO lines SELECT 20000, '2022-01-01', n FROM generate_series(1, 9) n")
    client.train(["orders", "lines"], joins=["lines.order_id=orders.id"])
    db.execute("INSERT INTO orders VALUES (20000, '2022-01-01', 7)")
    assert_exact_from_model(db, QUERIES[1])
    assert aqp(db, QUERIES[4]) == [{"count": 0, "_bounds": None, "_source": "exact"}]
    db.execute("DELETE FROM lines WHERE order_id = 20000 AND quantity = 9")
    assert_within_bounds(db, QUERIES[1])


@pytest.mark.parametrize("table", ["outer_keys", "inner_keys"])
def test_a_new_null_is_not_overlooked_by_not_in(db, client, table):
    db.execute(
        "CREATE TABLE outer_keys AS SELECT n % 10 AS k FROM generate_series(1, 10000) n;"
        " CREATE TABLE inner_keys AS SELECT n % 5 AS k FROM generate_series(1, 100) n"
    )
    client.train(["outer_keys", "inner_keys"])
    query = "SELECT count(*) FROM outer_keys WHERE k NOT IN (SELECT k FROM inner_keys)"
    db.execute("INSERT INTO outer_keys VALUES (77); INSERT INTO inner_keys VALUES (88)")
    assert_exact_from_model(db, query)
    db.execute(f"INSERT INTO {table} VALUES (NULL)".encode())
    assert values(aqp(db, query)) == truth(db, query)


@pytest.mark.usefixtures("large")
def test_a_sample_drawn_after_new_rows_came_leaves_them_out(db, client):
    db.execute(LINES.format(40, "late", 1, "id % 4 = 0").encode())
    client.train("orders", max_size="100kB")
    for query in QUERIES[:4]:
        assert worst_error(aqp(db, query, None, False), truth(db, query)) < 0.04


@pytest.mark.usefixtures("large")
@pytest.mark.parametrize("order", [("orders", "lines"), ("lines", "orders")])
def test_a_refresh_extends_links_and_samples_without_measuring_them_again(
    db, client, monkeypatch, order
):
    grow(db, 4)
    monkeypatch.setattr(measure, "measure_link", pytest.fail)
    monkeypatch.setattr(measure.Sampler, "draw", pytest.fail)
    assert [(run.action, run.failure) for run in client.retrain(order)] == [("refresh", None)] * 2
    (oid,) = db.execute("SELECT 'lines'::regclass::oid").fetchone()
    (link,), ((rows,),) = read_links(ClientDatabase(db), oid), truth(db, QUERIES[0])
    assert link.rows == rows == pytest.approx(np.sum(link.bridge.counts))
    for query in QUERIES:
        assert_within_bounds(db, query)
        assert worst_error(modelled(db, query), truth(db, query)) < 0.15, query
    assert aqp(db, QUERIES[-1])[0]["_source"] == "model"


@pytest.mark.usefixtures("large")
def test_a_runs_time_includes_its_joins(db, client, monkeypatch):
    grow(db)
    monkeypatch.setattr(
        measure.Sampler, "roots", lambda *_: db.execute("SELECT pg_sleep(1)") and []
    )
    client.retrain("lines")
    last = "SELECT duration > '1 s' FROM bn_runs ORDER BY started_at DESC"
    assert db.execute(last).fetchone() == (True,)
