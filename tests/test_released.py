"""A database that commit 0a0bb40 wrote, and a dump of it, open whole after the upgrade."""

import json
import lzma
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psycopg
import pytest
import released
from answers import aqp, load_rows, same_rows, truth, values
from databases import catalog, copy_database, empty_database
from psycopg import errors
from psycopg.conninfo import make_conninfo
from released import CHANGED, GRANTEE, TABLES, UNCHANGED_QUERIES

import pg_bayes
from pg_bayes.client import client_only, scripts
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.install import extension_folder, install, write_scripts
from pg_bayes.client.library import library_path

COMMIT = "0a0bb40"
TESTS = Path(__file__).parent
RECORD = json.loads(lzma.decompress((TESTS / f"fixtures/released-{COMMIT}.json.xz").read_bytes()))
KINDS = ("extension", "client-only")
GROUPS = "SELECT tenant, count(*), sum(pages) FROM {} GROUP BY 1 ORDER BY 1"
KEPT = (
    "SELECT relation::text, version, training, trained_at, rows, options FROM bayes.models",
    "SELECT relation::text, name, data FROM bayes.tensors",
    "SELECT left_table::text, left_columns, right_table::text, right_columns FROM bayes.joins",
    "SELECT left_table::text, right_table::text, rows, bridge, counts FROM bayes.links",
    "SELECT name, owner::text, grantees::text FROM bayes.programs",
    "SELECT relation::text, every::text, changed FROM bayes.schedules",
)


@pytest.fixture(scope="module", autouse=True)
def _grantee(cluster):
    with open_connection(cluster.dsn) as db:
        db.execute(f"CREATE ROLE {GRANTEE} LOGIN")


@pytest.fixture(scope="module")
def old_package(tmp_path_factory):
    """A folder with that commit's package, or None without the repository's history."""
    folder = tmp_path_factory.mktemp("released")
    archive = ["git", "archive", f"--output={folder}/old.tar", COMMIT]
    try:
        parts = ["pg_bayes", "plpython", "migrations"]
        subprocess.run([*archive, *parts], cwd=TESTS.parent, check=True, capture_output=True)
    except (FileNotFoundError, subprocess.CalledProcessError):
        return None
    subprocess.run(["tar", "-xf", "old.tar"], cwd=folder, check=True)
    return folder


def put_old(db, kind):
    if kind == "client-only":
        with db.transaction():
            db.execute("SET LOCAL search_path = public, pg_temp")
            db.execute("SET LOCAL check_function_bodies = off")
            db.execute(RECORD[kind].encode())
        return
    folder, version = extension_folder(db), RECORD["version"]
    library = scripts.python_literal(str(library_path(folder)))
    script = folder / f"pg_bayes--{version}.sql"
    script.write_text(RECORD[kind].replace(repr(released.LIBRARY), library))
    script.chmod(0o644)
    db.execute(f"CREATE EXTENSION pg_bayes VERSION '{version}' CASCADE")
    write_scripts(folder)


def upgrade(db, kind):
    if kind == "extension":
        install(db, hook=False)
    else:
        client_only.install(db)


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


class Upgraded(NamedTuple):
    dsn: str
    restores: list[str]  # of a dump from before the upgrade
    kept: list  # the stored rows then
    answers: dict  # that the old code gave


@pytest.fixture(scope="module")
def upgraded(cluster, kind, old_package, tmp_path_factory):
    """A client-only one is always replayed, so that the replay is tested where there is history."""
    with ExitStack() as stack:
        dsn = stack.enter_context(empty_database(cluster.dsn))
        with open_connection(dsn) as db:
            put_old(db, kind)
            if old_package and kind == "extension":
                command = [sys.executable, released.__file__, dsn]
                environment = os.environ | {"PYTHONPATH": str(old_package)}
                record = json.loads(subprocess.check_output(command, env=environment))
                assert record["version"] == RECORD["version"]
            else:
                released.replay(db, record := RECORD)
            before, restores = kept(db), []
            # With the extension, a dump is restored into the new version, or else into the old.
            for into_old in (False, True)[: 1 + (kind == "extension")]:
                restores.append(stack.enter_context(empty_database(cluster.dsn)))
                with open_connection(restores[-1]) as copy:
                    if into_old:
                        put_old(copy, kind)
                    copy_database(dsn, restores[-1], folder=tmp_path_factory.mktemp("dump"))
                    if into_old or kind == "client-only":
                        upgrade(copy, kind)
            upgrade(db, kind)
        yield Upgraded(dsn, restores, before, record["answers"])


@pytest.fixture
def client(upgraded):
    """Whatever a test does through this is rolled back."""
    with pg_bayes.connect(upgraded.dsn) as own, own.connection.transaction(force_rollback=True):
        yield own


def kept(db):
    return [sorted(db.execute(query), key=str) for query in KEPT]


def due(db):
    return dict(db.execute("SELECT relation::text, due FROM bn_schedules").fetchall())


def ask(client, kind, query, max_error=None, fallback=True):
    """The client's answer, which the server gives too where it can."""
    rows = load_rows(client.query_json(query, max_error, fallback))
    if kind == "extension":
        assert aqp(client.connection, query, max_error, fallback) == rows
    return rows


def assert_as_before(client, kind, answers):
    for query in UNCHANGED_QUERIES:
        found = values(ask(client, kind, query, float("inf"), False))
        before = values(load_rows(map(json.dumps, answers[query])))
        assert same_rows(found, before), (query, found, before)


