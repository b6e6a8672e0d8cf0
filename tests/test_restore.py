"""pg_dump and pg_restore keep models, programs and schedules, and revive nothing outdated."""

import subprocess

import psycopg
import pytest
from answers import aqp, train, values
from psycopg.conninfo import make_conninfo
from visits import SETUP, TOTAL, report, source

import pg_bayes


@pytest.fixture
def visits(db, dsn):
    db.execute(SETUP)
    train(dsn, "visits")
    return db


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
