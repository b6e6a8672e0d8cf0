"""pg_dump and pg_restore keep models, programs and schedules, and revive nothing outdated."""

import psycopg
import pytest
from answers import aqp, train, values
from databases import copy_database, empty_database
from psycopg.conninfo import make_conninfo
from visits import SETUP, TOTAL, report, source

import pg_bayes


@pytest.fixture
def visits(db, dsn):
    db.execute(SETUP)
    train(dsn, "visits")
    return db


@pytest.fixture
def target(dsn):
    with empty_database(dsn) as empty:
        yield empty


@pytest.fixture
def restore(dsn, target, tmp_path):
    """Dump with some options, restore into a new database, and connect to it."""
    with psycopg.connect(target, autocommit=True) as restored:

        def run(*options, plain=False):
            copy_database(dsn, target, dump=options, plain=plain, folder=tmp_path)
            return restored

        yield run


@pytest.fixture
def parted(db, dsn):
    """A table of two partitions, with a tenth of its rows in the first."""
    db.execute(SETUP)
    db.execute("""
        CREATE TABLE parted (LIKE visits) PARTITION BY RANGE (day);
        CREATE TABLE early PARTITION OF parted FOR VALUES FROM (MINVALUE) TO ('2024-01-11');
        CREATE TABLE late PARTITION OF parted DEFAULT;
        INSERT INTO parted TABLE visits""")
    report(db)
    train(dsn, "parted")
    return db


def models(db):
    return [name for (name,) in db.execute("SELECT relation::text FROM bn_models ORDER BY 1")]


@pytest.mark.parametrize("plain", [False, True])
def test_a_restored_model_answers_and_follows_its_table(visits, restore, plain):
    visits.execute("SELECT bn_schedule('visits', '2 hours', 0.25)")
    restored = restore(plain=plain)
    schedule = "SELECT relation::text, every, changed FROM bn_schedules"
    assert restored.execute(schedule).fetchall() == visits.execute(schedule).fetchall()
    assert aqp(restored, TOTAL, 0) == aqp(visits, TOTAL, 0, False)
    restored.execute("TRUNCATE visits; INSERT INTO visits (pages) VALUES (1)")
    assert values(aqp(restored, TOTAL)) == [[1, 1, 1]]


def test_a_databases_owner_dumps_and_restores_it(visits, dsn, target, tmp_path):
    visits.execute("CREATE ROLE dumper LOGIN; ALTER TABLE visits OWNER TO dumper")
    visits.execute("SELECT bn_schedule('visits')")
    origin, copy = (make_conninfo(conninfo, user="dumper") for conninfo in (dsn, target))
    with pg_bayes.connect(origin) as client:
        client.store("coin", pg_bayes.compile("flip 0.25"))
    with psycopg.connect(target, autocommit=True) as restored:
        restored.execute(f"ALTER DATABASE {restored.info.dbname} OWNER TO dumper")
        restored.execute("CREATE EXTENSION pg_bayes CASCADE")
        copy_database(origin, copy, restore=["--no-comments"], folder=tmp_path)
        assert source(restored) == "model"
        kept = "SELECT relation::text, owner::text FROM bn_schedules, bn_programs"
        assert restored.execute(kept).fetchall() == [("visits", "dumper")]


def test_a_partitioned_tables_model_is_restored(parted, restore):
    assert values(aqp(restore(), "SELECT count(*) FROM parted", 0, False)) == [[10000]]


@pytest.mark.parametrize("option", ["--exclude-table", "--exclude-table-data"])
def test_a_partition_that_is_left_out_counts_as_deleted(parted, restore, option):
    restored = restore(option, "early")
    assert restored.execute("SELECT changed FROM bn_models").fetchall() == [(0.1,)]
    assert values(aqp(restored, "SELECT count(*) FROM parted WHERE day < '2024-01-20'")) == [[900]]


def test_a_schedule_brings_back_a_model_that_was_too_old_to_dump(db, dsn, target, restore):
    db.execute(SETUP)
    train(dsn, "visits", columns=["pages"])
    db.execute("SELECT bn_schedule('visits'); TRUNCATE visits; INSERT INTO visits VALUES (NULL)")
    restored = restore()
    assert models(restored) == []
    restored.execute("CALL bn_retrain()")
    assert restored.execute("SELECT rows, columns FROM bn_models").fetchall() == [(1, ["pages"])]


def test_a_table_that_is_left_out_takes_only_its_own_model_along(visits, dsn, restore):
    for name in ("kept", "emptied"):
        visits.execute(f"CREATE TABLE {name} AS TABLE visits")
        train(dsn, name)
    visits.execute("SELECT bn_schedule('visits')")
    restored = restore("-T", "visits", "--exclude-table-data", "emptied")
    assert restored.execute("TABLE bayes.schedules").fetchall() == []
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
