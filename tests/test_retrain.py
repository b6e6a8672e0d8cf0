"""Schedules, the two ways to run them, their history, and the way back."""

import subprocess
import time

import psycopg
import pytest
from answers import aqp, modelled, train
from commands import PG_BAYES, fail, succeed
from commands import pg_bayes as command
from psycopg import errors
from psycopg.conninfo import make_conninfo
from servers import DEBIAN_PROGRAMS, DEBIAN_SHARE, DISPOSABLE, debian_server, relocated

import pg_bayes
from pg_bayes.client.connection import open_connection
from pg_bayes.client.embedded import start_server, stop_server
from pg_bayes.client.install import install
from pg_bayes.learn.upkeep import job

TABLE = "CREATE TABLE {} AS SELECT n % 7 AS a, n % 3 AS b FROM generate_series(1, 1000) n"


def write(db, statement):
    db.execute(f"{statement}; SELECT pg_stat_force_next_flush()".encode())


def create(db, *names):
    for name in names:
        write(db, TABLE.format(name))


@pytest.fixture
def tables(db, dsn):
    create(db, "t", "u")
    train(dsn, ["t", "u"])
    return db


@pytest.fixture(params=["client", "server"])
def retrain(request, db, dsn):
    def run():
        if request.param == "server":
            db.execute("CALL bn_retrain()")
        else:
            with pg_bayes.connect(dsn) as client:
                client.retrain()

    return run


def versions(db):
    return dict(db.execute("SELECT relation::text, version FROM bn_models").fetchall())


def last_run(db, table="t"):
    return db.execute(
        "SELECT action, reason, version, rows, failure FROM bn_runs"
        " WHERE relation = %s::regclass ORDER BY started_at DESC",
        [table],
    ).fetchone()


