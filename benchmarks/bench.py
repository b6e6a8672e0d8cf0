"""What every benchmark works with: the folder of reference data, and a server that holds it."""

import importlib.util
import io
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import median
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from psycopg.conninfo import make_conninfo

import pg_bayes
from pg_bayes.client.embedded import start_server
from pg_bayes.store.database import identifier

# The scored tables, and the size that each is scored at.
SIZES = {"flights3m": "4MB", "flights": "1MB", "census": "1MB"}
_SETTINGS = {"shared_buffers": "3GB", "max_wal_size": "8GB", "fsync": "off", "TimeZone": "UTC"}
_TYPES = {"int32": "int", "int64": "bigint", "double": "float8", "string": "text"}
_TYPES |= {"date32[day]": "date", "timestamp[us]": "timestamp"}
_TYPES |= {"timestamp[us, tz=UTC]": "timestamptz"}


class Bench:
    def __init__(self, shared: Path, server: Path, keep_models: bool) -> None:
        self.shared = shared
        self.dsn = start_server(server, _SETTINGS).dsn
        self.training_seconds: dict[tuple[str, str], float] = {}
        self._keep_models = keep_models
        spec = importlib.util.spec_from_file_location("score", shared / "workloads" / "score.py")
        assert spec and spec.loader
        self.scorer: Any = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(self.scorer)

    def connect(self, schema: str = "public") -> psycopg.Connection[Any]:
        """A connection that prepares nothing, as each query is new to it."""
        return psycopg.connect(self.dsn_for(schema), autocommit=True, prepare_threshold=None)

    def dsn_for(self, schema: str) -> str:
        return make_conninfo(self.dsn, options=f"-c search_path={schema},public")

    def workload(self, table: str, kind: str | None = None) -> list[dict[str, Any]]:
        queries = self.scorer.read(self.shared / "workloads" / f"{table}.jsonl.gz")
        return [query for query in queries if kind in (None, query["kind"])]

    def load(self, table: str, source: str | None = None) -> None:
        """Make a table from a Parquet file, unless an earlier run did."""
        with self.connect() as db, db.transaction():
            if db.execute("SELECT to_regclass(%s)", [table]).fetchall()[0][0]:
                return
            data = pyarrow.parquet.read_table(self.shared / "data" / f"{source or table}.parquet")
            columns = ", ".join(f"{identifier(f.name)} {_sql_type(f.type)}" for f in data.schema)
            db.execute(f"CREATE TABLE {table} ({columns})".encode())
            text = io.BytesIO()
            pyarrow.csv.write_csv(data, text)
            with db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)".encode()) as copy:
                copy.write(text.getbuffer())
        with self.connect() as db:
            db.execute(f"VACUUM ANALYZE {table}".encode())

    def train(self, table: str, size: str = "4MB") -> None:
        """Train a table once in this run."""
        if (table, size) in self.training_seconds:
            return
        with pg_bayes.connect(self.dsn) as client:
            if self._keep_models and table in (model.relation for model in client.models()):
                return
            seconds = timed(lambda: client.train(table, max_size=size))
        self.training_seconds = {k: v for k, v in self.training_seconds.items() if k[0] != table}
        self.training_seconds[table, size] = seconds


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(db: Any, statements: Iterable[tuple[str, list[Any] | None]]) -> float:
    """The median time to send a statement and have its rows as Python values."""
    return median(timed(lambda s=s, p=p: db.execute(s, p).fetchall()) for s, p in statements)  # type: ignore[misc]


def _sql_type(kind: Any) -> str:
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision}, {kind.scale})"
    return _TYPES[str(kind)]
