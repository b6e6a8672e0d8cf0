"""Columns with more values than a model keeps: estimates stay within filter and bounds."""

from decimal import Decimal

import psycopg
import pytest
from answers import aqp, modelled, train, truth, values


@pytest.fixture(scope="module")
def events(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(
            """
            SELECT setseed(0.1);
            CREATE TABLE events AS
            SELECT n AS id, timestamptz '2023-01-01 00:00Z' + n * interval '1051 s' AS at,
                n % 7 AS k,
                random() AS x, (random() * 900)::numeric(8, 2) AS price, random()::real AS r,
                date '1900-01-01' + n AS day, md5(n::text) AS token,
                CASE WHEN n > 59990 THEN 'NaN' ELSE random() END AS odd
            FROM generate_series(1, 60000) n;
            SET TimeZone = 'America/New_York';
            """
        )
        assert not train(module_dsn, "events", max_size="60kB").exact
        yield db


def assert_within_bounds(db, query, keys=0):
    rows, expected = modelled(db, query), truth(db, query)
    assert sorted(row[:keys] for row in values(rows)) == sorted(row[:keys] for row in expected)
    by_key = {tuple(row[:keys]): row[keys:] for row in expected}
    for row, found in zip(rows, values(rows), strict=True):
        for (low, high), true in zip(
            row["_bounds"].values(), by_key[tuple(found[:keys])], strict=True
        ):
            assert low == "-Infinity" or low <= true, row
            assert high == "Infinity" or true <= high, row
    return values(rows)


@pytest.mark.parametrize(
    "query",
    [
        "extract(year FROM at), count(*) FROM events WHERE at >= '2024-01-01' AND at < '2025-1-1'",
        "date_trunc('month', at), sum(price) FROM events"
        " WHERE at BETWEEN '2023-03-01' AND '2023-04-20'",
        "id / 10000, count(*) FROM events WHERE id >= 20000 AND id < 40000",
        "extract(year FROM at), count(*) FROM events",
        "to_char(at, 'YYYY-MM'), count(*) FROM events WHERE k = 1",
        "date_trunc('week', at), count(*) FROM events WHERE at BETWEEN '2023-5-3' AND '2023-5-20'",
        "x > 0.5, count(*) FROM events WHERE x > 0.5",
        "floor(price / 300), count(*), avg(price) FROM events WHERE price < 600",
        "extract(year FROM day), count(*) FROM events"
        " WHERE day > '1949-12-31' AND day < '1951-01-01'",
    ],
)
def test_groups_are_those_that_the_filter_allows(events, query):
    assert_within_bounds(events, f"SELECT {query} GROUP BY 1", keys=1)


@pytest.mark.parametrize(
    ("column", "low", "high"),
    [
        ("id", "500", "520"),
        ("x", "0.5", "0.501"),
        ("r", "0.25", "0.26"),
        ("price", "100.005", "101"),
        ("day", "'1950-02-03'", "'1950-02-20'"),
        ("at", "'2023-06-15 12:00-04'", "'2023-06-16 09:30-04'"),
    ],
)
def test_extremes_lie_within_the_filter(events, column, low, high):
    query = f"""SELECT min({column}) > {low} AND max({column}) < {high}
        FROM events WHERE {column} > {low} AND {column} < {high}"""
    assert values(modelled(events, query)) == [[True]]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("bn_avg('events', 'id', 'id BETWEEN 500 AND 520')", 510),
        ("bn_count('events', 'id BETWEEN 500 AND 520')", 21),
        ("bn_count('events', 'id = 500.5')", 0),
        ("bn_count('events', 'id::float8 > 500 AND id::float8 < 450')", 0),
        ("bn_count('events', 'id::float8 BETWEEN 500 AND 539')", 40),
        ("bn_count('events', $$at::date = '2023-05-05'$$)", 82),
        ("bn_sum('events', 'odd', 'id BETWEEN 3 AND 900')", 450),
    ],
)
def test_a_part_of_a_span_gets_its_share(events, call, expected):
    assert events.execute(f"SELECT {call}").fetchone()[0] == pytest.approx(expected, rel=0.15)


def test_an_aggregates_own_filter_meets_the_querys(events):
    query = "SELECT count(*) FILTER (WHERE x > 0.5) FROM events WHERE x <= 0.5"
    assert values(modelled(events, query)) == [[0]]


def test_sums_and_ends_of_a_whole_column(events):
    query = "SELECT sum(price), min(id), max(at),"
    query += " percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM events"
    ((total, *ends, _),), ((true_total, *true_ends, _),) = (
        assert_within_bounds(events, query),
        truth(events, query),
    )
    assert ends == true_ends
    assert abs(total / true_total - 1) < Decimal("1e-6")


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM events WHERE token = 'c4ca4238a0b923820dcc509a6f75849b'",
        "SELECT count(*) FROM events WHERE token = 'no such token'",
        "SELECT count(*) FROM events WHERE token LIKE 'c4%'",
        "SELECT count(*) FROM events WHERE token > 'c'",
        "SELECT sum(price) FROM events WHERE id = 777",
        "SELECT count(*) FROM events WHERE id % 100 = 0",
        "SELECT count(*) FROM events WHERE x < r",
        "SELECT count(DISTINCT token) FROM events",
        "SELECT extract(minute FROM at), count(*) FROM events GROUP BY 1",
        "SELECT id, count(*) FROM events WHERE id < 5 GROUP BY id",
        "SELECT left(token, 1), count(*) FROM events GROUP BY 1",
        "SELECT DISTINCT id / 10000 FROM events ORDER BY 1 DESC LIMIT 1",
        "SELECT date_trunc('month', at), count(*) FROM events GROUP BY 1 ORDER BY 1 LIMIT 1",
        "SELECT sum(odd) FROM events WHERE id > 59900",
    ],
)
def test_what_the_model_does_not_know_goes_to_the_exact_query(events, query):
    assert {row["_source"] for row in aqp(events, query)} == {"exact"}


@pytest.mark.parametrize("first", ["date '0010-01-01 BC'", "date '9990-01-01'"])
def test_spans_of_years_that_python_lacks(db, dsn, first):
    db.execute(
        f"CREATE TABLE far AS SELECT {first} + abs(hashint4(n)) % 8000 AS day,"
        " n % 7 AS k, hashint4(-n) % 50 AS v FROM generate_series(1, 30000) n".encode()
    )
    assert not train(dsn, "far", max_size="10kB").exact
    query = f"SELECT count(*) FROM far WHERE day < {first} + 5000"
    assert values(aqp(db, query)) == truth(db, query)
