"""An events dashboard while its table takes inserts, and what the check for changes costs."""

import json
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from statistics import mean, median
from threading import Thread
from typing import Any

import psycopg

import pg_bayes
from benchmarks import scale
from benchmarks.bench import Bench, fetch, timed
from pg_bayes.cli.tables import print_table
from pg_bayes.client.downloads import fetch_postgresql

_ROWS = 3_000_000
_TABLES = ("websites", "users", "sessions", "events")
_DRAWS = (1, 2, 3)
_SECONDS = 8
# The last days' events again, on later days. The first go into the gaps that a VACUUM left.
_MORE = """
INSERT INTO events SELECT moved.*
FROM (SELECT e FROM events e WHERE created_at < '2027-01-01' ORDER BY created_at DESC LIMIT %s) l,
    jsonb_populate_record(e, jsonb_build_object('created_at', (e).created_at + '4 days')) AS moved
"""
_WRITER = """
DO $$ DECLARE one {0} := (SELECT t FROM {0} t LIMIT 1); BEGIN LOOP
    INSERT INTO {0} SELECT one.*; COMMIT; PERFORM pg_sleep(0.0001);
END LOOP; END $$
"""


def run(bench: Bench) -> None:
    events = bench.database("events")
    _load(events)
    with pg_bayes.connect(events.dsn) as client:
        client.train(_TABLES)
    panels = bench.module("panels")
    path = bench.shared / "workloads" / "events.sql"
    queries = list({sql: 0 for seed in _DRAWS for _, sql in panels.draw(path, seed)})
    with events.connect() as db:
        answered = [sql for sql in queries if _rows(db, sql)[0]["_source"] == "model"]
        rows, inserted = [["no insert", *_dashboard(db, panels, answered)]], 0
        for title, total in (("1 insert", 1), ("100", 100), ("1% more rows", _ROWS // 100)):
            db.execute(_MORE, [total - inserted])
            rows, inserted = [*rows, [title, *_dashboard(db, panels, answered)]], total
    names = ["after", "from the model", "worst error", "bounds held", "first time", "again"]
    title = f"The {len(answered)} of {len(queries)} events queries that a model answered"
    print_table(names, [*rows, ["goal", "90%", "10%", "95%", "", ""]], title)
    _refresh(events)

    with bench.connect() as db:
        bench.load(scale.SMALL)
        scale.load_large(db)
    names = [
        "",
        "alone",
        "added: a writer elsewhere",
        "... to the table",
        "mean, added",
        "rows written",
    ]
    rows = [_checking(events, "events", answered)]
    for table in (scale.SMALL, scale.LARGE):
        bench.train(table)
        texts = [q["sql"].replace(scale.SMALL, table) for q in bench.workload(scale.SMALL, "aqp")]
        rows.append(_checking(bench, table, texts[:40]))
    print_table(names, [*rows, ["goal", "", "1 ms", "1 ms", "", ""]], "A dashboard's median answer")


def _load(bench: Bench) -> None:
    script = bench.shared / "workloads" / "events-data.sql"
    command = [fetch_postgresql() / "psql", "-q", bench.dsn, "-v", f"rows={_ROWS}", "-f", script]
    subprocess.run(command, check=True, capture_output=True)
    with bench.connect() as db:
        db.execute("DELETE FROM events WHERE hashtid(ctid) % 100 = 0 AND ctid < '(15000,0)'")
        db.execute("VACUUM (INDEX_CLEANUP on) events")


def _rows(db: Any, sql: str) -> list[dict[str, Any]]:
    return [row for (row,) in fetch(db, "SELECT bn_aqp(%s)", [sql])] or [{"_source": "none"}]


def _dashboard(db: Any, panels: Any, queries: list[str]) -> list[str]:
    first, again = ([timed(_rows, db, sql) for sql in queries] for _ in range(2))
    answers = {sql: rows for sql in queries if (rows := _rows(db, sql))[0]["_source"] == "model"}
    scores = [
        panels.compare([row for (row,) in fetch(db, f"SELECT to_json(q) FROM ({sql}) q")], rows)
        for sql, rows in answers.items()
    ]
    return [
        f"{len(answers) / len(queries):.0%}",
        f"{max(worst for worst, _ in scores):.1%}",
        f"{mean(held for _, own in scores for held in own):.1%}",
        *(f"{median(times) * 1e3:.1f} ms" for times in (first, again)),
    ]


def _refresh(bench: Bench) -> None:
    with pg_bayes.connect(bench.dsn) as client:
        (run,) = client.retrain("events")
        last = "SELECT date_part('epoch', duration) FROM bn_runs ORDER BY started_at DESC LIMIT 1"
        recorded = fetch(client.connection, last)[0][0]
        training = timed(client.train, "events")
    times = [f"{seconds:.1f} s" for seconds in (run.seconds, recorded, training)]
    print_table(["run", "took", "by bn_runs", "training"], [[run.action, *times]], "After that 1%")


def _checking(bench: Bench, table: str, queries: list[str]) -> list[str]:
    with bench.connect() as db:
        queries = [sql for sql in queries if _rows(db, sql)[0]["_source"] == "model"]
        alone = _times(db, queries)
        db.execute("CREATE TABLE IF NOT EXISTS elsewhere AS SELECT 1 AS n")
        with _writer(bench, "elsewhere"):
            apart = _times(db, queries)
        with _writer(bench, table):
            beside = _times(db, queries)
        changes = json.loads(fetch(db, "SELECT bayes.changes(%s, NULL, NULL)::text", [table])[0][0])
        db.execute(f"DELETE FROM {table} WHERE {changes['is_new']}".encode())
        db.execute(f"VACUUM {table}".encode())
    usual = median(alone)
    figures = usual, median(apart) - usual, median(beside) - usual, mean(beside) - mean(alone)
    return [table, *(f"{time * 1e3:.2f} ms" for time in figures), f"{changes['added']:,}"]


def _times(db: Any, queries: list[str]) -> list[float]:
    times, end = list[float](), time.monotonic() + _SECONDS
    while time.monotonic() < end:
        times += [timed(fetch, db, "SELECT bn_aqp(%s)::text", [sql]) for sql in queries]
    return times


@contextmanager
def _writer(bench: Bench, table: str) -> Iterator[None]:
    """Commits one new row after another."""

    def write() -> None:
        with suppress(psycopg.errors.QueryCanceled):
            db.execute(_WRITER.format(table).encode())

    with bench.connect() as db:
        (thread := Thread(target=write)).start()
        try:
            yield
        finally:
            db.cancel()
            thread.join()
