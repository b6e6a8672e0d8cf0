"""The scored workloads, with every query answered from the model."""

from typing import Any

from benchmarks.bench import SIZES, Bench
from pg_bayes.cli.tables import format_size, print_table

# The 95th-percentile q-error of counts, then the mean and the median error of aggregates.
TARGETS = {
    "flights3m": {"floor": (1.25, 8, 1.8), "goal": (1.08, 4, 0.8)},
    "flights": {"floor": (1.50, 12, 2.5), "goal": (1.24, 4.5, 1.0)},
    "census": {"floor": (1.20, 11, 2.6), "goal": (1.05, 3.6, 1.0)},
}


def run(bench: Bench) -> None:
    rows = []
    for table, size in SIZES.items():
        bench.load(table)
        bench.train(table, size)
        workload = bench.workload(table)
        with bench.connect() as db:
            answers = [answer(db, query, float("inf"), False) for query in workload]
            stored = db.execute(
                "SELECT bytes FROM bn_models WHERE relation = %s::regclass", [table]
            )
            name = f"pg_bayes ({format_size(stored.fetchall()[0][0])})"
        rows.append([table, name, *_cells(*figures(bench, workload, answers))])
        rows += [["", target, *_cells(*TARGETS[table][target])] for target in ("floor", "goal")]
        for peer in ("deepdb", "bayescard"):
            path = bench.shared / "workloads" / "answers" / f"{table}.{peer}.jsonl.gz"
            found = _cells(*figures(bench, workload, bench.scorer.read(path)))
            rows.append(["", peer, *(found if peer == "deepdb" else [found[0], "", ""])])
    names = ["table", "", "count q-error, 95th", "aqp mean error", "aqp median error"]
    print_table(names, rows, "Accuracy")


def answer(
    db: Any, query: dict[str, Any], max_error: float | None, fallback: bool
) -> dict[str, Any]:
    """bn_aqp()'s answer in the scorer's form, with each value's bounds and the answer's source."""
    found = db.execute("SELECT bn_aqp(%s, %s, %s)", [query["sql"], max_error, fallback]).fetchall()
    groups = [
        {
            "key": [row[column] for column in query["spec"]["group"]],
            "value": row["value"],
            "bounds": row["_bounds"] and row["_bounds"]["value"],
        }
        for (row,) in found
    ]
    return {
        "id": query["id"],
        "groups": groups,
        "source": found[0][0]["_source"] if found else None,
    }


def figures(bench: Bench, workload: list[Any], answers: list[Any]) -> tuple[float, float, float]:
    score = bench.scorer.score(workload, answers)
    return score["count"]["p95"], score["aqp"]["mean"], score["aqp"]["p50"]


def _cells(q_error: float, mean: float, median: float) -> list[str]:
    return [f"{q_error:.3f}", f"{mean:.2f}%", f"{median:.2f}%"]
