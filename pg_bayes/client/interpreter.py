"""The server's Python, which need not be the client's: what it is, and its bytecode compiler."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pg_bayes.client.connection import Connection, fetch_value

_HELPERS = """
CREATE EXTENSION IF NOT EXISTS plpython3u;

CREATE FUNCTION pg_temp.describe_python() RETURNS text LANGUAGE plpython3u AS $python$
import json, platform, sys
return json.dumps({
    "version": sys.version_info[:2],
    "abi": "cp%d%d%s" % (*sys.version_info[:2], sys.abiflags),
    "cache_tag": sys.implementation.cache_tag,
    "machine": platform.machine(),
})
$python$;

CREATE FUNCTION pg_temp.identify_folder(path text) RETURNS text LANGUAGE plpython3u AS $python$
import os
if os.path.isdir(path):
    status = os.stat(path)
    return "%d:%d" % (status.st_dev, status.st_ino)
$python$;

-- The layout is PEP 552's. Flag 1 makes the file valid whatever its source's modification time.
CREATE FUNCTION pg_temp.compile_python(source bytea, name text) RETURNS bytea
LANGUAGE plpython3u AS $python$
import importlib.util, marshal
try:
    code = compile(source, name, "exec", dont_inherit=True)
except SyntaxError:
    return None
flags = (1).to_bytes(4, "little")
header = importlib.util.MAGIC_NUMBER + flags + importlib.util.source_hash(source)
return header + marshal.dumps(code)
$python$;
"""


@dataclass(frozen=True)
class Interpreter:
    connection: Connection
    version: tuple[int, int]
    abi: str
    cache_tag: str
    machine: str

    @property
    def release(self) -> str:
        return "{}.{}".format(*self.version)

    def shares(self, folder: Path) -> bool:
        """Whether this path is one folder for both sides. A loopback address proves nothing."""
        if not folder.is_dir():
            return False
        status = folder.stat()
        theirs = fetch_value(self.connection, "SELECT pg_temp.identify_folder(%s)", str(folder))
        return bool(theirs == f"{status.st_dev}:{status.st_ino}")

    def precompile(self, sources: Iterable[Path]) -> None:
        """Write the .pyc files that a backend may not write, and would spend seconds without.

        The server compiles them, since its machine may have a libpython and no python program.
        """
        with self.connection.cursor(binary=True) as cursor:
            for source in sources:
                cursor.execute(
                    "SELECT pg_temp.compile_python(%s, %s)", (source.read_bytes(), source.name)
                )
                [(bytecode,)] = cursor.fetchall()
                if bytecode is not None:
                    cache = source.with_name("__pycache__")
                    cache.mkdir(exist_ok=True)
                    (cache / f"{source.stem}.{self.cache_tag}.pyc").write_bytes(bytecode)


@contextmanager
def server_interpreter(connection: Connection) -> Iterator[Interpreter]:
    """Reach the server's Python as a superuser, leaving no trace in the database."""
    with connection.transaction(force_rollback=True):
        connection.execute(_HELPERS)
        facts = json.loads(fetch_value(connection, "SELECT pg_temp.describe_python()"))
        yield Interpreter(connection, tuple(facts.pop("version")), **facts)
