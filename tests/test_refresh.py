"""A table that grows at its end is refreshed with its new rows, and only where that is right."""

import numpy as np
import psycopg
import pytest
from answers import aqp, assert_exact_from_model, modelled, train, truth
from learning import SETTINGS, model_counts, true_counts
from test_learn_types import AWKWARD, CASELESS, CROWDED, TYPES, fill

import pg_bayes
from pg_bayes.learn.upkeep import refresh
from pg_bayes.model.format import load

EVENTS = """
SELECT n AS id, timestamp '2024-01-01' + n * interval '2 min' AS at,
    't' || (random() ^ 2 * 12)::int AS tenant, (random() * 20)::int AS pages,
    round((10 + random() * 90)::numeric * {factor}, 2) AS price
FROM generate_series({first}, {last}) n
"""
DAY = 720


def add_days(db, first, days=1, factor=1, table="events"):
    rows = EVENTS.format(first=first * DAY, last=(first + days) * DAY - 1, factor=factor)
    db.execute(f"INSERT INTO {table} {rows}; SELECT pg_stat_force_next_flush()".encode())


def create(db, partitioned=False):
    db.execute(
        "SELECT setseed(0); CREATE TABLE events (id int, at timestamp, tenant text, pages int,"
        " price numeric(8,2))" + " PARTITION BY RANGE (at)" * partitioned
    )


@pytest.fixture
def events(db, dsn):
    create(db)
    add_days(db, 0, 60)
    assert not train(dsn, "events", max_size="150kB").exact
    return db


def retrain(dsn, table="events"):
    with pg_bayes.connect(dsn) as client:
        (run,) = client.retrain(table)
    assert run.failure is None, run.failure
    return run


def stored(db):
    return load(dict(db.execute("SELECT name, data FROM bayes.tensors").fetchall()))


def assert_close(db, query, tolerance):
    (row,), (true,) = aqp(db, query), truth(db, query)
    assert row["_source"] == "model"
    assert np.allclose(np.array([*row.values()][:-2], float), np.array(true, float), tolerance)


@pytest.mark.parametrize("declared", AWKWARD)
def test_an_exact_model_stays_exact(db, dsn, declared):
    db.execute(CASELESS if "caseless" in declared else TYPES)
    db.execute(f"{SETTINGS}; CREATE TABLE t (x {declared})")
    for _ in range(4):
        fill(db, declared, AWKWARD[declared][::2])
    db.execute("DELETE FROM t WHERE x IS NULL; SELECT pg_stat_force_next_flush()")
    db.execute("INSERT INTO t SELECT x FROM t, generate_series(1, 3)")
    db.execute("SELECT pg_stat_force_next_flush()")
    train(dsn, "t")
    fill(db, declared, AWKWARD[declared])
    db.execute("SELECT pg_stat_force_next_flush()")
    assert retrain(dsn, "t").action == "refresh"
    assert model_counts(stored(db), "x") == true_counts(db, "x")
    assert_exact_from_model(db, "SELECT count(*), count(x) FROM t")


@pytest.mark.parametrize("declared", CROWDED)
def test_spans_keep_their_true_rows_and_means(db, dsn, declared, monkeypatch):
    monkeypatch.setattr(refresh, "_PIECE_CODES", 1)
    value, special = CROWDED[declared]
    rows = f"INSERT INTO t SELECT {value} FROM generate_series(1, %s) n"
    db.execute(f"{SETTINGS}; SELECT setseed(0); CREATE TABLE t (x {declared})")
    db.execute(rows.replace("% 2", "%% 2").encode(), [6000])
    db.execute("SELECT pg_stat_force_next_flush()")
    train(dsn, "t", max_size="5kB")
    db.execute("""UPDATE bayes.models SET options = options || '{"max_size": 20000}'""")
    db.execute(rows.replace("% 2", "%% 2").encode(), [1500])
    fill(db, declared, special)
    db.execute("SELECT pg_stat_force_next_flush()")
    run = retrain(dsn, "t")
    assert run.action == "refresh", run.reason
    network = stored(db)
    (column,), counts = network.columns, model_counts(network, "x")
    assert counts[None,] == true_counts(db, "x")[None,]
    spans = column.spans
    for state, high, mean in list(zip(spans.states, spans.highs, spans.means, strict=True))[::5]:
        measure = "0" if declared in ("date", "timestamptz") else "avg(x)::float8"
        rows, true_mean = db.execute(
            f"SELECT count(*), {measure} FROM t WHERE x BETWEEN %s AND %s".encode(),
            [column.values[state], high],
        ).fetchone()
        assert (counts[column.values[state],], mean) == (rows, pytest.approx(true_mean, 1e-6))


