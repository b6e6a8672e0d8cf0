"""Examines a set-up, from the server's PL/Python to a working call, and changes nothing."""

import os
from collections.abc import Iterator

import psycopg

import pg_bayes
from pg_bayes.client import client_only, hook, install
from pg_bayes.client.connection import Connection, fetch_value
from pg_bayes.client.interpreter import server_interpreter
from pg_bayes.client.library import is_current, library_path
from pg_bayes.client.scripts import extension_files, sql_version
from pg_bayes.errors import SetupError

_REINSTALL = "On the server's machine, run: pg-bayes install"
_UPDATE = "There, as a superuser, run: ALTER EXTENSION pg_bayes UPDATE;"


def examine(connection: Connection) -> Iterator[str]:
    """Yield what is in order, and raise at the first fault, since each step needs the last."""
    if client_only.is_installed(connection):
        yield from _examine_client_only(connection)
        return
    install.require_plpython(connection)
    yield "PL/Python is available"
    available = install.available_version(connection, "pg_bayes")
    if install.is_superuser(connection):
        yield from _examine_python(connection, installed=available is not None)
    if available is None:
        raise SetupError(
            "pg_bayes is not installed in the server",
            hint=f"{_REINSTALL}. Or, with no superuser: {client_only.COMMAND}",
        )
    _require_version("the server's extension files", available, sql_version())
    yield f"the server has pg_bayes {available}"

    created = install.created_version(connection)
    if created is None:
        raise SetupError(
            f'the extension has not been created in database "{connection.info.dbname}"',
            hint="There, as a superuser, run: CREATE EXTENSION pg_bayes CASCADE;",
        )
    _require_version("the extension in this database", created, sql_version(), _UPDATE)
    yield f'the extension is created in database "{connection.info.dbname}"'

    try:
        loaded = fetch_value(connection, "SELECT bayes.start()")
    except psycopg.Error as error:
        raise SetupError(
            f"the server cannot load pg_bayes: {error.diag.message_primary or error}",
            hint=_REINSTALL,
        ) from error
    _require_version("the server's Python package", loaded, pg_bayes.__version__)
    [(obstacle, hint)] = connection.execute("SELECT * FROM bayes.obstacle()").fetchall()
    if obstacle:
        raise SetupError(f"no model can answer in the server: {obstacle}", hint=hint)
    yield "the server loads pg_bayes"


def examine_hook(connection: Connection) -> str | None:
    """What the optional C module lacks, if anything. Raise if it keeps others from connecting."""
    if client_only.is_installed(connection):
        return "bn_aqp, the other SQL functions that answer, and the hook need the extension"
    if not hook.is_loaded(connection):
        if install.is_superuser(connection) and hook.is_preloaded(connection):
            raise SetupError(
                f"the database preloads {hook.MODULE_FILE}, but this connection did not load it",
                hint=_REINSTALL,
            )
        return (
            "the planner hook is not loaded, so pg_bayes.planner and pg_bayes.approximate do "
            f"nothing. It needs a C compiler and the server's headers. {_REINSTALL}"
        )
    if install.is_superuser(connection):
        module = install.extension_folder(connection) / hook.MODULE_FILE
        if os.access(module, os.R_OK) and not hook.is_current(connection, module):
            return (
                f"the planner hook was built from other source or for another server. {_REINSTALL}"
            )
    return None


def _examine_client_only(connection: Connection) -> Iterator[str]:
    yield f'database "{connection.info.dbname}" has a client-only install'
    version = fetch_value(connection, "SELECT bayes.installation() ->> 'version'")
    _require_version("the database's", version, sql_version(), f"Run: {client_only.COMMAND}")
    yield f"it is version {version}, as this client is"


def _examine_python(connection: Connection, *, installed: bool) -> Iterator[str]:
    folder = install.extension_folder(connection)
    with server_interpreter(connection) as python:
        install.require_usable_python(python)
        yield f"the server's Python is {python.release}"
        if not installed or not python.shares(folder) or not os.access(folder, os.R_OK):
            return
    library = library_path(folder)
    scripts_match = all(
        (folder / name).is_file() and (folder / name).read_bytes() == text.encode()
        for name, text in extension_files(library).items()
    )
    if not (scripts_match and is_current(library)):
        raise SetupError(
            f"the files in {folder} are incomplete, or differ from this client's", hint=_REINSTALL
        )
    yield f"the files in {folder} match this client's"


def _require_version(subject: str, found: str, wanted: str, hint: str = _REINSTALL) -> None:
    if found != wanted:
        raise SetupError(f"this client is version {wanted}, and {subject} {found}", hint=hint)
