"""Models on a server that was made from another: a hot standby, and the result of pg_upgrade."""

import shutil
import time

import pytest
from answers import aqp, train, values
from databases import programs
from psycopg.conninfo import make_conninfo
from servers import (
    DEBIAN_PROGRAMS,
    DISPOSABLE,
    as_server_user,
    debian_server,
    initialized,
    needs_debian,
    relocated,
)
from visits import SETUP, TOTAL, report, source

import pg_bayes
from pg_bayes.client import client_only
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.install import install
from pg_bayes.errors import Error


def wait_for(standby, primary):
    position = fetch_value(primary, "SELECT pg_current_wal_lsn()::text")
    for _ in range(600):
        if fetch_value(standby, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position):
            return
        time.sleep(0.05)
    pytest.fail("the standby does not catch up")


def test_a_hot_standby_answers_and_follows_the_primary(db, dsn, folder):
    db.execute(SETUP)
    train(dsn, "visits")
    with pg_bayes.connect(dsn) as client:
        client.store("coin", pg_bayes.compile("flip 0.25"))
    tools = programs(dsn)
    copy = initialized(folder / "standby", tools)
    shutil.rmtree(copy.data)
    backup = ("-d", dsn, "-D", copy.data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
    as_server_user(copy, tools / "pg_basebackup", *backup)
    copy.start(tools, DISPOSABLE)
    try:
        with pg_bayes.connect(make_conninfo(copy.dsn, dbname=db.info.dbname)) as client:
            standby = client.connection
            assert fetch_value(standby, "SELECT pg_is_in_recovery()")
            assert aqp(standby, TOTAL, 0, False) == aqp(db, TOTAL, 0, False)
            assert client.count("visits", "pages = 3") == 1000
            assert ("true", 0.25) in standby.execute("SELECT * FROM bn_infer('coin')").fetchall()
            with pytest.raises(Error, match="read-only"):
                client.train("visits")

            db.execute("INSERT INTO visits TABLE visits")
            wait_for(standby, db)
            time.sleep(2)
            assert source(standby) == "exact"
            train(dsn, "visits")
            wait_for(standby, db)
            assert values(aqp(standby, "SELECT count(*) FROM visits", 0, False)) == [[20000]]
    finally:
        copy.stop(tools)


@needs_debian
def test_pg_upgrade_keeps_models_and_schedules(folder):
    tools = relocated(folder, DEBIAN_PROGRAMS)
    with debian_server(folder) as old:
        with open_connection(old.dsn) as db:
            db.execute("CREATE DATABASE cloud")
            install(db, hook=False)
            db.execute("CREATE EXTENSION pg_bayes")
        with open_connection(make_conninfo(old.dsn, dbname="cloud")) as db:
            client_only.install(db)
        for name in ("postgres", "cloud"):
            with pg_bayes.connect(make_conninfo(old.dsn, dbname=name)) as client:
                client.connection.execute(SETUP)
                report(client.connection)
                client.train("visits")
                client.connection.execute("SELECT bn_schedule('visits')")
    new = initialized(folder / "new", tools)
    places = ("-b", tools, "-B", tools, "-d", old.data, "-D", new.data, "-s", new.private)
    as_server_user(new, tools / "pg_upgrade", *places, "-U", "postgres", "--no-sync")
    new.start(tools, DISPOSABLE)
    try:
        for name, at_first in (("postgres", "model"), ("cloud", "exact")):
            with pg_bayes.connect(make_conninfo(new.dsn, dbname=name)) as client:
                assert client.query(TOTAL)[0]["_source"] == at_first
                assert [run.failure for run in client.retrain()] == [None] * (at_first == "exact")
                assert client.query(TOTAL, 0, False)[0]["sum"] == 45000
        with open_connection(new.dsn) as db:
            assert source(db) == "model"
            db.execute("DROP TABLE visits")
            assert fetch_value(db, "SELECT count(*) FROM bayes.models") == 0
            db.execute("DROP EXTENSION pg_bayes")
            assert fetch_value(db, "SELECT to_regnamespace('bayes')") is None
    finally:
        new.stop(tools)