def test_the_last_seven_days_stay_with_the_model(events, dsn):
    for day in range(60, 65):
        add_days(events, day)
        week = f"WHERE at >= timestamp '2024-01-01' + interval '{day - 6} days'"
        query = f"SELECT count(*), sum(price), avg(pages) FROM events {week}"
        assert_close(events, query, 0.04)
        assert retrain(dsn).action == "refresh"
        assert_close(events, query, 0.04)
        assert events.execute("SELECT changed FROM bn_models").fetchone() == (0,)
    assert model_counts(stored(events), "tenant") == true_counts(events, "tenant", table="events")
    assert_close(events, "SELECT count(*), max(id) FROM events", 0)


@pytest.mark.parametrize("batches", [1, 24])
def test_new_rows_that_are_unlike_the_old_bring_a_full_training(events, dsn, batches):
    size, reasons = DAY // batches, []
    for first in range(60 * DAY, 61 * DAY, size):
        rows = EVENTS.format(first=first, last=first + size - 1, factor=0.6)
        events.execute(f"INSERT INTO events {rows}; SELECT pg_stat_force_next_flush()".encode())
        reasons.append(retrain(dsn).reason)
    query = "SELECT avg(price) FROM events WHERE at >= '2024-03-01'"
    (row,), ((true,),) = modelled(events, query), truth(events, query)
    assert row["_bounds"]["avg"][0] <= true <= row["_bounds"]["avg"][1], reasons


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("UPDATE events SET pages = 0 WHERE id < 500", "not only grow"),
        ("UPDATE events SET pages = 0 WHERE id = 5", "not only grow"),
        ("DELETE FROM events WHERE id < 500", "not only grow"),
        ("INSERT INTO events TABLE events", "doubled"),
        ("ALTER TABLE events ADD note text", "columns or keys"),
        ("TRUNCATE events", "not only grow"),
        ("SET track_counts = off; UPDATE events SET pages = 0 WHERE id = 5", "not only grow"),
    ],
)
def test_other_changes_bring_a_full_training(events, dsn, change, reason):
    events.execute(change)
    add_days(events, 60)
    run = retrain(dsn)
    assert (run.action, reason in run.reason) == ("train", True)
    assert_close(events, "SELECT count(*), sum(pages) FROM events", 0)


@pytest.mark.parametrize("size", ["60kB", "300kB"])
def test_a_change_that_the_structure_cannot_afford_widens_the_bounds(db, dsn, size):
    rows = """
    SELECT timestamp '2026-01-01' + n * interval '86.4 s' AS at, t AS tenant, p AS product,
        (s + t) % 50 AS store, (s * 3 + random() * 3)::int AS clerk,
        round(((5 + p + t + random() * 3) * {})::numeric, 2) AS price
    FROM (
        SELECT n, (random() * 29)::int, (random() * 199)::int, (random() * 39)::int
        FROM generate_series({}, {}) n
    ) AS drawn (n, t, p, s)
    """
    db.execute(f"SELECT setseed(0); CREATE TABLE t AS {rows.format(1, 0, 99999)}".encode())
    db.execute(f"INSERT INTO t {rows.format(1.25, 100000, 101999)}".encode())
    db.execute("SELECT pg_stat_force_next_flush()")
    train(dsn, "t", max_size=size)
    for day in (102, 103):
        for question in ("avg(price) FROM t WHERE", "count(*) FROM t WHERE price > 200 AND"):
            query = f"SELECT {question} at >= '2026-04-11'"
            (row,), ((true,),) = modelled(db, query), truth(db, query)
            ((low, high),) = row["_bounds"].values()
            assert float(low) <= true <= float(high)
        assert aqp(db, "SELECT avg(price) FROM t WHERE at < '2026-04-01'")[0]["_source"] == "model"
        db.execute(f"INSERT INTO t {rows.format(1.25, day * 1000, day * 1000 + 99)}".encode())
        db.execute("SELECT pg_stat_force_next_flush()")
        retrain(dsn, "t")


def test_a_model_that_outgrows_its_size_is_trained_with_room_to_grow(db, dsn):
    create(db)
    add_days(db, 0, 60)
    train(dsn, "events", max_size="20kB")
    runs = []
    for day in range(60, 90, 3):
        add_days(db, day, 3)
        runs.append(retrain(dsn))
        assert db.execute("SELECT bytes FROM bn_models").fetchone()[0] <= 20 * 1024
    assert any("outgrown" in run.reason for run in runs)
    assert sum(run.action == "refresh" for run in runs) > 5


