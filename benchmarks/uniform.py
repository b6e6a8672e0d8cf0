"""The plainest peer: a uniform sample of a table's rows, with its counts and sums scaled up."""

from typing import Any

import duckdb
import numpy as np
import pyarrow.compute
import pyarrow.parquet

from benchmarks.bench import Bench
from pg_bayes.client.api import parse_size


def sample_answers(bench: Bench, table: str, size: str) -> tuple[int, list[dict[str, Any]]]:
    """The rows that fit a size at one or two bytes a value, and their answers to the workload."""
    data = pyarrow.parquet.read_table(bench.shared / "data" / f"{table}.parquet")
    row_bytes = sum(1 + (len(pyarrow.compute.unique(column)) > 256) for column in data.columns)
    rows = min(parse_size(size) // row_bytes, len(data))
    picked = np.random.default_rng(0).choice(len(data), rows, replace=False)
    with duckdb.connect(config={"threads": 1}) as db:
        db.from_arrow(data.take(picked)).create(table)
        return rows, [_answer(db, query, len(data) / rows) for query in bench.workload(table)]


def _answer(db: Any, query: dict[str, Any], scale: float) -> dict[str, Any]:
    scale = 1 if query["spec"]["agg"] == "AVG" else scale
    groups = [
        # The workloads spell dates as text.
        {"key": [_plain(key) for key in keys], "value": float(value or 0) * scale}
        for *keys, value in db.execute(query["sql"]).fetchall()
    ]
    return {"id": query["id"], "groups": groups}


def _plain(key: object) -> object:
    return key if key is None or isinstance(key, int | float) else str(key)
