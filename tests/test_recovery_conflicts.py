"""On a standby, a conflict with recovery cancels the statement and leaves the connection.

PostgreSQL ends the connection instead if the conflict finds it in a subtransaction.
"""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from answers import aqp, train
from databases import programs
from psycopg import errors
from psycopg.conninfo import make_conninfo
from servers import DISPOSABLE, as_server_user, initialized, reachable_folder
from visits import SETUP, report

import pg_bayes
from pg_bayes.client import hook
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.install import extension_folder

SLOW = "SELECT count(*) FROM visits WHERE pg_sleep(60) IS NULL"
COUNT = "SELECT count(*) FROM visits"
COIN = """
fun initial() { flip 0.5 }
fun step(heads: bool) { let count = flip 0.5 in heads }
"""
IS_BUSY = """
SELECT count(*) > 0 FROM pg_stat_activity WHERE wait_event = 'PgSleep' OR application_name = 'busy'
"""


@pytest.fixture(scope="module")
def primary(module_dsn):
    with open_connection(module_dsn) as db:
        hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
        db.execute(f"{SETUP}; ALTER TABLE visits SET (autovacuum_enabled = off); ANALYZE visits")
        report(db)
        train(module_dsn, "visits")
        with pg_bayes.connect(module_dsn) as client:
            client.store("coin", pg_bayes.compile(COIN))
        yield db


@pytest.fixture(scope="module")
def standby_dsn(primary, module_dsn):
    """A standby whose recovery waits for no query."""
    tools = programs(module_dsn)
    with reachable_folder() as folder:
        copy = initialized(folder / "standby", tools)
        shutil.rmtree(copy.data)
        backup = ("-D", copy.data, "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
        as_server_user(copy, tools / "pg_basebackup", "-d", module_dsn, *backup)
        copy.start(tools, {**DISPOSABLE, "max_standby_streaming_delay": "0"})
        try:
            yield make_conninfo(copy.dsn, dbname=primary.info.dbname)
        finally:
            copy.stop(tools)


@pytest.fixture
def standby(standby_dsn):
    with psycopg.connect(standby_dsn, autocommit=True) as db:
        yield db


@pytest.fixture
def conflict(primary, standby_dsn):
    """Runs some work, has the primary lock its table meanwhile, and checks how the work ends."""

    def wait_until(watcher, condition, *parameters):
        deadline = time.monotonic() + 30
        while not fetch_value(watcher, condition, *parameters):
            assert time.monotonic() < deadline, condition
            time.sleep(0.02)

    def run(work, outcome="canceling statement"):
        with open_connection(standby_dsn) as watcher, ThreadPoolExecutor(1) as pool:
            running = pool.submit(work)
            wait_until(watcher, IS_BUSY)
            # The new table's commit sends the lock to the standby at once.
            primary.execute("LOCK visits; CREATE TABLE scratch (); DROP TABLE scratch")
            error = running.exception()
            position = fetch_value(primary, "SELECT pg_current_wal_lsn()::text")
            wait_until(watcher, "SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position)
        assert f"{outcome} due to conflict with recovery" in str(error)
        assert error.sqlstate == "40001"

    return run


@pytest.mark.parametrize(
    "statement",
    [
        SLOW,
        f"SELECT bn_aqp('{SLOW}')",
        "SELECT bn_count('visits', 'pg_sleep(60) IS NULL')",
        "SELECT bn_sum('visits', 'pages', 'pg_sleep(60) IS NULL')",
        f"SELECT * FROM bn_filter('coin', '{SLOW}')",
        f"SET pg_bayes.approximate = on; {SLOW}",
        f"SET pg_bayes.planner = on; {SLOW} AND pages = 1",
    ],
)
def test_a_conflict_in_the_exact_query(standby, conflict, statement):
    conflict(lambda: standby.execute(statement))
    assert standby.execute(COUNT).fetchall() == [(10000,)]


def test_a_conflict_in_the_clients_exact_query(standby_dsn, conflict):
    with pg_bayes.connect(standby_dsn) as client:
        conflict(lambda: client.query(SLOW))
        assert client.count("visits") == 10000


def replace_answering(db, body):
    db.execute(f"""
DO LANGUAGE plpython3u $$
plpy.execute("SELECT bayes.start()")
def answer(*arguments, **options):
    import plpy, time
    {body}
GD["pg_bayes"]._session.answer = answer
$$; SET pg_bayes.approximate = on""")


def test_a_conflict_while_approximate_mode_computes(standby, conflict):
    announce = "SELECT set_config('application_name', 'busy', false)"
    replace_answering(standby, f"plpy.execute({announce!r}); time.sleep(3)")
    conflict(lambda: standby.execute(COUNT))
    assert standby.execute("SELECT 1").fetchall() == [(1,)]


def test_approximate_mode_outlives_a_failure_of_python_there(standby):
    standby.execute("SET pg_bayes.approximate = on")
    assert "Source: model" in str(standby.execute(f"EXPLAIN {COUNT}").fetchall())
    replace_answering(standby, "1 / 0")
    assert "ZeroDivisionError" in str(standby.execute(f"EXPLAIN {COUNT}").fetchall())
    assert standby.execute(COUNT).fetchall() == [(10000,)]


@pytest.mark.parametrize("setting", ["approximate", "planner"])
def test_the_hooks_do_not_swallow_a_conflict(db, dsn, setting):
    """Before PostgreSQL 17, one that came just before a subtransaction is raised inside it."""
    hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
    db.execute(SETUP)
    train(dsn, "visits")
    db.execute(f"""
        CREATE OR REPLACE FUNCTION bayes.load(relation oid, training text) RETURNS void
        LANGUAGE plpgsql AS 'BEGIN RAISE serialization_failure; END';
        SET pg_bayes.{setting} = on
    """)
    with pytest.raises(errors.SerializationFailure):
        db.execute(f"{COUNT} WHERE pages = 1")


def test_the_exact_query_cannot_write_there(standby):
    with pytest.raises(errors.ReadOnlySqlTransaction):
        aqp(standby, "SELECT * FROM visits FOR UPDATE")


def test_a_setting_that_it_changes_stays_changed_there(standby):
    aqp(standby, "SELECT set_config('work_mem', '77MB', false)")
    assert fetch_value(standby, "SHOW work_mem") == "77MB"


def test_only_bn_rows_loses_the_connection(standby, conflict):
    """Only PL/Python can fill the caller's columns, and it runs each query in a subtransaction."""
    call = f"SELECT * FROM bn_rows('{SLOW}') AS (n bigint)"
    conflict(lambda: standby.execute(call), "terminating connection")
