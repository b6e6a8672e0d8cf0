"""A model that does not hold its table: bounds that hold, and the contract."""

import os
from collections import defaultdict
from contextlib import suppress
from decimal import Decimal
from itertools import islice

import numpy as np
import psycopg
import pytest
from answers import aqp, modelled, same_rows, same_value, train, truth, values, worst_error
from examiner import Examiner
from learning import learned_from
from psycopg import errors
from random_sql import TYPES, DashboardQueries, table_sql

import pg_bayes
from pg_bayes.engine.slab import SlabPlan
from pg_bayes.engine.tree import Key
from pg_bayes.model.column import Kind
from pg_bayes.model.inference import Inference, Shape
from pg_bayes.query.draw import Sampled, draw_queries

ORDERS = """
SELECT setseed(0.3);
CREATE TABLE t AS
SELECT 'shop ' || shop AS shop, 'city ' || shop / 4 AS city, day, quantity,
    (8 + (random() * 6 + shop % 3 * random() * 6))::int AS hour,
    (quantity * (1 + shop % 5) * (1 + random() / 2))::int AS price,
    CASE WHEN shop % 3 > 0 THEN random() < 0.02 * quantity END AS returned
FROM (
    SELECT shop, date '2024-01-01' + (shop + random() * 60)::int AS day,
        (1 + random() ^ 3 * (5 + shop))::int AS quantity
    FROM (SELECT (random() ^ 2 * 39)::int AS shop FROM generate_series(1, 120000)) AS shops
) AS sales
"""
KINDS = {"shop": Kind.TEXT, "city": Kind.TEXT, "day": Kind.DATE, "returned": Kind.BOOLEAN}
KINDS |= dict.fromkeys(("quantity", "hour", "price"), Kind.INTEGER)


