"""New queries with PostgreSQL's answers, in the workloads' form."""

from typing import Any

import pg_bayes
from benchmarks.bench import Bench, fetch


def drawn_workload(bench: Bench, table: str, count: int) -> list[dict[str, Any]]:
    with pg_bayes.connect(bench.dsn) as client:
        texts = client.draw(table, count=count, seed=2)
    with bench.connect() as db:
        return [with_truth(db, number, text) for number, text in enumerate(texts)]


def with_truth(db: Any, number: int, text: str) -> dict[str, Any]:
    """From a query of some keys and then one aggregate."""
    outputs, rest = text.removeprefix("SELECT ").split(" FROM ", 1)
    outputs = outputs.removesuffix(" AS value")
    *keys, aggregate = (name.strip('"') for name in outputs.split(", "))
    counted = f"SELECT {outputs} AS value, count(*) AS rows FROM {rest}"
    rows = fetch(db, f"SELECT row_to_json(q) FROM ({counted}) AS q")
    return {
        "id": number,
        "kind": "aqp",
        "sql": f"SELECT {outputs} AS value FROM {rest}",
        "spec": {"agg": aggregate.partition("(")[0], "group": keys},
        "truth": [{"key": [r[k] for k in keys], **r, "value": r["value"] or 0} for (r,) in rows],
    }