def assert_right(client, kind, query, source=None):
    rows, expected = ask(client, kind, query), truth(client.connection, query)
    assert [row["tenant"] for row in rows] == [true[0] for true in expected], query
    for row, (_, *true) in zip(rows, expected, strict=True):
        assert row["_source"] == (source or row["_source"]), query
        for name, value in zip(("count", "sum"), true, strict=True):
            low, high = row["_bounds"][name] if row["_bounds"] else [row[name]] * 2
            assert low <= value <= high, (query, row, true)
            assert abs(row[name] - value) <= value / 10, (query, row, true)


def assert_retrains(client, kind):
    assert [run.failure for run in client.retrain(TABLES)] == [None] * len(TABLES)
    assert set(due(client.connection).values()) == {None}
    for query in (*map(GROUPS.format, CHANGED), *UNCHANGED_QUERIES[:3], *UNCHANGED_QUERIES[-2:]):
        found = ask(client, kind, query, 0, False)
        assert same_rows(values(found), truth(client.connection, query)), query


def test_all_that_was_stored_is_kept(upgraded, client):
    assert all(upgraded.kept)
    assert kept(client.connection) == upgraded.kept
    assert len(client.models()) == len(TABLES)
    actions = client.connection.execute("SELECT action, count(*) FROM bn_runs GROUP BY 1")
    assert dict(actions.fetchall()) == {"train": len(TABLES) + 1, "refresh": 2}


def test_the_catalogs_end_as_in_a_fresh_install(cluster, kind, client):
    client.connection.execute(f"DROP TABLE {', '.join(TABLES)}")
    with empty_database(cluster.dsn) as dsn, open_connection(dsn) as fresh:
        if kind == "extension":
            fresh.execute("CREATE EXTENSION pg_bayes CASCADE")
        else:
            client_only.install(fresh)
        assert catalog(client.connection) == catalog(fresh)


def test_unchanged_tables_answer_as_before(upgraded, kind, client):
    assert_as_before(client, kind, upgraded.answers)


@pytest.mark.parametrize("table", CHANGED)
def test_a_table_that_was_changed_before_the_upgrade_is_answered_rightly(kind, client, table):
    untraced = table == "refreshed_and_thinned"
    assert_right(client, kind, GROUPS.format(table), "exact" if untraced else "model")
    assert not untraced or due(client.connection)[table]


@pytest.mark.parametrize("table", ["visits", "refreshed", "parted"])
def test_a_table_that_is_changed_after_the_upgrade_is_answered_rightly(kind, client, table):
    for change in (
        "INSERT INTO {} VALUES ('2024-01-02', 'new', 4000000)",
        "UPDATE {} SET tenant = 'newer', pages = 5000000 WHERE ctid = '(3,1)'",
        "DELETE FROM {} WHERE day = '2024-01-20' AND pages = 9",
    ):
        client.connection.execute(change.format(table))
        assert_right(client, kind, GROUPS.format(table), "model")


def test_the_previous_model_comes_back(kind, client):
    query = GROUPS.format("visits")
    for version, source in ((1, "exact"), (2, "model")):
        assert fetch_value(client.connection, "SELECT bn_rollback('visits')") == version
        assert_right(client, kind, query, "model")
        assert ask(client, kind, "SELECT max(day) FROM visits")[0]["_source"] == source
    # The model from before the refresh has yet to learn of the rows that it took in.
    assert fetch_value(client.connection, "SELECT bn_rollback('refreshed')") == 1
    assert_right(client, kind, GROUPS.format("refreshed"), "model")


def test_programs_keep_their_grants(upgraded, kind):
    for dsn in (upgraded.dsn, *upgraded.restores):
        with open_connection(make_conninfo(dsn, user=GRANTEE)) as db:
            assert db.execute("SELECT name FROM bn_programs").fetchall() == [("coin",)]
            if kind == "extension":
                assert ("true", 0.25) in db.execute("SELECT * FROM bn_infer('coin')").fetchall()
                with pytest.raises(psycopg.Error, match="secret"):
                    db.execute("SELECT * FROM bn_infer('secret')")


def test_a_dumps_models_answer_only_their_owner_within_max_age_and_are_due(upgraded, kind):
    query = GROUPS.format("visits")
    for dsn in upgraded.restores:
        with pg_bayes.connect(dsn) as client:
            db = client.connection
            assert kept(db) == upgraded.kept
            assert all(due(db).values())
            for table in ("visits", "parted", *CHANGED):
                assert_right(client, kind, GROUPS.format(table), "exact")
            db.execute(f"SET pg_bayes.max_age = '1000 years'; GRANT SELECT ON visits TO {GRANTEE}")
            if kind == "extension":
                assert_as_before(client, kind, upgraded.answers)
                db.execute(f"SET ROLE {GRANTEE}")
                with pytest.raises(errors.ObjectNotInPrerequisiteState, match="was restored"):
                    aqp(db, query, float("inf"), False)
            else:  # whose models go by OID, and so are not those of the restored tables
                assert_right(client, kind, query, "exact")


def test_retraining_works_there_and_in_the_dump(upgraded, kind):
    """It cannot be rolled back, and so comes last."""
    for dsn in (upgraded.dsn, upgraded.restores[-1]):
        with pg_bayes.connect(dsn) as client:
            assert_retrains(client, kind)
