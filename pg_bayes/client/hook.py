"""Compiles the C module in hook/ for a server, and has a database's connections load it.

PostgreSQL refuses connections while a preloaded file is missing or unfit. So the file keeps one
path, is replaced in one step, is never removed, and is tried before it is put there or listed.
"""

import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psycopg
from psycopg import sql

from pg_bayes.client.connection import Connection, fetch_value, open_connection
from pg_bayes.client.folders import staged
from pg_bayes.client.scripts import python_literal, source_folder
from pg_bayes.errors import SetupError

MODULE_FILE = "pg_bayes.so"
NEWEST_SERVER = 18  # 19 changes the arguments of planner_hook

# GCC 15 defaults to C23, in which the headers of PostgreSQL 15 do not compile.
_FLAGS = ("-std=gnu17", "-O2", "-Wall", "-fPIC", "-fwrapv", "-fno-strict-aliasing", "-D_GNU_SOURCE")
_LINK = ("-bundle", "-undefined", "dynamic_lookup") if sys.platform == "darwin" else ("-shared",)
_LIST_ITEM = re.compile(r'"((?:[^"]|"")*)"|([^,\s](?:[^,]*[^,\s])?)')
_DATABASE_LIBRARIES = """
SELECT pg_catalog.substr(entry, pg_catalog.strpos(entry, '=') + 1)
FROM pg_catalog.pg_db_role_setting s, pg_catalog.unnest(s.setconfig) AS entry
WHERE s.setrole = 0 AND pg_catalog.starts_with(entry, 'session_preload_libraries=')
    AND s.setdatabase IN (
        0, (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())
    )
ORDER BY s.setdatabase DESC LIMIT 1
"""
# A connection's own value may be its role's, which the other roles must not be given.
_SERVER_LIBRARIES = """
SELECT coalesce(
    (SELECT setting FROM pg_catalog.pg_settings
     WHERE name = 'session_preload_libraries' AND source = 'command line'),
    (SELECT setting FROM pg_catalog.pg_file_settings
     WHERE pg_catalog.lower(name) = 'session_preload_libraries' ORDER BY seqno DESC LIMIT 1),
    ''
)
"""