def eventually(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_only_what_is_due_is_retrained(tables, retrain):
    tables.execute("SELECT bn_schedule('t', changed => 0.05), bn_schedule('u', '1 hour', NULL)")
    write(tables, "UPDATE t SET b = 9 WHERE ctid < '(0,41)'; UPDATE u SET b = 9")
    retrain()
    assert versions(tables) == {"t": 1, "u": 1}
    write(tables, "UPDATE t SET b = 8 WHERE b = 9 OR ctid BETWEEN '(1,1)' AND '(1,40)'")
    retrain()
    assert versions(tables) == {"t": 2, "u": 1}
    assert last_run(tables)[0::2] == ("train", 2, None)
    assert last_run(tables)[1].startswith("8.00% of its rows changed")
    assert aqp(tables, "SELECT count(*) FROM t WHERE b = 8", 0, False)[0]["count"] == 80
    tables.execute("SELECT bn_schedule('u', '1 ms', NULL), bn_unschedule('t')")
    write(tables, "DELETE FROM t")
    retrain()
    assert versions(tables) == {"t": 2, "u": 2}
    assert "older than" in last_run(tables, "u")[1]
    assert tables.execute("SHOW default_transaction_isolation").fetchone() == ("read committed",)


def test_a_table_that_grows_is_refreshed(tables, retrain):
    write(tables, "SELECT bn_schedule('t'); INSERT INTO t SELECT 7, 7 FROM generate_series(1, 20)")
    retrain()
    assert last_run(tables) == ("refresh", "2.00% of its rows changed", 2, 1020, None)
    assert tables.execute("SELECT due FROM bn_schedules").fetchall() == [(None,)]


def test_options_are_remembered_through_a_rename(db, dsn, retrain):
    create(db, "t")
    train(dsn, "t", columns=["a"], max_size="20kB")
    db.execute("SELECT bn_schedule('t'); ALTER TABLE t RENAME a TO c")
    retrain()
    assert db.execute("SELECT columns, options -> 'max_size' FROM bayes.models").fetchall() == [
        (["c"], 20 * 1024)
    ]
    assert last_run(db)[1].startswith("a column was altered")


def test_one_failure_does_not_stop_the_rest(db, dsn, retrain):
    create(db, "t", "u")
    train(dsn, "t", columns=["a"])
    db.execute("SELECT bn_schedule('t'), bn_schedule('u'); ALTER TABLE t DROP a")
    retrain()
    assert versions(db) == {"u": 1}
    assert "none of the chosen columns" in last_run(db)[4]
    assert last_run(db, "u") == ("train", "it has no model", 1, 1000, None)
    with pg_bayes.connect(dsn) as client:
        assert list(client.retrainings(patient=True)) == []
    assert "Could not retrain t" in fail("retrain", "-d", dsn)
    assert not db.execute(
        "SELECT FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()"
    ).rowcount


def test_two_workers_never_train_one_table(tables, dsn, retrain):
    tables.execute("SELECT bn_schedule('t', '0'), bn_schedule('u', '0')")
    seen = []

    def meanwhile(*_):
        if not seen:
            retrain()
            seen.append((versions(tables), last_run(tables)))

    with pg_bayes.connect(dsn) as client:
        client.train("t", progress=meanwhile)
    assert seen == [({"t": 1, "u": 2}, ("train", "requested", None, None, None))]


def test_an_interrupted_run_leaves_the_old_model(tables, dsn):
    def interrupt(*_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(dsn, "t", progress=interrupt)
    assert (versions(tables)["t"], last_run(tables)[4]) == (1, "interrupted")
    train(dsn, "t")
    failures = tables.execute("SELECT failure FROM bn_runs WHERE relation = 't'::regclass")
    assert sorted(failures.fetchall(), key=str) == [("interrupted",), (None,), (None,)]


@pytest.mark.parametrize("fault", ["damaged", "worse"])
def test_a_model_that_does_not_check_out_is_not_stored(tables, dsn, monkeypatch, fault):
    dump = job.dump
    if fault == "damaged":
        monkeypatch.setattr(job, "dump", lambda *made: dump(*made) | {"family 0": b"\0"})
    else:
        monkeypatch.setattr(job, "mean_error", lambda *_: 0.5)
    write(tables, "DELETE FROM t WHERE a = 0")
    with pg_bayes.connect(dsn) as client:
        (run,) = client.retrain("t")
    assert ("checksum" if fault == "damaged" else "error is 50.0%") in run.failure.message
    assert (versions(tables)["t"], last_run(tables)[4]) == (1, run.failure.message)


def test_a_rollback_brings_back_the_previous_model_and_what_it_lacks(tables, dsn):
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="no previous model"):
        tables.execute("SELECT bn_rollback('t')")
    write(tables, "INSERT INTO t VALUES (1, 1)")
    train(dsn, "t")
    query = "SELECT count(*) FROM t"
    assert tables.execute("SELECT bn_rollback('t')").fetchone() == (1,)
    assert modelled(tables, query)[0]["_bounds"] == {"count": [1000, 1001]}
    assert last_run(tables) == ("rollback", "requested", 1, 1000, None)
    assert tables.execute("SELECT bn_rollback('t')").fetchone() == (2,)
    assert aqp(tables, query)[0]["_bounds"] == {"count": [1001, 1001]}
    tables.execute("SELECT bn_rollback('t')")
    assert train(dsn, "t").model.version == 3


def test_the_history_is_pruned_and_goes_with_its_table(tables, dsn):
    train(dsn, "t")
    tables.execute("SELECT bn_rollback('t'), bn_schedule('t') FROM generate_series(1, 230)")
    counts = "SELECT count(*) FROM bn_runs GROUP BY relation ORDER BY relation"
    assert tables.execute(counts).fetchall() == [(200,), (1,)]
    tables.execute("DROP TABLE t")
    assert tables.execute(counts).fetchall() == [(1,)]
    assert not tables.execute(
        "SELECT FROM bayes.schedules UNION SELECT FROM bayes.stored_previous"
    ).rowcount


def test_dropping_a_model_ends_its_schedule(tables, dsn):
    tables.execute("SELECT bn_schedule('t')")
    succeed("drop", "t", "-d", dsn)
    assert "Nothing is due" in succeed("retrain", "-d", dsn)


def test_a_role_schedules_and_retrains_only_its_own_tables(tables, dsn):
    role = f"keeper_{tables.info.dbname}"
    tables.execute(f"CREATE ROLE {role} LOGIN; ALTER TABLE t OWNER TO {role}".encode())
    tables.execute(f"GRANT SELECT ON u TO {role}; SELECT bn_schedule('u', '0')".encode())
    with open_connection(make_conninfo(dsn, user=role)) as keeper:
        for call in ("bn_schedule", "bn_unschedule", "bn_rollback"):
            with pytest.raises(errors.InsufficientPrivilege, match="must be owner"):
                keeper.execute(f"SELECT {call}('u')".encode())
        keeper.execute("SELECT bn_schedule('t', '0')")
        keeper.execute("CALL bn_retrain()")
        assert keeper.execute("SELECT DISTINCT relation::text FROM bn_runs").fetchall() == [("t",)]
    assert versions(tables) == {"t": 2, "u": 1}


@pytest.mark.parametrize(
    "arguments",
    [
        "'t', '-1 day'",
        "'t', changed => 5",
        "'t', changed => 'NaN'",
        "'t', NULL, NULL",
        "'bn_runs'",
        "NULL",
    ],
)
def test_a_bad_schedule_is_refused_with_a_hint(tables, arguments):
    with pytest.raises(psycopg.Error) as raised:
        tables.execute(f"SELECT bn_schedule({arguments})".encode())
    assert raised.value.diag.message_hint


def test_the_procedure_refuses_to_run_in_a_transaction(tables):
    with pytest.raises(psycopg.Error, match="inside a transaction"), tables.transaction():
        tables.execute("CALL bn_retrain()")


def test_a_timeout_ends_the_procedure_and_leaves_the_connection_as_it_was(tables, dsn):
    tables.execute("SELECT bn_schedule('t', '0'), bn_schedule('u', '0')")
    tables.execute("CALL bn_retrain()")
    with psycopg.connect(dsn) as other:
        other.execute("LOCK TABLE t")
        tables.execute("SET statement_timeout = 500")
        with pytest.raises(errors.QueryCanceled):
            tables.execute("CALL bn_retrain()")
    assert tables.execute("SHOW transaction_read_only").fetchone() == ("off",)
    assert versions(tables) == {"t": 2, "u": 2}
    assert train(dsn, "t").model.version == 3


def test_watch_takes_no_table(dsn):
    assert command("retrain", "--watch", "t", "-d", dsn).returncode == 2


@pytest.mark.own_server
def test_watch_outlives_a_restart(folder):
    dsn = start_server(folder, DISPOSABLE).dsn
    watch = [PG_BAYES, "retrain", "--watch", "--interval", "0.1", "-d", dsn]
    with subprocess.Popen(watch, stderr=subprocess.PIPE, text=True) as watcher:
        try:
            for name in "tu":
                with open_connection(dsn) as db:
                    create(db, name)
                    db.execute("SELECT bn_schedule(%s)", [name])
                    eventually(lambda db=db, name=name: name in versions(db))
                stop_server(folder)
                if name == "t":
                    start_server(folder, DISPOSABLE)
        finally:
            watcher.terminate()
            stop_server(folder)
        assert "Traceback" not in watcher.stderr.read()


@pytest.mark.own_server
@pytest.mark.skipif(
    not (DEBIAN_SHARE / "extension/pg_cron.control").exists(),
    reason="needs Debian's postgresql-15-cron",
)
def test_pg_cron_runs_the_procedure(folder):
    with debian_server(folder) as server:
        programs = relocated(folder, DEBIAN_PROGRAMS)
        server.stop(programs)
        cron = {"shared_preload_libraries": "pg_cron", "cron.host": str(server.socket_folder)}
        server.start(programs, DISPOSABLE | cron)
        with open_connection(server.dsn) as db:
            install(db)
            db.execute("CREATE EXTENSION pg_bayes; CREATE EXTENSION pg_cron")
            create(db, "t")
            db.execute("SELECT bn_schedule('t')")
            # Debian's pg_cron has no schedule under a minute, but for this one.
            db.execute("SELECT cron.schedule('@reboot', 'CALL bn_retrain()')")
            db.execute("UPDATE cron.job SET nodename = %s", [str(server.socket_folder)])
        server.stop(programs)
        server.start(programs, DISPOSABLE | cron)
        with open_connection(server.dsn) as db:
            done = "SELECT status FROM cron.job_run_details WHERE end_time IS NOT NULL"
            eventually(lambda: db.execute(done).rowcount)
            assert db.execute(done).fetchall() == [("succeeded",)]
            assert versions(db) == {"t": 1}
