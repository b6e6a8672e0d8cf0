"""Joins: PostgreSQL's own answers on tables held exactly, and bounds that hold on others."""

import os
import random

import numpy as np
import psycopg
import pytest
from answers import (
    aqp,
    assert_exact_from_model,
    modelled,
    same_rows,
    train,
    truth,
    values,
    worst_error,
)
from psycopg import errors

import pg_bayes
from pg_bayes.query.joins.counter import JoinCounter
from pg_bayes.query.language.quick import condition

SMALL = """
SELECT setseed(0.2);
CREATE TABLE a AS SELECT nullif((random() * 9)::int, 4) AS k, 'x' || (random() * 3)::int AS s,
    (random() * 5)::int AS v, n AS id FROM generate_series(1, 60) n;
CREATE TABLE b AS SELECT nullif((random() * 12)::int8, 7) AS k, 'x' || (random() * 4)::int AS s,
    nullif((random() * 4)::int, 1) * 1.5 AS v, n AS id FROM generate_series(1, 25) n;
CREATE TABLE c AS SELECT n AS k, ('x' || n % 3)::varchar AS s, n % 4 AS v, n + 2 AS id
    FROM generate_series(0, 7) n;
CREATE TABLE d AS SELECT * FROM c WHERE false;
CREATE VIEW ac AS SELECT a.k, c.s, a.v, c.id FROM a JOIN c USING (k) WHERE c.v > 0;
"""


@pytest.fixture(scope="module")
def small(module_dsn):
    with psycopg.connect(module_dsn, autocommit=True) as db:
        db.execute(SMALL)
        for table in "abcd":
            train(module_dsn, table)
        yield db


def random_join(draw):
    pick = draw.choice
    names, source, conditions = ["t0"], f"{pick(['a', 'b', 'c', 'ac'])} t0", []

    def test(name):
        forms = [
            "{}.v > 1",
            "{}.s <> 'x1'",
            "{}.k IS NULL",
            "coalesce({}.v, 0) < 3",
            "{}.id % 2 = 0",
        ]
        return pick(forms).format(name)

    def key(name, other):
        pairs = pick([["k"], ["k"], ["s"], ["k", "s"], ["id"]])
        return " AND ".join(
            f"{name}.{c} = {other}.{pick([c, c, 'k']) if c == 'id' else c}" for c in pairs
        )

    for number in range(1, pick([2, 2, 3, 4])):
        name, table = f"t{number}", pick("aabbccd")
        on = key(name, pick(names)) + pick(["", "", f" AND {test(name)}"])
        kind = pick(["JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "EXISTS", "NOT EXISTS", "IN"])
        if kind == "IN":
            conditions.append(
                f"{pick(names)}.k IN (SELECT k FROM {table} {name} WHERE {test(name)})"
            )
        elif "EXISTS" in kind:
            conditions.append(f"{kind} (SELECT 1 FROM {table} {name} WHERE {on})")
        else:
            source += f" {kind} {table} {name} ON {on}"
            names.append(name)
    for _ in range(pick([0, 1, 2])):
        x, y = pick(names), pick(names)
        conditions.append(
            pick(
                [
                    test(x),
                    test(x),
                    f"({test(x)} OR {test(y)})",
                    f"{x}.v <= {y}.id",
                    f"{x}.s = {y}.s",
                ]
            )
        )
    keys = list({f"{pick(names)}.{pick('ksv')}": 0 for _ in range(pick([0, 1, 1, 2]))})
    forms = ["count(*)", "count({}.k)", "sum({}.v)", "avg({}.v)", "sum({}.v * {}.id)", "max({}.s)"]
    forms += [
        "count(DISTINCT {}.k)",
        "sum(coalesce({}.v, 9) - {}.k)",
        "count(*) FILTER (WHERE {}.v > 2)",
    ]
    outputs = keys + [pick(forms).format(pick(names), pick(names)) for _ in range(pick([1, 2]))]
    where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
    return (
        f"SELECT {', '.join(outputs)} FROM {source}{where}"
        + f" GROUP BY {', '.join(keys)}" * bool(keys)
    )


def test_random_joins_of_tables_held_exactly(small):
    draw, count, answered = random.Random(0), int(os.environ.get("PG_BAYES_TEST_QUERIES", "500")), 0
    for _ in range(count):
        query = random_join(draw)
        try:
            rows = aqp(small, query, 0, False)
        except errors.FeatureNotSupported as refusal:
            print(refusal.diag.message_primary, query)
            continue
        answered += 1
        assert same_rows(values(rows), truth(small, query)), query
    assert answered > 0.9 * count


@pytest.mark.parametrize(
    "query",
    [
        "SELECT k, count(*), sum(c.v) FROM a JOIN c USING (k, s) GROUP BY k ORDER BY k",
        "SELECT count(*) FROM a, b JOIN c ON b.k = c.k WHERE a.id = b.id",
        "SELECT count(*) FROM a CROSS JOIN c WHERE a.k = c.k AND a.v = 1 OR a.k = c.k AND c.v = 2",
        "SELECT count(*) FROM a LEFT JOIN b ON a.k = b.k JOIN c ON c.k = b.id",
        "SELECT count(*) FROM a LEFT JOIN (SELECT * FROM b WHERE v > 1) x USING (k) WHERE x.v > 2",
        "SELECT count(*) FROM a WHERE id NOT IN (SELECT id FROM c WHERE v = 1)",
        "SELECT count(*) FROM a WHERE (k, s) IN (SELECT DISTINCT k, s FROM b)",
        "WITH x AS NOT MATERIALIZED (SELECT c.* FROM c) "
        "SELECT sum(x.v) FROM x JOIN x y ON x.k = y.id",
    ],
)
def test_ways_to_write_a_join(small, query):
    assert_exact_from_model(small, query)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT count(*) FROM a, c",
        "SELECT count(*) FROM a JOIN c ON a.k < c.k",
        "SELECT count(*) FROM a FULL JOIN c USING (k)",
        "SELECT count(*) FROM a RIGHT JOIN c USING (k)",
        "SELECT count(*) FROM a NATURAL JOIN c",
        "SELECT count(*) FROM a LEFT JOIN c ON a.k = c.k AND a.v > 2",
        "SELECT count(x.one) FROM a LEFT JOIN (SELECT k, 1 AS one FROM c) x USING (k)",
        "SELECT count(*) FROM a WHERE k NOT IN (SELECT k FROM b)",
        "SELECT count(*) FROM a WHERE v = 1 OR EXISTS (SELECT FROM c WHERE c.k = a.k)",
        "SELECT count(*) FROM a WHERE EXISTS (SELECT count(*) FROM d WHERE d.k = a.k)",
        "SELECT count(*) FROM a JOIN (SELECT DISTINCT k FROM b) x USING (k)",
        "SELECT count(*) FROM a, LATERAL (SELECT * FROM c WHERE c.k = a.k) x",
    ],
)
def test_other_joins_run_exactly(small, query):
    rows = aqp(small, query)
    assert (rows[0]["_source"], values(rows)) == ("exact", truth(small, query))


