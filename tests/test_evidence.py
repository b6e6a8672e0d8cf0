"""Each kind of evidence: cliques, a span's worst case, the sample and its tails, joined rows."""

import doctest

import numpy as np
import psycopg
import pytest
from answers import aqp, assert_exact_from_model, modelled, train, truth, values, worst_error
from psycopg import errors
from visits import report, source

import pg_bayes
from pg_bayes.engine import tree
from pg_bayes.errors import TooLarge
from pg_bayes.learn import fit
from pg_bayes.learn.sample import Drawing, sampled_rows
from pg_bayes.model.column import Column, Kind
from pg_bayes.model.design import Design
from pg_bayes.model.network import Network
from pg_bayes.query.bounds import confidence
from pg_bayes.query.results import answer

# Tills close at night. A few payments are giant, and all of those are one clerk's.
ROWS = """
SELECT at, CASE WHEN extract(hour FROM at) > 7 AND random() < 0.5 THEN 'till' ELSE 'web' END AS way,
    clerk, (random() * 59)::int AS shelf, random() * 1000 AS weight, n % 7 * n % 9000 AS card,
    (CASE WHEN clerk = 7 AND random() < 0.004 THEN 1e6 ELSE 50 END * (1 + random()))::numeric(12, 2)
        AS paid
FROM (
    SELECT n, timestamp '2021-01-01' + (n + random()) * interval '2 min' AS at,
        (random() * 39)::int AS clerk
    FROM generate_series({}, {}) AS n OFFSET 0
) AS drawn
"""