def test_rows_that_went_into_gaps_on_old_pages_are_found(db, dsn):
    create(db)
    add_days(db, 0, 10)
    db.execute("DELETE FROM events WHERE id % 10 = 0; SELECT pg_stat_force_next_flush()")
    db.execute("VACUUM events")
    train(dsn, "events")
    for day in (10, 11):
        with pg_bayes.connect(dsn) as other:
            add_days(other.connection, day)
        assert retrain(dsn).action == "refresh"
        assert_exact_from_model(db, "SELECT at::date, count(*), sum(id) FROM events GROUP BY 1")


@pytest.mark.parametrize("savepoint", ["", "SAVEPOINT s;"])
def test_rows_of_a_slow_transaction_are_taken_in_once(events, dsn, savepoint):
    late = "INSERT INTO events (tenant) SELECT 'late' FROM generate_series(1, 9)"
    with pg_bayes.connect(dsn) as slow, slow.connection.transaction():
        slow.connection.execute(f"{savepoint} {late}".encode())
        for day in (60, 61):
            add_days(events, day)
            assert retrain(dsn).action == "refresh"
    events.execute("SELECT pg_stat_reset()")
    add_days(events, 62)
    assert retrain(dsn).action == "refresh"
    assert events.execute("SELECT rows, changed FROM bn_models").fetchone() == (63 * DAY + 9, 0)
    assert_exact_from_model(events, "SELECT tenant, count(*) FROM events GROUP BY 1")


def test_rows_that_an_open_transaction_has_not_reported_as_updated_are_not_new(events, dsn):
    with psycopg.connect(dsn) as writer:
        writer.execute("UPDATE events SET pages = 0 WHERE id < 2000")
        writer.commit()
        writer.execute("SELECT 1")
        add_days(events, 60)
        assert retrain(dsn).action == "train"
    assert events.execute("SELECT rows FROM bn_models").fetchone() == (61 * DAY,)


def add_partition(db, name, first, days):
    db.execute(f"CREATE TABLE {name} (LIKE events)".encode())
    add_days(db, first, days, table=name)
    start, end = (np.datetime64("2024-01-01") + n for n in (first, first + days))
    bounds = f"FOR VALUES FROM ('{start}') TO ('{end}')"
    db.execute(f"ANALYZE {name}; ALTER TABLE events ATTACH PARTITION {name} {bounds}".encode())


def test_partitions_come_and_go_with_their_rows(db, dsn):
    create(db, partitioned=True)
    add_partition(db, "oldest", 0, 1)
    add_partition(db, "most", 1, 40)
    train(dsn, "events", max_size="150kB")
    total = "SELECT count(*) FROM events"
    db.execute("CREATE TABLE later PARTITION OF events DEFAULT")
    assert aqp(db, total, 0)[0]["_source"] == "model"
    add_partition(db, "newest", 41, 1)
    low, high = modelled(db, total)[0]["_bounds"]["count"]
    assert low == 41 * DAY < 42 * DAY <= high
    assert aqp(db, f"{total} WHERE at >= '2024-02-10'", 0, False)[0]["count"] == 2 * DAY
    assert aqp(db, f"{total} WHERE at < '2024-01-02'", 0, False)[0]["count"] == DAY
    assert retrain(dsn).action == "refresh"
    assert aqp(db, total, 0, False)[0]["count"] == 42 * DAY
    for removal in ("TRUNCATE oldest", "ALTER TABLE events DETACH PARTITION oldest"):
        with db.transaction(force_rollback=True):
            db.execute(removal)
            assert aqp(db, total)[0]["_bounds"]["count"] == [41 * DAY, 41 * DAY]
            assert_exact_from_model(db, f"{total} WHERE at >= '2024-02-11'")
            assert aqp(db, f"{total} WHERE at < '2024-01-02'")[0]["count"] == 0
            assert len(aqp(db, "SELECT at::date, count(*) FROM events GROUP BY 1")) == 41
            gone = db.execute("SELECT bn_count('events', 'id < 1000')").fetchone()
            assert gone == db.execute("SELECT count(*) FROM events WHERE id < 1000").fetchone()
    db.execute("DROP TABLE most")
    assert_exact_from_model(db, total)
    assert aqp(db, f"{total} WHERE pages >= 0")[0]["_source"] == "exact"
