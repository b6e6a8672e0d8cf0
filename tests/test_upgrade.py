"""An upgrade ends in the state of a fresh install, and removal leaves nothing."""

import gzip
import hashlib
import shutil
from pathlib import Path

import pytest
from answers import train
from databases import catalog, empty_database
from psycopg import errors
from visits import SETUP, source

import pg_bayes
from pg_bayes.client import client_only, doctor, scripts
from pg_bayes.client.connection import fetch_value, open_connection
from pg_bayes.client.hook import MODULE_FILE
from pg_bayes.client.install import extension_folder, install, write_scripts
from pg_bayes.client.library import library_path
from pg_bayes.errors import Error, SetupError

FIXTURES = Path(__file__).parent / "fixtures"
# What a later version may bring: a new table, another type for a column that a view uses and for
# a function's result, and a function and a policy fewer.
EARLIER = """
CREATE OR REPLACE FUNCTION bayes.edition() RETURNS int LANGUAGE sql RETURN 1;
CREATE OR REPLACE FUNCTION bn_obsolete() RETURNS int LANGUAGE sql RETURN bayes.edition();
DROP POLICY IF EXISTS obsolete ON bayes.models;
CREATE POLICY obsolete ON bayes.models USING (bayes.edition() = 0);
"""
LATER = "CREATE OR REPLACE FUNCTION bayes.edition() RETURNS text LANGUAGE sql RETURN 'two';"
SETTINGS = """
SELECT setconfig::text FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase
WHERE datname = current_database()
"""
MIGRATION = (
    "CREATE TABLE bayes.more (n int); ALTER TABLE bayes.stored_runs ALTER error TYPE numeric;"
)


@pytest.fixture
def bare(cluster):
    with empty_database(cluster.dsn) as dsn, open_connection(dsn) as connection:
        yield connection


@pytest.fixture
def edited(bare, tmp_path, monkeypatch):
    """A copy of the SQL, which installs use until the test ends."""
    for name in ("plpython", "migrations"):
        shutil.copytree(scripts.source_folder(name), tmp_path / name)
    monkeypatch.setattr(scripts, "source_folder", lambda name: tmp_path / name)
    yield tmp_path
    monkeypatch.undo()
    write_scripts(extension_folder(bare))


def put_extension(db):
    write_scripts(extension_folder(db))
    db.execute("CREATE EXTENSION IF NOT EXISTS pg_bayes CASCADE")
    db.execute("ALTER EXTENSION pg_bayes UPDATE")


def fresh_catalog(cluster, put):
    with empty_database(cluster.dsn) as dsn, open_connection(dsn) as fresh:
        put(fresh)
        return catalog(fresh)


def test_a_landed_migration_is_never_edited():
    """A database has each only once. Add a new one, and its line of sha256sum to the fixture."""
    found = [
        f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}"
        for path in sorted(scripts.source_folder("migrations").iterdir())
    ]
    assert found == (FIXTURES / "migrations.sha256").read_text().splitlines()


@pytest.mark.parametrize("put", [put_extension, client_only.install])
def test_an_upgrade_ends_as_a_fresh_install_and_keeps_the_data(cluster, bare, edited, put):
    (edited / "plpython/99_edition.sql").write_text(EARLIER)
    put(bare)
    bare.execute(SETUP)
    with pg_bayes.connect(bare.info.dsn) as client:
        client.train("visits")
        client.store("coin", pg_bayes.compile("flip 0.25"))
    bare.execute("SELECT bn_schedule('visits')")
    tables = ("models", "tensors", "programs", "program_tensors", "schedules")
    data = [bare.execute(f"TABLE bayes.{table}").fetchall() for table in tables]

    (edited / "plpython/99_edition.sql").write_text(LATER)
    (edited / "migrations/999_more.sql").write_text(MIGRATION)
    with pytest.raises(SetupError, match="this client is version"):
        _examine_as_user(bare)
    put(bare)
    assert [bare.execute(f"TABLE bayes.{table}").fetchall() for table in tables] == data
    with pg_bayes.connect(bare.info.dsn) as client:
        assert client.count("visits", "pages = 3") == 1000
    bare.execute("DROP TABLE visits")
    assert catalog(bare) == fresh_catalog(cluster, put)

    (edited / "migrations/999_more.sql").unlink()
    with pytest.raises(errors.ObjectNotInPrerequisiteState, match="which is newer"):
        put(bare)


def test_views_and_privileges_outlive_the_shorter_functions_that_they_rest_on(bare, edited):
    functions = edited / "plpython/extension/40_functions.sql"
    former = edited / "plpython/extension/45_former_functions.sql"
    texts = functions.read_text(), former.read_text()
    shorter = texts[0].replace(
        ",\n    max_error float8 DEFAULT NULL, fallback boolean DEFAULT true\n) RETURNS bigint",
        ") RETURNS bigint",
    )
    shorter = shorter.replace("bn_count(regclass, text, float8, boolean)", "bn_count")
    functions.write_text(shorter)
    former.write_text("")
    put_extension(bare)
    bare.execute(SETUP)
    bare.execute("""
        CREATE VIEW busy AS SELECT bn_count('visits', 'pages > 4');
        REVOKE EXECUTE ON FUNCTION bn_count FROM PUBLIC;
        GRANT EXECUTE ON FUNCTION bn_count TO pg_monitor
    """)
    functions.write_text(texts[0])
    former.write_text(texts[1])
    put_extension(bare)
    assert bare.execute("SELECT *, bn_count('visits') FROM busy").fetchone() == (5000, 10000)
    may = "has_function_privilege(%s, 'bn_count(regclass, text, float8, boolean)', 'EXECUTE')"
    assert bare.execute(f"SELECT {may}, {may}", ["public", "pg_monitor"]).fetchone() == (
        False,
        True,
    )


