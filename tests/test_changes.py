"""A model of yesterday's table never passes for today's: after writes, and after a restore."""

import subprocess
import time

import psycopg
import pytest
from answers import aqp, modelled, train, truth, values
from psycopg import errors
from psycopg.conninfo import make_conninfo

import pg_bayes

SETUP = """
CREATE TABLE visits AS
SELECT date '2024-01-01' + n / 100 AS day, 't' || n % 4 AS tenant, n % 10 AS pages
FROM generate_series(0, 9999) n
"""
TOTAL = "SELECT count(*), sum(pages), avg(pages) FROM visits"


@pytest.fixture
def visits(db, dsn):
    db.execute(SETUP)
    train(dsn, "visits")
    return db


def source(db, query=TOTAL):
    return {row["_source"] for row in aqp(db, query)}.pop()


def assert_bounds_hold(db, query):
    (row,), (true,) = modelled(db, query), truth(db, query)
    assert all(
        low <= v <= high for (low, high), v in zip(row["_bounds"].values(), true, strict=True)
    )


def report(db):
    db.execute("SELECT pg_stat_force_next_flush()")


@pytest.mark.parametrize(
    "write",
    [
        "INSERT INTO visits SELECT day, tenant, 9 FROM visits WHERE day < '{}'",
        "UPDATE visits SET pages = 9 WHERE day < '{}'",
        "DELETE FROM visits WHERE day < '{}' AND pages < 5",
    ],
)
def test_ones_own_writes_widen_the_bounds_at_once(visits, write):
    with visits.transaction():
        visits.execute(write.format("2024-01-02").encode())
        assert source(visits) == "model"
        assert_bounds_hold(visits, TOTAL)
        assert_bounds_hold(visits, TOTAL + " WHERE day = '2024-01-01'")
        assert source(visits, TOTAL + " WHERE day = '2024-01-01'") == "exact"
        assert (
            source(visits, "SELECT tenant, count(*) FROM visits GROUP BY 1 ORDER BY 1") == "model"
        )
        assert source(visits, "SELECT max(day) FROM visits") == "exact"
    visits.execute(write.format("2024-02-15").encode())
    assert source(visits) == "exact"
    assert visits.execute("SELECT changed FROM bn_models").fetchone()[0] > 0.2
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="rows have changed"):
        visits.execute("SELECT bn_count('visits')")


def test_new_rows_that_miss_the_filter_do_not_count(visits):
    visits.execute("DELETE FROM visits WHERE day = '2024-01-01'")
    report(visits)
    visits.execute("VACUUM visits")
    train(visits.info.dsn, "visits")
    old, refilled = (f"{TOTAL} WHERE day = '2024-01-0{day}'" for day in (2, 3))
    # Some of these fill the hole at the table's start, where nobody looks.
    visits.execute("INSERT INTO visits SELECT '2024-01-03', 't1', 9 FROM generate_series(1, 300)")
    assert (source(visits, old), source(visits, refilled)) == ("exact", "exact")
    visits.execute("VACUUM FULL visits")
    report(visits)
    train(visits.info.dsn, "visits")
    visits.execute("INSERT INTO visits SELECT '2024-01-03', 't1', 9 FROM generate_series(1, 300)")
    assert values(aqp(visits, old, 0, False)) == truth(visits, old)
    assert source(visits, refilled) == "exact"
    assert source(visits, "SELECT max(pages) FROM visits WHERE day = '2024-01-02'") == "model"
    visits.execute("INSERT INTO visits VALUES ('2024-01-02', 't1', 9)")
    assert aqp(visits, old)[0]["_bounds"]["count"] == [100, 101]


def test_another_connections_writes_count_once_it_reports_them(visits, dsn):
    assert source(visits) == "model"
    with psycopg.connect(dsn, autocommit=True) as other:
        other.execute("DELETE FROM visits WHERE pages < 5")
        report(other)
    assert source(visits) == "exact"


def test_new_values_never_read_as_zero(visits):
    visits.execute("INSERT INTO visits SELECT '2024-04-10', 'new', 1 FROM generate_series(1, 50)")
    for condition in ("tenant = 'new'", "day > '2024-04-09'", "day >= '2024-04-08'"):
        assert source(visits, f"SELECT count(*) FROM visits WHERE {condition}") == "exact"
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as raised:
            visits.execute("SELECT bn_count('visits', %s)", [condition])
        assert "pg-bayes train" in raised.value.diag.message_hint
    for query in (
        "SELECT DISTINCT tenant FROM visits",
        "SELECT count(*) FROM (SELECT tenant FROM visits GROUP BY 1) AS tenants",
        "SELECT day, count(*) FROM visits GROUP BY 1 ORDER BY 1 DESC LIMIT 1",
    ):
        assert source(visits, query) == "exact"
    query = "SELECT tenant, count(*) FROM visits WHERE tenant = 'new' GROUP BY 1"
    assert values(aqp(visits, query)) == [["new", 50]]
    assert visits.execute("SELECT bn_count('visits', $$tenant = 't1'$$)").fetchone() == (2500,)


