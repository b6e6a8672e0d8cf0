"""Whole workloads, planning included, with PostgreSQL's row counts, ours and the true ones."""

from collections.abc import Iterator
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import click
import psycopg

from benchmarks.bench import Bench, fetch
from benchmarks.oracle import TRUE, count_truths
from benchmarks.schemas import stats, tpch, tpch_queries
from pg_bayes.cli.tables import print_table
from pg_bayes.report.timing import OFF, ON, Stopwatch, is_slower, same_results

_TIMEOUT = 8  # seconds
_DRAWN = 50
# Within a table, these rise together.
_CORRELATED = {
    "users": ("reputation", "views", "upvotes"),
    "posts": ("score", "viewcount", "answercount", "commentcount"),
}
_TO_USERS = {"badges": "badges.userid = users.id", "votes": "votes.userid = users.id"}
_TO_POSTS = {"postlinks": "postlinks.relatedpostid = posts.id", "votes": "votes.postid = posts.id"}


class _Times(NamedTuple):
    """A query's milliseconds, and what else its runs showed."""

    native: float
    ours: float
    true: float
    changed: list[bool]  # whether our plan, and that of the true counts, is not the native one
    identical: list[bool | None]  # likewise, whether the result is the native one


def run(bench: Bench) -> None:
    on_stats, on_tpch = stats(bench), tpch(bench)
    given = bench.scorer.read(bench.shared / "workloads" / "stats.jsonl")
    with on_stats.connect() as db:
        drawn = {f"drawn {n}": q for n, q in enumerate(islice(_draw(db), _DRAWN), 1)}
    workloads = {
        "STATS": _measure(
            on_stats, {f"STATS {q['query']}": q["sql"] for q in given if q["kind"] == "query"}
        ),
        "TPC-H": _measure(on_tpch, {n: q for n, q in tpch_queries().items() if " " not in n}),
        "drawn joins": _measure(on_stats, drawn),
    }
    every = {name: times for workload in workloads.values() for name, times in workload.items()}
    rows = [[name, *_totals([*own.values()])] for name, own in {**workloads, "all": every}.items()]
    rows.append(["target", "", "", "", "", "80%", "0", "0", ""])
    names = ["", "queries", "native, s", "ours, s", "true, s", "share of the gain"]
    print_table([*names, "slower", "different", "timeouts"], rows, "Run time, planning included")
    click.echo(f"A run that passes {_TIMEOUT} s counts as that, and its result is not compared.\n")
    _list("Slower than native by over 20% plus 2 ms", {n: t for n, t in every.items() if _lost(t)})
    _list("Faster by as much, with another plan", {n: t for n, t in every.items() if _won(t)})


def _draw(db: psycopg.Connection[Any]) -> Iterator[str]:
    """Joins of two to four tables of STATS, whose filters all keep high values or all low ones."""
    cuts = {
        column: fetch(
            db,
            f"SELECT percentile_disc(%s::float8[]) WITHIN GROUP (ORDER BY {column}) FROM {table}",
            [[0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99]],
        )[0][0]
        for table, columns in _CORRELATED.items()
        for column in columns
    }
    random = Random(1)
    while True:
        joins = {"posts": "posts.owneruserid = users.id"}
        for choices in (_TO_USERS, _TO_POSTS):
            if random.random() < 0.6:
                joins.update([random.choice([*choices.items()])])
        filters = []
        for table, columns in _CORRELATED.items():
            level, operator = random.randrange(7), random.choice([">=", ">=", "<="])
            chosen = random.sample(columns, random.randint(2, len(columns)))
            filters += [f"{table}.{column} {operator} {cuts[column][level]}" for column in chosen]
        where = " AND ".join([*joins.values(), *filters])
        yield f"SELECT count(*) FROM users, {', '.join(joins)} WHERE {where}"


def _measure(bench: Bench, queries: dict[str, str]) -> dict[str, _Times]:
    with bench.connect() as db:
        if unknown := count_truths(db, queries.values()):
            click.echo(f"{unknown} true counts took too long; PostgreSQL's estimates stand there.")
    with bench.connect() as db:
        # A single round stays within the time that a benchmark should take, so warm the tables.
        for (table,) in fetch(db, "SELECT relation::text FROM bn_models"):
            fetch(db, f"SELECT count(t.*) FROM {table} AS t")
        return {name: _race(db, query) for name, query in queries.items()}


def _race(db: psycopg.Connection[Any], query: str) -> _Times:
    """A query that looks slower in its first rounds is timed again, in at least two."""
    for rounds in (1, 2):
        native, ours, true = Stopwatch(db, _TIMEOUT, rounds).race(query, (OFF, ON, TRUE))
        changed = [other.plan != native.plan for other in (ours, true)]
        identical = [same_results(native, other) for other in (ours, true)]
        times = _Times(native.ms, ours.ms, true.ms, changed, identical)
        if not _lost(times):
            break
    return times


def _lost(times: _Times) -> bool:
    return is_slower(times.ours, times.native)


def _won(times: _Times) -> bool:
    return any(times.changed) and is_slower(times.native, min(times.ours, times.true))


def _totals(queries: list[_Times]) -> list[str]:
    native, ours, true = (sum(times[n] for times in queries) / 1000 for n in range(3))
    return [
        str(len(queries)),
        *(f"{seconds:.2f}" for seconds in (native, ours, true)),
        f"{(native - ours) / (native - true):.0%}" if true < native else "no gain",
        str(sum(map(_lost, queries))),
        str(sum(False in times.identical for times in queries)),
        str(sum(None in times.identical for times in queries)),
    ]


def _list(title: str, queries: dict[str, _Times]) -> None:
    rows = [
        [name, *(f"{ms:,.1f}" for ms in times[:3]), "changed" if times.changed[0] else "same"]
        for name, times in queries.items()
    ]
    if rows:
        print_table(["", "native, ms", "ours, ms", "true, ms", "our plan"], rows, title)
        click.echo()
