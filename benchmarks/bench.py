"""What every benchmark works with: the folder of reference data, and a server that holds it."""

import importlib.util
import time
from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.types.json import Jsonb

import pg_bayes
from benchmarks.parquet import load_parquet
from pg_bayes.client.embedded import start_server
from pg_bayes.client.install import install
from pg_bayes.client.sizes import parse_size

# The scored tables, and the size that each is scored at.
SIZES = {"flights3m": "4MB", "flights": "1MB", "census": "1MB"}
_SETTINGS = {"shared_buffers": "3GB", "max_wal_size": "8GB", "fsync": "off", "TimeZone": "UTC"}


class Bench:
    def __init__(self, shared: Path, server: Path, keep_models: bool) -> None:
        self.shared = shared
        self.server = server
        self.dsn = self.start()
        self.training_seconds: dict[tuple[str, str], float] = {}
        self.keep_models = keep_models

    @cached_property
    def scorer(self) -> Any:
        return self.module("score")

    def module(self, name: str) -> Any:
        """One of the workloads' own scripts."""
        path = self.shared / "workloads" / f"{name}.py"
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def start(self) -> str:
        return start_server(self.server, _SETTINGS).dsn

    def database(self, name: str) -> "Bench":
        """The same, on another database of the server."""
        with self.connect() as db:
            if not db.execute("SELECT FROM pg_database WHERE datname = %s", [name]).rowcount:
                db.execute(f"CREATE DATABASE {name}".encode())
        other = copy(self)
        other.dsn, other.training_seconds = make_conninfo(self.dsn, dbname=name), {}
        with other.connect() as db:
            install(db)
            db.execute("CREATE EXTENSION IF NOT EXISTS pg_bayes CASCADE")
        return other

    def connect(self) -> psycopg.Connection[Any]:
        """A connection that prepares nothing, as each query is new to it."""
        return psycopg.connect(self.dsn, autocommit=True, prepare_threshold=None)

    def workload(self, table: str, kind: str | None = None) -> list[dict[str, Any]]:
        queries = self.scorer.read(self.shared / "workloads" / f"{table}.jsonl.gz")
        return [query for query in queries if kind in (None, query["kind"])]

    def load(self, table: str, source: str | None = None, times: int = 1) -> None:
        """Make a table of a Parquet file's rows, some `times` over, unless an earlier run did."""
        with self.connect() as db:
            if not fetch(db, "SELECT to_regclass(%s)", [table])[0][0]:
                load_parquet(db, table, self.shared / "data" / f"{source or table}.parquet", times)
                db.execute(f"VACUUM ANALYZE {table}".encode())

    def train(self, table: str, size: str = "4MB") -> None:
        """Train a table once in this run."""
        if (table, size) in self.training_seconds:
            return
        with pg_bayes.connect(self.dsn) as client:
            kept = "SELECT FROM bayes.models WHERE relation = %s::regclass AND options @> %s"
            wanted = Jsonb({"max_size": parse_size(size)})
            if self.keep_models and client.connection.execute(kept, [table, wanted]).rowcount:
                return
            seconds = timed(lambda: client.train(table, max_size=size))
        self.training_seconds = {k: v for k, v in self.training_seconds.items() if k[0] != table}
        self.training_seconds[table, size] = seconds


def timed(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def fetch(db: Any, statement: str, arguments: list[Any] | None = None) -> list[Any]:
    rows: list[Any] = db.execute(statement, arguments).fetchall()
    return rows


def median_seconds(db: Any, statements: Iterable[tuple[str, list[Any] | None]]) -> float:
    """The median time to send a statement and have its rows as Python values."""
    return median(timed(fetch, db, *statement) for statement in statements)
