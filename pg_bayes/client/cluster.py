"""Runs a private PostgreSQL cluster: a socket and no TCP, in a folder that others cannot enter.

DIR/
    server.log
    private/            the server's user alone may enter
        data/
        .s.PGSQL.5432
"""

import os
import pwd
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO

import psutil
from psycopg.conninfo import make_conninfo

from pg_bayes.client.folders import (
    LOCK_FILE,
    is_root,
    locked,
    make_own_folder,
    refuse_foreign,
    remove,
)
from pg_bayes.errors import InvalidInput, SetupError

PORT = 5432  # It only names the socket.
SUPERUSER = "postgres"
_SOCKET = f".s.PGSQL.{PORT}"
_LONGEST_SOCKET_PATH = 103  # The limit on macOS; Linux allows four bytes more.
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"


class Cluster:
    def __init__(self, folder: Path) -> None:
        refuse_foreign(folder.absolute())
        self.folder = folder.resolve()
        self.log = self.folder / "server.log"
        self.private = self.folder / "private"
        self.data = self.private / "data"
        self.pid_file = self.data / "postmaster.pid"

    def exists(self) -> bool:
        return (self.data / "PG_VERSION").exists()

    def is_running(self) -> bool:
        """Whether the pid file names this cluster's server. After a crash it may name anything."""
        try:
            return str(self.data) in psutil.Process(int(self._read_pid_file()[0])).cmdline()
        except (IndexError, ValueError, psutil.Error):
            return False

    @property
    def socket_folder(self) -> Path:
        """Where the running server listens."""
        lines = self._read_pid_file()
        return Path(lines[4]) if len(lines) > 4 and lines[4] else self.private

    @property
    def dsn(self) -> str:
        """A superuser's connection string for the running server."""
        # An address from the environment would take precedence over our socket.
        redirected = "PGHOSTADDR" in os.environ or "PGSERVICE" in os.environ
        return make_conninfo(
            host=str(self.socket_folder),
            hostaddr="" if redirected else None,
            port=PORT,
            user=SUPERUSER,
            dbname="postgres",
        )

    def start(self, programs: Path, settings: Mapping[str, str]) -> None:
        """Start the server unless it is running, creating the cluster on first use."""
        self._claim_folder()
        with locked(self.folder):
            if self.is_running():
                return
            self._require_reachable(programs)
            self._make_private(self.private)
            if not self.exists():
                self._initialize(programs)
            self._remove_leftovers()
            sockets = self._choose_socket_folder()
            options = ["-D", str(self.data), "-h", "", "-p", str(PORT), "-k", str(sockets)]
            options += [f"--{name}={value}" for name, value in settings.items()]
            try:
                self._run(programs / "pg_ctl", "start", "--silent", "-o", shlex.join(options))
            except SetupError:
                self._remove_temporary(sockets)
                raise

    def stop(self, programs: Path) -> None:
        """Stop the server if it is running, ending its connections and keeping its data."""
        with locked(self.folder):
            if self.is_running():
                sockets = self.socket_folder
                self._run(programs / "pg_ctl", "stop", "--silent", "--mode=fast")
                self._remove_temporary(sockets)

    def _claim_folder(self) -> None:
        make_own_folder(self.folder)
        entries = {entry.name for entry in self.folder.iterdir()}
        if entries and LOCK_FILE not in entries:
            raise InvalidInput(
                f"{self.folder} holds other files", hint="Give --dir a new or empty folder."
            )
        self.folder.chmod(0o711 if is_root() else 0o700)

    def _account(self) -> pwd.struct_passwd:
        """Whom root runs the server as, since PostgreSQL refuses to run as root."""
        if self.exists():
            return pwd.getpwuid(self.data.stat().st_uid)
        try:
            return pwd.getpwnam("postgres")
        except KeyError:
            return pwd.getpwnam("nobody")

    def _require_reachable(self, programs: Path) -> None:
        if not is_root():
            return
        for folder in (self.folder, programs):
            if self._spawn([Path("/usr/bin/env"), "test", "-x", str(folder)], programs):
                raise SetupError(
                    f'PostgreSQL cannot run as root, and user "{self._account().pw_name}" '
                    f"cannot reach {folder}",
                    hint="Choose a folder outside root's home, with --dir or PG_BAYES_HOME.",
                )

    def _make_private(self, folder: Path) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        folder.chmod(0o700)
        if is_root():
            account = self._account()
            os.chown(folder, account.pw_uid, account.pw_gid)

    def _initialize(self, programs: Path) -> None:
        # Built aside, so that an interrupted initdb is never taken for a cluster.
        draft = self.private / "draft"
        remove(draft)
        self._run(
            programs / "initdb",
            *(f"--pgdata={draft}", f"--username={SUPERUSER}", "--encoding=UTF8"),
            *(f"--locale={_LOCALE}", "--auth-local=trust", "--auth-host=reject"),
            "--no-instructions",
        )
        draft.rename(self.data)

    def _choose_socket_folder(self) -> Path:
        path = os.fsencode(self.private / _SOCKET)
        # Both the server and libpq read a comma as the end of a folder's name.
        if len(path) <= _LONGEST_SOCKET_PATH and b"," not in path:
            return self.private
        # The name is random, so that nobody can create it first.
        folder = Path(tempfile.mkdtemp(prefix="pg_bayes-", dir="/tmp"))
        self._make_private(folder)
        return folder

    def _remove_leftovers(self) -> None:
        """PostgreSQL takes a lock file for live when its pid has passed to another process."""
        sockets = self.socket_folder
        for path in (sockets / _SOCKET, sockets / f"{_SOCKET}.lock", self.pid_file):
            if path.is_relative_to(self.private):
                path.unlink(missing_ok=True)

    def _remove_temporary(self, sockets: Path) -> None:
        if sockets != self.private:
            with suppress(OSError):
                sockets.rmdir()

    def _read_pid_file(self) -> list[str]:
        try:
            return os.fsdecode(self.pid_file.read_bytes()).splitlines()
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _run(self, program: Path, *arguments: str) -> None:
        """Run a PostgreSQL program into the log, and on failure report what it wrote there."""
        self.log.touch(mode=0o600)
        with self.log.open("a+", errors="replace") as log:
            start = log.tell()
            if not self._spawn([program, *arguments], program.parent, log):
                return
            log.seek(start)
            reason = re.search(r"(?:FATAL|PANIC|error|pg_ctl): +(.*)", log.read())
        raise SetupError(
            f"{program.name} failed" + (f": {reason[1]}" if reason else ""),
            hint=f"See {self.log}",
        )

    def _spawn(self, command: list[Path | str], programs: Path, log: IO[str] | None = None) -> int:
        account = self._account() if is_root() else None
        return subprocess.call(
            command,
            # With a virtual environment on its PATH, the server's Python would adopt that.
            env={
                "PATH": f"{programs}:/usr/bin:/bin",
                "PGDATA": str(self.data),
                "LANG": _LOCALE,
                "PYTHONNOUSERSITE": "1",
            },
            cwd="/",
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            user=account.pw_uid if account else None,
            group=account.pw_gid if account else None,
            extra_groups=[] if account else None,
        )