def _examine_as_user(db):
    db.execute("SET SESSION AUTHORIZATION pg_monitor")
    try:
        list(doctor.examine(db))
    finally:
        db.execute("RESET SESSION AUTHORIZATION")


@pytest.mark.parametrize("put", [put_extension, client_only.install])
def test_an_upgrade_keeps_what_users_have_built_and_revoked(bare, edited, put):
    put(bare)
    bare.execute("""
        CREATE VIEW bn_mine AS SELECT relation, bn_rollback(relation) FROM bn_models;
        CREATE FUNCTION bayes.mine() RETURNS int LANGUAGE sql RETURN 1;
        CREATE POLICY mine ON bayes.programs AS RESTRICTIVE USING (bytes < 1000);
        REVOKE EXECUTE ON FUNCTION bn_schedule FROM PUBLIC""")
    before = catalog(bare)
    (edited / "plpython/99_nothing.sql").write_text("-- another version")
    put(bare)
    after = catalog(bare)
    changed = {name for name in before | after if before.get(name) != after.get(name)}
    assert changed - {"extension pg_bayes"} == {"function bayes.installation()"}


def test_an_open_connection_answers_across_an_upgrade(bare, edited):
    put_extension(bare)
    bare.execute(SETUP)
    train(bare.info.dsn, "visits")
    with open_connection(bare.info.dsn) as other:
        other.execute(f"LOAD '{extension_folder(bare) / MODULE_FILE}'")
        other.execute("SET pg_bayes.planner = on; SET pg_bayes.planner_min_cost = 0")
        for number in range(2):
            assert source(other) == "model"
            plan = fetch_value(
                other, "EXPLAIN (FORMAT JSON) SELECT FROM visits WHERE pages % 5 = 0"
            )
            assert plan[0]["Plan"]["Plan Rows"] == 2000
            (edited / "plpython/99_nothing.sql").write_text(f"-- version {number}")
            put_extension(bare)


def test_the_first_version_upgrades(cluster, bare):
    folder = extension_folder(bare)
    script = gzip.decompress((FIXTURES / "pg_bayes--0.1.0.sql.gz").read_bytes()).decode()
    script = script.replace("@library@", scripts.python_literal(str(library_path(folder))))
    (folder / "pg_bayes--0.1.0.sql").write_text(script)
    (folder / "pg_bayes--0.1.0.sql").chmod(0o644)
    bare.execute("CREATE EXTENSION pg_bayes VERSION '0.1.0' CASCADE")
    bare.execute(SETUP)
    bare.execute("""
        INSERT INTO bayes.models
            (relation, version, trained_at, rows, bytes, columns, types, options, footprint)
        VALUES ('visits', 1, now(), 10000, 0, '{pages}', '{integer}', '{"columns": ["pages"]}',
            bayes.footprint('visits'))""")
    bare.execute(
        "INSERT INTO bayes.tensors SELECT 'visits', key, decode(value, 'base64')"
        " FROM jsonb_each_text(%s::jsonb #> '{item,tensors}')",
        [(FIXTURES / "model-1.json").read_text()],
    )
    with pytest.raises(Error) as raised:
        train(bare.info.dsn, "visits")
    assert "pg-bayes doctor" in raised.value.hint
    put_extension(bare)

    assert source(bare) == "exact"
    with pg_bayes.connect(bare.info.dsn) as client:
        assert [run.failure for run in client.retrain("visits")] == [None]
        assert [(model.version, model.columns) for model in client.models()] == [(2, ["pages"])]
    assert source(bare) == "model"
    bare.execute("DROP TABLE visits")
    assert catalog(bare) == fresh_catalog(cluster, put_extension)


def test_removal_leaves_nothing(bare):
    bare.execute("CREATE EXTENSION plpython3u")
    bare.execute(SETUP)
    before = catalog(bare)
    install(bare)
    bare.execute("CREATE EXTENSION pg_bayes")
    train(bare.info.dsn, "visits")
    bare.execute("SELECT bn_schedule('visits')")
    bare.execute("DROP EXTENSION pg_bayes")
    assert catalog(bare) == before

    # The module is still preloaded, and idle.
    assert MODULE_FILE in fetch_value(bare, SETTINGS)
    with open_connection(bare.info.dsn) as other:
        other.execute("SET pg_bayes.planner = on; SET pg_bayes.approximate = on")
        assert fetch_value(other, "SELECT count(*) FROM visits WHERE pages = 3") == 1000
    install(bare, hook=False)
    assert fetch_value(bare, SETTINGS) is None
    assert catalog(bare) == before