def build_module(connection: Connection, module: Path) -> None:
    """Bring the file up to date. The caller holds the lock of the library beside it."""
    if is_current(connection, module):
        return
    if (major := connection.info.server_version // 10000) > NEWEST_SERVER:
        raise SetupError(
            f"the C module supports PostgreSQL 15 to {NEWEST_SERVER}, and this server is {major}",
            hint="Upgrade pg-bayes. The SQL functions work without the module.",
        )
    compiler = shlex.split(os.environ.get("CC") or "cc")
    if not compiler or not shutil.which(compiler[0]):
        raise SetupError("there is no C compiler", hint="Install gcc or clang, or name one in CC.")
    headers = Path(_configured(connection, "INCLUDEDIR-SERVER"))
    if not (headers / "postgres.h").is_file():
        raise SetupError(
            f"the server's headers are not in {headers}",
            hint=f"Install postgresql-server-dev-{major} (Debian, Ubuntu) "
            f"or postgresql{major}-devel (Red Hat).",
        )
    with staged(module) as draft, tempfile.TemporaryDirectory() as fallbacks:
        # conda-forge builds against a C library so old that it still has this header.
        Path(fallbacks, "xlocale.h").write_text("#include <locale.h>\n")
        command = [*compiler, *_FLAGS, *_LINK, f'-DPG_BAYES_BUILD="{_build_name(connection)}"']
        command += ["-isystem", str(headers), "-idirafter", _configured(connection, "INCLUDEDIR")]
        command += ["-idirafter", fallbacks, "-o", str(draft)]
        command += sorted(map(str, source_folder("hook").glob("*.c")))
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if result.returncode:
            lines = result.stderr.splitlines() or ["no message"]
            reason = next((line for line in lines if "error" in line), lines[-1])
            raise SetupError(f"{compiler[0]} failed: {reason}", hint="Name another compiler in CC.")
        _require_loadable(connection, draft)


def is_current(connection: Connection, module: Path) -> bool:
    """Whether the file was built from this client's source, for this server."""
    return module.is_file() and _build_name(connection).encode() in module.read_bytes()


def is_loaded(connection: Connection) -> bool:
    """Whether this connection has the module. Settings that nothing defines are not listed."""
    query = "SELECT EXISTS (SELECT FROM pg_catalog.pg_settings WHERE name = 'pg_bayes.planner')"
    return bool(fetch_value(connection, query))


def is_preloaded(connection: Connection) -> bool:
    """Whether the database lists the module for new connections."""
    libraries = _split(fetch_value(connection, _DATABASE_LIBRARIES) or "")
    return any(Path(name).name == MODULE_FILE for name in libraries)


def preload(connection: Connection, module: Path) -> None:
    """Have this connection, and new ones to its database, load the module."""
    if not is_loaded(connection):
        _try_loading(connection, sql.SQL("LOAD {}").format(str(module)))
    _list_module(connection, [str(module)])


def stop_preloading(connection: Connection) -> None:
    """Let new connections to the database do without the module."""
    _list_module(connection, [])


def open_past_module(dsn: str | None, *, embedded: bool = True) -> Connection:
    """Connect, as a superuser can, even to a database that preloads a missing or unfit module."""
    try:
        return open_connection(dsn, embedded=embedded)
    except SetupError as error:
        if MODULE_FILE not in error.message:
            raise
        try:
            return open_connection(dsn, embedded=embedded, options="-c session_preload_libraries=")
        except SetupError:
            error.hint = "On the server's machine, as a superuser, run: pg-bayes install"
            raise error from None


def _require_loadable(connection: Connection, draft: Path) -> None:
    """Link a file into the backend without starting it, as the old one may be running there."""
    code = f"import ctypes; ctypes.CDLL({python_literal(str(draft))})"
    _try_loading(connection, sql.SQL("DO LANGUAGE plpython3u {}").format(code))


def _try_loading(connection: Connection, statement: sql.Composed) -> None:
    try:
        with connection.transaction():
            connection.execute(statement)
    except psycopg.Error as error:
        raise SetupError(
            f"the server cannot load it: {error.diag.message_primary or error}",
            hint="Check that CC builds for the server's machine.",
        ) from error


def _list_module(connection: Connection, modules: list[str]) -> None:
    inherited = _split(fetch_value(connection, _SERVER_LIBRARIES))
    own = fetch_value(connection, _DATABASE_LIBRARIES)
    before = inherited if own is None else _split(own)
    after = [name for name in before if Path(name).name != MODULE_FILE] + modules
    if sorted(after) == sorted(before):
        return
    change: sql.Composable = sql.SQL("RESET session_preload_libraries")
    if after != inherited:
        names = sql.SQL(", ").join(map(sql.Literal, after)) if after else None
        # SET cannot spell an empty list, but it can copy one.
        if not names:
            connection.execute(
                "SELECT pg_catalog.set_config('session_preload_libraries', '', false)"
            )
        value = sql.SQL("TO {}").format(names) if names else sql.SQL("FROM CURRENT")
        change = sql.SQL("SET session_preload_libraries {}").format(value)
    database = sql.Identifier(fetch_value(connection, "SELECT pg_catalog.current_database()"))
    connection.execute(sql.SQL("ALTER DATABASE {} {}").format(database, change))


def _split(libraries: str) -> list[str]:
    items = (bare or quoted.replace('""', '"') for quoted, bare in _LIST_ITEM.findall(libraries))
    return [item for item in items if item]


def _configured(connection: Connection, name: str) -> str:
    query = "SELECT setting FROM pg_catalog.pg_config WHERE name = %s"
    return str(fetch_value(connection, query, name))


def _build_name(connection: Connection) -> str:
    sources = [path.read_bytes() for path in sorted(source_folder("hook").glob("*.[ch]"))]
    return hashlib.sha256(repr((sources, connection.info.server_version)).encode()).hexdigest()
