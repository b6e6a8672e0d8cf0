"""Whether bounds hold, and what the default settings then give."""

from collections import defaultdict
from typing import Any

from benchmarks.accuracy import answer
from benchmarks.bench import SIZES, Bench
from benchmarks.drawn import drawn_workload
from pg_bayes.cli.tables import print_table

_KINDS = ("COUNT", "SUM", "AVG")


def run(bench: Bench) -> None:
    rows = []
    for table, size in SIZES.items():
        bench.load(table)
        bench.train(table, size)
        rows.append([f"{table}, {size}", *_figures(bench, bench.workload(table))])
    bench.load("retail")
    for size in ("1MB", "4MB"):
        bench.train("retail", size)
        rows.append([f"retail, {size}", *_figures(bench, drawn_workload(bench, "retail", 500))])
    print_table(
        [
            "table",
            "bounds hold: COUNT / SUM / AVG",
            "with max_error infinite",
            "of those not known exactly",
            "within 10%",
            "from the model",
        ],
        [*rows, ["floor; goal", "93%", "93%", "", "97%", "60%; 80%"]],
        "Trust, with default settings",
    )


def _figures(bench: Bench, workload: list[dict[str, Any]]) -> list[str]:
    with bench.connect() as db:
        forced = [answer(db, query, float("inf"), False) for query in workload]
        default = [answer(db, query, None, True) for query in workload]
    pairs = [(q, a) for q, a in zip(workload, default, strict=True) if q["kind"] == "aqp"]
    within = sum(bench.scorer.error(query, found["groups"]) <= 10 for query, found in pairs)
    from_model = sum(found["source"] == "model" for _, found in pairs)
    return [
        _coverage(workload, default, known=True),
        _coverage(workload, forced, known=True),
        _coverage(workload, forced, known=False),
        f"{within / len(pairs):.1%}",
        f"{from_model / len(pairs):.1%}",
    ]


def _coverage(workload: list[dict[str, Any]], answers: list[dict[str, Any]], known: bool) -> str:
    """The share of values within their bounds. An average of a group that is not there misses."""
    held = defaultdict(list)
    for query, found in zip(workload, answers, strict=True):
        kind = query["spec"]["agg"]
        truth = {tuple(group["key"]): group["value"] for group in query["truth"]}
        for group in found["groups"]:
            if group["bounds"] and group["value"] is not None:
                low, high = map(float, group["bounds"])
                true = truth.get(tuple(group["key"]))
                true = 0 if true is None and kind != "AVG" else true
                holds = true is not None and low - 1e-9 * abs(true) <= true <= high + 1e-9 * abs(
                    true
                )
                held[kind] += [holds] if known or low < high else []
    return " / ".join(f"{sum(held[k]) / len(held[k]):.1%}" if held[k] else "none" for k in _KINDS)
