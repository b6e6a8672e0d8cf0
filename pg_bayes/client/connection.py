"""Opens connections as psql does, or to the embedded server when no other is named."""

import os
from pathlib import Path
from typing import Any, LiteralString

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import TupleRow

from pg_bayes.client.cluster import Cluster
from pg_bayes.client.database import translate
from pg_bayes.client.folders import home
from pg_bayes.errors import InvalidInput, SetupError

Connection = psycopg.Connection[TupleRow]

# The variables that choose a server. Others, such as PGTZ, only adjust a connection.
SERVER_VARIABLES = ("PGHOST", "PGHOSTADDR", "PGPORT", "PGDATABASE", "PGUSER", "PGSERVICE")


def open_connection(
    dsn: str | None, *, embedded: bool = True, options: str | None = None
) -> Connection:
    """Connect, in autocommit mode, by a connection string, a URI or a database's name."""
    if embedded and not dsn and not any(os.environ.get(name) for name in SERVER_VARIABLES):
        cluster = embedded_cluster()
        if cluster.is_running():
            dsn = cluster.dsn
    if dsn and "=" not in dsn and not dsn.startswith(("postgresql://", "postgres://")):
        dsn = make_conninfo(dbname=dsn)
    try:
        connection = psycopg.connect(
            dsn or "",
            autocommit=True,
            client_encoding="UTF8",
            fallback_application_name="pg-bayes",
            options=options,
        )
    except (psycopg.ProgrammingError, UnicodeError) as error:
        # libpq's message quotes the string, which may hold a password.
        raise InvalidInput(
            "the connection string is not valid",
            hint="Write 'host=HOST dbname=NAME user=ROLE' or postgresql://ROLE@HOST/NAME.",
        ) from error
    except psycopg.OperationalError as error:
        reason = str(error).strip().splitlines()[0].removeprefix("connection failed: ")
        hint = "Name a running server with -d or the PG* variables"
        raise SetupError(
            reason.removeprefix("connection is bad: "),
            hint=hint + (", or start the embedded one: pg-bayes server start" if embedded else "."),
            sqlstate="08001",
        ) from error
    # The role may have it on, and our own queries must be exact.
    try:
        connection.execute("SET pg_bayes.approximate = off")
    except psycopg.Error as error:
        raise translate(error) from error
    return connection


def embedded_cluster(folder: Path | None = None) -> Cluster:
    """The embedded server in this folder, or else the default one. It may not be running."""
    return Cluster(folder or Path(os.environ.get("PG_BAYES_DIR") or home() / "server"))


def describe_server(connection: Connection) -> str:
    """Name the server, database and role in one line, with no password."""
    info = connection.info
    version = f"{info.server_version // 10000}.{info.server_version % 10000}"
    return (
        f"PostgreSQL {version} at {info.host}:{info.port}, database {info.dbname}, as {info.user}"
    )


def fetch_value(connection: Connection, query: LiteralString, *parameters: object) -> Any:
    """The first column of the first row, or None where there is no row."""
    row = connection.execute(query, parameters or None).fetchone()
    return row[0] if row else None
