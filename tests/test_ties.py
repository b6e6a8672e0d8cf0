"""Close columns, whose tie a small network lacks."""

import psycopg
import pytest
from answers import aqp, assert_exact_from_model, modelled, train, truth, values, worst_error

import pg_bayes

TABLES = """
SELECT setseed(0.5);
CREATE TABLE tied AS SELECT ordered, ordered + lag AS shipped, lag < 3 AS fast, price,
    price - (random() * random() * 12)::int AS paid, (random() * 3)::int AS kind
    FROM (SELECT DATE '2020-01-01' + (random() * 200)::int AS ordered,
        (random() * random() * 12)::int AS lag, 30 + (random() * 200)::int AS price
        FROM generate_series(1, 40000) OFFSET 0) AS s;
CREATE TABLE few AS SELECT ordered, nullif(shipped, '2020-02-02') AS shipped, kind,
    shipped::timestamp AS stamp FROM tied LIMIT 500;
CREATE TABLE sparse AS SELECT day, day + 5 AS due
    FROM (SELECT DATE '1900-01-01' + n AS day FROM generate_series(1, 40000) n ORDER BY random()
        LIMIT 30000) AS s;
"""


@pytest.fixture(scope="module")
def tables(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(TABLES)
        assert not train(module_dsn, "tied", max_size="9kB").exact
        assert not train(module_dsn, "sparse", max_size="8kB").exact
        train(module_dsn, "few")
        yield db


def assert_bounds_hold(db, query):
    true = {tuple(row[:-1]): row[-1] for row in truth(db, query)}
    rows = modelled(db, query)
    for row, (*group, _) in zip(rows, values(rows), strict=True):
        low, high = map(float, list(row["_bounds"].values())[-1])
        assert low <= float(true.get(tuple(group), 0)) <= high, (query, row)


@pytest.mark.parametrize("pair", [("shipped", "ordered"), ("price", "paid")])
@pytest.mark.parametrize(
    "query",
    [
        "SELECT {a} - {b}, count(*) FROM tied GROUP BY 1",
        "SELECT count(*) FROM tied WHERE abs({a} - {b}) > 1",
        "SELECT count(*) FROM tied WHERE {a} > {b} + 1",
        "SELECT count(*) FROM tied WHERE {a} > {b} AND NOT fast",
        "SELECT stddev({a} - {b}) FROM tied",
        "SELECT percentile_cont(0.9) WITHIN GROUP (ORDER BY {a} - {b}) FROM tied",
        "SELECT max({a} - {b}) FROM tied",
        "SELECT avg(abs({a} - {b})) FROM tied",
        "SELECT avg(({a} - {b}) * ({a} - {b})) FROM tied",
        "SELECT avg(({a} - {b})::float8 / price) FROM tied WHERE fast",
    ],
)
def test_what_a_tie_decides_is_bounded_and_right(tables, query, pair):
    query = query.format(a=pair[0], b=pair[1])
    assert_bounds_hold(tables, query)
    assert worst_error(aqp(tables, query), truth(tables, query)) <= 0.1


def test_totals_of_sums_and_products_stay_with_the_model(tables):
    for argument in ("price + 2 * paid", "price * (1 + paid)"):
        query = f"SELECT avg({argument}) FROM tied"
        ((found,),), ((true,),) = values(aqp(tables, query, None, False)), truth(tables, query)
        assert float(found) == pytest.approx(float(true), rel=0.02)


@pytest.mark.parametrize(
    ("call", "query"),
    [
        ("bn_count('tied', 'shipped < ordered'", "count(*) FROM tied WHERE shipped < ordered"),
        ("bn_sum('tied', 'price', 'paid > price'", "sum(price) FROM tied WHERE paid > price"),
        ("bn_avg('tied', 'abs(price - paid)'", "avg(abs(price - paid)) FROM tied"),
        (
            "bn_avg('tied', 'shipped - ordered', 'fast'",
            "avg(shipped - ordered) FROM tied WHERE fast",
        ),
        (
            "bn_count('tied', 'paid < price AND kind > 0'",
            "count(*) FROM tied WHERE paid < price AND kind > 0",
        ),
    ],
)
@pytest.mark.parametrize("max_error", [0, 0.1, float("inf")])
def test_a_single_number_is_the_one_that_bn_aqp_gives(tables, call, query, max_error):
    (found,) = tables.execute(f"SELECT {call}, max_error => %s)", [max_error]).fetchone()
    ((same,),) = values(aqp(tables, f"SELECT {query}", max_error))
    assert found == (None if same is None else pytest.approx(float(same), rel=1e-12))
    if max_error < 1:
        ((true,),) = truth(tables, f"SELECT {query}")
        assert (found or 0) == pytest.approx(float(true or 0), rel=max_error + 1e-12)


def test_a_difference_of_dates_is_a_number(tables):
    for days in (
        "shipped - ordered",
        "stamp::date - ordered + kind",
        "coalesce(shipped, ordered) - ordered",
        "shipped - '2020-01-01'",
        "(shipped + kind) - ordered",
    ):
        assert_exact_from_model(
            tables, f"SELECT kind, sum({days}), avg({days}) FROM few GROUP BY 1"
        )


@pytest.mark.parametrize(
    ("query", "reason"),
    [
        ("SELECT avg(due - day) FROM sparse", "does not know every value"),
        ("SELECT avg(day - DATE '2000-01-01') FROM sparse", "does not know every value"),
        ("SELECT avg(stamp - ordered) FROM few", "add up only integers"),
    ],
)
def test_other_differences_give_the_true_reason(tables, query, reason):
    assert reason in tables.execute("SELECT bn_explain(%s)", [query]).fetchall()[1][0]


STAR = """
SELECT setseed(0.9);
CREATE TABLE store AS SELECT n AS id, n % 5 AS region FROM generate_series(1, 70) n;
CREATE TABLE item AS SELECT n AS id, n % 6 AS cat, (10 + random() * 90)::int AS cost
    FROM generate_series(1, 70) n;
CREATE TABLE sale AS SELECT sid, iid, (random() * 23)::int AS hour,
    (cost * (1 + random() / 5) * CASE WHEN region = cat THEN 3 ELSE 1 END)::int AS amount
    FROM (SELECT 1 + (random() * 69)::int AS sid, 1 + (random() * 69)::int AS iid
        FROM generate_series(1, 80000) OFFSET 0) AS s
    JOIN store ON store.id = sid JOIN item ON item.id = iid;
"""


@pytest.mark.parametrize("declared", [False, True])
def test_a_join_to_a_small_table_is_bounded_though_each_key_has_many_rows(db, dsn, declared):
    db.execute(STAR)
    with pg_bayes.connect(dsn) as client:
        joins = ["sale.sid=store.id", "sale.iid=item.id"] * declared
        client.train(["sale", "store", "item"], max_size="12kB", joins=joins)
    star = "FROM sale JOIN item ON item.id = iid JOIN store ON store.id = sid"
    for query in (
        "SELECT avg(amount) FROM sale JOIN item ON item.id = iid WHERE cost < 40",
        f"SELECT sum(amount) {star} WHERE cat = 4 AND region = 4",
        f"SELECT stddev(amount) {star} WHERE cat = 4 AND region = 3",
    ):
        assert_bounds_hold(db, query)
        ((found,),), ((true,),) = values(aqp(db, query)), truth(db, query)
        assert float(found) == pytest.approx(float(true), rel=0.1), query
    db.execute(f"CREATE VIEW star AS SELECT amount, cost {star}".encode())
    ((true,),) = truth(db, "SELECT avg(amount)::float8 FROM star WHERE cost < 40")
    (found,) = db.execute("SELECT bn_avg('star', 'amount', 'cost < 40')").fetchone()
    assert found == pytest.approx(float(true), rel=0.1)
