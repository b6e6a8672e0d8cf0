"""Each SQL function, Python method and command, on a small table and a large one."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import pg_bayes
from benchmarks.bench import Bench, fetch, median_seconds, timed
from pg_bayes.cli.tables import print_table

SMALL, LARGE = "few_flights", "flights3m"
_QUERIES = 200
_PROGRAM = Path(sys.executable).with_name("pg-bayes")


def run(bench: Bench) -> None:
    bench.load(LARGE)
    with bench.connect() as db:
        sample = f"SELECT * FROM {LARGE} TABLESAMPLE BERNOULLI (1) REPEATABLE (0)"
        db.execute(f"CREATE TABLE IF NOT EXISTS {SMALL} AS {sample}; ANALYZE {SMALL}".encode())
    columns = []
    for table in (SMALL, LARGE):
        bench.train(table)
        with pg_bayes.connect(bench.dsn) as client:
            texts = [text for text in client.draw(table, _QUERIES, seed=3) if " WHERE " in text]
        parts = (_in_sql, _in_python, _commands)
        columns.append({name: t for part in parts for name, t in part(bench, table, texts)})
    print_table(
        ["", "30,000 rows", "3,000,000 rows"],
        [[name, *(f"{times[name] * 1e3:,.2f} ms" for times in columns)] for name in columns[0]],
        "Interfaces: medians of new queries, round trips included",
    )


def _filter(text: str) -> str:
    return text.partition(" WHERE ")[2].partition(" GROUP BY ")[0]


def _in_sql(bench: Bench, table: str, texts: list[str]) -> Iterator[tuple[str, float]]:
    def served(statements: list[tuple[str, Any]], setting: str = "") -> float:
        with bench.connect() as db:
            db.execute(setting.encode())
            return median_seconds(db, statements)

    filters, plain = [[_filter(text)] for text in texts], [(text, None) for text in texts]
    yield "the exact query", served(plain[:40])
    yield "bn_count", served([(f"SELECT bn_count('{table}', %s)", f) for f in filters])
    for name in ("bn_sum", "bn_avg"):
        yield name, served([(f"SELECT {name}('{table}', 'distance', %s)", f) for f in filters])
    for name in ("bn_aqp", "bn_explain"):
        yield name, served([(f"SELECT {name}(%s)", [text]) for text in texts])
    ordered = [("SELECT bn_aqp(%s)", [f"{text} ORDER BY 1"]) for text in texts]
    yield "bn_aqp, with ORDER BY", served(ordered)
    yield "pg_bayes.approximate", served(plain, "SET pg_bayes.approximate = on")
    explained = [(f"EXPLAIN {text}", None) for text in texts]
    yield "EXPLAIN", served(explained)
    yield "EXPLAIN, with pg_bayes.planner", served(explained, "SET pg_bayes.planner = on")
    yield "bn_models", served([("TABLE bn_models", None)] * 20)
    yield "a connection's first bn_aqp", median(_first(bench, text) for text in texts[:5])


def _first(bench: Bench, text: str) -> float:
    with bench.connect() as db:
        return timed(fetch, db, "SELECT bn_aqp(%s)", [text])


def _in_python(bench: Bench, table: str, texts: list[str]) -> Iterator[tuple[str, float]]:
    with pg_bayes.connect(bench.dsn) as client:
        calls: dict[str, Callable[[str], object]] = {
            "count()": lambda text: client.count(table, _filter(text)),
            "sum()": lambda text: client.sum(table, "distance", _filter(text)),
            "query()": client.query,
        }
        for name, call in calls.items():
            yield f"Python {name}", median(timed(call, text) for text in texts)


def _commands(bench: Bench, table: str, texts: list[str]) -> Iterator[tuple[str, float]]:
    commands = {
        "models": ["models"],
        "doctor": ["doctor"],
        "query": ["query", texts[0]],
        "retrain, with nothing due": ["retrain"],
        "train": ["train", table],
        "report": ["report", table],
    }
    execute = partial(subprocess.run, capture_output=True, check=True)
    for name, arguments in commands.items():
        yield f"pg-bayes {name}", timed(execute, [_PROGRAM, *arguments, "-d", bench.dsn])