def test_the_planners_counter_agrees(small, module_dsn):
    with pg_bayes.connect(module_dsn) as client:
        catalog = client._session.catalog
        catalog.refresh()
        counter = JoinCounter(catalog)
        for table, test in (("a", "v > 1"), ("b", "id < 20"), ("c", "v <> 2")):
            access = catalog.tables[catalog.look_up(table)[0]]
            counter.add(access, condition(test, access.spellings))
        star = [((0, "k"), (1, "k")), ((1, "k"), (2, "k")), ((0, "k"), (2, "k"))]
        found = [counter.rows([0, 1], star[:1]), counter.rows([0, 1, 2], star)]
    pair = "SELECT count(*) FROM a JOIN b USING (k) {} WHERE a.v > 1 AND b.id < 20"
    triple = pair.format("JOIN c USING (k)") + " AND c.v <> 2"
    assert found == [truth(small, query)[0][0] for query in (pair.format(""), triple)]


JOIN = "SELECT c.s, sum(a.v) FROM a JOIN c USING (k) GROUP BY 1"


def test_a_changed_or_retrained_table_never_leaves_a_join_wrong(db, dsn):
    db.execute(SMALL)
    train(dsn, "a"), train(dsn, "c")
    assert_exact_from_model(db, JOIN)
    db.execute("INSERT INTO c SELECT 9 - k, s, v, id FROM c")
    assert aqp(db, JOIN, float("inf"))[0]["_source"] == "exact"
    train(dsn, "c")
    assert_exact_from_model(db, JOIN)


