"""Puts the extension and its Python into a running server on this machine."""

import logging
import os
import platform
from pathlib import Path

from psycopg import sql

from pg_bayes.client import client_only
from pg_bayes.client.connection import Connection, fetch_value
from pg_bayes.client.folders import locked, readable_files, staged
from pg_bayes.client.hook import MODULE_FILE, build_module, preload, stop_preloading
from pg_bayes.client.interpreter import Interpreter, server_interpreter
from pg_bayes.client.library import build_library, library_path
from pg_bayes.client.scripts import CONTROL_FILE, HUB_VERSION, extension_files
from pg_bayes.errors import NotAllowed, SetupError

INSTALL_AS_ROOT = 'sudo "$(command -v pg-bayes)" install --os-user postgres'
_OR_CLIENT_ONLY = f"If you cannot, train and query from the client: {client_only.COMMAND}"
_OLDEST_PYTHON = (3, 11)

log = logging.getLogger(__name__)


def install(connection: Connection, *, hook: bool = True) -> Path:
    """Make CREATE EXTENSION pg_bayes work in this database, and return the folder written to.

    Where the extension exists already, it is upgraded, and its models are kept.
    With `hook`, the database also preloads the C module, if that can be built.
    """
    require_superuser(connection)
    require_plpython(connection)
    _refuse_client_only(connection)
    folder = extension_folder(connection)
    library = library_path(folder)
    with server_interpreter(connection) as python:
        require_usable_python(python)
        _require_local(python, folder)
        _require_writable(library.parent)
        with readable_files():
            library.parent.mkdir(parents=True, exist_ok=True)
        with locked(library.parent):
            build_library(library, python)
            write_scripts(folder, created_version(connection))
    with connection.transaction():
        # With the language in place, CREATE EXTENSION needs no CASCADE.
        connection.execute("CREATE EXTENSION IF NOT EXISTS plpython3u")
        if created_version(connection):
            # By the hub, the script runs for the same version too: the library may have moved.
            connection.execute(sql.SQL("ALTER EXTENSION pg_bayes UPDATE TO {}").format(HUB_VERSION))
            connection.execute("ALTER EXTENSION pg_bayes UPDATE")
    if hook:
        _install_hook(connection, folder)
    else:
        stop_preloading(connection)
    return folder


def write_scripts(folder: Path, created: str | None = None) -> None:
    """Of earlier versions only the step to the hub stays, since other databases may have them."""
    scripts = list(folder.glob("pg_bayes--*.sql"))
    earlier = {path.stem.split("--")[1] for path in scripts} | {created or HUB_VERSION}
    files = extension_files(library_path(folder), earlier - {HUB_VERSION})
    for name, text in files.items():
        with staged(folder / name) as draft:
            draft.write_text(text, encoding="utf-8")
    for path in scripts:
        if path.name not in files:
            path.unlink()


def _refuse_client_only(connection: Connection) -> None:
    if client_only.is_installed(connection):
        raise SetupError(
            f'database "{connection.info.dbname}" has a client-only install of pg_bayes',
            hint=f"Upgrade that with: {client_only.COMMAND}. To move its models to the extension, "
            "see docs/operations.md.",
        )


def _install_hook(connection: Connection, folder: Path) -> None:
    try:
        with locked(library_path(folder).parent):
            build_module(connection, folder / MODULE_FILE)
        preload(connection, folder / MODULE_FILE)
    except SetupError as error:
        stop_preloading(connection)  # whatever file is there may be unfit
        log.warning("The planner hook is left out: %s. %s", error.message, error.hint)


def is_superuser(connection: Connection) -> bool:
    return connection.info.parameter_status("is_superuser") == "on"


def require_superuser(connection: Connection) -> None:
    if not is_superuser(connection):
        raise NotAllowed(
            f'role "{connection.info.user}" is not a superuser, and PL/Python needs one to install',
            hint=f"Connect as one, with -d 'user=postgres', or run: {INSTALL_AS_ROOT}. "
            + _OR_CLIENT_ONLY,
        )


def require_plpython(connection: Connection) -> None:
    if not available_version(connection, "plpython3u"):
        major = connection.info.server_version // 10000
        raise SetupError(
            "the server has no PL/Python (plpython3u)",
            hint=f"On its machine, run: sudo apt-get install postgresql-plpython3-{major} "
            f"(Debian, Ubuntu) or sudo dnf install postgresql{major}-plpython3 (Red Hat). "
            + _OR_CLIENT_ONLY,
        )


def require_usable_python(python: Interpreter) -> None:
    if python.version < _OLDEST_PYTHON:
        raise SetupError(
            "the server's Python is {}, and pg_bayes needs {}.{} or later".format(
                python.release, *_OLDEST_PYTHON
            ),
            hint="Use a PL/Python built for a later one, or the embedded server: "
            "pg-bayes server start",
        )


def available_version(connection: Connection, extension: str) -> str | None:
    """The version that CREATE EXTENSION would create, if the server has the files."""
    query = "SELECT default_version FROM pg_catalog.pg_available_extensions WHERE name = %s"
    version: str | None = fetch_value(connection, query, extension)
    return version


def created_version(connection: Connection) -> str | None:
    """The version of pg_bayes in this database, if it has been created."""
    query = "SELECT extversion FROM pg_catalog.pg_extension WHERE extname = 'pg_bayes'"
    version: str | None = fetch_value(connection, query)
    return version


def extension_folder(connection: Connection) -> Path:
    """Of the folders that the server searches: the one with pg_bayes, or the first writable."""
    share = fetch_value(
        connection, "SELECT setting FROM pg_catalog.pg_config WHERE name = 'SHAREDIR'"
    )
    search_path = fetch_value(
        connection, "SELECT pg_catalog.current_setting('extension_control_path', true)"
    )
    folders = [
        Path(share if entry == "$system" else entry, "extension")
        for entry in (search_path or "$system").split(":")
    ]
    return max(
        folders,
        key=lambda folder: (os.access(folder / CONTROL_FILE, os.F_OK), _is_writable(folder)),
    )


def _require_local(python: Interpreter, folder: Path) -> None:
    if not python.shares(folder.parent):
        raise SetupError(
            f"the server is on another machine or in a container: its {folder} is not ours",
            hint="Install this package where the server runs, and there run: pg-bayes install. "
            + _OR_CLIENT_ONLY,
        )
    if python.machine != platform.machine():
        raise SetupError(
            f"the server's Python is built for {python.machine}, and ours for {platform.machine()}",
            hint=f"Run pg-bayes install with a Python built for {python.machine}.",
        )


def _require_writable(folder: Path) -> None:
    for path in (folder.parent, folder):
        if not _is_writable(path):
            raise SetupError(f"cannot write to {path}", hint=f"Run: {INSTALL_AS_ROOT}")


def _is_writable(folder: Path) -> bool:
    """Whether we may write to the folder, or create it."""
    nearest = next(path for path in (folder, *folder.parents) if os.access(path, os.F_OK))
    return os.access(nearest, os.W_OK | os.X_OK)
