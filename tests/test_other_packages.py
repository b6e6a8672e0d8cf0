"""A server whose Python has a numpy or sqlglot of its own, and functions that use it."""

import psycopg
import pytest
from answers import aqp, train, truth, values
from psycopg import errors
from visits import SETUP, TOTAL, report, source

import pg_bayes
from pg_bayes.client import doctor, hook
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.downloads import run_pip
from pg_bayes.client.folders import downloads, locked, staged
from pg_bayes.client.install import extension_folder
from pg_bayes.client.interpreter import server_interpreter
from pg_bayes.errors import SetupError

OLD, FIT = "1.26.4", "2.0.2"
USERS_FUNCTION = """
CREATE FUNCTION pg_temp.version_of(name text) RETURNS text LANGUAGE plpython3u AS
'return __import__(name).__version__'
"""
QUERIES = [
    TOTAL,
    "SELECT tenant, count(DISTINCT pages) FROM visits WHERE pages > 2 GROUP BY 1 ORDER BY 1;",
    "SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY pages), max(day) FROM visits",
]
PAIR = "SELECT * FROM visits WHERE tenant = 't1' AND pages = 1"


@pytest.fixture(scope="module")
def trained(module_dsn):
    with pg_bayes.connect(module_dsn) as client:
        db = client.connection
        hook.preload(db, extension_folder(db) / hook.MODULE_FILE)
        db.execute(f"{SETUP}; ANALYZE visits")
        report(db)
        client.store("coin", pg_bayes.compile("flip 0.25"))
    train(module_dsn, "visits")
    return module_dsn


@pytest.fixture
def own(trained):
    """A new connection. What it creates is rolled back, so that no other test sees it."""
    with open_connection(trained) as db, db.transaction(force_rollback=True):
        yield db


def give_server(db, name, version):
    """Put a release from the index where this connection's Python finds it."""
    with server_interpreter(db) as python:
        folder = downloads() / f"{name}-{version}-{python.abi}"
        with locked(folder.parent):
            if not folder.exists():
                with staged(folder) as draft:
                    options = ("--no-deps", "--no-compile", "--only-binary=:all:")
                    place = (f"--target={draft}", f"--python-version={python.release}")
                    run_pip("install", *options, *place, f"{name}=={version}", wanted=name)
                    python.precompile(p for p in draft.rglob("*.py") if "tests" not in p.parts)
    run_python(db, f"import sys; sys.path.insert(0, {str(folder)!r})")


def run_python(db, code):
    db.execute(f"DO LANGUAGE plpython3u $${code}$$".encode())


def version_of(db, name="numpy"):
    return fetch_value(db, "SELECT pg_temp.version_of(%s)", name)


def explained(db):
    return "\n".join(line for (line,) in db.execute("SELECT bn_explain(%s)", [TOTAL]))


@pytest.fixture
def barred(own):
    give_server(own, "numpy", OLD)
    run_python(own, "import numpy")
    return own


def test_after_an_old_numpy_queries_run_exactly(barred):
    for query in QUERIES:
        rows = aqp(barred, query)
        assert values(rows) == truth(barred, query)
        assert {row["_source"] for row in rows} == {"exact"}
    numbers = "SELECT bn_count('visits', 'pages = 1'), bn_avg('visits', 'pages', ' ')"
    assert barred.execute(numbers).fetchall() == [(1000, 4.5)]
    typed = "SELECT * FROM bn_rows('SELECT count(*) FROM visits') AS (n int, _source text)"
    assert barred.execute(typed).fetchall() == [(10000, "exact")]
    assert f"Reason: this connection has imported numpy {OLD}" in explained(barred)
    assert "Hint: Install numpy 2.x" in explained(barred)


def test_what_needs_a_model_or_program_then_says_why(barred):
    for call in (
        f"SELECT bn_aqp('{TOTAL}', fallback => false)",
        "SELECT bn_sum('visits', 'pages', fallback => false)",
        f"SELECT * FROM bn_rows('{TOTAL}', fallback => false) AS (n int)",
        "SELECT bn_infer('coin')",
        "SELECT bn_filter('coin', 'SELECT 1')",
        "CALL bn_retrain()",
    ):
        with pytest.raises(errors.ObjectNotInPrerequisiteState) as raised, barred.transaction():
            barred.execute(call)
        assert f"numpy {OLD}, and pg_bayes needs 2.x" in raised.value.diag.message_primary
        assert "Install numpy 2.x" in raised.value.diag.message_hint


def test_bad_input_is_then_still_refused(barred):
    for call, state in (
        ("bn_count('visits', 'true) OR (true')", "42601"),
        ("bn_sum('visits', '')", "22023"),
        ("bn_aqp('DELETE FROM visits')", "25006"),
        ("bn_explain('TABLE missing')", "42P01"),
    ):
        with pytest.raises(psycopg.Error) as raised, barred.transaction():
            barred.execute(f"SELECT {call}")
        assert raised.value.sqlstate == state


def test_the_hooks_then_leave_queries_to_postgresql(barred):
    native = barred.execute(f"EXPLAIN {PAIR}", prepare=False).fetchall()
    barred.execute("SET pg_bayes.planner = on; SET pg_bayes.approximate = on")
    assert barred.execute(f"EXPLAIN {PAIR}", prepare=False).fetchall() == native
    assert barred.execute(TOTAL).fetchall() == [(10000, 45000, 4.5)]
    assert f"imported numpy {OLD}" in str(barred.execute(f"EXPLAIN {TOTAL}").fetchall())


@pytest.mark.parametrize(("name", "version"), [("numpy", OLD), ("sqlglot", "25.0.0")])
def test_a_users_functions_keep_the_servers_package(own, name, version):
    give_server(own, name, version)
    own.execute(USERS_FUNCTION)
    assert source(own, f"/* a; b */ {TOTAL};") == "exact"
    assert f"may need the server's {name} {version}" in explained(own)
    assert version_of(own, name) == version
    with pytest.raises(SetupError, match=f"no model can answer.*{name} {version}") as raised:
        list(doctor.examine(own))
    assert "pg_bayes.replace_packages" in raised.value.hint


@pytest.mark.parametrize("before", ["", f"{USERS_FUNCTION}; SET pg_bayes.replace_packages = on"])
def test_ours_replaces_it_on_request_or_if_there_are_no_such_functions(own, before):
    give_server(own, "numpy", OLD)
    heard = []
    own.add_notice_handler(lambda notice: heard.append(notice.message_primary))
    own.execute(f"SET client_min_messages = log; {before}")
    assert [source(own, query) for query in QUERIES] == ["model"] * len(QUERIES)
    assert heard == [
        f"pg_bayes: PL/Python in this connection gets numpy 2.x, in place of the server's {OLD}"
    ]


def test_a_numpy_that_fits_serves_both(own):
    give_server(own, "numpy", FIT)
    own.execute(USERS_FUNCTION)
    for query in QUERIES:
        assert values(aqp(own, query, 0, False)) == truth(own, query)
    assert version_of(own) == FIT