@pytest.mark.parametrize("grant", ["SELECT ON a", "SELECT ON c", "SELECT (s, v) ON a, c"])
def test_every_table_and_key_needs_its_grant(small, grant):
    assert_exact_from_model(small, JOIN)
    with small.transaction(force_rollback=True), pytest.raises(errors.InsufficientPrivilege):
        small.execute(f"CREATE ROLE joiner; GRANT {grant} TO joiner; SET ROLE joiner".encode())
        aqp(small, JOIN, None, False)


LARGE = """
SELECT setseed(0.4);
CREATE TABLE orders AS SELECT {key} AS id, (random() * 99)::int AS day, n % 4 AS size,
    'p' || (random() * 4)::int AS priority FROM generate_series(1, 30000) n;
CREATE TABLE lines AS SELECT id, day + (random() * 9)::int AS shipped,
    (random() * 20)::int AS units FROM orders, generate_series(1, 1 + size);
"""


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("key", ["n * 3", "md5(n::text)"])
def test_bounds_hold_where_models_are_unsure_of_the_key(db, dsn, key, declared):
    db.execute(LARGE.format(key=key))
    with pg_bayes.connect(dsn) as client:
        joins = ["lines.id=orders.id"] * declared
        client.train(["orders", "lines"], max_size="30kB", joins=joins)
    join, held, wrong = "FROM lines l JOIN orders o USING (id)", [], []
    for query in (
        f"SELECT priority, sum(units) {join} GROUP BY 1",
        f"SELECT units, count(*) {join} WHERE priority = 'p1' GROUP BY 1",
        f"SELECT priority, count(*) {join} WHERE day < 50 AND shipped > 45 GROUP BY 1",
        f"SELECT day / 10, avg(shipped) {join} GROUP BY 1",
        f"SELECT size, count(*) {join} GROUP BY 1",
        "SELECT priority, count(*) FROM orders o WHERE EXISTS"
        " (SELECT FROM lines l WHERE l.id = o.id AND units > 14) GROUP BY 1",
    ):
        true, rows = dict(truth(db, query)), modelled(db, query)
        for row, (group, value) in zip(rows, values(rows), strict=True):
            ((low, high),) = row["_bounds"].values()
            held.append(float(low) <= true[group] <= float(high))
            wrong.append(abs(float(value) / float(true[group]) - 1))
    assert np.mean(held) >= 0.93
    assert not declared or np.median(wrong) < 0.05


HIDDEN = """
SELECT setseed(0.3);
CREATE TABLE p AS SELECT n AS id, (random() * 1999)::int AS store, (random() * 999)::int AS score,
    random() < 0.5 AS vip, (random() * 1e6)::int AS pad FROM generate_series(1, 20000) n;
ALTER TABLE p ADD PRIMARY KEY (id);
CREATE TABLE f AS SELECT id, store % 4 = 0 AS premium, score + (random() * 9)::int AS later, web,
    web = vip AS returned, (random() * 1e6)::int AS pad
    FROM (SELECT *, random() < 0.5 AS web FROM p, generate_series(1, 3)) AS sales;
ALTER TABLE f ADD FOREIGN KEY (id) REFERENCES p;
"""


@pytest.mark.parametrize("size", ["90kB", "200kB"])
def test_a_dependence_that_a_link_cannot_see_gives_no_wrong_answer(db, dsn, size):
    db.execute(HIDDEN)
    with pg_bayes.connect(dsn) as client:
        client.train(["p", "f"], max_size=size)
    join = "FROM f JOIN p USING (id)"
    for query in (
        f"SELECT count(*) {join} WHERE later < score",
        f"SELECT count(*) {join} WHERE later >= score",
        f"SELECT count(*) {join} WHERE store % 4 = 0 AND premium",
        f"SELECT avg(premium::int) {join} WHERE store % 4 = 0",
        f"SELECT count(*) {join} WHERE web AND vip AND returned",
        f"SELECT avg(returned::int) {join} WHERE web AND vip",
    ):
        ((true,),) = truth(db, query)
        ((found,),) = values(aqp(db, query))
        assert float(found) == pytest.approx(float(true), rel=0.1), query
        (row,) = aqp(db, query, float("inf"))
        ((low, high),) = (row["_bounds"] or {"exact": (true, true)}).values()
        assert float(low) <= float(true) <= float(high), query
    for query in (f"SELECT sum(later) {join}", f"SELECT count(*) {join} WHERE web AND vip"):
        (row,), ((true,),) = aqp(db, query, None, False), truth(db, query)
        ((low, high),) = row["_bounds"].values()
        assert low <= true <= high


