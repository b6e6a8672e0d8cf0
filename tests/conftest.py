"""Fixtures that give each test a fresh database, with the extension, on a real server."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager

import psycopg
import pytest
from psycopg.conninfo import make_conninfo
from pytest_postgresql.janitor import DatabaseJanitor
from servers import DISPOSABLE, conda_server, debian_server, reachable_folder

from pg_bayes.client.cluster import PORT, SUPERUSER
from pg_bayes.client.connection import open_connection
from pg_bayes.client.embedded import start_server, stop_server
from pg_bayes.client.install import install

_database_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption(
        "--server",
        choices=["embedded", "debian", "16", "17"],
        default=os.environ.get("PG_BAYES_TEST_SERVER", "embedded"),
        help="the embedded PostgreSQL 18, Debian's 15, or conda-forge's 16 or 17",
    )


def pytest_collection_modifyitems(config, items):
    """On another server, leave out the tests that use none."""
    if config.getoption("--server") != "embedded":
        config.hook.pytest_deselected(items=[i for i in items if "cluster" not in i.fixturenames])
        items[:] = [item for item in items if "cluster" in item.fixturenames]


@pytest.fixture(scope="session", autouse=True)
def _away_from_real_servers():
    """Point the defaults at an empty folder, so that no test finds a server of the developer's."""
    with reachable_folder() as folder, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("PG") and name[2] != "_"]:
            patch.delenv(name)
        patch.setenv("PGHOST", str(folder))
        patch.setenv("PG_BAYES_DIR", str(folder / "server"))
        yield


@pytest.fixture(scope="session")
def cluster(request):
    """The running server, with the current source installed."""
    choice = request.config.getoption("--server")
    with reachable_folder() as folder:
        if choice == "embedded":
            try:
                yield start_server(folder, DISPOSABLE)
            finally:
                stop_server(folder)
        else:
            bare = (
                debian_server(folder) if choice == "debian" else conda_server(folder, int(choice))
            )
            with bare as server:
                with open_connection(server.dsn) as connection:
                    install(connection)
                yield server


@pytest.fixture(scope="session")
def template(cluster, request):
    """pytest-postgresql's template database, with the extension created in it."""
    # postgresql_noproc reads its options when first used, and only now is the socket known.
    options = request.config.option
    options.postgresql_host = str(cluster.socket_folder)
    options.postgresql_port = PORT
    options.postgresql_user = SUPERUSER
    server = request.getfixturevalue("postgresql_noproc")
    with open_connection(make_conninfo(cluster.dsn, dbname=server.template_dbname)) as connection:
        connection.execute("CREATE EXTENSION pg_bayes CASCADE")
    return server


@contextmanager
def _fresh_database(server) -> Iterator[str]:
    address = {"host": server.host, "port": server.port, "user": server.user}
    name = f"test_{next(_database_numbers)}"
    with DatabaseJanitor(**address, dbname=name, template_dbname=server.template_dbname):
        yield make_conninfo(**address, dbname=name)


@pytest.fixture
def dsn(template) -> Iterator[str]:
    """A superuser's connection string for a fresh database with the extension."""
    with _fresh_database(template) as conninfo:
        yield conninfo


@pytest.fixture(scope="module")
def module_dsn(template) -> Iterator[str]:
    """Likewise, shared by a module's tests."""
    with _fresh_database(template) as conninfo:
        yield conninfo


@pytest.fixture
def db(dsn) -> Iterator[psycopg.Connection]:
    """An autocommit connection to the database of `dsn`."""
    with open_connection(dsn) as connection:
        yield connection


@pytest.fixture
def folder():
    """An empty folder that a server can be started in."""
    with reachable_folder() as path:
        yield path