@pytest.fixture(scope="module")
def orders(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(ORDERS)
        assert not train(module_dsn, "t", max_size="110kB").exact
        yield db


@pytest.fixture(scope="module")
def drawn(orders):
    """Drawn queries, with the truth and the model's answer."""
    columns = []
    for name, kind in KINDS.items():
        texts = [text for (text,) in orders.execute(f"SELECT {name}::text FROM t LIMIT 3000")]
        columns.append(Sampled(name, kind, texts, len(set(texts))))
    queries = islice(draw_queries("t", columns, seed=11), 300)
    return [(query, truth(orders, query), modelled(orders, query)) for query in queries]


def by_key(rows):
    return {tuple(row[:-1]): row[-1] or 0 for row in rows}


def test_bounds_hold_for_each_aggregate(drawn):
    held = defaultdict(list)
    for _, expected, rows in drawn:
        true = by_key(expected)
        for row, (*key, value) in zip(rows, values(rows), strict=True):
            ((name, (low, high)),) = row["_bounds"].items()
            if low == high:
                assert abs((value or 0) - true.get(tuple(key), 0)) < Decimal("1e-9")
            elif name != "avg" or tuple(key) in true:
                held[name].append(float(low) <= true.get(tuple(key), 0) <= float(high))
    assert sorted(held) == ["avg", "count", "sum"]
    for found in held.values():
        assert len(found) > 300
        assert np.mean(found) >= 0.93


def test_bounds_hold_where_training_keeps_only_part_of_the_table(
    orders, drawn, module_dsn, monkeypatch
):
    orders.execute("CREATE TABLE large AS TABLE t")
    monkeypatch.setattr("pg_bayes.learn.survey.SAMPLE_ROWS", 6000)
    train(module_dsn, "large", max_size="30kB")
    held = []
    for query, expected, _ in drawn:
        true, rows = by_key(expected), modelled(orders, query.replace("FROM t", "FROM large"))
        for row, (*key, _) in zip(rows, values(rows), strict=True):
            ((low, high),) = row["_bounds"].values()
            if low != high and tuple(key) in true:
                held.append(float(low) <= true[tuple(key)] <= float(high))
    assert len(held) > 1000
    assert np.mean(held) >= 0.93


@pytest.mark.parametrize(("max_error", "inexact"), [(None, 5), (0.4, 20)])
def test_most_queries_are_answered_and_each_value_well(orders, drawn, max_error, inexact):
    found = []
    for query, expected, _ in drawn:
        with suppress(errors.FeatureNotSupported):
            found.append(worst_error(aqp(orders, query, max_error, False), expected))
    assert len(found) > 0.6 * len(drawn)
    assert sum(error > 1e-9 for error in found) > inexact
    assert max(found) <= (max_error or 0.1)


UNCERTAIN = "FROM t WHERE day < '2024-02-11' AND price > 33 AND hour BETWEEN 10 AND 13"


def test_max_error_decides_the_source(orders):
    query = f"SELECT count(*) {UNCERTAIN}"
    (row,) = aqp(orders, query, 1, False)
    bound = row["count"] / row["_bounds"]["count"][0] - 1
    assert aqp(orders, query, bound * 1.1)[0]["_source"] == "model"
    assert aqp(orders, query, bound * 0.9)[0]["_source"] == "exact"
    with orders.transaction(force_rollback=True):
        orders.execute(f"SET LOCAL pg_bayes.max_error = {bound * 0.9}")
        with pytest.raises(errors.FeatureNotSupported, match='column "count" may be off by'):
            aqp(orders, query, None, False)


def test_the_error_is_that_after_arithmetic(orders):
    ((count,),) = values(modelled(orders, f"SELECT count(*) {UNCERTAIN}"))
    assert aqp(orders, f"SELECT count(*) * 2 {UNCERTAIN}")[0]["_source"] == "model"
    assert aqp(orders, f"SELECT count(*) - {count - 1} {UNCERTAIN}")[0]["_source"] == "exact"


def test_groups_that_having_or_limit_may_cut_count_as_error(orders):
    groups = f"SELECT hour, count(*) {UNCERTAIN} GROUP BY hour"
    counts = sorted(count for _, count in values(modelled(orders, groups)))
    sources = {
        f"HAVING count(*) > {counts[0] // 2}": "model",
        f"HAVING count(*) >= {counts[1]}": "exact",
        "ORDER BY hour LIMIT 2": "model",
        f"ORDER BY abs(count(*) - {(counts[0] + counts[1]) / 2}) LIMIT 1": "exact",
    }
    assert {end: aqp(orders, f"{groups} {end}", 0.5)[0]["_source"] for end in sources} == sources


@pytest.mark.parametrize(
    "aggregate",
    [
        "min(price)",
        "max(day)",
        "stddev(price)",
        "percentile_cont(0.9) WITHIN GROUP (ORDER BY price)",
        "percentile_disc(0.5) WITHIN GROUP (ORDER BY day)",
        "count(DISTINCT day)",
        "sum(price * quantity) - sum(hour)",
        "100.0 * count(*) FILTER (WHERE returned OR price > 90) / count(*)",
        "avg(CASE WHEN day < '2024-02-02' THEN price - hour END)",
        "count(*) / sum(count(*)) OVER ()",
    ],
)
def test_bounds_of_other_aggregates_hold(orders, aggregate):
    held = []
    for condition in (
        "hour < 10",
        "hour = 12 AND quantity > 2",
        "day > '2024-02-03' AND hour > 13",
    ):
        query = f"SELECT city, {aggregate} AS v FROM t WHERE {condition} GROUP BY city"
        true = dict(truth(orders, query))
        for row in modelled(orders, query):
            low, high = row["_bounds"]["v"]
            held += (
                []
                if low is None
                else [low <= (v := true[row["city"]]) <= high or same_value(low, v)]
            )
    assert len(held) > 15
    assert np.mean(held) >= 0.9


def test_no_group_is_invented_and_none_that_matters_is_missing(orders):
    """Cities end at day 60 past their shops' numbers, which the network blurs."""
    late = "FROM t WHERE day > '2024-03-12' AND hour > 9 AND quantity > 1 GROUP BY shop"
    for aggregate in ("count(*)", "sum(price)", "avg(price)", "max(price)"):
        query = f"SELECT shop, {aggregate} {late}"
        for max_error in (0.1, 5, 1e6):
            assert worst_error(aqp(orders, query, max_error), truth(orders, query)) <= max_error
    shops = f"SELECT shop {late}"
    assert same_rows(values(aqp(orders, shops, 1e6)), truth(orders, shops))


def test_running_totals_give_what_the_tree_gives(orders):
    learned = learned_from(orders, max_size=80_000)
    inference, columns = Inference(learned.network), learned.network.columns
    examiner, compared = Examiner(columns, learned.sample), 0
    for question in examiner.aggregates(500):
        keys = [Key(number, columns[number].size) for number in question.keys]
        shape = Shape.of(question.allowed, keys, examiner.measures_of(question))
        if isinstance(inference.plans[shape], SlabPlan):
            compared += 1
            quick = examiner.estimate(question, inference)
            inference.plans[shape] = inference.tree_plan(shape)
            np.testing.assert_allclose(quick.values, examiner.estimate(question, inference).values)
            del inference.plans[shape]
    assert compared > 20


def test_no_error_is_claimed_only_for_what_is_so(db, dsn):
    """Every kind of query, on a model that is far too small for its table."""
    db.execute(TYPES + table_sql("seeds", 6))
    db.execute(
        """
        SELECT setseed(0.5);
        CREATE TABLE t AS SELECT s.* FROM seeds s, generate_series(1, 40) WHERE random() < 0.9;
        UPDATE t SET f = f + random(), n = n + round(random()::numeric, 4),
            i = i + (random() * 9)::int,
            tz = tz + random() * interval '90 days', t = t || (random() * 900)::int
        WHERE random() < 0.7;
        CREATE VIEW t_view AS SELECT * FROM t WHERE v <> 'yy' OR b;
        SELECT pg_stat_force_next_flush()
        """
    )
    assert not train(dsn, "t", max_size="9kB").exact
    queries, sure, unsure = DashboardQueries(0), 0, 0
    for _ in range(int(os.environ.get("PG_BAYES_TEST_QUERIES", "400"))):
        query = queries.query("t")
        try:
            expected = truth(db, query)
        except (psycopg.DataError, psycopg.ProgrammingError):
            continue
        try:
            modelled(db, query)
            unsure += 1
            rows = aqp(db, query, 0, False)
        except (psycopg.DataError, errors.FeatureNotSupported, errors.ProgramLimitExceeded):
            continue
        sure += 1
        assert same_rows(values(rows), expected), query
    assert unsure - sure > 50
    assert sure > 10


def test_columns_with_too_many_pairs_of_values_are_compared_coarsely(db, dsn, monkeypatch):
    db.execute(
        "SELECT setseed(0.1); CREATE TABLE t AS SELECT (random() * 999)::int AS a,"
        " nullif((random() * 999)::int, 5) AS b FROM generate_series(1, 200000)"
    )
    assert not train(dsn, "t", max_size="40kB").exact
    monkeypatch.setattr("pg_bayes.query.states.budget.MAX_JOINED", 100_000)
    with pg_bayes.connect(dsn) as client:
        for test in ("<", "<=", "=", "<>", ">"):
            query = f"SELECT count(*) FROM t WHERE b {test} a"
            (row,), ((true,),) = client.query(query, "infinity", False), truth(db, query)
            low, high = row["_bounds"]["count"]
            assert low <= true <= high
            assert abs(row["count"] - true) < max(0.01 * true, 50)
