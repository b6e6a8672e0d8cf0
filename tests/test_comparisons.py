"""Comparisons between two columns of a table, alone and in joins."""

import itertools

import psycopg
import pytest
from answers import assert_exact_from_model, modelled, train, truth

import pg_bayes

OPERATORS = ("<", "<=", "=", ">=", ">")
TABLES = """
SELECT setseed(0.3);
CREATE TABLE small AS SELECT n % 5 AS k, nullif((random() * 9)::int, 4) AS a,
    nullif((random() * 12)::int, 7) AS b, (random() * 6)::int * 2 AS c, 3 AS same
    FROM generate_series(1, 200) n;
CREATE TABLE keys AS SELECT n AS k, n % 3 AS g FROM generate_series(1, 7) n;
CREATE TABLE events AS SELECT a, nullif(a + (random() * 80)::int - 30, 50) AS smooth,
    CASE WHEN random() < 0.3 THEN a ELSE a + (random() * 80)::int - 40 END AS tied,
    (random() * 3)::int AS g
    FROM (SELECT (random() * 399)::int AS a FROM generate_series(1, 60000)) AS s;
CREATE TABLE spread AS SELECT a, a + (random() * 400)::int - 150 AS b
    FROM (SELECT (random() * 399)::int AS a FROM generate_series(1, 100000)) AS s;
"""


@pytest.fixture(scope="module")
def tables(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(TABLES)
        train(module_dsn, "small")
        train(module_dsn, "keys")
        assert not train(module_dsn, "events", max_size="40kB").exact
        yield db


@pytest.mark.parametrize(
    "source", ["small", "small JOIN keys USING (k)", "keys LEFT JOIN small USING (k)"]
)
def test_tables_held_exactly_give_exact_answers(tables, source):
    for first, second in zip(OPERATORS, OPERATORS[2:] + OPERATORS[:2], strict=True):
        for test in (f"a {first} b", f"a {first} b AND c {second} b AND a > 1", f"same {first} a"):
            for head, tail in (("count(*), sum(c)", ""), ("b, k, avg(a)", "GROUP BY b, k")):
                query = f"SELECT {head} FROM {source} WHERE {test} {tail}"
                assert_exact_from_model(tables, query)


def test_a_large_table_sends_the_same_totals_each_time(tables, module_dsn):
    tables.execute("CREATE TABLE wide AS SELECT n % 5 AS k, n AS v FROM generate_series(1, 6000) n")
    train(module_dsn, "wide")
    for argument in ("v", "v * 2", "v", "v * 2"):
        for test in ("true", "g = 1", "v > 9", "k < v"):
            query = f"SELECT sum({argument}) FROM wide w LEFT JOIN keys USING (k) WHERE {test}"
            assert_exact_from_model(tables, query)


def test_the_contraction_agrees_with_listing_every_pair(tables, module_dsn, monkeypatch):
    queries = [
        f"SELECT {key}, count(*), sum(tied) FROM events WHERE smooth {operator} a {more} GROUP BY 1"
        for operator, (key, more) in itertools.product(
            OPERATORS,
            [("g", "AND a < 99"), ("smooth / 50", ""), ("g", "AND a <= tied AND tied < 9")],
        )
    ]

    def answers():
        with pg_bayes.connect(module_dsn) as client:
            found = [client.query(query, "infinity", False) for query in queries]
        return [[value for row in rows for value in list(row.values())[:3]] for rows in found]

    pushed = answers()
    monkeypatch.setattr("pg_bayes.query.groups.ordering", lambda *_: None)
    for query, found, listed in zip(queries, pushed, answers(), strict=True):
        assert found == pytest.approx(listed, abs=1), query


@pytest.mark.parametrize("other", ["smooth", "tied"])
@pytest.mark.parametrize(
    "query",
    [
        *(f"SELECT count(*) AS n FROM events WHERE a {op} {{}}" for op in (*OPERATORS, "<>")),
        "SELECT count(*) AS n FROM events WHERE a - {} < 0 AND g = 1 AND a < 60",
        "SELECT sum(CASE WHEN a < {} THEN 1 ELSE 0 END) AS n FROM events WHERE a < 60",
    ],
)
def test_bounds_hold_where_many_rows_have_equal_values(tables, query, other):
    query = query.format(other)
    (row,), ((true,),) = modelled(tables, query), truth(tables, query)
    low, high = row["_bounds"]["n"]
    assert float(low) <= true <= float(high)


def test_bounds_stay_narrow_where_few_do(tables, module_dsn):
    assert not train(module_dsn, "spread", max_size="32kB").exact
    query = "SELECT count(*) FROM spread WHERE a < b"
    (row,), ((true,),) = modelled(tables, query), truth(tables, query)
    low, high = row["_bounds"]["count"]
    assert low <= true <= high
    assert high - low < 0.1 * row["count"]


def test_the_sample_of_a_join_meets_the_comparison_too(db, dsn):
    db.execute(
        """
        SELECT setseed(0.4);
        CREATE TABLE person AS SELECT n AS id, (random() * 199)::int AS score
            FROM generate_series(1, 20000) n;
        CREATE TABLE sale AS SELECT 1 + (random() * 19999)::int AS person,
            (random() * 19)::int AS a, (random() * 19)::int AS b FROM generate_series(1, 60000)
        """
    )
    with pg_bayes.connect(dsn) as client:
        client.train(["sale", "person"], max_size="30kB", joins=["sale.person=person.id"])
    query = "SELECT count(*) FROM sale JOIN person ON id = person WHERE a < b AND score < 120"
    (row,), ((true,),) = modelled(db, query), truth(db, query)
    low, high = row["_bounds"]["count"]
    assert 0.8 * true < low <= true <= high < 1.2 * true
