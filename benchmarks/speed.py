"""Times on flights3m from a psycopg client, as ratios to PostgreSQL's exact queries."""

from statistics import median
from typing import Any

import duckdb
import psutil

import pg_bayes
from benchmarks.bench import Bench, median_seconds, timed
from pg_bayes.cli.tables import print_table

TABLE = "flights3m"
_EXACT_QUERIES = 100


def run(bench: Bench) -> None:
    bench.load(TABLE)
    bench.train(TABLE)
    counts, aggregates = (bench.workload(TABLE, kind) for kind in ("count", "aqp"))
    filters = [query["sql"].partition(" WHERE ")[2] for query in counts]
    texts = [query["sql"] for query in aggregates]
    with bench.connect() as db:
        exact = median_seconds(db, ((text, None) for text in texts[:_EXACT_QUERIES]))

    def served(call: str, arguments: list[str]) -> float:
        with bench.connect() as db:
            round_trip = median_seconds(db, [("SELECT 1", None)] * 1000)
            return median_seconds(db, ((call, [text]) for text in arguments)) - round_trip

    with pg_bayes.connect(bench.dsn) as client:
        api_count = median(timed(client.count, TABLE, text, "infinity") for text in filters)
        api_query = median(timed(client.query, text, "infinity") for text in texts)
    times = [
        ("PostgreSQL, exact", exact, ""),
        ("DuckDB, exact, one thread: count", _duckdb(bench, counts), ""),
        ("DuckDB, exact, one thread: aqp", _duckdb(bench, aggregates), ""),
        ("bn_count", served(f"SELECT bn_count('{TABLE}', %s, 'infinity')", filters), "400; 2,000"),
        ("... by default", served(f"SELECT bn_count('{TABLE}', %s)", filters), ""),
        ("bn_aqp", served("SELECT bn_aqp(%s, 'infinity', false)", texts), "100; 500"),
        ("... by default", served("SELECT bn_aqp(%s)", texts), ""),
        ("bn_rows", _rows(bench, aggregates), ""),
        ("Python count()", api_count, ""),
        ("Python query()", api_query, ""),
    ]
    print_table(
        ["", "median", "times faster than exact", "floor; goal"],
        [[name, f"{t * 1e3:.3f} ms", f"{exact / t:,.0f}", goal] for name, t, goal in times],
        f"Speed on {TABLE}",
    )
    firsts = [_first_answer(bench, text) for text in texts[:20]]
    seconds, megabytes = ([first[n] for first in firsts] for n in (0, 1))
    rows = [
        ["first answer", f"{median(seconds):.2f} s, at worst {max(seconds):.2f} s", "0.4 s"],
        ["its memory", f"{median(megabytes):.0f} MB, at worst {max(megabytes):.0f} MB", "100 MB"],
    ]
    if training := bench.training_seconds.get((TABLE, "4MB")):
        rows.append(
            ["training", f"{training:.1f} s: {training / exact:.0f} exact queries", "150; 50"]
        )
    print_table(["", "measured", "floor; goal"], rows, "Starting, and training")


def _rows(bench: Bench, queries: list[dict[str, Any]]) -> float:
    def call(query: dict[str, Any]) -> str:
        keys = "".join(f"{column} text, " for column in query["spec"]["group"])
        return f"SELECT * FROM bn_rows(%s, 'infinity', false) AS t({keys}value float8)"

    with bench.connect() as db:
        round_trip = median_seconds(db, [("SELECT 1", None)] * 1000)
        return median_seconds(db, ((call(query), [query["sql"]]) for query in queries)) - round_trip


def _duckdb(bench: Bench, queries: list[dict[str, Any]]) -> float:
    with duckdb.connect(config={"threads": 1}) as duck:
        path = str(bench.shared / "data" / f"{TABLE}.parquet")
        duck.execute(f"CREATE TABLE {TABLE} AS FROM read_parquet(?)", [path])
        return median_seconds(duck, ((query["sql"], None) for query in queries[:_EXACT_QUERIES]))


def _first_answer(bench: Bench, text: str) -> tuple[float, float]:
    """A new connection's time to answer, and its backend's private memory afterwards."""
    with bench.connect() as db:
        seconds = timed(lambda: db.execute("SELECT bn_aqp(%s, 'infinity')", [text]).fetchall())
        memory = psutil.Process(db.info.backend_pid).memory_info()
        return seconds, (memory.rss - memory.shared) / 2**20
