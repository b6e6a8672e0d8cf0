"""Rows that are sorted by their keys need no server, and come as PostgreSQL sorts them."""

import itertools

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, train

import pg_bayes

SETUP = """
CREATE TABLE t AS
SELECT (ARRAY['b', 'A', 'a', 'É', NULL])[1 + n % 5] COLLATE "und-x-icu" AS a,
    nullif(n % 7 - 3, 0) AS b, n % 2 AS "1", n AS c
FROM generate_series(1, 200) n
"""
WAYS = ("", " ASC", " desc", " NULLS FIRST", " DESC NULLS LAST")


@pytest.fixture(scope="module")
def db(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as connection:
        connection.execute(SETUP)
        train(module_dsn, "t")
        yield connection


@pytest.mark.parametrize("outputs", ["a, b", "b AS a, a AS b", "a, b + 1 AS b", 'a, "1" AS b'])
def test_rows_are_in_postgresqls_order(db, outputs):
    for (first, second), ways in itertools.product(["ba", "12"], itertools.product(WAYS, WAYS)):
        order = f"{first}{ways[0]}, {second}{ways[1]}"
        query = f"SELECT {outputs}, sum(c) FROM t GROUP BY 2, 1 ORDER BY {order}"
        assert_exact_from_model(db, query, ordered=True)


def test_the_usual_form_takes_the_quick_path(db, module_dsn):
    with pg_bayes.connect(module_dsn) as client:
        client.count("t")
        assert client._session.recognize("SELECT a, count(*) FROM t GROUP BY 1 ORDER BY a DESC")


@pytest.mark.parametrize(
    "rest", ["1 ORDER BY 3", "2", "3", "1 ORDER BY b", "1 ORDER BY 0", "1 ORDER BY 1 DESCENDING"]
)
def test_what_postgresql_rejects_is_rejected(db, rest):
    with pytest.raises(psycopg.ProgrammingError):
        aqp(db, f"SELECT a, count(*) FROM t GROUP BY {rest}")
