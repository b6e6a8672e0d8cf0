"""A connection keeps loaded only what fits in pg_bayes.cache_size."""

import gc
import tracemalloc

import pytest
from answers import aqp, train
from psycopg import errors

import pg_bayes
from pg_bayes.query import access, cache
from pg_bayes.store import models

TABLES = [f"t{number}" for number in range(6)]
QUERY = "SELECT a % 5, sum(b) FROM {} WHERE c > 10 GROUP BY 1"


@pytest.fixture(scope="module")
def dsn(module_dsn):
    with pg_bayes.connect(module_dsn) as client:
        for table in TABLES:
            client.connection.execute(
                f"CREATE TABLE {table} AS SELECT n % 997 AS a, n % 101 AS b, n % 5003 AS c"
                " FROM generate_series(1, 40000) n".encode()
            )
    train(module_dsn, TABLES)
    return module_dsn


def kept_after_asking(dsn, size, monkeypatch):
    """The bytes that a client holds on to, and how many models it loaded for two rounds."""
    loads, read = [], models.read_parts
    monkeypatch.setattr(models, "read_parts", lambda *args: loads.append(1) or read(*args))
    monkeypatch.setattr(cache, "_PAUSE", 0)
    monkeypatch.setattr(access, "CHECK_SECONDS", 0)  # or a quick second round would load nothing
    with pg_bayes.connect(dsn) as client:
        client.connection.execute("SELECT set_config('pg_bayes.cache_size', %s, false)", [size])
        tracemalloc.start()
        answers = [client.query(QUERY.format(table), 0, False) for table in TABLES * 2]
        client.connection.execute("SELECT pg_current_xact_id()")
        client.query("SELECT 1")
        gc.collect()
        kept = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
    assert all(answer == answers[0] for answer in answers)
    return kept, len(loads)


def test_the_least_recently_used_models_make_room(dsn, monkeypatch):
    kept_after_asking(dsn, "0", monkeypatch)  # imports are no part of the cache
    everything, loads = kept_after_asking(dsn, "1GB", monkeypatch)
    assert (loads, everything > 6 * 2**20) == (len(TABLES), True)
    kept, loads = kept_after_asking(dsn, "4MB", monkeypatch)
    assert 2**21 < kept < 2**22
    assert loads == 2 * len(TABLES)


@pytest.mark.parametrize("size", ["lots", "-1MB"])
def test_a_bad_size_is_refused(db, size):
    db.execute("SELECT set_config('pg_bayes.cache_size', %s, false)", [size])
    with pytest.raises(errors.InvalidParameterValue, match="cache_size"):
        aqp(db, QUERY.format(TABLES[0]))