@pytest.fixture(scope="module")
def sales(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(f"SELECT setseed(0.2); CREATE TABLE sales AS {ROWS.format(1, 120000)}")
        report(db)
        assert not train(module_dsn, "sales", max_size="600kB").exact
        yield db


def assert_vouched(db, query):
    """The model answers under default settings, not exactly, and keeps the contract."""
    rows, expected = aqp(db, query, None, False), truth(db, query)
    assert worst_error(rows, expected) <= 0.1, query
    assert any(low < high for row in rows for low, high in row["_bounds"].values()), query


def assert_within_bounds(db, query):
    (row,), ((true,),) = modelled(db, query), truth(db, query)
    ((low, high),) = row["_bounds"].values()
    assert low <= true <= high, (query, row, true)
    return low, high


@pytest.mark.parametrize(
    "query",
    [
        "SELECT extract(hour FROM at), way, count(*) FROM sales GROUP BY 1, 2",
        "SELECT count(*) FROM sales WHERE way = 'till' AND extract(hour FROM at) < 6",
        "SELECT extract(isodow FROM at), count(*) FROM sales WHERE way = 'till' GROUP BY 1",
        "SELECT date_trunc('month', at), count(*) FROM sales WHERE clerk = 3 GROUP BY 1",
    ],
)
def test_a_clique_holds_a_times_cycles(sales, query):
    assert_exact_from_model(sales, query)


def test_the_far_tail_is_kept_with_certainty(sales):
    for rest in ("shelf < 30 AND weight > 200", "way = 'web' AND weight < 700 AND clerk > 5"):
        assert_vouched(sales, f"SELECT sum(paid) FROM sales WHERE {rest}")
        low, _ = assert_within_bounds(sales, f"SELECT max(paid) FROM sales WHERE {rest}")
        assert low > 1e6
    assert_vouched(sales, "SELECT avg(paid) FROM sales WHERE shelf < 30 AND weight > 200")


def test_few_sampled_rows_vouch_for_nothing(sales):
    query = (
        "SELECT count(*) FROM sales WHERE clerk = 3 AND shelf = 4 AND weight < 300 AND way = 'web'"
    )
    assert source(sales, query) == "exact"
    assert_within_bounds(sales, query)


def test_a_span_that_a_filter_cuts_is_never_taken_for_empty_or_full(sales):
    ((weight,),) = sales.execute("SELECT weight FROM sales WHERE weight > 500 LIMIT 1")
    near = f"weight > {weight - 1e-6} AND weight < {weight + 1e-6}"
    for condition in (near, f"NOT ({near})"):
        low, high = assert_within_bounds(sales, f"SELECT count(*) FROM sales WHERE {condition}")
        assert low < high


def test_a_class_that_hides_in_a_span_is_not_missed(sales):
    ((paid,),) = sales.execute("SELECT paid FROM sales WHERE paid BETWEEN 70 AND 80 LIMIT 1")
    query = f"SELECT paid * 2 = {2 * paid}, avg(shelf) FROM sales GROUP BY 1"
    assert len(aqp(sales, query)) == 2


def test_a_bound_is_no_wider_than_the_worst_case_of_what_is_cut(sales):
    monthly = "SELECT date_trunc('month', at), count(*) FROM sales WHERE at > '2021-03-04 05:06'"
    assert_vouched(sales, f"{monthly} AND way = 'till' GROUP BY 1")
    low, high = assert_within_bounds(
        sales, "SELECT count(*) FILTER (WHERE weight > 333) FROM sales"
    )
    assert high - low < 0.01 * low
    assert_vouched(sales, "SELECT count(*) FROM sales WHERE abs(weight - 500) > 0.2")
    low, high = assert_within_bounds(sales, "SELECT sum(weight)::numeric FROM sales")
    assert high - low < 1e-6 * float(low)


INEXACT = "FROM sales WHERE weight > 300 AND shelf > 9 AND clerk > 8 AND way = 'web'"


@pytest.mark.parametrize(
    "query",
    [
        "SELECT avg(paid) {} HAVING avg(paid) BETWEEN {v} - 1e-9 AND {v} + 1e-9",
        "SELECT avg(paid) {} HAVING abs(avg(paid) - {v}) > 1e-9",
        "SELECT CASE WHEN abs(avg(paid) - {v}) < 1e-9 THEN 'ok' ELSE 'drift' END {}",
        "SELECT round(avg(paid), 9) = round({v}, 9) {}",
        "SELECT (avg(paid) - {v}) * (avg(paid) - {v}) + 1 {}",
        "SELECT count(*) FROM (SELECT avg(paid) {}) AS q WHERE avg BETWEEN {v} - 1e-9 AND {v}+1e-9",
        "SELECT shelf {} GROUP BY 1 ORDER BY avg(paid)",
    ],
)
def test_what_may_turn_between_the_ends_of_bounds_runs_exactly(sales, query):
    ((true,),) = truth(sales, f"SELECT avg(paid) {INEXACT}")
    query = query.format(INEXACT, v=true)
    assert values(aqp(sales, query)) == truth(sales, query)


@pytest.mark.parametrize(
    "column",
    [
        "round(100.0 * sum(weight)::numeric / nullif(count(*), 0), 1)",
        "CASE WHEN count(*) = 0 THEN NULL ELSE sum(shelf)::float8 / count(*) END",
        "sum(weight) / sum(sum(weight)) OVER () - 3",
        "sqrt(abs(sum(weight))) ^ 1.5",
    ],
)
def test_what_moves_one_way_is_vouched_for(sales, column):
    assert_vouched(sales, f"SELECT {column} {INEXACT}")


@pytest.mark.parametrize("size", ["40kB", "4MB"])
def test_a_small_difference_of_large_numbers_keeps_its_digits(db, dsn, size):
    db.execute("""
        CREATE TABLE t AS SELECT began, began + n * n % 199 AS ended, 1e9 + random() / 1000 AS x
        FROM generate_series(1::int8, 20000) AS n,
            LATERAL (SELECT 1700000000000000000 + 7 * n) AS b (began)
    """)
    report(db)
    train(dsn, "t", max_size=size)
    for query in (
        "SELECT avg(ended - began) FROM t",
        "SELECT sum(began - 1700000000000000000) FROM t WHERE began < 1700000000000000100",
        "SELECT avg(x - 1e9::float8) FROM t",
    ):
        assert worst_error(aqp(db, query), truth(db, query)) < 1e-9, query


def test_memory_is_checked_before_it_is_taken(sales, module_dsn, monkeypatch):
    columns = ", ".join(f"sum(paid) FILTER (WHERE shelf = {n})" for n in range(60))
    query = f"SELECT at::date, {columns} FROM sales GROUP BY 1"
    monkeypatch.setattr(tree, "MAX_BYTES", 2**21)
    with pg_bayes.connect(module_dsn) as client:
        with pytest.raises(TooLarge, match="the limit is 2 MB"):
            client.query(query, "infinity", False)
        assert client.query(query, "infinity")[0]["_source"] == "exact"


def test_a_refresh_keeps_the_cliques_exact_and_the_sample_fair(db, dsn):
    db.execute(f"SELECT setseed(0.3); CREATE TABLE sales AS {ROWS.format(1, 60000)}")
    report(db)
    train(dsn, "sales", max_size="400kB")
    # The new rows are unlike the old, in a way that no clique holds.
    db.execute(
        f"INSERT INTO sales SELECT * FROM ({ROWS.format(60001, 80000)}) r WHERE shelf < clerk"
    )
    report(db)
    with pg_bayes.connect(dsn) as client:
        assert [run.action for run in client.retrain("sales")] == ["refresh"]
        assert client.models()[0].bytes <= 400 * 1024
    assert_exact_from_model(
        db, "SELECT extract(hour FROM at), way, count(*) FROM sales GROUP BY 1, 2"
    )
    assert_vouched(
        db, "SELECT count(*) FROM sales WHERE at > '2021-03-26' AND shelf < 20 AND clerk > 9"
    )


def test_texts_too_long_to_keep_are_counted_by_their_fingerprints(db, dsn):
    db.execute("""
        CREATE TABLE t AS SELECT md5(n::text)::char(40) AS page, n % 9 AS site
        FROM generate_series(1, 30000) AS n, generate_series(1, 1 + n % 23)
    """)
    report(db)
    assert not train(dsn, "t", max_size="500kB").exact
    misses = []
    for page, site, true in db.execute(
        "SELECT *, count(*) FROM t GROUP BY 1, 2 LIMIT 200"
    ).fetchall():
        query = f"SELECT count(*) FROM t WHERE page = '{page.rstrip()}' AND site = {site}"
        assert_within_bounds(db, query)
        found = max(modelled(db, query)[0]["count"], 1)
        misses.append(max(found / true, true / found))
    assert np.percentile(misses, 75) < 2
    assert values(aqp(db, "SELECT count(*) FROM t WHERE page = 'none'")) == [[0]]


ALBUMS = """
SELECT setseed(0.4);
CREATE TABLE albums AS SELECT n AS id, n % 3 AS owner, random() AS x
    FROM generate_series(1, 150000) n;
ALTER TABLE albums ADD PRIMARY KEY (id);
CREATE TABLE tags AS SELECT id AS album, (random() * 3)::int AS kind, random() AS score
    FROM albums, generate_series(1, 1 + id % 4) WHERE owner = 2 AND id % 5 < 3 OR id % 97 = 0;
ALTER TABLE tags ADD FOREIGN KEY (album) REFERENCES albums;
"""


def test_a_sample_of_joined_rows_vouches_for_semi_anti_and_left_joins(db, dsn, monkeypatch):
    monkeypatch.setattr(fit, "FAMILY_CELLS", 50000)  # so that the keys have spans
    monkeypatch.setattr(fit, "MAX_STATES", 1000)
    db.execute(ALBUMS)
    report(db)
    assert not any(trained.exact for trained in train(dsn, ["albums", "tags"], max_size="170kB"))
    tagged = "EXISTS (SELECT FROM tags WHERE album = id"
    for rest in (
        f"WHERE owner = 2 AND {tagged})",
        f"WHERE owner = 2 AND NOT {tagged})",
        f"WHERE {tagged} AND kind > 0 AND score > 0.3)",
        "LEFT JOIN tags ON album = id WHERE kind IS NULL AND x < 0.5",
        "LEFT JOIN tags ON album = id AND score < 0.6 WHERE owner > 0",
    ):
        assert_vouched(db, f"SELECT count(*) FROM albums {rest}")
    with pytest.raises(errors.FeatureNotSupported, match="may be off"):
        aqp(
            db,
            f"SELECT count(*) FROM albums WHERE owner = 1 AND x < 0.2 AND {tagged})",
            None,
            False,
        )


def test_intervals_hold_however_few_rows_are_drawn():
    """Thinned samples of a skewed column, for totals that rest on none to thousands of rows."""
    column = Column("n", Kind.INTEGER, [str(2**n) for n in range(12)], False)
    states = np.minimum(np.random.default_rng(0).geometric(0.55, 20000) - 1, 11).astype(np.uint8)
    sizes, network = 2.0 ** np.arange(12), Network(20000, [column], ["n"], [], [])
    held = []
    for seed in range(60):
        drawing = Drawing(Design(0.2, {0: (np.arange(12) - 2).clip(0)}), seed)
        drawing.draw([states])
        sample, _ = drawing.fit(network, np.inf, 60 + 30 * seed)
        (drawn,) = sampled_rows(sample)
        weights = sample.design.heaviest(0)
        for least in range(12):
            y = sizes * (np.arange(12) >= least)
            variance, reach = (
                (weights * (weights - 1) * y * y)[drawn].sum(),
                ((weights - 1) * y).max(),
            )
            width = confidence.half_widths(variance, reach, 2.33)
            held.append(abs((weights * y)[drawn].sum() - y[states].sum()) <= width + 1e-6)
    assert np.mean(held) >= 0.98


@pytest.mark.parametrize("module", [confidence, answer])
def test_the_examples_in_docstrings(module):
    with np.errstate(all="ignore"):
        failed, attempted = doctest.testmod(module)
    assert attempted
    assert not failed
