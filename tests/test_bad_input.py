"""Bad input gets the right SQLSTATE and a hint, writes nothing, and leaves the backend alive."""

import threading
import time

import psycopg
import pytest
from answers import aqp, train, truth, values
from psycopg import errors

import pg_bayes


@pytest.fixture(scope="module")
def sales(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(
            """
            CREATE TABLE sales AS SELECT n % 7 AS shop, n % 11 AS units, 'k' || n % 3 AS kind,
                '{}'::json AS extra FROM generate_series(1, 500) n;
            CREATE TABLE untrained (x int);
            CREATE TABLE log (x int);
            CREATE SEQUENCE tickets;
            CREATE FUNCTION note() RETURNS int
                BEGIN ATOMIC INSERT INTO log VALUES (1) RETURNING x; END;
            CREATE FUNCTION stable_note() RETURNS int STABLE
                LANGUAGE plpgsql AS 'BEGIN RETURN note(); END';
            CREATE FUNCTION fixed_note() RETURNS int IMMUTABLE
                LANGUAGE plpgsql AS 'BEGIN RETURN note(); END';
            """
        )
        train(module_dsn, "sales")
        yield db
        assert db.execute("SELECT count(*), (SELECT count(*) FROM log) FROM sales").fetchone() == (
            500,
            0,
        )


BAD_QUERIES = [
    ("", "42601"),
    (" ; -- nothing", "42601"),
    ("SELEC 1", "42601"),
    ("SELECT count(*) FROM sales WHERE", "42601"),
    ("SELECT count(*) FROM sales WHERE kind = 'open", "42601"),
    ("SELECT count(*) FROM sales WHERE shop = 1 AND", "42601"),
    ("SELECT count(*) FROM nowhere", "42P01"),
    ("SELECT count(*) FROM no.where", "42P01"),
    ("SELECT sum(nothing) FROM sales", "42703"),
    ('SELECT count(*) FROM sales WHERE "Shop" = 1', "42703"),
    ("SELECT shop, count(*) FROM sales", "42803"),
    ("SELECT sum(kind) FROM sales", "42883"),
    ("SELECT count(*) FROM sales WHERE kind = 1", "42883"),
    ("SELECT count(*) FROM sales WHERE shop = 'x'", "22P02"),
    ("SELECT 1; SELECT 2", "42601"),
    ("SELECT count(*) FROM sales; DELETE FROM sales", "42601"),
    ("SELECT 1) AS q; DELETE FROM sales; SELECT * FROM (SELECT 1", "42601"),
    ("DELETE FROM sales", "25006"),
    ("DROP TABLE sales", "25006"),
    ("COMMIT", "25006"),
    ("SELECT * INTO copied FROM sales", "25006"),
    ("WITH gone AS (DELETE FROM sales RETURNING *) SELECT count(*) FROM gone", "25006"),
    ("SELECT * FROM sales FOR UPDATE", "25006"),
    ("SELECT nextval('tickets')", "25006"),
    ("SELECT count(*) FROM sales WHERE shop = note()", "25006"),
    ("SELECT count(*) FROM sales WHERE shop = stable_note()", "25006"),
    ("SELECT count(*) FROM sales WHERE shop = fixed_note()", "25006"),
]


@pytest.mark.parametrize(("query", "sqlstate"), BAD_QUERIES)
def test_a_bad_query(sales, module_dsn, query, sqlstate):
    for call in ("SELECT bn_aqp(%s)", "SELECT * FROM bn_rows(%s) AS t(x text)"):
        with pytest.raises(psycopg.Error) as raised:
            sales.execute(call, [query])
        assert raised.value.sqlstate == sqlstate
        assert raised.value.diag.message_hint
        assert "plpy" not in raised.value.diag.message_primary
    with pg_bayes.connect(module_dsn) as client, pytest.raises(pg_bayes.Error) as failure:
        client.query(query)
    assert (failure.value.sqlstate, bool(failure.value.hint)) == (sqlstate, True)


@pytest.mark.parametrize(
    ("call", "sqlstate"),
    [
        ("bn_aqp(NULL)", "22004"),
        ("bn_aqp('SELECT 1', -1)", "22023"),
        ("bn_aqp('SELECT 1', 'NaN')", "22023"),
        ("bn_aqp('SELECT 1', NULL, false)", "0A000"),
        ("bn_aqp('SELECT count(*) FROM untrained', NULL, false)", "55000"),
        ("bn_explain('SELECT nothing FROM sales')", "42703"),
        ("bn_count(NULL)", "22004"),
        ("bn_count(1::regclass)", "42P01"),
        ("bn_count('untrained', fallback => false)", "55000"),
        ("bn_count('sales', 'shop =')", "42601"),
        ("bn_count('sales', 'nothing = 1')", "42703"),
        ("bn_count('sales', 'shop')", "42804"),
        ("bn_count('sales', 'shop = 1) OR (shop = 2')", "42601"),
        ("bn_count('sales', 'true GROUP BY shop')", "42601"),
        ("bn_count('sales', 'true; DELETE FROM sales')", "42601"),
        ("bn_count('sales', 'shop = note()', fallback => false)", "0A000"),
        ("bn_count('sales', 'shop = fixed_note()', fallback => false)", "0A000"),
        ("bn_count('sales', 'random() < 0.5', fallback => false)", "0A000"),
        ("bn_count('sales', 'shop IN (SELECT 1)', fallback => false)", "0A000"),
        ("bn_count('sales', 'extra IS NULL', fallback => false)", "55000"),
        ("bn_count('sales', '1 / shop > 0', fallback => false)", "22012"),
        ("bn_count('sales', 'shop = note()')", "25006"),
        ("bn_count('sales', max_error => -1)", "22023"),
        ("bn_count('sales', fallback => NULL)", "22004"),
        ("bn_sum('sales', NULL)", "22023"),
        ("bn_sum('sales', 'kind')", "42883"),
        ("bn_sum('sales', 'units) + sum(units')", "42601"),
        ("bn_avg('sales', 'units, shop')", "42883"),
    ],
)
def test_a_bad_call(sales, call, sqlstate):
    with pytest.raises(psycopg.Error) as raised:
        sales.execute(f"SELECT {call}")
    assert raised.value.sqlstate == sqlstate
    assert raised.value.diag.message_hint
    assert "Traceback" not in str(raised.value)


@pytest.mark.parametrize("listed", ["a int", "a int, b int, c int"])
def test_bn_rows_needs_as_many_columns_as_the_query_has(sales, listed):
    with pytest.raises(errors.DatatypeMismatch, match="the query has 2 columns"):
        sales.execute(
            f"SELECT * FROM bn_rows('SELECT count(*), sum(units) FROM sales') AS t({listed})"
        )


def test_a_bad_setting_is_named(sales):
    with (
        pytest.raises(errors.InvalidParameterValue, match=r"pg_bayes\.max_error"),
        sales.transaction(),
    ):
        sales.execute("SET LOCAL pg_bayes.max_error = '5 percent'")
        aqp(sales, "SELECT count(*) FROM sales")
    assert aqp(sales, "SELECT count(*) FROM sales")[0]["_source"] == "model"


def test_the_exact_query_leaves_the_transaction_writable(sales):
    with sales.transaction(force_rollback=True):
        assert aqp(sales, "SELECT set_config('work_mem', '77MB', false)")[0]["_source"] == "exact"
        assert sales.execute("SHOW work_mem").fetchone() != ("77MB",)
        assert sales.execute("INSERT INTO log VALUES (1)").rowcount == 1


def _nested(opening, middle, closing, depth):
    return opening * depth + middle + closing * depth


HUGE_FILTERS = {
    "parentheses": _nested("(", "shop = 1", ")", 2000),
    "NOT": "NOT " * 2000 + "shop = 1",
    "few enough NOTs to parse": "NOT " * 390 + "shop = 1",
    "signs": "- " * 2000 + "shop = 1",
    "sums": " + ".join(["shop"] * 390) + " = 390",
    "casts": _nested("CAST(", "shop", " AS int)", 23) + " = 1",
    "calls": _nested("abs(", "shop", ")", 23) + " = 1",
    "calls named as types": _nested("int4(", "shop", ")", 22)
    + " = "
    + _nested("text(", "1", ")", 22)
    + "::int",
    "subscripts": "shop = " + _nested("(ARRAY[", "1", "])[1]", 11),
    "intervals": "shop = " + _nested("extract(day FROM interval '1 day' * ", "1", ")", 22),
    "arrays": "shop = ANY(" + _nested("ARRAY[", "1", "]", 6) + ")",
    "CASE": _nested("CASE WHEN true THEN ", "shop", " END", 500) + " = 1",
    "ORs on a column": " OR ".join(f"shop = {n}" for n in range(1, 4000)),
    "ORs across columns": " OR ".join(
        f"(shop = {n % 7} AND units = {n % 11})" for n in range(2000)
    ),
    "ANDs of ORs": " AND ".join(
        f"(shop <> {n % 7} OR units <> {n % 5} OR kind = 'k1')" for n in range(150)
    ),
    "a long list": f"shop IN ({', '.join(map(str, range(3, 100_000)))})",
    "a long string": f"kind <> '{'x' * 3_000_000}'",
}


@pytest.mark.parametrize("name", HUGE_FILTERS)
def test_a_huge_query_gets_the_right_answer(sales, name):
    query = f"SELECT count(*) FROM sales WHERE {HUGE_FILTERS[name]}"
    with sales.transaction():
        sales.execute("SET LOCAL statement_timeout = '60s'; SET LOCAL jit = off")
        assert values(aqp(sales, query)) == truth(sales, query)


def test_subqueries_that_double_an_expression_go_to_the_exact_query(sales):
    query = "SELECT units::float8 AS x FROM sales"
    for _ in range(16):
        query = f"SELECT x + x AS x FROM ({query}) AS doubled"
    with pytest.raises(errors.ProgramLimitExceeded):
        aqp(sales, f"SELECT sum(x) FROM ({query}) AS q", None, False)


SLOW_CALLS = {
    "the exact query": "SELECT bn_aqp('SELECT pg_sleep(60)')",
    "typed rows": "SELECT * FROM bn_rows('SELECT pg_sleep(60)') AS t(x text)",
    "the model": "SELECT bn_count('sales', 'shop > ' || n % 5) FROM generate_series(1, 9000000) n",
}


@pytest.mark.parametrize("name", SLOW_CALLS)
def test_statement_timeout(sales, name):
    with pytest.raises(errors.QueryCanceled, match="statement timeout"), sales.transaction():
        sales.execute("SET LOCAL statement_timeout = 200")
        sales.execute(SLOW_CALLS[name].encode())
    assert sales.execute("SELECT bn_count('sales')").fetchone() == (500,)


@pytest.mark.parametrize("name", SLOW_CALLS)
def test_cancelling(sales, name):
    canceller = threading.Thread(target=lambda: (time.sleep(0.3), sales.cancel_safe()))
    canceller.start()
    with pytest.raises(errors.QueryCanceled, match="user request"):
        sales.execute(SLOW_CALLS[name].encode())
    canceller.join()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE bayes.tensors SET data = set_byte(data, 3, get_byte(data, 3) # 1)"
        " WHERE name <> 'header'",
        "UPDATE bayes.tensors SET data = substr(data, 1, length(data) / 2)",
        "UPDATE bayes.tensors SET data = ''",
        "DELETE FROM bayes.tensors WHERE name = 'family 0'",
        "DELETE FROM bayes.tensors",
    ],
)
def test_a_damaged_model(db, dsn, damage):
    db.execute("CREATE TABLE t AS SELECT n % 9 AS x FROM generate_series(1, 90) n")
    train(dsn, "t")
    db.execute(damage)
    for call in ("bn_count('t', 'x = 1')", "bn_aqp('SELECT sum(x) FROM t')"):
        with pytest.raises(errors.DataCorrupted) as raised:
            db.execute(f"SELECT {call}")
        assert "rain" in raised.value.diag.message_hint
    train(dsn, "t")
    assert db.execute("SELECT bn_count('t', 'x = 1')").fetchone() == (10,)