# Planted: a many-valued column, values within a bin, three columns, two dimensions, and a chain.
PLANTED = """
SELECT setseed(0.6);
CREATE TABLE land AS SELECT n AS id, n % 4 AS zone FROM generate_series(0, 499) n;
CREATE TABLE person AS SELECT n AS id, (random() * 520)::int AS land, n % 2 AS segment,
    (random() < 0.3)::int AS vip, (random() * 199)::int AS score, (random() * 9)::int AS age
    FROM generate_series(1, {people}) n;
CREATE TABLE item AS SELECT n AS id, n % 2 AS kind, (random() * 99)::int AS weight
    FROM generate_series(1, 8000) n;
CREATE TABLE sale AS SELECT CASE WHEN n % 20 > 0 THEN id END AS person, web,
    2 * (random() * 3998)::int + 2 - CASE WHEN random() < 0.3 THEN segment ELSE n % 2 END AS item,
    (web + segment + (random() < 0.4)::int) % 2 AS back, score + (random() * 9)::int AS later,
    (land % 4 = 0 AND random() < 0.2 OR random() < 0.5)::int AS premium,
    1 + (random() * 9)::int + vip AS units, (random() * 19)::int AS day,
    exp(random() * 6)::numeric(5, 2) AS price
    FROM (SELECT n, 1 + (random() * ({people} - 1))::int AS id, random()::int AS web
        FROM generate_series(1, 5 * {people}) n) AS drawn JOIN person USING (id);
ANALYZE;
"""
PLANTED_JOINS = ["sale.person=person.id", "sale.item=item.id", "person.land=land.id"]
TOPS = {
    "sale": {"web": 1, "back": 1, "premium": 1, "later": 208, "units": 11, "day": 19, "price": 400},
    "person": {"segment": 1, "vip": 1, "score": 199, "age": 9, "land % 4": 3},
    "item": {"kind": 1, "weight": 99},
    "land": {"zone": 3},
}


def planted_join(draw):
    pick = draw.choice
    person = f"{pick(['', '', 'LEFT'])} JOIN person p ON p.id = person"
    item, land = "JOIN item i ON i.id = item", "JOIN land l ON l.id = land"
    exists = f"{pick(['', 'NOT'])} EXISTS (SELECT FROM item i WHERE i.id = item AND kind = 1)"
    source, tables, conditions = pick(
        [
            (person, ["person"], []),
            (person, ["person"], [pick(["later > score + 2", "true", exists])]),
            (f"{person} {item}", ["person", "item"], []),
            (f"{person} {land}", ["person", "land"], []),
        ]
    )
    tops = {name: top for table in ("sale", *tables) for name, top in TOPS[table].items()}
    for table in draw.sample(["sale", "sale", *tables], pick([1, 2, 3])):
        name = pick(list(TOPS[table]))
        test = "=" if tops[name] < 4 else pick(["<=", ">="])
        conditions.append(f"{name} {test} {draw.randint(0, tops[name])}")
    key = pick([None, pick([name for name, top in tops.items() if top < 20])])
    measure = pick(["count(*)", "sum({})", "avg({})"]).format(pick(list(tops)))
    rest = f"WHERE {' AND '.join(conditions)}" + " GROUP BY 1" * bool(key)
    return f"SELECT {key or 0} AS g, {measure} AS v FROM sale {source} {rest}"


def test_bounds_hold_on_drawn_joins_with_planted_dependences(db, dsn):
    scale = int(os.environ.get("PG_BAYES_TEST_SCALE", "1"))
    db.execute(PLANTED.format(people=20000 * scale))
    with pg_bayes.connect(dsn) as client:
        client.train(list(TOPS), max_size="500kB", joins=PLANTED_JOINS)
        assert client.connection.execute("TABLE bayes.samples").rowcount  # so some are not lossless
    draw, count, held, accepted = random.Random(scale), 80 * scale, [], []
    for _ in range(count):
        query = planted_join(draw)
        true = {group: float(value) for group, value in truth(db, query) if value is not None}
        for row in aqp(db, query, float("inf")):
            if row["_bounds"] and row["g"] in true and row["v"] is not None:
                low, high = map(float, row["_bounds"]["v"])
                held.append(low - 1e-9 <= true[row["g"]] <= high + 1e-9)
        if (rows := aqp(db, query)) and rows[0]["_source"] == "model":
            accepted.append(worst_error(rows, truth(db, query)))
    assert np.mean(held) >= 0.95
    assert len(accepted) > count / 3
    assert max(accepted) < 0.1
