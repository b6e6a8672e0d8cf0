"""Parquet files as PostgreSQL tables."""

import io
from pathlib import Path
from typing import Any

import psycopg
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from pg_bayes.store.database import identifier

_TYPES = {"int32": "int", "int64": "bigint", "double": "float8", "string": "text"}
_TYPES |= {"date32[day]": "date", "timestamp[us]": "timestamp"}
_TYPES |= {"timestamp[us, tz=UTC]": "timestamptz", "int16": "smallint"}


def load_parquet(db: psycopg.Connection[Any], table: str, path: Path, times: int = 1) -> None:
    """Make a table of a file's rows, some `times` over."""
    data = pyarrow.parquet.read_table(path)
    # The CSV writer does not take views of strings.
    plain = [f.with_type(pa.string()) if f.type == pa.string_view() else f for f in data.schema]
    data = data.cast(pa.schema(plain))
    columns = ", ".join(f"{identifier(f.name)} {_sql_type(f.type)}" for f in data.schema)
    text = io.BytesIO()
    pyarrow.csv.write_csv(data, text)
    with db.transaction():
        db.execute(f"CREATE TABLE {table} ({columns})".encode())
        for _ in range(times):
            with db.cursor().copy(f"COPY {table} FROM STDIN (FORMAT csv, HEADER)".encode()) as copy:
                copy.write(text.getbuffer())


def _sql_type(kind: Any) -> str:
    if pa.types.is_decimal(kind):
        return f"numeric({kind.precision}, {kind.scale})"
    return _TYPES[str(kind)]
