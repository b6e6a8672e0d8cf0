"""The scored workloads, with every query answered from the model."""

from typing import Any

from benchmarks.bench import SIZES, Bench, fetch
from benchmarks.uniform import sample_answers
from pg_bayes.cli.tables import format_size, print_table

# The 95th-percentile q-error of counts, then the mean and the median error of aggregates.
Figures = tuple[float, float, float]
HEADINGS = ("count q-error, 95th", "aqp mean error", "aqp median error")
TARGETS = {
    "flights3m": {"floor": (1.25, 8, 1.8), "goal": (1.08, 4, 0.8)},
    "flights": {"floor": (1.50, 12, 2.5), "goal": (1.24, 4.5, 1.0)},
    "census": {"floor": (1.20, 11, 2.6), "goal": (1.05, 3.6, 1.0)},
}


def run(bench: Bench) -> None:
    rows = []
    for table, size in SIZES.items():
        stored, model = model_figures(bench, table, size)
        rows.append([table, f"pg_bayes ({format_size(stored)})", *cells(*model)])
        rows += [["", target, *cells(*TARGETS[table][target])] for target in ("floor", "goal")]
        sampled, sample = sample_figures(bench, table, size)
        rows.append(["", f"a sample of {sampled:,} rows", *cells(*sample)])
        for peer in ("deepdb", "bayescard"):
            path = bench.shared / "workloads" / "answers" / f"{table}.{peer}.jsonl.gz"
            found = cells(*figures(bench, bench.workload(table), bench.scorer.read(path)))
            rows.append(["", peer, *(found if peer == "deepdb" else [found[0], "", ""])])
    print_table(["table", "", *HEADINGS], rows, "Accuracy")


def model_figures(bench: Bench, table: str, size: str) -> tuple[int, Figures]:
    """The bytes of a model that is allowed a size, and its score."""
    bench.load(table)
    bench.train(table, size)
    workload = bench.workload(table)
    with bench.connect() as db:
        answers = [answer(db, query, float("inf"), False) for query in workload]
        stored = fetch(db, "SELECT bytes FROM bn_models WHERE relation = %s::regclass", [table])
    return stored[0][0], figures(bench, workload, answers)


def sample_figures(bench: Bench, table: str, size: str) -> tuple[int, Figures]:
    """The rows of a uniform sample of a size, and its score."""
    rows, answers = sample_answers(bench, table, size)
    return rows, figures(bench, bench.workload(table), answers)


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


def figures(bench: Bench, workload: list[Any], answers: list[Any]) -> Figures:
    score = bench.scorer.score(workload, answers)
    return score["count"]["p95"], score["aqp"]["mean"], score["aqp"]["p50"]


def cells(q_error: float, mean: float, median: float) -> list[str]:
    return [f"{q_error:.3f}", f"{mean:.2f}%", f"{median:.2f}%"]