def test_a_new_text_is_not_taken_for_a_rare_old_one(db, dsn):
    db.execute("CREATE TABLE t AS SELECT md5(n::text) AS tenant FROM generate_series(1, 9999) n")
    train(dsn, "t", max_size="10kB")
    db.execute("INSERT INTO t SELECT 'new' FROM generate_series(1, 300)")
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="new values"):
        db.execute("SELECT bn_count('t', $$tenant = 'new'$$)")
    assert values(aqp(db, "SELECT count(*) FROM t WHERE tenant = 'new'")) == [[300]]


@pytest.mark.parametrize("write", ["SELECT 1", "DELETE FROM visits WHERE pages < 5"])
def test_writes_that_training_saw_are_no_change_when_reported_late(db, dsn, write):
    report(db)
    db.execute(SETUP)
    if write != "SELECT 1":
        report(db)
    db.execute(write)
    train(dsn, "visits")
    report(db)
    db.execute("CREATE TABLE unrelated ()")
    assert aqp(db, TOTAL, 0)[0]["_source"] == "model"


def test_without_statistics_a_model_answers_only_for_a_while(visits):
    report(visits)
    visits.execute("SELECT pg_stat_reset()")
    time.sleep(0.01)
    assert source(visits) == "model"
    assert source(visits, TOTAL + " WHERE day > '2024-05-01'") == "exact"
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="newer"):
        visits.execute("SELECT bn_count('visits', $$tenant = 'new'$$)")
    visits.execute("SET pg_bayes.max_age = '1 ms'")
    assert source(visits) == "exact"


@pytest.fixture
def restore(db, dsn, tmp_path):
    """Dump with some options, restore into a new database, and connect to it."""
    programs = db.execute("SELECT setting FROM pg_config WHERE name = 'BINDIR'").fetchone()[0]
    name = f"{db.info.dbname}_restored"
    db.execute(f"CREATE DATABASE {name}")
    target = make_conninfo(dsn, dbname=name)
    with psycopg.connect(target, autocommit=True) as restored:

        def run(*options, user="postgres"):
            dump, origin = tmp_path / "dump", make_conninfo(dsn, user=user)
            subprocess.run([f"{programs}/pg_dump", "-Fc", "-f", dump, *options, origin], check=True)
            subprocess.run([f"{programs}/pg_restore", "-j2", "-d", target, dump], check=True)
            return restored

        yield run


def models(db):
    return [name for (name,) in db.execute("SELECT relation::text FROM bn_models ORDER BY 1")]


def test_a_restored_model_answers_and_follows_its_table(visits, restore):
    restored = restore()
    assert aqp(restored, TOTAL, 0) == aqp(visits, TOTAL, 0, False)
    restored.execute("TRUNCATE visits; INSERT INTO visits (pages) VALUES (1)")
    assert values(aqp(restored, TOTAL)) == [[1, 1, 1]]


def test_a_databases_owner_can_dump_it(visits, restore):
    visits.execute("CREATE ROLE dumper LOGIN; ALTER TABLE visits OWNER TO dumper")
    assert models(restore(user="dumper")) == ["visits"]


def test_a_table_that_is_left_out_takes_only_its_own_model_along(visits, dsn, restore):
    for name in ("kept", "emptied"):
        visits.execute(f"CREATE TABLE {name} AS TABLE visits")
        train(dsn, name)
    restored = restore("-T", "visits", "--exclude-table-data", "emptied")
    assert source(restored, "SELECT count(*) FROM kept") == "model"
    assert values(aqp(restored, "SELECT count(*) FROM emptied")) == [[0]]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE visits DROP pages, ADD pages int",
        "TRUNCATE visits",
        "UPDATE visits SET pages = 0",
    ],
)
def test_a_restore_does_not_revive_an_outdated_model(visits, restore, change):
    visits.execute(change)
    report(visits)
    assert source(restore()) == "exact"


def test_a_restore_keeps_programs_and_their_grants(db, dsn, restore):
    with pg_bayes.connect(dsn) as client:
        client.store("coin", pg_bayes.compile("flip 0.25"))
    db.execute("SELECT bn_grant('coin', 'public'), bn_grant('coin', 'pg_monitor')")
    restored = restore()
    assert ("true", 0.25) in restored.execute("SELECT * FROM bn_infer('coin')").fetchall()
    assert (
        restored.execute("TABLE bn_programs").fetchall()
        == db.execute("TABLE bn_programs").fetchall()
    )
