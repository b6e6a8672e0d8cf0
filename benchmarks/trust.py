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
            "each value within 10%",
            "from the model",
        ],
        [*rows, ["goal", "93%", "93%", "93%", "98%", "65% on flights3m"]],
        "Trust, with default settings",
    )


def _figures(bench: Bench, workload: list[dict[str, Any]]) -> list[str]:
    with bench.connect() as db:
        forced = [answer(db, query, float("inf"), False) for query in workload]
        default = [answer(db, query, None, True) for query in workload]
    pairs = [(q, a) for q, a in zip(workload, default, strict=True) if q["kind"] == "aqp"]
    within = sum(_worst(query, found["groups"]) <= 0.1 for query, found in pairs)
    from_model = sum(found["source"] == "model" for _, found in pairs)
    return [
        _coverage(workload, default, known=True),
        _coverage(workload, forced, known=True),
        _coverage(workload, forced, known=False),
        f"{within / len(pairs):.1%}",
        f"{from_model / len(pairs):.1%}",
    ]


def _worst(query: dict[str, Any], groups: list[dict[str, Any]]) -> float:
    """The contract's error. The workloads leave out groups whose value is NULL."""
    true = {tuple(group["key"]): group["value"] for group in query["truth"]}
    found = {tuple(group["key"]): group["value"] for group in groups if group["value"] is not None}
    if found.keys() - true.keys():
        return float("inf")
    floor = max(map(abs, true.values()), default=0) / 100 or 1e-300
    return max((abs(found.get(k, 0) - v) / max(abs(v), floor) for k, v in true.items()), default=0)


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
