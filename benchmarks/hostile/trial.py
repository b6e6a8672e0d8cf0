"""Make one hostile case in a database, train on it, and score the answers."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from random import Random
from typing import Any

import psycopg

import pg_bayes
from benchmarks.hostile.case import Case
from benchmarks.hostile.judge import Row, Score, judge
from benchmarks.hostile.kinds import KINDS
from benchmarks.hostile.queries import Query, draw_queries
from benchmarks.hostile.scene import Scene

_NOT_FROM_THE_MODEL = ("0A000", "54000", "55000")


def trial(
    dsn: str, kind: str, seed: int, rows: int, size: str, count: int, keep: bool = False
) -> Score:
    """Score `count` queries. With `keep`, the tables and their models stay, as KIND_SEED."""
    case = KINDS[kind](Scene(f"{kind}_{seed}", seed, rows))
    queries = draw_queries(Random(f"queries of {kind}_{seed}"), case.subjects, count)
    drop = f"DROP TABLE IF EXISTS {', '.join(table.name for table in case.tables)}".encode()
    with _connect(dsn, case) as db, ThreadPoolExecutor(1) as pool:
        db.execute(drop)
        _create(dsn, case, seed)
        truths = pool.submit(_truths, dsn, case, queries)
        _train(dsn, case, size)
        answers = [(_answer(db, q, None), _answer(db, q, "infinity")) for q in queries]
        score = Score(count)
        for query, truth, (default, forced) in zip(queries, truths.result(), answers, strict=True):
            for verdicts, answer in ((score.default, default), (score.forced, forced)):
                if answer is not None:
                    verdicts.append(judge(query, truth, answer))
        if not keep:
            db.execute(drop)
    return score


@contextmanager
def _connect(dsn: str, case: Case) -> Iterator[psycopg.Connection[Any]]:
    with psycopg.connect(dsn, autocommit=True, prepare_threshold=None) as db:
        db.execute(f"SET TimeZone = '{case.zone}'; SET jit = off; SET work_mem = '128MB'".encode())
        # A seed gives the same table only if rows meet random() in the same order. And the true
        # answers should leave the other core to training.
        db.execute("SET max_parallel_workers_per_gather = 0; SET synchronize_seqscans = off")
        yield db


def _create(dsn: str, case: Case, seed: int) -> None:
    with _connect(dsn, case) as db:
        db.execute("SELECT setseed(%s)", [Random(seed).random()])
        for table in case.tables:
            for statement in table.statements():
                # Inserts that were reported after training would count as changes.
                db.execute("SELECT pg_stat_force_next_flush()")
                db.execute(statement.encode())


def _train(dsn: str, case: Case, size: str) -> None:
    names = [table.name for table in case.tables]
    with pg_bayes.connect(dsn) as client:
        for name, trained in zip(names, client.train(names, max_size=size), strict=True):
            if trained.exact and name not in case.small:
                raise ValueError(f"{size} holds all of {name}: give more rows or a smaller size")


def _truths(dsn: str, case: Case, queries: list[Query]) -> list[list[Row]]:
    with _connect(dsn, case) as db:
        return [
            [row for (row,) in db.execute(f"SELECT to_json(q) FROM ({query.sql}) q".encode())]
            for query in queries
        ]


def _answer(db: psycopg.Connection[Any], query: Query, max_error: str | None) -> list[Row] | None:
    """The model's rows, or None if it declines. An empty answer would not name its source."""
    call = "SELECT bn_aqp(%s, max_error => %s::float8, fallback => false)"
    try:
        return [row for (row,) in db.execute(call, [query.sql, max_error])]
    except psycopg.Error as error:
        if error.sqlstate in _NOT_FROM_THE_MODEL:
            return None
        error.add_note(f"With max_error {max_error}: {query.sql}")
        raise
