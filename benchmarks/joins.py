"""Joins: the STATS sub-plans beside the peers, and TPC-H beside its exact answers."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from statistics import median
from typing import Any

import click
import numpy as np
import psycopg

from benchmarks import schemas
from benchmarks.bench import Bench, fetch, timed
from pg_bayes.cli.tables import print_table

Row = dict[str, Any]

_PEERS = {"deepdb": "DeepDB", "flat": "FLAT", "bayescard": "BayesCard"}
_TARGETS = {"Floor": (1.12, 3.4, 24), "Goal": (1.05, 1.7, 5)}
_SCORED = ("Q1", "Q3 total", "Q5", "Q6", "Q12", "Q14", "Q19")
_ESTIMATE = "SELECT bn_aqp(%s, 'infinity', false)"
_REPEATS = 5


def run(bench: Bench) -> None:
    report_stats(schemas.stats(bench))
    click.echo()
    report_tpch(schemas.tpch(bench))


def report_stats(bench: Bench) -> None:
    workload = bench.scorer.read(bench.shared / "workloads" / "stats.jsonl")
    plans = [plan for plan in workload if plan["kind"] == "subplan"]
    estimates, seconds, held = [], [], []
    with bench.connect() as db:
        for plan in plans:
            answer, spent = _estimate(db, plan["sql"])
            seconds.append(spent)
            if isinstance(answer, str):
                estimates.append(0)  # a refusal scores as an empty answer
            else:
                estimates.append(answer[0]["count"])
                held.append(_holds(answer[0], "count", plan["true"]))
    truths = [plan["true"] for plan in plans]
    figures = {"pg_bayes": _q_errors(estimates, truths)}
    figures |= {name: _q_errors([p[key] for p in plans], truths) for key, name in _PEERS.items()}
    print_table(
        ["q-error", "median", "95th", "99th"],
        [[name, *(f"{q:,.3f}" for q in row)] for name, row in (figures | _TARGETS).items()],
        f"The {len(plans)} sub-plans of STATS, at 1MB a table",
    )
    click.echo(
        f"Models answered {len(held)}, in a median of {1000 * median(seconds):.1f} ms."
        f" The bounds held for {sum(held)}.{_training(bench)}"
    )


def report_tpch(bench: Bench) -> None:
    scored, others, errors = [], [], []
    with bench.connect() as db:
        queries = schemas.tpch_queries()
        for (table,) in fetch(db, "SELECT relation::text FROM bn_models"):
            fetch(db, "SELECT bn_count(%s)", [table])  # so that no query pays for starting Python
        for name, sql in queries.items():
            answer, first = _estimate(db, sql)
            group = scored if name in _SCORED else others
            if isinstance(answer, str):
                group.append([name, "exact", answer, *[""] * 9 * (name in _SCORED)])
                errors += [1.0] * (name in _SCORED)
                continue
            error, held, values = _compare(answer, _exact(db, sql))
            source = _source(db, sql)
            if name not in _SCORED:
                others.append([name, source, f"error {error:.2%}; {held} of {values} bounds hold"])
                continue
            exact = min(timed(fetch, db, sql) for _ in range(2))
            again = median(_estimate(db, sql)[1] for _ in range(_REPEATS))
            varied = median(_estimate(db, _varied(sql, n))[1] for n in range(1, _REPEATS + 1))
            times = [f"{1000 * spent:,.1f}" for spent in (exact, first, varied, again)]
            ratios = [f"{exact / spent:,.0f}" for spent in (first, varied, again)]
            scored.append(
                [name, source, "", f"{error:.2%}", f"{held} of {values}", *times, *ratios]
            )
            errors.append(error)
    runs = ("first", "varied", "again")
    names = ["query", "by default", "refusal", "error", "bounds hold", "exact ms"]
    names += [*(f"{run} ms" for run in runs), *(f"exact / {run}" for run in runs)]
    print_table(names, scored, "TPC-H at scale 1. A varied query has new constants.")
    click.echo(
        f"The median error is {median(errors):.2%}."
        f" The targets are 2%, and 100 times faster.{_training(bench)}\n"
    )
    print_table(["query", "by default", "from a model"], others, "The rest of TPC-H")


def _varied(sql: str, step: int) -> str:
    """The same query with later dates and other brands."""
    sql = re.sub(r"\d{4}-\d\d-\d\d", lambda m: str(date.fromisoformat(m[0]) + timedelta(step)), sql)
    return re.sub(r"Brand#(\d)\d", lambda m: f"Brand#{m[1]}{step}", sql)


def _estimate(db: psycopg.Connection[Any], sql: str) -> tuple[list[Row] | str, float]:
    """A model's rows or the reason that it has none, and the time taken."""
    found: list[Any] = []
    try:
        seconds = timed(lambda: found.extend(fetch(db, _ESTIMATE, [sql])))
    except psycopg.Error as error:
        return str(error.diag.message_primary), 0.0
    return [row for (row,) in found], seconds


def _exact(db: psycopg.Connection[Any], sql: str) -> list[Row]:
    return [row for (row,) in fetch(db, f"SELECT to_json(t) FROM ({sql}) AS t")]


def _source(db: psycopg.Connection[Any], sql: str) -> str:
    try:
        fetch(db, "SELECT bn_aqp(%s, fallback => false)", [sql])
    except psycopg.Error:
        return "exact"
    return "model"


def _compare(answer: list[Row], truth: list[Row]) -> tuple[float, int, int]:
    """The worst column's error over all groups, and for how many of its values bounds hold."""
    if not answer or not truth:
        return float(len(answer) != len(truth)), 0, 0
    measures = list(answer[0]["_bounds"])
    keys = [name for name in truth[0] if name not in measures]
    ours, theirs = ({tuple(row[k] for k in keys): row for row in rows} for rows in (answer, truth))
    errors = []
    for name in measures:
        values = [
            [side.get(g, {}).get(name) or 0 for g in ours | theirs] for side in (ours, theirs)
        ]
        errors.append(np.abs(np.subtract(*values)).sum() / (np.abs(values[1]).sum() or 1))
    held = [
        group in ours and _holds(ours[group], name, row[name])
        for group, row in theirs.items()
        for name in measures
    ]
    return min(1.0, max(errors, default=0.0)), sum(held), len(held)


def _holds(row: Row, name: str, truth: float | None) -> bool:
    low, high = row["_bounds"][name] or (None, None)
    if truth is None:
        return row[name] is None
    return (low is None or float(low) <= truth) and (high is None or truth <= float(high))


def _q_errors(estimates: Sequence[float], truths: Sequence[float]) -> Sequence[float]:
    ratios = np.maximum(estimates, 1) / np.maximum(truths, 1)
    return list(np.percentile(np.maximum(ratios, 1 / ratios), [50, 95, 99]))


def _training(bench: Bench) -> str:
    return "".join(f" Training took {spent:.0f} s." for spent in bench.training_seconds.values())
