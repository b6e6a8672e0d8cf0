"""Random histories of writes: after every step, each answer keeps the contract."""

import random
import time
from collections import Counter
from contextlib import ExitStack

import psycopg
import pytest
from answers import aqp, load_rows, truth, values, worst_error

import pg_bayes
from pg_bayes.query.changes import tracker

STEPS = 22
TABLES = """
CREATE TABLE shops (shop int PRIMARY KEY, region text);
INSERT INTO shops SELECT n, 'r' || n % 3 FROM generate_series(0, 29) n;
CREATE TABLE sales (id int, day date, shop int, status text, amount numeric(12, 2)) {};
"""
PARTITIONS = """
CREATE TABLE sales_1 PARTITION OF sales FOR VALUES FROM ('2024-01-01') TO ('2024-01-21');
CREATE TABLE sales_2 PARTITION OF sales FOR VALUES FROM ('2024-01-21') TO ('2024-02-11');
CREATE TABLE sales_3 PARTITION OF sales DEFAULT;
"""
ROWS = """
INSERT INTO sales SELECT n, date '2024-01-01' + n / 400, abs(hashint4(n)) % {shops},
    CASE WHEN hashint4(n + 1) % 4 = 0 THEN 'open' ELSE 'paid' END, {amount}
FROM generate_series({first}, {last}) n
"""
USUAL = "10 + abs(hashint4(n + 2)) % 90"
QUERIES = [
    "count(*) FROM sales",
    "sum(amount) FROM sales",
    "avg(amount) FROM sales WHERE status = 'paid'",
    "count(*) FROM sales WHERE day < '2024-01-15'",
    "sum(amount) FROM sales WHERE day >= '2024-02-25'",
    "status, count(*) FROM sales GROUP BY 1",
    "day, count(*) FROM sales GROUP BY 1 ORDER BY 1 DESC",
    "date_trunc('week', day), status, sum(amount) FROM sales GROUP BY ROLLUP (1, 2)",
    "status, max(amount) FROM sales GROUP BY 1",
    "min(amount * shop) FROM sales WHERE shop > 0",
    "count(DISTINCT shop) FROM sales",
    "status, percentile_cont(0.9) WITHIN GROUP (ORDER BY amount) FROM sales GROUP BY 1",
    "percentile_disc(0.5) WITHIN GROUP (ORDER BY amount DESC) FROM sales",
    "region, sum(amount) FROM sales JOIN shops USING (shop) GROUP BY 1",
    "region, count(*) FROM sales LEFT JOIN shops USING (shop) GROUP BY 1",
    "count(*) FROM sales s"
    " WHERE NOT EXISTS (SELECT FROM shops WHERE shop = s.shop AND region = 'r1')",
]


class History:
    def __init__(self, seed, client, writer, laggard):
        self.random, self.client, self.laggard = random.Random(seed), client, laggard
        self.db, self.last, self.shops, self.attached = writer, 23999, 30, seed % 2 == 1
        self.rows = ROWS.format(first=0, last=self.last, shops=30, amount=USUAL)

    def step(self):
        steps = [self.insert] * 4 + [self.update, self.delete, self.vacuum] * 2
        steps += [self.reset, self.hold, self.hold, self.retrain, self.open_shop, self.move]
        step = self.random.choice(steps)
        step()
        return step.__name__

    def insert(self, db=None):
        first, self.last = self.last + 1, self.last + self.random.choice([1, 3, 150, 450])
        amount = self.random.choice([USUAL, USUAL, "CASE WHEN n % 97 = 0 THEN 4e6 ELSE 50 END"])
        rows = ROWS.format(first=first, last=self.last, shops=self.shops + 1, amount=amount)
        (db or self.db).execute(rows.encode())

    def some(self):
        start, count = self.random.randrange(self.last), self.random.choice([1, 5, 400])
        places = f"id BETWEEN {start} AND {start + count - 1}", f"id % 1500 = {start % 1500}"
        return self.random.choice(places)

    def update(self):
        change = self.random.choice(["amount = 5e6", "status = 'void'", "day = day + 30"])
        self.db.execute(f"UPDATE sales SET {change} WHERE {self.some()}".encode())

    def delete(self):
        self.db.execute(f"DELETE FROM sales WHERE {self.some()}".encode())

    def vacuum(self):
        self.db.execute("VACUUM (TRUNCATE false) sales, shops")

    def reset(self):
        self.db.execute("SELECT pg_stat_reset()")
        self.db.execute(self.random.choice(["SET track_counts = off", "RESET track_counts"]))

    def hold(self):
        """End a transaction that was open for some steps, and write in the next."""
        self.random.choice([self.laggard.commit, self.laggard.commit, self.laggard.rollback])()
        self.laggard.execute("SAVEPOINT inside")
        self.insert(self.laggard)

    def retrain(self):
        assert [run.failure for run in self.client.retrain("sales")] == [None]

    def open_shop(self):
        self.db.execute("INSERT INTO shops VALUES (%s, 'r9')", [self.shops])
        self.shops += 1

    def move(self):
        self.laggard.commit()
        if self.attached:
            self.db.execute("ALTER TABLE sales DETACH PARTITION sales_1")
        self.attached = False


def check(rows, expected, query):
    """Whether the model answered. A 95% interval may miss, but not by twice the error."""
    assert worst_error(rows, expected) <= 0.2, query
    true = {tuple(row[:-1]): row[-1] for row in expected}
    for row, (*key, value) in zip(rows, values(rows), strict=True):
        for low, high in (row["_bounds"] or {}).values():
            if low == high:
                assert float(value or 0) == pytest.approx(float(true[tuple(key)] or 0)), query
    return bool(rows) and rows[0]["_source"] == "model"


@pytest.mark.parametrize("seed", range(6))
def test_every_answer_keeps_the_contract(db, dsn, seed, monkeypatch):
    monkeypatch.setattr(tracker, "MAX_LAG", 0.0)  # the client's, so that no step need wait
    with ExitStack() as stack:
        client = stack.enter_context(pg_bayes.connect(dsn))
        writer = stack.enter_context(psycopg.connect(dsn, autocommit=True))
        history = History(seed, client, writer, stack.enter_context(psycopg.connect(dsn)))
        db.execute(TABLES.format("PARTITION BY RANGE (day)" * history.attached).encode())
        db.execute((PARTITIONS * history.attached + history.rows).encode())
        size = "4MB" if seed % 3 else "40kB"
        trained = client.train(["sales", "shops"], max_size=size, joins=["sales.shop=shops.shop"])
        assert trained[0].exact == (size == "4MB")
        answered, done = Counter(), []
        for _ in range(STEPS):
            done.append(history.step())
            for query in (f"SELECT {own}" for own in QUERIES):
                rows = load_rows(client.query_json(query))
                answered[query] += check(rows, truth(db, query), (query, done))
        assert answered.total() > 0.25 * STEPS * len(QUERIES), answered
        if seed == 0:
            time.sleep(2)
            for query in answered:
                check(aqp(db, query), truth(db, query), query)
